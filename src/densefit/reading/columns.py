"""Converting one column's cells to typed values, with an inferred or a specified type."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import polars as pl

from densefit.formatting import format_list, format_value
from densefit.reading import dates, numbers, units
from densefit.reading.cells import (
    is_missing,
    normalize_and_drop_missing,
    normalize_text,
    sample_evenly,
    set_null,
)
from densefit.reading.format_resolver import FormatResolver
from densefit.reading.inference import are_entry_errors, infer_kind
from densefit.reading.labels import infer_label_column, read_labels
from densefit.reading.labels import normalize_labels as normalize_labels
from densefit.reading.markers import NULL_WORDS
from densefit.reading.schema import SERIAL, Column, Kind, ReadOptions, TableError
from densefit.reading.source import TableSource
from densefit.reading.typed_cells import (
    MIXED,
    convert_to_mixed,
    convert_to_seconds,
    format_cells,
    get_field,
    get_text_cells,
    get_unreadable_type,
    is_supported,
)

DTYPES: dict[Kind, pl.DataType] = {
    "number": pl.Float64(),
    "category": pl.String(),
    "boolean": pl.Boolean(),
    "date": pl.Datetime("us"),
    "time": pl.Time(),
}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_MAX_VALUE_LENGTH = 400
_DAY_MICROSECONDS = 86_400_000_000


class ColumnReader:
    """Converts the columns of one file, which share its number and date formats."""

    def __init__(self, source: TableSource, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self._serial_date_names: set[str] = set()
        # Longer cells are neither numbers nor dates, and slow to match.
        sample = source.sample
        if sample.estimated_size() > 1 << 20:
            sample = sample.with_columns(pl.col(pl.String).str.head(_MAX_VALUE_LENGTH))
        self._text_samples = [cells for cells in sample if cells.dtype == pl.String]
        all_samples = self._text_samples + [
            get_text_cells(cells) for cells in sample if cells.dtype == MIXED
        ]
        self._resolver = FormatResolver(source, options, all_samples)
        self._value_markers = {*_find_markers_among_values(sample)}

    def find_plain_number_columns(self) -> set[str]:
        """Return the columns whose sample is plain numbers, which a parser may read as floats."""
        if not self._resolver.uses_decimal_points():
            return set()
        return {
            text.name
            for text in self._text_samples
            if numbers.cast_if_plain_numbers(text).dtype == pl.Float64
            and numbers.parse_plain_numbers(text, ".").count()
            and not numbers.are_identifiers(text)
        }

    def infer_column(
        self, cells: pl.Series, row_numbers: pl.Series, is_categorical: bool
    ) -> tuple[Column, pl.Series]:
        """Infer a column's type from all of its cells, and return it with the values."""
        column = Column(cells.name, "category", tuple(self._options.missing))
        kind = self._get_stored_kind(cells)
        if cells.dtype.is_integer() and numbers.are_merged_as_floats(cells):
            kind = "category"
        if kind not in (None, "category") and not is_categorical:
            unit = dates.classify_time_zone(cells) if kind == "date" else ""
            column = replace(column, kind=kind, unit=unit, is_duration=cells.dtype == pl.Duration)
            return self._finalize_column(*self.convert_column(column, cells, row_numbers, column))
        text = _mask_missing_markers(self.format_cells(cells), column.missing)
        sample = normalize_and_drop_missing(sample_evenly(text))
        if sample.is_empty():
            sample = normalize_and_drop_missing(text.unique())
        kind = "category" if is_categorical or kind else infer_kind(sample)
        if kind != "category" and not (kind == "number" and numbers.are_identifiers(text)):
            unit = numbers.infer_unit(sample) if kind == "number" else ""
            is_duration = cells.dtype == MIXED and get_field(cells, "duration").count() > 0
            candidate = replace(column, kind=kind, unit=unit, is_duration=is_duration)
            masked = _mask_missing_markers(cells, column.missing) if cells.dtype == MIXED else text
            if converted := self._try_conversion(candidate, masked, row_numbers):
                return self._finalize_column(*converted)
        return infer_label_column(column, text, sample, row_numbers, self._value_markers)

    def convert_column(
        self, column: Column, cells: pl.Series, row_numbers: pl.Series, training_column: Column
    ) -> tuple[Column, pl.Series]:
        """Convert `cells` to `column.kind`; return the column with their format, and the values."""
        stored_kind = self._get_stored_kind(cells)
        if column.kind == "category":
            return column, read_labels(column, self.format_cells(cells))
        if column.kind == "time" and cells.dtype == pl.Duration and _exceed_one_day(cells):
            return column, cells.cast(pl.Duration("us"))  # as a model of a data frame takes them
        if stored_kind == column.kind or (stored_kind, column.kind) == ("boolean", "number"):
            is_duration = cells.dtype == pl.Duration  # its time unit varies between files
            values = convert_to_seconds(cells) if is_duration else cells
            values = values.cast(DTYPES[column.kind], strict=False)
            return column, self._validate_values(
                column, training_column, cells, values, row_numbers
            )
        is_text = cells.dtype != MIXED and stored_kind in (None, "category", "boolean")
        cells = format_cells(cells) if is_text else convert_to_mixed(cells)
        cells = _mask_missing_markers(cells, column.missing)
        resolved, values, parse_failures = self._resolve_and_parse(column, cells, training_column)
        text = format_cells(cells)
        if parse_failures.any():
            raise self._create_parse_error(resolved, text, parse_failures, row_numbers, "")
        if resolved.unit == "%" != column.unit:
            mismatch = units.find_percentage_mismatch(training_column, values)
            self._raise_if_mismatch(mismatch, text, row_numbers)
        return resolved, self._validate_values(resolved, training_column, text, values, row_numbers)

    def format_cells(self, cells: pl.Series) -> pl.Series:
        """Return a column of any supported type as text, for labels."""
        self._get_stored_kind(cells)
        return format_cells(cells, has_full_dates=self._source.is_grid)

    def describe_serial_dates(self, date_names: Iterable[str]) -> Iterator[str]:
        """Yield a note if serial dates have been converted in any of `date_names` so far."""
        if names := [name for name in date_names if name in self._serial_date_names]:
            yield f"read the spreadsheet's serial numbers in {format_list(names)} as dates" + (
                "; if it used the 1904 date system they are four years early, so save them as dates"
            ) * (self._source.uses_1904_dates is None)

    def _try_conversion(
        self, column: Column, cells: pl.Series, row_numbers: pl.Series
    ) -> tuple[Column, pl.Series] | None:
        """Convert text or mixed cells, or return None if so many fail that they are labels."""
        column, values, parse_failures = self._resolve_and_parse(column, cells, column)
        text = format_cells(cells)
        if not parse_failures.any():
            if column.kind == "date":
                column = replace(column, unit=dates.classify_time_zone(text))
            return column, self._validate_values(column, column, text, values, row_numbers)
        unparsed_text = text.filter(parse_failures)
        has_entry_errors = are_entry_errors(unparsed_text, values)
        unparsed_kind = infer_kind(normalize_and_drop_missing(sample_evenly(unparsed_text)))
        # Serial dates mixed with text dates, as when concatenated files have different formats.
        if (column.kind, unparsed_kind) == ("number", "date") and (
            not has_entry_errors or dates.are_serial_dates(values)
        ):
            date_column = Column(column.name, "date", column.missing)
            return self._try_conversion(date_column, cells, row_numbers)
        if has_entry_errors or unparsed_kind == column.kind:
            hint_suffix = ", or pass `categorical`"
            raise self._create_parse_error(column, text, parse_failures, row_numbers, hint_suffix)
        return None

    def _resolve_and_parse(
        self, column: Column, cells: pl.Series, training_column: Column
    ) -> tuple[Column, pl.Series, pl.Series]:
        """Return `column` with the format of `cells`, the values, and a mask of parse failures."""
        text = get_text_cells(cells)
        column = self._resolver.resolve_format(column, text, training_column)
        values, parse_failures = self._parse_text(column, text)
        if column.kind == "number" and not column.unit and parse_failures.any():
            unparsed_sample = sample_evenly(text.filter(parse_failures))
            unit = numbers.infer_unit(normalize_and_drop_missing(unparsed_sample))
            if numbers.is_symbol(unit):
                return self._resolve_and_parse(replace(column, unit=unit), cells, training_column)
        if cells.dtype == MIXED:
            values = values.fill_null(self._convert_stored_cells(column, cells))
            is_stored = text.is_null() & format_cells(cells).is_not_null()
            parse_failures = (is_stored & values.is_null()) | parse_failures.fill_null(False)
        return column, values, parse_failures

    def _convert_stored_cells(self, column: Column, cells: pl.Series) -> pl.Series:
        """Return the stored values of a mixed column that are of `column.kind`, or imply one."""
        number, date, time, duration = (
            get_field(cells, field) for field in ("number", "date", "time", "duration")
        )
        if column.kind == "number":
            values = number.fill_null(convert_to_seconds(duration))
            return (
                values.fill_null(convert_to_seconds(time.cast(pl.Duration("ns"))))
                if column.is_duration
                else values
            )
        if column.kind == "date":
            return date.fill_null(self._convert_serial_dates(number))
        if column.kind == "time":
            microseconds = duration.to_physical()
            is_time = microseconds.is_between(0, _DAY_MICROSECONDS, closed="left")
            return time.fill_null((set_null(microseconds, ~is_time) * 1000).cast(pl.Time))
        return number.replace_strict({0.0: False, 1.0: True}, default=None)

    def _parse_text(self, column: Column, text: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the values, and a mask of the cells that are neither a value nor missing."""
        if column.kind == "number":
            values = numbers.parse_plain_numbers(text, column.decimal)
        elif column.kind == "date":
            values = dates.parse_iso_dates(text)
        else:
            values = text.clear(len(text)).cast(DTYPES[column.kind])
        # The general parsers are slow, so each distinct remaining string is parsed once.
        remaining = text.filter(values.is_null()).drop_nulls().unique()
        if remaining.is_empty():
            return values, pl.Series([False])
        normalized = normalize_text(remaining)
        parsed = self._parse_normalized_text(column, normalized)
        unparsed = remaining.filter(parsed.is_null() & ~is_missing(normalized))
        fallback = text.replace_strict(remaining, parsed, default=None, return_dtype=values.dtype)
        return values.zip_with(values.is_not_null(), fallback), text.is_in(unparsed.implode())

    def _parse_normalized_text(self, column: Column, text: pl.Series) -> pl.Series:
        if column.kind == "number":
            values = numbers.parse_numbers(text, column.decimal, column.unit)
            return values.fill_null(dates.parse_durations(text)) if column.is_duration else values
        if column.kind == "date":
            serial_numbers = numbers.parse_plain_numbers(text.str.replace(",", "."), ".")
            serial_dates = self._convert_serial_dates(serial_numbers)
            return dates.parse_dates(text, column.date_order, column.last_year).fill_null(
                serial_dates
            )
        if column.kind == "time":
            return dates.parse_times(text)
        return text.str.to_lowercase().replace_strict(_BOOLEANS, default=None)

    def _convert_serial_dates(self, serial_numbers: pl.Series) -> pl.Series:
        timestamps = dates.convert_serial_dates(serial_numbers, bool(self._source.uses_1904_dates))
        if timestamps.count():
            self._serial_date_names.add(serial_numbers.name)
        return timestamps

    def _finalize_column(self, column: Column, values: pl.Series) -> tuple[Column, pl.Series]:
        """Convert serial dates to dates, and record the range of numbers and dates."""
        if (
            column.kind == "number"
            and not column.unit
            and not column.is_duration
            and dates.are_serial_dates(values)
        ):
            column = Column(column.name, "date", column.missing, SERIAL)
            values = self._convert_serial_dates(values)
        if column.kind == "date":
            return replace(column, last_year=dates.find_last_year(values)), values
        if column.kind != "number" or not values.count():
            return column, values
        extremes: list[Any] = [values.min(), values.max()]
        return replace(column, largest=max(map(abs, extremes))), values

    def _get_stored_kind(self, cells: pl.Series) -> Kind | None:
        """Return the kind that the dtype of `cells` implies, or None for text or mixed cells."""
        dtype = cells.dtype
        if not is_supported(dtype):
            raise TableError(
                f"{self._source.path}: column {format_value(cells.name)} has the unsupported "
                f"type {get_unreadable_type(dtype) or dtype}; exclude it with `ignore`"
            )
        if dtype.is_numeric() or dtype == pl.Duration:
            return "number"
        if dtype.is_temporal():
            return "time" if dtype == pl.Time else "date"
        if dtype in (pl.Categorical, pl.Enum):
            return "category"
        return "boolean" if dtype == pl.Boolean else None

    def _validate_values(
        self,
        column: Column,
        training_column: Column,
        cells: pl.Series,
        values: pl.Series,
        row_numbers: pl.Series,
    ) -> pl.Series:
        """Set NaN and missing-value markers to null, and reject infinities and unit mismatches."""
        if column.kind == "date":
            time_zone = dates.classify_time_zone(cells)
            mismatch = units.find_time_zone_mismatch(training_column, time_zone, values)
            self._raise_if_mismatch(mismatch, cells, row_numbers)
        if column.kind != "number":
            return values
        if column.missing:
            values = set_null(values, values.is_in(_parse_missing_markers(tuple(column.missing))))
        if not math.isfinite(values.sum()):
            values = values.fill_nan(None)
            if values.is_infinite().any():
                raise self._create_parse_error(
                    column, values, values.is_infinite(), row_numbers, ""
                )
        if column.unit:
            is_text_file = self._source.separator is not None
            mismatch = units.find_omitted_unit(
                training_column, column.unit, cells, values, is_text_file
            )
            self._raise_if_mismatch(mismatch, cells, row_numbers)
        return values

    def _raise_if_mismatch(
        self, mismatch: units.CellMismatch | None, cells: pl.Series, row_numbers: pl.Series
    ) -> None:
        if mismatch is not None:
            raise self._create_error(mismatch, cells, row_numbers)

    def _create_parse_error(
        self,
        column: Column,
        cells: pl.Series,
        parse_failures: pl.Series,
        row_numbers: pl.Series,
        hint_suffix: str,
    ) -> TableError:
        row_index = parse_failures.arg_true()[0]
        expectation, cell = f"holds {column.kind}s", str(cells[row_index])
        hint = f"correct it, or declare it with `missing`{hint_suffix}"
        if column.kind == "number" and numbers.has_unit(cell):
            expectation += f" in {column.unit!r}" if column.unit else " without a unit"
        elif dates.is_serial_date(column.largest) and infer_kind(pl.Series([cell])) == "date":
            hint = (
                "if training had a spreadsheet's serial numbers for dates, "
                "save both files with the same date format"
            )
        mismatch = units.CellMismatch(row_index, expectation, hint)
        return self._create_error(mismatch, cells, row_numbers)

    def _create_error(
        self, mismatch: units.CellMismatch, cells: pl.Series, row_numbers: pl.Series
    ) -> TableError:
        location = self._source.locate(row_numbers[mismatch.row_index])
        return TableError(
            f"{location}: column {format_value(cells.name)} {mismatch.expectation}, "
            f"but found {format_value(format_cells(cells.slice(mismatch.row_index, 1))[0])}; "
            f"{mismatch.hint}"
        )


@lru_cache(16)
def _parse_missing_markers(markers: tuple[str, ...]) -> pl.Series:
    return numbers.parse_plain_numbers(pl.Series(markers).str.replace(",", "."), ".").implode()


def _mask_missing_markers(cells: pl.Series, markers: Sequence[str]) -> pl.Series:
    return (
        set_null(cells, format_cells(cells).str.strip_chars().is_in(markers)) if markers else cells
    )


def _exceed_one_day(durations: pl.Series) -> bool:
    return not durations.dt.total_microseconds().is_between(0, _DAY_MICROSECONDS - 1).all()


def _find_markers_among_values(sample: pl.DataFrame) -> Iterator[str]:
    """Yield the words that the file uses for missing numbers, although they could be labels."""
    for text in (format_cells(cells) for cells in sample if cells.dtype in (pl.String, MIXED)):
        markers = {"NA", *NULL_WORDS}.intersection(text.to_list())
        if markers and infer_kind(normalize_and_drop_missing(text)) == "number":
            yield from markers
