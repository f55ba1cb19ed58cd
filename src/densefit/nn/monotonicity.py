"""Monotonic constraints, as a constraint on the sign of each parameter.

Every unit has a direction in the constrained inputs: it rises (1), falls (−1), or does not depend
on them (0). With a non-decreasing activation, a unit keeps its direction d if each weight from a
unit of direction e ≠ 0 is zero or has the sign d·e. Weights from independent units are free.
Having both directions in a layer lets a convex activation represent concave functions too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_choice, check_number
from densefit.nn.layers import Dense, InputLayer, Parameters
from densefit.ops.activations import NON_DECREASING_ACTIVATIONS
from densefit.ops.formula import Formula, Term
from densefit.ops.tracing import trace

FREE = np.nan  # the other signs are 1 for at least 0, −1 for at most 0, and 0 for exactly 0
_HIDDEN_DIRECTIONS = (1, -1, 0)  # repeated along each hidden layer; part of the file format
_MIN_MAGNITUDE = 1e-30


def project(values: Term, signs: Term) -> Term:
    """Zero the values that violate their signs. NaN passes through, so that divergence shows."""
    return np.where(values * signs < _MIN_MAGNITUDE, 0, values)


@cache
def get_projection_formula() -> Formula:
    return trace(project, 2)


@dataclass(frozen=True)
class Monotonicity:
    """Output j is non-decreasing in input i where the product of their directions is 1.

    It is non-increasing where that is −1. It does not depend on the `excluded_inputs`.
    """

    input_directions: tuple[int, ...]
    output_directions: tuple[int, ...]
    excluded_inputs: tuple[int, ...] = ()

    def compute_signs(
        self, input_layers: Sequence[InputLayer], dense_layers: Sequence[Dense]
    ) -> Parameters:
        """Return the signs of the constrained parameters. Raise if the layers do not suit."""
        self._check(input_layers, dense_layers)
        signs: Parameters = {}
        directions = np.array(self.input_directions)
        is_excluded = np.isin(np.arange(len(directions)), self.excluded_inputs)
        if input_layers:
            ends = np.cumsum([layer.input_width for layer in input_layers])
            for layer, own in zip(input_layers, np.split(directions, ends[:-1]), strict=True):
                signs |= _compute_input_layer_signs(layer, own != 0)
            counts = [own.output_width // own.input_width for own in input_layers]
            counts = np.repeat(counts, [own.input_width for own in input_layers]).tolist()
            directions, is_excluded = directions.repeat(counts), is_excluded.repeat(counts)
        for dense in dense_layers:
            is_last = dense is dense_layers[-1]
            units = np.resize(
                self.output_directions if is_last else _HIDDEN_DIRECTIONS, dense.output_width
            )
            matrix = np.where(directions[:, None] == 0, FREE, np.outer(directions, units))
            signs[dense.parameter_names[0]], directions = matrix, units
        signs[dense_layers[0].parameter_names[0]][is_excluded] = 0
        return signs

    def _check(self, input_layers: Sequence[InputLayer], dense_layers: Sequence[Dense]) -> None:
        *hidden, output = dense_layers
        input_width = sum(layer.input_width for layer in input_layers or dense_layers[:1])
        for name, width in (("input", input_width), ("output", output.output_width)):
            directions = getattr(self, f"{name}_directions")
            if len(directions) != width or not set(directions) <= {-1, 0, 1}:
                raise ValueError(f"{name}_directions must be {width} of -1, 0, 1; got {directions}")
        for index in self.excluded_inputs:
            check_number("an excluded input", index, 0, input_width)
        # Softmax is monotone in the difference of two logits.
        is_binary = output.activation.name == "softmax" and sorted(self.output_directions) == [
            -1,
            1,
        ]
        for layer in hidden if is_binary else dense_layers:
            name = "custom" if layer.activation.is_custom else layer.activation.name
            check_choice("a monotonic network's activation", name, NON_DECREASING_ACTIVATIONS)


def _compute_input_layer_signs(layer: InputLayer, is_constrained: Array) -> Parameters:
    if not is_constrained.any():
        return {}
    if layer.NON_NEGATIVE_IF_MONOTONIC is None:
        raise ValueError(f"a {type(layer).__name__} layer cannot take a constrained input")
    by_column, shapes = np.where(is_constrained, 1, FREE), layer.parameter_shapes
    return {
        f"{layer.name}.{name}": (np.ones(shapes[name]).T * by_column).T
        for name in layer.NON_NEGATIVE_IF_MONOTONIC
    }
