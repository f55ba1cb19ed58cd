"""A learned embedding of one numeric feature: tanh step functions, then a linear projection.

The formulas describe one step function. Each output of the embedding is a sum over all of them.
"""

from functools import cache

import numpy as np

from densefit.ops.formula import Formula, Term
from densefit.ops.tracing import trace

STEP_COUNT, OUTPUT_COUNT = 16, 4
# For each step function: center, sharpness, shift and gain, then one weight for each output.
PARAMETER_COUNT = 4 + OUTPUT_COUNT


def _compute_outputs(
    x: Term, center: Term, sharpness: Term, shift: Term, gain: Term, *weights: Term
) -> Term:
    scaled = gain * np.tanh(sharpness * (x - center) + shift)
    return tuple(scaled * weight for weight in weights)


def _compute_gradients(
    x: Term, center: Term, sharpness: Term, shift: Term, gain: Term, *weights_and_deltas: Term
) -> Term:
    weights, deltas = weights_and_deltas[:OUTPUT_COUNT], weights_and_deltas[OUTPUT_COUNT:]
    activation = np.tanh(sharpness * (x - center) + shift)
    terms = [weight * delta for weight, delta in zip(weights, deltas, strict=True)]
    scaled_gradient = sum(terms[1:], terms[0])
    shift_gradient = scaled_gradient * gain * (1 - activation * activation)
    return (
        -shift_gradient * sharpness,
        shift_gradient * (x - center),
        shift_gradient,
        scaled_gradient * activation,
        *(gain * activation * delta for delta in deltas),
    )


@cache
def get_forward_formula() -> Formula:
    """Return the formula x, *parameters → one step function's contribution to each output."""
    return trace(_compute_outputs, 1 + PARAMETER_COUNT)


@cache
def get_gradient_formula() -> Formula:
    """Return the formula x, *parameters, *output deltas → the gradient of each parameter."""
    return trace(_compute_gradients, 1 + PARAMETER_COUNT + OUTPUT_COUNT)
