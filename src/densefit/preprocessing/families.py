"""Loss families: how a tabular fit's networks, linear member and blend measure error.

Targets are class indices, or encoded numbers with a column for each target. Predictions are the
networks' outputs: probabilities, or encoded numbers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from densefit import metrics
from densefit.arrays import Array
from densefit.checks import check_choice, check_number
from densefit.ops.losses import DEVIANCE_LOSSES, LossLike, tweedie

REGRESSION_LOSSES = ("squared_error", "absolute_error", *DEVIANCE_LOSSES)
MIN_MEAN = 1e-9  # of a prediction with a log link, as a fraction of the targets' mean
_MIN_PROBABILITY, _MIN_CURVATURE = 1e-15, 1e-6
_PRIOR_FREQUENCY = 1e-4  # keeps the logit of an absent class finite


class Family(ABC):
    has_dispersion: ClassVar[bool] = True  # whether the noise has a scale to estimate
    is_quadratic: ClassVar[bool] = False  # whether one Newton step finds a linear model

    @property
    @abstractmethod
    def network_loss(self) -> LossLike: ...

    @abstractmethod
    def compute_losses(self, scored: Array, targets: Array) -> Array:
        """From the result of `select_scored`, return each row's loss for each target."""

    @abstractmethod
    def fit_constant(self, targets: Array, weights: Array) -> Array:
        """Return the prediction of the trivial model, which ignores the inputs."""

    @abstractmethod
    def differentiate(self, logits: Array, targets: Array, index: int) -> tuple[Array, Array]:
        """Return a linear model's gradient and expected curvature in one output's logit."""

    def select_scored(self, predictions: Array, targets: Array) -> Array:
        """Return the columns of predictions, with any leading axes, that the loss depends on."""
        return predictions

    def score_rows(self, predictions: Array, targets: Array) -> Array:
        return self.compute_losses(self.select_scored(predictions, targets), targets)

    def compute_ambiguity(self, predictions: Array, targets: Array) -> Array:
        """From several members' predictions, return their mean loss less the loss of their mean."""
        own = self.score_rows(predictions, targets).mean(axis=0)
        return np.asarray(own - self.score_rows(predictions.mean(axis=0), targets))

    def compute_logits(self, predictions: Array) -> Array:
        return predictions

    def compute_predictions(self, logits: Array) -> Array:
        return logits

    def count_fixed_logits(self, output_count: int) -> int:
        """Return how many of the first outputs of a linear model need no coefficients."""
        return 0


@dataclass(frozen=True)
class CrossEntropy(Family):
    has_dispersion = False

    class_count: int

    @property
    def network_loss(self) -> str:
        return "cross_entropy"

    def select_scored(self, predictions: Array, targets: Array) -> Array:
        return predictions[..., np.arange(len(targets)), targets, None]

    def compute_losses(self, scored: Array, targets: Array) -> Array:
        return np.asarray(-np.log(np.maximum(scored, _MIN_PROBABILITY)))

    def compute_ambiguity(self, predictions: Array, targets: Array) -> Array:
        """In expectation over the classes, because members have memorized the true ones."""
        mean = predictions.mean(axis=0)
        own = self.compute_losses(predictions, targets).mean(axis=0)
        excess = own - self.compute_losses(mean, targets)
        return np.asarray((mean * excess).sum(axis=1, keepdims=True))

    def fit_constant(self, targets: Array, weights: Array) -> Array:
        totals = np.bincount(targets, weights, self.class_count)
        frequencies = np.where(totals > 0, totals / (totals.sum() or 1), _PRIOR_FREQUENCY**2)
        return np.asarray(frequencies / frequencies.sum())

    def differentiate(self, logits: Array, targets: Array, index: int) -> tuple[Array, Array]:
        own = self.compute_predictions(logits)[:, index]
        return own - (targets == index), np.maximum(own * (1 - own), _MIN_CURVATURE)

    def compute_logits(self, predictions: Array) -> Array:
        return np.asarray(np.log(predictions + _PRIOR_FREQUENCY))

    def compute_predictions(self, logits: Array) -> Array:
        # NumPy reduces over a short axis far faster if it is the first.
        by_class = np.ascontiguousarray(logits.T)
        odds = np.exp(by_class - by_class.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0)).T

    def count_fixed_logits(self, output_count: int) -> int:
        return int(output_count == 2)


