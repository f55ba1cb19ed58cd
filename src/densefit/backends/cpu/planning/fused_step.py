"""Planning of a small training step as one call of `FusedStepKernel`."""

from itertools import accumulate

from densefit.backends.cpu.kernels.epilogues import UpdateEpilogue
from densefit.backends.cpu.kernels.fused_step import FusedLayer, FusedParameter, FusedStepKernel
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.forward import create_activation_epilogue
from densefit.backends.cpu.planning.outputs import allocate_scratch, create_loss_kernel
from densefit.backends.cpu.runtime.program import KernelCall
from densefit.backends.interface import StepConfig
from densefit.backends.storage import Slot, get_padded_width


def plan_fused_step(builder: ProgramBuilder, step_config: StepConfig, cycles: float) -> None:
    """Plan the whole step, which takes about `cycles`, on one thread."""
    architecture, storage, batch_size = builder.architecture, builder.storage, builder.block_size
    # The workspace holds the activations, then the deltas, then each group's two multipliers.
    widths = [*architecture.sizes, *architecture.sizes[1:]]
    strides = [get_padded_width(width, architecture.dtype) for width in widths]
    *offsets, end = accumulate((batch_size * stride for stride in strides), initial=0)
    slots = [
        Slot(offset, batch_size, width, stride)
        for offset, width, stride in zip(offsets, widths, strides, strict=True)
    ]
    groups = step_config.parameter_groups
    workspace = builder.arena.allocate(end + 2 * len(groups))
    workspace[end:] = [x for group in groups for x in (group.rate_factor, group.decay_factor)]

    def create_parameter(name: str, is_weight: bool) -> FusedParameter:
        formula, group = step_config.get_update(name, is_weight)
        has_l2_penalty = step_config.has_l2 and is_weight
        update = UpdateEpilogue(formula, has_l2_penalty, has_multipliers=group is not None)
        offset = end + 2 * groups.index(group) if group else 0
        return FusedParameter(builder.layout.slots[name], update, offset)

    layers = tuple(
        FusedLayer(
            create_parameter(architecture.weight_names[layer], is_weight=True),
            create_parameter(architecture.bias_names[layer], is_weight=False),
            create_activation_epilogue(builder, layer, True, step_config.has_dropout),
            inputs=slots[layer],
            outputs=slots[layer + 1],
            deltas=slots[builder.layer_count + layer + 1],
        )
        for layer in range(builder.layer_count)
    )
    loss_kernel = create_loss_kernel(builder)
    builder.arena.allocate_loss_sums(1)  # the L2 penalty
    buffers = storage.buffer, *storage.moment_buffers
    args = {
        name: buffer.ctypes.data
        for name, buffer in zip(
            ("parameters", "first_moment", "second_moment"), buffers, strict=False
        )
    }
    args |= {"workspace": workspace.ctypes.data, "loss_sums": builder.row_losses.ctypes.data}
    args["scratch"] = allocate_scratch(builder, loss_kernel)
    kernel = FusedStepKernel(builder.scalar_type, batch_size, layers, loss_kernel)
    builder.update_stages.add([[KernelCall(kernel, args, cycles)]])
