"""From the data arguments of a tabular estimator's `fit` to a `TabularTask`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.registry import get_entry
from densefit.cancellation import CancellationToken
from densefit.data.diagnostics import (
    adapt_to_estimator,
    diagnose_labels,
    diagnose_table,
    warn_of_diagnostics,
)
from densefit.data.labels import as_typed_labels
from densefit.data.named_columns import FitData, extract_named_columns
from densefit.data.parsed_table import ParsedTable
from densefit.data.schema_update import read_new_rows
from densefit.data.splits import Splitter
from densefit.data.table_view import TableView
from densefit.data.training_rows import TrainingRows
from densefit.data.validation_rows import append_rows, append_targets
from densefit.distributed.sources import (
    describe_file,
    is_partitioned,
    open_partitions,
    reject_partitioned,
)
from densefit.estimators.sklearn_compat import (
    read_sample_weight,
)
from densefit.reading.schema import TrainingFile
from densefit.tabular.monotonic import resolve_directions
from densefit.tabular.out_of_fold import measure_drift
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.planning import FitPlan, PlanRequest, TabularTask, plan_fit
from densefit.tabular.streaming import StreamedTable

type OpenPlan = Callable[[PlanRequest], AbstractContextManager[FitPlan]]


@dataclass(frozen=True)
class TaskReader:
    """The first fields are the estimator's parameters."""

    categorical: Sequence[str | int] | None
    text: Sequence[str | int] | None
    cv: Any
    monotonic_cst: Any
    device: str
    class_weight: Any
    is_classifier: bool
    build_task: Callable[[Any, TrainingRows], TabularTask]
    previous: TablePipeline | None  # which a warm start continues

    def extract_columns(self, X: Any, y: Any, sample_weight: Any) -> FitData:
        """Partitioned data looks up its own."""
        if is_partitioned(X):
            return FitData(X, y, sample_weight)
        return extract_named_columns(X, y, sample_weight, not self.is_classifier)

    def read_validation(self, data: tuple[Any, Any, Any], y: Any, weights: Any) -> FitData | None:
        """`data` is X_val, y_val and their weights. `y` and `weights` are those of training."""
        if all(own is None for own in data):
            return None
        X_val, y_val, weights_val = data
        y_val = y if y_val is None and isinstance(y, str) else y_val
        weights_val = weights if weights_val is None and isinstance(weights, str) else weights_val
        if X_val is None or y_val is None:
            raise ValueError("X_val and y_val must be given together; got only one")
        reject_partitioned("X_val", is_partitioned(X_val))
        return self.extract_columns(X_val, y_val, weights_val)

    def _append_validation(
        self, table: ParsedTable, y: Any, sample_weight: Any, validation: FitData
    ) -> tuple[ParsedTable, Array, Array, Splitter]:
        view = TableView.wrap(validation.X)
        counts = table.row_count, view.row_count
        weights = map(_read_weights, (sample_weight, validation.sample_weight), counts, strict=True)
        return (
            append_rows(table, view),
            append_targets(y, validation.y, counts, self.is_classifier),
            np.concatenate(list(weights)),
            Splitter.create_external(table.row_count, sum(counts)),
        )

    def diagnose_rows(self, rows: TrainingRows, X: Any, target_names: Sequence[str]) -> list[str]:
        """Also warn of each finding, unless `train_table` has examined the table already."""
        inputs = [column for column in rows.columns if not column.is_ignored]
        if is_diagnosed(X) or not inputs:
            return []
        targets = rows.targets.reshape(len(rows), -1).T
        default_names = ["y"] if len(targets) == 1 else [f"y{n}" for n in range(len(targets))]
        by_name = dict(zip(target_names or default_names, targets, strict=True))
        notes = diagnose_labels(inputs) if rows.has_names else ()
        findings = *notes, *diagnose_table(inputs, by_name, self.is_classifier)
        diagnostics = list(map(adapt_to_estimator, findings))
        warn_of_diagnostics(diagnostics)
        return diagnostics

    def _parse_table(self, X: Any, file: TrainingFile | None = None) -> ParsedTable:
        """With `file`, X has been converted by the file reader."""
        if (previous := self.previous) is not None:
            return read_new_rows(
                previous.schema, X if isinstance(X, ParsedTable) else TableView.wrap(X)
            )
        text, categorical = ([] if own is None else [*own] for own in (self.text, self.categorical))
        if not isinstance(X, ParsedTable):
            view = TableView.wrap(X)
            labels = [*categorical, *(view.find_name("text", column) for column in text)]
            if file is None:
                X = ParsedTable.infer(view, labels)
            else:
                X = ParsedTable.from_formats(view, file.features, labels)
        table: ParsedTable = X.mark_text(text, categorical)
        return table

    def _read_task(
        self, table: ParsedTable, y: Any, sample_weight: Any, groups: Any, time: Any, X: Any = None
    ) -> TabularTask:
        weights = _read_weights(sample_weight, table.row_count)
        splitter = Splitter.from_arguments(table, groups, time, infers=self.cv is None)
        if self._has_custom_folds:
            splitter = splitter.with_folds(self._split_rows(X, y, splitter))
        no_targets = np.empty(table.row_count)
        task = self.build_task(
            y, TrainingRows(table.columns, table.has_names, no_targets, weights, splitter)
        )
        classes = task.target_transform.get_classes()
        task = replace(
            task, directions=resolve_directions(self.monotonic_cst, table.columns, classes)
        )
        return task if self.previous is None else measure_drift(task.continue_from(self.previous))

    @property
    def _has_custom_folds(self) -> bool:
        return not isinstance(self.cv, str | None)

    def _split_rows(self, X: Any, y: Any, splitter: Splitter) -> Iterator[tuple[Array, Array]]:
        """Yield the folds of `cv`, which is given X as it came, if it came as a table."""
        from sklearn.model_selection import check_cv

        if splitter.kind == "time" and not splitter.reason:
            raise ValueError("rows are held out by cv or by time; got both")
        X = (
            np.empty((len(splitter.keys), 0))
            if isinstance(X, ParsedTable | TableView | dict)
            else X
        )
        y = np.transpose(y.get_columns()) if isinstance(y, TableView) else as_typed_labels(y)
        cv = check_cv(self.cv, y, classifier=self.is_classifier)
        groups = {"groups": splitter.keys} if splitter.unit_name == "group" else {}
        yield from cv.split(X, y, **groups)

    def open_data(
        self,
        stack: ExitStack,
        data: tuple[Any, Any, Any],
        validation: FitData | None,
        groups: Any,
        time: Any,
        scheduler: Any,
        token: CancellationToken,
    ) -> tuple[TabularTask, OpenPlan]:
        """`data` is X, y and the sample weights."""
        if not is_partitioned(data[0]):
            parsed, y, weights = self._parse_table(data[0]), data[1], data[2]
            if validation is not None:
                if groups is not None or time is not None or self._has_custom_folds:
                    raise ValueError("X_val sets the held-out rows; got groups, time or cv too")
                parsed, y, weights, groups = self._append_validation(parsed, y, weights, validation)
            task = self._read_task(parsed, y, weights, groups, time, data[0])
            return task, lambda *args: nullcontext(plan_fit(task, *args))
        reject_partitioned("warm_start", self.previous is not None)
        reject_partitioned("X_val", validation is not None)
        reject_partitioned("cv", self._has_custom_folds)
        for name, value in (("groups", groups), ("time", time)):
            reject_partitioned(f"{name} as an array", not isinstance(value, str | Splitter | None))
        reject_partitioned(f"device={self.device!r}", get_entry(self.device).has_member_axis)
        table = StreamedTable(
            stack.enter_context(open_partitions(*data, scheduler, token)),
            self.is_classifier,
            self.class_weight,
            lambda sample: self._read_task(
                self._parse_table(sample.X, describe_file(*data)), *sample[1:], groups, time
            ),
        )
        return table.task, table.open_plan


def _read_weights(sample_weight: Any, row_count: int) -> Array:
    ones = np.ones(row_count)
    weights = read_sample_weight(sample_weight, ones)
    return ones if weights is None else weights


def is_diagnosed(X: Any) -> bool:
    """`train_table` reports the diagnostics of the tables that it passes."""
    return isinstance(X, ParsedTable) or getattr(X, "is_diagnosed", False)
