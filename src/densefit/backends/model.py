"""`Model`: an architecture, its parameters, and the back end that computes with them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from densefit.arrays import Array, find_non_finite
from densefit.backends.cpu.backend import CpuBackend
from densefit.backends.interface import Backend, Inputs, as_matrix
from densefit.backends.model_lock import ModelLock, acquire_parameters, release_parameters
from densefit.backends.registry import create_backend
from densefit.backends.storage import ParameterStorage
from densefit.checks import check_choice, check_count
from densefit.errors import DeviceError
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.nn.reference import ReferenceModel

PRECISIONS = ("full", "bfloat16")
OUTPUT_BLOCK_SIZE = 1 << 20  # values
_GRADIENT_BLOCK_SIZE = 1 << 22
_MAX_UNCHECKED_COPY_SIZE = 1 << 20
_MAX_WEIGHT = {4: 2.0**64, 8: 2.0**512}  # by item size: the square root of the largest float


class BufferCopies(NamedTuple):
    """Raw copies of a model's buffers, from which `restore_buffers` undoes later changes."""

    parameters: Array
    moments: list[tuple[Array, Array]]  # each buffer, and a copy of its contents


class InferenceOnlyBackend(CpuBackend):
    """Replaces a saved model's device on a machine that lacks it. Training raises `error`."""

    error: DeviceError

    def compute_gradient(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError(*self.error.args)

    open_session = compute_gradient


class Model:
    """Its methods take checked input, and are safe to call from any thread."""

    def __init__(
        self,
        architecture: Architecture,
        device: str = "cpu",
        n_jobs: int | None = None,
        is_required: bool = True,
    ) -> None:
        self.architecture = architecture
        self.storage = ParameterStorage(architecture)
        self.lock = ModelLock()
        self.set_device(device, n_jobs, is_required)

    def __getstate__(self) -> tuple[Architecture, str, int | None, Parameters]:
        """For a result that predicts with it. A `Network` or an estimator pickles its record."""
        return self.architecture, self.device, self.n_jobs, self.copy_parameters()

    def __setstate__(self, state: tuple[Architecture, str, int | None, Parameters]) -> None:
        architecture, device, n_jobs, parameters = state
        Model.__init__(self, architecture, device, n_jobs, is_required=False)
        self.set_parameters(parameters)

    def set_device(self, device: str, n_jobs: int | None, is_required: bool = True) -> None:
        """Choose the back end. Unless `is_required`, a missing device still allows prediction."""
        if n_jobs is not None and check_count("n_jobs", n_jobs, -(2**31)) == 0:
            raise ValueError("n_jobs must be positive, or negative to count back from all; got 0")
        try:
            self.backend: Backend = create_backend(device, self.architecture, self.storage, n_jobs)
        except DeviceError as error:
            if is_required:
                raise
            self.backend = fallback = InferenceOnlyBackend(self.architecture, self.storage, n_jobs)
            fallback.error = error.with_traceback(None)
        self.device, self.n_jobs = device, n_jobs

    def check_precision(self, precision: str) -> str:
        if check_choice("precision", precision, PRECISIONS) == "bfloat16":
            self.backend.check_bfloat16()
        return precision

    def predict(self, inputs: Inputs, logits: bool = False) -> Array:
        with self.lock.turnstile, self.lock.parameters:
            return self.backend.predict(inputs, logits)

    def predict_unchecked(self, X: object, logits: bool = False) -> Array | None:
        """The one method for unchecked input: see `Backend.predict_unchecked`."""
        if type(X) is not np.ndarray:
            return None
        lock = self.lock
        with lock.turnstile, lock.parameters:
            return self.backend.predict_unchecked(X, logits)

    def map_outputs[Result](
        self, inputs: Inputs, convert: Callable[[slice, Array], Result], logits: bool = False
    ) -> list[Result]:
        """Return `convert(rows, outputs)` for each block of rows, all from the same parameters."""
        size = -(-OUTPUT_BLOCK_SIZE // self.architecture.sizes[-1])
        blocks = (slice(start, start + size) for start in range(0, len(inputs), size))
        with self.lock.turnstile, self.lock.parameters:
            return [convert(rows, self.backend.predict(inputs[rows], logits)) for rows in blocks]

    def check_outputs(self, outputs: Array, first_row: int = 0) -> Array:
        """Raise if the outputs overflowed. A user's function, or exp, may rightly be infinite."""
        index, activations = find_non_finite(outputs), self.architecture.activations
        has_custom = any(activation.is_custom for activation in activations)
        if index is None or has_custom or not self.is_bounded():
            return outputs
        if activations[-1].name == "exp":
            index = find_non_finite(np.minimum(outputs, 1))
        if index is not None:
            raise ValueError(
                f"row {first_row + index[0]} of X is too large: a layer's sums overflow "
                f"{outputs.dtype}. Scale X as the training rows were scaled"
            )
        return outputs

    def compute_hidden_activations(self, inputs: Inputs) -> list[Array]:
        reference = ReferenceModel(self.architecture)
        forward = reference.forward(self.copy_parameters(), as_matrix(inputs))
        return [np.array(activations) for activations in forward.activations[1:-1]]

    def compute_input_gradient(self, inputs: Inputs) -> Array:
        """Return (rows, outputs, inputs). Each row takes a backward pass for each output."""
        sizes, matrix = self.architecture.sizes, as_matrix(inputs)
        reference, parameters = ReferenceModel(self.architecture), self.copy_parameters()
        gradients = np.empty((len(inputs), sizes[-1], sizes[0]), self.architecture.dtype)
        block_size = max(1, _GRADIENT_BLOCK_SIZE // (sizes[-1] * sum(sizes)))
        for start in range(0, len(inputs), block_size):
            rows = slice(start, start + block_size)
            gradients[rows] = reference.compute_input_gradient(parameters, matrix[rows])
        return gradients

    def copy_parameters(self) -> Parameters:
        """Return contiguous copies."""
        with self.lock.turnstile, self.lock.parameters:
            return self.backend.copy_parameters()

    def set_parameters(self, parameters: Parameters) -> None:
        """Overwrite the given parameters, which may be only some."""
        with self.lock.turnstile, self.lock.parameters:
            views = self.storage.parameters
            for name, array in parameters.items():
                views[name][...] = array

    def check_finite(self) -> None:
        """Raise ValueError for non-finite parameters, which a model file must not hold."""
        with self.lock.turnstile, self.lock.parameters:
            self.architecture.check_parameters("the weights", self.storage.parameters)

    def is_bounded(self) -> bool:
        """False if the parameters have overflowed, or would in the next product."""
        values = self.storage.buffer
        limit = _MAX_WEIGHT[values.itemsize]
        # `argmax` finds NaN too, and is several times faster than `max` on a small network.
        if not -limit <= values[values.argmin()] <= values[values.argmax()] <= limit:
            return False
        # Adam's second moment can overflow and leave the weights finite. Other moments cannot.
        return all(moment[moment.argmax()] < np.inf for moment in self.storage.moment_buffers[1:])

    def copy_buffers(self) -> BufferCopies:
        with self.lock.turnstile, self.lock.parameters:
            moments = [(buffer, self._copy(buffer)) for buffer in self.storage.moment_buffers]
            return BufferCopies(self._copy(self.storage.buffer), moments)

    def restore_buffers(self, copies: BufferCopies) -> None:
        """The caller holds the locks, and has no session open."""
        for buffer, contents in ((self.storage.buffer, copies.parameters), *copies.moments):
            np.copyto(buffer, contents)
        self.storage.moment_buffers = tuple(buffer for buffer, _ in copies.moments)

    def _copy(self, buffer: Array) -> Array:
        if buffer.size < _MAX_UNCHECKED_COPY_SIZE:
            return buffer.copy()
        copy = self.storage.layout.allocate()  # which checks the available memory
        np.copyto(copy, buffer)
        return copy


def predict_ensemble(models: Sequence[Model], inputs: Inputs, logits: bool = False) -> Array:
    """Return every model's `predict`, with shape (models, rows, outputs).

    On the CPU, models of one architecture take one native pass, with the first one's `n_jobs`.
    """
    locks = acquire_parameters(model.lock for model in models)
    try:
        members = [model.backend for model in models]
        return members[0].predict_ensemble(members, inputs, logits)
    finally:
        release_parameters(locks)
