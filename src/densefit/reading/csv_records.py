"""Splitting lines of delimited text into records, in each quoting convention that files have."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import polars as pl

WHITESPACE = " "
# Text rarely contains these, so files that use them often have no quoting at all.
UNQUOTED_SEPARATORS = "\t|"
_BACKSLASH_ESCAPE = re.compile(r'\\([\\"])')
_QUOTED_CELL = re.compile(r'^ *"([^"]*)" *$')


def read_records(
    lines: Sequence[str], separator: str, field_count: int | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's last line number and fields.

    Without `field_count`, the lines are a file's head: they may end inside a record, and invalid
    quoting raises no `csv.Error`.
    """
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    parser, index = _QuotedRecordParser(lines, separator, field_count), 0
    while index < len(lines):
        line, line_count = lines[index].removesuffix("\n"), 1
        if '"' in line:
            line_count, row = parser.parse_record(index)
        elif separator == WHITESPACE:
            row = [cell for cell in line.split(" ") if cell]
        else:
            row = line.split(separator) if line else []
        index += line_count
        yield index, row


def create_text_frame(rows: list[list[str]], names: list[str]) -> pl.DataFrame:
    columns = chain(zip(*rows, strict=True), [[None] * len(rows)] * len(names))
    frame = pl.DataFrame(dict(zip(names, columns, strict=False)), dict.fromkeys(names, pl.String))
    return frame.select(pl.all().replace("", None))


class _QuotedRecordParser:
    """Parses a record by RFC 4180 or, where that does not fit the table, by another convention."""

    def __init__(self, lines: Sequence[str], separator: str, field_count: int | None) -> None:
        self._lines, self._separator, self._is_head = lines, separator, field_count is None
        counts = (line.count(separator) + 1 for line in lines)
        self._field_count = field_count or next(iter(Counter(counts).most_common(1)), (1,))[0]
        self._padding = re.compile(rf'" +(?={re.escape(separator)}|$)')

    def parse_record(self, index: int) -> tuple[int, list[str]]:
        """Return the line count and the fields of the record that starts at line `index`."""
        line = self._lines[index]
        try:
            row = self._parse_quoted([line])[1]
            if '\\"' not in line or len(row) == self._field_count:
                return 1, row
        except csv.Error:
            pass
        if '\\"' in line:  # as Spark and MySQL write
            with suppress(csv.Error):
                record = self._parse_quoted(map(_replace_escapes, self._iterate_lines(index)))
                if len(record[1]) == self._field_count or self._is_head:
                    return record
        may_be_unquoted = self._separator in UNQUOTED_SEPARATORS and self._is_whole_row(index)
        if may_be_unquoted and (index + 1 == len(self._lines) or self._is_whole_row(index + 1)):
            return 1, self._split_unquoted(line)
        try:
            return self._parse_quoted(self._iterate_lines(index))
        except csv.Error:
            with suppress(csv.Error):  # the first escape may be on a later line of the record
                return self._parse_quoted(map(_replace_escapes, self._iterate_lines(index)))
            has_paired_quotes = self._is_whole_row(index) and line.count('"') % 2 == 0
            if may_be_unquoted or has_paired_quotes or self._is_head:
                return 1, self._split_unquoted(line)
            raise

    def _iterate_lines(self, start: int) -> Iterator[str]:
        return map(self._lines.__getitem__, range(start, len(self._lines)))

    def _is_whole_row(self, index: int) -> bool:
        return self._lines[index].count(self._separator) + 1 == self._field_count > 1

    def _parse_quoted(self, lines: Iterable[str]) -> tuple[int, list[str]]:
        if self._separator != WHITESPACE:
            lines = (self._padding.sub('"', line) if '" ' in line else line for line in lines)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        row = next(reader)
        return reader.line_num, row

    def _split_unquoted(self, line: str) -> list[str]:
        cells = line.removesuffix("\n").split(self._separator)
        return [_QUOTED_CELL.sub(r"\1", cell) for cell in cells]


def _replace_escapes(line: str) -> str:
    return _BACKSLASH_ESCAPE.sub(lambda match: '""' if match[1] == '"' else "\\", line)
