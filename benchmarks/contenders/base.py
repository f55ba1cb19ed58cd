"""The contender interface, and the two timing methods."""

import math
from abc import ABC, abstractmethod
from functools import partial
from timeit import repeat, timeit

from benchmarks.processes import read_clock
from benchmarks.workloads import Workload


class Contender(ABC):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.X, self.Y = workload.make_data()

    @staticmethod
    def can_train(workload: Workload) -> bool:
        return True

    @abstractmethod
    def time_epoch(self, budget_seconds: float) -> float:
        """Return the seconds per epoch, measured over about `budget_seconds` of training."""


class BestEpochContender(Contender):
    """Timed by its fastest epoch, which excludes compilation and setup. Used for peers."""

    @abstractmethod
    def run_epoch(self) -> float:
        """Train on every row once and return the loss."""

    def time_epoch(self, budget_seconds: float) -> float:
        durations: list[float] = []
        while len(durations) < 2 or sum(durations[1:]) < budget_seconds:
            start = read_clock()
            loss = self.run_epoch()
            durations.append(read_clock() - start)
            if not math.isfinite(loss):
                raise ArithmeticError(f"{type(self).__name__} diverged on {self.workload.name}")
        return min(durations)


class WholeCallContender(Contender):
    """Timed by a call of many epochs, which includes validation and setup. Used for densefit."""

    CALL_COUNT = 3
    MIN_EPOCH_COUNT = 3

    @abstractmethod
    def train(self, epochs: int) -> None:
        """Train with one call of the public API."""

    def time_epoch(self, budget_seconds: float) -> float:
        self.train(1)  # compiles the kernels
        epoch_seconds = timeit(partial(self.train, 1), timer=read_clock, number=1)
        epochs = max(self.MIN_EPOCH_COUNT, round(budget_seconds / self.CALL_COUNT / epoch_seconds))
        train = partial(self.train, epochs)
        return min(repeat(train, timer=read_clock, number=1, repeat=self.CALL_COUNT)) / epochs
