"""Choice of a program's block size, shard count and thread count from a cycle estimate."""

import math

from densefit.backends.cpu import threads
from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.kernels.fused_step import MAX_FUSED_BATCH_SIZE
from densefit.backends.cpu.planning.builder import LARGE_LAYER_BYTES
from densefit.backends.cpu.planning.data_format import DataFormat
from densefit.backends.cpu.runtime.program import ProgramShape
from densefit.backends.interface import StepConfig
from densefit.backends.storage import CACHE_LINE_BYTES, ParameterLayout
from densefit.nn.architecture import Architecture

# A block's activations should stay in L2, but every block reads all the weights.
_BLOCK_BYTES, _MAX_BLOCK_SIZE = 512 * 1024, 768
_MIN_BLOCK_SIZES = {64 * 1024: 144, 1024 * 1024: 288, math.inf: 512}  # by maximum weight bytes
_EVALUATION_BLOCK_SIZES = (1, 4, 12, 36, 72, 144, 216, 288)  # few sizes, so programs are reused
# Threads split a block's rows before its row count is known, so it should be nearly full.
_PARALLEL_BLOCK_SIZES = (1, 4, 8, 12, 16, 24, 36, 48, 60, 72, 84, 108, 132, 156, 192, 216, 252, 288)
_MIN_PARALLEL_ROWS = 8  # unless a layer is split by columns
_CALLS_PER_THREAD_START = 50  # closely spaced predictions share their workers
# A shard's rows are the depth of its gradient. Shallow matmuls are slow, and every shard stores a
# whole gradient.
_MIN_SHARD_SIZE, _PREFERRED_SHARD_SIZE, _MAX_SHARD_COUNT = 16, 96, 4
_MAX_GRADIENT_BYTES = 1600 * 1024
# Beyond this work, tiles and threads gain more than fusion. Layers × rows bounds compile time.
_MAX_FUSED_WORK, _MAX_FUSED_LAYER_ROWS = 16_000, 16
_INPUT_LINE_CYCLES = 6  # for each cache line; loading the inputs dominates in a narrow network


