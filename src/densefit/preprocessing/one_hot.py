"""An indicator for each of a category's most frequent levels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_number
from densefit.data.schema import Schema
from densefit.ops.graph import Node
from densefit.preprocessing.feature import (
    ElementwiseFeature,
    FitContext,
    TrainingColumn,
    build_float64,
    stack_constants,
)

# With more levels, a category has a target encoding, and indicators of rare ones only add noise.
_MAX_LEVEL_COUNT, _MAX_ENCODED_LEVEL_COUNT = 64, 16


@dataclass(frozen=True)
class OneHot(ElementwiseFeature):
    reads_categories = True

    codes: list[list[int]]

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls._from_codes({own.index: _choose_codes(own) for own in context.get_categories()})

    def refit(self, context: FitContext) -> Self:
        return self.add_levels(context)

    def add_levels(self, context: FitContext) -> Self:
        """The commonest new levels get indicators, after those that a column had."""
        codes = {
            index: context.convert_previous_codes(index, np.array(own)).tolist()
            for index, own in zip(self.column_indices, self.codes, strict=True)
        }
        for column in context.get_categories():
            first = context.previous_level_counts[column.index]
            counts = column.code_counts[first : len(column.schema.levels)]
            added = first + np.argsort(-counts, kind="stable")[:_MAX_LEVEL_COUNT]
            codes[column.index] = codes.get(column.index, []) + added.tolist()
        return self._from_codes(codes)

    @classmethod
    def _from_codes(cls, codes: dict[int, list[int]]) -> Self:
        return cls([index for index, own in codes.items() if own], [*filter(None, codes.values())])

    @property
    def widths(self) -> list[int]:
        return list(map(len, self.codes))

    @property
    def _codes(self) -> Array:
        return stack_constants(self.codes)

    def build_graph(self, x: Node) -> Node:
        return build_float64(np.equal, x, self._codes)

    def check(self, schema: Schema) -> None:
        for index, codes in zip(self.column_indices, self.codes, strict=True):
            for code in codes:
                check_number("a level's code", code, 0, schema.columns[index].code_count)


def _choose_codes(column: TrainingColumn) -> list[int]:
    counts = column.code_counts
    by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if len(by_frequency) > 2:
        limit = _MAX_ENCODED_LEVEL_COUNT if len(by_frequency) > _MAX_LEVEL_COUNT else None
        chosen = by_frequency[counts[by_frequency] > 1][:limit]
    else:
        chosen = by_frequency[1:]  # the rarer of two
    return list(chosen.tolist())
