"""Reading later values of a column that is not a category, in the format that training saw."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import read_floats
from densefit.data.frames import RawColumn, classify_time_zone, to_array, to_list
from densefit.data.kinds import infer_value_kind
from densefit.reading.markers import MISSING_MARKERS
from densefit.reading.schema import OFFSETS, SERIAL, Column

# The file reader takes milliseconds for any number of cells, so a few plain ones bypass it.
_MAX_PLAIN_CELL_COUNT = 500
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(?:\.\d+)?", re.ASCII)
_LOCAL_ISO_DATE = re.compile(r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?", re.ASCII)


def read_formatted(column: Column, source: RawColumn) -> Array:
    """Return float64 values of typed cells and of strings, with NaN for a missing-value code."""
    array, parsed_kinds = to_array(source), ["category", *["number"] * (column.unit == SERIAL)]
    is_parsed = _find_parsed_cells(array, parsed_kinds)
    if is_parsed is None:
        values = read_floats(column.name, array, column.kind)
    else:
        rows, items = np.flatnonzero(is_parsed), array.astype(object)
        cells, items[rows] = items[rows].tolist(), None
        values = read_floats(column.name, items, column.kind)
        values[rows] = _parse_cells(column, cells, rows)
    if column.kind == "date" and is_parsed is None:
        _check_time_zone(column, source, values)
    if column.kind == "number" and column.missing:
        values = np.where(np.isin(values, parse_missing_codes(column.missing)), np.nan, values)
    return values


def parse_missing_codes(markers: Sequence[str]) -> list[float]:
    """Return the missing-value markers that are numbers."""
    codes = []
    for marker in markers:
        with suppress(ValueError):
            codes.append(float(marker.replace(",", ".")))
    return [code for code in codes if np.isfinite(code)]


def _find_parsed_cells(array: Array, kinds: Sequence[str]) -> Array | None:
    """Return a mask of the cells whose kind is in `kinds`, or None if there is none."""
    if array.dtype.kind != "O":
        is_parsed = array.dtype.kind in "UT" or ("number" in kinds and array.dtype.kind in "iuf")
        return np.ones(len(array), bool) if is_parsed else None
    items = to_list(array)
    if "number" in kinds:
        mask = [infer_value_kind(item) in kinds for item in items]
    else:
        mask = [isinstance(item, str) for item in items]
    return np.array(mask) if any(mask) else None


def _parse_cells(column: Column, cells: list[object], row_indices: Array) -> Array:
    if len(cells) <= _MAX_PLAIN_CELL_COUNT:
        with suppress(ValueError):
            return np.array([_parse_plain_cell(column, str(cell)) for cell in cells])
    from densefit.data.cell_parsing import parse_cells  # which imports Polars

    return parse_cells(column, cells, row_indices)


def _parse_plain_cell(column: Column, cell: str) -> float:
    """Raise ValueError unless every format reads `cell` alike."""
    if cell.strip().lower() in MISSING_MARKERS:
        return np.nan
    is_plain_format = not column.unit and column.decimal != ","
    if column.kind == "number" and is_plain_format and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)
    if column.kind == "date" and column.unit != OFFSETS and _LOCAL_ISO_DATE.fullmatch(cell):
        return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()
    raise ValueError(f"{cell!r} needs the file reader")


def _check_time_zone(column: Column, source: RawColumn, values: Array) -> None:
    """Times with an offset from UTC are not comparable with local times."""
    if column.unit not in ("", OFFSETS) or np.isnan(values).all():
        return
    time_zone = classify_time_zone(source)
    if {column.unit, time_zone} == {"", OFFSETS}:
        expected, actual = ("with", "without") if column.unit else ("without", "with")
        raise ValueError(
            f"column {column.name!r} must hold times {expected} a time zone, as in training; "
            f"got times {actual} one"
        )
