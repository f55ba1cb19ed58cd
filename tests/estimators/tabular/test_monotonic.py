"""`monotonic_cst` holds for every input, even where the training rows contradict it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from network_cases import cancel_after
from numpy.testing import assert_allclose, assert_array_equal

from densefit import CheckpointError, ModelFileError, OnDisk, load
from densefit.preprocessing import fourier
from densefit.serialization.container import read_tree, write_tree
from densefit.tabular import distillation

CONSTRAINTS = {"price": -1, "stock": 1, "on sale": -1, "when": 1, "constant": 1}
SWEEPS = {
    "price": np.r_[-1e300, -1e6, np.linspace(-2, 12, 57), 1e6, 1e300],
    "stock": np.linspace(-5, 15, 41),
    "on sale": [False, True],
    "when": pd.date_range("2023-11-01", "2025-03-01", periods=61),
}


@pytest.fixture(scope="module")
def table(make_sales):
    """The target rises and falls in every constrained column."""
    X, y = make_sales()
    waves = np.sin(3 * X["price"]) + np.cos(X["stock"].fillna(0)) + np.sin(X["when"].dt.hour / 4)
    return X.assign(price=X["price"].round(1)), y + waves.to_numpy()


def find_worst_violation(predict, X):
    """Sweep each column from 30 rows, and return the largest change in the wrong direction."""
    violations = []
    for name, values in SWEEPS.items():
        rows = X.iloc[np.arange(30).repeat(len(values))].assign(**{name: np.tile(values, 30)})
        changes = np.diff(predict(rows).reshape(30, len(values), -1), axis=1)
        violations.append((-CONSTRAINTS[name] * changes).max())
    return max(violations)


def test_free_model_violates_the_constraints(table, make_regressor):
    assert find_worst_violation(make_regressor().fit(*table).predict, table[0]) > 0.5


@pytest.mark.parametrize("device", ["cpu", "numpy", pytest.param("jax", marks=pytest.mark.jax)])
def test_regressor_is_monotonic_in_each_target(table, make_regressor, device, monkeypatch):
    monkeypatch.setattr(fourier, "_MIN_ROW_COUNT", 0)
    (X, y), model = table, make_regressor(monotonic_cst=CONSTRAINTS, device=device, n_members=1)
    model.set_params(epochs_factor=0.5).fit(X, np.c_[y, -y])
    assert model.ensemble_.encoder.get_column_indices(fourier.FourierFeatures)
    assert find_worst_violation(model.predict, X) < 1e-5
    assert model.score(X, np.c_[y, -y]) > 0.25


@pytest.mark.parametrize("loss", ["absolute_error", "poisson"])
def test_regressor_is_monotonic_with_other_losses(table, make_regressor, loss):
    X, y = table[0], np.exp(table[1] / 3)
    model = make_regressor(monotonic_cst=CONSTRAINTS, loss=loss, n_members=2).fit(X, y)
    assert find_worst_violation(model.predict, X) < 1e-5
    assert model.score(X, y) > 0.1


def test_probability_of_the_second_class_is_monotonic(table, make_classifier):
    X, y = table
    model = make_classifier(monotonic_cst=CONSTRAINTS).fit(X, np.where(y > 2, "a", "b"))
    assert find_worst_violation(lambda rows: model.predict_proba(rows)[:, 1], X) < 1e-6
    assert np.ptp(model.predict_proba(X)[:, 1]) > 0.5


@pytest.mark.parametrize("is_classifier", [False, True])
def test_linear_member_keeps_only_the_coefficients_of_the_right_sign(
    make_regressor, make_classifier, is_classifier
):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = (make_classifier if is_classifier else make_regressor)(monotonic_cst=[1, 1, 0])
    y = X @ [2, -1, -1]
    model.fit(X, y > 0 if is_classifier else y)
    assert model.blend_weights_["linear"] > 0.5
    weights = model.ensemble_.ensemble.linear.copy_parameters()["dense0.weights"]
    assert np.sign(weights[:3, -1]).tolist() == [1, 0, -1]


def test_true_constraints_allow_any_shape_and_interactions(make_regressor):
    X = np.random.default_rng(0).uniform(-2, 2, (1500, 3))
    y = np.tanh(3 * X[:, 0]) * X[:, 2] ** 2 - np.exp(X[:, 1]) / 2 + np.sin(2 * X[:, 2])
    model = make_regressor(monotonic_cst={0: 1, 1: -1}, hidden_layer_sizes=None, n_members=1)
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.99


def test_stopped_fit_is_monotonic_and_resumes_only_with_its_constraints(
    table, make_regressor, tmp_path
):
    path, model = tmp_path / "run", make_regressor(monotonic_cst=CONSTRAINTS, n_jobs=1)
    assert not model.fit(*table, checkpoint=path, cancel=cancel_after(8)).complete_
    assert find_worst_violation(model.predict, table[0]) < 1e-5
    with pytest.raises(CheckpointError, match="its monotonic_cst was"):
        make_regressor(monotonic_cst={"price": 1}).fit(*table, checkpoint=path)
    resumed = model.fit(*table, checkpoint=path).predict(table[0])
    assert_array_equal(resumed, model.fit(*table).predict(table[0]))


@pytest.mark.parametrize("hidden_layer_sizes", [(), (16,)])
def test_distilled_model_is_monotonic(table, make_regressor, hidden_layer_sizes, monkeypatch):
    monkeypatch.setattr(distillation, "_MIN_MIXTURE_COUNT", 0)
    X, model = table[0], make_regressor(monotonic_cst=CONSTRAINTS, n_members=1)
    model.set_params(hidden_layer_sizes=hidden_layer_sizes).fit(*table)
    student = model.distill(X, [12])
    assert find_worst_violation(student.predict, X) < 1e-5
    assert student.score(X, model.predict(X)) > 0.9


def test_streamed_fit_is_monotonic(table, make_regressor, tmp_path):
    X, y = table
    X.assign(y=y).to_parquet(tmp_path / "rows.parquet")
    model = make_regressor(monotonic_cst=CONSTRAINTS, n_members=1)
    model.fit(OnDisk(tmp_path / "rows.parquet"), "y")
    assert find_worst_violation(model.predict, X) < 1e-5


@pytest.mark.parametrize(
    "constraints", [{"x0": 1, np.int64(1): np.int8(-1)}, np.array([1.0, -1.0])]
)
def test_constraints_are_saved_and_checked_on_loading(make_regressor, constraints, tmp_path):
    X, path = np.random.default_rng(0).normal(size=(300, 2)), tmp_path / "model"
    model = make_regressor(monotonic_cst=constraints, n_members=1).fit(X, X[:, 0] - X[:, 1])
    model.save(path)
    for loaded in (load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(loaded.monotonic_cst, constraints)
        assert_allclose(loaded.predict(X), loaded.fit(X, X[:, 0] - X[:, 1]).predict(X))
    tree = read_tree(path)[1]
    tree["record"]["members"][0]["parameters"]["dense1.weights"] *= -1
    write_tree(path, tree)
    with pytest.raises(ModelFileError, match=r"dense1\.weights .* violates the monotonic"):
        load(path)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"colour": 1}, "got 'colour', which is a category"),
        ({"prize": 1}, "must name input columns, .*; got 'prize'"),
        ({8: 1}, "must name input columns, .*; got 8"),
        ({"price": 2}, "must be -1, 0 or 1 for each column; got 2 for 'price'"),
        ({"price": "up"}, "got 'up' for 'price'"),
        ({"price": 1, 0: -1}, "got 'price' twice"),
        ([1, 0], "each of the 8 columns; got 2 entries"),
        ("price", "Got 'price' instead"),
    ],
)
def test_invalid_constraints_are_rejected(table, make_regressor, constraints, message):
    model = make_regressor(monotonic_cst=constraints)
    with pytest.raises(ValueError, match=f"monotonic_cst.*{message}"):
        model.fit(*table)
    assert not hasattr(model, "n_features_in_")


def test_three_classes_and_ambiguous_positions_are_rejected(table, make_classifier):
    model, labels = make_classifier(monotonic_cst={0: 1}), np.arange(600) % 3
    with pytest.raises(ValueError, match="needs regression or two classes; got 3 classes"):
        model.fit(table[0], labels)
    with pytest.raises(ValueError, match="must be unambiguous; got 0"):
        model.fit(table[0][["price", "stock"]].set_axis([1, 0], axis=1), labels > 0)


def test_zero_constraints_change_nothing(fitted_regressor, make_sales, make_regressor):
    X, y = make_sales()
    model = make_regressor(monotonic_cst={"price": 0, "colour": 0}).fit(X, y)
    assert_array_equal(model.predict(X), fitted_regressor.predict(X))
