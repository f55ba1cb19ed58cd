"""Backpropagation as plain array code: the NumPy and JAX back ends, and the CPU one's reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from densefit.nn.architecture import Architecture
from densefit.ops import dropout
from densefit.ops.array_math import ArrayMath
from densefit.ops.formula import Term

type NamedTerms = dict[str, Term]


class ForwardPass(NamedTuple):
    weighted_inputs: list[Term]
    activations: list[Term]  # starting with the first dense layer's inputs
    derivatives: list[Term]  # of the hidden layers' activations, times their dropout masks


class ReferenceModel:
    """Pure functions of named parameters."""

    def __init__(self, architecture: Architecture, math: ArrayMath | None = None) -> None:
        self.architecture, self.math = architecture, math or ArrayMath(architecture.dtype)
        self._xp = self.math.xp

    def forward(self, parameters: NamedTerms, x: Term, masks: Sequence[Term] = ()) -> ForwardPass:
        """`masks` multiply the hidden activations."""
        layers = self.architecture.dense_layers
        result = ForwardPass([], [self._apply_input_layers(parameters, x)], [])
        for index, layer in enumerate(layers):
            weights, biases = layer.select_parameters(parameters)
            z = result.activations[-1] @ weights + biases
            (a,) = self.math.evaluate(layer.activation.forward, z)
            if index < len(layers) - 1:
                mask = masks[index] if masks else self.architecture.dtype.type(1)
                result.derivatives.extend(self.math.evaluate(layer.activation.backward, z, a, mask))
                a = a * mask
            result.weighted_inputs.append(z)
            result.activations.append(a)
        return result

    def compute_errors(self, forward: ForwardPass, y: Term) -> list[Term]:
        """Return each output's error, and the output delta. `y` may hold class indices."""
        if y.ndim == 1:
            class_indices = self._xp.arange(self.architecture.sizes[-1])
            y = (y[:, None] == class_indices).astype(self.architecture.dtype)
        return self.math.evaluate(self.architecture.objective, forward.weighted_inputs[-1], y)

    def compute_deltas(
        self, parameters: NamedTerms, forward: ForwardPass, output_delta: Term
    ) -> list[Term]:
        """Return the loss's derivative by each dense layer's weighted inputs."""
        deltas = [output_delta]
        for name, derivative in zip(
            self.architecture.weight_names[:0:-1], reversed(forward.derivatives), strict=True
        ):
            deltas.insert(0, (deltas[0] @ parameters[name].T) * derivative)
        return deltas

    def compute_dense_gradients(self, forward: ForwardPass, deltas: Sequence[Term]) -> NamedTerms:
        gradients: NamedTerms = {}
        for layer, a, delta in zip(
            self.architecture.dense_layers, forward.activations[:-1], deltas, strict=True
        ):
            gradients.update(zip(layer.parameter_names, (a.T @ delta, delta.sum(0)), strict=True))
        return gradients

    def backpropagate(
        self, parameters: NamedTerms, x: Term, y: Term, weights: Term, masks: Sequence[Term] = ()
    ) -> tuple[Term, NamedTerms]:
        """Return the weighted sum of the rows' losses, and its gradient."""
        forward = self.forward(parameters, x, masks)
        errors, delta = (
            self.weight_rows(terms, weights) for terms in self.compute_errors(forward, y)
        )
        deltas = self.compute_deltas(parameters, forward, delta)
        gradients = self._compute_input_layer_gradients(parameters, x, deltas[0])
        return errors.sum(), gradients | self.compute_dense_gradients(forward, deltas)

    def weight_rows(self, terms: Term, weights: Term) -> Term:
        """A row of weight zero gives zeros, even where its terms have overflowed."""
        return self._xp.where(weights[:, None] > 0, terms, 0) * weights[:, None]

    def draw_masks(self, row_count: int, rate: Term, seed: Term, step: Term) -> list[Term]:
        """Return the factor that dropout gives each hidden unit."""
        xp, masks = self._xp, []
        for index, width in enumerate(self.architecture.sizes[1:-1]):
            counters = (xp.asarray(value, np.uint32).reshape(1) for value in (seed, step, index))
            positions = xp.arange(row_count * width, dtype=np.uint32).reshape(row_count, width)
            draws = dropout.draw_integer(dropout.compute_layer_key(*counters), positions)
            masks.append((draws.astype(rate.dtype) >= rate * dropout.DRAW_RANGE) / (1 - rate))
        return masks

    def compute_input_gradient(self, parameters: NamedTerms, x: Term) -> Term:
        """Return ∂output/∂input of the dense layers, with shape (rows, outputs, inputs)."""
        forward = self.forward(parameters, x)
        z, a = forward.weighted_inputs[-1], forward.activations[-1]
        unit_vectors = self._xp.eye(z.shape[1], dtype=z.dtype)[:, None, :]
        (delta,) = self.math.evaluate(
            self.architecture.activations[-1].backward, z, a, unit_vectors
        )
        first_delta = self.compute_deltas(parameters, forward, delta)[0]
        return (first_delta @ parameters[self.architecture.weight_names[0]].T).swapaxes(0, 1)

    def _apply_input_layers(self, parameters: NamedTerms, x: Term) -> Term:
        outputs = [
            layer.forward(self.math, x[:, inputs], *layer.select_parameters(parameters))
            for layer, inputs, _ in self.architecture.input_spans
        ]
        return self._xp.concatenate(outputs, axis=1) if outputs else x

    def _compute_input_layer_gradients(
        self, parameters: NamedTerms, x: Term, first_delta: Term
    ) -> NamedTerms:
        gradients: NamedTerms = {}
        if self.architecture.input_layers:
            delta = first_delta @ parameters[self.architecture.weight_names[0]].T
            for layer, inputs, outputs in self.architecture.input_spans:
                own = layer.select_parameters(parameters)
                terms = layer.backward(self.math, x[:, inputs], delta[:, outputs], *own)
                gradients.update(zip(layer.parameter_names, terms, strict=True))
        return gradients
