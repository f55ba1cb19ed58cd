"""Predictions for the members' validation rows, and the scores of a fit on them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densefit import metrics
from densefit.arrays import Array
from densefit.data.splits import SplitKind
from densefit.preprocessing.targets import Standardization
from densefit.tabular.ensemble import OutOfFoldScores
from densefit.tabular.members import MemberJob, MemberResult
from densefit.tabular.planning import TabularTask

type TrainedMembers = Sequence[tuple[MemberJob, MemberResult]]

_DRIFT_ROW_COUNT = 2000

_TIME_BLOCK_COUNT = 8


class HeldOutRows(NamedTuple):
    """The rows that any member validated on, and mean outputs from those members."""

    row_indices: Array
    networks: Array
    constant: Array  # the trivial model of each member's training rows
    member_counts: Array
    blocks: Array  # the index of a validation half that has the row, or of a backtest's period
    # For comparing models: zero for a row of a class that its members never trained on.
    weights: Array


def collect_held_out(task: TabularTask, targets: Array, members: TrainedMembers) -> HeldOutRows:
    """`targets` are encoded."""
    transform, weights = task.target_transform, task.rows.weights / task.rows.weights.max()
    by_member = [job.scored_rows for job, _ in members]
    row_indices, counts = np.unique(np.concatenate(by_member), return_counts=True)
    networks, constant = np.zeros((2, len(row_indices), members[0][1].validation_outputs.shape[1]))
    is_comparable = np.ones(len(row_indices), bool)
    for rows, (job, result) in zip(by_member, members, strict=True):
        positions, training = row_indices.searchsorted(rows), job.training_rows
        networks[positions] += transform.clip(result.validation_outputs[-len(rows) :])
        constant[positions] += transform.family.fit_constant(targets[training], weights[training])
        if targets.ndim == 1:
            is_comparable[positions] &= np.isin(targets[rows], targets[training], kind="table")
    networks /= counts[:, None]
    constant /= counts[:, None]
    blocks, weights = _assign_blocks(task, members, row_indices), weights[row_indices]
    return HeldOutRows(row_indices, networks, constant, counts, blocks, weights * is_comparable)


def _assign_blocks(task: TabularTask, members: TrainedMembers, row_indices: Array) -> Array:
    if members[0][0].is_backtest:
        times, ranks = np.unique(task.rows.splitter.keys[row_indices], return_inverse=True)
        return ranks * min(len(times), _TIME_BLOCK_COUNT) // len(times)
    blocks = np.zeros(len(row_indices), int)
    for index, half in enumerate(half for job, _ in members for half in job.validation_halves):
        blocks[row_indices.searchsorted(half)] = index
    return blocks


def score_by_entity(
    task: TabularTask, split: SplitKind, row_indices: Array, outputs: Array
) -> OutOfFoldScores:
    """`score_predictions`, but in a split by entities the new and the known ones apart."""
    splitter, known = task.rows.splitter, None
    if split == "entities" and np.ptp(
        (is_new := splitter.is_new_entity[row_indices]).view(np.int8)
    ):
        known = score_predictions(task, "random", row_indices[~is_new], outputs[~is_new])
        row_indices, outputs = row_indices[is_new], outputs[is_new]
    scores = score_predictions(task, split, row_indices, outputs)
    return replace(scores, split_column=splitter.column, known_entities=known)


def measure_drift(task: TabularTask) -> TabularTask:
    """Return it with its warm start's `loss_ratio`, if it has one."""
    if (start := task.warm_start) is None:
        return task
    previous, scores = start.previous, start.previous.ensemble.out_of_fold
    assert scores is not None
    indices = np.arange(0, len(task.rows), len(task.rows) // _DRIFT_ROW_COUNT + 1)
    pairs = zip(previous.schema.columns, task.rows.columns, strict=True)
    predictions = previous.predict([own.recode(column.take(indices)) for own, column in pairs])
    ratio = score_predictions(task, "random", indices, predictions).loss / (scores.loss or 1)
    return replace(task, warm_start=replace(start, loss_ratio=ratio))


def score_predictions(
    task: TabularTask, split: SplitKind, row_indices: Array, predictions: Array
) -> OutOfFoldScores:
    """The scores follow the sample weights, and not the class weights. Outliers count."""
    rows, transform = task.rows, task.target_transform
    y_true, weights = rows.targets[row_indices], rows.weights[row_indices]
    if task.class_factors is not None:
        weights = weights / task.class_factors[y_true]
    weights = weights / weights.max() if weights.any() else np.ones(len(weights))
    if not isinstance(transform, Standardization):
        accuracy = metrics.compute_accuracy(y_true, predictions.argmax(1), weights)
        loss = metrics.compute_log_loss(y_true, predictions, weights)
        return OutOfFoldScores(split, len(row_indices), accuracy, loss)
    r2 = metrics.compute_r2(y_true, predictions, weights).mean() if len(y_true) > 1 else math.nan
    losses = transform.family.compute_metric(y_true, predictions, weights)
    return OutOfFoldScores(split, len(row_indices), float(r2), float(metrics.compute_mean(losses)))
