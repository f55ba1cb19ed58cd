"""Learning-rate schedules: the multiplier of the optimizer's rate at each step.

A schedule is a function of `epoch`, an array with the fractional epoch count before each step (2.5
is halfway through the third epoch), and `end`, the epoch count at which the training call ends.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from densefit.checks import check_choice, check_number
from densefit.ops.formula import Term
from densefit.pickling import PickledAsCall

type Schedule = Callable[[Term, int], Term]


@dataclass(frozen=True)
class LinearDecay(PickledAsCall):
    """Linear learning-rate decay, with an optional linear warmup.

    Args:
        warmup: The fraction of the schedule over which the rate rises linearly from 0, in [0, 1).
        floor: The final rate as a fraction of the optimizer's rate, in [0, 1].
        epochs: The length of the schedule in epochs, counted from the network's first epoch;
            greater than 0. By default the schedule ends with the current training call.
    """

    warmup: float = 0.0
    floor: float = 0.0
    epochs: float | None = None

    def __post_init__(self) -> None:
        check_number("warmup", self.warmup, 0, 1)
        check_number("floor", self.floor, 0, 1, "[]")
        if self.epochs is not None:
            check_number("epochs", self.epochs, ends="()")

    def __call__(self, epoch: Term, end: int) -> Term:
        progress = epoch / (self.epochs or end)
        decay_progress = np.clip((progress - self.warmup) / (1 - self.warmup), 0, 1)
        multiplier = self.floor + (1 - self.floor) * self._compute_decay(decay_progress)
        return multiplier * np.minimum(progress / self.warmup, 1) if self.warmup else multiplier

    def _compute_decay(self, decay_progress: Term) -> Term:
        return 1 - decay_progress


@dataclass(frozen=True)
class CosineDecay(LinearDecay):
    """Learning-rate decay along half a cosine period, with an optional linear warmup.

    Args:
        warmup: The fraction of the schedule over which the rate rises linearly from 0, in [0, 1).
        floor: The final rate as a fraction of the optimizer's rate, in [0, 1].
        epochs: The length of the schedule in epochs, counted from the network's first epoch;
            greater than 0. By default the schedule ends with the current training call.
    """

    def _compute_decay(self, decay_progress: Term) -> Term:
        return 0.5 + 0.5 * np.cos(np.pi * decay_progress)


@dataclass(frozen=True)
class StepDecay(PickledAsCall):
    """Piecewise-constant exponential learning-rate decay.

    Args:
        factor: The multiplier applied to the rate after each interval, in (0, 1].
        every: The length of the interval in epochs; greater than 0.
    """

    factor: float = 0.95
    every: float = 1

    def __post_init__(self) -> None:
        check_number("factor", self.factor, 0, 1, "(]")
        check_number("every", self.every, ends="()")

    def __call__(self, epoch: Term, end: int) -> Term:
        return self.factor ** (epoch // self.every)


SCHEDULES: dict[str, Schedule | None] = {
    "constant": None,
    "linear": LinearDecay(),
    "cosine": CosineDecay(),
    "exponential": StepDecay(),
}


def resolve_schedule(schedule: str | Schedule | None) -> Schedule | None:
    """Look up a built-in schedule by name. None means a constant rate."""
    if schedule is None or callable(schedule):
        return schedule
    return SCHEDULES[check_choice("schedule", schedule, SCHEDULES)]
