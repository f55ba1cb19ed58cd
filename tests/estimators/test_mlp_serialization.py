"""The MLP estimators' files: format 1, inconsistent records, and checkpoints."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from densefit import (
    CheckpointError,
    DeviceError,
    MLPClassifier,
    MLPRegressor,
    ModelFileError,
    huber,
    load,
)
from densefit.serialization.container import read_tree, write_tree

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIT_SCRIPT = """
import numpy as np
from densefit import MLPRegressor
X = np.random.default_rng(0).normal(size=(400, 5))
model = MLPRegressor(hidden_layer_sizes=8, max_iter=400, n_iter_no_change=400, random_state=0)
model.set_params(early_stopping=True, dropout=0.1).fit(X, X[:, 0] * X[:, 1], **fit_options)
"""


@pytest.mark.parametrize(
    ("estimator_class", "name"), [(MLPClassifier, "classifier"), (MLPRegressor, "regressor")]
)
def test_format1_file_predicts_as_before(estimator_class, name):
    model = load(FIXTURES / f"mlp-{name}-v1.densefit")
    predict = getattr(model, "predict_proba", model.predict)
    assert type(model) is estimator_class
    assert_allclose(predict(np.eye(3)), np.loadtxt(FIXTURES / f"mlp-{name}-v1.txt"))


@pytest.mark.parametrize(
    ("key", "overrides", "message"),
    [
        ("row_order", {"rng_state": np.full(625, 700, np.uint32)}, "random state"),
        ("row_order", {"rng_state": np.zeros(3, np.uint32)}, "random state"),
        ("row_order", {"order": np.array([0, 5])}, "row order"),
        (None, {"labels": None}, "must have classes"),
        (None, {"feature_names": ["a"]}, "must name 3 columns"),
        ("state", {"early_stopping": {"best_parameters": [{"a": np.zeros(1)}]}}, "best parameters"),
    ],
)
def test_load_rejects_inconsistent_record(tmp_path, key, overrides, message):
    load(FIXTURES / "mlp-classifier-v1.densefit").save(tmp_path / "m")
    _, tree = read_tree(tmp_path / "m")
    (tree["record"][key] if key else tree["record"]).update(overrides)
    write_tree(tmp_path / "m", tree)
    with pytest.raises(ModelFileError, match=message):
        load(tmp_path / "m")


def test_killed_fit_resumes_bit_identically(tmp_path):
    path = tmp_path / "run"
    script = f"fit_options = dict(checkpoint={str(path)!r}, checkpoint_every=0)\n{FIT_SCRIPT}"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not (path.exists() and load(path).n_iter_ >= 3):
            time.sleep(0.005)
        process.kill()
    assert 3 <= load(path).n_iter_ < 400
    resumed, uninterrupted = {"fit_options": {"checkpoint": path}}, {"fit_options": {}}
    exec(FIT_SCRIPT, resumed)
    exec(FIT_SCRIPT, uninterrupted)
    assert_array_equal(resumed["model"].coefs_[0], uninterrupted["model"].coefs_[0])
    assert resumed["model"].validation_scores_ == uninterrupted["model"].validation_scores_


def test_format1_checkpoint_with_a_parametric_loss_resumes(tmp_path):
    def fit_model(delta, **options):
        model = MLPRegressor(huber(delta), 3, max_iter=9, random_state=0)
        return model.fit(X, X[:, 0], **options)

    X = np.arange(24.0).reshape(8, 3) / 8
    path = shutil.copy(FIXTURES / "mlp-huber-v1.checkpoint", tmp_path)
    with pytest.raises(CheckpointError, match=r"its loss was huber\(2\.0\); got huber\(3\.0\)\."):
        fit_model(3, checkpoint=path)
    assert fit_model(2, checkpoint=path, cancel=lambda: True).n_iter_ == 4
    assert_allclose(fit_model(2, checkpoint=path).loss_curve_, fit_model(2).loss_curve_)


def test_model_with_a_shortened_loss_curve_round_trips(X, tmp_path):
    model = MLPRegressor(max_iter=5, random_state=0).fit(X, X[:, 0])
    model.loss_curve_ = model.loss_curve_[-1:]
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").loss_curve_ == [model.loss_]


def test_model_with_a_missing_device_predicts_with_any_n_jobs(X, tmp_path, monkeypatch):
    model, path = MLPRegressor(max_iter=2).fit(X, X[:, 0]), tmp_path / "model"
    model.save(path)
    _, tree = read_tree(path)
    tree["parameters"]["plain"]["device"] = tree["record"]["model"]["device"] = "gpu"
    write_tree(path, tree)
    monkeypatch.setattr("densefit.backends.registry.find_spec", lambda name: None)
    loaded = load(path).set_params(n_jobs=1)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(DeviceError, match="needs JAX"):
        loaded.partial_fit(X, X[:, 0])
    with pytest.raises(DeviceError, match="needs JAX"):
        model.set_params(device="gpu").predict(X)
