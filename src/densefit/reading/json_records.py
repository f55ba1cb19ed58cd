"""JSON documents and JSON Lines as a table source."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched, chain
from typing import IO, Any

import polars as pl

from densefit.reading.layout import make_unique_names
from densefit.reading.schema import TableError, check_column_count
from densefit.reading.size_limits import MAX_LINE_LENGTH, read_whole_file
from densefit.reading.source import (
    ROW_NUMBER,
    SAMPLE_ROW_COUNT,
    TableSource,
    compute_block_row_count,
    create_frame_source,
)
from densefit.reading.text import iterate_line_blocks, open_text
from densefit.reading.typed_cells import create_cells

type Record = dict[str, Any]

_EXPANSION = 10  # from JSON text to Python objects


def open_json(path: str, file: IO[bytes]) -> TableSource:
    try:
        return (_open_lines if _is_json_lines(file) else _open_document)(path, file)
    except RecursionError:
        raise TableError(f"{path} is JSON that is nested too deeply for a table") from None


def _is_json_lines(file: IO[bytes]) -> bool:
    """Return whether the first line is a whole value, and more follows."""
    with open_text(file) as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(MAX_LINE_LENGTH), ""))
        first_line, has_more = next(lines, ""), any(lines)
    try:
        return has_more and json.loads(first_line) is not None
    except ValueError:
        return False


def _open_document(path: str, file: IO[bytes]) -> TableSource:
    data = read_whole_file(path, file, _EXPANSION)
    try:
        rows = _find_rows(path, json.loads(data))
    except (json.JSONDecodeError, UnicodeError) as error:
        raise TableError(f"{path} is not valid JSON: {error}") from None
    records = [_flatten_row(f"{path}, row {index}", row) for index, row in enumerate(rows, 1)]
    types = _collect_types(path, records, defaultdict(set))
    return create_frame_source(path, _create_frame(records, types), _has_names(types))


def _find_rows(path: str, document: Any) -> Sequence[Any]:
    """Return the rows of an array, or of any layout that pandas' `to_json` writes."""
    match document:
        case list(rows):
            return rows
        case {"columns": list(names), "data": [list(), *_] as rows}:
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    values = list(document.values())
    tables = [own for own in values if isinstance(own, list) and own and isinstance(own[0], dict)]
    if len(tables) > 1:
        raise TableError(f"{path} is JSON with several tables; save one as an array of records")
    if tables:
        return tables[0]
    if all(isinstance(own, dict) for own in values):
        indices = dict.fromkeys(chain.from_iterable(values))
        if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, indices)):
            return values
        return [{name: own.get(index) for name, own in document.items()} for index in indices]
    if all(isinstance(own, list) for own in values):
        if len(set(map(len, values))) > 1:
            raise TableError(f"{path} is JSON with arrays of different lengths, so it is no table")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _open_lines(path: str, file: IO[bytes]) -> TableSource:
    """A first pass finds the columns, because writers omit the keys of missing values."""
    types: defaultdict[str, set[type]] = defaultdict(set)
    first_records: list[Record] = []
    for numbered_records in _iterate_record_blocks(path, file):
        records = [record for _, record in numbered_records]
        first_records += records[: SAMPLE_ROW_COUNT - len(first_records)]
        _collect_types(path, records, types)

    def read_blocks(_: Collection[str]) -> Iterator[pl.DataFrame]:
        block_row_count = compute_block_row_count(len(types))
        for numbered_records in _iterate_record_blocks(path, file):
            for batch in batched(numbered_records, block_row_count, strict=False):
                line_numbers, records = zip(*batch, strict=True)
                block = _create_frame(records, types)
                yield block.hstack([pl.Series(ROW_NUMBER, line_numbers, pl.Int64)])

    sample = _create_frame(first_records, types)
    return TableSource(path, sample.columns, sample, read_blocks, _has_names(types))


def _iterate_record_blocks(path: str, file: IO[bytes]) -> Iterator[list[tuple[int, Record]]]:
    for first_line_number, lines in iterate_line_blocks(path, file):
        records = []
        for line_number, line in enumerate(lines, first_line_number):
            if line.strip():
                location = f"{path}, line {line_number}"
                try:
                    row = json.loads(line)
                except ValueError as error:
                    reason = getattr(error, "msg", error)
                    raise TableError(f"{location} is not valid JSON: {reason}") from None
                records.append((line_number, _flatten_row(location, row)))
        yield records


def _flatten_row(location: str, row: Any) -> Record:
    """Name a nested object's fields as `outer.inner`, and an array's items by their index."""
    if isinstance(row, list):
        return {f"\0{index}": value for index, value in enumerate(row)}
    if not isinstance(row, dict):
        raise TableError(f"{location} is a single JSON value, not an object or an array")
    if dict not in map(type, row.values()):
        return row
    record: Record = {}
    for key, value in row.items():
        if isinstance(value, dict):
            record |= {f"{key}.{name}": own for name, own in _flatten_row(location, value).items()}
        else:
            record[key] = value
    return record


def _collect_types(
    path: str, records: Sequence[Record], types: defaultdict[str, set[type]]
) -> Mapping[str, set[type]]:
    """Add the types of each key's values to `types`, and return it."""
    signatures = dict.fromkeys((*record, *map(type, record.values())) for record in records)
    for signature in signatures:
        keys: Any = signature[: len(signature) // 2]
        value_types: Any = signature[len(keys) :]
        for key, value_type in zip(keys, value_types, strict=True):
            types[key].add(value_type)
    check_column_count(path, len(types))
    if records and not types:
        raise TableError(f"{path} has no columns")
    return types


def _has_names(keys: Collection[str]) -> bool:
    return not all(key.startswith("\0") for key in keys)


def _create_frame(records: Sequence[Record], types: Mapping[str, set[type]]) -> pl.DataFrame:
    names = make_unique_names(["" if key.startswith("\0") else key for key in types])
    return pl.DataFrame(
        [
            create_cells(name, [record.get(key) for record in records], types[key])
            for name, key in zip(names, types, strict=True)
        ]
    )
