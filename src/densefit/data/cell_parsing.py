"""The file reader's type inference and parsing, applied to the columns of a table in memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, override

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.data.column_data import ColumnData, read_column
from densefit.data.frames import RawColumn, has_categorical_dtype, to_list
from densefit.data.kinds import KINDS, infer_value_kind
from densefit.formatting import format_value
from densefit.reading import dates, numbers
from densefit.reading.columns import ColumnReader
from densefit.reading.labels import read_labels
from densefit.reading.schema import Column, ReadOptions, TableError
from densefit.reading.source import SAMPLE_ROW_COUNT, TableSource
from densefit.reading.typed_cells import create_cells
from densefit.reading.units import CellMismatch

_EPOCH = datetime(1970, 1, 1)


class _FrameReader(ColumnReader):
    """Its errors count rows from 0, and name no option that only files have."""

    def __init__(self, columns: Sequence[pl.Series], options: ReadOptions) -> None:
        sample = pl.DataFrame([cells.head(SAMPLE_ROW_COUNT) for cells in columns])
        super().__init__(TableSource("X", sample.columns, sample, lambda _: iter(())), options)

    @override
    def _create_parse_error(
        self,
        column: Column,
        cells: pl.Series,
        parse_failures: pl.Series,
        row_numbers: pl.Series,
        hint_suffix: str,
    ) -> TableError:
        index = parse_failures.arg_true()[0]
        unit = f" in {column.unit!r}" if column.kind == "number" and column.unit else ""
        return TableError(
            f"column {cells.name!r} must hold a {column.kind}{unit}; "
            f"got {format_value(cells[index])} in row {row_numbers[index]}"
            + ". Correct it, or list the column in `categorical`"
            * bool(hint_suffix)
        )

    @override
    def _create_error(
        self, mismatch: CellMismatch, cells: pl.Series, row_numbers: pl.Series
    ) -> TableError:
        index = mismatch.row_index
        return TableError(
            f"column {cells.name!r} {mismatch.expectation}; got {format_value(cells[index])} in "
            f"row {row_numbers[index]}. {mismatch.hint[0].upper()}{mismatch.hint[1:]}"
        )


def infer_columns(
    columns: Sequence[ColumnData],
    sources: Mapping[str, RawColumn],
    categorical: Collection[str],
    options: ReadOptions,
) -> list[ColumnData]:
    """Return `columns`, which are as their dtypes show them, with the kinds of their contents."""
    categorical = {
        *categorical,
        *(name for name in sources if has_categorical_dtype(sources[name])),
    }
    cells = {
        own.name: _create_training_cells(own, sources[own.name], own.name in categorical)
        for own in columns
        if _needs_reader(own, sources[own.name], options)
    }
    if not cells:
        return list(columns)
    reader = _FrameReader(list(cells.values()), options)
    return [
        _infer_column(reader, own, cells[own.name], own.name in categorical, sources[own.name])
        if own.name in cells
        else own
        for own in columns
    ]


def parse_cells(column: Column, items: Sequence[Any], row_indices: Array) -> Array:
    """Return the float64 values of strings, or of serial dates, in a training column's format."""
    cells = create_cells(column.name, list(map(_convert_to_builtin, items)))
    unresolved = replace(column, decimal=None, date_order=None)  # as for a later file
    reader = _FrameReader([cells], ReadOptions())
    _, values = reader.convert_column(unresolved, cells, pl.Series(row_indices), column)
    return read_column(column.name, values).values


def _needs_reader(column: ColumnData, source: RawColumn, options: ReadOptions) -> bool:
    if column.kind == "category":
        is_declared = has_categorical_dtype(source) and not options.missing
        return bool(column.levels) and not is_declared and column.is_unicode
    if column.kind != "number" or not len(values := column.present_values):
        return False
    low, high = float(values.min()), float(values.max())
    may_be_serial = dates.is_serial_date(low) and dates.is_serial_date(high)
    may_be_codes = numbers.MIN_LONG_INTEGER <= max(-low, high) < 2**63
    return may_be_serial or may_be_codes or bool(options.missing)


def _create_training_cells(column: ColumnData, source: RawColumn, is_declared: bool) -> pl.Series:
    if column.kind == "category" and (is_declared or column.has_only_strings):
        return pl.Series(column.name, [*column.levels, None], pl.String).gather(column.values)
    return create_cells(column.name, list(map(_convert_to_builtin, to_list(source))))


def _convert_to_builtin(value: Any) -> object:
    """Return a cell of NumPy, pandas or Arrow as the Python type of its kind."""
    match kind := infer_value_kind(value):
        case None:
            return None
        case "category":
            return str(value)
        case "boolean":
            return bool(value)
        case "number":
            return int(value) if isinstance(value, int | np.integer) else float(value)
    duration = timedelta(seconds=KINDS[kind].to_float(value))
    return _EPOCH + duration if kind == "date" else duration


def _infer_column(
    reader: ColumnReader, column: ColumnData, cells: pl.Series, is_declared: bool, source: RawColumn
) -> ColumnData:
    row_indices = pl.int_range(len(cells), eager=True)
    try:
        cell_format, values = reader.infer_column(cells, row_indices, is_declared)
    except TableError as error:
        if "; pass `" not in str(error):
            raise
        raise TableError(f"{error} in the options of train_table, or convert the column") from None
    if cell_format.kind != "category":
        return read_column(column.name, values).with_format(cell_format)
    if not values.count():  # like an empty column of numbers, it accepts any type later
        return read_column(column.name, values.cast(pl.Float64))
    if column.kind != "category":
        column = read_column(column.name, source, "category")
    labels = read_labels(cell_format, pl.Series(column.levels, dtype=pl.String)).to_list()
    return column.rename_levels(labels).with_format(cell_format)
