"""A model's scores on labelled rows, each beside that of the best constant prediction.

The fields of these records are the keys of the command line's JSON.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from densefit import metrics
from densefit.arrays import Array
from densefit.checks import check_number
from densefit.formatting import escape_control_characters, format_count, format_number

_MAX_LISTED_CLASS_COUNT = 50
_R2_ROUNDING_ERROR = 1e-12
_TITLES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_TITLES |= {"accuracy": "Accuracy", "log_loss": "Log loss", "auc": "AUC"}
_TITLES |= {
    f"{name}_deviance": f"{name.title()} deviance" for name in ("poisson", "gamma", "tweedie")
}


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for some rows, and their true targets.

    With `class_names`, `y_true` holds class indices and `outputs` are probabilities. Without,
    both have a column for each target.
    """

    target_names: tuple[str, ...]
    class_names: tuple[str, ...]
    y_true: Array
    outputs: Array
    weights: Array | None = None
    deviance: tuple[str, float] | None = None  # the name and Tweedie power of the model's loss
    threshold: float | None = None  # as for `choose_classes`

    @property
    def loss(self) -> float:
        """The log loss, or the root mean squared error averaged over the targets."""
        if self.class_names:
            return metrics.compute_log_loss(self.y_true, self.outputs, self.weights)
        return float(
            metrics.compute_mean(metrics.compute_rmse(self.y_true, self.outputs, self.weights))
        )

    @cached_property
    def predicted_classes(self) -> Array:
        """A baseline's rows are one broadcast row, which is not expanded here."""
        distinct = self.outputs[:1] if self.outputs.strides[0] == 0 else self.outputs
        return np.broadcast_to(choose_classes(distinct, self.threshold), len(self.y_true))

    def create_baseline(self, y_known: Array, weights: Array | None = None) -> Predictions:
        """Always predict the mean, or the class frequencies, of `y_known`."""
        if self.class_names:
            constant = np.bincount(y_known, weights, len(self.class_names))
            constant = constant / constant.sum()
        else:
            constant = metrics.compute_mean(y_known, weights)
        return replace(self, outputs=np.broadcast_to(constant, self.outputs.shape))


@dataclass(frozen=True)
class ClassScore:
    label: str
    rows: int
    recall: float | None
    baseline_recall: float | None


@dataclass(frozen=True)
class TargetScores:
    """One target's scores. A score is None where the rows do not define it.

    Attributes:
        target: The target's name.
        model: "rmse", "mae" and "r2", or "accuracy", "log_loss" and "auc". A regressor with a
            deviance as its loss also has that, such as "poisson_deviance".
        baseline: The same for the best constant prediction.
        classes: Each class's `label`, `rows`, `recall` and `baseline_recall`.
    """

    target: str
    model: dict[str, float | None]
    baseline: dict[str, float | None]
    classes: list[ClassScore]


@dataclass(frozen=True)
class ScoreTable:
    split: str  # which rows were scored
    rows: int
    baseline: str  # what the baseline predicts
    scores: list[TargetScores]

    def __str__(self) -> str:
        return "\n".join(self.format_lines())

    def format_lines(self) -> list[str]:
        """Return a heading, the aligned table, and a footnote. No cell is truncated.

        :meta private:
        """
        from rich.cells import cell_len

        rows = [("", "Model", "Baseline"), *self.format_rows()]
        rows = [
            (escape_control_characters(title), model, baseline) for title, model, baseline in rows
        ]
        first, second, third = (max(map(cell_len, cells)) for cells in zip(*rows, strict=True))
        return [
            f"Scores on {format_count(self.rows, 'row')}: {escape_control_characters(self.split)}",
            *(
                f"  {title}{' ' * (first - cell_len(title))}  {model:>{second}}  "
                f"{baseline:>{third}}"
                for title, model, baseline in rows
            ),
            f"The baseline always gives {self.baseline}.",
        ]

    def format_rows(self) -> Iterator[tuple[str, str, str]]:
        """Yield each score's title, the model's value and the baseline's. :meta private:"""
        formats = {"accuracy": _format_percentage, "r2": _format_fixed, "auc": _format_fixed}
        for scores in self.scores:
            suffix = f" of {scores.target}" if len(self.scores) > 1 else ""
            for name, value in scores.model.items():
                title, format_score = (
                    _TITLES.get(name, name) + suffix,
                    formats.get(name, format_number),
                )
                yield title, format_score(value), format_score(scores.baseline.get(name))
            for own in scores.classes[:_MAX_LISTED_CLASS_COUNT]:
                title = f"Recall of {own.label} ({format_count(own.rows, 'row')})"
                yield title, _format_percentage(own.recall), _format_percentage(own.baseline_recall)
            if (omitted_count := len(scores.classes) - _MAX_LISTED_CLASS_COUNT) > 0:
                yield f"(and {omitted_count:,} more classes)", "", ""


