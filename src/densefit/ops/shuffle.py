"""The random bits behind each epoch's row order, as a pure function of the seed and the epoch.

Every argument is an unsigned 64-bit integer, or an array or emitted value of them.
"""

import numpy as np

from densefit.ops.formula import Term

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ


def _mix_bits(state: Term) -> Term:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def compute_epoch_key(seed: Term, epoch: Term) -> Term:
    return _mix_bits(_mix_bits(seed) + epoch)


def draw_bits(key: Term, index: Term) -> Term:
    return _mix_bits(key + index * GOLDEN_RATIO)
