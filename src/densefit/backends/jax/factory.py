"""The JAX back end's entries in the registry."""

from densefit.backends.jax.backend import JaxBackend
from densefit.backends.jax.placement import Placement
from densefit.backends.jax.stack import JaxMemberStack
from densefit.backends.stack import StackJob, StackState
from densefit.backends.storage import ParameterStorage
from densefit.nn.architecture import Architecture


def create_backend(
    device: str, architecture: Architecture, storage: ParameterStorage, n_jobs: int | None
) -> JaxBackend:
    return JaxBackend(architecture, storage, Placement.find(device, architecture.dtype))


def create_stack(device: str, job: StackJob, state: StackState) -> JaxMemberStack:
    return JaxMemberStack(job, state, Placement.find(device, job.architecture.dtype))
