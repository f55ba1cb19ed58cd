"""Detecting the header and the first data row from the first rows of a text file or sheet."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from densefit.formatting import format_value
from densefit.reading.markers import MISSING_MARKERS
from densefit.reading.schema import (
    TableError,
    check_column_count,
    format_position_name,
    get_name_key,
    is_position_name,
    normalize_name,
)

Row = Sequence[str]


# Approximates a number, date, time or boolean, enough to distinguish data rows from a header.
_VALUE = re.compile(
    r"['(]?[-+\u2212]?[$€£¥]? ?-?[.,]?\d([-+\d.,:/'\s]|(?<=[\d.])[ET](?=[-+\d]))*"
    r"([%$€£Z)]| ?[AP]M)?|\d\d?[- ][a-z]{3,9}[- ]\d+[\d: ]*|true|false|[-+]?inf",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(
    r"(?:data )?(?:sources?|(?:foot)?notes?|legend|quelle|fuente|fonte)\s*:|copyright\b|©"
    r"|[-_=]{3,}\W*$|[*†#]+ ?[^\W\d]+ |\(\d+ rows?(?: affected)?\)$",
    re.IGNORECASE,
)
_PROSE = re.compile(r"[^\W\d]{2}.* .+ \S")


@dataclass(frozen=True)
class TableLayout:
    names: list[str]
    has_header: bool
    first_data_row: int
    notes: list[str]
    has_unnamed_index: bool = False


def detect_layout(
    path: str, rows: Sequence[Row], header: bool | None, expected_keys: Collection[str]
) -> TableLayout:
    """Detect the layout from a table's first `rows`. The header may have `expected_keys`."""
    rows = rows[: find_footnotes_start(rows)]
    row_indices = [index for index, row in enumerate(rows) if count_nonempty_cells(row)]
    if not row_indices:
        raise TableError(f"{path} is empty")
    nonempty_rows = [[cell.strip() for cell in rows[index]] for index in row_indices]
    check_column_count(path, find_common_field_count(nonempty_rows))
    start, has_header = _HeaderDetector(path, nonempty_rows).find_table_start(header, expected_keys)
    title_rows, table_rows = nonempty_rows[:start], nonempty_rows[start:]
    notes = [
        f"skipped {format_value(_get_first_nonempty_cell(row))} above the table"
        for row in title_rows
    ]
    if has_header:
        header_row = [""] * _omits_index_name(table_rows) + table_rows[0]
        names = make_unique_names(header_row)
        is_underlined = len(table_rows) > 2 and _is_horizontal_rule(table_rows[1])
        first_data_row = row_indices[start + is_underlined] + 1
        return TableLayout(names, True, first_data_row, notes, not header_row[0])
    names = make_unique_names([""] * find_common_field_count(table_rows))
    notes.append("found no header, so numbered the columns")
    return TableLayout(names, False, row_indices[start], notes)


def starts_footnotes(text: str, follows_empty_row: bool) -> bool:
    """Return whether a row with only this text, below a table, is a remark and not data."""
    return bool(_FOOTNOTE.match(text.strip()) or (follows_empty_row and _PROSE.search(text)))


def find_footnotes_start(rows: Sequence[Row]) -> int:
    """Return the index of the first row of the footnotes that end `rows`, or else `len(rows)`."""
    start = len(rows)
    for index in reversed(range(len(rows))):
        if count_nonempty_cells(rows[index]) > 1:
            return start
        if index and starts_footnotes(
            "".join(rows[index]), not count_nonempty_cells(rows[index - 1])
        ):
            start = index
    return len(rows)


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell.strip()) is not None


def make_unique_names(header: Row) -> list[str]:
    """Normalize `header`, naming empty cells by position and adding suffixes to duplicates."""
    names: dict[str, None] = {}
    duplicate_counts: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = base_name = normalize_name(cell) or format_position_name(position)
        while name in names:
            duplicate_counts[base_name] += 1
            name = f"{base_name}_{duplicate_counts[base_name] + 1}"
        names[name] = None
    return list(names)


def find_common_field_count(rows: Sequence[Row]) -> int:
    """Return the most common number of fields. The first to occur wins a tie."""
    return Counter(map(len, rows)).most_common(1)[0][0]


