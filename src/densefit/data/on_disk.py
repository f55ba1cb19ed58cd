"""`OnDisk`: files or a memory-mapped array, to be read a partition at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from densefit.checks import check_count
from densefit.data.chunks import CHUNK_BYTES
from densefit.data.partitions import Partition
from densefit.data.schema import ColumnSchema, Schema
from densefit.files import PathLike
from densefit.reading.directories import list_table_files
from densefit.reading.schema import Column, ReadOptions, TrainingFile, find_column

if TYPE_CHECKING:
    import polars as pl

    from densefit.reading.table import Table

_TYPE_INFERENCE_CELL_COUNT = 2_000_000


@dataclass(frozen=True, eq=False)
class OnDisk:
    """Data for `fit` and `predict` that need not fit in memory.

    Args:
        source: A table file, a directory of them, or an array such as a `numpy.memmap`. With
            files, `y` and `sample_weight` are the names of columns.
        options: How to read the files.
        chunk_bytes: The size of the chunks that the rows are shuffled into. Memory holds a few.
        spill_folder: The directory that holds them during a fit. By default, the temporary one.
    """

    source: Any
    options: ReadOptions = field(default_factory=ReadOptions)
    _: KW_ONLY
    chunk_bytes: int = CHUNK_BYTES
    spill_folder: PathLike | None = None

    def __post_init__(self) -> None:
        check_count("chunk_bytes", self.chunk_bytes)
        if not self.has_files and len(getattr(self.source, "shape", ())) != 2:
            raise TypeError(
                "OnDisk needs a path, or an array with shape (rows, columns); got "
                f"{type(self.source).__name__} {getattr(self.source, 'shape', '')}"
            )

    @property
    def has_files(self) -> bool:
        """Whether `source` is a path. :meta private:"""
        return isinstance(self.source, str | os.PathLike)

    def describe_file(self, y: Any, weights: Any) -> TrainingFile | None:
        """Return the file's column types and units, for a model to save. None for an array.

        Args:
            y: The name of the target column, or a list of names.
            weights: The name of the column of sample weights, or None.

        :meta private:
        """
        if not self.has_files:
            return None
        target_names, weight_names = self._find_roles(y, weights)
        by_name = {column.name: column for column in self._columns}
        features = tuple(c for c in self._columns if c.name not in (*target_names, *weight_names))
        targets = tuple(by_name[name] for name in target_names)
        return TrainingFile(features, targets, self._head.names)

    def iterate_partitions(self, y: Any, weights: Any) -> Iterator[Partition]:
        """Yield the inputs, targets and weights of consecutive blocks of rows.

        Args:
            y: The `y` of `fit`.
            weights: The `sample_weight` of `fit`.

        :meta private:
        """
        return (self._read_file_partitions if self.has_files else self._slice_arrays)(y, weights)

    def iterate_inputs(self, schema: Schema) -> Iterator[Any]:
        """Yield the inputs of consecutive blocks of rows, for prediction.

        Args:
            schema: A fitted model's `schema_`, whose types and units the files must have.

        :meta private:
        """
        if not self.has_files:
            return (self.source[rows] for rows in self._iterate_slices())
        return self._read_frames(schema.file or self._match_schema(schema), schema.columns)

    @cached_property
    def _paths(self) -> list[Path]:
        return list_table_files(Path(self.source))

    @cached_property
    def _head(self) -> Table:
        """The first file's first rows, which decide the columns' types."""
        from densefit.reading.formats import open_source
        from densefit.reading.table import read_source

        with open_source(str(self._paths[0]), self.options, ()) as source:
            row_count = _TYPE_INFERENCE_CELL_COUNT // len(source.names) + 200
            return read_source(source, self.options, max_rows=row_count)

    @cached_property
    def _columns(self) -> list[Column]:
        """One that starts empty is not left out: it holds numbers, unless it is `categorical`."""
        head = self._head
        categorical = {find_column(head.names, name) for name in self.options.categorical}
        by_name = {column.name: column for column in head.columns}
        for name in head.empty_names:
            by_name[name] = Column(name, "category" if name in categorical else "number")
        return [by_name[name] for name in head.names if name in by_name]

    def _match_schema(self, schema: Schema) -> TrainingFile:
        """For a model that was fitted to no file: its named columns, or else all the file's."""
        by_name, features = {column.name: column for column in self._columns}, []
        for index, name in enumerate(schema.names if schema.has_names else by_name):
            column = replace(by_name[find_column(list(by_name), name)], name=name)
            known = schema.columns[index] if index < len(schema.columns) else None
            if known is not None and known.format is not None:
                column = replace(known.format, name=name)
            elif known is not None and known.kind == "category":
                column = replace(column, kind="category")
            elif column.unit == "%":  # which the model may have learned as 20 or as 0.2
                column = replace(column, unit="", largest=None)
            features.append(column)
        return TrainingFile(tuple(features), (), self._head.names)

    def _read_frames(
        self, file: TrainingFile, columns: Sequence[ColumnSchema] = ()
    ) -> Iterator[pl.DataFrame]:
        from densefit.data.file_schema import prepare_frame
        from densefit.reading.table import stream_table

        options = replace(self.options, code_page=file.code_page or self.options.code_page)
        read_chunks = partial(stream_table, names=file.names, targets=file.target_names)
        for path in self._paths:
            for chunk in read_chunks(path, file.features, options):
                yield prepare_frame(chunk.frame, columns)

    def _read_file_partitions(self, y: Any, weights: Any) -> Iterator[Partition]:
        import polars as pl

        target_names, weight_names = self._find_roles(y, weights)
        for chunk in self._read_frames(TrainingFile(tuple(self._columns), (), self._head.names)):
            frame = chunk.filter(pl.any_horizontal(pl.all().is_not_null()))
            yield Partition.create(
                frame.drop(*target_names, *weight_names),
                frame[target_names[0] if isinstance(y, str) else target_names].to_numpy(),
                frame[weight_names[0]].to_numpy() if weight_names else None,
            )

    def _find_roles(self, y: Any, weights: Any) -> tuple[list[str], list[str]]:
        """Return the names of the targets, and of the weights if there are any."""
        targets = [self._find_name("y", name) for name in (y if isinstance(y, list) else [y])]
        return targets, [] if weights is None else [self._find_name("sample_weight", weights)]

    def _find_name(self, parameter: str, name: object) -> str:
        if not isinstance(name, str):
            raise TypeError(
                f"with files, {parameter} must name a column; got {type(name).__name__}"
            )
        return find_column([column.name for column in self._columns], name)

    def _slice_arrays(self, y: Any, weights: Any) -> Iterator[Partition]:
        whole = Partition.create(self.source, y, None)
        if weights is not None and np.shape(weights) != (whole.row_count,):
            raise ValueError(
                f"sample_weight must have shape ({whole.row_count},); got shape {np.shape(weights)}"
            )
        for rows in self._iterate_slices():
            own_weights = None if weights is None else weights[rows]
            yield Partition.create(self.source[rows], whole.y[rows], own_weights)

    def _iterate_slices(self) -> Iterator[slice]:
        row_count, width = self.source.shape
        step = max(1, self.chunk_bytes // (8 * max(width, 1)))
        return (slice(start, start + step) for start in range(0, row_count, step))
