"""Matmul as dot products, vectorized along the depth: for results with few columns or rows."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add

from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.lanes import reduce_vectors
from densefit.backends.cpu.kernels.epilogues import Epilogue
from densefit.backends.cpu.kernels.tiles import (
    MATMUL_ARGUMENTS,
    add_products,
    apply_epilogue,
    compute_positions,
)

_MIN_ACCUMULATORS = 4  # independent dependency chains that hide the multiply-add latency


@dataclass(frozen=True)
class DotProductKernel(Kernel):
    """Compute epilogue(lhs @ rhs.T). The padding of both operands must be zero.

    Each of the `panel_count` panels is `panel_width` rows of `rhs`, or columns of the result.
    """

    ARGUMENTS = MATMUL_ARGUMENTS

    epilogue: Epilogue
    panel_width: int
    unrolls_depth: bool = False  # use several accumulators for each result
    tile_height: int = 1

    def emit(self, code: Emitter) -> None:
        args, tile_width = code.args, self._choose_tile_width(code.target.register_count)
        with code.loop(args.panel_count) as panel:
            with code.loop_row_groups(self.tile_height) as (rows, remaining_rows):
                lhs_rows = [code.as_floats(args.lhs) + row * args.lhs_stride for row in rows]
                column = panel * self.panel_width
                partial_sums: list[list[Value]] = [[] for _ in rows]
                for start in range(0, self.panel_width, tile_width):
                    width = min(tile_width, self.panel_width - start)
                    tile = self._emit_micro_kernel(code, lhs_rows, column + start, width)
                    for row_sums, tile_row in zip(partial_sums, tile, strict=True):
                        row_sums += tile_row
                function = self.epilogue.build_function(code)
                for index, products in enumerate(self._reduce_lanes(partial_sums, code.lane_count)):
                    with code.if_then(remaining_rows > index) if index else nullcontext():
                        positions = compute_positions(code, rows[index], column, len(products))
                        results = [
                            product + self.epilogue.initialize_accumulator(code, position)
                            for product, position in zip(products, positions, strict=True)
                        ]
                        apply_epilogue(code, function, positions, results)

    def _choose_tile_width(self, register_count: int) -> int:
        """A column needs a pointer, an accumulator for each row, and a shared `rhs` register."""
        height = self.tile_height
        return next((n for n in (8, 4) if height == 1 or n * (height + 1) < register_count), 2)

    def _reduce_lanes(self, partial_sums: list[list[Value]], lane_count: int) -> list[list[Value]]:
        """Reduce one vector of partial sums for each result to each row's result vectors."""
        result_count = self.tile_height * self.panel_width
        if self.tile_height == 1 or result_count > lane_count:
            starts = range(0, self.panel_width, lane_count)
            return [
                [reduce_vectors(row_sums[start : start + lane_count]) for start in starts]
                for row_sums in partial_sums
            ]
        results = reduce_vectors(list(chain(*partial_sums)))
        return [
            [results.shuffle([(start + lane) % lane_count for lane in range(lane_count)])]
            for start in range(0, result_count, self.panel_width)
        ]

    def _emit_micro_kernel(
        self, code: Emitter, lhs_rows: list[Pointer], column: Value, width: int
    ) -> list[list[Value]]:
        """Return, by row, a vector of partial sums for each of `width` columns."""
        args, lane_count = code.args, code.lane_count
        rhs, stride = code.as_floats(args.rhs), args.rhs_stride
        rhs_rows = [rhs + (column + index) * stride for index in range(width)]
        unroll_count = max(1, _MIN_ACCUMULATORS // self.panel_width) if self.unrolls_depth else 1
        depth = args.depth
        accumulator_sets = [
            [Variable(code.zeros()) for _ in lhs_rows for _ in rhs_rows]
            for _ in range(unroll_count)
        ]
        row_starts = range(0, len(lhs_rows) * width, width)

        def emit_iteration(accumulators: list[Variable], k: Value) -> None:
            rhs_vectors = [(rhs_row + k).load(lane_count) for rhs_row in rhs_rows]
            for lhs_row, start in zip(lhs_rows, row_starts, strict=True):
                lhs_vector = (lhs_row + k).load(lane_count)
                add_products(accumulators[start : start + width], lhs_vector, rhs_vectors)

        unrolled_depth = depth.coerce(0)
        if unroll_count > 1:
            step = unroll_count * lane_count
            unrolled_depth = depth & -step
            with code.loop(unrolled_depth, step, list(chain(*accumulator_sets))) as k:
                for index, accumulators in enumerate(accumulator_sets):
                    emit_iteration(accumulators, k + index * lane_count)
        loop = code.loop if unroll_count > 1 else code.loop_nonempty
        with loop(depth - unrolled_depth, lane_count, accumulator_sets[0]) as k:
            emit_iteration(accumulator_sets[0], unrolled_depth + k)
        partial_sums = [
            reduce(add, (accumulator.value for accumulator in accumulators))
            for accumulators in zip(*accumulator_sets, strict=True)
        ]
        return [partial_sums[start : start + width] for start in row_starts]
