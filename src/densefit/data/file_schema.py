"""A `Schema` in the terms of the file reader, whether or not its model was fitted to a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from densefit.data.kinds import KINDS, infer_value_kind
from densefit.data.labels import format_label
from densefit.data.levels import LEVEL_MISSING_MARKERS, compute_level_key
from densefit.data.schema import ColumnSchema, Schema
from densefit.reading.schema import UTC, Column, TrainingFile


@dataclass(frozen=True)
class FileSchema:
    file: TrainingFile  # it has no `names` if columns match by position
    class_names: tuple[str, ...]
    has_target_names: bool = True  # or else they are placeholders
    accepts_missing_values: bool = True
    columns: Sequence[ColumnSchema] = ()  # of a fitted model only


def build_file_schema(
    schema: Schema, labels: Sequence[object], output_count: int, accepts_missing_values: bool
) -> FileSchema:
    """`labels` are a classifier's. A regressor has `output_count` targets."""
    targets = _describe_targets(schema, labels, output_count)
    features = tuple(column.cell_format for column in schema.columns)
    if (file := schema.file) is None:
        names = tuple(schema.names) if schema.has_names else ()
        file = TrainingFile(features, targets, names)
    elif not schema.target_names:  # a model may have taken its `OnDisk` columns as other kinds
        features = _replace_kinds(file.features, features)
        file = replace(file, features=features, targets=_replace_kinds(file.targets, targets))
    return FileSchema(
        file,
        schema.class_names or tuple(map(format_label, labels)),
        bool(schema.target_names),
        accepts_missing_values,
        schema.columns,
    )


def prepare_frame(frame: pl.DataFrame, columns: Sequence[ColumnSchema] = ()) -> pl.DataFrame:
    """Return the reader's result as the model with these `columns`, in this order, must get it."""
    for name, column in zip(frame.columns, columns, strict=False):
        # The reader makes "?" missing, but a model may have learned it as a level.
        if column.levels and not column.has_missing and frame[name].has_nulls():
            keys = zip(column.levels, map(compute_level_key, column.levels), strict=True)
            if markers := [level for level, key in keys if key in LEVEL_MISSING_MARKERS]:
                frame = frame.with_columns(frame[name].fill_null(markers[-1]))
    if pl.Datetime not in frame.dtypes:
        return frame
    # The reader has checked and removed their offsets, so the model must not check them again.
    return frame.with_columns(pl.col(pl.Datetime).dt.replace_time_zone(UTC))


def _describe_targets(
    schema: Schema, labels: Sequence[object], output_count: int
) -> tuple[Column, ...]:
    if not labels:
        names = schema.target_names or [f"output_{index + 1}" for index in range(output_count)]
        return tuple(Column(name, "number") for name in names)
    kind = infer_value_kind(labels[0])
    file_kind = KINDS[kind].file_kind if kind in ("boolean", "number") else "category"
    return (Column((*schema.target_names, "label")[0], file_kind),)


def _replace_kinds(columns: Sequence[Column], sources: Sequence[Column]) -> tuple[Column, ...]:
    return tuple(replace(own, kind=other.kind) for own, other in zip(columns, sources, strict=True))
