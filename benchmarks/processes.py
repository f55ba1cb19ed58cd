"""Running a function in a new process that is pinned to a number of cores. Linux only."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, process_time
from unittest.mock import patch

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CORE_COUNT_VARIABLE = "BENCHMARK_CORE_COUNT"

# A process that is pinned to one core is timed by CPU time, which excludes other processes' load.
read_clock = process_time if os.environ.get(_CORE_COUNT_VARIABLE) == "1" else perf_counter


def list_physical_cores() -> list[int]:
    """Return one logical CPU for each physical core in this process's affinity mask."""
    cpu_by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cpu_by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cpu_by_core.values())


def list_cpus() -> list[int]:
    """Return one logical CPU for each physical core, and then the cores' other threads."""
    first = list_physical_cores()
    return first + sorted(os.sched_getaffinity(0) - set(first))


@contextmanager
def start_pinned_process(core_count: int) -> Iterator[Executor]:
    """Yield a single-process executor, whose libraries' threads end when the context exits."""
    original_affinity = os.sched_getaffinity(0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        # Libraries size their thread pools on import, so the child must inherit its limits.
        os.sched_setaffinity(0, list_cpus()[:core_count])
        try:
            names = (*THREAD_VARIABLES, _CORE_COUNT_VARIABLE)
            with patch.dict(os.environ, dict.fromkeys(names, str(core_count))):
                process.submit(os.getpid).result()
        finally:
            os.sched_setaffinity(0, original_affinity)
        yield process


def run_pinned[T](core_count: int, function: Callable[[], T]) -> T:
    with start_pinned_process(core_count) as process:
        return process.submit(function).result()
