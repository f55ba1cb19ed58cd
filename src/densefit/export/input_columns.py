"""How an exported tabular model takes its columns: a float64 for each."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from densefit.data.cell_formats import parse_missing_codes
from densefit.data.kinds import KINDS, format_level
from densefit.data.levels import LEVEL_MISSING_MARKERS
from densefit.data.schema import ColumnSchema, Schema
from densefit.export.model_graph import InputColumn
from densefit.ops.formula import Term
from densefit.ops.graph import Concat, Gather, Lookup, Node, SearchSorted
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.feature import build_float64, concatenate_tables
from densefit.preprocessing.ngram_counts import NgramCounts


def describe_columns(schema: Schema, encoder: FeatureEncoder) -> list[InputColumn]:
    """A category is passed as its number if all its levels are numbers, and else as its code."""
    used_indices, text_indices = (
        encoder.used_column_indices,
        encoder.get_column_indices(NgramCounts),
    )
    return [
        InputColumn(
            column.name,
            KINDS[column.kind].description,
            column.levels
            if column.kind == "category" and (column.is_text or not _are_numbers(column.levels))
            else None,
            is_ignored=index not in used_indices,
            spellings=_list_spellings(column),
            is_free_text=index in text_indices,
        )
        for index, column in enumerate(schema.columns)
    ]


def build_column_values(row: Node, schema: Schema, columns: Sequence[InputColumn]) -> Node:
    """Return each column as the schema reads it, which is a code for every category."""
    row = _mask_missing_codes(row, schema, columns)
    if coded := {i: len(own.levels or ()) for i, own in enumerate(columns) if own.needs_text}:
        passed_codes = Gather(row, np.array(list(coded)))
        codes = build_float64(_limit_code, passed_codes, np.array(list(coded.values())))
        row = _replace_columns(row, list(coded), codes)
    levels = {
        index: np.array(column.levels, np.float64)
        for index, (column, passed) in enumerate(zip(schema.columns, columns, strict=True))
        if column.kind == "category" and passed.levels is None and not passed.is_ignored
    }
    if not levels:
        return row
    knots, first, last = concatenate_tables([np.sort(own) for own in levels.values()])
    values = Gather(row, np.array(list(levels)))
    nearest = SearchSorted(values, knots, first, last)
    nearest_codes = np.concatenate([own.argsort() for own in levels.values()], dtype=np.float64)
    codes = build_float64(
        _select_code,
        values,
        Lookup(knots, nearest),
        Lookup(nearest_codes, nearest),
        last - first + 1,
    )
    return _replace_columns(row, list(levels), codes)


def _replace_columns(row: Node, column_indices: list[int], values: Node) -> Node:
    indices = np.arange(row.width)
    indices[column_indices] = row.width + np.arange(len(column_indices))
    return Gather(Concat(np.float64, row, values), indices)


def _limit_code(code: Term, missing_code: Term) -> Term:
    """Whatever number a C caller passes, no table is read out of bounds."""
    in_range = np.where(code < 0, missing_code + 1, np.minimum(code, missing_code + 1))
    return np.where(np.isnan(code), missing_code, in_range)


def _list_spellings(column: ColumnSchema) -> dict[str, int]:
    if column.kind != "category":
        return {}
    strings = {*column.spellings, *column.missing_markers, *LEVEL_MISSING_MARKERS}
    return {own: column.get_code(own) for own in sorted(strings.difference(column.levels))}


def _mask_missing_codes(row: Node, schema: Schema, columns: Sequence[InputColumn]) -> Node:
    """Replace each numeric missing-value code with NaN, in the columns that have it."""
    codes = [
        parse_missing_codes(column.missing_markers)
        if passed.levels is None and column.kind in ("number", "category")
        else []
        for column, passed in zip(schema.columns, columns, strict=True)
    ]
    for own_codes in zip_longest(*codes):
        has_code = np.array([code is not None for code in own_codes], np.float64)
        values = np.array([code or 0 for code in own_codes], np.float64)
        row = build_float64(_mask_code, row, values, has_code)
    return row


def _mask_code(value: Term, code: Term, has_code: Term) -> Term:
    return np.where(has_code > 0, np.where(value == code, np.nan, value), value)


def _select_code(value: Term, level: Term, code: Term, missing_code: Term) -> Term:
    return np.where(np.isnan(value), missing_code, np.where(value == level, code, missing_code + 1))


def _are_numbers(levels: Sequence[str]) -> bool:
    """Whether each level is the spelling of some float64: "7" is, but "007" is not."""
    try:
        numbers = list(map(float, levels))
    except ValueError:
        return False
    is_finite = all(map(math.isfinite, numbers))
    return bool(levels) and is_finite and list(map(format_level, numbers)) == list(levels)
