"""The program builder: a program's buffers and stages, and how matmuls are split among threads."""

from functools import cached_property

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.ir import get_scalar_type
from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.planning.data_format import DataFormat
from densefit.backends.cpu.planning.lowering import MatmulLowering
from densefit.backends.cpu.planning.matmul import Matmul
from densefit.backends.cpu.planning.memory import BufferArena, MatrixView, get_slot_view
from densefit.backends.cpu.planning.partition import (
    assign_thread_groups,
    assign_thread_rows,
    split_range,
)
from densefit.backends.cpu.runtime.program import KernelCall, Program, ProgramShape, StageList
from densefit.backends.storage import ParameterStorage, Slot
from densefit.nn.architecture import Architecture
from densefit.ops.activations import resolve_activation

SPLIT_ALIGNMENT = 16  # columns: a multiple of the cache line and the vector, in either float type
LARGE_LAYER_BYTES = 512 * 1024
_MIN_SPLIT_K_LAYER_BYTES, _MIN_SEGMENT_DEPTH, _MAX_SEGMENT_COUNT = 48 * 1024, 128, 16
_MIN_SPLIT_K_DEPTH_PER_ROW, _MAX_SPLIT_K_BLOCK_SIZE = 3, 256
_MIN_LOOKAHEAD_ROWS = 8
_RELU, _RELU_DENSITY = resolve_activation("relu").forward, 0.5


