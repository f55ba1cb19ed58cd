"""The cancellation token, which combines a user's `cancel` and `time_limit`."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from densefit.checks import check_number
from densefit.errors import TaskCancelledError

type Cancel = threading.Event | Callable[[], bool]


class CancellationToken:
    """Call it to poll. Once it has returned True, it always does."""

    def __init__(self, cancel: Cancel | None = None, time_limit: float | None = None) -> None:
        self._poll: Any = getattr(cancel, "is_set", cancel)
        if self._poll is not None and not callable(self._poll):
            raise TypeError(f"cancel must be a threading.Event or a function; got {cancel!r}")
        self._deadline = math.inf
        if time_limit is not None:
            self._deadline = time.monotonic() + check_number("time_limit", time_limit, ends="[]")
        self.reason: str | None = None  # "cancelled" or "time_limit", as of the latest poll

    def __call__(self) -> bool:
        if self.reason is None:
            if self._poll is not None and self._poll():
                self.reason = "cancelled"
            elif time.monotonic() >= self._deadline:
                self.reason = "time_limit"
        return self.reason is not None


def raise_if_stopped(should_stop: Callable[[], bool]) -> None:
    if should_stop():
        raise TaskCancelledError
