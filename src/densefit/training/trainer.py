"""The one training loop. An epoch runner takes the steps, and callbacks run between its calls."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from densefit.cancellation import CancellationToken
from densefit.errors import DivergenceError
from densefit.training.config import TrainingConfig
from densefit.training.signals import SignalDeferral
from densefit.training.state import Savepoint, TrainState


class Callback:
    """Its methods are called between steps, and may use the model."""

    def prepare(self, state: TrainState) -> None:
        """The first event, and the only one that may overwrite the state."""

    def on_train_begin(self, state: TrainState) -> None: ...

    def on_steps_begin(self, state: TrainState) -> None: ...

    def on_steps_end(self, state: TrainState) -> None:
        """After an epoch's last steps, this comes before the epoch is recorded."""

    def on_epoch_end(self, state: TrainState) -> None:
        """It may call `state.request_stop`."""

    def on_train_end(self, state: TrainState) -> None:
        """After a run that finished or was stopped. Callbacks get it in reverse order."""

    def on_exception(self, state: TrainState) -> None:
        """In place of `on_train_end`, after any exception but divergence."""


type Member = tuple[TrainState, Sequence[Callback]]


class EpochRunner(ABC):
    """Takes the steps of one run: in memory, by local SGD, or on a stack of members."""

    config: TrainingConfig

    @abstractmethod
    def get_row_count(self, member_index: int) -> int:
        """Return the number of rows in an epoch."""

    def get_epoch_count(self, member_index: int) -> int:
        return self.config.epoch_count

    @abstractmethod
    def open(
        self, trainer: Trainer, states: Sequence[TrainState]
    ) -> AbstractContextManager[object]: ...

    @abstractmethod
    def advance(self) -> bool:
        """Take some steps and count them. Return False if the trainer's token stopped that.

        It stops at the end of an epoch, or else ends the epochs that it takes itself.
        """


class Trainer:
    """Drives one run, which continues from its state. Divergence rolls the state back."""

    def __init__(self, token: CancellationToken) -> None:
        self.token, self.signals = token, SignalDeferral()

    def run(
        self, state: TrainState, runner: EpochRunner, callbacks: Sequence[Callback] = ()
    ) -> None:
        self.run_members([(state, callbacks)], runner)

    def run_members(self, members: Sequence[Member], runner: EpochRunner) -> None:
        """`run` for a runner that takes the steps of several states at once."""
        states, first_model = [state for state, _ in members], members[0][0].model
        self._runner, self.has_callbacks = runner, bool(members[0][1])
        first_model.lock.check_idle()
        first_model.check_precision(runner.config.precision)
        with first_model.lock.training, self.signals:
            savepoints = [Savepoint(state, with_parameters=True) for state in states]
            try:
                self._prepare(members)
                with runner.open(self, states):
                    self._run_epochs(members)
                    self._finish(members)
            except DivergenceError:
                self._roll_back(savepoints)
                raise
            finally:
                del self._runner  # a reference cycle would keep its dataset until a collection
                for savepoint in savepoints:
                    savepoint.keep_optimizer_unless_stepped()

    def check_loss(self, state: TrainState) -> None:
        """Raise if the loss of the epoch in progress has overflowed."""
        if not math.isfinite(state.counters.error_sum + state.counters.penalty_sum):
            raise self._create_divergence_error(state.run_epoch_count + 1)

    def _prepare(self, members: Sequence[Member]) -> None:
        self.signals.is_deferring = True
        for index, (state, callbacks) in enumerate(members):
            for callback in callbacks:
                callback.prepare(state)
            state.prepare_moments(self._runner.config.optimizer.rule.moment_count)
            if state.counters.epoch_row_count != (row_count := self._runner.get_row_count(index)):
                state.counters.restart_epoch()
                state.counters.epoch_row_count = row_count
        self.signals.resume()

    def _run_epochs(self, members: Sequence[Member]) -> None:
        runner = self._runner
        limits = [(own, runner.get_epoch_count(index)) for index, own in enumerate(members)]
        try:
            _notify(members, "on_train_begin")
            while running := [own for own, limit in limits if not own[0].is_finished(limit)]:
                _notify(running, "on_steps_begin")
                # A resumed run can start at the end of an epoch.
                if not (running[0][0].counters.is_epoch_complete or runner.advance()):
                    return
                _notify(running, "on_steps_end")
                for state, callbacks in running:
                    if state.counters.is_epoch_complete:
                        state.end_epoch()
                        for callback in callbacks:
                            callback.on_epoch_end(state)
        except DivergenceError:
            raise
        except BaseException:
            _notify(members, "on_exception")
            raise

    def _finish(self, members: Sequence[Member]) -> None:
        for state, _ in members:
            # The loss is computed before each update, so the last one's overflow shows only here.
            if not state.model.is_bounded():
                is_mid_epoch = state.counters.row_offset > 0
                raise self._create_divergence_error(max(1, state.run_epoch_count + is_mid_epoch))
        self.signals.is_deferring = True  # a callback may write parameters
        for state, callbacks in members:
            state.history.cancelled = self.token.reason == "cancelled"
            state.history.timed_out = self.token.reason == "time_limit"
            for callback in reversed(callbacks):
                callback.on_train_end(state)

    def _roll_back(self, savepoints: Sequence[Savepoint]) -> None:
        self.signals.is_deferring = True
        for savepoint in savepoints:
            savepoint.roll_back()
        if not all(s.buffers and np.isfinite(s.buffers.parameters).all() for s in savepoints):
            raise ValueError("the weights must be finite; got NaN or infinity") from None

    def _create_divergence_error(self, epoch_number: int) -> DivergenceError:
        return DivergenceError(
            f"training diverged in epoch {epoch_number}: the loss or the weights overflowed. "
            f"Lower the learning rate (now {self._runner.config.optimizer.rate:g}), or scale the "
            "inputs and targets to about 1. The model is as it was before this call."
        )


def _notify(members: Sequence[Member], event: str) -> None:
    for state, callbacks in members:
        for callback in callbacks:
            getattr(callback, event)(state)
