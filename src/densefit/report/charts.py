"""The data of each chart. The template draws them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from densefit.arrays import Array
from densefit.scores import Predictions
from densefit.training.state import History

_TICK_COUNT, _MARGIN = 5, 0.04
_MAX_DOT_COUNT, _MAX_EPOCH_COUNT = 1000, 300
_MAX_COORDINATE = 2e307  # so that the length of an axis is finite
_MAX_BIN_COUNT, _MIN_BIN_SIZE = 10, 20
_MAX_CLASS_COUNT, _MAX_TARGET_COUNT = 20, 6


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float

    @classmethod
    def from_values(cls, title: str, values: Array) -> Axis:
        low, high = float(values.min()), float(values.max())
        margin = _MARGIN * (high - low or abs(high) or 1)
        return cls(title, low - margin, high + margin)

    def normalize(self, values: ArrayLike) -> Array:
        """Return positions along the axis, from 0 to 1."""
        return np.asarray((np.asarray(values) - self.low) / (self.high - self.low))

    def generate_ticks(self) -> Iterator[tuple[float, str]]:
        """Yield the position and the label of each of a few round numbers."""
        min_step = (self.high - self.low) / (_TICK_COUNT + 1)
        power = math.floor(math.log10(min_step))
        step = next(n * 10.0**power for n in (1, 2, 5, 10) if n * 10.0**power >= min_step)
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1):
            label = f"{count * step:,.{decimals}f}"
            yield (
                float(self.normalize(count * step)),
                label if len(label) < 9 else f"{count * step:g}",
            )


class DateAxis(Axis):
    """Its values are days since 1970."""

    def generate_ticks(self) -> Iterator[tuple[float, str]]:
        """At the starts of years, months, days or smaller units: the first that gives a few."""
        ends = (np.array([self.low, self.high]) * 86400).astype("M8[s]")
        for unit in "YMDhms":
            first, last = ends.astype(f"M8[{unit}]").astype(np.int64).tolist()
            if last - first >= 3:
                break
        step = max(1, math.ceil((last - first) / (_TICK_COUNT - 1)))
        for tick in np.arange(first + 1, last + 1, step).astype(f"M8[{unit}]"):
            days = tick.astype("M8[s]").astype(np.int64) / 86400
            label = str(tick.astype("M8[m]") if unit == "h" else tick)
            yield float(self.normalize(days)), label.replace("T", " ")


@dataclass(frozen=True)
class Series:
    style: Literal["line", "dots", "guide"]
    x: Array
    y: Array
    name: str = ""  # in the legend; each name has a colour


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    x_title: str
    y_title: str
    series: list[Series]
    has_dates: bool = False  # on the x axis, in days since 1970

    @cached_property
    def x(self) -> Axis:
        axis_type = DateAxis if self.has_dates else Axis
        return axis_type.from_values(self.x_title, np.concatenate([line.x for line in self.series]))

    @cached_property
    def y(self) -> Axis:
        return Axis.from_values(self.y_title, np.concatenate([line.y for line in self.series]))

    @property
    def legend(self) -> list[str]:
        return list(dict.fromkeys(line.name for line in self.series if line.name))

    def compute_points(self, series: Series, width: int, height: int) -> list[tuple[float, float]]:
        """Return coordinates in an image whose y grows downwards."""
        x, y = self.x.normalize(series.x) * width, (1 - self.y.normalize(series.y)) * height
        return list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True))


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: list[list[int]]  # a row for each true class, a column for each predicted one


def plot_learning_curves(histories: Sequence[History]) -> Iterator[Plot]:
    """An ensemble has one curve of each kind, the mean of its networks'."""
    series = []
    for name, curves in (
        ("training", [history.loss for history in histories]),
        ("validation", [history.validation_loss for history in histories]),
    ):
        losses = _average_curves([curve for curve in curves if curve])
        epochs = np.flatnonzero(np.isfinite(losses))[:: len(losses) // _MAX_EPOCH_COUNT + 1]
        style: Literal["line", "dots"] = "line" if len(epochs) > 1 else "dots"
        if len(epochs):
            series.append(Series(style, epochs + 1, losses[epochs], name))
    caption = "On the scale of the training targets."
    if len(histories) > 1:
        caption += (
            f" The mean of {len(histories)} networks; one that has ended keeps its last loss."
        )
    best_points = [
        (history.best_epoch + 1, history.validation_loss[history.best_epoch])
        for history in histories
        if history.best_epoch is not None
    ]
    if best_points:
        caption += " A dot marks the epoch whose weights a network keeps."
        epochs, lowest = np.transpose(best_points)
        series.append(Series("dots", epochs, lowest, "best epoch"))
    if series:
        yield Plot("Learning curves", caption, "epoch", "loss", series)


def _average_curves(curves: Sequence[Sequence[float]]) -> Array:
    length = max(map(len, curves), default=0)
    padded = [np.pad(curve, (0, length - len(curve)), "edge") for curve in curves]
    return np.asarray(np.mean(padded, axis=0)) if padded else np.empty(0)


def plot_calibration(predictions: Predictions) -> Plot:
    """Plot the second of two classes or, with more, each row's predicted class."""
    if len(predictions.class_names) == 2:
        subject, probabilities, is_positive = (
            predictions.class_names[1],
            predictions.outputs[:, 1],
            predictions.y_true == 1,
        )
    else:
        subject, probabilities = "the predicted class", predictions.outputs.max(axis=1)
        is_positive = predictions.predicted_classes == predictions.y_true
    bins = _split_into_bins(probabilities)
    expected, observed = (
        np.array([values[rows].mean() for rows in bins]) for values in (probabilities, is_positive)
    )
    return Plot(
        "Calibration",
        f"The probability of {subject}. The dashed line is perfect calibration.",
        "predicted probability",
        "observed frequency",
        [
            create_diagonal(np.array([0, 1])),
            Series("line", expected, observed),
            Series("dots", expected, observed),
        ],
    )


def _split_into_bins(probabilities: Array) -> list[Array]:
    """Return row indices by tenths of probability. A bin with too few rows joins the next."""
    order = np.argsort(probabilities, kind="stable")
    cuts = [0]
    for cut in probabilities[order].searchsorted(np.arange(1, _MAX_BIN_COUNT) / _MAX_BIN_COUNT):
        if min(cut - cuts[-1], len(order) - cut) >= _MIN_BIN_SIZE:
            cuts.append(int(cut))
    return np.split(order, cuts[1:])


def plot_residuals(predictions: Predictions) -> Iterator[Plot]:
    rows = np.random.default_rng(0).permutation(len(predictions.y_true))[:_MAX_DOT_COUNT]
    sample = f" A sample of {len(rows):,} rows." * (len(rows) < len(predictions.y_true))
    for index, target in enumerate(predictions.target_names[:_MAX_TARGET_COUNT]):
        pairs = predictions.y_true[rows, index], predictions.outputs[rows, index]
        actual, predicted = clip_coordinates(pairs)
        yield Plot(
            f"Actual against predicted: {target}",
            f"A perfect model's dots lie on the dashed line.{sample}",
            "predicted",
            "actual",
            [create_diagonal(np.r_[actual, predicted]), Series("dots", predicted, actual)],
        )
        zero = Series("guide", np.array([predicted.min(), predicted.max()]), np.zeros(2))
        yield Plot(
            f"Residuals: {target}",
            f"A trend indicates bias, and a changing spread heteroscedasticity.{sample}",
            "predicted",
            "actual − predicted",
            [zero, Series("dots", predicted, actual - predicted)],
        )


def clip_coordinates(values: ArrayLike) -> Array:
    return np.clip(np.asarray(values, np.float64), -_MAX_COORDINATE, _MAX_COORDINATE)


def create_diagonal(values: Array) -> Series:
    ends = np.array([values.min(), values.max()])
    return Series("guide", ends, ends)


def compute_confusion(predictions: Predictions) -> Confusion:
    """Classes beyond the `_MAX_CLASS_COUNT` most frequent share the last row and column."""
    classes = predictions.class_names
    row_counts = np.bincount(predictions.y_true, minlength=len(classes))
    shown_classes = np.sort(np.argsort(-row_counts, kind="stable")[:_MAX_CLASS_COUNT])
    labels = [classes[index] for index in shown_classes] + ["(all others)"] * (
        len(shown_classes) < len(classes)
    )
    indices = np.full(len(classes), len(shown_classes))
    indices[shown_classes] = np.arange(len(shown_classes))
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (indices[predictions.y_true], indices[predictions.predicted_classes]), 1)
    return Confusion(labels, counts.tolist())
