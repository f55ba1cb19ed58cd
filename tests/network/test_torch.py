"""Conversion to and from PyTorch, which the benchmark extra installs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from densefit import Network
from densefit.ops.activations import HIDDEN_ACTIVATIONS

torch = pytest.importorskip("torch")
nn = torch.nn

X = np.random.default_rng(0).normal(size=(20, 3))


@pytest.mark.parametrize("activation", HIDDEN_ACTIVATIONS)
def test_round_trip_matches_torch(activation):
    network = Network([3, 5, 4], activation, "softmax", "cross_entropy", "gaussian", 0, "float64")
    random_state = torch.get_rng_state()
    sequential = network.to_torch()
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_allclose(sequential(torch.tensor(X)).detach(), network.predict(X), rtol=1e-10)
    restored = Network.from_torch(sequential)
    assert repr(restored) == repr(network)
    sequential[0].weight.data.zero_()
    assert_equal((restored.weights, restored.biases), (network.weights, network.biases))
    assert network.weights[0].any()


def test_nested_layers_dropout_and_missing_bias_match_torch():
    block = nn.Sequential(nn.Linear(3, 6, bias=False), nn.Dropout(0.5), nn.ReLU())
    sequential = nn.Sequential(block, nn.Linear(6, 6), nn.Identity(), nn.Linear(6, 2)).eval()
    logits = sequential(torch.tensor(X, dtype=torch.float32)).detach()
    assert_allclose(Network.from_torch(sequential).predict(X), logits, atol=1e-6)
    classifier = Network.from_torch(sequential, "cross_entropy", device="numpy")
    assert_allclose(classifier.predict(X), logits.softmax(1), atol=1e-6)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (
            [nn.Linear(3, 2), nn.Sequential(nn.BatchNorm1d(2))],
            r"BatchNorm1d at sequential\[1\]\[0\]",
        ),
        ([nn.Linear(3, 2), nn.LeakyReLU(0.2)], r"got LeakyReLU\(negative_slope=0.2\)"),
        ([nn.Linear(3, 2), nn.Softmax(dim=0)], r"got Softmax\(dim=0\)"),
        ([nn.Linear(3, 2), nn.ReLU(), nn.Tanh()], r"follow a Linear; got Tanh"),
        ([nn.Linear(3, 2), nn.Linear(3, 2)], "in_features=2; got Linear"),
        ([], "must have a Linear"),
    ],
)
def test_other_layers_are_rejected_by_name(modules, message):
    with pytest.raises(ValueError, match=message):
        Network.from_torch(nn.Sequential(*modules))


def test_activation_without_a_module_is_rejected():
    with pytest.raises(ValueError, match="no module for the activation 'exp'"):
        Network([3, 1], loss="poisson").to_torch()


def test_bfloat16_and_sparse_tensors_are_accepted():
    network, tensor = Network([3, 1], seed=0), torch.tensor(X).bfloat16()
    expected = network.predict(tensor.float().numpy())
    assert_array_equal(network.predict(tensor), expected)
    assert_array_equal(network.predict(tensor.to_sparse()), expected)
