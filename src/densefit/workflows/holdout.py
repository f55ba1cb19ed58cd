"""The rows that a first model trains on, and the test rows that score it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.duplicates import group_copies
from densefit.data.file_sampler import get_sample_row_limit
from densefit.data.file_schema import FileSchema
from densefit.data.inference_reader import InferenceReader
from densefit.data.on_disk import OnDisk
from densefit.data.partitions import Partition
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.splits import TEST_STRIDE, RowSample
from densefit.data.table_view import TableView
from densefit.data.training_rows import TrainingRows
from densefit.data.withholding import SampleKeys, Withholding
from densefit.formatting import format_value
from densefit.reading.schema import Column, ReadOptions, TrainingFile
from densefit.workflows.labelled_rows import open_labelled_rows
from densefit.workflows.training_table import TrainingTable, is_path


@dataclass(frozen=True)
class Holdout:
    table: TrainingTable
    get_fit_arguments: Callable[[], dict[str, Any]]
    training_row_count: int
    y_train: Array  # of the training rows, or of a sample of them
    test_chunks: list[tuple[Any, Array]]  # features and `y_true`
    description: str
    diagnostics: tuple[str, ...] = ()
    training_weights: Array | None = None  # of `y_train`
    test_weights: Array | None = None
    streamed_refit_arguments: dict[str, Any] | None = None

    @property
    def allows_refit(self) -> bool:
        """So few streamed rows are held out at random that a second fit would gain nothing."""
        summary = self.table.summary
        can_refit = not summary.is_streamed or self.streamed_refit_arguments is not None
        return can_refit and self.training_row_count < summary.row_count

    def get_refit_arguments(self) -> dict[str, Any]:
        return self.streamed_refit_arguments or self.table.get_fit_arguments()


def plan_holdout(table: TrainingTable, test: Any, options: ReadOptions, seed: int) -> Holdout:
    """Without `test` data, about a fifth of the table is held out."""
    if table.summary.is_streamed:
        return _plan_streamed(table, test, options, seed)
    if test is not None:
        return _read_test_rows(table, test, options)
    is_test, y_true = _choose_test_rows(table, seed), table.targets.y_true
    training, test_rows = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return Holdout(
        table,
        partial(table.get_fit_arguments, training),
        len(training),
        y_true[training],
        [(table.features[test_rows], y_true[test_rows])],
        table.summary.split.test_description,
        training_weights=table.get_weights(training),
        test_weights=table.get_weights(test_rows),
    )


def _read_test_rows(table: TrainingTable, test: Any, options: ReadOptions) -> Holdout:
    schema = Schema(list(map(ColumnSchema.infer, table.inputs.columns)), has_names=True)
    file_schema = FileSchema(table.file, table.targets.class_names)
    rows, description = open_labelled_rows(test, file_schema, options, shares_options=True)
    chunks, y_true = list(rows.iterate_labelled()), table.targets.y_true
    if not is_path(test):  # so that an invalid cell is an error before training, as in a file
        schema.read(TableView.wrap(chunks[0][0]))
    return Holdout(
        table,
        table.get_fit_arguments,
        len(y_true),
        y_true,
        chunks,
        description,
        tuple(rows.diagnostics),
        table.get_weights(np.arange(len(y_true))),
    )


def _choose_test_rows(table: TrainingTable, seed: int) -> Array:
    split, y_true, class_names = (
        table.summary.split,
        table.targets.y_true,
        table.targets.class_names,
    )
    order, starts = group_copies(table.inputs.columns, y_true, [], np.ones(len(y_true)))
    copy_groups = np.empty(len(order), int)
    copy_groups[order] = starts.searchsorted(np.arange(len(order)), "right")
    strata = y_true if class_names else np.zeros(len(y_true), int)
    is_test = split.choose_test_rows(strata, copy_groups, seed)
    if not is_test.any():
        raise ValueError("too few rows share a class to hold any out; give other rows as `test`")
    if class_names and np.ptp(y_train := y_true[~is_test]) == 0:
        raise ValueError(
            f"the split by {split.unit_name} leaves only the class "
            f"{format_value(class_names[y_train[0]])} to train on; pass `random_split` or `test`"
        )
    return is_test


def _plan_streamed(table: TrainingTable, test: Any, options: ReadOptions, seed: int) -> Holdout:
    """One pass counts the rows, and collects the test rows."""
    summary, split = table.summary, table.summary.split
    if split.column is not None and split.column not in summary.column_kinds:
        raise ValueError(
            f"a split of streamed rows needs an input column; got a split {split.description}, "
            "which is ignored. Keep that column, or pass `random_split`"
        )
    fraction = min(1 / TEST_STRIDE, get_sample_row_limit(table.features.width) / summary.row_count)
    withhold = None if test is not None else _extend_test_rows(table, seed)
    if withhold is not None:
        fraction *= TEST_STRIDE  # of the withheld rows
    sample = RowSample(fraction if test is None else 0, seed)
    source = _StreamedRows(table, options, sample, withhold)
    chunks, row_count, count = [], 0, 0
    for partition, is_held_out, is_test in source.iterate_chunks():
        chunks.append(partition.take(np.flatnonzero(is_test)))
        row_count, count = row_count + partition.row_count, count + int((~is_held_out).sum())
    test_rows = Partition.concatenate(chunks)
    summary = replace(
        summary, row_count=row_count, unlabelled_row_count=summary.row_count - row_count
    )
    table = replace(table, summary=summary)
    arguments = {"X": source, "y": summary.target_names, "groups": split.get_rule()}.copy
    all_rows = arguments() | {"X": _StreamedRows(table, options, RowSample(0), None)}
    if test is not None:
        holdout = _read_test_rows(table, test, options)
        return replace(holdout, get_fit_arguments=arguments, training_row_count=count)
    return Holdout(
        table,
        arguments,
        count,
        table.targets.y_true,
        [(test_rows.X, test_rows.y)],
        summary.split.test_description,
        training_weights=table.get_weights(np.arange(table.inputs.row_count)),
        test_weights=test_rows.weights,
        streamed_refit_arguments=None if withhold is None else all_rows,
    )


def _extend_test_rows(table: TrainingTable, seed: int) -> Withholding | None:
    """Return the rule that extends the sample's test rows to all, or None if any rows will do."""
    split, y_true = table.summary.split, table.targets.y_true
    if split.kind == "entities":
        split = replace(split, kind="groups")
    rows = TrainingRows(table.inputs.columns, True, y_true, np.ones(len(y_true)), split)
    rows = rows.merge_duplicates()
    if split.kind == "random" and not rows.merged_count:
        return None
    strata = rows.targets if table.targets.class_names else np.zeros(len(rows), int)
    is_test = rows.splitter.choose_test_rows(strata, np.arange(len(rows)), seed)
    return SampleKeys(rows).create_withholding(np.flatnonzero(~is_test))


