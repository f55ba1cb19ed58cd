"""Partial dependence: the mean prediction when every row is given one value of a column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import ColumnSchema
from densefit.metrics import compute_mean
from densefit.report.charts import Plot, Series, clip_coordinates
from densefit.report.evaluation import ScoredRows
from densefit.report.importance import Importance

_MAX_COLUMN_COUNT, _MAX_ROW_COUNT, _MAX_POINT_COUNT, _MAX_LEVEL_COUNT = 6, 200, 25, 12
_MIN_SHARE = 0.01  # of the largest importance
_TAIL_FRACTION = 0.01  # of a column's values, at each end, that the plot leaves out
_SECONDS_PER_UNIT = {"date": 86400, "time": 3600}


@dataclass(frozen=True)
class LevelEffects:
    title: str
    caption: str
    levels: list[str]
    means: list[float]

    @property
    def positions(self) -> list[float]:
        """From 0 for the lowest mean to 1 for the highest."""
        low, high = min(self.means), max(self.means)
        return [(mean - low) / (high - low or 1) for mean in self.means]


def plot_effects(
    rows: ScoredRows, importances: Sequence[Importance]
) -> Iterator[Plot | LevelEffects]:
    """For the most important columns, except text and those that were shuffled with others."""
    columns = {column.name: index for index, column in enumerate(rows.pipeline.schema.columns)}
    floor = max(_MIN_SHARE * importances[0].loss_increase, 0)
    names = [own.name for own in importances if own.loss_increase > floor and own.name in columns]
    for index in map(columns.__getitem__, names[:_MAX_COLUMN_COUNT]):
        column = rows.pipeline.schema.columns[index]
        if not column.is_text and len(grid := _choose_grid(column, rows.sample.values[index])) > 1:
            yield _plot_effect(rows, index, grid)


def _choose_grid(column: ColumnSchema, values: Array) -> Array:
    """Return the most frequent codes, or evenly spaced quantiles."""
    if column.kind == "category":
        codes, counts = np.unique(values, return_counts=True)
        return np.asarray(codes[np.argsort(-counts, kind="stable")[:_MAX_LEVEL_COUNT]])
    distinct = np.unique(present := values[np.isfinite(values)])
    if len(distinct) <= _MAX_POINT_COUNT:
        return distinct
    fractions = np.linspace(_TAIL_FRACTION, 1 - _TAIL_FRACTION, _MAX_POINT_COUNT)
    return np.unique(np.quantile(present, fractions, method="nearest"))


def _plot_effect(rows: ScoredRows, index: int, grid: Array) -> Plot | LevelEffects:
    column = rows.pipeline.schema.columns[index]
    subject, means = _predict_means(rows, index, grid)
    title = f"Effect of {column.name}"
    caption = f"The mean {subject} if every row had that value, and kept its other columns."
    if column.kind in ("category", "boolean"):
        names = ["false", "true"] if column.kind == "boolean" else column.code_names
        order = np.argsort(-means, kind="stable")
        levels = [names[int(code)] for code in grid[order]]
        return LevelEffects(title, caption, levels, means[order].tolist())
    x = clip_coordinates(grid) / _SECONDS_PER_UNIT.get(column.kind, 1)
    x_title = column.name + " (hours)" * (column.kind == "time")
    series = [Series("line", x, means), Series("dots", x, means)]
    return Plot(title, caption, x_title, subject, series, column.kind == "date")


def _predict_means(rows: ScoredRows, index: int, grid: Array) -> tuple[str, Array]:
    """Return a description of the output that varies most, and its mean for each of `grid`."""
    pipeline, predictions, sample = rows
    row_count = min(len(sample.y_true), _MAX_ROW_COUNT)
    values = [own[:row_count] for own in sample.values]
    means = np.empty((len(grid), predictions.outputs.shape[1]))
    for position, value in enumerate(grid):
        values[index] = np.full(row_count, value)
        means[position] = clip_coordinates(compute_mean(pipeline.predict_named(values)))
    if names := predictions.class_names:
        output = 1 if len(names) == 2 else int(np.ptp(means, axis=0).argmax())
        return f"probability of {names[output]}", means[:, output]
    spreads = np.ptp(clip_coordinates(predictions.outputs.astype(np.float64)), axis=0)
    output = int((np.ptp(means, axis=0) / np.where(spreads > 0, spreads, 1)).argmax())
    return f"predicted {predictions.target_names[output]}", means[:, output]
