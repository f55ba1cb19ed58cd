"""Text cells: normalization, missing-value markers and sampling."""

import polars as pl

from densefit.reading.markers import MISSING_MARKERS

# Single expressions, because each Series method call has an overhead of about 0.1 ms.
_NORMALIZE = (
    pl.first()
    .str.normalize("NFC")
    .str.replace_all(r"[\s\x00]+", " ")
    .str.strip_chars()
    .str.replace(r"^'([^']*)'$", "${1}")
)
_IS_MISSING = pl.first().str.to_lowercase().is_in(MISSING_MARKERS).fill_null(True)


def normalize_text(text: pl.Series) -> pl.Series:
    """Apply Unicode NFC, collapse and strip whitespace, and remove enclosing single quotes."""
    return text.to_frame().select(_NORMALIZE).to_series()


def is_missing(text: pl.Series) -> pl.Series:
    """Return a mask of the normalized cells that are missing in a non-categorical column."""
    return text.to_frame().select(_IS_MISSING).to_series()


def normalize_and_drop_missing(text: pl.Series) -> pl.Series:
    normalized = normalize_text(text)
    return normalized.filter(~is_missing(normalized))


def set_null(cells: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `cells` with null wherever `mask` is true."""
    if not mask.any():
        return cells
    return cells.to_frame().select(pl.when(~mask.fill_null(False)).then(pl.first())).to_series()


def sample_evenly(cells: pl.Series, max_count: int = 1000) -> pl.Series:
    """Return at most `max_count` non-null cells, at a constant stride."""
    non_null = cells.drop_nulls() if cells.has_nulls() else cells
    if len(non_null) < max_count:
        return non_null
    return non_null.gather_every(len(non_null) // max_count + 1)
