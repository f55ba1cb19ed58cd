"""One fit of an ensemble: dispatching its members, stopping, progress and checkpoints."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from densefit.backends.interface import Dataset, ShouldStop
from densefit.backends.registry import get_entry
from densefit.cancellation import CancellationToken, raise_if_stopped
from densefit.distributed.executors import Task, run_tasks
from densefit.distributed.factory import open_executor
from densefit.errors import TaskCancelledError
from densefit.limits import get_thread_limit
from densefit.tabular.assembly import assemble_pipeline
from densefit.tabular.checkpoint import EnsembleCheckpoint
from densefit.tabular.importance import summarize_columns
from densefit.tabular.members import MemberJob, MemberResult, train_member, train_stack
from densefit.tabular.out_of_fold import TrainedMembers
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.planning import FitPlan, TabularTask
from densefit.training.callbacks import is_stop_request
from densefit.training.checkpoint import CheckpointCallback, IntervalTimer
from densefit.training.progress import ProgressCallback
from densefit.training.state import TrainState, TrainStateRecord
from densefit.training.trainer import Callback


@dataclass(frozen=True)
class FitProgress:
    """What the `callback` of a tabular estimator's `fit` is given.

    Attributes:
        done: The fraction of all the work that is done, from 0 to 1.
        members_done: The number of networks that have finished.
        members: The number of networks in all.
    """

    done: float
    members_done: int
    members: int


class CheckpointWriter(NamedTuple):
    write: Callable[[EnsembleCheckpoint], None]
    timer: IntervalTimer


class EnsembleFit:
    """Trains the members that `checkpoint` lacks, and keeps it up to date.

    Members run in other threads or processes. The callbacks run in the caller's thread.
    """

    def __init__(
        self,
        plan: FitPlan,
        checkpoint: EnsembleCheckpoint,
        token: CancellationToken,
        callbacks: Sequence[Callable[[FitProgress], object]],
        writer: CheckpointWriter | None,
    ) -> None:
        self._plan, self._checkpoint, self._token = plan, checkpoint, token
        self._callbacks, self._writer = callbacks, writer
        self._results = checkpoint.finished.copy()  # and those of members that were stopped
        self._fractions = [float(result is not None) for result in self._results]
        self._has_unsaved_work = self._is_stop_requested = False
        self._polling_lock = threading.Lock()

    @property
    def is_complete(self) -> bool:
        return all(self._checkpoint.finished)

    def run(self, scheduler: Any, n_jobs: int | None) -> None:
        """An exception, such as Ctrl-C, first stops the members. On a cluster they are dropped."""
        is_remote, unfinished_count = scheduler is not None, self._results.count(None)
        # Threads beyond the members go to the members.
        thread_count = (
            1 if is_remote else max(1, get_thread_limit(n_jobs) // (unfinished_count or 1))
        )
        jobs = {
            index: replace(
                job.resume_from(self._checkpoint.running[index]), thread_count=thread_count
            )
            for index, job in enumerate(self._plan.jobs)
            if self._results[index] is None
        }
        tasks = self._create_remote_tasks(jobs) if is_remote else self._create_local_tasks(jobs)
        try:
            with open_executor(scheduler, n_jobs) as executor, suppress(TaskCancelledError):
                self._write_checkpoint()
                get_next_task, poll = partial(next, tasks, None), partial(self._poll, is_remote)
                for index, result in run_tasks(executor, get_next_task, self._plan.dataset, poll):
                    self._store_result(index, result)
        finally:
            if self._has_unsaved_work:
                self._write_checkpoint()

    def build_pipeline(self, task: TabularTask, n_jobs: int | None) -> TablePipeline | None:
        """Of the finished members or, if there are none, the stopped ones, or the pilots."""
        finished, begun = map(self._pair_with_jobs, (self._checkpoint.finished, self._results))
        members = [pair for pair in finished if not pair[0].is_backtest] or finished or begun
        if not (members := members or self._plan.pilots):
            return None
        backtests = ([pair for pair in own if pair[0].is_backtest] for own in (finished, begun))
        scored = next(filter(None, backtests), members)
        pipeline = assemble_pipeline(self._plan, task, members, scored, self.is_complete, n_jobs)
        return summarize_columns(pipeline, self._plan, task, scored)

    def _pair_with_jobs(self, results: Sequence[MemberResult | None]) -> TrainedMembers:
        return [(job, own) for job, own in zip(self._plan.jobs, results, strict=True) if own]

    def _create_remote_tasks(self, jobs: dict[int, MemberJob]) -> Iterator[tuple[int, Task[Any]]]:
        for index, job in jobs.items():
            raise_if_stopped(self._should_stop)
            yield index, partial(train_member, job)

    def _create_local_tasks(self, jobs: dict[int, MemberJob]) -> Iterator[tuple[int, Task[Any]]]:
        has_member_axis = get_entry(self._plan.jobs[0].device).has_member_axis
        groups = [jobs] if has_member_axis else [{index: job} for index, job in jobs.items()]
        for group in filter(None, groups):
            yield min(group), partial(self._train_locally, group, has_member_axis)

    def _train_locally(
        self, jobs: dict[int, MemberJob], is_stack: bool, dataset: Dataset, is_abandoned: ShouldStop
    ) -> None:
        """It stores its own results, so that they are kept after an exception in the caller."""

        def should_stop() -> bool:
            return is_abandoned() or self._should_stop()

        factories = [partial(self._create_callbacks, index) for index in jobs]
        if is_stack:
            results = train_stack([*jobs.values()], dataset, should_stop, factories)
        else:
            results = [train_member(next(iter(jobs.values())), dataset, should_stop, factories[0])]
        for index, result in zip(jobs, results, strict=True):
            self._store_result(index, result)

    def _create_callbacks(self, index: int, token: CancellationToken) -> list[Callback]:
        def store_fraction(state: TrainState, fraction: float) -> None:
            self._fractions[index] = fraction

        def store_state(record: TrainStateRecord) -> None:
            self._checkpoint.running[index], self._has_unsaved_work = record, True

        epoch_count = self._plan.jobs[index].config.epoch_count
        callbacks: list[Callback] = [ProgressCallback(epoch_count, store_fraction)]
        if self._writer is not None:
            timer = IntervalTimer(self._writer.timer.interval)
            timer.restart()
            callbacks.append(CheckpointCallback(store_state, timer, token))
        return callbacks

    def _store_result(self, index: int, result: MemberResult | None) -> None:
        if result is None:
            return
        self._results[index] = result
        if not result.history.cancelled:
            self._checkpoint.finished[index], self._fractions[index] = result, 1.0
            self._checkpoint.running[index], self._has_unsaved_work = None, True

    def _should_stop(self) -> bool:
        with self._polling_lock:  # so that a user's `cancel` is called by one thread at a time
            return self._is_stop_requested or self._token()

    def _poll(self, is_remote: bool) -> None:
        if self._writer and self._has_unsaved_work and self._writer.timer.is_due:
            self._write_checkpoint()
        count, finished_count = len(self._results), sum(map(bool, self._checkpoint.finished))
        progress = FitProgress(sum(self._fractions) / count, finished_count, count)
        for callback in self._callbacks:
            self._is_stop_requested |= is_stop_request(callback(progress))
        if is_remote:
            raise_if_stopped(self._should_stop)

    def _write_checkpoint(self) -> None:
        if self._writer is not None:
            self._has_unsaved_work = False
            # `running` first: a member that finishes in between is then in both lists, not neither.
            running, finished = self._checkpoint.running.copy(), self._checkpoint.finished.copy()
            self._writer.write(replace(self._checkpoint, finished=finished, running=running))
            self._writer.timer.restart()
