"""Convert a caller's arrays to those that back ends take, or name what is wrong with them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from densefit.arrays import SCAN_BLOCK_SIZE, Array, find_non_finite, unwrap_tensor
from densefit.backends.interface import Dataset, Inputs, SparseMatrix
from densefit.nn.architecture import Architecture

_SUM_TOLERANCE = 1e-3
# From this size, one-hot targets are replaced by class indices.
_MIN_CLASS_COUNT, _MIN_ROW_COUNT = 16, 64


def as_floats(name: str, values: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """Return a contiguous array of finite numbers. One that already is such is not copied."""
    has_dtype = type(values) is np.ndarray and values.dtype == dtype
    source = values if has_dtype else _as_numbers(name, values)
    assert isinstance(source, np.ndarray)
    if has_dtype and source.flags.c_contiguous and source.flags.aligned:
        array = source
    else:
        with np.errstate(over="ignore"):
            array = np.require(source, dtype, ["C", "A"])
    if (index := find_non_finite(array)) is not None:
        location = f"{source[index]} at {name}{list(index)}"
        if np.isfinite(source[index]):
            raise ValueError(
                f"{name} must fit in {dtype} (at most {np.finfo(dtype).max:.3g}); got {location}. "
                "Scale it, or train in float64"
            )
        raise ValueError(f"{name} must be finite, with no NaN or infinity; got {location}")
    return array


def _as_numbers(name: str, values: Any) -> Array:
    if hasattr(values, "filled") and np.ma.is_masked(values):
        raise ValueError(f"{name} must have no missing values; got masked entries")
    try:
        array = np.asarray(unwrap_tensor(values))
    except ValueError:
        lengths = sorted({np.size(row) for row in values})
        raise ValueError(f"{name}'s rows must have one length; got lengths {lengths}") from None
    if array.dtype.kind == "O":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{name} must hold only numbers; {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers; got values of type {array.dtype}")
    return array


def check_shape(name: str, shape: tuple[int, ...], width: int, column_role: str) -> None:
    if len(shape) != 2 or shape[1] != width:
        raise ValueError(
            f"{name} must have shape (rows, {width}), a column for each {column_role}; "
            f"got shape {shape}"
        )
    if shape[0] == 0:
        raise ValueError(f"{name} must have at least 1 row; got 0")


def as_inputs(name: str, values: Any, architecture: Architecture) -> Inputs:
    """`values` is an array, or any SciPy sparse matrix."""
    inputs: Inputs
    if hasattr(values, "tocsr") and values.ndim == 2:
        inputs = _as_sparse_matrix(name, values.tocsr(), architecture.dtype)
    else:
        inputs = as_floats(name, values, architecture.dtype)
    check_shape(name, inputs.shape, architecture.sizes[0], "input")
    return inputs


def _as_sparse_matrix(name: str, matrix: Any, dtype: np.dtype[Any]) -> SparseMatrix:
    """SciPy builds a matrix from any indices, and its own products then read out of bounds."""
    index_type, width = np.promote_types(matrix.indices.dtype, matrix.indptr.dtype), matrix.shape[1]
    indices, indptr = (
        np.require(a, index_type, ["C", "A"]) for a in (matrix.indices, matrix.indptr)
    )
    data = as_floats(f"{name}.data", matrix.data, dtype)
    if indices.size and not 0 <= indices.min() <= indices.max() < width:
        raise ValueError(
            f"{name}.indices must lie in [0, {width}); got {indices.min()} to {indices.max()}"
        )
    if indptr[0] != 0 or indptr[-1] > indices.size or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"{name}.indptr must rise from 0 to at most {indices.size}; got {indptr}")
    return SparseMatrix(data, indices, indptr, width)


def as_row(name: str, values: ArrayLike, width: int, dtype: np.dtype[Any]) -> Array:
    """Return one row, with shape (1, width)."""
    row = as_floats(name, values, dtype)
    if row.size != width or row.shape[:-1] not in ((), (1,)):
        raise ValueError(f"{name} must be one row of {width} values; got shape {row.shape}")
    return row.reshape(1, width)


def as_targets(name: str, values: ArrayLike, architecture: Architecture) -> Array:
    targets, output_count = as_floats(name, values, architecture.dtype), architecture.sizes[-1]
    if targets.ndim == 1 and output_count == 1:
        targets = targets[:, None]
    if targets.ndim == 1:
        raise ValueError(
            f"{name} must have shape (rows, {output_count}), a column for each output; got shape "
            f"{targets.shape}. For class indices, pass np.eye({output_count})[{name}]"
        )
    check_shape(name, targets.shape, output_count, "output")
    loss = architecture.loss
    loss.check_targets(name, targets)
    if loss.formula is None and architecture.activations[-1].name == "softmax":
        sums = np.einsum("ij->i", targets)
        if abs(sums[row := abs(sums - 1).argmax()] - 1) > _SUM_TOLERANCE:
            raise ValueError(
                f"each row of {name} must sum to 1 for a softmax output; got {sums[row]:g} in row "
                f'{row}. For several labels a row, use output="sigmoid"'
            )
    return targets


def _find_class_indices(Y: object, class_count: int) -> Array | None:
    """Return the index of each row's 1, if Y is one-hot and large. Training then reads far less."""
    if type(Y) is not np.ndarray or Y.shape[1:] != (class_count,) or Y.dtype.kind not in "biuf":
        return None
    if class_count < _MIN_CLASS_COUNT or len(Y) < _MIN_ROW_COUNT or np.count_nonzero(Y[0]) != 1:
        return None
    class_indices, block_size = np.empty(len(Y), np.int32), -(-SCAN_BLOCK_SIZE // class_count)
    for start in range(0, len(Y), block_size):
        block = Y[start : start + block_size]
        rows, columns = np.divmod(np.flatnonzero(block != 0), class_count)
        if not np.array_equal(rows, np.arange(len(block))) or (block[rows, columns] != 1).any():
            return None
        class_indices[start : start + block_size] = columns
    return class_indices


def as_weights(name: str, values: ArrayLike, row_count: int, dtype: np.dtype[Any]) -> Array:
    """Return sample weights, scaled so that their mean is one."""
    weights = as_floats(name, values, np.dtype(np.float64))
    if weights.shape != (row_count,):
        raise ValueError(f"{name} must have shape ({row_count},); got shape {weights.shape}")
    if weights.min() < 0:
        row = weights.argmin()
        raise ValueError(f"{name} must be 0 or more; got {weights[row]:g} at {name}[{row}]")
    if weights.max() == 0:
        raise ValueError(f"{name} must have a positive entry; got all zeros")
    weights = weights / weights.max()
    return np.asarray(weights / weights.mean(), dtype)


def as_dataset(
    architecture: Architecture,
    X: Any,
    Y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    name_prefix: str = "",
) -> Dataset:
    inputs = as_inputs(f"{name_prefix}X", X, architecture)
    may_be_one_hot = architecture.loss.includes_lowest_target
    targets = _find_class_indices(Y, architecture.sizes[-1]) if may_be_one_hot else None
    targets = as_targets(f"{name_prefix}Y", Y, architecture) if targets is None else targets
    if len(targets) != len(inputs):
        raise ValueError(
            f"{name_prefix}Y must have a row for each of X's {len(inputs)}; got {len(targets)} rows"
        )
    if sample_weight is None:
        return Dataset(inputs, targets)
    name = f"{name_prefix}sample_weight"
    return Dataset(
        inputs, targets, as_weights(name, sample_weight, len(inputs), architecture.dtype)
    )