class _HeaderDetector:
    """Classifies the first nonempty rows by comparing them with the rows below.

    A cell is a value if it matches `_VALUE`, and text otherwise. A value column is one that has
    values in the second half of the rows.
    """

    def __init__(self, path: str, rows: list[list[str]]) -> None:
        self._path, self._rows = path, rows
        self._field_count = find_common_field_count(rows)
        # Concatenated files repeat their header.
        data_rows = [
            row for row in rows[len(rows) // 2 :] if self._has_all_fields(row) and row != rows[0]
        ] or rows[-1:]
        self._value_column_indices = [
            index for index, cells in enumerate(zip(*data_rows, strict=True)) if _are_values(cells)
        ]

    def find_table_start(
        self, header: bool | None, expected_keys: Collection[str]
    ) -> tuple[int, bool]:
        """Return the index of the table's first row, and whether that row is a header."""
        if expected_keys and header is not False:
            match_counts: list[int] = []
            for row in self._rows:
                match_counts.append(len(set(map(get_name_key, row)).intersection(expected_keys)))
                if match_counts[-1] > len(expected_keys) / 2:  # a majority identifies the header
                    break
            if max(match_counts):
                return match_counts.index(max(match_counts)), True
            if header is None and all(map(is_position_name, expected_keys)):
                header = False
        start = self._count_title_rows()
        if header or (header is None and self._is_header(start)):
            return start, True
        # Without a header to mark the start, only comment rows are safe to skip.
        start = next((i for i, row in enumerate(self._rows) if not row[0].startswith("#")), 0)
        return (start if len(self._rows[0]) != self._field_count else 0), False

    def _count_title_rows(self) -> int:
        rows = self._rows
        # The header of a saved row index is empty, so an empty first cell is counted too.
        cell_counts = [count_nonempty_cells(row) + (not row[0]) for row in rows]
        max_count = max(
            count for count, row in zip(cell_counts, rows, strict=True) if self._has_all_fields(row)
        )
        start = next(index for index, count in enumerate(cell_counts) if count > max_count / 2)
        for index in range(start + 1, len(rows)):
            texts, values = self._partition_cells(rows[index])
            if len(values) >= len(texts) and self._has_all_fields(rows[index]):
                break
            has_more_cells = cell_counts[index] > cell_counts[start]
            if texts and (has_more_cells or not self._has_all_fields(rows[start])):
                start = index
        return start

    def _has_all_fields(self, row: Row) -> bool:
        return len(row) == self._field_count

    def _partition_cells(self, row: Row) -> tuple[list[str], list[str]]:
        """Return the text cells and the value cells that `row` has in the value columns."""
        cells = [row[index] for index in self._value_column_indices if index < len(row)]
        cells = [cell for cell in cells if cell.lower() not in MISSING_MARKERS]
        texts = [cell for cell in cells if not _VALUE.fullmatch(cell)]
        return texts, [cell for cell in cells if _VALUE.fullmatch(cell)]

    def _is_header(self, index: int) -> bool:
        row, later_rows = self._rows[index], self._rows[index + 1 :]
        if not self._value_column_indices:
            # In a table of text only, a header's cells do not recur in their columns.
            recurring_cells = {
                cell
                for later_row in later_rows
                for cell, later_cell in zip(row, later_row, strict=False)
                if cell == later_cell
            }
            return len(recurring_cells - {""}) < max(count_nonempty_cells(row) / 4, 1)
        texts, values = self._partition_cells(row)
        if texts and len(texts) >= len(values):
            return True
        if self._has_numeric_names(row) and not (
            later_rows and self._has_numeric_names(later_rows[0])
        ):
            return True
        if texts:
            raise TableError(
                f"{self._path}: the first row has both text ({format_value(texts[0])}) and values "
                f"({format_value(values[0])}) above columns of values; "
                "pass `header=True` or `header=False`"
            )
        return False

    def _has_numeric_names(self, row: Row) -> bool:
        """Return whether the numbers in `row` are column names: years, or pandas' positions."""
        texts, values = self._partition_cells(row)
        if not _is_integer_range(values):
            return False
        are_years = int(values[0]) >= 1900 and int(values[-1]) <= 2100
        are_positions = values[:3] == ["0", "1", "2"] and "." in "".join(self._rows[-1])
        return bool(texts) or are_years or are_positions or len(values) > 5


def _is_horizontal_rule(row: Row) -> bool:
    """Markdown and SQL clients underline the header. One or two hyphens may be missing values."""
    return all(re.fullmatch(r"[-+:= ]*", cell) for cell in row) and all(
        len(cell) > 2 for cell in row if cell
    )


def _omits_index_name(rows: Sequence[Row]) -> bool:
    """Return whether data rows start with an index that the header omits, as in R and pandas."""
    header, *data_rows = rows
    labels = [row[0] for row in data_rows]
    if not all(len(row) == len(header) + 1 for row in data_rows) or len({*labels}) < len(labels):
        return False
    # Otherwise each row ends with a separator.
    has_last_column = any(row[-1] for row in data_rows)
    return has_last_column and (all(map(str.isdecimal, labels)) or not _are_values(labels))


def _are_values(cells: Row) -> bool:
    non_missing = [cell for cell in cells if cell.lower() not in MISSING_MARKERS]
    return sum(bool(_VALUE.fullmatch(cell)) for cell in non_missing) > 0.9 * len(non_missing)


def _is_integer_range(cells: Row) -> bool:
    """Return whether `cells` are integers that increase by a constant step."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(current) - int(previous) for previous, current in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0


def count_nonempty_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _get_first_nonempty_cell(row: Row) -> str:
    return next(cell for cell in row if cell)
