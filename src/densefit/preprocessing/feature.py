"""What every table feature implements.

One object holds a feature for all the columns that have it, and its fields are its record in a
model file. It defines its outputs once, as a graph, which is compiled for training and prediction,
and translated for an export.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.graphs.program import GraphProgram
from densefit.checks import check_number
from densefit.data.folds import FoldAssignment, MemberSplit
from densefit.data.schema import ColumnSchema, Schema
from densefit.data.text import get_numbers
from densefit.ops.formula import Term
from densefit.ops.graph import Gather, Input, Node, build_elementwise

type TrainingEncoder = Callable[[MemberSplit], Array]


class ValueCounts(NamedTuple):
    values: Array  # distinct and sorted, without the missing value
    counts: Array


class TrainingColumn:
    """A column's training values as its schema reads them, and statistics that features share."""

    def __init__(self, index: int, schema: ColumnSchema, values: Array) -> None:
        self.index, self.schema, self.values = index, schema, get_numbers(values)
        self.texts = values["text"] if schema.is_text else np.empty(0, object)

    @cached_property
    def distinct(self) -> ValueCounts:
        """Of a column that is not a category."""
        low, high = self.schema.minimum, self.schema.maximum
        if low < high and not np.isfinite(high - low):
            name = self.schema.name
            raise ValueError(f"column {name!r} must span less than 1e308; got {low} to {high}")
        return ValueCounts(*np.unique(self.values[~np.isnan(self.values)], return_counts=True))

    @cached_property
    def centre_and_scale(self) -> tuple[float, float]:
        """The median and interquartile range or, where that is negligible, standard deviation."""
        span, (distinct, counts) = self.schema.maximum - self.schema.minimum, self.distinct
        if len(distinct) == 2:
            return float(distinct[counts.argmax()]), span
        values = self.values[~np.isnan(self.values)]
        lower, median, upper = map(float, np.percentile(values, [25, 50, 75]))
        if upper - lower > span * 1e-30:
            # Few rows can understate the range so far that ordinary values would be clipped.
            return median, min((upper - lower) * max(1, 10 / len(values) ** 0.5), 1e308)
        return median, float(np.std((values - median) / span)) * span or span

    @cached_property
    def code_counts(self) -> Array:
        """Of a category."""
        return np.bincount(self.values)

    @property
    def level_count(self) -> int:
        """The number of codes that occur."""
        return int(np.count_nonzero(self.code_counts))


@dataclass
class FitContext:
    """The training rows, and the features that have been fitted so far."""

    columns: list[TrainingColumn]
    targets: Array  # int32 class indices, or standardized with a column for each target
    weights: Array  # with a mean of one
    folds: FoldAssignment
    random: np.random.Generator
    # In a warm start, by column index: how many levels were stored before.
    previous_level_counts: Sequence[int] = ()
    features: dict[type[Feature], Feature] = field(default_factory=dict)
    # The training rows' outputs of the features that are not inputs.
    outputs: dict[type[Feature], Any] = field(default_factory=dict)
    # For the features that read the targets: a member's inputs, in which no row's own counts.
    training_encoders: dict[type[Feature], TrainingEncoder] = field(default_factory=dict)

    def evaluate(self, feature: Feature) -> Array:
        """Return the outputs of a feature that reads only the table, with a column for each."""
        row = Input(len(self.columns), np.float64)
        program = GraphProgram(feature.build({None: row}), [row])
        return program.run(np.array([column.values for column in self.columns], np.float64))

    def convert_previous_codes(self, column_index: int, codes: Array) -> Array:
        """New levels come before the codes of missing values and unseen levels."""
        count = self.previous_level_counts[column_index]
        added_count = len(self.columns[column_index].schema.levels) - count
        return np.asarray(codes + added_count * (codes >= count))

    def extend_table(self, column_index: int, table: Array) -> Array:
        """From a row for each previous code, return one for each code. New levels were unseen."""
        added_count = self.columns[column_index].schema.code_count - len(table)
        return np.insert(table, [-2] * added_count, table[-1], axis=0)

    def get_categories(self) -> Iterator[TrainingColumn]:
        return (column for column in self.columns if column.schema.kind == "category")

    def get_numeric(self, min_distinct_count: int) -> list[TrainingColumn]:
        """Return the columns of every other kind that have this many distinct values."""
        numeric = (column for column in self.columns if column.schema.kind != "category")
        return [column for column in numeric if len(column.distinct.values) >= min_distinct_count]


