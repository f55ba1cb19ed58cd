"""Read the `y` of a tabular estimator."""

from typing import Any

import numpy as np

from densefit.arrays import Array, unwrap_tensor
from densefit.data.cell_formats import read_formatted
from densefit.data.column_data import ColumnData, read_column
from densefit.data.frames import RawColumn, as_raw_column
from densefit.data.labels import as_label_array, check_labels
from densefit.data.table_view import TableView
from densefit.reading.schema import Column


def read_numeric_targets(y: Any, row_count: int) -> tuple[Array, bool]:
    """Return a float64 column for each target, and whether y had one dimension."""
    y = unwrap_tensor(y)
    if is_vector := len(_check_shape(y, row_count)) == 1:
        columns = [_read_numbers(_get_name(y), as_raw_column(y))]
    else:
        table = TableView.wrap(y)
        names = table.indices if table.has_names else [f"y{key}" for key in table.keys]
        pairs = zip(names, table.get_columns(), strict=True)
        columns = [_read_numbers(name, source) for name, source in pairs]
    return np.column_stack([_check_complete(column).values for column in columns]), is_vector


def read_labels(y: Any, row_count: int) -> Array:
    from sklearn.utils import column_or_1d

    y = unwrap_tensor(y)
    if len(_check_shape(y, row_count)) != 1:
        y = column_or_1d(as_label_array(y) if isinstance(y, list) else y, warn=True)
    _check_complete(read_column(_get_name(y), as_raw_column(y)))
    return check_labels(y)


def _check_shape(y: Any, row_count: int) -> tuple[int, ...]:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    shape: tuple[int, ...] = y.shape if hasattr(y, "shape") else as_label_array(y).shape
    if shape[:1] != (row_count,):
        raise ValueError(f"y must have a row for each of X's {row_count}; got shape {shape}")
    return shape


def _get_name(y: Any) -> str:
    return str(getattr(y, "name", None) or "y")


def _read_numbers(name: str, source: RawColumn) -> ColumnData:
    return ColumnData(name, "number", read_formatted(Column(name, "number"), source))


def _check_complete(column: ColumnData) -> ColumnData:
    if (is_missing := column.is_missing).any():
        raise ValueError(
            f"the target {column.name!r} must have no missing value (NaN); "
            f"got one in row {is_missing.argmax()}"
        )
    return column
