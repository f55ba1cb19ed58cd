"""Class labels: reading them, their indices and weights, and their text.

scikit-learn and SciPy are imported on use, because predicting from a table needs neither.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from densefit.arrays import Array

# From this many rows, and up to this many classes, columns are compared instead of rows.
_MIN_COLUMNWISE_ROW_COUNT, _MAX_COLUMNWISE_CLASS_COUNT = 500, 16
_MAX_PADDED_LENGTH = 64


def as_label_array(y: Any) -> Array:
    """NumPy pads a list's strings to the longest, so long ones stay Python objects."""
    if isinstance(y, list | tuple):
        labels = np.array(y, object)
        if any(isinstance(own, str) and len(own) > _MAX_PADDED_LENGTH for own in labels.flat):
            return labels
    return np.asarray(y)


def as_typed_labels(y: Any) -> Array:
    """Booleans and numbers stay Python objects in pandas, even after missing ones are dropped."""
    labels = as_label_array(y)
    if labels.dtype != object or labels.ndim != 1:
        return labels
    types = set(map(type, labels))
    if all(issubclass(label_type, Real | np.bool_) for label_type in types):
        return np.array(labels.tolist())
    if not all(issubclass(label_type, str) for label_type in types):
        names = " and ".join(sorted(label_type.__name__ for label_type in types))
        raise ValueError(
            f"Unknown label type: labels must be all text or all numbers; got {names}. "
            "Convert them to text"
        )
    return labels


def check_labels(y: Array) -> Array:
    """Return `y` if it has a label in each row, all text or all whole numbers."""
    from sklearn.utils import check_array
    from sklearn.utils.multiclass import check_classification_targets

    labels: Array = check_array(as_typed_labels(y), ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(labels)
    return labels


def format_label(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def find_row_maxima(outputs: Array) -> Array:
    """argmax(1), which on short rows mispredicts a branch in each. Whole columns need none."""
    row_count, class_count = outputs.shape
    if row_count < _MIN_COLUMNWISE_ROW_COUNT or class_count > _MAX_COLUMNWISE_CLASS_COUNT:
        return np.asarray(outputs.argmax(1))
    columns, from_end = outputs.T.copy(), np.arange(class_count, 0, -1, dtype=np.uint8)[:, None]
    ranks = ((columns == columns.max(0)) * from_end).max(0)
    return np.asarray(class_count - ranks if ranks.all() else outputs.argmax(1))  # NaN has rank 0


def compute_class_weights(
    class_weight: Any, classes: Array, class_indices: Array, row_weights: Array | None
) -> Array:
    """Return each class's weight. "balanced" gives every class that occurs the same total."""
    from sklearn.utils.class_weight import compute_class_weight

    if isinstance(class_weight, str):
        totals = np.bincount(class_indices, row_weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, np.inf))
    weights: Array = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError(f"class weights must be finite and 0 or more; got {class_weight}")
    return weights


def to_dense(y: Any) -> Array:
    array: Array = y.toarray() if hasattr(type(y), "toarray") else y
    return array


@dataclass(frozen=True, eq=False)
class LabelEncoding:
    """scikit-learn's mapping of labels to a network's outputs.

    Two classes share one sigmoid output, more share a softmax, and multilabel ones get a sigmoid
    each.
    """

    classes: Array  # sorted
    is_multilabel: bool = False
    is_sparse: bool = False  # multilabel targets came as a sparse matrix, so predictions do too

    @property
    def output_count(self) -> int:
        return len(self.classes) if self.is_multilabel or len(self.classes) > 2 else 1

    @property
    def output_activation(self) -> str:
        return "sigmoid" if self.is_multilabel or self.output_count == 1 else "softmax"

    def encode(self, y: Any, dtype: np.dtype[Any]) -> Array:
        """Return a back end's targets: class indices for a softmax, or else columns of 0 and 1."""
        if self.is_multilabel:
            return np.ascontiguousarray(to_dense(self._check_indicators(y).astype(dtype)))
        indices = self.find_indices(y)
        return (
            indices.astype(dtype)[:, None] if self.output_count == 1 else indices.astype(np.int32)
        )

    def find_indices(self, y: Any) -> Array:
        """Return each label's index in `classes`."""
        if y.ndim != 1:
            raise ValueError(f"y must have one label a row, as at first; got shape {y.shape}")
        try:
            indices: Array = self.classes.searchsorted(y)
            is_known = self.classes.take(indices, mode="clip") == y
        except TypeError:  # text among numbers
            is_known = np.zeros(1, bool)
        if not is_known[is_known.argmin()]:
            from sklearn.utils.multiclass import unique_labels

            raise ValueError(
                "`y` has classes not in `self.classes_`. "
                f"`self.classes_` has {self.classes}. 'y' has {unique_labels(y)}."
            )
        return indices

    def choose_targets(self, outputs: Array) -> Array:
        """Return the most probable targets, in the form of `encode`."""
        return outputs > 0.5 if self.output_activation == "sigmoid" else find_row_maxima(outputs)

    def decode(self, outputs: Array) -> Any:
        """Return the most probable labels."""
        chosen = self.choose_targets(outputs)
        if not self.is_multilabel:
            return self.classes.take(chosen.reshape(-1), mode="clip")
        if not self.is_sparse:
            return chosen.astype(int)
        from scipy.sparse import csr_matrix

        return csr_matrix(chosen, dtype=int)

    def compute_probabilities(self, outputs: Array) -> Array:
        return np.concatenate([1 - outputs, outputs], axis=1) if self.output_count == 1 else outputs

    def compute_log_probabilities(self, logits: Array) -> Array:
        """They are finite even where a probability rounds to zero."""
        from scipy.special import expit, log_expit, log_softmax

        if self.output_activation == "softmax":
            return np.asarray(log_softmax(logits, axis=1))
        logits = np.hstack([-logits, logits]) if self.output_count == 1 else logits
        # Probabilities that round to one tie here too, so that both methods rank labels alike.
        return np.asarray(np.where(logits > 0, np.log(expit(abs(logits))), log_expit(logits)))

    def compute_class_weights(self, class_weight: Any, y: Any, weights: Array | None) -> Array:
        if self.is_multilabel:
            raise ValueError(
                "class_weight needs one label a row; got multilabel y. Use sample_weight instead"
            )
        return compute_class_weights(class_weight, self.classes, self.find_indices(y), weights)

    def _check_indicators(self, y: Any) -> Any:
        from sklearn.utils.multiclass import is_multilabel

        # scikit-learn calls any two numbers multilabel, and reads 1 and 2 both as present.
        is_binary = is_multilabel(y) and y.max() in (0, 1)
        if not is_binary or y.shape[1] != self.output_count:
            raise ValueError(
                f"y must have {self.output_count} columns of 0 and 1, one for each label; "
                f"got shape {y.shape} and values {np.unique(to_dense(y))}"
            )
        return y > 0
