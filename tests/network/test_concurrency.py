import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from network_cases import X, Y, cancel_after, get_state_bytes

from densefit import SGD, Network, load

LARGE_X, LARGE_Y = np.tile(X, (400, 1)), np.tile(Y, (400, 1))


def create_wide_network(**options):
    return Network([3, 256, 256, 2], seed=0, **options)


def train_and_get_state(n_jobs=None):
    network = create_wide_network(n_jobs=n_jobs)
    network.train(LARGE_X, LARGE_Y, 1, 256, dropout=0.1)
    return get_state_bytes(network)


def take_long_step(network, **options):
    return network.train(LARGE_X, LARGE_Y, 1, len(LARGE_X), SGD(0.01), **options)


def raise_sigint():
    signal.raise_signal(signal.SIGINT)


def test_concurrent_training_is_independent_of_n_jobs():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(train_and_get_state, [1, 2, 64, None])) == {train_and_get_state()}


@pytest.mark.parametrize("interrupt", [False, True])
def test_aborted_step_changes_nothing(interrupt):
    network, reference, is_mid_step = create_wide_network(), create_wide_network(), cancel_after(2)
    if interrupt:
        with pytest.raises(KeyboardInterrupt):
            take_long_step(network, cancel=lambda: is_mid_step() and raise_sigint())
    else:
        assert take_long_step(network, cancel=is_mid_step).cancelled
    assert get_state_bytes(network) == get_state_bytes(reference)
    assert take_long_step(network).loss == take_long_step(reference).loss
    assert get_state_bytes(network) == get_state_bytes(reference)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


C_HANDLER_SCRIPT = """
import faulthandler, signal, sys
from densefit import Network
signal.signal(signal.SIGINT, lambda *_: print("Python handler", file=sys.stderr))
faulthandler.register(signal.SIGINT, chain=True)
raise_sigint = lambda history: signal.raise_signal(signal.SIGINT)
Network([1, 1]).train([[1]], [[1]], 1, callback=raise_sigint)
raise_sigint(None)
"""


@pytest.mark.posix
def test_c_signal_handler_runs_during_and_after_training():
    process = subprocess.run(
        [sys.executable, "-c", C_HANDLER_SCRIPT], capture_output=True, text=True, check=True
    )
    assert process.stderr.count("most recent call") == process.stderr.count("Python handler") == 2


def test_signal_handler_can_save(tmp_path):
    network, saved = create_wide_network(), threading.Event()

    def save(number, frame):
        network.save(tmp_path / "model")
        saved.set()

    previous_handler = signal.signal(signal.SIGTERM, save)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM])
    try:
        network.train(
            LARGE_X, LARGE_Y, 10**6, cancel=saved, callback=lambda h: timer.ident or timer.start()
        )
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert load(tmp_path / "model").counters.step_count > 0


def test_steps_are_atomic_and_concurrent_training_is_rejected():
    network, reference = create_wide_network(), create_wide_network()
    valid_predictions = {reference.predict(X).tobytes()}
    reference.train(
        X, Y, 150, 50, callback=lambda h: valid_predictions.add(reference.predict(X).tobytes())
    )
    with ThreadPoolExecutor(8) as pool:
        futures = []

        def predict_and_train(history):
            futures.extend(pool.submit(network.predict, X) for _ in range(4))
            with pytest.raises(RuntimeError, match="already being trained"):
                network.train(X, Y, 1, optimizer=SGD(1))

        network.train(X, Y, 150, 50, callback=predict_and_train)
    assert {future.result().tobytes() for future in futures} <= valid_predictions
    assert get_state_bytes(network) == get_state_bytes(reference)


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_child_forked_mid_step_trains_correctly():
    network, expected, is_mid_step, exit_codes = (
        create_wide_network(),
        create_wide_network(),
        cancel_after(2),
        [],
    )
    take_long_step(expected)

    def train_in_child():
        take_long_step(network)
        sys.exit(get_state_bytes(network) != get_state_bytes(expected))

    def fork_mid_step():
        if is_mid_step():
            child = multiprocessing.get_context("fork").Process(target=train_in_child, daemon=True)
            child.start()
            child.join(20)
            exit_codes.append(child.exitcode)
        return bool(exit_codes)

    take_long_step(network, cancel=fork_mid_step)
    assert exit_codes == [0]


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_child_forked_during_validation_can_validate():
    network, has_validated, cancel = create_wide_network(), threading.Event(), threading.Event()

    def train(epochs, **options):
        network.train(X, Y, epochs, validation=(LARGE_X, LARGE_Y), **options)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(train, 10**9, cancel=cancel, callback=lambda history: has_validated.set())
        has_validated.wait(20)
        time.sleep(0.01)  # from here on, the thread spends nearly all its time on validation
        child = multiprocessing.get_context("fork").Process(target=train, args=[1], daemon=True)
        child.start()
        cancel.set()
    child.join(20)
    assert child.exitcode == 0


def test_exit_during_training_without_home_directory_or_scipy():
    script = """
import sys, threading, numpy as np, densefit
network, started = densefit.Network([64, 256, 256, 64]), threading.Event()
X = np.ones((2048, 64))
train = lambda: network.train(X, X, 10**9, 256, callback=lambda history: started.set())
threading.Thread(target=train, daemon=True).start()
started.wait()
assert not {"scipy", "sklearn"} & set(sys.modules)
"""
    command = [sys.executable, "-B", "-c", script]
    inherited = {name: os.environ.get(name, "") for name in ("PYTHONPATH", "SYSTEMROOT")}
    environment = inherited | {"HOME": "/nonexistent"}
    result = subprocess.run(command, env=environment, capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
