import pickle
from copy import copy

import numpy as np
import pytest
from network_cases import X, Y, cancel_after, get_state_bytes
from scipy.sparse import csr_array

from densefit import SGD, Adam, DivergenceError, Network, StepDecay


def create_network(**options):
    return Network([3, 8, 2], seed=0, **options)


@pytest.mark.parametrize("schedule", [None, StepDecay(0.5)])
@pytest.mark.parametrize("optimizer", [Adam(0.01), SGD(0.01, 0.9, nesterov=True)])
def test_repeated_calls_equal_one_call_across_pickling(optimizer, schedule):
    single_call, repeated_calls = create_network(), create_network()
    single_call.train(X, Y, 5, 8, optimizer, dropout=0.2, schedule=schedule)
    for call in range(5):
        repeated_calls.train(
            X, Y, 1, 8, None if call else optimizer, dropout=0.2, schedule=schedule
        )
        repeated_calls = pickle.loads(pickle.dumps(repeated_calls))
    assert get_state_bytes(repeated_calls) == get_state_bytes(single_call)


def test_early_stopping_restores_the_best_weights():
    network, predictions = create_network(), []

    def record_predictions(history):
        predictions.append(network.predict(X))

    history = network.train(
        X, Y, 200, validation=(X, -Y), early_stopping=3, callback=record_predictions
    )
    assert history.stopped_early
    assert history.best_epoch == np.argmin(history.validation_loss) == len(history.loss) - 4
    assert (network.predict(X) == predictions[history.best_epoch]).all()


def test_only_true_from_a_callback_ends_training():
    assert len(create_network().train(X, Y, 9, callback=lambda h: len(h.loss) == 2).loss) == 2
    assert len(create_network().train(X, Y, 9, callback=lambda h: len(h.loss)).loss) == 9


def test_time_limit_and_progress_bar(capsys):
    assert create_network().train(X, Y, 10**9, time_limit=0.05).timed_out
    create_network().train(X, Y, 3, progress=True)
    assert "epoch 3/3" in capsys.readouterr().err


def test_call_without_steps_keeps_the_optimizer():
    network = create_network()
    network.train(X, Y, 2)
    before = get_state_bytes(network)
    assert network.train(X, Y, optimizer=SGD(0.1), cancel=cancel_after(0)).cancelled
    assert (get_state_bytes(network), network.optimizer) == (before, Adam())


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize(("scale", "optimizer"), [(1, SGD(1e6)), (1, SGD(1e38)), (5e37, Adam())])
def test_divergence_raises_and_rolls_back(device, scale, optimizer):
    network = create_network(device=device)
    network.train(X, Y, 1)
    before = get_state_bytes(network)
    with pytest.raises(DivergenceError, match=r"diverged in epoch 1.*Lower the learning rate"):
        network.train(X * np.float32(scale), Y, 10**9, 5, optimizer)
    assert (get_state_bytes(network), network.optimizer) == (before, Adam())


def test_moments_of_dead_units_never_become_denormal():
    network = create_network()
    network.train(X, Y, 2)
    network.biases[0][:] = -100
    network.train(X, Y, 24, 1)  # 0.9 to the power of 1,200 steps is below the smallest float32
    storage = network.model.storage
    assert not storage.layout.get_views(storage.moment_buffers[0])["dense0.weights"].any()
    assert np.float32(1e-38) / np.float32(10) > 0  # the caller's denormal mode is restored


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": X[:, :2]}, r"\(rows, 3\).*\(50, 2\)"),
        ({"X": [[1, 2, 3], [1, 2]]}, r"lengths \[2, 3\]"),
        ({"X": X[:0], "Y": Y[:0]}, "at least 1 row; got 0"),
        ({"X": X * np.nan}, r"got nan at X\[0, 0\]"),
        ({"X": np.full((50, 3), 1e39)}, r"fit in float32.*1e\+39"),
        ({"X": X.astype(str)}, "real numbers"),
        ({"X": csr_array(([1.0], [7], [0, 1]), shape=(1, 3))}, r"\[0, 3\); got 7"),
        ({"Y": Y[:9]}, "50; got 9"),
        ({"Y": Y[:, 0]}, r"\(rows, 2\).*\(50,\)"),
        ({"sample_weight": -np.ones(50)}, "0 or more; got -1"),
        ({"optimizer": SGD(1), "l2": 50}, "below 1.*= 1"),
        ({"optimizer": SGD(1e39)}, "fit in float32"),
        ({"optimizer": SGD(1), "schedule": lambda epoch, end: -1}, "0 or more; got -1"),
        ({"validation": (X, Y[:9])}, "validation Y"),
        ({"early_stopping": True}, "needs validation"),
        ({"batch_size": 0}, "at least 1; got 0"),
        ({"dropout": 1}, r"\[0, 1\); got 1"),
    ],
)
def test_invalid_input_leaves_the_state_unchanged(overrides, message):
    network = create_network()
    network.train(X, Y, 1)
    before = get_state_bytes(network), copy(network.counters), network.optimizer
    with pytest.raises(ValueError, match=message):
        network.train(**{"X": X, "Y": Y} | overrides)
    assert (get_state_bytes(network), network.counters, network.optimizer) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Network([3, 0, 2]), "at least 1; got 0"),
        (lambda: Network([10**7, 10**7]), "GB of memory is available"),
        (lambda: Network([3, 1], output="softmax"), "at least 2 outputs; got 1"),
        (lambda: create_network(loss="poisson").train(X, Y), r"targets in \[0, inf\]; got -"),
        (lambda: create_network(loss="cross_entropy").train(X, Y * 0), "sum to 1.*got 0"),
        (lambda: create_network().predict([1, 2]), "3 values; got 2"),
        (lambda: setattr(create_network(), "biases", [[0], [0]]), r"\(8,\); got \(1,\)"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        call()


@pytest.mark.parametrize("schedule", [None, "cosine"])
@pytest.mark.parametrize("batch_size", [8, 50])
def test_callback_does_not_change_the_result(batch_size, schedule):
    with_callback, without_callback = create_network(), create_network()
    options = {"l2": 0.1, "dropout": 0.2, "schedule": schedule}
    expected = with_callback.train(X, Y, 700, batch_size, callback=lambda history: None, **options)
    assert without_callback.train(X, Y, 700, batch_size, **options) == expected
    assert get_state_bytes(without_callback) == get_state_bytes(with_callback)
    assert without_callback.counters == with_callback.counters
