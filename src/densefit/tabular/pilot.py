"""A short trial fit, which shows whether a table rewards long training or is soon overfitted.

It cannot be stopped or resumed, so its work is limited to about a second.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densefit.backends.interface import Dataset
from densefit.tabular import presets
from densefit.tabular.members import MemberJob, MemberResult, train_member

_MAX_OPERATION_COUNT, _MIN_ROW_COUNT = 6e10, 500
_TOTAL_ROW_COUNT, _MAX_PILOT_COUNT = 6000, 4


def count_pilots(row_count: int) -> int:
    """One network's validation loss is too noisy on a small table."""
    return min(max(round(_TOTAL_ROW_COUNT / row_count), 1), _MAX_PILOT_COUNT)


def train_pilot(job: MemberJob, dataset: Dataset) -> tuple[MemberJob, MemberResult]:
    """It runs on the CPU, so that a fit is planned alike on every device."""
    cost = presets.count_row_operations(job.architecture, job.config)
    step = int(len(job.training_rows) // max(_MAX_OPERATION_COUNT / cost, _MIN_ROW_COUNT)) + 1
    training, (first, second) = job.training_rows[::step], job.validation_halves
    job = replace(
        job,
        training_rows=training,
        validation_halves=(first[::step], second[::step]),
        config=replace(job.config, batch_size=presets.choose_batch_size(len(training))),
        policy=job.policy._replace(max_no_improvement_count=np.inf),
    )
    result = train_member(replace(job, device="cpu"), dataset, lambda: False)
    assert result is not None
    return job, result


def compute_late_gain(pilots: Sequence[tuple[MemberJob, MemberResult]]) -> float:
    """Return the fraction by which the final validation loss is below the first half's lowest."""
    curve = np.mean([result.history.validation_loss for _, result in pilots], axis=0)
    lowest = curve[: len(curve) // 2 + 1].min()
    return float((lowest - curve[-1]) / (abs(lowest) or 1))
