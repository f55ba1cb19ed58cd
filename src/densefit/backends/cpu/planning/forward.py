"""Planning of the forward pass, from the inputs to the logits."""

from dataclasses import replace
from functools import lru_cache

from densefit.backends.cpu.codegen.ir import get_scalar_type
from densefit.backends.cpu.kernels.epilogues import ActivationEpilogue
from densefit.backends.cpu.kernels.gather import GatherKernel
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.input_layers import create_input_layer_calls
from densefit.backends.cpu.planning.matmul import Matmul
from densefit.backends.cpu.planning.partition import assign_thread_groups, split_range
from densefit.backends.cpu.runtime.program import KernelCall
from densefit.backends.storage import CACHE_LINE_BYTES
from densefit.ops.activations import Activation, resolve_activation
from densefit.ops.formula import Formula, Term
from densefit.ops.tracing import inline, trace

IDENTITY = resolve_activation("identity").forward
# An activation gets a separate pass if it is this costly, and the block has this many rows.
_MIN_UNFUSED_COST, _MIN_UNFUSED_BLOCK_SIZE = 9, 5


@lru_cache(maxsize=64)
def _trace_with_derivative(activation: Activation) -> Formula:
    """Return the formula z → a, ∂a/∂z."""

    def compute_outputs(z: Term) -> tuple[Term, Term]:
        (a,) = inline(activation.forward, z)
        return a, inline(activation.backward, z, a, 1)[0]

    return trace(compute_outputs, 1)


def create_activation_epilogue(
    builder: ProgramBuilder, layer: int, is_training: bool, has_dropout: bool
) -> ActivationEpilogue:
    """Return a hidden layer's activation, or the identity for the logits."""
    if layer == builder.layer_count - 1:
        return ActivationEpilogue(IDENTITY)
    activation = builder.architecture.activations[layer]
    formula = _trace_with_derivative(activation) if is_training else activation.forward
    return ActivationEpilogue(formula, has_dropout)


def plan_forward(
    builder: ProgramBuilder, is_training: bool = False, has_dropout: bool = False
) -> None:
    """Compute `builder.activations` and, in training, their derivatives in `builder.deltas`."""
    architecture, layout = builder.architecture, builder.layout
    for layer, (fan_in, fan_out) in enumerate(architecture.dense_shapes):
        bias = builder.get_parameter_view(layout.biases[layer])._replace(stride=0)
        matmul = Matmul(
            create_activation_epilogue(builder, layer, is_training, has_dropout),
            lhs=builder.activations[layer],
            rhs=builder.get_parameter_view(layout.weights[layer]),
            out=builder.activations[layer + 1],
            row_count=builder.block_size,
            column_count=fan_out,
            depth=fan_in,
            is_rhs_transposed=layout.weights[layer].is_transposed,
            lhs_density=builder.estimate_density(layer),
            auxiliary_operands={"bias": bias},
            layer=layer,
        )
        if is_training and layer < builder.layer_count - 1:
            builder.deltas[layer] = builder.allocate_block(fan_out)
            matmul.auxiliary_operands["derivatives"] = builder.deltas[layer]
        is_costly = matmul.epilogue.cost >= _MIN_UNFUSED_COST
        if is_costly and builder.block_size >= _MIN_UNFUSED_BLOCK_SIZE:
            matmul.epilogue, matmul.unfused_epilogue = ActivationEpilogue(IDENTITY), matmul.epilogue
        _plan_layer(builder, matmul, builder.choose_segments(layer) if is_training else [])


def _plan_layer(builder: ProgramBuilder, matmul: Matmul, segments: list[range]) -> None:
    data_format, is_first_layer = builder.data_format, matmul.layer == 0
    if is_first_layer and (index_type := data_format.sparse_index_type):
        call_lists = [
            builder.lowering.lower_sparse(matmul, rows, index_type, data_format.non_zeros_per_row)
            for rows in builder.thread_rows
        ]
        builder.block_stages.add(call_lists, is_row_local=True)
        return
    # A thread that owns whole segments gathers only their input columns, which needs no barrier.
    gathers_by_segment = (
        is_first_layer
        and not builder.architecture.input_layers
        and builder.shape.thread_count <= len(segments)
    )
    if is_first_layer and not gathers_by_segment:
        _plan_inputs(builder, matmul)
    if segments:
        _plan_split_k(builder, matmul, segments, gathers_by_segment)
    elif matmul.is_rhs_transposed:
        builder.add_dot_products(matmul)
    else:
        builder.add_matmul(matmul)


