"""From trained members to a `TablePipeline`: its networks, its blend and its scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.data.training_rows import locate_rows
from densefit.limits import limit_blas_to_one_thread
from densefit.metrics import compute_mean
from densefit.preprocessing.outliers import MAX_FLOAT
from densefit.preprocessing.targets import Standardization
from densefit.tabular.blend import Blend, BlendEvidence, choose_weights
from densefit.tabular.ensemble import Ensemble, OutOfFoldPredictions
from densefit.tabular.findings import describe_outliers, describe_shrinkage
from densefit.tabular.linear_member import LinearMember
from densefit.tabular.members import MemberJob, select_rows
from densefit.tabular.out_of_fold import (
    HeldOutRows,
    TrainedMembers,
    collect_held_out,
    score_by_entity,
)
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.planning import FitPlan, TabularTask
from densefit.tabular.quantile_fitting import MIN_SCALE_ROW_COUNT, Residuals, fit_quantile_model

_MIN_VARIATION = 1.0  # the standard deviation over the mean, from which totals are balanced
_BLOCK_ROW_COUNT = 1 << 14
_GAIN_ROW_COUNT = 1000  # on which the networks are compared with their mean


@limit_blas_to_one_thread()  # so that the result does not depend on the number of cores
def assemble_pipeline(
    plan: FitPlan,
    task: TabularTask,
    members: TrainedMembers,
    scored: TrainedMembers,
    is_complete: bool,
    n_jobs: int | None,
) -> TablePipeline:
    """`scored` are the members whose validation rows choose the blend and give the scores.

    A fit that was stopped gets no linear member and no scale networks, so that it returns at once.
    """
    models = [Model(job.architecture, job.device, n_jobs) for job, _ in members]
    for model, (_, result) in zip(models, members, strict=True):
        model.set_parameters(result.parameters)
    transform, targets, jobs = task.target_transform, plan.dataset.targets, [j for j, _ in scored]
    # Both the linear member and the scale networks take this member's out-of-fold inputs.
    job = replace(jobs[0], compute_own_inputs=cache(jobs[0].compute_own_inputs))
    held_out = collect_held_out(task, targets, scored)
    if task.warm_start is None:
        blend, outputs = _choose_blend(plan, task, [job, *jobs[1:]], models, held_out, is_complete)
    else:
        blend, outputs = _keep_blend(plan, task, job, held_out)
    split = task.rows.splitter.kind
    # A fit by time that was stopped before any backtest member took a step has scored no forecast.
    if split == "time" and not jobs[0].is_backtest:
        split = "random"
    values = transform.decode(outputs)
    scores = score_by_entity(task, split, held_out.row_indices, values)
    positions = locate_rows(task.rows.get_source_positions(), held_out.row_indices, len(task.rows))
    predictions = None if jobs[0].chunks else OutOfFoldPredictions(values, positions)
    histories = [own.history for _, own in members]
    shrinkage = describe_shrinkage(
        task, targets[held_out.row_indices], held_out, outputs, blend.weights
    )
    diagnostics = *describe_outliers(task), *(shrinkage if is_complete else ())
    quantiles = None
    if isinstance(transform, Standardization):
        residuals = _collect_residuals(plan, task, job, held_out, outputs, is_complete)
        quantiles = fit_quantile_model(residuals, job.start.counters.seed, job.device, n_jobs)
    ensemble = Ensemble(
        models, histories, scores, is_complete, blend, quantiles, predictions, diagnostics
    )
    row_count = len(task.rows) + plan.streamed_row_count
    if task.warm_start is not None:
        ensemble = task.warm_start.keep_worse_scores(ensemble, plan.encoder)
        row_count = task.warm_start.total_row_count
    ensemble = replace(ensemble, training_row_count=row_count)
    pipeline = TablePipeline(plan.schema, plan.encoder, ensemble, transform)
    return _balance_totals(pipeline, plan, task) if is_complete else pipeline


def _choose_blend(
    plan: FitPlan,
    task: TabularTask,
    jobs: Sequence[MemberJob],
    models: Sequence[Model],
    held_out: HeldOutRows,
    is_complete: bool,
) -> tuple[Blend, Array]:
    """Also return its encoded predictions for the held-out rows."""
    transform, targets, n_jobs = task.target_transform, plan.dataset.targets, models[0].n_jobs
    linear = LinearMember(plan, task, jobs[0])
    linear_outputs = linear.predict_held_out(held_out, jobs) if is_complete else None
    has_linear = linear_outputs is not None
    evidence = BlendEvidence(
        np.array(
            [
                held_out.networks,
                linear_outputs if has_linear else held_out.constant,
                held_out.constant,
            ]
        ),
        targets[held_out.row_indices],
        held_out.weights,
        held_out.blocks,
        _estimate_ensemble_gains(plan, task, models, held_out),
        has_linear,
        linear.default_weight * has_linear,
        jobs[0].is_backtest,
    )
    weights, outputs = choose_weights(evidence, transform.family)
    constant = transform.family.fit_constant(targets, _get_fitted_weights(task))
    blend = Blend(
        weights, transform.decode(constant), linear.fit_model(n_jobs) if weights[1].any() else None
    )
    return blend, outputs


def _keep_blend(
    plan: FitPlan, task: TabularTask, job: MemberJob, held_out: HeldOutRows
) -> tuple[Blend, Array]:
    """`_choose_blend` for a warm start. The totals are balanced anew."""
    assert task.warm_start is not None
    transform, width = task.target_transform, held_out.networks.shape[1]
    blend = task.warm_start.transfer_blend(plan.encoder)
    blend = blend or Blend(np.eye(3, 1).repeat(width, axis=1), np.zeros(width))
    blend, linear = replace(blend, weights=blend.weights / blend.weights.sum(axis=0)), None
    if blend.linear is not None:
        inputs = select_rows(plan.dataset, job.compute_rows(), held_out.row_indices).inputs
        linear = transform.clip(blend.linear.predict(inputs))
    constant = blend.constant
    if isinstance(transform, Standardization):
        constant = (constant - transform.centre) / transform.scale
    return blend, replace(blend, constant=constant).apply(held_out.networks, linear)


def _get_fitted_weights(task: TabularTask) -> Array:
    return np.asarray(
        task.rows.weights / task.rows.weights.max() * task.rows.splitter.is_fitted_row
    )


def _collect_residuals(
    plan: FitPlan,
    task: TabularTask,
    job: MemberJob,
    held_out: HeldOutRows,
    outputs: Array,
    is_complete: bool,
) -> Residuals:
    """Scale networks would learn from a backtest that errors grow with time, so it has none."""
    rows, blocks, splitter, inputs = held_out.row_indices, held_out.blocks, task.rows.splitter, None
    if splitter.kind == "entities" and (is_new := splitter.is_new_entity[rows]).any():
        rows, blocks, outputs = rows[is_new], blocks[is_new], outputs[is_new]
    if is_complete and not job.is_backtest and len(rows) >= MIN_SCALE_ROW_COUNT:
        inputs = np.asarray(select_rows(plan.dataset, job.compute_rows(), rows).inputs)
    values = plan.dataset.targets[rows] - outputs
    return Residuals(outputs, values, blocks, inputs, job.is_backtest)


def _balance_totals(pipeline: TablePipeline, plan: FitPlan, task: TabularTask) -> TablePipeline:
    """Scale the predictions of amounts, so that their total on the training rows is the targets'.

    Networks that stop early on skewed targets miss the mean by several percent.
    """
    transform, blend, targets = task.target_transform, pipeline.ensemble.blend, task.rows.targets
    if not isinstance(transform, Standardization) or not transform.family.estimates_mean:
        return pipeline
    assert blend is not None
    assert transform.bounds is not None
    assert transform.outliers is not None
    is_amount = (transform.bounds[0] >= 0) & (transform.bounds[1] == MAX_FLOAT)
    is_amount &= transform.scale >= _MIN_VARIATION * transform.centre
    if not is_amount.any():
        return pipeline
    inputs, weights = np.asarray(plan.dataset.inputs), _get_fitted_weights(task)
    blocks = np.array_split(inputs, -(-len(inputs) // _BLOCK_ROW_COUNT))
    predicted = compute_mean(np.concatenate(list(map(pipeline.predict_encoded, blocks))), weights)
    actual = compute_mean(transform.outliers.apply(targets), weights)
    factors = np.divide(actual, predicted, np.ones(len(actual)), where=is_amount & (predicted > 0))
    lowest = np.where(transform.bounds[0] > 0, 1, 0.5)  # so that none falls below a positive bound
    balanced = replace(blend, weights=blend.weights * np.clip(factors, lowest, 2))
    return replace(pipeline, ensemble=replace(pipeline.ensemble, blend=balanced))


def _estimate_ensemble_gains(
    plan: FitPlan, task: TabularTask, models: Sequence[Model], held_out: HeldOutRows
) -> Array:
    """A held-out row has one or two networks' mean, whose variance the ensemble's mean lacks."""
    transform, step = task.target_transform, -(-len(held_out.row_indices) // _GAIN_ROW_COUNT)
    rows, weights = held_out.row_indices[::step], held_out.weights[::step]
    inputs = np.asarray(plan.dataset.inputs)[rows]
    outputs = np.array([transform.clip(model.predict(inputs)) for model in models], float)
    gains = transform.family.compute_ambiguity(outputs, plan.dataset.targets[rows])
    count = len(models)
    fractions = np.maximum(count / held_out.member_counts[::step] - 1, 0) / max(count - 1, 1)
    return np.asarray(weights * fractions @ gains / (weights.sum() or 1))
