"""An exported model keeps its monotonic constraints."""

import numpy as np

from densefit import TabularRegressor


def test_export_is_monotonic_far_from_the_training_rows(export_and_load, assert_close):
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = TabularRegressor(preset="fast", hidden_layer_sizes=[9, 9], n_members=2, random_state=0)
    model.set_params(monotonic_cst=[-1, 0]).fit(X, np.sin(4 * X[:, 0]) - X[:, 0] + X[:, 1])
    values = np.sinh(np.linspace(-12, 12, 301))
    grid = np.c_[np.tile(values, 4), np.repeat([-1e4, 0, 1, np.nan], len(values))]
    predictions = export_and_load(model).predict(grid).reshape(4, -1)
    assert_close(predictions.reshape(-1), model.predict(grid))
    assert np.diff(predictions).max() < 1e-5
    assert (np.ptp(predictions, axis=1) > 1).all()
