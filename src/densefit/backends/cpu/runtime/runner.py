"""Program execution. The caller's arrays are validated here before native code gets them."""

import ctypes
import math
import sys
import threading
from time import perf_counter

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.abi import JOB_FIELDS
from densefit.backends.cpu.codegen.compiler import MachineCode, get_machine_code
from densefit.backends.cpu.codegen.ir import get_scalar_type
from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.kernels.drivers import (
    RELEASED,
    SHUTDOWN,
    MultiEpochDriver,
    count_sync_words,
)
from densefit.backends.cpu.runtime.program import MAX_CALL_CYCLES, Program
from densefit.backends.cpu.runtime.thread_tuner import ThreadCountTuner
from densefit.backends.interface import (
    HYPERPARAMETER_COUNT,
    Dataset,
    Inputs,
    ShouldStop,
    SparseMatrix,
    Steps,
)
from densefit.backends.storage import allocate_aligned
from densefit.nn.architecture import Architecture

if sys.platform == "win32":
    _YIELD_CORE, _SLEEP = ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep
else:
    _YIELD_CORE, _SLEEP = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).usleep
_INT64 = np.dtype(np.int64)
_MAX_ROWS_PER_CALL = 1 << 16
_PROBE_CYCLES = 1_000_000  # the length of one `ThreadCountTuner` probe


class _JobStruct(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in JOB_FIELDS)


def _get_checked_address(array: Array, dtype: object, shape: tuple[int, ...]) -> int:
    """Return the address of `array`, after checking the memory layout that kernels assume."""
    flags = array.flags
    if array.dtype != dtype or array.shape != shape or not (flags.c_contiguous and flags.aligned):
        raise ValueError(
            f"the CPU backend needs a contiguous {dtype} array of shape {shape}; "
            f"got {array.dtype} of shape {array.shape} with strides {array.strides}"
        )
    if flags.writeable and array.size:  # three times faster than `array.ctypes.data`
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def _check_indices(name: str, indices: Array, limit: int) -> None:
    # Reinterpreted as unsigned, a negative index exceeds any limit.
    unsigned = indices.view(np.uint64 if indices.itemsize == 8 else np.uint32)
    if indices.size and unsigned[unsigned.argmax()] >= limit:
        raise ValueError(f"{name} must be in [0, {limit}); got {indices.min()} to {indices.max()}")


