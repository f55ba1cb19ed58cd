"""Extend a split of a sample to the streamed rows, which are never all in memory.

A streamed row is withheld from training if it would leak a held-out row of the sample: if it is a
copy of one, belongs to its group, or is later than the training rows.
"""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData, read_column
from densefit.data.duplicates import hash_rows
from densefit.data.frames import RawColumn
from densefit.data.levels import LEVEL_MISSING_MARKERS, compute_level_key
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.table_view import TableView
from densefit.data.training_rows import TrainingRows

_MAX_REPEATED_FRACTION = 0.01  # of a class's rows, before its repeats count as natural


@dataclass(frozen=True, eq=False)
class Withholding:
    schema: Schema
    hashed_indices: list[int]  # of the columns in which copies are equal
    split_index: int | None  # of the column that sets the split
    row_hashes: Array
    group_keys: Array
    latest_time: float | None

    def __call__(self, X: Any) -> Array:
        """Return a mask of the rows to withhold."""
        view = TableView.wrap(X)
        sources, mask = self.schema.select_columns(view, "X"), np.zeros(view.row_count, bool)

        def read_keys(index: int) -> Array:
            return _read_keys(self.schema.columns[index], sources[index])

        if len(self.row_hashes):
            mask |= np.isin(hash_rows(list(map(read_keys, self.hashed_indices))), self.row_hashes)
        if self.split_index is not None and len(self.group_keys):
            mask |= np.isin(hash_rows([read_keys(self.split_index)]), self.group_keys)
        if self.split_index is not None and self.latest_time is not None:
            mask |= ~(read_keys(self.split_index) <= self.latest_time)
        return mask


class SampleKeys:
    """What identifies the copies, the group and the time of each row of a sample."""

    def __init__(self, rows: TrainingRows) -> None:
        """The copies among `rows` have been merged, so any that still repeat do so naturally."""
        self._rows = rows
        self._schema = Schema(list(map(ColumnSchema.infer, rows.columns)), rows.has_names)
        self._indices = [index for index, own in enumerate(rows.columns) if not own.is_ignored]
        self._hashes = hash_rows([*map(self._compute_keys, self._indices)] or [rows.weights * 0])
        _, indices, counts = np.unique(self._hashes, return_inverse=True, return_counts=True)
        strata = rows.targets if rows.targets.ndim == 1 else np.zeros(len(rows), int)
        is_repeated = counts[indices] > 1
        is_natural = np.bincount(strata, is_repeated) > _MAX_REPEATED_FRACTION * np.bincount(strata)
        self._is_distinctive = ~(is_natural[strata] | is_repeated) & bool(self._indices)

    def create_withholding(self, training_rows: Array | None) -> Withholding:
        """Protect the sample's other rows. With None, protect all, but only from their copies."""
        splitter, hashes = self._rows.splitter, self._hashes
        index = None if splitter.column is None else self._schema.names.index(splitter.column)
        rows = np.empty(0, int) if training_rows is None else training_rows
        row_hashes = np.setdiff1d(hashes[self._is_distinctive], hashes[rows])
        group_keys, latest_time = row_hashes[:0], None
        if index is not None and training_rows is not None:
            keys = self._compute_keys(index)
            if splitter.kind != "time":
                is_whole = splitter.is_new_entity | (splitter.kind == "groups")
                group_keys = np.setdiff1d(hash_rows([keys[is_whole]]), hash_rows([keys[rows]]))
            else:
                latest_time = float(np.nanmax(keys[rows]))
        return Withholding(self._schema, self._indices, index, row_hashes, group_keys, latest_time)

    def _compute_keys(self, index: int) -> Array:
        column = self._rows.columns[index]
        if column.kind != "category":
            return column.values
        return _digest_levels(self._schema.columns[index], column)


def _read_keys(schema: ColumnSchema, source: RawColumn) -> Array:
    if schema.kind != "category":
        return schema.read(source).astype(np.float64)
    return _digest_levels(schema, read_column(schema.name, source, "category"))


def _digest_levels(schema: ColumnSchema, column: ColumnData) -> Array:
    """Return a number for each row that depends only on its level, in any process."""
    markers = set(map(compute_level_key, (*LEVEL_MISSING_MARKERS, *schema.missing_markers)))
    digests = [
        np.nan
        if key in markers
        else int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=6).digest())
        for key in map(compute_level_key, column.levels)
    ]
    return np.asarray(np.array([*digests, np.nan])[column.values])
