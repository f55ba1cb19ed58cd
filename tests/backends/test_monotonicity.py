"""A network with monotonic constraints keeps them at every step, on every back end."""

from dataclasses import replace

import numpy as np
import pytest
from network_cases import create_input_layers, create_random_model, train_without_shuffling
from numpy.testing import assert_allclose, assert_array_equal

from densefit import SGD, AdamW, DivergenceError
from densefit.backends.interface import Dataset
from densefit.nn.architecture import build_architecture
from densefit.nn.monotonicity import Monotonicity
from densefit.training.config import TrainingConfig

JAX = pytest.param("jax", marks=pytest.mark.jax)
DIRECTIONS, EXCLUDED_INPUT = (1, 0, -1, 0, -1, 1, 0), 3
X = np.random.default_rng(0).normal(size=(320, 7))
# The first two terms contradict the constraints.
Y = np.c_[np.sin(3 * X[:, 0]) + X[:, 4] ** 2 - X[:, 2] + X[:, 5] + X[:, 1] * X[:, 6] + X[:, 3]]
# The hidden sizes, their activation, the loss, the embedded inputs and the batch size.
CASES = {
    "input layers": ((19, 7), "elu", "squared_error", 3, 32),
    "two classes": ((40, 40), "relu", "cross_entropy", 3, 320),
    "single rows": ((6,), "tanh", "squared_error", None, 1),
    "linear": ((), "identity", "squared_error", None, 7),
}


def create_case(name):
    hidden_sizes, activation, loss, embedded_count, batch_size = CASES[name]
    outputs = (-1, 1) if loss == "cross_entropy" else (1,)
    layers = [] if embedded_count is None else create_input_layers(7, embedded_count)
    sizes = [7, *hidden_sizes, len(outputs)]
    architecture = build_architecture(sizes, activation, None, loss, "float64", layers)
    monotonicity = Monotonicity(DIRECTIONS, outputs, (EXCLUDED_INPUT,))
    targets = Y if len(outputs) == 1 else (Y[:, 0] > 1).astype(np.int32)
    config = TrainingConfig(3, batch_size, AdamW(0.02, epsilon=1e-3), l2=0.1, dropout=0.1)
    return replace(architecture, monotonicity=monotonicity), Dataset(X, targets), config


@pytest.mark.parametrize("device", ["cpu", JAX])
@pytest.mark.parametrize("case", CASES)
def test_training_keeps_the_constraints_and_matches_numpy(case, device):
    architecture, dataset, config = create_case(case)
    model, reference = (create_random_model(architecture, name) for name in (device, "numpy"))
    with pytest.raises(ValueError, match="violates the monotonic constraints"):
        architecture.check_signs("the initial parameters", model.copy_parameters())
    for own in (model, reference):
        train_without_shuffling(own, dataset, config)
    architecture.check_signs("the parameters", model.copy_parameters())
    assert_allclose(model.storage.buffer, reference.storage.buffer, rtol=0, atol=1e-9)

    rows, largest_changes = X * np.logspace(-1, 2, len(X))[:, None], []
    for index, direction in enumerate(DIRECTIONS):
        change = (model.predict(rows + 0.3 * np.eye(7)[index]) - model.predict(rows))[:, -1]
        assert (direction * change >= -1e-12).all()
        largest_changes.append(abs(change).max())
    assert largest_changes[EXCLUDED_INPUT] == 0
    assert all(largest_changes[index] > 1e-4 for index in (1, 2, 5, 6))


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_divergence_is_not_hidden_by_the_projection(device):
    architecture, dataset, config = create_case("input layers")
    model = create_random_model(architecture, device)
    initial = model.storage.buffer.copy()
    with pytest.raises(DivergenceError):
        train_without_shuffling(model, dataset, replace(config, optimizer=SGD(1e30)))
    assert_array_equal(model.storage.buffer, initial)


@pytest.mark.parametrize(
    ("activation", "output", "monotonicity", "message"),
    [
        ("silu", None, Monotonicity((1, 0), (1, 1)), "activation must be .*; got 'silu'"),
        (np.tanh, None, Monotonicity((1, 0), (1, 1)), "activation must be .*; got 'custom'"),
        ("relu", "softmax", Monotonicity((1, 0), (1, 1)), "activation must be .*; got 'softmax'"),
        ("relu", None, Monotonicity((1,), (1, 1)), r"input_directions must be 2 .*; got \(1,\)"),
        ("relu", None, Monotonicity((1, 0), (1, 2)), r"output_directions .*; got \(1, 2\)"),
        ("relu", None, Monotonicity((1, 0), (1, 1), (2,)), "an excluded input .*; got 2"),
    ],
)
def test_unsuitable_layers_are_rejected(activation, output, monotonicity, message):
    architecture = build_architecture([2, 3, 2], activation, output, "squared_error", "float32")
    with pytest.raises(ValueError, match=message):
        monotonicity.compute_signs(architecture.input_layers, architecture.dense_layers)
