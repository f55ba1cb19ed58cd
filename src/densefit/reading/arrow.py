"""Parquet and Arrow IPC files as a table source.

PyArrow decodes them, because Polars cannot open a file with a fixed UTC offset or a 256-bit
decimal, and clamps the INT96 timestamps of Spark and Hive.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from densefit.limits import get_thread_limit
from densefit.reading.arrow_types import convert_array
from densefit.reading.layout import make_unique_names
from densefit.reading.schema import TableError, check_column_count
from densefit.reading.size_limits import read_whole_file
from densefit.reading.source import (
    SAMPLE_ROW_COUNT,
    TableSource,
    add_row_numbers,
    compute_block_row_count,
    create_frame_source,
)
from densefit.reading.unpacking import peek_head

_POLARS_EXPANSION = 10
_MAX_BLOCK_BYTES = 32 << 20  # long strings can take far more memory than they take on disk


def open_parquet(path: str, file: IO[bytes]) -> TableSource:
    with _wrap_errors(path):
        try:
            parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False)
        except pa.ArrowNotImplementedError:
            return _open_with_polars(path, file, pl.read_parquet)

        def read_batches(row_count: int) -> Iterable[Any]:
            # One reader for all row groups would keep each one's buffers until the end.
            for index in range(parquet.num_row_groups):
                yield from parquet.iter_batches(
                    row_count, [index], use_threads=get_thread_limit() > 1
                )

        return _open_batches(path, parquet.schema_arrow, read_batches, parquet.metadata.num_rows)


def open_ipc(path: str, file: IO[bytes]) -> TableSource:
    """Open a file in either IPC format: the file format (Feather) or the stream format."""
    is_stream = not peek_head(file).startswith(b"ARROW1")

    def open_reader() -> Any:
        file.seek(0)
        return pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    def read_batches(row_count: int) -> Iterable[Any]:
        reader = open_reader()
        for batch in (
            reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        ):
            yield from (batch.slice(start, row_count) for start in range(0, len(batch), row_count))

    with _wrap_errors(path):
        try:
            schema = open_reader().schema
        except pa.ArrowNotImplementedError:
            return _open_with_polars(path, file, pl.read_ipc_stream if is_stream else pl.read_ipc)
        return _open_batches(path, schema, read_batches, None)


def _open_batches(
    path: str, schema: Any, read_batches: Callable[[int], Iterable[Any]], row_count: int | None
) -> TableSource:
    check_column_count(path, len(schema))
    names, categorical_names = make_unique_names(schema.names), _find_categorical_names(schema)
    if not names:
        raise TableError(f"{path} has no columns")
    fields, row_offset = list(schema), 0

    def convert_batches(batch_row_count: int) -> Iterator[pl.DataFrame]:
        with _wrap_errors(path):
            for batch in read_batches(batch_row_count):
                yield pl.DataFrame(
                    [
                        convert_array(name, field, array, field.name in categorical_names)
                        for name, field, array in zip(names, fields, batch.columns, strict=True)
                    ]
                )

    sample = next(convert_batches(SAMPLE_ROW_COUNT), pl.DataFrame())
    max_row_count = int(_MAX_BLOCK_BYTES * sample.height // max(sample.estimated_size(), 1)) + 1

    def read_blocks(_: Collection[str]) -> Iterator[pl.DataFrame]:
        nonlocal row_offset
        row_offset = 0
        for block in convert_batches(min(compute_block_row_count(len(names)), max_row_count)):
            row_offset += block.height
            yield add_row_numbers(block, row_offset - block.height + 1)

    return TableSource(
        path,
        names,
        sample,
        read_blocks,
        has_unnamed_index=not schema.names[0],
        get_progress=lambda: row_offset / row_count if row_count else 1.0,
    )


def _find_categorical_names(schema: Any) -> set[str]:
    """Parquet keeps a pandas category of numbers only in pandas' own metadata."""
    try:
        columns = json.loads((schema.metadata or {})[b"pandas"])["columns"]
        return {own["field_name"] for own in columns if own["pandas_type"] == "categorical"}
    except KeyError, TypeError, ValueError:
        return set()


def _open_with_polars(
    path: str, file: IO[bytes], read_frame: Callable[[bytes], pl.DataFrame]
) -> TableSource:
    """Read a file with Polars' 128-bit integers, which are no part of the Arrow standard."""
    frame = read_frame(read_whole_file(path, file, _POLARS_EXPANSION))
    frame.columns = make_unique_names(frame.columns)
    return create_frame_source(path, frame)


@contextmanager
def _wrap_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (
        *(pa.ArrowException, OSError, UnicodeError),
        *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
    ) as error:
        raise TableError(f"{path} is corrupt or truncated: {error}") from None
