"""The back end of each `device`. Each is imported on first use, and this module imports none."""

from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from densefit.checks import check_choice
from densefit.errors import DeviceError

if TYPE_CHECKING:
    from densefit.backends.interface import Backend
    from densefit.backends.stack import MemberStack, StackJob, StackState
    from densefit.backends.storage import ParameterStorage
    from densefit.nn.architecture import Architecture


class BackendEntry(NamedTuple):
    module: str  # with `create_backend`, and with `create_stack` if `has_member_axis`
    has_member_axis: bool = False
    library: str | None = None  # an optional dependency, and the extra that installs it
    extra: str | None = None


_JAX = "densefit.backends.jax.factory"
BACKENDS = {
    "cpu": BackendEntry("densefit.backends.cpu.backend"),
    "gpu": BackendEntry(_JAX, has_member_axis=True, library="JAX", extra="gpu"),
    "gpu-tf32": BackendEntry(_JAX, has_member_axis=True, library="JAX", extra="gpu"),
    "jax": BackendEntry(_JAX, has_member_axis=True, library="JAX", extra="jax"),
    "numpy": BackendEntry("densefit.backends.numpy"),
}


def get_entry(device: str) -> BackendEntry:
    return BACKENDS[check_choice("device", device, BACKENDS)]


def create_backend(
    device: str, architecture: Architecture, storage: ParameterStorage, n_jobs: int | None
) -> Backend:
    """Raise DeviceError if this machine lacks the device."""
    factory = resolve_name(f"{_find_module(device)}:create_backend")
    backend: Backend = factory(device, architecture, storage, n_jobs)
    return backend


def create_stack(device: str, job: StackJob, state: StackState) -> MemberStack:
    stack: MemberStack = resolve_name(f"{_find_module(device)}:create_stack")(device, job, state)
    return stack


def _find_module(device: str) -> str:
    entry = get_entry(device)
    if entry.library is not None and find_spec(entry.library.lower()) is None:
        raise DeviceError(
            f'device="{device}" needs {entry.library}, which is not installed. '
            f'Run pip install ".[{entry.extra}]", or use device="cpu"'
        )
    return entry.module
