import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import densefit
from densefit.estimators.mlp.row_order import RowOrder, get_rng_state

TASKS = ["binary", "multiclass", "multilabel", "single_output", "multioutput", "counts"]
SOLVER_CASES = {
    "adam": {},
    "unshuffled": {"shuffle": False, "activation": "logistic"},
    "early stopping": {"early_stopping": True, "n_iter_no_change": 2, "validation_fraction": 0.2},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "nesterovs_momentum": False},
    "adaptive": {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1},
}


def create_estimator(library, task, **settings):
    settings = {"hidden_layer_sizes": (7, 4), "alpha": 0.1, "batch_size": 16, **settings}
    settings = {"max_iter": 12, "learning_rate_init": 0.01, "random_state": 3, **settings}
    if task in TASKS[:3]:
        return library.MLPClassifier(**settings)
    return library.MLPRegressor("poisson" if task == "counts" else "squared_error", **settings)


def assert_estimators_match(actual, expected):
    for a, b in zip(
        actual.coefs_ + actual.intercepts_, expected.coefs_ + expected.intercepts_, strict=True
    ):
        assert_allclose(a, b, atol=1e-9)
    assert actual.n_iter_ == expected.n_iter_
    assert_allclose(actual.loss_, expected.loss_)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", SOLVER_CASES)
@pytest.mark.parametrize("task", TASKS)
def test_weights_and_curves_match(X, targets, task, name, is_weighted):
    weights = np.linspace(0, 5, len(X)) if is_weighted else None
    actual, expected = (
        create_estimator(library, task, **SOLVER_CASES[name]).fit(X, targets[task], weights)
        for library in (densefit, neural_network)
    )
    assert_estimators_match(actual, expected)
    assert_allclose(actual.loss_curve_, expected.loss_curve_)
    assert_allclose(actual.validation_scores_ or 0, expected.validation_scores_ or 0)
    assert (actual.t_, actual.out_activation_) == (expected.t_, expected.out_activation_)
    assert_allclose(actual.score(X, targets[task]), expected.score(X, targets[task]))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_input_matches(X, targets, solver):
    matrix = sparse.coo_array(X * (X > 0))
    fits = (
        create_estimator(library, "multiclass", solver=solver)
        for library in (densefit, neural_network)
    )
    assert_estimators_match(*(model.fit(matrix, targets["multiclass"]) for model in fits))


def test_network_without_hidden_layers_matches(X, targets):
    settings = {"hidden_layer_sizes": (), "activation": "logistic"}
    fits = (
        create_estimator(library, "binary", **settings) for library in (densefit, neural_network)
    )
    assert_estimators_match(*(model.fit(X, targets["binary"]) for model in fits))


def test_shared_random_state_advances_as_in_sklearn(X, targets):
    actual, expected = np.random.RandomState(1), np.random.RandomState(1)
    create_estimator(densefit, "single_output", random_state=actual).fit(
        X, targets["single_output"]
    )
    create_estimator(neural_network, "single_output", random_state=expected).fit(
        X, targets["single_output"]
    )
    assert actual.rand() == expected.rand()


@pytest.mark.parametrize("row_count", [1, 2, 3, 16, 17, 623, 625, 1024, 1025, 70_000])
def test_row_order_matches_numpy_shuffle(row_count):
    random, order = np.random.RandomState(row_count), np.arange(row_count)
    row_order = RowOrder.before_first_epoch(get_rng_state(random))
    for epoch in range(4):
        random.shuffle(order)
        row_order = row_order.advance_to(epoch, row_count)
        assert_array_equal(row_order.advance_to(epoch, row_count).order, order)
        assert_array_equal(row_order.rng_state, get_rng_state(random))


@pytest.mark.parametrize("task", TASKS)
def test_from_sklearn_and_to_sklearn_continue_training(X, targets, task):
    y = targets[task]
    expected = create_estimator(neural_network, task, shuffle=False).fit(X, y)
    actual = type(create_estimator(densefit, task)).from_sklearn(expected)
    assert_estimators_match(actual.partial_fit(X, y), expected.partial_fit(X, y))
    converted = actual.to_sklearn()
    assert_allclose(converted.score(X, y), actual.score(X, y))
    assert converted.partial_fit(X, y).t_ == actual.t_ + len(X)
