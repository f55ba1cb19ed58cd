"""The native evaluation of each type of graph node matches NumPy, for any number of rows."""

import numpy as np
import pytest

from densefit.backends.cpu.graphs.program import GraphProgram
from densefit.ops import graph


def evaluate(build_output, x):
    row = graph.Input(x.shape[1], np.float64)
    return GraphProgram(build_output(row), [row]).run(x.T)


@pytest.mark.parametrize("row_count", [0, 1, 7, 8, 32, 33, 100])
def test_elementwise_nodes_broadcast_and_rearrange(row_count):
    x, offsets = np.random.default_rng(0).normal(1e9, 1, (row_count, 3)), np.array([1e9, 1e9 - 2])

    def build_output(row):
        pair, single = graph.Gather(row, np.array([2, 0])), graph.Gather(row, np.array([1]))
        centred = graph.build_elementwise(np.subtract, pair, offsets, dtype=np.float64)
        ratios = graph.build_elementwise(np.divide, pair, single, dtype=np.float64)
        return graph.Concat(np.float32, graph.build_elementwise(np.tanh, centred), ratios)

    expected = np.c_[np.tanh(x[:, [2, 0]] - offsets), x[:, [2, 0]] / x[:, [1]]]
    np.testing.assert_allclose(evaluate(build_output, x), expected, atol=1e-6)


def test_fractional_part_matches_floor():
    x = np.array([[0, 0.5, 1.5, 2.5, -0.25, -3, 1e9 + 0.75, 2.0**52 + 1, -1e300, np.nan]]).T
    np.testing.assert_array_equal(evaluate(graph.FractionalPart, x), x - np.floor(x))


@pytest.mark.parametrize("knot_count", [1, 2, 3, 8, 9, 300])
def test_search_stays_within_each_element_s_knots(knot_count):
    knots = np.r_[0.0, 5, np.arange(knot_count)]
    x = np.r_[-np.inf, np.arange(-1, knot_count + 1, 0.5), np.inf][:, None].repeat(2, axis=1)
    first, last = np.array([0, 2]), np.array([1, knot_count + 1])
    expected = np.c_[x[:, 0] >= 5, 2 + np.clip(np.floor(x[:, 1]), 0, knot_count - 1)]
    actual = evaluate(lambda row: graph.SearchSorted(row, knots, first, last), x)
    np.testing.assert_array_equal(actual, expected)


def test_lookup_never_reads_outside_its_table():
    x = np.array([[1, 2, 0, -1, 3, 1e300, np.nan]]).T
    actual = evaluate(lambda row: graph.Lookup(np.array([5, 6, 7], np.float32), row), x)
    assert actual[:, 0].tolist() == [6, 7, 5, 5, 7, 7, 5]
