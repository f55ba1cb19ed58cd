"""Choice of register tile shapes from an approximate cost model."""

from functools import lru_cache
from typing import NamedTuple

from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.kernels.zero_skipping import MAX_CHUNK_DEPTH

MAX_TILE_VECTORS = 8
_CHUNK_BYTES = 24 * 1024  # of a packed `rhs` that stays in L1 beside the other operands
_CHUNK_DEPTH_MULTIPLE = 16  # whole vectors, in either float type
_TILE_HEIGHTS = (1, 2, 3, 4, 5, 6, 8, 10)
_TILE_OVERHEAD_CYCLES = 20
_SECOND_KERNEL_PENALTY = 1.05  # for compiling and calling a kernel with a second tile shape


class TileBand(NamedTuple):
    """Adjacent column panels that share one tile shape: `tile_height` by `vector_count`."""

    first_vector: int
    panel_count: int
    tile_height: int
    vector_count: int
    skips_zeros: bool = False  # if so, each panel is one vector, and lowering groups them


def estimate_tile_cycles(tile_height: int, vector_count: int, depth: int) -> float:
    """Assume that two multiply-adds, of latency four, and two loads issue in each cycle.

    Vector loads cost more than scalar broadcasts, because they often come from L2.
    """
    accumulator_count = tile_height * vector_count
    issue_cycles = max(accumulator_count / 2, (tile_height + vector_count) / 2, 4)
    iteration_cycles = issue_cycles + tile_height / 32 + vector_count / 6
    iteration_cycles += (accumulator_count <= 8) / 2
    return depth * iteration_cycles + accumulator_count + _TILE_OVERHEAD_CYCLES


def _choose_tile_height(
    row_count: int, vector_count: int, depth: int, register_count: int
) -> tuple[float, int]:
    """Return the cycles for one panel, and the tile height that minimizes them."""
    return min(
        (-(-row_count // height) * estimate_tile_cycles(height, vector_count, depth), height)
        for height in _TILE_HEIGHTS
        if height * vector_count <= register_count * 3 // 4  # the others hold the operands
    )


@lru_cache(maxsize=4096)
def choose_bands(
    row_count: int, vector_count: int, depth: int, register_count: int
) -> tuple[TileBand, ...]:
    """Cover a result of `row_count` rows by `vector_count` vectors with one or two tile shapes."""
    candidates: list[tuple[float, tuple[TileBand, ...]]] = []
    for width in range(1, min(vector_count, MAX_TILE_VECTORS) + 1):
        cycles, height = _choose_tile_height(row_count, width, depth, register_count)
        if vector_count % width == 0:
            panel_count = vector_count // width
            candidates.append((panel_count * cycles, (TileBand(0, panel_count, height, width),)))
        for tail_width in range(1, width):
            tail_cycles, tail_height = _choose_tile_height(
                row_count, tail_width, depth, register_count
            )
            for tail_count in range(1, width):
                panel_count, remainder = divmod(vector_count - tail_count * tail_width, width)
                if panel_count > 0 and not remainder:
                    total_cycles = panel_count * cycles + tail_count * tail_cycles
                    bands = (
                        TileBand(0, panel_count, height, width),
                        TileBand(panel_count * width, tail_count, tail_height, tail_width),
                    )
                    candidates.append((total_cycles * _SECOND_KERNEL_PENALTY, bands))
    return min(candidates)[1]


class SkippingPanel(NamedTuple):
    """A panel shape of the zero-skipping matmul, with its cost for one result row."""

    row_cycles: float
    vector_count: int
    chunk_depth: int


@lru_cache(maxsize=4096)
def choose_skipping_panel(
    row_count: int, vector_count: int, depth: int, density: float, target: Target
) -> SkippingPanel:
    """Assume that two loads issue in each cycle: a term needs one, and one for each vector."""
    candidates = []
    for width in range(4, min(target.register_count - 3, 16) + 1):
        chunk_depth = min(MAX_CHUNK_DEPTH, _CHUNK_BYTES // (width * target.vector_bytes))
        chunk_depth -= chunk_depth % _CHUNK_DEPTH_MULTIPLE
        term_cycles = depth * density * max(4.5, (width + 1) / 2)
        chunk_cycles = -(-depth // chunk_depth) * 2 * (_TILE_OVERHEAD_CYCLES + width)
        pack_cycles = 3 * depth * width / row_count
        cycles = -(-vector_count // width) * (term_cycles + chunk_cycles + pack_cycles + 3 * width)
        candidates.append(SkippingPanel(cycles + depth / 4, width, chunk_depth))
    return min(candidates)
