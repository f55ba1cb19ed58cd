"""Cells whose format stores their type, including columns that mix several types."""

import json
from collections.abc import Collection, Sequence
from datetime import date, datetime, time, timedelta
from types import NoneType
from typing import Any

import polars as pl

# A column of several types. `text` shows every cell, and at most one other field has its value.
_VALUE_DTYPES = {
    " number": pl.Float64(),
    " date": pl.Datetime("us"),
    " time": pl.Time(),
    " duration": pl.Duration("us"),
}
MIXED = pl.Struct({" text": pl.String(), **_VALUE_DTYPES})
_UNREADABLE_PREFIX = " unreadable "
_DTYPES_BY_TYPE: dict[type, pl.DataType] = {
    str: pl.String(),
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    date: pl.Date(),
    datetime: pl.Datetime("us"),
    time: pl.Time(),
    timedelta: pl.Duration("us"),
}


def create_cells(name: str, values: Sequence[Any], types: Collection[type] = ()) -> pl.Series:
    """Return Python values as a column. `types` are the whole column's, if this is a part of it."""
    types = {*(types or map(type, values))} - {NoneType}
    if types == {date, datetime}:
        values = [datetime.combine(own, time()) if type(own) is date else own for own in values]
        types = {datetime}
    if len(types) <= 1:
        return _create_uniform_cells(name, values, next(iter(types), str))
    if types == {int, float}:
        return _create_uniform_cells(name, values, float)
    parts = (
        _create_uniform_cells(name, [own if type(own) is part else None for own in values], part)
        for part in types
    )
    frames = [convert_to_mixed(part, True).struct.unnest() for part in parts]
    fields = (pl.coalesce(frame[field] for frame in frames) for field in frames[0].columns)
    return pl.select(fields).to_struct(name)


def _create_uniform_cells(name: str, values: Sequence[Any], value_type: type) -> pl.Series:
    if value_type not in _DTYPES_BY_TYPE:  # JSON's arrays are labels, as they are in CSV
        values = [None if own is None else json.dumps(own, ensure_ascii=False) for own in values]
    try:
        return pl.Series(name, values, _DTYPES_BY_TYPE.get(value_type, pl.String))
    except OverflowError, TypeError, UnicodeError:  # over 64 bits, or an unpaired surrogate
        text = [
            None if own is None else str(own).encode(errors="replace").decode() for own in values
        ]
        return pl.Series(name, text, pl.String)


def create_unreadable_cells(name: str, type_name: str, row_count: int) -> pl.Series:
    """Return a placeholder, which is an error only if its column is used."""
    field = pl.repeat(None, row_count, dtype=pl.Boolean, eager=True)
    return field.to_frame(_UNREADABLE_PREFIX + type_name).to_struct(name)


def get_unreadable_type(dtype: pl.DataType) -> str | None:
    """Return the stored type's name, if `dtype` is that of `create_unreadable_cells`."""
    name = dtype.fields[0].name if isinstance(dtype, pl.Struct) and dtype.fields else ""
    return name.removeprefix(_UNREADABLE_PREFIX) if name.startswith(_UNREADABLE_PREFIX) else None


def is_supported(dtype: pl.DataType) -> bool:
    return dtype == MIXED or not (dtype.is_nested() or dtype in (pl.Binary, pl.Object))


def format_cells(cells: pl.Series, has_full_dates: bool = False) -> pl.Series:
    """Return every cell as text, for labels and messages. A duration is its number of seconds.

    With `has_full_dates`, a date has a time of day, since workbooks do not distinguish the two.
    """
    if cells.dtype == MIXED:
        return get_field(cells, "text")
    if cells.dtype == pl.Duration:
        cells = convert_to_seconds(cells)
    if has_full_dates and cells.dtype in (pl.Date, pl.Datetime(time_zone=None)):
        return cells.cast(pl.Datetime("us")).dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    return cells.cast(pl.String)


def convert_to_seconds(durations: pl.Series) -> pl.Series:
    """Unlike `total_seconds(fractional=True)`, this is exact for whole seconds."""
    whole_seconds = durations.dt.total_seconds()
    remainders = durations - (whole_seconds * 1000).cast(pl.Duration("ms")).cast(durations.dtype)
    return remainders.dt.total_seconds(fractional=True) + whole_seconds


def get_field(cells: pl.Series, field: str) -> pl.Series:
    """Return a mixed column's "text", "number", "date", "time" or "duration"."""
    return cells.struct.field(f" {field}").alias(cells.name)


def get_text_cells(cells: pl.Series) -> pl.Series:
    """Return a text or mixed column as text, with null where a cell has another type."""
    if cells.dtype != MIXED:
        return cells
    is_text = pl.all_horizontal(pl.col(*_VALUE_DTYPES).is_null())
    text = pl.when(is_text).then(" text").alias(cells.name)
    return cells.struct.unnest().select(text).to_series()


def convert_to_mixed(cells: pl.Series, has_full_dates: bool = False) -> pl.Series:
    dtype = cells.dtype
    if dtype == MIXED:
        return cells
    if dtype.is_float():
        cells = cells.cast(pl.Float64).fill_nan(None)
    own_dtype = (
        pl.Float64 if dtype.is_numeric() else pl.Datetime if dtype == pl.Date else type(dtype)
    )
    fields = [
        (cells if other == own_dtype else pl.repeat(None, len(cells), eager=True))
        .cast(other, strict=False)
        .alias(field)
        for field, other in _VALUE_DTYPES.items()
    ]
    text = format_cells(cells, has_full_dates).alias(" text")
    if dtype.is_float():
        text = text.str.strip_suffix(".0")
    return pl.DataFrame([text, *fields]).to_struct(cells.name)


def concatenate_blocks(blocks: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate blocks in which a column's type may differ, as it can between files."""
    if all(block.dtypes == blocks[0].dtypes for block in blocks):
        return pl.concat(blocks, rechunk=False)
    columns = zip(*(block.get_columns() for block in blocks), strict=True)
    return pl.DataFrame(list(map(_concatenate_cells, columns)))


def _concatenate_cells(parts: Sequence[pl.Series]) -> pl.Series:
    filled = [part for part in parts if part.count()] or parts[:1]
    dtypes = {part.dtype for part in filled}
    if len(dtypes) == 1:
        return pl.concat(part if part.count() else filled[0].clear(len(part)) for part in parts)
    if unsupported := [dtype for dtype in dtypes if not is_supported(dtype)]:
        type_name = get_unreadable_type(unsupported[0]) or str(unsupported[0])
        return create_unreadable_cells(parts[0].name, type_name, sum(map(len, parts)))
    parts = [part if part.count() else filled[0].clear(len(part)) for part in parts]
    if all(dtype.is_numeric() for dtype in dtypes):
        return pl.concat((part.to_frame() for part in parts), how="vertical_relaxed").to_series()
    return pl.concat(map(convert_to_mixed, parts))
