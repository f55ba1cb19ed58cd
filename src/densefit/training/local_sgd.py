"""Local SGD: train one replica per chunk, then average parameters and optimizer state.

A task changes nothing outside its replica, so a lost one can be run again, and a stopped round
leaves the model as it was.
"""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densefit.backends.cpu.shuffle import get_epoch_order
from densefit.backends.interface import Dataset, ShouldStop
from densefit.backends.model import Model
from densefit.cancellation import CancellationToken, raise_if_stopped
from densefit.data.chunks import Chunks
from densefit.errors import TaskCancelledError
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.ops.formula import Term
from densefit.ops.optimizers import SGD
from densefit.ops.schedules import Schedule
from densefit.training.config import TrainingConfig
from densefit.training.in_memory import GetRowOrder, InMemoryEpochRunner
from densefit.training.state import Counters, TrainState, TrainStateRecord
from densefit.training.trainer import EpochRunner, Trainer

_MIN_REPLICA_BATCH_SIZE = 16
# Each thread's latest replica. Planning the steps of a new one would take a fifth of a short task.
_replicas = threading.local()


@dataclass(frozen=True)
class ChunkTask:
    """All that a process needs, beside the chunk, to take a replica through it once."""

    architecture: Architecture
    device: str
    n_jobs: int | None
    config: TrainingConfig
    start: TrainStateRecord
    epoch: int

    def __call__(self, chunk: Dataset, should_stop: ShouldStop) -> TrainStateRecord:
        state = TrainState.from_record(self._get_replica(), self.start)
        config = replace(
            self.config,
            epoch_count=state.run_epoch_count + 1,
            batch_size=min(self.config.batch_size, len(chunk)),
        )
        order = get_epoch_order(len(chunk), state.counters.seed, self.epoch)
        runner = InMemoryEpochRunner(chunk, config, lambda _: order)
        Trainer(CancellationToken(should_stop)).run(state, runner)
        if not state.history.loss:
            raise TaskCancelledError
        return state.to_record()

    def _get_replica(self) -> Model:
        key = self.architecture, self.device, self.n_jobs
        if getattr(_replicas, "key", None) != key:
            _replicas.model, _replicas.key = Model(*key), key
        model: Model = _replicas.model
        return model


class LocalSGDEpochRunner(EpochRunner):
    """Each call takes one round of chunks. An epoch starts with any `local_dataset`."""

    def __init__(
        self,
        chunks: Chunks,
        config: TrainingConfig,
        get_round_order: GetRowOrder,
        local_dataset: Dataset | None = None,
    ) -> None:
        self._chunks, self.config, self._get_round_order = chunks, config, get_round_order
        self._local_dataset, self._local_row_count = local_dataset, len(local_dataset or ())
        self._row_count = len(chunks) + self._local_row_count
        self._rounds: Generator[tuple[int, Sequence[Any]]] | None = None  # of this epoch

    def get_row_count(self, member_index: int) -> int:
        return self._row_count

    @contextmanager
    def open(self, trainer: Trainer, states: Sequence[TrainState]) -> Iterator[None]:
        self._trainer, (self._state,) = trainer, states
        first_epoch = self._state.counters.epoch_count - self._state.run_epoch_count
        self._end_epoch = first_epoch + self.config.epoch_count
        try:
            yield
        finally:
            self._close_rounds()
            vars(_replicas).clear()

    def advance(self) -> bool:
        try:
            self._merge_results(self._run_round())
        except TaskCancelledError:
            return False
        if self._state.counters.is_epoch_complete:
            self._close_rounds()
        return True

    def _run_round(self) -> list[TrainStateRecord]:
        chunks, token = self._chunks, self._trainer.token
        if self._local_dataset and not self._state.counters.row_offset:
            (task,) = self._create_tasks([len(chunks.sizes)], self._local_row_count)
            return [task(self._local_dataset, token)]
        self._rounds = self._rounds or self._iterate_remaining_rounds()
        round_index, handles = next(self._rounds)
        raise_if_stopped(token)
        indices, row_count = chunks.get_indices(round_index), chunks.count_rows(round_index)
        return chunks.run_tasks(self._create_tasks(indices, row_count), handles, token)

    def _iterate_remaining_rounds(self) -> Generator[tuple[int, Sequence[Any]]]:
        chunks, counters = self._chunks, self._state.counters
        rounds = self._get_round_order(counters.epoch_count).tolist()
        ends = self._local_row_count + np.cumsum(list(map(chunks.count_rows, rounds)))
        return chunks.iterate_rounds(rounds[np.count_nonzero(ends <= counters.row_offset) :])

    def _close_rounds(self) -> None:
        if self._rounds is not None:
            self._rounds.close()
        self._rounds = None

    def _create_tasks(self, chunk_indices: Sequence[int], row_count: int) -> list[ChunkTask]:
        """`row_count` is that of all these chunks."""
        state, config, replica_count = self._state, self.config, len(chunk_indices)
        model, record, counters = state.model, state.to_record(), state.counters
        batch_size = _get_replica_batch_size(config.batch_size, replica_count)
        ratio = batch_size / config.batch_size
        # A replica then moves as far as one process would. Adam's steps shrink with batch noise.
        gain = replica_count * (ratio if isinstance(config.optimizer, SGD) else ratio**0.5)
        start = counters.epoch_count + counters.row_offset / self._row_count
        length = row_count / self._row_count
        config = replace(
            config,
            batch_size=batch_size,
            l2=config.l2 * ratio,  # the estimators divide it by the batch's size
            schedule=_ScheduleSegment(config.schedule, start, length, self._end_epoch, gain),
        )
        n_jobs, tasks = model.n_jobs if replica_count == 1 else 1, []
        for index in chunk_indices:
            seed = (counters.seed + index) % 2**32
            own = Counters(seed, counters.step_count, counters.optimizer_step_count)
            first = TrainStateRecord(
                record.parameters, record.moments, own, run_epoch_count=state.run_epoch_count
            )
            epoch = counters.epoch_count
            tasks.append(ChunkTask(model.architecture, model.device, n_jobs, config, first, epoch))
        return tasks

    def _merge_results(self, results: Sequence[TrainStateRecord]) -> None:
        state, signals = self._state, self._trainer.signals
        row_counts = [result.counters.epoch_row_count for result in results]
        errors, penalties = [], []
        for result, row_count in zip(results, row_counts, strict=True):
            penalties.append(result.history.penalty[0] * row_count)
            errors.append(result.history.loss[0] * row_count - penalties[-1])
        counters = replace(
            state.counters,
            step_count=results[0].counters.step_count,
            optimizer_step_count=results[0].counters.optimizer_step_count,
            row_offset=state.counters.row_offset + sum(row_counts),
            error_sum=state.counters.error_sum + sum(errors),
            penalty_sum=state.counters.penalty_sum + sum(penalties),
        )
        groups = zip(*([result.parameters, *result.moments] for result in results), strict=True)
        parameters, *moments = map(_average_parameters, groups)
        merged = TrainStateRecord(
            parameters,
            moments,
            counters,
            state.history,
            state.early_stopping,
            state.run_epoch_count,
        )
        signals.is_deferring = True
        state.load_record(merged)
        signals.resume()


def _get_replica_batch_size(batch_size: int, replica_count: int) -> int:
    """A replica sees only its share of the rows, and makes up for that by longer or more steps.

    Longer steps cost no time, but grow unstable. So beyond two replicas, the batches shrink.
    """
    return min(batch_size, max(2 * batch_size // replica_count, _MIN_REPLICA_BATCH_SIZE))


def _average_parameters(replicas: Sequence[Parameters]) -> Parameters:
    first, *others = replicas
    return {
        name: sum((other[name] for other in others), array) / len(replicas)
        for name, array in first.items()
    }


@dataclass(frozen=True)
class _ScheduleSegment:
    """One round's part of a schedule, as the schedule of a run of one epoch."""

    schedule: Schedule | None
    start: float
    length: float
    end_epoch: int
    gain: float

    def __call__(self, epoch: Term, end: int) -> Term:
        if self.schedule is None:
            return self.gain
        factors = self.schedule(self.start + epoch * self.length, self.end_epoch)
        return self.gain * np.asarray(factors)
