"""`tune`: Optuna proposes settings, one network screens each, and the best get a whole ensemble.

Every fit has the same seed and number of members, so their losses are on the same held-out rows.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import optuna
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import check_random_state

from densefit.cancellation import Cancel, CancellationToken, raise_if_stopped
from densefit.checks import check_count, check_number
from densefit.distributed.executors import run_tasks
from densefit.distributed.factory import open_executor
from densefit.distributed.sources import is_partitioned, reject_partitioned
from densefit.errors import TaskCancelledError
from densefit.estimators.tabular.base import BaseTabular
from densefit.workflows.trials import DEFAULT_TRIAL, FitArguments, Settings, TrialResult, TrialTask

_REDUCTION_FACTOR = 4  # one screened candidate in this many gets a whole ensemble
_RUN_PARAMETERS = ("n_jobs", "time_limit", "verbose")  # which trials override


@dataclass
class Candidate:
    number: int  # 0 has the estimator's own settings
    settings: Settings
    status: Literal["finished", "pruned", "diverged", "unfinished"] = "unfinished"
    screening_loss: float | None = None  # of one network
    loss: float | None = None  # of the ensemble
    seconds: float = 0.0


@dataclass
class Search:
    """What `tune` returns.

    Attributes:
        model: The fitted estimator with the best settings.
        candidates: In the order in which they were tried. Each has its `number`, `settings`,
            `status`, `seconds`, the `screening_loss` of one network and the `loss` of an ensemble.
    """

    model: Any
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def leaderboard(self) -> list[Candidate]:
        """The candidates, from best to worst."""

        def get_losses(candidate: Candidate) -> list[float]:
            both = candidate.loss, candidate.screening_loss
            return [math.inf if loss is None else loss for loss in both]

        return sorted(self.candidates, key=get_losses)


def tune(
    estimator: BaseTabular,
    X: Any,
    y: Any,
    sample_weight: ArrayLike | str | None = None,
    *,
    time_limit: float = 60.0,
    trials: int | None = None,
    groups: Any = None,
    time: Any = None,
    scheduler: Any = None,
    callback: Callable[[Search], object] | None = None,
    cancel: Cancel | None = None,
) -> Search:
    """Search around a tabular estimator's settings, which are always the first candidate.

    Args:
        estimator: A `TabularClassifier` or `TabularRegressor`, which is left unchanged.
        X, y, sample_weight: As for the estimator's `fit`.
        time_limit: Seconds for the whole search, which includes fitting the best model.
        trials: The maximum number of candidates.
        groups, time, cancel: As for the estimator's `fit`.
        scheduler: A Dask client or scheduler's address. By default, the estimator's `n_jobs`.
        callback: Called with the `Search` many times a second, once it has a model.

    Returns:
        The best fitted model, and every candidate.
    """
    if not isinstance(estimator, BaseTabular):
        raise TypeError(f"tune needs a tabular estimator; got {type(estimator).__name__}")
    reject_partitioned("tune", is_partitioned(X))
    max_trial_count = math.inf if trials is None else check_count("trials", trials)
    token = CancellationToken(cancel, check_number("time_limit", time_limit, ends="()"))
    seed = estimator.random_state
    seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31))
    data = FitArguments(X, y, sample_weight, groups, time)
    template = clone(estimator).set_params(random_state=seed, time_limit=None, verbose=False)
    search = _fit_defaults(template, data, scheduler, time_limit, token)
    if search.model.complete_:

        def poll() -> None:
            if callback is not None:
                callback(search)
            raise_if_stopped(token)

        with (
            _silence_optuna(),
            open_executor(scheduler, estimator.n_jobs) as executor,
            suppress(TaskCancelledError),
        ):
            raise_if_stopped(token)
            driver = _SearchDriver(search, template, max_trial_count)
            for (trial, candidate), result in run_tasks(executor, driver.get_next_task, data, poll):
                driver.record_result(trial, candidate, result)
    search.model.set_params(**{name: getattr(estimator, name) for name in _RUN_PARAMETERS})
    return search


def _fit_defaults(
    template: Any, data: FitArguments, scheduler: Any, time_limit: float, token: CancellationToken
) -> Search:
    """They are fitted first, on every core, so that even a short search has a model."""
    model, start = clone(template), time.perf_counter()
    model.fit(*data[:3], groups=data.groups, time=data.time, cancel=token, scheduler=scheduler)
    if not model.__sklearn_is_fitted__():
        raise ValueError(
            "tune stopped before its first fit took a step; increase `time_limit` (got "
            f"{time_limit})"
        )
    first = Candidate(0, Settings.from_estimator(model), seconds=time.perf_counter() - start)
    if model.complete_:
        first.status, first.loss = "finished", model.oof_loss_
    return Search(model, [first])


class _SearchDriver:
    """Chooses each next fit: the ensemble of a candidate that passed screening, or a new one."""

    def __init__(self, search: Search, template: Any, max_trial_count: float) -> None:
        self._search, self._template, self._remaining_count = search, template, max_trial_count
        self._member_count = search.model.n_members_
        self._promoted: list[tuple[optuna.Trial, Candidate]] = []
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=template.random_state),
            pruner=optuna.pruners.SuccessiveHalvingPruner(1, _REDUCTION_FACTOR),
        )
        self._study.enqueue_trial(DEFAULT_TRIAL)  # screened too, as the reference for the others

    def get_next_task(self) -> tuple[tuple[optuna.Trial, Candidate], TrialTask] | None:
        if self._promoted:
            trial, candidate = self._promoted.pop(0)
            task = TrialTask(self._template, candidate.settings, self._member_count)
            return (trial, candidate), task
        if self._remaining_count <= 0:
            return None
        self._remaining_count -= 1
        trial, candidates = self._study.ask(), self._search.candidates
        settings = candidates[0].settings.suggest_variant(trial)
        if trial.number:
            candidates.append(Candidate(trial.number, settings))
        return (trial, candidates[-1]), TrialTask(self._template, candidates[-1].settings, None)

    def record_result(
        self, trial: optuna.Trial, candidate: Candidate, result: TrialResult | None
    ) -> None:
        assert result is not None  # a task stops only once its result is no longer awaited
        candidate.seconds += result.seconds
        if not math.isfinite(result.loss):
            candidate.status = "diverged"
            self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        elif result.model is None:
            self._record_screening(trial, candidate, result.loss)
        else:
            candidate.status, candidate.loss = "finished", result.loss
            if result.loss < self._search.model.oof_loss_:
                self._search.model = result.model
            self._study.tell(trial, result.loss)

    def _record_screening(self, trial: optuna.Trial, candidate: Candidate, loss: float) -> None:
        candidate.screening_loss = loss
        trial.report(loss, step=1)
        should_prune = trial.should_prune()
        if candidate.loss is not None:  # the defaults, whose ensemble was fitted first
            self._study.tell(trial, candidate.loss)
        elif should_prune:
            candidate.status = "pruned"
            self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            self._promoted.append((trial, candidate))


@contextmanager
def _silence_optuna() -> Iterator[None]:
    """Optuna would log each trial."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
