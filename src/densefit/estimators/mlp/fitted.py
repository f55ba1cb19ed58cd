"""A fitted MLP estimator: its attributes, which are views of the state, and its outputs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from densefit.arrays import Array
from densefit.backends.interface import Inputs
from densefit.backends.model import Model
from densefit.data.schema import ColumnSchema, Schema
from densefit.estimators.base import SavableEstimator
from densefit.estimators.mlp.data import as_inputs, read_matrix
from densefit.estimators.mlp.parameters import MLPParameters
from densefit.estimators.mlp.state import MLPRecord, MLPState
from densefit.parameter_list import ParameterList
from densefit.preprocessing.encoder import PassthroughEncoder
from densefit.preprocessing.targets import LabelProbabilities, RawOutputs
from densefit.serialization.contents import Contents
from densefit.serialization.functions import FunctionResolver
from densefit.tabular.ensemble import Ensemble
from densefit.tabular.pipeline import TablePipeline
from densefit.training.state import History, TrainStateRecord


def _view_field(get_owner: Callable[[MLPState], Any], name: str, doc: str) -> Any:
    return property(
        lambda self: getattr(get_owner(self._get_state()), name),
        lambda self, value: setattr(get_owner(self._get_state()), name, value),
        doc=doc,
    )


def _view_optional_curve(name: str, doc: str) -> Any:
    """It is None while it is empty."""
    return property(
        lambda self: getattr(self._get_state().train.history, name) or None,
        lambda self, value: setattr(self._get_state().train.history, name, list(value or ())),
        doc=doc,
    )


def _view_best_value(is_score: bool, doc: str) -> Any:
    """Early stopping monitors either the training loss or the negated score."""
    sign = -1 if is_score else 1

    def get_value(self: FittedMLP) -> float | None:
        state = self._get_state()
        lowest = state.train.early_stopping.lowest_values
        return sign * lowest[0] if lowest and state.monitors_score == is_score else None

    def set_value(self: FittedMLP, value: float | None) -> None:
        state = self._get_state()
        if value is not None or state.monitors_score == is_score:
            state.train.early_stopping.lowest_values = (
                () if value is None else (sign * float(value),)
            )
            state.monitors_score = is_score

    return property(get_value, set_value, doc=doc)


class FittedMLP(MLPParameters, SavableEstimator):
    _state: MLPState

    n_iter_ = _view_field(lambda s: s.train, "run_epoch_count", "Iterations in the latest call.")
    t_ = _view_field(lambda s: s.train.counters, "seen_row_count", "Rows in all finished epochs.")
    loss_ = _view_field(lambda s: s, "loss", "The latest training loss, penalty included.")
    loss_curve_ = _view_field(lambda s: s.train.history, "loss", "Each iteration's training loss.")
    stop_reason_ = _view_field(lambda s: s.train, "stop_reason", "Why the latest call ended.")
    best_loss_ = _view_best_value(False, "The lowest training loss; None with early stopping.")
    best_validation_score_ = _view_best_value(True, "The best score; None without early stopping.")
    validation_scores_ = _view_optional_curve(
        "validation_score", "Each iteration's score, or None."
    )
    validation_loss_curve_ = _view_optional_curve(
        "validation_loss", "Each iteration's validation loss, without dropout or penalty, or None."
    )

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's (fan_in, fan_out) weights: live views, which may be assigned."""
        return ParameterList(self._get_state().train.model, "weights")

    @coefs_.setter
    def coefs_(self, arrays: Iterable[ArrayLike]) -> None:
        ParameterList(self._get_state().train.model, "weights").assign(arrays)

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases, live like `coefs_`."""
        return ParameterList(self._get_state().train.model, "biases")

    @intercepts_.setter
    def intercepts_(self, arrays: Iterable[ArrayLike]) -> None:
        ParameterList(self._get_state().train.model, "biases").assign(arrays)

    @property
    def n_layers_(self) -> int:
        """The number of layers, the inputs included."""
        return len(self._get_state().train.model.architecture.sizes)

    @property
    def n_outputs_(self) -> int:
        """The number of output units."""
        return self._get_state().train.model.architecture.sizes[-1]

    @property
    def out_activation_(self) -> str:
        """The name of the output layer's activation."""
        name = self._get_state().train.model.architecture.activations[-1].name
        return "logistic" if name == "sigmoid" else name

    @property
    def schema_(self) -> Schema:
        """The columns, and their units if it was fitted to `OnDisk` files."""
        file = self._get_state().file
        schema = Schema.of_numbers(self.n_features_in_, getattr(self, "feature_names_in_", None))
        if file is None:
            return schema
        return Schema(
            [ColumnSchema(own.name) for own in file.features], schema.has_names, file=file
        )

    def hidden_activations(self, X: ArrayLike) -> list[Array]:
        """Return each hidden layer's outputs, with shape (rows, units).

        Args:
            X: The inputs, dense or sparse.
        """
        return self._get_model().compute_hidden_activations(self._read_inputs(X))

    def input_gradient(self, X: ArrayLike) -> Array:
        """Return ∂output/∂input, with shape (rows, n_outputs_, n_features_in_).

        The outputs are predictions or probabilities; for two classes, the second's probability.

        Args:
            X: The inputs, dense or sparse.
        """
        return self._get_model().compute_input_gradient(self._read_inputs(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _get_state(self) -> MLPState:
        try:
            return self._state
        except AttributeError:
            raise self._create_not_fitted_error() from None

    def _set_state(self, state: MLPState, feature_names: Iterable[str] | None) -> None:
        self._state, self.n_features_in_ = state, state.train.model.architecture.sizes[0]
        if feature_names is not None:
            self.feature_names_in_ = np.array(feature_names, object)
            if len(self.feature_names_in_) != self.n_features_in_:
                raise ValueError(f"it must name {self.n_features_in_} columns; got {feature_names}")

    def _get_model(self) -> Model:
        """Return it on the device and threads that the parameters now ask for."""
        model = self._get_state().train.model
        if model.device != self.device or model.n_jobs != self.n_jobs:
            model.set_device(self.device, self.n_jobs, is_required=model.device != self.device)
        return model

    def _read_inputs(self, X: ArrayLike) -> Inputs:
        architecture = self._get_state().train.model.architecture
        return as_inputs(self, read_matrix(self, X), architecture)

    def _predict_outputs(self, X: Any, logits: bool = False) -> Array:
        model = self._get_model()
        if not hasattr(self, "feature_names_in_"):
            outputs = model.predict_unchecked(X, logits)
            if outputs is not None and outputs.ndim == 2:
                return outputs
        return model.check_outputs(model.predict(self._read_inputs(X), logits))

    def _get_pipeline(self) -> TablePipeline:
        state = self._get_state()
        model, curves = state.train.model, state.train.history
        ensemble = Ensemble([model], [History(curves.loss, validation_loss=curves.validation_loss)])
        transform = (
            LabelProbabilities(state.labels) if state.labels else RawOutputs(self.n_outputs_ == 1)
        )
        encoder = PassthroughEncoder(model.architecture.dtype)
        return TablePipeline(self.schema_, encoder, ensemble, transform)

    def _list_models(self) -> list[Model]:
        return [self._state.train.model] if self.__sklearn_is_fitted__() else []

    def _to_record(self, state: TrainStateRecord | None = None) -> MLPRecord:
        names = getattr(self, "feature_names_in_", None)
        return self._get_state().to_record(None if names is None else names.tolist(), state)

    def _check_record(self, record: MLPRecord) -> None:
        architecture = self._get_state().train.model.architecture
        architecture.check_parameters("the weights", record.state.parameters)

    def _load_record(self, contents: Contents, functions: FunctionResolver) -> None:
        record = contents.convert_record(MLPRecord)
        if is_classifier(self) != (record.labels is not None):
            raise ValueError("it must have classes if it is a classifier, and only then")
        self._set_state(MLPState.from_record(record, functions), record.feature_names)
        if record.file is not None:
            self.schema_.check(self.n_features_in_)
