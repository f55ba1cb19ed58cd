"""A Dask collection without a cluster: computed once, and then read from a temporary file.

Computing it for each pass would repeat its whole graph, and a shuffle would reorder its rows.
"""

import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import dask

from densefit.backends.interface import ShouldStop
from densefit.cancellation import raise_if_stopped
from densefit.data.partitions import Partition, PartitionSource
from densefit.data.spill import LocalPartitions
from densefit.limits import get_thread_limit


class _PartitionFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def append(self, partition: Partition) -> int:
        """Return the offset at which it was written."""
        with self._lock:
            offset = self._file.tell()
            pickle.dump(partition, self._file)
        return offset

    def read(self, offset: int) -> Partition:
        with self._lock:
            self._file.seek(offset)
            partition: Partition = pickle.load(self._file)
        return partition


@contextmanager
def spill_partitions(delayed: list[Any], should_stop: ShouldStop) -> Iterator[PartitionSource]:
    """Compute the delayed partitions in one graph, so that they share their common tasks."""

    def check_cancellation(*task: object) -> None:
        raise_if_stopped(should_stop)

    with tempfile.TemporaryFile() as stream:
        file = _PartitionFile(stream)
        append = dask.delayed(file.append, name="spill-partition", pure=False)
        offsets = dask.compute(
            *map(append, delayed),
            scheduler="threads",
            num_workers=get_thread_limit(None),
            callbacks=[(None, None, check_cancellation, None, None)],  # before each task
        )
        yield LocalPartitions(lambda: (file.read(offset) for offset in offsets), should_stop)
