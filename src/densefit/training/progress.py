"""The progress callback, and the bar on standard error that every interface shows."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Self

from densefit.training.state import TrainState
from densefit.training.trainer import Callback

_LOG_INTERVAL = 10  # seconds


class ProgressCallback(Callback):
    """Calls `report(state, fraction)` with the fraction of the run's epochs that is done."""

    def __init__(self, epoch_count: int, report: Callable[[TrainState, float], None]) -> None:
        self._epoch_count, self._report = epoch_count, report

    def on_steps_end(self, state: TrainState) -> None:
        counters = state.counters
        epochs = state.run_epoch_count + counters.row_offset / counters.epoch_row_count
        self._report(state, epochs / self._epoch_count)

    on_epoch_end = on_steps_end


class ProgressBar:
    """A context that shows a title, a fraction, details and the time left.

    Away from a terminal it writes a line every ten seconds, and the bar once at the end.
    """

    def __init__(self, title: str) -> None:
        from rich import progress
        from rich.console import Console

        self._display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[details]}"),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=5,
        )
        self._task_id = self._display.add_task(title, total=1, details="")
        self._log_time = time.monotonic()

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._display.stop()

    def update(self, fraction: float, details: str = "", title: str | None = None) -> None:
        display, now = self._display, time.monotonic()
        display.update(self._task_id, completed=fraction, details=details, description=title)
        if now - self._log_time >= _LOG_INTERVAL and not display.console.is_interactive:
            task, self._log_time = display.tasks[0], now
            if task.time_remaining:
                remaining = timedelta(seconds=task.time_remaining)
                print(
                    f"{task.description}: {fraction:.0%}, {remaining} left",
                    file=display.console.file,
                )
