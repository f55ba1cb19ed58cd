"""`MLPClassifier`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels

from densefit.arrays import Array
from densefit.backends.model import OUTPUT_BLOCK_SIZE
from densefit.data.labels import LabelEncoding
from densefit.distributed.sources import accept_partitioned
from densefit.estimators.mlp.base import BaseMLP
from densefit.estimators.mlp.conversion import convert_binarizer
from densefit.estimators.mlp.data import FitData
from densefit.estimators.mlp.parameters import has_stochastic_solver
from densefit.estimators.sklearn_compat import StrOptions
from densefit.ops.losses import DEVIANCE_LOSSES, LOSSES, Loss


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's `MLPClassifier`, with all its parameters, methods and attributes.

    Args:
        hidden_layer_sizes, alpha, batch_size, learning_rate_init, power_t, max_iter, shuffle,
            random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, early_stopping,
            validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun: As in
            scikit-learn.
        activation: Also any name or function that `Network` takes, or a list of one a layer.
        solver: Also "adamw".
        learning_rate: Also "cosine", "linear", "exponential", or a schedule object or function.
        dropout: The probability that a hidden unit is dropped, for each row.
        weight_decay: The decoupled decay of "adamw".
        scoring: The validation score: a scorer, its name, or "loss". By default, accuracy.
        time_limit: Stop `fit` after this many seconds.
        n_jobs: The most threads to use; by default, as many as help. It never changes the result.
        precision, device: As for `Network`.
        class_weight: "balanced", or a dictionary from class to weight.
        loss: "log_loss", or another of `Network`'s losses, applied to the probabilities.
    """

    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    class_weight: str | dict[Any, float] | None = None
    loss: Any = "log_loss"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseMLP._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "loss": [StrOptions({"log_loss", *LOSSES} - {*DEVIANCE_LOSSES}), Loss, callable],
    }

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    @with_callbacks  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch.

        Args:
            X: The inputs, dense or sparse.
            y: The labels.
            sample_weight: The weight of each row in the loss.
            classes: Every label of this and later calls. The first call requires it.
        """
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not self._has_classes(classes):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {self.classes_!r}"
            )
        self._fit_incrementally(X, y, sample_weight, classes)
        return self

    @accept_partitioned
    def predict(self, X: ArrayLike) -> Any:
        """Return each row's most probable class, or for multilabel targets its row of 0 and 1.

        Args:
            X: The inputs: dense, sparse, `OnDisk` data, or a Dask collection.
        """
        return self._convert_outputs(X, self._get_labels().decode)

    @accept_partitioned
    def predict_proba(self, X: ArrayLike) -> Array:
        """Return a probability for each row and each of `classes_`.

        Args:
            X: As for `predict`.
        """
        return self._get_labels().compute_probabilities(self._predict_outputs(X))

    @accept_partitioned
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithm of `predict_proba`, finite even where that rounds to zero.

        Args:
            X: As for `predict`.
        """
        return self._convert_outputs(X, self._get_labels().compute_log_probabilities, logits=True)

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        return self._get_labels().classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _get_labels(self) -> LabelEncoding:
        labels = self._get_state().labels
        assert labels is not None
        return labels

    def _convert_outputs(
        self, X: Any, convert: Callable[[Array], Array], logits: bool = False
    ) -> Array:
        """Return convert(outputs), without holding those of many rows and many classes at once."""
        model = self._get_model()
        is_array = type(X) is np.ndarray and X.ndim
        if is_array and len(X) * model.architecture.sizes[-1] < OUTPUT_BLOCK_SIZE:
            return convert(self._predict_outputs(X, logits))
        blocks = model.map_outputs(
            self._read_inputs(X),
            lambda rows, outputs: convert(model.check_outputs(outputs, rows.start)),
            logits,
        )
        return sparse.vstack(blocks) if sparse.issparse(blocks[0]) else np.concatenate(blocks)

    def _has_classes(self, classes: Any) -> bool:
        own = self.classes_
        return np.array_equal(classes, own) or np.array_equal(unique_labels(classes), own)

    def _learn_labels(self, y: Any, classes: Any) -> LabelEncoding:
        if classes is None:
            return convert_binarizer(LabelBinarizer().fit(y))
        if not is_multilabel(y):
            return convert_binarizer(LabelBinarizer().fit(unique_labels(classes)))
        if len(classes) != y.shape[1]:
            raise ValueError(f"classes must name y's {y.shape[1]} columns; got {classes}")
        return LabelEncoding(
            unique_labels(classes), is_multilabel=True, is_sparse=hasattr(y, "tocsr")
        )

    def _check_same_labels(self, y: Any) -> None:
        if self._get_labels().is_multilabel:
            return
        if set(classes := unique_labels(y)) != set(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {classes}"
            )

    def _compute_class_weights(self, data: FitData) -> Array | None:
        if self.class_weight is None:
            return None
        return self._get_labels().compute_class_weights(self.class_weight, data.y, data.weights)