class _StreamedRows(OnDisk):
    """The files' rows that are not test rows, with the classes that the table's sample showed."""

    is_diagnosed = True

    def __init__(
        self,
        table: TrainingTable,
        options: ReadOptions,
        test_sample: RowSample,
        withhold: Withholding | None,
    ) -> None:
        super().__init__(table.paths[0], options)
        self._table, self._test_sample, self._withhold = table, test_sample, withhold

    def iterate_chunks(self) -> Iterator[tuple[Partition, Array, Array]]:
        """Yield rows with their `y_true`, and masks of those held out and of those to score on."""
        file, weights = self._table.file, self._table.weights
        if weights is not None:
            weight_column = weights.format or Column(weights.name, "number")
            file = replace(file, features=(*file.features, weight_column))
        schema = FileSchema(file, self._table.targets.class_names)
        first_row, is_new = 0, np.ones(len(schema.class_names), bool)
        for path in self._table.paths:
            reader = InferenceReader(path, schema, self.options, shares_options=True)
            for features, y_true in reader.iterate_labelled():
                is_test = self._test_sample.get_mask(first_row, len(y_true))
                own_weights = None if weights is None else features.drop_in_place(weights.name)
                if self._withhold is None and is_new.any():  # each class's first row is trained on
                    classes, rows = np.unique(y_true, return_index=True)
                    is_test[rows[is_new[classes]]], is_new[classes] = False, False
                is_held_out = is_test if self._withhold is None else self._withhold(features)
                partition = Partition.create(features, y_true, own_weights)
                yield partition, is_held_out, is_held_out & is_test
                first_row += len(y_true)

    def describe_file(self, y: Any, weights: Any) -> TrainingFile:
        return self._table.file

    def iterate_partitions(self, y: Any, weights: Any) -> Iterator[Partition]:
        for partition, is_held_out, _ in self.iterate_chunks():
            training = partition.take(np.flatnonzero(~is_held_out))
            yield training._replace(y=self._table.targets.to_fit_argument(training.y))
