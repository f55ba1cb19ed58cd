"""Worker threads that stay between closely spaced predictions, and exit when those end.

Starting and joining a thread takes longer than a short job. At most one runner in the process
retains its workers. The others run short jobs on the calling thread, with the same results.
"""

import atexit
import os
import sys
import threading
import weakref

from densefit.backends.cpu.runtime.runner import ProgramRunner

MAX_IDLE_SECONDS = 0.002

_lock = threading.RLock()
_owners = weakref.WeakSet[ProgramRunner]()  # at most one; its running workers keep it alive


def retain_workers(runner: ProgramRunner) -> None:
    """Start `runner`'s workers, unless they are running or another runner is using its own."""
    if runner.has_workers:
        return
    with _lock:
        if not any(owner.is_active(MAX_IDLE_SECONDS) for owner in _owners if owner is not runner):
            release_workers()
            _owners.add(runner)
            runner.start_workers(MAX_IDLE_SECONDS)


def release_workers() -> None:
    """Join the retained workers. A job in progress continues on its calling thread."""
    with _lock:
        while _owners:
            _owners.pop().stop_workers()


def _prepare_fork() -> None:
    _lock.acquire()
    release_workers()


atexit.register(release_workers)
if sys.platform != "win32":
    os.register_at_fork(
        before=_prepare_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )
