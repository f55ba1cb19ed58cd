"""Reading a whole table with inferred column types, or streaming it with specified ones."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import polars as pl

from densefit.formatting import format_list, format_value
from densefit.limits import get_thread_limit
from densefit.reading.columns import ColumnReader
from densefit.reading.formats import open_source
from densefit.reading.labels import read_labels
from densefit.reading.notes import generate_column_notes
from densefit.reading.rows import iterate_data_blocks
from densefit.reading.schema import (
    Column,
    ReadOptions,
    TableError,
    find_column,
    format_position_name,
    get_name_key,
    is_position_name,
    match_name,
)
from densefit.reading.size_limits import check_memory, get_memory_budget
from densefit.reading.source import ROW_NUMBER, ROW_NUMBERS_PER_FILE, TableSource
from densefit.reading.totals import detect_totals_row
from densefit.reading.typed_cells import MIXED, concatenate_blocks, format_cells

_DEFAULT_OPTIONS = ReadOptions()
_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")
_PROJECTION_MARGIN = 1.25  # later rows may be shorter, or compress less


@dataclass(frozen=True)
class Table:
    """A table with inferred column types, as `read_table` returns it.

    Attributes:
        frame: The typed values, with one Polars column for each of `columns`. Missing values
            are null.
        columns: The type and format of each column of `frame`.
        names: The names of all the file's columns, including ignored and dropped ones.
        notes: Messages for the user on what was assumed or dropped, or may be wrong.
        label_text: The columns that were also requested as text labels, where "+1" stays "+1".
            Empty in the result of `read_table`.
        empty_names: The names of the named columns that were dropped for having no values.
    """

    frame: pl.DataFrame
    columns: tuple[Column, ...]
    names: tuple[str, ...]
    notes: tuple[str, ...]
    label_text: pl.DataFrame
    empty_names: tuple[str, ...]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table, as `stream_table` yields them.

    Attributes:
        frame: The typed values of the requested `columns`, in that order and with those names.
        kept: The columns named in `keep`, unconverted.
        notes: Messages for the user that arose since the previous chunk.
        locate: A function from a row index in `frame` to that row's path and line or row
            number, for messages.
    """

    frame: pl.DataFrame
    kept: pl.DataFrame
    notes: tuple[str, ...]
    locate: Callable[[int], str]


def read_table(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    max_rows: int | None = None,
) -> Table:
    """Read a table into memory and infer its column types.

    The format is detected from the content: delimited text, a workbook, Parquet, Arrow IPC, JSON,
    ARFF, NumPy, LIBSVM or IDX, optionally in gzip, bzip2, xz, zstd or zip. Titles, footnotes, empty
    rows and columns, a saved row index and totals rows are dropped.

    Args:
        path: The file's path, or `"-"` for standard input.
        options: Overrides for what is otherwise inferred.
        max_rows: The maximum number of data rows to read, or None for all.

    Returns:
        The typed values, the column types, and notes on what was assumed.

    Raises:
        TableError: If the file is unreadable, malformed or ambiguous, needs more than half of
            the available memory, or does not match `options`.
    """
    with open_source(os.fspath(path), options, expected_keys=()) as source:
        return read_source(source, options, max_rows=max_rows)


def read_source(
    source: TableSource,
    options: ReadOptions,
    *,
    label_columns: Sequence[str] = (),
    try_ignored: bool = False,
    max_rows: int | None = None,
) -> Table:
    """Like `read_table`, for an open source.

    `label_columns` are also returned as text, in `Table.label_text`. With `try_ignored`, the
    columns in `options.ignore` are dropped only if they cannot be converted.
    """
    ignored_names = {find_column(source.names, name) for name in options.ignore}
    categorical_names = {find_column(source.names, name) for name in options.categorical}
    reader = ColumnReader(source, options)
    numeric_names = reader.find_plain_number_columns() - categorical_names - {*label_columns}
    raw_frame, notes = _read_raw_frame(source, numeric_names, max_rows)
    row_numbers = raw_frame.drop_in_place(ROW_NUMBER)

    def infer_column(cells: pl.Series) -> tuple[Column, pl.Series]:
        return reader.infer_column(cells, row_numbers, cells.name in categorical_names)

    with ThreadPoolExecutor(get_thread_limit()) as pool:
        raw_columns = (cells for cells in raw_frame if cells.name not in ignored_names)
        converted = list(pool.map(infer_column, raw_columns))
    all_values = [values for _, values in converted]
    if totals_indices := list(_find_totals_rows(source, all_values, row_numbers, notes)):
        is_data = pl.repeat(True, len(row_numbers), eager=True).scatter(totals_indices, False)
        raw_frame, row_numbers = raw_frame.filter(is_data), row_numbers.filter(is_data)
        converted = [(column, values.filter(is_data)) for column, values in converted]
    empty_names = [
        values.name
        for _, values in converted
        if not (values.count() or is_position_name(values.name))
    ]
    if empty_names:
        noun = "columns" if len(empty_names) > 1 else "column"
        notes.append(f"dropped the empty {noun} {format_list(empty_names)}")
    converted = [
        (column, values) for column, values in converted if _is_data_column(source, values, notes)
    ]
    notes += reader.describe_serial_dates(
        column.name for column, _ in converted if column.kind == "date"
    )
    for name in (name for name in source.names if try_ignored and name in ignored_names):
        with suppress(TableError):
            converted.append(infer_column(raw_frame[name]))
    if not converted:
        raise TableError(f"{source.path} has no column with values")
    has_trailing_separator = (
        not source.has_header and source.is_grid and not raw_frame[:, -1].count()
    )
    by_name = {column.name: column for column, _ in converted}
    labels = [
        read_labels(
            by_name.get(name, Column(name, "category", options.missing)),
            reader.format_cells(raw_frame[name]),
        )
        for name in label_columns
    ]
    return Table(
        frame=pl.DataFrame([values for _, values in converted]),
        columns=tuple(column for column, _ in converted),
        names=tuple(source.names[:-1] if has_trailing_separator else source.names),
        notes=tuple(notes),
        label_text=pl.DataFrame(labels),
        empty_names=tuple(empty_names),
    )


