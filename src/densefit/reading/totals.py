"""Detecting the rows of a text file or sheet that total other rows."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.reading.numbers import parse_plain_numbers
from densefit.reading.source import ROW_NUMBER, SAMPLE_ROW_COUNT, TableSource
from densefit.reading.typed_cells import MIXED, format_cells, get_field

_TOTALS_WORDS = (
    *("total", "totaal", "summe", "gesamt", "ergebnis", "sum", "somme", "suma"),
    *("Итог", "итог", "合計", "小計", "总计", "合计"),
)
_WORD = rf"(?:grand |sub[- ]?|sous-|gesamt|zwischen|ins)?(?:{'|'.join(_TOTALS_WORDS)})[es\u043e]?"
_BARE_LABEL = rf"(?i)^\s*{_WORD}:?\s*$"
_LABEL = rf"(?i)^\s*{_WORD}(?:[:\s].*)?$|\s{_WORD}:?\s*$"  # also "East Total" and "Total East"
_MAX_LABEL_COLUMN_COUNT, _MAX_SUM_COLUMN_COUNT = 4, 30
_MIN_SUM_TO_VALUE_RATIO = 3
_SUM_TOLERANCE = 1e-3  # a spreadsheet sums exact values, but exports them rounded


def is_totals_label(text: str) -> bool:
    return re.search(_LABEL, text) is not None


def is_bare_totals_label(text: str) -> bool:
    return re.search(_BARE_LABEL, text) is not None


def drop_subtotals(
    source: TableSource, blocks: Iterable[pl.DataFrame], notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Drop the rows with a totals label, in each column where such rows prove to be totals.

    "Total" may also be an ordinary label, so the label alone drops no row.
    """
    verdicts: dict[str, bool] = {}
    for block in blocks:
        masks = _find_labelled_rows(block, [name for name, own in verdicts.items() if not own])
        has_reported = any(verdicts.values())
        for name in masks.keys() - verdicts.keys():
            if _are_sums(block, masks, name) or _are_marked_as_totals(block, masks[name], name):
                verdicts[name] = True
            elif masks[name].sum() > SAMPLE_ROW_COUNT:
                verdicts[name] = False
        if totals_masks := [mask for name, mask in masks.items() if verdicts.get(name)]:
            is_total = pl.Series(np.any(totals_masks, axis=0))
            if not has_reported:
                location = source.locate(block[ROW_NUMBER].filter(is_total)[0])
                suffix = ", and in the later rows like it" * (is_total.sum() > 1)
                notes.append(f"dropped the totals in {location}{suffix}")
            block = block.filter(~is_total)
        yield block


def _find_labelled_rows(block: pl.DataFrame, excluded_names: list[str]) -> dict[str, Array]:
    """Return a mask for each of the first text columns that has a totals label."""
    names = [name for name, dtype in block.schema.items() if dtype in (pl.String, MIXED)]
    masks = {}
    for name in names[:_MAX_LABEL_COLUMN_COUNT]:
        text = format_cells(block[name])
        if name in excluded_names:
            continue
        # A search for fixed words is many times faster than the pattern.
        has_word = text.str.contains_any(list(_TOTALS_WORDS), ascii_case_insensitive=True)
        if has_word.any() and text.filter(has_word).str.contains(_LABEL).any():
            masks[name] = text.str.contains(_LABEL).fill_null(False).to_numpy()
    return masks


def _are_sums(block: pl.DataFrame, masks: Mapping[str, Array], label_name: str) -> bool:
    """Return whether, in some column, most labelled rows sum the rows above them or below them."""
    indices, is_labelled = np.flatnonzero(masks[label_name]), np.any([*masks.values()], axis=0)
    bounds = np.concatenate([[0], indices, [block.height]])

    def sum_groups(values: Array) -> Array:
        return np.diff(np.concatenate([[0], np.cumsum(np.where(is_labelled, 0, values))])[bounds])

    for values in _iterate_numbers(block.drop(label_name, ROW_NUMBER), int(indices[0])):
        is_group, sums = sum_groups(values != 0) > 1, sum_groups(values)
        for side in (slice(None, -1), slice(1, None)):
            is_sum = np.isclose(sums[side], values[indices], _SUM_TOLERANCE, 0) & (sums[side] != 0)
            if (is_sum & is_group[side]).sum() > is_group[side].sum() * 2 / 3:
                return True
    return False


def _iterate_numbers(block: pl.DataFrame, labelled_index: int) -> Iterator[Array]:
    """Yield the columns that may be numbers, with each decimal mark, and 0 for other cells."""
    for cells in block.get_columns()[:_MAX_SUM_COLUMN_COUNT]:
        readings = [get_field(cells, "number")] if cells.dtype == MIXED else []
        if cells.dtype.is_numeric():
            readings = [cells.cast(pl.Float64)]
        elif cells.dtype == pl.String and re.search(r"\d", cells[labelled_index] or ""):
            signed = cells.str.replace(r"^\s*\(|\u2212|^(.*\d)-\s*$", "-${1}")
            readings = [
                parse_plain_numbers(signed.str.replace_all(rf"[^-\deE{mark}]", ""), mark)
                for mark in (".", ",")
            ]
        yield from (np.nan_to_num(own.to_numpy(), posinf=0, neginf=0) for own in readings)


def _are_marked_as_totals(block: pl.DataFrame, mask: Array, label_name: str) -> bool:
    """Return whether the labels have a column to themselves, and their rows alone lack some key.

    Statistical offices mark totals so, and their totals include suppressed rows.
    """
    labels = format_cells(block[label_name])
    is_labelled = pl.Series(mask)
    # Footnotes share the labels' column.
    is_other = labels.is_null()
    if (
        is_other.sum() <= mask.sum()
        or (~is_other & ~is_labelled).head(int(mask.nonzero()[0][-1])).any()
    ):
        return False
    return labels.filter(is_labelled).str.contains(_BARE_LABEL).all() and any(
        not cells.filter(is_labelled).count() and not cells.filter(is_other).has_nulls()
        for cells in block
    )


def detect_totals_row(
    source: TableSource,
    columns: Iterable[pl.Series],
    row_numbers: pl.Series,
    notes: list[str],
    previous_sums: Mapping[str, float],
) -> bool:
    """Return whether most numbers in the last row are column sums, and if so add a note.

    This detects a totals row with any label or none. `previous_sums` has the column sums of the
    previous blocks.
    """
    if not source.is_grid or len(row_numbers) < 2:
        return False
    candidates = [
        values for values in columns if values.dtype == pl.Float64 and values[-1] is not None
    ]
    sum_count = sum(
        _is_last_value_sum(values, previous_sums.get(values.name, 0)) for values in candidates
    )
    if sum_count <= len(candidates) / 2:
        return False
    notes.append(f"dropped the totals in {source.locate(row_numbers[-1])}")
    return True


def _is_last_value_sum(values: pl.Series, previous_sum: float) -> bool:
    """A sum must also be much larger than its terms, because 3 may follow 1 and 2 by chance."""
    last_value, terms = values[-1], values.head(-1)
    if not last_value or not math.isclose(
        last_value, previous_sum + float(terms.sum()), rel_tol=_SUM_TOLERANCE
    ):
        return False
    magnitudes = terms.tail(SAMPLE_ROW_COUNT).abs()
    return bool((magnitudes * _MIN_SUM_TO_VALUE_RATIO < abs(last_value)).all())