@dataclass(frozen=True)
class Feature(ABC):
    # If set, `column_indices` refer to that feature's outputs in place of the table's columns.
    source_type: ClassVar[type[Feature] | None] = None
    reads_categories: ClassVar[bool] = False
    is_input: ClassVar[bool] = True  # or else only other features read it
    # How the networks take its outputs: through an embedding, or times a learned factor.
    is_embedded: ClassVar[bool] = False
    initial_factor: ClassVar[float] = 1.0

    column_indices: list[int]

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext) -> Self:
        """Return the feature for the columns that it suits, which may be none."""

    def refit(self, context: FitContext) -> Self:
        """Return it for a warm start on rows that replace the earlier ones.

        What the networks have learned must still apply, so only statistics of levels may change.
        """
        return self

    def add_levels(self, context: FitContext) -> Self:
        """Return it for a warm start on a few more rows, with the codes of the new schema."""
        return self

    @abstractmethod
    def build(self, nodes: dict[Any, Any]) -> Any:
        """Return its outputs' node. `nodes` has the later features', and the table's under None."""

    def check(self, schema: Schema) -> None:  # noqa: B027
        """Raise ValueError if the fields of a loaded feature are inconsistent."""

    def check_sources(self, features: dict[type[Feature], Any]) -> None:  # noqa: B027
        """Raise ValueError if a loaded feature does not suit the features that it reads."""

    @property
    def table_column_indices(self) -> list[int]:
        """The columns that it reads directly from the table."""
        return [] if self.source_type else self.column_indices

    def list_source_columns(self) -> list[tuple[int, ...]]:
        """For each output, the columns that identify it, in the terms of `column_indices`."""
        return [(index,) for index in self.source_indices.tolist()]

    @property
    def widths(self) -> Sequence[int]:
        """The number of outputs for each column."""
        return [1] * len(self.column_indices)

    @cached_property
    def source_indices(self) -> Array:
        """For each output, the column that it reads."""
        return np.repeat(self.column_indices, self.widths)


@dataclass(frozen=True)
class ElementwiseFeature(Feature):
    """Each output depends on one number."""

    # For monotonic constraints: 1 if no output falls as a number rises, and 0 if none changes.
    direction: ClassVar[float] = np.nan

    @abstractmethod
    def build_graph(self, x: Node) -> Node:
        """`x` has, for each output, the column that it reads."""

    def build(self, nodes: dict[Any, Any]) -> Node:
        return self.build_graph(Gather(nodes[self.source_type], self.source_indices))


def stack_constants(parts: Sequence[Array | Sequence[float]]) -> Array:
    """Return a float64 vector, with an entry for each output."""
    return np.concatenate(parts, dtype=np.float64)


def concatenate_tables(tables: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return one table, and each part's first and last index in it."""
    lengths = np.array([len(table) for table in tables])
    ends = lengths.cumsum()
    return np.concatenate(tables), ends - lengths, ends - 1


def build_float64(function: Callable[..., Term], *operands: Node | Array) -> Node:
    return build_elementwise(function, *operands, dtype=np.float64)


def check_floats(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite floats with shape {shape}; "
            f"got {array.dtype} with shape {array.shape}"
        )


def check_vectors(name: str, *arrays: Array) -> None:
    """They must be finite, not empty, and of one length."""
    for array in arrays:
        check_floats(name, array, (max(1, arrays[0].size),))


def check_scaling(centres: Sequence[float], scales: Sequence[float]) -> None:
    for centre, scale in zip(centres, scales, strict=True):
        check_number("a column's centre", centre, -np.inf, ends="()")
        check_number("a column's scale", scale, ends="(]")
