"""A matmul that skips the zeros of a dense `lhs`: ReLU activations, their deltas, or pixels.

The depth is split into chunks. A bit mask marks the non-zeros of each result row in each chunk.
The remaining terms keep their order, so the sums equal those of `TiledMatmulKernel`.
"""

from dataclasses import dataclass

from densefit.backends.cpu.codegen.ir import I64, Pointer, Type, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel, check_finite, is_any_set
from densefit.backends.cpu.kernels.epilogues import Epilogue, VectorPosition
from densefit.backends.cpu.kernels.packing import pack_transposed_rows
from densefit.backends.cpu.kernels.tiles import (
    MATMUL_ARGUMENTS,
    accumulate_squares,
    add_products,
    load_vectors,
    loop_penalty_groups,
)
from densefit.backends.storage import CACHE_LINE_BYTES

MAX_CHUNK_DEPTH = 64  # the bits of a mask
# `masks` has a row of `mask_stride` entries for each chunk. `vector_count` is the result's width.
_ARGUMENTS = (*MATMUL_ARGUMENTS, "masks", "mask_stride", "vector_count", "packed", "partial_sums")
_PREFETCH_ROW_COUNT, _PACK_PREFETCH_DISTANCE = 3, 8


def _load_extents(code: Emitter, is_gradient: bool) -> tuple[Value, Value]:
    """Return the result's row count and the depth, for a block that may be short."""
    if is_gradient:
        return code.args.row_count, code.load_gradient_depth().maximum(0)
    return code.load_row_count(), code.args.depth


@dataclass(frozen=True)
class NonZeroMaskKernel(Kernel):
    """Compute `masks` from `lhs`. NaN is a non-zero. Bits beyond the depth are undefined."""

    ARGUMENTS = _ARGUMENTS

    chunk_depth: int
    is_gradient: bool  # the depth is the rows of `lhs`

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, code.lane_count
        row_count, depth = _load_extents(code, self.is_gradient)
        lhs, stride = code.as_floats(args.lhs), args.lhs_stride
        with code.loop(depth, self.chunk_depth) as start:
            masks = args.masks.as_pointer("i64") + start // self.chunk_depth * args.mask_stride
            with code.loop(row_count, lane_count if self.is_gradient else 1) as row:
                if self.is_gradient:
                    count = (depth - start).minimum(self.chunk_depth)
                    masks[row] = self._scan_columns(code, lhs + start * stride + row, stride, count)
                else:
                    masks[row] = self._scan_row(code, lhs + row * stride + start)

    def _scan_row(self, code: Emitter, values: Pointer) -> Value:
        mask, bits_type = code.constant(I64, 0), Type(f"i{code.lane_count}")
        for offset in range(0, self.chunk_depth, code.lane_count):
            is_non_zero = (values + offset).load(code.lane_count).equals(0) ^ 1
            bits = code.emit_value(bits_type, f"bitcast {is_non_zero} to {bits_type}")
            mask |= bits.cast("zext", "i64") << offset
        return mask

    def _scan_columns(self, code: Emitter, values: Pointer, stride: Value, count: Value) -> Value:
        """Return one mask in each lane. Shifting in the last row first leaves row 0 in bit 0."""
        masks = Variable(code.constant(Type("i64", code.lane_count), 0))
        with code.loop_nonempty(count, 1, [masks]) as index:
            is_non_zero = (values + (count - 1 - index) * stride).load(code.lane_count).equals(
                0
            ) ^ 1
            masks.value = masks.value + masks.value - is_non_zero.cast("sext", "i64")
        return masks.value


