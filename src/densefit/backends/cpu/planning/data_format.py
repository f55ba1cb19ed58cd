"""The properties of a dataset that a program is specialized for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset, Inputs, SparseMatrix

FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
# In a smaller array, too little arithmetic is skipped to pay for sampling.
_MIN_SAMPLED_ROWS, _MIN_SAMPLED_COLUMNS = 64, 32
_SAMPLE_ROW_COUNT, _DENSITY_LEVELS = 32, (0.125, 0.25, 0.5)


@dataclass(frozen=True)
class DataFormat:
    """A hashable description of the inputs, targets and sample weights."""

    sparse_index_type: str | None = None  # "i32" or "i64"; None for dense inputs
    non_zeros_per_row: int = 0  # the mean, rounded up to a power of two
    density: float = 1.0  # the approximate fraction of non-zeros in dense inputs
    has_labels: bool = False  # the targets are int32 class indices
    has_sample_weights: bool = False
    unchecked_dtype: np.dtype[Any] | None = None  # of dense inputs that need a finiteness check


def _estimate_density(inputs: Array) -> float:
    """Return the fraction of non-zeros in a sample of rows, rounded up to one of few levels."""
    if len(inputs) < _MIN_SAMPLED_ROWS or inputs.shape[1] < _MIN_SAMPLED_COLUMNS:
        return 1.0
    sample = inputs[:: len(inputs) // _SAMPLE_ROW_COUNT]
    density = np.count_nonzero(sample != 0) / sample.size
    return next((level for level in _DENSITY_LEVELS if density <= level), 1.0)


def get_data_format(inputs: Inputs, dataset: Dataset | None = None) -> DataFormat:
    """Return the format of checked inputs, and of their `dataset` if they have targets."""
    index_type, non_zeros_per_row, density = None, 0, 1.0
    if isinstance(inputs, SparseMatrix):
        index_type = f"i{inputs.indices.itemsize * 8}"
        non_zeros_per_row = 1 << (inputs.data.size // max(1, len(inputs))).bit_length()
    else:
        density = _estimate_density(inputs)
    has_labels = dataset is not None and dataset.targets.ndim == 1
    has_sample_weights = bool(dataset and dataset.weights is not None)
    return DataFormat(index_type, non_zeros_per_row, density, has_labels, has_sample_weights)


def get_unchecked_format(inputs: Array) -> DataFormat:
    """Return the format of dense inputs that may not be finite."""
    dtype = inputs.dtype if inputs.dtype in FLOAT_DTYPES else np.dtype(np.float64)
    density = _estimate_density(inputs) if inputs.ndim == 2 else 1
    return DataFormat(density=density, unchecked_dtype=dtype)
