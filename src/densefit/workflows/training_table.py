"""From a file or a frame to the columns to learn from, the targets, and the split."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.data.diagnostics import diagnose_labels, diagnose_table
from densefit.data.file_sampler import FileSampler
from densefit.data.file_schema import prepare_frame
from densefit.data.frames import to_list
from densefit.data.identifiers import is_row_identifier, mark_identifiers
from densefit.data.parsed_table import ParsedTable
from densefit.data.splits import Splitter
from densefit.data.table_view import TableView
from densefit.data.task import Targets, TaskName, read_targets
from densefit.data.text import is_free_text
from densefit.data.typed_frames import convert_frame, wrap_named_frame
from densefit.formatting import format_count, format_list, format_names, format_value
from densefit.reading.directories import list_table_files
from densefit.reading.formats import open_source
from densefit.reading.notes import generate_column_notes
from densefit.reading.schema import ReadOptions, TrainingFile, find_column
from densefit.reading.table import Table, read_source
from densefit.workflows.description import Facts, describe_classes, describe_inputs

_MIN_ROW_COUNT = 5


@dataclass(frozen=True)
class TaskOptions:
    """What to predict, and how to split. `train_table` documents the fields."""

    targets: Sequence[str]
    task: TaskName | None
    time: str | None
    groups: str | None
    random_split: bool
    weight: str | None = field(default=None, kw_only=True)
    text: Sequence[str] = ()
    inputs: Sequence[str] = ()  # if they are not to be chosen from the table

    def __post_init__(self) -> None:
        for parameter, name in (
            ("time", self.time),
            ("groups", self.groups),
            ("weight", self.weight),
        ):
            if not isinstance(name, str | None):
                raise TypeError(f"{parameter} must be a column's name; got {type(name).__name__}")
        if (self.time is not None) + (self.groups is not None) + self.random_split > 1:
            raise ValueError("give only one of `time`, `groups` and `random_split`")

    def match_names(self, names: Sequence[str]) -> TaskOptions:
        """Return these options with each column as the table spells it."""
        if not self.targets and "label" not in names:
            raise ValueError(
                f"name the column to predict with `target`; there are {format_list(names)}"
            )
        targets = dict.fromkeys(find_column(names, name) for name in self.targets or ["label"])
        time, groups = (name and find_column(names, name) for name in (self.time, self.groups))
        if both := [name for name in (time, groups) if name in targets]:
            raise ValueError(f"a target cannot set the split; got {format_value(both[0])} as both")
        if (weight := self.weight and find_column(names, self.weight)) in targets:
            raise ValueError(f"a target cannot be the `weight`; got {format_value(weight)} as both")
        text = [find_column(names, name) for name in self.text]
        return replace(
            self, targets=list(targets), time=time, groups=groups, weight=weight, text=text
        )


@dataclass(frozen=True)
class TableSummary:
    """What `train_table` found in its data.

    Attributes:
        row_count: The rows that have a target.
        unlabelled_row_count: The rows that have none, and were dropped.
        task: "classification" or "regression".
        task_reason: Why that task was chosen.
        target_names: The columns that are predicted.
        class_names: A classifier's classes, as the table spells them.
        column_kinds: The name and kind of each input column.
        ignored: The name of each other column, and why it is not an input.
        split: The `kind` of split, and the `column` that sets it, if any.
        is_streamed: Whether the rows stayed on disk.
    """

    row_count: int
    unlabelled_row_count: int
    task: TaskName
    task_reason: str
    target_names: tuple[str, ...]
    class_names: tuple[str, ...]
    column_kinds: dict[str, str]
    ignored: dict[str, str]
    split: Splitter
    is_streamed: bool = False

    def list_facts(self) -> Facts:
        """Return the same as titled lines of text."""
        rows = f"{self.row_count:,}{', streamed from disk' * self.is_streamed}"
        if self.unlabelled_row_count:
            rows += f", and {self.unlabelled_row_count:,} left out for having no target"
        ignored = [f"{name} ({reason})" for name, reason in self.ignored.items()]
        return [
            ("Rows", rows),
            ("Target", format_names(self.target_names)),
            ("Task", f"{self.task}, {self.task_reason}"),
            *describe_classes(self.class_names),
            *describe_inputs(self.column_kinds),
            *([("Ignored", format_names(ignored))] if ignored else []),
            ("Split", self.split.description),
        ]


@dataclass(frozen=True)
class TrainingTable:
    """The rows that have a target or, if `summary.is_streamed`, a sample of them."""

    summary: TableSummary
    file: TrainingFile
    paths: Sequence[Path]  # none for a frame
    features: pl.DataFrame
    inputs: ParsedTable  # the same columns
    targets: Targets
    diagnostics: tuple[str, ...]
    weights: ColumnData | None

    def get_fit_arguments(self, row_indices: Array | None = None) -> dict[str, Any]:
        """Return the data arguments of an estimator's `fit`, for these rows or for all."""
        rows = np.arange(self.inputs.row_count) if row_indices is None else row_indices
        return {
            "X": self.inputs if row_indices is None else self.inputs.take(rows),
            "y": self.targets.to_fit_argument(self.targets.y_true[rows]),
            "sample_weight": self.get_weights(rows),
            "groups": self.summary.split.take(rows),
        }

    def get_weights(self, row_indices: Array) -> Array | None:
        return None if self.weights is None else self.weights.values[row_indices]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def list_column_names(parameter: str, value: object) -> list[str]:
    """Return an argument that is one name, several names or None, as a list."""
    names = [] if value is None else [value]
    if isinstance(value, Iterable) and not isinstance(value, str):
        names = list(value)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{parameter} must be a column's name, or a list of them; got {name!r}")
    return list(map(str, names))