@dataclass(frozen=True)
class ZeroSkippingMatmulKernel(Kernel):
    """`TiledMatmulKernel` in time proportional to the bits that are set in `masks`.

    Each chunk of each panel of `rhs` is copied to `packed`, which stays in L1 while every row uses
    it. Between chunks, a row's accumulators are kept in `partial_sums`.
    """

    ARGUMENTS = _ARGUMENTS

    epilogue: Epilogue
    panel_vector_count: int
    chunk_depth: int
    is_rhs_transposed: bool

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, code.lane_count
        row_count, depth = _load_extents(code, self.epilogue.is_gradient)
        with code.if_then(row_count > 0):
            with code.loop_nonempty(args.vector_count, self.panel_vector_count) as first_vector:
                width = (args.vector_count - first_vector).minimum(self.panel_vector_count)
                column, width = first_vector * lane_count, width * lane_count
                with code.loop_nonempty(depth, self.chunk_depth) as start:
                    self._emit_chunk(code, row_count, column, width, start, depth - start)

    def _emit_chunk(
        self,
        code: Emitter,
        row_count: Value,
        column: Value,
        width: Value,
        start: Value,
        remaining_depth: Value,
    ) -> None:
        args, epilogue, lane_count = code.args, self.epilogue, code.lane_count
        count = remaining_depth.minimum(self.chunk_depth)
        self._pack_chunk(code, column, width, start, count)
        valid_bits = (count.coerce(-1) >> (MAX_CHUNK_DEPTH - count)).where(count > 0, 0)
        # 0 × NaN and 0 × ∞ are NaN, so no term of a chunk with such a value is skipped.
        forced_bits = valid_bits.where(self._has_non_finite(code, count), 0)
        masks = args.masks.as_pointer("i64") + start // self.chunk_depth * args.mask_stride
        is_first, is_last = start.equals(0), remaining_depth < self.chunk_depth + 1
        with loop_penalty_groups(code, epilogue, row_count) as (first_row, size, sum_of_squares):
            with code.loop_nonempty(size) as row_offset:
                row = first_row + row_offset
                sums = code.as_floats(args.partial_sums) + row * self._get_panel_width(code)
                with code.if_then(is_first), code.loop_nonempty(width, lane_count) as offset:
                    position = _locate_vector(code, row, column + offset)
                    sums[offset] = epilogue.initialize_accumulator(code, position)
                self._emit_prefetches(code, row, column, start, is_last)
                self._prefetch_next_chunk(code, row, column, start + self.chunk_depth)
                self._add_terms(code, sums, row, start, (masks[row] & valid_bits) | forced_bits)
                with code.if_then(is_last), accumulate_squares(code, sum_of_squares, 1) as squares:
                    function = epilogue.build_function(code)
                    with code.loop_nonempty(width, lane_count, squares) as offset:
                        position = _locate_vector(code, row, column + offset)
                        penalized = function(position, (sums + offset).load(lane_count))
                        if penalized is not None:
                            squares[0].value += penalized * penalized

    def _get_panel_width(self, code: Emitter) -> int:
        return self.panel_vector_count * code.lane_count

    def _pack_chunk(
        self, code: Emitter, column: Value, width: Value, start: Value, count: Value
    ) -> None:
        args, lane_count, panel_width = code.args, code.lane_count, self._get_panel_width(code)
        rhs, stride, packed = code.as_floats(args.rhs), args.rhs_stride, code.as_floats(args.packed)
        if self.is_rhs_transposed:
            with code.loop_nonempty(width, lane_count) as offset:
                source = rhs + (column + offset) * stride + start
                pack_transposed_rows(code, source, stride, packed + offset, panel_width, count)
            return
        with code.loop(count) as k:
            source = rhs + (start + k) * stride + column
            for line_offset in self._list_line_offsets(code, panel_width):
                (source + _PACK_PREFETCH_DISTANCE * stride + line_offset).prefetch()
            for index, vector in enumerate(load_vectors(code, source, self.panel_vector_count)):
                (packed + k * panel_width)[index * lane_count] = vector

    def _has_non_finite(self, code: Emitter, count: Value) -> Value:
        flag, packed = code.create_finite_flag(), code.as_floats(code.args.packed)
        with code.loop(count, 1, [flag]) as k:
            row = packed + k * self._get_panel_width(code)
            vectors = load_vectors(code, row, self.panel_vector_count)
            check_finite(sum(vectors[1:], vectors[0]), [flag])
        return is_any_set(flag.value)

    def _list_line_offsets(self, code: Emitter, value_count: int) -> range:
        return range(0, value_count, CACHE_LINE_BYTES * 8 // code.vector_type.bits)

    def _emit_prefetches(
        self, code: Emitter, row: Value, column: Value, start: Value, is_last: Value
    ) -> None:
        lhs, stride = code.as_floats(code.args.lhs), code.args.lhs_stride
        if self.epilogue.is_gradient:  # 16 rows share cache lines: each requests 4 of the next 64
            first = lhs + (start + (row & 15) * 4) * stride + (row + 16)
            for index in range(4):
                (first + stride * index).prefetch()
        else:
            for offset in self._list_line_offsets(code, self.chunk_depth):
                (lhs + (row + _PREFETCH_ROW_COUNT) * stride + start + offset).prefetch()
        with code.if_then(is_last):
            for offset in self._list_line_offsets(code, self._get_panel_width(code)):
                position = _locate_vector(code, row + _PREFETCH_ROW_COUNT, column + offset)
                self.epilogue.prefetch(code, position)

    def _prefetch_next_chunk(
        self, code: Emitter, index: Value, column: Value, start: Value
    ) -> None:
        """Request row `index` of the chunk at depth `start`, as `rhs` stores it, into L2."""
        axes = [(start, self.chunk_depth), (column, self._get_panel_width(code))]
        (top, row_count), (left, column_count) = axes[::-1] if self.is_rhs_transposed else axes
        with code.if_then(index < row_count):
            row = code.as_floats(code.args.rhs) + (top + index) * code.args.rhs_stride + left
            for offset in self._list_line_offsets(code, column_count):
                (row + offset).prefetch(2)

    def _add_terms(
        self, code: Emitter, sums: Pointer, row: Value, start: Value, mask: Value
    ) -> None:
        """Add to `sums` the row of `packed` for each bit of `mask`, times its `lhs` value."""
        args, is_gradient, bits = code.args, self.epilogue.is_gradient, Variable(mask)
        lhs, stride, packed = code.as_floats(args.lhs), args.lhs_stride, code.as_floats(args.packed)
        lhs += start * stride + row if is_gradient else row * stride + start
        with code.if_then(mask.equals(0) ^ 1):
            accumulators = list(map(Variable, load_vectors(code, sums, self.panel_vector_count)))
            with code.do_while([bits, *accumulators]) as has_more_bits:
                k = code.intrinsic("cttz", bits.value, code.constant(Type("i1"), 1))
                factor = lhs[k * stride if is_gradient else k].splat(code.lane_count)
                packed_row = packed + k * self._get_panel_width(code)
                add_products(
                    accumulators, factor, load_vectors(code, packed_row, len(accumulators))
                )
                bits.value &= bits.value - 1
                has_more_bits.value = bits.value.equals(0) ^ 1
            for index, accumulator in enumerate(accumulators):
                sums[index * code.lane_count] = accumulator.value


def _locate_vector(code: Emitter, row: Value, column: Value) -> VectorPosition:
    mask = code.mask_first_lanes(code.args.column_count - column)
    return VectorPosition(row, column, row * code.args.out_stride + column, mask)
