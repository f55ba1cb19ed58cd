"""The interface through which every file format provides its cells."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

# The column of 1-based row or line numbers. No normalized name starts with a space.
ROW_NUMBER = " row_number"
ROW_NUMBERS_PER_FILE = 1 << 40  # the offset between the row numbers of concatenated files
SAMPLE_ROW_COUNT = 200
_BLOCK_CELL_COUNT = 2_000_000


@dataclass(frozen=True)
class TableSource:
    """An open table, before type inference.

    Attributes:
        path: The file's path, for messages.
        names: The column names.
        sample: The first rows.
        read_blocks: Takes a collection of numeric column names, and yields the rows in order,
            in blocks of bounded size with the columns `names` and `ROW_NUMBER`. Cells are
            text unless the format stores types, or their column is in that collection and
            contains only plain numbers in the block. A column of several stored types is
            `typed_cells.MIXED`.
        has_header: Whether the file names its columns.
        is_grid: Whether the format is delimited text or a workbook, where empty rows and
            totals rows are not data.
        separator: The field separator of delimited text.
        notes: The assumptions made in opening the file, as messages for the user.
        joined_paths: The paths, if the rows are concatenated from several files.
        uses_1904_dates: Whether serial dates use the 1904 date system; None if unknown.
        has_unnamed_index: Whether the header leaves the first column unnamed, as for a row index.
        get_progress: Returns the fraction of the rows that `read_blocks` has read, or more.
    """

    path: str
    names: Sequence[str]
    sample: pl.DataFrame
    read_blocks: Callable[[Collection[str]], Iterator[pl.DataFrame]]
    has_header: bool = True
    is_grid: bool = False
    separator: str | None = None
    notes: Sequence[str] = ()
    joined_paths: Sequence[str] = ()
    uses_1904_dates: bool | None = None
    has_unnamed_index: bool = False
    get_progress: Callable[[], float] = lambda: 1.0

    def locate(self, row_number: int) -> str:
        """Return the path and the line or row of a `ROW_NUMBER` value, for messages."""
        file_index, row_number = divmod(row_number, ROW_NUMBERS_PER_FILE)
        path = self.joined_paths[file_index] if self.joined_paths else self.path
        return f"{path}, {'line' if self.separator else 'row'} {row_number}"


def compute_block_row_count(column_count: int) -> int:
    return max(_BLOCK_CELL_COUNT // max(column_count, 1), 200)


def add_row_numbers(block: pl.DataFrame, start: int) -> pl.DataFrame:
    return block.hstack([pl.int_range(start, start + block.height, eager=True).alias(ROW_NUMBER)])


def create_frame_source(
    path: str, frame: pl.DataFrame, has_header: bool = True, first_row_number: int = 1
) -> TableSource:
    """Return the source of a table that is held whole."""

    def read_blocks(_: Collection[str]) -> Iterator[pl.DataFrame]:
        numbered = add_row_numbers(frame, first_row_number)
        return numbered.iter_slices(compute_block_row_count(frame.width))

    return TableSource(path, frame.columns, frame.head(SAMPLE_ROW_COUNT), read_blocks, has_header)
