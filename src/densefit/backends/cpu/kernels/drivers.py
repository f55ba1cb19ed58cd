"""Drivers: the native loops that run a job's stages on one or more threads.

A step is an array of stages. A stage is (block offset, address of one call list for each thread),
and a call list is a zero-terminated array of (kernel, args) pairs. Stage indices continue across
steps, and a job runs the stages in [begin_stage, end_stage).

A task is one call list of one stage. Threads synchronize through two counters for each task index,
each on its own cache lines. A task may start once every task of the previous stage is `done`, and
is run by the thread that increments its `claimed` counter. The main thread steals unclaimed tasks,
so a worker that is late, sleeping or preempted does not delay the others.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from densefit.backends.cpu.codegen.abi import FRAME_FIELDS, JOB_FIELDS, StructView
from densefit.backends.cpu.codegen.ir import I32, I64, Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.interface import HYPERPARAMETER_COUNT

_COUNTER_STRIDE = 16  # words
# The first words of the counter array. Counters hold sequence numbers, which keep increasing
# across jobs: sequence number = stage index + counters[SEQUENCE_OFFSET].
RELEASED, SEQUENCE_OFFSET, SHUTDOWN = range(3)
# Thresholds on the number of consecutive polls: steal the task, yield the core, sleep.
_STEAL_AFTER_POLLS, _YIELD_AFTER_POLLS, _SLEEP_AFTER_POLLS = 24, 200, 4000
_SLEEP_MICROSECONDS, _WINDOWS_SLEEP_MILLISECONDS = 100, 1
_FLUSH_DENORMALS_X86, _FLUSH_DENORMALS_ARM = 0x8040, 1 << 24


def count_sync_words(thread_count: int) -> int:
    """Return the length of the i64 array at `job.sync_counters`."""
    return (1 + 2 * thread_count) * _COUNTER_STRIDE


@contextmanager
def _flush_denormals(code: Emitter) -> Iterator[None]:
    """Enable flush-to-zero in the block. Adam's moments decay into denormals, which are slow."""
    if code.target.is_x86:
        mxcsr = code.alloca("i32", 1)
        code.call_void("llvm.x86.sse.stmxcsr", mxcsr.address)
        saved_mode = mxcsr.load()
        mxcsr.store(saved_mode | _FLUSH_DENORMALS_X86)
        code.call_void("llvm.x86.sse.ldmxcsr", mxcsr.address)
        yield
        mxcsr.store(saved_mode)
        code.call_void("llvm.x86.sse.ldmxcsr", mxcsr.address)
    else:
        saved_mode = code.call(I64, "llvm.aarch64.get.fpcr")
        code.call_void("llvm.aarch64.set.fpcr", saved_mode | _FLUSH_DENORMALS_ARM)
        yield
        code.call_void("llvm.aarch64.set.fpcr", saved_mode)


def _run_task(code: Emitter, stage_index: Value, task_index: Value) -> None:
    """Build the frame for the stage's block, and call each kernel of the task's call list."""
    job = code.args
    step = stage_index // job.stage_count
    stage = job.stages.as_pointer("i64") + 2 * (stage_index - step * job.stage_count)
    block_offset, batch_start = stage[0], step * job.batch_size
    batch_row_count = (job.sample_count - batch_start).minimum(job.batch_size)
    block_row_count = (batch_row_count - block_offset).minimum(job.block_size)
    with code.if_then(block_row_count > 0):
        hyperparameters = code.alloca(code.scalar_type, HYPERPARAMETER_COUNT)
        frame = code.alloca("i64", len(FRAME_FIELDS))
        column = code.as_floats(job.hyperparameters) + step * job.hyperparameter_column_stride
        row_stride = job.hyperparameter_row_stride
        for index in range(HYPERPARAMETER_COUNT):
            hyperparameters[index] = column[row_stride * index]
        StructView(frame, FRAME_FIELDS).store(
            job=code.parameters[0].address,
            block_row_count=block_row_count,
            block_offset=block_offset,
            batch_row_count=batch_row_count,
            sample_indices=job.sample_indices + (batch_start + block_offset) * 8,
            remaining_sample_count=job.sample_count - batch_start - block_offset,
            hyperparameters=hyperparameters.address,
            step=job.first_step + step,
        )
        calls = stage[1].as_pointer("i64")[task_index].as_pointer("i64")
        cursor = Variable(stage_index.coerce(0))
        with code.if_then(calls[0] > 0), code.do_while([cursor]) as has_next_call:
            kernel, args = (calls[cursor.value + i].as_pointer("i64").address for i in range(2))
            code.call_void(kernel, args, frame.address)
            cursor.value += 2
            has_next_call.value = calls[cursor.value] > 0


class _SyncCounters:
    def __init__(self, code: Emitter) -> None:
        self.code, self.words = code, code.args.sync_counters.as_pointer("i64")

    def get_done_counter(self, task_index: Value) -> Pointer:
        return self.words + (2 * task_index + 1) * _COUNTER_STRIDE

    def try_run_task(self, sequence_number: Value, task_index: Value, has_run: Variable) -> None:
        """If the task is unclaimed, claim it, run it and set `has_run`."""
        code, claimed = self.code, self.get_done_counter(task_index) + _COUNTER_STRIDE
        with code.if_then(claimed.load_acquire().equals(sequence_number), [has_run]):
            is_owner = claimed.compare_exchange(sequence_number, sequence_number + 1)
            with code.if_then(is_owner, [has_run]):
                _run_task(code, sequence_number - self.words[SEQUENCE_OFFSET], task_index)
                self.get_done_counter(task_index).store_release(sequence_number + 1)
                has_run.value = sequence_number.coerce(1)

    def back_off(self, poll_count: Value) -> None:
        """Emit a spin-wait hint and, after many polls, yield the core."""
        code = self.code
        if code.target.is_x86:
            code.call_void("llvm.x86.sse2.pause")
        else:
            code.call_void("llvm.aarch64.hint", code.constant(I32, 1))
        with code.if_then(poll_count > _YIELD_AFTER_POLLS):
            code.call_void(code.args.yield_core.as_pointer("i8").address)


