"""Partitioned data, which is `OnDisk` or a Dask collection, in `fit` and in `predict`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial, wraps
from typing import Any, cast

import numpy as np

from densefit.backends.interface import ShouldStop
from densefit.data.on_disk import OnDisk
from densefit.data.partitions import PartitionSource
from densefit.data.spill import LocalPartitions
from densefit.distributed.factory import require_dask
from densefit.reading.schema import TrainingFile


def is_partitioned(X: object) -> bool:
    return type(X) is not np.ndarray and (
        isinstance(X, OnDisk) or hasattr(type(X), "__dask_graph__")
    )


def reject_partitioned(feature: str, is_requested: bool = True) -> None:
    """Raise if a feature that needs all the rows at once is requested for partitioned data."""
    if is_requested:
        raise ValueError(
            f"{feature} needs all the rows in memory; got partitioned data (OnDisk or Dask)"
        )


def describe_file(X: object, y: Any, weights: Any) -> TrainingFile | None:
    return X.describe_file(y, weights) if isinstance(X, OnDisk) else None


@contextmanager
def open_partitions(
    X: Any, y: Any, weights: Any, scheduler: Any, should_stop: ShouldStop
) -> Iterator[PartitionSource]:
    """A Dask collection uses `scheduler`, or else the current client, or else just this process."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if isinstance(X, OnDisk):
        if scheduler is not None:
            raise ValueError("a cluster needs a Dask array or DataFrame; got OnDisk")
        read_partitions = partial(X.iterate_partitions, y, weights)
        yield LocalPartitions(read_partitions, should_stop, X.chunk_bytes, X.spill_folder)
        return
    require_dask()
    from densefit.distributed.dask_collections import create_lazy_partitions
    from densefit.distributed.dask_executor import connect_executor, find_current_client
    from densefit.distributed.dask_partitions import DaskPartitions
    from densefit.distributed.dask_spill import spill_partitions

    delayed, scheduler = create_lazy_partitions(X, y, weights), scheduler or find_current_client()
    if scheduler is None:
        with spill_partitions(delayed, should_stop) as source:
            yield source
        return
    with connect_executor(scheduler) as executor:
        yield DaskPartitions(executor, delayed, should_stop)


def accept_partitioned[Method: Callable[..., Any]](method: Method) -> Method:
    """Let an estimator's method that returns a result for each row of X take partitioned data.

    A Dask collection gives a lazy Dask collection, and `OnDisk` an array in memory.
    """

    @wraps(method)
    def predict(self: Any, X: Any, **options: Any) -> Any:
        if not is_partitioned(X):
            return method(self, X, **options)
        if isinstance(X, OnDisk):
            pieces = X.iterate_inputs(self.schema_)
            return np.concatenate([method(self, own, **options) for own in pieces if len(own)])
        require_dask()
        from densefit.distributed.dask_collections import map_rows

        # A copy, or further training would change results that are not yet computed.
        return map_rows(partial(getattr(deepcopy(self), method.__name__), **options), X)

    return cast(Method, predict)
