"""A member that scores a forecast: none of the rows that it scores has a part in its training."""

from dataclasses import replace

import numpy as np

from densefit.data.folds import MemberSplit
from densefit.tabular.members import MemberJob
from densefit.tabular.presets import build_stopping_policy


def convert_to_backtest(job: MemberJob, member_split: MemberSplit) -> MemberJob:
    """`job` validates on the latest times. It will choose its epoch as a member does instead.

    That is on the earlier validation rows of `member_split`. An epoch that later rows chose would
    be the one that happens to extrapolate best.
    """
    is_selecting = np.isin(job.training_rows, np.concatenate(member_split.validation_halves))
    is_selecting &= not is_selecting.all()
    halves = job.training_rows[is_selecting], np.sort(np.concatenate(job.validation_halves))
    policy = build_stopping_policy(job.architecture, job.config, list(map(len, halves)))
    return replace(
        job,
        training_rows=job.training_rows[~is_selecting],
        validation_halves=halves,
        policy=policy._replace(max_no_improvement_count=np.inf),  # both halves would decide that
        is_backtest=True,
    )
