"""Planning of backpropagation: each layer's deltas, from the last layer's."""

from densefit.backends.cpu.kernels.epilogues import ActivationEpilogue, DeltaEpilogue
from densefit.backends.cpu.planning.builder import SPLIT_ALIGNMENT, ProgramBuilder
from densefit.backends.cpu.planning.forward import IDENTITY
from densefit.backends.cpu.planning.matmul import Matmul
from densefit.backends.cpu.planning.partition import split_range

_MAX_DOT_PRODUCT_ROWS = 4  # this few rows do not amortize transposing the weights
_MAX_DOT_PRODUCT_COLUMNS = 8
_HORIZONTAL_SUM_COST = 8  # in loads


def plan_deltas(builder: ProgramBuilder) -> None:
    """Compute `builder.deltas` for all earlier layers, in reverse order."""
    lowering, layout = builder.lowering, builder.layout
    for layer in reversed(
        range(0 if builder.architecture.input_layers else 1, builder.layer_count)
    ):
        slot, (fan_in, fan_out) = layout.weights[layer], builder.architecture.dense_shapes[layer]
        if layer == 0:
            builder.deltas[-1] = builder.allocate_block(fan_in)
        matmul = Matmul(
            DeltaEpilogue() if layer else ActivationEpilogue(IDENTITY),
            lhs=builder.deltas[layer],
            rhs=builder.get_parameter_view(slot),
            out=builder.deltas[layer - 1],
            row_count=builder.block_size,
            column_count=fan_in,
            depth=fan_out,
            is_rhs_transposed=not slot.is_transposed,
            lhs_density=builder.estimate_density(layer + 1),
            auxiliary_operands={} if layer else {"bias": builder.allocate_zero_bias(fan_in)},
            layer=layer,
        )
        if matmul.is_rhs_transposed and _is_narrow(builder, matmul):
            builder.add_dot_products(matmul)
        elif matmul.is_rhs_transposed and builder.block_size <= _MAX_DOT_PRODUCT_ROWS:
            rows = range(builder.block_size)
            call_lists = [
                lowering.lower_dot_products(matmul, rows, columns, lowering.lane_count)
                for columns in split_range(fan_in, builder.shape.thread_count, SPLIT_ALIGNMENT)
            ]
            builder.block_stages.add(call_lists)
        elif builder.choose_segments(layer):
            builder.add_matmul_by_columns(matmul)
        else:
            builder.add_matmul(matmul)


def _is_narrow(builder: ProgramBuilder, matmul: Matmul) -> bool:
    """Return whether dot products are faster than tiles, whose vectors would be partly padding."""
    lowering, column_count = builder.lowering, matmul.column_count
    if builder.block_size <= _MAX_DOT_PRODUCT_ROWS:
        return column_count < lowering.lane_count
    load_count = lowering.count_vectors(matmul.depth) * (column_count + 1) + _HORIZONTAL_SUM_COST
    return column_count <= _MAX_DOT_PRODUCT_COLUMNS and load_count <= matmul.depth
