"""A program's working memory: an arena that owns the buffers, and matrix views of them."""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.storage import PADDING_ROW_COUNT, Slot, allocate_aligned, get_padded_width

# A core's hardware prefetcher runs this far beyond the rows in use. If another thread's rows were
# closer, the cache lines would bounce between the two cores.
_HARDWARE_PREFETCH_BYTES = 64 * 1024


class MatrixView(NamedTuple):
    """A row-major matrix at a raw address. `stride` is in elements.

    `gap_size` unused rows precede each row in `gap_positions`. No kernel call may span a gap.
    """

    address: int
    stride: int
    itemsize: int
    gap_positions: tuple[int, ...] = ()
    gap_size: int = 0

    def get_address(self, row: int, column: int = 0) -> int:
        row += self.gap_size * bisect_right(self.gap_positions, row)
        return self.address + (row * self.stride + column) * self.itemsize

    def get_subview(self, row: int, column: int = 0) -> MatrixView:
        """Return the view that starts at (row, column). It is valid up to the next gap."""
        return MatrixView(self.get_address(row, column), self.stride, self.itemsize)


def get_slot_view(buffer: Array, slot: Slot) -> MatrixView:
    """Return the view of `slot` in a buffer that has the parameters' layout."""
    address = buffer.ctypes.data + slot.offset * buffer.itemsize
    return MatrixView(address, slot.stride, buffer.itemsize)


class BufferArena:
    """Allocates the zeroed, aligned buffers of one program, and keeps them alive."""

    def __init__(self, dtype: np.dtype[Any], max_loss_sum_count: int) -> None:
        self.dtype = dtype
        self.buffers: list[Array] = []
        self._loss_sums, self._loss_sum_count = self.allocate(max_loss_sum_count, np.float64), 0

    def allocate(self, count: int, dtype: type | None = None) -> Array:
        # Trailing padding keeps different threads' buffers off adjacent cache lines.
        self.buffers.append(allocate_aligned(count + 32, np.dtype(dtype or self.dtype)))
        return self.buffers[-1][:count]

    def allocate_matrix(
        self, row_count: int, column_count: int, gap_positions: tuple[int, ...] = ()
    ) -> MatrixView:
        stride, itemsize = get_padded_width(column_count, self.dtype), self.dtype.itemsize
        gap_size = PADDING_ROW_COUNT
        if gap_positions:
            gap_size += _HARDWARE_PREFETCH_BYTES // (stride * itemsize)
        buffer = self.allocate((row_count + gap_size * (len(gap_positions) + 1)) * stride)
        return MatrixView(buffer.ctypes.data, stride, itemsize, gap_positions, gap_size)

    @property
    def loss_sums(self) -> Array:
        """All allocated loss accumulators, contiguous so that one call reads or clears them."""
        return self._loss_sums[: self._loss_sum_count]

    def allocate_loss_sums(self, count: int) -> Array:
        self._loss_sum_count += count
        assert self._loss_sum_count <= len(self._loss_sums)
        return self.loss_sums[-count:]
