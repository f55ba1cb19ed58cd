"""Register-tiled matmul kernels. The summation order does not depend on the tile shape."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add

from densefit.backends.cpu.codegen.bfloat16 import add_pair_products
from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel, check_finite
from densefit.backends.cpu.kernels.epilogues import Epilogue
from densefit.backends.cpu.kernels.tiles import (
    MATMUL_ARGUMENTS,
    accumulate_squares,
    add_products,
    apply_epilogue,
    compute_positions,
    load_vectors,
    loop_penalty_groups,
)
from densefit.backends.storage import CACHE_LINE_BYTES

# A costlier epilogue is emitted once, in a loop over the tile's rows, to limit compile time.
_MAX_UNROLLED_EPILOGUE_COST = 8
_PREFETCH_DISTANCE = 6  # iterations of the depth loop


def _check_inputs_finite(code: Emitter, column: Value, results: list[list[Value]]) -> None:
    """A non-finite input makes every result in its row non-finite, so check only the first."""
    is_first_tile = (code.args.first_column + column).equals(0)
    with code.if_then(is_first_tile), code.detect_non_finite() as flags:
        check_finite(reduce(add, (row_results[0] for row_results in results)), flags)


@dataclass(frozen=True)
class TiledMatmulKernel(Kernel):
    """Compute epilogue(lhs @ rhs), or epilogue(lhs.T @ rhs) for a gradient.

    The result has `row_count` rows and `panel_count` panels of `vector_count` vectors. The last
    tile may read rows of `lhs` beyond `row_count`, and discards their results. `rhs` advances by
    `rhs_offset_per_row` elements for each result row. A gradient sums over up to `depth` rows of
    the block, starting at `depth_offset`.

    Each tile prefetches the next `prefetches_per_tile` entries of `prefetch_addresses`.
    """

    ARGUMENTS = MATMUL_ARGUMENTS

    epilogue: Epilogue
    tile_height: int
    vector_count: int
    is_ragged: bool = False  # the last panel may extend beyond `column_count`
    prefetches_operands: bool = False  # including the operands of the epilogue
    is_bfloat16: bool = False  # both operands hold bfloat16 pairs along the depth
    reads_inputs: bool = False  # `lhs` is the job's inputs; the samples must be consecutive

    def emit(self, code: Emitter) -> None:
        args, epilogue = code.args, self.epilogue
        is_unrolled = self.tile_height == 1 or epilogue.cost <= _MAX_UNROLLED_EPILOGUE_COST
        emit_epilogue = self._emit_unrolled_epilogue if is_unrolled else self._emit_looped_epilogue
        row_count = args.row_count if epilogue.is_gradient else code.load_row_count()
        prefetch_cursor = Variable(args.prefetch_addresses)
        with loop_penalty_groups(code, epilogue, row_count, [prefetch_cursor]) as group:
            group_start, group_size, sum_of_squares = group
            with code.loop(group_size, self.tile_height, [prefetch_cursor]) as row_offset:
                with code.loop_nonempty(args.panel_count, 1, [prefetch_cursor]) as panel:
                    row = group_start + row_offset
                    column = panel * (self.vector_count * code.lane_count)
                    self._emit_tile_prefetches(code, prefetch_cursor, row, row_count - row, column)
                    results = self._emit_micro_kernel(code, row, column, panel)
                    if self.reads_inputs:
                        _check_inputs_finite(code, column, results)
                    with accumulate_squares(code, sum_of_squares, self.vector_count) as squares:
                        emit_epilogue(code, row, row_count - row, column, results, squares)

    def _emit_tile_prefetches(
        self, code: Emitter, cursor: Variable, row: Value, remaining_rows: Value, column: Value
    ) -> None:
        with code.loop(code.args.prefetches_per_tile, 1, [cursor]):
            code.as_floats(cursor.value.as_pointer("i64")[0]).prefetch(2)
            cursor.value += 8
        if self.prefetches_operands and self.epilogue.is_gradient:
            vectors_per_line = CACHE_LINE_BYTES // code.target.vector_bytes
            with code.loop_nonempty(remaining_rows.minimum(self.tile_height)) as tile_row:
                positions = compute_positions(code, row + tile_row, column, self.vector_count)
                for position in positions[::-vectors_per_line]:
                    self.epilogue.prefetch(code, position)

    def _emit_micro_kernel(
        self, code: Emitter, row: Value, column: Value, panel: Value
    ) -> list[list[Value]]:
        """Emit the depth loop of one tile, and return its result vectors by row."""
        args, epilogue, lhs_stride = code.args, self.epilogue, code.args.lhs_stride
        depth = code.load_gradient_depth() if epilogue.is_gradient else args.depth
        lhs_rows = self._compute_lhs_rows(code, row)
        top_positions = compute_positions(code, row, column, self.vector_count)
        out_stride, accumulators = args.out_stride, []
        for tile_row in range(self.tile_height):
            positions = (top.shift_rows(row.coerce(tile_row), out_stride) for top in top_positions)
            accumulators.append(
                [
                    Variable(epilogue.initialize_accumulator(code, position))
                    for position in positions
                ]
            )
        if epilogue.needs_product:
            rhs = code.as_floats(args.rhs) + panel * args.rhs_panel_stride
            rhs += row * args.rhs_offset_per_row
            rhs_stride = args.rhs_stride
            loop = code.loop if epilogue.allows_zero_depth else code.loop_nonempty
            depth = (depth.maximum(0) + 1) >> 1 if self.is_bfloat16 else depth
            with loop(depth, 1, list(chain(*accumulators))) as k:
                lhs_offset = k * lhs_stride if epilogue.is_gradient else k
                lhs_pointers = [lhs_row + lhs_offset for lhs_row in lhs_rows]
                if self.prefetches_operands and epilogue.is_gradient:
                    (lhs_pointers[0] + _PREFETCH_DISTANCE * lhs_stride).prefetch()
                elif self.prefetches_operands:
                    line_length = code.lane_count * CACHE_LINE_BYTES // code.target.vector_bytes
                    for offset in range(0, self.vector_count * code.lane_count, line_length):
                        (rhs + (k + _PREFETCH_DISTANCE) * rhs_stride + offset).prefetch()
                if self.reads_inputs:  # stream through the contiguous rows of the next tile
                    (lhs_rows[0] + (lhs_stride + k) * self.tile_height).prefetch()
                self._emit_rank_one_update(code, accumulators, lhs_pointers, rhs + k * rhs_stride)
        return [[accumulator.value for accumulator in tile_row] for tile_row in accumulators]

    def _compute_lhs_rows(self, code: Emitter, row: Value) -> list[Pointer]:
        """Return a pointer to the first `lhs` element of each row of the tile."""
        stride = code.args.lhs_stride
        if self.reads_inputs:  # the inputs have no padding rows, so clamp to the last row
            sample_index, last_row = code.load_sample_index(row), code.load_row_count() - row - 1
            top = code.as_floats(code.job.inputs) + sample_index * stride
            return [top, *(top + last_row.minimum(i) * stride for i in range(1, self.tile_height))]
        row_stride = row.coerce(1) if self.epilogue.is_gradient else stride
        lhs_rows = [code.as_floats(code.args.lhs) + row * row_stride]
        for _ in range(1, self.tile_height):
            lhs_rows.append(lhs_rows[-1] + row_stride)
        return lhs_rows

    def _emit_rank_one_update(
        self,
        code: Emitter,
        accumulators: list[list[Variable]],
        lhs_pointers: list[Pointer],
        rhs: Pointer,
    ) -> None:
        """Keep the operand that needs fewer registers resident, and stream the other one."""
        if self.vector_count <= self.tile_height:
            rhs_vectors = load_vectors(code, rhs, self.vector_count)
            for lhs, tile_row in zip(lhs_pointers, accumulators, strict=True):
                self._add_products(code, tile_row, lhs.load().splat(code.lane_count), rhs_vectors)
        else:
            lhs_vectors = [lhs.load().splat(code.lane_count) for lhs in lhs_pointers]
            for index, tile_column in enumerate(zip(*accumulators, strict=True)):
                rhs_vector = (rhs + index * code.lane_count).load(code.lane_count)
                self._add_products(code, tile_column, rhs_vector, lhs_vectors)

    def _add_products(
        self, code: Emitter, accumulators: Sequence[Variable], factor: Value, vectors: list[Value]
    ) -> None:
        if not self.is_bfloat16:
            add_products(accumulators, factor, vectors)
            return
        is_x86 = code.target.is_x86
        for accumulator, vector in zip(accumulators, vectors, strict=True):
            accumulator.value = add_pair_products(accumulator.value, factor, vector, is_x86)

    def _emit_unrolled_epilogue(
        self,
        code: Emitter,
        row: Value,
        remaining_rows: Value,
        column: Value,
        results: list[list[Value]],
        squares: list[Variable],
    ) -> None:
        function = self.epilogue.build_function(code)
        top_positions = compute_positions(code, row, column, self.vector_count)
        stride = code.args.out_stride
        for tile_row, row_results in enumerate(results):
            with code.if_then(remaining_rows > tile_row, squares) if tile_row else nullcontext():
                positions = [top.shift_rows(row.coerce(tile_row), stride) for top in top_positions]
                apply_epilogue(code, function, positions, row_results, squares, self.is_ragged)

    def _emit_looped_epilogue(
        self,
        code: Emitter,
        row: Value,
        remaining_rows: Value,
        column: Value,
        results: list[list[Value]],
        squares: list[Variable],
    ) -> None:
        tile_width = self.vector_count * code.lane_count
        spilled = code.alloca(code.scalar_type, self.tile_height * tile_width)
        for index, result in enumerate(chain(*results)):
            spilled[index * code.lane_count] = result
        function = self.epilogue.build_function(code)
        top_positions = compute_positions(code, row, column, self.vector_count)
        stride = code.args.out_stride
        with code.loop_nonempty(remaining_rows.minimum(self.tile_height), 1, squares) as tile_row:
            row_results = load_vectors(code, spilled + tile_row * tile_width, self.vector_count)
            positions = [top.shift_rows(tile_row, stride) for top in top_positions]
            apply_epilogue(code, function, positions, row_results, squares, self.is_ragged)


@dataclass(frozen=True)
class OuterProductKernel(Kernel):
    """`TiledMatmulKernel` for a gradient of depth 1, which keeps `rhs` in registers."""

    ARGUMENTS = MATMUL_ARGUMENTS

    epilogue: Epilogue
    vector_count: int

    def emit(self, code: Emitter) -> None:
        args, epilogue = code.args, self.epilogue
        with loop_penalty_groups(code, epilogue, args.row_count) as group:
            group_start, group_size, sum_of_squares = group
            with code.loop_nonempty(args.panel_count) as panel:
                column = panel * (self.vector_count * code.lane_count)
                function = epilogue.build_function(code)
                rhs = load_vectors(code, code.as_floats(args.rhs) + column, self.vector_count)
                lhs, stride = code.as_floats(args.lhs) + group_start, args.out_stride
                top_positions = compute_positions(code, group_start, column, self.vector_count)
                with accumulate_squares(code, sum_of_squares, self.vector_count) as squares:
                    with code.loop_nonempty(group_size, 1, squares) as row:
                        positions = [top.shift_rows(row, stride) for top in top_positions]
                        accumulators = [
                            Variable(epilogue.initialize_accumulator(code, position))
                            for position in positions
                        ]
                        add_products(accumulators, lhs[row].splat(code.lane_count), rhs)
                        results = [accumulator.value for accumulator in accumulators]
                        apply_epilogue(code, function, positions, results, squares)
