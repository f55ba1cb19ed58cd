"""NumPy arrays as a table source."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from densefit.reading.layout import make_unique_names
from densefit.reading.schema import TableError, check_column_count, format_position_name
from densefit.reading.size_limits import read_whole_file
from densefit.reading.source import TableSource, add_row_numbers, compute_block_row_count
from densefit.reading.typed_cells import create_unreadable_cells
from densefit.reading.unpacking import ZIP_MAGIC, is_on_disk, peek_head

_LOAD_ERRORS = (
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError, MemoryError),
    *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


def load_numpy_arrays(path: str, file: IO[bytes]) -> dict[str, Any]:
    try:
        if peek_head(file).startswith(ZIP_MAGIC):
            with np.load(file) as archive:
                return {name: np.asarray(array) for name, array in archive.items()}
        if is_on_disk(file) and file.name == path:
            return {"": np.load(path, mmap_mode="r")}
        return {"": np.load(io.BytesIO(read_whole_file(path, file, expansion=2)))}
    except TableError:
        raise
    except _LOAD_ERRORS as error:
        raise TableError(f"{path} is not a complete array of numbers or text: {error}") from None


def open_arrays(path: str, arrays: Mapping[str, NDArray[Any]]) -> TableSource:
    """Stack `arrays` as columns, with one row for each index of their first axis."""
    if len(arrays) == 1 and (only_array := next(iter(arrays.values()))).dtype.names:
        arrays = {name: only_array[name] for name in only_array.dtype.names}
    leading_shapes = {array.shape[:1] for array in arrays.values()}
    if len(leading_shapes) != 1 or leading_shapes == {()}:
        shapes = ", ".join(f"{name!r} {array.shape}" for name, array in arrays.items())
        raise TableError(f"{path}: arrays must have the same number of rows; got {shapes}")
    column_counts = {name: math.prod(array.shape[1:]) for name, array in arrays.items()}
    check_column_count(path, sum(column_counts.values()))
    names = make_unique_names(
        [
            _format_column_name(name, index, column_count)
            for name, column_count in column_counts.items()
            for index in range(column_count)
        ]
    )
    (row_count,), block_row_count = leading_shapes.pop(), compute_block_row_count(len(names))

    def read_blocks(_: Collection[str]) -> Iterator[pl.DataFrame]:
        for start in range(0, row_count, block_row_count):
            slices = [array[start : start + block_row_count] for array in arrays.values()]
            columns = (column for rows in slices for column in rows.reshape(len(rows), -1).T)
            block = pl.DataFrame(list(map(_create_cells, names, columns, strict=True)))
            yield add_row_numbers(block, start + 1)

    return TableSource(path, names, pl.DataFrame(), read_blocks, has_header="" not in arrays)


def _format_column_name(array_name: str, index: int, column_count: int) -> str:
    if not array_name:
        return format_position_name(index + 1)
    return array_name if column_count == 1 else f"{array_name}_{index + 1}"


def _create_cells(name: str, column: NDArray[Any]) -> pl.Series:
    dtype = column.dtype
    if dtype.kind in "Vc" or (dtype.kind == "m" and np.datetime_data(dtype)[0] in "YM"):
        return create_unreadable_cells(name, str(dtype), len(column))
    if dtype.kind == "M":
        return pl.Series(name, column.astype("datetime64[us]"))
    if dtype.kind == "m":  # Polars supports only some of NumPy's time units
        return pl.Series(name, column.astype("timedelta64[us]"))
    if dtype.kind == "S":
        return pl.Series(name, np.strings.decode(column, errors="replace"))
    is_extended = dtype.kind == "f" and dtype.itemsize > 8
    return pl.Series(name, column.astype(np.float64 if is_extended else dtype.newbyteorder("=")))
