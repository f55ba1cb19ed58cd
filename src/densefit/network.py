"""`Network`: arrays in, and full control of the architecture and the training rule."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from densefit.arrays import Array, unwrap_tensor
from densefit.backends.cpu.shuffle import get_epoch_orders
from densefit.backends.interface import Dataset, Inputs
from densefit.backends.model import PRECISIONS, Model
from densefit.cancellation import Cancel, CancellationToken
from densefit.checks import check_choice, check_count, check_number
from densefit.data import arrays
from densefit.files import PathLike
from densefit.nn.architecture import build_architecture
from densefit.nn.initializers import initialize_parameters
from densefit.nn.trace import Trace, trace_row
from densefit.ops.activations import ActivationLike
from densefit.ops.losses import LossLike
from densefit.ops.optimizers import Adam, Optimizer
from densefit.ops.schedules import Schedule, resolve_schedule
from densefit.parameter_list import ParameterList
from densefit.pickling import is_public
from densefit.serialization.functions import FunctionResolver
from densefit.serialization.savable import Savable
from densefit.training.callbacks import FunctionCallback, ValidationCallback
from densefit.training.checkpoint import CheckpointCallback, IntervalTimer
from densefit.training.config import TrainingConfig
from densefit.training.early_stopping import EarlyStoppingCallback, StoppingPolicy
from densefit.training.in_memory import GetRowOrder, InMemoryEpochRunner
from densefit.training.progress import ProgressBar, ProgressCallback
from densefit.training.state import Counters, History, TrainState, TrainStateRecord
from densefit.training.trainer import Callback, Trainer

if TYPE_CHECKING:  # few programs that use a `Network` need these
    from densefit.data.schema import Schema
    from densefit.serialization.checkpoint_file import CheckpointFile
    from densefit.serialization.contents import Contents
    from densefit.serialization.network import NetworkRecord

_DEFAULT_STEP_COUNT, _DEFAULT_EPOCH_COUNT, _DEFAULT_NO_IMPROVEMENT_COUNT = 5000, 20, 10
_SHUFFLE_BLOCK_SIZE = 1 << 14  # rows, over as many epochs as fit


class Network(Savable):
    """A multilayer perceptron.

    Args:
        sizes: The number of inputs, of units in each hidden layer, and of outputs.
        activation: The hidden layers' activation, or a list with one for each: a name, or a
            function of `z` written with NumPy.
        output: The output layer's activation. By default, the one that goes with the loss.
        loss: A name, `huber(delta)`, `quantile(level)`, `tweedie(power)`, or a function of
            `(output, target)`.
        init: "gaussian", "glorot" or "he". By default, the one that suits each layer.
        seed: Fixes the initial weights, the shuffling and dropout.
        dtype: "float32" or "float64".
        precision: "full", or "bfloat16" to train on rounded operands where the processor has
            instructions for them. Sums, weights and predictions stay in float32.
        n_jobs: The most threads to use. It never changes the result.
        device: "cpu"; "gpu"; "gpu-tf32", whose products are faster and less precise; "jax" for
            JAX's default device; or "numpy" for the slow reference implementation.

    Attributes:
        optimizer: The optimizer of the latest `train`, which is the default for the next.
        precision: As given. Assign to it to train further at another precision.
    """

    _RECORDED_ATTRIBUTES = ("model", "counters", "optimizer", "precision", "schema", "_seed")
    schema: Schema | None = None  # of the frame, or of the images, that it was trained on

    def __init__(
        self,
        sizes: Iterable[int],
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        output: ActivationLike | None = None,
        loss: LossLike = "squared_error",
        init: str | None = None,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
        *,
        precision: str = "full",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        architecture = build_architecture(sizes, activation, output, loss, dtype)
        self._seed = None if seed is None else check_count("seed", seed, 0)
        random = np.random.default_rng(self._seed)
        self.counters = Counters(int(random.integers(2**32)))
        self.model = Model(architecture, device, n_jobs)
        self.precision = self.model.check_precision(precision)
        self.optimizer: Optimizer = Adam()
        initialize_parameters(architecture, self.model.storage.parameters, init, random)

    def __repr__(self) -> str:
        architecture = self.model.architecture
        *hidden, output = (activation.name for activation in architecture.activations)
        return (
            f"Network({self.sizes}, activation={hidden[0] if len(set(hidden)) == 1 else hidden!r}, "
            f"output={output!r}, loss={architecture.loss.name!r}, dtype='{architecture.dtype}')"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A user's subclass of an optimizer has no record, so it is pickled as an object."""
        if is_public(type(self.optimizer)):
            return super().__getstate__()
        substitute = copy(self)
        substitute.optimizer = Adam()
        return Savable.__getstate__(substitute) | {"optimizer": self.optimizer}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.optimizer = state.get("optimizer", self.optimizer)

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, of units in each hidden layer, and of outputs."""
        return list(self.model.architecture.sizes)

    @property
    def device(self) -> str:
        """Where the network trains and predicts. Assign to move it."""
        return self.model.device

    @device.setter
    def device(self, device: str) -> None:
        self.model.lock.check_idle()
        self.model.set_device(device, self.model.n_jobs)

    @property
    def weights(self) -> list[Array]:
        """Each layer's (fan_in, fan_out) matrix. These are live views, and `copy()` is deep."""
        return ParameterList(self.model, "weights")

    @weights.setter
    def weights(self, values: Iterable[ArrayLike]) -> None:
        ParameterList(self.model, "weights").assign(values)

    @property
    def biases(self) -> list[Array]:
        """Each layer's (fan_out,) vector, live like `weights`."""
        return ParameterList(self.model, "biases")

    @biases.setter
    def biases(self, values: Iterable[ArrayLike]) -> None:
        ParameterList(self.model, "biases").assign(values)

    def train(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        epochs: int | None = None,
        batch_size: int = 32,
        optimizer: Optimizer | None = None,
        *,
        l2: float = 0.0,
        dropout: float = 0.0,
        schedule: str | Schedule | None = None,
        sample_weight: ArrayLike | None = None,
        shuffle: bool = True,
        validation: Sequence[ArrayLike] | None = None,
        early_stopping: int | bool = False,
        callback: Callable[[History], object] | None = None,
        progress: bool = False,
        time_limit: float | None = None,
        cancel: Cancel | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60.0,
    ) -> History:
        """Train the network, continuing from the current weights and optimizer state.

        Args:
            X: The inputs, with shape (rows, inputs), dense or sparse, or one row. After training on
                a data frame, every later frame's columns are matched by name.
            Y: The targets, with shape (rows, outputs), or those of the one row.
            epochs: Passes over the rows. By default 20, or enough for 5,000 steps.
            batch_size: Rows in each update.
            optimizer: `SGD`, `Adam` or `AdamW`. By default the last one used, or `Adam()`.
            l2: Adds l2 / (2 × rows) × the sum of squared weights to the mean loss.
            dropout: The probability that a hidden unit is dropped, for each row.
            schedule: "cosine", "linear", "exponential", or a schedule object or function.
            sample_weight: The weight of each row in the loss. Only the ratios matter.
            shuffle: Whether each epoch takes the rows in a new order.
            validation: (X, Y) or (X, Y, sample_weight), scored after each epoch.
            early_stopping: Stop this many epochs (True: 10) after the lowest validation loss,
                and restore that epoch's weights.
            callback: Given the history after each epoch. Returning True ends training.
            progress: Show a progress bar on standard error.
            time_limit: Stop after this many seconds.
            cancel: A `threading.Event`, or a function that returns True to stop.
            checkpoint: A file to save the run in until it has finished. If the file exists, the
                same call resumes from it, and ends exactly as if never interrupted.
            checkpoint_every: Seconds between checkpoints.

        Raises:
            DivergenceError: The loss or the weights overflowed. The network is unchanged.
        """
        token, state = CancellationToken(cancel, time_limit), TrainState(self.model, self.counters)
        schema = self.schema or _infer_schema(X)
        dataset = self._read_dataset(schema, X, Y, sample_weight)
        batch_size = min(check_count("batch_size", batch_size), len(dataset))
        if epochs is None:
            epochs = max(
                _DEFAULT_EPOCH_COUNT, _DEFAULT_STEP_COUNT // -(-len(dataset) // batch_size)
            )
        config = TrainingConfig(
            check_count("epochs", epochs, 0),
            batch_size,
            self._check_optimizer(optimizer, l2, len(dataset)),
            check_number("l2", l2),
            check_number("dropout", dropout, 0, 1),
            resolve_schedule(schedule),
            precision=self.precision,
        )
        stopping_count = _resolve_early_stopping(early_stopping, validation)
        validation_set = None if validation is None else self._read_validation(schema, validation)
        callbacks = _create_validation_callbacks(validation_set, stopping_count, token)
        if callback is not None:
            callbacks.append(FunctionCallback(callback))
        bar = ProgressBar(f"epoch 0/{epochs}") if progress else None
        if bar is not None:
            callbacks.append(ProgressCallback(epochs, partial(_show_progress, bar, epochs)))
        file = None
        if checkpoint is not None:
            settings = {
                "seed": self._seed,
                "shuffle": bool(shuffle),
                "early_stopping": stopping_count,
            }
            file = self._open_checkpoint(checkpoint, config, dataset, validation_set, settings)
            callbacks.append(self._create_checkpoint_callback(file, checkpoint_every, state, token))
        runner = InMemoryEpochRunner(
            dataset, config, self._plan_row_order(dataset, config, shuffle)
        )
        with bar or nullcontext():
            self._run_trainer(Trainer(token), state, runner, callbacks, schema)
        if file is not None and token.reason is None:
            file.delete()
        return state.history

    def predict(self, X: ArrayLike) -> Array:
        """Return the output layer's activations.

        Args:
            X: One row, which gives shape (outputs,), or many, which give (rows, outputs).
        """
        if (outputs := self.model.predict_unchecked(X)) is not None:
            return outputs
        inputs, is_one_row = self._read_inputs(X)
        outputs = self.model.check_outputs(self.model.predict(inputs))
        return outputs[0] if is_one_row else outputs

    def backpropagate(self, x: ArrayLike, y: ArrayLike) -> Trace:
        """Return every value of one row's forward and backward pass. Nothing changes.

        Args:
            x: One row of inputs.
            y: Its targets.
        """
        architecture = self.model.architecture
        x = arrays.as_row(
            "x", _match_columns(self.schema, x), architecture.sizes[0], architecture.dtype
        )
        y = arrays.as_row("y", y, architecture.sizes[-1], architecture.dtype)
        y = arrays.as_targets("y", y, architecture)
        return trace_row(architecture, self.model.copy_parameters(), x, y)

    def input_gradient(self, X: ArrayLike) -> Array:
        """Return ∂output/∂input.

        Args:
            X: One row, which gives shape (outputs, inputs), or many: (rows, outputs, inputs).
        """
        inputs, is_one_row = self._read_inputs(X)
        gradients = self.model.compute_input_gradient(inputs)
        return gradients[0] if is_one_row else gradients

    def hidden_activations(self, X: ArrayLike) -> list[Array]:
        """Return each hidden layer's outputs.

        Args:
            X: One row, which gives arrays of shape (units,), or many: (rows, units).
        """
        inputs, is_one_row = self._read_inputs(X)
        layers = self.model.compute_hidden_activations(inputs)
        return [activations[0] for activations in layers] if is_one_row else layers

    @classmethod
    def from_torch(cls, sequential: Any, loss: LossLike | None = None, **options: Any) -> Self:
        """Copy a PyTorch model, as it predicts in evaluation mode.

        Args:
            sequential: An `nn.Sequential` of `Linear` layers, activations and `Dropout`.
            loss: The loss for further training. By default, cross-entropy after a softmax, and
                otherwise squared error. If the last layer has no activation, it gets the one that
                goes with the loss, so that "cross_entropy" turns logits into probabilities.
            options: Other arguments of `Network`, such as `seed` or `device`.
        """
        from densefit.nn.torch_layers import read_sequential

        layers = read_sequential(sequential)
        *hidden, output = (layer.activation for layer in layers)
        options.setdefault("dtype", layers[0].weights.dtype)
        network = cls(
            [len(layers[0].weights), *(len(layer.biases) for layer in layers)],
            hidden,
            None if output == "identity" else output,
            loss or ("cross_entropy" if output == "softmax" else "squared_error"),
            **options,
        )
        network.weights = [layer.weights for layer in layers]
        network.biases = [layer.biases for layer in layers]
        return network

    def to_torch(self) -> Any:
        """Return a copy as a PyTorch `nn.Sequential` on the CPU."""
        from densefit.nn.torch_layers import build_sequential

        return build_sequential(self.model.architecture, self.model.copy_parameters())

    def _read_inputs(self, X: Any) -> tuple[Inputs, bool]:
        """Also return whether X was one row."""
        architecture, X = self.model.architecture, _match_columns(self.schema, X)
        if hasattr(X, "tocsr"):
            return arrays.as_inputs("X", X, architecture), False
        array, width = arrays.as_floats("X", X, architecture.dtype), architecture.sizes[0]
        if array.shape == (width,):
            return array[None], True
        if array.ndim == 1:
            raise ValueError(f"a row of X must have {width} values; got {len(array)}")
        arrays.check_shape("X", array.shape, width, "input")
        return array, False

    def _read_validation(self, schema: Schema | None, validation: Sequence[ArrayLike]) -> Dataset:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise TypeError(f"validation must be a pair (X, Y); got {type(validation).__name__}")
        X, Y, weights = (*validation, None)[:3]
        return self._read_dataset(schema, X, Y, weights, "validation ")

    def _read_dataset(
        self, schema: Schema | None, X: Any, Y: Any, weights: Any, name_prefix: str = ""
    ) -> Dataset:
        architecture, X = self.model.architecture, unwrap_tensor(_match_columns(schema, X))
        if _is_one_row(X, architecture.sizes[0]):
            X = arrays.as_row(f"{name_prefix}X", X, architecture.sizes[0], architecture.dtype)
            Y = arrays.as_row(f"{name_prefix}Y", Y, architecture.sizes[-1], architecture.dtype)
        return arrays.as_dataset(architecture, X, Y, weights, name_prefix)

    def _check_optimizer(self, optimizer: object, l2: float, row_count: int) -> Optimizer:
        optimizer = self.optimizer if optimizer is None else optimizer
        dtype = self.model.architecture.dtype
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"optimizer must be SGD(...), Adam(...) or AdamW(...); got {optimizer!r}"
            )
        if (rate := optimizer.rate) > (largest := float(np.finfo(dtype).max)):
            raise ValueError(f"rate must fit in {dtype} (at most {largest:.3g}); got {rate:g}")
        if rate * check_number("l2", l2) / row_count >= 1:
            raise ValueError(
                "rate × l2 / rows must be below 1, or each step flips the weights' signs; "
                f"got {rate:g} × {l2:g} / {row_count} = {rate * l2 / row_count:g}"
            )
        return optimizer

    def _plan_row_order(
        self, dataset: Dataset, config: TrainingConfig, shuffle: bool
    ) -> GetRowOrder:
        row_count = len(dataset)
        if not shuffle or row_count == config.batch_size:  # a full batch is the same in any order
            in_order = np.arange(row_count)
            return lambda epoch: in_order
        block_size = max(1, min(config.epoch_count, _SHUFFLE_BLOCK_SIZE // row_count))
        get_block = lru_cache(1)(get_epoch_orders)

        def get_order(epoch: int) -> Array:
            # The seed is read late, because resuming replaces it.
            block = get_block(row_count, self.counters.seed, epoch - epoch % block_size, block_size)
            return np.asarray(block[epoch % block_size])

        return get_order

    def _run_trainer(
        self,
        trainer: Trainer,
        state: TrainState,
        runner: InMemoryEpochRunner,
        callbacks: Sequence[Callback],
        schema: Schema | None,
    ) -> None:
        self.model.lock.check_idle()
        step_count, previous = self.counters.step_count, (self.optimizer, self.schema)
        # Now, because a callback may save the network.
        self.optimizer, self.schema = runner.config.optimizer, schema
        try:
            trainer.run(state, runner, callbacks)
        finally:
            if self.counters.step_count == step_count:
                self.optimizer, self.schema = previous

    def _open_checkpoint(
        self,
        path: PathLike,
        config: TrainingConfig,
        dataset: Dataset,
        validation_set: Dataset | None,
        settings: dict[str, Any],
    ) -> CheckpointFile:
        from densefit.serialization.checkpoint_file import CheckpointFile
        from densefit.serialization.network import describe_run

        settings = describe_run(self.model, config, dataset, validation_set) | settings
        return CheckpointFile(path, "Network", settings)

    def _create_checkpoint_callback(
        self, file: CheckpointFile, interval: float, state: TrainState, token: CancellationToken
    ) -> Callback:
        from densefit.serialization.container import wrap_load_errors
        from densefit.serialization.network import NetworkRecord

        timer, saved = IntervalTimer(interval), file.read(NetworkRecord)
        file.bind_model(state, saved.state.counters if saved else None, self._seed is not None)
        if saved is not None:
            with wrap_load_errors(file.path):
                saved.state.check(self.model.architecture)

        def save_state(record: TrainStateRecord) -> None:
            file.write(self._to_record(record))

        resume_from = saved.state if saved else None
        return CheckpointCallback(save_state, timer, token, resume_from, file.is_retained)

    def _list_models(self) -> list[Model]:
        return [self.model]

    def _to_record(self, state: TrainStateRecord | None = None) -> NetworkRecord:
        from densefit.serialization.network import NetworkRecord, OptimizerRecord
        from densefit.serialization.records import record_model

        return NetworkRecord(
            record_model(self.model),
            state or TrainState(self.model, self.counters).to_record(),
            OptimizerRecord.from_optimizer(self.optimizer),
            self._seed,
            check_choice("precision", self.precision, PRECISIONS),
            self.schema,
        )

    def _check_record(self, record: NetworkRecord) -> None:
        self.model.architecture.check_parameters("the weights", record.state.parameters)

    def _load_record(self, contents: Contents, functions: FunctionResolver) -> None:
        from densefit.serialization.network import NetworkRecord
        from densefit.serialization.records import restore_state

        record = contents.convert_record(NetworkRecord)
        self.optimizer, self._seed = record.optimizer.create_optimizer(), record.seed
        self.precision = check_choice("precision", record.precision, PRECISIONS)
        state = restore_state(record.model, record.state, functions)
        self.model, self.counters, self.schema = state.model, state.counters, record.schema
        if self.schema is not None:
            self.schema.check(self.sizes[0])


def _is_one_row(X: Any, width: int) -> bool:
    if isinstance(X, list | tuple):
        return len(X) == width and np.ndim(X[0]) == 0
    return getattr(X, "shape", None) == (width,)


def _infer_schema(X: Any) -> Schema | None:
    """Return one only if X has column names."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    from densefit.data.named_inputs import get_column_names
    from densefit.data.schema import Schema

    names = get_column_names(X)
    return None if names is None else Schema.of_numbers(len(names), names)


def _match_columns(schema: Schema | None, X: Any) -> Any:
    if schema is None or not schema.has_names or isinstance(X, np.ndarray):
        return X
    from densefit.data.named_inputs import select_columns

    return select_columns(X, schema.names)


def _resolve_early_stopping(early_stopping: int | bool, validation: object) -> int | None:
    """Return the number of epochs without improvement that end the run."""
    if early_stopping is False or early_stopping is None:
        return None
    if validation is None:
        raise ValueError("early_stopping needs validation=(X, Y); got validation=None")
    if early_stopping is True:
        return _DEFAULT_NO_IMPROVEMENT_COUNT
    return check_count("early_stopping", early_stopping)


def _create_validation_callbacks(
    dataset: Dataset | None, stopping_count: int | None, token: CancellationToken
) -> list[Callback]:
    """Without early stopping, the best epoch is still recorded."""
    if dataset is None:
        return []
    policy = StoppingPolicy(
        stopping_count or math.inf, best_parameters="restore" if stopping_count else "discard"
    )
    early_stopping = EarlyStoppingCallback(policy, lambda state: state.history.validation_loss[-1:])
    return [ValidationCallback([dataset], token), early_stopping]


def _show_progress(bar: ProgressBar, epoch_count: int, state: TrainState, fraction: float) -> None:
    curves = {"loss": state.history.loss, "validation": state.history.validation_loss}
    details = ", ".join(f"{name} {curve[-1]:.4g}" for name, curve in curves.items() if curve)
    bar.update(fraction, details, f"epoch {state.run_epoch_count}/{epoch_count}")
