"""scikit-learn's row orders, bit for bit: each epoch shuffles the previous order."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.mersenne_twister import STATE_WORD_COUNT, shuffle_in_place


def get_rng_state(random: np.random.RandomState) -> Array:
    """Return the generator's key, followed by its position in the key."""
    state = random.get_state(legacy=False)["state"]
    return np.append(state["key"], np.uint32(state["pos"]))


def set_rng_state(random: np.random.RandomState, rng_state: Array) -> np.random.RandomState:
    state = random.get_state(legacy=False)
    state["state"] = {"key": rng_state[:-1], "pos": int(rng_state[-1])}
    random.set_state(state)
    return random


def check_rng_state(rng_state: Array) -> Array:
    has_form = rng_state.dtype == np.uint32 and rng_state.shape == (STATE_WORD_COUNT + 1,)
    if not has_form or rng_state[-1] > STATE_WORD_COUNT:
        raise ValueError(
            f"a random state must be {STATE_WORD_COUNT} uint32 words and an index into them"
        )
    return rng_state


@dataclass(frozen=True)
class RowOrder:
    """The latest epoch's order, and the random state after it. Its arrays are never changed."""

    rng_state: Array
    order: Array
    epoch: int

    @classmethod
    def before_first_epoch(cls, rng_state: Array) -> Self:
        return cls(rng_state, np.arange(0), -1)

    def advance_to(self, epoch: int, row_count: int) -> RowOrder:
        if len(self.order) == row_count and (epoch == self.epoch or row_count == 1):
            return self
        rng_state = self.rng_state.copy()
        order = self.order.copy() if len(self.order) == row_count else np.arange(row_count)
        shuffle_in_place(order, rng_state)
        return RowOrder(rng_state, order, epoch)

    def compress(self) -> RowOrder:
        return replace(self, order=self.order.astype(np.min_scalar_type(len(self.order))))

    def decompress(self) -> RowOrder:
        """Raise ValueError if a loaded order is not valid."""
        order = self.order
        if order.ndim != 1 or not np.array_equal(np.sort(order), np.arange(len(order))):
            raise ValueError(f"a row order must hold each row's index once; got {order}")
        return RowOrder(check_rng_state(self.rng_state), order.astype(np.int64), self.epoch)
