"""The rows of one call, checked as scikit-learn does. Plain arrays skip its slow checks."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils import assert_all_finite, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data

from densefit.arrays import Array, find_non_finite, unwrap_tensor
from densefit.backends.interface import Dataset, Inputs
from densefit.data import arrays
from densefit.data.labels import LabelEncoding, to_dense
from densefit.estimators.mlp.state import MLPState
from densefit.estimators.sklearn_compat import read_sample_weight, take_rows
from densefit.nn.architecture import Architecture


class FitData(NamedTuple):
    X: Any  # as the caller passed it, for scorers and callbacks
    matrix: Any
    y: Any
    weights: Array | None

    def take(self, row_indices: Array) -> FitData:
        matrix = self.matrix[row_indices]
        X = take_rows(self.X, row_indices) if hasattr(self.X, "columns") else matrix
        weights = None if self.weights is None else self.weights[row_indices]
        return FitData(X, matrix, self.y[row_indices], weights)

    def weight_classes(self, labels: LabelEncoding | None, by_class: Array | None) -> FitData:
        if labels is None or by_class is None:
            return self
        factors = by_class[labels.find_indices(self.y)]
        return self._replace(weights=factors if self.weights is None else self.weights * factors)

    @property
    def weight_unit(self) -> float:
        """A back end gets the weights divided by this, so that any scale fits its dtype."""
        return 1.0 if self.weights is None else float(self.weights.max())

    def count_outputs(self, labels: LabelEncoding | None) -> int:
        return math.prod(self.y.shape[1:]) if labels is None else labels.output_count

    def to_dataset(self, estimator: Any, state: MLPState, is_validation: bool = False) -> Dataset:
        architecture, suffix = state.train.model.architecture, "_val" if is_validation else ""
        inputs = as_inputs(estimator, self.matrix, architecture, f"X{suffix}")
        if state.labels is None:
            y = to_dense(self.y)
            targets = arrays.as_targets(f"y{suffix}", y.reshape(len(y), -1), architecture)
        else:
            targets = state.labels.encode(self.y, architecture.dtype)
        if self.weights is None:
            return Dataset(inputs, targets)
        if not self.weights.any():
            role = "validation" if is_validation else "training"
            raise ValueError(f"a {role} row must have a positive weight; got all zeros")
        return Dataset(
            inputs, targets, (self.weights / self.weight_unit).astype(architecture.dtype)
        )


def read_data(estimator: Any, X: Any, y: Any, sample_weight: Any, reset: bool = False) -> FitData:
    X, y = unwrap_tensor(X), unwrap_tensor(y)
    matrix = read_matrix(estimator, X, reset)
    targets = _read_targets(estimator, y, matrix)
    return FitData(X, matrix, targets, read_sample_weight(sample_weight, matrix))


def read_matrix(estimator: Any, X: Any, reset: bool = False) -> Any:
    """Return a float array or CSR matrix with the estimator's columns, which `reset` defines."""
    if (
        type(X) is np.ndarray
        and not reset
        and X.shape[1:] == (estimator.n_features_in_,)
        and X.dtype.kind in "fiub"
        and len(X)
        and not hasattr(estimator, "feature_names_in_")
    ):
        return X
    dtypes = (np.float64, np.float32)
    return validate_data(
        estimator,
        unwrap_tensor(X),
        reset=reset,
        accept_sparse="csr",
        dtype=dtypes,
        ensure_all_finite=False,
    )


def as_inputs(estimator: Any, matrix: Any, architecture: Architecture, name: str = "X") -> Inputs:
    """Return `read_matrix`'s result as a back end takes it."""
    try:
        return arrays.as_inputs(name, matrix, architecture)
    except ValueError:
        # Callers match on scikit-learn's messages for NaN and infinity.
        assert_all_finite(matrix, input_name=name, estimator_name=type(estimator).__name__)
        raise


def split_validation(
    data: FitData, fraction: float, labels: LabelEncoding | None, random: np.random.RandomState
) -> tuple[FitData, FitData]:
    """scikit-learn's split, which is stratified for two classes only."""
    row_count = data.matrix.shape[0]
    if (size := math.ceil(fraction * row_count)) < 2:
        raise ValueError(
            f"The validation set is too small: it needs 2 rows; got {size} of {row_count}. "
            "Increase 'validation_fraction' or the size of your dataset."
        )
    candidates, singletons, strata = np.arange(row_count), np.arange(0), None
    if labels is not None and labels.output_count == 1:
        strata = labels.find_indices(data.y)
        is_single = np.bincount(strata)[strata] == 1  # a class's only row is needed for training
        candidates, singletons = candidates[~is_single], candidates[is_single]
        strata = strata[~is_single]
    training, validation = train_test_split(
        candidates, test_size=size, random_state=random, stratify=strata
    )
    return data.take(np.concatenate([training, singletons])), data.take(validation)


def _read_targets(estimator: Any, y: Any, matrix: Any) -> Any:
    """Return an array with one dimension or several columns, or a sparse matrix."""
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, "
            "but the target y is None."
        )
    if not _is_plain_array(y):
        y = check_array(y, accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y")
    if y.shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    if y.shape[0] != matrix.shape[0]:
        check_consistent_length(matrix, y)
    return y


def _is_plain_array(y: Any) -> bool:
    if type(y) is not np.ndarray or y.ndim not in (1, 2) or not y.size:
        return False
    return y.dtype.kind in "iubU" or (y.dtype.kind == "f" and find_non_finite(y) is None)
