"""Detecting the encoding, separator and header of delimited or whitespace-aligned text."""

import re
from collections.abc import Collection
from itertools import dropwhile
from typing import IO

from densefit.reading.csv_blocks import CsvBlockReader
from densefit.reading.csv_records import WHITESPACE, create_text_frame, read_records
from densefit.reading.layout import detect_layout, find_common_field_count, find_footnotes_start
from densefit.reading.numbers import find_integer_columns
from densefit.reading.schema import ReadOptions, TableError, check_column_count, get_name_key
from densefit.reading.size_limits import read_line
from densefit.reading.source import SAMPLE_ROW_COUNT, TableSource
from densefit.reading.text import HEAD_BYTES, open_text, resolve_encoding

_MIN_HEAD_LINE_COUNT = 10
# In tie-break order: the characters that are least likely inside a cell come first.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SPACE_SEPARATED_NUMBERS = re.compile(r"[\d.] {2,}-?\d|\d,\d+ -?\d+,\d")


def open_delimited(
    path: str, file: IO[bytes], options: ReadOptions, expected_keys: Collection[str]
) -> TableSource:
    encoding = resolve_encoding(path, file, options)
    lines = _read_first_lines(path, file, encoding)
    separator = _resolve_separator(lines, options.separator, expected_keys)
    records = list(read_records(_uncomment_header(lines, separator), separator))
    rows = [row for _, row in records]
    layout = detect_layout(path, rows, options.header, expected_keys)
    # Each record starts on the line after the previous record's last line.
    skipped_line_count = [0, *(end_line for end_line, _ in records)][layout.first_data_row]
    data_rows = [row for row in rows[layout.first_data_row : find_footnotes_start(rows)] if row]
    field_count = find_common_field_count(data_rows or [layout.names])
    # The last record may be truncated.
    complete_rows = data_rows[:-1] if len(lines) >= SAMPLE_ROW_COUNT else data_rows
    sample_rows = [row for row in complete_rows if len(row) == field_count]
    sample = create_text_frame(sample_rows, layout.names)
    reader = CsvBlockReader(
        path=path,
        file=file,
        encoding=encoding,
        needs_transcoding=not encoding.lower().startswith("utf-8") or _has_cr_line_endings(file),
        separator=separator,
        names=layout.names,
        field_count=field_count,
        skipped_line_count=skipped_line_count,
        has_na_markers=any("NA" in row for row in rows),
        integer_names=find_integer_columns(sample),
    )
    notes = layout.notes
    if not options.encoding and not encoding.lower().startswith("utf"):
        notes = [f"read as {encoding}; pass `encoding` if characters look wrong", *notes]
    return TableSource(
        path,
        layout.names,
        sample,
        reader.read_blocks,
        layout.has_header,
        is_grid=True,
        separator=separator,
        notes=notes,
        has_unnamed_index=layout.has_unnamed_index,
    )


def _read_first_lines(path: str, file: IO[bytes], encoding: str) -> list[str]:
    lines: list[str] = []
    length = 0
    with open_text(file, encoding) as stream:
        while len(lines) < (SAMPLE_ROW_COUNT if length < HEAD_BYTES else _MIN_HEAD_LINE_COUNT):
            if not (line := read_line(path, stream)):
                break
            lines.append(line.removeprefix("\ufeff"))
            length += len(line)
    # Splitting a line into millions of cells would take seconds.
    check_column_count(path, min((1 + max(map(line.count, "\t;|,")) for line in lines), default=0))
    return lines


def _has_cr_line_endings(file: IO[bytes]) -> bool:
    file.seek(0)
    return re.search(rb"\r[^\n]", file.read(1 << 16)) is not None


def _uncomment_header(lines: list[str], separator: str) -> list[str]:
    """Remove the "# " from a header that NumPy wrote as the last comment above the data."""
    header_index = next((i for i, line in enumerate(lines) if not line.startswith("# ")), 0) - 1
    if header_index < 0:
        return lines
    header, data_line = lines[header_index].removeprefix("# "), lines[header_index + 1]
    records = read_records([header, data_line], separator)
    field_counts = {len(row) for _, row in records}
    is_header = len(field_counts) == 1 and not re.search(r"[^\W\deE]", data_line)
    return [*lines[:header_index], header, *lines[header_index + 1 :]] if is_header else lines


def _resolve_separator(
    lines: list[str], specified: str | None, expected_keys: Collection[str]
) -> str:
    """Return `specified`, or the separator in Excel's `sep=` line, or the detected one.

    A `sep=` line is replaced with an empty line in `lines`.
    """
    declaration = re.fullmatch(r'"?sep=(.)"?[,;]*\n', lines[0]) if lines else None
    if declaration:
        lines[0] = "\n"
    separator = specified or (
        declaration[1] if declaration else _detect_separator(lines, expected_keys)
    )
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise TableError(f"`separator` must be one ASCII character; got {separator!r}")
    return separator


def _detect_separator(lines: list[str], expected_keys: Collection[str]) -> str:
    """Return the separator that splits the most lines into the same number of fields."""
    lines = list(dropwhile(str.isspace, ["\n" if line.isspace() else line for line in lines]))
    lines = list(dropwhile(lambda line: line[:1] in "#\n", lines)) or lines
    if not lines or get_name_key(lines[0]) in expected_keys:
        return "\t"
    last_line = next(line for line in reversed(lines) if line.strip())

    def score_separator(separator: str) -> tuple[float, bool]:
        rows = [row for _, row in read_records(lines, separator)]
        rows = [row for row in rows[: find_footnotes_start(rows)] if row]
        field_count = find_common_field_count(rows) if rows else 1
        consistent_count = sum(len(row) == field_count for row in rows)
        consistency = consistent_count / len(rows) if field_count > 1 else 0
        last_record = separator.join(rows[-1]) if rows else ""
        if separator != WHITESPACE:
            return consistency, not _SPACE_SEPARATED_NUMBERS.search(last_record)
        has_other_separator = re.search(r"[;|]|,(?!\d)", re.sub(r'".*"', "", last_line))
        return min(consistency, 0.1) if has_other_separator else consistency, True

    return max(_SEPARATORS, key=score_separator)
