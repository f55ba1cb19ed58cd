"""What all the estimators share: their constructor's parameters in a model file."""

from abc import abstractmethod
from collections.abc import Set
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from densefit.checks import check_choice
from densefit.estimators.sklearn_compat import list_parameter_names, validate_parameters
from densefit.ops.activations import resolve_activation
from densefit.ops.losses import resolve_loss
from densefit.ops.schedules import CosineDecay, LinearDecay, StepDecay
from densefit.pickling import MissingFunction
from densefit.serialization.functions import (
    FunctionRecord,
    FunctionResolver,
    record_activation,
    record_loss,
)
from densefit.serialization.labels import LabelsRecord, record_labels, restore_labels
from densefit.serialization.savable import Savable
from densefit.tabular.pipeline import TablePipeline

_SCHEDULE_TYPES = {cls.__name__: cls for cls in (CosineDecay, LinearDecay, StepDecay)}


@dataclass
class ParametersRecord:
    """Each parameter is in the one field that can hold it."""

    plain: dict[str, bool | int | float | str | list[int | float | str] | None] = field(
        default_factory=dict
    )
    activation: FunctionRecord | list[FunctionRecord] | None = None
    loss: FunctionRecord | None = None
    schedule: tuple[str, dict[str, float | None]] | None = None
    class_weight: tuple[LabelsRecord, list[float]] | None = None
    monotonic_cst: list[tuple[int | str, int | float]] | None = None
    missing: dict[str, str] = field(default_factory=dict)  # the names of the user's functions

    def add_parameter(self, name: str, value: Any) -> None:
        if name == "activation" and not isinstance(value, str):
            is_list = isinstance(value, list | tuple)
            self.activation = (
                [*map(_record_activation, value)] if is_list else _record_activation(value)
            )
        elif name == "loss" and not isinstance(value, str):
            self.loss = record_loss(resolve_loss(value))
        elif type(value) in _SCHEDULE_TYPES.values():
            self.schedule = type(value).__name__, asdict(value)
        elif name == "monotonic_cst" and isinstance(value, dict):
            self.monotonic_cst = list(value.items())
        elif isinstance(value, dict):
            labels = record_labels(np.array(list(value), object))
            self.class_weight = labels, list(map(float, value.values()))
        elif isinstance(value, MissingFunction):
            self.missing[name] = value.name
        elif callable(value):
            self.missing[name] = getattr(value, "__name__", type(value).__name__)
        elif isinstance(value, Set):  # such as a dictionary's keys
            self.plain[name] = list(value)
        elif not isinstance(value, np.random.RandomState):  # the fitted state holds its effect
            self.plain[name] = np.asarray(value, object).tolist()

    def restore_parameters(self, functions: FunctionResolver) -> dict[str, Any]:
        parameters: dict[str, Any] = dict(self.plain)
        if isinstance(sizes := parameters.get("hidden_layer_sizes"), list):
            parameters["hidden_layer_sizes"] = tuple(sizes)
        parameters |= {key: MissingFunction(key, name) for key, name in self.missing.items()}
        if isinstance(self.activation, list):
            parameters["activation"] = list(map(functions.resolve_activation, self.activation))
        elif self.activation is not None:
            parameters["activation"] = functions.resolve_activation(self.activation)
        if self.loss is not None:
            parameters["loss"] = functions.resolve_loss(self.loss)
        if self.schedule is not None:
            name, arguments = self.schedule
            schedule_type: Any = _SCHEDULE_TYPES[check_choice("schedule", name, _SCHEDULE_TYPES)]
            parameters["learning_rate"] = schedule_type(**arguments)
        if self.class_weight is not None:
            labels, weights = self.class_weight
            parameters["class_weight"] = dict(zip(restore_labels(labels), weights, strict=True))
        if self.monotonic_cst is not None:
            parameters["monotonic_cst"] = dict(self.monotonic_cst)
        return parameters


def _record_activation(activation: Any) -> FunctionRecord:
    if isinstance(activation, str):
        return FunctionRecord(activation)
    return record_activation(resolve_activation(activation))


class SavableEstimator(Savable, BaseEstimator):  # type: ignore[misc]
    @abstractmethod
    def _get_pipeline(self) -> TablePipeline:
        """Raise NotFittedError before a fit."""

    def _create_not_fitted_error(self) -> Exception:
        return NotFittedError(  # type: ignore[no-any-return]
            f"This {type(self).__name__} instance is not fitted yet. "
            "Call 'fit' with appropriate arguments before using this estimator."
        )

    def _record_parameters(self) -> ParametersRecord:
        validate_parameters(self)  # never write what could not be loaded
        record = ParametersRecord()
        for name in list_parameter_names(self):
            record.add_parameter(name, getattr(self, name))
        return record

    @classmethod
    def _create_from_parameters(cls, parameters: Any, functions: FunctionResolver) -> Self:
        estimator = cls(
            **msgspec.convert(parameters, ParametersRecord).restore_parameters(functions)
        )
        validate_parameters(estimator)
        return estimator
