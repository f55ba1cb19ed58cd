"""The columns of a data frame, or the cells of a pandas row, matched by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from narwhals import dependencies

from densefit.data.frames import to_array, unwrap_frame
from densefit.data.table_view import TableView


def get_column_names(X: Any) -> list[str] | None:
    """Return None unless X is a frame, or a pandas row, with labels other than 0, 1, 2, ..."""
    table = _wrap_table(X)
    return list(table.indices) if table and table.has_names else None


def select_columns(X: Any, names: Sequence[str]) -> Any:
    """Return these columns of X in this order, or X itself if it has no other names."""
    table = _wrap_table(X)
    if table is None or not table.has_names or list(table.indices) == names:
        return X
    matrix = np.column_stack([to_array(column) for column in table.get_columns(names)])
    return matrix[0] if dependencies.is_pandas_series(X) else matrix


def _wrap_table(X: Any) -> TableView | None:
    if dependencies.is_pandas_series(X):
        return TableView.wrap(X.to_frame().T) if X.index.inferred_type == "string" else None
    return None if unwrap_frame(X) is None else TableView.wrap(X)
