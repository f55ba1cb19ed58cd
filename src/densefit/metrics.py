"""Scores of predictions, in NumPy. No square or sum overflows, whatever the targets' scale.

`y_true` holds class indices for a classification metric. For a regression metric it has a column
for each target, and the result has a value for each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densefit.arrays import Array

_MIN_PROBABILITY = 1e-15


def compute_mean(values: Array, weights: Array | None = None, power: int = 1) -> Array:
    """Return each column's power mean."""
    exponents = _get_exponents(values)
    means = np.average(np.ldexp(values, -exponents) ** power, axis=0, weights=weights)
    return np.asarray(np.ldexp(means ** (1 / power), exponents))


def compute_mae(y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
    return compute_mean(abs(y_pred - y_true), weights)


def compute_rmse(y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
    return compute_mean(y_pred - y_true, weights, power=2)


def compute_half_deviance(power: float, z: Any, y: Any) -> tuple[Any, Any]:
    """Return half the Tweedie deviance of each mean exp(z), and its derivative by z.

    The losses trace this formula, so `z` and `y` are arrays or symbols.
    """
    if power == 1:
        return compute_half_poisson_deviance(np.exp(z), z, y), np.exp(z) - y
    if power == 2:
        log_ratio = np.log(y) - z
        return np.expm1(log_ratio) - log_ratio, -np.expm1(log_ratio)
    mean_term = np.exp((2 - power) * z)
    cross_term = np.where(y > 0, y * np.exp((1 - power) * z), 0)
    target_term = np.where(y > 0, np.exp((2 - power) * np.log(y)), 0)
    value = (target_term - cross_term) / (1 - power) - (target_term - mean_term) / (2 - power)
    return value, mean_term - cross_term


def compute_half_poisson_deviance(mean: Any, log_mean: Any, y: Any) -> Any:
    return mean - y + np.where(y > 0, y * (np.log(y) - log_mean), 0)


def compute_tweedie_deviance(
    y_true: Array, y_pred: Array, weights: Array | None = None, power: float = 1.5
) -> Array:
    """Return the mean deviance. `y_pred` is positive, and `y_true` in the loss's target range."""
    with np.errstate(all="ignore"):  # the branch for a positive target is computed for zeros too
        halves, _ = compute_half_deviance(power, np.log(y_pred, dtype=float), y_true.astype(float))
    return 2 * compute_mean(halves, weights)


def compute_poisson_deviance(y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
    return compute_tweedie_deviance(y_true, y_pred, weights, power=1)


def compute_gamma_deviance(y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
    return compute_tweedie_deviance(y_true, y_pred, weights, power=2)


def compute_r2(y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
    score = BlockwiseR2(y_true, weights)
    return score.combine_blocks([score.measure_block(slice(None), y_pred)])


class BlockwiseR2:
    """R² from blocks of predictions, which need not all be in memory at once.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0.
    """

    def __init__(self, y_true: Array, weights: Array | None) -> None:
        weights = np.ones(len(y_true)) if weights is None else weights
        self._y_true, self._shares = y_true, weights / weights.sum()
        self._exponents = _get_exponents(y_true)

    @np.errstate(all="ignore")  # predictions that are not finite pass through
    def measure_block(self, rows: slice, y_pred: Array) -> tuple[slice, Array]:
        errors = np.ldexp(np.subtract(self._y_true[rows], y_pred, dtype=float), -self._exponents)
        return rows, self._sum_rows(rows, errors**2)

    @np.errstate(all="ignore")
    def combine_blocks(self, measured: Sequence[tuple[slice, Array]]) -> Array:
        blocks, squared_errors = zip(*measured, strict=True)
        mean = sum(self._sum_rows(rows, self._get_offsets(rows)) for rows in blocks)
        variance = sum(self._sum_rows(b, (self._get_offsets(b) - mean) ** 2) for b in blocks)
        squared_error = sum(squared_errors)
        return np.where(variance > 0, 1 - squared_error / variance, squared_error == 0)

    def _get_offsets(self, rows: slice) -> Array:
        """Measured from the first row, a constant target has a variance of exactly zero."""
        offsets = self._y_true[rows] - self._y_true[0].astype(float)
        return np.asarray(np.ldexp(offsets, -self._exponents))

    def _sum_rows(self, rows: slice, values: Array) -> Array:
        # `@` would leave BLAS threads spinning.
        return np.asarray(np.einsum("i,ij->j", self._shares[rows], values))


def compute_accuracy(y_true: Array, y_pred: Array, weights: Array | None = None) -> float:
    return float(np.average(y_true == y_pred, weights=weights))


def compute_log_loss(y_true: Array, probabilities: Array, weights: Array | None = None) -> float:
    of_true_class = probabilities[np.arange(len(y_true)), y_true]
    return float(np.average(-np.log(np.maximum(of_true_class, _MIN_PROBABILITY)), weights=weights))


def compute_auc(is_positive: Array, scores: Array) -> float:
    """Return how often a positive row outscores a negative one. A tie counts half."""
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    doubled = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(doubled.mean() / (2 * len(negatives)))


def _get_exponents(values: Array) -> Array:
    """Return each column's power of two, by which it can be scaled exactly to about 1."""
    return np.asarray(np.frexp(np.maximum(values.max(axis=0), -values.min(axis=0)))[1])
