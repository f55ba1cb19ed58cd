"""The description of a matrix multiplication, before it is lowered to kernel calls."""

from dataclasses import dataclass, field

from densefit.arrays import Array
from densefit.backends.cpu.kernels.epilogues import Epilogue
from densefit.backends.cpu.planning.memory import MatrixView
from densefit.backends.cpu.planning.tiling import TileBand


@dataclass
class Matmul:
    """out = epilogue(lhs @ rhs), of shape (row_count, column_count) and inner dimension `depth`."""

    epilogue: Epilogue
    lhs: MatrixView
    rhs: MatrixView
    out: MatrixView
    row_count: int
    column_count: int
    depth: int
    is_rhs_transposed: bool = False
    lhs_density: float = 1.0  # the expected fraction of non-zeros
    reads_inputs: bool = False  # `lhs` is the job's inputs, so only its stride is used
    has_rhs_per_row: bool = False  # result row r reads `rhs` at an offset of r × `out.stride`
    unfused_epilogue: Epilogue | None = None  # applied to `out` in a separate pass
    # Kernel arguments that are indexed like `out`.
    auxiliary_operands: dict[str, MatrixView] = field(default_factory=dict)
    layer: int = 0
    depth_offset: int = 0  # the block row at which a gradient's sum starts
    # Kernel arguments that are the same in every call.
    constant_args: dict[str, int] = field(default_factory=dict)
    # The L2 penalty of each row group of each band. Lowering allocates them.
    penalties: dict[TileBand, Array] = field(default_factory=dict)

    def get_rhs_address(self, column: int) -> int:
        """Return the address of the first `rhs` element of a result column."""
        return self.rhs.get_address(*((column, 0) if self.is_rhs_transposed else (0, column)))

    @property
    def is_ragged(self) -> bool:
        """Whether the tile shape matters so little that one kernel should serve every width."""
        is_bias = self.lhs.stride == 0
        return self.epilogue.is_gradient and (is_bias or not self.epilogue.needs_product)

    @property
    def is_outer_product(self) -> bool:
        return self.epilogue.is_gradient and self.depth == 1 and not self.is_ragged
