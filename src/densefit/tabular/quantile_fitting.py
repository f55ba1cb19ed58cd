"""Fit a `QuantileModel` to held-out residuals."""

from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset, never_stop
from densefit.backends.model import Model
from densefit.nn.architecture import Architecture, build_architecture
from densefit.nn.layers import Parameters
from densefit.ops.optimizers import AdamW
from densefit.ops.schedules import CosineDecay
from densefit.preprocessing.families import Deviance
from densefit.tabular.members import MemberJob, train_member
from densefit.tabular.presets import build_stopping_policy
from densefit.tabular.quantiles import MAX_SCALE, MIN_SCALE, QuantileModel, ResidualTable
from densefit.training.config import TrainingConfig
from densefit.training.state import Counters, TrainStateRecord

_LEVEL_COUNT = 81
_MAX_KNOT_COUNT, _MIN_KNOT_ROW_COUNT = 12, 60
_MIN_WINDOW_ROW_COUNT = 300  # from which one knot's quantiles are estimated
_SPREAD_LEVEL, _MIN_SPREAD = 0.8, 0.05  # the latter as a fraction of the mean absolute residual
_SPREAD_VARIANCE = 0.8  # of a spread's logarithm for Gaussian residuals, times the number of rows
_MAX_SIZE = 4.0  # of a residual that the scale networks train on, in spreads
_HIDDEN_WIDTH, _EPOCH_COUNT, _STEP_COUNT = 16, 16, 30
MIN_SCALE_ROW_COUNT, _MAX_TRAINING_ROW_COUNT = 200, 20_000


class Residuals(NamedTuple):
    """Of held-out rows, in the networks' units, with a column for each target."""

    predictions: Array
    values: Array
    blocks: Array  # as in `HeldOutRows`
    inputs: Array | None  # None to fit no scale networks
    # A forecast's bias in the backtest need not recur, so it widens both sides.
    is_symmetric: bool


def fit_quantile_model(
    residuals: Residuals, seed: int, device: str, n_jobs: int | None
) -> QuantileModel:
    """Divide out the spread at each prediction, and then what the scale networks explain."""
    columns = list(zip(residuals.predictions.T, residuals.values.T, strict=True))
    knots, spreads = np.transpose([_measure_spreads(*column) for column in columns], (1, 2, 0))
    row_spreads = map(np.interp, residuals.predictions.T, knots.T, spreads.T, strict=True)
    normalized, models = residuals.values / np.transpose(list(row_spreads)), []
    if residuals.inputs is not None:
        sizes = np.minimum(abs(normalized), _MAX_SIZE)
        architecture, parameters, scales = _train_scales(
            residuals.inputs, sizes, residuals.blocks, seed
        )
        normalized /= scales
        for own in parameters:
            models.append(Model(architecture, device, n_jobs))
            models[-1].set_parameters(own)
    levels = _choose_levels(len(normalized))
    tables = [
        _tabulate_quantiles(column[np.argsort(own, kind="stable")], levels, residuals.is_symmetric)
        for own, column in zip(residuals.predictions.T, normalized.T, strict=True)
    ]
    values = np.stack(tables, axis=1) * spreads[..., None]
    return QuantileModel(ResidualTable(len(normalized), levels, knots, values), models)