class ProgramBuilder:
    """The passes add their kernel calls in execution order, and `build` returns the program."""

    def __init__(
        self,
        architecture: Architecture,
        storage: ParameterStorage,
        target: Target,
        shape: ProgramShape,
        data_format: DataFormat,
    ) -> None:
        if data_format.sparse_index_type and architecture.input_layers:
            raise ValueError("a network with input layers needs dense input; got sparse")
        self.architecture, self.storage, self.layout = architecture, storage, storage.layout
        self.target, self.shape, self.data_format = target, shape, data_format
        dtype, unchecked_dtype = architecture.dtype, data_format.unchecked_dtype
        self.scalar_type = get_scalar_type(dtype)
        self.input_dtype = dtype if unchecked_dtype is None else unchecked_dtype
        self.block_size, self.layer_count = shape.block_size, len(self.layout.weights)
        self.is_single_block = shape.batch_size == shape.block_size

        input_width = 1 if data_format.sparse_index_type else architecture.dense_shapes[0][0]
        widths = [input_width, *architecture.sizes[1:]]
        max_penalty_count = sum(  # at most one for each vector of weights
            slot.row_count * -(-slot.column_count * dtype.itemsize // target.vector_bytes)
            for slot in self.layout.weights
        )
        self.arena = BufferArena(dtype, self.block_size + max_penalty_count)
        max_depth = max(self.block_size, *widths)
        self.lowering = MatmulLowering(self.arena, target, shape.thread_count, max_depth)

        self.shards = split_range(self.block_size, shape.shard_count)
        self.thread_groups = assign_thread_groups(shape.shard_count, shape.thread_count)
        self.thread_rows = assign_thread_rows(self.shards, shape.thread_count)
        self._gap_positions = self._find_gap_positions()

        self.activations = [self.allocate_block(width) for width in widths]  # the last is logits
        self.inputs = self.activations[0]
        if architecture.input_layers:
            self.inputs = self.allocate_block(architecture.sizes[0])
        self.deltas: dict[int, MatrixView] = {}  # by layer index; -1 is the input layers
        self.row_losses = self.arena.allocate_loss_sums(self.block_size)  # the penalties follow
        self.gradients: Array | None = None  # one row for each shard, in the parameters' layout
        ones = self.arena.allocate(4 * SPLIT_ALIGNMENT)
        ones[:] = 1
        self.ones = MatrixView(ones.ctypes.data, 0, ones.itemsize)

        self.lookahead = self.block_size * -(-_MIN_LOOKAHEAD_ROWS // self.block_size)
        self.block_stages = StageList(shape.thread_count)
        self.update_stages = StageList(shape.thread_count)
        self.gather_calls: dict[int, KernelCall] = {}  # by thread index

    def _find_gap_positions(self) -> tuple[int, ...]:
        """Return the boundaries between threads' rows that no kernel call spans."""
        if any(map(self._is_large_layer, range(self.layer_count))):
            return ()
        starts = {rows.start for rows in self.thread_rows}
        if self.shape.has_gradient:
            starts &= {shard.start for shard in self.shards}
        return tuple(sorted(starts - {0}))

    def allocate_block(self, column_count: int) -> MatrixView:
        """Allocate a matrix with one row for each row of the block."""
        return self.arena.allocate_matrix(self.block_size, column_count, self._gap_positions)

    def allocate_zero_bias(self, column_count: int) -> MatrixView:
        """Allocate one row of zeros, which a stride of 0 broadcasts to any row count."""
        return self.arena.allocate_matrix(0, column_count)._replace(stride=0)

    def select_storage(self, storage: ParameterStorage) -> None:
        """Plan later passes with the parameters of another network of the same architecture."""
        self.arena.buffers.append(self.storage.buffer)
        self.storage = storage

    def get_parameter_view(self, slot: Slot) -> MatrixView:
        return get_slot_view(self.storage.buffer, slot)

    def get_gradients(self) -> Array:
        """Return `gradients`, which is allocated on first use."""
        if self.gradients is None:
            buffer = self.arena.allocate(len(self.shards) * self.layout.size)
            self.gradients = buffer.reshape(len(self.shards), -1)
        return self.gradients

    @cached_property
    def signs(self) -> Array:
        """The architecture's `parameter_signs`, in the parameters' layout."""
        buffer = self.arena.allocate(self.layout.size)
        self.layout.fill(buffer, self.architecture.parameter_signs)
        return buffer

    def has_sparse_input(self, layer: int) -> bool:
        return layer == 0 and self.data_format.sparse_index_type is not None

    def estimate_density(self, layer: int) -> float:
        """Return the expected fraction of non-zeros in a layer's inputs.

        A hidden layer's deltas are zero wherever the next layer's inputs are.
        """
        architecture = self.architecture
        if layer == 0:  # an input layer keeps at most the zeros that it is given
            zero_count = (1 - self.data_format.density) * architecture.sizes[0]
            return 1 - zero_count / architecture.dense_shapes[0][0]
        is_relu = layer < self.layer_count and architecture.activations[layer - 1].forward == _RELU
        return _RELU_DENSITY if is_relu else 1

    def _count_weight_bytes(self, layer: int) -> int:
        slot = self.layout.weights[layer]
        return slot.row_count * slot.column_count * self.architecture.dtype.itemsize

    def _is_large_layer(self, layer: int) -> bool:
        return self._count_weight_bytes(layer) > LARGE_LAYER_BYTES

    def choose_segments(self, layer: int) -> list[range]:
        """Return the split-K segments of a layer's weight rows, or [] if it is not split.

        If the block has far fewer rows than the weights, partial sums are cheaper to move between
        cores than weights. The thread that computes a segment's partial sums also updates it.
        """
        depth = self.layout.weights[layer].row_count
        if (
            self.block_size > min(depth // _MIN_SPLIT_K_DEPTH_PER_ROW, _MAX_SPLIT_K_BLOCK_SIZE)
            or self._count_weight_bytes(layer) < _MIN_SPLIT_K_LAYER_BYTES
            or depth < _MIN_SEGMENT_DEPTH
            or self.has_sparse_input(layer)
            or len(self.shards) > 1
        ):
            return []
        segment_depth = max(_MIN_SEGMENT_DEPTH, 4 * self.block_size)
        segment_count = 2 ** max(1, (depth // segment_depth).bit_length() - 1)
        return split_range(depth, min(segment_count, _MAX_SEGMENT_COUNT), SPLIT_ALIGNMENT)

    def partition_matmul(self, matmul: Matmul, thread_count: int) -> list[tuple[range, range]]:
        """Return the (rows, columns) of the result for each of `thread_count` threads."""
        rows, columns = range(matmul.row_count), range(matmul.column_count)
        if self._should_split_columns(matmul):
            parts = split_range(len(columns), thread_count, SPLIT_ALIGNMENT)
            return [(rows, part) for part in parts]
        return [(part, columns) for part in split_range(len(rows), thread_count)]

    def _should_split_columns(self, matmul: Matmul) -> bool:
        """Return whether the weights are too large for every thread to read all of them."""
        return self._is_large_layer(matmul.layer) and matmul.column_count >= SPLIT_ALIGNMENT**2

    def create_call_lists(self) -> list[list[KernelCall]]:
        """Return an empty call list for each thread."""
        return [[] for _ in self.thread_rows]

    def add_matmul(self, matmul: Matmul) -> None:
        """Add a tiled matmul. A split by rows is preferred, because it needs no barrier."""
        if self._should_split_columns(matmul):
            self.add_matmul_by_columns(matmul)
        else:
            self.add_matmul_by_rows(matmul)

    def add_matmul_by_rows(self, matmul: Matmul) -> None:
        call_lists = [
            self.lowering.lower_tiled(matmul, thread, rows)
            for thread, rows in enumerate(self.thread_rows)
        ]
        self.block_stages.add(call_lists, is_row_local=True)

    def add_matmul_by_columns(self, matmul: Matmul) -> None:
        thread_columns = split_range(matmul.column_count, self.shape.thread_count, SPLIT_ALIGNMENT)
        call_lists = [
            self.lowering.lower_tiled(matmul, thread, range(self.block_size), columns)
            for thread, columns in enumerate(thread_columns)
        ]
        self.block_stages.add(call_lists)

    def add_dot_products(self, matmul: Matmul) -> None:
        """Add a matmul with few columns and a transposed `rhs`, split by rows."""
        columns = range(matmul.column_count)
        call_lists = [
            self.lowering.lower_dot_products(matmul, rows, columns, len(columns))
            for rows in self.thread_rows
        ]
        self.block_stages.add(call_lists, is_row_local=True)

    def build(self) -> Program:
        for thread, gather_call in self.gather_calls.items():
            self._distribute_prefetches(thread, gather_call)
        buffers = [*self.arena.buffers, self.storage.buffer, *self.storage.moment_buffers]
        stages = self.block_stages.stages, self.update_stages.stages
        return Program(self.shape, *stages, self.target, buffers, self.input_dtype)

    def _distribute_prefetches(self, thread: int, gather_call: KernelCall) -> None:
        """Spread the prefetches of the next block's inputs evenly over a thread's tiles."""
        update_stages = self.update_stages.stages if self.is_single_block else []
        stages = self.block_stages.stages + update_stages
        calls = [call for stage in stages for call in stage.call_lists[thread] if call.tile_count]
        tile_count = sum(call.tile_count for call in calls)
        line_count = gather_call.args["row_count"] * gather_call.args["lines_per_row"]
        lines_per_tile = -(-line_count // max(tile_count, 1))
        addresses = self.arena.allocate(line_count + lines_per_tile * (tile_count + 1), np.int64)
        gather_call.args["prefetch_addresses"], assigned_count = addresses.ctypes.data, 0
        for call in sorted(calls, key=lambda call: -call.tile_count):
            if assigned_count < line_count:
                call.args["prefetch_addresses"] = addresses[assigned_count:].ctypes.data
                call.args["prefetches_per_tile"] = lines_per_tile
                assigned_count += lines_per_tile * call.tile_count
