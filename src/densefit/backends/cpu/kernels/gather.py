"""The kernel that gathers a block's dense inputs from the dataset."""

from dataclasses import dataclass

from densefit.backends.cpu.codegen.ir import Type
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel, check_finite
from densefit.backends.storage import CACHE_LINE_BYTES


@dataclass(frozen=True)
class GatherKernel(Kernel):
    """Copy `column_count` of each sample's `width` inputs, from `first_column`, to padded rows.

    For each row, it also writes to `prefetch_addresses` the `lines_per_row` cache lines of the
    sample `lookahead` positions later. Matmul tiles prefetch those a few at a time, which hides
    the memory latency of the next gather.
    """

    ARGUMENTS = (
        *("first_row", "row_count", "width", "first_column", "column_count", "out", "out_stride"),
        *("lookahead", "prefetch_addresses", "lines_per_row"),
    )

    unchecked_type: str | None = None  # the scalar type of inputs that need a finiteness check

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, code.lane_count
        input_type = self.unchecked_type or code.scalar_type
        itemsize = Type(input_type).bits // 8
        base_address = code.job.inputs + args.first_column * itemsize
        row_bytes = args.width * itemsize
        tail_column = args.column_count & -lane_count
        tail_mask = code.mask_first_lanes(args.column_count - tail_column)
        line_offsets = code.iota(4).to("i64") * CACHE_LINE_BYTES
        with code.detect_non_finite(bool(self.unchecked_type)) as flags:
            with code.loop(code.load_row_count(), 1, flags) as row:
                source_address = base_address + code.load_sample_index(row) * row_bytes
                source = source_address.as_pointer(input_type)
                out = code.as_floats(args.out) + row * args.out_stride
                with code.loop(tail_column, lane_count, flags) as column:
                    vector = (source + column).load(lane_count)
                    out[column] = check_finite(vector.to(code.scalar_type), flags)
                with code.if_then(tail_column < args.column_count, flags):
                    vector = (source + tail_column).load(lane_count, tail_mask)
                    out[tail_column] = check_finite(vector.to(code.scalar_type), flags)
                next_source = base_address + code.load_sample_index(row, args.lookahead) * row_bytes
                addresses = args.prefetch_addresses.as_pointer("i64") + row * args.lines_per_row
                with code.loop(args.lines_per_row, 4) as line:
                    addresses[line] = line_offsets + (next_source + line * CACHE_LINE_BYTES)
