"""How `MLPClassifier` and `MLPRegressor` are fitted."""

import warnings
import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter, is_
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from densefit.cancellation import Cancel, CancellationToken
from densefit.data.labels import LabelEncoding
from densefit.data.on_disk import OnDisk
from densefit.data.partitions import PartitionSource, ShufflePartitioner
from densefit.data.splits import RowSample
from densefit.data.statistics import compute_statistics
from densefit.distributed.sources import (
    describe_file,
    is_partitioned,
    open_partitions,
    reject_partitioned,
)
from densefit.errors import TaskCancelledError
from densefit.estimators import sklearn_compat
from densefit.estimators.mlp import conversion
from densefit.estimators.mlp.checkpoint import open_checkpoint
from densefit.estimators.mlp.data import FitData, read_data, split_validation
from densefit.estimators.mlp.fitted import FittedMLP
from densefit.estimators.mlp.parameters import (
    build_mlp_architecture,
    check_incremental_options,
    check_solver_options,
    create_optimizer,
    uses_early_stopping,
)
from densefit.estimators.mlp.row_order import RowOrder, get_rng_state, set_rng_state
from densefit.estimators.mlp.scoring import create_validation_callback
from densefit.estimators.mlp.solver import Solver
from densefit.estimators.mlp.state import MLPState
from densefit.estimators.mlp.streaming import PartitionEncoder, draw_validation_rows
from densefit.estimators.mlp.transaction import FITTED_ATTRIBUTES, FitTransaction
from densefit.estimators.sklearn_compat import HookMetadata
from densefit.files import PathLike
from densefit.nn.architecture import Architecture
from densefit.ops.optimizers import Optimizer
from densefit.reading.schema import TrainingFile
from densefit.training.checkpoint import CheckpointCallback, IntervalTimer
from densefit.training.state import TrainStateRecord
from densefit.training.trainer import Callback

type Arguments = tuple[Any, Any, Any]  # X, y and sample weights

_MAX_INCREMENTAL_CURVE_LENGTH = 10_000


