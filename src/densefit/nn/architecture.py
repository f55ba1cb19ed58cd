"""What a network computes, apart from the values of its parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from densefit.arrays import find_non_finite
from densefit.checks import check_choice, check_count
from densefit.formatting import format_list
from densefit.nn.layers import Dense, InputLayer, Parameters
from densefit.nn.monotonicity import Monotonicity, project
from densefit.ops.activations import Activation, ActivationLike, resolve_activation
from densefit.ops.formula import Formula
from densefit.ops.graph import Concat, Gather, Node
from densefit.ops.losses import Loss, LossLike, build_objective, get_default_output, resolve_loss


class InputSpan(NamedTuple):
    """An input layer, its columns of the inputs, and its columns of the first dense layer's."""

    layer: InputLayer
    inputs: slice
    outputs: slice


@dataclass(frozen=True)
class Architecture:
    """Input layers side by side, if there are any, and then dense layers in sequence."""

    dense_layers: tuple[Dense, ...]
    loss: Loss
    dtype: np.dtype[Any]
    input_layers: tuple[InputLayer, ...] = ()
    monotonicity: Monotonicity | None = None

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, and then of each dense layer's units."""
        first_layers = self.input_layers or self.dense_layers[:1]
        input_width = sum(layer.input_width for layer in first_layers)
        return input_width, *(layer.output_width for layer in self.dense_layers)

    @cached_property
    def activations(self) -> tuple[Activation, ...]:
        """One for each dense layer. The last is the output activation."""
        return tuple(layer.activation for layer in self.dense_layers)

    @cached_property
    def dense_shapes(self) -> list[tuple[int, int]]:
        """Each dense layer's (fan_in, fan_out)."""
        return [(layer.input_width, layer.output_width) for layer in self.dense_layers]

    @cached_property
    def objective(self) -> Formula:
        """z, y → error, ∂loss/∂z of the output layer."""
        return build_objective(self.activations[-1], self.loss)

    @cached_property
    def input_spans(self) -> list[InputSpan]:
        spans, inputs, outputs = [], slice(0), slice(0)
        for layer in self.input_layers:
            inputs = slice(inputs.stop, inputs.stop + layer.input_width)
            outputs = slice(outputs.stop, outputs.stop + layer.output_width)
            spans.append(InputSpan(layer, inputs, outputs))
        return spans

    @cached_property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """By qualified name."""
        return {
            name: shape
            for layer in (*self.input_layers, *self.dense_layers)
            for name, shape in zip(
                layer.parameter_names, layer.parameter_shapes.values(), strict=True
            )
        }

    @cached_property
    def weight_names(self) -> list[str]:
        """Of the dense layers' matrices, which alone bear the L2 penalty."""
        return [f"{layer.name}.weights" for layer in self.dense_layers]

    @cached_property
    def bias_names(self) -> list[str]:
        return [f"{layer.name}.biases" for layer in self.dense_layers]

    @cached_property
    def parameter_signs(self) -> Parameters:
        """Of the parameters that `monotonicity` constrains. Each update is projected onto them."""
        if self.monotonicity is None:
            return {}
        signs = self.monotonicity.compute_signs(self.input_layers, self.dense_layers)
        return {name: array.astype(self.dtype) for name, array in signs.items()}

    @property
    def weight_count(self) -> int:
        return sum(fan_in * fan_out for fan_in, fan_out in self.dense_shapes)

    @property
    def input_unit_count(self) -> int:
        return sum(layer.unit_count for layer in self.input_layers)

    def check_parameters(self, description: str, parameters: Parameters) -> None:
        """Raise ValueError unless they are finite, with the expected names, shapes and dtype."""
        self.check_shapes(description, parameters)
        for name, array in parameters.items():
            if (index := find_non_finite(array)) is not None:
                raise ValueError(f"{description} must be finite; got {array[index]} in {name}")

    def check_signs(self, description: str, parameters: Parameters) -> None:
        """Raise ValueError if the parameters violate `monotonicity`."""
        for name, signs in self.parameter_signs.items():
            if (project(parameters[name], signs) != parameters[name]).any():
                raise ValueError(f"{name} in {description} violates the monotonic constraints")

    def check_shapes(self, description: str, parameters: Parameters) -> None:
        """Raise ValueError unless the parameters have the expected names, shapes and dtype."""
        if mismatched := sorted(parameters.keys() ^ self.parameter_shapes.keys()):
            raise ValueError(
                f"{description} must have the names of the layers' parameters; "
                f"they differ in {format_list(mismatched)}"
            )
        for name, shape in self.parameter_shapes.items():
            array = parameters[name]
            if array.shape != shape or array.dtype != self.dtype:
                raise ValueError(
                    f"{name} in {description} must be {self.dtype} with shape {shape}; "
                    f"got {array.dtype} with shape {array.shape}"
                )

    def build_graph(self, x: Node, parameters: Parameters) -> Node:
        """Return the network's outputs, for an export."""
        if self.input_layers:
            columns = np.arange(x.width)
            parts = [
                layer.build_graph(Gather(x, columns[inputs]), *layer.select_parameters(parameters))
                for layer, inputs, _ in self.input_spans
            ]
            x = Concat(np.float32, *parts)
        for dense in self.dense_layers:
            x = dense.build_graph(x, *dense.select_parameters(parameters))
        return x


