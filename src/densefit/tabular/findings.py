"""What a fit has found about its targets, as diagnostics."""

from collections.abc import Iterator

import numpy as np

from densefit.arrays import Array
from densefit.formatting import format_count
from densefit.preprocessing.targets import Standardization
from densefit.tabular.out_of_fold import HeldOutRows
from densefit.tabular.planning import TabularTask

_MIN_CONSTANT_WEIGHT, _MIN_LOSS_RATIO = 0.5, 0.99


def describe_outliers(task: TabularTask) -> Iterator[str]:
    transform, targets = task.target_transform, task.rows.targets
    if not isinstance(transform, Standardization) or transform.outliers is None:
        return
    if (is_outlier := transform.outliers.find_outliers(targets)).any():
        values, replacements = targets[is_outlier], transform.outliers.apply(targets)[is_outlier]
        yield (
            f"the target has {format_count(len(values), 'value')} far beyond all others; "
            f"training took {values[0]:.10g} as {replacements[0]:.10g}. Correct any that is wrong"
        )


def describe_shrinkage(
    task: TabularTask, targets: Array, held_out: HeldOutRows, outputs: Array, weights: Array
) -> Iterator[str]:
    """`outputs` are the blend's for the held-out rows, and `weights` its components'."""
    family = task.target_transform.family
    own, trivial = (
        held_out.weights @ family.score_rows(predictions, targets)
        for predictions in (outputs, held_out.constant)
    )
    share = float(np.mean(weights[2]))
    is_weak = (own >= _MIN_LOSS_RATIO * trivial).all() or share >= _MIN_CONSTANT_WEIGHT
    if is_weak and trivial.any():
        yield (
            "on held-out rows, the columns predict the target little better than a constant does, "
            f"or no better; the constant has {share:.0%} of the weight in each prediction"
        )
