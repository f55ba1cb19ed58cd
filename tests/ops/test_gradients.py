"""Gradients of the CPU and NumPy backends against central finite differences of the loss."""

import numpy as np
import pytest
from network_cases import check_gradient, create_input_layers, create_random_model

from densefit import Network, huber, quantile
from densefit.backends.interface import Dataset
from densefit.data.arrays import as_dataset
from densefit.nn.architecture import build_architecture
from densefit.ops.activations import HIDDEN_ACTIVATIONS


def mish(z):
    return z * np.tanh(np.logaddexp(z, 0))


def all_primitives(z):
    smooth = np.sin(z) * np.cos(z) / (2 + z**2) + np.sqrt(1 + np.square(z)) - np.log(2 + np.cosh(z))
    branches = np.where((z > 0) & (z <= 1), abs(z) ** 1.5, -z) * (z < 2)
    piecewise = np.clip(z, -0.3, 0.4) + branches
    return smooth + piecewise + np.maximum(0, z) + np.minimum(z, np.sinh(z) / 2) + 2.0**z / 8


def log_cosh(output, target):
    return np.log(np.cosh(output - target))


CASES = [
    *((activation, "identity", "squared_error") for activation in HIDDEN_ACTIVATIONS),
    *((mish, mish, log_cosh), (all_primitives, "softmax", log_cosh)),
    *(("tanh", "sigmoid", "cross_entropy"), ("tanh", "softmax", "cross_entropy")),
    *(("tanh", "exp", "poisson"), ("tanh", "softplus", "poisson"), ("tanh", "exp", "huber")),
    *(("tanh", "identity", loss) for loss in ("absolute_error", huber(0.3), quantile(0.8))),
]


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize(("activation", "output", "loss"), CASES)
def test_gradient_matches_finite_differences(activation, output, loss, device):
    network = Network([3, 6, 3], activation, output, loss, "gaussian", 0, "float64", device=device)
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(5, 3)), rng.dirichlet(np.ones(3), 5)
    Y[0] = [0, 1, 0]
    dataset = as_dataset(network.model.architecture, X, Y, rng.random(5))
    check_gradient(network.model.backend, dataset)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_embedding_gradient_matches_finite_differences(device):
    layers, rng = create_input_layers(5, 2), np.random.default_rng(1)
    architecture = build_architecture([5, 6, 2], "tanh", None, "squared_error", "float64", layers)
    model = create_random_model(architecture, device, scale=0.5)
    check_gradient(model.backend, Dataset(rng.normal(size=(4, 5)), rng.normal(size=(4, 2))))


@pytest.mark.parametrize("function", [mish, all_primitives])
def test_custom_activation_matches_numpy(function):
    network = Network([1, 1], output=function, dtype="float64")
    network.weights, network.biases = [[[1.0]]], [[0.0]]
    z = np.linspace(-4, 4, 161)[:, None]
    np.testing.assert_allclose(network.predict(z), function(z), atol=1e-13)


def test_derivative_is_zero_where_intermediate_overflows():
    network = Network([1, 1], output=lambda z: np.tanh(np.exp(z)))
    network.weights = [[[1.0]]]
    assert network.input_gradient([500.0]).tolist() == [[0]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: z if z > 0 else 0, "np.where"),
        (lambda z: float(z), "np.exp"),
        (lambda z: np.arctan(z), "np.arctan"),
        (lambda z: z / np.sum(z), "np.sum"),
        (lambda z: z * np.ones(3), "must be scalars"),
    ],
)
def test_untraceable_function_raises_type_error(function, message):
    with pytest.raises(TypeError, match=message):
        Network([2, 3, 1], function)
