"""What a fit records of its columns: importances from held-out rows, and the background."""

from dataclasses import replace

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.data.schema import ColumnValues
from densefit.tabular.background import choose_sample_rows, summarize_rows
from densefit.tabular.members import MemberJob, MemberResult
from densefit.tabular.mixed_rows import mix_rows, split_into_blocks, stack_columns, take_rows
from densefit.tabular.out_of_fold import TrainedMembers
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.planning import FitPlan, TabularTask

# The rows that are predicted for all the columns together, as a fraction of those trained on.
_WORK_FRACTION = 0.03
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 16, 2000  # for each column
_MAX_REPEAT_COUNT, _MIN_SHUFFLE_COUNT = 4, 100


def summarize_columns(
    pipeline: TablePipeline, plan: FitPlan, task: TabularTask, members: TrainedMembers
) -> TablePipeline:
    """Add the background and the importances, which need the training rows.

    A fit that was stopped gets no importances, so that it returns at once.
    """
    rows = choose_sample_rows(task.rows.weights, len(plan.schema.columns))
    targets = plan.dataset.targets[rows].reshape(len(rows), -1)[:, 0]
    background = summarize_rows(plan.schema, _read_rows(plan, task, rows), targets)
    is_used = np.isin(np.arange(len(background)), list(plan.encoder.used_column_indices))
    is_complete = pipeline.ensemble.is_complete
    return replace(
        pipeline,
        background=np.where(is_used[:, None], background, 0),
        importances=_measure_importances(plan, task, members) if is_complete else None,
    )


def _measure_importances(plan: FitPlan, task: TabularTask, members: TrainedMembers) -> Array:
    """Return each column's share of the rise in loss. They sum to 1, unless none is positive."""
    totals, used = np.zeros(len(plan.schema.columns)), sorted(plan.encoder.used_column_indices)
    budget = _WORK_FRACTION * sum(
        len(job.training_rows) * job.config.epoch_count for job in plan.jobs
    )
    remaining = int(np.clip(budget / (len(used) or 1), _MIN_ROW_COUNT, _MAX_ROW_COUNT))
    shuffle_count = max(int(budget / _MIN_ROW_COUNT), _MIN_SHUFFLE_COUNT)
    held_out = [np.concatenate(job.validation_halves) for job, _ in members]
    repeat_count = min(-(-remaining // sum(map(len, held_out))), _MAX_REPEAT_COUNT)
    random = np.random.default_rng(0)
    for (job, result), own_rows in zip(members, held_out, strict=True):
        if used and remaining > 1:
            rows = np.tile(random.permutation(own_rows), repeat_count)[:remaining]
            shuffler = _ColumnShuffler(plan, task, job, result, rows)
            columns = shuffler.screen_columns(np.array(used), shuffle_count, random)
            totals[columns] += shuffler.measure_increases(columns[:, None], random)
            remaining -= len(rows)
    totals = np.where(totals > 0, totals, 0)
    return np.asarray(totals / (totals.sum() or 1))


def _read_rows(plan: FitPlan, task: TabularTask, row_indices: Array) -> ColumnValues:
    pairs = zip(plan.schema.columns, task.rows.columns, strict=True)
    return stack_columns([column.recode(data.take(row_indices)) for column, data in pairs])


class _ColumnShuffler:
    """One network, on its validation rows."""

    def __init__(
        self, plan: FitPlan, task: TabularTask, job: MemberJob, result: MemberResult, rows: Array
    ) -> None:
        dataset, self._encoder, self._transform = plan.dataset, plan.encoder, task.target_transform
        self._model, self._values = Model(job.architecture, n_jobs=1), _read_rows(plan, task, rows)
        self._model.set_parameters(result.parameters)
        self._targets = dataset.targets[rows]
        self._weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
        # The encoder's first outputs were fitted to every target. The member's own values were not.
        self._inputs, own_inputs = np.asarray(dataset.inputs)[rows], job.compute_own_inputs()[rows]
        self._leaks = self._inputs[:, : own_inputs.shape[1]] - own_inputs

    def screen_columns(self, columns: Array, count: int, random: np.random.Generator) -> Array:
        """Of far more than `count` columns, return those of the blocks that raise the loss most."""
        if len(columns) <= 2 * count:
            return columns
        size = -(-len(columns) // count)
        blocks = np.pad(columns, (0, -len(columns) % size), "edge").reshape(-1, size)
        order = np.argsort(-self.measure_increases(blocks, random), kind="stable")
        return np.unique(blocks[order[: -(-count // size)]])

    def measure_increases(self, groups: Array, random: np.random.Generator) -> Array:
        """Return the rise in the total loss for each row of `groups`, which lists columns."""
        (row_count, width), column_count = self._inputs.shape, len(self._values)
        (baseline,), increases = self._compute_losses(self._inputs[None].copy()), []
        for block in split_into_blocks(len(groups), row_count * max(width, column_count)):
            rows = np.tile(np.arange(row_count), (len(groups[block]), 1))
            is_shuffled = np.zeros((column_count, len(rows)), bool)
            np.put_along_axis(is_shuffled, groups[block].T, True, axis=0)
            shuffled = mix_rows(
                is_shuffled.repeat(row_count, axis=1),
                take_rows(self._values, random.permuted(rows, axis=1).ravel()),
                take_rows(self._values, rows.ravel()),
            )
            inputs = self._encoder.transform(shuffled).reshape(*rows.shape, width)
            differences = self._compute_losses(inputs) - baseline
            increases.append(np.einsum("cr,r->c", differences, self._weights))
        return np.concatenate(increases)

    def _compute_losses(self, inputs: Array) -> Array:
        """From inputs (shuffles, rows, width), which it overwrites, return each row's loss."""
        self._remove_leaks(inputs)
        outputs = self._model.predict(inputs.reshape(-1, inputs.shape[2])).astype(np.float64)
        targets = np.concatenate([self._targets] * len(inputs))
        losses = self._transform.family.score_rows(self._transform.clip(outputs), targets)
        return np.asarray(losses.sum(axis=1).reshape(inputs.shape[:2]))

    def _remove_leaks(self, inputs: Array) -> None:
        """Subtract what each input still knows of its row's own target.

        Shuffling a column takes that column's part of the leak away. The part is estimated by
        regressing the input's change on the leak, so this needs no knowledge of the features.
        """
        leaks, width = self._leaks, self._leaks.shape[1]
        changes = inputs[..., :width] - self._inputs[:, :width]
        squares = np.maximum(np.einsum("ri,ri->i", leaks, leaks), np.finfo(leaks.dtype).tiny)
        removed = np.clip(-np.einsum("cri,ri->ci", changes, leaks) / squares, 0, 1)
        inputs[..., :width] -= (1 - removed[:, None]) * leaks
