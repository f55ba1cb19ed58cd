"""The settings to search, and one fit of a candidate, which can run in any process."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import optuna
from sklearn.base import clone

from densefit.errors import DivergenceError


class FitArguments(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: Any
    sample_weight: Any
    groups: Any
    time: Any


@dataclass(frozen=True)
class Settings:
    """Parameters of the tabular estimators."""

    hidden_layer_sizes: tuple[int, ...]
    rate_factor: float
    dropout_factor: float
    epochs_factor: float

    @classmethod
    def from_estimator(cls, estimator: Any) -> Settings:
        factors = estimator.rate_factor, estimator.dropout_factor, estimator.epochs_factor
        return cls(estimator._build_preset().hidden_layer_sizes, *factors)

    def suggest_variant(self, trial: optuna.Trial) -> Settings:
        """Each range is relative to these settings, so that `DEFAULT_TRIAL` reproduces them."""
        scale, extra_layer_count = trial.suggest_float("width", 0.4, 2.5, log=True), 0
        sizes = self.hidden_layer_sizes
        if scale != 1:  # in whole vectors, which cost no more
            sizes = tuple(16 * math.ceil(size * scale / 16) for size in sizes)
        if sizes:
            extra_layer_count = trial.suggest_int("layers", max(-2, 1 - len(sizes)), 1)
        return Settings(
            (*sizes, *sizes[-1:])[: len(sizes) + extra_layer_count],
            self.rate_factor * trial.suggest_float("rate", 0.15, 3, log=True),
            min(self.dropout_factor * trial.suggest_float("dropout", 0, 3), 4),
            self.epochs_factor * trial.suggest_float("epochs", 0.4, 3, log=True),
        )


DEFAULT_TRIAL = {"width": 1.0, "layers": 0, "rate": 1.0, "dropout": 1.0, "epochs": 1.0}


class TrialResult(NamedTuple):
    loss: float  # on held-out rows; infinite if training diverged
    seconds: float
    model: Any  # None unless it is a whole ensemble


@dataclass(frozen=True)
class TrialTask:
    """A fit on one thread: of a single network, to screen a candidate, or of its ensemble."""

    estimator: Any
    settings: Settings
    member_count: int | None  # None to screen

    def __call__(self, data: FitArguments, should_stop: Callable[[], bool]) -> TrialResult | None:
        """Return None if it was stopped."""
        model, start = clone(self.estimator), time.perf_counter()
        model.set_params(**asdict(self.settings), n_members=self.member_count or 1, n_jobs=1)
        try:
            model.fit(*data[:3], groups=data.groups, time=data.time, cancel=should_stop)
        except DivergenceError:
            return TrialResult(math.inf, time.perf_counter() - start, None)
        if should_stop():
            return None
        return TrialResult(
            model.oof_loss_, time.perf_counter() - start, model if self.member_count else None
        )
