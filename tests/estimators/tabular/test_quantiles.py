"""Intervals and quantiles that follow the row."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import densefit
from densefit import ModelFileError, OnDisk, TabularRegressor
from densefit.serialization.container import read_tree, write_tree
from densefit.tabular.quantile_fitting import Residuals, fit_quantile_model

FIXTURES = Path(__file__).parents[2] / "fixtures"


def make_rows(seed, row_count):
    """The noise depends on a column that the mean does not depend on."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, X[:, 0] + np.where(X[:, 1] > 0, 2, 0.4) * rng.normal(size=row_count)


def is_covered(model, X, y):
    lower, upper = model.predict_interval(X, 0.9)
    return (lower <= y) & (y <= upper)


@pytest.fixture(scope="module")
def model(make_regressor):
    return make_regressor(n_members=6).fit(*make_rows(0, 3000))


def test_coverage_holds_in_the_noisy_half_and_in_the_quiet_one(model):
    X, y = make_rows(1, 10_000)
    covered = is_covered(model, X, y)
    assert 0.85 < covered[X[:, 1] > 0].mean() < 0.95
    assert 0.85 < covered[X[:, 1] < 0].mean() < 0.96


def test_coverage_holds_in_each_fifth_of_skewed_prices(make_regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(14_000, 2))
    y = np.exp(12 + 0.7 * X[:, 0] + rng.normal(0, 0.4, len(X)))
    model = make_regressor(n_members=6).fit(X[:4000], y[:4000])
    covered = is_covered(model, X[4000:], y[4000:])[np.argsort(model.predict(X[4000:]))]
    assert_allclose(covered.reshape(5, -1).mean(axis=1), 0.9, atol=0.05)
    assert model.predict_quantiles(3 * X, [0.001]).min() >= 0


def test_width_does_not_follow_chance_differences_between_bins():
    deviations = []
    for seed in range(20):
        predictions, values = np.random.default_rng(seed).normal(size=(2, 700, 1))
        residuals = Residuals(predictions, values, np.arange(700) % 2, None, False)
        table = fit_quantile_model(residuals, 0, "cpu", 1).table
        deviations.append(np.diff(table.interpolate_levels(np.array([0.05, 0.95]))) / 3.29 - 1)
    assert np.sqrt(np.mean(np.square(deviations))) < 0.08


def test_quantiles_never_cross_and_keep_their_order(model):
    X, levels = 5 * make_rows(1, 500)[0], np.linspace(0.001, 0.999, 300)
    quantiles = model.predict_quantiles(X, levels)
    assert quantiles.shape == (500, 300)
    assert (np.diff(quantiles) >= 0).all()
    assert_array_equal(model.predict_quantiles(X[:1], levels[::-1]), quantiles[:1, ::-1])
    assert_allclose(model.predict_quantiles(X, [0.1, 0.9]).T, model.predict_interval(X, 0.8))


def test_forecast_interval_covers_later_rows(make_regressor):
    coverages = []
    for seed in range(4):
        time = np.arange(660.0)
        y = 0.1 * time + np.random.default_rng(seed).normal(size=660)
        model = make_regressor().fit(time[:600, None], y[:600], time=time[:600])
        coverages.append(is_covered(model, time[600:, None], y[600:]).mean())
    assert np.mean(coverages) > 0.8


@pytest.mark.parametrize(
    ("quantiles", "message"),
    [
        ([0.5, 1], "each quantile .*got 1"),
        ([], "one or more numbers"),
        ([[0.5]], "one or more numbers"),
        (["median"], "each quantile"),
        ([1e-5], r"1,800 held-out rows support quantiles from 0\.00028 to 0\.99972; got 1e-05"),
    ],
)
def test_invalid_quantiles_are_rejected(model, quantiles, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict_quantiles(np.zeros((1, 4)), quantiles)


def test_quantiles_of_a_file_match_those_in_memory(tmp_path):
    X, y = make_rows(0, 200)
    frame, path = pl.DataFrame(X, list("abcd")), tmp_path / "rows.parquet"
    frame.write_parquet(path)
    model = TabularRegressor(preset="fast", n_members=2).fit(frame, y)
    assert_array_equal(model.predict_interval(OnDisk(path)), model.predict_interval(frame))
    on_disk, in_memory = (model.predict_quantiles(own, [0.2, 0.7]) for own in (OnDisk(path), frame))
    assert_array_equal(on_disk, in_memory)


def test_quantiles_round_trip_and_are_checked_on_load(model, tmp_path):
    X, path = make_rows(1, 20)[0], tmp_path / "model"
    model.save(path)
    assert_array_equal(densefit.load(path).predict_interval(X), model.predict_interval(X))
    for field in ("levels", "knots", "residuals"):
        _, contents = read_tree(path)
        table = contents["record"]["quantiles"]["table"]
        table[field] = -table[field]
        write_tree(tmp_path / "altered", contents)
        with pytest.raises(ModelFileError, match="must ascend"):
            densefit.load(tmp_path / "altered")


def test_format1_model_keeps_its_symmetric_width(make_sales):
    model, (X, _) = densefit.load(FIXTURES / "tabular-regressor-v1.densefit"), make_sales(5)
    errors = model.ensemble_.ensemble.out_of_fold.errors
    half_width = errors[int(np.ceil(0.8 * (len(errors) + 1))) - 1]
    centre = model.predict(X)
    assert_allclose(model.predict_interval(X, 0.8), [centre - half_width, centre + half_width])
