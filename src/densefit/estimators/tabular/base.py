"""What `TabularClassifier` and `TabularRegressor` have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.cancellation import Cancel, CancellationToken
from densefit.checks import check_count
from densefit.data.diagnostics import (
    warn_of_diagnostics,
)
from densefit.data.parsed_table import ParsedTable
from densefit.data.schema import ColumnSchema, ColumnValues, Schema
from densefit.data.training_rows import TrainingRows
from densefit.distributed.sources import (
    describe_file,
    is_partitioned,
    reject_partitioned,
)
from densefit.errors import TaskCancelledError
from densefit.estimators.base import ParametersRecord, SavableEstimator
from densefit.estimators.sklearn_compat import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameters,
)
from densefit.estimators.tabular.task_reader import OpenPlan, TaskReader, is_diagnosed
from densefit.files import PathLike
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.serialization.checkpoint_file import CheckpointFile, compute_fingerprint
from densefit.serialization.container import wrap_load_errors
from densefit.serialization.contents import Contents
from densefit.serialization.functions import FunctionResolver
from densefit.serialization.savable import get_kind
from densefit.tabular.checkpoint import EnsembleCheckpoint, describe_data
from densefit.tabular.distillation import distill_pipeline
from densefit.tabular.ensemble import OutOfFoldScores
from densefit.tabular.explanation import Explanation, explain_table
from densefit.tabular.fitting import CheckpointWriter, EnsembleFit, FitProgress
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.planning import FitPlan, PlanRequest, TabularTask
from densefit.tabular.presets import PRESETS, Preset
from densefit.tabular.records import PipelineRecord, record_pipeline, restore_pipeline
from densefit.training.checkpoint import IntervalTimer
from densefit.training.progress import ProgressBar
from densefit.training.state import History


@dataclass(kw_only=True, eq=False, repr=False)
class BaseTabular(SavableEstimator):
    preset: str = "default"
    hidden_layer_sizes: Sequence[int] | None = None
    n_members: int | None = None
    rate_factor: float = 1.0
    dropout_factor: float = 1.0
    epochs_factor: float = 1.0
    categorical: Sequence[str | int] | None = None
    text: Sequence[str | int] | None = None
    cv: Any = None
    monotonic_cst: Any = None
    random_state: Any = None
    time_limit: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: bool = False
    warm_start: bool = False

    _RECORDED_ATTRIBUTES = ("ensemble_", "n_features_in_", "feature_names_in_", "_diagnostics")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "preset": [StrOptions(set(PRESETS))],
        "hidden_layer_sizes": ["array-like", None],
        "n_members": [Interval(Integral, 1, None, closed="left"), None],
        "rate_factor": [Interval(Real, 0, None, closed="neither")],
        "dropout_factor": [Interval(Real, 0, 4, closed="both")],
        "epochs_factor": [Interval(Real, 0, None, closed="neither")],
        "categorical": ["array-like", None],
        "text": ["array-like", None],
        "cv": [
            StrOptions({"random"}),
            Interval(Integral, 2, None, closed="left"),
            HasMethods(["split", "get_n_splits"]),
            list,
            None,
        ],
        "monotonic_cst": [dict, "array-like", None],
        "random_state": ["random_state"],
        "time_limit": [Interval(Real, 0, None, closed="left"), None],
        "n_jobs": [
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, 0, closed="neither"),
            None,
        ],
        "device": [str],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | str | None = None,
        *,
        groups: Any = None,
        time: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | str | None = None,
        callback: Callable[[FitProgress], object] | None = None,
        cancel: Cancel | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60.0,
        scheduler: Any = None,
    ) -> Self:
        """Train a new ensemble, and return the estimator.

        Args:
            X: A pandas, Polars or Arrow table, an array, `OnDisk` data, or a Dask collection.
            y: Labels, or numbers with a column for each target, or the name of a column of X. A
                regressor also takes a list of names.
            sample_weight: Each row's weight, or the name of that column. A row of weight 0 is
                dropped.
            groups: Each row's entity, or the name of that column. An entity is never both trained
                on and held out.
            time: Each row's date or number, or the name of that column. The latest are held out.
            X_val, y_val, sample_weight_val: Rows for every member to validate on, so that none of
                X is held out. Where y or `sample_weight` is a name, it is the default here too.
            callback: Called with a `FitProgress` many times a second. Returning True stops the fit.
            cancel: A `threading.Event`, or a function that returns True to stop.
            checkpoint: A file to save the fit in until it has finished. If the file exists, the
                same call resumes from it, and ends exactly as if never interrupted.
            checkpoint_every: Seconds between checkpoints.
            scheduler: A Dask client or scheduler's address, whose workers do the training.
        """
        validate_parameters(self)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the progress; got {callback!r}")
        token, preset = CancellationToken(cancel, self.time_limit), self._build_preset()
        reader = self._create_task_reader()
        validation = reader.read_validation((X_val, y_val, sample_weight_val), y, sample_weight)
        X, y, sample_weight, target_names = reader.extract_columns(X, y, sample_weight)
        with suppress(TaskCancelledError), ExitStack() as stack:
            task, open_plan = reader.open_data(
                stack, (X, y, sample_weight), validation, groups, time, scheduler, token
            )
            diagnostics = reader.diagnose_rows(task.rows, X, target_names)
            file = None if checkpoint is None else self._open_checkpoint(checkpoint, task, preset)
            source = describe_file(X, y, sample_weight)
            plan, progress = self._plan_or_resume(stack, open_plan, preset, token, file)
            source, target_names = (
                source or plan.schema.file,
                target_names or plan.schema.target_names,
            )
            plan = plan._replace(
                schema=replace(plan.schema, file=source, target_names=target_names)
            )
            writer = (
                None
                if file is None
                else CheckpointWriter(
                    partial(file.write, parameters=self._record_parameters()),
                    IntervalTimer(checkpoint_every),
                )
            )
            callbacks = [callback] if callback else []
            if self.verbose:
                callbacks.append(
                    partial(show_fit_progress, stack.enter_context(ProgressBar("Training")))
                )
            fit = EnsembleFit(plan, progress, token, callbacks, writer)
            try:  # members train on partitioned data from this process, wherever the chunks are
                fit.run(None if is_partitioned(X) else scheduler, self.n_jobs)
            finally:  # after Ctrl-C too, so that the caller can use the partial model
                # A warm start that was stopped leaves the earlier model, from which it can resume.
                is_replaced = fit.is_complete or task.warm_start is None
                if pipeline := fit.build_pipeline(task, self.n_jobs) if is_replaced else None:
                    self._set_pipeline(pipeline)
                    self._diagnostics = [*diagnostics, *pipeline.ensemble.diagnostics]
            if file and fit.is_complete:
                file.delete()
            if pipeline and not is_diagnosed(X):
                warn_of_diagnostics(pipeline.ensemble.diagnostics)
        return self

    def distill(self, X: Any, hidden_layer_sizes: Sequence[int] | None = None) -> Self:
        """Return a new estimator with one small network, which imitates this one.

        Its `distillation_loss_` estimates how much higher its loss is.

        Args:
            X: Rows like those that it will predict, such as the training rows. No target is needed.
            hidden_layer_sizes: The widths of the network's hidden layers. By default 64 and 64,
                or 160 and 160 if those would add over 8% to the loss.
        """
        reject_partitioned("distill", is_partitioned(X))
        sizes = None if hidden_layer_sizes is None else _check_layer_sizes(hidden_layer_sizes)
        pipeline, student = self._get_pipeline(), clone(self)
        pipeline.ensemble.set_device(self.device, self.n_jobs)
        values: ColumnValues
        if isinstance(X, ParsedTable):
            values = list(map(ColumnSchema.recode, pipeline.schema.columns, X.columns, strict=True))
        else:
            values = pipeline.read(X, type(self).__name__)
        student._set_pipeline(distill_pipeline(pipeline, values, sizes, self._draw_seed()))
        return cast(Self, student)

    def is_outside(self, X: Any, by_column: bool = False) -> Array:
        """Return whether each row has a value outside the training data.

        That is a number beyond its column's range, a new category, or a first missing value.

        Args:
            X: A table with the columns of training.
            by_column: Return a result for each cell, with shape (rows, columns).
        """
        reject_partitioned("is_outside", is_partitioned(X))
        is_outside = self.schema_.is_outside(self._get_pipeline().read(X, type(self).__name__))
        return is_outside if by_column else np.asarray(is_outside.any(axis=1))

    def explain(self, X: Any, background: Any = None) -> Explanation:
        """Return each column's contribution to each row's prediction, as Shapley values.

        Args:
            X: A table with the columns of training.
            background: The rows to compare with. By default, 14 synthetic rows that summarize
                the training data. The time is proportional to their number.
        """
        reject_partitioned("explain", is_partitioned(X) or is_partitioned(background))
        pipeline, owner = self._get_pipeline(), type(self).__name__
        pipeline.ensemble.set_device(self.device, self.n_jobs)
        given = None if background is None else pipeline.read(background, owner)
        return explain_table(pipeline, pipeline.read(X, owner), given)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the rise in held-out loss when columns are shuffled one by one."""
        if (importances := self._get_pipeline().importances) is None:
            raise AttributeError(
                "feature_importances_ needs a finished fit; this one was stopped, or is from 0.1.0"
            )
        return importances.copy()

    @property
    def schema_(self) -> Schema:
        """The columns, their kinds, and what training saw of each."""
        return self._get_pipeline().schema

    @property
    def column_kinds_(self) -> dict[str, str]:
        """Each column's name and kind."""
        return {column.name: column.public_kind for column in self.schema_.columns}

    @property
    def ignored_columns_(self) -> list[str]:
        """Constant columns, row identifiers, and categories with no level common enough to keep."""
        encoder = self._get_pipeline().encoder
        assert isinstance(encoder, FeatureEncoder)
        used = encoder.used_column_indices
        return [name for index, name in enumerate(self.schema_.names) if index not in used]

    @property
    def diagnostics_(self) -> tuple[str, ...]:
        """The messages of the fit's `DataWarning`s. They may quote cells, so they are not saved."""
        self._get_pipeline()
        return tuple(vars(self).get("_diagnostics", ()))

    @property
    def distillation_loss_(self) -> float:
        """What `distill` added to `oof_loss_`. Zero if the estimator was not distilled."""
        return self._get_pipeline().ensemble.distillation_loss or 0.0

    @property
    def n_members_(self) -> int:
        """The number of networks."""
        return len(self._get_pipeline().ensemble.models)

    @property
    def blend_weights_(self) -> dict[str, float]:
        """The shares of the "networks", the "linear" member and the "constant" in a prediction."""
        return self._get_pipeline().ensemble.summarize_weights()

    @property
    def histories_(self) -> list[History]:
        """Each member's learning curves and best epoch."""
        return self._get_pipeline().ensemble.histories

    @property
    def complete_(self) -> bool:
        """False if the fit was stopped."""
        return bool(self._get_pipeline().ensemble.is_complete)

    @property
    def oof_score_(self) -> float:
        """What `score` measures, on held-out rows."""
        return self._get_out_of_fold().score

    @property
    def oof_loss_(self) -> float:
        """The log loss, or the RMSE, MAE or mean deviance as `loss` says, on held-out rows."""
        return self._get_out_of_fold().loss

    @property
    def oof_predictions_(self) -> Array:
        """Each training row's held-out prediction or class probabilities; NaN if it has none."""
        pipeline = self._get_pipeline()
        if pipeline.ensemble.predictions is None:
            raise AttributeError(
                "oof_predictions_ needs a fit to a table in memory; it is not saved or pickled"
            )
        values = pipeline.ensemble.predictions.expand()
        return values[:, 0] if getattr(pipeline.target_transform, "is_vector", False) else values

    @property
    def oof_known_score_(self) -> float | None:
        """If entities were found, `oof_score_` is for new ones and this for known ones."""
        known = self._get_out_of_fold().known_entities
        return None if known is None else known.score

    @property
    def oof_known_loss_(self) -> float | None:
        """Likewise for `oof_loss_`."""
        known = self._get_out_of_fold().known_entities
        return None if known is None else known.loss

    @property
    def split_(self) -> tuple[str, str | None]:
        """The kind of split, and the column that set it, if any.

        The kinds are "random", "time", "groups", "entities" and "custom".
        """
        scores = self._get_out_of_fold()
        return scores.split, scores.split_column

    def __sklearn_is_fitted__(self) -> bool:
        return "ensemble_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _build_task(self, y: Any, rows: TrainingRows) -> TabularTask:
        """Give the rows their targets, and merge their duplicates."""

    def _build_preset(self) -> Preset:
        preset = PRESETS[self.preset]
        preset = replace(
            preset,
            rate_factor=self.rate_factor,
            dropout=preset.dropout * self.dropout_factor,
            epoch_count=max(2, round(preset.epoch_count * self.epochs_factor)),
        )
        if self.hidden_layer_sizes is not None:
            preset = replace(preset, hidden_layer_sizes=_check_layer_sizes(self.hidden_layer_sizes))
        if self.n_members is not None:
            preset = replace(
                preset, min_member_count=self.n_members, max_member_count=self.n_members
            )
        return preset

    def _create_task_reader(self) -> TaskReader:
        return TaskReader(
            self.categorical,
            self.text,
            self.cv,
            self.monotonic_cst,
            self.device,
            getattr(self, "class_weight", None),
            is_classifier(self),
            self._build_task,
            self.ensemble_ if self.warm_start and self.__sklearn_is_fitted__() else None,
        )

    def _open_checkpoint(self, path: PathLike, task: TabularTask, preset: Preset) -> CheckpointFile:
        settings = {
            "preset": self.preset,
            "hidden_layer_sizes": preset.hidden_layer_sizes,
            "n_members": self.n_members,
            "factors": (self.rate_factor, self.dropout_factor, self.epochs_factor),
            "random_state": self.random_state if isinstance(self.random_state, Integral) else None,
            "device": self.device,
            "monotonic_cst": task.directions,
        }
        if task.warm_start is not None:
            parameters = task.warm_start.previous.ensemble.models[0].copy_parameters()
            settings["starting model"] = compute_fingerprint(*parameters.values())
        return CheckpointFile(path, get_kind(self), settings | describe_data(task))

    def _plan_or_resume(
        self,
        stack: ExitStack,
        open_plan: OpenPlan,
        preset: Preset,
        token: CancellationToken,
        file: CheckpointFile | None,
    ) -> tuple[FitPlan, EnsembleCheckpoint]:
        saved = file and file.read(EnsembleCheckpoint)
        seed = saved.seed if saved else self._draw_seed()
        late_gain = saved.late_gain if saved else None
        plan = stack.enter_context(
            open_plan(PlanRequest(preset, seed, self.device, token, late_gain))
        )
        if file and saved and late_gain is not None:
            with wrap_load_errors(file.path):
                saved.check(plan.jobs)
            return plan, saved
        count = len(plan.jobs)
        return plan, EnsembleCheckpoint(seed, [None] * count, [None] * count, plan.late_gain)

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _predict_outputs(self, X: Any, reduce: Callable[[Array], Array] = np.asarray) -> Array:
        pipeline = self._get_pipeline()
        pipeline.ensemble.set_device(self.device, self.n_jobs)
        return pipeline.predict(pipeline.read(X, type(self).__name__), reduce)

    def _get_out_of_fold(self) -> OutOfFoldScores:
        scores = self._get_pipeline().ensemble.out_of_fold
        assert scores is not None
        return scores

    def _get_pipeline(self) -> TablePipeline:
        if not self.__sklearn_is_fitted__():
            raise self._create_not_fitted_error()
        return self.ensemble_

    def _set_pipeline(self, pipeline: TablePipeline) -> None:
        self.ensemble_, self.n_features_in_ = pipeline, len(pipeline.schema.columns)
        if pipeline.schema.has_names:
            self.feature_names_in_ = np.array(pipeline.schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _list_models(self) -> list[Model]:
        return self.ensemble_.ensemble.models if self.__sklearn_is_fitted__() else []

    def _record_parameters(self) -> ParametersRecord:
        """A splitter is code, so a file does not hold it."""
        record = super()._record_parameters()
        if not isinstance(self.cv, str | Integral):
            record.plain.pop("cv", None)
            record.missing.pop("cv", None)
        return record

    def _to_record(self) -> PipelineRecord:
        return record_pipeline(self._get_pipeline())

    def _load_record(self, contents: Contents, functions: FunctionResolver) -> None:
        self._set_pipeline(restore_pipeline(contents))


def _check_layer_sizes(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(check_count("each hidden layer's size", size) for size in sizes)


def show_fit_progress(bar: ProgressBar, progress: FitProgress) -> None:
    bar.update(progress.done, f"networks {progress.members_done}/{progress.members}")
