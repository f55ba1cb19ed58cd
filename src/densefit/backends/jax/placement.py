"""Which device computes, under which of JAX's settings, and how much work makes one call."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from densefit.errors import DeviceError
from densefit.nn.architecture import Architecture

_PREALLOCATE_VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_environment_lock = threading.Lock()
_CALL_SECONDS = 0.05
_BLOCK_VALUE_COUNT = 1 << 24  # activations in one block of rows that is predicted or scored


class _SpeedEstimate(NamedTuple):
    operations_per_second: float
    min_step_seconds: float


_ACCELERATOR, _PROCESSOR = _SpeedEstimate(2e13, 5e-5), _SpeedEstimate(5e10, 1e-5)


@contextmanager
def _allocate_on_demand() -> Iterator[None]:
    """Keep JAX from reserving most of a GPU's memory, unless the user has set the variable.

    JAX reads it once, when it first lists devices. Child processes do not inherit it.
    """
    with _environment_lock:
        is_set_by_user = _PREALLOCATE_VARIABLE in os.environ
        os.environ.setdefault(_PREALLOCATE_VARIABLE, "false")
        try:
            yield
        finally:
            if not is_set_by_user:
                del os.environ[_PREALLOCATE_VARIABLE]


@dataclass(frozen=True)
class Placement:
    device: Any
    precision: str  # of matrix products

    @classmethod
    def find(cls, name: str, dtype: np.dtype[Any]) -> Placement:
        if name == "gpu-tf32" and dtype != np.float32:
            raise ValueError(f'device="gpu-tf32" needs float32; got {dtype}. Use device="gpu"')
        try:
            with _allocate_on_demand():
                device = jax.local_devices(backend=None if name == "jax" else "gpu")[0]
        except RuntimeError as error:
            raise DeviceError(
                f'device="{name}" was requested, but JAX finds no such device. A GPU needs its '
                f'driver and pip install ".[gpu]"; or use device="cpu". JAX says: {error}'
            ) from None
        # By default, JAX rounds the operands of a float32 product to 11 bits on a GPU.
        return cls(device, "tensorfloat32" if name == "gpu-tf32" else "highest")

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply settings to this thread and this block only, so that the caller's stay."""
        try:
            with (
                jax.default_device(self.device),
                jax.enable_x64(True),  # for counters and sums; every other array has its own dtype
                jax.default_matmul_precision(self.precision),
                jax.numpy_rank_promotion("allow"),
                jax.numpy_dtype_promotion("standard"),
                jax.transfer_guard("allow"),
                jax.debug_nans(False),  # the trainer reports divergence
                jax.debug_infs(False),
            ):
                yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(
                f"the rows, the network and a batch must fit on {self.device}: {error}"
            ) from None

    def estimate_steps_per_call(
        self, architecture: Architecture, batch_size: int, member_count: int = 1
    ) -> int:
        speed = _PROCESSOR if self.device.platform == "cpu" else _ACCELERATOR
        # Reading and writing a weight and its moments takes as long as some thirty rows.
        operations = 6 * member_count * architecture.weight_count * (batch_size + 30)
        seconds = speed.min_step_seconds + operations / speed.operations_per_second
        return max(1, int(_CALL_SECONDS / seconds))


def get_block_size(architecture: Architecture, member_count: int = 1) -> int:
    """Return the most rows to predict or score at a time: a power of two."""
    row_value_count = member_count * (sum(architecture.sizes) + architecture.input_unit_count)
    return 1 << (_BLOCK_VALUE_COUNT // row_value_count // 2).bit_length()


def get_even_size(count: int, max_size: int) -> int:
    """Return the size of the fewest equal parts, each at most `max_size`, that cover `count`."""
    return -(-count // -(-count // max_size))
