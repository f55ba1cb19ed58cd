"""Rows with known targets to score on, from a file or a frame."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import narwhals as nw
import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import read_column
from densefit.data.file_schema import FileSchema
from densefit.data.inference_reader import InferenceReader, choose_targets
from densefit.data.labels import format_label
from densefit.data.table_view import TableView
from densefit.data.typed_frames import check_frame_options, wrap_named_frame
from densefit.formatting import format_count, format_list, format_value
from densefit.reading.schema import ReadOptions, find_column
from densefit.workflows.training_table import is_path


class LabelledRows(Protocol):
    target_names: tuple[str, ...]
    diagnostics: list[str]

    def iterate_labelled(self, targets: Sequence[str] = ()) -> Iterator[tuple[Any, Array]]:
        """Yield the features and `y_true` of the rows that have a target."""


def open_labelled_rows(
    data: Any, schema: FileSchema, options: ReadOptions, shares_options: bool = False
) -> tuple[LabelledRows, str]:
    """Also return a description of the rows. See `InferenceReader` for `shares_options`."""
    if not is_path(data):
        if not shares_options:
            check_frame_options(options)
        ignored = () if shares_options else options.ignore
        return _FrameRows(data, schema, ignored), "the given table"
    description = "standard input" if str(data) == "-" else f"the file {data}"
    return InferenceReader(Path(data), schema, options, shares_options), description


class _FrameRows:
    def __init__(self, frame: Any, schema: FileSchema, ignored: Sequence[str]) -> None:
        self._view, self._schema = wrap_named_frame(frame), schema
        self._ignored = {find_column(list(self._view.indices), name) for name in ignored}
        self.target_names = schema.file.target_names
        self.diagnostics: list[str] = []

    def iterate_labelled(self, targets: Sequence[str] = ()) -> Iterator[tuple[Any, Array]]:
        view, self.target_names = self._view, self._choose_targets(targets)
        y_true = np.column_stack([self._read_target(view, name) for name in self.target_names])
        rows = np.flatnonzero(~np.isnan(y_true).any(axis=1))
        if not len(rows):
            raise ValueError(f"data has no row with a value for {format_list(self.target_names)}")
        if unlabelled_count := view.row_count - len(rows):
            self.diagnostics.append(
                f"left out {format_count(unlabelled_count, 'row')} with no target"
            )
        features = nw.from_native(view.data)[:, self._find_feature_indices()]
        yield (
            (features[rows] if unlabelled_count else features).to_native(),
            y_true[rows, 0].astype(int) if self._schema.class_names else y_true[rows],
        )

    def _choose_targets(self, requested: Sequence[str]) -> tuple[str, ...]:
        """Where columns match by position, the targets come last."""
        file, names = self._schema.file, list(self._view.indices)
        if not requested and self._schema.has_target_names:
            requested = file.target_names
        used = {column.name for column in file.features} if file.names else set()
        unused_names = [name for name in names if name not in used and name not in self._ignored]
        unused_names = unused_names if file.names else unused_names[len(file.features) :]
        return tuple(choose_targets(file, names, requested, unused_names))

    def _find_feature_indices(self) -> list[int]:
        file, unused = self._schema.file, {*self.target_names, *self._ignored}
        indices = {name: index for name, index in self._view.indices.items() if name not in unused}
        if not file.names:
            if len(indices) != len(file.features):
                raise ValueError(
                    f"the model takes {format_count(len(file.features), 'column')} by position, "
                    f"but the table has {len(indices):,} besides the target"
                )
            return list(indices.values())
        if absent := [column.name for column in file.features if column.name not in indices]:
            raise ValueError(
                f"the table's inputs lack {format_list(absent)}, which the model needs"
            )
        return [indices[column.name] for column in file.features]

    def _read_target(self, view: TableView, name: str) -> Array:
        """Return numbers or class indices, which are NaN where missing."""
        class_names = self._schema.class_names
        column = read_column(name, view.get_column(name), "category" if class_names else "number")
        if not class_names:
            return column.values
        indices = {_normalize_label(label): index for index, label in enumerate(class_names)}
        indices |= {label: index for index, label in enumerate(class_names)}
        keys = [level if level in indices else _normalize_label(level) for level in column.levels]
        if unseen := [key for key in keys if key not in indices]:
            raise ValueError(
                f"the model has never seen the label {format_value(unseen[0])}; "
                f"it knows {format_list(class_names)}"
            )
        by_code = [indices[key] for key in keys]
        return np.asarray(np.array([*by_code, np.nan])[column.values])


def _normalize_label(label: str) -> str:
    """A file's +1 and TRUE are a frame's 1 and True."""
    if label.lower() in ("true", "false"):
        return label.capitalize()
    return format_label(int(label)) if label[:1] == "+" and label[1:].isdecimal() else label
