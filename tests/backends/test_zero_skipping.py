"""Products that skip zeros must give the same values as dense products."""

from dataclasses import replace

import numpy as np
import pytest

from densefit import SGD, Adam, Network
from densefit.backends.cpu import backend, threads
from densefit.backends.cpu.codegen import compiler
from densefit.backends.cpu.codegen.target import get_host_target
from densefit.backends.cpu.kernels.zero_skipping import ZeroSkippingMatmulKernel
from densefit.backends.cpu.planning import lowering
from densefit.backends.cpu.runtime import program


@pytest.fixture
def skipping_kernels(monkeypatch):
    """The zero-skipping kernels of the programs that the test builds."""
    kernels = set()

    def record_kernel(kernel, target):
        if isinstance(kernel, ZeroSkippingMatmulKernel):
            kernels.add(kernel)
        return compiler.get_machine_code(kernel, target)

    monkeypatch.setattr(program, "get_machine_code", record_kernel)
    monkeypatch.setattr(threads, "choose_thread_count", lambda cycles, steps, n_jobs: n_jobs or 1)
    return kernels


def create_inputs(row_count, column_count, density):
    rng = np.random.default_rng(0)
    shape = row_count, column_count
    return (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)


@pytest.mark.parametrize(
    ("sizes", "batch_size", "optimizer", "vector_bytes", "register_count"),
    [
        ([333, 201, 150, 3], 130, Adam(), 32, 16),
        ([130, 390, 380, 3], 290, SGD(0.01, 0.9), 64, 32),
        ([70, 100, 90, 3], 290, SGD(0.01), 16, 32),
    ],
)
def test_training_equals_dense_training(
    skipping_kernels, monkeypatch, sizes, batch_size, optimizer, vector_bytes, register_count
):
    target = replace(get_host_target(), vector_bytes=vector_bytes, register_count=register_count)
    monkeypatch.setattr(backend, "get_host_target", lambda: target)
    X, Y = create_inputs(301, sizes[0], 0.2), create_inputs(301, 3, 1)

    def train_network(n_jobs):
        network = Network(sizes, "relu", seed=0, n_jobs=n_jobs)
        history = network.train(X, Y, 2, batch_size, optimizer, l2=0.5)
        return np.r_[network.model.storage.buffer, network.predict(X).ravel()], history

    serial, history = train_network(1)
    assert len({type(kernel.epilogue) for kernel in skipping_kernels}) == 3
    monkeypatch.setattr(lowering, "MAX_CALL_CYCLES", 1)  # one call for each panel
    parallel, parallel_history = train_network(3)
    np.testing.assert_array_equal(parallel, serial)
    assert parallel_history == history

    monkeypatch.setattr(lowering, "_TILE_CYCLES_PER_TERM", 0)
    skipping_kernels.clear()
    dense, dense_history = train_network(1)
    assert not skipping_kernels
    np.testing.assert_array_equal(serial, dense)
    np.testing.assert_allclose(history.penalty, dense_history.penalty, rtol=1e-5)


@pytest.mark.parametrize(
    ("activation", "density", "expected"),
    [("tanh", 1, False), ("tanh", 0.1, True), ("relu", 1, True), ("leaky_relu", 1, False)],
)
def test_zeros_are_skipped_only_where_expected(skipping_kernels, activation, density, expected):
    Network([256, 256, 256, 1], activation).predict(create_inputs(2000, 256, density))
    assert bool(skipping_kernels) == expected


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weight_times_zero_is_nan(skipping_kernels, value):
    network, X = Network([256, 256, 256], "relu", seed=0), create_inputs(288, 256, 1)
    network.biases[0][70] = -1e9  # this unit is zero in every row
    network.weights[1][70, 200] = value
    is_nan = np.isnan(network.predict(X))
    assert skipping_kernels
    np.testing.assert_array_equal(is_nan, np.tile(np.arange(256) == 200, (288, 1)))


def test_nan_activation_is_not_skipped(skipping_kernels):
    network = Network([256, 256, 256], "relu", seed=0)
    network.biases[0][70] = np.nan
    assert np.isnan(network.predict(create_inputs(288, 256, 1))).all()
    assert skipping_kernels
