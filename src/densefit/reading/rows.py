"""Removing empty rows, totals and footnotes from delimited text and workbooks."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence

import polars as pl

from densefit.formatting import format_value
from densefit.reading.layout import count_nonempty_cells, find_footnotes_start
from densefit.reading.source import ROW_NUMBER, SAMPLE_ROW_COUNT, TableSource
from densefit.reading.totals import drop_subtotals, is_bare_totals_label
from densefit.reading.typed_cells import MIXED, format_cells


def iterate_data_blocks(
    source: TableSource, numeric_names: Collection[str], notes: list[str], keep_empty_rows: bool
) -> Iterator[pl.DataFrame]:
    """Yield the blocks of `source` without labelled totals, footnotes or trailing empty rows.

    What is dropped is reported in `notes`. With `keep_empty_rows`, empty rows between data rows
    are kept, so that results align with the file's rows.
    """
    # In a single column, even a trailing blank line may be a row with a missing value.
    if not source.is_grid or (keep_empty_rows and len(source.names) == 1):
        yield from source.read_blocks(numeric_names)
        return
    # The blocks that may contain the table's end, each also without its empty rows.
    pending: deque[tuple[pl.DataFrame, pl.DataFrame]] = deque()
    pending_row_count = 0
    for block in drop_subtotals(source, source.read_blocks(numeric_names), notes):
        is_nonempty = _find_nonempty_rows(block)
        nonempty = block if is_nonempty.all() else block.filter(is_nonempty)
        pending.append((block if keep_empty_rows else nonempty, nonempty))
        pending_row_count += nonempty.height
        while pending_row_count - pending[0][1].height >= SAMPLE_ROW_COUNT:
            pending_row_count -= pending[0][1].height
            if (complete := pending.popleft()[0]).height:
                yield complete
    last_row_number = _find_last_data_row(source, [nonempty for _, nonempty in pending], notes)
    for block, _ in pending:
        if row_count := int((block[ROW_NUMBER] <= last_row_number).sum()):
            yield block.head(row_count)


def _find_nonempty_rows(block: pl.DataFrame) -> pl.Series:
    is_nonempty = pl.repeat(False, block.height, eager=True)
    # Numeric columns go first: they are cheap to check, and one without nulls ends the loop.
    for cells in sorted(block.get_columns()[:-1], key=_has_text):
        is_nonempty |= (
            format_cells(cells).str.contains(r"\S").fill_null(False)
            if _has_text(cells)
            else cells.is_not_null()
        )
        if is_nonempty.all():
            break
    return is_nonempty


def _has_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, MIXED)


def _find_last_data_row(
    source: TableSource, blocks: Sequence[pl.DataFrame], notes: list[str]
) -> int:
    """Return the number of the last row above the footnotes and a labelled totals row, or 0."""
    earlier_rows = _iterate_rows_backwards(blocks)
    numbers: list[int] = []
    rows: list[list[str]] = []  # the last ones, with [] for each run of empty rows
    for row_number, row in earlier_rows:
        if numbers and row_number < numbers[0] - 1:
            numbers, rows = [row_number, *numbers], [[], *rows]
        numbers, rows = [row_number, *numbers], [row, *rows]
        if count_nonempty_cells(row) > 1 or len(row) == 1 or len(rows) > SAMPLE_ROW_COUNT:
            break
    if not rows:
        return 0
    if (end := find_footnotes_start(rows)) < len(rows):
        footnote = format_value("".join(rows[end]))
        notes.append(f"dropped the footnotes from {footnote} in {source.locate(numbers[end])}")
    last = end - 1 if rows[end - 1] else end - 2
    if not _is_labelled_totals_row(rows[last], blocks):
        return numbers[last]
    notes.append(f"dropped the totals in {source.locate(numbers[last])}")
    return numbers[last - 1] if last else next(earlier_rows, (0,))[0]


def _iterate_rows_backwards(blocks: Sequence[pl.DataFrame]) -> Iterator[tuple[int, list[str]]]:
    for block in reversed(blocks):
        for index in reversed(range(block.height)):
            *cells, row_number = block.row(index)
            cells = [cell[" text"] if isinstance(cell, dict) else cell for cell in cells]
            yield row_number, ["" if cell is None else str(cell).strip() for cell in cells]


def _is_labelled_totals_row(row: list[str], blocks: Sequence[pl.DataFrame]) -> bool:
    """Return whether the row's only text is a leading "Total" that is unique in its column."""
    indices = [index for index, cell in enumerate(row) if re.search(r"[^\W\d]{2}", cell)]
    if sum(block.height for block in blocks) < 3 or len(indices) != 1:
        return False
    index, label = indices[0], row[indices[0]]
    if not is_bare_totals_label(label) or any(row[:index]):
        return False
    labels = (format_cells(block[:, index]).str.strip_chars() for block in blocks)
    return sum((own == label).sum() for own in labels) == 1
