"""Weka's ARFF files as a table source.

SciPy's reader rejects string attributes, sparse rows and labels that are not ASCII.
"""

import re
from collections.abc import Iterator
from itertools import batched, islice
from typing import IO, NamedTuple

import polars as pl

from densefit.formatting import format_value
from densefit.reading.csv_records import create_text_frame
from densefit.reading.layout import make_unique_names
from densefit.reading.numbers import cast_if_plain_numbers
from densefit.reading.schema import ReadOptions, TableError, check_column_count
from densefit.reading.source import (
    ROW_NUMBER,
    SAMPLE_ROW_COUNT,
    TableSource,
    compute_block_row_count,
)
from densefit.reading.text import iterate_line_blocks, resolve_encoding

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|[,\t]\s*) *({_QUOTED}|[^,\t]*) *")
_SPARSE_CELL = re.compile(rf"(\d{{1,9}})\s+({_QUOTED}|[^,}}]+)")


class _Attribute(NamedTuple):
    name: str
    type_name: str  # "numeric", "nominal" or "text"
    default: str  # the value that a sparse row omits


def open_arff(path: str, file: IO[bytes], options: ReadOptions) -> TableSource:
    encoding = resolve_encoding(path, file, options)

    def read_lines() -> Iterator[tuple[int, str]]:
        for first_line_number, lines in iterate_line_blocks(path, file, encoding):
            numbered_lines = enumerate(map(str.strip, lines), first_line_number)
            yield from (pair for pair in numbered_lines if pair[1][:1] not in "%")

    def read_frames(row_count: int) -> Iterator[pl.DataFrame]:
        lines = read_lines()
        _read_header(path, lines)
        for batch in batched(lines, row_count, strict=False):
            rows = [_parse_row(path, *numbered_line, attributes) for numbered_line in batch]
            columns = map(_cast_cells, create_text_frame(rows, names), attributes, strict=True)
            line_numbers = pl.Series(ROW_NUMBER, [number for number, _ in batch], pl.Int64)
            yield pl.DataFrame([*columns, line_numbers])

    attributes = _read_header(path, read_lines())
    names = make_unique_names([attribute.name for attribute in attributes])
    sample = next(read_frames(SAMPLE_ROW_COUNT), pl.DataFrame()).drop(ROW_NUMBER, strict=False)
    block_row_count = compute_block_row_count(len(names))
    return TableSource(path, names, sample, lambda _: read_frames(block_row_count), separator=",")


def _read_header(path: str, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Consume `lines` through the @data line."""
    attributes: list[_Attribute] = []
    for line_number, line in islice(lines, 1, None):  # the first is @relation
        if line.lower().startswith("@data") and attributes:
            return attributes
        if not (match := _ATTRIBUTE.match(line)) or match[2].lower().startswith("relational"):
            raise TableError(
                f"{path}, line {line_number} is not a flat ARFF attribute: {format_value(line)}"
            )
        name, declaration = _unquote(match[1]), match[2]
        if declaration.startswith("{"):
            first_level = _split_cells(declaration.strip("{} "))[0]
            attributes.append(_Attribute(name, "nominal", first_level))
        elif declaration.lower().startswith(("numeric", "real", "integer")):
            attributes.append(_Attribute(name, "numeric", "0"))
        else:
            attributes.append(_Attribute(name, "text", ""))
        check_column_count(path, len(attributes))
    raise TableError(f"{path} is ARFF with no @data line")


def _parse_row(path: str, line_number: int, line: str, attributes: list[_Attribute]) -> list[str]:
    if line.startswith("{"):
        cells = {int(index): _unquote(cell) for index, cell in _SPARSE_CELL.findall(line)}
        row = [cells.pop(index, own.default) for index, own in enumerate(attributes)]
        row += cells.values()
    else:
        row = _split_cells(line.removesuffix(","))
    if len(row) != len(attributes):
        raise TableError(
            f"{path}, line {line_number} has {len(row)} values for {len(attributes)} attributes: "
            f"{format_value(line)}"
        )
    return row


def _split_cells(text: str) -> list[str]:
    if re.search("['\"\t ]", text):
        return list(map(_unquote, _CELL.findall(text)))
    return text.split(",")


def _unquote(cell: str) -> str:
    cell = cell.strip()
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "nrt" else match[1], cell[1:-1])


def _cast_cells(text: pl.Series, attribute: _Attribute) -> pl.Series:
    if attribute.type_name == "nominal":
        return text.cast(pl.Categorical)
    return cast_if_plain_numbers(text) if attribute.type_name == "numeric" else text
