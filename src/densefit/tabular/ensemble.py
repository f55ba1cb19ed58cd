"""An ensemble's networks, and what their validation rows showed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.data.splits import SplitKind
from densefit.tabular.blend import COMPONENT_NAMES, Blend
from densefit.tabular.quantiles import QuantileModel
from densefit.training.state import History


@dataclass(frozen=True)
class OutOfFoldScores:
    """From rows that the members which predict them neither trained on nor chose an epoch by."""

    split: SplitKind
    row_count: int
    score: float  # accuracy, or R² averaged over the targets
    loss: float  # log loss, or the RMSE, MAE or mean deviance averaged over the targets
    # Only in files of format 1: a regressor's absolute errors, each target's sorted.
    errors: Array | None = None
    split_column: str | None = None
    # Where the scores above are for new entities, those for more rows of known ones.
    known_entities: OutOfFoldScores | None = None


class OutOfFoldPredictions(NamedTuple):
    values: Array  # a row for each scored row, and a column for each class or target
    positions: Array  # in `values`, of each row that `fit` was given, or -1

    def expand(self) -> Array:
        """Return a row for each that `fit` was given, which is NaN if it was not scored."""
        return np.where(self.positions[:, None] >= 0, self.values[self.positions], np.nan)


@dataclass(frozen=True)
class Ensemble:
    """A `Network` or an MLP estimator is an ensemble of one, without the optional fields."""

    models: list[Model]
    histories: list[History] = field(default_factory=list)
    out_of_fold: OutOfFoldScores | None = None
    is_complete: bool | None = None
    blend: Blend | None = None  # without one, the prediction is the networks' mean
    quantiles: QuantileModel | None = None  # a tabular regressor's
    predictions: OutOfFoldPredictions | None = None  # which are not saved
    diagnostics: tuple[str, ...] = ()  # nor are these
    distillation_loss: float | None = None  # what a distilled network adds to the held-out loss
    training_row_count: int | None = None

    @property
    def linear(self) -> Model | None:
        return None if self.blend is None else self.blend.linear

    def summarize_weights(self) -> dict[str, float]:
        """Return each component's share of the blend, averaged over the outputs."""
        weights = np.eye(3, 1) if self.blend is None else self.blend.weights
        shares = (weights / weights.sum(axis=0)).mean(axis=1)
        return dict(zip(COMPONENT_NAMES, shares.round(6).tolist(), strict=True))

    def set_device(self, device: str, n_jobs: int | None) -> None:
        scale_models = [] if self.quantiles is None else self.quantiles.scale_models
        for model in filter(None, [*self.models, self.linear, *scale_models]):
            if model.device != device or model.n_jobs != n_jobs:
                model.set_device(device, n_jobs)
