"""Validation rows that the user gives, appended to the training table in its formats."""

from dataclasses import replace
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData, read_column
from densefit.data.frames import RawColumn
from densefit.data.levels import normalize_level
from densefit.data.parsed_table import ParsedTable
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.table_view import TableView
from densefit.data.targets import read_labels, read_numeric_targets
from densefit.formatting import format_list


def append_rows(table: ParsedTable, view: TableView) -> ParsedTable:
    """Columns match as they do in prediction."""
    schema = Schema([ColumnSchema(own.name) for own in table.columns], table.has_names)
    pairs = zip(table.columns, schema.select_columns(view, "X"), strict=True)
    return replace(table, columns=[_append_cells(column, source) for column, source in pairs])


def append_targets(y: Any, y_val: Any, row_counts: tuple[int, int], has_classes: bool) -> Array:
    if has_classes:
        labels, new = map(read_labels, (y, y_val), row_counts, strict=True)
        if unknown := sorted(map(str, set(new.tolist()).difference(labels.tolist()))):
            raise ValueError(f"y_val must have only the classes of y; got {format_list(unknown)}")
        return np.concatenate([labels, new])
    (values, is_vector), (new, _) = map(read_numeric_targets, (y, y_val), row_counts, strict=True)
    if new.shape[1] != values.shape[1]:
        raise ValueError(f"y_val must have y's {values.shape[1]} targets; got {new.shape[1]}")
    return np.concatenate([values, new])[:, 0 if is_vector else slice(None)]


def _append_cells(column: ColumnData, source: RawColumn) -> ColumnData:
    if column.kind != "category":
        values = ColumnSchema.infer(column).read(source)
        return replace(column, values=np.concatenate([column.values, values]))
    known = ColumnSchema(column.name, "category", levels=list(column.levels), format=column.format)
    new, old_levels = read_column(column.name, source, "category"), [*column.levels, None]
    new_levels = [
        old_levels[code]
        if (code := known.get_code(own)) < len(old_levels)
        else normalize_level(own)
        for own in new.levels
    ]
    levels = sorted({own for own in (*old_levels, *new_levels) if own is not None})
    codes = {level: code for code, level in enumerate([*levels, None])}
    parts = (
        np.array([codes[level] for level in own_levels], np.int32)[own.values]
        for own, own_levels in ((column, old_levels), (new, [*new_levels, None]))
    )
    return replace(column, values=np.concatenate(list(parts)), levels=levels)
