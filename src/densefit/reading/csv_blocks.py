"""Parsing delimited text in blocks of lines.

Polars parses each block that is strict CSV. It pads short rows and reports no line numbers, so a
block that it rejects or may have padded is parsed by `read_records`, which is authoritative.
"""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.formatting import format_value
from densefit.limits import get_thread_limit
from densefit.reading.csv_records import (
    UNQUOTED_SEPARATORS,
    WHITESPACE,
    create_text_frame,
    read_records,
)
from densefit.reading.layout import Row, is_value, starts_footnotes
from densefit.reading.numbers import MIN_LONG_INTEGER, cast_if_plain_numbers, has_code_cells
from densefit.reading.schema import TableError, format_position_name
from densefit.reading.size_limits import read_line
from densefit.reading.source import ROW_NUMBER, add_row_numbers
from densefit.reading.text import open_text
from densefit.reading.unpacking import is_on_disk

BLOCK_BYTES = 16 << 20
_SLICE_BYTES = 1 << 18  # to stay in the CPU cache


@dataclass
class _Footnotes:
    """Ragged lines that are dropped if they end the file, and raise `error` if data follows."""

    error: TableError | None = None
    follows_empty_row: bool = False
    follows_full_row: bool = False

    def check_row(self, row: Row, field_count: int) -> None:
        is_full = len(row) == field_count and _has_text(row[1:])
        if self.error and is_full and (self.follows_full_row or any(map(is_value, row))):
            raise self.error
        self.follows_full_row = is_full


