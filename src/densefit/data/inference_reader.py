"""Read a file with a model's columns, types and units, a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from densefit.arrays import Array
from densefit.data.file_schema import FileSchema, prepare_frame
from densefit.data.labels import format_label
from densefit.formatting import format_count, format_list, format_value
from densefit.reading.formats import open_source
from densefit.reading.idx import find_idx_files
from densefit.reading.labels import read_labels
from densefit.reading.schema import (
    QUERY_ID,
    Column,
    ReadOptions,
    TrainingFile,
    find_column,
    get_name_key,
    match_name,
)
from densefit.reading.source import TableSource
from densefit.reading.table import Chunk, match_columns, stream_source

_MAX_NEW_LEVEL_DIAGNOSTICS = 5


class InferenceReader:
    """One pass over a file, or over the test images of an IDX directory.

    `diagnostics` grows as the file is read. With `shares_options`, they are those of the training
    file, whose ignored columns this one need not have.
    """

    def __init__(
        self, path: Path, schema: FileSchema, options: ReadOptions, shares_options: bool = False
    ) -> None:
        self._path = find_idx_files(path)["test", "images"] if path.is_dir() else path
        self._schema, self._file, self._shares_options = schema, schema.file, shares_options
        self._options = replace(options, code_page=schema.file.code_page)
        self._width = len(schema.file.features)
        self._new_levels: dict[str, tuple[int, str]] = {}  # a column's row count, and the first
        self.diagnostics: list[str] = []
        if path.is_dir() and not schema.has_target_names:
            self.diagnostics.append(
                "pixels are passed unscaled, from 0 to 255: the model has no saved scaling"
            )
        self.target_names = schema.file.target_names  # as the file has them, once it is open

    def iterate_features(self, keep: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield the features, and the columns to `keep` as the file has them."""
        for chunk in self._iterate_chunks(None, keep):
            self._check_complete(chunk)
            yield self._get_features(chunk), chunk.kept

    def iterate_labelled(self, targets: Sequence[str] = ()) -> Iterator[tuple[pl.DataFrame, Array]]:
        """Yield the features and `y_true` of the rows that have a target."""
        labelled_count = unlabelled_count = 0
        for chunk in self._iterate_chunks(targets, ()):
            values = chunk.frame[:, self._width :]
            has_target = values.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
            self._check_complete(chunk, has_target)
            y_true = self._encode_targets(values, chunk).filter(has_target).to_numpy()
            labelled_count += len(y_true)
            unlabelled_count += len(has_target) - len(y_true)
            features = self._get_features(chunk).filter(has_target)
            if len(y_true):
                yield features, y_true[:, 0] if self._schema.class_names else y_true
        if not labelled_count:
            names = format_list(self.target_names)
            raise ValueError(f"{self._path} has no row with a value for {names}")
        if unlabelled_count:
            rows = format_count(unlabelled_count, "row")
            self.diagnostics.append(f"left out {rows} of {self._path} with no target")

    def _iterate_chunks(
        self, targets: Sequence[str] | None, keep: Sequence[str]
    ) -> Iterator[Chunk]:
        file, options, row_count = self._file, self._options, 0
        with open_source(str(self._path), options, set(map(get_name_key, file.names))) as source:
            match = self._match_by_name if file.names else self._match_by_position
            feature_names, target_names = match(source, targets, keep)
            self.target_names = tuple(target_names) or self.target_names
            # No feature's name starts with a space.
            renamed = [replace(own, name=f" {index}") for index, own in enumerate(file.targets)]
            columns = [*file.features, *renamed[: len(target_names)]]
            file_names = [*feature_names, *target_names]
            for chunk in stream_source(source, columns, file_names, options, keep):
                self.diagnostics += chunk.notes
                if chunk.frame.height:
                    row_count += chunk.frame.height
                    yield chunk
        if not row_count:
            raise ValueError(f"{source.path} has no data rows")
        self.diagnostics += self._describe_new_levels()

    def _get_features(self, chunk: Chunk) -> pl.DataFrame:
        """New levels are predicted for, but may be an input error: a spreadsheet saves 007 as 7."""
        features = chunk.frame[:, : self._width]
        for column, labels in zip(self._schema.columns, features, strict=False):
            if not column.levels or column.expects_new_levels:
                continue
            unseen_code = len(column.levels) + 1
            distinct = labels.unique(maintain_order=True).drop_nulls()
            if new := [own for own in distinct if column.get_code(own) == unseen_code]:
                count, first = self._new_levels.get(column.name, (0, new[0]))
                self._new_levels[column.name] = count + int(labels.is_in(new).sum()), first
        return prepare_frame(features, self._schema.columns)

    def _describe_new_levels(self) -> Iterator[str]:
        by_column = list(self._new_levels.items())
        for name, (count, first) in by_column[:_MAX_NEW_LEVEL_DIAGNOSTICS]:
            yield (
                f"column {format_value(name)} has {format_count(count, 'row')} with a category "
                f"that training never saw, such as {format_value(first)}"
            )
        if others := [name for name, _ in by_column[_MAX_NEW_LEVEL_DIAGNOSTICS:]]:
            yield f"there are new categories in {format_list(others)} too"

    def _match_by_name(
        self, source: TableSource, targets: Sequence[str] | None, keep: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Return the file's names for the features and, unless `targets` is None, the targets."""
        file = self._file
        features = match_columns(source, file.features, file.names, file.target_names)
        if not self._shares_options and (both := self._find_ignored(source).intersection(features)):
            raise ValueError(
                f"`ignore` cannot leave out what the model needs; got {format_list(sorted(both))}"
            )
        if targets is None:
            return features, []
        if self._schema.has_target_names and not targets:
            return features, match_columns(source, file.targets, file.names, file.target_names)
        used = {*features, *self._find_ignored(source)}
        unused_names = [name for name in source.names if name not in used]
        return features, choose_targets(file, source.names, targets, unused_names)

    def _match_by_position(
        self, source: TableSource, targets: Sequence[str] | None, keep: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Targets come last, unless they have the names that the model knows."""
        width, ignored = self._width, self._find_ignored(source)
        names = [name for name in source.names if name not in ignored]
        matches = (match_name(names, name) for name in (*self._file.target_names, "label"))
        known, chosen = list(dict.fromkeys(filter(None, matches))), []
        if targets is not None:
            chosen = choose_targets(self._file, source.names, targets, known or names[width:])
        features = [name for name in names if name not in (chosen or known)]
        if len(features) > width:
            kept = [QUERY_ID, *(find_column(source.names, name) for name in keep)]
            features = [name for name in features if name not in kept]
        if len(features) != width:
            hint = "; leave the others out with `ignore`" if len(features) > width else ""
            raise ValueError(
                f"the model takes {format_count(width, 'column')} by position, but "
                f"{source.path} has {len(features):,}{hint}"
            )
        return features, chosen

    def _find_ignored(self, source: TableSource) -> set[str]:
        return {find_column(source.names, name) for name in self._options.ignore}

    def _check_complete(self, chunk: Chunk, is_used: pl.Series | bool = True) -> None:
        if self._schema.accepts_missing_values:
            return
        for series in chunk.frame.get_columns()[: self._width]:
            if series.has_nulls() and len(rows := (series.is_null() & is_used).arg_true()):
                raise ValueError(
                    f"{chunk.locate(rows[0])}: column {format_value(series.name)} has no value, "
                    "and only a model trained on a table takes missing values"
                )

    def _encode_targets(self, values: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
        """Return the targets as numbers, or as class indices."""
        class_names, labels = self._schema.class_names, values.to_series()
        if not class_names:
            return values.cast(pl.Float64)
        keys = _read_class_names(pl.Series(class_names), labels.dtype, self._file.targets[0])
        indices = labels.replace_strict({key: n for n, key in enumerate(keys)}, default=None)
        if len(unseen := (indices.is_null() & labels.is_not_null()).arg_true()):
            raise ValueError(
                f"{chunk.locate(unseen[0])}: the model has never seen the label "
                f"{format_value(format_label(labels[unseen[0]]))}; "
                f"it knows {format_list(class_names)}"
            )
        return indices.to_frame()


def choose_targets(
    file: TrainingFile, names: Sequence[str], requested: Sequence[str], unused_names: list[str]
) -> list[str]:
    """Return the `requested` columns among `names` or, without any, the `unused_names` ones."""
    chosen = [find_column(names, name) for name in requested] or unused_names
    if len(chosen) != (count := len(file.targets)):
        raise ValueError(
            f"name the model's {format_count(count, 'target')} with `target`; "
            f"{'got' if requested else 'the unused columns are'} {format_list(chosen) or 'none'}"
        )
    return chosen


def _read_class_names(names: pl.Series, dtype: pl.DataType, column: Column) -> pl.Series:
    """Return them as the reader would, in a column of this type."""
    if dtype == pl.Boolean:
        return names.str.to_lowercase() == "true"
    return (
        read_labels(replace(column, missing=()), names) if dtype == pl.String else names.cast(dtype)
    )
