"""A target's quantiles for a row: its prediction, plus a scaled quantile of held-out residuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from densefit.arrays import Array
from densefit.backends.model import Model, predict_ensemble
from densefit.checks import check_number
from densefit.ops.formula import Term
from densefit.ops.graph import Gather, Node
from densefit.preprocessing.feature import build_float64, check_floats
from densefit.preprocessing.formulas import clip, standardize
from densefit.preprocessing.outliers import MAX_FLOAT
from densefit.preprocessing.targets import Standardization

MIN_SCALE, MAX_SCALE = 0.05, 10.0


@dataclass(frozen=True)
class ResidualTable:
    """Quantiles of the residuals near several predictions, all in the networks' units."""

    row_count: int  # of held-out rows
    levels: Array  # ascending, and symmetric about 0.5
    knots: Array  # (knots, targets), ascending
    residuals: Array  # (knots, targets, levels), ascending in the last axis
    is_discrete: bool = False  # whether a level between two takes the outer one's residual

    @classmethod
    def from_absolute_errors(cls, errors: Array, row_count: int) -> ResidualTable:
        """Of n sorted errors, the k-th bounds k / (n + 1) of all, on both sides."""
        levels = 0.5 + np.arange(-len(errors), len(errors) + 1) / (2 * len(errors) + 2)
        residuals = np.concatenate([-errors[::-1], 0 * errors[:1], errors]).T[None]
        return cls(row_count, levels, np.zeros((1, errors.shape[1])), residuals, is_discrete=True)

    def interpolate_levels(self, levels: Array) -> Array:
        """Return `residuals` at these levels, with shape (knots, targets × levels)."""
        if abs(levels - 0.5).max() > self.levels[-1] - 0.5 + 1e-12:
            lowest = math.ceil(1e5 * self.levels[0]) / 1e5
            raise ValueError(
                f"{self.row_count:,} held-out rows support quantiles from {lowest:g} to "
                f"{1 - lowest:g}; got {levels[abs(levels - 0.5).argmax()]:g}"
            )
        if self.is_discrete:
            step_count = len(self.levels) + 1
            ranks = np.ceil(np.round(abs(levels - 0.5) * step_count, 9))
            levels = 0.5 + np.sign(levels - 0.5) * ranks / step_count
        rows = self.residuals.reshape(-1, len(self.levels))
        values = np.array([np.interp(levels, self.levels, row) for row in rows])
        return values.reshape(len(self.knots), -1)

    def check(self, target_count: int) -> None:
        level_count, knot_count = max(self.levels.size, 2), max(self.knots.size // target_count, 1)
        check_floats("the quantiles' levels", self.levels, (level_count,))
        check_floats("the quantiles' knots", self.knots, (knot_count, target_count))
        check_floats("the residuals", self.residuals, (knot_count, target_count, level_count))
        steps = np.diff(self.levels), np.diff(self.knots, axis=0)
        if any((own <= 0).any() for own in steps) or (np.diff(self.residuals) < 0).any():
            raise ValueError("the quantiles' levels, knots and residuals must ascend")


@dataclass(frozen=True)
class QuantileModel:
    """A residual is linear in the prediction between the table's knots, and constant beyond."""

    table: ResidualTable
    # Their mean output multiplies the residuals. There are none where it would not help.
    scale_models: list[Model] = field(default_factory=list)

    def predict(
        self, transform: Standardization, inputs: Array, predictions: Array, levels: Array
    ) -> Array:
        """Return the shape (rows, targets × levels)."""
        indices = _list_targets(transform, levels)
        centres, (low, high) = predictions[:, indices], _get_bounds(transform)[:, indices]
        encoded = standardize(centres, transform.centre[indices], transform.scale[indices])
        residuals, segments = self._list_segments(levels, indices)
        for segment in segments:
            residuals = _advance_segment(residuals, encoded, *segment)
        if self.scale_models:
            outputs = predict_ensemble(self.scale_models, inputs).astype(np.float64)
            residuals = residuals * clip(outputs, MIN_SCALE, MAX_SCALE).mean(axis=0)[:, indices]
        with np.errstate(over="ignore"):
            return np.asarray(
                _add_residual(centres, residuals, transform.scale[indices], low, high)
            )

    def build_graph(
        self, transform: Standardization, inputs: Node, predictions: Node, levels: Array
    ) -> Node:
        """`predict` for an export."""
        indices = _list_targets(transform, levels)
        centres, (low, high) = Gather(predictions, indices), _get_bounds(transform)[:, indices]
        scales = transform.scale[indices]
        encoded = build_float64(standardize, centres, transform.centre[indices], scales)
        residuals: Node | Array
        residuals, segments = self._list_segments(levels, indices)
        for segment in segments:
            residuals = build_float64(_advance_segment, residuals, encoded, *segment)
        if count := len(self.scale_models):
            outputs = (
                Gather(model.architecture.build_graph(inputs, model.copy_parameters()), indices)
                for model in self.scale_models
            )
            total: Node | Array = np.zeros(1)
            for x in outputs:
                total = build_float64(lambda a, x: a + clip(x, MIN_SCALE, MAX_SCALE), total, x)
            residuals = build_float64(lambda r, own: r * (own / count), residuals, total)
        return build_float64(_add_residual, centres, residuals, scales, low, high)

    def _list_segments(
        self, levels: Array, indices: Array
    ) -> tuple[Array, list[tuple[Array, Array, Array]]]:
        """Return the first knot's residuals, and each segment's start, length and end values."""
        values, knots = self.table.interpolate_levels(levels), self.table.knots[:, indices]
        return values[0], list(zip(knots[:-1], np.diff(knots, axis=0), values[1:], strict=True))


def read_levels(quantiles: ArrayLike) -> Array:
    """Check the argument of `predict_quantiles`."""
    values = np.atleast_1d(np.asarray(quantiles, object))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"quantiles must be a list of one or more numbers; got {quantiles!r}")
    return np.array([check_number("each quantile", value, 0, 1, "()") for value in values])


def get_interval_levels(table: ResidualTable, coverage: float) -> Sequence[float]:
    """Return the quantiles that bound an interval with equal tails."""
    coverage, highest = check_number("coverage", coverage, 0, 1, "()"), 1 - 2 * table.levels[0]
    if coverage > highest + 1e-12:
        raise ValueError(
            f"{table.row_count:,} held-out rows support a coverage of at most "
            f"{math.floor(1e4 * highest + 1e-8) / 1e4}; got {coverage}"
        )
    return 0.5 - coverage / 2, 0.5 + coverage / 2


def _list_targets(transform: Standardization, levels: Array) -> Array:
    return np.arange(len(transform.scale)).repeat(len(levels))


def _get_bounds(transform: Standardization) -> Array:
    unbounded = np.outer([-MAX_FLOAT, MAX_FLOAT], np.ones(len(transform.scale)))
    return unbounded if transform.bounds is None else transform.bounds


def _advance_segment(residual: Term, x: Term, start: Term, length: Term, end: Term) -> Term:
    """Both terms rise with the level despite rounding, so quantiles never cross."""
    fraction = clip((x - start) / length, 0.0, 1.0)
    return residual * (1.0 - fraction) + end * fraction


def _add_residual(prediction: Term, residual: Term, scale: Term, low: Term, high: Term) -> Term:
    return clip(prediction + residual * scale, low, high)
