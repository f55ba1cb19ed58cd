"""An ensemble that trains as one stacked JAX model, against members trained one by one."""

import math
import os
from functools import partial

import numpy as np
import pytest
from network_cases import cancel_after, create_input_layers, create_random_model
from numpy.testing import assert_allclose

from densefit import AdamW, CosineDecay, DivergenceError, TabularRegressor
from densefit.backends.cpu.shuffle import get_epoch_order
from densefit.backends.interface import Dataset, ParameterGroup
from densefit.backends.model import Model
from densefit.backends.stack import MemberRows
from densefit.cancellation import CancellationToken
from densefit.nn.architecture import build_architecture
from densefit.serialization.contents import read_contents
from densefit.training.callbacks import ValidationCallback
from densefit.training.checkpoint import CheckpointCallback, IntervalTimer
from densefit.training.config import TrainingConfig
from densefit.training.early_stopping import EarlyStoppingCallback, StoppingPolicy
from densefit.training.in_memory import InMemoryEpochRunner
from densefit.training.stacked import MemberSetup, StackedEpochRunner
from densefit.training.state import Counters, TrainState
from densefit.training.trainer import Trainer

pytestmark = pytest.mark.jax

DEVICE = os.environ.get("DENSEFIT_TEST_DEVICE", "jax")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 9))
LABELS = (X[:, 2:5] + RNG.normal(size=(150, 3))).argmax(axis=1).astype(np.int32)
DATASET = Dataset(X, LABELS, RNG.integers(0, 3, 150).astype(float))
ARCHITECTURE = build_architecture(
    [9, 12, 3], "silu", None, "cross_entropy", "float64", create_input_layers(9, 4)
)
PARAMETER_GROUPS = tuple(
    ParameterGroup((name,), 1 / (1 + index % 3), index % 2)
    for index, name in enumerate(ARCHITECTURE.parameter_shapes)
)
EPOCH_COUNTS = 11, 12, 12, 14
# Training rows, batch size and the size of the first validation part. The epochs have 8, 10, 4 and
# 6 steps, and two of them end with a short batch.
MEMBER_SIZES = [(120, 16, 15), (100, 11, 20), (64, 16, 0), (90, 15, 31)]


def create_setup(seed, row_count, batch_size, first_part_size):
    rng = np.random.default_rng(seed)
    training, *parts = np.split(rng.permutation(150), [row_count, row_count + first_part_size])
    config = TrainingConfig(
        EPOCH_COUNTS[seed],
        batch_size,
        AdamW(0.05, epsilon=1e-4),
        l2=0.1,
        dropout=0.1 if seed == 3 else 0.2,
        schedule=CosineDecay(0.1),
        parameter_groups=PARAMETER_GROUPS,
    )
    policy = StoppingPolicy(4 if seed == 3 else 3, None, [1.02, math.nan, 1 + seed / 100], "keep")
    return MemberSetup(MemberRows(training, parts, rng.normal(size=(150, 2))), config, policy)


SETUPS = [create_setup(seed, *sizes) for seed, sizes in enumerate(MEMBER_SIZES)]


def create_states(device=DEVICE):
    return [
        TrainState(create_random_model(ARCHITECTURE, device, seed=seed), Counters(seed))
        for seed in range(len(SETUPS))
    ]


def restore_states(records):
    return [TrainState.from_record(Model(ARCHITECTURE, DEVICE), record) for record in records]


def train_member(state, setup, last_callbacks=()):
    inputs = np.hstack([setup.rows.own_inputs, X[:, 2:]])
    training, *parts = (
        Dataset(inputs[indices], LABELS[indices], DATASET.weights[indices])
        for indices in (setup.rows.training, *setup.rows.validation)
    )
    get_order = partial(get_epoch_order, len(training), state.counters.seed)
    validation = ValidationCallback(parts)
    callbacks = [validation, EarlyStoppingCallback(setup.policy, lambda _: validation.errors)]
    runner = InMemoryEpochRunner(training, setup.config, get_order)
    Trainer(CancellationToken()).run(state, runner, [*callbacks, *last_callbacks])
    return state.to_record()


def train_stack(states, cancel=None):
    members = [(state, ()) for state in states]
    Trainer(CancellationToken(cancel)).run_members(members, StackedEpochRunner(DATASET, SETUPS))
    return [state.to_record() for state in states]


