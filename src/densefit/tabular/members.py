"""Train an ensemble's members: each on its own, or all as one stack."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.shuffle import get_epoch_order
from densefit.backends.interface import Dataset, ShouldStop
from densefit.backends.model import Model
from densefit.backends.stack import MemberRows
from densefit.cancellation import CancellationToken
from densefit.data.chunks import Chunks
from densefit.nn.architecture import Architecture
from densefit.nn.layers import NumericEmbedding, Parameters
from densefit.tabular import tree_prior
from densefit.training.callbacks import ValidationCallback
from densefit.training.config import TrainingConfig
from densefit.training.early_stopping import EarlyStoppingCallback, StoppingPolicy
from densefit.training.in_memory import InMemoryEpochRunner
from densefit.training.local_sgd import LocalSGDEpochRunner
from densefit.training.stacked import MemberSetup, StackedEpochRunner
from densefit.training.state import History, TrainState, TrainStateRecord
from densefit.training.trainer import Callback, EpochRunner, Trainer

# Returns a member's progress and checkpoint callbacks, given the token of its run.
type CreateCallbacks = Callable[[CancellationToken], Sequence[Callback]]


@dataclass(frozen=True)
class MemberJob:
    """All that decides one member, beside the dataset that all the members share."""

    architecture: Architecture
    config: TrainingConfig
    policy: StoppingPolicy
    start: TrainStateRecord
    # The member's own values of the first input columns, computed when its turn comes.
    compute_own_inputs: Callable[[], Array]
    training_rows: Array
    validation_halves: tuple[Array, Array]
    device: str = "cpu"
    chunks: Chunks | None = None  # more rows to train on, which this process does not hold
    # A backtest member validates on the latest times, to score a forecast. It is then dropped.
    is_backtest: bool = False
    input_groups: Array | None = None  # if set, trees adjust the parameters of `start`
    thread_count: int = 1  # which does not change the result

    @property
    def scored_rows(self) -> Array:
        """The last rows of the validation outputs. A backtest's first half only picks its epoch."""
        return np.concatenate(self.validation_halves[self.is_backtest :])

    def compute_rows(self) -> MemberRows:
        return MemberRows(self.training_rows, self.validation_halves, self.compute_own_inputs())

    def create_state(self, dataset: Dataset, rows: MemberRows) -> TrainState:
        start, seed = self.start, self.start.counters.seed
        if self.input_groups is not None:
            start = replace(start, parameters=deepcopy(start.parameters))
            indices = np.random.default_rng(seed).permutation(rows.training)
            sample = select_rows(dataset, rows, indices[: tree_prior.MAX_ROW_COUNT])
            tree_prior.apply_tree_prior(start.parameters, sample, self.input_groups, seed)
        model = Model(self.architecture, self.device, self.thread_count)
        return TrainState.from_record(model, start)

    def resume_from(self, state: TrainStateRecord | None) -> MemberJob:
        return self if state is None else replace(self, start=state, input_groups=None)


@dataclass(frozen=True)
class MemberResult:
    parameters: Parameters  # of the last epoch whose validation loss was as good as any
    history: History  # it is `cancelled` if the member did not finish
    # For the rows of one half and then the other, each from the epoch that the other half chose.
    validation_outputs: Array


def train_member(
    job: MemberJob,
    dataset: Dataset,
    should_stop: ShouldStop,
    create_callbacks: CreateCallbacks = lambda token: (),
) -> MemberResult | None:
    """Return None if it was stopped before its first step."""
    if should_stop() and not job.start.counters.step_count:
        return None
    rows, token = job.compute_rows(), CancellationToken(should_stop)
    state = job.create_state(dataset, rows)
    training, *halves = (
        select_rows(dataset, rows, own) for own in (rows.training, *rows.validation)
    )
    runner: EpochRunner
    if job.chunks is None:
        get_order = partial(get_epoch_order, len(training), state.counters.seed)
        runner = InMemoryEpochRunner(training, job.config, get_order)
    else:
        get_order = partial(get_epoch_order, job.chunks.round_count, state.counters.seed)
        runner = LocalSGDEpochRunner(job.chunks, job.config, get_order, training)
    validation = ValidationCallback(halves)
    early_stopping = EarlyStoppingCallback(job.policy, lambda _: validation.errors)
    Trainer(token).run(state, runner, [validation, early_stopping, *create_callbacks(token)])
    return _build_result(job, state, dataset, rows)


def train_stack(
    jobs: Sequence[MemberJob],
    dataset: Dataset,
    should_stop: ShouldStop,
    create_callbacks: Sequence[CreateCallbacks],
) -> list[MemberResult | None]:
    """`train_member` for all the jobs at once, on a back end with a member axis."""
    token = CancellationToken(should_stop)
    setups = [MemberSetup(job.compute_rows(), job.config, job.policy) for job in jobs]
    states = [job.create_state(dataset, own.rows) for job, own in zip(jobs, setups, strict=True)]
    members = [
        (state, create(token)) for state, create in zip(states, create_callbacks, strict=True)
    ]
    Trainer(token).run_members(members, StackedEpochRunner(dataset, setups))
    return [
        _build_result(job, state, dataset, rows)
        for job, state, (rows, _, _) in zip(jobs, states, setups, strict=True)
    ]


def select_rows(dataset: Dataset, rows: MemberRows, row_indices: Array) -> Dataset:
    inputs = np.asarray(dataset.inputs)[row_indices]
    inputs[:, : rows.own_inputs.shape[1]] = rows.own_inputs[row_indices]
    weights = None if dataset.weights is None else dataset.weights[row_indices]
    return Dataset(inputs, dataset.targets[row_indices], weights)


def _build_result(
    job: MemberJob, state: TrainState, dataset: Dataset, rows: MemberRows
) -> MemberResult | None:
    """Each half is predicted by parameters that it had no part in choosing."""
    if not state.counters.step_count:
        return None
    model, latest, outputs = state.model, state.model.copy_parameters(), []
    kept = state.early_stopping.best_parameters if state.history.loss else ()
    *by_half, best = (parameters or latest for parameters in kept or [None] * 3)
    for half, parameters in zip(rows.validation, reversed(by_half), strict=True):
        if len(half):
            inputs = np.asarray(select_rows(dataset, rows, half).inputs)
            if job.is_backtest:
                _clip_ranks(inputs, job, dataset)
            model.set_parameters(parameters)
            outputs.append(model.predict(inputs))
    state.history.cancelled = not state.is_finished(job.config.epoch_count)
    return MemberResult(best, state.history, np.concatenate(outputs))


def _clip_ranks(inputs: Array, job: MemberJob, dataset: Dataset) -> None:
    """A rank is constant beyond the table's values, and so must be beyond a backtest's own."""
    for layer, columns, _ in job.architecture.input_spans:
        if isinstance(layer, NumericEmbedding):
            seen = np.asarray(dataset.inputs)[job.training_rows, columns]
            inputs[:, columns] = inputs[:, columns].clip(seen.min(axis=0), seen.max(axis=0))
