"""Which rows each member of an ensemble trains on, and which it validates on.

Rows are assigned in units, which are never divided: single rows, groups or intervals of time.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from densefit.arrays import Array

FOLD_COUNT = 10
UNUSED, TRAINING, VALIDATION = range(3)  # a row's role in a given fold
_INTERVAL_COUNT, _MIN_TIME_COUNT = 100, 50
_NEW_ENTITY_FRACTION = 0.05  # of the rows, which a member holds out as whole entities
_RARE_CLASS_SIZES = 3, 1  # the second applies if most rows are in classes of the first


@dataclass(frozen=True)
class FoldAssignment:
    units: Array  # each row's unit, from 0, in a random order
    times: Array | None = None  # each row's index among the distinct times, in a fit by time
    is_kept: Array | None = None  # the rows that every member trains on
    split_count: int | None = None  # if the members must share so few different splits
    fold_count: int = FOLD_COUNT  # a member validates on one unit in this many

    @classmethod
    def from_strata(cls, strata: Array, random: np.random.Generator) -> Self:
        """Any run of consecutive units has its share of each stratum."""
        counts = np.bincount(strata)
        starts = (counts.cumsum() - counts)[strata]
        within_stratum = _compute_ranks(strata + random.random(len(strata))) - starts
        return cls(_compute_ranks((within_stratum + random.random(len(strata))) / counts[strata]))

    @classmethod
    def from_groups(cls, groups: Array, random: np.random.Generator) -> Self:
        distinct, indices = np.unique(groups, return_inverse=True)
        return cls(random.permutation(len(distinct))[indices])

    @classmethod
    def from_times(cls, times: Array, strata: Array, random: np.random.Generator) -> Self:
        """The units are short intervals or, where a member cannot spare a whole time, rows."""
        distinct, indices = np.unique(times, return_inverse=True)
        if len(distinct) < _MIN_TIME_COUNT:
            return replace(cls.from_strata(strata, random), times=indices)
        intervals = indices * _INTERVAL_COUNT // len(distinct)
        return replace(cls.from_groups(intervals, random), times=indices)

    def keep_rare_classes(self, strata: Array) -> Self:
        """Return it with every member training on the units of the rarest classes."""
        is_kept = find_rare_class_units(self.units, strata)
        return replace(self, is_kept=is_kept) if is_kept.any() else self

    @property
    def scored_unit_count(self) -> int:
        return int((self.units if self.times is None else self.times).max()) + 1

    def get_member_split(self, member_index: int, member_count: int) -> MemberSplit:
        """Each member validates on another tenth."""
        if self.split_count is not None:
            member_index, member_count = member_index % self.split_count, self.split_count
        units = self.units
        if self.is_kept is not None:
            candidates = np.unique(units[~self.is_kept])
            units = np.where(self.is_kept, -1, candidates.searchsorted(units))
        count = int(units.max()) + 1
        size = _get_fold_size(count, self.fold_count)
        first = member_index * count // max(member_count, min(count, self.fold_count))
        rotated = np.where(units < 0, 0, (units - first - size) % count)
        return MemberSplit(rotated, count - size, self.times)

    def assign_shared_folds(self, fold_count: int) -> tuple[Array, Array]:
        """For a feature that all the members share, return each row's fold, and what it may see.

        That is a mask with shape (rows, folds + 1): of the other folds or, in a fit by time, the
        earlier ones. Its last column is for the final model.
        """
        order = self.units if self.times is None else self.times
        folds = order * fold_count // (order.max() + 1)
        is_visible = np.not_equal if self.times is None else np.less
        return folds, is_visible(folds[:, None], np.arange(fold_count + 1))

    def get_backtest_split(self) -> MemberSplit:
        """Validate on the latest tenth of the times."""
        assert self.times is not None
        count = self.scored_unit_count
        return MemberSplit(self.times, count - _get_fold_size(count), self.times)


@dataclass(frozen=True)
class EntityFolds(FoldAssignment):
    """Some entities are held out whole, as new ones. Of the others, single rows are.

    The inner folds follow, so a member learns both with and without an entity's own statistics.
    """

    is_whole: Array = field(kw_only=True)  # the rows whose unit is their entity

    @classmethod
    def from_entities(
        cls, entities: Array, is_whole: Array, strata: Array, random: np.random.Generator
    ) -> Self:
        units = FoldAssignment.from_strata(strata, random).units
        whole_units = FoldAssignment.from_groups(entities[is_whole], random).units
        # Spread over the same range, and taken from the units that these rows had.
        own_units = np.sort(units[is_whole])
        units[is_whole] = own_units[whole_units * len(own_units) // (whole_units.max() + 1)]
        return cls(units, is_whole=is_whole)

    def get_member_split(self, member_index: int, member_count: int) -> MemberSplit:
        units, count = self.units, len(self.units)
        whole_fold_count = max(2, round(self.is_whole.mean() / _NEW_ENTITY_FRACTION))
        for is_other, fold_count in (
            (self.is_whole, FOLD_COUNT),
            (~self.is_whole, whole_fold_count),
        ):
            is_kept = is_other if self.is_kept is None else is_other | self.is_kept
            if not is_kept.all():
                own = FoldAssignment(self.units, None, is_kept, self.split_count, fold_count)
                split = own.get_member_split(member_index, member_count)
                units = np.where(split.is_validation & ~is_kept, count + split.units, units)
        return MemberSplit(units, count, None)


@dataclass(frozen=True)
class CustomFolds(FoldAssignment):
    """The members take the given folds in turn, from the last, which trains on most if any does."""

    roles: Array = field(kw_only=True)  # with shape (rows, folds)

    def get_member_split(self, member_index: int, member_count: int) -> MemberSplit:
        roles, count = self.roles[:, ~(member_index % self.roles.shape[1])], len(self.units)
        units = np.choose(roles, [-1, self.units, count + self.units])
        return MemberSplit(units, count, None)

    def assign_shared_folds(self, fold_count: int) -> tuple[Array, Array]:
        """A row sees the training rows of its fold. Those in no fold see one another's folds."""
        is_validation, given_count = self.roles == VALIDATION, self.roles.shape[1]
        folds, is_visible = is_validation.argmax(axis=1), self.roles == TRAINING
        if not (is_spare := ~is_validation.any(axis=1)).any():
            return folds, np.column_stack([is_visible, np.ones(len(folds), bool)])
        spare_folds, is_spare_visible = super().assign_shared_folds(fold_count)
        is_spare_visible[:, :-1] &= is_spare[:, None]
        folds = np.where(is_spare, given_count + spare_folds, folds)
        return folds, np.hstack([is_visible, is_spare_visible])


