"""The arguments and register-tile operations that all matmul kernels share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter
from densefit.backends.cpu.codegen.lanes import sum_lanes
from densefit.backends.cpu.kernels.epilogues import (
    EPILOGUE_ARGUMENTS,
    Epilogue,
    EpilogueFunction,
    VectorPosition,
)
from densefit.backends.interface import Hyperparameter

MATMUL_ARGUMENTS = (
    *("first_row", "row_count", "depth", "panel_count", "lhs", "lhs_stride"),
    *("rhs", "rhs_stride", "rhs_panel_stride", "rhs_offset_per_row"),
    *("prefetch_addresses", "prefetches_per_tile", "depth_offset", "rows_per_group", "penalties"),
    *EPILOGUE_ARGUMENTS,
)
_MAX_INTERLEAVED_EPILOGUES = 4  # more would spill registers


def compute_positions(
    code: Emitter, row: Value, column: Value, vector_count: int
) -> list[VectorPosition]:
    """Return the positions of consecutive vectors in one row. Only the last one is masked."""
    offset = row * code.args.out_stride + column
    last_shift = (vector_count - 1) * code.lane_count
    mask = code.mask_first_lanes(code.args.column_count - column - last_shift)
    return [
        VectorPosition(row, column + shift, offset + shift, mask if shift == last_shift else None)
        for shift in range(0, vector_count * code.lane_count, code.lane_count)
    ]


def load_vectors(code: Emitter, pointer: Pointer, count: int) -> list[Value]:
    return [(pointer + index * code.lane_count).load(code.lane_count) for index in range(count)]


def add_products(accumulators: Sequence[Variable], factor: Value, vectors: Sequence[Value]) -> None:
    """Emit accumulators[i] += factor × vectors[i]."""
    for accumulator, vector in zip(accumulators, vectors, strict=True):
        accumulator.value += factor * vector


def apply_epilogue(
    code: Emitter,
    function: EpilogueFunction,
    positions: Sequence[VectorPosition],
    results: Sequence[Value],
    sums_of_squares: Sequence[Variable] = (),
    is_ragged: bool = False,
) -> None:
    """Apply `function` to consecutive vectors. If `is_ragged`, bounds-check all but the first."""
    for start in range(0, len(positions), _MAX_INTERLEAVED_EPILOGUES):
        indices = range(len(positions))[start : start + _MAX_INTERLEAVED_EPILOGUES]
        for index in indices if is_ragged else code.interleave(indices):
            position = positions[index]
            in_bounds = position.column < code.args.column_count if is_ragged and index else None
            with nullcontext() if in_bounds is None else code.if_then(in_bounds, sums_of_squares):
                if (penalized := function(position, results[index])) is not None:
                    sums_of_squares[index].value += penalized * penalized


@contextmanager
def loop_penalty_groups(
    code: Emitter, epilogue: Epilogue, row_count: Value, carried: Sequence[Variable] = ()
) -> Iterator[tuple[Value, Value, Pointer | None]]:
    """Loop over groups of `rows_per_group` rows, as (first row, row count, sum of squares).

    Each group adds its L2 penalty to its own entry of `penalties`, so the total does not depend on
    the thread count. The sum of squares is kept on the stack, because tiles need the registers.
    If the epilogue has no sum of squares, all rows form one group.
    """
    if not epilogue.has_sum_of_squares:
        yield row_count.coerce(0), row_count, None
        return
    args, sum_of_squares = code.args, code.alloca(code.scalar_type, code.lane_count)
    penalty_address = Variable(args.penalties)
    with code.loop_nonempty(row_count, args.rows_per_group, [penalty_address, *carried]) as start:
        sum_of_squares.store(code.zeros())
        yield start, (row_count - start).minimum(args.rows_per_group), sum_of_squares
        l2 = code.load_hyperparameter(Hyperparameter.L2).to("double")
        scale = l2 * code.frame.batch_row_count.to("double")
        penalty = penalty_address.value.as_pointer("double")
        penalty[0] += sum_lanes(sum_of_squares.load(code.lane_count)) * scale
        penalty_address.value += 8


@contextmanager
def accumulate_squares(
    code: Emitter, sum_of_squares: Pointer | None, vector_count: int
) -> Iterator[list[Variable]]:
    """Yield an independent partial sum for each vector of a row, then add them to the total."""
    partial_sums = [Variable(code.zeros()) for _ in range(vector_count if sum_of_squares else 0)]
    yield partial_sums
    if sum_of_squares:
        total = sum_of_squares.load(code.lane_count)
        sum_of_squares.store(sum((partial_sum.value for partial_sum in partial_sums), total))
