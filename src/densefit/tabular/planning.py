"""From a fit's rows to its schema, its encoder, and a job for each member."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset, ShouldStop
from densefit.data.arrays import as_weights
from densefit.data.folds import MemberSplit
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.schema_update import extend_schema
from densefit.data.training_rows import TrainingRows
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.feature import FitContext, TrainingColumn
from densefit.preprocessing.targets import ClassProbabilities, Standardization
from densefit.tabular import monotonic, presets
from densefit.tabular.backtest import convert_to_backtest
from densefit.tabular.members import MemberJob, MemberResult
from densefit.tabular.pilot import compute_late_gain, count_pilots, train_pilot
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.presets import Preset
from densefit.tabular.tree_prior import group_inputs, has_sharp_thresholds
from densefit.tabular.warm_start import WarmStart
from densefit.training.state import Counters, TrainStateRecord

# A class trains with the weight of this many rows, as far as this fraction of added weight allows.
_MIN_CLASS_WEIGHT, _MAX_BOOST_FRACTION = 8, 0.03


@dataclass(frozen=True)
class TabularTask:
    rows: TrainingRows
    target_transform: ClassProbabilities | Standardization
    class_factors: Array | None = None  # by which `class_weight` has multiplied the rows' weights
    directions: monotonic.Directions = field(default_factory=dict)
    warm_start: WarmStart | None = None

    def continue_from(self, previous: TablePipeline) -> TabularTask:
        """The rows must have the columns of its schema."""
        if not (start := WarmStart(previous, len(self.rows))).is_useful:
            return self
        rows, factors, transform = self.rows, self.class_factors, self.target_transform
        if isinstance(transform, ClassProbabilities):
            indices = start.index_classes(transform.classes)
            rows = replace(rows, targets=indices[rows.targets])
            if factors is not None:
                factors = np.ones(len(previous.labels))
                factors[indices] = self.class_factors
        return TabularTask(rows, start.merge_transform(transform), factors, self.directions, start)


class FitPlan(NamedTuple):
    schema: Schema
    encoder: FeatureEncoder
    dataset: Dataset
    jobs: list[MemberJob]
    late_gain: float | None
    pilots: list[tuple[MemberJob, MemberResult]]  # the model, if no member takes a step
    streamed_row_count: int = 0


class PlanRequest(NamedTuple):
    preset: Preset
    seed: int
    device: str
    should_stop: ShouldStop
    late_gain: float | None = None  # what the pilots found, if the fit is resumed


def plan_fit(task: TabularTask, request: PlanRequest, streamed_row_count: int = 0) -> FitPlan:
    """Members will also train on any streamed rows, of which the task's rows are a sample."""
    preset, seed, device, should_stop, late_gain = request
    rows, transform, random = task.rows, task.target_transform, np.random.default_rng(seed)
    if isinstance(transform, Standardization):
        targets, strata = transform.encode(rows.targets), np.zeros(len(rows), int)
        output_count = targets.shape[1]
    else:
        targets, strata = rows.targets.astype(np.int32), rows.targets
        output_count = len(transform.classes)
    folds = rows.splitter.assign_folds(strata, random)
    is_boosted = targets.ndim == 1 and task.class_factors is None and not streamed_row_count
    weights = rows.weights * _boost_tiny_classes(targets) if is_boosted else rows.weights
    weights = as_weights("sample_weight", weights, len(rows), np.dtype(np.float32))
    if (warm_start := task.warm_start) is None:
        schema = Schema(list(map(ColumnSchema.infer, rows.columns)), rows.has_names)
    else:
        schema, preset = (
            extend_schema(warm_start.previous.schema, rows.columns),
            warm_start.adapt_preset(preset),
        )
    values = list(map(ColumnSchema.recode, schema.columns, rows.columns, strict=True))
    columns = list(map(TrainingColumn, range(len(values)), schema.columns, values, strict=True))
    fitted_weights = weights * rows.splitter.is_fitted_row
    context = FitContext(columns, _standardize(targets), fitted_weights, folds, random)
    encoder, encode_out_of_fold = (warm_start.fit_encoder if warm_start else FeatureEncoder.fit)(
        context
    )
    dataset = Dataset(encoder.transform(values), targets, weights if np.ptp(weights) else None)

    family = transform.family
    architecture = presets.build_member_architecture(
        preset, encoder, output_count, family.network_loss
    )
    architecture = monotonic.constrain_architecture(architecture, encoder, task.directions)

    def create_job(own_preset: Preset, split: MemberSplit, key: tuple[int, int]) -> MemberJob:
        training, halves = split.training_rows, split.validation_halves
        own_random = np.random.default_rng([seed, *key])
        bias = family.compute_logits(family.fit_constant(targets[training], weights[training]))
        parameters = presets.draw_initial_parameters(architecture, encoder, bias, own_random)
        parameters = monotonic.constrain_initial_parameters(architecture, parameters)
        config = presets.build_member_config(
            own_preset, architecture, len(training) + streamed_row_count
        )
        return MemberJob(
            architecture,
            config,
            presets.build_stopping_policy(architecture, config, list(map(len, halves))),
            TrainStateRecord(parameters, [], Counters(int(own_random.integers(2**32)))),
            partial(encode_out_of_fold, split),
            training,
            halves,
            device,
        )

    if warm_start is not None:
        warm_start.check_architecture(architecture)
        count, short = len(warm_start.previous.ensemble.models), presets.build_pilot_preset(preset)
        jobs = [create_job(short, folds.get_member_split(n, count), (3, n)) for n in range(count)]
        jobs = [warm_start.continue_member(job, index, encoder) for index, job in enumerate(jobs)]
        return FitPlan(schema, encoder, dataset, jobs, 0, [])
    pilots = []
    if late_gain is None and not should_stop():
        count, short = count_pilots(len(rows)), presets.build_pilot_preset(preset)
        jobs = [create_job(short, folds.get_member_split(n, count), (1, n)) for n in range(count)]
        pilots = [train_pilot(job, dataset) for job in jobs]
        late_gain = compute_late_gain(pilots)
    row_count, input_groups = len(rows) + streamed_row_count, group_inputs(encoder)
    members = presets.list_member_presets(preset, architecture, row_count, late_gain or 0)
    # Backtest members come first, so that a fit that is stopped has its score.
    backtests = [] if folds.times is None else members[: presets.MAX_BACKTEST_MEMBER_COUNT]
    jobs = [
        convert_to_backtest(
            create_job(own, folds.get_backtest_split(), (2, index)),
            folds.get_member_split(index, len(backtests)),
        )
        for index, own in enumerate(backtests)
    ]
    is_sharp = has_sharp_thresholds(dataset, encoder)
    for index, own in enumerate(members):
        job = create_job(own, folds.get_member_split(index, len(members)), (3, index))
        has_trees = is_sharp or index % 4 in (1, 2)  # or else half of those with each schedule
        jobs.append(replace(job, input_groups=input_groups) if has_trees else job)
    return FitPlan(schema, encoder, dataset, jobs, late_gain, pilots, streamed_row_count)


def _boost_tiny_classes(targets: Array) -> Array:
    """Return each row's factor. Without one, training ends before a class of one row is learnt."""
    counts = np.bincount(targets)
    shortfalls = np.maximum(_MIN_CLASS_WEIGHT - counts, 0) * (counts > 0)
    fraction = min(1, _MAX_BOOST_FRACTION * len(targets) / max(int(shortfalls.sum()), 1))
    return np.asarray(1 + fraction * shortfalls[targets] / counts[targets])


def _standardize(targets: Array) -> Array:
    """Features take standardized numbers, which a log link's targets are not."""
    if targets.ndim == 1:
        return targets
    spreads = targets.std(axis=0)
    return np.asarray((targets - targets.mean(axis=0)) / np.where(spreads > 0, spreads, 1))
