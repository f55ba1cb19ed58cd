"""An ensemble's checkpoint: the members that have finished, and the states of those under way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densefit.checks import check_number
from densefit.preprocessing.feature import check_floats
from densefit.serialization.checkpoint_file import compute_fingerprint
from densefit.tabular.members import MemberJob, MemberResult
from densefit.tabular.planning import TabularTask
from densefit.training.state import TrainStateRecord


@dataclass(frozen=True)
class EnsembleCheckpoint:
    """The lists have an entry for each member."""

    seed: int
    finished: list[MemberResult | None]
    running: list[TrainStateRecord | None]
    late_gain: float | None = None  # None if the fit was stopped before its pilots

    def check(self, jobs: Sequence[MemberJob]) -> None:
        for job, result, state in zip(jobs, self.finished, self.running, strict=True):
            if result is not None:
                shape = sum(map(len, job.validation_halves)), job.architecture.sizes[-1]
                check_floats("a member's validation outputs", result.validation_outputs, shape)
                job.architecture.check_parameters("a member's parameters", result.parameters)
            if state is not None:
                _check_running_state(state, job)


def describe_data(task: TabularTask) -> dict[str, object]:
    """Return the settings of a checkpoint that depend on the rows."""
    rows = task.rows
    columns = np.array(
        [(own.name, own.kind, own.levels, own.is_text) for own in rows.columns], object
    )
    arrays = [own.values for own in rows.columns] + [
        rows.targets,
        rows.weights,
        *rows.splitter.key_columns,
    ]
    fingerprint = compute_fingerprint(*arrays, task.target_transform.get_classes(), columns)
    loss = task.target_transform.family.network_loss
    return {"loss": loss, "split": rows.splitter.kind, "data fingerprint": fingerprint}


def _check_running_state(state: TrainStateRecord, job: MemberJob) -> None:
    state.check(job.architecture)
    counters, stopping = state.counters, state.early_stopping
    monitor_counts = {len(stopping.lowest_values), len(stopping.best_parameters)}
    if (
        counters.seed != job.start.counters.seed
        or len(state.moments) != job.config.optimizer.rule.moment_count
        or not monitor_counts <= {0, len(job.policy.slack_factors)}
        or not counters.epoch_count == state.run_epoch_count == len(state.history.loss)
    ):
        raise ValueError("a member's state does not belong to its job")
    row_count = len(job.training_rows) + len(job.chunks or ())
    for count in (counters.step_count, counters.optimizer_step_count):
        check_number("a member's step_count", count, 0, job.config.epoch_count * row_count, "[]")
