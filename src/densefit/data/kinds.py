"""The kinds of column: how each is recognised, and how its values become numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.reading.schema import UTC as UTC_UNIT
from densefit.reading.schema import Column
from densefit.reading.schema import Kind as FileKind

_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")


@dataclass(frozen=True)
class ColumnKind:
    name: str
    description: str  # of its float64 value, for the users of an export
    file_kind: FileKind  # the type as which a file's column is read
    dtype_codes: str = ""  # the `dtype.kind` of its arrays
    value_types: Any = ()  # of its Python objects
    to_float: Callable[[Any], float] = float


def convert_array(array: Array) -> Array:
    """Return float64 values of an array whose dtype some kind claims."""
    if array.dtype.kind in "Mm":
        return np.asarray((array - _EPOCH if array.dtype.kind == "M" else array) / _SECOND)
    return np.ascontiguousarray(array, np.float64)


def _convert_to_seconds(value: Any) -> float:
    value = _get_start_time(value)
    if hasattr(value, "to_numpy"):  # pandas' own, whose nanoseconds Python's methods would drop
        value = value.to_numpy()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(convert_array(np.asarray(value)))
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    return float(value.total_seconds())


def _get_start_time(value: Any) -> Any:
    return getattr(value, "start_time", value)  # of a pandas Period


# A value has the first kind whose `value_types` it matches, and is otherwise a category.
KINDS = {
    kind.name: kind
    for kind in (
        ColumnKind("boolean", "1 for true and 0 for false", "boolean", "b", bool | np.bool_),
        ColumnKind(
            "date",
            "seconds since 1970-01-01 UTC",
            "date",
            "M",
            date | np.datetime64,
            _convert_to_seconds,
        ),
        ColumnKind(
            "time", "seconds", "time", "m", time | timedelta | np.timedelta64, _convert_to_seconds
        ),
        ColumnKind("number", "a number", "number", "iuf", Real | Decimal),
        ColumnKind("category", "a category's number", "category"),
    )
}
KINDS_BY_DTYPE = {code: kind.name for kind in KINDS.values() for code in kind.dtype_codes}


def describe_column(name: str, kind: str) -> Column:
    """Return the default format of a kind. UTC conflicts with no other time zone."""
    return Column(name, KINDS[kind].file_kind, unit=UTC_UNIT * (kind == "date"))


def infer_value_kind(value: Any) -> str | None:
    """Return None if it is missing: None, or unequal to itself, as NaN, NaT and pandas' NA are."""
    if isinstance(value, str):
        return "category"
    is_itself = value == value
    if value is None or not (is_itself is True or is_itself is np.True_):
        return None
    value = _get_start_time(value)
    return next((k.name for k in KINDS.values() if isinstance(value, k.value_types)), "category")


def are_compatible(actual: str, expected: str) -> bool:
    return actual == expected or {actual, expected} == {"number", "boolean"}


def format_level(value: Any) -> str | None:
    """7, 7.0 and "7" are one level: a missing value turns pandas' whole numbers into floats."""
    if type(value) in (str, int):
        return str(value)
    if (kind := infer_value_kind(value)) is None:
        return None
    if kind in ("date", "time"):
        value = _convert_to_seconds(value)
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer():
        value = int(value)
    return str(value.normalize() if isinstance(value, Decimal) else value)
