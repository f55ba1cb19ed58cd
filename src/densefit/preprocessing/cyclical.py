"""A date's phase in the day, the week and the year."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_number
from densefit.data.schema import Schema
from densefit.ops.formula import Term
from densefit.ops.graph import FractionalPart, Node, build_elementwise
from densefit.preprocessing.feature import (
    ElementwiseFeature,
    FitContext,
    build_float64,
    check_vectors,
    stack_constants,
)
from densefit.preprocessing.formulas import compute_cosine, fill_missing

_DAY = 86_400.0
_HARMONIC_COUNTS = {_DAY: 4, 7 * _DAY: 3, 365.2425 * _DAY: 2}


def _count_turns(seconds: Term, period: Term, phase: Term) -> Term:
    return seconds / period + phase


def _compute_wave(fraction: Term) -> Term:
    return fill_missing(compute_cosine(fraction))


@dataclass(frozen=True)
class CyclicalFeatures(ElementwiseFeature):
    """A cosine and a sine for each harmonic of each cycle that the dates resolve and cover."""

    periods: list[Array]  # in seconds
    phases: list[Array]  # in turns

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        dates = (column for column in context.get_numeric(3) if column.schema.kind == "date")
        periods = {column.index: _choose_periods(column.distinct.values) for column in dates}
        periods = {index: own for index, own in periods.items() if own}
        return cls(
            list(periods),
            [np.repeat(own, 2) for own in periods.values()],
            [np.tile([0, -0.25], len(own)) for own in periods.values()],
        )

    @property
    def widths(self) -> list[int]:
        return list(map(len, self.periods))

    @property
    def _constants(self) -> tuple[Array, Array]:
        return stack_constants(self.periods), stack_constants(self.phases)

    def build_graph(self, x: Node) -> Node:
        turns = build_float64(_count_turns, x, *self._constants)
        return build_elementwise(_compute_wave, FractionalPart(turns))

    def check(self, schema: Schema) -> None:
        for periods, phases in zip(self.periods, self.phases, strict=True):
            check_vectors("a date's periods and phases", periods, phases)
            check_number("a date's period", periods.min(), 1)


def _choose_periods(seconds: Array) -> list[float]:
    spacing, span = np.diff(seconds).min(), seconds[-1] - seconds[0]
    return [
        cycle / harmonic
        for cycle, harmonic_count in _HARMONIC_COUNTS.items()
        for harmonic in range(1, harmonic_count + 1)
        if span >= 1.5 * cycle and cycle / harmonic >= 2 * spacing
    ]
