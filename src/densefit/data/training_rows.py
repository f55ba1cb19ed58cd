"""The rows of one tabular fit, in an order that does not depend on how they came."""

from dataclasses import dataclass, replace

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.data.duplicates import group_copies
from densefit.data.identifiers import mark_identifiers
from densefit.data.splits import Splitter


@dataclass(frozen=True)
class TrainingRows:
    columns: list[ColumnData]
    has_names: bool
    targets: Array  # class indices, or float64 with a column for each target
    weights: Array
    splitter: Splitter
    # For each row of the table as it was given, its index here or -1. None if they are the same.
    source_positions: Array | None = None

    def get_source_positions(self) -> Array:
        return np.arange(len(self)) if self.source_positions is None else self.source_positions

    @property
    def merged_count(self) -> int:
        """The number of copies that `merge_duplicates` removed."""
        return int(np.count_nonzero(self.get_source_positions() >= 0)) - len(self)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, row_indices: Array) -> TrainingRows:
        return TrainingRows(
            [column.take(row_indices) for column in self.columns],
            self.has_names,
            self.targets[row_indices],
            self.weights[row_indices],
            self.splitter.take(row_indices),
            locate_rows(self.get_source_positions(), row_indices, len(self)),
        )

    def merge_duplicates(self) -> TrainingRows:
        """Drop rows of weight zero, infer the split, sort, and merge copies by summing weights."""
        rows = self if self.weights.all() else self.take(np.flatnonzero(self.weights))
        columns = mark_identifiers(rows.columns)
        rows = replace(rows, columns=columns, splitter=rows.splitter.resolve(columns, rows.targets))
        inputs = [column for column in columns if not column.is_ignored]
        order, starts = group_copies(inputs, rows.targets, rows.splitter.key_columns, rows.weights)
        merged = rows.take(order[starts])
        if len(merged) == len(rows):
            return merged
        weights = np.add.reduceat(rows.weights[order], starts)
        sorted_positions = locate_rows(rows.get_source_positions(), order, len(rows))
        return replace(
            merged,
            columns=mark_identifiers(merged.columns),
            weights=weights,
            source_positions=starts.searchsorted(sorted_positions, "right") - 1,
        )


def locate_rows(row_indices: Array, kept: Array, row_count: int) -> Array:
    """Return each index's position among the `kept` indices, or -1. An index of -1 stays -1."""
    positions = np.full(row_count + 1, -1)
    positions[kept] = np.arange(len(kept))
    return np.asarray(positions[row_indices])
