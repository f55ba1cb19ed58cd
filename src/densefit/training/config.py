"""The settings of a training run, and the hyperparameters that they give at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import HYPERPARAMETER_COUNT, ParameterGroup, StepConfig
from densefit.ops.formula import Term
from densefit.ops.optimizers import Optimizer
from densefit.ops.schedules import Schedule
from densefit.training.state import Counters

_CACHED_STEP_COUNT = 512


@dataclass(frozen=True)
class TrainingConfig:
    epoch_count: int  # in this run; finishing an epoch that was stopped counts as one
    batch_size: int  # at most the row count
    optimizer: Optimizer
    l2: float = 0.0
    dropout: float = 0.0
    schedule: Schedule | None = None
    parameter_groups: tuple[ParameterGroup, ...] = ()
    precision: str = "full"
    # scikit-learn divides the loss and the penalty by each batch's total weight. Otherwise the
    # loss is divided by the batch's row count, and the penalty by the dataset's.
    divides_by_batch_weight: bool = False

    @property
    def step_config(self) -> StepConfig:
        return StepConfig(
            self.batch_size,
            self.optimizer.rule,
            self.l2 > 0,
            self.optimizer.decay > 0,
            self.dropout > 0,
            self.parameter_groups,
            self.precision == "bfloat16",
        )


class HyperparameterTables:
    """One run's tables. They are reused: on small data, allocation would dominate the steps."""

    def __init__(
        self,
        config: TrainingConfig,
        row_count: int,
        row_weights: Array | None,
        end_epoch: int,
        dtype: np.dtype[Any],
    ) -> None:
        self._config, self._row_count, self._row_weights = config, row_count, row_weights
        self._end_epoch, self._dtype = end_epoch, dtype
        # By step count: the table, and the scalar that each of its rows holds, if any.
        self._tables: dict[int, tuple[Array, list[Term]]] = {}

    def get_table(self, row_indices: Array, counters: Counters) -> Array:
        """Return the table for the steps that take `row_indices`, or each row of it as an epoch.

        The next call may overwrite it.
        """
        config, optimizer, length = self._config, self._config.optimizer, row_indices.shape[-1]
        epoch_count = row_indices.size // length
        step_count = epoch_count * -(-length // config.batch_size)
        first_step = counters.optimizer_step_count
        rate: Term = optimizer.rate
        if config.schedule is None:
            coefficients = _get_constant_rate_coefficients(optimizer, first_step, step_count)
        else:
            offsets = counters.row_offset + np.arange(0, length, config.batch_size)
            epochs = np.arange(counters.epoch_count, counters.epoch_count + epoch_count)[:, None]
            times = (epochs + offsets / self._row_count).reshape(step_count)
            rate = rate * _check_factors(config.schedule(times, self._end_epoch), step_count)
            coefficients = optimizer.compute_coefficients(rate, first_step, step_count)
        scale = self._compute_scale(row_indices, step_count)
        l2 = config.l2 * scale if config.divides_by_batch_weight else config.l2 / self._row_count
        decay = rate * optimizer.decay if optimizer.decay else 0.0
        return self._fill_table(step_count, (scale, l2, decay, config.dropout, *coefficients))

    def _compute_scale(self, row_indices: Array, step_count: int) -> Term:
        batch_size, weights = self._config.batch_size, self._row_weights
        if self._config.divides_by_batch_weight and weights is not None:
            starts = np.arange(0, row_indices.shape[-1], batch_size)
            totals = np.add.reduceat(weights[row_indices], starts, -1, float).reshape(step_count)
            is_positive = totals > np.finfo(weights.dtype).tiny
            return np.divide(1, totals, out=np.zeros(step_count), where=is_positive)
        if not (last_size := row_indices.shape[-1] % batch_size):
            return 1 / batch_size
        scale = np.full(step_count, 1 / batch_size)
        scale.reshape(*row_indices.shape[:-1], -1)[..., -1] = 1 / last_size
        return scale

    def _fill_table(self, step_count: int, rows: Sequence[Term]) -> Array:
        """`rows` are in the order of `Hyperparameter`, each a number or an array over the steps."""
        if step_count not in self._tables:
            table = np.zeros((HYPERPARAMETER_COUNT, step_count), self._dtype)
            self._tables[step_count] = table, [0.0] * HYPERPARAMETER_COUNT
        table, scalars = self._tables[step_count]
        for index, row in enumerate(rows):
            if isinstance(row, np.ndarray):
                table[index], scalars[index] = row, None
            elif row != scalars[index]:
                table[index] = scalars[index] = row
        return table


def _get_constant_rate_coefficients(
    optimizer: Optimizer, first_step: int, step_count: int
) -> Sequence[Term]:
    """One cached block serves many short epochs, or many one-row calls."""
    if step_count > _CACHED_STEP_COUNT:
        return optimizer.compute_coefficients(optimizer.rate, first_step, step_count)
    start = first_step % _CACHED_STEP_COUNT
    block = _compute_coefficient_block(optimizer, first_step - start)
    return [row[start : start + step_count] if type(row) is np.ndarray else row for row in block]


@lru_cache(maxsize=32)
def _compute_coefficient_block(optimizer: Optimizer, first_step: int) -> tuple[Term, ...]:
    return optimizer.compute_coefficients(optimizer.rate, first_step, 2 * _CACHED_STEP_COUNT)


def _check_factors(factors: Term, step_count: int) -> Array:
    array = np.asarray(factors, float)
    if array.shape not in ((), (step_count,)):
        raise ValueError(
            f"a schedule must return one factor, or one for each of {step_count} steps; "
            f"got shape {array.shape}"
        )
    if not (lowest := array.min()) >= 0:
        raise ValueError(f"a schedule's factors must be 0 or more; got {lowest}")
    return array
