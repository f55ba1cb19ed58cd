"""The buffers of parameters and optimizer moments: padded, aligned, and viewed in place."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.limits import get_available_memory
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters

CACHE_LINE_BYTES = 64
# Tiles and transposes may read, and then discard, this many rows past the last one,
PADDING_ROW_COUNT = 16
PADDING_VALUE_COUNT = 128  # and this many values past a short row.
# A layer this narrow would leave most of each vector empty, so it is stored transposed. The first
# layer's limit is lower, because sparse input reads whole rows of it.
MAX_TRANSPOSED_WIDTH, MAX_TRANSPOSED_FIRST_WIDTH = 12, 8
_MAX_UNCHECKED_BYTES = 1 << 26


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def get_padded_width(width: int, dtype: np.dtype[Any]) -> int:
    """Return whole cache lines, and one more where rows would otherwise share a few cache sets."""
    size = round_up(width * dtype.itemsize, CACHE_LINE_BYTES)
    return (size + (CACHE_LINE_BYTES if size % 512 == 0 else 0)) // dtype.itemsize


def allocate_aligned(count: int, dtype: np.dtype[Any]) -> Array:
    """Return zeros that start on a cache line, or raise MemoryError if they would not fit."""
    size = count * dtype.itemsize
    if size > _MAX_UNCHECKED_BYTES:
        # The kernel would overcommit now, and kill the process when the pages are touched.
        available = get_available_memory()
        if size > available:
            raise MemoryError(
                f"the network needs {size / 1e9:,.1f} GB more; "
                f"{available / 1e9:,.1f} GB of memory is available"
            )
    raw = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype)


class Slot(NamedTuple):
    """One matrix within a flat buffer. A vector is a matrix of one row."""

    offset: int
    row_count: int
    column_count: int
    stride: int
    is_transposed: bool = False  # stored as (fan_out, fan_in)

    def get_view(self, buffer: Array) -> Array:
        block = buffer[self.offset : self.offset + self.row_count * self.stride]
        matrix = block.reshape(self.row_count, self.stride)[:, : self.column_count]
        return matrix.T if self.is_transposed else matrix


class ParameterLayout:
    """Each parameter's slot. A layer's parameters are adjacent. Padding is zero and stays zero."""

    def __init__(self, architecture: Architecture) -> None:
        self.dtype, self.size = architecture.dtype, 0
        self._shapes = architecture.parameter_shapes
        self.slots: dict[str, Slot] = {}
        for index, layer in enumerate(architecture.dense_layers):
            fan_in, fan_out = layer.input_width, layer.output_width
            limit = MAX_TRANSPOSED_WIDTH if index else MAX_TRANSPOSED_FIRST_WIDTH
            is_transposed = fan_out <= min(limit, fan_in // 2)
            shape = (fan_out, fan_in) if is_transposed else (fan_in, fan_out)
            weight_name, bias_name = layer.parameter_names
            self._add_slot(weight_name, shape, PADDING_ROW_COUNT, is_transposed)
            self._add_slot(bias_name, (fan_out,))
        for input_layer in architecture.input_layers:
            for name in input_layer.parameter_names:
                self._add_slot(name, self._shapes[name])
        self.size += PADDING_VALUE_COUNT
        # By dense layer:
        self.weights = [self.slots[name] for name in architecture.weight_names]
        self.biases = [self.slots[name] for name in architecture.bias_names]

    def _add_slot(
        self, name: str, shape: tuple[int, ...], padding_rows: int = 0, is_transposed: bool = False
    ) -> None:
        row_count, column_count = (1, *shape)[-2:]
        stride = get_padded_width(column_count, self.dtype)
        self.slots[name] = Slot(self.size, row_count, column_count, stride, is_transposed)
        self.size += (row_count + padding_rows) * stride

    def allocate(self) -> Array:
        return allocate_aligned(self.size, self.dtype)

    def get_views(self, buffer: Array) -> Parameters:
        views = {name: self.slots[name].get_view(buffer) for name in self._shapes}
        return {
            name: view[0] if len(self._shapes[name]) == 1 else view for name, view in views.items()
        }

    def fill(self, buffer: Array, parameters: Parameters) -> None:
        """Write the given parameters, which may be only some, into the buffer."""
        for name, array in parameters.items():
            self.slots[name].get_view(buffer)[...] = array


def skip_synchronization(with_moments: bool) -> None:
    """The `synchronize` of parameters that no device is training."""


class ParameterStorage:
    """A network's parameters and moments. `buffer` never moves, so views of it stay live.

    While a device trains them, each access first calls `synchronize` to copy them to the host.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.layout = ParameterLayout(architecture)
        self.synchronize: Callable[[bool], None] = skip_synchronization
        self._buffer = self.layout.allocate()
        self._moment_buffers: tuple[Array, ...] = ()
        self._parameters = self.layout.get_views(self._buffer)

    @property
    def buffer(self) -> Array:
        self.synchronize(False)
        return self._buffer

    @property
    def parameters(self) -> Parameters:
        self.synchronize(False)
        return self._parameters

    @property
    def moment_buffers(self) -> tuple[Array, ...]:
        self.synchronize(True)
        return self._moment_buffers

    @moment_buffers.setter
    def moment_buffers(self, buffers: tuple[Array, ...]) -> None:
        self._moment_buffers = buffers

    def reset_moments(self, count: int) -> None:
        self._moment_buffers = tuple(self.layout.allocate() for _ in range(count))
