"""The NumPy back end, against which the others are tested, and the step that JAX compiles."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import (
    Backend,
    Dataset,
    Hyperparameter,
    Inputs,
    LossSums,
    ShouldStop,
    StepConfig,
    Steps,
    TrainingSession,
    as_matrix,
)
from densefit.backends.storage import ParameterStorage
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.nn.monotonicity import get_projection_formula
from densefit.nn.reference import NamedTerms, ReferenceModel
from densefit.ops.formula import Term


def take_step(
    reference: ReferenceModel,
    step_config: StepConfig,
    state: Sequence[NamedTerms],
    batch: Sequence[Term],
    hyperparameters: Term,
    seed: Term,
    step: Term,
) -> tuple[list[NamedTerms], Term, Term]:
    """Return the updated `state` (the parameters, then each moment), the error and the penalty."""
    (x, y, weights), parameters = batch, state[0]
    rate_of_dropout = hyperparameters[Hyperparameter.DROPOUT]
    has_dropout = step_config.has_dropout
    masks = reference.draw_masks(len(y), rate_of_dropout, seed, step) if has_dropout else ()
    weights = weights * hyperparameters[Hyperparameter.SCALE]
    error, gradients = reference.backpropagate(parameters, x, y, weights, masks)
    l2, decay = hyperparameters[Hyperparameter.L2], hyperparameters[Hyperparameter.DECAY]
    rate, *coefficients = hyperparameters[Hyperparameter.RATE :]
    weight_names = reference.architecture.weight_names
    updated: list[NamedTerms] = [{} for _ in state]
    for name, gradient in gradients.items():
        update, group = step_config.get_update(name, name in weight_names)
        own_rate = rate if group is None else rate * group.rate_factor
        own_decay = decay if group is None else decay * group.decay_factor
        value, *moments = (arrays[name] for arrays in state)
        inputs = l2, own_decay, value, gradient, *moments, own_rate, *coefficients
        for arrays, result in zip(updated, reference.math.evaluate(update, *inputs), strict=True):
            arrays[name] = result
    for name, signs in reference.architecture.parameter_signs.items():
        (updated[0][name],) = reference.math.evaluate(
            get_projection_formula(), updated[0][name], signs
        )
    penalized = (parameters[name] for name in weight_names if step_config.has_l2)
    return updated, error, l2 * sum((matrix * matrix).sum() for matrix in penalized) / 2


def unpack_dataset(dataset: Dataset, dtype: np.dtype[Any]) -> tuple[Term, Array, Array]:
    """Return the inputs, targets and weights as `ReferenceModel` takes them."""
    weights = np.ones(len(dataset), dtype) if dataset.weights is None else dataset.weights
    return as_matrix(dataset.inputs), dataset.targets, weights


def create_backend(
    device: str, architecture: Architecture, storage: ParameterStorage, n_jobs: int | None
) -> Backend:
    return NumpyBackend(architecture, storage)


class NumpyBackend(Backend):
    def __init__(self, architecture: Architecture, storage: ParameterStorage) -> None:
        super().__init__(architecture, storage)
        self.reference = ReferenceModel(architecture)

    @np.errstate(all="ignore")
    def predict(self, inputs: Inputs, logits: bool = False) -> Array:
        forward = self.reference.forward(self.storage.parameters, as_matrix(inputs))
        return np.array((forward.weighted_inputs if logits else forward.activations)[-1])

    def compute_error(self, dataset: Dataset, should_stop: ShouldStop) -> float | None:
        result = self.compute_gradient(dataset, should_stop)
        return None if result is None else result[0]

    def compute_gradient(
        self, dataset: Dataset, should_stop: ShouldStop
    ) -> tuple[float, Parameters] | None:
        if should_stop():
            return None
        with np.errstate(all="ignore"):
            batch = unpack_dataset(dataset, self.architecture.dtype)
            error, gradients = self.reference.backpropagate(self.storage.parameters, *batch)
        return float(error), gradients

    def open_session(
        self, dataset: Dataset, step_config: StepConfig, step_count: int
    ) -> AbstractContextManager[TrainingSession]:
        return nullcontext(_NumpySession(self, dataset, step_config))


class _NumpySession(TrainingSession):
    max_step_count = 1

    def __init__(self, backend: NumpyBackend, dataset: Dataset, step_config: StepConfig) -> None:
        self._backend, self._step_config = backend, step_config
        self._arrays = unpack_dataset(dataset, backend.architecture.dtype)
        self._loss_sums = np.zeros(2)

    @np.errstate(all="ignore")  # the trainer reports divergence
    def take_steps(self, steps: Steps, should_stop: ShouldStop) -> bool:
        storage, config = self._backend.storage, self._step_config
        buffers, size = (storage.buffer, *storage.moment_buffers), config.batch_size
        for index, hyperparameters in enumerate(steps.hyperparameters.T):
            row_indices = steps.row_indices[index * size : (index + 1) * size]
            batch = [array[row_indices] for array in self._arrays]
            state = [storage.layout.get_views(buffer) for buffer in buffers]
            step = (steps.first_step + index) % 2**32
            state, *losses = take_step(
                self._backend.reference, config, state, batch, hyperparameters, steps.seed, step
            )
            self._loss_sums += np.array(losses, float) * len(row_indices)
            for buffer, arrays in zip(buffers, state, strict=True):
                storage.layout.fill(buffer, arrays)
        return True

    def get_loss(self) -> LossSums:
        return LossSums(*self._loss_sums.tolist())

    def clear_loss(self) -> None:
        self._loss_sums[:] = 0
