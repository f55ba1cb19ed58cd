"""Target transforms: from the outputs of an ensemble's networks to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.data.labels import LabelEncoding
from densefit.metrics import compute_mean
from densefit.ops.formula import Term
from densefit.ops.graph import Concat, Node, build_elementwise
from densefit.ops.losses import DEVIANCE_LOSSES, Loss, resolve_loss
from densefit.preprocessing.families import (
    MIN_MEAN,
    CrossEntropy,
    Deviance,
    Family,
    RegressionFamily,
    get_regression_family,
)
from densefit.preprocessing.feature import build_float64, check_floats, check_vectors
from densefit.preprocessing.formulas import apply_affine, clip
from densefit.preprocessing.outliers import MAX_FLOAT, OutlierRule

_MAX_TARGET = 1e307  # so that predictions, errors and intervals are finite
_CLIP_MARGIN = 0.25  # of the targets' range: room for a trend, but not for one member's outlier
_MIN_TIE_COUNT, _MIN_TIE_FRACTION = 10, 0.02
_FEW_ROW_COUNT = 20  # so few rows may span only a third of the range of new ones


class TargetTransform(ABC):
    @abstractmethod
    def combine(self, outputs: Sequence[Array]) -> Array:
        """From each member's outputs, return a column for each class or for each target."""

    @abstractmethod
    def build_graph(self, outputs: Sequence[Node]) -> Node:
        """`combine` for an export."""

    def get_classes(self) -> Array | None:
        """Return the label of each column of `combine`, if they are exclusive classes."""
        return None

    def get_deviance(self) -> tuple[str, float] | None:
        """Return the name of the loss and its Tweedie power, if that is a deviance."""
        return None

    def apply_threshold(self, outputs: Array) -> Array:
        """Return the results of `combine`, with multilabel probabilities as 0 or 1."""
        return outputs


@dataclass(frozen=True)
class ClassProbabilities(TargetTransform):
    """The mean of the members' softmax outputs, in float64."""

    classes: Array

    @property
    def family(self) -> Family:
        return CrossEntropy(len(self.classes))

    def clip(self, outputs: Array) -> Array:
        return outputs

    def decode(self, outputs: Array) -> Array:
        return outputs

    def combine(self, outputs: Sequence[Array]) -> Term:
        total = np.add.reduce(np.array(outputs, np.float64))
        return total / np.add.reduce(total, axis=1, keepdims=True)

    def build_graph(self, outputs: Sequence[Node]) -> Node:
        return _build_mean(outputs)

    def get_classes(self) -> Array:
        return self.classes


@dataclass(frozen=True)
class Standardization(TargetTransform):
    """Each target is on its own scale: the members' mean output × `scale` + `centre`."""

    centre: Array
    scale: Array
    # Each member's outputs are clipped to these before they are averaged.
    lowest: Array
    highest: Array
    is_vector: bool  # y had one dimension, so predictions do
    loss: str = "squared_error"
    power: float | None = None  # of the "tweedie" loss
    # The least and the greatest that each target can be. The largest float stands for no bound.
    bounds: Array | None = None
    outliers: OutlierRule | None = None

    @classmethod
    def fit(cls, targets: Array, weights: Array, is_vector: bool, loss: Loss) -> Self:
        """With a log link, the targets are only divided by their mean."""
        if abs(largest := max(targets.max(), targets.min(), key=abs)) > _MAX_TARGET:
            raise ValueError(f"y must lie within ±{_MAX_TARGET}; got {largest}")
        outliers, bounds = OutlierRule.fit(targets), _infer_bounds(targets)
        targets = outliers.apply(targets)
        low, high = targets.min(0), targets.max(0)
        span = np.where(high > low, high - low, 1)
        fractions = (targets - low) / span  # whose squares cannot overflow
        centre = low + fractions.mean(0) * span
        scale = np.where(high > low, fractions.std(0) * span, 1)
        margin = max(_CLIP_MARGIN, min(2, _FEW_ROW_COUNT / len(targets))) * (high - low)
        limits = np.clip([low - margin, high + margin], *bounds)
        if loss.name in DEVIANCE_LOSSES:
            if not high.all():
                raise ValueError(f"the {loss} loss needs a target above 0; got only zeros")
            centre, scale = np.zeros(len(low)), compute_mean(targets, weights / weights.max())
            limits = np.maximum(limits, MIN_MEAN * scale)
        lowest, highest = (limits - centre) / scale
        return cls(
            centre, scale, lowest, highest, is_vector, loss.name, loss.parameter, bounds, outliers
        )

    @cached_property
    def family(self) -> RegressionFamily:
        return get_regression_family(self.loss, self.power)

    def get_deviance(self) -> tuple[str, float] | None:
        return (self.loss, self.family.power) if isinstance(self.family, Deviance) else None

    def check_targets(self, targets: Array) -> None:
        resolve_loss(self.family.network_loss).check_targets("y", targets)

    def encode(self, targets: Array) -> Array:
        """Return what the networks train on."""
        ordinary = targets if self.outliers is None else self.outliers.apply(targets)
        encoded = (ordinary - self.centre) / self.scale
        if isinstance(self.family, Deviance):  # so that a positive target does not round to zero
            encoded = np.where(encoded > 0, np.maximum(encoded, MIN_MEAN), 0)
        return np.ascontiguousarray(encoded, np.float32)

    def decode(self, outputs: Array) -> Term:
        values = apply_affine(outputs, self.scale, self.centre)
        # Rounding could take the result just past a bound.
        return values if self.bounds is None else clip(values, self.bounds[0], self.bounds[1])

    def clip(self, outputs: Array) -> Term:
        return clip(outputs, self.lowest, self.highest)

    def combine(self, outputs: Sequence[Array]) -> Term:
        return self.decode(np.add.reduce(self.clip(np.array(outputs, np.float64))) / len(outputs))

    def build_graph(self, outputs: Sequence[Node]) -> Node:
        mean = _build_mean([build_elementwise(clip, x, self.lowest, self.highest) for x in outputs])
        values = build_float64(apply_affine, mean, self.scale, self.centre)
        return values if self.bounds is None else build_float64(clip, values, *self.bounds)

    def check(self) -> None:
        check_vectors("the targets' scaling", self.centre, self.scale, self.lowest, self.highest)
        if self.is_vector and self.centre.size > 1:
            raise ValueError(f"is_vector needs one target; got {self.centre.size}")
        get_regression_family(self.loss, self.power)
        ends = [] if self.outliers is None else [self.outliers.fences, self.outliers.replacements]
        for array in ends if self.bounds is None else [*ends, self.bounds]:
            check_floats("the targets' bounds", array, (2, self.centre.size))


