"""Edge cases that commonly fail in MLP libraries, tested through the public API."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from densefit import DivergenceError, MLPClassifier, MLPRegressor, Network, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(90, 5))
LABELS = X[:, :4].argmax(axis=1)
SMALL_MLP_PARAMS = {"hidden_layer_sizes": (6,), "batch_size": 16, "max_iter": 5, "random_state": 0}


def flatten_parameters(model):
    return np.concatenate(model.coefs_ + model.intercepts_, axis=None)


def test_saturated_log_probabilities_are_not_clipped():
    model = MLPClassifier(**SMALL_MLP_PARAMS).fit(X, LABELS)
    logits = model.hidden_activations(X * 1e6)[0] @ model.coefs_[1] + model.intercepts_[1]
    expected = log_softmax(logits, axis=1)
    assert_allclose(model.predict_log_proba(X * 1e6), expected, atol=1e-6)
    model.set_params(batch_size=90, alpha=0).partial_fit(X * 1e6, LABELS)
    assert model.loss_ == pytest.approx(-expected[np.arange(90), LABELS].mean())
    assert model.loss_ > 1e4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_features_near_float_max_pass_validation_and_diverge(estimator_class, solver, dtype):
    X_huge = (X / abs(X).max() * 0.99 * float(np.finfo(dtype).max)).astype(dtype)
    model = estimator_class(**SMALL_MLP_PARAMS | {"max_iter": 10**6}, solver=solver)
    with pytest.raises(DivergenceError, match=r"diverged in epoch 1\b.*scale") as error:
        model.fit(X_huge, LABELS)
    assert "contains" not in str(error.value)
    assert not hasattr(model, "coefs_")


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_changed_learning_rate_scales_next_step(method):
    updates = []
    for rate in (0.01, 0.03):
        model = MLPRegressor(**SMALL_MLP_PARAMS, solver="sgd", momentum=0, warm_start=True)
        fit_method = getattr(model.set_params(batch_size=90, max_iter=1), method)
        initial_parameters = flatten_parameters(fit_method(X, X[:, 0]))
        model.set_params(learning_rate_init=rate)
        updates.append(flatten_parameters(fit_method(X, X[:, 0])) - initial_parameters)
    assert updates[0].any()
    assert_allclose(updates[1], 3 * updates[0], atol=1e-12)


@pytest.mark.parametrize(("y", "new_classes"), [(LABELS % 3, "0 1 2"), (LABELS + 1, "1 2 3 4")])
def test_warm_start_rejects_different_classes_without_changing_state(y, new_classes):
    model, reference = (
        MLPClassifier(**SMALL_MLP_PARAMS, warm_start=True).fit(X, LABELS) for _ in range(2)
    )
    with pytest.raises(ValueError, match=rf"\[0 1 2 3\].*\[{new_classes}\]"):
        model.fit(X, y)
    assert_array_equal(
        flatten_parameters(model.fit(X, LABELS)), flatten_parameters(reference.fit(X, LABELS))
    )


def test_partial_fit_learns_class_absent_from_first_batch():
    model, is_in_first_batch = MLPClassifier(learning_rate_init=0.02, random_state=0), LABELS < 3
    model.partial_fit(X[is_in_first_batch], LABELS[is_in_first_batch], classes=[0, 1, 2, 3])
    assert model.predict_proba(X).shape == (90, 4)
    for _ in range(100):
        model.partial_fit(X, LABELS)
    assert_array_equal(model.predict(X), LABELS)


def test_repeated_partial_fit_has_bounded_memory_and_file_size(tmp_path):
    model = MLPRegressor(hidden_layer_sizes=4)

    def measure_sizes_after(call_count):
        for _ in range(call_count):
            model.partial_fit(X[:1], X[:1, 0])
        model.save(tmp_path / "model")
        gc.collect()
        return np.array([(tmp_path / "model").stat().st_size, sys.getallocatedblocks()])

    steady_state_sizes = measure_sizes_after(10_000)
    growth = measure_sizes_after(5000) - steady_state_sizes
    assert (growth < [0.05 * steady_state_sizes[0], 1000]).all()  # numbers vary in length


@pytest.mark.parametrize("class_count", [2, 4])
def test_early_stopping_with_string_labels_and_data_frame(class_count):
    y, class_names = LABELS % class_count, np.array(list("abcd"))
    array_model = MLPClassifier(**SMALL_MLP_PARAMS, early_stopping=True).fit(X, y)
    frame_model = MLPClassifier(**SMALL_MLP_PARAMS, early_stopping=True)
    frame_model.fit(pd.DataFrame(X, columns=list("vwxyz")), pd.Series(class_names[y]))
    assert frame_model.validation_scores_ == array_model.validation_scores_
    assert_array_equal(flatten_parameters(frame_model), flatten_parameters(array_model))


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_early_stopping_rejects_two_rows(estimator_class):
    with pytest.raises(ValueError, match="validation set is too small"):
        estimator_class(early_stopping=True).fit(X[:2], [0, 1])


@pytest.mark.parametrize("class_count", [2, 4])
def test_early_stopping_with_singleton_class(class_count):
    y = np.r_[9, LABELS[1:] % (class_count - 1)]
    model = MLPClassifier(**SMALL_MLP_PARAMS, early_stopping=True).fit(X, y)
    assert (len(model.classes_), model.classes_[-1]) == (class_count, 9)
    assert model.loss_curve_[-1] < model.loss_curve_[0]


def train_network():
    network = Network([5, 300, 1], seed=0)
    network.train(X, X[:, 0], 2)
    return network


@pytest.mark.parametrize(
    "fit_model",
    [
        train_network,
        lambda: MLPRegressor(hidden_layer_sizes=300, max_iter=5, random_state=0).fit(X, X[:, 0]),
        lambda: TabularRegressor(preset="fast", n_members=2, random_state=0).fit(X, X[:, 0]),
    ],
    ids=["Network", "MLP", "tabular"],
)
def test_concurrent_fit_and_predict_match_serial_results(fit_model):
    batches = [
        X[start : start + row_count] for start in range(80) for row_count in (1, 1, 1, 5, 40)
    ]
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(fit_model) for _ in range(2)]
        results = [list(pool.map(future.result().predict, batches)) for future in futures]
    expected = np.concatenate(list(map(fit_model().predict, batches)))
    for result in results:
        assert_array_equal(np.concatenate(result), expected)


GRID_SEARCH_SCRIPT = """
import joblib, numpy as np
from sklearn.model_selection import GridSearchCV
from densefit import MLPRegressor

X = np.random.default_rng(0).normal(size=(3000, 50))
model = MLPRegressor(hidden_layer_sizes=300, max_iter=3, n_jobs=64, random_state=0)
search = GridSearchCV(model, {"alpha": [0, 1]}, cv=2, error_score="raise")
serial_scores = search.fit(X, X[:, 0]).cv_results_["mean_test_score"]  # these fits use threads
for backend in ("multiprocessing", "threading", "loky"):
    with joblib.parallel_config(backend):
        search.set_params(n_jobs=2).fit(X, X[:, 0])
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], serial_scores)
"""


def test_grid_search_matches_across_joblib_backends():
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", GRID_SEARCH_SCRIPT], check=True, timeout=120
    )
