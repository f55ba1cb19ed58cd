"""Lowering of a `Matmul` to kernel calls: register tiling, cache blocking and packing."""

import math
from dataclasses import replace

import numpy as np

from densefit.backends.cpu.codegen.ir import get_scalar_type
from densefit.backends.cpu.codegen.kernel import Kernel
from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.kernels.dot_product import DotProductKernel
from densefit.backends.cpu.kernels.epilogue_pass import EpilogueKernel
from densefit.backends.cpu.kernels.matmul import OuterProductKernel, TiledMatmulKernel
from densefit.backends.cpu.kernels.packing import (
    PackKernel,
    PackRowPairsKernel,
    PackTransposedKernel,
)
from densefit.backends.cpu.kernels.sparse import SparseMatmulKernel
from densefit.backends.cpu.kernels.zero_skipping import NonZeroMaskKernel, ZeroSkippingMatmulKernel
from densefit.backends.cpu.planning.matmul import Matmul
from densefit.backends.cpu.planning.memory import BufferArena, MatrixView
from densefit.backends.cpu.planning.partition import split_range
from densefit.backends.cpu.planning.tiling import (
    MAX_TILE_VECTORS,
    SkippingPanel,
    TileBand,
    choose_bands,
    choose_skipping_panel,
    estimate_tile_cycles,
)
from densefit.backends.cpu.runtime.program import MAX_CALL_CYCLES, KernelCall
from densefit.backends.storage import round_up

MIN_BFLOAT16_DIMENSION = 48  # in a smaller matmul, converting the operands costs more than it saves
_BFLOAT16_BREAK_EVEN_DENSITY = 0.25  # up to this, skipping zeros in float32 saves as much
_RHS_BLOCK_BYTES = 160 * 1024  # stays resident in L2
_MAX_UNPACKED_BYTES, _MAX_UNPACKED_ROWS = 96 * 1024, 48  # `rhs` is packed if both are exceeded
_RAGGED_TILE_VECTORS = 4
_ROW_GROUP_CYCLES = 1024  # amortizes the horizontal sum of a group's L2 penalty
# A gradient prefetches a result that exceeds L1, if the depth loop is long enough to hide it.
_L1_CACHE_BYTES, _MIN_PREFETCH_DEPTH = 32 * 1024, 32
_MIN_UNROLLED_DOT_VECTORS, _MAX_DOT_TILE_HEIGHT = 16, 4
_SKIPPING_GROUP_ROWS, _MAX_SKIPPING_ROWS = 16, 288  # their partial sums fit in a pack buffer
_TILE_CYCLES_PER_TERM = 0.55  # for one vector, at the usual share of peak
_MAX_TILE_ROWS_PER_CALL = 512  # bounds the duration of a call, which cannot be interrupted


def choose_rows_per_group(matmul: Matmul, band: TileBand) -> int:
    """Return the number of gradient rows that form one unit of work and one L2 penalty entry."""
    if band.skips_zeros:
        return _SKIPPING_GROUP_ROWS
    tile_cycles = estimate_tile_cycles(band.tile_height, band.vector_count, matmul.depth)
    tile_row_cycles = band.panel_count * tile_cycles
    return band.tile_height << int(math.log2(max(1, _ROW_GROUP_CYCLES / tile_row_cycles)))


