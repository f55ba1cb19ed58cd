"""Partitions that one process reads in turn, and chunks that it keeps in temporary files."""

import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset, ShouldStop
from densefit.cancellation import raise_if_stopped
from densefit.data.chunks import CHUNK_BYTES, Chunks
from densefit.data.partitions import Partition, PartitionSource, ShufflePartitioner
from densefit.files import PathLike


@dataclass
class LocalPartitions(PartitionSource):
    read_partitions: Callable[[], Iterator[Partition]]
    should_stop: ShouldStop
    chunk_bytes: int = CHUNK_BYTES
    spill_directory: PathLike | None = None

    def map_partitions[Result](
        self, function: Callable[[Partition, int], Result]
    ) -> Iterator[Result]:
        first_row = 0
        with closing(_prefetch(self.read_partitions())) as partitions:
            for partition in partitions:
                raise_if_stopped(self.should_stop)
                if partition.row_count:
                    yield function(partition, first_row)
                first_row += partition.row_count

    @contextmanager
    def shuffle_into_chunks(
        self,
        partitioner: ShufflePartitioner,
        example: Dataset,
        row_count: int,
        is_last: bool = True,
    ) -> Iterator[Chunks]:
        chunk_count, arrays = self.count_chunks(example, row_count), example.get_dense_arrays()
        with ExitStack() as stack:
            # The files have no names, so they go when the process does, however it ends.
            files = [
                stack.enter_context(tempfile.TemporaryFile(dir=self.spill_directory))
                for _ in arrays
            ]
            chunks = _SpilledChunks(files, arrays, chunk_count, row_count)
            seen_count = 0
            for partition, first in self.map_partitions(lambda *arguments: arguments):
                chunks.append_shards(partitioner(partition, first, chunk_count, len(chunks)))
                seen_count += int(
                    (~partitioner.excluded.get_mask(first, partition.row_count)).sum()
                )
            if seen_count != row_count:
                raise ValueError(
                    f"the data must not change during a fit; it had {row_count:,} training rows, "
                    f"and then {seen_count:,}"
                )
            yield chunks


class _SpilledChunks(Chunks):
    """A file for each array of the dataset, in which each chunk has a region of its own."""

    parallelism = 1

    def __init__(
        self, files: list[Any], examples: list[Array], chunk_count: int, row_count: int
    ) -> None:
        self._files, self._examples, self._read_lock = files, examples, threading.Lock()
        self._capacity, self.sizes = -(-row_count // chunk_count), [0] * chunk_count

    def append_shards(self, shards: list[list[Array]]) -> None:
        for index, shard in enumerate(shards):
            row = index * self._capacity + self.sizes[index]
            for file, example, array in zip(self._files, self._examples, shard, strict=True):
                file.seek(row * example[0].nbytes)
                file.write(array.reshape(-1).view(np.uint8))
            self.sizes[index] += len(shard[0])

    def iterate_rounds(self, rounds: Sequence[int]) -> Generator[tuple[int, Sequence[Dataset]]]:
        return _prefetch((index, [self._load_chunk(index)]) for index in rounds)

    def run_tasks[Result](
        self,
        tasks: Sequence[Callable[[Dataset, ShouldStop], Result]],
        handles: Sequence[Dataset],
        should_stop: ShouldStop,
    ) -> list[Result]:
        return [task(chunk, should_stop) for task, chunk in zip(tasks, handles, strict=True)]

    def _load_chunk(self, index: int) -> Dataset:
        arrays = [np.empty((self.sizes[index], *a.shape[1:]), a.dtype) for a in self._examples]
        with self._read_lock:
            for file, array in zip(self._files, arrays, strict=True):
                file.seek(index * self._capacity * array[0].nbytes)
                if file.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:
                    raise OSError("a temporary file of shuffled rows ended early")
        return Dataset(*arrays)


def _prefetch[Item](items: Iterator[Item]) -> Generator[Item]:
    """Yield the same items, each fetched in another thread while the previous one is in use."""
    with ThreadPoolExecutor(1, "densefit-loader") as loader:
        future = loader.submit(next, items, None)
        while (item := future.result()) is not None:
            future = loader.submit(next, items, None)
            yield item
