"""precision="bfloat16": with native instructions if the host has them, and emulated."""

import re
from dataclasses import replace

import numpy as np
import pytest
from network_cases import get_state_bytes

from densefit import SGD, DeviceError, MLPRegressor, Network, load
from densefit.backends.cpu import backend
from densefit.backends.cpu.codegen import compiler
from densefit.backends.cpu.codegen.target import Target, get_host_target
from densefit.backends.cpu.kernels import matmul
from densefit.backends.cpu.kernels.epilogues import AccumulateEpilogue
from densefit.backends.cpu.planning.lowering import MIN_BFLOAT16_DIMENSION


def emulate_pair_products(accumulator, a, b, is_x86):
    a, b = (operand.cast("bitcast", "i32") for operand in (a, b))
    for extract_half in (lambda pair: pair & 0xFFFF0000, lambda pair: pair << 16):
        a_half, b_half = (extract_half(pair).cast("bitcast", "float") for pair in (a, b))
        accumulator = accumulator + a_half * b_half
    return accumulator


def patch_host_target(monkeypatch, **fields):
    target = replace(get_host_target(), **fields)
    monkeypatch.setattr(backend, "get_host_target", lambda: target)


@pytest.fixture(params=["native", 16, 64])
def bfloat16_target(request, monkeypatch):
    monkeypatch.setattr(
        "densefit.backends.cpu.threads.choose_thread_count",
        lambda cycles, step_count, n_jobs: n_jobs or 1,
    )
    monkeypatch.setattr(backend, "has_fast_pair_products", lambda target: True)
    if request.param == "native":
        if not get_host_target().has_bfloat16:
            pytest.skip("this processor has no bfloat16 instructions")
        return
    # An impossible register count gives the emulated kernels their own cache keys.
    patch_host_target(monkeypatch, vector_bytes=request.param, register_count=33, has_bfloat16=True)
    monkeypatch.setattr(matmul, "add_pair_products", emulate_pair_products)


def round_to_bfloat16(array):
    fraction, exponent = np.frexp(array.astype(np.float32).astype(float))
    return np.ldexp(np.copysign(np.floor(abs(fraction) * 256 + 0.5), fraction) / 256, exponent)


def train_reference_epoch(weights, biases, X, Y, batch_size, rate, round_operand):
    """Run SGD for tanh and squared error, applying `round_operand` in large matmuls."""

    def multiply(a, b, is_large):
        return round_operand(a) @ round_operand(b) if is_large else a @ b

    weights, biases = ([array.astype(float) for array in group] for group in (weights, biases))
    is_large_layer = [min(w.shape) >= MIN_BFLOAT16_DIMENSION for w in weights]
    for start in range(0, len(X), batch_size):
        a, y = [X[start : start + batch_size]], Y[start : start + batch_size]
        for w, b, is_large in zip(weights, biases, is_large_layer, strict=True):
            a.append(np.tanh(multiply(a[-1], w, is_large) + b))
        delta = (a[-1] - y) * (1 - a[-1] ** 2) / len(y)
        for layer in reversed(range(len(weights))):
            derivative = 1 - a[layer] ** 2
            previous_delta = multiply(delta, weights[layer].T, is_large_layer[layer]) * derivative
            weights[layer] -= rate * multiply(a[layer].T, delta, is_large_layer[layer])
            biases[layer] -= rate * delta.sum(0)
            delta = previous_delta
    return weights


@pytest.mark.parametrize(
    ("sizes", "row_count", "batch_size"),
    [([49, 67, 51], 168, 101), ([65, 48, 3], 1300, 1201), ([130, 530, 270, 2], 83, 50)],
)
def test_only_large_matmul_operands_are_rounded(bfloat16_target, sizes, row_count, batch_size):
    rng = np.random.default_rng(0)
    X, Y = (rng.uniform(-1, 1, (row_count, width)).astype("f4") for width in (sizes[0], sizes[-1]))
    serial, parallel = (
        Network(sizes, "tanh", "tanh", seed=0, precision="bfloat16", n_jobs=n) for n in (1, 3)
    )
    args = serial.weights, serial.biases, X, Y, batch_size, 0.05
    expected = train_reference_epoch(*args, round_to_bfloat16)
    unrounded = train_reference_epoch(*args, np.asarray)
    for network in (serial, parallel):
        network.train(X, Y, 1, batch_size, SGD(0.05), shuffle=False)
    assert get_state_bytes(parallel) == get_state_bytes(serial)
    for actual, reference, full_precision in zip(serial.weights, expected, unrounded, strict=True):
        # Compare means, because values near a rounding tie make a few weights differ more.
        assert abs(actual - reference).mean() < abs(actual - full_precision).mean() / 4


