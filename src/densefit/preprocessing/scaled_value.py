"""A number, standardized and softly clipped."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import Schema
from densefit.ops.formula import Term
from densefit.ops.graph import Node
from densefit.preprocessing.feature import (
    ElementwiseFeature,
    FitContext,
    TrainingColumn,
    build_float64,
    check_scaling,
    stack_constants,
)
from densefit.preprocessing.formulas import clip, standardize

_TREND_SCALE_FACTOR = 4  # keeps a column that follows time nearly linear in a forecast


def _follows_time(column: TrainingColumn, times: Array) -> bool:
    steps = np.diff(column.values[np.argsort(times, kind="stable")])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _scale_and_clip(x: Term, centre: Term, scale: Term) -> Term:
    """Nearly the standardized value close to zero, and never beyond ±3."""
    z = clip(standardize(x, centre, scale), -1e6, 1e6)  # so that the square is finite
    return z / np.sqrt(1.0 + z * z / 9.0)


@dataclass(frozen=True)
class ScaledValue(ElementwiseFeature):
    direction = 1

    centres: list[float]  # which also replace missing values
    scales: list[float]

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        columns = context.get_numeric(2)
        centres, scales = ([column.centre_and_scale[i] for column in columns] for i in (0, 1))
        if (times := context.folds.times) is not None:
            scales = [
                min(scale * _TREND_SCALE_FACTOR, 1e308) if _follows_time(column, times) else scale
                for column, scale in zip(columns, scales, strict=True)
            ]
        return cls([column.index for column in columns], centres, scales)

    @property
    def _constants(self) -> tuple[Array, Array]:
        return stack_constants([self.centres]), stack_constants([self.scales])

    def build_graph(self, x: Node) -> Node:
        return build_float64(_scale_and_clip, x, *self._constants)

    def check(self, schema: Schema) -> None:
        check_scaling(self.centres, self.scales)
