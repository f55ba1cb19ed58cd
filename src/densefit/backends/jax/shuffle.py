"""The CPU back end's row orders, computed in parallel on the device.

Its shuffle is sequential: for each i in turn, `order[i] = order[j]` and `order[j] = i`, where
j = target[i] ≤ i is a hash of i. So position p ends with the last i whose target is p or, if there
is none, with the value that step p moved there. That value is the previous i with the same target
or, if there is none, the value that step j moved, which pointer jumping resolves.
"""

import jax
import jax.numpy as jnp
import numpy as np

from densefit.ops.formula import Term
from densefit.ops.shuffle import compute_epoch_key, draw_bits


def compute_epoch_order(row_count: Term, seed: Term, epoch: Term, length: int) -> Term:
    """Return `length` indices: a permutation of the first `row_count`, and then the rest."""
    indices = jnp.arange(length, dtype=np.int32)
    wide = indices.astype(np.uint64)
    key = compute_epoch_key(seed.astype(np.uint64), epoch.astype(np.uint64))
    bits, bound = draw_bits(key, wide), wide + 1
    # The high word of the 128-bit product, for a bound below 2³².
    high_words = ((bits >> 32) * bound + (((bits & 0xFFFFFFFF) * bound) >> 32)) >> 32
    targets = jnp.where(indices < row_count, high_words.astype(np.int32), indices)

    sorted_targets, by_target = jax.lax.sort_key_val(targets, indices)
    repeats_target = (sorted_targets == jnp.roll(sorted_targets, 1)) & (indices > 0)
    sorted_previous = jnp.where(repeats_target, jnp.roll(by_target, 1), by_target)
    previous = indices.at[by_target].set(sorted_previous)  # an index without one maps to itself
    last = jnp.full(length, -1, np.int32).at[targets].max(indices)

    sources = jnp.where(previous == indices, targets, indices)
    sources = jax.lax.fori_loop(0, (length - 1).bit_length(), lambda _, s: s[s], sources)
    return jnp.where(last >= 0, last, previous[sources])
