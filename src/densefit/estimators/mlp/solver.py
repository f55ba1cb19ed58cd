"""One call of `fit` or `partial_fit`: scikit-learn's conventions, on the trainer or L-BFGS."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.cancellation import CancellationToken
from densefit.data.chunks import Chunks
from densefit.estimators.mlp.parameters import (
    SKLEARN_SCHEDULES,
    MLPParameters,
    get_loss_divisor,
    uses_early_stopping,
)
from densefit.estimators.mlp.state import MLPState
from densefit.ops.optimizers import Optimizer
from densefit.ops.schedules import Schedule, resolve_schedule
from densefit.training.callbacks import ValidationCallback
from densefit.training.config import TrainingConfig
from densefit.training.early_stopping import EarlyStoppingCallback, StoppingPolicy
from densefit.training.in_memory import InMemoryEpochRunner
from densefit.training.lbfgs import LBFGSConfig, run_lbfgs
from densefit.training.local_sgd import LocalSGDEpochRunner
from densefit.training.state import TrainState
from densefit.training.trainer import Callback, EpochRunner, Trainer

_AUTO_BATCH_SIZE = 200
_ADAPTIVE_DIVISOR, _MIN_ADAPTIVE_RATE = 5, 1e-6


@dataclass
class Solver(Callback):
    """As a callback, it records and prints each iteration's loss in scikit-learn's convention."""

    parameters: MLPParameters
    state: MLPState
    data: Dataset | Chunks
    alpha: float  # for the dataset's weights, which are scaled
    max_iteration_count: int
    token: CancellationToken
    validation: ValidationCallback | None = None

    def begin_run(self, targets_checksum: int | None) -> None:
        """Reset the state that new rows or settings invalidate. Only `fit` has a checksum."""
        state, train, stopping = self.state, self.state.train, self.state.train.early_stopping
        has_new_rows = targets_checksum != state.targets_checksum
        monitors_score = self.validation is not None and uses_early_stopping(self.parameters)
        if has_new_rows:
            train.counters.restart_epoch()  # an epoch that was stopped belongs to other rows
        if has_new_rows or not monitors_score:
            stopping.best_parameters = ()
        if monitors_score != state.monitors_score:
            stopping.lowest_values, state.monitors_score = (), monitors_score
        if targets_checksum is not None:
            if has_new_rows or train.stop_reason == "converged":
                self.reset_improvement()
                stopping.rate_divisor = 1.0
            state.targets_checksum = targets_checksum
        train.run_epoch_count, train.stop_reason = 0, None
        if monitors_score and train.history.loss and not stopping.best_parameters:
            # The current parameters are the initial best ones.
            assert self.validation is not None
            assert self.validation.compute_score is not None
            score = self.validation.compute_score(self.validation.compute_loss(train.model))
            stopping.lowest_values = (-score,)
            stopping.best_parameters = (train.model.copy_parameters(),)

    def reset_improvement(self) -> None:
        """Forget the lowest training loss, and the iterations since the last improvement."""
        stopping = self.state.train.early_stopping
        stopping.no_improvement_count = 0
        if not self.state.monitors_score:
            stopping.lowest_values = ()

    def run(self, optimizer: Optimizer, last_callbacks: Sequence[Callback]) -> None:
        train, callbacks = self.state.train, list[Callback]([self])
        if self.validation is not None:
            callbacks.append(self.validation)
            if self.parameters.verbose:
                callbacks.append(_ScorePrinter())
        if self.parameters.solver == "lbfgs":
            self._run_lbfgs([*callbacks, *last_callbacks])
        else:
            callbacks.append(self._create_early_stopping())
            Trainer(self.token).run(
                train, self._create_runner(optimizer), [*callbacks, *last_callbacks]
            )
        train.stop_reason = train.stop_reason or self.token.reason or "max_iter"

    def on_epoch_end(self, state: TrainState) -> None:
        history = state.history
        if self.parameters.solver != "lbfgs":
            penalty, divisor = history.penalty[-1], get_loss_divisor(state.model.architecture)
            history.loss[-1] = (history.loss[-1] - penalty) / divisor + penalty
        self.state.loss = history.loss[-1]
        if self.parameters.verbose:
            print(f"Iteration {state.run_epoch_count}, loss = {history.loss[-1]:.8f}")

    def _run_lbfgs(self, callbacks: Sequence[Callback]) -> None:
        assert isinstance(self.data, Dataset)
        state, parameters = self.state, self.parameters
        divisor = get_loss_divisor(state.train.model.architecture)
        limits = self.max_iteration_count, parameters.max_fun, parameters.tol
        state.loss, config = None, LBFGSConfig(self.alpha, divisor, *limits)
        initial_loss = run_lbfgs(state.train, self.data, config, self.token, callbacks)
        state.loss = initial_loss if state.loss is None else state.loss

    def _create_runner(self, optimizer: Optimizer) -> EpochRunner:
        parameters = self.parameters
        config = TrainingConfig(
            self.max_iteration_count,
            _resolve_batch_size(parameters.batch_size, len(self.data)),
            optimizer,
            self.alpha,
            parameters.dropout,
            self._create_schedule(),
            precision=parameters.precision,
            divides_by_batch_weight=True,
        )
        if isinstance(self.data, Dataset):
            return InMemoryEpochRunner(self.data, config, self._get_order)
        return LocalSGDEpochRunner(self.data, config, self._get_order)

    def _create_schedule(self) -> Schedule | None:
        parameters, train = self.parameters, self.state.train
        if parameters.learning_rate not in SKLEARN_SCHEDULES:
            return resolve_schedule(parameters.learning_rate)
        if parameters.solver != "sgd":
            return None
        # These may be sent to a Dask worker, so they refer to no more than they need.
        counters, stopping, power = train.counters, train.early_stopping, parameters.power_t
        if parameters.learning_rate == "adaptive":
            return lambda epoch, end: 1 / stopping.rate_divisor
        return lambda epoch, end: (counters.seen_row_count + 1.0) ** -power

    def _get_order(self, epoch: int) -> Array:
        """Of the rows or, where they are in chunks, of the rounds."""
        count = len(self.data) if isinstance(self.data, Dataset) else self.data.round_count
        if not self.parameters.shuffle:
            return np.arange(count)
        self.state.row_order = self.state.row_order.advance_to(epoch, count)
        return self.state.row_order.order

    def _create_early_stopping(self) -> EarlyStoppingCallback:
        parameters = self.parameters
        self.state.monitors_score = monitors_score = bool(parameters.early_stopping)
        policy = StoppingPolicy(
            parameters.n_iter_no_change + 1,
            parameters.tol,
            (math.nan,),
            "restore" if monitors_score else "discard",
        )
        monitor = _monitor_score if monitors_score else _monitor_loss
        return EarlyStoppingCallback(policy, monitor, self._lower_rate_or_stop)

    def _lower_rate_or_stop(self, state: TrainState) -> None:
        parameters, stopping = self.parameters, state.early_stopping
        is_adaptive = parameters.solver == "sgd" and parameters.learning_rate == "adaptive"
        if (
            is_adaptive
            and parameters.learning_rate_init / stopping.rate_divisor > _MIN_ADAPTIVE_RATE
        ):
            stopping.rate_divisor *= _ADAPTIVE_DIVISOR
            stopping.no_improvement_count = 0
            rate = parameters.learning_rate_init / stopping.rate_divisor
            action = f"Setting learning rate to {rate:f}"
        else:
            state.request_stop("converged")
            action = "Learning rate too small. Stopping." if is_adaptive else "Stopping."
        if parameters.verbose:
            print(
                f"{'Validation score' if parameters.early_stopping else 'Training loss'} did not "
                f"improve more than tol={parameters.tol:f} for {parameters.n_iter_no_change} "
                f"consecutive epochs. {action}"
            )


class _ScorePrinter(Callback):
    def on_epoch_end(self, state: TrainState) -> None:
        print(f"Validation score: {state.history.validation_score[-1]:f}")


def _monitor_loss(state: TrainState) -> list[float]:
    return state.history.loss[-1:]


def _monitor_score(state: TrainState) -> list[float]:
    return [-state.history.validation_score[-1]]


def _resolve_batch_size(batch_size: int | str, row_count: int) -> int:
    if isinstance(batch_size, str):
        return min(_AUTO_BATCH_SIZE, row_count)
    if batch_size > row_count:
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
            stacklevel=2,
        )
    return min(int(batch_size), row_count)
