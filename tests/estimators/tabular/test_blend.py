"""The blend of the networks, the linear member and the trivial model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error

import densefit
from densefit import ModelFileError
from densefit.preprocessing.families import CrossEntropy, SquaredError
from densefit.serialization.container import read_tree, write_tree
from densefit.tabular.blend import BlendEvidence, choose_weights
from densefit.tabular.linear import fit_linear_model


def make_linear_rows(seed, row_count, coefficients, noise):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count + 1000, len(coefficients)))
    y = X @ coefficients + rng.normal(0, noise, len(X))
    return (X[:row_count], y[:row_count]), (X[row_count:], y[row_count:])


def compute_rmse(model, training, test):
    return root_mean_squared_error(test[1], model.fit(*training).predict(test[0]))


def make_evidence(networks, linear, y, gain=0.0):
    predictions, blocks = np.array([networks, linear, 0 * y])[..., None], np.arange(len(y)) % 4
    weights, gains = np.ones(len(y)), np.array([gain])
    return BlendEvidence(predictions, y[:, None], weights, blocks, gains, True, 0.0)


def test_many_noise_columns_match_the_lasso(make_regressor):
    rows = make_linear_rows(0, 300, np.r_[1, -1, 0.5, np.zeros(500)], 0.5)
    model = make_regressor()
    assert compute_rmse(model, *rows) < 1.15 * compute_rmse(LassoCV(alphas=10, cv=3), *rows)
    assert model.blend_weights_["linear"] > 0.5


@pytest.mark.parametrize("row_count", [5, 20])
def test_tiny_table_matches_ridge_regression(make_regressor, row_count):
    tables = [make_linear_rows(seed, row_count, [1, -1, 0.5], 0.7) for seed in range(12)]
    own, ridge = (
        np.mean([compute_rmse(model, *rows) for rows in tables])
        for model in (make_regressor(n_members=10), RidgeCV())
    )
    assert own < 1.15 * ridge


def test_very_rare_class_matches_logistic_regression(make_classifier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 4))
    y = rng.logistic(size=len(X)) < 1.5 * X[:, 0] + X[:, 1] - 8.5
    own, logistic = (
        log_loss(y[20_000:], model.fit(X[:20_000], y[:20_000]).predict_proba(X[20_000:]))
        for model in (make_classifier(n_members=2), LogisticRegression())
    )
    assert own < 1.15 * logistic


def test_fit_on_noise_shrinks_toward_the_trivial_model(make_regressor):
    ratios = []
    for seed in range(4):
        (X, y), (X_test, y_test) = make_linear_rows(seed, 300, np.zeros(20), 1)
        model = make_regressor(n_members=10, hidden_layer_sizes=(64,)).fit(X, y)
        ratios.append(np.std(model.predict(X_test) - y_test) / np.std(y_test))
        assert sum(model.blend_weights_.values()) == pytest.approx(1)
    assert np.mean(ratios) < 1.005


def test_networks_keep_their_weight_on_a_nonlinear_target(make_regressor):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    weights = make_regressor().fit(X, X[:, 0] * X[:, 1]).blend_weights_
    assert weights == {"networks": 1, "linear": 0, "constant": 0}


def test_blend_is_never_worse_than_the_trivial_model_on_its_rows():
    for seed in range(20):
        networks, linear, y = np.random.default_rng(seed).normal(size=(3, 12 + seed))
        evidence = make_evidence(networks, linear, y, gain=5.0)
        weights, _ = choose_weights(evidence, SquaredError())
        blended = weights[:, 0] @ evidence.predictions[..., 0]
        assert np.mean((blended - y) ** 2) <= np.mean(y**2)


def test_scored_predictions_do_not_depend_on_their_own_targets():
    networks, linear, y = np.random.default_rng(0).normal(size=(3, 40))
    is_in_block = np.arange(40) % 4 == 0
    (weights, before), (changed_weights, after) = (
        choose_weights(make_evidence(networks, linear, targets), SquaredError())
        for targets in (y, np.where(is_in_block, 50 * linear, y))
    )
    assert changed_weights[1] > weights[1]
    assert_array_equal(before[is_in_block], after[is_in_block])


def test_level_of_one_period_gives_the_constant_no_weight():
    y = 5 + np.random.default_rng(0).normal(size=400)
    evidence = make_evidence(y + 1, y + 1, y)._replace(has_linear=False)
    assert choose_weights(evidence, SquaredError())[0][2] > 0
    assert choose_weights(evidence._replace(is_ordered=True), SquaredError())[0][2] == 0


def test_linear_model_converges_on_separable_classes():
    y = np.arange(600) % 12
    X = 3 * np.eye(12)[y] + np.random.default_rng(0).normal(0, 0.1, (600, 12))
    family = CrossEntropy(12)
    fit = fit_linear_model(X, y, np.ones(600), family)
    assert log_loss(y, family.compute_predictions(X @ fit.weights + fit.biases)) < 0.05


def test_blend_round_trips_and_is_checked_on_load(make_regressor, tmp_path):
    training, (X, _) = make_linear_rows(0, 30, [1, 2], 0.3)
    model, path = make_regressor().fit(*training), tmp_path / "model"
    model.save(path)
    assert densefit.load(path).blend_weights_ == model.blend_weights_
    assert model.blend_weights_["linear"] > 0
    assert_allclose(densefit.load(path).predict(X), model.predict(X), rtol=0)
    for field, value in (("linear", None), ("weights", -np.ones((3, 1))), ("constant", np.ones(2))):
        _, contents = read_tree(path)
        contents["record"]["blend"][field] = value
        write_tree(tmp_path / "altered", contents)
        with pytest.raises(ModelFileError, match="the blend"):
            densefit.load(tmp_path / "altered")
