"""Find streamed rows of the levels that a sample has too few of, so that a model can learn them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import read_column
from densefit.data.levels import compute_level_key
from densefit.data.partitions import Partition, PartitionSource
from densefit.data.schema import Schema
from densefit.data.splits import RowSample
from densefit.data.table_view import TableView

type RowsByLevel = dict[tuple[int, str], list[int]]  # by a column's index and a level's key

_MAX_ROWS_PER_LEVEL = 20
_MAX_LEVEL_COUNT = 200_000  # that are counted at once


def find_rows_of_unseen_levels(
    source: PartitionSource,
    schema: Schema,
    column_indices: Sequence[int],
    sample: RowSample,
    max_row_count: int,
) -> Array:
    """Return the sorted indices of rows outside `sample`, for the most frequent such levels."""
    found: RowsByLevel = defaultdict(list)
    for own in source.map_partitions(partial(_find_in_partition, schema, column_indices)):
        for key, rows in own.items():
            if key in found or len(found) < _MAX_LEVEL_COUNT:
                found[key] += rows[: _MAX_ROWS_PER_LEVEL - len(found[key])]
    repeated = sorted((rows for rows in found.values() if len(rows) > 1), key=len, reverse=True)
    indices = np.array([row for rows in repeated for row in rows], np.int64)
    return np.unique(indices[~sample.contains(indices)][:max_row_count])


def _find_in_partition(
    schema: Schema, column_indices: Sequence[int], partition: Partition, first_row: int
) -> RowsByLevel:
    sources = schema.select_columns(TableView.wrap(partition.X), "X")
    found: RowsByLevel = defaultdict(list)
    for index in column_indices:
        known = schema.columns[index]
        column = read_column(known.name, sources[index], "category")
        is_unseen = [known.get_code(level) > len(known.levels) for level in (*column.levels, None)]
        rows = np.flatnonzero(np.array(is_unseen)[column.values])
        for row, code in zip(rows.tolist(), column.values[rows].tolist(), strict=True):
            if len(own := found[index, column.levels[code]]) < _MAX_ROWS_PER_LEVEL:
                own.append(first_row + row)
    by_key: RowsByLevel = defaultdict(list)
    for (index, level), own in found.items():
        by_key[index, compute_level_key(level)] += own
    return by_key
