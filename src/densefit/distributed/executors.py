"""Tasks on this process's threads or on a Dask cluster, and the one loop that dispatches them."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

from densefit.backends.interface import ShouldStop

# It gets the shared data, and a function that returns True once its result is no longer needed.
type Task[Result] = Callable[[Any, ShouldStop], Result]

_POLL_INTERVAL = 0.05  # seconds


class TaskExecutor(Executor):
    """An executor of `slot_count` tasks at a time. `shutdown` tells running tasks to stop."""

    slot_count: int

    def share(self, data: object) -> Any:
        """Return a handle for `submit_task`, by which the data goes to each process once."""
        return data

    @abstractmethod
    def submit_task[Result](self, slot: int, task: Task[Result], data: Any) -> Future[Result]: ...

    def check_workers(self) -> None:
        """Raise ConnectionError if no worker is left to run the tasks."""

    def iterate_completed[Key, Result](
        self, running: dict[Future[Result], Key], on_poll: Callable[[], None]
    ) -> Iterator[tuple[Key, Result]]:
        """Remove and yield futures as they complete. The caller may add others meanwhile.

        `on_poll` is called many times a second, and can end the wait by raising.
        """
        while running:
            for future in wait(running, _POLL_INTERVAL, FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
            on_poll()
            self.check_workers()


class ThreadExecutor(ThreadPoolExecutor, TaskExecutor):
    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count, "densefit-worker")
        self.slot_count, self._is_shut_down = thread_count, threading.Event()

    def submit_task[Result](self, slot: int, task: Task[Result], data: Any) -> Future[Result]:
        return self.submit(task, data, self._is_shut_down.is_set)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_shut_down.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def run_tasks[Key, Result](
    executor: TaskExecutor,
    get_next_task: Callable[[], tuple[Key, Task[Result]] | None],
    data: object,
    on_poll: Callable[[], None],
) -> Iterator[tuple[Key, Result]]:
    """Keep every slot busy, and yield each task's key and result, until no task is left."""
    handle, idle_slots = executor.share(data), list(range(executor.slot_count))
    running: dict[Future[Result], tuple[int, Key]] = {}

    def fill_slots() -> None:
        while idle_slots and (entry := get_next_task()) is not None:
            slot, (key, task) = idle_slots.pop(0), entry
            running[executor.submit_task(slot, task, handle)] = slot, key

    fill_slots()
    for (slot, key), result in executor.iterate_completed(running, on_poll):
        idle_slots.append(slot)
        yield key, result
        fill_slots()
