"""Counter-based dropout: masks are identical across thread counts, backends and resumed runs.

Every argument is a uint32: a scalar, an array or an LLVM IR vector.
"""

import numpy as np

from densefit.ops.formula import Term

# A unit is dropped if its random integer is less than rate × DRAW_RANGE.
DRAW_RANGE = 2**24


def _mix_bits(bits: Term) -> Term:
    """Apply MurmurHash3's finalizer without its last shift, since only the high bits are used."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def compute_layer_key(seed: Term, step: Term, layer: Term) -> Term:
    """Return the random key of one layer's mask at one training step."""
    return _mix_bits(_mix_bits(_mix_bits(seed) + step) + layer)


def draw_integer(key: Term, unit_index: Term) -> Term:
    """Return an integer in [0, DRAW_RANGE). `unit_index` is row × width + column in the batch."""
    return _mix_bits((unit_index * np.uint32(0x9E3779B1)) ^ key) >> 8