class BaseMLP(CallbackSupportMixin, FittedMLP):  # type: ignore[misc]
    _RECORDED_ATTRIBUTES = (*FITTED_ATTRIBUTES, "_validated")
    # The parameters that `partial_fit` last validated, and the optimizer that they describe.
    _validated: tuple[tuple[object, ...], Optimizer] | None = None

    @sklearn_compat.fit_context  # type: ignore[untyped-decorator]
    def fit(
        self,
        X: ArrayLike | OnDisk,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        cancel: Cancel | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60.0,
        scheduler: Any = None,
        **params: Any,
    ) -> Self:
        """Train from new random weights or, with `warm_start`, from the current ones.

        Args:
            X: The inputs: dense, sparse, `OnDisk` data, or a Dask array or DataFrame.
            y: The targets. For files or a Dask DataFrame, the name of a column.
            sample_weight: The weight of each row in the loss.
            X_val, y_val, sample_weight_val: Rows to score after each iteration. With
                `early_stopping`, they replace the split by `validation_fraction`.
            cancel: A `threading.Event`, or a function that returns True to stop.
            checkpoint: A file to save the fit in until it has finished. If the file exists, the
                same call resumes from it, and ends exactly as if never interrupted.
            checkpoint_every: Seconds between checkpoints.
            scheduler: For a Dask collection, a client or an address. By default, the current one.
            **params: Metadata for the callbacks of `set_callbacks`, if routing is enabled.
        """
        arguments, token = (X, y, sample_weight), CancellationToken(cancel, self.time_limit)
        validation = _check_validation_arguments(X_val, y_val, sample_weight_val)
        metadata = sklearn_compat.route_to_callbacks(
            self,
            params,
            sample_weight=None if is_partitioned(X) else sample_weight,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
        )
        with suppress(TaskCancelledError):  # raised before the rows have been shuffled
            if is_partitioned(X):
                reject_partitioned("checkpoint", checkpoint is not None)
                self._fit_partitioned(arguments, validation, metadata, token, scheduler)
            elif scheduler is not None:
                raise ValueError(
                    f"a cluster needs a Dask array or DataFrame; got {type(X).__name__}"
                )
            else:
                self._fit_in_memory(
                    arguments, validation, metadata, token, checkpoint, checkpoint_every
                )
            self._warn_unless_converged()
        return self

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """Return a copy of a fitted estimator, ready to train further.

        Args:
            fitted: scikit-learn's estimator of the same name.
        """
        estimator = cls()
        state = conversion.convert_from_sklearn(fitted, estimator)
        estimator._set_state(state, getattr(fitted, "feature_names_in_", None))
        conversion.copy_fitted_attributes(fitted, estimator)
        return estimator

    def to_sklearn(self) -> Any:
        """Return scikit-learn's estimator of the same name, with these weights."""
        return conversion.convert_to_sklearn(self, self._get_state())

    def onnx_parser(self) -> Callable[..., Any] | None:
        """Register with skl2onnx, which calls this on every model that it converts."""
        from densefit.estimators.mlp.skl2onnx_bridge import create_parser

        return create_parser(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _learn_labels(self, y: Any, classes: Any) -> LabelEncoding | None:
        """Return what a new model predicts, if it is a classifier."""

    def _check_same_labels(self, y: Any) -> None:
        """Before a warm `fit`."""

    def _compute_class_weights(self, data: FitData) -> Any:
        return None

    def _fit_in_memory(
        self,
        arguments: Arguments,
        validation_arguments: Arguments | None,
        metadata: HookMetadata,
        token: CancellationToken,
        checkpoint: PathLike | None,
        checkpoint_every: float,
    ) -> None:
        check_solver_options(self, checkpoint is not None)
        previous = self._get_warm_state()
        with FitTransaction(self, previous, with_parameters=True) as transaction:
            given = read_data(self, *arguments, reset=previous is None)
            validation = validation_arguments and read_data(self, *validation_arguments)
            random = self._prepare_state(previous, given)
            state, class_weights = self._state, self._compute_class_weights(given)
            data = given.weight_classes(state.labels, class_weights)
            validation = validation and validation.weight_classes(state.labels, class_weights)
            file, resumed, callbacks = None, None, []
            if checkpoint is not None:
                file, resumed = open_checkpoint(checkpoint, self, state, data, validation)
                state = self._state = resumed or state

                def save_state(record: TrainStateRecord) -> None:
                    file.write(self._to_record(record), self._record_parameters())

                callbacks = [CheckpointCallback(save_state, IntervalTimer(checkpoint_every), token)]
            if validation is None and uses_early_stopping(self):
                data, validation = self._split_validation(data)
            dataset, alpha = data.to_dataset(self, state), self.alpha / data.weight_unit
            scorer = validation and create_validation_callback(self, state, validation)
            solver = Solver(self, state, dataset, alpha, self.max_iter, token, scorer)
            if resumed is None:
                solver.begin_run(zlib.crc32(dataset.targets.data))
            self._solve(
                transaction, solver, create_optimizer(self), given, metadata, random, callbacks
            )
            if file is not None and token.reason is None:
                file.delete()

    def _fit_partitioned(
        self,
        arguments: Arguments,
        validation: Arguments | None,
        metadata: HookMetadata,
        token: CancellationToken,
        scheduler: Any,
    ) -> None:
        reject_partitioned("solver='lbfgs'", self.solver == "lbfgs")
        reject_partitioned("shuffle=False", not self.shuffle)
        reject_partitioned("X_val", validation is not None and is_partitioned(validation[0]))
        X = arguments[0]
        if self._get_warm_state() and isinstance(X, OnDisk) and X.has_files:
            next(X.iterate_inputs(self.schema_), None)  # which raises if they have other units
        with open_partitions(*arguments, scheduler, token) as source:
            self._fit_chunks(source, describe_file(*arguments), validation, metadata, token)

    def _fit_chunks(
        self,
        source: PartitionSource,
        file: TrainingFile | None,
        validation_arguments: Arguments | None,
        metadata: HookMetadata,
        token: CancellationToken,
    ) -> None:
        statistics = compute_statistics(source, is_classifier(self))
        previous = self._get_warm_state()
        examples, row_count = statistics.class_examples, statistics.row_count
        with FitTransaction(self, previous, with_parameters=True) as transaction:
            given = read_data(self, examples.X, examples.y, None, reset=previous is None)
            # Files are read as float64 whatever they hold, so their dtype says nothing.
            matrix = np.asarray(given.matrix, None if file is None else np.float32)
            random = self._prepare_state(previous, given._replace(matrix=matrix))
            state = self._state
            state.file = state.file or file
            encode, sample = PartitionEncoder.create(self, statistics, given), RowSample(0.0)
            if validation_arguments is None and uses_early_stopping(self):
                seed = int(state.split_rng_state[1])
                sample = source.plan_sample(self.validation_fraction, statistics.shape, seed)
                validation_arguments = drawn = draw_validation_rows(source, sample, row_count)
                row_count -= drawn.row_count
            validation = validation_arguments and read_data(self, *validation_arguments)
            validation = validation and validation.weight_classes(
                state.labels, encode.class_weights
            )
            scorer = validation and create_validation_callback(self, state, validation)
            partitioner = ShufflePartitioner(encode, sample, state.train.counters.seed)
            with source.shuffle_into_chunks(partitioner, encode(examples), row_count) as chunks:
                alpha = self.alpha / encode.weight_unit
                solver = Solver(self, state, chunks, alpha, self.max_iter, token, scorer)
                solver.begin_run(None)
                solver.reset_improvement()
                self._solve(transaction, solver, create_optimizer(self), given, metadata, random)

    def _fit_incrementally(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> None:
        reject_partitioned("partial_fit", is_partitioned(X))
        previous, random = getattr(self, "_state", None), None
        metadata = sklearn_compat.route_to_callbacks(self, {}, sample_weight=sample_weight)
        runs_user_code = sklearn_compat.has_callbacks(self) or callable(self.learning_rate)
        with FitTransaction(self, previous, runs_user_code) as transaction:
            if previous is None:
                sklearn_compat.validate_parameters(self)
            given = read_data(self, X, y, sample_weight, reset=previous is None)
            if previous is None:
                random = self._initialize_state(given, classes)
            self._get_model()
            state, optimizer = self._state, self._get_incremental_optimizer(given)
            data = given.weight_classes(state.labels, self._compute_class_weights(given))
            dataset, alpha = data.to_dataset(self, state), self.alpha / data.weight_unit
            solver = Solver(self, state, dataset, alpha, 1, CancellationToken())
            solver.begin_run(None)
            self._solve(transaction, solver, optimizer, given, metadata, random)
        history = state.train.history
        if len(history.loss) > _MAX_INCREMENTAL_CURVE_LENGTH:
            del history.loss[:-_MAX_INCREMENTAL_CURVE_LENGTH], history.penalty[:-1]

    def _solve(
        self,
        transaction: FitTransaction,
        solver: Solver,
        optimizer: Optimizer,
        data: FitData,
        metadata: HookMetadata,
        random: np.random.RandomState | None,
        last_callbacks: Sequence[Callback] = (),
    ) -> None:
        """`random` is the generator that a new state was drawn from."""
        state, bridges = solver.state, []
        if sklearn_compat.has_callbacks(self):
            arguments = data.X, data.y, metadata, solver.max_iteration_count
            bridges = [
                sklearn_compat.CallbackBridge(self, *arguments, lambda: {"_state": state.copy()})
            ]
        transaction.is_training = True
        solver.run(optimizer, [*bridges, *last_callbacks])
        for bridge in bridges:
            bridge.end_fit()
        # Leave the caller's generator where scikit-learn would, unless it was used meanwhile.
        if random is not None and np.array_equal(get_rng_state(random), state.split_rng_state):
            set_rng_state(random, state.row_order.rng_state)

    def _get_warm_state(self) -> MLPState | None:
        return getattr(self, "_state", None) if self.warm_start else None

    def _prepare_state(
        self, previous: MLPState | None, data: FitData
    ) -> np.random.RandomState | None:
        """Create a state and return its generator, or check that `previous` suits the data."""
        random = None
        if previous is None:
            random = self._initialize_state(data, None)
        else:
            self._check_same_architecture(data)
            self._check_same_labels(data.y)
        self._get_model()
        return random

    def _initialize_state(self, data: FitData, classes: Any) -> np.random.RandomState:
        random: np.random.RandomState = check_random_state(self.random_state)
        if random.get_state(legacy=False)["bit_generator"] != "MT19937":
            random = np.random.RandomState(random.randint(2**32))
        labels = self._learn_labels(data.y, classes)
        dtype = np.dtype(np.float32) if self.precision == "bfloat16" else data.matrix.dtype
        shape = data.matrix.shape[1], data.count_outputs(labels)
        architecture = build_mlp_architecture(self, shape, labels, dtype)
        # scikit-learn draws by the activation's name even where no hidden layer has it.
        self._state = MLPState.initialize(
            architecture, labels, random, self.activation == "logistic"
        )
        return random

    def _check_same_architecture(self, data: FitData) -> None:
        labels, old = self._state.labels, self._state.train.model.architecture
        new = build_mlp_architecture(
            self, (old.sizes[0], data.count_outputs(labels)), labels, old.dtype
        )
        if new != old:
            raise ValueError(
                f"training can only continue on the same network. It has {_describe(old)}; got "
                f"{_describe(new)}. To train a new network, call fit with warm_start=False"
            )

    def _split_validation(self, data: FitData) -> tuple[FitData, FitData]:
        state = self._state
        random = set_rng_state(np.random.RandomState(0), state.split_rng_state)
        parts = split_validation(data, self.validation_fraction, state.labels, random)
        if state.row_order.epoch < 0:
            state.row_order = RowOrder.before_first_epoch(get_rng_state(random))
        return parts

    def _get_incremental_optimizer(self, data: FitData) -> Optimizer:
        """Validate the parameters, unless they are the very objects that were validated last."""
        values, validated = _create_parameter_getter(type(self))(self), self._validated
        if validated is None or not all(map(is_, values, validated[0], strict=True)):
            sklearn_compat.validate_parameters(self)
            check_incremental_options(self)
            self._check_same_architecture(data)
            self._validated = validated = values, create_optimizer(self)
        return validated[1]

    def _warn_unless_converged(self) -> None:
        if (reason := self.stop_reason_) not in ("max_iter", "line_search"):
            return
        message = (
            f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
            "optimization hasn't converged yet."
        )
        if self.solver == "lbfgs":
            cause = "it reached max_iter or max_fun" if reason == "max_iter" else "no step helped"
            message = (
                f"lbfgs failed to converge after {self.n_iter_} iteration(s): {cause}. "
                "Scale the data, or allow more iterations."
            )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _check_validation_arguments(X_val: Any, y_val: Any, sample_weight_val: Any) -> Arguments | None:
    if X_val is None and y_val is None and sample_weight_val is None:
        return None
    if X_val is None or y_val is None:
        missing = "X_val" if X_val is None else "y_val"
        raise ValueError(f"a validation set needs both X_val and y_val; got {missing}=None")
    return X_val, y_val, sample_weight_val


@cache
def _create_parameter_getter(cls: type) -> Callable[[object], Any]:
    return attrgetter("_state.train.model.architecture", *sklearn_compat.list_parameter_names(cls))


def _describe(architecture: Architecture) -> str:
    names = [activation.name for activation in architecture.activations]
    return f"layer sizes {list(architecture.sizes)}, activations {names}, loss {architecture.loss}"