@pytest.mark.parametrize(
    ("cpu", "density", "is_rounded"),
    [
        ("znver4", 1, True),
        ("neoverse-v1", 1, True),
        ("znver4", 0.1, False),
        ("sapphirerapids", 1, False),
        ("apple-m2", 1, False),
    ],
)
def test_products_stay_in_float32_where_bfloat16_is_slower(monkeypatch, cpu, density, is_rounded):
    is_fast = backend.has_fast_pair_products(replace(get_host_target(), cpu=cpu))
    monkeypatch.setattr(backend, "has_fast_pair_products", lambda target: is_fast)
    patch_host_target(monkeypatch, register_count=33, has_bfloat16=True)
    monkeypatch.setattr(matmul, "add_pair_products", emulate_pair_products)
    X = np.random.default_rng(0).random((64, 64), np.float32)
    networks = [Network([64, 64], seed=0, precision=name) for name in ("full", "bfloat16")]
    for network in networks:
        network.train(X * (density > X), X, 1, 64)
    assert (get_state_bytes(networks[0]) != get_state_bytes(networks[1])) == is_rounded


def test_loaded_model_resumes_training_and_predicts_without_bfloat16(
    bfloat16_target, monkeypatch, tmp_path
):
    X = np.random.default_rng(0).normal(size=(60, 50))
    network = Network([50, 50, 1], precision="bfloat16")
    estimator = MLPRegressor(hidden_layer_sizes=50, precision="bfloat16").partial_fit(X, X[:, 0])
    assert estimator.coefs_[0].dtype == np.float32
    for name, model in (("network", network), ("estimator", estimator)):
        model.save(tmp_path / name)
    loaded_network = load(tmp_path / "network")
    assert loaded_network.train(X, X[:, 0], 2, 60) == network.train(X, X[:, 0], 2, 60)

    patch_host_target(monkeypatch, has_bfloat16=False)
    loaded_estimator = load(tmp_path / "estimator")
    np.testing.assert_allclose(loaded_estimator.predict(X), estimator.predict(X), atol=1e-5)
    with pytest.raises(DeviceError, match="needs a processor with"):
        loaded_estimator.partial_fit(X, X[:, 0])
    loaded_estimator.set_params(precision="full").partial_fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, DeviceError, 'AVX-512 BF16 or Arm BF16; this one .* Use precision="full"'),
        ({"dtype": "float64"}, ValueError, "needs dtype float32"),
        ({"device": "numpy"}, ValueError, 'needs device="cpu"'),
        ({"precision": "half"}, ValueError, "precision must be one of 'full', 'bfloat16'"),
    ],
)
def test_unsupported_configuration_raises(monkeypatch, options, error, message):
    patch_host_target(monkeypatch, has_bfloat16=False)
    with pytest.raises(error, match=message):
        Network([2, 1], **{"precision": "bfloat16"} | options)


def test_float64_estimator_rejects_bfloat16():
    estimator = MLPRegressor().partial_fit([[0.0], [1.0]], [0, 1]).set_params(precision="bfloat16")
    with pytest.raises(ValueError, match="needs dtype float32; got float64"):
        estimator.partial_fit([[0.0], [1.0]], [0, 1])


def test_lbfgs_rejects_bfloat16():
    with pytest.raises(ValueError, match="precision needs the solver"):
        MLPRegressor(solver="lbfgs", precision="bfloat16").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "znver5", "", 64, 32), r"vdpbf16ps.*zmm"),
        (Target("aarch64-unknown-linux-gnu", "neoverse-v1", "", 16, 32), r"bfdot\s+v\d+\.4s"),
    ],
)
def test_micro_kernel_uses_dot_product_instructions_without_spills(target, instruction):
    kernel = matmul.TiledMatmulKernel("float", AccumulateEpilogue(), 6, 4, is_bfloat16=True)
    assembly = compiler.generate_assembly(kernel, target)
    matches = list(re.finditer(instruction, assembly))
    assert len(matches) == 24
    assert not re.search(r"rsp|\[sp", assembly[matches[0].start() : matches[-1].end()])
