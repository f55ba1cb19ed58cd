"""The checkpoint callback: a stopped or killed run can end as if it had never been interrupted."""

import math
import time
from collections.abc import Callable

from densefit.cancellation import CancellationToken
from densefit.checks import check_number
from densefit.training.state import Savepoint, TrainState, TrainStateRecord
from densefit.training.trainer import Callback


class IntervalTimer:
    """It is due at once, so that an unwritable path shows at the start of a run."""

    def __init__(self, checkpoint_every: float) -> None:
        self.interval = check_number("checkpoint_every", checkpoint_every, ends="[]")
        self._last_time = -math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_time >= self.interval

    def restart(self) -> None:
        self._last_time = time.monotonic()


class CheckpointCallback(Callback):
    """Saves one state when due, stopped or interrupted. It must be the last callback."""

    def __init__(
        self,
        save: Callable[[TrainStateRecord], None],
        timer: IntervalTimer,
        token: CancellationToken,
        resume_from: TrainStateRecord | None = None,
        saves_final_state: bool = False,
    ) -> None:
        self._save, self._timer, self._token, self._resume_from = save, timer, token, resume_from
        self._saves_final_state = saves_final_state
        # While the other callbacks end an epoch: the state before they began, to redo that from.
        self._before_epoch_end: Savepoint | None = None

    def prepare(self, state: TrainState) -> None:
        if self._resume_from is not None:
            state.load_record(self._resume_from)
            self._resume_from = None

    def on_steps_end(self, state: TrainState) -> None:
        if state.counters.is_epoch_complete:
            self._before_epoch_end = Savepoint(state, with_parameters=False)
        if self._timer.is_due:
            self._write(state)

    on_train_begin = on_steps_end

    def on_epoch_end(self, state: TrainState) -> None:
        if self._token.reason is None:  # or else it cut the validation short
            self._before_epoch_end = None

    def on_train_end(self, state: TrainState) -> None:
        if self._token.reason is not None or self._saves_final_state:
            self._write(state)

    def on_exception(self, state: TrainState) -> None:
        self._write(state)

    def _write(self, state: TrainState) -> None:
        if state.model.is_bounded():  # or else the trainer is about to report divergence
            self._save((self._before_epoch_end or state).to_record())
            self._timer.restart()
