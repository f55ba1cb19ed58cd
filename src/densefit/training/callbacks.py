"""The validation callback, and the one that calls a user's function."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from densefit.backends.interface import Dataset, ShouldStop, never_stop
from densefit.backends.model import Model
from densefit.training.state import History, TrainState
from densefit.training.trainer import Callback


class ValidationCallback(Callback):
    """Records the mean loss on the rows of `parts`, without dropout or penalty.

    Args:
        should_stop: Can abort a pass, whose loss is then NaN.
        loss_divisor: Divides the recorded loss.
        compute_score: Given that loss, it returns a score to record too.
    """

    def __init__(
        self,
        parts: Sequence[Dataset],
        should_stop: ShouldStop = never_stop,
        loss_divisor: int = 1,
        compute_score: Callable[[float], float] | None = None,
    ) -> None:
        self._parts, self._should_stop, self._loss_divisor = parts, should_stop, loss_divisor
        self._total_weight = sum(part.total_weight for part in parts) or 1
        self.compute_score = compute_score
        self.errors: list[float] = []  # of the latest pass: each part's, and then their sum

    def compute_loss(self, model: Model) -> float:
        compute_error = model.backend.compute_error
        errors = [compute_error(part, self._should_stop) if part else 0.0 for part in self._parts]
        self.errors = [math.nan if error is None else error for error in errors]
        self.errors.append(sum(self.errors))
        return self.errors[-1] / self._total_weight / self._loss_divisor

    def on_epoch_end(self, state: TrainState) -> None:
        loss = self.compute_loss(state.model)
        if self.compute_score is not None:
            state.history.validation_score.append(self.compute_score(loss))
        state.history.validation_loss.append(loss)


def is_stop_request(result: object) -> bool:
    """Only True stops a run: a callback that ends in `stream.write(text)` returns a number."""
    return result is True or result is np.True_


class FunctionCallback(Callback):
    """Calls a user's function with the history after each epoch."""

    def __init__(self, function: Callable[[History], object]) -> None:
        if not callable(function):
            raise TypeError(f"callback must be a function of the history; got {function!r}")
        self._function = function

    def on_epoch_end(self, state: TrainState) -> None:
        state.model.storage.synchronize(False)  # the function may hold views of the parameters
        if is_stop_request(self._function(state.history)):
            state.request_stop("callback")
