import multiprocessing
import signal
import time

import numpy as np
import pytest
from network_cases import X, Y, cancel_after, get_state_bytes

from densefit import AdamW, CheckpointError, Network, load

# Enough rows that an epoch and its validation each take several back-end calls.
LARGE_X, LARGE_Y = np.tile(X, (1500, 1)), np.tile(Y, (1500, 1))
OPTIONS = {
    "optimizer": AdamW(0.01),
    "dropout": 0.1,
    "schedule": "cosine",
    "early_stopping": 2,
}


def create_network(seed=0):
    return Network([3, 8, 2], seed=seed)


def train_network(network, **options):
    data = {"X": LARGE_X, "Y": LARGE_Y, "validation": (LARGE_X, -LARGE_Y), "epochs": 6}
    return network.train(**data | OPTIONS | options)


@pytest.fixture(scope="module")
def uninterrupted():
    history = train_network(network := create_network())
    assert history.stopped_early
    return get_state_bytes(network), history.validation_loss


@pytest.mark.parametrize("poll_count", range(12))
@pytest.mark.parametrize("interrupt", [False, True])
def test_stopped_run_resumes_bit_identically(tmp_path, uninterrupted, poll_count, interrupt):
    path, network, is_due = tmp_path / "run", create_network(), cancel_after(poll_count)
    if interrupt:
        with pytest.raises(KeyboardInterrupt):
            train_network(
                network,
                checkpoint=path,
                cancel=lambda: is_due() and signal.raise_signal(signal.SIGINT),
            )
    else:
        assert train_network(network, checkpoint=path, cancel=is_due).cancelled
    network = [network, create_network(), load(path)][poll_count % 3]
    train_network(network, checkpoint=path, cancel=cancel_after(0))
    history = train_network(network, checkpoint=path)
    assert (get_state_bytes(network), history.validation_loss) == uninterrupted
    assert not path.exists()


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_killed_run_resumes_bit_identically(tmp_path):
    path, expected, resumed = tmp_path / "run", create_network(), create_network()
    options = {"epochs": 60, "early_stopping": 60}
    train_network(expected, **options)
    checkpoint_options = options | {"checkpoint": path, "checkpoint_every": 0}
    for delay in np.random.default_rng(0).uniform(0.01, 0.04, 8):
        child = multiprocessing.get_context("fork").Process(
            target=train_network, args=[resumed], kwargs=checkpoint_options
        )
        child.start()
        while child.is_alive() and not (path.exists() and load(path).counters.step_count):
            time.sleep(0.001)
        time.sleep(delay)
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    train_network(resumed, **options, checkpoint=path)
    assert get_state_bytes(resumed) == get_state_bytes(expected)


@pytest.mark.parametrize(
    ("seed", "overrides", "message"),
    [
        (0, {"Y": LARGE_Y + 1}, "data fingerprint"),
        (0, {"validation": (X, Y)}, "validation fingerprint"),
        (0, {"epochs": 7}, "epochs was 6; got 7"),
        (0, {"optimizer": AdamW(0.1)}, "optimizer"),
        (0, {"schedule": lambda epoch, end: 1}, "schedule"),
        (1, {}, "seed was 0; got 1"),
    ],
)
def test_checkpoint_of_another_run_is_rejected(tmp_path, seed, overrides, message):
    path, network = tmp_path / "run", create_network(seed)
    train_network(create_network(), checkpoint=path, cancel=cancel_after(1))
    before = path.read_bytes(), get_state_bytes(network)
    with pytest.raises(CheckpointError, match=message):
        train_network(network, checkpoint=path, **overrides)
    assert (path.read_bytes(), get_state_bytes(network)) == before


def test_checkpoint_does_not_overwrite_a_saved_model(tmp_path):
    create_network().save(tmp_path / "model")
    with pytest.raises(CheckpointError, match="holds a saved Network"):
        train_network(create_network(), checkpoint=tmp_path / "model")