def read_training_table(
    data: Any, task: TaskOptions, options: ReadOptions, stream: bool | None
) -> TrainingTable:
    """Files are sampled if `stream` is True or, where it is None, if their rows would not fit."""
    if not is_path(data):
        if stream:
            raise ValueError("`stream` needs a file or a directory; got a table in memory")
        view = wrap_named_frame(data)
        task, ignored, options = _match_options(list(view.indices), task, options)
        table, columns = convert_frame(view, options, task.targets)
        labels = to_list(view.get_column(task.targets[0]))
        return _build_table(table, columns, task, ignored, options, [], labels)
    path = Path(data)
    can_reread = stream or path.is_file() or path.is_dir()  # unlike a pipe
    paths = list_table_files(path) if can_reread else [path]
    sampler = FileSampler(paths, options, stream if can_reread else False)
    with open_source(str(paths[0]), options, expected_keys=()) as source:
        task, ignored, options = _match_options(source.names, task, options)
        source = sampler.wrap_source(source, task.targets[0])
        table = read_source(source, options, label_columns=task.targets, try_ignored=True)
    columns = ParsedTable.from_formats(TableView.wrap(table.frame), table.columns).columns
    result = _build_table(table, columns, task, ignored, options, paths)
    if not sampler.is_sample:
        return result
    return replace(
        result, summary=replace(result.summary, row_count=sampler.row_count, is_streamed=True)
    )


def _match_options(
    names: Sequence[str], task: TaskOptions, options: ReadOptions
) -> tuple[TaskOptions, list[str], ReadOptions]:
    """Also return the ignored columns. One that sets the split is still read."""
    task, ignored = task.match_names(names), [find_column(names, name) for name in options.ignore]
    if both := [name for name in task.targets if name in ignored]:
        raise ValueError(f"a target cannot be ignored; got {format_value(both[0])} as both")
    unneeded = [name for name in ignored if name not in (task.time, task.groups, task.weight)]
    return task, ignored, replace(options, ignore=unneeded)


