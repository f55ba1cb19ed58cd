"""Planning of what follows the logits: predictions, or the loss and the output deltas."""

from densefit.backends.cpu.kernels.outputs import (
    LossKernel,
    OutputActivationKernel,
    RowFormulaKernel,
    StoreOutputsKernel,
)
from densefit.backends.cpu.kernels.row_formula import RowTile, find_cached_operations
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.forward import IDENTITY
from densefit.backends.cpu.runtime.program import KernelCall
from densefit.ops.formula import Formula

# A formula above this cost is latency-bound, so several rows are interleaved.
_MAX_SINGLE_ROW_COST, _INTERLEAVED_ROW_COUNT = 20, 4
_NEGLIGIBLE_WEIGHTS_PER_OUTPUT = 50_000  # beyond this, interleaving only adds compile time


def plan_prediction(builder: ProgramBuilder, returns_logits: bool, member: int) -> None:
    """Apply the output activation unless `returns_logits`, and store the job's outputs."""
    formula = IDENTITY if returns_logits else builder.architecture.activations[-1].forward
    if formula != IDENTITY:
        tile = _choose_row_tile(builder, formula)
        _add_row_formula_calls(builder, OutputActivationKernel(builder.scalar_type, formula, tile))
    outputs, column_count, call_lists = builder.activations[-1], builder.architecture.sizes[-1], []
    for rows in builder.thread_rows:
        args = {"first_row": rows.start, "row_count": len(rows), "column_count": column_count}
        args |= {"source": outputs.get_address(rows.start), "source_stride": outputs.stride}
        args["member"] = member
        cycles = len(rows) * 3 * builder.lowering.count_vectors(column_count)
        call_lists.append([KernelCall(StoreOutputsKernel(builder.scalar_type), args, cycles)])
    builder.block_stages.add(call_lists, is_row_local=True)


def plan_loss(builder: ProgramBuilder, scales_by_batch: bool) -> None:
    """Compute the last layer's `builder.deltas`, and add the losses to `builder.row_losses`."""
    deltas = builder.allocate_block(builder.architecture.sizes[-1])
    builder.deltas[builder.layer_count - 1], row_losses = deltas, builder.row_losses
    calls = _add_row_formula_calls(builder, create_loss_kernel(builder))
    for call, rows in zip(calls, builder.thread_rows, strict=True):
        call.args |= {
            "deltas": deltas.get_address(rows.start),
            "row_losses": row_losses.ctypes.data + rows.start * row_losses.itemsize,
            "scales_by_batch": scales_by_batch,
            "lookahead": builder.lookahead,
        }


def create_loss_kernel(builder: ProgramBuilder) -> LossKernel:
    data_format, formula = builder.data_format, builder.architecture.objective
    tile = _choose_row_tile(builder, formula)
    return LossKernel(
        builder.scalar_type, formula, tile, data_format.has_labels, data_format.has_sample_weights
    )


def allocate_scratch(builder: ProgramBuilder, kernel: RowFormulaKernel) -> int:
    """Return the address of a new buffer for the `scratch` argument of `kernel`."""
    row_count = kernel.tile.height * len(find_cached_operations(kernel.formula))
    return builder.arena.allocate_matrix(row_count, builder.architecture.sizes[-1]).address


def _choose_row_tile(builder: ProgramBuilder, formula: Formula) -> RowTile:
    column_count, max_lane_count = builder.architecture.sizes[-1], builder.lowering.lane_count
    has_enough_rows = builder.block_size >= 2 * _INTERLEAVED_ROW_COUNT
    is_negligible = (
        builder.architecture.weight_count > _NEGLIGIBLE_WEIGHTS_PER_OUTPUT * column_count
    )
    is_interleaved = formula.cost > _MAX_SINGLE_ROW_COST and has_enough_rows and not is_negligible
    height = min(_INTERLEAVED_ROW_COUNT, max_lane_count) if is_interleaved else 1
    lane_count = min(max_lane_count, max(2, height, 1 << (column_count - 1).bit_length()))
    return RowTile(height, lane_count, column_count <= max_lane_count)


def _add_row_formula_calls(builder: ProgramBuilder, kernel: RowFormulaKernel) -> list[KernelCall]:
    """Add one call of `kernel` for each thread's rows, and return the calls."""
    logits, column_count, calls = builder.activations[-1], builder.architecture.sizes[-1], []
    row_cycles = 10 + builder.lowering.count_vectors(column_count) * kernel.formula.cost * 0.4
    for rows in builder.thread_rows:
        args = {"first_row": rows.start, "row_count": len(rows), "column_count": column_count}
        args |= {"logits": logits.get_address(rows.start), "stride": logits.stride}
        args["scratch"] = allocate_scratch(builder, kernel)
        calls.append(KernelCall(kernel, args, len(rows) * row_cycles))
    builder.block_stages.add([[call] for call in calls], is_row_local=True)
    return calls
