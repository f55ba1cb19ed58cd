"""The synthetic rows against which a prediction is explained. None is a row of the data.

Each column holds evenly spaced quantiles, so that a few rows average an additive effect closely.
They are paired across columns by the ranks of a Gaussian with the columns' rank correlations.
"""

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import ColumnSchema, ColumnValues, Schema
from densefit.data.text import get_numbers, pack_text
from densefit.limits import limit_blas_to_one_thread

ROW_COUNT = 14
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _SAMPLE_CELL_COUNT = 64, 2000, 200_000
_CORRELATION_SAMPLE_SIZE = 250


def choose_sample_rows(weights: Array, column_count: int) -> Array:
    """Return rows in proportion to their weights, in random order."""
    size = min(max(_SAMPLE_CELL_COUNT // column_count, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
    totals, random = np.cumsum(weights / weights.max()), np.random.default_rng(0)
    positions = (np.arange(size) + random.random(size)) / size
    return np.asarray(random.permutation(totals.searchsorted(positions * totals[-1])))


def summarize_rows(schema: Schema, values: ColumnValues, targets: Array) -> Array:
    """Return a matrix (columns, `ROW_COUNT`). `targets` has a number for each row.

    A category holds codes, and a text column its codes alone, so no text is kept.
    """
    numbers = np.array([get_numbers(own) for own in values], np.float64)
    keys = numbers.copy()
    for index, column in enumerate(schema.columns):
        if column.kind == "category":
            keys[index] = _order_levels(numbers[index].astype(int), targets)
    order, row_count = keys.argsort(axis=1, kind="stable"), numbers.shape[1]
    middles = order[:, (2 * np.arange(ROW_COUNT) + 1) * row_count // (2 * ROW_COUNT)]
    quantiles = np.take_along_axis(numbers, middles, axis=1)
    ranks = _draw_ranks(keys[:, :_CORRELATION_SAMPLE_SIZE])
    return np.take_along_axis(quantiles, ranks, axis=1)


def read_background(schema: Schema, background: Array) -> ColumnValues:
    """Return the result of `summarize_rows` as values that a pipeline can predict."""
    pairs = zip(schema.columns, background, strict=True)
    return [_restore_text(column, own) if column.is_text else own for column, own in pairs]


def check_background(schema: Schema, background: Array) -> None:
    """Raise ValueError for a loaded background that does not suit the schema."""
    count = len(schema.columns)
    if background.dtype != np.float64 or background.shape[:-1] != (count,) or not background.size:
        raise ValueError(
            f"the background must be float64 with shape ({count}, rows); "
            f"got {background.dtype} with shape {background.shape}"
        )
    for column, own in zip(schema.columns, background, strict=True):
        if column.kind == "category" and not np.isin(own, np.arange(column.code_count)).all():
            raise ValueError(f"the background of {column.name!r} must hold its codes; got {own}")


def _restore_text(column: ColumnSchema, codes: Array) -> Array:
    """A text that is not one of the stored levels becomes empty."""
    texts, indices = [*column.levels, "", ""], codes.astype(int).tolist()
    return pack_text(indices, [texts[index] for index in indices])


def _order_levels(codes: Array, targets: Array) -> Array:
    """Return the rank of each row's level by its mean target."""
    means = np.bincount(codes, targets) / np.maximum(np.bincount(codes), 1)
    return np.asarray(means.argsort(kind="stable").argsort()[codes])


@limit_blas_to_one_thread()  # so that the result does not depend on the number of cores
def _draw_ranks(keys: Array) -> Array:
    """Return a permutation of the quantiles for each column."""
    from scipy.stats import rankdata

    scores = rankdata(np.where(np.isnan(keys), np.inf, keys), axis=1)
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1)
    axes, lengths, _ = np.linalg.svd(scores, full_matrices=False)
    components = (axes * lengths)[:, : ROW_COUNT - 1]
    # Orthonormal draws have exactly the covariance of the components, which random ones would not.
    draws = np.random.default_rng(0).normal(size=(ROW_COUNT, components.shape[1]))
    orthonormal, _ = np.linalg.qr(draws - draws.mean(axis=0))
    return np.asarray((components @ orthonormal.T).argsort(axis=1).argsort(axis=1))
