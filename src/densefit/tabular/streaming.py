"""A fit on partitioned data. A sample gives the encoder and the validation rows.

Target encodings come from the sample, so that no other row's own target is in its features.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.data.labels import compute_class_weights
from densefit.data.partitions import Partition, PartitionSource, ShufflePartitioner
from densefit.data.rare_levels import find_rows_of_unseen_levels
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.splits import RowSample
from densefit.data.statistics import DatasetStatistics, compute_statistics
from densefit.data.table_view import TableView
from densefit.data.targets import read_numeric_targets
from densefit.data.withholding import SampleKeys
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.targets import Standardization
from densefit.tabular.planning import FitPlan, PlanRequest, TabularTask, plan_fit

_SAMPLE_FRACTION, _MIN_ROW_COUNT = 0.25, 20
_MAX_ADDED_FRACTION = 0.25  # of the sample, for the levels that it lacks
# With fewer copies in the sample, every member does without the streamed copies of its rows.
_MAX_COPY_FRACTION = 0.002
_SPLIT_COUNT = 2  # each takes a copy of the chunks


class StreamedTable:
    """`task` has the sample's rows, as `read_task` returns them."""

    def __init__(
        self,
        source: PartitionSource,
        is_classification: bool,
        class_weight: Any,
        read_task: Callable[[Partition], TabularTask],
    ) -> None:
        statistics = compute_statistics(source, is_classification)
        if statistics.row_count < _MIN_ROW_COUNT:
            raise ValueError(
                f"a partitioned table must have at least {_MIN_ROW_COUNT} rows; "
                f"got {statistics.row_count}"
            )
        self._source, self._statistics, self._class_weight = source, statistics, class_weight
        self._is_classification, self._read_task = is_classification, read_task
        self._read_sample(source.plan_sample(_SAMPLE_FRACTION, statistics.shape))
        if len(added_rows := self._find_rows_of_unseen_levels()):
            self._read_sample(replace(self._sample, added_rows=added_rows))

    @contextmanager
    def open_plan(self, request: PlanRequest) -> Iterator[FitPlan]:
        """Its members train on the chunks of all the other rows too.

        Those that hold out different groups, times or copied rows need different chunks.
        """
        rows = self.task.rows
        has_own_chunks = rows.splitter.unit_name == "group" or (
            rows.splitter.kind == "random" and rows.merged_count > _MAX_COPY_FRACTION * len(rows)
        )
        splitter = replace(rows.splitter, split_count=_SPLIT_COUNT if has_own_chunks else None)
        task = replace(self.task, rows=replace(rows, splitter=splitter))
        plan, transform = plan_fit(task, request, self._streamed_count), task.target_transform
        standardization = transform if isinstance(transform, Standardization) else None
        encode = _PartitionEncoder(plan.schema, plan.encoder, standardization, *self._map_classes())
        example, keys, jobs = (
            encode(self._statistics.class_examples),
            SampleKeys(rows),
            [*plan.jobs],
        )
        job_indices = defaultdict(list)
        for index, job in enumerate(jobs):
            is_apart = has_own_chunks or job.is_backtest
            job_indices[job.is_backtest or (is_apart and job.training_rows.tobytes())].append(index)
        with ExitStack() as stack:
            for number, (key, indices) in enumerate(job_indices.items(), 1):
                training_rows = jobs[indices[0]].training_rows if key else None
                withhold = keys.create_withholding(training_rows)
                partitioner = ShufflePartitioner(encode, self._sample, request.seed, withhold)
                chunks = stack.enter_context(
                    self._source.shuffle_into_chunks(
                        partitioner, example, self._streamed_count, number == len(job_indices)
                    )
                )
                for index in indices:
                    jobs[index] = replace(jobs[index], chunks=chunks if len(chunks) else None)
            yield plan._replace(jobs=jobs)

    def _read_sample(self, sample: RowSample) -> None:
        drawn, statistics = self._source.draw_sample(sample), self._statistics
        self._sample, self._streamed_count = sample, statistics.row_count - drawn.row_count
        self.task = self._read_task(
            _add_absent_classes(drawn, statistics) if self._is_classification else drawn
        )

    def _find_rows_of_unseen_levels(self) -> Array:
        """Text and mostly unique columns have too many such levels to be worth a pass."""
        rows = self.task.rows
        schema = Schema(list(map(ColumnSchema.infer, rows.columns)), rows.has_names)
        indices = [
            index
            for index, (own, known) in enumerate(zip(rows.columns, schema.columns, strict=True))
            if own.kind == "category" and not known.is_text and own.count_distinct() < len(own) / 2
        ]
        if not indices:
            return np.empty(0, int)
        limit = min(int(_MAX_ADDED_FRACTION * len(rows)), self._streamed_count - 1)
        return find_rows_of_unseen_levels(self._source, schema, indices, self._sample, limit)

    def _map_classes(self) -> tuple[Array | None, Array, Array]:
        """Return each class in the data, its output, and a factor that gives a mean weight of 1."""
        totals, classes = self._statistics.class_weights, self.task.target_transform.get_classes()
        labels, outputs, factors = None, np.zeros(1, np.int32), np.ones(len(totals))
        if classes is not None:
            labels = self._statistics.class_examples.y.reshape(-1)
            is_known = np.isin(labels, classes)  # the others have no weight
            outputs = np.where(is_known, classes.searchsorted(labels), 0).astype(np.int32)
            if self._class_weight is not None:
                known = outputs[is_known], totals[is_known]
                factors = compute_class_weights(self._class_weight, classes, *known)[outputs]
        return labels, outputs, factors * self._statistics.row_count / (factors @ totals)


def _add_absent_classes(sample: Partition, statistics: DatasetStatistics) -> Partition:
    """A class that the sample lacks joins it by one row, with the class's share of the weight."""
    examples, totals = statistics.class_examples, statistics.class_weights
    weighted = sample.y if sample.weights is None else sample.y[sample.weights > 0]
    is_absent = ~np.isin(examples.y.reshape(-1), weighted) & (totals > 0)
    extra = examples.take(np.flatnonzero(is_absent))
    if extra.weights is not None:
        extra = extra._replace(weights=totals[is_absent] * sample.row_count / statistics.row_count)
    return Partition.concatenate([sample, extra])


@dataclass(frozen=True)
class _PartitionEncoder:
    """Encodes any partition, in any process."""

    schema: Schema
    encoder: FeatureEncoder
    standardization: Standardization | None
    labels: Array | None
    outputs: Array
    factors: Array

    def __call__(self, partition: Partition) -> Dataset:
        inputs = self.encoder.transform(self.schema.read(TableView.wrap(partition.X)))
        if self.standardization is not None:
            values, _ = read_numeric_targets(partition.y, partition.row_count)
            self.standardization.check_targets(values)
            targets = self.standardization.encode(values)
            weights = np.repeat(self.factors, partition.row_count)
        else:
            assert self.labels is not None
            indices = self.labels.searchsorted(partition.y.reshape(-1))
            targets, weights = self.outputs[indices], self.factors[indices]
        if partition.weights is not None:
            weights = weights * partition.weights
        return Dataset(inputs, targets, weights.astype(np.float32))
