"""Every intermediate value of one row's forward and backward pass."""

from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.nn.reference import ReferenceModel
from densefit.pickling import PickledAsCall

_MAX_PRINTED_UNITS = 12


@dataclass(frozen=True)
class Trace(PickledAsCall):
    """The result of `Network.backpropagate`. It prints as a table for each layer.

    Attributes:
        weighted_inputs: z of each layer of weights.
        activations: The input row, and then a of each layer.
        deltas: ∂error/∂z of each layer.
        weight_gradients: ∂error/∂weights of each layer, with shape (fan_in, fan_out).
        bias_gradients: ∂error/∂biases of each layer.
        targets: The target row.
        errors: Each output's error.
        total_error: Their sum.
    """

    weighted_inputs: list[Array]
    activations: list[Array]
    deltas: list[Array]
    weight_gradients: list[Array]
    bias_gradients: list[Array]
    targets: Array
    errors: Array
    total_error: float

    def __str__(self) -> str:
        layers = range(1, len(self.activations))
        sections = [_format_table("Input", {"activation a": self.activations[0]})]
        for layer in layers:
            columns = {"weighted input z": self.weighted_inputs[layer - 1]}
            columns["activation a"] = self.activations[layer]
            if layer == layers[-1]:
                columns |= {"target": self.targets, "error": self.errors}
            sections.append(
                _format_table(f"Forward, layer {layer}: z = a·W + b, a = f(z)", columns)
            )
        sections.append(f"Total error E = {self.total_error:.6g}")
        sections += map(self._format_backward_pass, reversed(layers))
        return "\n\n".join(sections)

    def _format_backward_pass(self, layer: int) -> str:
        gradients = self.weight_gradients[layer - 1]
        columns = {"delta = dE/db": self.deltas[layer - 1]}
        for unit, row in enumerate(gradients[:_MAX_PRINTED_UNITS]):
            columns[f"dE/dw from {unit}"] = row
        title = f"Backward, layer {layer}: delta = dE/dz, dE/dw = delta × the a that feeds w"
        text = _format_table(title, columns)
        if (omitted_count := len(gradients) - _MAX_PRINTED_UNITS) > 0:
            text += f"\n  ... and weights from {omitted_count} more units"
        return text


def _format_table(title: str, columns: dict[str, Array]) -> str:
    unit_count = len(next(iter(columns.values())))
    rows = [["unit", *columns]]
    for unit in range(min(unit_count, _MAX_PRINTED_UNITS)):
        rows.append([str(unit), *(f"{values[unit]:.6g}" for values in columns.values())])
    widths = [max(map(len, cells)) + 2 for cells in zip(*rows, strict=True)]
    lines = [title, *("".join(map(str.rjust, row, widths, strict=True)) for row in rows)]
    if unit_count > _MAX_PRINTED_UNITS:
        lines.append(f"  ... and {unit_count - _MAX_PRINTED_UNITS} more units")
    return "\n".join(lines)


def trace_row(architecture: Architecture, parameters: Parameters, x: Array, y: Array) -> Trace:
    """`x` and `y` each have one row."""
    reference = ReferenceModel(architecture)
    forward = reference.forward(parameters, x)
    errors, output_delta = reference.compute_errors(forward, y)
    deltas = reference.compute_deltas(parameters, forward, output_delta)
    gradients = reference.compute_dense_gradients(forward, deltas)
    return Trace(
        weighted_inputs=[np.array(z[0]) for z in forward.weighted_inputs],
        activations=[np.array(a[0]) for a in forward.activations],
        deltas=[np.array(delta[0]) for delta in deltas],
        weight_gradients=[gradients[name] for name in architecture.weight_names],
        bias_gradients=[gradients[name] for name in architecture.bias_names],
        targets=np.array(y[0]),
        errors=np.array(errors[0]),
        total_error=float(errors.sum()),
    )
