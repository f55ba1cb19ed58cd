"""To and from scikit-learn's own fitted estimators."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from densefit.data.labels import LabelEncoding
from densefit.estimators import sklearn_compat
from densefit.estimators.mlp.parameters import build_mlp_architecture
from densefit.estimators.mlp.state import MLPState
from densefit.training.state import TrainStateRecord

_ACTIVATIONS = {"identity": "identity", "sigmoid": "logistic", "tanh": "tanh", "relu": "relu"}
_SKLEARN_CHOICES = {
    "solver": ("adam", "sgd", "lbfgs"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "loss": ("squared_error", "poisson"),
}
_WRITABLE_ATTRIBUTES = (
    *("coefs_", "intercepts_", "n_iter_", "t_", "loss_", "loss_curve_"),
    *("best_loss_", "best_validation_score_", "validation_scores_"),
)
_DERIVED_ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "classes_"),
    *("n_layers_", "n_outputs_", "out_activation_"),
)


def convert_binarizer(binarizer: Any) -> LabelEncoding:
    is_multilabel = binarizer.y_type_ == "multilabel-indicator"
    return LabelEncoding(binarizer.classes_.copy(), is_multilabel, bool(binarizer.sparse_input_))


def convert_from_sklearn(source: Any, estimator: Any) -> MLPState:
    """Copy the parameters to `estimator`, and return a state with the optimizer's moments."""
    cls = _get_sklearn_class(estimator)
    if not isinstance(source, cls):
        raise TypeError(f"from_sklearn needs scikit-learn's {cls.__name__}; got {source!r}")
    check_is_fitted(source)
    estimator.set_params(**{name: deepcopy(getattr(source, name)) for name in cls().get_params()})
    labels = None
    if is_classifier(source):
        own = convert_binarizer(sklearn_compat.get_label_binarizer(source))
        labels = LabelEncoding(source.classes_.copy(), own.is_multilabel, own.is_sparse)
    first, last = source.coefs_[0], source.coefs_[-1]
    architecture = build_mlp_architecture(
        estimator, (len(first), last.shape[1]), labels, first.dtype
    )
    state = MLPState.initialize(
        architecture, labels, deepcopy(check_random_state(source.random_state))
    )
    train, names = state.train, architecture.weight_names + architecture.bias_names
    moments, train.counters.optimizer_step_count = sklearn_compat.get_optimizer_state(source)
    named = [dict(zip(names, arrays, strict=True)) for arrays in moments]
    train.load_record(TrainStateRecord({}, named, deepcopy(train.counters)))
    return state


def copy_fitted_attributes(
    source: Any, target: Any, names: tuple[str, ...] = _WRITABLE_ATTRIBUTES
) -> None:
    for name in names:
        if hasattr(source, name):
            setattr(target, name, deepcopy(getattr(source, name)))


def convert_to_sklearn(estimator: Any, state: MLPState) -> Any:
    """It predicts the same. A way of training that scikit-learn lacks becomes its default."""
    target = _get_sklearn_class(estimator)()
    hidden = set(state.train.model.architecture.activations[:-1])
    if len(hidden) > 1 or any(own.is_custom or own.name not in _ACTIVATIONS for own in hidden):
        raise ValueError(
            f"scikit-learn has one activation for all hidden layers, among "
            f"{', '.join(_ACTIVATIONS.values())}; got {sorted(own.name for own in hidden)}"
        )
    for name in target.get_params():
        value = getattr(estimator, name)
        if name not in _SKLEARN_CHOICES or value in _SKLEARN_CHOICES[name]:
            setattr(target, name, deepcopy(value))
    target.activation = _ACTIVATIONS[hidden.pop().name] if hidden else "relu"
    copy_fitted_attributes(estimator, target, _WRITABLE_ATTRIBUTES + _DERIVED_ATTRIBUTES)
    if target.out_activation_ == "exp":
        target.loss = "poisson"  # its only loss with that output
    if not target.early_stopping and target.best_loss_ is None:
        target.best_loss_ = np.inf
    sklearn_compat.prepare_for_training(target, state.labels and _create_binarizer(state.labels))
    return target


def _get_sklearn_class(estimator: Any) -> Any:
    return neural_network.MLPClassifier if is_classifier(estimator) else neural_network.MLPRegressor


def _create_binarizer(labels: LabelEncoding) -> Any:
    if not labels.is_multilabel:
        return LabelBinarizer().fit(labels.classes)
    return LabelBinarizer().fit(labels.decode(np.zeros((2, labels.output_count))))
