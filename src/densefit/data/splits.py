"""Which rows of a table are held out: the latest, whole groups, or some of each class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, Self

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.data.duplicates import hash_rows
from densefit.data.entities import find_entity_column
from densefit.data.folds import (
    TRAINING,
    UNUSED,
    VALIDATION,
    CustomFolds,
    EntityFolds,
    FoldAssignment,
    find_rare_class_units,
)
from densefit.data.identifiers import is_entity_identifier
from densefit.data.parsed_table import ParsedTable
from densefit.formatting import format_value
from densefit.ops.shuffle import GOLDEN_RATIO
from densefit.reading.schema import QUERY_ID, split_name_words

# By "entities", rows are held out both by groups and at random. "custom" folds are the user's.
type SplitKind = Literal["random", "groups", "time", "entities", "custom"]

TEST_STRIDE = 5  # one row in this many is a test row
# One key for the test rows, one for validation, and one for training.
_MIN_KEY_COUNT, _MIN_INFERRED_KEY_COUNT = 3, 10
_MIN_ROWS_PER_RESTART, _MIN_STEPS_PER_RESTART = 20, 4
_MAX_CUSTOM_FOLD_COUNT, _NEW_ENTITY_COUNT = 32, 100
_DATE_WORDS = {"date", "datetime", "timestamp", "time", "day", "week", "month", "year"}


@dataclass(frozen=True)
class Splitter:
    kind: SplitKind
    keys: Array  # each row's group or time, as a rank; zeros in a random split
    column: str | None = None
    reason: str = ""  # if it was inferred
    roles: Array | None = None  # in "custom" folds, with shape (rows, folds)
    has_external_rows: bool = False  # whether the validation rows must not shape the model
    split_count: int | None = None  # as in `FoldAssignment`
    is_pending: bool = False  # until `resolve` has inferred the split from the rows

    @classmethod
    def create_random(cls, row_count: int) -> Self:
        return cls("random", np.zeros(row_count, int))

    @classmethod
    def create_external(cls, training_count: int, row_count: int) -> Splitter:
        """All the members train on the first rows, and validate on the others."""
        fold = np.arange(training_count), np.arange(training_count, row_count)
        return replace(cls.create_random(row_count).with_folds([fold]), has_external_rows=True)

    @classmethod
    def from_arguments(cls, table: ParsedTable, groups: Any, time: Any, infers: bool) -> Splitter:
        """`groups` and `time` are those of a tabular estimator's `fit`."""
        if isinstance(groups, Splitter):
            return groups if len(groups.keys) else groups._apply_rule(table)
        if groups is not None and time is not None:
            raise ValueError("rows are held out by groups or by time; got both")
        name = next((own for own in (groups, time) if isinstance(own, str)), None)
        if groups is not None:
            return cls("groups", _rank_values(table.read_argument("groups", groups)), name)
        if time is None:
            return replace(cls.create_random(table.row_count), is_pending=infers)
        column = table.read_argument("time", time)
        if column.kind == "category":
            raise ValueError(
                f"time must hold dates or numbers; got text such as {column.levels[0]!r}"
            )
        if (is_missing := column.is_missing).any():
            raise ValueError(
                f"time must have no missing value; got one in row {is_missing.argmax()}"
            )
        return cls("time", _rank_values(column), name)

    @classmethod
    def from_column(cls, kind: SplitKind, column: ColumnData, reason: str = "") -> Self:
        keys = _rank_times(column) if kind == "time" else _rank_keys(column, "groups")
        return cls(kind, keys, column.name, reason)

    @classmethod
    def infer(cls, columns: Sequence[ColumnData], targets: Array) -> Self:
        """By a date column in order, or else by the entities of a column, or else at random."""
        for column in columns:
            is_query = column.name == QUERY_ID and not column.is_identifier
            if is_query and column.count_distinct() >= _MIN_KEY_COUNT:
                return cls.from_column("groups", column, "as it is a query ID")
        for column in filter(_is_date_in_order, columns):
            if column.count_distinct() >= _MIN_INFERRED_KEY_COUNT:
                return cls.from_column("time", column, "as it is a date in order")
        if (entity := find_entity_column(columns, targets)) is None:
            return cls.create_random(len(targets))
        is_named = is_entity_identifier(entity)
        reason = "as it is an ID that repeats" if is_named else "as the rows of each are alike"
        return cls.from_column("entities", entity, reason)

    def get_rule(self) -> Splitter:
        """Return it without rows, for `from_arguments` to apply to another table."""
        return self.take(np.empty(0, int))

    def _apply_rule(self, table: ParsedTable) -> Splitter:
        if self.column is None:
            return self.create_random(table.row_count)
        return self.from_column(self.kind, table.read_argument("groups", self.column), self.reason)

    def resolve(self, columns: Sequence[ColumnData], targets: Array) -> Splitter:
        """Return it inferred if it is pending, and with dense ranks if rows have been dropped."""
        if self.is_pending:
            return self.infer(columns, targets)
        return replace(self, keys=np.unique_inverse(self.keys).inverse_indices)

    def with_folds(self, folds: Iterable[tuple[Array, Array]]) -> Splitter:
        """`folds` has the training and validation rows of each, as a scikit-learn splitter does."""
        columns = []
        for training, validation in islice(folds, _MAX_CUSTOM_FOLD_COUNT):
            columns.append(roles := np.full(len(self.keys), UNUSED, np.int8))
            roles[training] = TRAINING
            if shared_count := np.count_nonzero(roles[validation]):
                raise ValueError(f"cv must not both train and test on a row; got {shared_count:,}")
            roles[validation] = VALIDATION
        if not columns:
            raise ValueError("cv must give at least 1 fold; got 0")
        keys = self.keys * (self.kind == "groups")
        return Splitter("custom", keys, roles=np.column_stack(columns))

    @property
    def unit_name(self) -> str:
        return "group" if self.kind == "entities" else self.kind.removesuffix("s")

    @property
    def description(self) -> str:
        text = f"by {self.unit_name}, on {self.column}" if self.column else "random"
        return f"{text}, {self.reason} (see `random_split`)" if self.reason else text

    @property
    def test_description(self) -> str:
        return {
            "random": "held out at random",
            "time": f"the latest by {self.column}, held out",
            "group": f"whole groups of {self.column}, held out",
        }[self.unit_name]

    @property
    def key_columns(self) -> list[Array]:
        """The copies of a row are equal in these too."""
        return [self.keys, *(() if self.roles is None else self.roles.T)]

    @property
    def is_fitted_row(self) -> Array:
        """The rows whose targets the final model may learn from."""
        if self.roles is None or not self.has_external_rows:
            return np.ones(len(self.keys), bool)
        return np.asarray(self.roles[:, 0] == TRAINING)

    @cached_property
    def is_new_entity(self) -> Array:
        """In a split by entities, the rows of those that are only held out whole.

        They are no more than a score needs, since they train without their own statistics.
        """
        order = hash_rows([np.arange(self.keys.max() + 1.0)]).argsort()
        count = max(min((len(order) + 1) // 2, _NEW_ENTITY_COUNT), len(order) // 10)
        return np.isin(self.keys, order[:count])

    def take(self, row_indices: Array) -> Splitter:
        roles = None if self.roles is None else self.roles[row_indices]
        return replace(self, keys=self.keys[row_indices], roles=roles)

    def choose_test_rows(self, strata: Array, copy_groups: Array, seed: int) -> Array:
        """Return a mask of about a fifth of the rows. The keys must be dense ranks."""
        random = np.random.default_rng(seed)
        if self.kind == "random":
            return _choose_stratified(strata, copy_groups, random)
        if self.kind == "time":
            return _choose_highest_keys(self.keys)
        return _choose_highest_keys(random.permutation(self.keys.max() + 1)[self.keys])

    def assign_folds(self, strata: Array, random: np.random.Generator) -> FoldAssignment:
        if self.kind == "time":
            folds = FoldAssignment.from_times(self.keys, strata, random)
        elif self.kind == "groups" or (self.kind == "custom" and self.keys.any()):
            folds = FoldAssignment.from_groups(self.keys, random)
        elif self.kind == "entities" and self.keys.max() >= _MIN_KEY_COUNT:
            folds = EntityFolds.from_entities(self.keys, self.is_new_entity, strata, random)
        else:
            folds = FoldAssignment.from_strata(strata, random)
        if self.roles is not None:
            return CustomFolds(folds.units, roles=_check_roles(self.roles))
        if folds.scored_unit_count < 2:
            unit = "sample" if self.kind == "random" else self.unit_name
            raise ValueError(f"at least 2 {unit}s are needed, to hold one out; got 1 {unit}")
        return replace(folds.keep_rare_classes(strata), split_count=self.split_count)


def _check_roles(roles: Array) -> Array:
    for role, name in ((TRAINING, "training"), (VALIDATION, "validation")):
        if not (roles == role).any(axis=0).all():
            raise ValueError(f"each fold must have a {name} row whose weight is positive; got none")
    return roles


@dataclass(frozen=True)
class RowSample:
    """A fraction of streamed rows, spread evenly however they are sorted or partitioned."""

    fraction: float
    seed: int = 0
    added_rows: Array | None = None  # indices that it contains too

    def contains(self, row_indices: Array) -> Array:
        hashes = (row_indices.astype(np.uint64) + np.uint64(self.seed)) * GOLDEN_RATIO
        is_added = self.added_rows is not None and np.isin(row_indices, self.added_rows)
        return np.asarray((hashes < self.fraction * 2.0**64) | is_added)

    def get_mask(self, first_row: int, row_count: int) -> Array:
        return self.contains(np.arange(first_row, first_row + row_count))


def _choose_highest_keys(keys: Array) -> Array:
    """At least one key, and never the lowest two."""
    rows_before = np.bincount(keys).cumsum()[:-1]
    first_key = 1 + abs(rows_before - len(keys) * (1 - 1 / TEST_STRIDE)).argmin()
    return np.asarray(keys >= max(first_key, _MIN_KEY_COUNT - 1))


def _choose_stratified(strata: Array, groups: Array, random: np.random.Generator) -> Array:
    """Every fifth group of each stratum, in a random order, but none of a rare class."""
    _, first_rows, units = np.unique(groups, return_index=True, return_inverse=True)
    strata = strata[first_rows]
    order = np.lexsort((random.random(len(first_rows)), strata))
    is_kept = find_rare_class_units(np.arange(len(strata)), strata)
    order = order[(~is_kept & (np.bincount(strata)[strata] > 1))[order]]
    return np.isin(units, order[TEST_STRIDE // 2 :: TEST_STRIDE])


def _is_date_in_order(column: ColumnData) -> bool:
    """Unix times and years are dates by their name alone."""
    is_named = column.kind == "number" and not _DATE_WORDS.isdisjoint(split_name_words(column.name))
    return (is_named or column.kind == "date") and _is_in_order(column)


def _is_in_order(column: ColumnData) -> bool:
    """Rising or falling. Dates may restart now and then, as they do for each shop in turn."""
    values = column.present_values
    steps = np.diff(values)
    reversal_count, step_count = sorted(int(own.sum()) for own in (steps < 0, steps > 0))
    allowed_count = min(len(steps) // _MIN_ROWS_PER_RESTART, step_count // _MIN_STEPS_PER_RESTART)
    allowed_count = allowed_count if column.kind == "date" else 0
    return bool(reversal_count <= allowed_count) and len(values) > len(column) / 2


def _rank_times(column: ColumnData) -> Array:
    name, is_missing = format_value(column.name), column.is_missing
    if column.kind == "category":
        example = format_value(column.levels[column.present_values[0]])
        raise ValueError(f"`time` needs dates or numbers; column {name} has text such as {example}")
    if is_missing.any() and not _is_in_order(column):
        raise ValueError(
            f"`time` needs a value in every row; column {name} lacks {is_missing.sum():,}"
        )
    # In a table that is in order, a row without a time takes that of the row before it.
    sources = np.where(is_missing, is_missing.argmin(), np.arange(len(column)))
    return _rank_keys(column.take(np.maximum.accumulate(sources)), "time")


def _rank_keys(column: ColumnData, parameter: str) -> Array:
    ranks = _rank_values(column)
    if (count := ranks.max() + 1) < _MIN_KEY_COUNT:
        raise ValueError(
            f"`{parameter}` needs at least {_MIN_KEY_COUNT} different values; "
            f"column {format_value(column.name)} has {count}"
        )
    return ranks


def _rank_values(column: ColumnData) -> Array:
    """Return dense ranks from 0. Missing values share the lowest."""
    return np.unique_inverse(np.where(column.is_missing, -np.inf, column.values)).inverse_indices
