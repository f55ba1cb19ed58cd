"""The epoch permutations: their distribution, and their equality on the CPU and on JAX."""

import numpy as np
import pytest

from densefit.backends.cpu.shuffle import get_epoch_order


def test_epoch_orders_are_uniform_permutations():
    orders = np.array([get_epoch_order(5, 7, epoch) for epoch in range(12_000)])
    assert (np.sort(orders) == np.arange(5)).all()
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 120
    assert ((counts - 100) ** 2 / 100).sum() < 170  # chi-squared, 119 degrees of freedom


@pytest.mark.jax
@pytest.mark.parametrize("length", [1, 2, 17, 70_001])
def test_jax_order_equals_cpu_order_and_keeps_padding_last(length):
    import jax

    from densefit.backends.jax.shuffle import compute_epoch_order

    compute_order = jax.jit(compute_epoch_order, static_argnums=3)
    for row_count in {1, -(-length // 2), length}:
        for seed, epoch in [(0, 0), (3, 1), (2**32 - 1, 2**40)]:
            with jax.enable_x64(True):
                order = compute_order(np.int32(row_count), np.uint32(seed), np.int64(epoch), length)
            expected = np.r_[get_epoch_order(row_count, seed, epoch), row_count:length]
            np.testing.assert_array_equal(order, expected)
