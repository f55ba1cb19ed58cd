import json

import numpy as np
import pytest
from network_cases import X, Y
from numpy.testing import assert_allclose

from densefit import SGD, Network


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize("rule", ["online", "minibatch"])
def test_classic_rules_match_reference_values(shared_data, rule, device):
    case = json.loads((shared_data / "classic_rules.json").read_text())[rule]
    arguments = [case[key] for key in ("sizes", "activation", "output", "loss")]
    network = Network(*arguments, dtype="float64", device=device)
    network.weights, network.biases = case["weights"], case["biases"]
    trace = network.backpropagate(case["X"][0], case["Y"][0])
    steps = case["epochs"], case["batch_size"], SGD(case["learning_rate"])
    network.train(case["X"], case["Y"], *steps, l2=case["l2"], shuffle=False)
    for owner, part in ((trace, "first_row"), (network, "trained")):
        for name, arrays in case[part].items():
            for actual, expected in zip(getattr(owner, name), arrays, strict=True):
                assert_allclose(actual, expected, rtol=0, atol=1e-12)


def test_custom_functions_match_built_in_ones():
    custom = Network(
        [3, 6, 2], np.tanh, loss=lambda a, y: (a - y) ** 2 / 2, seed=0, dtype="float64"
    )
    built_in = Network([3, 6, 2], "tanh", seed=0, dtype="float64")
    assert_allclose(custom.train(X, Y, 5).loss, built_in.train(X, Y, 5).loss, rtol=1e-10)


def test_input_gradient_matches_finite_differences():
    network = Network([3, 6, 4], "gelu", loss="cross_entropy", seed=0, dtype="float64")
    differences = [
        (network.predict(X + h) - network.predict(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)
    ]
    assert_allclose(network.input_gradient(X), np.stack(differences, axis=-1), atol=1e-8)


def test_trace_string_contains_its_values():
    trace = Network([3, 4, 2], "tanh", seed=0).backpropagate(X[0], Y[0])
    for number in (trace.total_error, trace.errors[1], trace.weight_gradients[0][2, 3]):
        assert f"{number:.6g}" in str(trace)


def test_editing_weights_in_place_takes_effect():
    network = Network([3, 40, 2], "identity", seed=0)
    before = network.predict(X)
    network.weights[0][1, 2] += 1
    network.weights[1][3, 0] += 1
    assert_allclose(network.predict(X), X @ network.weights[0] @ network.weights[1], atol=1e-5)
    assert abs(network.predict(X) - before).max() > 0.1


@pytest.mark.parametrize("output_count", [1, 3])
def test_saturated_outputs_have_a_finite_loss(output_count):
    network = Network([3, output_count], loss="cross_entropy", seed=0)
    history = network.train(X * 1e6, np.eye(output_count)[np.zeros(50, int)], 1, optimizer=SGD(0))
    assert 1e4 < history.loss[0] < np.inf


def test_zero_weight_batches_add_no_gradient():
    weighted, reference = (Network([3, 5, 2], seed=0, dtype="float64") for _ in range(2))
    weighted.train(X, Y, 1, 10, SGD(0.01), sample_weight=np.arange(50) >= 40, shuffle=False)
    reference.train(X[40:], Y[40:], 1, 10, SGD(0.05))
    assert_allclose(weighted.predict(X), reference.predict(X), atol=1e-12)


def test_constant_inputs_learn_a_constant_target():
    network = Network([3, 8, 1], seed=0)
    network.train(np.ones((20, 3)), np.full(20, 2.0))
    assert_allclose(network.predict([1, 1, 1]), [2], atol=0.01)


def test_defaults_learn_xor():
    inputs, targets = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    network = Network([2, 16, 1], loss="cross_entropy", seed=0)
    network.train(inputs, targets)
    assert_allclose(network.predict(inputs)[:, 0], targets, atol=0.1)
