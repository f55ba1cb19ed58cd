"""Measurement of one core's peak floating-point throughput, the baseline for benchmarks."""

import time
from dataclasses import dataclass

import numpy as np

from densefit.backends.cpu.codegen.compiler import get_machine_code
from densefit.backends.cpu.codegen.ir import Variable, get_scalar_type
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.target import get_host_target

_ITERATION_COUNT = 2_000_000


@dataclass(frozen=True)
class _MultiplyAddKernel(Kernel):
    """Run `chain_count` independent chains of multiply-adds in registers."""

    ARGUMENTS = ("iteration_count", "values")

    chain_count: int

    def emit(self, code: Emitter) -> None:
        values, lane_count = code.as_floats(code.args.values), code.lane_count
        factor = values.load(lane_count)
        accumulators = [Variable((values + i).load(lane_count)) for i in range(self.chain_count)]
        with code.loop(code.args.iteration_count, 1, accumulators):
            for accumulator in accumulators:
                accumulator.value = accumulator.value * factor + factor
        for index, accumulator in enumerate(accumulators):
            values[index * lane_count] = accumulator.value


def measure_peak(dtype: str = "float32") -> float:
    """Return one core's floating-point operations per second, as the best of 30 short runs."""
    target = get_host_target()
    chain_count = target.register_count * 3 // 4
    lane_count = target.vector_bytes // np.dtype(dtype).itemsize
    kernel = _MultiplyAddKernel(get_scalar_type(np.dtype(dtype)), chain_count)
    machine_code, durations = get_machine_code(kernel, target), []
    for _ in range(30):
        values = np.full(chain_count * lane_count, 0.5, dtype)
        args = np.array([_ITERATION_COUNT, values.ctypes.data])
        start_time = time.perf_counter()
        machine_code.call(args.ctypes.data, None)
        durations.append(time.perf_counter() - start_time)
    return 2 * _ITERATION_COUNT * chain_count * lane_count / min(durations)
