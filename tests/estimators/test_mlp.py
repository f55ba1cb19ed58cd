"""Where the MLP estimators differ from scikit-learn's, and what they add."""

import pickle
import signal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from network_cases import cancel_after
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import OptimizeResult
from sklearn import config_context
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.metrics import get_scorer, log_loss
from sklearn.utils.class_weight import compute_sample_weight

from densefit import CosineDecay, DivergenceError, MLPClassifier, MLPRegressor, huber, load
from densefit.data.labels import LabelEncoding
from densefit.errors import CheckpointError
from densefit.estimators.mlp import base
from densefit.training import lbfgs

SMALL_PARAMS = {"hidden_layer_sizes": (6,), "batch_size": 16, "max_iter": 5, "random_state": 0}


def flatten_parameters(model):
    return np.concatenate(model.coefs_ + model.intercepts_, axis=None)


class AfterIteration(FitCallback):
    def __init__(self, iteration_number, action):
        self.iteration_number, self.action = iteration_number, action

    def setup(self, estimator, context): ...
    def teardown(self, estimator, context): ...
    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name == "iteration" and context.task_id + 1 == self.iteration_number:
            self.fitted_estimator = fitted_estimator
            return self.action()
        return False


@pytest.mark.parametrize("reload", ["pickle", "file"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_repeated_calls_equal_one_fit_across_reloads(X, targets, tmp_path, method, reload):
    y, settings = targets["multioutput"], SMALL_PARAMS | {"dropout": 0.2}
    model = MLPRegressor(**settings | {"max_iter": 1, "warm_start": True})
    for _ in range(5):
        getattr(model, method)(X, y).save(tmp_path / "m")
        model = load(tmp_path / "m") if reload == "file" else pickle.loads(pickle.dumps(model))
    expected = MLPRegressor(**settings).fit(X, y)
    assert_array_equal(flatten_parameters(model), flatten_parameters(expected))
    assert model.loss_curve_ == expected.loss_curve_


def test_file_round_trips_parameters_labels_and_feature_names(X, targets, tmp_path):
    def custom_activation(z):
        return z + np.tanh(z)

    frame, options = pd.DataFrame(X, columns=list("abcde")), {"class_weight": {"no": 2.0}}
    options |= {
        "activation": custom_activation,
        "learning_rate": CosineDecay(0.1),
        "loss": huber(2),
    }
    model = MLPClassifier(**SMALL_PARAMS, **options).fit(frame, targets["binary"])
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m", functions=[custom_activation])
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict(frame), model.predict(frame), strict=True)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("edcba")])


@pytest.mark.parametrize("poll_count", [0, 3, 20])
def test_cancelled_fit_resumes_bit_identically(X, targets, tmp_path, poll_count):
    y, path = targets["multiclass"], tmp_path / "run"
    settings = SMALL_PARAMS | {"device": "numpy", "early_stopping": True, "learning_rate": "cosine"}
    stopped = MLPClassifier(**settings).fit(X, y, cancel=cancel_after(poll_count), checkpoint=path)
    assert stopped.stop_reason_ == "cancelled"
    with pytest.raises(CheckpointError, match="data fingerprint"):
        MLPClassifier(**settings).fit(X + 1, y, checkpoint=path)
    with pytest.raises(CheckpointError, match="alpha"):
        MLPClassifier(**settings, alpha=1).fit(X, y, checkpoint=path)
    resumed = MLPClassifier(**settings).fit(X, y, checkpoint=path)
    expected = MLPClassifier(**settings).fit(X, y)
    assert_array_equal(flatten_parameters(resumed), flatten_parameters(expected))
    assert resumed.validation_scores_ == expected.validation_scores_
    assert not path.exists()


def test_keyboard_interrupt_propagates_and_fit_resumes(X, targets, tmp_path):
    y, checkpoint_options = (
        targets["single_output"],
        {"checkpoint": tmp_path / "run", "checkpoint_every": 0},
    )
    interrupt = AfterIteration(3, lambda: signal.raise_signal(signal.SIGINT))
    model = MLPRegressor(**SMALL_PARAMS).set_callbacks(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, **checkpoint_options)
    assert_array_equal(model.predict(X), interrupt.fitted_estimator.predict(X))
    model.set_callbacks().fit(X, y, **checkpoint_options)
    assert_array_equal(
        flatten_parameters(model), flatten_parameters(MLPRegressor(**SMALL_PARAMS).fit(X, y))
    )


