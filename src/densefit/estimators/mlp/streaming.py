"""The steps of an MLP estimator's `fit` that are particular to partitioned data."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.data.partitions import Partition, PartitionSource
from densefit.data.splits import RowSample
from densefit.data.statistics import DatasetStatistics
from densefit.estimators.mlp.data import FitData, read_data
from densefit.estimators.mlp.state import MLPState
from densefit.estimators.sklearn_compat import remove_callbacks


def draw_validation_rows(source: PartitionSource, sample: RowSample, row_count: int) -> Partition:
    drawn = source.draw_sample(sample)
    if not 2 <= drawn.row_count < row_count:
        raise ValueError(
            f"validation needs 2 rows, and training 1; got {drawn.row_count} of {row_count} for "
            "validation. Change 'validation_fraction' or the size of your dataset."
        )
    return drawn


@dataclass(frozen=True)
class PartitionEncoder:
    """Encodes any partition, in any process."""

    estimator: Any  # a fitted copy, which checks the columns
    class_weights: Array | None
    weight_unit: float  # at least the largest weight of a row

    @classmethod
    def create(cls, estimator: Any, statistics: DatasetStatistics, examples: FitData) -> Self:
        reader, class_weight = copy(estimator), getattr(estimator, "class_weight", None)
        remove_callbacks(reader)  # which need not pickle
        if class_weight is None:
            return cls(reader, None, statistics.max_weight)
        labels = reader._state.labels
        by_class = labels.compute_class_weights(class_weight, examples.y, statistics.class_weights)
        if not by_class.any():
            raise ValueError("a training row must have a positive weight; got all zeros")
        return cls(reader, by_class, statistics.max_weight * float(by_class.max()))

    def __call__(self, partition: Partition) -> Dataset:
        state: MLPState = self.estimator._state
        data = read_data(self.estimator, partition.X, partition.y, None)
        dataset = data.to_dataset(self.estimator, state)
        data = data._replace(weights=partition.weights)
        if (weights := data.weight_classes(state.labels, self.class_weights).weights) is None:
            return dataset
        dtype = state.train.model.architecture.dtype
        return replace(dataset, weights=(weights / self.weight_unit).astype(dtype))
