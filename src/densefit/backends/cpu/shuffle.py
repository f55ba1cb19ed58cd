"""Each epoch's row permutation, as a pure function of the seed and the epoch.

It is a native kernel because NumPy's shuffle takes about a tenth of a small network's epoch.
"""

from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.compiler import get_machine_code
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.target import get_host_target
from densefit.ops.shuffle import compute_epoch_key, draw_bits


@dataclass(frozen=True)
class _PermutationKernel(Kernel):
    """The inside-out Fisher-Yates shuffle, which does not need `out` to be initialized."""

    ARGUMENTS = ("out", "row_count", "seed", "first_epoch", "epoch_count")

    def emit(self, code: Emitter) -> None:
        args = code.args
        with code.loop(args.epoch_count) as epoch:
            out = args.out.as_pointer("i64") + epoch * args.row_count
            epoch_key = compute_epoch_key(args.seed, args.first_epoch + epoch)
            with code.loop(args.row_count) as row:
                random_bits = draw_bits(epoch_key, row).cast("zext", "i128")
                swap_index = ((random_bits * (row + 1).cast("zext", "i128")) >> 64).to("i64")
                out[row] = out[swap_index]
                out[swap_index] = row


def get_epoch_orders(row_count: int, seed: int, first_epoch: int, epoch_count: int) -> Array:
    """Return the permutations of consecutive epochs, with shape (epoch_count, row_count)."""
    orders = np.empty((epoch_count, row_count), np.int64)
    args = np.array([orders.ctypes.data, row_count, seed, first_epoch, epoch_count], np.uint64)
    machine_code = get_machine_code(_PermutationKernel("float"), get_host_target())
    machine_code.call(args.ctypes.data, None)
    return orders


def get_epoch_order(row_count: int, seed: int, epoch: int) -> Array:
    """Return one epoch's permutation of range(row_count)."""
    return get_epoch_orders(row_count, seed, epoch, 1).reshape(row_count)
