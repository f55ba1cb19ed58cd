"""Planning of the parameter gradients, which are either stored or fused with the update."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.kernels.epilogues import AccumulateEpilogue, UpdateEpilogue
from densefit.backends.cpu.kernels.sparse import SparseGradientKernel
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.input_layers import create_input_layer_calls
from densefit.backends.cpu.planning.lowering import choose_rows_per_group
from densefit.backends.cpu.planning.matmul import Matmul
from densefit.backends.cpu.planning.memory import get_slot_view
from densefit.backends.cpu.planning.partition import split_range
from densefit.backends.cpu.runtime.program import KernelCall
from densefit.backends.interface import StepConfig

_MIN_PARALLEL_CYCLES = 600  # a smaller gradient runs on one thread


class _Parameter(NamedTuple):
    name: str
    layer: int  # the index of a dense layer
    is_weight: bool = False
    # Sparse and input-layer gradients are not matmuls, and are always stored.
    has_dedicated_kernel: bool = False


def plan_gradients(
    builder: ProgramBuilder, overwrites: bool = False, includes_matmuls: bool = True
) -> None:
    """Add each shard's gradient to its row of `builder.gradients`.

    Args:
        builder: A builder whose deltas are already planned.
        overwrites: Whether matmul gradients replace the stored values instead of adding to them.
        includes_matmuls: If False, only the gradients with dedicated kernels are computed.
    """
    call_lists = _create_sparse_gradient_calls(builder)
    shards = zip(builder.shards, builder.get_gradients(), builder.thread_groups, strict=True)
    epilogue = AccumulateEpilogue(overwrites)
    for rows, buffer, thread_group in shards:
        call_lists[thread_group[0]] += create_input_layer_calls(builder, rows, buffer)
        matmuls = [
            replace(_create_gradient_matmul(builder, parameter, buffer, rows), epilogue=epilogue)
            for parameter in _list_parameters(builder)
            if includes_matmuls and not parameter.has_dedicated_kernel
        ]
        _distribute_matmuls(builder, matmuls, call_lists, thread_group)
    is_row_local = builder.shape.thread_count <= len(builder.shards)
    builder.block_stages.add(call_lists, is_row_local)


def plan_update(builder: ProgramBuilder, step_config: StepConfig, is_long_block: bool) -> None:
    """Update every parameter. Where possible, the update is the gradient matmul's epilogue."""
    # The update cannot be interrupted, so a long gradient is computed and stored before it.
    stores_gradients = is_long_block or not builder.is_single_block or len(builder.shards) > 1
    parameters = _list_parameters(builder)
    if stores_gradients or any(parameter.has_dedicated_kernel for parameter in parameters):
        plan_gradients(builder, builder.is_single_block, includes_matmuls=stores_gradients)
    matmuls = [
        _create_update_matmul(builder, step_config, parameter, stores_gradients)
        for parameter in parameters
    ]
    call_lists = builder.create_call_lists()
    _distribute_matmuls(builder, matmuls, call_lists, range(len(call_lists)))
    builder.update_stages.add(call_lists)


def _list_parameters(builder: ProgramBuilder) -> list[_Parameter]:
    architecture = builder.architecture
    input_names = (name for layer in architecture.input_layers for name in layer.parameter_names)
    return [
        *(
            _Parameter(
                name, layer, is_weight=True, has_dedicated_kernel=builder.has_sparse_input(layer)
            )
            for layer, name in enumerate(architecture.weight_names)
        ),
        *(_Parameter(name, layer) for layer, name in enumerate(architecture.bias_names)),
        *(_Parameter(name, 0, has_dedicated_kernel=True) for name in input_names),
    ]


def _create_gradient_matmul(
    builder: ProgramBuilder, parameter: _Parameter, buffer: Array, rows: range
) -> Matmul:
    """Return the matmul that adds a weight or bias gradient over block `rows` to `buffer`."""
    slot, layer = builder.layout.slots[parameter.name], parameter.layer
    inputs = builder.activations[layer] if parameter.is_weight else builder.ones
    deltas = builder.deltas[layer]
    lhs, rhs = (deltas, inputs) if slot.is_transposed else (inputs, deltas)
    return Matmul(
        AccumulateEpilogue(),
        lhs=lhs.get_subview(rows.start),
        rhs=rhs.get_subview(rows.start),
        out=get_slot_view(buffer, slot),
        row_count=slot.row_count,
        column_count=slot.column_count,
        depth=len(rows),
        lhs_density=builder.estimate_density(layer + slot.is_transposed)
        if parameter.is_weight
        else 1,
        layer=layer,
        depth_offset=rows.start,
    )


