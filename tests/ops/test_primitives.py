"""The CPU backend's elementary functions against libm, evaluated through `predict`."""

import math

import numpy as np
import pytest

from densefit import Network
from densefit.ops.activations import HIDDEN_ACTIVATIONS
from densefit.ops.tracing import erfc

DTYPES = ["float32", "float64"]
MAGNITUDES = np.r_[np.geomspace(1e-30, 1, 3000), np.linspace(0, 80, 40001)[1:]]
SIGNED_VALUES = np.r_[-MAGNITUDES, 0, MAGNITUDES]


def evaluate_on_cpu(function, x, dtype, weight=1.0):
    network = Network([1, 1], output=function, dtype=dtype)
    network.weights, network.biases = [[[weight]]], [[0.0]]
    return network.predict(np.asarray(x, dtype)[:, None])[:, 0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [
        (np.exp, math.exp, SIGNED_VALUES),
        (np.expm1, math.expm1, SIGNED_VALUES),
        (np.tanh, math.tanh, SIGNED_VALUES),
        ("sigmoid", lambda x: 1 / (1 + math.exp(-x)), SIGNED_VALUES),
        ("softplus", lambda x: math.log1p(math.exp(x)), SIGNED_VALUES),
        (np.log, math.log, np.r_[MAGNITUDES, 1 / MAGNITUDES]),
        (np.log1p, math.log1p, SIGNED_VALUES[SIGNED_VALUES > -1]),
        (np.sin, math.sin, SIGNED_VALUES[abs(SIGNED_VALUES) < 3]),
    ],
)
def test_error_is_within_four_ulp(function, reference, points, dtype):
    x = points.astype(dtype)
    x = x[x > -1] if function is np.log1p else x
    expected = np.array([reference(float(value)) for value in x])
    errors = abs(evaluate_on_cpu(function, x, dtype) - expected) / np.spacing(
        abs(expected).astype(dtype)
    )
    assert errors.max() <= 4


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("function", "reference"), [(np.sin, math.sin), (np.cos, math.cos), (erfc, math.erfc)]
)
def test_absolute_error_is_bounded(function, reference, dtype):
    x = SIGNED_VALUES.astype(dtype)
    expected = [reference(float(value)) for value in x]
    assert abs(evaluate_on_cpu(function, x, dtype) - expected).max() <= 32 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_inputs(dtype):
    max_value, infinity = np.finfo(dtype).max, np.inf
    assert evaluate_on_cpu(np.exp, [-max_value, -800, 800, max_value], dtype).tolist() == [
        0,
        0,
        infinity,
        infinity,
    ]
    assert evaluate_on_cpu(np.expm1, [-max_value, max_value], dtype).tolist() == [-1, infinity]
    assert evaluate_on_cpu("sigmoid", [-max_value, max_value], dtype, weight=2).tolist() == [0, 1]
    assert evaluate_on_cpu("tanh", [-max_value, max_value], dtype, weight=2).tolist() == [-1, 1]
    assert abs(evaluate_on_cpu("tanh", SIGNED_VALUES, dtype)).max() == 1
    np.testing.assert_equal(
        evaluate_on_cpu(np.log, [-1, 0, max_value], dtype, 2), [np.nan, -infinity, infinity]
    )
    min_normal = np.finfo(dtype).tiny
    assert evaluate_on_cpu(np.log1p, [min_normal], dtype).tolist() == [min_normal]
    near_overflow = np.log(max_value) - 0.01
    assert evaluate_on_cpu(np.exp, [near_overflow], dtype) == pytest.approx(
        math.exp(near_overflow), rel=1e-6
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", [*HIDDEN_ACTIVATIONS, "exp", np.log, np.sin])
def test_nan_propagates(activation, dtype):
    network = Network([1, 1], output=activation, dtype=dtype)
    network.biases[0][0] = np.nan
    assert np.isnan(network.predict([1.0])).all()
