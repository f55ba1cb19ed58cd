"""`train_table`: all that `densefit train` does with a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from sklearn.utils import check_random_state

from densefit.checks import check_choice
from densefit.data.diagnostics import warn_of_diagnostics
from densefit.data.task import Targets, TaskName
from densefit.data.typed_frames import check_frame_options
from densefit.estimators.sklearn_compat import validate_parameters
from densefit.estimators.tabular.classifier import TabularClassifier
from densefit.estimators.tabular.regressor import TabularRegressor
from densefit.files import PathLike
from densefit.formatting import format_list
from densefit.reading.schema import ReadOptions, TableError, find_column
from densefit.workflows.continuation import Continuation
from densefit.workflows.holdout import Holdout, plan_holdout
from densefit.workflows.preflight import check_device, check_outputs, list_training_files
from densefit.workflows.run_directory import RunDirectory
from densefit.workflows.table_run import TableRun, TrainingResult
from densefit.workflows.training_table import (
    TableSummary,
    TaskOptions,
    TrainingTable,
    is_path,
    list_column_names,
    read_training_table,
)

type OnStart = Callable[[TableSummary, Sequence[str]], object]


def train_table(
    data: Any,
    target: str | Sequence[str] | None = None,
    *,
    task: TaskName | None = None,
    time: str | None = None,
    groups: str | None = None,
    random_split: bool = False,
    weight: str | None = None,
    test: Any = None,
    ignore: str | Sequence[str] = (),
    options: ReadOptions | None = None,
    stream: bool | None = None,
    refit: bool = True,
    distill: bool = False,
    initial_model: Any = None,
    output: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    scheduler: Any = None,
    on_start: OnStart | None = None,
    **parameters: Any,
) -> TrainingResult:
    """Fit a model to four fifths of a table, score it on the rest, and fit it again on all.

    Args:
        data: A table file, a directory of them, or a pandas, Polars or Arrow table.
        target: The column to predict, or several numeric ones. By default, the column "label".
        task: "classification" or "regression". By default, inferred from the target.
        time: A column of dates or numbers, by which the latest rows are held out.
        groups: A column whose rows with the same value stay on one side of every split.
        random_split: Hold out random rows, even if the table has dates in order, or entities.
        weight: A column of sample weights, for training and for the scores of held-out rows.
        test: A file or a table to score on. No rows of `data` are then held out.
        ignore: A column or columns to exclude from the inputs.
        options: How to read the files.
        stream: Whether the rows stay on disk. By default, only if they would not fit in memory.
        refit: Whether to fit again on all the rows after scoring.
        distill: Whether to replace each fit by one small network, as an estimator's `distill` does.
        initial_model: A tabular model or its file, which each fit continues as `warm_start` does.
        output: A file to save the model in. The unfinished run is kept beside it.
        resume: Whether `output` must have an unfinished run to continue. One with the same data
            and settings continues anyway, unless the table is streamed.
        overwrite: Whether to discard an unfinished run that is not resumed, and to let a model
            that `time_limit` stopped replace an earlier one.
        scheduler: A Dask client or scheduler's address, whose workers do the training.
        on_start: Called with the result's `table` and `diagnostics` before training begins.
            Without it, each diagnostic is a `DataWarning`.
        **parameters: Those of `TabularClassifier` or `TabularRegressor`. `random_state` is 0 by
            default and also fixes the split. `time_limit` covers both fits.

    Returns:
        The model, its scores, and diagnostics of the data.
    """
    if task is not None:
        check_choice("task", task, ("classification", "regression"))
    random_split |= parameters.get("cv") == "random" and time is None and groups is None
    task = resolve_task(task, parameters.get("loss"))
    task_options = TaskOptions(
        list_column_names("target", target), task, time, groups, random_split, weight=weight
    )
    options, parameters = resolve_parameters(options or ReadOptions(), ignore, parameters)
    task_options = replace(task_options, text=parameters["text"])
    if continuation := None if initial_model is None else Continuation(initial_model):
        task_options, options = (
            continuation.adapt_task(task_options),
            continuation.adapt_options(options),
        )
        parameters = continuation.adapt_parameters(parameters)
    output_path = None if output is None else Path(output)
    options = check_files(data, test, options, output_path)
    with RunDirectory(output_path, resume, overwrite) as directory:
        table = read_training_table(data, task_options, options, stream)
        if table.summary.is_streamed and scheduler is not None:
            raise ValueError(
                "`scheduler` needs a table that fits in this machine's memory; for a larger one, "
                "pass a Dask DataFrame to an estimator's fit"
            )
        if continuation is None:
            parameters = match_parameters(parameters, table, options)
        else:
            table = continuation.adapt_table(table)
        holdout = plan_holdout(table, test, options, parameters["random_state"])
        call_on_start(holdout, on_start)
        run = TableRun(holdout, directory, parameters, scheduler)
        run.initial_model = continuation and continuation.model
        return run.run(refit, distill)


def resolve_task(task: TaskName | None, loss: object) -> TaskName | None:
    """Only a regressor takes a loss."""
    if loss is not None and task == "classification":
        raise ValueError(f"`loss` needs a regression task; got {loss} with classification")
    return task if loss is None else "regression"


def resolve_parameters(
    options: ReadOptions, ignore: str | Sequence[str], parameters: dict[str, Any]
) -> tuple[ReadOptions, dict[str, Any]]:
    """Check the estimator's parameters before reading data, and move its columns to `options`."""
    parameters = {"random_state": 0} | parameters
    if parameters.get("loss", "") is None:
        del parameters["loss"]
    if "loss" in parameters and parameters.pop("class_weight", None) is not None:
        raise ValueError("give only one of `loss`, for regression, and `class_weight`")
    estimator = (TabularRegressor if "loss" in parameters else TabularClassifier)(**parameters)
    validate_parameters(estimator)
    check_device(estimator.device)
    if not isinstance(estimator.random_state, Integral):
        parameters["random_state"] = int(check_random_state(estimator.random_state).randint(2**31))
    # The estimators count positions from 0, and the reader from 1.
    categorical, parameters["text"] = (
        [
            own if isinstance(own, str) else str(own + 1)
            for own in ([] if columns is None else columns)
        ]
        for columns in (parameters.pop("categorical", None), estimator.text)
    )
    return replace(
        options,
        categorical=[*options.categorical, *categorical, *parameters["text"]],
        ignore=[*options.ignore, *list_column_names("ignore", ignore)],
    ), parameters


