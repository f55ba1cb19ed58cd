"""Low-latency prediction of at most one block on one thread, with minimal Python overhead."""

import ctypes
from collections.abc import Callable

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.runtime.runner import ProgramRunner

type PredictFunction = Callable[[Array], Array | None]


class SmallBatchPredictor:
    """A runner with fixed buffers. Copying a few rows is faster than looking up two addresses."""

    def __init__(self, runner: ProgramRunner, member_shape: tuple[int, ...]) -> None:
        program, self._runner = runner.program, runner
        block_size, input_width = program.shape.block_size, runner.architecture.sizes[0]
        self._sample_indices = np.arange(block_size)
        self._inputs = np.zeros((block_size, input_width), program.input_dtype)
        runner.bind_inputs(self._inputs)
        self._outputs = runner.allocate_outputs(member_shape)
        self._job = runner.prepare_single_step(self._sample_indices)

    def build_function(self, input_shape: tuple[int, ...]) -> PredictFunction:
        """Specialize for `input_shape`. The function returns None on any non-finite value."""
        is_single_row = len(input_shape) == 1
        rows, row_count = (0, 1) if is_single_row else (slice(input_shape[0]), input_shape[0])
        input_buffer, output_buffer = self._inputs[rows], self._outputs[..., rows, :]
        job_pointer = ctypes.byref(self._job)
        # Without argument types, ctypes skips its per-call type checks.
        run_driver = ctypes.CFUNCTYPE(None)(self._runner.program.serial_driver.address)

        def predict(inputs: Array) -> Array | None:
            job = self._job  # capturing `self` keeps alive everything that the job points to
            input_buffer[...], job.sample_count = inputs, row_count
            run_driver(job_pointer)
            if job.has_non_finite:
                job.has_non_finite = 0
                return None
            outputs: Array = output_buffer.copy()
            return outputs

        return predict