@dataclass(frozen=True)
class CsvBlockReader:
    path: str
    file: IO[bytes]
    encoding: str
    needs_transcoding: bool
    separator: str
    names: list[str]
    field_count: int  # of a data row; the header alone, or the rows, may have a trailing separator
    skipped_line_count: int
    has_na_markers: bool  # R's missing-value marker; matching it slows parsing by about 10%
    integer_names: frozenset[str]  # the columns that later rows may show to be codes

    def read_blocks(self, numeric_names: Collection[str]) -> Iterator[pl.DataFrame]:
        # Undecodable bytes pass through, so that `_decode_lines` can report their line number.
        with open_text(self.file, self.encoding, errors="surrogateescape") as text_stream:
            stream = text_stream if self.needs_transcoding else self.file
            yield from self._parse_stream(stream, {*numeric_names})

    def _parse_stream(self, stream: IO[Any], numeric_names: set[str]) -> Iterator[pl.DataFrame]:
        line_offset, footnotes = self.skipped_line_count, _Footnotes()
        for data, block in _parse_with_prefetch(
            lambda data: self._parse_strict_csv(data, numeric_names), self._split_stream(stream)
        ):
            if block is None or footnotes.error:
                yield self._parse_lenient_csv(data, line_offset, footnotes)
                line_offset += len(data.splitlines())
                continue
            footnotes.follows_empty_row = False
            if b'"' in data and (line_count := _count_lines(data)) != block.height:
                newline_counts = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n"))
                shift = block.select(newline_counts.cum_sum() - newline_counts).to_series()
                numbered_block = add_row_numbers(block, line_offset + 1)
                yield numbered_block.with_columns(pl.col(ROW_NUMBER) + shift)
                line_offset += line_count
            else:
                yield add_row_numbers(block, line_offset + 1)
                line_offset += block.height

    def _split_stream(self, stream: IO[Any]) -> Iterator[bytes]:
        """Yield the data rows as UTF-8, in blocks that end at a record boundary."""
        lines = iter(lambda: _encode_utf8(read_line(self.path, stream)), b"")
        deque(islice(lines, self.skipped_line_count), maxlen=0)
        while data := _read_whole_lines(self.path, stream):
            if b'"' in data and _count_character(data, '"') % 2:
                data += _read_until_closing_quote(lines)
            # Blank lines at the end of the file would be taken for short rows.
            is_last_block = len(data) < BLOCK_BYTES
            if is_last_block and self.field_count > 1 and data.endswith((b"\n\n", b"\n\r\n")):
                data = data.rstrip(b"\r\n")
            yield data.removeprefix(codecs.BOM_UTF8)

    def _parse_strict_csv(self, data: bytes, numeric_names: set[str]) -> pl.DataFrame | None:
        """Parse `data` with Polars, or return None if its result could be incorrect."""
        if self.separator == WHITESPACE or self.field_count != len(self.names):
            return None
        has_quotes = b'"' in data
        if has_quotes and b"\\" in data and b'\\"' in data:
            return None
        block = self._try_read_numbers(data, numeric_names) if numeric_names else None
        if block is None:
            block = self._try_read_csv(data, ())
        if block is None:
            return None
        if (
            has_quotes
            and self.separator in UNQUOTED_SEPARATORS
            and _count_lines(data) != block.height
        ):
            return None
        text_columns = [cells for cells in block if cells.dtype == pl.String] if has_quotes else []
        if any(
            text.str.starts_with(" ").any() and text.str.contains('^ +"').any()
            for text in text_columns
        ):
            return None
        if block[:, -1].has_nulls():
            quoted_count = sum(
                text.str.count_matches(self.separator, literal=True).sum() for text in text_columns
            )
            separator_count = _count_character(data, self.separator) - quoted_count
            if separator_count != block.height * (self.field_count - 1):
                return None
        return pl.DataFrame(
            [self._cast_numbers(cells) if cells.name in numeric_names else cells for cells in block]
        )

    def _try_read_numbers(self, data: bytes, numeric_names: set[str]) -> pl.DataFrame | None:
        """Leave integers as text if, as floats, some could lose leading zeros or last digits."""
        integer_names = numeric_names & self.integer_names
        if not integer_names or not _has_zero_padded_field(data, self.separator):
            block = self._try_read_csv(data, numeric_names)
            if block is None or not integer_names:
                return block
            if not (block[[*integer_names]].max().max_horizontal() >= MIN_LONG_INTEGER).any():
                return block
        return self._try_read_csv(data, numeric_names - integer_names)

    def _cast_numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String or (cells.name in self.integer_names and has_code_cells(cells)):
            return cells
        return cast_if_plain_numbers(cells)

    def _try_read_csv(self, data: bytes, numeric_names: Collection[str]) -> pl.DataFrame | None:
        schema = {name: pl.Float64 if name in numeric_names else pl.String for name in self.names}
        matches_na = numeric_names and self.has_na_markers
        try:
            return pl.read_csv(
                data,
                has_header=False,
                separator=self.separator,
                schema=schema,
                null_values=dict.fromkeys(numeric_names, "NA") if matches_na else None,
            )
        except pl.exceptions.ComputeError, pl.exceptions.SchemaError:
            return None

    def _parse_lenient_csv(
        self, data: bytes, line_offset: int, footnotes: _Footnotes
    ) -> pl.DataFrame:
        rows, line_numbers, line_number = [], [], line_offset + 1
        lines = self._decode_lines(data, line_offset)
        try:
            for end_line, row in read_records(lines, self.separator, self.field_count):
                if footnotes.error:
                    footnotes.check_row(row, self.field_count)
                elif len(row) > 1 or "".join(row).strip() or self.field_count == 1:
                    rows.append(self._fit_row(row, line_number, footnotes))
                    line_numbers.append(line_number)
                footnotes.follows_empty_row = not _has_text(row)
                line_number = line_offset + end_line + 1
        except csv.Error as error:
            raise TableError(
                f"{self.path}, line {line_number}: a quote is unclosed or misplaced, "
                f"or a cell is too long ({error})"
            ) from None
        frame = create_text_frame(rows, self.names)
        return frame.hstack([pl.Series(ROW_NUMBER, line_numbers, pl.Int64)])

    def _decode_lines(self, data: bytes, line_offset: int) -> list[str]:
        try:
            return io.StringIO(data.decode(), newline=None).readlines()
        except UnicodeDecodeError as error:
            line_number = line_offset + data.count(b"\n", 0, error.start) + 1
            raise TableError(
                f"{self.path}, line {line_number} is not {self.encoding} text; pass `encoding` "
                "(cp1252 is common on Windows)"
            ) from None

    def _fit_row(self, row: list[str], line_number: int, footnotes: _Footnotes) -> list[str]:
        """Return `row` with one field per column, or raise if more than empty fields differ.

        The first footnote is returned as one cell, for `iterate_data_blocks` to drop and report.
        """
        column_count = len(self.names)
        if len(row) == column_count:
            return row
        if not _has_text(row) or (
            len(row) == self.field_count and self._differs_by_trailing_separators(row)
        ):
            return (row + [""] * column_count)[:column_count]
        text = self.separator.join(row)
        error = TableError(
            f"{self.path}, line {line_number} has {len(row)} field{'s' * (len(row) != 1)} where "
            f"the table has {column_count}: {format_value(text)}"
        )
        is_footnote = starts_footnotes(row[0], footnotes.follows_empty_row) or (
            self.separator == WHITESPACE and starts_footnotes(text, False)
        )
        if column_count == 1 or not is_footnote:
            raise error
        footnotes.error = error
        return [text, *[""] * (column_count - 1)]

    def _differs_by_trailing_separators(self, row: Row) -> bool:
        extra_columns = enumerate(self.names[len(row) :], len(row) + 1)
        are_unnamed = all(
            name == format_position_name(position) for position, name in extra_columns
        )
        return are_unnamed and not _has_text(row[len(self.names) :])


