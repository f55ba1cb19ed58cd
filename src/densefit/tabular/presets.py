"""The recipe: the networks' shape, initial parameters and training, from the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import ParameterGroup
from densefit.nn.architecture import Architecture, build_architecture
from densefit.nn.layers import InputLayer, NumericEmbedding, Parameters, Scale
from densefit.nn.layers.numeric_embedding import MIXING_NAMES
from densefit.ops.embedding import OUTPUT_COUNT, STEP_COUNT
from densefit.ops.losses import LossLike
from densefit.ops.optimizers import AdamW
from densefit.ops.schedules import CosineDecay
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.tabular.monotonic import MONOTONIC_ACTIVATION
from densefit.training.config import TrainingConfig
from densefit.training.early_stopping import StoppingPolicy


@dataclass(frozen=True)
class Preset:
    """For regression. Classifiers overfit sooner: they get half the epochs, twice the dropout."""

    hidden_layer_sizes: tuple[int, ...]
    epoch_count: int  # of a medium schedule
    short_factor: float  # the fraction of them in a short schedule
    dropout: float
    budget: float  # operations for all members, on 8,000 rows
    min_member_count: int
    max_member_count: int
    rate_factor: float = 1.0


PRESETS = {
    "fast": Preset((64, 64), 32, 0.5, 0.04, 0.07e12, 2, 6),
    "default": Preset((96, 96, 96), 64, 0.35, 0.08, 0.52e12, 2, 16),
    "best": Preset((128, 128, 128), 96, 0.25, 0.08, 2.5e12, 10, 32),
}
MAX_BACKTEST_MEMBER_COUNT = 2  # enough for a score, which is pessimistic for the whole ensemble

_MAX_PILOT_EPOCH_COUNT = 24
_LONG_EPOCH_FACTOR, _LONG_DROPOUT_FACTOR = 2, 0.4
# The pilot's late gain from which members get a medium schedule, and classifiers a long one.
_MEDIUM_GAIN, _LONG_GAIN = 0.025, 0.12
_RATE, _WEIGHT_DECAY = 0.052, 0.02
_WEIGHT_SPREAD, _INITIAL_GAIN = 1.4, 0.7
_INITIAL_SHARPNESS = 64.0  # of a step, on ranks from 0 to 1
_MIXING_SPREAD = STEP_COUNT**-0.5
# An epoch is as good as the best if its loss is higher by a fraction below this / √rows.
_VALIDATION_NOISE = 0.3
_INPUT_LAYER_GROUPS = (
    ParameterGroup(("scale.factors",), 6, 6),
    ParameterGroup(("embedding.centres",), 0, 0),
    ParameterGroup(("embedding.sharpness",), _INITIAL_SHARPNESS, 0),
    ParameterGroup(("embedding.shifts",), 1, 0),
    ParameterGroup(("embedding.gains",), 2, 2),
    ParameterGroup(tuple(f"embedding.{name}" for name in MIXING_NAMES), 0.5 * _MIXING_SPREAD, 0),
)


def build_member_architecture(
    preset: Preset, encoder: FeatureEncoder, output_count: int, loss: LossLike
) -> Architecture:
    layers: list[InputLayer] = []
    if scaled_width := encoder.width - encoder.embedded_width:
        layers.append(Scale("scale", scaled_width))
    if encoder.embedded_width:
        layers.append(NumericEmbedding("embedding", encoder.embedded_width))
    sizes = [encoder.width, *preset.hidden_layer_sizes, output_count]
    return build_architecture(sizes, "silu", None, loss, "float32", layers)


def resize_architecture(member: Architecture, hidden_layer_sizes: Sequence[int]) -> Architecture:
    sizes = [member.sizes[0], *hidden_layer_sizes, member.sizes[-1]]
    hidden = "silu" if member.monotonicity is None else MONOTONIC_ACTIVATION
    output = member.activations[-1]
    resized = build_architecture(sizes, hidden, output, member.loss, "float32", member.input_layers)
    return replace(resized, monotonicity=member.monotonicity)


def build_member_config(
    preset: Preset, architecture: Architecture, row_count: int
) -> TrainingConfig:
    """For a member that trains on this many rows."""
    is_classifier = _is_classifier(architecture)
    # Each layer's rate shrinks with the initial spread of its weights.
    weight_groups = (
        ParameterGroup((name,), layer.input_width**-0.5)
        for name, layer in zip(architecture.weight_names, architecture.dense_layers, strict=True)
    )
    bias_group = ParameterGroup(tuple(architecture.bias_names), 0.1, 0)
    return TrainingConfig(
        epoch_count=preset.epoch_count // 2 if is_classifier else preset.epoch_count,
        batch_size=choose_batch_size(row_count),
        optimizer=AdamW(_RATE * preset.rate_factor, beta2=0.95, weight_decay=_WEIGHT_DECAY),
        dropout=preset.dropout * 2 if is_classifier else preset.dropout,
        schedule=CosineDecay(warmup=0.05),
        parameter_groups=(*weight_groups, bias_group, *_INPUT_LAYER_GROUPS),
    )


def build_stopping_policy(
    architecture: Architecture, config: TrainingConfig, part_sizes: Sequence[int]
) -> StoppingPolicy:
    """A classifier that has begun to overfit seldom recovers. A regressor gains until the end."""
    sizes = (*part_sizes, sum(part_sizes))
    return StoppingPolicy(
        config.epoch_count / 3 if _is_classifier(architecture) else np.inf,
        slack_factors=[1 + _VALIDATION_NOISE / max(1, size) ** 0.5 for size in sizes],
        best_parameters="keep",
    )


def build_final_epoch_policy() -> StoppingPolicy:
    """For a fit whose validation loss must not choose the epoch."""
    return StoppingPolicy(slack_factors=[np.inf] * 3, best_parameters="keep")


def build_pilot_preset(preset: Preset) -> Preset:
    short = _shorten_schedule(preset)
    return replace(short, epoch_count=min(short.epoch_count, _MAX_PILOT_EPOCH_COUNT))


def _shorten_schedule(preset: Preset) -> Preset:
    return replace(preset, epoch_count=max(2, round(preset.epoch_count * preset.short_factor)))


def list_member_presets(
    preset: Preset, architecture: Architecture, row_count: int, late_gain: float
) -> list[Preset]:
    """Return as many members as the budget allows. It grows far more slowly than the rows.

    Noisy tables gain more from further members than from further epochs. What the budget leaves
    gives up to half of the members a long schedule, whose errors differ from the others'.
    """
    long = replace(
        preset,
        epoch_count=preset.epoch_count * _LONG_EPOCH_FACTOR,
        dropout=preset.dropout * _LONG_DROPOUT_FACTOR,
    )
    base = _shorten_schedule(preset) if late_gain < _MEDIUM_GAIN else preset
    base = long if late_gain >= _LONG_GAIN and _is_classifier(architecture) else base
    base_cost, long_cost = (
        row_count
        * count_row_operations(architecture, build_member_config(own, architecture, row_count))
        for own in (base, long)
    )
    budget = preset.budget * (row_count / 8000) ** 0.3
    count = 2 * round(budget / base_cost / 2)  # an odd member would leave cores idle
    count = min(max(count, preset.min_member_count), preset.max_member_count)
    long_count = (budget - count * base_cost) // max(long_cost - base_cost, 1)
    return [long if index % 2 and index < 2 * long_count else base for index in range(count)]


def count_row_operations(architecture: Architecture, config: TrainingConfig) -> float:
    """Return the operations that all the epochs take for each training row."""
    unit_count = architecture.input_unit_count
    weight_count = architecture.weight_count + OUTPUT_COUNT * unit_count
    step_operations = 6 * weight_count + 60 * unit_count + 100 * weight_count / config.batch_size
    return config.epoch_count * step_operations


def draw_initial_parameters(
    architecture: Architecture, encoder: FeatureEncoder, bias: Array, random: np.random.Generator
) -> Parameters:
    """Return those of a network that predicts `bias` for every row."""
    shapes = architecture.parameter_shapes
    values: dict[str, Array | float] = {architecture.bias_names[-1]: bias}
    for name in architecture.weight_names[:-1]:
        values[name] = random.normal(0, _WEIGHT_SPREAD / shapes[name][0] ** 0.5, shapes[name])
    scaled = (feature for feature in encoder.input_features if not feature.is_embedded)
    values["scale.factors"] = np.array(
        [own.initial_factor for own in scaled for _ in own.source_indices]
    )
    shape = encoder.embedded_width, STEP_COUNT
    values["embedding.centres"] = (np.arange(STEP_COUNT) + random.random(shape)) / STEP_COUNT
    values |= {"embedding.sharpness": _INITIAL_SHARPNESS, "embedding.gains": _INITIAL_GAIN}
    values |= {
        f"embedding.{name}": random.normal(0, _MIXING_SPREAD, shape) for name in MIXING_NAMES
    }
    return {name: np.full(shapes[name], values.get(name, 0), architecture.dtype) for name in shapes}


def _is_classifier(architecture: Architecture) -> bool:
    return architecture.activations[-1].name == "softmax"


def choose_batch_size(row_count: int) -> int:
    """About 58 steps an epoch, of a size that leaves the last batch as full as can be."""
    largest = min(max(row_count // 58, 32), 256, row_count)
    return min(range(largest, largest * 9 // 10, -1), key=lambda size: -row_count % size)
