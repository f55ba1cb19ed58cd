"""JAX, with each epoch as one jitted `lax.scan` over donated buffers."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.contenders.base import BestEpochContender
from benchmarks.workloads import L2_PENALTY, Workload

Layers = list[tuple[Array, Array]]

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
ACTIVATIONS = vars(jax.nn) | {"gelu": partial(jax.nn.gelu, approximate=False)}


class AdamState(NamedTuple):
    first_moment: Layers
    second_moment: Layers
    step_count: Array


class JaxTrainState(NamedTuple):
    layers: Layers
    adam_state: AdamState | None  # None for SGD


def compute_batch_loss(
    workload: Workload, layers: Layers, x: Array, y: Array, keys: Array
) -> Array:
    def multiply_matrices(a: Array, b: Array) -> Array:
        if not workload.bfloat16:
            return a @ b
        return jnp.float32(jnp.bfloat16(a) @ jnp.bfloat16(b))

    for layer_index, (weights, biases) in enumerate(layers[:-1]):
        x = ACTIVATIONS[workload.activation](multiply_matrices(x, weights) + biases)
        if workload.dropout:
            keep_probability = 1 - workload.dropout
            x = jnp.where(
                jax.random.bernoulli(keys[layer_index], jnp.float32(keep_probability), x.shape),
                x / keep_probability,
                0,
            )
    z = multiply_matrices(x, layers[-1][0]) + layers[-1][1]
    if workload.loss == "cross_entropy":
        one_hot = jax.nn.one_hot(y, z.shape[1], dtype=z.dtype)
        return -jnp.sum(one_hot * jax.nn.log_softmax(z)) / len(y)
    return 0.5 * jnp.sum((z - y) ** 2) / len(y)


def gather_rows(array: Array, row_indices: Array) -> Array:
    return array.at[row_indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def apply_update(state: JaxTrainState, gradients: Layers, learning_rate: float) -> JaxTrainState:
    layers, adam_state = state
    if adam_state is None:
        return JaxTrainState(
            jax.tree.map(lambda p, g: p - learning_rate * g, layers, gradients), None
        )
    step_count = adam_state.step_count + 1
    first_moment = jax.tree.map(
        lambda m, g: BETA1 * m + (1 - BETA1) * g, adam_state.first_moment, gradients
    )
    second_moment = jax.tree.map(
        lambda v, g: BETA2 * v + (1 - BETA2) * g * g, adam_state.second_moment, gradients
    )
    step_size = learning_rate * jnp.sqrt(1 - BETA2**step_count) / (1 - BETA1**step_count)
    layers = jax.tree.map(
        lambda p, m, v: p - step_size * m / (jnp.sqrt(v) + EPSILON),
        layers,
        first_moment,
        second_moment,
    )
    return JaxTrainState(layers, AdamState(first_moment, second_moment, step_count))


@partial(jax.jit, static_argnames="workload", donate_argnames="state")
def train_epoch(
    workload: Workload, state: JaxTrainState, X: Array, Y: Array, batch_indices: Array, seed: int
) -> tuple[JaxTrainState, Array]:
    def train_step(state: JaxTrainState, batch: tuple[Array, Array]) -> tuple[JaxTrainState, Array]:
        row_indices, keys = batch
        x, y = (a if workload.steps_per_epoch == 1 else gather_rows(a, row_indices) for a in (X, Y))
        compute_loss_and_gradients = jax.value_and_grad(compute_batch_loss, argnums=1)
        loss, gradients = compute_loss_and_gradients(workload, state.layers, x, y, keys)
        regularized_gradients = [
            (dw + L2_PENALTY * w, db)
            for (w, _), (dw, db) in zip(state.layers, gradients, strict=True)
        ]
        return apply_update(state, regularized_gradients, workload.learning_rate), loss

    keys = jax.random.split(
        jax.random.key(seed, impl="rbg"), (workload.steps_per_epoch, len(state.layers))
    )
    unroll = 4 if workload.batch_size == 1 else 1
    state, losses = jax.lax.scan(train_step, state, (batch_indices, keys), unroll=unroll)
    sum_of_squares = sum(jnp.sum(weights**2) for weights, _ in state.layers)
    return state, losses.mean() + L2_PENALTY / 2 * sum_of_squares


class JaxContender(BestEpochContender):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        jax.config.update("jax_enable_x64", workload.dtype == "float64")
        layers = [(jnp.array(w), jnp.zeros(w.shape[1])) for w in workload.make_weights()]
        make_zeros = partial(jax.tree.map, jnp.zeros_like, layers)
        adam_state = (
            AdamState(make_zeros(), make_zeros(), jnp.zeros(()))
            if workload.optimizer == "adam"
            else None
        )
        self.state = JaxTrainState(layers, adam_state)
        targets = self.Y.argmax(axis=1) if workload.loss == "cross_entropy" else self.Y
        self.data = jnp.array(self.X), jnp.array(targets)
        self.rng, self.epoch_count = np.random.default_rng(0), 0

    def run_epoch(self) -> float:
        # Shuffle with NumPy, because jax.random.permutation sorts, which is slow on a CPU.
        step_count = self.workload.steps_per_epoch
        index_count = self.workload.row_count if step_count > 1 else 1  # a full batch is unshuffled
        batch_indices = self.rng.permutation(index_count).astype(np.int32).reshape(step_count, -1)
        self.epoch_count += 1
        self.state, loss = train_epoch(
            self.workload, self.state, *self.data, batch_indices, self.epoch_count
        )
        return float(loss)
