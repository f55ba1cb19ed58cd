"""Detecting cells that parse but may differ from the training data in unit or time zone.

Examples are 20% after training on 20, and 10:00 after training on 10:00+02.
"""

from typing import NamedTuple

import polars as pl

from densefit.reading.schema import OFFSETS, UTC, Column

_MAX_SCALE_RATIO = 10  # the geometric midpoint of 1 and the factor of 100 between 20 and 0.2


class CellMismatch(NamedTuple):
    """The parts of the message "column X {expectation}, but found {cell}; {hint}"."""

    row_index: int
    expectation: str
    hint: str


def find_omitted_unit(
    training_column: Column, unit: str, cells: pl.Series, values: pl.Series, is_text_file: bool
) -> CellMismatch | None:
    """Return the first cell that omits `unit` and whose scale is therefore ambiguous.

    While the training file itself is being read, `training_column.largest` is None.
    """
    magnitudes, training_max = values.abs(), training_column.largest
    unitless = magnitudes
    if cells.dtype == pl.String:
        has_unit = cells.str.normalize("NFKC").str.contains(unit, literal=True)
        unitless = magnitudes.set(has_unit, None)
    if unit == "%":
        # A spreadsheet stores 20% as 0.2. In text, 0.2 could also mean 0.2%.
        limit = (
            0 if is_text_file else 1 if training_max is None else training_max * _MAX_SCALE_RATIO
        )
        if len(row_indices := (unitless > limit).arg_true()):
            return CellMismatch(row_indices[0], "holds percentages", "write it with a % sign")
    elif (
        training_column.unit
        and training_max
        and len(row_indices := (unitless > training_max * _MAX_SCALE_RATIO).arg_true())
    ):
        expectation = f"held at most {training_max:g} with the unit {unit!r} in training"
        return CellMismatch(row_indices[0], expectation, "write it with that unit")
    return None


def find_percentage_mismatch(training_column: Column, values: pl.Series) -> CellMismatch | None:
    """Return the first nonzero percentage, unless training had fractions of a similar scale."""
    magnitudes, training_max = values.abs(), training_column.largest
    if (
        training_max is not None
        and training_max <= 1
        and (magnitudes > training_max / _MAX_SCALE_RATIO).any()
    ):
        return None
    if len(row_indices := (magnitudes > 0).arg_true()):
        hint = "20% may mean 20 or 0.2, so use the training format, without the % sign"
        return CellMismatch(row_indices[0], "held bare numbers in training", hint)
    return None


def find_time_zone_mismatch(
    training_column: Column, time_zone: str, values: pl.Series
) -> CellMismatch | None:
    """Return the first value if one file has nonzero UTC offsets and the other has no offsets.

    Timestamps with offsets are converted to UTC, so they are not comparable with local times.
    """
    time_zones = {training_column.unit, time_zone}
    if OFFSETS not in time_zones or time_zones <= {OFFSETS, UTC} or not values.count():
        return None
    expectation = f"held times with{'out' * (time_zone == OFFSETS)} an offset from UTC in training"
    return CellMismatch(values.is_not_null().arg_true()[0], expectation, "use the training format")
