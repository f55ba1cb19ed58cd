import numpy as np
import pandas as pd
import pytest

from densefit import TabularClassifier, TabularRegressor

SMALL_PARAMETERS = {
    "preset": "fast",
    "hidden_layer_sizes": (16,),
    "n_members": 3,
    "random_state": 0,
}


def _make_sales(row_count=600, seed=0):
    """Return a table with a column of every kind, and a target that depends on most of them."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(40, size=row_count)
    frame = pd.DataFrame(
        {
            "price": rng.lognormal(size=row_count),
            "stock": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(9, size=row_count)),
            "colour": rng.choice(np.array(["red", "green", "blue", None]), row_count),
            "shop": [f"shop {number}" for number in shop],
            "on sale": rng.random(row_count) < 0.3,
            "when": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(9000, size=row_count), "h"),
            "constant": 1.5,
            "id": [f"row {seed}-{number}" for number in range(row_count)],
        }
    )
    effects = np.log(frame["price"]) + 2 * (frame["colour"] == "red") + frame["on sale"] + shop % 2
    return frame, effects.to_numpy() + rng.normal(0, 0.3, row_count)


@pytest.fixture(scope="session")
def make_sales():
    return _make_sales


@pytest.fixture(scope="session")
def make_classifier():
    return lambda **parameters: TabularClassifier(**SMALL_PARAMETERS | parameters)


@pytest.fixture(scope="session")
def make_regressor():
    return lambda **parameters: TabularRegressor(**SMALL_PARAMETERS | parameters)


@pytest.fixture(scope="session")
def fitted_regressor(make_regressor):
    return make_regressor().fit(*_make_sales())
