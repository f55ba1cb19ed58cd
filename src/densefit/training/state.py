"""`TrainState`: everything that training changes, and from which it can resume."""

import math
from copy import copy
from dataclasses import dataclass, field, replace

from densefit.backends.model import Model
from densefit.checks import check_number
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.pickling import PickledByPublicName

_MAX_MOMENT_COUNT = 2
_MAX_COUNT = 2**62  # so that further training cannot overflow an int64


@dataclass
class Counters:
    """How far a model has been trained, over all its runs."""

    seed: int  # of the row orders and dropout masks
    step_count: int = 0
    optimizer_step_count: int = 0  # since the moments were last zero
    epoch_count: int = 0
    seen_row_count: int = 0  # in the finished epochs
    # The epoch in progress: its length, the rows that are done, and their loss sums.
    epoch_row_count: int = 0
    row_offset: int = 0
    error_sum: float = 0.0
    penalty_sum: float = 0.0

    @property
    def is_epoch_complete(self) -> bool:
        """Whether all its steps have been taken, and it has yet to be ended."""
        return self.row_offset == self.epoch_row_count

    def add_steps(self, count: int) -> None:
        self.step_count += count
        self.optimizer_step_count += count

    def restart_epoch(self) -> None:
        self.row_offset, self.error_sum, self.penalty_sum = 0, 0.0, 0.0


@dataclass
class History(PickledByPublicName):
    """The result of `Network.train`. The lists have an entry for each finished epoch.

    Attributes:
        loss: The mean training loss over the rows, `penalty` included.
        penalty: The L2 term of `loss`.
        validation_loss: The mean loss on the validation rows, without dropout or penalty.
        best_epoch: The index of the best `validation_loss`, or None.
        cancelled: Whether `cancel` ended the run.
        timed_out: Whether `time_limit` ended the run.
        stopped_early: Whether early stopping or a callback ended the run.
        validation_score: The score on the validation rows. Only the MLP estimators have one.
    """

    loss: list[float] = field(default_factory=list)
    penalty: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    cancelled: bool = False
    timed_out: bool = False
    stopped_early: bool = False
    validation_score: list[float] = field(default_factory=list)


def _list_curves(history: History) -> tuple[list[float], ...]:
    return history.loss, history.penalty, history.validation_loss, history.validation_score


@dataclass
class EarlyStoppingState:
    """The tuples are empty before the first epoch, and then have an entry for each monitor."""

    lowest_values: tuple[float, ...] = ()
    best_parameters: tuple[Parameters | None, ...] = ()
    no_improvement_count: int = 0
    rate_divisor: float = 1.0  # grows where a plateau lowers the rate, and does not stop the run


@dataclass(frozen=True)
class TrainStateRecord:
    """A `TrainState` as plain data, which shares nothing mutable with it."""

    parameters: Parameters
    moments: list[Parameters]
    counters: Counters
    history: History = field(default_factory=History)
    early_stopping: EarlyStoppingState = field(default_factory=EarlyStoppingState)
    run_epoch_count: int = 0
    stop_reason: str | None = None

    def check(self, architecture: Architecture) -> None:
        """Raise ValueError unless a model of this architecture can train on from it."""
        architecture.check_parameters("the parameters", self.parameters)
        self.check_structure(architecture)

    def check_structure(self, architecture: Architecture) -> None:
        """`check`, but `parameters` may be non-finite, as a user can assign such values."""
        architecture.check_shapes("the parameters", self.parameters)
        check_number("the number of moments", len(self.moments), 0, _MAX_MOMENT_COUNT, "[]")
        for moment in self.moments:
            architecture.check_parameters("the optimizer's moments", moment)
        for best in filter(None, self.early_stopping.best_parameters):
            architecture.check_parameters("the best parameters", best)
        counters, early_stopping = self.counters, self.early_stopping
        check_number("seed", counters.seed, 0, 2**32)
        for name, value in (vars(counters) | vars(early_stopping) | vars(self)).items():
            if name.endswith("_count"):
                check_number(name, value, 0, _MAX_COUNT)
        check_number("row_offset", counters.row_offset, 0, counters.epoch_row_count, "[]")
        check_number("error_sum", counters.error_sum + counters.penalty_sum, -math.inf, ends="()")
        check_number("rate_divisor", early_stopping.rate_divisor, 1)
        if self.history.best_epoch is not None:
            check_number("history.best_epoch", self.history.best_epoch, 0, len(self.history.loss))


