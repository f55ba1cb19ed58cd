"""`TabularClassifier`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from densefit.arrays import Array
from densefit.data.labels import as_typed_labels, compute_class_weights, find_row_maxima
from densefit.data.targets import read_labels
from densefit.data.training_rows import TrainingRows
from densefit.distributed.sources import accept_partitioned
from densefit.estimators.sklearn_compat import StrOptions
from densefit.estimators.tabular.base import BaseTabular
from densefit.preprocessing.targets import ClassProbabilities
from densefit.tabular.planning import TabularTask


@dataclass(kw_only=True, eq=False, repr=False)
class TabularClassifier(ClassifierMixin, BaseTabular):  # type: ignore[misc]
    """An ensemble of networks that classifies a table's rows, with no tuning or preprocessing.

    Args:
        preset: "fast", "default" or "best".
        hidden_layer_sizes: The hidden layers' widths. By default, the preset's.
        n_members: The number of networks. By default it depends on the preset and the table's size.
        rate_factor: Multiplies the preset's learning rate.
        dropout_factor: Multiplies the preset's dropout.
        epochs_factor: Multiplies the preset's epochs.
        categorical: Columns to read as categories whatever they hold, by name or position from 0.
        text: Columns whose words and spelling to learn from, likewise. By default, inferred.
        cv: Which rows the members hold out. By default it follows dates in order, and entities.
            "random" ignores those. Or else a scikit-learn splitter, a number of folds, or a list.
        monotonic_cst: 1 for each column in which the prediction must never fall, and -1 for each
            in which it must never rise: a dict by name or position, or an entry for every column.
            A classifier needs two classes, and constrains the probability of `classes_[1]`.
        random_state: The seed of the splits and the training.
        time_limit: Stop after this many seconds, and keep the members so far.
        n_jobs: The maximum number of threads. It never changes the result.
        device: As for `Network`.
        verbose: Show a progress bar on standard error.
        warm_start: Whether `fit` continues the fitted networks, in place of training new ones.
        class_weight: "balanced", or a weight for each label. Probabilities then follow the weights.
    """

    class_weight: Any = None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseTabular._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        return np.asarray(self._get_pipeline().target_transform.get_classes())

    @accept_partitioned
    def predict(self, X: Any) -> Array:
        """Return each row's most probable label.

        Args:
            X: A table with the columns of training, a dict or a list of dicts, `OnDisk` data, or
                a Dask collection.
        """
        return self.classes_.take(self._predict_outputs(X, find_row_maxima))

    @accept_partitioned
    def predict_proba(self, X: Any) -> Array:
        """Return a probability for each row and each of `classes_`.

        Args:
            X: As for `predict`.
        """
        return self._predict_outputs(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Args:
            X: As for `predict`.
            y: The true labels, or the name of their column.
            sample_weight: Each row's weight.
        """
        X, y, sample_weight, _ = self._create_task_reader().extract_columns(X, y, sample_weight)
        return float(super().score(X, as_typed_labels(y), sample_weight))

    def _build_task(self, y: Any, rows: TrainingRows) -> TabularTask:
        classes, indices = np.unique(read_labels(y, len(rows)), return_inverse=True)
        present = np.unique(indices[rows.weights > 0])
        classes = classes[present]
        rows = replace(rows, targets=present.searchsorted(indices)).merge_duplicates()
        by_class = None
        if self.class_weight is not None:
            by_class = compute_class_weights(self.class_weight, classes, rows.targets, rows.weights)
            rows = replace(rows, weights=rows.weights * by_class[rows.targets])
            rows = rows.take(np.flatnonzero(rows.weights))
        if len(weighted := classes[np.unique(rows.targets)]) < 2:
            raise ValueError(
                f"y must have at least 2 classes with weight; got {len(weighted)} class: {weighted}"
            )
        return TabularTask(rows, ClassProbabilities(classes), by_class)