class MatmulLowering:
    """Lowers the matmuls of one program. Each thread has its own buffer for a packed `rhs`."""

    def __init__(
        self, arena: BufferArena, target: Target, thread_count: int, max_depth: int
    ) -> None:
        self._arena, self._target = arena, target
        self._scalar_type, self._itemsize = get_scalar_type(arena.dtype), arena.dtype.itemsize
        self.lane_count = target.vector_bytes // self._itemsize
        self.allows_bfloat16 = False
        max_panel_size = round_up(max_depth, self.lane_count) * MAX_TILE_VECTORS * self.lane_count
        buffer_size = max(2 * _RHS_BLOCK_BYTES // self._itemsize, max_panel_size)
        self._pack_buffers = [arena.allocate(buffer_size).ctypes.data for _ in range(thread_count)]

    def count_vectors(self, column_count: int) -> int:
        return -(-column_count // self.lane_count)

    def split_into_bands(self, matmul: Matmul, row_count: int, columns: range) -> list[TileBand]:
        vector_count = self.count_vectors(len(columns))
        if matmul.is_ragged:
            return [TileBand(0, -(-vector_count // _RAGGED_TILE_VECTORS), 1, _RAGGED_TILE_VECTORS)]
        row_count = 1 if matmul.has_rhs_per_row or matmul.is_outer_product else row_count
        depth, offset = max(matmul.depth, 1), columns.start // self.lane_count
        bands = choose_bands(row_count, vector_count, depth, self._target.register_count)
        if self.should_skip_zeros(matmul, row_count, vector_count):
            return [TileBand(offset, vector_count, 1, 1, skips_zeros=True)]
        return [band._replace(first_vector=band.first_vector + offset) for band in bands]

    def should_skip_zeros(self, matmul: Matmul, row_count: int, vector_count: int) -> bool:
        """Return whether skipping zeros is faster for a result of this size."""
        if matmul.lhs_density == 1 or matmul.has_rhs_per_row or self._uses_bfloat16(matmul):
            return False
        panel = self._choose_skipping_panel(matmul, row_count, vector_count)
        return panel.row_cycles < _TILE_CYCLES_PER_TERM * vector_count * matmul.depth

    def _choose_skipping_panel(
        self, matmul: Matmul, row_count: int, vector_count: int
    ) -> SkippingPanel:
        row_count = min(row_count, _MAX_SKIPPING_ROWS)
        return choose_skipping_panel(
            row_count, vector_count, matmul.depth, matmul.lhs_density, self._target
        )

    def lower_tiled(
        self, matmul: Matmul, thread: int, rows: range, columns: range | None = None
    ) -> list[KernelCall]:
        """Lower `rows` and `columns` of a matmul whose result rows are rows of the block."""
        columns = range(matmul.column_count) if columns is None else columns
        if not rows or not columns:
            return []
        bands = self.split_into_bands(matmul, len(rows), columns)
        calls = [call for band in bands for call in self.lower_band(matmul, thread, rows, band)]
        return calls + self._lower_unfused_epilogue(matmul, rows, columns)

    def lower_band(
        self, matmul: Matmul, thread: int, rows: range, band: TileBand
    ) -> list[KernelCall]:
        """Lower `rows` of one band, in blocks of panels that stay resident in L2."""
        if not rows:
            return []
        if band.skips_zeros:
            return self._lower_zero_skipping(matmul, thread, rows, band)
        calls, is_bfloat16 = [], self._uses_bfloat16(matmul)
        if is_bfloat16:
            call, packed_lhs = self._pack_bfloat16_lhs(matmul, rows)
            calls, matmul = [call], replace(matmul, lhs=packed_lhs)
        panel_width = band.vector_count * self.lane_count
        panel_bytes = max(1, matmul.depth >> is_bfloat16) * panel_width * self._itemsize
        band_bytes = band.panel_count * panel_bytes
        is_large = band_bytes > _MAX_UNPACKED_BYTES and len(rows) > _MAX_UNPACKED_ROWS
        is_packed = matmul.is_rhs_transposed or is_large or is_bfloat16
        prefetches_operands = self._should_prefetch(matmul, is_packed)
        rows_per_group = choose_rows_per_group(matmul, band)
        rows_per_call = _MAX_TILE_ROWS_PER_CALL * band.tile_height
        block_count = -(-band.panel_count // max(1, _RHS_BLOCK_BYTES // panel_bytes))
        for panels in split_range(band.panel_count, block_count):
            first_vector = band.first_vector + panels.start * band.vector_count
            block = band._replace(first_vector=first_vector, panel_count=len(panels))
            rhs_args = {
                "rhs": matmul.rhs.get_address(0, first_vector * self.lane_count),
                "rhs_stride": matmul.rhs.stride,
                "rhs_panel_stride": panel_width,
                "rhs_offset_per_row": matmul.out.stride if matmul.has_rhs_per_row else 0,
            }
            if matmul.has_rhs_per_row:
                rhs_args["rhs"] += rows.start * matmul.out.stride * self._itemsize
            elif is_packed:
                calls.append(self._pack_rhs(matmul, thread, block))
                rhs_args["rhs"], rhs_args["rhs_stride"] = self._pack_buffers[thread], panel_width
                rhs_args["rhs_panel_stride"] = calls[-1].args["panel_stride"]
            for start in range(0, len(rows), rows_per_call):
                call_rows = rows[start : start + rows_per_call]
                calls.append(
                    self._lower_tiles(matmul, call_rows, block, rows_per_group, prefetches_operands)
                )
                calls[-1].args |= rhs_args
        return calls

    def _lower_zero_skipping(
        self, matmul: Matmul, thread: int, rows: range, band: TileBand
    ) -> list[KernelCall]:
        """Lower `rows` in parts whose partial sums stay in L2, each after a call for its masks."""
        epilogue, is_transposed = matmul.epilogue, matmul.is_rhs_transposed
        # A gradient's panels group its L2 penalty, so they must not depend on the thread's rows.
        row_count = matmul.row_count if epilogue.is_gradient else len(rows)
        row_cycles, width, chunk_depth = self._choose_skipping_panel(
            matmul, row_count, band.panel_count
        )
        vector_cycles = row_cycles / band.panel_count + epilogue.cost / 2
        mask_kernel = NonZeroMaskKernel(self._scalar_type, chunk_depth, epilogue.is_gradient)
        kernel = ZeroSkippingMatmulKernel(
            self._scalar_type, epilogue, width, chunk_depth, is_transposed
        )
        mask_stride = round_up(min(len(rows), _MAX_SKIPPING_ROWS), self.lane_count)
        masks = self._arena.allocate(-(-matmul.depth // chunk_depth) * mask_stride, np.int64)
        mask_args = {"masks": masks.ctypes.data, "mask_stride": mask_stride}
        packed, panel_bytes = self._pack_buffers[thread], width * self._target.vector_bytes
        buffer_args = {"packed": packed, "partial_sums": packed + chunk_depth * panel_bytes}
        calls, group_count = [], -(-len(rows) // _SKIPPING_GROUP_ROWS)
        for groups in split_range(group_count, -(-len(rows) // _MAX_SKIPPING_ROWS)):
            call_rows = rows[
                groups.start * _SKIPPING_GROUP_ROWS : groups.stop * _SKIPPING_GROUP_ROWS
            ]
            args = self._build_band_args(matmul, call_rows, band, _SKIPPING_GROUP_ROWS) | mask_args
            calls.append(KernelCall(mask_kernel, args, 0))
            max_vector_count = width * math.ceil(
                MAX_CALL_CYCLES / (len(call_rows) * width * vector_cycles)
            )
            for start in range(0, band.panel_count, max_vector_count):
                column = (band.first_vector + start) * self.lane_count
                vector_count = min(max_vector_count, band.panel_count - start)
                call_args = args | self._build_args(matmul, call_rows, column, 0) | buffer_args
                call_args |= {"lhs": args["lhs"], "vector_count": vector_count}
                call_args |= {
                    "rhs": matmul.get_rhs_address(column),
                    "rhs_stride": matmul.rhs.stride,
                }
                calls.append(
                    KernelCall(kernel, call_args, len(call_rows) * vector_count * vector_cycles)
                )
        return calls

    def lower_dot_products(
        self, matmul: Matmul, rows: range, columns: range, panel_width: int
    ) -> list[KernelCall]:
        """Lower `rows` and `columns` of a matmul with a transposed `rhs` to dot products."""
        panel_count = -(-len(columns) // panel_width)
        args = self._build_args(matmul, rows, columns.start, panel_count)
        args |= {"rhs": matmul.rhs.get_address(columns.start), "rhs_stride": matmul.rhs.stride}
        depth_vectors = self.count_vectors(matmul.depth)
        cycles = len(rows) * panel_count * (depth_vectors * max(2, panel_width) * 0.6 + 20)
        unrolls_depth = panel_width <= 2 and depth_vectors >= _MIN_UNROLLED_DOT_VECTORS
        if panel_count > 1:  # there are few rows: one tile covers them, and reads each panel once
            tile_height = min(len(rows), _MAX_DOT_TILE_HEIGHT)
        elif unrolls_depth or len(rows) < 2 * _MAX_DOT_TILE_HEIGHT:
            tile_height = 1
        else:  # all results of a tile fit in one vector
            tile_height = max(1, min(_MAX_DOT_TILE_HEIGHT, self.lane_count // panel_width))
        kernel = DotProductKernel(
            self._scalar_type, matmul.epilogue, panel_width, unrolls_depth, tile_height
        )
        epilogue_calls = self._lower_unfused_epilogue(matmul, rows, columns)
        return [KernelCall(kernel, args, cycles), *epilogue_calls]

    def lower_sparse(
        self, matmul: Matmul, rows: range, index_type: str, non_zeros_per_row: int
    ) -> list[KernelCall]:
        """Lower `rows` of a matmul whose `lhs` is the job's sparse inputs."""
        calls, columns = [], range(matmul.column_count)
        transposed_width = matmul.column_count if matmul.is_rhs_transposed else 0
        for band in self.split_into_bands(matmul, 1, columns):
            column = band.first_vector * self.lane_count
            args = self._build_args(matmul, rows, column, band.panel_count)
            args |= {"rhs": matmul.rhs.get_address(0, column), "rhs_stride": matmul.rhs.stride}
            kernel = SparseMatmulKernel(
                self._scalar_type, matmul.epilogue, band.vector_count, index_type, transposed_width
            )
            cycles = len(rows) * band.panel_count * band.vector_count * (4 * non_zeros_per_row + 10)
            calls.append(KernelCall(kernel, args, cycles))
        return calls + self._lower_unfused_epilogue(matmul, rows, columns)

    def _lower_tiles(
        self,
        matmul: Matmul,
        rows: range,
        band: TileBand,
        rows_per_group: int,
        prefetches_operands: bool,
    ) -> KernelCall:
        epilogue, is_bfloat16 = matmul.epilogue, self._uses_bfloat16(matmul)
        _, panel_count, tile_height, vector_count, _ = band
        args = self._build_band_args(matmul, rows, band, rows_per_group)
        tile_count, depth = -(-len(rows) // tile_height) * panel_count, matmul.depth >> is_bfloat16
        cycles = tile_count * estimate_tile_cycles(tile_height, vector_count, depth)
        cycles += len(rows) * panel_count * vector_count * epilogue.cost / 2
        if matmul.is_outer_product:
            outer_product = OuterProductKernel(self._scalar_type, epilogue, vector_count)
            return KernelCall(outer_product, args, cycles)
        kernel = TiledMatmulKernel(
            self._scalar_type,
            epilogue,
            tile_height,
            vector_count,
            matmul.is_ragged,
            prefetches_operands,
            is_bfloat16,
            matmul.reads_inputs,
        )
        return KernelCall(kernel, args, cycles, tile_count)

    def _lower_unfused_epilogue(
        self, matmul: Matmul, rows: range, columns: range
    ) -> list[KernelCall]:
        if matmul.unfused_epilogue is None:
            return []
        # Minimize the padded row count, with a 10% preference for a height of 4.
        tile_height = min(
            (4, 5, 3), key=lambda height: round_up(len(rows), height) * (9 + (height != 4))
        )
        vector_count = self.count_vectors(len(columns))
        kernel = EpilogueKernel(self._scalar_type, matmul.unfused_epilogue, tile_height)
        args = self._build_args(matmul, rows, columns.start, vector_count)
        return [KernelCall(kernel, args, len(rows) * vector_count * kernel.epilogue.cost / 2)]

    def _should_prefetch(self, matmul: Matmul, is_packed: bool) -> bool:
        """Return whether to prefetch the weights that `matmul` updates, or reads unpacked."""
        row_bytes = matmul.column_count * self._itemsize
        if matmul.epilogue.is_gradient:
            exceeds_l1 = matmul.row_count * row_bytes > _L1_CACHE_BYTES
            return exceeds_l1 and matmul.depth >= _MIN_PREFETCH_DEPTH
        return matmul.depth * row_bytes > _MAX_UNPACKED_BYTES and not is_packed

    def _uses_bfloat16(self, matmul: Matmul) -> bool:
        min_dimension = min(matmul.row_count, matmul.column_count, matmul.depth)
        is_sparse = matmul.lhs_density <= _BFLOAT16_BREAK_EVEN_DENSITY
        return self.allows_bfloat16 and min_dimension >= MIN_BFLOAT16_DIMENSION and not is_sparse

    def _pack_bfloat16_lhs(self, matmul: Matmul, rows: range) -> tuple[KernelCall, MatrixView]:
        """Return the call that packs `lhs` into pairs for result `rows`, and the packed view."""
        lhs, packed_depth = matmul.lhs, -(-matmul.depth // 2)
        args = {"source_stride": lhs.stride, "depth": matmul.depth}
        cycles = 4 * len(rows) * packed_depth / self.lane_count
        kernel: Kernel
        if matmul.epilogue.is_gradient:
            out = self._arena.allocate_matrix(packed_depth, len(rows))
            args |= {
                "source": lhs.get_address(0, rows.start),
                "depth_offset": matmul.depth_offset,
                "out": out.address,
                "panel_width": out.stride,
                "panel_count": self.count_vectors(len(rows)),
                "panel_stride": self.lane_count,
            }
            kernel = PackKernel(self._scalar_type, 1, is_bfloat16=True, is_gradient=True)
            return KernelCall(kernel, args, cycles), out.get_subview(0, -rows.start)
        out = self._arena.allocate_matrix(len(rows), packed_depth)
        args |= {
            "source": lhs.get_address(rows.start),
            "first_row": rows.start,
            "row_count": len(rows),
            "out": out.address,
            "out_stride": out.stride,
        }
        kernel = PackRowPairsKernel(self._scalar_type)
        return KernelCall(kernel, args, cycles), out.get_subview(-rows.start)

    def _pack_rhs(self, matmul: Matmul, thread: int, band: TileBand) -> KernelCall:
        column, width = band.first_vector * self.lane_count, band.vector_count * self.lane_count
        rhs, is_transposed = matmul.rhs, matmul.is_rhs_transposed
        is_bfloat16 = self._uses_bfloat16(matmul)
        packed_depth = (matmul.depth + is_bfloat16) >> is_bfloat16
        args = {
            "source": matmul.get_rhs_address(column),
            "source_stride": rhs.stride,
            "out": self._pack_buffers[thread],
            "depth": matmul.depth,
            "depth_offset": matmul.depth_offset,
            "panel_count": band.panel_count,
            "panel_width": width,
            "panel_stride": round_up(packed_depth, self.lane_count) * width,
        }
        kernel: Kernel = PackTransposedKernel(self._scalar_type, is_bfloat16)
        if not is_transposed:
            is_gradient = is_bfloat16 and matmul.epilogue.is_gradient
            kernel = PackKernel(self._scalar_type, band.vector_count, is_bfloat16, is_gradient)
        return KernelCall(kernel, args, 3 * matmul.depth * band.panel_count * band.vector_count)

    def _build_band_args(
        self, matmul: Matmul, rows: range, band: TileBand, rows_per_group: int
    ) -> dict[str, int]:
        """Return `_build_args`, with a gradient's transposed `lhs` and its L2 penalty entries."""
        args = self._build_args(matmul, rows, band.first_vector * self.lane_count, band.panel_count)
        if matmul.epilogue.is_gradient:
            args["lhs"] = matmul.lhs.get_address(0, rows.start)
        if matmul.epilogue.has_sum_of_squares:
            args["rows_per_group"] = rows_per_group
            if band not in matmul.penalties:
                group_count = -(-matmul.row_count // rows_per_group)
                matmul.penalties[band] = self._arena.allocate_loss_sums(group_count)
            args["penalties"] = matmul.penalties[band][rows.start // rows_per_group :].ctypes.data
        return args

    def _build_args(
        self, matmul: Matmul, rows: range, column: int, panel_count: int
    ) -> dict[str, int]:
        """Return the arguments that all matmul kernels share, except those for `rhs`."""
        return {
            "first_row": rows.start,
            "row_count": len(rows),
            "depth": matmul.depth,
            "panel_count": panel_count,
            "lhs": matmul.lhs.get_address(rows.start),
            "lhs_stride": matmul.lhs.stride,
            "out": matmul.out.get_address(rows.start, column),
            "out_stride": matmul.out.stride,
            "column_count": matmul.column_count - column,
            "first_column": column,
            "width": matmul.column_count,
            "layer": matmul.layer,
            "depth_offset": matmul.depth_offset,
            **matmul.constant_args,
            **{
                name: operand.get_address(rows.start, column)
                for name, operand in matmul.auxiliary_operands.items()
            },
        }
