"""The locks that keep a model consistent across threads and forks."""

import os
import sys
import threading
import weakref
from collections.abc import Iterable

# Imported first, so that a fork takes their locks last, in the same order as `predict`.
import densefit.backends.cpu.codegen.compiler
import densefit.backends.cpu.runtime.retained_workers  # noqa: F401


class ModelLock:
    """A reader or writer of the parameters holds `turnstile` and then `parameters`.

    The trainer only passes through the turnstile, so that it cannot starve the other threads.
    It holds `training` for the whole run.
    """

    def __init__(self) -> None:
        self.reset()
        with _registry_lock:
            _model_locks.add(self)

    def reset(self) -> None:
        self.turnstile, self.parameters = threading.Lock(), threading.Lock()
        self.training = threading.Lock()

    def check_idle(self) -> None:
        if self.training.locked():
            raise RuntimeError("this network is already being trained; wait for it, or cancel it")


def acquire_parameters(locks: Iterable[ModelLock]) -> list[ModelLock]:
    """Acquire and return the distinct `locks`. One global order prevents deadlocks."""
    acquired = []
    try:
        for lock in sorted(set(locks), key=id):
            with lock.turnstile:
                lock.parameters.acquire()
                acquired.append(lock)
    except BaseException:
        release_parameters(acquired)
        raise
    return acquired


def release_parameters(locks: Iterable[ModelLock]) -> None:
    for lock in locks:
        lock.parameters.release()


_model_locks: weakref.WeakSet[ModelLock] = weakref.WeakSet()
_registry_lock = threading.Lock()


def _acquire_all() -> None:
    """Wait for the steps in progress, so that a forked child copies no half-updated model."""
    _registry_lock.acquire()
    acquire_parameters(_model_locks)


def _release_all() -> None:
    release_parameters(_model_locks)
    _registry_lock.release()


def _reset_all() -> None:
    for lock in _model_locks:
        lock.reset()
    _registry_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_reset_all
    )
