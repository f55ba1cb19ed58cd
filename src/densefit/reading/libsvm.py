"""LIBSVM files as a table source."""

import io
from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import IO, Any

import polars as pl

from densefit.reading.schema import QUERY_ID, TableError, check_column_count
from densefit.reading.source import TableSource, add_row_numbers, compute_block_row_count
from densefit.reading.text import iterate_line_blocks


def open_libsvm(path: str, file: IO[bytes], expected_keys: Collection[str]) -> TableSource:
    """Name each feature by its index, so that files that omit different indices are consistent."""
    bounds = [
        int(key[8:]) for key in expected_keys if key.startswith("feature_") and key[8:].isdecimal()
    ]
    leading_names = ["label", QUERY_ID] if QUERY_ID in expected_keys else ["label"]
    for leading, matrix in _read_sparse_blocks(path, file):
        if matrix.nnz:
            bounds += [int(matrix.indices.min()), int(matrix.indices.max())]
            check_column_count(path, bounds[-1] + 1)
        if leading[QUERY_ID].count():
            leading_names = ["label", QUERY_ID]
    first_index, column_count = min([1, *bounds]), max([0, *bounds]) + 1
    names = [f"feature_{index}" for index in range(first_index, column_count)]

    def read_blocks(_: Collection[str]) -> Iterator[pl.DataFrame]:
        row_offset, block_row_count = 0, compute_block_row_count(column_count)
        for leading, matrix in _read_sparse_blocks(path, file):
            matrix.resize(leading.height, column_count)
            for start in range(0, leading.height, block_row_count):
                features = matrix[start : start + block_row_count, first_index:].toarray()
                block = leading[leading_names].slice(start, block_row_count)
                block = block.hstack(pl.from_numpy(features, names, orient="row"))
                yield add_row_numbers(block, row_offset + start + 1)
            row_offset += leading.height

    return TableSource(path, [*leading_names, *names], pl.DataFrame(), read_blocks)


def _read_sparse_blocks(path: str, file: IO[bytes]) -> Iterator[tuple[pl.DataFrame, Any]]:
    """Yield each block's labels and query IDs, as text, and its sparse feature matrix."""
    for first_line_number, lines in iterate_line_blocks(path, file):
        try:
            matrix = _parse_lines(lines)
        except (ValueError, OverflowError) as error:
            invalid_index = bisect_left(
                range(len(lines)), True, key=lambda index: _has_invalid_line(lines[: index + 1])
            )
            line_number = first_line_number + invalid_index
            raise TableError(f"{path}, line {line_number} is not LIBSVM: {error}") from None
        pattern = rf"^\s*(?<label>[^\s#]+)(?:\s+qid:(?<{QUERY_ID}>[^\s#]+))?"
        leading = pl.Series(lines, dtype=pl.String).str.extract_groups(pattern).struct.unnest()
        yield leading.drop_nulls("label"), matrix


def _parse_lines(lines: list[str]) -> Any:
    from sklearn.datasets import load_svmlight_file  # slow to import, and rarely needed

    return load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)[0]


def _has_invalid_line(lines: list[str]) -> bool:
    try:
        _parse_lines(lines)
    except ValueError, OverflowError:
        return True
    return False
