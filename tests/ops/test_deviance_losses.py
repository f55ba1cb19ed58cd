"""The gamma and Tweedie losses, from the formula to the saved model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from densefit import MLPRegressor, Network, export_model, load, load_json, tweedie

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 2))
MEANS = np.exp(0.5 * X[:, 0] - 0.3 * X[:, 1])
AMOUNTS = RNG.gamma(4, MEANS / 4)
CLAIMS = AMOUNTS * RNG.poisson(1, 2000)
CASES = [("gamma", 2, AMOUNTS), ("tweedie", 1.5, CLAIMS), (tweedie(1.2), 1.2, CLAIMS)]


@pytest.mark.parametrize("output", ["exp", "softplus"])
@pytest.mark.parametrize(
    ("loss", "power", "y"), [*CASES, (tweedie(1), 1, CLAIMS), (tweedie(3), 3, AMOUNTS)]
)
def test_value_and_derivative_match_sklearn(loss, power, y, output):
    network = Network([2, 1], output=output, loss=loss, seed=0, dtype="float64", device="numpy")

    def compute_expected(row, bias):
        network.biases = [[bias]]
        return mean_tweedie_deviance(y[[row]], network.predict(X[row]), power=power) / 2

    for row in range(6):
        derivative = (compute_expected(row, 1e-6) - compute_expected(row, -1e-6)) / 2e-6
        value, trace = compute_expected(row, 0), network.backpropagate(X[row], y[[row]])
        assert trace.total_error == pytest.approx(value, rel=1e-9)
        assert trace.bias_gradients[0][0] == pytest.approx(derivative, rel=1e-5)


@pytest.mark.parametrize(("loss", "power", "y"), CASES)
def test_linear_regressor_matches_sklearn_and_is_saved(loss, power, y, tmp_path):
    model = MLPRegressor(loss, (), solver="lbfgs", random_state=0).fit(X.astype("f"), y)
    predictions = model.predict(X)
    expected = TweedieRegressor(power=power, alpha=0).fit(X, y).predict(X)
    assert_allclose(predictions, expected, rtol=0.01)
    deviance = mean_tweedie_deviance(y, predictions, power=power)
    assert model.loss_ == pytest.approx(deviance / 2, rel=1e-4)
    assert_allclose(model.to_sklearn().predict(X), predictions, rtol=1e-5)
    model.save(tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert loaded.loss == loss
        assert_array_equal(loaded.predict(X), predictions)


def test_json_keeps_the_power(tmp_path):
    network = Network([2, 1], loss=tweedie(1.2))
    export_model(network, tmp_path / "model.json")
    assert load_json(tmp_path / "model.json").model.architecture.loss == tweedie(1.2)
    assert pickle.loads(pickle.dumps(tweedie(1.2))) == tweedie(1.2)


def test_zero_target_has_a_finite_loss_where_the_output_underflows():
    network = Network([1, 1], loss="tweedie")
    network.biases = [[-500]]
    assert network.train([[0]], [[0]], epochs=1).loss == [pytest.approx(0, abs=1e-30)]


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        ("gamma", 0, r"gamma loss needs targets in \(0, inf\]; got 0 at Y\[1, 0\]"),
        (tweedie(2.5), 0, r"tweedie\(2.5\) loss needs targets in \(0, inf\]; got 0 at"),
        ("tweedie", -3, r"tweedie\(1.5\) loss needs targets in \[0, inf\]; got -3 at Y\[1, 0\]"),
    ],
)
def test_target_out_of_range_is_rejected(loss, value, message):
    with pytest.raises(ValueError, match=message):
        Network([1, 1], loss=loss).train([[0], [1]], [1, value])


def test_one_hot_targets_are_rejected_by_gamma():
    with pytest.raises(ValueError, match=r"got 0 at Y\[0, 1\]"):
        Network([2, 64], loss="gamma").train(X[:64], np.eye(64))


def test_power_below_one_is_rejected():
    with pytest.raises(ValueError, match=r"power must be in \[1, inf\); got 0.5"):
        tweedie(0.5)
