"""What differs between pandas, Polars and Arrow.

Narwhals knows all their types, but takes 50 µs or more to wrap a column. That is longer than the
networks take to predict a row, so the most common types bypass it.
"""

from datetime import datetime
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies

from densefit.arrays import Array, unwrap_tensor
from densefit.reading.schema import OFFSETS, UTC

type RawColumn = Any  # a one-dimensional array, or a series of pandas, Polars or Arrow

_MAX_OBJECT_ROW_COUNT = 50
_PLAIN_IN_POLARS = {"Boolean", "Date", "Datetime", "Duration", "Float32", "Float64"}
_PLAIN_IN_POLARS |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_PLAIN_IN_ARROW = "bool", "date", "double", "duration", "float", "int", "timestamp", "uint"


def unwrap_frame(X: Any) -> tuple[Any, list[Any]] | None:
    """If X is a data frame, return the native frame and its column labels."""
    if isinstance(X, nw.DataFrame):
        X = X.to_native()
    if (arrow := dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.Table.from_batches([X])
    if dependencies.is_polars_dataframe(X):
        return X, X.columns
    if dependencies.is_pyarrow_table(X):
        return X, X.column_names
    if dependencies.is_pandas_like_dataframe(X):
        return X, X.columns.tolist()
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError(f"X must be in memory; got a lazy {type(X).__name__}. Collect it first")
    return None


def to_object_matrix(frame: Any) -> Array | None:
    """Return a short pandas frame transposed. Creating each series would take 20 µs."""
    if dependencies.is_pandas_dataframe(frame) and len(frame) <= _MAX_OBJECT_ROW_COUNT:
        return np.asarray(frame.to_numpy(object).T)
    return None


def as_raw_column(values: Any) -> Any:
    """Return a series unchanged, and anything else as an array."""
    # NumPy would turn a list's numbers into text, if any cell held text.
    if isinstance(values, list | tuple):
        return np.array(values, object)
    if isinstance(values, np.ma.MaskedArray):
        filler = np.array("NaT", values.dtype) if values.dtype.kind in "Mm" else np.array(None)
        return np.where(np.ma.getmaskarray(values), filler, values.data)
    series = nw.from_native(values, series_only=True, pass_through=True)
    return (
        series.to_native() if isinstance(series, nw.Series) else np.asarray(unwrap_tensor(values))
    )


def is_categorical(column: Any) -> bool:
    """Whether its dtype is a string or a categorical one."""
    types = nw.String, nw.Categorical, nw.Enum
    return not isinstance(column, np.ndarray) and _wrap_series(column).dtype in types


def has_categorical_dtype(column: Any) -> bool:
    types = nw.Categorical, nw.Enum
    return not isinstance(column, np.ndarray) and _wrap_series(column).dtype in types


def classify_time_zone(column: Any) -> str:
    """Return the `Column.unit` of typed timestamps: by their time zone, or "" without one."""
    if not isinstance(column, np.ndarray):
        dtype = _wrap_series(column).dtype
        if isinstance(dtype, nw.Datetime):
            return "" if dtype.time_zone is None else UTC if dtype.time_zone == UTC else OFFSETS
        column = to_array(column)
    items = column.tolist() if column.dtype.kind == "O" else []
    zones = {str(own.tzinfo) for own in items if isinstance(own, datetime) and own.tzinfo}
    return OFFSETS if zones - {UTC} else UTC * bool(zones)


def factorize_strings(column: Any) -> tuple[Array, list[str]] | None:
    """Return the codes and sorted levels of a Polars string column, without Python objects."""
    polars = dependencies.get_polars()
    if not (dependencies.is_polars_series(column) and column.dtype == polars.String):
        return None
    levels = column.unique().drop_nulls().sort()
    codes = column.cast(polars.Enum(levels)).to_physical().cast(polars.Int32)
    return codes.fill_null(len(levels)).to_numpy(), levels.to_list()


def to_list(column: Any) -> list[Any]:
    """Return exact values. `to_numpy` rounds large integers to floats if one is missing."""
    items: list[Any]
    if isinstance(column, np.ndarray):
        items = list(column) if column.dtype.kind in "Mm" else column.tolist()
    else:
        items = column.to_pylist() if hasattr(type(column), "to_pylist") else column.to_list()
    return items


def to_array(column: Any) -> Array:
    """Numbers, dates and durations keep their type. All else becomes Python objects."""
    if isinstance(column, np.ndarray):
        return column
    if _has_exact_to_numpy(column):
        return np.asarray(column.to_numpy())
    series = _wrap_series(column)
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Duration):
        return series.to_numpy()
    if dtype.is_numeric():  # decimals, or 128 bits
        return series.cast(nw.Float64).to_numpy()
    return np.fromiter(series.to_list(), object, len(series))


def _has_exact_to_numpy(column: Any) -> bool:
    """Arrow's `to_numpy`, for one, fills the missing values of a dictionary column."""
    if dependencies.is_polars_series(column):
        return type(column.dtype).__name__ in _PLAIN_IN_POLARS
    if dependencies.is_pyarrow_chunked_array(column):
        return str(column.type).startswith(_PLAIN_IN_ARROW)
    dtype = column.dtype
    return isinstance(dtype, np.dtype) or dtype.kind in "biuf"


def _wrap_series(column: Any) -> nw.Series[Any]:
    series: nw.Series[Any] = nw.from_native(column, series_only=True)
    return series