@dataclass
class TrainState:
    model: Model  # the parameters and the optimizer's moments
    counters: Counters
    history: History = field(default_factory=History)
    early_stopping: EarlyStoppingState = field(default_factory=EarlyStoppingState)
    run_epoch_count: int = 0  # finished in the current run
    stop_reason: str | None = None  # once set, the run is over

    def is_finished(self, epoch_count: int) -> bool:
        return self.run_epoch_count >= epoch_count or self.stop_reason is not None

    def request_stop(self, reason: str) -> None:
        """End the run after the current epoch. The first reason stays."""
        self.stop_reason, self.history.stopped_early = self.stop_reason or reason, True

    def end_epoch(self) -> None:
        """Move the loss sums into the history."""
        counters, row_count = self.counters, self.counters.epoch_row_count
        self.history.loss.append((counters.error_sum + counters.penalty_sum) / row_count)
        self.history.penalty.append(counters.penalty_sum / row_count)
        counters.epoch_count += 1
        counters.seen_row_count += row_count
        counters.restart_epoch()
        self.run_epoch_count += 1

    def prepare_moments(self, count: int) -> None:
        """Restart the optimizer, unless it already has this many moments."""
        storage, lock = self.model.storage, self.model.lock
        if len(storage.moment_buffers) != count:
            with lock.turnstile, lock.parameters:
                storage.reset_moments(count)
                self.counters.optimizer_step_count = 0

    def to_record(self) -> TrainStateRecord:
        """Copy the state between two steps, even while another thread trains it."""
        storage, lock = self.model.storage, self.model.lock
        with lock.turnstile, lock.parameters:
            parameters, *moments = (
                {name: view.copy() for name, view in storage.layout.get_views(buffer).items()}
                for buffer in (storage.buffer, *storage.moment_buffers)
            )
            return TrainStateRecord(
                parameters,
                moments,
                copy(self.counters),
                _copy_history(self.history),
                copy(self.early_stopping),
                self.run_epoch_count,
                self.stop_reason,
            )

    def load_record(self, record: TrainStateRecord) -> None:
        """Overwrite the state in place, so that views and compiled plans stay valid."""
        storage, lock = self.model.storage, self.model.lock
        self.prepare_moments(len(record.moments))
        with lock.turnstile, lock.parameters:
            buffers = storage.buffer, *storage.moment_buffers
            for buffer, arrays in zip(buffers, (record.parameters, *record.moments), strict=True):
                storage.layout.fill(buffer, arrays)
            vars(self.counters).update(vars(record.counters))
            vars(self.history).update(vars(_copy_history(record.history)))
            vars(self.early_stopping).update(vars(record.early_stopping))
            self.run_epoch_count, self.stop_reason = record.run_epoch_count, record.stop_reason

    @classmethod
    def from_record(cls, model: Model, record: TrainStateRecord) -> TrainState:
        state = cls(model, Counters(0))
        state.load_record(record)
        return state


def _copy_history(history: History) -> History:
    return History(**{name: copy(value) for name, value in vars(history).items()})


class Savepoint:
    """A state as it was at one time. Curves only grow, so they are not copied."""

    def __init__(self, state: TrainState, with_parameters: bool) -> None:
        self._state = state
        parts = state, state.counters, state.history, state.early_stopping
        self._fields = [(part, vars(part).copy()) for part in parts]
        self._curve_lengths = [*map(len, _list_curves(state.history))]
        self.buffers = state.model.copy_buffers() if with_parameters else None

    def roll_back(self) -> None:
        """Undo every change since. No session may be open."""
        model = self._state.model
        with model.lock.turnstile, model.lock.parameters:
            for part, fields in self._fields:
                vars(part).update(fields)
            self._truncate_curves(self._state.history)
            if self.buffers is not None:
                model.restore_buffers(self.buffers)

    def keep_optimizer_unless_stepped(self) -> None:
        """A run that took no step must not have replaced the optimizer's moments."""
        counters, earlier = self._state.counters, self._fields[1][1]
        if self.buffers is not None and counters.step_count == earlier["step_count"]:
            buffers = tuple(buffer for buffer, _ in self.buffers.moments)
            self._state.model.storage.moment_buffers = buffers
            counters.optimizer_step_count = earlier["optimizer_step_count"]

    def to_record(self) -> TrainStateRecord:
        """Return the current parameters and moments, with everything else as it was."""
        state, counters, history, early_stopping = (fields for _, fields in self._fields)
        return replace(
            self._state.to_record(),
            counters=Counters(**counters),
            history=self._truncate_curves(_copy_history(History(**history))),
            early_stopping=EarlyStoppingState(**early_stopping),
            run_epoch_count=state["run_epoch_count"],
            stop_reason=state["stop_reason"],
        )

    def _truncate_curves(self, history: History) -> History:
        for curve, length in zip(_list_curves(history), self._curve_lengths, strict=True):
            del curve[length:]
        return history
