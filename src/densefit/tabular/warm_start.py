"""A fit that continues from a fitted pipeline, on further rows.

A model stores no row, so it cannot tell which rows its networks have trained on before. Held-out
rows therefore choose neither an epoch nor the blend, and never improve the reported score.
"""

from dataclasses import dataclass, replace

import numpy as np

from densefit.arrays import Array
from densefit.formatting import format_list
from densefit.nn.architecture import Architecture
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.feature import FitContext, TrainingEncoder
from densefit.preprocessing.targets import ClassProbabilities, Standardization
from densefit.tabular import presets
from densefit.tabular.blend import Blend
from densefit.tabular.ensemble import Ensemble
from densefit.tabular.members import MemberJob
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.presets import Preset
from densefit.tabular.transfer import InputMapping

_MIN_REPLACING_FRACTION = 0.5  # of the earlier rows
_MIN_NETWORK_WEIGHT = 0.5
# Of a member's earlier epochs, at the two `_DRIFT_RATIOS`.
_REPLACING_EPOCH_FRACTIONS, _ADDING_EPOCH_FRACTIONS = (0.2, 0.6), (0.4, 2.0)
_MIN_EPOCH_COUNT = 3
_FULL_RATE_FACTOR, _LOW_RATE_FACTOR = 0.8, 0.05
_DRIFT_RATIOS = 1.15, 2.0  # between which the rate rises from low to full
_NEW_INPUT_RATE_FACTOR, _MAX_NEW_INPUT_SCALE = 2.0, 100.0


