"""New rows for a fitted model: reading them by its schema, and extending that schema."""

from dataclasses import replace

from densefit.data.column_data import ColumnData, read_column
from densefit.data.kinds import are_compatible
from densefit.data.levels import normalize_level
from densefit.data.parsed_table import ParsedTable
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.table_view import TableView
from densefit.formatting import format_list


def read_new_rows(schema: Schema, table: TableView | ParsedTable) -> ParsedTable:
    """Return the schema's columns, in its order and with its kinds and spellings."""
    if isinstance(table, ParsedTable):
        by_name = {column.name: column for column in table.columns}
        needed = (own.name for own in schema.columns if not own.is_identifier)
        if absent := [name for name in needed if name not in by_name]:
            raise ValueError(f"the table lacks the model's {format_list(absent)}")
        columns = [by_name.get(name, table.columns[0]) for name in schema.names]
    else:
        values = schema.read(table)
        sources = table.get_columns(schema.names if schema.has_names and table.has_names else None)
        columns = [
            read_column(own.name, source, own.kind)
            if own.kind == "category"
            else ColumnData(own.name, own.kind, numbers.astype(float))
            for own, source, numbers in zip(schema.columns, sources, values, strict=True)
        ]
    return ParsedTable(
        list(map(_match_column, schema.columns, columns, strict=True)), schema.has_names
    )


def extend_schema(schema: Schema, columns: list[ColumnData]) -> Schema:
    """New levels follow the earlier ones."""
    return replace(schema, columns=list(map(_extend_column, schema.columns, columns, strict=True)))


def _match_column(schema: ColumnSchema, column: ColumnData) -> ColumnData:
    if schema.is_identifier:
        return replace(column, name=schema.name, is_identifier=True)
    if not are_compatible(column.kind, schema.kind):
        raise ValueError(f"column {schema.name!r} must hold a {schema.kind}; got a {column.kind}")
    known, codes = [*schema.levels, None], map(schema.get_code, column.levels)
    names = [
        known[code] if code < len(known) else normalize_level(level)
        for code, level in zip(codes, column.levels, strict=True)
    ]
    return replace(column.rename_levels(names), is_text=schema.is_text, format=schema.format)


def _extend_column(schema: ColumnSchema, column: ColumnData) -> ColumnSchema:
    if schema.is_identifier or schema.was_empty:
        return schema
    new, known = ColumnSchema.infer(replace(column, is_identifier=False)), set(schema.levels)
    return replace(
        schema,
        has_missing=schema.has_missing or new.has_missing,
        minimum=min(schema.minimum, new.minimum),
        maximum=max(schema.maximum, new.maximum),
        levels=[*schema.levels, *(level for level in new.levels if level not in known)],
    )
