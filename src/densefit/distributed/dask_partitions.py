"""Partitions and chunks that stay on a Dask cluster's workers."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from operator import attrgetter, call
from typing import Any

import dask
import dask.array as da
import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset, ShouldStop
from densefit.data.chunks import Chunks
from densefit.data.partitions import Partition, PartitionSource, ShufflePartitioner
from densefit.distributed.dask_executor import DaskExecutor, allow_large_graphs

_MIN_ROWS_PER_REPLICA = 2000

# Dask decides when to spill to disk by these sizes.
dask.sizeof.sizeof.register(Dataset, lambda own: sum(a.nbytes for a in own.get_dense_arrays()))


class DaskPartitions(PartitionSource):
    def __init__(self, executor: DaskExecutor, delayed: list[Any], should_stop: ShouldStop) -> None:
        self._executor, self._should_stop = executor, should_stop
        with allow_large_graphs():
            handles = executor.client.compute(delayed, optimize_graph=False)
        sizes = self._map_handles(attrgetter("row_count"), handles)
        self._handles = [handle for handle, size in zip(handles, sizes, strict=True) if size]
        self._sizes = [size for size in sizes if size]
        self._first_rows = list(accumulate(self._sizes, initial=0))[:-1]

    def map_partitions[Result](self, function: Callable[[Partition, int], Result]) -> list[Result]:
        functions = [self._executor.share(function)] * len(self._handles)
        return self._map_handles(call, functions, self._handles, self._first_rows)

    @contextmanager
    def shuffle_into_chunks(
        self,
        partitioner: ShufflePartitioner,
        example: Dataset,
        row_count: int,
        is_last: bool = True,
    ) -> Iterator[Chunks]:
        executor = self._executor
        parallelism = min(executor.slot_count, max(1, row_count // _MIN_ROWS_PER_REPLICA))
        chunk_count = -(-self.count_chunks(example, row_count) // parallelism) * parallelism
        packed = executor.client.compute(self._regroup_shards(partitioner, example, chunk_count))
        handles = [
            executor.compute_on_worker(index % parallelism, _unpack_chunk, block)
            for index, block in enumerate(packed)
        ]
        # The scheduler remembers how they were made, should a chunk be lost.
        del packed
        if is_last:
            del self._handles
        yield _DaskChunks(executor, handles, self._map_handles(len, handles), parallelism)

    def _map_handles(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        futures = map(partial(self._executor.submit, function), *arguments, strict=True)
        return self._executor.gather(futures, self._should_stop)

    def _regroup_shards(
        self, partitioner: ShufflePartitioner, example: Dataset, chunk_count: int
    ) -> list[Any]:
        """Each partition makes a block with a row for each chunk, and Dask regroups them by row."""
        fields = [("", array.dtype, array.shape[1:]) for array in example.get_dense_arrays()]
        dtype, shared = (
            np.dtype([("is_row", bool), *fields], True),
            self._executor.share(partitioner),
        )
        blocks = []
        for handle, first_row, size in zip(
            self._handles, self._first_rows, self._sizes, strict=True
        ):
            shape = chunk_count, -(-size // chunk_count)
            block = dask.delayed(_pack_shards)(shared, handle, first_row, shape, dtype)
            blocks.append(da.from_delayed(block, shape, meta=np.empty((0, 0), dtype)))
        by_chunk = da.concatenate(blocks, axis=1).rechunk((1, -1), method="tasks")
        return list(by_chunk.to_delayed().ravel())


def _pack_shards(
    partitioner: ShufflePartitioner,
    partition: Partition,
    first_row: int,
    shape: tuple[int, int],
    dtype: Any,
) -> Array:
    block = np.zeros(shape, dtype)
    shards = partitioner(partition, first_row, len(block), first_row)
    for records, shard in zip(block, shards, strict=True):
        for name, values in zip(dtype.names, [True, *shard], strict=True):
            records[name][: len(shard[0])] = values
    return block


def _unpack_chunk(block: Any) -> Dataset:
    is_row, *arrays = (block[0][name] for name in block.dtype.names)
    return Dataset(*(np.ascontiguousarray(array[is_row]) for array in arrays))


class _DaskChunks(Chunks):
    def __init__(
        self, executor: DaskExecutor, handles: list[Any], sizes: list[int], parallelism: int
    ) -> None:
        self._executor, self._handles = executor, handles
        self.sizes, self.parallelism = sizes, parallelism

    def iterate_rounds(self, rounds: Sequence[int]) -> Generator[tuple[int, Sequence[Any]]]:
        self._executor.refresh_workers()
        for index in rounds:
            yield index, [self._handles[chunk] for chunk in self.get_indices(index)]

    def run_tasks[Result](
        self,
        tasks: Sequence[Callable[[Dataset, ShouldStop], Result]],
        handles: Sequence[Any],
        should_stop: ShouldStop,
    ) -> list[Result]:
        futures = map(self._executor.submit_task, range(len(tasks)), tasks, handles, strict=True)
        return self._executor.gather(futures, should_stop)