def build_architecture(
    sizes: Iterable[int],
    activation: ActivationLike | Sequence[ActivationLike],
    output: ActivationLike | None,
    loss: LossLike,
    dtype: DTypeLike,
    input_layers: Sequence[InputLayer] = (),
) -> Architecture:
    """Check and resolve the arguments of `Network`. Any `input_layers` share the inputs."""
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must be a list such as [4, 16, 3]; got {sizes!r}")
    widths = [check_count("each layer's size", size) for size in sizes]
    if len(widths) < 2:
        raise ValueError(f"sizes must list at least the inputs and the outputs; got {widths}")
    hidden_activations = _resolve_hidden_activations(activation, len(widths) - 2)
    loss = resolve_loss(loss)
    output = get_default_output(loss, widths[-1]) if output is None else output
    output_activation = resolve_activation(output, output=True)
    if output_activation.name == "softmax" and widths[-1] == 1:
        raise ValueError(
            'softmax needs at least 2 outputs; got 1, where it is always 1. Use output="sigmoid"'
        )
    build_objective(output_activation, loss)  # raises for an incompatible pair
    float_type = np.dtype(check_choice("dtype", np.dtype(dtype).name, ("float32", "float64")))
    if input_layers:
        _check_input_layers(input_layers, widths[0])
        widths[0] = sum(layer.output_width for layer in input_layers)
    activations = (*hidden_activations, output_activation)
    dense_layers = tuple(
        Dense(f"dense{index}", fan_in, fan_out, activations[index])
        for index, (fan_in, fan_out) in enumerate(pairwise(widths))
    )
    return Architecture(dense_layers, loss, float_type, tuple(input_layers))


def _resolve_hidden_activations(
    activation: ActivationLike | Sequence[ActivationLike], layer_count: int
) -> list[Activation]:
    if isinstance(activation, str) or not isinstance(activation, Sequence):
        return [resolve_activation(activation)] * layer_count
    if len(activation) != layer_count:
        raise ValueError(
            f"activation must have an entry for each of the {layer_count} hidden layers; "
            f"got {len(activation)}"
        )
    return [resolve_activation(entry) for entry in activation]


def _check_input_layers(layers: Sequence[InputLayer], input_width: int) -> None:
    if (total := sum(layer.input_width for layer in layers)) != input_width:
        raise ValueError(f"the input layers must take all {input_width} inputs; got {total}")
    names = [layer.name for layer in layers]
    if len(set(names)) < len(names) or any(name.startswith("dense") for name in names):
        raise ValueError(f"each layer must have a distinct name; got {format_list(names)}")