class ShapeSelector:
    """Chooses program shapes. Only `thread_count` depends on `n_jobs`, so no result does."""

    def __init__(
        self,
        architecture: Architecture,
        layout: ParameterLayout,
        target: Target,
        n_jobs: int | None,
    ) -> None:
        self._architecture, self._n_jobs = architecture, n_jobs
        itemsize = architecture.dtype.itemsize
        self._weight_count = architecture.weight_count
        self._weight_bytes = self._weight_count * itemsize
        self._max_layer_bytes = max(map(math.prod, architecture.dense_shapes)) * itemsize
        lane_count = target.vector_bytes // itemsize
        self._vector_counts = [
            slot.row_count * -(-slot.column_count // lane_count) for slot in layout.weights
        ]
        unit_count = sum(architecture.sizes[1:]) + 5 * architecture.input_unit_count
        self._dense_row_cycles = sum(self._vector_counts) / 2 + 4 * unit_count / lane_count + 20
        input_line_count = architecture.sizes[0] * itemsize / CACHE_LINE_BYTES
        self._input_cycles = _INPUT_LINE_CYCLES * input_line_count

    def choose_training_shape(
        self, step_config: StepConfig, data_format: DataFormat, step_count: int
    ) -> tuple[ProgramShape, float]:
        """Return the shape, and one block's cycles on one thread."""
        architecture, batch_size = self._architecture, step_config.batch_size
        row_bytes = 2 * sum(architecture.sizes) * architecture.dtype.itemsize
        min_size = next(
            size for max_bytes, size in _MIN_BLOCK_SIZES.items() if self._weight_bytes <= max_bytes
        )
        preferred_size = min(max(min_size, _BLOCK_BYTES // row_bytes), _MAX_BLOCK_SIZE)
        # A single block stores no gradient, so it may exceed the preferred size.
        block_count = max(1, round(batch_size / preferred_size + 0.1))
        block_size = -(-batch_size // block_count)
        update_cycles = sum(self._vector_counts) * (2 + 5 * step_config.rule.moment_count)
        cycles = 3 * block_size * self._estimate_row_cycles(data_format) + update_cycles
        if self.should_fuse_step(step_config, data_format):
            return ProgramShape(batch_size, batch_size, thread_count=1), cycles
        thread_count = threads.choose_thread_count(cycles, step_count * block_count, self._n_jobs)
        shard_count = self._choose_shard_count(batch_size, block_size, data_format)
        shape = ProgramShape(batch_size, block_size, thread_count, shard_count)
        return shape, cycles

    def should_fuse_step(self, step_config: StepConfig, data_format: DataFormat) -> bool:
        """Return whether the step is so short that one kernel on one thread is fastest."""
        architecture, batch_size = self._architecture, step_config.batch_size
        work = sum(self._vector_counts) * (
            max(batch_size, 2) ** 2 + 2 * step_config.rule.moment_count
        )
        return (
            batch_size <= MAX_FUSED_BATCH_SIZE
            and work <= _MAX_FUSED_WORK
            and len(architecture.dense_layers) * max(batch_size, 4) <= _MAX_FUSED_LAYER_ROWS
            and not (architecture.input_layers or data_format.sparse_index_type)
            and architecture.monotonicity is None
        )

    def choose_evaluation_shape(
        self, row_count: int, data_format: DataFormat, has_gradient: bool = False
    ) -> ProgramShape:
        """Return the shape for one pass over `row_count` rows that updates no parameter."""
        block_count = -(-row_count // _EVALUATION_BLOCK_SIZES[-1])
        size = next(size for size in _EVALUATION_BLOCK_SIZES if row_count <= size * block_count)
        row_cycles = self._estimate_row_cycles(data_format)
        cycles = (3 if has_gradient else 1) * min(row_count, size) * row_cycles
        thread_count = threads.choose_thread_count(cycles, block_count, self._n_jobs)
        shard_count = self._choose_shard_count(size, size, data_format) if has_gradient else 1
        return ProgramShape(size, size, thread_count, shard_count, has_gradient)

    def choose_prediction_shape(
        self, row_count: int, data_format: DataFormat, member_count: int
    ) -> tuple[ProgramShape, float]:
        """Return the shape, and the whole job's cycles on one thread."""
        block_count = -(-row_count // _EVALUATION_BLOCK_SIZES[-1])
        cycles = row_count * member_count * self._estimate_row_cycles(data_format)
        thread_count = 1
        if row_count >= _MIN_PARALLEL_ROWS or self._max_layer_bytes > LARGE_LAYER_BYTES:
            step_count = block_count * _CALLS_PER_THREAD_START
            thread_count = threads.choose_thread_count(
                cycles / max(1, block_count), step_count, self._n_jobs
            )
        sizes = _PARALLEL_BLOCK_SIZES if thread_count > 1 else _EVALUATION_BLOCK_SIZES
        size = next(size for size in sizes if row_count <= size * block_count)
        return ProgramShape(size, size, thread_count, has_gradient=False), cycles

    def _choose_shard_count(self, batch_size: int, block_size: int, data_format: DataFormat) -> int:
        """Use data parallelism if gradients are cheaper to exchange than activations."""
        preferred_count = max(
            min(2, block_size // _MIN_SHARD_SIZE),
            min(_MAX_SHARD_COUNT, block_size // _PREFERRED_SHARD_SIZE),
        )
        activation_count = batch_size * sum(map(sum, self._architecture.dense_shapes))
        break_even_count = activation_count * 3 // (4 * self._weight_count)
        count = min(preferred_count, break_even_count, _MAX_GRADIENT_BYTES // self._weight_bytes)
        return 1 if count < 2 or data_format.sparse_index_type else 1 << (count.bit_length() - 1)

    def _estimate_row_cycles(self, data_format: DataFormat) -> float:
        """Return the approximate cycles of one row's forward pass."""
        if not data_format.sparse_index_type:
            return self._dense_row_cycles + self._input_cycles
        # The cost of the sparse first layer, relative to a dense one.
        relative_cost = 8 * data_format.non_zeros_per_row / self._architecture.sizes[0]
        return self._dense_row_cycles + (relative_cost - 1) * self._vector_counts[0] / 2
