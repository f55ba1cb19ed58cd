"""Data that is never whole in one process, as the partitions in which it arrives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.data.chunks import CHUNK_BYTES, Chunks
from densefit.data.labels import as_label_array
from densefit.data.splits import RowSample

_MIN_SAMPLE_ROW_COUNT, _MAX_SAMPLE_ROW_COUNT = 1000, 200_000


class Partition(NamedTuple):
    """Some rows, as the user gave them. X is an array or a data frame."""

    X: Any
    y: Array
    weights: Array | None

    @classmethod
    def create(cls, X: Any, y: Any, weights: Any) -> Partition:
        if hasattr(X, "tocsr"):
            raise ValueError("training in chunks needs dense X; got a sparse matrix")
        y = as_label_array(y)
        weights = None if weights is None else np.asarray(weights, np.float64)
        for name, values in (("y", y), ("sample_weight", weights)):
            if values is not None and values.shape[:1] != (len(X),):
                raise ValueError(
                    f"{name} must have a row for each of X's {len(X)}; got shape {values.shape}"
                )
        return cls(X, y, weights)

    @classmethod
    def concatenate(cls, partitions: Sequence[Partition]) -> Partition:
        X, y, weights = zip(*partitions, strict=True)
        joined: Any
        if isinstance(X[0], np.ndarray):
            joined = np.concatenate(X)
        elif nw.dependencies.is_pandas_dataframe(X[0]):
            # pandas would drop the categorical dtype of a column whose levels differ by partition.
            names = X[0].select_dtypes("category").columns
            frames = [frame.astype(dict.fromkeys(names, object)) for frame in X]
            joined = nw.dependencies.get_pandas().concat(frames)
            joined = joined.astype(dict.fromkeys(names, "category"))
        else:
            joined = nw.concat([nw.from_native(frame) for frame in X]).to_native()
        return cls(joined, np.concatenate(y), None if weights[0] is None else np.hstack(weights))

    @property
    def row_count(self) -> int:
        return len(self.y)

    def take(self, row_indices: Array) -> Partition:
        weights = None if self.weights is None else self.weights[row_indices]
        X = nw.from_native(self.X, pass_through=True)[row_indices]
        return Partition(nw.to_native(X, pass_through=True), self.y[row_indices], weights)


class ShufflePartitioner(NamedTuple):
    """Encodes a partition, and distributes its rows among the chunks at random."""

    encode: Callable[[Partition], Dataset]
    excluded: RowSample
    seed: int
    withhold: Callable[[Any], Array] | None = None  # from X, a mask of more rows to exclude

    def __call__(
        self, partition: Partition, first_row: int, chunk_count: int, first_chunk: int
    ) -> list[list[Array]]:
        """Return each chunk's shard, as the arrays of a dataset."""
        with locate_errors(first_row):
            arrays = self.encode(partition).get_dense_arrays()
        is_excluded = self.excluded.get_mask(first_row, partition.row_count)
        if self.withhold is not None:
            is_excluded |= self.withhold(partition.X)
        rows = np.flatnonzero(~is_excluded)
        np.random.default_rng([self.seed, first_row]).shuffle(rows)
        starts = ((chunk - first_chunk) % chunk_count for chunk in range(chunk_count))
        return [[a.take(rows[start::chunk_count], axis=0) for a in arrays] for start in starts]


class PartitionSource(ABC):
    """Consecutive partitions, which can be read repeatedly. Empty ones are skipped."""

    chunk_bytes = CHUNK_BYTES

    @abstractmethod
    def map_partitions[Result](
        self, function: Callable[[Partition, int], Result]
    ) -> Iterable[Result]:
        """In order. The function also gets the index of the partition's first row."""

    @abstractmethod
    def shuffle_into_chunks(
        self,
        partitioner: ShufflePartitioner,
        example: Dataset,
        row_count: int,
        is_last: bool = True,
    ) -> AbstractContextManager[Chunks]:
        """`row_count` rows are outside the sample. `example` shows their shapes and dtypes.

        After the last shuffle, the partitions cannot be read again.
        """

    def count_chunks(self, example: Dataset, row_count: int) -> int:
        row_bytes = sum(array[0].nbytes for array in example.get_dense_arrays())
        return min(row_count, math.ceil(row_count * row_bytes / self.chunk_bytes))

    def plan_sample(self, fraction: float, shape: tuple[int, int], seed: int = 0) -> RowSample:
        """Limit a sample to what one process can hold: two chunks' worth of float64 cells."""
        row_count, column_count = shape
        limit = max(self.chunk_bytes // (4 * column_count), _MIN_SAMPLE_ROW_COUNT)
        return RowSample(min(fraction, min(limit, _MAX_SAMPLE_ROW_COUNT) / row_count), seed)

    def draw_sample(self, sample: RowSample) -> Partition:
        def take_sampled(partition: Partition, first_row: int) -> Partition:
            return partition.take(np.flatnonzero(sample.get_mask(first_row, partition.row_count)))

        return Partition.concatenate(list(self.map_partitions(take_sampled)))


@contextmanager
def locate_errors(first_row: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not first_row:
            raise
        message = f"in the partition whose row 0 is row {first_row:,} of the data: {error}"
        raise ValueError(message) from None
