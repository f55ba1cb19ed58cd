"""Pairs of categories as categories of their own, which other features read."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_number
from densefit.data.schema import Schema
from densefit.ops.formula import Term
from densefit.ops.graph import Gather, Lookup, Node, SearchSorted
from densefit.preprocessing.feature import (
    Feature,
    FitContext,
    TrainingColumn,
    build_float64,
    check_vectors,
    concatenate_tables,
)

_MAX_COLUMN_COUNT, _MAX_PAIR_COUNT = 12, 24
MIN_LEVEL_COUNT = 64  # of one column of a pair. A network combines smaller categories itself
_MIN_OTHER_LEVEL_COUNT = 2
_MIN_ROW_COUNT = 2  # of a combination, for a model to store it
_MIN_STORED_FRACTION, _MIN_REFINEMENT = 0.3, 1.1
_KEY_BASE, _MAX_KEY_COUNT = 2.0**26, 2**24  # keys are exact in float64, and codes in float32


def _combine_codes(first: Term, second: Term) -> Term:
    return first * _KEY_BASE + second


def _select_code(key: Term, nearest_key: Term, index: Term, first: Term, last: Term) -> Term:
    return np.where(key == nearest_key, index, last + 1) - first


@dataclass(frozen=True)
class CategoryPairs(Feature):
    """A pair's code is the index of its key, or the number of keys if it is unknown."""

    reads_categories = True
    is_input = False

    second_indices: list[int]
    keys: list[Array]  # ascending

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        columns = (own for own in context.get_categories() if own.level_count < _KEY_BASE - 2)
        columns = (own for own in columns if own.level_count >= _MIN_OTHER_LEVEL_COUNT)
        largest = sorted(columns, key=lambda own: -own.level_count)[:_MAX_COLUMN_COUNT]
        pairs = [
            (first.index, second.index, keys)
            for first, second in combinations(largest, 2)
            if first.level_count >= MIN_LEVEL_COUNT and len(keys := _choose_keys(first, second))
        ]
        pairs = sorted(pairs, key=lambda pair: -len(pair[2]))[:_MAX_PAIR_COUNT]
        feature = cls(*([pair[field] for pair in pairs] for field in range(3)))  # type: ignore[arg-type]
        context.outputs[cls] = [*context.evaluate(feature).T.astype(np.int32, "C")] if pairs else []
        return feature

    def refit(self, context: FitContext) -> Self:
        return self.fit(context)

    def add_levels(self, context: FitContext) -> Self:
        def convert_keys(first: int, second: int, keys: Array) -> Term:
            codes = map(
                context.convert_previous_codes,
                (first, second),
                np.divmod(keys, _KEY_BASE),
                strict=True,
            )
            return _combine_codes(*codes)

        keys = map(convert_keys, self.column_indices, self.second_indices, self.keys, strict=True)
        return replace(self, keys=list(keys))

    def list_source_columns(self) -> list[tuple[int, ...]]:
        return list(zip(self.column_indices, self.second_indices, strict=True))

    @property
    def table_column_indices(self) -> list[int]:
        return [*self.column_indices, *self.second_indices]

    @property
    def code_counts(self) -> list[int]:
        return [len(keys) + 1 for keys in self.keys]

    def build(self, nodes: dict[Any, Any]) -> Node:
        columns = self.column_indices, self.second_indices
        key = build_float64(_combine_codes, *(Gather(nodes[None], np.array(c)) for c in columns))
        keys, first, last = concatenate_tables(self.keys)
        index = SearchSorted(key, keys, first, last)
        return build_float64(_select_code, key, Lookup(keys, index), index, first, last)

    def check(self, schema: Schema) -> None:
        for index, keys in zip(self.second_indices, self.keys, strict=True):
            check_number("a column of a pair", index, 0, len(schema.columns))
            check_vectors("a pair's keys", keys)


def _choose_keys(first: TrainingColumn, second: TrainingColumn) -> Array:
    """Return none if one column nearly determines the other, or if few combinations repeat."""
    keys, counts = np.unique(_combine_codes(first.values, second.values), return_counts=True)
    # Rare levels share one code, which is no combination.
    is_stored = counts >= _MIN_ROW_COUNT
    for column, codes in zip((first, second), np.divmod(keys, _KEY_BASE), strict=True):
        is_stored &= codes < column.schema.code_count - 1
    is_useful = len(keys) >= _MIN_REFINEMENT * first.level_count and counts[
        is_stored
    ].sum() >= _MIN_STORED_FRACTION * len(first.values)
    return np.asarray(keys[is_stored & is_useful][:_MAX_KEY_COUNT])
