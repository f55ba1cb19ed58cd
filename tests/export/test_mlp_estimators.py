from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from densefit import MLPClassifier, MLPRegressor, export_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(90, 4))
CLASS_INDICES = X[:, :3].argmax(axis=1)


def fit_small_model(estimator_class, y, inputs=X, **params):
    fast_params = {"max_iter": 30, "learning_rate_init": 0.03, "random_state": 0, "device": "numpy"}
    return estimator_class(hidden_layer_sizes=(8,), **fast_params, **params).fit(inputs, y)


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (X[:, 0], "squared_error"),
        (X[:, :3], "squared_error"),
        (CLASS_INDICES, "poisson"),
        (CLASS_INDICES + 1, "gamma"),
        (CLASS_INDICES, "tweedie"),
    ],
    ids=["one target", "several targets", "poisson", "gamma", "tweedie"],
)
def test_regressor_predictions_match(export_onnx, export_c, assert_close, y, loss):
    model = fit_small_model(MLPRegressor, y, loss=loss)
    [predictions] = export_onnx(model).run_session(X)
    assert_close(predictions, model.predict(X))
    assert_close(export_c(model).predict(X), model.predict(X).reshape(len(X), -1))


@pytest.mark.parametrize(
    "y",
    [
        CLASS_INDICES * 10 - 5,
        CLASS_INDICES.astype(np.uint8),
        CLASS_INDICES.astype(float),
        CLASS_INDICES > 0,
        np.array(["no", "yes"])[CLASS_INDICES % 2],
        np.array(["é", "b", "c"], object)[CLASS_INDICES],
        np.full(len(X), 7),
    ],
    ids=["int", "uint8", "float", "bool", "text", "object", "one class"],
)
def test_classifier_labels_and_probabilities_match(export_onnx, export_c, assert_close, y):
    model = fit_small_model(MLPClassifier, y)
    expected = model.predict(X)
    onnx_model, c_model = export_onnx(model), export_c(model)
    assert [output.name for output in onnx_model.session.get_outputs()] == [
        "predict",
        "predict_proba",
    ]
    labels = onnx_model.predict(X)
    assert labels.tolist() == expected.tolist()
    assert labels.dtype == (object if y.dtype.kind == "U" else y.dtype)
    assert [c_model.get_string("label", index) for index in c_model.predict(X)] == list(
        map(str, expected)
    )
    for exported_model in (onnx_model, c_model):
        assert_close(exported_model.predict_proba(X), model.predict_proba(X))


def test_date_labels_become_strings(export_onnx):
    model = fit_small_model(
        MLPClassifier, np.datetime64(date(2024, 2, 28)) + CLASS_INDICES.astype("m8[D]")
    )
    assert set(export_onnx(model).predict(X)) == {"2024-02-28", "2024-02-29", "2024-03-01"}


def test_multilabel_predictions_match(export_and_load, assert_close):
    model = fit_small_model(MLPClassifier, X[:, :3] > 0)
    exported_model = export_and_load(model)
    np.testing.assert_array_equal(exported_model.predict(X), model.predict(X))
    assert_close(exported_model.predict_proba(X), model.predict_proba(X))


def test_c_predict_returns_minus_one_for_nan(export_c):
    row = [[np.nan, 0, 0, 0]]
    assert export_c(fit_small_model(MLPClassifier, CLASS_INDICES)).predict(row).tolist() == [-1]
    assert export_c(fit_small_model(MLPClassifier, X[:, :2] > 0)).predict(row).tolist() == [
        [-1, -1]
    ]


def test_special_characters_in_names_and_labels_are_escaped(export_onnx, export_c, special_strings):
    string_count = len(special_strings)
    table = pd.DataFrame(np.eye(string_count).repeat(3, axis=0), columns=special_strings)
    model = fit_small_model(MLPClassifier, np.repeat(special_strings, 3), table)
    c_model = export_c(model)
    assert [c_model.get_string("column", index) for index in range(-1, string_count + 1)] == [
        None,
        *special_strings,
        None,
    ]
    assert [c_model.get_string("label", index) for index in range(string_count)] == sorted(
        special_strings
    )
    assert export_onnx(model).predict(table).tolist() == model.predict(table).tolist()


def test_c_rejects_name_with_nul_character(tmp_path):
    model = fit_small_model(MLPRegressor, X[:, 0], pd.DataFrame(X[:, :1], columns=["a\0b"]))
    with pytest.raises(ValueError, match=r"NUL character; got 'a\\x00b'"):
        export_model(model, tmp_path / "model.h")
    assert not list(tmp_path.iterdir())


def test_unfitted_and_unsupported_models_are_rejected(tmp_path):
    with pytest.raises(NotFittedError):
        export_model(MLPRegressor(), tmp_path / "model.h")
    with pytest.raises(ValueError, match="JSON holds only a Network; got MLPRegressor"):
        export_model(fit_small_model(MLPRegressor, X[:, 0]), tmp_path / "model.json")
    with pytest.raises(TypeError, match=r"densefit Network or estimator; got builtins\.str"):
        export_model("model.densefit", tmp_path / "model.h")