@dataclass(frozen=True)
class MemberSplit:
    units: Array  # numbered so that the validation units come last; -1 for an unused row
    first_validation_unit: int
    times: Array | None

    @property
    def is_validation(self) -> Array:
        return self.units >= self.first_validation_unit

    @property
    def is_training(self) -> Array:
        return np.asarray((self.units >= 0) & ~self.is_validation)

    @property
    def training_rows(self) -> Array:
        return np.flatnonzero(self.is_training)

    @property
    def validation_halves(self) -> tuple[Array, Array]:
        """The validation rows in two parts, which share no unit unless there is only one."""
        rows = np.flatnonzero(self.is_validation)
        units = self.units[rows]
        is_odd = (units if np.ptp(units % 2) else np.unique_inverse(units).inverse_indices) % 2 == 1
        is_odd = is_odd if is_odd.any() else np.arange(len(rows)) % 2 == 1
        return rows[~is_odd], rows[is_odd]

    @cached_property
    def inner_folds(self) -> Array:
        """Each training row's fold, in time order if there is one; FOLD_COUNT for the others."""
        order = self.units if self.times is None else self.times
        is_training = self.is_training
        folds = order * FOLD_COUNT // (order[is_training].max() + 1)
        return np.asarray(np.where(is_training, folds, FOLD_COUNT), np.int8)

    def sum_other_folds(self, sums: Array) -> Array:
        """From a row of sums for each inner fold, total the folds that each one may see."""
        # Not the total less the fold's own, in whose rounding error its own would leak.
        totals = np.zeros(sums.shape)
        for fold in range(FOLD_COUNT):
            totals[fold + 1] = totals[fold] + sums[fold]
        if self.times is None:
            later = np.zeros(sums.shape[1:])
            for fold in reversed(range(1, FOLD_COUNT)):
                later += sums[fold]
                totals[fold - 1] += later
        return totals


def find_rare_class_units(units: Array, strata: Array) -> Array:
    """Return a mask of the rows in units that have a class which is too rare to spare a row."""
    class_sizes = np.bincount(strata)[strata]
    for max_size in _RARE_CLASS_SIZES:
        is_kept = np.isin(units, units[class_sizes <= max_size])
        if is_kept.mean() <= 0.5 and np.ptp(units[~is_kept]):
            return is_kept
    return np.zeros(len(units), bool)


def _get_fold_size(unit_count: int, fold_count: int = FOLD_COUNT) -> int:
    return max(1, round(unit_count / fold_count))


def _compute_ranks(keys: Array) -> Array:
    ranks = np.empty(len(keys), np.int64)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return ranks
