"""`Schema`: a fitted model's columns, and how it reads them from any later table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_choice
from densefit.data.cell_formats import read_formatted
from densefit.data.column_data import (
    ColumnData,
    read_codes,
    read_column,
    read_plain_numbers,
)
from densefit.data.frames import RawColumn, to_list
from densefit.data.kinds import KINDS, describe_column
from densefit.data.levels import (
    LEVEL_MISSING_MARKERS,
    compute_level_key,
    find_storable_levels,
    index_level_keys,
    normalize_level,
)
from densefit.data.table_view import TableView
from densefit.data.text import get_numbers, is_free_text, pack_text
from densefit.reading.schema import Column, TrainingFile, format_position_name

# A table as a schema has read it: an array for each column, or a matrix with a row for each.
# A category has its index in `levels`, then one code for missing values and one for unseen levels.
type ColumnValues = list[Array] | Array

# If more training rows than this have a level too rare to keep, a new level is not unusual.
_MAX_UNUSUAL_FRACTION = 0.05


@dataclass(frozen=True)
class ColumnSchema:
    """A column's kind, and what training saw of it."""

    name: str
    kind: str = "number"
    has_missing: bool = False
    minimum: float = -np.inf
    maximum: float = np.inf
    levels: list[str] = field(default_factory=list)
    is_identifier: bool = False  # of the training rows; none of its values is kept
    # How to parse strings, and the missing-value codes. None for the defaults of its kind.
    format: Column | None = None
    spellings: dict[str, str] = field(default_factory=dict)  # the level of each other spelling
    expects_new_levels: bool = False  # as many training rows had levels too rare to keep
    is_text: bool = False  # a category whose values hold each text beside its code

    @classmethod
    def infer(cls, column: ColumnData) -> Self:
        name, kind, present = column.name, column.kind, column.present_values
        if column.is_identifier:
            return cls(name, kind, minimum=np.inf, maximum=-np.inf, is_identifier=True)
        has_missing = len(present) < len(column)
        if kind != "category":
            low, high = float(present.min(initial=np.inf)), float(present.max(initial=-np.inf))
            return cls(name, kind, has_missing, low, high, format=column.format)
        counts = np.bincount(present, minlength=len(column.levels))
        is_stored = find_storable_levels(counts)
        levels = list(compress(column.levels, is_stored))
        stored, rare_count = set(levels), counts[~is_stored].sum()
        return cls(
            name,
            kind,
            has_missing,
            levels=levels,
            format=column.format,
            spellings={old: new for old, new in column.spellings.items() if new and new in stored},
            expects_new_levels=bool(rare_count > max(2, _MAX_UNUSUAL_FRACTION * len(column))),
            is_text=is_free_text(column),
        )

    @property
    def public_kind(self) -> str:
        return "text" if self.is_text else self.kind

    @property
    def was_empty(self) -> bool:
        """It may then hold anything, since an empty column's type is only a reader's guess."""
        return self.kind != "category" and self.minimum > self.maximum

    @property
    def code_count(self) -> int:
        return len(self.levels) + 2

    @property
    def code_names(self) -> list[str]:
        return [*self.levels, "(missing)", "(other)"]

    @cached_property
    def missing_markers(self) -> tuple[str, ...]:
        """Those that apply beside the built-in ones."""
        return () if self.format is None else tuple(self.format.missing)

    @cached_property
    def cell_format(self) -> Column:
        return self.format or describe_column(self.name, self.kind)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        codes = {level: code for code, level in enumerate([*self.levels, None])}
        return {old: codes[new] for old, new in self.spellings.items()} | codes

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        markers = map(compute_level_key, (*LEVEL_MISSING_MARKERS, *self.missing_markers))
        return dict.fromkeys(markers, len(self.levels)) | index_level_keys(self.levels)

    def get_code(self, level: str | None) -> int:
        """A level that training did not spell so matches by its key, if that is unambiguous."""
        if (code := self._codes.get(level)) is not None:
            return code
        return self._codes_by_key.get(compute_level_key(str(level)), len(self.levels) + 1)

    def read(self, source: RawColumn) -> Array:
        if self.is_text:
            column = read_column(self.name, source, "category")
            return self._pack_text(column, [*map(self.get_code, (*column.levels, None))])
        if self.kind == "category":
            items = to_list(source)
            try:  # Most often, each cell is a level as training spelled it.
                return np.fromiter(map(self._codes.__getitem__, items), np.int32, len(items))
            except KeyError, TypeError:
                return read_codes(self.name, items, self.get_code)
        if self.was_empty:
            return np.where(read_column(self.name, source).is_missing, np.nan, 0)
        return read_formatted(self.cell_format, source)

    def recode(self, column: ColumnData) -> Array:
        """`read` for a column that has been read already, with levels of its own."""
        if self.kind != "category":
            return np.full(len(column), np.nan) if self.is_identifier else column.values
        if self.is_identifier:
            return np.ones(len(column), np.int32)
        codes = [self._codes.get(own, len(self.levels) + 1) for own in (*column.levels, None)]
        if self.is_text:
            return self._pack_text(column, codes)
        return np.array(codes, np.int32)[column.values]

    def _pack_text(self, column: ColumnData, codes: list[int]) -> Array:
        """`codes` are those of the column's levels, and of its missing value."""
        pairs, missing_code = zip(codes, (*column.levels, ""), strict=True), len(self.levels)
        texts = ["" if code == missing_code else normalize_level(own) for code, own in pairs]
        return np.asarray(pack_text(codes, texts).take(column.values))

    def is_outside(self, values: Array) -> Array:
        if self.is_identifier:
            return np.zeros(len(values), bool)
        if self.kind == "category":
            values = get_numbers(values)
            is_newly_missing = (values == len(self.levels)) & (not self.has_missing)
            is_unseen = (values > len(self.levels)) & (not self.expects_new_levels)
            return np.asarray(is_newly_missing | is_unseen)
        values = values.astype(np.float64, copy=False)
        is_newly_missing = np.isnan(values) & (not self.has_missing)
        return np.asarray(is_newly_missing | (values < self.minimum) | (values > self.maximum))