@dataclass(frozen=True)
class RawOutputs(TargetTransform):
    """One network's outputs as they are."""

    is_vector: bool = False

    def combine(self, outputs: Sequence[Array]) -> Array:
        return outputs[0]

    def build_graph(self, outputs: Sequence[Node]) -> Node:
        return outputs[0]


@dataclass(frozen=True)
class LabelProbabilities(TargetTransform):
    """An `MLPClassifier`'s probabilities."""

    encoding: LabelEncoding

    def combine(self, outputs: Sequence[Array]) -> Array:
        return self.encoding.compute_probabilities(outputs[0])

    def build_graph(self, outputs: Sequence[Node]) -> Node:
        (x,) = outputs
        return x if x.width > 1 else Concat(x.dtype, build_elementwise(lambda p: 1 - p, x), x)

    def get_classes(self) -> Array | None:
        """A model of one class still has two probabilities."""
        if self.encoding.is_multilabel:
            return None
        return self.encoding.classes.take(
            np.arange(max(2, self.encoding.output_count)), mode="clip"
        )

    def apply_threshold(self, outputs: Array) -> Array:
        return self.encoding.choose_targets(outputs) * 1 if self.encoding.is_multilabel else outputs


@dataclass(frozen=True)
class NormalizedOutputs(RawOutputs):
    """A classifying `Network`'s outputs, whatever its last activation, scaled to sum to 1.

    An export gives the network's own outputs.
    """

    class_count: int = 2

    def combine(self, outputs: Sequence[Array]) -> Array:
        (x,) = outputs
        if x.shape[1] == 1:
            return np.hstack([1 - x, x])
        positive = x - x.min(axis=1, keepdims=True, initial=0) + np.finfo(x.dtype).tiny
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))

    def get_classes(self) -> Array:
        return np.arange(self.class_count)


def _build_mean(outputs: Sequence[Node]) -> Node:
    # A running total needs memory for one member at a time.
    total = reduce(partial(build_elementwise, np.add), outputs)
    return build_elementwise(lambda x: x / len(outputs), total)


def _infer_bounds(targets: Array) -> Array:
    """A target keeps its sign, and does not pass an extreme value that many rows share."""
    ends = []
    for values in (-targets, targets):
        extreme = values.max(axis=0)
        tie_counts = (values == extreme).sum(axis=0)
        is_shared = tie_counts >= max(_MIN_TIE_COUNT, _MIN_TIE_FRACTION * len(values))
        ends.append(np.where(is_shared, extreme, np.where(extreme <= 0, 0, MAX_FLOAT)))
    return np.array([0 - ends[0], ends[1]])