@dataclass(frozen=True)
class TrainingSummary:
    """What `train_table` saves with a model."""

    row_count: int  # that the model was trained on
    scores: ScoreTable | None = None


def check_threshold(threshold: float | None, class_count: int) -> None:
    if threshold is not None:
        check_number("`threshold`", threshold, 0, 1, "[]")
        if class_count != 2:
            kind = f"has {class_count}" if class_count else "predicts numbers"
            raise ValueError(f"`threshold={threshold}` needs two classes; this model {kind}")


def choose_classes(probabilities: Array, threshold: float | None) -> Array:
    """Return the most probable, or the second of two where its probability reaches `threshold`."""
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    return np.asarray(probabilities[:, 1] >= threshold, int)


def compute_scores(
    predictions: Predictions,
    split: str,
    y_train: Array | None = None,
    training_weights: Array | None = None,
) -> ScoreTable:
    """The baseline knows the training rows' targets or, without them, those of these rows."""
    baseline = predictions.create_baseline(
        predictions.y_true if y_train is None else y_train, training_weights
    )
    if predictions.class_names:
        constant, scores = "class shares", [_score_classes(predictions, baseline)]
    else:
        constant, scores = "mean", list(_score_targets(predictions, baseline))
    description = f"the {constant} of {'these' if y_train is None else 'the training'} rows"
    return ScoreTable(split, len(predictions.y_true), description, scores)


def _format_fixed(value: float | None) -> str:
    """For a score whose best is 1, which only a perfect model may be shown to reach."""
    if value is None or value < -1:
        return format_number(value)
    return f"{value if value == 1 else min(value, 0.9999):z.4f}"


def _format_percentage(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2%}"


def _score_targets(model: Predictions, baseline: Predictions) -> Iterator[TargetScores]:
    for index, name in enumerate(model.target_names):
        y_true = model.y_true[:, [index]]
        errors = (
            _compute_errors(y_true, own.outputs[:, [index]], own.weights)
            | _compute_deviance(own, index)
            for own in (model, baseline)
        )
        yield TargetScores(name, next(errors), next(errors), [])


def _compute_deviance(predictions: Predictions, index: int) -> dict[str, float | None]:
    """It is not defined if a target lies outside the range of the loss."""
    if predictions.deviance is None:
        return {}
    name, power = predictions.deviance
    y_true, y_pred = predictions.y_true[:, [index]], predictions.outputs[:, [index]]
    with np.errstate(all="ignore"):
        value = metrics.compute_tweedie_deviance(y_true, y_pred, predictions.weights, power).item()
    return {f"{name}_deviance": value if np.isfinite(value) and y_true.min() >= 0 else None}


def _compute_errors(y_true: Array, y_pred: Array, weights: Array | None) -> dict[str, float | None]:
    r2 = max(
        metrics.compute_r2(y_true, y_pred, weights).item(), -sys.float_info.max
    )  # JSON has no infinity
    r2 = 0.0 if abs(r2) < _R2_ROUNDING_ERROR else r2  # as when the baseline is these rows' mean
    return {
        "rmse": metrics.compute_rmse(y_true, y_pred, weights).item(),
        "mae": metrics.compute_mae(y_true, y_pred, weights).item(),
        "r2": r2 if y_true.max() > y_true.min() else None,
    }


def _score_classes(model: Predictions, baseline: Predictions) -> TargetScores:
    y_true, class_names = model.y_true, model.class_names
    counts = np.bincount(y_true, minlength=len(class_names)).tolist()
    recalls = _compute_recalls(model, counts), _compute_recalls(baseline, counts)
    auc = baseline_auc = None
    if len(present := np.flatnonzero(counts)) > 1:
        areas = [metrics.compute_auc(y_true == i, model.outputs[:, i].copy()) for i in present]
        auc, baseline_auc = float(np.mean(areas)), 0.5
    return TargetScores(
        model.target_names[0],
        _compute_overall_scores(model, auc),
        _compute_overall_scores(baseline, baseline_auc),
        list(map(ClassScore, class_names, counts, *recalls, strict=True)),
    )


def _compute_recalls(predictions: Predictions, counts: list[int]) -> list[float | None]:
    correct = predictions.y_true[predictions.predicted_classes == predictions.y_true]
    hits = np.bincount(correct, minlength=len(counts)).tolist()
    return [hit / count if count else None for hit, count in zip(hits, counts, strict=True)]


def _compute_overall_scores(predictions: Predictions, auc: float | None) -> dict[str, float | None]:
    accuracy = metrics.compute_accuracy(
        predictions.y_true, predictions.predicted_classes, predictions.weights
    )
    return {"accuracy": accuracy, "log_loss": predictions.loss, "auc": auc}
