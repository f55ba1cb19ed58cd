"""Weight and bias initializers. All sample from zero-mean normal distributions."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from densefit.arrays import Array
from densefit.checks import check_choice
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.ops.activations import Activation

# fan_in, fan_out → the variances of a layer's weights and biases
INITIALIZERS: dict[str, Callable[[int, int], tuple[float, float]]] = {
    "gaussian": lambda fan_in, fan_out: (1 / fan_in, 1),
    "glorot": lambda fan_in, fan_out: (2 / (fan_in + fan_out), 0),
    "he": lambda fan_in, fan_out: (2 / fan_in, 0),
}

_RECTIFIERS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")
_RECTIFIER_BIAS = 0.1  # starts more units active, which a small network cannot spare
_DRAW_BLOCK_SIZE = 1 << 20  # so that the float64 draws of a large layer need little memory


def get_default_initializer(activation: Activation) -> str:
    """Return "he" for ReLU-like activations, and "glorot" otherwise."""
    return "he" if activation.name in _RECTIFIERS else "glorot"


def fill_random(array: Array, draw: Callable[[tuple[int, ...]], ArrayLike]) -> None:
    """Fill `array` with `draw(shape)`, a block of rows at a time."""
    for block in np.array_split(array, array.size // _DRAW_BLOCK_SIZE + 1):
        block[...] = draw(block.shape)


def initialize_parameters(
    architecture: Architecture,
    parameters: Parameters,
    init: str | None,
    random: np.random.Generator,
) -> None:
    """Draw the dense layers' parameters in place. Both dtypes get the same numbers."""
    for layer in architecture.dense_layers:
        weights, biases = layer.select_parameters(parameters)
        name = get_default_initializer(layer.activation) if init is None else init
        variances = INITIALIZERS[check_choice("init", name, INITIALIZERS)](*weights.shape)
        for array, variance in zip((weights, biases), variances, strict=True):
            fill_random(array, partial(random.normal, 0, variance**0.5))
        if init is None and name == "he":
            biases += _RECTIFIER_BIAS