def _count_knots(row_count: int) -> int:
    return min(max(row_count // _MIN_KNOT_ROW_COUNT, 1), _MAX_KNOT_COUNT)


def _measure_spreads(predictions: Array, residuals: Array) -> tuple[Array, Array]:
    """Return the median prediction and the residuals' spread, in bins of equal size."""
    bins = np.array_split(np.argsort(predictions, kind="stable"), _count_knots(len(predictions)))
    knots = np.array([np.median(predictions[rows]) for rows in bins])
    spreads = [np.quantile(abs(residuals[rows]), _SPREAD_LEVEL) for rows in bins]
    floor = _MIN_SPREAD * abs(residuals).mean() or 1
    logs = _shrink_noise(np.log(np.maximum(spreads, floor)), _SPREAD_VARIANCE / len(bins[0]))
    return knots + 1e-9 * (1 + abs(knots).max()) * np.arange(len(knots)), np.exp(logs)


def _shrink_noise(values: Array, variance: float) -> Array:
    """Shrink their linear trend, and the rest, as far as noise of this variance explains each."""
    positions, centred = np.arange(len(values)) - (len(values) - 1) / 2, values - values.mean()
    trend = positions * (positions @ centred) / (positions @ positions or 1)
    total = np.full(len(values), values.mean())
    for part, freedom in ((trend, 1), (centred - trend, len(values) - 2)):
        noise = variance * (max(freedom, 0) + 2)
        total += part * (1 - noise / max(float(part @ part), noise))
    return total


def _choose_levels(row_count: int) -> Array:
    """They are evenly spaced in the logit. Both tails together hold one row in `row_count` + 1."""
    limit = np.log(2 * row_count + 1)
    return np.asarray(1 / (1 + np.exp(np.linspace(limit, -limit, _LEVEL_COUNT))))


def _tabulate_quantiles(residuals: Array, levels: Array, is_symmetric: bool) -> Array:
    """`residuals` are in the order of their predictions. Return quantiles for each knot.

    Of n residuals, the k-th smallest exceeds a new one with probability k / (n + 1). For levels
    that a knot's rows are too few for, all the rows count.
    """

    def compute_quantiles(values: Array) -> Array:
        values = np.r_[values, -values] if is_symmetric else values
        return np.asarray(np.quantile(values, levels, method="weibull"))

    row_count, knot_count = len(residuals), _count_knots(len(residuals))
    pooled, largest = compute_quantiles(residuals), abs(residuals).max()
    pooled[levels < 1 / (row_count + 1)] = -largest
    pooled[levels > row_count / (row_count + 1)] = largest
    size = min(max(row_count // knot_count, _MIN_WINDOW_ROW_COUNT), row_count)
    is_low, is_high = levels < 1 / (size + 1), levels > size / (size + 1)
    centres = (np.arange(knot_count) + 0.5) * row_count / knot_count
    table = []
    for start in np.clip(centres - size / 2, 0, row_count - size).astype(int):
        own = compute_quantiles(residuals[start : start + size])
        own = np.select([is_low, is_high], [np.minimum(own, pooled), np.maximum(own, pooled)], own)
        table.append(np.maximum.accumulate(own))
    return np.array(table)


def _train_scales(
    inputs: Array, sizes: Array, blocks: Array, seed: int
) -> tuple[Architecture, list[Parameters], Array]:
    """Train a network on each half of the rows. Return both, and each row's scale from the other.

    There are none, and the scales are 1, unless they beat a constant by two standard errors.
    """
    widths = inputs.shape[1], _HIDDEN_WIDTH, sizes.shape[1]
    architecture = build_architecture(widths, "silu", None, "poisson", "float32")
    sizes, is_odd = sizes / np.maximum(sizes.mean(axis=0), 1e-9), blocks % 2 == 1
    if min(is_odd.sum(), (~is_odd).sum()) < MIN_SCALE_ROW_COUNT // 4:
        return architecture, [], np.ones(1)
    dataset, random = Dataset(inputs, sizes.astype(np.float32)), np.random.default_rng(seed)
    parameters, scales = [], np.empty(sizes.shape)
    for is_training in (is_odd, ~is_odd):
        job = _create_scale_job(architecture, is_training, random)
        result = train_member(job, dataset, never_stop)
        assert result is not None
        parameters.append(result.parameters)
        scales[job.scored_rows] = np.clip(result.validation_outputs, MIN_SCALE, MAX_SCALE)
    own, constant = (Deviance(1).compute_losses(x, sizes) for x in (scales, np.ones(sizes.shape)))
    gains = (constant - own).sum(axis=1)
    if gains.mean() > 2 * gains.std() / len(gains) ** 0.5:
        return architecture, parameters, scales
    return architecture, [], np.ones(1)


def _create_scale_job(
    architecture: Architecture, is_training: Array, random: np.random.Generator
) -> MemberJob:
    training, validation = np.flatnonzero(is_training), np.flatnonzero(~is_training)
    training = training[:: -(-len(training) // _MAX_TRAINING_ROW_COUNT)]
    halves = validation[::2], validation[1::2]
    config = TrainingConfig(
        epoch_count=_EPOCH_COUNT,
        batch_size=min(max(len(training) // _STEP_COUNT, 16), 256),
        optimizer=AdamW(0.01, beta2=0.95, weight_decay=0.3),
        dropout=0.1,
        schedule=CosineDecay(warmup=0.05),
    )
    shapes, first_weights = architecture.parameter_shapes, architecture.weight_names[0]
    parameters = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    spread = 0.5 * architecture.sizes[0] ** -0.5
    parameters[first_weights][...] = random.normal(0, spread, shapes[first_weights])
    return MemberJob(
        architecture,
        config,
        build_stopping_policy(architecture, config, list(map(len, halves))),
        TrainStateRecord(parameters, [], Counters(int(random.integers(2**32)))),
        lambda: np.empty((len(is_training), 0), np.float32),
        training,
        halves,
    )
