"""Workbooks (xlsx, xlsb, xls and ods) as a table source whose cells keep their types."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import polars as pl
import python_calamine as calamine

from densefit.formatting import format_list, format_value
from densefit.reading import workbook_xml
from densefit.reading.layout import detect_layout
from densefit.reading.schema import ReadOptions, TableError, match_name
from densefit.reading.size_limits import check_memory, get_memory_budget, read_whole_file
from densefit.reading.source import SAMPLE_ROW_COUNT, TableSource, create_frame_source
from densefit.reading.totals import is_totals_label
from densefit.reading.typed_cells import create_cells
from densefit.reading.workbook_xml import CellRange

type Grid = list[list[Any]]

_BYTES_PER_CELL = 80  # in calamine, and as a Python object
_DAY = timedelta(days=1)
_ISO_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d?)M(\d\d?(?:\.\d+)?)S")
_CORRUPTION_ERRORS = (
    *(calamine.CalamineError, OverflowError, ParseError, KeyError),
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
)


def open_workbook(
    path: str, file: IO[bytes], options: ReadOptions, expected_keys: Collection[str]
) -> TableSource:
    try:
        workbook = _Workbook(path, read_whole_file(path, file, expansion=2))
        sheet = workbook.select_sheet(options.sheet)
        check_memory(path, sheet.height * sheet.width * _BYTES_PER_CELL, get_memory_budget())
        grid, merged_ranges = sheet.to_python(empty_as_none=True), workbook.get_merged_ranges(sheet)
    except calamine.PasswordError:
        raise TableError(f"{path} is password-protected; save it without the password") from None
    except TableError:
        raise
    except BaseException as error:
        # calamine's panics have a class that cannot be imported.
        if not isinstance(error, _CORRUPTION_ERRORS) and type(error).__name__ != "PanicException":
            raise
        raise TableError(f"{path} is corrupt, too large or not a workbook: {error}") from None
    _fill_merged_rows(grid, merged_ranges)
    first_rows = [list(map(_format_cell, row)) for row in grid[:SAMPLE_ROW_COUNT]]
    layout = detect_layout(path, first_rows, options.header, expected_keys)
    _fill_merged_columns(grid, merged_ranges, layout.first_data_row)
    columns = zip(*grid[layout.first_data_row :], strict=True)
    frame = pl.DataFrame(list(map(workbook.create_column, layout.names, columns, strict=False)))
    notes = layout.notes
    if len(workbook.sheet_names) > 1 and options.sheet is None:
        notes = [
            f"read sheet {format_value(sheet.name)} of {format_list(workbook.sheet_names)}; "
            "pass `sheet` to select another",
            *notes,
        ]
    first_row_number = (sheet.start or (0, 0))[0] + layout.first_data_row + 1
    return replace(
        create_frame_source(path, frame, layout.has_header, first_row_number),
        names=layout.names,
        is_grid=True,
        notes=notes,
        uses_1904_dates=workbook.uses_1904_dates,
        has_unnamed_index=layout.has_unnamed_index,
    )


class _Workbook:
    def __init__(self, path: str, data: bytes) -> None:
        self._path, self._workbook = path, calamine.load_workbook(io.BytesIO(data))
        self._archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        self._is_ods = self._archive is not None and workbook_xml.is_ods(self._archive)
        self.sheet_names = self._workbook.sheet_names
        self.uses_1904_dates = (
            workbook_xml.uses_1904_dates(self._archive) if self._archive else None
        )

    def select_sheet(self, query: str | None) -> calamine.CalamineSheet:
        """The default is the first visible sheet that is at least a quarter of the largest."""
        if query is not None:
            if (name := match_name(self.sheet_names, query)) is None:
                names = format_list(self.sheet_names)
                raise TableError(f"{self._path} has no sheet {query!r}; its sheets are {names}")
            return self._load_sheet(name)
        metadata = self._workbook.sheets_metadata
        metadata = [own for own in metadata if own.typ == calamine.SheetTypeEnum.WorkSheet]
        visible = [own for own in metadata if own.visible == calamine.SheetVisibleEnum.Visible]
        if not (sheets := [self._load_sheet(own.name) for own in visible or metadata]):
            raise TableError(f"{self._path} has no worksheet")
        largest_size = max(sheet.height * sheet.width for sheet in sheets)
        return next(sheet for sheet in sheets if sheet.height * sheet.width >= largest_size / 4)

    def _load_sheet(self, name: str) -> calamine.CalamineSheet:
        if self._archive and (corner := workbook_xml.find_stray_cell(self._archive, name)):
            raise TableError(
                f"{self._path}: sheet {format_value(name)} reaches to {corner} but is almost "
                "empty; delete the stray cells, or select another with `sheet`"
            )
        return self._workbook.get_sheet_by_name(name, load_merged_cells=not self._is_ods)

    def get_merged_ranges(self, sheet: calamine.CalamineSheet) -> list[CellRange]:
        """Return the ranges that start within the sheet's filled cells, as indices into those."""
        if self._archive and self._is_ods:
            ranges = workbook_xml.find_ods_merged_ranges(self._archive, sheet.name)
        else:
            ranges = sheet.merged_cell_ranges
        top, left = sheet.start or (0, 0)
        return [
            ((first[0] - top, first[1] - left), (last[0] - top, last[1] - left))
            for first, last in ranges
            if 0 <= first[0] - top < sheet.height and 0 <= first[1] - left < sheet.width
        ]

    def create_column(self, name: str, values: Sequence[Any]) -> pl.Series:
        if "" in values:  # an error, or a formula's empty result
            values = [None if own == "" else own for own in values]
        if self._is_ods:
            values = [_parse_iso_duration(own) if type(own) is str else own for own in values]
        types = set(map(type, values))
        if not types.isdisjoint((time, timedelta, datetime, date)):
            values, types = _unify_durations(values, bool(self.uses_1904_dates)), set()
        cells = create_cells(name, values, types)
        # A workbook stores every number as a float.
        if cells.dtype == pl.Float64 and ((cells == cells.floor()) & (cells.abs() < 2**53)).all():
            return cells.cast(pl.Int64)
        return cells