def match_parameters(
    parameters: dict[str, Any], table: TrainingTable, options: ReadOptions
) -> dict[str, Any]:
    """Return the parameters for the table's task, with columns as names of its inputs."""
    if table.summary.task == "regression":
        parameters = parameters.copy()
        if parameters.pop("class_weight", None) is not None:
            raise ValueError(
                "`class_weight` needs a classification task; got regression, "
                f"{table.summary.task_reason}"
            )
    elif isinstance(weights := parameters.get("class_weight"), dict):
        parameters = parameters | {"class_weight": _match_class_weights(weights, table.targets)}
    categorical, text = (
        {find_column(table.file.names, name) for name in names}
        for names in (options.categorical, parameters["text"])
    )
    inputs = table.summary.column_kinds
    return _match_constraints(parameters, table) | {
        "categorical": [name for name in inputs if name in categorical - text] or None,
        "text": [name for name in inputs if name in text] or None,
    }


def _match_constraints(parameters: dict[str, Any], table: TrainingTable) -> dict[str, Any]:
    """Return the parameters, with the keys of `monotonic_cst` as the table's own names."""
    if not isinstance(constraints := parameters.get("monotonic_cst"), dict):
        return parameters
    queries = (str(int(key) + 1 if isinstance(key, Integral) else key) for key in constraints)
    try:
        names = [find_column(table.file.names, query) for query in queries]
    except TableError as error:
        raise TableError(f"`monotonic_cst` must name columns, but {error}") from None
    if len(set(names)) < len(names):
        raise ValueError(f"`monotonic_cst` must give each column once; got {constraints}")
    return parameters | {"monotonic_cst": dict(zip(names, constraints.values(), strict=True))}


def _match_class_weights(weights: dict[Any, float], targets: Targets) -> dict[Any, float]:
    """Return a weight for every label. A key is a label, or a class as the file spells it."""
    assert targets.labels is not None
    labels = targets.labels.tolist()
    by_key = dict(zip([*targets.class_names, *labels], labels * 2, strict=True))
    if unknown := [key for key in weights if key not in by_key]:
        raise ValueError(
            f"`class_weight` must name classes among {format_list(targets.class_names)}; "
            f"got {unknown[0]!r}"
        )
    return dict.fromkeys(labels, 1.0) | {by_key[key]: weight for key, weight in weights.items()}


def check_files(data: Any, test: Any, options: ReadOptions, output: Path | None) -> ReadOptions:
    """Return the options, shared among all the files that they apply to."""
    files = list_training_files(*(Path(own) if is_path(own) else None for own in (data, test)))
    if not files:
        check_frame_options(options, is_training=True)
    if not is_path(data) and test is data:
        raise ValueError("`test` needs rows that are not trained on; got the same table as both")
    check_outputs({"a model": output}, files)
    return replace(options, shared_with=list(map(str, files)))


def call_on_start(holdout: Holdout, on_start: OnStart | None) -> None:
    diagnostics = *holdout.table.diagnostics, *holdout.diagnostics
    if on_start is None:
        warn_of_diagnostics(diagnostics)
    else:
        on_start(holdout.table.summary, diagnostics)