def _create_update_matmul(
    builder: ProgramBuilder, step_config: StepConfig, parameter: _Parameter, stores_gradients: bool
) -> Matmul:
    slot, storage = builder.layout.slots[parameter.name], builder.storage
    formula, group = step_config.get_update(parameter.name, parameter.is_weight)
    matmul = _create_gradient_matmul(builder, parameter, storage.buffer, range(builder.block_size))
    has_dedicated_kernel = parameter.has_dedicated_kernel
    shard_count = len(builder.shards) if stores_gradients or has_dedicated_kernel else 0
    matmul.epilogue = UpdateEpilogue(
        formula,
        has_l2_penalty=step_config.has_l2 and parameter.is_weight,
        shard_count=shard_count,
        clears_gradients=has_dedicated_kernel or not builder.is_single_block,
        has_multipliers=group is not None,
        has_signs=parameter.name in builder.architecture.parameter_signs,
    )
    if matmul.epilogue.has_signs:
        matmul.auxiliary_operands["signs"] = get_slot_view(builder.signs, slot)
    for name, moment in zip(
        ("first_moment", "second_moment"), storage.moment_buffers, strict=False
    ):
        matmul.auxiliary_operands[name] = get_slot_view(moment, slot)
    if shard_count:
        matmul.auxiliary_operands["gradients"] = get_slot_view(builder.get_gradients(), slot)
        matmul.depth, matmul.constant_args["shard_stride"] = 0, builder.layout.size
    if group is not None:
        multipliers = builder.arena.allocate(2)
        multipliers[:] = group.rate_factor, group.decay_factor
        matmul.constant_args["multipliers"] = multipliers.ctypes.data
    return matmul


def _create_sparse_gradient_calls(builder: ProgramBuilder) -> list[list[KernelCall]]:
    """Return each thread's call list, split by features. They are empty for dense inputs."""
    data_format = builder.data_format
    if not data_format.sparse_index_type:
        return builder.create_call_lists()
    slot, (fan_in, fan_out) = builder.layout.weights[0], builder.architecture.dense_shapes[0]
    index_type = data_format.sparse_index_type
    kernel = SparseGradientKernel(builder.scalar_type, index_type, slot.is_transposed)
    args = {
        "row_count": builder.block_size,
        "column_count": fan_out,
        "deltas": builder.deltas[0].address,
        "delta_stride": builder.deltas[0].stride,
        "out": get_slot_view(builder.get_gradients(), slot).address,
        "out_stride": slot.stride,
    }
    non_zero_count = builder.block_size * data_format.non_zeros_per_row
    cycles = non_zero_count * (20 + 4 * builder.lowering.count_vectors(fan_out))
    return [
        [KernelCall(kernel, args | {"begin_feature": part.start, "end_feature": part.stop}, cycles)]
        for part in split_range(fan_in, builder.shape.thread_count)
    ]


def _distribute_matmuls(
    builder: ProgramBuilder,
    matmuls: list[Matmul],
    call_lists: list[list[KernelCall]],
    thread_group: range,
) -> None:
    """Append whole row groups of `matmuls` to the group's `call_lists`, balancing the load."""
    lowering = builder.lowering
    for matmul in sorted(matmuls, key=lambda matmul: matmul.row_count * matmul.column_count):
        thread_cycles = [sum(call.cycles for call in call_lists[thread]) for thread in thread_group]
        split_points = _choose_split_points(builder, matmul, thread_cycles)
        row_count = matmul.row_count
        for band in lowering.split_into_bands(matmul, row_count, range(matmul.column_count)):
            rows_per_group, start = choose_rows_per_group(matmul, band), 0
            group_count = -(-row_count // rows_per_group)
            for thread, split_point in zip(thread_group, split_points, strict=True):
                stop = min(row_count, round(split_point * group_count) * rows_per_group)
                call_lists[thread] += lowering.lower_band(matmul, thread, range(start, stop), band)
                start = stop


def _choose_split_points(
    builder: ProgramBuilder, matmul: Matmul, thread_cycles: list[float]
) -> list[float]:
    """Return the fraction of the rows at which each thread's part ends, given its prior load."""
    thread_count = len(thread_cycles)
    if thread_count == 1:
        return [1.0]
    vector_count = matmul.row_count * builder.lowering.count_vectors(matmul.column_count)
    cycles = vector_count * (matmul.depth + 8) / 2
    if matmul.row_count > 1 and builder.choose_segments(matmul.layer):
        proportions = np.ones(thread_count)
    elif cycles < _MIN_PARALLEL_CYCLES or matmul.row_count == 1:
        proportions = np.eye(thread_count)[np.argmin(thread_cycles)]
    else:
        balanced_cycles = (sum(thread_cycles) + cycles) / thread_count
        proportions = np.maximum(0, balanced_cycles - np.array(thread_cycles))
    return list(np.cumsum(proportions) / proportions.sum())