@dataclass(frozen=True)
class WarmStart:
    """Many rows replace the statistics of the levels. Fewer rows only add their new levels."""

    previous: TablePipeline
    row_count: int  # of the new fit
    loss_ratio: float = 1.0  # of the previous model: on the new rows, to its held-out loss

    @property
    def is_replacing(self) -> bool:
        return self.row_count >= _MIN_REPLACING_FRACTION * self._previous_row_count

    @property
    def is_useful(self) -> bool:
        """Networks that had too few rows to earn their weight are better trained anew."""
        weight = self.previous.ensemble.summarize_weights()["networks"]
        return weight >= _MIN_NETWORK_WEIGHT or not self.is_replacing

    @property
    def total_row_count(self) -> int:
        count = self._previous_row_count
        return max(count, self.row_count) if self.is_replacing else count + self.row_count

    @property
    def _previous_row_count(self) -> int:
        ensemble = self.previous.ensemble
        assert ensemble.out_of_fold is not None
        return ensemble.training_row_count or ensemble.out_of_fold.row_count

    @property
    def _rate_factor(self) -> float:
        """Few rows may move the weights only a little, unless the model fails on them."""
        if self.is_replacing:
            return _FULL_RATE_FACTOR
        lowest = _LOW_RATE_FACTOR * (self.row_count / self._previous_row_count) ** 0.5
        return float(np.interp(self.loss_ratio, _DRIFT_RATIOS, (lowest, _FULL_RATE_FACTOR)))

    @property
    def _encoder(self) -> FeatureEncoder:
        assert isinstance(self.previous.encoder, FeatureEncoder)
        return self.previous.encoder

    def index_classes(self, classes: Array) -> Array:
        """Return the index of each among the model's."""
        known = {label: index for index, label in enumerate(self.previous.labels)}
        if new := [str(label) for label in classes.tolist() if label not in known]:
            raise ValueError(f"a warm start needs the model's classes; got {format_list(new)} too")
        return np.array([known[label] for label in classes.tolist()])

    def merge_transform(
        self, new: ClassProbabilities | Standardization
    ) -> ClassProbabilities | Standardization:
        """Keep the targets' scale, and widen their limits."""
        old = self.previous.target_transform
        if isinstance(old, ClassProbabilities):
            return old
        assert isinstance(old, Standardization)
        assert isinstance(new, Standardization)
        expected, actual = ((own.loss, own.power, own.centre.size) for own in (old, new))
        if actual != expected:
            raise ValueError(
                f"a warm start needs the model's loss, power and target count {expected}; "
                f"got {actual}"
            )
        low, high = (new.decode(np.array([new.lowest, new.highest])) - old.centre) / old.scale
        bounds = None
        if old.bounds is not None and new.bounds is not None:
            both = np.array([old.bounds, new.bounds])
            bounds = np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)])
        lowest, highest = np.minimum(old.lowest, low), np.maximum(old.highest, high)
        return replace(
            new, centre=old.centre, scale=old.scale, lowest=lowest, highest=highest, bounds=bounds
        )

    def fit_encoder(self, context: FitContext) -> tuple[FeatureEncoder, TrainingEncoder]:
        counts = [len(column.levels) for column in self.previous.schema.columns]
        update = self._encoder.refit if self.is_replacing else self._encoder.add_levels
        return update(replace(context, previous_level_counts=counts))

    def adapt_preset(self, preset: Preset) -> Preset:
        sizes = self.previous.ensemble.models[0].architecture.sizes[1:-1]
        return replace(
            preset, hidden_layer_sizes=sizes, rate_factor=preset.rate_factor * self._rate_factor
        )

    def check_architecture(self, architecture: Architecture) -> None:
        previous = self.previous.ensemble.models[0].architecture
        if (previous.monotonicity is None) != (architecture.monotonicity is None):
            raise ValueError("a warm start needs the model's `monotonic_cst`; got another")

    def continue_member(self, job: MemberJob, index: int, encoder: FeatureEncoder) -> MemberJob:
        """Return `job` with the parameters of the member at `index`, and a short schedule."""
        ensemble, mapping = self.previous.ensemble, InputMapping(self._encoder, encoder)
        # A new level's input is scaled up, so that its weights learn despite the low rate.
        start, scale = (
            job.start,
            min(_NEW_INPUT_RATE_FACTOR / self._rate_factor, _MAX_NEW_INPUT_SCALE),
        )
        parameters = mapping.transfer_member(
            ensemble.models[index], job.architecture, start.parameters, scale
        )
        fractions = _REPLACING_EPOCH_FRACTIONS if self.is_replacing else _ADDING_EPOCH_FRACTIONS
        fraction = float(np.interp(self.loss_ratio, _DRIFT_RATIOS, fractions))
        epoch_count = round(
            fraction * max(len(ensemble.histories[index].loss), job.config.epoch_count)
        )
        return replace(
            job,
            config=replace(job.config, epoch_count=max(epoch_count, _MIN_EPOCH_COUNT)),
            policy=presets.build_final_epoch_policy(),
            start=replace(start, parameters=parameters),
        )

    def transfer_blend(self, encoder: FeatureEncoder) -> Blend | None:
        """The linear member does not learn, so it stays only while it still suits the rows."""
        blend = self.previous.ensemble.blend
        if blend is None or blend.linear is None:
            return blend
        if self.is_replacing or self.loss_ratio > _DRIFT_RATIOS[0]:
            networks, linear, constant = blend.weights
            return Blend(np.array([networks + linear, 0 * linear, constant]), blend.constant)
        mapping = InputMapping(self._encoder, encoder)
        return replace(blend, linear=mapping.transfer_plain_model(blend.linear))

    def keep_worse_scores(self, ensemble: Ensemble, encoder: FeatureEncoder) -> Ensemble:
        """Of the previous scores and the new ones, each with its intervals."""
        previous = self.previous.ensemble
        assert previous.out_of_fold is not None
        assert ensemble.out_of_fold is not None
        if ensemble.out_of_fold.loss >= previous.out_of_fold.loss:
            return ensemble
        if (quantiles := previous.quantiles) is not None:
            transfer = InputMapping(self._encoder, encoder).transfer_plain_model
            quantiles = replace(quantiles, scale_models=[*map(transfer, quantiles.scale_models)])
        return replace(
            ensemble, out_of_fold=previous.out_of_fold, quantiles=quantiles, predictions=None
        )
