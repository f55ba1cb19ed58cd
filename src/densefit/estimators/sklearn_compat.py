"""Every use of scikit-learn's private API. A new release can break only this module."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import _fit_context
from sklearn.neural_network import MLPClassifier
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils._metadata_requests import _raise_for_params
from sklearn.utils._param_validation import HasMethods as HasMethods
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import _check_sample_weight

from densefit.arrays import Array, unwrap_tensor
from densefit.training.state import TrainState
from densefit.training.trainer import Callback

__all__ = ["Interval", "StrOptions"]

type HookMetadata = dict[str, Any]  # by the name of a callback's hook

MLP_CONSTRAINTS: dict[str, Any] = MLPClassifier._parameter_constraints
# Validates the parameters, and sets up the callbacks.
fit_context: Any = _fit_context(prefer_skip_nested_validation=True)


def validate_parameters(estimator: Any) -> None:
    estimator._validate_params()


def list_parameter_names(estimator: Any) -> list[str]:
    """Not from `get_params`, which for a user's subclass gives other names."""
    return list(estimator._parameter_constraints)


def read_sample_weight(sample_weight: Any, X: Any) -> Array | None:
    """Return one float64 weight for each row, none negative and not all zero."""
    if sample_weight is None:
        return None
    weights: Array = _check_sample_weight(
        unwrap_tensor(sample_weight), X, dtype=np.float64, ensure_non_negative=True
    )
    return weights


def take_rows(X: Any, row_indices: Array) -> Any:
    return _safe_indexing(indexable(X)[0], row_indices)


def get_label_binarizer(classifier: Any) -> Any:
    return classifier._label_binarizer


def get_optimizer_state(estimator: Any) -> tuple[list[list[Array]], int]:
    """Return the moments of scikit-learn's MLP, each as weights and then biases, and its steps."""
    optimizer = getattr(estimator, "_optimizer", None)
    names = [name for name in ("ms", "vs", "velocities") if hasattr(optimizer, name)]
    return [getattr(optimizer, name) for name in names], getattr(optimizer, "t", 0)


def prepare_for_training(estimator: Any, label_binarizer: Any) -> None:
    """Set what scikit-learn's MLP expects to find when it predicts or trains further."""
    estimator._no_improvement_count = 0
    estimator._best_coefs = [array.copy() for array in estimator.coefs_]
    estimator._best_intercepts = [array.copy() for array in estimator.intercepts_]
    if label_binarizer is not None:
        estimator._label_binarizer = label_binarizer


def has_callbacks(estimator: Any) -> bool:
    return hasattr(estimator, "_skl_callbacks")


def remove_callbacks(estimator: Any) -> None:
    vars(estimator).pop("_skl_callbacks", None)


def route_to_callbacks(estimator: Any, params: dict[str, Any], **own: Any) -> HookMetadata:
    """Return the metadata of each hook. `own` is what the estimator itself also uses."""
    if params:
        _raise_for_params(params, estimator, "fit")
    if not (params or has_callbacks(estimator)):
        return {}
    if not get_config()["enable_metadata_routing"]:
        return dict(estimator._get_manual_callback_params(own.get("sample_weight")))
    given = {name: value for name, value in own.items() if value is not None}
    return dict(process_routing(estimator, "fit", **given, **params).callback)


class CallbackBridge(Callback):
    """Reports to the callbacks of `set_callbacks`: a task for the fit, and one for each iteration.

    `copy_attributes` returns what makes a shallow copy of the estimator independent of further
    training. The fit must run in a method decorated with `sklearn.callback.with_callbacks`.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        metadata: HookMetadata,
        iteration_count: int,
        copy_attributes: Callable[[], dict[str, Any]],
    ) -> None:
        self._begin_arguments, self._end_arguments = (
            {"estimator": estimator, "X": X, "y": y, "metadata": metadata[hook]}
            for hook in ("on_fit_task_begin", "on_fit_task_end")
        )
        self._copy_attributes = copy_attributes
        self._fit_task = estimator._init_callback_context(max_subtasks=iteration_count)
        self._fit_task.call_on_fit_task_begin(**self._begin_arguments)
        self._iteration_task: Any = None

    def on_steps_begin(self, state: TrainState) -> None:
        if self._iteration_task is None:
            self._iteration_task = self._fit_task.subcontext(task_name="iteration")
            self._iteration_task.call_on_fit_task_begin(**self._begin_arguments)

    def on_epoch_end(self, state: TrainState) -> None:
        if self._end_iteration():
            state.request_stop("callback")

    def end_fit(self) -> None:
        self._end_iteration()
        self._end_task(self._fit_task)

    def _end_iteration(self) -> bool:
        task, self._iteration_task = self._iteration_task, None
        return task is not None and self._end_task(task)

    def _end_task(self, task: Any) -> bool:
        """Return whether a callback asks to stop."""
        attributes = self._copy_attributes
        return bool(
            task.call_on_fit_task_end(**self._end_arguments, reconstruction_attributes=attributes)
        )
