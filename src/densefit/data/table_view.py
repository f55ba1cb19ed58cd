"""A data frame or an array, as named columns."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from densefit.arrays import Array, unwrap_tensor
from densefit.data.frames import RawColumn, as_raw_column, to_object_matrix, unwrap_frame
from densefit.data.labels import to_dense
from densefit.formatting import format_list


@dataclass
class TableView:
    data: Any  # a data frame, a dict of columns, or an array with a row for each column
    row_count: int
    keys: Sequence[Any]  # the subscripts of `data`. In pandas they may be numbers
    has_names: bool = False  # or else the names are x0, x1, ...
    matrix: Array | None = None  # of a list of dicts, with a row for each column

    @classmethod
    def wrap(cls, X: Any) -> TableView:
        if isinstance(X, TableView):
            return X
        X = to_dense(X)
        if isinstance(X, Mapping):
            return cls._wrap_mapping(X)
        if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
            return cls._wrap_records(X)
        frame = None if isinstance(X, np.ndarray | list | tuple) else unwrap_frame(X)
        if frame is None:
            array = _as_matrix(X)
            return cls(array.T, len(array), range(array.shape[1]))
        X, keys = frame
        if not (keys and len(X)):
            raise ValueError(f"X must have at least 1 row and 1 column; got shape {X.shape}")
        table = cls(X, len(X), keys, keys != list(range(len(keys))))
        if len(table.indices) < len(keys):
            repeated = [name for name, count in Counter(map(str, keys)).items() if count > 1]
            raise ValueError(
                f"X's column names must differ as text; got {format_list(repeated)} twice"
            )
        return table

    @classmethod
    def _wrap_mapping(cls, X: Mapping[Any, Any]) -> TableView:
        """It is a table if every value is a column, and otherwise one row."""
        if not X or not all(map(_is_column, X.values())):
            return cls._wrap_records([X])
        columns = {key: as_raw_column(values) for key, values in X.items()}
        if len(lengths := set(map(len, columns.values()))) > 1 or 0 in lengths:
            raise ValueError(
                f"X's columns must have one length, of 1 or more; got {sorted(lengths)}"
            )
        return cls(columns, lengths.pop(), list(X), True)

    @classmethod
    def _wrap_records(cls, records: Sequence[Any]) -> TableView:
        """A key that only some records have is a missing value in the others."""
        for row, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise TypeError(
                    f"X's rows must all be dicts; got a {type(record).__name__} in row {row}"
                )
        if not (keys := list(dict.fromkeys(chain.from_iterable(records)))):
            raise ValueError("X must have at least 1 column; got an empty dict")
        cells = (record.get(key) for key in keys for record in records)
        matrix = np.fromiter(cells, object, len(keys) * len(records)).reshape(len(keys), -1)
        return cls(dict(zip(keys, matrix, strict=True)), len(records), keys, True, matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, len(self.keys)

    def select(self, names: Iterable[str]) -> TableView:
        columns = {name: self.get_column(name) for name in names}
        return TableView(columns, self.row_count, list(columns), True)

    @property
    def is_array(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @cached_property
    def indices(self) -> dict[str, int]:
        """Each column's index, by name."""
        prefix = "" if self.has_names else "x"
        return {f"{prefix}{key!s}": index for index, key in enumerate(self.keys)}

    def get_column(self, name: str) -> RawColumn:
        return self.data[self.keys[self.indices[name]]]

    def get_columns(
        self, names: Sequence[str] | None = None, optional_names: Collection[str] = ()
    ) -> Array | list[RawColumn]:
        """Return the columns with these names, or all: in one array, where that is fastest.

        An optional column that the table lacks is empty.
        """
        if names is None:
            if self.is_array:
                return self.data  # type: ignore[no-any-return]
            names = list(self.indices)
        if absent := [name for name in names if name not in self.indices]:
            if required := [name for name in absent if name not in optional_names]:
                raise ValueError(
                    f"X must have every column that the model had; it lacks {format_list(required)}"
                )
            empty = np.full(self.row_count, np.nan)
            return [empty if name in absent else self.get_column(name) for name in names]
        if self.matrix is not None:
            return self.matrix.take([self.indices[name] for name in names], axis=0)
        if 2 * len(names) >= len(self.keys) and (matrix := to_object_matrix(self.data)) is not None:
            return matrix.take([self.indices[name] for name in names], axis=0)
        return list(map(self.get_column, names))

    def check_order(self, names: list[str]) -> None:
        """Reject matching by position where numbers, read as names, would match otherwise."""
        own = list(map(str, self.keys))
        if own != names and set(own) == set(names):
            raise ValueError(
                f"X's numbered columns must be in the order of training, {format_list(names)}; "
                f"got {format_list(own)}. Reorder them, or pass an array"
            )

    def find_name(self, parameter: str, column: str | int) -> str:
        """Return the name of a column that is given by name, or by position from 0."""
        if isinstance(column, str) and column in self.indices:
            return column
        names = list(self.indices)
        if isinstance(column, Integral) and type(column) is not bool and 0 <= column < len(names):
            if column in self.keys and self.keys[int(column)] != column:
                raise ValueError(
                    f"{parameter} must be unambiguous; got {column}, which is one column's name "
                    f"and another's position. Write {str(column)!r} or {names[int(column)]!r}"
                )
            return names[int(column)]
        raise ValueError(
            f"{parameter} must name columns of X, or give their positions; got {column!r}"
        )


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)


def _as_matrix(X: Any) -> Any:
    X = unwrap_tensor(X)
    if isinstance(X, list | tuple | np.ma.MaskedArray):
        X = as_raw_column(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X  # `check_array` would take 50 µs to confirm that
    from sklearn.utils import check_array

    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
