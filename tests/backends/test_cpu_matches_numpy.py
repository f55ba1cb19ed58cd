"""The CPU backend must match the NumPy backend for any shape, at every vector width."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_cases import create_input_layers, create_random_model, train_without_shuffling
from scipy import sparse

from densefit import SGD, Adam, AdamW, Network
from densefit.backends import storage
from densefit.backends.cpu.backend import CpuBackend
from densefit.backends.cpu.codegen.target import get_host_target
from densefit.backends.cpu.kernels.fused_step import FusedStepKernel
from densefit.backends.cpu.planning import memory
from densefit.backends.interface import Dataset, ParameterGroup, SparseMatrix, never_stop
from densefit.nn.architecture import build_architecture
from densefit.ops.activations import HIDDEN_ACTIVATIONS
from densefit.training.config import TrainingConfig

# (vector bytes, register count). LLVM splits wide vectors, so every width runs on every host.
VECTOR_WIDTHS = [(16, 32), (32, 16), (64, 32)]
BOUNDARY_SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33, 63, 65, 128, 130]
TASKS = [
    ("identity", "squared_error"),
    ("sigmoid", "cross_entropy"),
    ("softmax", "cross_entropy"),
    ("softmax", "squared_error"),
    ("exp", "poisson"),
    ("tanh", "huber"),
]
OPTIMIZERS = [
    SGD(0.01),
    SGD(0.01, 0.9),
    SGD(0.01, 0.9, True),
    Adam(epsilon=1e-2),
    AdamW(epsilon=1e-2),
]
REDZONE_SIZE = 4096


@pytest.fixture(scope="module")
def check_redzones():
    """Surround buffers with NaN redzones. Reads propagate NaN; the yielded check finds writes."""
    buffers = []

    def allocate_with_redzones(count, dtype, allocate_zeros=storage.allocate_aligned):
        padded = allocate_zeros(count + 2 * REDZONE_SIZE, dtype)
        padded[:REDZONE_SIZE].view(np.uint8)[:] = padded[-REDZONE_SIZE:].view(np.uint8)[:] = 255
        buffers.append(padded)
        return padded[REDZONE_SIZE:-REDZONE_SIZE]

    def assert_redzones_intact():
        for padded in buffers:
            redzones = np.r_[padded[:REDZONE_SIZE], padded[-REDZONE_SIZE:]]
            assert (redzones.view(np.uint8) == 255).all()
        buffers.clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "allocate_aligned", allocate_with_redzones)
        patch.setattr(memory, "allocate_aligned", allocate_with_redzones)
        yield assert_redzones_intact


def pad_with_nan(array):
    padded = np.full(array.size + 64, np.nan, array.dtype)
    padded[32:-32] = array.ravel()
    return padded[32:-32].reshape(array.shape)


def create_network_pair(sizes, width, thread_count, **options):
    cpu_network, numpy_network = (
        Network(sizes, seed=0, device=name, **options) for name in ("cpu", "numpy")
    )
    model = cpu_network.model
    target = replace(get_host_target(), vector_bytes=width[0], register_count=width[1])
    model.backend = CpuBackend(model.architecture, model.storage, thread_count, target)
    return cpu_network, numpy_network


def create_padded_data(sizes, row_count, dtype):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count, sizes[0])).astype(dtype)
    Y = rng.dirichlet(np.ones(sizes[-1]), row_count).astype(dtype).clip(0, 1)
    return pad_with_nan(X), pad_with_nan(Y), rng.integers(0, 3, row_count) + np.eye(row_count)[0]


def assert_training_matches(cpu_network, numpy_network, X, Y, **options):
    tolerance = 3e-4 if cpu_network.weights[0].dtype == np.float32 else 1e-10
    histories = [
        network.train(X, Y, validation=(X, Y), **options)
        for network in (cpu_network, numpy_network)
    ]
    for name in ("loss", "penalty", "validation_loss"):
        np.testing.assert_allclose(
            *(getattr(history, name) for history in histories), rtol=tolerance, atol=tolerance
        )
    for actual, expected in zip(
        cpu_network.weights + cpu_network.biases,
        numpy_network.weights + numpy_network.biases,
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10)
    np.testing.assert_allclose(
        cpu_network.predict(X), numpy_network.predict(X), rtol=tolerance, atol=tolerance
    )
    parameters = cpu_network.model.storage
    padding = parameters.buffer.copy()
    parameters.layout.fill(padding, dict.fromkeys(parameters.parameters, 0))
    assert not padding.any()


@pytest.fixture(scope="module", autouse=True)
def force_thread_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "densefit.backends.cpu.threads.choose_thread_count",
            lambda cycles, step_count, n_jobs: n_jobs or 1,
        )
        yield


@pytest.mark.parametrize("width", VECTOR_WIDTHS)
@settings(max_examples=20)
@given(
    sizes=st.lists(st.sampled_from(BOUNDARY_SIZES), min_size=2, max_size=4),
    activation=st.sampled_from(HIDDEN_ACTIVATIONS),
    task=st.sampled_from(TASKS),
    dtype=st.sampled_from(["float64", "float32"]),
    optimizer=st.sampled_from(OPTIMIZERS),
    batch_size=st.sampled_from([1, 2, 5, 7, 16, 33, 50]),
    thread_count=st.integers(1, 3),
    l2=st.sampled_from([0, 0.5]),
    dropout=st.sampled_from([0, 0.25]),
    has_sample_weights=st.booleans(),
)
def test_small_shapes_match(
    check_redzones,
    width,
    sizes,
    activation,
    task,
    dtype,
    optimizer,
    batch_size,
    thread_count,
    l2,
    dropout,
    has_sample_weights,
):
    output, loss = task
    output = "sigmoid" if output == "softmax" and sizes[-1] == 1 else output
    networks = create_network_pair(
        sizes, width, thread_count, activation=activation, output=output, loss=loss, dtype=dtype
    )
    X, Y, sample_weight = create_padded_data(sizes, 37, dtype)
    options = {"batch_size": batch_size, "optimizer": optimizer, "l2": l2, "dropout": dropout}
    assert_training_matches(
        *networks,
        X / 4,
        Y,
        epochs=2,
        sample_weight=sample_weight if has_sample_weights else None,
        **options,
    )
    check_redzones()


@pytest.mark.parametrize(
    ("sizes", "batch_size", "width", "task", "optimizer"),
    [
        ([21, 32, 3], 1, VECTOR_WIDTHS[1], TASKS[5], OPTIMIZERS[0]),
        ([21, 37, 3], 1, VECTOR_WIDTHS[2], TASKS[1], OPTIMIZERS[1]),
        ([150, 1, 140, 2], 2, VECTOR_WIDTHS[0], TASKS[0], OPTIMIZERS[2]),
        ([3, 19, 9, 70], 3, VECTOR_WIDTHS[1], TASKS[2], OPTIMIZERS[3]),
        ([5, 11, 17], 8, VECTOR_WIDTHS[0], TASKS[3], OPTIMIZERS[4]),
        ([9, 1], 5, VECTOR_WIDTHS[2], TASKS[4], OPTIMIZERS[0]),
    ],
)
def test_fused_steps_match(check_redzones, sizes, batch_size, width, task, optimizer):
    networks = create_network_pair(
        sizes, width, 2, activation="silu", output=task[0], loss=task[1], dtype="float64"
    )
    X, Y, sample_weight = create_padded_data(sizes, 37, "float64")
    options = {"batch_size": batch_size, "optimizer": optimizer, "l2": 0.5, "dropout": 0.25}
    assert_training_matches(*networks, X / 4, Y, epochs=2, sample_weight=sample_weight, **options)
    program = networks[0].model.backend._plans["train"].runner.program
    assert [type(kernel) for kernel in program._machine_codes] == [FusedStepKernel]
    check_redzones()


def test_fused_step_applies_parameter_groups():
    architecture = build_architecture([5, 9, 3], "tanh", None, "squared_error", "float64")
    groups = ParameterGroup(("dense0.weights",), 2, 3), ParameterGroup(("dense1.biases",), 0.5, 7)
    config = TrainingConfig(2, 4, AdamW(0.01, weight_decay=0.5), parameter_groups=groups)
    X, Y, _ = create_padded_data([5, 3], 37, "float64")
    models = [create_random_model(architecture, device) for device in ("cpu", "numpy")]
    for model in models:
        train_without_shuffling(model, Dataset(X, Y), config)
    np.testing.assert_allclose(*(model.storage.buffer for model in models), atol=1e-12)


LARGE_CASES = {
    "split-K": ([300, 150, 130, 3], 25, 10),
    "split-K and dot products": ([530, 140, 70, 20], 7, 3),
    "packed split-K, split by columns": ([600, 290, 3], 150, 130),
    "split-K in several blocks": ([900, 120, 2], 500, 480),
    "packed, split by columns": ([270, 300, 290, 40], 150, 110),
    "several blocks": ([9, 20, 18, 2], 1500, 1100),
    "many blocks of columns": ([3, 1500, 300], 220, 210),
    "deep dot products": ([700, 2, 300, 1, 3], 9, 1),
    "gradient shards with wide layers": ([40, 600, 130, 2], 900, 800),
    "large depth": ([5000, 9, 4], 70, 60),
}


@pytest.mark.parametrize("width", VECTOR_WIDTHS)
@pytest.mark.parametrize("case", LARGE_CASES)
def test_large_shapes_match_and_are_independent_of_thread_count(check_redzones, case, width):
    sizes, row_count, batch_size = LARGE_CASES[case]
    X, Y, sample_weight = create_padded_data(sizes, row_count, "float64")
    options = {"epochs": 2, "batch_size": batch_size, "optimizer": Adam(epsilon=1e-2), "l2": 0.5}
    options |= {"dropout": 0.2, "sample_weight": sample_weight}
    serial, numpy_network = create_network_pair(
        sizes, width, 1, loss="cross_entropy", dtype="float64"
    )
    assert_training_matches(serial, numpy_network, X, Y, **options)
    expected = serial.train(X, Y, **options)
    for thread_count in (2, 5):
        parallel, _ = create_network_pair(
            sizes, width, thread_count, loss="cross_entropy", dtype="float64"
        )
        parallel.train(X, Y, **options)
        assert parallel.train(X, Y, **options) == expected
        np.testing.assert_array_equal(parallel.model.storage.buffer, serial.model.storage.buffer)
        np.testing.assert_array_equal(parallel.predict(X), serial.predict(X))
    check_redzones()


@pytest.mark.parametrize(
    ("index_type", "batch_size", "thread_count"), [("i4", 7, 1), ("i8", 450, 3)]
)
@pytest.mark.parametrize(("hidden_size", "width"), [(75, VECTOR_WIDTHS[1]), (3, VECTOR_WIDTHS[0])])
def test_sparse_input_matches(
    check_redzones, index_type, batch_size, thread_count, hidden_size, width
):
    sizes = [301, hidden_size, 3]
    X = sparse.random_array((500, 301), density=0.01, format="csr", rng=0)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    networks = create_network_pair(sizes, width, thread_count, dtype="float64")
    _, Y, _ = create_padded_data(sizes, 500, "float64")
    assert_training_matches(*networks, X, Y, epochs=2, batch_size=batch_size, l2=0.1, dropout=0.1)
    np.testing.assert_allclose(networks[0].predict(X), networks[0].predict(X.toarray()), atol=1e-12)
    check_redzones()


@pytest.mark.parametrize("class_count", [2, 11, 70])
def test_labels_and_one_hot_targets_give_the_same_gradient(class_count):
    cpu_network, numpy_network = create_network_pair(
        [6, 30, class_count], VECTOR_WIDTHS[1], 2, loss="cross_entropy", dtype="float64"
    )
    X, _, sample_weight = create_padded_data([6, class_count], 700, "float64")
    labels = np.arange(700, dtype=np.int32) % class_count
    loss, gradients = cpu_network.model.backend.compute_gradient(
        Dataset(X, labels, sample_weight), never_stop
    )
    for targets in (labels, np.eye(class_count)[labels]):
        expected = numpy_network.model.backend.compute_gradient(
            Dataset(X, targets, sample_weight), never_stop
        )
        assert loss == pytest.approx(expected[0], rel=1e-12)
        assert gradients.keys() == expected[1].keys()
        for name, actual in gradients.items():
            np.testing.assert_allclose(actual, expected[1][name], atol=1e-10)


def test_out_of_range_sparse_indices_are_rejected():
    network = Network([4, 3, 1])
    X = sparse.csr_array(np.eye(4))
    X.indices[2] = -7
    with pytest.raises(ValueError, match=r"sparse column indices must be in \[0, 4\)"):
        network.model.predict(SparseMatrix(X.data.astype("f4"), X.indices, X.indptr, 4))


@pytest.mark.parametrize(
    ("input_count", "embedded_feature_count", "hidden_size", "batch_size", "width"),
    [
        (7, 3, 20, 64, VECTOR_WIDTHS[0]),
        (21, 0, 9, 3, VECTOR_WIDTHS[1]),
        (5, 5, 33, 450, VECTOR_WIDTHS[2]),
        (11, 2, 3, 40, VECTOR_WIDTHS[1]),
        (60, 41, 70, 9, VECTOR_WIDTHS[1]),
    ],
)
def test_embeddings_and_parameter_groups_match(
    check_redzones, input_count, embedded_feature_count, hidden_size, batch_size, width
):
    layers = create_input_layers(input_count, embedded_feature_count)
    sizes, rng = [input_count, hidden_size, 3], np.random.default_rng(0)
    architecture = build_architecture(sizes, "silu", None, "cross_entropy", "float64", layers)
    groups = tuple(
        ParameterGroup((name,), *rng.random(2).tolist()) for name in architecture.parameter_shapes
    )
    optimizer = AdamW(0.01, epsilon=1e-2)
    config = TrainingConfig(2, batch_size, optimizer, 0.5, 0.1, parameter_groups=groups)
    X, Y, _ = create_padded_data([input_count, 3], 500, "float64")
    target = replace(get_host_target(), vector_bytes=width[0], register_count=width[1])
    results = []
    for thread_count in (None, 1, 3):
        model = create_random_model(architecture, "numpy")
        if thread_count:
            model.backend = CpuBackend(architecture, model.storage, thread_count, target)
        train_without_shuffling(model, Dataset(X, Y), config)
        results.append(np.r_[model.storage.buffer, model.predict(X).ravel()])
    np.testing.assert_allclose(results[1], results[0], atol=1e-10)
    np.testing.assert_array_equal(results[2], results[1])
    check_redzones()
