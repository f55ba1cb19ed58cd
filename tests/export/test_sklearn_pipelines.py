"""An MLP estimator is exported with the scikit-learn scalers around it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from densefit import MLPClassifier, MLPRegressor, TabularRegressor, export_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

UNITS = np.random.default_rng(0).uniform(1, 2, (120, 3))
X = UNITS * [1, 300, 1e-3]
Y = np.column_stack([UNITS[:, 0] * UNITS[:, 1] * 1e5, UNITS[:, 2] / 7])


def make_mlp(cls=MLPRegressor):
    return cls(hidden_layer_sizes=8, max_iter=20, random_state=0, device="numpy")


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [StandardScaler(with_mean=False), "passthrough", StandardScaler(with_std=False)],
        [MinMaxScaler((-1, 3), clip=True)],
        [MaxAbsScaler(clip=True), RobustScaler(with_scaling=False)],
        [make_pipeline(FunctionTransformer(np.log1p), RobustScaler(with_centering=False))],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_input_scalers_match(export_and_load, assert_close, steps):
    model = make_pipeline(*steps, make_mlp()).fit(X, UNITS[:, :2])
    assert_close(export_and_load(model).predict(X * 1.3), model.predict(X * 1.3))


@pytest.mark.parametrize("is_pipeline_outermost", [True, False])
def test_target_scalers_match(export_and_load, is_pipeline_outermost):
    logarithm = FunctionTransformer(np.log, np.exp)

    def wrap(inner):
        return TransformedTargetRegressor(
            TransformedTargetRegressor(inner, transformer=StandardScaler()),
            transformer=make_pipeline(logarithm, MinMaxScaler()),
        )

    if is_pipeline_outermost:
        model = make_pipeline(StandardScaler(), wrap(make_mlp())).fit(X, Y)
    else:
        model = wrap(make_pipeline(StandardScaler(), make_mlp())).fit(X, Y)
    np.testing.assert_allclose(export_and_load(model).predict(X), model.predict(X), rtol=1e-5)


def test_offsets_beyond_float32_are_exact(export_onnx):
    times, y = 1.7e9 + UNITS, 1e9 + UNITS[:, 0]
    inner = make_pipeline(StandardScaler(), make_mlp())
    model = TransformedTargetRegressor(inner, transformer=StandardScaler()).fit(times, y)
    np.testing.assert_allclose(
        export_onnx(model).predict(times) - model.predict(times), 0, atol=1e-5
    )


def test_classifier_keeps_its_labels_and_column_names(export_onnx, export_c, assert_close):
    frame, labels = pd.DataFrame(X, columns=["a", "b", "c"]), np.where(X[:, 1] > 450, "x", "y")
    model = make_pipeline(StandardScaler(), make_mlp(MLPClassifier)).fit(frame, labels)
    assert export_onnx(model).predict(X).tolist() == model.predict(frame).tolist()
    compiled = export_c(model)
    assert_close(compiled.predict_proba(X), model.predict_proba(frame))
    assert compiled.get_string("column", 1) == "b"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([PCA(), make_mlp()], "StandardScaler, .*; got PCA"),
        ([FunctionTransformer(np.fliplr), make_mlp()], "each number alone.*got fliplr"),
        ([FunctionTransformer(lambda X: X[:, :2]), make_mlp()], "each number alone"),
        ([StandardScaler(), Ridge()], "must be a densefit .*got sklearn.*Ridge"),
        (
            [StandardScaler(), TabularRegressor(preset="fast", n_members=1, epochs_factor=0.01)],
            "TabularRegressor scales its own .*got StandardScaler",
        ),
    ],
)
def test_other_steps_are_rejected_by_name(tmp_path, steps, message):
    with pytest.raises((ValueError, TypeError), match=message):
        export_model(make_pipeline(*steps).fit(X, UNITS[:, 0]), tmp_path / "model.h")
    assert not any(tmp_path.iterdir())


def test_unfitted_pipeline_is_rejected(tmp_path):
    with pytest.raises(NotFittedError):
        export_model(make_pipeline(StandardScaler(), make_mlp()), tmp_path / "model.h")
