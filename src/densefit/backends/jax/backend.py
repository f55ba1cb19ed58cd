"""One network on a JAX device: work is cut into calls of a few shapes, and data stays there."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax
import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import (
    Backend,
    Dataset,
    Inputs,
    LossSums,
    ShouldStop,
    StepConfig,
    Steps,
    TrainingSession,
)
from densefit.backends.jax import programs
from densefit.backends.jax.device_buffer import DeviceBuffer
from densefit.backends.jax.placement import Placement, get_block_size, get_even_size
from densefit.backends.jax.programs import NO_ROW, get_program, pad_rows, unflatten_parameters
from densefit.backends.storage import ParameterStorage, skip_synchronization
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters


class JaxBackend(Backend):
    def __init__(
        self, architecture: Architecture, storage: ParameterStorage, placement: Placement
    ) -> None:
        super().__init__(architecture, storage)
        self.placement, self.block_size = placement, get_block_size(architecture)
        self._parameters = DeviceBuffer(architecture, storage.layout, storage.buffer)
        self._datasets: dict[int, Sequence[jax.Array]] = {}  # by the id of a live dataset

    def copy_parameters(self) -> Parameters:
        """This leaves the host's buffer alone, so the next step need not look for edits."""
        with self.placement.activate():
            return unflatten_parameters(self.architecture, np.array(self._parameters.get_array()))

    def predict(self, inputs: Inputs, logits: bool = False) -> Array:
        x = programs.check_dense(inputs)
        program = get_program(programs.predict, self.architecture, logits)
        outputs = np.empty((len(x), self.architecture.sizes[-1]), self.architecture.dtype)
        block_size = min(self.block_size, 1 << (len(x) - 1).bit_length())
        with self.placement.activate():
            parameters = self._parameters.get_array()
            for start in range(0, len(x), block_size):
                block = x[start : start + block_size]
                result = program(parameters, pad_rows(block, block_size))
                outputs[start : start + block_size] = np.asarray(result)[: len(block)]
        return outputs

    def compute_error(self, dataset: Dataset, should_stop: ShouldStop) -> float | None:
        result = self._sum_over_blocks(dataset, should_stop, with_gradient=False)
        return None if result is None else result[0]

    def compute_gradient(
        self, dataset: Dataset, should_stop: ShouldStop
    ) -> tuple[float, Parameters] | None:
        if (result := self._sum_over_blocks(dataset, should_stop, with_gradient=True)) is None:
            return None
        return result[0], unflatten_parameters(self.architecture, result[1])

    @contextmanager
    def open_session(
        self, dataset: Dataset, step_config: StepConfig, step_count: int
    ) -> Iterator[TrainingSession]:
        storage = self.storage
        moments = (
            DeviceBuffer(self.architecture, storage.layout, b) for b in storage.moment_buffers
        )
        buffers = [self._parameters, *moments]

        def synchronize(with_moments: bool) -> None:
            for buffer in buffers if with_moments else buffers[:1]:
                buffer.copy_to_host()

        session = _JaxSession(self, buffers, self._get_device_dataset(dataset), step_config)
        storage.synchronize = synchronize
        try:
            yield session
        finally:
            synchronize(True)
            storage.synchronize = skip_synchronization

    def _get_device_dataset(self, dataset: Dataset) -> Sequence[jax.Array]:
        """It stays on the device for as long as `dataset` lives."""
        if id(dataset) not in self._datasets:
            with self.placement.activate():
                arrays = programs.upload_dataset(dataset, self.architecture.dtype)
            self._datasets[id(dataset)] = arrays
            weakref.finalize(dataset, self._datasets.pop, id(dataset))
        return self._datasets[id(dataset)]

    def _sum_over_blocks(
        self, dataset: Dataset, should_stop: ShouldStop, with_gradient: bool
    ) -> tuple[float, Array] | None:
        program = get_program(programs.compute_error, self.architecture, with_gradient)
        arrays, row_count = self._get_device_dataset(dataset), len(dataset)
        block_size = get_even_size(row_count, self.block_size)
        total_error, total_gradient = 0.0, np.zeros((), self.architecture.dtype)
        with self.placement.activate():
            parameters = self._parameters.get_array()
        for start in range(0, row_count, block_size):
            if should_stop():
                return None
            row_indices = np.arange(start, min(start + block_size, row_count), dtype=np.int32)
            with self.placement.activate(), np.errstate(all="ignore"):
                error, gradient = program(parameters, arrays, pad_rows(row_indices, block_size))
                total_error += float(error)
                if with_gradient:
                    total_gradient = total_gradient + np.asarray(gradient)
        return total_error, total_gradient


class _JaxSession(TrainingSession):
    def __init__(
        self,
        backend: JaxBackend,
        buffers: Sequence[DeviceBuffer],
        dataset: Sequence[jax.Array],
        step_config: StepConfig,
    ) -> None:
        self._placement, self._buffers, self._dataset = backend.placement, buffers, dataset
        self._program = get_program(programs.take_steps, backend.architecture, step_config)
        self._batch_size, self._loss_sums = step_config.batch_size, np.zeros(2)
        steps_per_epoch = -(-len(dataset[0]) // self._batch_size)
        limit = backend.placement.estimate_steps_per_call(backend.architecture, self._batch_size)
        self.max_step_count = get_even_size(steps_per_epoch, limit)

    def take_steps(self, steps: Steps, should_stop: ShouldStop) -> bool:
        shape = self.max_step_count, self._batch_size
        batches = pad_rows(steps.row_indices.astype(np.int32), shape[0] * shape[1]).reshape(shape)
        hyperparameters = pad_rows(steps.hyperparameters.T, self.max_step_count)
        counters = np.array([steps.seed, steps.first_step % 2**32], np.uint32)
        with self._placement.activate():
            arrays = [buffer.get_array() for buffer in self._buffers]
            arrays, losses = self._program(
                arrays, self._dataset, batches, hyperparameters, counters
            )
            losses = np.asarray(losses).astype(float)
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer.set_array(array)
        step_count = steps.hyperparameters.shape[1]
        batch_sizes = np.count_nonzero(batches[:step_count] != NO_ROW, axis=1)
        with np.errstate(all="ignore"):  # the trainer reports divergence
            self._loss_sums += batch_sizes @ losses[:step_count]
        return True

    def get_loss(self) -> LossSums:
        return LossSums(*self._loss_sums.tolist())

    def clear_loss(self) -> None:
        self._loss_sums[:] = 0
