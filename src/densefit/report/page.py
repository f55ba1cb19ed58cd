"""The report: one HTML page that needs no other file, and runs no script."""

from dataclasses import replace

from densefit.arrays import Array
from densefit.data.schema import ColumnValues
from densefit.files import PathLike, open_atomic
from densefit.report import charts
from densefit.report.effects import LevelEffects, plot_effects
from densefit.report.evaluation import Evaluation
from densefit.report.importance import compute_importances
from densefit.report.rendering import render_template
from densefit.report.thresholds import plot_threshold_curves, tabulate_thresholds


def write_report(evaluation: Evaluation, path: PathLike) -> None:
    """Write an HTML page with the scores, charts of the errors, and the columns' effects.

    Args:
        evaluation: The result of `evaluate_model`, or the `evaluation` of a `TrainingResult`.
        path: The file to create or replace.
    """
    if not isinstance(evaluation, Evaluation):
        raise TypeError(f"evaluation must be an Evaluation; got {type(evaluation).__name__}")
    pipeline, predictions, sample = evaluation.scored_rows

    def compute_loss(values: ColumnValues, y_true: Array) -> float:
        outputs = pipeline.predict_named(values)
        return replace(predictions, y_true=y_true, outputs=outputs, weights=None).loss

    is_classifier = bool(predictions.class_names)
    plots = (
        [*plot_threshold_curves(predictions), charts.plot_calibration(predictions)]
        if is_classifier
        else charts.plot_residuals(predictions)
    )
    importances = compute_importances(pipeline.schema.names, sample, compute_loss)
    effects = plot_effects(evaluation.scored_rows, importances)
    html = render_template(
        "page.html",
        evaluation=evaluation,
        targets=predictions.target_names,
        class_names=predictions.class_names,
        plots=[*plots, *charts.plot_learning_curves(pipeline.ensemble.histories)],
        confusion=charts.compute_confusion(predictions) if is_classifier else None,
        thresholds=tabulate_thresholds(predictions),
        importances=importances,
        effects=sorted(effects, key=lambda effect: isinstance(effect, LevelEffects)),
        loss_name="log loss" if is_classifier else "RMSE",
    )
    with open_atomic(path) as stream:
        stream.write(html.encode(errors="replace"))
