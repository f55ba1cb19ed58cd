"""A Dask cluster as a task executor. Dask moves the data, and redoes what a lost worker held."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

import dask
import distributed

from densefit.backends.interface import ShouldStop
from densefit.cancellation import raise_if_stopped
from densefit.distributed.executors import Task, TaskExecutor
from densefit.errors import TaskCancelledError

_CONNECT_TIMEOUT, _WORKER_TIMEOUT, _WORKER_CHECK_INTERVAL = 3, 10.0, 0.5  # seconds
_config_lock = threading.Lock()


class DaskExecutor(TaskExecutor):
    """It has a slot for each thread of each worker, and a slot's tasks prefer that worker."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._executors: dict[str | None, Any] = {None: client.get_executor(pure=False)}
        client.register_plugin(_CancellationPlugin())
        self._last_check_time = self._last_worker_time = monotonic()
        self.refresh_workers()
        self.slot_count = len(self._worker_addresses)

    def check_workers(self) -> None:
        """The scheduler itself keeps tasks until a worker joins, without a timeout."""
        if (now := monotonic()) - self._last_check_time < _WORKER_CHECK_INTERVAL:
            return
        # After a pause between calls, the workers may have left only a moment ago.
        if self.client.nthreads() or now - self._last_check_time > _WORKER_TIMEOUT:
            self._last_worker_time = now
        self._last_check_time = now
        if now - self._last_worker_time > _WORKER_TIMEOUT:
            raise _create_no_worker_error(self.client)

    def refresh_workers(self) -> None:
        """Give the slots to the current workers, so that replacements are used."""
        if threads := sorted(self.client.nthreads().items()):
            turns = range(max(count for _, count in threads))
            self._worker_addresses = [a for turn in turns for a, count in threads if turn < count]

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = self._executors[None].submit(function, *args, **kwargs)
        return future

    def submit_task[Result](self, slot: int, task: Task[Result], data: Any) -> Future[Result]:
        options = self._get_placement(slot)
        if (address := options["workers"][0]) not in self._executors:
            self._executors[address] = self.client.get_executor(**options)
        with allow_large_graphs():
            future: Future[Result] = self._executors[address].submit(_Opaque(task).run, data)
        return future

    def compute_on_worker(self, slot: int, function: Callable[..., Any], *args: Any) -> Any:
        """Return a handle of a result that stays on the slot's worker."""
        with allow_large_graphs():
            return self.client.submit(function, *args, **self._get_placement(slot))

    def share(self, data: object) -> Any:
        # Not `scatter`: the scheduler keeps a task's arguments, so no worker's loss is fatal.
        return self.compute_on_worker(0, _Opaque(data).get_value)

    def gather[Result](
        self, futures: Iterable[Future[Result]], should_stop: ShouldStop
    ) -> list[Result]:
        """Return the results in order, or raise TaskCancelledError."""
        running = {future: index for index, future in enumerate(futures)}
        try:
            raise_if_stopped(should_stop)
            results = dict(self.iterate_completed(running, partial(raise_if_stopped, should_stop)))
        finally:
            for future in running:
                future.cancel()
        return [results[index] for index in range(len(results))]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self.client.status == "running":
            for executor in self._executors.values():
                executor.shutdown(wait=False)  # which cancels its futures

    def _get_placement(self, slot: int) -> dict[str, Any]:
        address = self._worker_addresses[slot % len(self._worker_addresses)]
        return {"pure": False, "workers": [address], "allow_other_workers": True}


class _CancellationPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Lists a worker's tasks that are still running although they have been cancelled."""

    name, idempotent = "densefit-cancellation", True

    def __init__(self) -> None:
        self.cancelled_keys: set[object] = set()

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        if (start, finish) == ("executing", "released"):
            self.cancelled_keys.add(key)
        else:
            self.cancelled_keys.discard(key)


class _Opaque:
    """Keeps Dask from searching a value for tasks, and rebuilding it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def get_value(self) -> Any:
        return self._value

    def run(self, data: Any) -> Any:
        """On a worker. The task counts as cancelled once no client needs its result."""
        worker = distributed.get_worker()
        key, plugin = worker.get_current_task(), worker.plugins[_CancellationPlugin.name]
        is_cancelled = False

        def should_stop() -> bool:
            nonlocal is_cancelled
            is_cancelled = is_cancelled or key in plugin.cancelled_keys
            return is_cancelled

        with suppress(TaskCancelledError):
            result = self._value(data, should_stop)
        if is_cancelled:  # the scheduler may need it again, and must not get a partial result
            raise distributed.Reschedule
        return result


@contextmanager
def allow_large_graphs() -> Iterator[None]:
    """Parameters travel inside tasks on purpose, which Dask would warn about."""
    setting = {"distributed.admin.large-graph-warning-threshold": sys.maxsize}
    with _config_lock, dask.config.set(setting):
        yield


def find_current_client() -> Any:
    with suppress(ValueError):
        return distributed.get_client()


@contextmanager
def connect_executor(scheduler: Any) -> Iterator[DaskExecutor]:
    """`scheduler` is a client, or an address. Tasks that are still running at the end stop."""
    with ExitStack() as stack:
        is_address = isinstance(scheduler, str)
        client = stack.enter_context(_connect_client(scheduler)) if is_address else scheduler
        if not isinstance(client, distributed.Client):
            raise TypeError(f"scheduler must be an address or a Dask client; got {scheduler!r}")
        try:
            client.wait_for_workers(1, _WORKER_TIMEOUT)
        except TimeoutError:
            raise _create_no_worker_error(client) from None
        try:
            yield stack.enter_context(DaskExecutor(client))
        except (CancelledError, distributed.KilledWorker) as error:
            raise ConnectionError(f"the Dask cluster cancelled a task: {error}") from error


def _create_no_worker_error(client: Any) -> ConnectionError:
    return ConnectionError(
        f"the Dask scheduler at {client.scheduler.address} has had no workers for "
        f"{_WORKER_TIMEOUT:g} s"
    )


def _connect_client(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except OSError:
        raise ConnectionError(
            f"no Dask scheduler answered at {address} within {_CONNECT_TIMEOUT} s"
        ) from None
    except ValueError as error:
        raise ValueError(
            f"a scheduler's address must be like tcp://host:8786; got {address!r} ({error})"
        ) from None
