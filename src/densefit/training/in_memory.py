"""The epoch runner for one model and a dataset in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset, Steps
from densefit.training.config import HyperparameterTables, TrainingConfig
from densefit.training.state import TrainState
from densefit.training.trainer import EpochRunner, Trainer

# The int64 row order of the epoch with this index. A repeated call gives the same order.
type GetRowOrder = Callable[[int], Array]

_MAX_EPOCHS_PER_CALL = 256


class InMemoryEpochRunner(EpochRunner):
    def __init__(self, dataset: Dataset, config: TrainingConfig, get_order: GetRowOrder) -> None:
        self._dataset, self.config, self._get_order = dataset, config, get_order
        self._row_count = len(dataset)
        self._steps_per_epoch = -(-self._row_count // config.batch_size)
        self._order: Array | None = None  # of the epoch in progress

    def get_row_count(self, member_index: int) -> int:
        return self._row_count

    @contextmanager
    def open(self, trainer: Trainer, states: Sequence[TrainState]) -> Iterator[None]:
        (state,), config, dataset = states, self.config, self._dataset
        self._trainer, self._state, model = trainer, state, state.model
        end_epoch = state.counters.epoch_count - state.run_epoch_count + config.epoch_count
        self._tables = HyperparameterTables(
            config, self._row_count, dataset.weights, end_epoch, model.architecture.dtype
        )
        step_count = config.epoch_count * self._steps_per_epoch
        with model.backend.open_session(dataset, config.step_config, step_count) as self._session:
            yield

    def advance(self) -> bool:
        counters, session = self._state.counters, self._session
        if (epoch_count := self._count_batched_epochs()) > 1:
            return self._take_epochs(epoch_count)
        if self._order is None:
            self._order = self._get_order(counters.epoch_count)
            self._earlier_sums = counters.error_sum, counters.penalty_sum  # of a resumed epoch
        if self._trainer.token():
            return False
        end = counters.row_offset + session.max_step_count * self.config.batch_size
        self._take_steps(self._order[counters.row_offset : end])
        if counters.is_epoch_complete:
            self._order = None
            session.clear_loss()
        return True

    def _count_batched_epochs(self) -> int:
        """Short epochs that no callback sees need not return to Python one by one."""
        if self._trainer.has_callbacks or self._state.counters.row_offset:
            return 1
        remaining = self.config.epoch_count - self._state.run_epoch_count
        fitting = self._session.max_step_count // self._steps_per_epoch
        return min(fitting, remaining, _MAX_EPOCHS_PER_CALL)

    def _take_epochs(self, epoch_count: int) -> bool:
        if self._trainer.token():
            return False
        state, counters = self._state, self._state.counters
        epochs = range(counters.epoch_count, counters.epoch_count + epoch_count)
        steps = self._prepare_steps(np.array([self._get_order(epoch) for epoch in epochs]))
        with state.model.lock.parameters:
            losses = self._session.take_epochs(steps)
            counters.add_steps(steps.hyperparameters.shape[1])
            for counters.error_sum, counters.penalty_sum in losses:
                self._trainer.check_loss(state)
                state.end_epoch()
        self._trainer.signals.resume()
        return True

    def _take_steps(self, row_indices: Array) -> None:
        """Take the steps and count them, as one atomic change."""
        counters, steps = self._state.counters, self._prepare_steps(row_indices)
        with self._state.model.lock.parameters:
            if self._session.take_steps(steps, self._yield_during_step):
                counters.row_offset += len(row_indices)
                counters.add_steps(steps.hyperparameters.shape[1])
                error, penalty = self._session.get_loss()
                counters.error_sum = self._earlier_sums[0] + error
                counters.penalty_sum = self._earlier_sums[1] + penalty
        self._trainer.check_loss(self._state)
        self._trainer.signals.resume()

    def _prepare_steps(self, row_indices: Array) -> Steps:
        """Signals are deferred from here until the steps have been counted."""
        counters = self._state.counters
        hyperparameters = self._tables.get_table(row_indices, counters)
        with self._state.model.lock.turnstile:
            self._trainer.signals.is_deferring = True
        return Steps(row_indices, hyperparameters, counters.step_count, counters.seed)

    def _yield_during_step(self) -> bool:
        """In a long step, before any weight changes: admit other threads, and poll the token."""
        lock = self._state.model.lock
        lock.parameters.release()
        try:
            self._trainer.signals.run_pending()
            return self._trainer.token()
        finally:
            with lock.turnstile:
                lock.parameters.acquire()
