"""Encoders: from a table's columns to a network's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_number
from densefit.data.arrays import as_floats
from densefit.data.folds import MemberSplit
from densefit.data.schema import ColumnValues, Schema, iterate_blocks
from densefit.limits import get_thread_limit
from densefit.ops.graph import Concat, Input, Node
from densefit.preprocessing.category_pairs import CategoryPairs
from densefit.preprocessing.cyclical import CyclicalFeatures
from densefit.preprocessing.encoder_program import EncoderProgram
from densefit.preprocessing.feature import Feature, FitContext, TrainingEncoder
from densefit.preprocessing.fourier import FourierFeatures
from densefit.preprocessing.linear_score import LinearScore
from densefit.preprocessing.missing_indicator import MissingIndicator
from densefit.preprocessing.ngram_counts import NgramCounts
from densefit.preprocessing.one_hot import OneHot
from densefit.preprocessing.rank import Rank
from densefit.preprocessing.scaled_value import ScaledValue
from densefit.preprocessing.target_encoding import PairEncoding, TargetEncoding
from densefit.preprocessing.text_components import TextComponents
from densefit.preprocessing.zero import Zero

# In the order of the networks' inputs, which start with the features that read the targets and
# end with the embedded ones. They are fitted and computed in reverse, so a feature may read a
# later one.
FEATURE_TYPES: tuple[type[Feature], ...] = (
    Zero,
    LinearScore,
    PairEncoding,
    TargetEncoding,
    TextComponents,
    CategoryPairs,
    NgramCounts,
    OneHot,
    MissingIndicator,
    ScaledValue,
    CyclicalFeatures,
    FourierFeatures,
    Rank,
)

_BLOCK_VALUE_COUNT = 1 << 19  # encoded by one thread at a time


class Encoder(ABC):
    # Whether it takes missing and arbitrarily large values, and gives inputs of about size 1.
    is_robust: ClassVar[bool]

    @abstractmethod
    def transform(self, values: ColumnValues, n_jobs: int | None = 1) -> Array:
        """Return the inputs, with shape (rows, width)."""


@dataclass(frozen=True)
class PassthroughEncoder(Encoder):
    """For a model that takes its columns as they are."""

    is_robust = False

    dtype: np.dtype[Any]

    def transform(self, values: ColumnValues, n_jobs: int | None = 1) -> Array:
        return as_floats("X", np.transpose(values), self.dtype)


@dataclass(frozen=True)
class FeatureEncoder(Encoder):
    """The float32 inputs are the features' outputs side by side."""

    is_robust = True

    features: list[Feature]

    @classmethod
    def fit(cls, context: FitContext) -> tuple[Self, TrainingEncoder]:
        """Also return the function that gives a member its own values of the first inputs."""
        return cls([]).refit(context)

    def refit(self, context: FitContext) -> tuple[Self, TrainingEncoder]:
        """`fit`, with `Feature.refit` of the features that it has."""
        previous = {type(feature): feature for feature in self.features}
        for feature_type in reversed(FEATURE_TYPES):
            own = previous.get(feature_type)
            context.features[feature_type] = (
                own.refit(context) if own else feature_type.fit(context)
            )
        return self._collect_features(context)

    def add_levels(self, context: FitContext) -> tuple[Self, TrainingEncoder]:
        """`fit`, with only `Feature.add_levels` of the features that it has."""
        previous = {OneHot: OneHot([], [])} | {type(own): own for own in self.features}
        for feature_type in filter(previous.__contains__, reversed(FEATURE_TYPES)):
            context.features[feature_type] = previous[feature_type].add_levels(context)
        return self._collect_features(context)

    @classmethod
    def _collect_features(cls, context: FitContext) -> tuple[Self, TrainingEncoder]:
        encoder = cls([own for own in reversed(context.features.values()) if own.column_indices])
        parts = list(reversed(context.training_encoders.values()))
        return encoder, partial(_encode_out_of_fold, parts, len(context.targets))

    @cached_property
    def input_features(self) -> list[Feature]:
        return [feature for feature in self.features if feature.is_input]

    @cached_property
    def width(self) -> int:
        return sum(len(feature.source_indices) for feature in self.input_features)

    @property
    def embedded_width(self) -> int:
        return sum(len(own.source_indices) for own in self.features if own.is_embedded)

    @property
    def used_column_indices(self) -> set[int]:
        readers = (feature for feature in self.features if type(feature) is not Zero)
        return {index for feature in readers for index in feature.table_column_indices}

    def list_input_sources(self) -> list[tuple[type[Feature], tuple[int, ...]]]:
        """Return each input's feature, and the table's columns that identify it."""
        sources: dict[type[Feature], list[tuple[int, ...]]] = {}
        for feature in reversed(self.features):
            own = feature.list_source_columns()
            if feature.source_type is not None:
                own = [sources[feature.source_type][index] for (index,) in own]
            sources[type(feature)] = own
        return [
            (type(own), columns) for own in self.input_features for columns in sources[type(own)]
        ]

    def get_column_indices(self, feature_type: type[Feature]) -> list[int]:
        return next((own.column_indices for own in self.features if type(own) is feature_type), [])

    def transform(self, values: ColumnValues, n_jobs: int | None = 1) -> Array:
        inputs, run = np.empty((len(values[0]), self.width), np.float32), self._program.run
        block_size = max(32, _BLOCK_VALUE_COUNT // self.width)
        if len(inputs) <= block_size:
            run(values, inputs)
            return inputs
        with ThreadPoolExecutor(get_thread_limit(n_jobs), "densefit-encoder") as threads:
            blocks = iterate_blocks(values, block_size)
            list(threads.map(lambda block: run(block[1], inputs[block[0]]), blocks))
        return inputs

    def build_graph(self, values: Node) -> Node:
        """`values` has each column as the schema reads it."""
        nodes: dict[type[Feature] | None, Any] = {None: values}
        for feature in reversed(self.features):
            nodes[type(feature)] = feature.build(nodes)
        return Concat(np.float32, *(nodes[type(feature)] for feature in self.input_features))

    def check(self, schema: Schema) -> None:
        """Raise ValueError if a loaded encoder is inconsistent, or does not suit the schema."""
        widths: dict[type[Feature] | None, int] = {None: len(schema.columns)}
        checked: dict[type[Feature], Feature] = {}
        for feature in reversed(self.features):
            name, indices = type(feature).__name__, feature.column_indices
            values = (getattr(feature, field.name) for field in fields(feature))
            lengths = {len(own) for own in values if isinstance(own, list)}
            if type(feature) in widths or not indices or len(lengths) > 1:
                raise ValueError(f"{name} must occur once, with an entry for each of its columns")
            for index in indices:
                check_number(f"a column of {name}", index, 0, widths.get(feature.source_type, 0))
            if not feature.source_type and type(feature) is not Zero:
                for column in map(schema.columns.__getitem__, indices):
                    if feature.reads_categories != (column.kind == "category"):
                        raise ValueError(f"a {column.kind} column has no {name} feature")
            feature.check(schema)
            feature.check_sources(checked)
            widths[type(feature)], checked[type(feature)] = len(feature.source_indices), feature

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.features,)  # without the machine code

    @cached_property
    def _program(self) -> EncoderProgram:
        row = Input(max(self.used_column_indices, default=0) + 1, np.float64)
        return EncoderProgram(row, self.build_graph(row))


def _encode_out_of_fold(
    encoders: Sequence[TrainingEncoder], row_count: int, split: MemberSplit
) -> Array:
    return np.hstack([np.empty((row_count, 0), np.float32), *(own(split) for own in encoders)])