@dataclass(frozen=True)
class SerialDriver(Kernel):
    """Run every task on the calling thread."""

    ARGUMENTS = JOB_FIELDS

    def emit(self, code: Emitter) -> None:
        begin_stage = code.args.begin_stage
        with _flush_denormals(code), code.loop(code.args.end_stage - begin_stage) as index:
            with code.loop_nonempty(code.args.thread_count) as task_index:
                _run_task(code, begin_stage + index, task_index)


@dataclass(frozen=True)
class MainThreadDriver(Kernel):
    """Release the job's stages to the workers, run task 0, and wait for or steal the others."""

    ARGUMENTS = JOB_FIELDS

    def emit(self, code: Emitter) -> None:
        job, counters = code.args, _SyncCounters(code)
        first, stage_count = counters.words[RELEASED], job.end_stage - job.begin_stage
        counters.words[SEQUENCE_OFFSET] = first - job.begin_stage
        (counters.words + RELEASED).store_release(first + stage_count)
        has_stolen = Variable(first.coerce(0))
        with _flush_denormals(code), code.loop(stage_count, 1, [has_stolen]) as index:
            with code.loop(job.thread_count, 1, [has_stolen]) as task_index:
                # Reading `claimed` contends with the worker for its cache line, so delay the
                # attempt unless the task is expected to be unclaimed.
                expects_worker = (task_index > 0) & has_stolen.value.equals(0)
                steal_after = first.coerce(_STEAL_AFTER_POLLS).where(expects_worker, 0)
                poll_count, has_run = Variable(first.coerce(0)), Variable(first.coerce(0))
                with code.do_while([poll_count, has_run]) as is_pending:
                    with code.if_then(poll_count.value.equals(steal_after), [has_run]):
                        counters.try_run_task(first + index, task_index, has_run)
                    done_count = counters.get_done_counter(task_index).load_acquire()
                    is_pending.value = done_count < first + index + 1
                    with code.if_then(is_pending.value):
                        counters.back_off(poll_count.value)
                    poll_count.value += 1
                has_stolen.value = has_run.value.where(task_index > 0, has_stolen.value)


@dataclass(frozen=True)
class WorkerDriver(Kernel):
    """Run one task of each stage until shutdown. The `frame` parameter holds the task index."""

    ARGUMENTS = JOB_FIELDS

    def emit(self, code: Emitter) -> None:
        job, counters = code.args, _SyncCounters(code)
        task_index = code.parameters[1].address.cast("ptrtoint", "i64")
        poll_count = Variable(task_index.coerce(0))
        with _flush_denormals(code), code.do_while([poll_count]) as is_running:
            sequence_number = counters.get_done_counter(task_index).load_acquire()
            is_ready = Variable(sequence_number < (counters.words + RELEASED).load_acquire())
            with code.loop(job.thread_count, 1, [is_ready]) as other:
                is_ready.value &= counters.get_done_counter(other).load_acquire() >= sequence_number
            has_run = Variable(task_index.coerce(0))
            with code.if_then(is_ready.value, [has_run]):
                counters.try_run_task(sequence_number, task_index, has_run)
            poll_count.value = (poll_count.value + 1).where(has_run.value.equals(0), 0)
            with code.if_then(poll_count.value > 0):
                counters.back_off(poll_count.value)
            is_idle, exits_when_idle = (
                poll_count.value > _SLEEP_AFTER_POLLS,
                job.exits_when_idle > 0,
            )
            with code.if_then(is_idle & (exits_when_idle ^ 1)):
                is_windows = code.target.is_windows
                duration = _WINDOWS_SLEEP_MILLISECONDS if is_windows else _SLEEP_MICROSECONDS
                code.call_void(job.sleep.as_pointer("i8").address, code.constant(I32, duration))
            is_running.value = (counters.words + SHUTDOWN).load_acquire().equals(0)
            is_running.value &= (is_idle & exits_when_idle) ^ 1


@dataclass(frozen=True)
class MultiEpochDriver(Kernel):
    """Call `driver` on a one-epoch job `epoch_count` times, advancing the job after each epoch.

    Each epoch's `loss_sums` are copied to the next row of `out`, and reset to zero.
    """

    ARGUMENTS = (
        *("job", "driver", "epoch_count", "steps_per_epoch"),
        *("loss_sums", "loss_sum_count", "out"),
    )

    def emit(self, code: Emitter) -> None:
        args, job = code.args, StructView(code.args.job.as_pointer("i64"), JOB_FIELDS)
        loss_sums = args.loss_sums.as_pointer("double")
        job_address, itemsize = args.job.as_pointer("i64").address, code.vector_type.bits // 8
        with code.loop(args.epoch_count) as epoch:
            code.call_void(args.driver.as_pointer("i8").address, job_address, job_address)
            job.store(
                sample_indices=job.sample_indices + job.sample_count * 8,
                hyperparameters=job.hyperparameters + args.steps_per_epoch * itemsize,
                first_step=job.first_step + args.steps_per_epoch,
            )
            out = args.out.as_pointer("double") + epoch * args.loss_sum_count
            with code.loop(args.loss_sum_count) as index:
                out[index] = loss_sum = loss_sums[index]
                loss_sums[index] = loss_sum.coerce(0)
