"""Kernel calls for the input layers."""

from densefit.arrays import Array
from densefit.backends.cpu.kernels.input_layers import INPUT_LAYER_KERNELS
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.memory import get_slot_view
from densefit.backends.cpu.runtime.program import KernelCall

_UNIT_CYCLES = 20  # for a vector of nonlinear units


def create_input_layer_calls(
    builder: ProgramBuilder, rows: range, gradients: Array | None = None
) -> list[KernelCall]:
    """Return the forward pass over `rows` or, given `gradients`, the calls that add to them."""
    outputs = builder.activations[0] if gradients is None else builder.deltas.get(-1)
    lowering, calls = builder.lowering, []
    for layer, input_columns, output_columns in builder.architecture.input_spans:
        assert outputs is not None
        first, *others = layer.select_parameters(builder.layout.slots)
        args = {
            "first_row": rows.start,
            "row_count": len(rows),
            "input_width": layer.input_width,
            "inputs": builder.inputs.get_address(rows.start, input_columns.start),
            "input_stride": builder.inputs.stride,
            "outputs": outputs.get_address(rows.start, output_columns.start),
            "output_stride": outputs.stride,
            "parameters": builder.get_parameter_view(first).address,
            "parameter_stride": others[0].offset - first.offset if others else 0,
        }
        if gradients is not None:
            args["gradients"] = get_slot_view(gradients, first).address
        kernel = INPUT_LAYER_KERNELS[type(layer)](builder.scalar_type, gradients is not None)
        unit_cycles = _UNIT_CYCLES * layer.unit_count / lowering.lane_count
        row_cycles = unit_cycles or lowering.count_vectors(layer.input_width)
        calls.append(KernelCall(kernel, args, len(rows) * row_cycles))
    return calls
