"""The early-stopping callback, and the policy by which each interface configures it."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from densefit.ops.stopping import is_best_epoch
from densefit.training.state import TrainState
from densefit.training.trainer import Callback

# The latest epoch's monitored values. Lower is better, and the last one decides when to stop.
type Monitor = Callable[[TrainState], Sequence[float]]


class StoppingPolicy(NamedTuple):
    """An epoch is the best if its value is the lowest, or within a slack factor of that."""

    max_no_improvement_count: float = math.inf  # this many epochs in a row end the run
    # The fall in the lowest value that counts as an improvement. By default, any best epoch does.
    min_delta: float | None = None
    slack_factors: Sequence[float] = (math.nan,)  # one for each monitored value
    # What happens to the best epoch's parameters. A cancelled run never restores them, so that it
    # can be resumed.
    best_parameters: Literal["discard", "keep", "restore"] = "restore"


class EarlyStoppingCallback(Callback):
    """`on_plateau` may respond to a run without improvement in another way than by ending it."""

    def __init__(
        self,
        policy: StoppingPolicy,
        monitor: Monitor,
        on_plateau: Callable[[TrainState], None] = lambda state: state.request_stop("converged"),
    ) -> None:
        self._policy, self._monitor, self._on_plateau = policy, monitor, on_plateau

    def on_epoch_end(self, state: TrainState) -> None:
        policy, own, values = self._policy, state.early_stopping, self._monitor(state)
        lowest = own.lowest_values or (math.inf,) * len(values)
        is_best = [*map(is_best_epoch, values, lowest, policy.slack_factors, strict=True)]
        own.lowest_values = tuple(map(min, lowest, values, strict=True))
        if policy.best_parameters != "discard" and any(is_best):
            current, previous = state.model.copy_parameters(), own.best_parameters
            own.best_parameters = tuple(
                current if is_replaced else previous[index] if previous else None
                for index, is_replaced in enumerate(is_best)
            )
        has_improved = is_best[-1]
        if has_improved:
            state.history.best_epoch = len(state.history.loss) - 1
        if policy.min_delta is not None:
            has_improved = values[-1] <= lowest[-1] - policy.min_delta
        own.no_improvement_count = 0 if has_improved else own.no_improvement_count + 1
        if own.no_improvement_count >= policy.max_no_improvement_count:
            self._on_plateau(state)

    def on_train_end(self, state: TrainState) -> None:
        own = state.early_stopping
        if self._policy.best_parameters == "restore" and not state.history.cancelled:
            if own.best_parameters and own.best_parameters[-1] is not None:
                state.model.set_parameters(own.best_parameters[-1])
            own.best_parameters = ()
