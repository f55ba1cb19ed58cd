"""A number's rank from 0 to 1: linear between knots of its standardized value, and flat beyond."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import Schema
from densefit.ops.formula import Term
from densefit.ops.graph import Lookup, Node, SearchSorted
from densefit.preprocessing.feature import (
    ElementwiseFeature,
    FitContext,
    TrainingColumn,
    build_float64,
    check_scaling,
    check_vectors,
    concatenate_tables,
)
from densefit.preprocessing.formulas import clip, standardize

_MAX_KNOT_COUNT = 256


def _interpolate(x: Term, x0: Term, y0: Term, x1: Term, y1: Term) -> Term:
    return y0 + (y1 - y0) * clip((x - x0) / (x1 - x0), 0.0, 1.0)


@dataclass(frozen=True)
class Rank(ElementwiseFeature):
    is_embedded = True
    direction = 1

    centres: list[float]
    scales: list[float]
    knots: list[Array]
    ranks: list[Array]

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        feature = cls([], [], [], [], [])
        for column in context.get_numeric(3):
            entries = column.index, *column.centre_and_scale, *_choose_knots(column)
            for values, entry in zip(vars(feature).values(), entries, strict=True):
                values.append(entry)
        return feature

    def build_graph(self, x: Node) -> Node:
        z = build_float64(standardize, x, np.array(self.centres), np.array(self.scales))
        knots, first, last = concatenate_tables(self.knots)
        tables = knots, np.concatenate(self.ranks).astype(np.float32)
        left = SearchSorted(z, knots, first, last - 1)
        ends = left, build_float64(lambda index: index + 1, left)
        return build_float64(_interpolate, z, *(Lookup(t, end) for end in ends for t in tables))

    def check(self, schema: Schema) -> None:
        check_scaling(self.centres, self.scales)
        for knots, ranks in zip(self.knots, self.ranks, strict=True):
            check_vectors("a column's knots and ranks", knots, ranks)
            if not 2 <= len(knots) <= _MAX_KNOT_COUNT or (knots[1:] <= knots[:-1]).any():
                raise ValueError(f"a column must have 2 to {_MAX_KNOT_COUNT} knots, which rise")


def _choose_knots(column: TrainingColumn) -> tuple[Array, Array]:
    """A rank lies halfway between that among rows and among distinct values, to compress ties."""
    distinct, counts = column.distinct
    ranks = (counts.cumsum() - counts / 2) / counts.sum() + np.arange(len(distinct)) / len(distinct)
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    chosen = np.linspace(0, len(distinct) - 1, _MAX_KNOT_COUNT).round().astype(int)
    knots, first = np.unique(standardize(distinct[chosen], *column.centre_and_scale), True)
    return knots, ranks[chosen[first]]
