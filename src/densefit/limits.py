"""How many cores and how much memory this process may use.

The operating system's totals describe the host. A container, a batch scheduler, a shell's `ulimit`
or the calling program may allow less.
"""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

_PROC_DIRECTORY = Path("/proc/self")
# For cgroups v2 and v1: the files with the limit and the usage, and the key in memory.stat of the
# page cache that the usage includes but the kernel can reclaim.
_CGROUP_MEMORY_NAMES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
# For each open `limit_blas_to_one_thread` block, the limits from before the first of them.
_outer_pool_limits: list[set[int]] = []


def get_core_count() -> int:
    """Return the cores that the affinity mask, PYTHON_CPU_COUNT and the cgroup's quota allow."""
    return min((os.process_cpu_count() or 1, *_read_cpu_quotas(_PROC_DIRECTORY)))


def get_thread_limit(n_jobs: int | None = None) -> int:
    """Return the minimum of `n_jobs`, the core count, OMP_NUM_THREADS and threadpoolctl's limit.

    A negative `n_jobs` counts back from the core count: -1 is all cores, and -2 all but one.
    """
    if n_jobs == 1:
        return 1
    core_count = get_core_count()
    limits = [core_count, *_read_thread_variables("OMP_NUM_THREADS")]
    if n_jobs is not None:
        limits.append(n_jobs if n_jobs > 0 else core_count + 1 + n_jobs)
    limits += _outer_pool_limits[0] if _outer_pool_limits else _read_pool_limits()
    return max(1, min(limits))


@contextmanager
def limit_blas_to_one_thread() -> Iterator[None]:
    """Limit BLAS within the block, without lowering `get_thread_limit`."""
    _outer_pool_limits.append(_outer_pool_limits[0] if _outer_pool_limits else _read_pool_limits())
    try:
        with _find_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
            yield
    finally:
        _outer_pool_limits.pop()


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate without swapping or being killed."""
    import psutil  # slow to import, and small jobs never ask

    limits = [psutil.virtual_memory().available, *_read_cgroup_headroom()]
    if sys.platform == "linux":  # macOS does not enforce these, and Windows lacks them
        import resource

        usage = psutil.Process().memory_info()
        for name, used in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.data)):
            if (limit := resource.getrlimit(name)[0]) != resource.RLIM_INFINITY:
                limits.append(limit - used)
    return max(0, min(limits))


def _read_thread_variables(*names: str) -> set[int]:
    values = (os.environ.get(name, "").split(",")[0].strip() for name in names)
    return {int(value) for value in values if value.isdecimal() and int(value)}


def _read_pool_limits() -> set[int]:
    """Return the thread counts of BLAS or, where that is Apple's Accelerate, of OpenMP."""
    pools = _find_thread_pools(0).lib_controllers
    pools = [pool for pool in pools if pool.user_api == "blas"] or pools
    # A variable that is addressed to one BLAS library is no limit on other code.
    return {pool.num_threads for pool in pools} - {None, *_read_thread_variables(*_BLAS_VARIABLES)}


@lru_cache(2)
def _find_thread_pools(module_count: int) -> Any:
    """The search takes milliseconds. A new `module_count` repeats it, to find new libraries."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _read_cpu_quotas(proc_directory: Path) -> list[int]:
    """Return each cgroup's quota of CPU time, rounded up to whole cores."""
    quotas = []
    for directory in _find_cgroups(proc_directory, "cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match " ".join(_read_text(directory / name) for name in names).split():
            case [quota, period] if quota.isdecimal():  # no quota is "max" in v2, and -1 in v1
                quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _read_cgroup_headroom() -> Iterator[int]:
    for directory in _find_cgroups(_PROC_DIRECTORY, "memory"):
        for limit_name, usage_name, cache_key in _CGROUP_MEMORY_NAMES:
            if (limit := _read_text(directory / limit_name).strip()).isdecimal():
                statistics = _read_text(directory / "memory.stat")
                cached = re.search(rf"^{cache_key} (\d+)", statistics, re.MULTILINE)
                usage = int(_read_text(directory / usage_name) or 0)
                yield int(limit) - usage + (int(cached[1]) if cached else 0)


@cache
def _find_cgroups(proc_directory: Path, controller: str) -> list[Path]:
    """Return the directories of this process's cgroup and its ancestors, whose limits all apply."""
    memberships = re.findall(r"^\d+:(.*?):(.*)$", _read_text(proc_directory / "cgroup"), re.M)
    mount_pattern = r"^(?:\S+ ){3}(\S+) (\S+) .* - cgroup(2?) \S+ (\S+)$"
    mounts = re.findall(mount_pattern, _read_text(proc_directory / "mountinfo"), re.M)
    directories = []
    for root, mount_point, is_v2, mount_options in mounts:
        for controllers, group in memberships:
            is_v1_match = controller in {*controllers.split(",")} & {*mount_options.split(",")}
            if not controllers if is_v2 else is_v1_match:
                # A container mounts its own cgroup as the root.
                path = PurePosixPath(group)
                path = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
                directories += [Path(mount_point, own) for own in (path, *path.parents)]
    return directories


def _read_text(path: Path) -> str:
    """Return "" for a file that this system or cgroup version lacks."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
