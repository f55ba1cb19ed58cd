"""Measurements that each run in a dedicated process."""

import math
from dataclasses import replace
from time import process_time, sleep

from benchmarks.contenders import load_contender_class
from benchmarks.processes import read_clock
from benchmarks.workloads import Workload

_POLL_SECONDS = 0.02


def time_step(name: str, workload: Workload, budget_seconds: float) -> float:
    """Return the seconds per training step, or infinity if the contender cannot run `workload`."""
    contender_class = load_contender_class(name)
    if not contender_class.can_train(workload):
        return math.inf
    seconds = contender_class(workload).time_epoch(budget_seconds) / workload.steps_per_epoch
    while is_process_busy():  # idle threads spin-wait, which would slow the next contender
        pass
    return seconds


def is_process_busy() -> bool:
    start = process_time()
    sleep(_POLL_SECONDS)
    return process_time() - start > _POLL_SECONDS / 4


def time_first_step(workload: Workload) -> float:
    """Return the seconds from creating a `Network` through its first step, with compilation."""
    from benchmarks.contenders.network import NetworkContender

    contender = NetworkContender(replace(workload, steps_per_epoch=1))
    contender.train(epochs=1)
    return read_clock() - contender.creation_time


def measure_core_peak_flops() -> float:
    """Return one core's peak float32 operations per second."""
    from densefit.backends.cpu.peak import measure_peak

    return measure_peak(dtype="float32")
