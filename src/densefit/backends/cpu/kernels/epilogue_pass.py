"""An unfused epilogue, for those that need more registers than a tile leaves free."""

from dataclasses import dataclass

from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.kernels.epilogues import Epilogue, VectorPosition
from densefit.backends.cpu.kernels.tiles import MATMUL_ARGUMENTS


@dataclass(frozen=True)
class EpilogueKernel(Kernel):
    """Compute out = epilogue(out), interleaving `tile_height` rows. Each panel is one vector."""

    ARGUMENTS = MATMUL_ARGUMENTS

    epilogue: Epilogue
    tile_height: int

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, code.lane_count
        out, stride, column_count = code.as_floats(args.out), args.out_stride, args.column_count
        function = self.epilogue.build_function(code)
        with code.loop_row_groups(self.tile_height) as (rows, _):
            with code.loop_nonempty(args.panel_count * lane_count, lane_count) as column:
                mask = code.mask_first_lanes(column_count - column)
                positions = [
                    VectorPosition(row, column, row * stride + column, mask) for row in rows
                ]
                # Load every row before storing any, because the last row may be repeated.
                vectors = [(out + position.offset).load(lane_count) for position in positions]
                for position, vector in code.interleave(zip(positions, vectors, strict=True)):
                    function(position, vector)
