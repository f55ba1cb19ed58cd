"""Kernels that pack matmul operands into contiguous panels, or into bfloat16 pairs."""

from dataclasses import dataclass

from densefit.backends.cpu.codegen.bfloat16 import load_pairs, pack_pairs
from densefit.backends.cpu.codegen.ir import Pointer, Value
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.lanes import transpose_block

_PACK_ARGUMENTS = (
    *("source", "source_stride", "out", "depth", "depth_offset"),
    *("panel_count", "panel_width", "panel_stride"),
)


@dataclass(frozen=True)
class PackKernel(Kernel):
    """Copy `depth` rows into `panel_count` panels.

    In `out`, panels are `panel_stride` elements apart, and their rows `panel_width` elements apart.
    """

    ARGUMENTS = _PACK_ARGUMENTS

    vector_count: int
    is_bfloat16: bool = False  # pack every two rows into one row of pairs
    is_gradient: bool = False  # clamp `depth` to the rows of the block, which may be short

    def emit(self, code: Emitter) -> None:
        args, width = code.args, self.vector_count * code.lane_count
        panel_count, panel_stride, stride = args.panel_count, args.panel_stride, args.source_stride
        depth = code.load_gradient_depth() if self.is_gradient else args.depth
        with code.loop(depth, 1 + self.is_bfloat16) as k:
            source = code.as_floats(args.source) + k * stride
            out = code.as_floats(args.out) + (k >> self.is_bfloat16) * args.panel_width
            with code.loop(panel_count) as panel:
                for row in range(1 + self.is_bfloat16):
                    (source + (4 + row) * stride + panel * width).prefetch()
                for column in range(0, width, code.lane_count):
                    pointer = source + panel * width + column
                    vector = pointer.load(code.lane_count)
                    if self.is_bfloat16:
                        next_row = (pointer + stride).load(code.lane_count)
                        vector = pack_pairs(vector, next_row.where(k + 1 < depth, 0))
                    (out + panel * panel_stride)[column] = vector


@dataclass(frozen=True)
class PackTransposedKernel(Kernel):
    """`PackKernel` for the transpose of `source`. `depth` is rounded up to whole vectors."""

    ARGUMENTS = _PACK_ARGUMENTS

    is_bfloat16: bool = False

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, code.lane_count
        width = args.panel_width
        with code.loop(args.panel_count) as panel, code.loop(width, lane_count) as column:
            source = code.as_floats(args.source) + (panel * width + column) * args.source_stride
            out = code.as_floats(args.out) + panel * args.panel_stride + column
            pack_transposed_rows(
                code, source, args.source_stride, out, width, args.depth, self.is_bfloat16
            )


def pack_transposed_rows(
    code: Emitter,
    source: Pointer,
    source_stride: Value,
    out: Pointer,
    out_stride: Value | int,
    depth: Value,
    is_bfloat16: bool = False,
) -> None:
    """Transpose `lane_count` rows of `depth` values to one column of vectors in `out`."""
    lane_count, load = code.lane_count, load_pairs if is_bfloat16 else Pointer.load
    with code.loop(depth, lane_count << is_bfloat16) as k:
        # Advance one pointer, because a pointer for each row would spill registers.
        cursor, block = source + k, []
        for _ in range(lane_count):
            block.append(load(cursor, lane_count))
            cursor += source_stride
        cursor = out + (k >> is_bfloat16) * out_stride
        for vector in transpose_block(block):
            cursor.store(vector)
            cursor += out_stride


@dataclass(frozen=True)
class PackRowPairsKernel(Kernel):
    """Round each row's `depth` values to bfloat16, and pack adjacent values into pairs."""

    ARGUMENTS = ("first_row", "row_count", "depth", "source", "source_stride", "out", "out_stride")

    def emit(self, code: Emitter) -> None:
        args = code.args
        with code.loop(code.load_row_count()) as row:
            source = code.as_floats(args.source) + row * args.source_stride
            out = code.as_floats(args.out) + row * args.out_stride
            with code.loop(args.depth, 2 * code.lane_count) as k:
                out[k >> 1] = load_pairs(source + k, code.lane_count)
