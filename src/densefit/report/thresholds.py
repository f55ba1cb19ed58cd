"""What each threshold on a class's probability would flag: two curves and a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from densefit import metrics
from densefit.arrays import Array
from densefit.report.charts import Plot, Series, create_diagonal
from densefit.scores import Predictions

_MAX_CURVE_COUNT, _GRID_SIZE = 6, 400
_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(n / 10 for n in range(1, 10)), 0.95, 0.99)
_MAX_THRESHOLD_COUNT = 11


@dataclass(frozen=True)
class ThresholdCounts:
    """The rows at or above each distinct probability of one class, from the highest down."""

    thresholds: Array
    true_positives: Array
    false_positives: Array

    @classmethod
    def count(cls, predictions: Predictions, class_index: int) -> Self:
        negated, indices = np.unique(-predictions.outputs[:, class_index], return_inverse=True)
        is_positive = predictions.y_true == class_index
        positives, negatives = (np.bincount(indices, own) for own in (is_positive, ~is_positive))
        return cls(-negated, positives.cumsum(), negatives.cumsum())

    @property
    def recall(self) -> Array:
        return np.asarray(self.true_positives / self.true_positives[-1])

    @property
    def precision(self) -> Array:
        return np.asarray(self.true_positives / (self.true_positives + self.false_positives))

    @property
    def false_positive_rate(self) -> Array:
        return np.asarray(self.false_positives / self.false_positives[-1])

    @property
    def average_precision(self) -> float:
        return float((np.diff(self.recall, prepend=0) * self.precision).sum())


class ThresholdRow(NamedTuple):
    threshold: float
    flagged_count: int
    precision: float
    recall: float
    false_positive_rate: float

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


def plot_threshold_curves(predictions: Predictions) -> Iterator[Plot]:
    """Plot the second of two classes or, with more, each frequent class against the others."""
    if not (indices := _choose_classes(predictions)):
        return
    roc, precision_recall = [create_diagonal(np.array([0, 1]))], []
    for index in indices:
        name, counts = predictions.class_names[index], ThresholdCounts.count(predictions, index)
        auc = metrics.compute_auc(predictions.y_true == index, predictions.outputs[:, index].copy())
        x, y = np.r_[0, counts.false_positive_rate], np.r_[0, counts.recall]
        roc.append(_create_curve(x, y, f"{name}: AUC {auc:.3f}"))
        x, y = y.repeat(2)[1:-1], counts.precision.repeat(2)  # steps, whose area is the average
        name = f"{name}: average precision {counts.average_precision:.3f}"
        precision_recall.append(_create_curve(x, y, name))
    subject = "Each class against the others. " * (len(predictions.class_names) > 2)
    caption = f"{subject}Each point is one threshold."
    guessing = f"{caption} The dashed line is guessing."
    yield Plot("ROC curve", guessing, "false positive rate", "recall", roc)
    if len(indices) == 1:
        share = np.full(2, np.mean(predictions.y_true == indices[0]))
        precision_recall.insert(0, Series("guide", np.array([0, 1]), share))
        caption = guessing
    yield Plot("Precision and recall", caption, "recall", "precision", precision_recall)


def tabulate_thresholds(predictions: Predictions) -> list[ThresholdRow]:
    """For two classes. A threshold that flags no row is left out, as are the most extreme."""
    if len(predictions.class_names) != 2 or not _choose_classes(predictions):
        return []
    counts, rows = ThresholdCounts.count(predictions, 1), []
    rates = np.column_stack([counts.precision, counts.recall, counts.false_positive_rate])
    for threshold in _THRESHOLDS:
        if (index := int(np.count_nonzero(counts.thresholds >= threshold)) - 1) >= 0:
            flagged_count = int(counts.true_positives[index] + counts.false_positives[index])
            rows.append(ThresholdRow(threshold, flagged_count, *rates[index].tolist()))
    best = max(range(len(rows)), key=lambda index: rows[index].f1, default=0)
    start = max(0, min(best - _MAX_THRESHOLD_COUNT // 2, len(rows) - _MAX_THRESHOLD_COUNT))
    return rows[start : start + _MAX_THRESHOLD_COUNT]


def _choose_classes(predictions: Predictions) -> list[int]:
    """A class needs a row of its own and one of another class."""
    counts = np.bincount(predictions.y_true)
    if np.count_nonzero(counts) < 2:
        return []
    if len(predictions.class_names) == 2:
        return [1]
    frequent = np.argsort(-counts, kind="stable")[:_MAX_CURVE_COUNT]
    return sorted(frequent[counts[frequent] > 0].tolist())


def _create_curve(x: Array, y: Array, name: str) -> Series:
    """Keep the last point, and each that is visibly apart from the one before."""
    is_apart = np.diff(np.round(np.array([x, y]) * _GRID_SIZE), prepend=-1).any(axis=0)
    is_apart[-1] = True
    return Series("line", x[is_apart], y[is_apart], name)
