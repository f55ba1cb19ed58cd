"""L-BFGS: SciPy's optimizer on a back end's loss and gradient, with the trainer's callbacks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.cancellation import CancellationToken, raise_if_stopped
from densefit.errors import DivergenceError, TaskCancelledError
from densefit.limits import limit_blas_to_one_thread
from densefit.nn.layers import Parameters
from densefit.training.state import TrainState
from densefit.training.trainer import Callback

_STOP_REASONS = {0: "converged", 1: "max_iter", 2: "line_search"}  # by SciPy's status


class LBFGSConfig(NamedTuple):
    """The objective is (error / `loss_divisor` + `l2` / 2 × Σw²) / the rows' total weight."""

    l2: float
    loss_divisor: int
    max_iteration_count: int
    max_evaluation_count: int
    gradient_tolerance: float


def run_lbfgs(
    state: TrainState,
    dataset: Dataset,
    config: LBFGSConfig,
    token: CancellationToken,
    callbacks: Sequence[Callback],
) -> float | None:
    """Each iteration counts as an epoch. Return the initial loss, if that was evaluated."""
    objective = _Objective(state, dataset, config, token, callbacks)
    state.model.storage.reset_moments(0)  # they describe a path that the parameters now leave
    options = {
        "maxfun": config.max_evaluation_count,
        "maxiter": config.max_iteration_count,
        "gtol": config.gradient_tolerance,
    }
    try:
        # Between SciPy's short vector sums, idle BLAS threads would spin on the back end's cores.
        with suppress(TaskCancelledError), limit_blas_to_one_thread():
            result = minimize(
                objective,
                objective.accepted_point,
                method="L-BFGS-B",
                jac=True,
                callback=objective.accept_point,
                options=options,
            )
            state.stop_reason = _STOP_REASONS[result.status]
    finally:
        objective.set_point(objective.accepted_point)
    return objective.initial_loss


class _Objective:
    """The loss and its gradient, as functions of one vector: the weights, and then the biases."""

    def __init__(
        self,
        state: TrainState,
        dataset: Dataset,
        config: LBFGSConfig,
        token: CancellationToken,
        callbacks: Sequence[Callback],
    ) -> None:
        self._state, self._dataset, self._token, self._callbacks = state, dataset, token, callbacks
        architecture, start = state.model.architecture, 0
        self._shapes, self._slices = architecture.parameter_shapes, dict[str, slice]()
        for name in (*architecture.weight_names, *architecture.bias_names):
            self._slices[name] = slice(start, start := start + math.prod(self._shapes[name]))
        self._weight_slice = slice(architecture.weight_count)
        self._scale = 1 / dataset.total_weight / config.loss_divisor
        self._l2 = config.l2 / dataset.total_weight
        self.accepted_point = self._flatten(state.model.copy_parameters())
        self.initial_loss: float | None = None

    def __call__(self, point: Array) -> tuple[float, Array]:
        for callback in self._callbacks:
            callback.on_steps_begin(self._state)
        with np.errstate(all="ignore"):
            loss, gradient = self._evaluate(point)
            is_finite = math.isfinite(loss + gradient @ gradient)
        if self.initial_loss is None:
            self.initial_loss = loss
            if not is_finite:
                raise DivergenceError(
                    "training diverged in iteration 1: the loss or its gradient overflowed. Scale "
                    "the inputs and targets to about 1. The model is as it was before this call."
                )
        if is_finite:
            return loss, gradient
        # SciPy takes an infinite loss for convergence; from a high one, its line search backs off.
        return 2 * abs(self.initial_loss) + 1, np.zeros_like(point)

    def set_point(self, point: Array) -> None:
        self._state.model.set_parameters(
            {name: point[span].reshape(self._shapes[name]) for name, span in self._slices.items()}
        )

    def accept_point(self, intermediate_result: Any) -> None:
        """SciPy calls this, by its parameter's name, with the point that it evaluated last."""
        state, self.accepted_point = self._state, intermediate_result.x.copy()
        state.history.loss.append(float(intermediate_result.fun))
        state.run_epoch_count += 1
        for callback in self._callbacks:
            callback.on_epoch_end(state)
        if state.stop_reason is not None:
            raise TaskCancelledError

    def _flatten(self, parameters: Parameters) -> Array:
        arrays = [parameters[name] for name in self._slices]
        return np.concatenate(arrays, axis=None, dtype=np.float64)

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        self.set_point(point)
        raise_if_stopped(self._token)
        result = self._state.model.backend.compute_gradient(self._dataset, self._token)
        if result is None:
            raise TaskCancelledError
        weights, gradient = point[self._weight_slice], self._flatten(result[1])
        gradient *= self._scale
        gradient[self._weight_slice] += self._l2 * weights
        return result[0] * self._scale + self._l2 / 2 * float(weights @ weights), gradient
