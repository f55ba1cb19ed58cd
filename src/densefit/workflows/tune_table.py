"""All that `densefit tune` does. The search sees only the training rows, never the test rows."""

from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic
from typing import Any

from densefit.reading.schema import ReadOptions
from densefit.workflows.holdout import plan_holdout
from densefit.workflows.run_directory import RunDirectory
from densefit.workflows.search import Search, tune
from densefit.workflows.table_run import TableRun, TrainingResult
from densefit.workflows.train_table import (
    OnStart,
    call_on_start,
    check_files,
    match_parameters,
    resolve_parameters,
    resolve_task,
)
from densefit.workflows.training_table import TaskOptions, read_training_table


def tune_table(
    data: Any,
    task: TaskOptions,
    *,
    search_time_limit: float,
    trials: int | None,
    test: Any,
    options: ReadOptions,
    refit: bool,
    output: Path | None,
    overwrite: bool,
    scheduler: Any,
    on_start: OnStart,
    **parameters: Any,
) -> tuple[TrainingResult, Search]:
    """`train_table` with a search for its first fit, and the best settings for its second."""
    task = replace(task, task=resolve_task(task.task, parameters.get("loss")))
    options, parameters = resolve_parameters(options, (), parameters)
    task = replace(task, text=parameters["text"])
    options = check_files(data, test, options, output)
    with RunDirectory(output, overwrite=overwrite) as directory:
        table = read_training_table(data, task, options, stream=None)
        if table.summary.is_streamed:
            raise ValueError(
                f"tune needs a table that fits in memory; got {table.summary.row_count:,} rows. "
                "Tune on a sample"
            )
        parameters = match_parameters(parameters, table, options)
        holdout = plan_holdout(table, test, options, parameters["random_state"])
        call_on_start(holdout, on_start)
        run = _SearchRun(holdout, directory, parameters, scheduler)
        run.time_limit, run.trials = search_time_limit, trials
        result = run.run(refit)
    assert run.search is not None
    return result, run.search


class _SearchRun(TableRun):
    time_limit: float
    trials: int | None
    search: Search | None = None
    _can_verify_data = False  # a search has no checkpoint

    def _train_first_model(self, estimator: Any, arguments: dict[str, Any]) -> None:
        start_time = monotonic()
        with self._open_progress_bar("Searching") as bar:

            def store_search(search: Search) -> None:
                self.search = search
                if bar is not None:
                    bar.update((monotonic() - start_time) / self.time_limit)

            try:
                self.search = tune(
                    estimator,
                    **arguments,
                    time_limit=self.time_limit,
                    trials=self.trials,
                    scheduler=self._scheduler,
                    callback=store_search,
                )
                if bar is not None:  # `trials` can end the search before its time limit
                    bar.update(1)
            finally:  # after Ctrl-C too
                if self.search is not None:
                    self._keep_model(self.search.model, self._holdout.training_row_count)

    def _plan_refit(self) -> tuple[Any, None]:
        """It has no checkpoint, because a search cannot be resumed."""
        assert self.search is not None
        settings, member_count = self.search.leaderboard[0].settings, self.search.model.n_members_
        return self._create_estimator().set_params(**asdict(settings), n_members=member_count), None
