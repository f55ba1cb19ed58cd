"""A data frame of any library, in the form in which the file reader gives a table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densefit.data.column_data import ColumnData, read_column
from densefit.data.frames import RawColumn, unwrap_frame
from densefit.data.kinds import describe_column
from densefit.data.parsed_table import parse_columns
from densefit.data.table_view import TableView
from densefit.formatting import format_list
from densefit.reading.schema import ReadOptions, find_column
from densefit.reading.table import Table

_TEMPORAL_TYPES: dict[str, pl.DataType] = {"date": pl.Datetime("us"), "time": pl.Duration("us")}


def wrap_named_frame(data: Any) -> TableView:
    if unwrap_frame(data) is None:
        raise TypeError(
            f"data must be a path, or a pandas, Polars or Arrow table; got {type(data).__name__}"
        )
    if not (view := TableView.wrap(data)).has_names:
        raise ValueError("data must have column names; got only the positions 0, 1, ...")
    return view


def check_frame_options(options: ReadOptions, is_training: bool = False) -> None:
    """Without a file, only the options on columns apply and, in training, those on their cells."""
    others, defaults = replace(options, categorical=(), ignore=(), shared_with=()), ReadOptions()
    if is_training:
        others = replace(others, missing=(), decimal=None, date_order=None)
    if given := [name for name, value in vars(others).items() if value != getattr(defaults, name)]:
        raise ValueError(f"the options {format_list(given)} need a file; got a table in memory")


def convert_frame(
    view: TableView, options: ReadOptions, label_names: Sequence[str]
) -> tuple[Table, list[ColumnData]]:
    """Also return the columns as the estimators read them."""
    names = list(view.indices)
    ignored, categorical = (
        {find_column(names, name) for name in own} for own in (options.ignore, options.categorical)
    )
    sources = {name: view.get_column(name) for name in names if name not in ignored}
    labels = {name: _read_labels(name, sources[name], options.missing) for name in label_names}
    columns = [
        labels.get(own.name, own) if own.kind == "category" else own
        for own in parse_columns(sources, categorical, options)
    ]
    for name in (name for name in names if name in ignored):  # it may still set the split
        with suppress(TypeError, ValueError):
            columns += [
                own for own in parse_columns({name: view.get_column(name)}) if own.is_unicode
            ]
    table = Table(
        pl.DataFrame(list(map(convert_to_series, columns))),
        tuple(own.format or describe_column(own.name, own.kind) for own in columns),
        tuple(names),
        notes=(),
        label_text=pl.DataFrame(list(map(convert_to_series, labels.values()))),
        empty_names=(),
    )
    return table, columns


def _read_labels(name: str, source: RawColumn, missing_markers: Sequence[str]) -> ColumnData:
    """A frame's classes stay as it spells them."""
    column = read_column(name, source, "category")
    return column.rename_levels([None if own in missing_markers else own for own in column.levels])


def convert_to_series(column: ColumnData) -> pl.Series:
    if column.kind == "category":
        return pl.Series(column.name, [*column.levels, None], pl.String).gather(column.values)
    if dtype := _TEMPORAL_TYPES.get(column.kind):
        microseconds = pl.Series(column.name, np.round(column.values * 1e6), nan_to_null=True)
        return microseconds.cast(pl.Int64).cast(dtype)
    series = pl.Series(column.name, column.values, nan_to_null=True)
    return series.cast(pl.Boolean) if column.kind == "boolean" else series
