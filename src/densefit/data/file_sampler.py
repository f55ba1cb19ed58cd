"""Read a file or a directory whole if it fits in memory, and otherwise a sample of it."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.data.splits import RowSample
from densefit.data.task import MAX_CLASS_COUNT
from densefit.formatting import format_list
from densefit.limits import get_available_memory
from densefit.reading.formats import open_source
from densefit.reading.rows import iterate_data_blocks
from densefit.reading.schema import ReadOptions, TableError, get_name_key
from densefit.reading.source import ROW_NUMBER, ROW_NUMBERS_PER_FILE, TableSource
from densefit.reading.typed_cells import concatenate_blocks, format_cells, is_supported

# What training in memory needs for a cell: the table, its copies, and its features.
_BYTES_PER_CELL = 80
_SAMPLE_CELL_COUNT, _MIN_SAMPLE_ROW_COUNT = 2_000_000, 1000


def get_sample_row_limit(column_count: int) -> int:
    return max(_SAMPLE_CELL_COUNT // column_count, _MIN_SAMPLE_ROW_COUNT)


class FileSampler:
    """Wraps the first file's source. `row_count` counts all the files' rows, sampled or not."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions, stream: bool | None) -> None:
        self.paths, self._options = paths, options
        fitting_count = get_available_memory() / _BYTES_PER_CELL
        self._max_cell_count = {None: fitting_count, True: 0, False: np.inf}[stream]
        self.row_count, self.is_sample = 0, False

    def wrap_source(self, first: TableSource, target_name: str) -> TableSource:
        source = replace(first, read_blocks=partial(self._read_blocks, first, target_name))
        if len(self.paths) == 1:
            return source
        paths = [*map(str, self.paths)]
        return replace(source, path=os.path.commonpath(paths) or ".", joined_paths=paths)

    def _read_blocks(
        self, first: TableSource, target_name: str, numeric: Collection[str]
    ) -> Iterator[pl.DataFrame]:
        blocks: list[pl.DataFrame] = []
        self.row_count, width, sample = 0, len(first.names), None
        for block in self._join_files(first, numeric):
            blocks.append(block)
            self.row_count += block.height
            if self.row_count * width > self._max_cell_count:
                sample = sample or _BoundedSample(target_name, get_sample_row_limit(width))
                while blocks:
                    sample.add_block(blocks.pop(0))
        self.is_sample = sample is not None
        blocks = blocks if sample is None else sample.blocks
        # Typed files can differ, as when one's integers have nulls and were saved as floats.
        if blocks and len(self.paths) > 1 and not first.is_grid:
            blocks = [concatenate_blocks(blocks)]
        return iter(blocks)

    def _join_files(self, first: TableSource, numeric: Collection[str]) -> Iterator[pl.DataFrame]:
        if len(self.paths) == 1:
            yield from first.read_blocks(numeric)
            return
        for index, path in enumerate(self.paths):
            with open_source(
                str(path), self._options, set(map(get_name_key, first.names))
            ) as source:
                if mismatched := sorted({*source.names} ^ {*first.names}):
                    raise TableError(
                        f"a directory's files must have the same columns; {path} and {first.path} "
                        f"differ in {format_list(mismatched)}"
                    )
                for block in iterate_data_blocks(source, numeric, [], keep_empty_rows=False):
                    numbers = block[ROW_NUMBER].cast(pl.Int64) + index * ROW_NUMBERS_PER_FILE
                    yield block[[*first.names]].with_columns(numbers)


class _BoundedSample:
    """An even fraction of the rows, halved as they grow, and the first row of each class."""

    def __init__(self, target_name: str, max_row_count: int) -> None:
        self._target_name, self._max_row_count = target_name, max_row_count
        self._fraction, self._seen_count = 1.0, 0
        self._classes: set[object] = set()
        self.blocks: list[pl.DataFrame] = []
        # For each block: its rows' indices in the data, and whether each is its class's first.
        self._rows: list[tuple[Array, Array]] = []

    def add_block(self, block: pl.DataFrame) -> None:
        indices = np.arange(self._seen_count, self._seen_count + block.height)
        self._seen_count += block.height
        self.blocks.append(block)
        self._rows.append((indices, self._find_new_classes(block[self._target_name])))
        first_unfiltered = len(self.blocks) - 1
        while self._seen_count * self._fraction > self._max_row_count:
            self._fraction, first_unfiltered = self._fraction / 2, 0
        for index in range(first_unfiltered, len(self.blocks)):
            indices, is_first = self._rows[index]
            is_kept = RowSample(self._fraction).contains(indices) | (is_first & self._has_classes)
            self.blocks[index] = self.blocks[index][np.flatnonzero(is_kept)]
            self._rows[index] = indices[is_kept], is_first[is_kept]

    @property
    def _has_classes(self) -> bool:
        return len(self._classes) <= MAX_CLASS_COUNT

    def _find_new_classes(self, series: pl.Series) -> Array:
        is_first = np.zeros(len(series), bool)
        if self._has_classes and is_supported(series.dtype):
            series = format_cells(series)
            rows = series.arg_unique()
            values = series.gather(rows).to_list()
            is_first[rows.to_numpy()] = [value not in self._classes for value in values]
            self._classes.update(values)
        return is_first