@pytest.mark.parametrize("has_validation_rows", [False, True])
def test_metadata_is_routed_to_callbacks(X, targets, has_validation_rows):
    y, weights = targets["single_output"], np.arange(len(X)) % 3.0
    validation = {"X_val": X[:20], "y_val": y[:20]} if has_validation_rows else {}
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        monitor = ScoringMonitor(
            scoring_train=scorer, scoring_val="r2" if validation else "no_val_score"
        )
        model = MLPRegressor(**SMALL_PARAMS).set_callbacks(monitor)
        model.fit(X, y, sample_weight=weights, **validation)
        log = monitor.get_logs()
        with pytest.raises(TypeError, match="unexpected argument"):
            model.fit(X, y, groups=y)
    assert log.train_scores[-1]["score"] == model.score(X, y, weights)
    expected = [model.score(X[:20], y[:20])] * has_validation_rows
    assert [own["r2"] for own in log.val_scores[-1:]] == expected


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_callback_and_time_limit_set_stop_reason(X, targets, solver, capsys):
    model = MLPRegressor(**SMALL_PARAMS, solver=solver, verbose=True)
    model.set_callbacks(AfterIteration(2, lambda: True)).fit(X, targets["single_output"])
    assert (len(model.loss_curve_), model.stop_reason_) == (2, "callback")
    assert f"Iteration 2, loss = {model.loss_:.8f}" in capsys.readouterr().out
    model.set_params(time_limit=0).fit(X, targets["single_output"])
    assert (model.n_iter_, model.stop_reason_) == (0, "time_limit")


@pytest.mark.parametrize(
    ("overrides", "scale", "message"),
    [
        ({"solver": "sgd", "learning_rate_init": 1e30}, 1, "diverged in epoch 1.*learning rate"),
        ({"warm_start": False}, 1e300, "diverged in epoch 1"),
        ({"solver": "lbfgs"}, 1e300, "diverged"),
        ({"hidden_layer_sizes": 7}, 1, r"\[5, 6, 1\].*\[5, 7, 1\]"),
        ({"early_stopping": True, "validation_fraction": 0.01}, 1, "too small"),
        ({"early_stopping": True, "scoring": "accuracy"}, 1, "continuous"),
        ({}, np.nan, "NaN"),
    ],
)
def test_failed_fit_rolls_back(X, targets, overrides, scale, message):
    model = MLPRegressor(**SMALL_PARAMS, warm_start=True).fit(X, targets["single_output"])
    reference = pickle.loads(pickle.dumps(model))
    with pytest.raises(DivergenceError if "diverged" in message else ValueError, match=message):
        model.set_params(**overrides).fit(X * scale, targets["single_output"])
    for estimator in (model, reference):
        estimator.set_params(**reference.get_params()).fit(X, targets["single_output"])
    assert_array_equal(flatten_parameters(model), flatten_parameters(reference))
    assert model.loss_curve_ == reference.loss_curve_


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_concurrent_fit_is_rejected_without_affecting_the_first(X, targets, solver):
    y = targets["single_output"]
    model, reference = (
        MLPRegressor(**SMALL_PARAMS, solver=solver, warm_start=True) for _ in range(2)
    )

    def fit_concurrently():
        with pytest.raises(RuntimeError, match="already being trained"):
            model.fit(X, -y)

    model.set_callbacks(AfterIteration(2, fit_concurrently)).fit(X, y)
    assert_array_equal(flatten_parameters(model), flatten_parameters(reference.fit(X, y)))


def test_partial_fit_rolls_back_when_the_schedule_raises(X, targets):
    model = MLPRegressor(**SMALL_PARAMS, learning_rate=lambda epoch, end: 1.9 - epoch)
    before = flatten_parameters(model.partial_fit(X[:16], targets["single_output"][:16]))
    with pytest.raises(ValueError, match="factors must be 0 or more"):
        model.partial_fit(np.tile(X, (1000, 1)), np.tile(targets["single_output"], 1000))
    assert_array_equal(flatten_parameters(model), before)


def test_early_stopping_rejects_one_validation_row(X, targets):
    y = targets["single_output"]
    with pytest.raises(ValueError, match="too small"):
        MLPRegressor(**SMALL_PARAMS, early_stopping=True).fit(X, y, X_val=X[:1], y_val=y[:1])


def test_lbfgs_gradient_matches_finite_differences(X, targets, monkeypatch):
    problems = []

    def record_problem(objective, point, **options):
        problems.append((objective, point))
        return OptimizeResult(status=0)

    monkeypatch.setattr(lbfgs, "minimize", record_problem)
    MLPRegressor(**SMALL_PARAMS, activation="tanh", solver="lbfgs", alpha=3).fit(
        X, targets["multioutput"]
    )
    ((objective, point),) = problems
    steps = 1e-6 * np.eye(len(point))
    derivatives = [(objective(point + h)[0] - objective(point - h)[0]) / 2e-6 for h in steps]
    assert_allclose(objective(point)[1], derivatives, atol=1e-8)


