"""The fast path for NumPy arrays must give the results and errors of the checked path."""

import threading

import numpy as np
import pytest

from densefit import Network

X = np.random.default_rng(0).integers(0, 2, (700, 21))


def create_classifier(dtype="float32"):
    return Network([21, 30, 19], "tanh", loss="cross_entropy", seed=0, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("input_dtype", ["f2", "f4", "f8", ">f8", np.longdouble, "i1", "u8", bool])
def test_every_dtype_and_layout_matches_list_input(dtype, input_dtype):
    network = create_classifier(dtype)
    expected, array = network.predict(X.tolist()), X.astype(input_dtype)
    for layout in (array, np.asfortranarray(array)):
        for rows in (np.s_[:], np.s_[::3], np.s_[5], np.s_[5:6], np.s_[6], np.s_[:7]):
            np.testing.assert_array_equal(
                network.predict(layout[rows]), expected[rows], strict=True
            )


@pytest.mark.parametrize("rows", [np.s_[-1], np.s_[-1:], np.s_[:]])
@pytest.mark.parametrize("column", [0, 20])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "finite"), (-np.inf, "finite"), (1e39, "fit in float32")]
)
def test_non_finite_input_is_rejected_despite_saturation(rows, column, value, message):
    network, inputs = create_classifier(), X.astype(float)
    expected = network.predict(inputs[rows])
    inputs[-1, column] = value
    with pytest.raises(ValueError, match=message):
        network.predict(inputs[rows])
    np.testing.assert_array_equal(network.predict(X.astype(float)[rows]), expected)


def test_one_row_prediction_uses_current_weights_and_returns_a_new_array():
    network, row = create_classifier(), X[0].astype(np.float32)
    first = network.predict(row)
    expected = first.copy()
    network.weights = [np.zeros_like(weights) for weights in network.weights]
    np.testing.assert_allclose(network.predict(row), 1 / 19)
    np.testing.assert_array_equal(first, expected)


def test_one_hot_arrays_match_lists_and_are_validated():
    Y = np.eye(19)[np.arange(700) % 19]
    assert create_classifier().train(X, Y, 2) == create_classifier().train(X, Y.tolist(), 2)
    for row in (Y[-1] + np.eye(19)[3], Y[-1] / 2, 0):
        with pytest.raises(ValueError, match=r"sum to 1 .* in row 699"):
            create_classifier().train(X, np.r_[Y[:-1], np.zeros((1, 19)) + row], 1)


@pytest.mark.parametrize("row", [[3e38, 3e38], [3e38, -3e38], [-3e38, -3e38]])
def test_overflowing_row_is_rejected(row):
    network = Network([2, 1])
    network.weights = [[[2.0], [2.0]]]
    with pytest.raises(ValueError, match="row 1 of X is too large"):
        network.predict(np.array([[0, 0], row], np.float32))


def test_map_outputs_uses_the_same_weights_for_every_block():
    network = Network([1, 2000], seed=0)
    writer = threading.Thread(target=lambda: setattr(network, "biases", [np.ones(2000)]))

    def convert(rows, outputs):
        if rows.start == 0:
            writer.start()
            writer.join(0.05)
        return outputs.max()

    assert network.model.map_outputs(np.zeros((1100, 1), np.float32), convert) == [0, 0, 0]
    writer.join()
    assert network.predict([0]).max() == 1


@pytest.mark.parametrize("sizes", [[5, 9, 1], [70, 200, 3], [500, 300, 2]])
@pytest.mark.parametrize("row_count", [1, 11, 3001])
def test_infinite_input_is_rejected_in_any_row(sizes, row_count):
    network, X = Network(sizes, "tanh", seed=0), np.ones((row_count, sizes[0]), np.float32)
    for row in {0, row_count // 2, row_count // 3, row_count - 1}:
        X[row, -1] = np.inf
        with pytest.raises(ValueError, match="finite"):
            network.predict(X)
        X[row, -1] = 1
    assert np.isfinite(network.predict(X)).all()
