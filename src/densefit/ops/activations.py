"""Activation functions and their derivatives. `z` is the pre-activation and `a` the output."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from densefit.checks import check_choice
from densefit.ops.autodiff import trace_derivative
from densefit.ops.formula import Formula, Term
from densefit.ops.tracing import erfc, row_max, row_sum, trace

type ActivationLike = str | Callable[[Term], Term] | Activation

LEAKY_RELU_SLOPE = 0.01
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@dataclass(frozen=True)
class Activation:
    """An activation function as a pair of traced formulas."""

    name: str
    forward: Formula  # z → a
    backward: Formula  # z, a, ∂loss/∂a → ∂loss/∂z
    is_custom: bool = False


def sigmoid(z: Term) -> Term:
    return 1 / (1 + np.exp(-z))


def softplus(z: Term) -> Term:
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def softmax(z: Term) -> Term:
    exponentials = np.exp(z - row_max(z))
    return exponentials / row_sum(exponentials)


def log_softmax(z: Term) -> Term:
    shifted = z - row_max(z)
    return shifted - np.log(row_sum(np.exp(shifted)))


def _normal_cdf(z: Term) -> Term:
    return 0.5 * erfc(z * -math.sqrt(0.5))


def _normal_pdf(z: Term) -> Term:
    x = z * -math.sqrt(0.5)  # as in `_normal_cdf`, so that tracing computes exp only once
    return np.exp(-(x * x)) * (2 * math.pi) ** -0.5


# name → (z → a, (z, a) → ∂a/∂z)
_ELEMENTWISE_ACTIVATIONS: dict[str, tuple[Callable[[Term], Term], Callable[[Term, Term], Term]]] = {
    "identity": (
        lambda z: z,
        lambda z, a: 1,
    ),
    "sigmoid": (
        sigmoid,
        lambda z, a: a * (1 - a),
    ),
    "tanh": (
        np.tanh,
        lambda z, a: 1 - a * a,
    ),
    "relu": (
        lambda z: np.maximum(z, 0),
        lambda z, a: z > 0,
    ),
    "leaky_relu": (
        lambda z: np.where(z > 0, z, LEAKY_RELU_SLOPE * z),
        lambda z, a: np.where(z > 0, 1, LEAKY_RELU_SLOPE),
    ),
    "elu": (
        lambda z: np.where(z > 0, z, np.expm1(z)),
        lambda z, a: np.where(z > 0, 1, a + 1),
    ),
    "selu": (
        lambda z: SELU_SCALE * np.where(z > 0, z, SELU_ALPHA * np.expm1(z)),
        lambda z, a: np.where(z > 0, SELU_SCALE, a + SELU_SCALE * SELU_ALPHA),
    ),
    "gelu": (
        lambda z: z * _normal_cdf(z),
        lambda z, a: _normal_cdf(z) + z * _normal_pdf(z),
    ),
    "silu": (
        lambda z: z * sigmoid(z),
        lambda z, a: sigmoid(z) + a * (1 - sigmoid(z)),
    ),
    "softplus": (
        softplus,
        lambda z, a: np.where(z > 0, 1, np.exp(-abs(z))) / (1 + np.exp(-abs(z))),
    ),
    "exp": (
        np.exp,
        lambda z, a: a,
    ),
}
OUTPUT_ACTIVATIONS = (*_ELEMENTWISE_ACTIVATIONS, "logistic", "softmax")
HIDDEN_ACTIVATIONS = tuple(name for name in OUTPUT_ACTIVATIONS if name not in ("exp", "softmax"))
NON_DECREASING_ACTIVATIONS = (
    *("identity", "sigmoid", "tanh", "relu", "leaky_relu", "elu", "selu", "softplus", "exp"),
)


@cache
def _get_builtin_activation(name: str) -> Activation:
    if name == "softmax":
        backward = trace(lambda z, a, upstream: a * (upstream - row_sum(upstream * a)), 3)
        return Activation(name, trace(softmax, 1), backward)
    forward, derivative = _ELEMENTWISE_ACTIVATIONS[name]
    backward = trace(lambda z, a, upstream: upstream * derivative(z, a), 3)
    return Activation(name, trace(forward, 1), backward)


def resolve_activation(activation: ActivationLike, *, output: bool = False) -> Activation:
    """Look up a built-in activation by name, or trace and differentiate a custom function."""
    if isinstance(activation, Activation):
        return activation
    if callable(activation):
        forward = trace(activation, 1)
        backward = trace(lambda z, a, upstream: upstream * trace_derivative(forward, z), 3)
        return Activation(
            getattr(activation, "__name__", "custom"), forward, backward, is_custom=True
        )
    if output:
        name = check_choice("output", activation, OUTPUT_ACTIVATIONS)
    else:
        name = check_choice("activation", activation, HIDDEN_ACTIVATIONS)
    return _get_builtin_activation("sigmoid" if name == "logistic" else name)
