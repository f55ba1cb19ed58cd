"""Each level's shrunken mean of the targets and its count, for a category with many levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from densefit.arrays import Array
from densefit.data.folds import FOLD_COUNT, MemberSplit
from densefit.data.schema import Schema
from densefit.ops.graph import Lookup, Node
from densefit.preprocessing.category_pairs import CategoryPairs
from densefit.preprocessing.feature import (
    ElementwiseFeature,
    Feature,
    FitContext,
    build_float64,
    check_floats,
    concatenate_tables,
    stack_constants,
)
from densefit.preprocessing.formulas import apply_affine

_MIN_LEVEL_COUNT = 33
_MAX_MEAN_COUNT, _MAX_PAIR_MEAN_COUNT = 8, 2
_PRIOR_WEIGHT = 3  # a level's mean is shrunk as if by this many average rows
_COUNT_SCALE = 0.5  # of the logarithm


@dataclass(frozen=True)
class TargetEncoding(ElementwiseFeature):
    """In training, each member replaces its outputs by `TargetStatistics.encode_out_of_fold`."""

    reads_categories = True

    tables: list[Array]  # with a row for each code

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        columns = [own for own in context.get_categories() if own.level_count >= _MIN_LEVEL_COUNT]
        coded = [(own.values, own.schema.code_count) for own in columns]
        return cls([own.index for own in columns], cls._fit_tables(context, coded, _MAX_MEAN_COUNT))

    @classmethod
    def _fit_tables(
        cls, context: FitContext, columns: Sequence[tuple[Array, int]], mean_count: int
    ) -> list[Array]:
        """Each of `columns` is the rows' codes, and the number of codes."""
        if not columns:
            return []
        statistics = TargetStatistics(select_targets(context.targets, mean_count), context.weights)
        context.training_encoders[cls] = partial(statistics.encode_out_of_fold, columns)
        return [statistics.build_table(*column) for column in columns]

    def refit(self, context: FitContext) -> Self:
        return self.fit(context)

    def add_levels(self, context: FitContext) -> Self:
        if self.source_type is not None:  # the pairs keep their codes
            return self
        tables = map(context.extend_table, self.column_indices, self.tables, strict=True)
        return replace(self, tables=list(tables))

    @property
    def widths(self) -> list[int]:
        return [table.shape[1] for table in self.tables]

    @property
    def _lookup(self) -> tuple[Array, Array, Array]:
        """One flat table, and each output's stride and offset in it."""
        flat, starts, _ = concatenate_tables([table.reshape(-1) for table in self.tables])
        offsets = [
            start + np.arange(width) for start, width in zip(starts, self.widths, strict=True)
        ]
        return flat, stack_constants([[w] * w for w in self.widths]), stack_constants(offsets)

    def build_graph(self, x: Node) -> Node:
        flat, strides, offsets = self._lookup
        return Lookup(flat, build_float64(apply_affine, x, strides, offsets))

    def check(self, schema: Schema) -> None:
        if self.source_type is None:
            self._check_tables([column.code_count for column in schema.columns])

    def _check_tables(self, code_counts: Sequence[int]) -> None:
        for index, table in zip(self.column_indices, self.tables, strict=True):
            row_count = code_counts[index]
            check_floats("a target encoding", table, (row_count, table.size // row_count))


@dataclass(frozen=True)
class PairEncoding(TargetEncoding):
    source_type = CategoryPairs

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        pairs: Any = context.features[CategoryPairs]
        coded = list(zip(context.outputs[CategoryPairs], pairs.code_counts, strict=True))
        return cls(list(range(len(coded))), cls._fit_tables(context, coded, _MAX_PAIR_MEAN_COUNT))

    def check_sources(self, features: dict[type[Feature], Any]) -> None:
        self._check_tables(features[CategoryPairs].code_counts)


def select_targets(targets: Array, max_count: int) -> Array:
    """Return the first targets, or the most frequent classes' indicators, with a spread of 1."""
    if targets.ndim == 2:
        chosen = targets[:, :max_count]
    else:
        counts = np.bincount(targets)
        most_frequent = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        classes = np.sort(most_frequent[:max_count])  # in an order that other rows would give too
        chosen = targets[:, None] == (classes[1:] if len(most_frequent) == 2 else classes)
    spreads = chosen.std(0)
    return np.asarray(chosen / np.where(spreads > 0, spreads, 1), np.float32)


class TargetStatistics:
    """For each level, how far its mean of each target lies from that of all rows, and its count.

    A column's last code is that of all the rare and unseen levels, so its count is zero.
    """

    def __init__(self, targets: Array, weights: Array) -> None:
        self._targets, self._weights = targets, weights

    def build_table(self, codes: Array, code_count: int) -> Array:
        sum_by_level = partial(np.bincount, codes, minlength=code_count)
        return self._compute_statistics(sum_by_level, slice(None), codes, code_count)

    def encode_out_of_fold(self, columns: Sequence[tuple[Array, int]], split: MemberSplit) -> Array:
        """Encode the columns for one member. No row's own fold counts, and no validation row."""
        return np.hstack([self._encode_column(*column, split) for column in columns])

    def _encode_column(self, codes: Array, code_count: int, split: MemberSplit) -> Array:
        cells = split.inner_folds * np.intp(code_count) + codes

        def sum_by_level(terms: Array) -> Array:
            sums = np.bincount(cells, terms, (FOLD_COUNT + 1) * code_count)
            return split.sum_other_folds(sums.reshape(-1, code_count))

        return self._compute_statistics(sum_by_level, cells, codes, code_count)

    def _compute_statistics(
        self,
        sum_by_level: Callable[[Array], Array],
        cells: Array | slice,
        codes: Array,
        code_count: int,
    ) -> Array:
        """`sum_by_level` sums a number for each row. Levels are its result's last axis."""
        counts = sum_by_level(self._weights)
        total = np.maximum(counts.sum(-1, keepdims=True), np.finfo(float).tiny)
        shares, shrunk_counts = counts / total, counts + _PRIOR_WEIGHT
        columns = []
        for target in self._targets.T:
            sums = sum_by_level(self._weights * target)
            columns.append((sums - shares * sums.sum(-1, keepdims=True)) / shrunk_counts)
        is_stored = np.arange(code_count) < code_count - 1
        centre = np.log1p(np.bincount(codes, minlength=code_count) * is_stored)[codes].mean()
        columns.append((np.log1p(shares * is_stored * len(codes)) - centre) * _COUNT_SCALE)
        return np.stack([own.astype(np.float32).reshape(-1)[cells] for own in columns], axis=1)
