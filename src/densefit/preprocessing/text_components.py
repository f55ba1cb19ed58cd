"""The principal components of a text column's tf-idf."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from densefit.arrays import Array
from densefit.ops.graph import Concat, Node, build_elementwise
from densefit.preprocessing.feature import Feature, FitContext, check_floats
from densefit.preprocessing.ngram_counts import NgramCounts, TermMatrix

_COMPONENT_COUNT, _EXTRA_COMPONENT_COUNT, _POWER_ITERATION_COUNT = 24, 8, 2
_MIN_ROWS_PER_COMPONENT = 20
_MIN_SPREAD = 1e-3


@dataclass(frozen=True)
class TextComponents(Feature):
    source_type = NgramCounts

    projections: list[Array]  # with a row for each n-gram
    centres: list[Array]

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        feature = cls([], [], [])
        for index, terms in enumerate(context.outputs[NgramCounts]):
            if (projection := _find_components(terms, context.random)).size:
                feature.column_indices.append(index)
                feature.projections.append(projection)
                feature.centres.append(terms.multiply(projection).mean(0))
        return feature

    @property
    def widths(self) -> list[int]:
        return list(map(len, self.centres))

    def build(self, nodes: dict[Any, Any]) -> Node:
        parts = (
            build_elementwise(np.subtract, nodes[NgramCounts][index](projection), centre)
            for index, projection, centre in self._zip()
        )
        return Concat(np.float32, *parts)

    def check_sources(self, features: dict[type[Feature], Any]) -> None:
        for index, projection, centre in self._zip():
            shape = len(features[NgramCounts].idfs[index]), max(1, centre.size)
            check_floats("a text column's components", projection, shape)
            check_floats("a text column's centre", centre, shape[1:])

    def _zip(self) -> zip[tuple[int, Array, Array]]:
        return zip(self.column_indices, self.projections, self.centres, strict=True)


def _find_components(terms: TermMatrix, random: np.random.Generator) -> Array:
    """A randomized SVD (Halko, Martinsson and Tropp, 2011), of rows weighted by their count.

    The first component is scaled to a spread of 1, and each other to the square root of its own
    relative spread.
    """
    matrix, row_count = terms.matrix, len(terms.text_indices)
    weights = (np.bincount(terms.text_indices) / row_count).astype(np.float32)[:, None]
    count = min(_COMPONENT_COUNT, max(4, row_count // _MIN_ROWS_PER_COMPONENT))

    def project(basis: Array) -> Array:
        scores = matrix @ basis
        return np.asarray(scores - (weights * scores).sum(0))

    basis = random.standard_normal((matrix.shape[1], count + _EXTRA_COMPONENT_COUNT), np.float32)
    for _ in range(_POWER_ITERATION_COUNT + 1):
        basis = _orthonormalize(matrix.T @ (weights * project(basis)))
    scores = project(basis)
    variances, rotation = np.linalg.eigh((weights * scores).T.astype(np.float64) @ scores)
    chosen = np.flatnonzero(variances > _MIN_SPREAD**2)[::-1][:count]
    scales = (variances[chosen] * variances.max(initial=0)) ** -0.25
    return np.ascontiguousarray(basis @ (rotation[:, chosen] * scales), np.float32)


def _orthonormalize(vectors: Array) -> Array:
    """Drop the directions that rounding errors dominate."""
    vectors = vectors.astype(np.float64)
    squares, rotation = np.linalg.eigh(vectors.T @ vectors)
    is_kept = squares > 1e-10 * squares.max(initial=1e-10)
    return np.asarray(vectors @ (rotation[:, is_kept] / np.sqrt(squares[is_kept])), np.float32)
