"""The predictions of a linear model of every n-gram, level and pair of levels.

A network could not learn so many coefficients in its few epochs. It learns how far to trust them.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_number
from densefit.data.folds import MemberSplit
from densefit.data.schema import Schema
from densefit.ops.graph import Concat, Gather, Lookup, Node, build_elementwise
from densefit.preprocessing.category_pairs import MIN_LEVEL_COUNT, CategoryPairs
from densefit.preprocessing.feature import (
    Feature,
    FitContext,
    build_float64,
    check_floats,
    concatenate_tables,
)
from densefit.preprocessing.formulas import apply_affine
from densefit.preprocessing.ngram_counts import NgramCounts
from densefit.preprocessing.scaled_value import ScaledValue
from densefit.preprocessing.sparse_ridge import Design, fit_ridge
from densefit.preprocessing.target_encoding import select_targets

_FOLD_COUNT = 5
_MAX_SCORE_COUNT, _MAX_VALUE_COUNT = 32, 2_000_000  # for each row, and for all rows
_LEVEL_SCALE, _PAIR_SCALE, _COVARIATE_SCALE = 0.3, 0.2, 0.15  # a text's tf-idf has a norm of 1
_MAX_COVARIATE_COUNT = 32


@dataclass(frozen=True)
class Coefficients:
    """Each array has a column for each score."""

    levels: list[Array]  # for each of the feature's columns, with a row for each code
    pairs: list[Array]  # for each of `CategoryPairs`
    ngrams: list[Array]  # for each column of `NgramCounts`
    intercepts: Array


@dataclass(frozen=True)
class LinearScore(Feature):
    """In training, each row has the scores of a model that was fitted to other folds."""

    reads_categories = True

    coefficients: Coefficients

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        from scipy import sparse

        columns, matrices = list(context.get_categories()), context.outputs[NgramCounts]
        if not matrices and all(column.level_count < MIN_LEVEL_COUNT for column in columns):
            return cls([], Coefficients([], [], [], np.empty(0)))
        pairs: Any = context.features[CategoryPairs]
        scales = [_LEVEL_SCALE] * len(columns) + [_PAIR_SCALE] * len(pairs.keys)
        counts = [column.schema.code_count for column in columns] + pairs.code_counts
        blocks = [scale * sparse.eye_array(n) for scale, n in zip(scales, counts, strict=True)]
        blocks += [own.matrix for own in matrices]
        codes = [column.values for column in columns] + context.outputs[CategoryPairs]
        codes += [own.text_indices for own in matrices]
        design = Design(
            _build_indicators(codes, [block.shape[0] for block in blocks]),
            sparse.block_diag(blocks, "csr", np.float32),
            _COVARIATE_SCALE * _compute_covariates(context),
        )
        score_count = np.clip(_MAX_VALUE_COUNT // len(context.targets), 4, _MAX_SCORE_COUNT)
        targets = select_targets(context.targets, int(score_count))
        folds, is_visible = context.folds.assign_shared_folds(_FOLD_COUNT)
        fit = fit_ridge(design, targets, folds, is_visible * context.weights[:, None])
        context.training_encoders[cls] = partial(_get_scores, fit.out_of_fold_scores)
        tables = np.split(fit.coefficients, np.cumsum([own.shape[1] for own in blocks])[:-1])
        by_code = [table * np.float32(scale) for table, scale in zip(tables, scales, strict=False)]
        by_ngram = list(map(np.ascontiguousarray, tables[len(scales) :]))
        levels, by_pair = by_code[: len(columns)], by_code[len(columns) :]
        coefficients = Coefficients(levels, by_pair, by_ngram, fit.intercepts.copy())
        return cls([column.index for column in columns], coefficients)

    def refit(self, context: FitContext) -> Self:
        return self.fit(context)

    def add_levels(self, context: FitContext) -> Self:
        own = self.coefficients
        levels = map(context.extend_table, self.column_indices, own.levels, strict=True)
        return replace(self, coefficients=replace(own, levels=list(levels)))

    def list_source_columns(self) -> list[tuple[int, ...]]:
        return [()] * len(self.source_indices)

    @cached_property
    def source_indices(self) -> Array:
        """Each score depends on all the columns."""
        return np.full(len(self.coefficients.intercepts), self.column_indices[0])

    def build(self, nodes: dict[Any, Any]) -> Node:
        own = self.coefficients
        table, starts, _ = concatenate_tables(own.levels + own.pairs)
        codes: Node = Gather(nodes[None], np.array(self.column_indices))
        if own.pairs:
            codes = Concat(np.float64, codes, nodes[CategoryPairs])
        width = table.shape[1]
        repeated = Gather(codes, np.arange(len(starts)).repeat(width))
        offsets = (starts[:, None] * width + np.arange(width)).reshape(-1)
        indices = build_float64(apply_affine, repeated, np.array([width]), offsets)
        entries = Lookup(table.reshape(-1), indices)
        parts: list[Node] = [
            Gather(entries, columns) for columns in np.arange(entries.width).reshape(-1, width)
        ]
        products = zip(nodes.get(NgramCounts, ()), own.ngrams, strict=True)
        parts += [multiply(ngrams) for multiply, ngrams in products]
        add = partial(build_elementwise, np.add)
        return reduce(add, parts[1:], add(own.intercepts, parts[0]))

    def check(self, schema: Schema) -> None:
        width = check_number("the number of scores", self.coefficients.intercepts.size, 1)
        check_floats("the scores' intercepts", self.coefficients.intercepts, (int(width),))
        counts = [schema.columns[index].code_count for index in self.column_indices]
        self._check_tables(self.coefficients.levels, counts)

    def check_sources(self, features: dict[type[Feature], Any]) -> None:
        pairs, counts = features.get(CategoryPairs), features.get(NgramCounts)
        self._check_tables(self.coefficients.pairs, pairs.code_counts if pairs else [])
        self._check_tables(self.coefficients.ngrams, list(map(len, counts.idfs if counts else [])))

    def _check_tables(self, tables: list[Array], row_counts: list[int]) -> None:
        for table, row_count in zip(tables, row_counts, strict=True):
            check_floats("a score's coefficients", table, (row_count, len(self.source_indices)))


def _get_scores(scores: Array, split: MemberSplit) -> Array:
    return scores


def _build_indicators(codes: list[Array], code_counts: list[int]) -> Any:
    from scipy.sparse import csr_array

    offsets = np.cumsum([0, *code_counts])
    indices = (np.column_stack(codes) + offsets[:-1]).reshape(-1)
    starts = np.arange(0, len(indices) + 1, len(codes))
    shape = len(starts) - 1, offsets[-1]
    return csr_array((np.ones(len(indices), np.float32), indices, starts), shape)


def _compute_covariates(context: FitContext) -> Array:
    """With the numbers in the model, a level is not credited with what they explain."""
    if not (feature := context.features[ScaledValue]).column_indices:
        return np.empty((len(context.targets), 0), np.float32)
    return context.evaluate(feature)[:, :_MAX_COVARIATE_COUNT]
