"""Writing a table, a block of rows at a time, as CSV, TSV, Parquet or JSON Lines."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO, Literal

import polars as pl

from densefit.formatting import format_value
from densefit.reading.typed_cells import format_cells, get_unreadable_type

type OutputFormat = Literal["CSV", "TSV", "Parquet", "JSON Lines"]

OUTPUT_FORMATS: dict[str, OutputFormat] = {
    ".tsv": "TSV",
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
}
_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_SIGNED_NUMBER = r"^ *(?:[-+]+|[-+][\d.,' ]+(?:[eE][-+]?\d+)?%?) *$"
_CONTROL_CHARACTER = r"[\p{Cc}&&[^\t\r\n]]"
_CONTROL_ESCAPES = {
    chr(code): f"\\x{code:02x}"
    for code in (*range(32), *range(127, 160))
    if chr(code) not in "\t\r\n"
}


def write_frames(
    frames: Iterable[pl.DataFrame], stream: BinaryIO, output_format: OutputFormat
) -> None:
    """Write `frames`, of which there is at least one, as one table."""
    checked = (_check_dtypes(frame, output_format) for frame in frames)
    if output_format == "Parquet":
        _write_parquet(checked, stream)
    elif output_format == "JSON Lines":
        stream.writelines(frame.write_ndjson().encode() for frame in checked)
    else:
        _write_delimited(checked, stream, "\t" if output_format == "TSV" else ",")


def _check_dtypes(frame: pl.DataFrame, output_format: OutputFormat) -> pl.DataFrame:
    for name, dtype in frame.schema.items():
        is_binary = dtype == pl.Binary and output_format != "Parquet"
        is_nested = dtype.is_nested() and output_format in ("CSV", "TSV")
        if (stored_type := get_unreadable_type(dtype)) or is_binary or is_nested:
            raise ValueError(
                f"cannot keep {format_value(name)}: {output_format} has no form for "
                f"{stored_type or dtype}"
            )
    return frame


def _write_parquet(frames: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    import pyarrow.parquet as pq  # slow to import

    # Arrow has no 128-bit integers.
    tables = (
        frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String}).to_arrow() for frame in frames
    )
    first = next(tables)
    with pq.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_delimited(frames: Iterator[pl.DataFrame], stream: BinaryIO, separator: str) -> None:
    for index, frame in enumerate(frames):
        if index == 0:
            header = pl.DataFrame([[*_escape_text(pl.Series(frame.columns))]], orient="row")
            stream.write(header.write_csv(include_header=False, separator=separator).encode())
        escaped = pl.DataFrame(list(map(_escape_text, frame)))
        stream.write(escaped.write_csv(include_header=False, separator=separator).encode())


def _escape_text(series: pl.Series) -> pl.Series:
    """Keep a spreadsheet from running text as a formula, and a terminal from obeying it.

    A formula gets a leading apostrophe. Signed numbers stay unchanged.
    """
    if series.dtype.is_numeric():
        return series
    if series.dtype.is_temporal():
        return format_cells(series, has_full_dates=series.dtype != pl.Date)
    text = series.cast(pl.String)
    if text.str.contains(_CONTROL_CHARACTER).any():
        text = text.str.replace_many(_CONTROL_ESCAPES)
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)).fill_null(False)
    return text.zip_with(~is_formula, "'" + text) if is_formula.any() else text
