"""Thread management in the CPU backend, and its effects on the calling process."""

import threading
import tracemalloc

import numpy as np
import pytest

from densefit import SGD, Network, limits
from densefit.backends.cpu import threads
from densefit.backends.cpu.runtime import thread_tuner


@pytest.mark.parametrize(("n_jobs", "row_count"), [(1, 4000), (2, 10_000)])
def test_training_does_not_copy_its_input(create_data, n_jobs, row_count):
    """Each thread has its own buffers, so two threads need a larger input to dominate them."""
    X, Y = create_data(row_count, 1000, 1)
    network = Network([1000, 4, 1], n_jobs=n_jobs)
    network.train(X[:64], Y[:64], 1, optimizer=SGD(1e-4))
    tracemalloc.start()
    network.train(X, Y, 2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 8


def test_training_restores_denormal_mode_and_joins_workers(create_data):
    initial_thread_count = threading.active_count()
    Network([100, 100, 1]).train(*create_data(20_000, 100, 1), epochs=3, batch_size=200)
    assert np.float32(1e-30) * np.float32(1e-10) > 0
    assert threading.active_count() == initial_thread_count


def simulate_core_count(monkeypatch, core_count):
    monkeypatch.setattr(limits, "get_core_count", lambda: core_count)
    monkeypatch.setattr(limits, "_read_pool_limits", set)


@pytest.mark.parametrize(
    ("n_jobs", "omp_num_threads", "expected"),
    [(None, "", 6), (4, "", 4), (99, "", 6), (-1, "", 6), (-2, "", 5), (4, "3,1", 3), (2, "5", 2)],
)
def test_thread_count_respects_limits(monkeypatch, n_jobs, omp_num_threads, expected):
    simulate_core_count(monkeypatch, 6)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    assert threads.choose_thread_count(1e9, 100, n_jobs) == expected
    assert threads.choose_thread_count(1e3, 10**9, n_jobs) == 1


def test_repeated_call_respects_lowered_thread_limit(create_data, monkeypatch):
    simulate_core_count(monkeypatch, 2)
    network, initial_thread_count = Network([100, 100, 1]), threading.active_count()
    arrays = list(create_data(20_000, 100, 1))  # amortizes a second thread at any vector width
    thread_counts = []
    for limit in "21":
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        network.train(
            *arrays, 1, 200, callback=lambda _: thread_counts.append(threading.active_count())
        )
    assert thread_counts == [initial_thread_count + 1, initial_thread_count]


def test_tuner_selects_the_faster_mode(monkeypatch):
    clock, step_counts = [0.0], {True: 0, False: 0}
    monkeypatch.setattr(thread_tuner.time, "perf_counter", lambda: clock[0])
    tuner = thread_tuner.ThreadCountTuner(50)
    for is_parallel_faster in (False, True):

        def run_steps(step_count, is_parallel, is_parallel_faster=is_parallel_faster):
            clock[0] += step_count * (1e-5 if is_parallel == is_parallel_faster else 2e-5)
            step_counts[is_parallel] += step_count

        step_counts.update({True: 0, False: 0})
        for _ in range(200):
            tuner.run(1000, 1, run_steps)
        assert sum(step_counts.values()) == 200_000
        assert step_counts[is_parallel_faster] > 180_000
