"""Choose between threads and a Dask cluster. Dask is imported only on use."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from densefit.distributed.executors import TaskExecutor, ThreadExecutor
from densefit.limits import get_thread_limit


@contextmanager
def open_executor(scheduler: Any, n_jobs: int | None) -> Iterator[TaskExecutor]:
    """`scheduler` is a Dask client or address or, for `n_jobs` threads, None."""
    if scheduler is None:
        with ThreadExecutor(get_thread_limit(n_jobs)) as threads:
            yield threads
        return
    require_dask()
    from densefit.distributed.dask_executor import connect_executor

    with connect_executor(scheduler) as cluster:
        yield cluster


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise ImportError('this needs Dask; install it with: pip install ".[dask]"')
