"""Ensemble prediction in one native pass, and the workers that short predictions retain."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from network_cases import create_input_layers, create_random_model
from scipy import sparse

from densefit import Network
from densefit.backends.cpu import predictor, threads
from densefit.backends.cpu.runtime import retained_workers
from densefit.backends.interface import SparseMatrix
from densefit.backends.model import predict_ensemble
from densefit.nn.architecture import build_architecture


@pytest.fixture(autouse=True)
def force_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "choose_thread_count", lambda cycles, steps, n_jobs: n_jobs or 1)
    retained_workers.release_workers()
    yield
    retained_workers.release_workers()


def set_idle_timeout(monkeypatch, seconds):
    for module in (predictor, retained_workers):
        monkeypatch.setattr(module, "MAX_IDLE_SECONDS", seconds)


def create_members(sizes, embedded_count=None, n_jobs=1, member_count=3):
    layers = [] if embedded_count is None else create_input_layers(sizes[0], embedded_count)
    architecture = build_architecture(sizes, "silu", None, "cross_entropy", "float32", layers)
    return [
        create_random_model(architecture, n_jobs=n_jobs, seed=seed) for seed in range(member_count)
    ]


def assert_matches_members(models, X, logits=False):
    expected = np.array([model.predict(X, logits) for model in models])
    np.testing.assert_array_equal(predict_ensemble(models, X, logits), expected, strict=True)


@pytest.mark.parametrize(
    ("sizes", "embedded_count", "n_jobs"),
    [([9, 20, 3], 4, 1), ([9, 20, 3], 4, 3), ([9, 20, 3], None, 1), ([400, 400, 3], None, 2)],
)
def test_ensemble_equals_its_members(create_data, sizes, embedded_count, n_jobs):
    models = create_members(sizes, embedded_count, n_jobs)
    X, _ = create_data(570, sizes[0], 1)
    for row_count in (0, 1, 35, 570):
        assert_matches_members(models, X[:row_count])
    assert_matches_members(models, X, logits=True)


def test_ensemble_follows_changed_parameters_and_members(create_data):
    models, (X, _) = create_members([9, 20, 3]), create_data(35, 9, 1)
    before = predict_ensemble(models, X)
    models[1].storage.parameters["dense0.weights"][2] += 1
    assert (predict_ensemble(models, X) != before).any(axis=(1, 2)).tolist() == [False, True, False]
    for members in (models[::-1], models[:1], [models[0], models[0]]):
        assert_matches_members(members, X)
    assert_matches_members([*models, *create_members([9, 4, 3], member_count=1)], X)
    matrix = sparse.csr_array(X)
    assert_matches_members(models, SparseMatrix(matrix.data, matrix.indices, matrix.indptr, 9))
    models[2].set_device("numpy", None)
    assert_matches_members(models, X)


def test_repeated_predictions_retain_one_set_of_workers(create_data, monkeypatch):
    set_idle_timeout(monkeypatch, 3600)
    (X, _), initial_count = create_data(100, 9, 1), threading.active_count()
    first, second, serial = (Network([9, 20, 3], seed=0, n_jobs=n) for n in (2, 2, 1))
    thread_counts = []
    for network in (first, first, second, second, first):
        for edited in (first, second, serial):
            edited.weights[0][0] += 1
        np.testing.assert_array_equal(network.predict(X), serial.predict(X))
        thread_counts.append(threading.active_count() - initial_count)
    assert thread_counts == [0, 1, 1, 1, 1]


def test_idle_workers_exit_and_restart(create_data, monkeypatch):
    set_idle_timeout(monkeypatch, 3600)
    (X, _), network = create_data(100, 9, 1), Network([9, 20, 3], n_jobs=2)
    expected, initial_threads = network.predict(X), set(threading.enumerate())
    for _ in range(2):
        np.testing.assert_array_equal(network.predict(X), expected)
        (worker,) = set(threading.enumerate()) - initial_threads
        with monkeypatch.context() as patch:
            patch.setattr(predictor.ProgramRunner, "is_active", lambda *args: False)
            worker.join(60)
        assert not worker.is_alive()


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork.*")  # other tests' libraries leave threads running
def test_fork_joins_retained_workers(create_data, monkeypatch):
    set_idle_timeout(monkeypatch, 3600)
    (X, _), network = create_data(100, 9, 1), Network([9, 20, 3], n_jobs=2)
    expected, initial_count = network.predict(X), threading.active_count()
    network.predict(X)
    if (pid := os.fork()) == 0:
        os._exit(int((network.predict(X) != expected).any()))
    assert threading.active_count() == initial_count
    assert os.waitpid(pid, 0)[1] == 0


def test_concurrent_callers_can_take_over_the_workers(create_data, monkeypatch):
    monkeypatch.setattr(threads, "amortizes_thread_start", lambda *args: True)
    set_idle_timeout(monkeypatch, 1e-9)
    models, (X, _) = create_members([9, 20, 3], n_jobs=2), create_data(100, 9, 1)
    expected = predict_ensemble(models, X)
    orders = [[0], [1, 2], [2, 1], [2], [2, 0, 1]] * 20
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda order: predict_ensemble([models[i] for i in order], X), orders)
    for order, result in zip(orders, results, strict=True):
        np.testing.assert_array_equal(result, expected[order])
