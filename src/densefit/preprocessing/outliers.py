"""Isolated extreme targets, such as a mistyped one, which would dominate a squared error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.arrays import Array

_TAIL_COUNT, _MIN_TAIL_COUNT = 20, 8  # the values from which a tail's weight is estimated
# An outlier is farther from the median than the next value by this factor, and by so many of the
# tail's mean logarithmic gaps that a heavy tail has such a gap in one table of a thousand.
_MIN_RATIO, _GAP_FACTOR = 4.0, 7.0
MAX_FLOAT = np.finfo(float).max


@dataclass(frozen=True)
class OutlierRule:
    """Each array has a row for the low end and the high end, and a column for each target."""

    fences: Array
    replacements: Array  # for a value beyond a fence: the most extreme ordinary value

    @classmethod
    def fit(cls, targets: Array) -> Self:
        ends = [[_find_fence(sign * column) for column in targets.T] for sign in (-1, 1)]
        fences, replacements = np.array(ends).transpose(2, 0, 1) * [[-1], [1]]
        return cls(fences, replacements)

    def find_outliers(self, targets: Array) -> Array:
        return np.asarray((targets < self.fences[0]) | (targets > self.fences[1]))

    def apply(self, targets: Array) -> Array:
        return np.where(self.find_outliers(targets), np.clip(targets, *self.replacements), targets)


@np.errstate(over="ignore")
def _find_fence(values: Array) -> tuple[float, float]:
    """Return the upper fence, and the largest value within it."""
    max_outlier_count, median = 3 + len(values) // 10_000, np.median(values)
    largest = np.sort(values[values > median])[::-1][: max_outlier_count + _TAIL_COUNT + 1]
    logs = np.log(largest - median)
    for count in reversed(range(min(max_outlier_count + 1, len(logs) - _MIN_TAIL_COUNT))):
        tail = logs[count : count + _TAIL_COUNT + 1]
        hill_estimate = tail[:-1].mean() - tail[-1]
        log_distance = tail[0] + max(np.log(_MIN_RATIO), _GAP_FACTOR * hill_estimate)
        if count == 0 or logs[count - 1] > log_distance:
            return min(median + np.exp(log_distance), MAX_FLOAT), largest[count]
    return MAX_FLOAT, values.max()
