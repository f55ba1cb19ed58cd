"""The ONNX and C exports of a `Network` match its predictions, for every formula."""

import numpy as np
import pytest

from densefit import Network, export_model
from densefit.backends.model import Model
from densefit.export import c_syntax, onnx_builder
from densefit.nn.architecture import build_architecture
from densefit.nn.layers import NumericEmbedding, Scale
from densefit.ops.activations import HIDDEN_ACTIVATIONS, OUTPUT_ACTIVATIONS
from densefit.ops.formula import PRIMITIVES
from densefit.ops.tracing import SYMBOLS, trace

X = np.random.default_rng(0).normal(size=(40, 5))


def make_network(sizes, **params):
    return Network(sizes, init="gaussian", seed=0, device="numpy", **params)


def test_both_writers_implement_every_primitive():
    expected = {*PRIMITIVES, "constant"}
    assert set(onnx_builder.OnnxBuilder().build_primitive_table(np.float32)) == expected
    assert (
        set(c_syntax.FormulaCode(trace(abs, 1), np.float32, ["x"])._build_primitive_table())
        == expected
    )


@pytest.mark.parametrize("output", OUTPUT_ACTIVATIONS)
def test_each_activation_matches_up_to_saturation(export_and_load, assert_close, output):
    net = make_network([5, 4], output=output)
    model = export_and_load(net)
    for scale in (1, 5) if output == "exp" else (1, 5, 1e4):
        assert_close(model.predict(X * scale), net.predict(X * scale))


def test_deep_network_with_every_hidden_activation_matches(export_and_load, assert_close):
    sizes = [5, *(7 + 5 * (layer % 3) for layer in range(len(HIDDEN_ACTIVATIONS))), 1]
    net = make_network(sizes, activation=HIDDEN_ACTIVATIONS)
    assert_close(export_and_load(net).predict(X), net.predict(X))


def apply_every_primitive(z):
    mixture = np.sin(z) - np.cos(-z) / np.sqrt(1 + z * z) + SYMBOLS["erfc"](z)
    return np.where(z > -0.5, mixture, np.log(abs(z)) * np.tanh(z)) - -2.5 * np.minimum(z, np.inf)


@pytest.mark.parametrize("function", [apply_every_primitive, lambda z: 0.25, np.sinh])
def test_custom_activation_matches(export_and_load, assert_close, function):
    net = make_network([5, 6, 3], activation=function, output=function)
    assert_close(export_and_load(net).predict(X / 4), net.predict(X / 4))


@pytest.mark.parametrize("function", [np.expm1, np.log1p])
@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1e-3, 0.2])
def test_expm1_and_log1p_are_accurate_near_zero(export_and_load, assert_close, function, scale):
    net = make_network([5, 5], output=function)
    net.weights, net.biases = [np.eye(5)], [np.zeros(5)]
    assert_close(export_and_load(net).predict(X * scale), net.predict(X * scale))


def test_float64_network_is_exported_in_float32(export_and_load, assert_close):
    net = make_network([5, 9, 2], dtype="float64")
    predictions = export_and_load(net).predict(X)
    assert predictions.dtype == np.float32
    assert_close(predictions, net.predict(X))


@pytest.mark.parametrize("sizes", [[5, 9, 2], [5, 2]])
def test_unix_times_need_float64_inputs(export_and_load, assert_close, sizes):
    net, times = make_network(sizes, dtype="float64"), 1.7e9 + 60 * X
    net.weights[0][:] /= 60
    net.biases[0][:] -= 1.7e9 * net.weights[0].sum(axis=0)
    with pytest.raises(ValueError, match="set `input_dtype` to float64"):
        export_and_load(net)
    assert_close(export_and_load(net, input_dtype="float64").predict(times), net.predict(times))


@pytest.mark.parametrize("embedded", [0, 2, 5])
def test_numeric_embedding_matches(export_and_load, assert_close, embedded):
    net, rng = make_network([5, 8, 2]), np.random.default_rng(1)
    layers = [Scale("scale", 5 - embedded)] if embedded < 5 else []
    layers += [NumericEmbedding("embedding", embedded)] if embedded else []
    architecture = build_architecture(net.sizes, "relu", None, "squared_error", "float32", layers)
    net.model, shapes = Model(architecture, "numpy"), architecture.parameter_shapes
    net.model.set_parameters({name: rng.normal(size=shape) for name, shape in shapes.items()})
    assert_close(export_and_load(net).predict(X), net.predict(X))


def test_nan_input_propagates_to_output(export_and_load):
    predictions = export_and_load(make_network([2, 4, 1])).predict([[np.nan, 1], [0, 1]])
    assert np.isnan(predictions[:, 0]).tolist() == [True, False]


@pytest.mark.parametrize("name", ["net.onnx", "net.h"])
def test_float32_overflow_is_rejected_and_preserves_existing_file(tmp_path, name):
    net = make_network([1, 1], dtype="float64")
    net.weights = [[[1e60]]]
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=r"finite in float32; got 1e\+60"):
        export_model(net, tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_model_over_onnx_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_builder, "_MAX_CONSTANT_BYTES", 100)
    with pytest.raises(ValueError, match="ONNX file size limit of 100 bytes"):
        export_model(make_network([5, 6]), tmp_path / "net.onnx")
