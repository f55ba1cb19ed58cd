import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from densefit import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


def fit_pipeline(estimator_class, X, y):
    estimator = estimator_class(hidden_layer_sizes=6, max_iter=5, random_state=0)
    return make_pipeline(StandardScaler(), estimator).fit(X, y)


def run_onnx(pipeline, X, **options):
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    model = to_onnx(pipeline, X.astype(np.float32), **options)
    return InferenceSession(model.SerializeToString()).run(None, {"X": X.astype(np.float32)})


# skl2onnx imports an experimental module that scikit-learn 1.10 has made unnecessary.
@pytest.mark.filterwarnings("ignore:.*enable_iterative_imputer:UserWarning")
def test_skl2onnx_conversion_matches_predictions(X, targets):
    pipeline = fit_pipeline(MLPClassifier, X, targets["binary"])
    labels, probabilities = run_onnx(pipeline, X, options={id(pipeline[-1]): {"zipmap": False}})
    assert_array_equal(labels, pipeline.predict(X))
    assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-5)
    assert list(run_onnx(pipeline, X)[1][0]) == ["no", "yes"]
    pipeline = fit_pipeline(MLPRegressor, X, targets["single_output"])
    assert_allclose(run_onnx(pipeline, X)[0][:, 0], pipeline.predict(X), atol=1e-5)


def test_shap_values_sum_to_predictions(X, targets):
    import shap

    pipeline = fit_pipeline(MLPRegressor, X, targets["single_output"])
    explainer = shap.KernelExplainer(pipeline.predict, X[:10])
    total = explainer.shap_values(X[:2], silent=True).sum(axis=1) + explainer.expected_value
    assert_allclose(total, pipeline.predict(X[:2]))


def test_pickle_loads_in_a_new_process(X, targets):
    pipeline = fit_pipeline(MLPClassifier, X, targets["multiclass"])
    script = (
        "import pickle, sys; m, X = pickle.load(sys.stdin.buffer); print(m.predict(X).tolist())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((pipeline, X))
    )
    assert output.decode().strip() == str(pipeline.predict(X).tolist())
