"""One column of a user's table, as float64 values or as category codes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.frames import RawColumn, factorize_strings, is_categorical, to_array, to_list
from densefit.data.kinds import (
    KINDS,
    KINDS_BY_DTYPE,
    are_compatible,
    convert_array,
    format_level,
    infer_value_kind,
)
from densefit.reading.schema import Column

_PLAIN_TYPES = {float, int, bool, NoneType, np.float64, np.float32, np.int64}


@dataclass(frozen=True)
class ColumnData:
    """A category's values are codes: indices into `levels`, and len(levels) where missing.

    Any other kind's are float64, and NaN where missing.
    """

    name: str
    kind: str
    values: Array
    levels: Sequence[str] = ()
    has_only_strings: bool = True  # or else some of a category's cells were numbers or dates
    # By each other spelling that the cells had, its level, or None for the missing value.
    spellings: Mapping[str, str | None] = field(default_factory=dict)
    format: Column | None = None  # as the file reader inferred it, unless that is the default
    is_identifier: bool = False  # of the rows, so that nothing is learned from it
    is_text: bool | None = None  # whether a category is text; None to infer it

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_missing(self) -> Array:
        is_category = self.kind == "category"
        return np.asarray(self.values == len(self.levels) if is_category else np.isnan(self.values))

    @property
    def present_values(self) -> Array:
        return np.asarray(self.values[~self.is_missing])

    @property
    def is_constant(self) -> bool:
        return bool(self.values.min() == self.values.max() or self.is_missing.all())

    @property
    def is_unicode(self) -> bool:
        """Whether no level has a lone surrogate, which Polars cannot hold."""
        text = "".join(self.levels)
        return text.isascii() or text.encode(errors="ignore").decode() == text

    @property
    def is_ignored(self) -> bool:
        return self.is_identifier or self.is_constant

    def count_distinct(self) -> int:
        """A missing value counts as one."""
        return len(np.unique(self.values))

    def take(self, row_indices: Array) -> ColumnData:
        return replace(self, values=self.values[row_indices])

    def with_format(self, cell_format: Column) -> ColumnData:
        cell_format = replace(cell_format, kind=KINDS[self.kind].file_kind)
        is_plain = replace(cell_format, largest=None) == Column(self.name, cell_format.kind)
        return replace(self, format=None if is_plain and self.kind != "date" else cell_format)

    def rename_levels(self, names: Sequence[str | None]) -> ColumnData:
        """Levels that get one name are merged, and those that get None become missing."""
        renamed = {old: new for old, new in zip(self.levels, names, strict=True) if old != new}
        if not renamed:
            return self
        levels = sorted({name for name in names if name is not None})
        codes = {level: code for code, level in enumerate([*levels, None])}
        values = np.array([codes[name] for name in (*names, None)], np.int32)[self.values]
        earlier = {old: own and renamed.get(own, own) for old, own in self.spellings.items()}
        return replace(self, values=values, levels=levels, spellings=earlier | renamed)


def read_column(name: str, source: RawColumn, kind: str | None = None) -> ColumnData:
    """Read a column as `kind`, or as the kind that its dtype or its values show."""
    has_only_strings = is_categorical(source)
    if kind is None and has_only_strings:
        kind = "category"
    elif kind is None:
        source = to_array(source)
        kind = KINDS_BY_DTYPE.get(source.dtype.kind)
        kinds = {kind} if kind else _find_kinds(name, to_list(source))
        kind, has_only_strings = _choose_common_kind(kinds), kinds == {"category"}
    if kind != "category":
        return ColumnData(name, kind, read_floats(name, source, kind))
    codes, levels = factorize_strings(source) or _factorize(name, source)
    return ColumnData(name, kind, codes, levels, has_only_strings)


def _factorize(name: str, source: RawColumn) -> tuple[Array, list[str]]:
    seen: dict[str | None, int] = {None: 0}
    unsorted = read_codes(name, to_list(source), lambda level: seen.setdefault(level, len(seen)))
    levels = sorted(level for level in seen if level is not None)
    codes = np.argsort([seen[level] for level in (*levels, None)]).astype(np.int32)
    return codes[unsorted], levels


def read_codes(name: str, items: list[Any], get_code: Callable[[str | None], int]) -> Array:
    """Return `get_code` of each item's level, which is None where it is missing."""
    return _map_distinct(name, items, lambda value: get_code(format_level(value)), np.int32)


def read_floats(name: str, source: RawColumn, kind: str) -> Array:
    array = to_array(source)
    actual_kind = KINDS_BY_DTYPE.get(array.dtype.kind)
    if actual_kind is not None and are_compatible(actual_kind, kind):
        values = convert_array(array)
    elif are_compatible("number", kind) and _has_plain_objects(array):
        values = array.astype(np.float64)
    else:
        values = _convert_objects(name, to_list(array), kind)
    if np.count_nonzero(is_infinite := np.isinf(values)):
        row = is_infinite.argmax()
        raise ValueError(
            f"column {name!r} must hold finite numbers; got {values[row]} in row {row}"
        )
    return values


def read_plain_numbers(columns: Array) -> Array | None:
    """Read many columns at once, or return None if `read_floats` must look into them."""
    if _has_plain_objects(columns):
        columns = columns.astype(np.float64)
    is_plain = columns.dtype.kind in "biuf" and columns.itemsize <= 8
    return columns if is_plain and not np.count_nonzero(np.isinf(columns)) else None


def _has_plain_objects(array: Array) -> bool:
    return array.dtype.kind == "O" and _PLAIN_TYPES.issuperset(map(type, array.ravel("K").tolist()))


class _Memo(dict[Any, Any]):
    """Calls `function` once for each distinct value. `functools.cache` takes 5 µs to set up."""

    function: Callable[[Any], Any]

    def __missing__(self, value: Any) -> Any:
        result = self.function(value)
        if not isinstance(value, float) or value == value:  # no NaN is ever found again
            self[value] = result
        return result


def _map_distinct(
    name: str, items: list[Any], function: Callable[[Any], Any], dtype: type
) -> Array:
    memo = _Memo()
    keys: Iterable[Any] = items
    memo.function = function
    if len(set(map(type, items)) - {str, NoneType}) > 1:  # True equals 1, but is another level
        keys, memo.function = zip(map(type, items), items, strict=True), lambda k: function(k[1])
    try:
        return np.fromiter(map(memo.__getitem__, keys), dtype, len(items))
    except TypeError:
        for row, item in enumerate(items):
            if not isinstance(item, Hashable):
                raise TypeError(
                    "each cell of a table argument must be a string, a date or a number; "
                    f"got the type {type(item).__name__} in column {name!r}, row {row}"
                ) from None
        raise


def _convert_objects(name: str, items: list[Any], kind: str) -> Array:
    def convert_value(value: Any) -> float:
        if (actual := infer_value_kind(value)) is None:
            return np.nan
        if not are_compatible(actual, kind):
            row = _map_distinct(name, items, lambda v: infer_value_kind(v) == actual, bool).argmax()
            raise ValueError(f"column {name!r} must hold a {kind}; got {value!r} in row {row}")
        return KINDS[actual].to_float(value)

    return _map_distinct(name, items, convert_value, np.float64)


def _find_kinds(name: str, items: list[Any]) -> set[str]:
    return set(filter(None, _map_distinct(name, items, infer_value_kind, object)))


def _choose_common_kind(kinds: set[str]) -> str:
    if len(kinds) == 1:
        return next(iter(kinds))
    return "number" if kinds <= {"number", "boolean"} else "category"
