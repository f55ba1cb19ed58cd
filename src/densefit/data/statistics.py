"""What must be known of partitioned data before its rows can be encoded."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from densefit.arrays import Array
from densefit.data.partitions import Partition, PartitionSource, locate_errors


@dataclass(frozen=True)
class DatasetStatistics:
    row_count: int
    class_examples: Partition  # a row of each class, in their order; in regression, one row
    class_weights: Array  # the total weight of the rows that each example represents
    max_weight: float  # of one row

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.class_examples.X.shape[1]


def compute_statistics(source: PartitionSource, is_classification: bool) -> DatasetStatistics:
    total = None
    for own in source.map_partitions(partial(_summarize_partition, is_classification)):
        total = own if total is None else _merge_statistics(total, own, is_classification)
    if total is None:
        raise ValueError("X must have at least 1 row; got 0")
    if not total.max_weight:
        raise ValueError("sample_weight must have a positive entry; got all zeros")
    return total


def _summarize_partition(
    is_classification: bool, partition: Partition, first_row: int
) -> DatasetStatistics:
    with locate_errors(first_row):
        weights = np.ones(partition.row_count) if partition.weights is None else partition.weights
        if weights.ndim != 1 or not 0 <= weights.min() <= weights.max() < np.inf:
            raise ValueError(
                "sample_weight must be one finite number a row, 0 or more; "
                f"got shape {weights.shape}, from {weights.min()} to {weights.max()}"
            )
        if is_classification:
            _check_partition_labels(partition.y)
    by_class = _group_by_class(partition, weights, is_classification)
    return DatasetStatistics(partition.row_count, *by_class, float(weights.max()))


def _merge_statistics(
    first: DatasetStatistics, second: DatasetStatistics, is_classification: bool
) -> DatasetStatistics:
    examples = Partition.concatenate([first.class_examples, second.class_examples])
    weights = np.hstack([first.class_weights, second.class_weights])
    return DatasetStatistics(
        first.row_count + second.row_count,
        *_group_by_class(examples, weights, is_classification),
        max(first.max_weight, second.max_weight),
    )


def _check_partition_labels(y: Array) -> None:
    """Unlike `check_labels`, this does not warn of a short partition with many classes."""
    from sklearn.utils import check_array
    from sklearn.utils.multiclass import unique_labels

    if y.dtype.kind == "O" and (others := [v for v in set(y.flat) if not isinstance(v, str)]):
        raise ValueError(
            f"y must have a label in each row, all text or all numbers; got {others[0]}"
        )
    unique_labels(check_array(y, ensure_2d=False, dtype=None, input_name="y"))


def _group_by_class(
    partition: Partition, weights: Array, is_classification: bool
) -> tuple[Partition, Array]:
    has_classes = is_classification and partition.y.size == partition.row_count
    labels = partition.y.reshape(-1) if has_classes else np.zeros(partition.row_count, bool)
    _, first_rows, indices = np.unique(labels, return_index=True, return_inverse=True)
    return partition.take(first_rows), np.bincount(indices, weights)
