"""The compiled functions of one network.

Its parameters are passed as one vector, because each transfer and each argument has a fixed cost.
Row indices are padded with `NO_ROW`, so that short batches and short calls need no other program.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc

from densefit.arrays import Array
from densefit.backends.interface import Dataset, Inputs, StepConfig
from densefit.backends.numpy import take_step, unpack_dataset
from densefit.nn.architecture import Architecture
from densefit.nn.reference import NamedTerms, ReferenceModel
from densefit.ops.array_math import ArrayMath
from densefit.ops.formula import Term

type Program = Callable[..., Any]

NO_ROW = -1
_MAX_ROW_COUNT = 2**31 - 1  # row indices are int32 on the device


def flatten_parameters(xp: ModuleType, architecture: Architecture, parameters: NamedTerms) -> Term:
    """A leading member axis stays."""
    vectors = [
        parameters[name].reshape(*parameters[name].shape[: -len(shape)], -1)
        for name, shape in architecture.parameter_shapes.items()
    ]
    return xp.concatenate(vectors, axis=-1)


def unflatten_parameters(architecture: Architecture, flat: Term) -> NamedTerms:
    parameters, start = {}, 0
    for name, shape in architecture.parameter_shapes.items():
        end = start + math.prod(shape)
        parameters[name], start = flat[..., start:end].reshape(*flat.shape[:-1], *shape), end
    return parameters


def pad_rows(array: Array, length: int) -> Array:
    """Pad the first axis with `NO_ROW`, which marks a missing index and is otherwise unread."""
    if len(array) == length:
        return array
    padded = np.full((length, *array.shape[1:]), NO_ROW, array.dtype)
    padded[: len(array)] = array
    return padded


def check_dense(inputs: Inputs) -> Array:
    if not isinstance(inputs, np.ndarray):
        raise ValueError(
            'a JAX device needs dense input; got a sparse matrix. Use device="cpu", or X.toarray()'
        )
    return inputs


def upload_dataset(dataset: Dataset, dtype: np.dtype[Any]) -> Sequence[jax.Array]:
    """Return copies of the inputs, targets and weights on the device."""
    if len(check_dense(dataset.inputs)) > _MAX_ROW_COUNT:
        raise ValueError(f"a JAX device takes {_MAX_ROW_COUNT:,} rows; got {len(dataset):,}")
    return [jnp.array(array) for array in unpack_dataset(dataset, dtype)]


def gather_batch(dataset: Sequence[Term], row_indices: Term) -> tuple[Term, Term, Term]:
    x, y, weights = (jnp.take(array, row_indices, axis=0, mode="clip") for array in dataset)
    return x, y, jnp.where(row_indices == NO_ROW, 0, weights)


def predict(reference: ReferenceModel, logits: bool, flat: Term, x: Term) -> Term:
    forward = reference.forward(unflatten_parameters(reference.architecture, flat), x)
    return (forward.weighted_inputs if logits else forward.activations)[-1]


def compute_error(
    reference: ReferenceModel, with_gradient: bool, flat: Term, dataset: Term, row_indices: Term
) -> tuple[Term, Term]:
    """Return the error, and the gradient or None. The compiler drops what is not returned."""
    architecture = reference.architecture
    error, gradients = reference.backpropagate(
        unflatten_parameters(architecture, flat), *gather_batch(dataset, row_indices)
    )
    return error, flatten_parameters(jnp, architecture, gradients) if with_gradient else None


def take_steps(
    reference: ReferenceModel,
    step_config: StepConfig,
    buffers: Sequence[Term],
    dataset: Sequence[Term],
    batches: Term,
    hyperparameters: Term,
    counters: Term,
) -> tuple[list[Term], Term]:
    """Return the parameters and moments after the steps, and each step's error and penalty."""
    architecture, (seed, first_step) = reference.architecture, counters

    def take_padded_step(state: Term, inputs: Term) -> tuple[Term, Term]:
        row_indices, column, step = inputs
        batch = gather_batch(dataset, row_indices)
        updated, *losses = take_step(reference, step_config, state, batch, column, seed, step)
        skip_padding = partial(jnp.where, row_indices[0] == NO_ROW)
        return jax.tree.map(skip_padding, state, updated), jnp.stack(losses)

    steps = first_step + jnp.arange(len(batches), dtype=first_step.dtype)
    state = [unflatten_parameters(architecture, buffer) for buffer in buffers]
    state, losses = jax.lax.scan(take_padded_step, state, (batches, hyperparameters, steps))
    return [flatten_parameters(jnp, architecture, arrays) for arrays in state], losses


@lru_cache(maxsize=64)
def get_program(function: Program, architecture: Architecture, variant: Any) -> Program:
    """Return `function(reference, variant, ...)`, compiled for each shape of its arguments."""
    reference = ReferenceModel(architecture, ArrayMath(architecture.dtype, jnp, erfc))
    return jax.jit(partial(function, reference, variant))
