"""Frames, single rows and DLPack arrays as a `Network`'s input, and copies of its insides."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from densefit import MLPRegressor, Network, TabularRegressor, load

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 3)), RNG.normal(size=(60, 2))
COLUMNS = dict(zip("abc", X.T, strict=True))
REORDERED = {"note": ["text"] * 60, **dict(reversed(COLUMNS.items()))}


def create_network():
    return Network([3, 5, 4, 2], "tanh", seed=0, device="numpy")


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_frames_are_matched_by_name(make_frame, tmp_path):
    network, expected, reordered = create_network(), create_network(), make_frame(REORDERED)
    history = network.train(make_frame(COLUMNS), Y, 2, validation=(reordered, Y))
    assert history == expected.train(X, Y, 2, validation=(X, Y))
    network.train(X, Y, 1), expected.train(X, Y, 1)
    assert network.train(reordered, Y, 1) == expected.train(X, Y, 1)
    network.save(tmp_path / "model")
    for own in (network, load(tmp_path / "model"), pickle.loads(pickle.dumps(network))):
        assert_array_equal(own.predict(reordered), expected.predict(X))
    assert_array_equal(network.input_gradient(reordered[:2]), expected.input_gradient(X[:2]))
    with pytest.raises(ValueError, match=r"lacks .?b"):
        network.predict(make_frame({"a": X[:, 0], "c": X[:, 2], "d": X[:, 1]}))


def test_pandas_row_is_matched_by_name():
    network, row = create_network(), pd.DataFrame(REORDERED).iloc[7]
    network.train(pd.DataFrame(COLUMNS), Y, 1)
    assert_array_equal(network.predict(row), network.predict(X[7]))
    assert (
        network.backpropagate(row, Y[7]).total_error
        == network.backpropagate(X[7], Y[7]).total_error
    )


def test_failed_training_records_no_names():
    network = create_network()
    with pytest.raises(ValueError, match="batch_size"):
        network.train(pd.DataFrame(COLUMNS), Y, batch_size=0)
    assert_array_equal(network.predict(pd.DataFrame(X, columns=[*"cba"])), network.predict(X))


@pytest.mark.parametrize("convert", [np.array, list])
def test_train_takes_one_row(convert):
    network, expected = create_network(), create_network()
    assert network.train(convert(X[0]), convert(Y[0]), 3) == expected.train(X[:1], Y[:1], 3)
    assert_equal(network.weights, expected.weights)
    with pytest.raises(ValueError, match="Y must be one row of 2 values"):
        network.train(X[0], Y[:2])


def test_hidden_activations_match_the_weights():
    network = create_network()
    first = np.tanh(X @ network.weights[0] + network.biases[0])
    expected = [first, np.tanh(first @ network.weights[1] + network.biases[1])]
    layers = network.hidden_activations(X), network.hidden_activations(X[3]), expected
    for many, one, own in zip(*layers, strict=True):
        assert_allclose(many, own, atol=1e-6)
        assert_allclose(one, own[3].astype(np.float32), atol=1e-6, strict=True)


@pytest.mark.parametrize("make_copy", [lambda own: own.copy(), copy.copy, copy.deepcopy])
def test_copy_of_the_weights_is_deep(make_copy):
    network = create_network()
    weights, biases = make_copy(network.weights), make_copy(network.biases)
    network.train(X, Y, 1)
    assert_equal((weights, biases), (create_network().weights, create_network().biases))


class DLPackOnly:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.fixture(params=["dlpack", "torch"])
def to_tensor(request):
    if request.param == "dlpack":
        return DLPackOnly
    torch = pytest.importorskip("torch")
    return lambda array: torch.tensor(array, requires_grad=True)


def test_network_takes_tensors(to_tensor):
    network, expected, weights = create_network(), create_network(), abs(Y[:, 0])
    network.train(to_tensor(X), to_tensor(Y), 2, sample_weight=to_tensor(weights))
    expected.train(X, Y, 2, sample_weight=weights)
    assert_array_equal(network.predict(to_tensor(X)), expected.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor(tol=10, random_state=0),
        TabularRegressor(preset="fast", n_members=1, epochs_factor=0.05, random_state=0),
    ],
    ids=["mlp", "tabular"],
)
def test_estimators_take_tensors(to_tensor, model):
    weights = abs(Y[:, 0])
    expected = model.fit(X, Y, weights).predict(X)
    model.fit(to_tensor(X), to_tensor(Y), to_tensor(weights))
    assert_array_equal(model.predict(to_tensor(X)), expected)