class ProgramRunner:
    """Runs a program through one job struct. Not thread-safe.

    As a context manager, it runs the program's worker threads for the duration of the block.
    """

    def __init__(self, architecture: Architecture, program: Program, target: Target) -> None:
        self.architecture, self.program, self._target = architecture, program, target
        shape = program.shape
        self._scalar_type = get_scalar_type(architecture.dtype)
        self._default_hyperparameters = np.ones(HYPERPARAMETER_COUNT, architecture.dtype)
        self._sync_counters = allocate_aligned(count_sync_words(shape.thread_count), _INT64)
        self._job = _JobStruct(
            stages=program.stage_table.ctypes.data,
            stage_count=len(program.stage_table),
            batch_size=shape.batch_size,
            block_size=shape.block_size,
            thread_count=shape.thread_count,
            sync_counters=self._sync_counters.ctypes.data,
            yield_core=ctypes.cast(_YIELD_CORE, ctypes.c_void_p).value,
            sleep=ctypes.cast(_SLEEP, ctypes.c_void_p).value,
            hyperparameters=self._default_hyperparameters.ctypes.data,
            hyperparameter_row_stride=1,
        )
        self._job_address = ctypes.addressof(self._job)
        self._dataset_size = 0
        self._workers: list[threading.Thread] = []
        self._bound_rows, self._row_indices = range(0), np.arange(0)  # of `run_all_rows`
        self._end_time = -math.inf  # of the latest `run_all_rows`; infinite while it runs
        max_step_count = max(1, _MAX_ROWS_PER_CALL // shape.batch_size)
        self.steps_per_call = max(1, min(max_step_count, int(MAX_CALL_CYCLES // program.cycles)))
        probe_step_count = int(_PROBE_CYCLES // program.cycles)
        is_tunable = shape.thread_count > 1 and probe_step_count > 2
        self._tuner = ThreadCountTuner(probe_step_count) if is_tunable else None

    def bind_inputs(self, inputs: Inputs) -> None:
        """Point the job at `inputs`. The caller must keep them alive while the job runs."""
        job, dtype, width = self._job, self.program.input_dtype, self.architecture.sizes[0]
        self._dataset_size = row_count = len(inputs)
        if not isinstance(inputs, SparseMatrix):
            job.inputs = _get_checked_address(inputs, dtype, (row_count, width))
            return
        non_zero_count, index_dtype = inputs.data.size, inputs.indices.dtype
        if index_dtype not in (np.int32, np.int64):
            raise ValueError(f"sparse indices must be int32 or int64; got {index_dtype}")
        job.inputs = _get_checked_address(inputs.data, dtype, (non_zero_count,))
        job.sparse_indices = _get_checked_address(inputs.indices, index_dtype, (non_zero_count,))
        job.sparse_indptr = _get_checked_address(inputs.indptr, index_dtype, (row_count + 1,))
        _check_indices("sparse column indices", inputs.indices, width)
        _check_indices("sparse row offsets", inputs.indptr, non_zero_count + 1)

    def bind_dataset(self, dataset: Dataset) -> None:
        """Point the job at the inputs, targets and sample weights of `dataset`."""
        self.bind_inputs(dataset.inputs)
        job, dtype, row_count = self._job, self.architecture.dtype, len(dataset)
        if dataset.targets.ndim == 1:  # labels are only compared, so they need no bounds check
            job.targets = _get_checked_address(dataset.targets, np.int32, (row_count,))
        else:
            shape = (row_count, self.architecture.sizes[-1])
            job.targets = _get_checked_address(dataset.targets, dtype, shape)
        if dataset.weights is not None:
            job.sample_weights = _get_checked_address(dataset.weights, dtype, (row_count,))

    def allocate_outputs(self, member_shape: tuple[int, ...]) -> Array:
        """Point the job at a new output array for the bound inputs, and reset `is_finite`."""
        row_count, width = self._dataset_size, self.architecture.sizes[-1]
        shape = (*member_shape, row_count, width)
        outputs = np.empty(shape, self.architecture.dtype)
        self._job.outputs = _get_checked_address(outputs, outputs.dtype, shape)
        self._job.output_member_stride, self._job.has_non_finite = row_count * width, 0
        return outputs

    @property
    def is_finite(self) -> bool:
        """Whether all unchecked inputs and all outputs since `allocate_outputs` were finite."""
        return not self._job.has_non_finite

    def start_workers(self, max_idle_seconds: float | None = None) -> None:
        """Start the workers, which exit on `stop_workers` or after `max_idle_seconds`."""
        # A fork can leave released stages that no thread will finish. Reset `RELEASED` first,
        # because an earlier worker may still be running if KeyboardInterrupt aborted its join.
        self._sync_counters[RELEASED], self._workers = 0, []
        self._sync_counters.fill(0)
        self._job.exits_when_idle = max_idle_seconds is not None
        try:
            for task_index in range(1, self.program.shape.thread_count):
                args = task_index, max_idle_seconds or math.inf
                worker = threading.Thread(target=self._run_worker, args=args, daemon=True)
                worker.start()
                self._workers.append(worker)
        except BaseException:
            self.stop_workers()
            raise

    def _run_worker(self, task_index: int, max_idle_seconds: float) -> None:
        # This frame's `self` keeps alive everything that the job points to.
        while True:
            self.program.worker_driver.call(self._job_address, task_index)
            if self._sync_counters[SHUTDOWN] or not self.is_active(max_idle_seconds):
                return

    def stop_workers(self) -> None:
        self._sync_counters[SHUTDOWN] = 1
        for worker in self._workers:
            worker.join()

    def __enter__(self) -> None:
        """Start the workers. None outlives the block, so forking is safe."""
        self.start_workers()

    def __exit__(self, *exc_info: object) -> None:
        self.stop_workers()

    @property
    def has_workers(self) -> bool:
        return bool(self._workers) and self._workers[0].is_alive()

    def is_active(self, max_idle_seconds: float) -> bool:
        """Return whether `run_all_rows` is running, or ended at most `max_idle_seconds` ago."""
        return perf_counter() - self._end_time <= max_idle_seconds

    def run_all_rows(self, should_stop: ShouldStop) -> bool:
        """Process every bound row once, in order, with any workers. Return False if cancelled."""
        rows_per_call = self.steps_per_call * self._job.batch_size
        try:
            self._end_time = math.inf
            for start in range(0, self._dataset_size, rows_per_call):
                self._bind_rows(range(start, min(self._dataset_size, start + rows_per_call)))
                if (start and should_stop()) or not self._run_job(should_stop):
                    return False
            return True
        finally:
            self._end_time = perf_counter()

    def _bind_rows(self, rows: range) -> None:
        if rows != self._bound_rows:
            self._bound_rows, indices = range(0), np.arange(rows.start, rows.stop)
            self._job.sample_indices = _get_checked_address(indices, _INT64, indices.shape)
            self._job.sample_count = len(rows)
            self._bound_rows, self._row_indices = rows, indices

    def prepare_single_step(self, sample_indices: Array) -> ctypes.Structure:
        """Hand over the job, set up for one step of `program.serial_driver`.

        Before each call, the caller sets `sample_count` to select a prefix of `sample_indices`.
        """
        job = self._job
        _check_indices("row indices", sample_indices, self._dataset_size)
        job.sample_indices = _get_checked_address(sample_indices, _INT64, sample_indices.shape)
        job.end_stage = job.stage_count
        return job

    def run_steps(self, steps: Steps, should_stop: ShouldStop) -> bool:
        """Run `steps`. Return False if a long step was cancelled before it changed a parameter."""
        self._bind_steps(steps, (len(steps.row_indices),))
        return self._run_job(should_stop)

    def run_epochs(self, steps: Steps, loss_sums: Array) -> Array:
        """Run each row of `steps.row_indices` as an epoch, and return a row of `loss_sums` each.

        `loss_sums` is reset after each epoch.
        """
        epoch_count, row_count = steps.row_indices.shape
        steps_per_epoch = self._bind_steps(steps, (epoch_count, row_count)) // epoch_count
        job, program, sum_count = self._job, self.program, len(loss_sums)
        job.begin_stage, job.end_stage = 0, steps_per_epoch * job.stage_count
        epoch_sums = np.empty((epoch_count, sum_count))
        epoch_driver = get_machine_code(MultiEpochDriver(self._scalar_type), self._target)
        sums_address, next_epoch = _get_checked_address(loss_sums, np.float64, (sum_count,)), 0

        def run_next_epochs(count: int, is_parallel: bool) -> None:
            nonlocal next_epoch
            driver = program.main_thread_driver if is_parallel else program.serial_driver
            out = epoch_sums[next_epoch : next_epoch + count]
            args = (
                self._job_address,
                driver.address,
                count,
                steps_per_epoch,
                sums_address,
                sum_count,
                _get_checked_address(out, np.float64, (count, sum_count)),
            )
            epoch_driver.call((ctypes.c_int64 * len(args))(*args), None)
            next_epoch += count

        if self._tuner is None:
            run_next_epochs(epoch_count, True)
        else:
            self._tuner.run(epoch_count, steps_per_epoch, run_next_epochs)
        return epoch_sums

    def _bind_steps(self, steps: Steps, shape: tuple[int, ...]) -> int:
        """Point the job at `steps`, whose indices must have `shape`, and return the step count."""
        job = self._job
        step_count: int = math.prod(shape[:-1]) * -(-shape[-1] // job.batch_size)
        if step_count > self.steps_per_call:
            raise ValueError(f"a call runs at most {self.steps_per_call} steps; got {step_count}")
        job.sample_indices = _get_checked_address(steps.row_indices, _INT64, shape)
        job.sample_count, self._bound_rows = shape[-1], range(0)
        _check_indices("row indices", steps.row_indices.reshape(-1), self._dataset_size)
        job.hyperparameters = _get_checked_address(
            steps.hyperparameters, self.architecture.dtype, (HYPERPARAMETER_COUNT, step_count)
        )
        job.hyperparameter_row_stride, job.hyperparameter_column_stride = step_count, 1
        job.first_step, job.seed = steps.first_step, steps.seed
        return step_count

    def _run_job(self, should_stop: ShouldStop) -> bool:
        job, program = self._job, self.program
        job.end_stage, step_count = 0, -(-job.sample_count // job.batch_size)
        if self._tuner is not None:
            self._tuner.run(step_count, 1, self._run_next_steps)
            return True
        for stage_index in program.cancellation_points:
            self._run_until_stage(stage_index, program.main_thread_driver)
            if should_stop():
                return False
        self._run_until_stage(step_count * job.stage_count, program.main_thread_driver)
        return True

    def _run_next_steps(self, step_count: int, is_parallel: bool) -> None:
        driver = self.program.main_thread_driver if is_parallel else self.program.serial_driver
        self._run_until_stage(self._job.end_stage + step_count * self._job.stage_count, driver)

    def _run_until_stage(self, stage_index: int, driver: MachineCode) -> None:
        self._job.begin_stage, self._job.end_stage = self._job.end_stage, stage_index
        driver.call(self._job_address, None)
