"""scikit-learn's MLP estimators."""

import io
from contextlib import redirect_stdout
from time import perf_counter

import numpy as np
from sklearn import neural_network

from benchmarks.contenders.base import Contender
from benchmarks.contenders.estimator import convert_targets, fit_without_warnings, make_estimator
from benchmarks.workloads import Workload


class EpochTimer(io.StringIO):
    """Timestamps the verbose line of each epoch of `fit`, to exclude input validation."""

    def __init__(self) -> None:
        super().__init__()
        self.timestamps = [perf_counter()]

    def write(self, text: str) -> int:
        if text.startswith("Iteration"):
            self.timestamps.append(perf_counter())
        return len(text)


class ScikitLearnContender(Contender):
    @staticmethod
    def can_train(workload: Workload) -> bool:
        has_activation = workload.activation in ("identity", "relu", "sigmoid", "tanh")
        return has_activation and not (workload.dropout or workload.bfloat16)

    def time_epoch(self, budget_seconds: float) -> float:
        first_epoch_seconds = self.time_best_epoch(1)
        return min(
            first_epoch_seconds,
            self.time_best_epoch(max(1, round(budget_seconds / first_epoch_seconds))),
        )

    def time_best_epoch(self, epochs: int) -> float:
        model = make_estimator(neural_network, self.workload, epochs).set_params(verbose=True)
        targets = convert_targets(self.workload, self.Y)
        with redirect_stdout(EpochTimer()) as timer:
            fit_without_warnings(model, self.X, targets)
        return float(np.diff(timer.timestamps).min())