def _build_table(
    table: Table,
    columns: Sequence[ColumnData],
    task: TaskOptions,
    ignored_names: list[str],
    options: ReadOptions,
    paths: list[Path],
    frame_labels: list[Any] | None = None,
) -> TrainingTable:
    by_name = {column.name: column for column in table.columns}
    for name in (*task.targets, task.time, task.groups, task.weight):
        if name is not None and name not in by_name:
            raise ValueError(f"column {format_value(name)} is empty or is a saved row index")
    values = pl.DataFrame([table.frame[name] for name in task.targets])
    has_target = values.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    frame, text = table.frame.filter(has_target), table.label_text.filter(has_target)
    if frame.height < _MIN_ROW_COUNT:
        raise ValueError(
            f"training needs at least {_MIN_ROW_COUNT} rows with a target; got {frame.height}"
        )
    target_columns = [by_name[name] for name in task.targets]
    if frame_labels is not None:
        frame_labels = list(compress(frame_labels, has_target))
    targets = read_targets(target_columns, values.filter(has_target), text, task.task, frame_labels)
    rows = np.flatnonzero(has_target.to_numpy())
    columns = [own.take(rows) for own in columns if own.name not in task.targets]
    categorical = {find_column(table.names, name) for name in options.categorical} - {*task.text}
    columns = ParsedTable(columns).mark_text(task.text, categorical).columns
    ignored = dict(_find_uninformative(columns)) | dict.fromkeys(ignored_names, "`ignore`")
    weights = next((_check_weights(own) for own in columns if own.name == task.weight), None)
    if weights is not None:
        ignored[weights.name] = "`weight`"
    inputs = [column for column in columns if column.name not in ignored]
    if task.inputs:
        available = {column.name: column for column in columns}
        inputs = [available[find_column(list(available), name)] for name in task.inputs]
        ignored = {name: "not in the model" for name in available if name not in task.inputs}
    if not inputs:
        reasons = format_names([f"{format_value(name)} ({why})" for name, why in ignored.items()])
        raise ValueError(f"no column is left to learn from; ignored: {reasons or 'none'}")
    features = tuple(by_name[column.name] for column in inputs)
    code_page = None if str(options.encoding).lower().startswith("utf") else options.encoding
    summary = TableSummary(
        frame.height,
        table.frame.height - frame.height,
        targets.task,
        targets.reason,
        tuple(task.targets),
        targets.class_names,
        {own.name: "text" if is_free_text(own) else by_name[own.name].kind for own in inputs},
        ignored,
        _choose_split(columns, targets.y_true, task),
    )
    y_true = dict(zip(task.targets, targets.y_true.reshape(frame.height, -1).T, strict=True))
    return TrainingTable(
        summary,
        TrainingFile(features, targets.columns, table.names, code_page=code_page),
        paths,
        prepare_frame(pl.DataFrame([frame[column.name] for column in inputs])),
        ParsedTable(inputs),
        targets,
        (
            *(_remove_outdated_notes(table, inputs) if paths else diagnose_labels(inputs)),
            *diagnose_table(inputs, y_true, bool(targets.class_names)),
        ),
        weights,
    )


def _choose_split(columns: Sequence[ColumnData], y_true: Array, task: TaskOptions) -> Splitter:
    by_name = {column.name: column for column in columns}
    if task.time is not None:
        return Splitter.from_column("time", by_name[task.time])
    if task.groups is not None:
        return Splitter.from_column("groups", by_name[task.groups])
    if task.random_split:
        return Splitter.create_random(len(y_true))
    return Splitter.infer(
        mark_identifiers(own for own in columns if own.name != task.weight), y_true
    )


def _check_weights(column: ColumnData) -> ColumnData:
    name = format_value(column.name)
    if column.kind not in ("number", "boolean"):
        raise ValueError(f"`weight` needs numbers; {name} is a {column.kind} column")
    if invalid_count := int(np.count_nonzero(~(column.values >= 0))):
        raise ValueError(
            f"`weight` needs a number of 0 or more in every row; column {name} lacks one in "
            f"{format_count(invalid_count, 'row')}"
        )
    return column


def _remove_outdated_notes(table: Table, inputs: Sequence[ColumnData]) -> list[str]:
    """Return the reader's notes, less those on labels that have since become missing values."""
    merged = [column for column in inputs if column.spellings]
    outdated = {note for own in merged for note in generate_column_notes(table.frame[own.name])}
    outdated -= set(diagnose_labels(merged))
    return [note for note in table.notes if note not in outdated]


def _find_uninformative(columns: Sequence[ColumnData]) -> Iterator[tuple[str, str]]:
    """Yield the name of each column that says nothing about a new row, and the reason."""
    for column in columns:
        if column.is_constant:
            yield column.name, "constant"
        elif is_row_identifier(column):
            yield column.name, "another value in each row"