class RegressionFamily(Family):
    estimates_mean: ClassVar[bool] = True

    @abstractmethod
    def compute_metric(self, y_true: Array, y_pred: Array, weights: Array | None) -> Array:
        """Return the loss that is reported for each target, in the targets' own units."""

    def fit_constant(self, targets: Array, weights: Array) -> Array:
        totals = np.einsum("i,ij->j", weights, targets, dtype=float)
        return np.asarray(totals / (weights.sum() or 1))


@dataclass(frozen=True)
class SquaredError(RegressionFamily):
    is_quadratic = True

    @property
    def network_loss(self) -> LossLike:
        return "squared_error"

    def compute_losses(self, scored: Array, targets: Array) -> Array:
        return np.asarray((scored - targets) ** 2)

    def compute_metric(self, y_true: Array, y_pred: Array, weights: Array | None) -> Array:
        return metrics.compute_rmse(y_true, y_pred, weights)

    def differentiate(self, logits: Array, targets: Array, index: int) -> tuple[Array, Array]:
        return logits[:, index] - targets[:, index], np.ones(len(logits))


@dataclass(frozen=True)
class AbsoluteError(RegressionFamily):
    estimates_mean = False

    @property
    def network_loss(self) -> str:
        return "absolute_error"

    def compute_losses(self, scored: Array, targets: Array) -> Array:
        return np.asarray(abs(scored - targets))

    def compute_metric(self, y_true: Array, y_pred: Array, weights: Array | None) -> Array:
        return metrics.compute_mae(y_true, y_pred, weights)

    def fit_constant(self, targets: Array, weights: Array) -> Array:
        weights = weights if weights.any() else weights + 1
        medians = np.quantile(targets, 0.5, axis=0, method="inverted_cdf", weights=weights)
        return np.asarray(medians, float)

    def differentiate(self, logits: Array, targets: Array, index: int) -> tuple[Array, Array]:
        """Of the quadratic that bounds the loss from above, and touches it at these logits."""
        residuals = logits[:, index] - targets[:, index]
        sizes = abs(residuals)
        curvature = 1 / np.maximum(sizes, 0.1 * np.median(sizes) + _MIN_CURVATURE)
        return residuals * curvature, curvature


@dataclass(frozen=True)
class Deviance(RegressionFamily):
    """The Tweedie family with a log link. Poisson has the power 1, and gamma the power 2."""

    power: float

    @property
    def network_loss(self) -> LossLike:
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power) or tweedie(self.power)

    @np.errstate(all="ignore")  # the branch for a positive target is computed for zeros too
    def compute_losses(self, scored: Array, targets: Array) -> Array:
        halves, _ = metrics.compute_half_deviance(self.power, np.log(scored), targets.astype(float))
        return np.asarray(2 * halves)

    def compute_metric(self, y_true: Array, y_pred: Array, weights: Array | None) -> Array:
        return metrics.compute_tweedie_deviance(y_true, y_pred, weights, self.power)

    def fit_constant(self, targets: Array, weights: Array) -> Array:
        return np.maximum(super().fit_constant(targets, weights), MIN_MEAN)

    def differentiate(self, logits: Array, targets: Array, index: int) -> tuple[Array, Array]:
        means = self.compute_predictions(logits[:, index])
        factors = means ** (1 - self.power)
        return factors * (means - targets[:, index]), factors * means

    def compute_logits(self, predictions: Array) -> Array:
        return np.asarray(np.log(predictions))

    def compute_predictions(self, logits: Array) -> Array:
        return np.asarray(np.exp(np.clip(logits, np.log(MIN_MEAN), -np.log(MIN_MEAN))))


def get_regression_family(name: str, power: float | None = None) -> RegressionFamily:
    """`power` is that of the "tweedie" loss."""
    if name == "tweedie":
        return Deviance(check_number("power", power, 1))
    families = SquaredError(), AbsoluteError(), Deviance(1.0), Deviance(2.0)
    by_name = {family.network_loss: family for family in families}
    return by_name[check_choice("loss", name, REGRESSION_LOSSES)]