@dataclass(frozen=True)
class Schema:
    columns: list[ColumnSchema]
    has_names: bool  # whether columns match by name
    # Known only where training was told which column to predict:
    target_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()  # as that column spells them
    file: TrainingFile | None = None  # the units and formats of the training file, if any

    @classmethod
    def of_numbers(cls, width: int, names: Iterable[str] | None = None) -> Self:
        """Return the schema of a model that takes a matrix."""
        own_names = map(format_position_name, range(1, width + 1)) if names is None else names
        return cls(list(map(ColumnSchema, own_names)), names is not None)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def _identifier_names(self) -> set[str]:
        return {column.name for column in self.columns if column.is_identifier}

    @cached_property
    def _numeric_indices(self) -> list[int]:
        return [
            index
            for index, column in enumerate(self.columns)
            if column.kind in ("number", "boolean")
            and not (column.was_empty or column.missing_markers)
        ]

    def check(self, width: int | None = None) -> None:
        """Raise ValueError for a loaded schema that is inconsistent, or has another `width`."""
        count = len(self.columns)
        if not 0 < len(set(self.names)) == count == (width or count):
            raise ValueError(f"it must have {width or 'some'} columns with distinct names")
        for column in self.columns:
            check_choice("a column's kind", column.kind, KINDS)
            if column.is_text and column.kind != "category":
                raise ValueError(f"the text column {column.name!r} must be a category")
            if not set(column.spellings.values()) <= set(column.levels):
                raise ValueError(f"each spelling of {column.name!r} must be that of a level")
        if self.file is not None and len(self.file.features) != count:
            raise ValueError(f"its file must have {count} features; got {len(self.file.features)}")

    def select_columns(self, table: TableView, owner: str) -> Array | list[RawColumn]:
        """Match columns by name if both sides have names, and otherwise by position."""
        if self.has_names and table.has_names:
            return table.get_columns(self.names, self._identifier_names)
        self._check_positions(table, owner)
        return table.get_columns()

    def read(self, table: TableView, owner: str = "the model") -> ColumnValues:
        sources, indices = self.select_columns(table, owner), self._numeric_indices
        ready: dict[int, Array] = {}
        if isinstance(sources, np.ndarray):
            is_all_numeric = len(indices) == len(sources)
            numbers = read_plain_numbers(
                sources if is_all_numeric else sources.take(indices, axis=0)
            )
            if numbers is not None:
                if is_all_numeric:
                    return numbers
                ready = dict(zip(indices, numbers, strict=True))
        return [
            ready[index] if index in ready else column.read(sources[index])
            for index, column in enumerate(self.columns)
        ]

    def is_outside(self, values: ColumnValues) -> Array:
        """Return whether training never saw each cell's like, with shape (rows, columns)."""
        pairs = zip(self.columns, values, strict=True)
        return np.column_stack([column.is_outside(own) for column, own in pairs])

    def _check_positions(self, table: TableView, owner: str) -> None:
        count = len(self.columns)
        if len(table.keys) != count:
            raise ValueError(
                f"X has {len(table.keys)} features, but {owner} is expecting {count} features as "
                "input"
            )
        if not table.is_array:
            table.check_order(self.names if self.has_names else list(map(str, range(count))))


def iterate_blocks(values: ColumnValues, block_size: int) -> Iterator[tuple[slice, ColumnValues]]:
    for start in range(0, len(values[0]), block_size):
        rows = slice(start, start + block_size)
        is_matrix = isinstance(values, np.ndarray)
        yield rows, np.asarray(values)[:, rows] if is_matrix else [own[rows] for own in values]
