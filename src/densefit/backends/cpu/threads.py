"""Choice of the thread count for a job."""

import math

from densefit.limits import get_thread_limit

# Break-even points. For n threads, a step needs n² × _BARRIER_CYCLES cycles to amortize its
# barriers, and the whole job needs n × _THREAD_START_CYCLES to amortize starting the threads.
_BARRIER_CYCLES = 4000
_THREAD_START_CYCLES = 1_500_000


def choose_thread_count(step_cycles: float, step_count: int, n_jobs: int | None) -> int:
    """Return the thread count for `step_count` steps of `step_cycles` single-threaded cycles."""
    useful_count = min(
        math.sqrt(step_cycles / _BARRIER_CYCLES), step_cycles * step_count / _THREAD_START_CYCLES
    )
    return 1 if useful_count < 2 else min(int(useful_count), get_thread_limit(n_jobs))


def amortizes_thread_start(job_cycles: float, thread_count: int) -> bool:
    """Return whether one job of `job_cycles` single-threaded cycles pays for starting threads."""
    return job_cycles >= thread_count * _THREAD_START_CYCLES
