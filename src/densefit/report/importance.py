"""Permutation importance: how much the loss rises when a column is shuffled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import ColumnValues

_MIN_ROW_COUNT, _MAX_ROW_COUNT, _MAX_CELL_COUNT = 50, 2000, 500_000
_MAX_REPEAT_COUNT = 10
_MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT, _MAX_PREDICTED_COLUMN_COUNT = 10, 100, 50_000


class RowReservoir:
    """A uniform sample of a stream of rows. `values` has an array for each column."""

    values: list[Array]
    y_true: Array

    def __init__(self, column_count: int) -> None:
        self.capacity = min(_MAX_ROW_COUNT, max(_MAX_CELL_COUNT // column_count, _MIN_ROW_COUNT))
        self._random, self._keys = np.random.default_rng(0), np.empty(0)

    def add_rows(self, values: ColumnValues, y_true: Array) -> None:
        """It keeps the rows with the lowest random keys."""
        keys = self._random.random(len(y_true))
        rows = keys.argsort()[: self.capacity]
        keys, y_true, columns = keys[rows], y_true[rows], [own[rows] for own in values]
        if len(self._keys):
            keys, y_true = np.concatenate([self._keys, keys]), np.concatenate([self.y_true, y_true])
            columns = list(map(np.concatenate, zip(self.values, columns, strict=True)))
        rows = keys.argsort()[: self.capacity]
        self._keys, self.y_true, self.values = (
            keys[rows],
            y_true[rows],
            [own[rows] for own in columns],
        )


@dataclass(frozen=True)
class Importance:
    name: str
    loss_increase: float


def compute_importances(
    names: Sequence[str], sample: RowReservoir, compute_loss: Callable[[ColumnValues, Array], float]
) -> list[Importance]:
    """Return the largest first. `compute_loss` takes values and `y_true`.

    A short table is repeated, so that it is shuffled several times.
    """
    random, row_count = np.random.default_rng(0), len(sample.y_true)
    rows = np.tile(np.arange(row_count), min(sample.capacity // row_count, _MAX_REPEAT_COUNT))
    values, y_true, importances = [own[rows] for own in sample.values], sample.y_true[rows], []
    loss = compute_loss(values, y_true)
    for name, columns in _iterate_blocks(names):
        shuffled, order = values.copy(), random.permutation(len(rows))
        shuffled[columns] = [own[order] for own in values[columns]]
        importances.append(Importance(name, compute_loss(shuffled, y_true) - loss))
    return sorted(importances, key=lambda importance: -importance.loss_increase)


def _iterate_blocks(names: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """Yield single columns or, so that time is not quadratic in the width, adjacent blocks."""
    count = min(max(_MAX_PREDICTED_COLUMN_COUNT // len(names), _MIN_BLOCK_COUNT), _MAX_BLOCK_COUNT)
    size = -(-len(names) // count)
    for start in range(0, len(names), size):
        block = names[start : start + size]
        yield block[0] + f" to {block[-1]}" * (len(block) > 1), slice(start, start + size)
