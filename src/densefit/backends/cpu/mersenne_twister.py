"""A bit-exact replacement for `numpy.random.RandomState.shuffle`, several times faster.

That is a Fisher-Yates shuffle from the last element down, which draws each index from MT19937 by
masked rejection sampling. NumPy mispredicts a branch on many rejections; here they are branchless.
"""

from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.compiler import get_machine_code
from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.target import get_host_target

# The parameters n, m and a of MT19937 (Matsumoto and Nishimura, 1998).
STATE_WORD_COUNT, _MIDDLE_OFFSET, _TWIST_COEFFICIENTS = 624, 397, 0x9908B0DF
_LANE_COUNT = 16


def _twist_state(code: Emitter, state: Pointer, word_count: Value) -> None:
    """Replace `state` with the next `word_count` words of the recurrence."""
    sequence = code.alloca("i32", 2 * STATE_WORD_COUNT)
    with code.loop(word_count, _LANE_COUNT) as index:
        (sequence + index).store((state + index).load(_LANE_COUNT))
    with code.loop(word_count, _LANE_COUNT) as index:
        first, second, middle = (
            (sequence + index + offset).load(_LANE_COUNT) for offset in (0, 1, _MIDDLE_OFFSET)
        )
        concatenated = (first & 0x80000000) | (second & 0x7FFFFFFF)
        word = middle ^ (concatenated >> 1) ^ (-(concatenated & 1) & _TWIST_COEFFICIENTS)
        (sequence + index + STATE_WORD_COUNT).store(word)
        (state + index).store(word)


def _temper_word(word: Value) -> Value:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@dataclass(frozen=True)
class _MersenneShuffleKernel(Kernel):
    """Shuffle `order[: last_index + 1]`, for 0 < last_index < 2³², and advance `rng_state`."""

    ARGUMENTS = ("rng_state", "order", "last_index")

    def emit(self, code: Emitter) -> None:
        state, order = code.args.rng_state.as_pointer("i32"), code.args.order.as_pointer("i64")
        draws = code.alloca("i32", STATE_WORD_COUNT)
        swap_indices = code.alloca("i64", STATE_WORD_COUNT)
        row, position = Variable(code.args.last_index), Variable(state[STATE_WORD_COUNT].to("i64"))
        word_count = row.value.coerce(STATE_WORD_COUNT)
        # Each iteration consumes the draws that share one twisted state and one mask.
        with code.do_while([row, position]) as has_more_rows:
            with code.if_then(position.value >= STATE_WORD_COUNT, [position]):
                _twist_state(code, state, word_count)
                position.value = word_count.coerce(0)
            with code.loop(word_count, _LANE_COUNT) as index:
                (draws + index).store(_temper_word((state + index).load(_LANE_COUNT)))
            mask = start_row = row.value
            for shift in (1, 2, 4, 8, 16):
                mask |= mask >> shift
            with code.do_while([row, position]) as has_more_draws:
                candidate = draws[position.value].to("i64") & mask
                swap_indices[start_row - row.value] = candidate  # overwritten next if rejected
                row.value -= (row.value >= candidate).cast("zext", "i64")
                position.value += 1
                has_more_draws.value = (position.value < STATE_WORD_COUNT) & (
                    row.value > (mask >> 1)
                )
            with code.loop(start_row - row.value) as index:
                i, j = start_row - index, swap_indices[index]
                order[i], order[j] = order[j], order[i]
            has_more_rows.value = row.value > 0
        state[STATE_WORD_COUNT] = position.value.to("i32")


def shuffle_in_place(order: Array, rng_state: Array) -> None:
    """Shuffle `order` and advance `rng_state`. Neither changes if `order` has under two elements.

    Args:
        order: A contiguous int64 array with at most 2³² elements.
        rng_state: A contiguous uint32 array: the `STATE_WORD_COUNT` words of MT19937's state,
            followed by the position in them.
    """
    if len(order) > 1:
        args = np.array([rng_state.ctypes.data, order.ctypes.data, len(order) - 1], np.uint64)
        machine_code = get_machine_code(_MersenneShuffleKernel("float"), get_host_target())
        machine_code.call(args.ctypes.data, None)
