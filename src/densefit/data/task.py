"""Infer from a table's target columns whether to classify, and into which classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.data.labels import format_label
from densefit.formatting import format_count, format_list, format_value
from densefit.reading.schema import Column

type TaskName = Literal["classification", "regression"]

MAX_CLASS_COUNT = 10_000
_MAX_CLASS_CODE_COUNT, _MIN_ROWS_PER_CODE = 20, 3
# By the lowest value, the distinct values that counts must have. Class codes often start at 1.
_MIN_COUNT_VALUES, _MAX_TAIL_FRACTION = {0: 4, 1: 8}, 0.05


@dataclass(frozen=True)
class Targets:
    columns: tuple[Column, ...]
    class_names: tuple[str, ...]  # none in regression
    labels: Array | None  # the classes, as the model is given them
    y_true: Array  # each row's class index, or a column for each target
    reason: str  # for the choice of task

    @property
    def task(self) -> TaskName:
        return "classification" if self.class_names else "regression"

    def to_fit_argument(self, y_true: Array) -> Array:
        """Return some rows' `y_true` as the y of an estimator."""
        if self.labels is not None:
            return np.asarray(self.labels[y_true])
        return y_true[:, 0] if len(self.columns) == 1 else y_true


def read_targets(
    columns: Sequence[Column],
    values: pl.DataFrame,
    text: pl.DataFrame,
    task: TaskName | None,
    frame_labels: Sequence[object] | None,
) -> Targets:
    """`values` has no missing cell, and `text` has the same cells as they were written.

    `frame_labels` are the first target's cells in a user's frame, whose type the classes keep.
    """
    exact = values if frame_labels is None else text  # large integers can be equal as floats
    count = exact.to_series().n_unique()
    task, reason = (task, "as `task` says") if task else _infer_task(columns, values, count)
    for series in exact:
        if series.n_unique() < 2:
            raise ValueError(
                f"the target {format_value(series.name)} needs two or more classes or values; "
                f"every row has {format_value(text[series.name][0])}"
            )
    if task == "regression":
        _check_numeric(columns, text)
        return Targets(tuple(columns), (), None, values.cast(pl.Float64).to_numpy(), reason)
    if len(columns) > 1:
        raise ValueError(f"classification takes one target; got {format_list(values.columns)}")
    [column], series = columns, exact.to_series()
    if column.kind in ("date", "time"):
        column, series = Column(column.name, "category", column.missing), text.to_series()
    _check_class_count(series)
    return Targets((column,), *_index_classes(series, text.to_series(), frame_labels), reason)


def _infer_task(
    columns: Sequence[Column], values: pl.DataFrame, count: int
) -> tuple[TaskName, str]:
    """`count` is the number of distinct values of the first target."""
    if len(columns) > 1:
        return "regression", "as there are several targets"
    kind, series = columns[0].kind, values.to_series()
    if kind in ("category", "boolean"):
        return "classification", "as the target holds labels"
    if kind == "number" and count == 2:
        return "classification", "as the target has two values"
    has_few_values = count <= min(_MAX_CLASS_CODE_COUNT, len(series) / _MIN_ROWS_PER_CODE)
    if kind == "number" and has_few_values and (series == series.floor()).all():
        if _are_counts(series.to_numpy()):
            return "regression", "as the target holds counts with a long tail (see `task`)"
        return "classification", f"as the target has only {count} values, all whole (see `task`)"
    return "regression", f"as the target has {count:,} different numbers"


def _are_counts(values: Array) -> bool:
    """Whether whole numbers start at 0 or 1, and have one peak and a tail that thins out."""
    distinct, row_counts = np.unique(values, return_counts=True)
    if len(distinct) < _MIN_COUNT_VALUES.get(distinct[0], np.inf):
        return False
    steps, peak = np.diff(row_counts), row_counts.argmax()
    rises = np.where(np.arange(len(steps)) < peak, -steps, steps)  # moving away from the peak
    has_one_peak = (rises <= 3 * np.sqrt(row_counts[1:] + row_counts[:-1])).all()
    has_thin_tail = row_counts[-1] < _MAX_TAIL_FRACTION * row_counts[peak]
    return bool(has_one_peak and has_thin_tail and peak < len(distinct) / 2)


def _check_numeric(columns: Sequence[Column], text: pl.DataFrame) -> None:
    for column in columns:
        if column.kind not in ("number", "boolean"):
            raise ValueError(
                f"regression needs numbers; the target {format_value(column.name)} is a "
                f"{column.kind} column, with {format_value(_find_non_number(text[column.name]))}"
            )


def _check_class_count(series: pl.Series) -> None:
    count = series.n_unique()
    prefix = f"the target {format_value(series.name)} has {count:,} classes"
    if count > MAX_CLASS_COUNT:
        raise ValueError(f"{prefix}; the limit is {MAX_CLASS_COUNT:,}")
    if count > max(_MAX_CLASS_CODE_COUNT, len(series) / 2):
        raise ValueError(
            f"{prefix} in {format_count(len(series), 'row')}, too many to learn; "
            f"it has values such as {format_value(_find_non_number(series))}"
        )


def _find_non_number(series: pl.Series) -> str:
    """Return the cell that most likely kept a column from being read as numbers."""
    text = series.cast(pl.String)
    words = text.filter(text.cast(pl.Float64, strict=False).is_null())
    return str((words if len(words) else text)[0])


def _index_classes(
    series: pl.Series, text: pl.Series, frame_labels: Sequence[object] | None
) -> tuple[tuple[str, ...], Array, Array]:
    """Return the classes' names as first spelled, their labels, and each row's class index."""
    first_rows = series.arg_unique()
    values = series.gather(first_rows)
    names = list(map(_name_class, values, text.gather(first_rows), strict=True))
    examples = [] if frame_labels is None else [frame_labels[row] for row in first_rows]
    labels = _convert_to_labels(names, examples)
    order = np.argsort(labels)  # as the estimators sort them
    indices = series.replace_strict(values.gather(order), range(len(order)))
    return tuple(names[index] for index in order), labels[order], indices.to_numpy()


def _name_class(value: object, text: str) -> str:
    """A number's name must read back as that number: +1 does, but 1,0 and $1 do not."""
    if isinstance(value, float) and not text.lstrip("+-").isdecimal():
        return format_label(value)
    if isinstance(value, bool) and text.lower() != str(value).lower():
        return str(value)
    return text


def _convert_to_labels(names: Sequence[str], examples: Sequence[object]) -> Array:
    """Return integers if they print as the names do, and otherwise the names.

    `examples` has a frame's cell of each class, or none. If all are text or booleans, they stay so.
    """
    if examples and all(isinstance(example, str) for example in examples):
        return np.array(names, object)
    if examples and all(isinstance(example, bool | np.bool_) for example in examples):
        return np.array(examples)
    integers = pl.Series(names).cast(pl.Int64, strict=False)
    if integers.cast(pl.String).to_list() == list(names):
        return integers.to_numpy()
    return np.array(names, object)