def test_saturated_outputs_zero_weights_and_constants_stay_finite(X, targets):
    for task in ("binary", "multiclass", "multilabel"):
        model = MLPClassifier(**SMALL_PARAMS).fit(X * 1e6, targets[task], np.arange(90) == 0)
        assert np.isfinite([*model.loss_curve_, model.predict_log_proba(X * 1e6).min()]).all()
    constant = MLPRegressor(**SMALL_PARAMS, early_stopping=True).fit(X * 0, np.ones(90))
    assert np.isfinite([*constant.predict(X), *constant.validation_scores_]).all()


def test_set_params_between_calls_takes_effect(X, targets):
    model = MLPClassifier(**SMALL_PARAMS, warm_start=True)
    before = flatten_parameters(model.partial_fit(X, targets["multiclass"], classes=[0, 1, 2, 3]))
    model.set_params(learning_rate_init=1e-12).partial_fit(X, targets["multiclass"])
    assert_allclose(flatten_parameters(model), before, atol=1e-9)
    model, y = (
        MLPClassifier(**SMALL_PARAMS, warm_start=True),
        np.arange(90) == 7,
    )  # a class with one row
    for early_stopping in (False, True, False):
        model.set_params(early_stopping=early_stopping).fit(X, y)
        assert (
            (model.best_loss_ is None)
            == (model.best_validation_score_ is not None)
            == early_stopping
        )


def test_partial_fit_keeps_a_bounded_curve(X, monkeypatch):
    monkeypatch.setattr(base, "_MAX_INCREMENTAL_CURVE_LENGTH", 10)
    model = MLPRegressor()
    for row in X[:30]:
        model.partial_fit(row[None], row[:1])
    assert (len(model.loss_curve_), model.t_) == (10, 30)


def test_class_weight_and_explicit_validation_set(X, targets):
    frame, y = pd.DataFrame(X, columns=list("abcde")), targets["binary"]
    balanced = MLPClassifier(**SMALL_PARAMS, class_weight="balanced").fit(X, y)
    by_row = MLPClassifier(**SMALL_PARAMS).fit(X, y, compute_sample_weight("balanced", y))
    assert_allclose(flatten_parameters(balanced), flatten_parameters(by_row))
    model = MLPClassifier(**SMALL_PARAMS, early_stopping=True, scoring="neg_log_loss")
    model.fit(frame, y)
    model.fit(frame[:60], y[:60], X_val=frame[60:], y_val=y[60:])
    loss = log_loss(y[60:], model.predict_proba(frame[60:]))
    assert_allclose([min(model.validation_loss_curve_), -model.best_validation_score_], loss)


def test_hidden_activations_and_input_gradient(X, targets):
    model = MLPRegressor(**SMALL_PARAMS, activation="gelu", solver="adamw").fit(
        X, targets["multioutput"]
    )
    (hidden,) = model.hidden_activations(X)
    assert_allclose(hidden @ model.coefs_[1] + model.intercepts_[1], model.predict(X))
    step = 1e-6 * np.eye(5)[2]
    derivatives = (model.predict(X + step) - model.predict(X - step)) / 2e-6
    assert_allclose(model.input_gradient(X)[:, :, 2], derivatives, atol=1e-8)
    with pytest.raises(ValueError, match="gelu"):
        model.to_sklearn()


def test_multilabel_targets_coded_one_and_two_are_rejected():
    with pytest.raises(ValueError, match=r"columns of 0 and 1.*values \[1 2\]"):
        MLPClassifier().fit(np.eye(3), np.eye(3, dtype=int) + 1)


@pytest.mark.parametrize("row_count", [1, 40])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba"])
def test_overflowing_row_is_rejected(method, row_count):
    X = np.random.default_rng(0).normal(size=(40, 30)).astype(np.float32)
    model = MLPClassifier(random_state=0).partial_fit(X, np.arange(40) % 3, classes=[0, 1, 2])
    model.coefs_[0] = np.ones((30, 100))
    X[row_count - 1] = 3e38
    with pytest.raises(ValueError, match=f"row {row_count - 1} of X is too large"):
        getattr(model, method)(X[:row_count])


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
def test_many_rows_and_classes_are_decoded_in_blocks(convert_matrix):
    X = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float32)
    model = MLPClassifier((4,)).partial_fit(X[:2], [0, 1], classes=np.arange(2000))
    expected = model.predict_proba(convert_matrix(X))
    tracemalloc.start()
    labels = model.predict(convert_matrix(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < expected.nbytes / 4
    np.testing.assert_array_equal(labels, expected.argmax(1))


@pytest.mark.parametrize("class_count", [3, 16, 17])
def test_decode_breaks_ties_by_the_first_class(class_count):
    labels = LabelEncoding(np.arange(class_count) * 10)
    outputs = np.random.default_rng(0).integers(0, 3, (2000, class_count)).astype("f4")
    for rows in (outputs[:5], outputs, outputs * np.nan):
        np.testing.assert_array_equal(labels.decode(rows), rows.argmax(1) * 10, strict=True)
