"""One run on a table: fit, score on held-out rows, fit again on all the rows, and save."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from densefit.errors import CheckpointError
from densefit.estimators.tabular.base import show_fit_progress
from densefit.estimators.tabular.classifier import TabularClassifier
from densefit.estimators.tabular.regressor import TabularRegressor
from densefit.report.evaluation import Evaluation, create_evaluation
from densefit.scores import TrainingSummary
from densefit.serialization.savable import load, set_summary
from densefit.tabular.adapters import get_pipeline
from densefit.training.progress import ProgressBar
from densefit.workflows.evaluation import predict_labelled
from densefit.workflows.holdout import Holdout
from densefit.workflows.run_directory import RunDirectory
from densefit.workflows.training_table import TableSummary


@dataclass(frozen=True)
class KnownEntityScores:
    rows: int
    score: float  # accuracy or R²
    loss: float  # log loss or RMSE


@dataclass(frozen=True)
class TrainingResult:
    """What `train_table` returns.

    Attributes:
        model: The fitted `TabularClassifier` or `TabularRegressor`.
        evaluation: The scores of the first fit, on held-out rows or `test`.
        diagnostics: Messages on what was assumed about the data, or may be wrong with it.
        table: The task, the columns and the split.
        trained_row_count: The rows that `model` was trained on.
        is_refitted: Whether `model` is a second fit, to all the rows.
        is_complete: False if `time_limit` stopped the training.
        seconds: The time that training took.
        known_entities: If entities were found, `evaluation` is for new ones, and this has the
            `score` and the `loss` of the first fit on `rows` more rows of known ones.
        model_path: Where `model` was saved. It is `output`, unless that keeps an earlier model
            because this one is partial.
    """

    model: Any
    evaluation: Evaluation
    diagnostics: tuple[str, ...]
    table: TableSummary
    trained_row_count: int
    is_refitted: bool
    is_complete: bool
    seconds: float
    model_path: Path | None = None
    known_entities: KnownEntityScores | None = None


class TableRun:
    """`parameters` are the estimator's. Their `time_limit` covers both fits."""

    def __init__(
        self, holdout: Holdout, directory: RunDirectory, parameters: dict[str, Any], scheduler: Any
    ) -> None:
        self._holdout, self._table, self._directory = holdout, holdout.table, directory
        self._parameters, self._scheduler, self._start_time = parameters, scheduler, monotonic()
        self._model: Any = None  # the best so far
        self._row_count = 0
        self.initial_model: Any = None  # which each fit continues

    def run(self, refit: bool, distill: bool = False) -> TrainingResult:
        holdout, table, directory = self._holdout, self._table, self._directory
        will_refit = refit and holdout.allows_refit
        with directory.start_run(lambda: self._model, self._can_verify_data):
            self._fit_first_model(will_refit)
            is_complete, evaluation, notes = self._model.complete_, self._evaluate_model(), []
            if distill and is_complete:
                self._distill_model(holdout.get_fit_arguments()["X"])
                ensemble_evaluation, evaluation = evaluation, self._evaluate_model()
                notes.append(_describe_distillation(ensemble_evaluation, evaluation))
            first_model = self._model
            if will_refit and is_complete and (is_complete := self._refit_model()) and distill:
                self._distill_model(table.inputs)
            set_summary(self._model, TrainingSummary(self._row_count, evaluation.get_score_table()))
            model_path = directory.save_model(self._model, is_complete)
        diagnostics = [*table.diagnostics, *holdout.diagnostics, *directory.diagnostics, *notes]
        diagnostics += get_pipeline(self._model).ensemble.diagnostics
        known = first_model._get_out_of_fold().known_entities
        return TrainingResult(
            self._model,
            evaluation,
            tuple(diagnostics),
            table.summary,
            self._row_count,
            self._model is not first_model,
            is_complete,
            monotonic() - self._start_time,
            model_path,
            known and KnownEntityScores(known.row_count, known.score, known.loss),
        )

    @property
    def _can_verify_data(self) -> bool:
        """The checkpoint of a streamed table identifies only a sample of its rows."""
        return not self._table.summary.is_streamed

    def _fit_first_model(self, will_refit: bool) -> None:
        """When the second fit is resumed, the first one's checkpoint gives its model at once."""
        directory, row_count = self._directory, self._holdout.training_row_count
        if not will_refit and directory.has_progress("refit"):
            raise CheckpointError(
                "the unfinished run was in its second fit; got `refit=False` or `test`"
            )
        saved = directory.get_path("first-model")
        # Release 0.1.0 kept the model. The refit's checkpoint checks the data and the settings.
        if saved is not None and saved.exists() and directory.has_file("refit"):
            self._keep_model(load(saved), row_count)
            return
        self._train_first_model(self._create_estimator(), self._holdout.get_fit_arguments())
        if self._model is None:
            raise ValueError(
                f"`time_limit={self._parameters['time_limit']}` ended before the first step"
                if self.initial_model is None
                else "`time_limit` ended before `initial_model` had been continued"
            )

    def _train_first_model(self, estimator: Any, arguments: dict[str, Any]) -> None:
        initial = vars(estimator).get("ensemble_")
        try:
            self._fit_estimator(
                estimator, arguments, self._directory.get_path("first-fit"), "Training"
            )
        finally:  # after Ctrl-C too
            if vars(estimator).get("ensemble_") is not initial:
                self._keep_model(estimator, self._holdout.training_row_count)

    def _evaluate_model(self) -> Evaluation:
        holdout, table, pipeline = self._holdout, self._table, get_pipeline(self._model)
        pipeline.ensemble.set_device(
            self._parameters.get("device", "cpu"), self._parameters.get("n_jobs")
        )
        rows = predict_labelled(pipeline, holdout.test_chunks)
        rows = rows._replace(predictions=replace(rows.predictions, weights=holdout.test_weights))
        facts, diagnostics = table.summary.list_facts(), table.diagnostics
        return create_evaluation(
            rows, holdout.description, facts, diagnostics, holdout.y_train, holdout.training_weights
        )

    def _refit_model(self) -> bool:
        """Return whether it finished. If not, the first model is the better one, and it stays."""
        estimator, checkpoint = self._plan_refit()
        arguments = self._holdout.get_refit_arguments()
        initial = vars(estimator).get("ensemble_")
        self._fit_estimator(estimator, arguments, checkpoint, "Training again on all rows")
        if is_complete := vars(estimator).get("ensemble_") is not initial and estimator.complete_:
            self._keep_model(estimator, self._table.summary.row_count)
        return bool(is_complete)

    def _distill_model(self, X: Any) -> None:
        """A streamed table is distilled on its sample."""
        rows = self._table.inputs if self._table.summary.is_streamed else X
        self._keep_model(self._model.distill(rows), self._row_count)

    def _plan_refit(self) -> tuple[Any, Path | None]:
        """Return the estimator and its checkpoint."""
        return self._create_estimator(), self._directory.get_path("refit")

    def _create_estimator(self) -> Any:
        parameters: dict[str, Any] = self._parameters | {"verbose": False}
        if (limit := parameters.get("time_limit")) is not None:
            parameters["time_limit"] = max(limit - (monotonic() - self._start_time), 0)
        if self.initial_model is not None:
            return deepcopy(self.initial_model).set_params(**parameters)
        is_classifier = bool(self._table.targets.class_names)
        return (TabularClassifier if is_classifier else TabularRegressor)(**parameters)

    def _open_progress_bar(self, title: str) -> ProgressBar | nullcontext[None]:
        return ProgressBar(title) if self._parameters.get("verbose") else nullcontext()

    def _fit_estimator(
        self, estimator: Any, arguments: dict[str, Any], checkpoint: Path | None, title: str
    ) -> None:
        with self._open_progress_bar(title) as bar:
            callback = None if bar is None else partial(show_fit_progress, bar)
            estimator.fit(
                **arguments, callback=callback, checkpoint=checkpoint, scheduler=self._scheduler
            )

    def _keep_model(self, estimator: Any, row_count: int) -> None:
        """Store it as the current model, with the target names and file format in its schema."""
        table, pipeline = self._table, get_pipeline(estimator)
        schema = replace(
            pipeline.schema,
            target_names=table.summary.target_names,
            class_names=table.summary.class_names,
            file=table.file if table.paths else None,
        )
        # `_create_estimator` gave it only the time that was left.
        estimator.set_params(time_limit=self._parameters.get("time_limit"), warm_start=False)
        estimator._set_pipeline(replace(pipeline, schema=schema))
        estimator._diagnostics = *table.diagnostics, *pipeline.ensemble.diagnostics
        set_summary(estimator, TrainingSummary(row_count))
        self._model, self._row_count = estimator, row_count


def _describe_distillation(ensemble: Evaluation, student: Evaluation) -> str:
    name, title = ("log_loss", "log loss") if ensemble.scores[0].classes else ("rmse", "RMSE")
    before, after = (
        ", ".join(f"{own.model[name]:.4g}" for own in evaluation.scores)
        for evaluation in (ensemble, student)
    )
    return f"the distilled network's {title} is {after}, and the ensemble's was {before}"
