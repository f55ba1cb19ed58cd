"""A training table after type inference, whether it came from a frame or from a file."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData, read_column
from densefit.data.frames import RawColumn, as_raw_column, classify_time_zone, has_categorical_dtype
from densefit.data.levels import AMBIGUOUS_MARKERS
from densefit.data.table_view import TableView
from densefit.reading.schema import UTC, Column, ReadOptions

_DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class ParsedTable:
    columns: list[ColumnData]
    has_names: bool = True

    @classmethod
    def infer(cls, view: TableView, categorical: Iterable[str | int] = ()) -> Self:
        """Read every column as the kind that its contents show, unless `categorical` lists it."""
        forced = {view.find_name("categorical", column) for column in categorical}
        sources = {name: view.get_column(name) for name in view.indices}
        return cls(parse_columns(sources, forced), view.has_names)

    @classmethod
    def from_formats(
        cls, view: TableView, formats: Sequence[Column], categorical: Iterable[str | int] = ()
    ) -> Self:
        """For columns that the file reader has converted already."""
        forced = {view.find_name("categorical", column) for column in categorical}
        columns = []
        for own in formats:
            kind = "category" if own.name in forced else None
            columns.append(read_column(own.name, view.get_column(own.name), kind).with_format(own))
        return cls(list(map(_merge_marker_levels, columns)))

    @property
    def row_count(self) -> int:
        return len(self.columns[0])

    def take(self, row_indices: Array) -> ParsedTable:
        return replace(self, columns=[column.take(row_indices) for column in self.columns])

    def mark_text(self, text: Iterable[str | int], categorical: Iterable[str | int]) -> ParsedTable:
        """Return it with the `text` columns as text, and the `categorical` ones never so."""
        names = [column.name for column in self.columns]
        is_text = {own if isinstance(own, str) else names[own]: False for own in categorical}
        for name in (own if isinstance(own, str) else names[own] for own in text):
            if is_text.setdefault(name, True) is False:
                raise ValueError(f"a column is either text or categorical; got {name!r} as both")
        return replace(
            self, columns=[replace(c, is_text=is_text.get(c.name)) for c in self.columns]
        )

    def read_argument(self, parameter: str, value: Any) -> ColumnData:
        """Read an argument that is a value for each row, or the name of a column."""
        if isinstance(value, str):
            for column in self.columns:
                if column.name == value:
                    return column
            raise ValueError(f"{parameter} must name a column of X; got {value!r}")
        source = as_raw_column(value)
        shape = source.shape if isinstance(source, np.ndarray) else (len(source),)
        if shape != (self.row_count,):
            raise ValueError(f"{parameter} must have shape ({self.row_count},); got shape {shape}")
        is_label = parameter == "groups"
        column = read_column(parameter, source)
        if is_label and column.kind == "category":
            return column
        return parse_columns({parameter: source})[0]


def parse_columns(
    sources: dict[str, RawColumn],
    categorical: Collection[str] = (),
    options: ReadOptions = _DEFAULT_OPTIONS,
) -> list[ColumnData]:
    """Infer the kinds of columns in memory by the rules of the file reader."""
    from densefit.data.cell_parsing import infer_columns  # which imports Polars

    columns = [
        _read_typed_column(name, source, "category" if name in categorical else None)
        for name, source in sources.items()
    ]
    return [
        own if has_categorical_dtype(sources[own.name]) else _merge_marker_levels(own)
        for own in infer_columns(columns, sources, categorical, options)
    ]


def _merge_marker_levels(column: ColumnData) -> ColumnData:
    """Make missing the labels that `pandas.read_csv` does, so that its frames predict alike.

    The missing value is a level too, so nothing is lost unless a column has both. Then only "None"
    is merged, as it is in tables that also write "NA" for a missing value.
    """
    if not (markers := {*AMBIGUOUS_MARKERS}.intersection(column.levels)):
        return column
    if column.is_missing.any():
        markers &= {"None"}
    elif len(labels := markers - {"None"}) > 1:
        markers -= labels
    return column.rename_levels([None if own in markers else own for own in column.levels])


def _read_typed_column(name: str, source: RawColumn, kind: str | None) -> ColumnData:
    column = read_column(name, source, kind)
    if column.kind != "date":
        return column
    # A timestamp without a time zone counts as UTC.
    return column.with_format(Column(name, "date", unit=classify_time_zone(source) or UTC))