def assert_records_match(actual_records, expected_records, tolerance):
    def list_arrays(record):
        history, stopping = record.history, record.early_stopping
        groups = record.parameters, *record.moments, *stopping.best_parameters
        curves = history.loss, history.penalty, history.validation_loss, stopping.lowest_values
        return [*curves, *(group[name] for group in groups for name in record.parameters)]

    def list_counters(record):
        history = record.history
        stopping = history.best_epoch, history.stopped_early, record.stop_reason
        count = record.early_stopping.no_improvement_count
        return record.counters, record.run_epoch_count, history.cancelled, count, *stopping

    for actual, expected in zip(actual_records, expected_records, strict=True):
        assert list_counters(actual) == list_counters(expected)
        for pair in zip(list_arrays(actual), list_arrays(expected), strict=True):
            assert_allclose(*pair, rtol=tolerance, atol=tolerance)


@pytest.fixture(scope="module")
def cpu_records():
    records = list(map(train_member, create_states("cpu"), SETUPS, strict=True))
    assert {record.stop_reason for record in records} == {"converged", None}
    return records


def test_stack_matches_members_trained_one_by_one(cpu_records):
    assert_records_match(train_stack(create_states()), cpu_records, 1e-9)


def test_members_share_one_compiled_program(short_calls, cpu_records, monkeypatch):
    from densefit.backends.jax import programs, stack

    compiled = []

    def get_program(*arguments):
        compiled.append(programs.get_program(*arguments))
        return compiled[-1]

    monkeypatch.setattr(stack, "get_program", get_program)
    assert_records_match(train_stack(create_states()), cpu_records, 1e-9)
    assert [program._cache_size() for program in compiled] == [1]


# With short calls, an epoch takes four: 2 and 7 stop within one, and 4 at its end. After 37, some
# members have converged.
@pytest.mark.parametrize("call_count", [0, 2, 4, 7, 37])
def test_cancelled_stack_resumes_bit_identically(short_calls, call_count):
    stopped = train_stack(create_states(), cancel_after(call_count))
    assert all(record.history.cancelled for record in stopped)
    assert any(record.stop_reason for record in stopped) == (call_count == 37)
    for record in stopped:
        record.check(ARCHITECTURE)
    assert_records_match(train_stack(restore_states(stopped)), train_stack(create_states()), 0)


@pytest.mark.parametrize("epoch_counts", [(1, 1, 1, 1), (3, 0, 2, 1)])
def test_stack_resumes_members_saved_before_the_end_of_an_epoch(
    short_calls, cpu_records, epoch_counts
):
    records = []
    for state, setup, epoch_count in zip(create_states("cpu"), SETUPS, epoch_counts, strict=True):
        saved = []
        checkpoint = CheckpointCallback(saved.append, IntervalTimer(0), CancellationToken())
        train_member(state, setup, [checkpoint])
        records.append([own for own in saved if own.counters.is_epoch_complete][epoch_count])
    assert_records_match(train_stack(restore_states(records)), cpu_records, 1e-9)


def test_divergence_of_one_member_rolls_back_all(short_calls):
    states = create_states()
    states[2].model.storage.parameters["dense1.weights"][...] *= 1e200
    initial_records = [state.to_record() for state in states]
    with pytest.raises(DivergenceError, match="diverged in epoch 1"):
        train_stack(states)
    assert_records_match([state.to_record() for state in states], initial_records, 0)


def test_members_can_be_read_and_cancelled_between_calls(short_calls):
    states, snapshots = create_states(), []

    def read_and_cancel():
        snapshots.append([state.to_record() for state in states])
        return len(snapshots) == 3

    records = train_stack(states, read_and_cancel)
    assert [record.counters.step_count for record in records] == [6, 6, 4, 6]
    for initial, final_snapshot, record in zip(snapshots[0], snapshots[-1], records, strict=True):
        assert record.history.cancelled
        np.testing.assert_equal(final_snapshot.parameters, record.parameters)
        assert (initial.parameters["dense0.weights"] != record.parameters["dense0.weights"]).any()


def test_exhausted_device_memory_raises_memory_error(monkeypatch):
    import jax

    def raise_exhausted(array):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    states = create_states()
    monkeypatch.setattr(jax, "device_put", raise_exhausted)
    with pytest.raises(MemoryError, match="must fit on"):
        train_stack(states)


def test_tabular_fit_resumes_from_a_checkpoint_of_the_stack(short_calls, tmp_path):
    def fit_model(**options):
        model = TabularRegressor(preset="fast", hidden_layer_sizes=[4], n_members=2, random_state=0)
        return model.set_params(device=DEVICE).fit(X[:, :2], X[:, 0] * X[:, 1], **options)

    path = tmp_path / "run"
    stopped = fit_model(checkpoint=path, checkpoint_every=0, cancel=cancel_after(25))
    assert not stopped.complete_
    assert all(state["history"]["loss"] for state in read_contents(path).record["running"])
    resumed, expected = fit_model(checkpoint=path), fit_model()
    assert resumed.histories_ == expected.histories_
    np.testing.assert_array_equal(resumed.predict(X[:, :2]), expected.predict(X[:, :2]))