def _parse_with_prefetch(
    parse_block: Callable[[bytes], pl.DataFrame | None], raw_blocks: Iterable[bytes]
) -> Iterator[tuple[bytes, pl.DataFrame | None]]:
    """Parse each block in a thread while the caller processes the previous one."""
    pending: deque[tuple[bytes, Future[pl.DataFrame | None]]] = deque()
    with ThreadPoolExecutor(min(2, get_thread_limit())) as pool:
        for raw_block in chain(raw_blocks, [None]):
            if raw_block is not None:
                pending.append((raw_block, pool.submit(parse_block, raw_block)))
            while len(pending) > (0 if raw_block is None else 1):
                data, future = pending.popleft()
                yield data, future.result()


def _has_text(row: Row) -> bool:
    return bool("".join(row).strip())


def _read_whole_lines(path: str, stream: IO[Any]) -> bytes:
    if not is_on_disk(stream):
        return _encode_utf8(stream.read(BLOCK_BYTES) + read_line(path, stream))
    # In an uncompressed file, seeking to find the end of the line avoids a copy of the block.
    start = stream.tell()
    stream.seek(start + BLOCK_BYTES)
    byte_count = BLOCK_BYTES + len(read_line(path, stream))
    stream.seek(start)
    return _encode_utf8(stream.read(byte_count))


def _encode_utf8(data: bytes | str) -> bytes:
    return data if isinstance(data, bytes) else data.encode(errors="surrogatepass")


def _iterate_slices(data: bytes, overlap: int = 0) -> Iterator[Array]:
    values = np.frombuffer(data, np.uint8)
    for start in range(0, len(values), _SLICE_BYTES):
        yield values[start : start + _SLICE_BYTES + overlap]


def _count_character(data: bytes, character: str) -> int:
    # Several times faster than bytes.count.
    return sum(int(np.count_nonzero(values == ord(character))) for values in _iterate_slices(data))


def _has_zero_padded_field(data: bytes, separator: str) -> bool:
    """Return whether a 0 and another digit follow a separator, a quote or white space."""
    for values in _iterate_slices(data, overlap=2):
        is_padded = (values[:-2] == ord(separator)) | (values[:-2] <= ord('"'))
        is_padded &= values[1:-1] == ord("0")
        is_padded &= values[2:] >= ord("0")
        if is_padded.any() and (values[2:][is_padded] <= ord("9")).any():
            return True
    return re.match(rb"0\d", data) is not None


def _count_lines(data: bytes) -> int:
    return _count_character(data, "\n") + (not data.endswith(b"\n"))


def _read_until_closing_quote(lines: Iterator[bytes]) -> bytes:
    """Read through the line that closes a quoted cell, or up to `csv.field_size_limit()`."""
    data = bytearray()
    for line in lines:
        data += line
        if line.count(b'"') % 2 or len(data) > csv.field_size_limit():
            break
    return bytes(data)