def stream_table(
    path: str | os.PathLike[str],
    columns: Sequence[Column],
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    names: Sequence[str] = (),
    targets: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Iterator[Chunk]:
    """Read a table in chunks of bounded size, with the column types of a training table.

    Columns are matched by name, ignoring letter case and equating spaces with underscores, and
    their types are not inferred again. Rows of empty cells between data rows are kept.

    Args:
        path: The file's path, or `"-"` for standard input.
        columns: The columns to read, usually from the training table's `Table.columns`.
        options: Overrides for what is otherwise inferred about the file.
        names: The training table's `Table.names`, which identify the columns of a file without
            a header. The default is the names of `columns`.
        targets: The training table's target names. A file without a header may omit them.
        keep: The columns, by name or 1-based position, to return unconverted in `Chunk.kept`.

    Yields:
        The chunks, in the order of the file's rows.

    Raises:
        TableError: If the file is unreadable, malformed or ambiguous, lacks one of `columns`,
            or has a cell that does not match its column's type or unit.
    """
    names = names or [column.name for column in columns]
    with open_source(os.fspath(path), options, {get_name_key(name) for name in names}) as source:
        source_names = match_columns(source, columns, names, targets)
        yield from stream_source(source, columns, source_names, options, keep)


def stream_source(
    source: TableSource,
    columns: Sequence[Column],
    source_names: Sequence[str],
    options: ReadOptions,
    keep: Sequence[str] = (),
) -> Iterator[Chunk]:
    """Like `stream_table`, for an open source in which `columns` have the `source_names`."""
    kept_names = list(dict.fromkeys(find_column(source.names, name) for name in keep))
    reader = ColumnReader(source, options)
    named_columns = list(zip(source_names, columns, strict=True))
    # After training on decimal commas or percentages, a cell such as 1.234 needs validation.
    numeric_names = {
        name
        for name, column in named_columns
        if column.kind == "number" and column.decimal != "," and column.unit != "%"
    }
    # This file's format takes precedence over the training file's, and is fixed once resolved.
    resolved = {column.name: _reset_format(column, options.missing) for column in columns}
    notes = list(source.notes)
    plain_names = (numeric_names & reader.find_plain_number_columns()) - {*kept_names}
    column_sums: dict[str, float] = {}
    reported_notes: set[str] = set()
    for block in iterate_data_blocks(source, plain_names, notes, keep_empty_rows=True):
        converted, row_numbers = {}, block[ROW_NUMBER]
        for source_name, column in named_columns:
            resolved[column.name], converted[column.name] = reader.convert_column(
                resolved[column.name], block[source_name], row_numbers, column
            )
        notes += {*reader.describe_serial_dates(source_names)} - reported_notes
        reported_notes.update(notes)
        has_totals = detect_totals_row(source, converted.values(), row_numbers, notes, column_sums)
        row_count = block.height - has_totals
        kept_cells = (block[name] for name in kept_names)
        kept = pl.DataFrame(
            [format_cells(own) if own.dtype == MIXED else own for own in kept_cells]
        )
        frame = pl.DataFrame(converted)
        locate = partial(_locate_row, source, row_numbers)
        yield Chunk(frame.head(row_count), kept.head(row_count), (*notes,), locate)
        notes.clear()
        for values in converted.values():
            if source.is_grid and values.dtype == pl.Float64:
                column_sums[values.name] = column_sums.get(values.name, 0) + float(values.sum())


def match_columns(
    source: TableSource, columns: Sequence[Column], names: Sequence[str], targets: Sequence[str]
) -> list[str]:
    """Return the name that each of `columns` has in `source`."""
    source_names = {name: name for name in source.names}
    if not source.has_header:
        source_names = _match_by_position(source, names, targets)
    available_names = list(source_names)
    matches = {
        name: name if name in source_names else match_name(available_names, name)
        for name in (column.name for column in columns)
    }
    if missing_names := [name for name, match in matches.items() if match is None]:
        noun = "columns" if len(missing_names) > 1 else "column"
        raise TableError(f"{source.path} lacks the {noun} {format_list(missing_names)}")
    return [source_names[match] for match in matches.values() if match is not None]


def _match_by_position(
    source: TableSource, names: Sequence[str], targets: Sequence[str]
) -> dict[str, str]:
    """Map training names to those of a file without a header.

    The file may omit the targets, and may end each row with a separator.
    """
    feature_names = [name for name in names if name not in targets]
    column_count, last_column = len(source.names), source.sample.get_columns()[-1:]
    is_last_empty = last_column and source.is_grid and not last_column[0].count()
    possible_counts = [column_count, column_count - 1] if is_last_empty else [column_count]
    layouts = [layout for layout in (names, feature_names) if len(layout) in possible_counts]
    if not layouts or not all(map(is_position_name, names)):
        raise TableError(
            f"{source.path} has {column_count} columns and no header, but the training "
            f"file had {len(names)}: {format_list(names)}"
        )
    if list(layouts[0][: len(layouts[-1])]) != list(layouts[-1]):
        raise TableError(
            f"{source.path} has no header and an empty last column, so it is ambiguous whether it "
            f"has {format_list(targets)}; add a header: {format_list(names)}"
        )
    return dict(zip(layouts[0], source.names, strict=False))


def _locate_row(source: TableSource, row_numbers: pl.Series, row_index: int) -> str:
    return source.locate(row_numbers[row_index])


def _reset_format(column: Column, missing_markers: Sequence[str]) -> Column:
    missing = (*column.missing, *missing_markers)
    return replace(column, decimal=None, date_order=None, missing=missing)


def _read_raw_frame(
    source: TableSource, numeric_names: Collection[str], max_rows: int | None
) -> tuple[pl.DataFrame, list[str]]:
    notes, blocks, byte_count = list(source.notes), [], 0.0
    budget = get_memory_budget()
    for block in iterate_data_blocks(source, numeric_names, notes, keep_empty_rows=False):
        blocks.append(block)
        byte_count += block.estimated_size()
        progress = 1 if max_rows else min(source.get_progress() * _PROJECTION_MARGIN, 1) or 1
        check_memory(source.path, byte_count / progress, budget)
        if max_rows is not None and sum(block.height for block in blocks) >= max_rows:
            break
    if not any(block.height for block in blocks):
        raise TableError(f"{source.path} has no data rows")
    # A numeric column with text in some blocks is read again as text, for type inference.
    mixed_names = {
        name for name in numeric_names if len({block[name].dtype for block in blocks}) > 1
    }
    if mixed_names:
        blocks.clear()
        return _read_raw_frame(source, {*numeric_names} - mixed_names, max_rows)
    return concatenate_blocks(blocks).slice(0, max_rows), notes


def _find_totals_rows(
    source: TableSource, columns: Sequence[pl.Series], row_numbers: pl.Series, notes: list[str]
) -> Iterator[int]:
    """Yield the indices of the totals rows. Each concatenated file may end with one."""
    row_counts = (
        (row_numbers // ROW_NUMBERS_PER_FILE).unique_counts()
        if source.joined_paths
        else [len(row_numbers)]
    )
    for start, end in pairwise(accumulate(row_counts, initial=0)):
        file_columns = (values[start:end] for values in columns)
        if detect_totals_row(source, file_columns, row_numbers[start:end], notes, {}):
            yield end - 1


def _is_data_column(source: TableSource, values: pl.Series, notes: list[str]) -> bool:
    """Return whether a column is neither empty nor a row index, and add its notes to `notes`."""
    if not values.count():
        return False
    if _is_row_index(source, values):
        notes.append(f"dropped {format_value(values.name)}, a saved row index")
        return False
    notes += generate_column_notes(values)
    return True


def _is_row_index(source: TableSource, values: pl.Series) -> bool:
    is_first_unnamed = source.has_unnamed_index and values.name == format_position_name(1)
    if not is_first_unnamed and values.name not in _INDEX_NAMES:
        return False
    if values.dtype == pl.String:
        return values.n_unique() == values.count() == len(values) > 1
    is_whole = values.dtype == pl.Float64 and (values == values.floor()).all()
    return is_whole and values.n_unique() > len(values) / 2
