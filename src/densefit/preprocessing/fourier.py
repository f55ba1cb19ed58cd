"""Cosines of a column's rank, with which a network can tell close values apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import Schema
from densefit.ops.graph import Node, build_elementwise
from densefit.preprocessing.feature import (
    ElementwiseFeature,
    FitContext,
    build_float64,
    check_vectors,
    stack_constants,
)
from densefit.preprocessing.formulas import apply_affine, compute_cosine
from densefit.preprocessing.rank import Rank

_TOTAL_COUNT, _MIN_COUNT, _MAX_COUNT = 64, 4, 12  # of cosines: in all, and for one column
_MIN_ROW_COUNT, _MIN_DISTINCT_COUNT = 5000, 25
_MIN_FREQUENCY, _FREQUENCY_RANGE = 1.73, 24.0


@dataclass(frozen=True)
class FourierFeatures(ElementwiseFeature):
    source_type = Rank
    initial_factor = 0.15

    frequencies: list[Array]
    phases: list[Array]  # in turns

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """They help where many values recur, and do harm on smooth measurements."""
        feature, random, row_count = cls([], [], []), context.random, len(context.targets)
        ranked = context.features[Rank].column_indices
        count = min(_MAX_COUNT, _TOTAL_COUNT // max(1, len(ranked)))
        if count < _MIN_COUNT or row_count < _MIN_ROW_COUNT:
            return feature
        for rank_index, column_index in enumerate(ranked):
            distinct_count = len(context.columns[column_index].distinct.values)
            if _MIN_DISTINCT_COUNT <= distinct_count <= row_count / 4:
                exponents = (np.arange(count) + random.random(count)) / count
                feature.column_indices.append(rank_index)
                feature.frequencies.append(_MIN_FREQUENCY * _FREQUENCY_RANGE**exponents)
                feature.phases.append(random.random(count))
        return feature

    @property
    def widths(self) -> list[int]:
        return list(map(len, self.frequencies))

    @property
    def _constants(self) -> tuple[Array, Array]:
        return stack_constants(self.frequencies), stack_constants(self.phases)

    def build_graph(self, x: Node) -> Node:
        return build_elementwise(compute_cosine, build_float64(apply_affine, x, *self._constants))

    def check(self, schema: Schema) -> None:
        for frequencies, phases in zip(self.frequencies, self.phases, strict=True):
            check_vectors("a column's frequencies and phases", frequencies, phases)
