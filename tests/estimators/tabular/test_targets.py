"""Losses, outliers, bounds and totals of a regressor, and held-out predictions and scores."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, mean_absolute_error, mean_tweedie_deviance

import densefit
from densefit import DataWarning, huber, tweedie
from densefit.cli import main
from densefit.preprocessing.outliers import OutlierRule


def make_claims(row_count, seed):
    """Return X, the cost for each unit of exposure (95% zeros), the exposure and the true mean."""
    rng = np.random.default_rng(seed)
    X, exposure = rng.normal(size=(row_count, 4)), rng.uniform(0.1, 1, row_count)
    frequency = 0.08 * np.exp(0.4 * X[:, 0])
    costs = rng.poisson(frequency * exposure) * rng.lognormal(7, 1.2, row_count)
    return X, costs / exposure, exposure, frequency * np.exp(7 + 1.2**2 / 2)


@pytest.mark.parametrize("outlier", [1000, -9999999, 1e300])
def test_mistyped_target_does_not_spoil_ordinary_rows(make_regressor, outlier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 3))
    y = 2 * X[:, 0] + rng.normal(0, 0.3, 1600)
    with pytest.warns(DataWarning, match="1 value far beyond all others"):
        model = make_regressor().fit(X[:600], np.r_[outlier, y[1:600]])
    assert np.std(model.predict(X[600:]) - y[600:]) < 0.4


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "standard_cauchy"])
def test_heavy_tail_has_no_outliers(distribution):
    targets = getattr(np.random.default_rng(0), distribution)(size=(500, 200))
    assert OutlierRule.fit(targets).find_outliers(targets).any(axis=0).mean() <= 0.02


def test_predictions_stay_within_the_bounds_of_the_target(make_regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = np.c_[rng.poisson(30 * np.maximum(X[:, 0], 0)), np.clip(4 * X[:, 1], -1.1, 3.3)]
    predictions = make_regressor().fit(X[:1000], y[:1000]).predict(3 * X[1000:])
    assert predictions[:, 0].min() >= 0
    assert -1.1 - 1e-12 <= predictions[:, 1].min() < predictions[:, 1].max() <= 3.3 + 1e-12


@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
def test_claim_totals_balance_and_are_no_worse_than_a_constant(make_regressor, loss):
    X_test, y_test, weights, _ = make_claims(50_000, 9)
    ratios, power = [], 1.5 * (loss == "tweedie")
    for seed in range(3):
        X, y, exposure, _ = make_claims(10_000, seed)
        model = make_regressor(loss=loss, epochs_factor=0.3).fit(X, y, exposure)
        assert model.predict(X) @ exposure == pytest.approx(y @ exposure, rel=1e-3)
        own, constant = (
            mean_tweedie_deviance(y_test, predictions, sample_weight=weights, power=power)
            for predictions in (model.predict(X_test), 0 * y_test + np.average(y, 0, exposure))
        )
        ratios.append(own / constant)
    assert max(ratios) < 1.003


@pytest.mark.parametrize(
    ("loss", "power"), [("poisson", 1), ("gamma", 2), ("tweedie", 1.5), (tweedie(1.2), 1.2)]
)
def test_deviance_loss_estimates_the_mean(make_regressor, tmp_path, loss, power):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    mean = np.exp(3 + np.sin(2 * X[:, 0]))
    y = rng.poisson(mean) if power == 1 else rng.gamma(10, mean / 10)
    model = make_regressor(loss=loss).fit(X, y)
    assert np.mean(abs(model.predict(X) / mean - 1)) < 0.08
    is_scored = ~np.isnan(model.oof_predictions_)
    expected = mean_tweedie_deviance(y[is_scored], model.oof_predictions_[is_scored], power=power)
    assert model.oof_loss_ == pytest.approx(expected)
    model.save(tmp_path / "model")
    loaded = densefit.load(tmp_path / "model")
    assert str(loaded.loss) == str(loss)
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("row_count", [40, 2000])
def test_absolute_error_estimates_the_median(make_regressor, row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 1))
    y = 3 * X[:, 0] + 10 * (np.arange(row_count) % 5 == 0) + rng.normal(0, 0.1, row_count)
    model = make_regressor(loss="absolute_error", n_members=10).fit(X, y)
    assert np.median(abs(model.predict(X) - 3 * X[:, 0])) < 0.3
    assert model.oof_loss_ == pytest.approx(mean_absolute_error(y, model.oof_predictions_))


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -2, 3, 4], r"poisson loss needs targets in \[0, inf\]; got -2 at y\[1\]"),
        ("gamma", [1, 2, 0, 4], r"gamma loss needs targets in \(0, inf\]; got 0 at y\[2\]"),
        ("tweedie", [0, 0, 0, 0], "needs a target above 0"),
        ("hinge", [1, 2, 3, 4], "'loss' parameter"),
        (huber(), [1, 2, 3, 4], "loss must be .*huber"),
    ],
)
def test_fit_rejects_a_loss_that_does_not_suit(make_regressor, loss, y, message):
    with pytest.raises(ValueError, match=message):
        make_regressor(loss=loss).fit(np.eye(4), y)


def test_command_line_takes_a_loss_and_reports_its_deviance(tmp_path, capsys):
    rng, path = np.random.default_rng(0), tmp_path / "counts.csv"
    x = rng.normal(size=400)
    pd.DataFrame({"x": x, "count": rng.poisson(np.exp(x / 2))}).to_csv(path, index=False)
    command = ["train", str(path), "--target", "count", "--preset", "fast", "--loss", "poisson"]
    assert main([*command, "--json"]) == 0
    (scores,) = json.loads(capsys.readouterr().out)["evaluation"]["scores"]
    assert scores["model"]["poisson_deviance"] < scores["baseline"]["poisson_deviance"]
    assert main([*command, "--task", "classification"]) != 0
    assert "--loss needs a regression task" in capsys.readouterr().err


def test_oof_predictions_line_up_with_the_training_rows(make_regressor):
    rng = np.random.default_rng(0)
    X, rows = rng.uniform(-2, 2, (300, 2)), rng.permutation(np.r_[:300, :100])
    y, weights = X[:, 0] + rng.normal(0, 0.05, 300), np.arange(400) % 7 > 0
    model = make_regressor(n_members=12).fit(X[rows], y[rows], weights)
    assert_array_equal(np.isnan(model.oof_predictions_), ~weights)
    assert_allclose(model.oof_predictions_[weights], y[rows][weights], atol=0.5)
    assert not hasattr(pickle.loads(pickle.dumps(model)), "oof_predictions_")


def test_oof_score_is_the_accuracy_despite_class_weights(make_classifier):
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.r_[2, 3, 3, 3, 3, X[5:, 0] > 0]
    model = make_classifier(class_weight="balanced", n_members=12).fit(X, y)
    labels = model.oof_predictions_[1:].argmax(
        axis=1
    )  # every member trains on the class of one row
    assert model.oof_score_ == pytest.approx(accuracy_score(y[1:], labels))
    assert model.oof_score_ == pytest.approx(model.score(X, y), abs=0.1)


def test_no_later_row_changes_the_prediction_of_a_scored_row(make_regressor):
    time = np.arange(600.0)
    y = 0.1 * time + np.random.default_rng(0).normal(size=600)
    changed = np.r_[y[:570], y[570:][::-1]]  # with the same mean, spread and range
    before, after = (
        make_regressor().fit(time[:, None], own, time=time).oof_predictions_ for own in (y, changed)
    )
    assert np.isnan(before[:540]).all()
    assert_allclose(after[540:570], before[540:570], rtol=1e-4)


def test_fit_on_noise_says_that_it_found_nothing(make_regressor):
    rng = np.random.default_rng(0)
    with pytest.warns(DataWarning, match="little better than a constant"):
        model = make_regressor().fit(rng.normal(size=(500, 5)), rng.normal(size=500))
    assert "little better than a constant" in model.diagnostics_[-1]


def test_well_separated_classes_of_few_rows_are_learnt():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0, 0], [1.5, 0, 0], [0, 8, 0], [0, -8, 0], [0, 0, 8]])
    y, y_test = np.r_[np.arange(1000) % 2, 2, 3, 3, 4, 4, 4], np.arange(300) % 3 + 2
    X, X_test = (centres[own] + rng.normal(size=(len(own), 3)) for own in (y, y_test))
    predictions = densefit.TabularClassifier(n_members=6, random_state=0).fit(X, y).predict(X_test)
    assert min(np.mean(predictions[y_test == label] == label) for label in (2, 3, 4)) > 0.8
