"""Programs: the stages of one step, compiled and encoded as the tables that drivers read."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.compiler import compile_kernels, get_machine_code
from densefit.backends.cpu.codegen.kernel import Kernel
from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.kernels.drivers import MainThreadDriver, SerialDriver, WorkerDriver

# The estimated cycles on one thread after which native code returns to Python: about 10 ms.
MAX_CALL_CYCLES = 30_000_000


@dataclass
class KernelCall:
    """One invocation of a kernel, with its estimated cost."""

    kernel: Kernel
    args: dict[str, int]  # omitted arguments are zero
    cycles: float
    tile_count: int = 0  # the tiles that can issue input prefetches


@dataclass
class Stage:
    """The work between two barriers: one independent call list for each thread."""

    call_lists: list[list[KernelCall]]
    is_row_local: bool = False  # each thread only accesses its own rows of the block

    @property
    def cycles(self) -> float:
        return max(sum(call.cycles for call in calls) for calls in self.call_lists)


@dataclass
class StageList:
    """Stages in execution order. Calls that need no barrier are merged into the last stage."""

    thread_count: int
    stages: list[Stage] = field(default_factory=list)

    def add(self, call_lists: list[list[KernelCall]], is_row_local: bool = False) -> None:
        stages = self.stages
        if stages and (self.thread_count == 1 or (is_row_local and stages[-1].is_row_local)):
            for calls, new_calls in zip(stages[-1].call_lists, call_lists, strict=True):
                calls.extend(new_calls)
        else:
            stages.append(Stage([list(calls) for calls in call_lists], is_row_local))


def _split_long_stage(stage: Stage) -> list[Stage]:
    """Split `stage` between calls into stages of about `MAX_CALL_CYCLES` or less."""
    parts: list[Stage] = []
    for thread, calls in enumerate(stage.call_lists):
        elapsed_cycles = 0.0
        for call in calls:
            index = int(elapsed_cycles // MAX_CALL_CYCLES)
            parts += [Stage([[] for _ in stage.call_lists]) for _ in range(len(parts), index + 1)]
            parts[index].call_lists[thread].append(call)
            elapsed_cycles += call.cycles
    return [part for part in parts if any(part.call_lists)]


class ProgramShape(NamedTuple):
    """A step processes `batch_size` rows, in blocks of `block_size`, on `thread_count` threads.

    A block's rows are split into `shard_count` shards. The gradient is summed within each shard,
    and then across shards.
    """

    batch_size: int
    block_size: int
    thread_count: int
    shard_count: int = 1
    has_gradient: bool = True


class Program:
    """One step: `block_stages` for each block of the batch, then `update_stages` once.

    It keeps alive the machine code and every buffer that its calls point to.
    """

    def __init__(
        self,
        shape: ProgramShape,
        block_stages: list[Stage],
        update_stages: list[Stage],
        target: Target,
        buffers: list[Array],
        input_dtype: np.dtype[Any],
    ) -> None:
        self.shape, self.input_dtype = shape, input_dtype
        stages = block_stages + update_stages
        self._compile_calls([call for stage in stages for call in chain(*stage.call_lists)], target)
        self._buffers: list[object] = list(buffers)
        block_offsets = np.arange(0, shape.batch_size, shape.block_size)
        block_count = len(block_offsets)
        block_stages = [part for stage in block_stages for part in _split_long_stage(stage)]
        block_cycles = [stage.cycles for stage in block_stages]
        update_cycles = [stage.cycles for stage in update_stages]
        self.cycles = block_count * sum(block_cycles) + sum(update_cycles)

        is_short = self.cycles < MAX_CALL_CYCLES
        if shape.thread_count == block_count == len(update_stages) == 1 and is_short:
            # The step needs neither a barrier nor a cancellation point, so merge its stages.
            calls = [call for stage in block_stages + update_stages for call in stage.call_lists[0]]
            block_stages, block_cycles, update_stages = [], [], [Stage([calls])]
        addresses = np.array([self._encode_stage(stage) for stage in block_stages], np.int64)
        block_table = np.stack(
            [block_offsets.repeat(len(addresses)), np.tile(addresses, block_count)], axis=1
        )
        update_entries = [(0, self._encode_stage(stage)) for stage in update_stages]
        update_table = np.array(update_entries, np.int64).reshape(-1, 2)
        self.stage_table = np.concatenate([block_table, update_table])

        # The stage indices before which a long step can be cancelled, with no parameter changed.
        call_indices = np.cumsum(np.tile(block_cycles, block_count)) // MAX_CALL_CYCLES
        self.cancellation_points: list[int] = (np.flatnonzero(np.diff(call_indices)) + 1).tolist()
        if not is_short and update_stages:
            self.cancellation_points.append(len(block_table))

    def _compile_calls(self, calls: list[KernelCall], target: Target) -> None:
        self._machine_codes = {call.kernel: get_machine_code(call.kernel, target) for call in calls}
        driver_types = (
            (SerialDriver, MainThreadDriver, WorkerDriver)
            if self.shape.thread_count > 1
            else (SerialDriver,) * 3
        )
        scalar_type = calls[0].kernel.scalar_type
        drivers = [get_machine_code(driver(scalar_type), target) for driver in driver_types]
        # A parallel program's serial driver is seldom used, so it is compiled on demand.
        compile_kernels([*drivers[1:], *self._machine_codes.values()])
        self.serial_driver, self.main_thread_driver, self.worker_driver = drivers

    def _encode_stage(self, stage: Stage) -> int:
        return self._store_words([self._encode_calls(calls) for calls in stage.call_lists])

    def _encode_calls(self, calls: list[KernelCall]) -> int:
        words: list[int] = []
        for call in calls:
            names = call.kernel.ARGUMENTS
            assert call.args.keys() <= set(names)
            args_address = self._store_words([call.args.get(name, 0) for name in names])
            words += self._machine_codes[call.kernel].address, args_address
        return self._store_words([*words, 0])

    def _store_words(self, words: list[int]) -> int:
        """Copy `words` to an int64 array that the program owns, and return its address."""
        array = np.array(words, np.int64)
        self._buffers.append(array)
        return array.ctypes.data
