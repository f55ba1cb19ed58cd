"""Every table feature and regression loss trains on a JAX device as on the CPU back end."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from densefit import TabularRegressor
from densefit.backends import registry
from densefit.preprocessing import fourier
from densefit.preprocessing.encoder import FEATURE_TYPES
from densefit.preprocessing.families import REGRESSION_LOSSES
from densefit.preprocessing.zero import Zero
from densefit.tabular import presets

pytestmark = [pytest.mark.jax, pytest.mark.filterwarnings("ignore::densefit.DataWarning")]

DEVICE = os.environ.get("DENSEFIT_TEST_DEVICE", "jax")
# Few steps at a low rate, so that rounding errors do not grow.
PARAMETERS = {
    "preset": "fast",
    "hidden_layer_sizes": [8],
    "n_members": 2,
    "epochs_factor": 0.1,
    "rate_factor": 0.3,
    "random_state": 0,
}


def make_table(row_count=1500):
    random = np.random.default_rng(0)
    shop, item = random.integers(70, size=row_count), random.integers(3, size=row_count)
    words = random.choice(["good", "bad", "late", "box", "seller", "the"], (row_count, 6))
    X = pd.DataFrame(
        {
            "price": np.where(
                random.random(row_count) < 0.1, np.nan, random.integers(40, size=row_count)
            ),
            "when": pd.to_datetime(random.integers(9000, size=row_count), unit="h"),
            "shop": [f"shop {number}" for number in shop],
            "item": [f"item {number}" for number in item],
            "review": [" ".join(row) for row in words],
        }
    )
    effects = X["price"].fillna(0) / 40 + (shop + item) % 2 + (words == "good").mean(axis=1)
    return X, random.gamma(20, np.exp(effects) / 20)


def fit_on_both_devices(X, y, sample_weight=None, **parameters):
    """Compare the learning curves and the predictions, and return the device's model."""
    actual, expected = (
        TabularRegressor(**PARAMETERS | parameters, device=device).fit(X, y, sample_weight)
        for device in (DEVICE, "cpu")
    )
    for own, reference in zip(actual.histories_, expected.histories_, strict=True):
        assert_allclose(own.loss, reference.loss, rtol=1e-3)
        assert_allclose(own.validation_loss, reference.validation_loss, rtol=1e-3)
        assert own.loss[-1] < own.loss[0]
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-3 * y.std())
    return actual


def test_every_feature_matches_cpu_backend_in_one_stack_of_two_schedules(monkeypatch):
    epoch_counts = []

    def create_stack(device, job, state):
        epoch_counts.append([member.epoch_count for member in job.members])
        return registry.create_stack(device, job, state)

    monkeypatch.setattr("densefit.training.stacked.create_stack", create_stack)
    monkeypatch.setattr(fourier, "_MIN_ROW_COUNT", 0)
    monkeypatch.setattr(presets, "_MEDIUM_GAIN", -np.inf)
    model = fit_on_both_devices(*make_table())
    assert set(map(type, model.ensemble_.encoder.features)) == set(FEATURE_TYPES) - {Zero}
    assert epoch_counts == [[3, 6]]


@pytest.mark.parametrize("loss", [own for own in REGRESSION_LOSSES if own != "squared_error"])
def test_loss_matches_cpu_backend(loss):
    """A table without embedded columns compiles faster."""
    X, y = make_table(400)
    X, weights = pd.DataFrame({"item": X["item"], "dear": X["price"] > 20}), 1 + np.arange(400) % 3
    fit_on_both_devices(X, y, weights, loss=loss, n_members=1)
