"""Reading text cells as category labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from densefit.reading.cells import (
    normalize_text,
    sample_evenly,
    set_null,
)
from densefit.reading.markers import GLOBAL_MISSING_MARKERS, NULL_WORDS
from densefit.reading.schema import Column
from densefit.reading.source import ROW_NUMBERS_PER_FILE

_NEEDS_NORMALIZATION = r"[^ -~]|^[ ']| $|  |\.0$"
_DECIMAL_ZERO = r"^([-+]?\d+)\.0$"


def infer_label_column(
    column: Column,
    text: pl.Series,
    sample: pl.Series,
    row_numbers: pl.Series,
    value_markers: Collection[str],
) -> tuple[Column, pl.Series]:
    """Decide which of the ambiguous spellings in `text` are labels, and return the labels.

    `sample` is normalized and has no marker. The file uses `value_markers` for missing numbers.
    """
    irregular = _find_irregular_labels(text, column.missing)
    normalized = normalize_text(irregular)
    has_codes = sample.str.contains(r"^\p{Lu}{2,}$").any()
    # NA is also the code of Namibia and North America, so by default it is a label.
    if "NA" in value_markers and not has_codes:
        column = replace(column, missing=(*column.missing, "NA"))
        irregular = _find_irregular_labels(text, column.missing)
    # Databases export NULL, which is no label unless the others are in capitals too.
    is_labelled = sample.str.contains(r"\p{L}").any()
    marker_labels = tuple(
        word
        for word in NULL_WORDS
        if is_labelled
        and word not in value_markers
        and (has_codes or word.islower())
        and word in normalized
    )
    has_both_spellings = normalized.str.contains(_DECIMAL_ZERO).any() and _has_both_spellings(
        text, row_numbers
    )
    column = replace(column, marker_labels=marker_labels, keeps_decimal_zero=has_both_spellings)
    return column, _replace_labels(column, text, irregular)


def read_labels(column: Column, text: pl.Series) -> pl.Series:
    """Normalize category labels, and set missing-value markers to null.

    The label 7.0 becomes 7, because data frames write integers as floats in a column with nulls.
    """
    return _replace_labels(column, text, _find_irregular_labels(text, column.missing))


def normalize_labels(text: pl.Series, missing_markers: Sequence[str]) -> pl.Series:
    """Like `read_labels`, for a column with the default rules."""
    return read_labels(Column(text.name, "category", missing_markers), text)


def _find_irregular_labels(text: pl.Series, missing_markers: Sequence[str]) -> pl.Series:
    """Return the distinct cells that normalization may change."""
    all_markers = [*GLOBAL_MISSING_MARKERS, *missing_markers]
    sample = sample_evenly(text)
    has_low_cardinality = len(text) > len(sample) and sample.n_unique() < len(sample) / 2
    labels = text.unique() if has_low_cardinality else text
    return labels.filter(
        labels.str.contains(_NEEDS_NORMALIZATION) | labels.is_in(all_markers)
    ).unique()


def _replace_labels(column: Column, text: pl.Series, irregular: pl.Series) -> pl.Series:
    if irregular.is_empty():
        return text
    normalized = normalize_text(irregular)
    if not column.keeps_decimal_zero:
        normalized = normalized.str.replace(_DECIMAL_ZERO, "${1}")
    markers = [own for own in GLOBAL_MISSING_MARKERS if own not in column.marker_labels]
    normalized = set_null(normalized, normalized.is_in([*markers, *column.missing]))
    return text if normalized.equals(irregular) else text.replace(irregular, normalized)


def _has_both_spellings(text: pl.Series, row_numbers: pl.Series) -> bool:
    """Return whether one file has both 250 and 250.0, which no data frame would have written."""
    cells = pl.DataFrame({"label": text, "file": row_numbers // ROW_NUMBERS_PER_FILE}).unique()
    cells = cells.with_columns(normalize_text(cells["label"])).unique()
    return (
        cells.with_columns(pl.col("label").str.replace(_DECIMAL_ZERO, "${1}")).is_duplicated().any()
    )
