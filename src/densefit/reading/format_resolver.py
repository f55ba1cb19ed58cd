"""Resolving a column's decimal mark and date order when its cells may be ambiguous."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from densefit.formatting import format_value
from densefit.reading import dates, numbers
from densefit.reading.cells import normalize_and_drop_missing, sample_evenly
from densefit.reading.schema import Column, DateOrder, DecimalMark, ReadOptions, TableError
from densefit.reading.source import TableSource


class FormatResolver:
    """Resolves the formats of one file's columns.

    In order of precedence, it uses the options, the column's cells, the file's `text_samples`,
    and last the default for the file together with the training column, if those two agree.
    """

    def __init__(
        self, source: TableSource, options: ReadOptions, text_samples: Sequence[pl.Series]
    ) -> None:
        self._path, self._options = source.path, options
        pooled_text = normalize_and_drop_missing(
            pl.concat(text_samples[:500]) if text_samples else pl.Series([], dtype=pl.String)
        )
        self._file_marks = numbers.find_decimal_marks(pooled_text)[0]
        text_with_commas = pooled_text.filter(pooled_text.str.contains(","))
        has_decimal_commas = numbers.find_decimal_marks(text_with_commas)[0] == [","]
        self._defaults_to_point = source.separator != ";" and not has_decimal_commas
        # In a workbook or comma-separated file, one column's decimal commas do not generalize.
        if has_decimal_commas and source.separator in (None, ","):
            self._file_marks = []
        self._file_orders = dates.find_date_orders(pooled_text)[0]

    def uses_decimal_points(self) -> bool:
        """Return whether the file-level decimal mark is a point."""
        default = "." if self._defaults_to_point else None
        return _select_unambiguous([self._options.decimal], self._file_marks, [default]) == "."

    def resolve_format(self, column: Column, text: pl.Series, training_column: Column) -> Column:
        """Return `column` with its decimal mark or date order set, if `text` needs one."""
        if column.kind == "number" and column.decimal is None:
            return replace(column, decimal=self._resolve_decimal_mark(text, training_column))
        if column.kind == "date" and column.date_order is None:
            return replace(column, date_order=self._resolve_date_order(text, training_column))
        return column

    def _resolve_decimal_mark(self, text: pl.Series, training_column: Column) -> DecimalMark | None:
        if self._options.decimal:
            return self._options.decimal
        text_with_marks = text.filter(text.str.contains("[.,]"))
        sample = normalize_and_drop_missing(sample_evenly(text_with_marks))
        marks, example = numbers.find_decimal_marks(sample)
        if len(marks) != 1:
            distinct_text = normalize_and_drop_missing(text_with_marks.unique())
            marks, example = numbers.find_decimal_marks(distinct_text)
        if not marks:
            return None
        is_point_expected = self._defaults_to_point and "." in str(example)
        default: DecimalMark | None = "." if is_point_expected else None
        fallbacks = _collect_candidates(default, training_column.decimal)
        mark = _select_unambiguous(marks, self._file_marks, fallbacks)
        if mark is None:
            raise TableError(
                f"{self._path}: {format_value(example)} in column {format_value(text.name)} "
                "may have a decimal or a thousands mark; pass `decimal='.'` or `decimal=','`"
            )
        return mark

    def _resolve_date_order(self, text: pl.Series, training_column: Column) -> DateOrder | None:
        if self._options.date_order:
            return self._options.date_order
        orders, example = dates.find_date_orders(normalize_and_drop_missing(sample_evenly(text)))
        if len(orders) > 1:
            distinct_text = normalize_and_drop_missing(text.unique(maintain_order=True))
            orders, example = dates.find_date_orders(distinct_text)
        # Dot-separated dates rarely have the month first.
        default: DateOrder | None = "dmy" if "." in str(example) else None
        fallbacks = _collect_candidates(default, training_column.date_order)
        order = _select_unambiguous(orders, self._file_orders, fallbacks)
        if orders and order not in orders:
            choices = " or ".join(f"`date_order={choice!r}`" for choice in orders)
            raise TableError(
                f"{self._path}: the date order of {format_value(example)} in column "
                f"{format_value(text.name)} is ambiguous; pass {choices}"
            )
        return order if orders else None


def _select_unambiguous[T](*candidate_lists: Sequence[T | None]) -> T | None:
    """Return the item of the first list that consists of exactly one item other than None."""
    for candidates in candidate_lists:
        if len(candidates) == 1 and candidates[0] is not None:
            return candidates[0]
    return None


def _collect_candidates[T](*values: T | None) -> list[T]:
    """Return the distinct values other than None."""
    return list({value for value in values if value is not None})
