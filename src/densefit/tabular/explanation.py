"""Each column's contribution to each prediction: Shapley values, by permutation sampling.

From each background row, two paths change one column at a time to the explained row's value. A
column's contribution is the mean change of the prediction at its steps, so the contributions add up
exactly. Only `predict` is used, so every feature and member of a model is covered.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import ColumnSchema, ColumnValues
from densefit.data.text import get_numbers
from densefit.pickling import PickledAsCall
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.tabular.background import ROW_COUNT, read_background
from densefit.tabular.mixed_rows import mix_rows, split_into_blocks, stack_columns, take_rows
from densefit.tabular.pipeline import TablePipeline


@dataclass(frozen=True, eq=False)
class Explanation(PickledAsCall):
    """What `explain` returns. `base_values + values.sum(axis=1)` is the prediction.

    Attributes:
        values: Each column's contribution, with shape (rows, columns). For two classes it is to
            the second's probability. For more, or for several targets, the shape is (rows, columns,
            outputs).
        base_values: The mean prediction of the background, with shape (rows,) or (rows, outputs).
        feature_names: The columns' names.
        data: The explained cells, with shape (rows, columns).
        output_names: The classes or targets of the last axis, if there is one.
    """

    values: Array
    base_values: Array
    feature_names: list[str]
    data: Array = field(repr=False)
    output_names: list[str] | None = None

    def to_shap(self) -> Any:
        """Return it as a `shap.Explanation`, which `shap.plots` draws. This imports SHAP."""
        import shap

        return shap.Explanation(
            self.values,
            self.base_values,
            self.data,
            feature_names=self.feature_names,
            output_names=self.output_names,
        )


def explain_table(
    pipeline: TablePipeline, values: ColumnValues, background: ColumnValues | None
) -> Explanation:
    """`background` replaces the model's own."""
    schema = pipeline.schema
    if background is None:
        if pipeline.background is None:
            raise ValueError(
                "this model holds no summary of its training rows; pass some as background="
            )
        background = read_background(schema, pipeline.background)
    contributions, base = Explainer(pipeline, pipeline.predict, background).explain_rows(values)
    bases = np.tile(base, (len(contributions), 1))
    data = np.column_stack([*map(_decode_column, schema.columns, values, strict=True)])
    if len(base) == 1 or len(pipeline.labels) == 2:
        return Explanation(contributions[..., -1], bases[:, -1], [*schema.names], data)
    names = pipeline.labels or schema.target_names or [f"y{index}" for index in range(len(base))]
    return Explanation(contributions, bases, [*schema.names], data, list(map(str, names)))


class Explainer:
    """Every row takes the same paths, so its result does not depend on the other rows."""

    def __init__(
        self,
        pipeline: TablePipeline,
        predict: Callable[[ColumnValues], Array],
        background: ColumnValues,
    ) -> None:
        column_count, row_count = len(background), len(background[0])
        encoder, self._predict = pipeline.encoder, predict
        used = list(range(column_count))
        if isinstance(encoder, FeatureEncoder):
            used = sorted(encoder.used_column_indices)
        # A pair of paths from each background row, or several pairs from each of a few.
        starts = np.arange(row_count).repeat(2 * -(-ROW_COUNT // row_count))
        self._starts = take_rows(stack_columns(background), starts)
        self._start_outputs = predict(self._starts).astype(np.float64)
        self._orders = _choose_orders(np.array(used, int), len(starts))  # (paths, steps)
        self._steps = np.full((column_count, len(starts)), -1)  # an unused column is never replaced
        self._steps[self._orders, np.arange(len(starts))[:, None]] = np.arange(len(used))

    def explain_rows(self, values: ColumnValues) -> tuple[Array, Array]:
        """Return the contributions (rows, columns, outputs), and the base value (outputs,)."""
        values, (path_count, output_count) = stack_columns(values), self._start_outputs.shape
        rows = np.arange(len(values[0]))
        contributions = np.zeros((len(rows), len(values), output_count))
        for block in split_into_blocks(len(rows), self._steps.size * output_count):
            changes = np.diff(self._predict_paths(take_rows(values, rows[block])), axis=2)
            for path, order in enumerate(self._orders):
                contributions[block, order] += changes[:, path] / path_count
        return contributions, (self._start_outputs / path_count).sum(axis=0)

    def _predict_paths(self, values: ColumnValues) -> Array:
        """Return the outputs before and after each step: (rows, paths, steps + 1, outputs)."""
        (path_count, step_count), row_count = self._orders.shape, len(values[0])
        is_different = np.array([*map(_compare_cells, values, self._starts, strict=True)])
        is_changed = is_different[self._orders, :, np.arange(path_count)[:, None]].transpose(
            2, 0, 1
        )
        # A step that changes no cell needs no prediction, and the last change gives the row itself.
        counts = np.cumsum(is_changed, axis=2)
        rows, paths, steps = np.nonzero(is_changed & (counts < counts[..., -1:]))
        outputs = np.empty((row_count, path_count, step_count + 1, self._start_outputs.shape[1]))
        outputs[:] = self._predict(values)[:, None, None]
        outputs[:, :, 0] = self._start_outputs
        for block in split_into_blocks(len(rows), len(values)):
            own_rows, own_paths, own_steps = rows[block], paths[block], steps[block]
            mixed = mix_rows(
                self._steps[:, own_paths] <= own_steps,
                take_rows(values, own_rows),
                take_rows(self._starts, own_paths),
            )
            outputs[own_rows, own_paths, own_steps + 1] = self._predict(mixed)
        latest = np.zeros(outputs.shape[:3], int)
        latest[..., 1:] = np.maximum.accumulate(is_changed * np.arange(1, step_count + 1), axis=2)
        return np.take_along_axis(outputs, latest[..., None], axis=2)


def _choose_orders(columns: Array, path_count: int) -> Array:
    """Every second order reverses the one before, which makes pairwise interactions exact."""
    random = np.random.default_rng(0)
    orders = random.permuted(np.tile(columns, (path_count, 1)), axis=1)
    orders[1::2] = orders[::2, ::-1]
    return orders


def _compare_cells(first: Array, second: Array) -> Array:
    """Return whether each of `first` differs from each of `second`. Missing values are equal."""
    both_missing = np.isnan(get_numbers(first))[:, None] & np.isnan(get_numbers(second))
    return np.asarray((first[:, None] != second) & ~both_missing)


def _decode_column(column: ColumnSchema, values: Array) -> Array:
    """Return a category's levels, a date's ISO text, and the numbers of any other kind."""
    if column.is_text:
        return np.asarray(values["text"])
    if column.kind == "category":
        return np.asarray(np.array(column.code_names, object)[values.astype(int)])
    if column.kind == "date":
        with np.errstate(invalid="ignore"):
            return np.datetime_as_string(values.astype("M8[s]"), "auto").astype(object)
    return values.astype(np.float64)