def _fill_merged_rows(grid: Grid, ranges: Sequence[CellRange]) -> None:
    for (top, left), (bottom, _) in ranges:
        for row in grid[top + 1 : bottom + 1]:
            row[left] = grid[top][left]


def _fill_merged_columns(grid: Grid, ranges: Sequence[CellRange], first_data_row: int) -> None:
    """A title, a footnote or a totals label that spans columns stays one cell."""
    for (top, left), (bottom, right) in ranges:
        value = grid[top][left]
        if right > left and not (isinstance(value, str) and is_totals_label(value)):
            for row in grid[max(top, first_data_row) : bottom + 1]:
                if row.count(None) < len(row) - 1:
                    row[left : right + 1] = [value] * len(row[left : right + 1])


def _format_cell(value: Any) -> str:
    """Return a cell as text, to find the header and to name the columns."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return str(int(value))
        case timedelta():
            return str(value.total_seconds())
    return f"{value} 00:00:00" if type(value) is date else str(value)


def _parse_iso_duration(text: str) -> timedelta | str:
    """calamine leaves an ods time as text if it is negative or reaches 24 hours."""
    if not (match := _ISO_DURATION.fullmatch(text)):
        return text
    duration = timedelta(hours=int(match[2]), minutes=int(match[3]), seconds=float(match[4]))
    return -duration if match[1] else duration


def _unify_durations(values: Sequence[Any], uses_1904_dates: bool) -> Sequence[Any]:
    """Make a column's times durations if any lies outside one day, and otherwise times of day.

    In the format h:mm, 30 hours load as a date in the first year of the date system.
    """
    first_year = 1904 if uses_1904_dates else 1900
    has_dates = any(own.year != first_year for own in values if isinstance(own, date))
    types = (time, timedelta) if has_dates else (time, timedelta, date)
    durations = {own: _convert_to_duration(own) for own in values if isinstance(own, types)}
    if all(timedelta() <= own < _DAY for own in durations.values()):
        times = {own: (datetime.min + duration).time() for own, duration in durations.items()}
        return [times.get(own, own) for own in values] if times else values
    return [durations.get(own, own) for own in values]


def _convert_to_duration(value: time | date | timedelta) -> timedelta:
    if isinstance(value, time):
        return datetime.combine(date.min, value) - datetime.min
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        # The 1900 system has a 29 February 1900.
        epoch = datetime(1899, 12, 31 if moment.month < 3 else 30)
        return moment - (epoch if moment.year == 1900 else datetime(1904, 1, 1))
    return value
