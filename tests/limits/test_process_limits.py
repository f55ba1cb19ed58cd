"""The cores and the memory that a process may use."""

import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from densefit import limits

MEGABYTE = 1 << 20
V2_MOUNT = "30 25 0:26 {root} {directory} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1_MOUNTS = (
    "31 25 0:27 {root} {directory}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 25 0:28 {root} {directory}/memory rw - cgroup cgroup rw,memory\n"
)
V2_FILES = {
    "cpu.max": "250000 100000\n",
    "memory.max": f"{100 * MEGABYTE}\n",
    "memory.current": f"{70 * MEGABYTE}\n",
    "memory.stat": f"active_file 5\ninactive_file {20 * MEGABYTE}\n",
}
CGROUP_CASES = {
    "v2 container": ("0::/\n", V2_MOUNT, "/", V2_FILES),
    "v2 limit on an ancestor": (
        "0::/jobs/7\n",
        V2_MOUNT,
        "/",
        {f"jobs/{name}": text for name, text in V2_FILES.items()}
        | {"jobs/7/cpu.max": "max 100000\n", "jobs/7/memory.max": "max\n"},
    ),
    "v1 container": (
        "4:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1\n2:cpuset:/\n",
        V1_MOUNTS,
        "/docker/a1",
        {
            "cpu/cpu.cfs_quota_us": "250000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "memory/memory.limit_in_bytes": f"{100 * MEGABYTE}\n",
            "memory/memory.usage_in_bytes": f"{70 * MEGABYTE}\n",
            "memory/memory.stat": f"inactive_file 5\ntotal_inactive_file {20 * MEGABYTE}\n",
        },
    ),
}


def evaluate_in_subprocess(expression, setup="", **variables):
    script = f"import numpy\nfrom densefit.limits import *\n{setup}\nprint({expression})"
    return int(subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables))


@pytest.mark.parametrize("name", CGROUP_CASES)
def test_cgroup_limits_cores_and_memory(tmp_path, monkeypatch, name):
    membership, mounts, root, files = CGROUP_CASES[name]
    (tmp_path / "cgroup").write_bytes(membership.encode())
    (tmp_path / "mountinfo").write_bytes(mounts.format(root=root, directory=tmp_path).encode())
    for file_name, text in files.items():
        (tmp_path / file_name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file_name).write_bytes(text.encode())
    monkeypatch.setattr(limits, "_PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert limits.get_core_count() == 3
    assert limits.get_available_memory() == 50 * MEGABYTE


def test_system_without_cgroups_has_every_core(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_PROC_DIRECTORY", tmp_path)
    assert limits.get_core_count() == os.process_cpu_count()


def test_python_cpu_count_is_obeyed():
    assert evaluate_in_subprocess("get_thread_limit()", PYTHON_CPU_COUNT="1") == 1


def test_openblas_variable_limits_only_openblas():
    expression = "get_thread_limit() - get_core_count()"
    assert evaluate_in_subprocess(expression, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="") == 0


def test_threadpoolctl_is_obeyed_except_for_the_internal_blas_limit():
    import numpy  # noqa: F401

    if (default := limits.get_thread_limit()) == 1 or not threadpool_info():
        pytest.skip("needs two cores and a library that threadpoolctl controls")
    with threadpool_limits(1):
        assert limits.get_thread_limit() == 1
        with limits.limit_blas_to_one_thread():
            assert limits.get_thread_limit() == 1
    with limits.limit_blas_to_one_thread():
        assert limits.get_thread_limit() == default
        assert all(
            own["num_threads"] == 1 for own in threadpool_info() if own["user_api"] == "blas"
        )
    assert limits.get_thread_limit() == default


@pytest.mark.linux
@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_resource_limit_bounds_the_available_memory(name, field):
    setup = f"""import psutil, resource
limit = psutil.Process().memory_info().{field} + {200 * MEGABYTE}
resource.setrlimit(resource.{name}, (limit, limit))"""
    assert 190 < evaluate_in_subprocess("get_available_memory()", setup) / MEGABYTE <= 200