def _plan_inputs(builder: ProgramBuilder, matmul: Matmul) -> None:
    """Read the inputs in place if only dense tiles use them. Other kernels need padded rows."""
    architecture, vector_count = (
        builder.architecture,
        builder.lowering.count_vectors(matmul.column_count),
    )
    if not (
        builder.shape.has_gradient
        or matmul.is_rhs_transposed
        or architecture.input_layers
        or builder.input_dtype != architecture.dtype
        or builder.lowering.should_skip_zeros(matmul, builder.block_size, vector_count)
    ):
        matmul.lhs, matmul.reads_inputs = matmul.lhs._replace(stride=matmul.depth), True
        matmul.lhs_density = 1
        return
    columns, call_lists = range(architecture.sizes[0]), builder.create_call_lists()
    for thread, rows in enumerate(builder.thread_rows):
        if thread not in builder.gather_calls:  # an ensemble's members share the gathered rows
            call_lists[thread].append(_create_gather_call(builder, thread, rows, columns))
        call_lists[thread] += create_input_layer_calls(builder, rows)
    builder.block_stages.add(call_lists, is_row_local=True)


def _plan_split_k(
    builder: ProgramBuilder, matmul: Matmul, segments: list[range], gathers_by_segment: bool
) -> None:
    """Compute a partial product for each segment of the depth, then reduce them."""
    call_lists, block_size = builder.create_call_lists(), builder.block_size
    if gathers_by_segment:
        for thread, indices in enumerate(split_range(len(segments), len(call_lists))):
            columns = range(segments[indices[0]].start, segments[indices[-1]].stop)
            gather_call = _create_gather_call(builder, thread, range(block_size), columns)
            call_lists[thread].append(gather_call)
    partial_sums = builder.arena.allocate_matrix(len(segments) * block_size, matmul.column_count)
    zero_bias = builder.allocate_zero_bias(matmul.column_count)
    for index, thread_group in enumerate(assign_thread_groups(len(segments), len(call_lists))):
        segment_matmul = replace(
            matmul,
            epilogue=ActivationEpilogue(IDENTITY),
            lhs=matmul.lhs.get_subview(0, segments[index].start),
            rhs=matmul.rhs.get_subview(segments[index].start),
            out=partial_sums.get_subview(index * block_size),
            depth=len(segments[index]),
            unfused_epilogue=None,
            auxiliary_operands={"bias": zero_bias},
        )
        parts = builder.partition_matmul(segment_matmul, len(thread_group))
        for thread, part in zip(thread_group, parts, strict=True):
            call_lists[thread] += builder.lowering.lower_tiled(segment_matmul, thread, *part)
    builder.block_stages.add(call_lists)
    # The reduction is a matmul too: a row of ones times the partial sums.
    matmul.lhs, matmul.depth, matmul.has_rhs_per_row = builder.ones, len(segments), True
    matmul.rhs = partial_sums._replace(stride=partial_sums.stride * block_size)
    builder.add_matmul_by_rows(matmul)


def _create_gather_call(
    builder: ProgramBuilder, thread: int, rows: range, columns: range
) -> KernelCall:
    out, input_dtype = builder.inputs, builder.input_dtype
    lines_per_row = (
        (len(columns) - 2) * input_dtype.itemsize + 2 * CACHE_LINE_BYTES
    ) // CACHE_LINE_BYTES
    args = {
        "first_row": rows.start,
        "row_count": len(rows),
        "width": builder.architecture.sizes[0],
        "first_column": columns.start,
        "column_count": len(columns),
        "out": out.get_address(rows.start, columns.start),
        "out_stride": out.stride,
        "lookahead": builder.lookahead,
        "lines_per_row": lines_per_row,
    }
    is_checked = builder.data_format.unchecked_dtype is None
    kernel = GatherKernel(builder.scalar_type, None if is_checked else get_scalar_type(input_dtype))
    builder.gather_calls[thread] = KernelCall(kernel, args, len(rows) * (10 + 6 * lines_per_row))
    return builder.gather_calls[thread]
