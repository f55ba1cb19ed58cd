"""Rows whose cells come from two other rows, by which a model's use of each column is measured."""

from collections.abc import Iterator

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import ColumnValues
from densefit.data.text import TEXT_DTYPE

_BLOCK_CELL_COUNT = 1 << 20


def stack_columns(values: ColumnValues) -> ColumnValues:
    """Return a matrix, on which a wide table is far faster, unless a column holds text."""
    if isinstance(values, list) and any(own.dtype == TEXT_DTYPE for own in values):
        return values
    return np.asarray(values, np.float64)


def take_rows(values: ColumnValues, row_indices: Array) -> ColumnValues:
    if isinstance(values, np.ndarray):
        return values.take(row_indices, axis=1)
    return [own.take(row_indices) for own in values]


def mix_rows(is_first: Array, first: ColumnValues, second: ColumnValues) -> ColumnValues:
    """`is_first` has shape (columns, rows)."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.where(is_first, first, second)
    return [np.where(*column) for column in zip(is_first, first, second, strict=True)]


def split_into_blocks(count: int, cells_each: int) -> Iterator[slice]:
    size = max(1, _BLOCK_CELL_COUNT // cells_each)
    return (slice(start, start + size) for start in range(0, count, size))
