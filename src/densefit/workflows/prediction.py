"""Predictions for a file, written a block of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from densefit.arrays import Array
from densefit.data.inference_reader import InferenceReader
from densefit.formatting import format_value
from densefit.reading.schema import ReadOptions
from densefit.scores import check_threshold, choose_classes
from densefit.tabular.background import choose_sample_rows, read_background, summarize_rows
from densefit.tabular.explanation import Explainer
from densefit.tabular.pipeline import TablePipeline
from densefit.workflows.table_writers import OutputFormat, write_frames

_OUTPUT_BLOCK_SIZE = 2_000_000


@dataclass(frozen=True)
class PredictionWriter:
    """The fields choose the columns beside `prediction`."""

    pipeline: TablePipeline
    keep: Sequence[str] = ()
    probabilities: bool = False
    interval: float | None = None
    outside: bool = False
    quantiles: Sequence[float] = ()
    explain: bool = False
    threshold: float | None = None

    def __post_init__(self) -> None:
        is_classifier, is_tabular = self.pipeline.class_names, self.pipeline.ensemble.out_of_fold
        if self.probabilities and not is_classifier:
            raise ValueError("`probabilities` needs a classifier; this model predicts numbers")
        if self.interval is not None and (is_classifier or not is_tabular):
            raise ValueError("`interval` needs a regressor that was trained on a table")
        if self.quantiles and (is_classifier or not is_tabular):
            raise ValueError("quantiles need a regressor that was trained on a table")
        check_threshold(self.threshold, len(is_classifier))
        if self.outside and not is_tabular:
            raise ValueError("`outside` needs a model that was trained on a table")

    def write_predictions(
        self, data: Path, options: ReadOptions, stream: BinaryIO, output_format: OutputFormat
    ) -> list[str]:
        """Write a row for each row of `data`, and return the diagnostics of reading it."""
        reader = InferenceReader(data, self.pipeline.describe_files(), options)
        classes = pl.Series("prediction", self.pipeline.class_names, pl.String)
        if output_format not in ("CSV", "TSV"):
            classes = _restore_class_type(classes)
        write_frames(self._iterate_frames(reader, classes), stream, output_format)
        if self.explain and self.pipeline.background is None:
            note = (
                "this model has no summary of its training rows, so `explain` compares "
                "with the first rows of this table"
            )
            return [*reader.diagnostics, note]
        return reader.diagnostics

    def _iterate_frames(
        self, reader: InferenceReader, classes: pl.Series
    ) -> Iterator[pl.DataFrame]:
        size = max(_OUTPUT_BLOCK_SIZE // max(len(self.pipeline.class_names), 20), 1)
        if self.explain:
            cell_count = len(self.pipeline.schema.columns) * max(self.pipeline.output_count, 2)
            size = min(size, max(_OUTPUT_BLOCK_SIZE // cell_count, 1))
        explainer = None
        for features, kept in reader.iterate_features(self.keep):
            if self.explain and explainer is None and features.height:
                explainer = self._create_explainer(features)
            for start in range(0, features.height, size):
                block = features.slice(start, size)
                columns = [*self._compute_columns(block, reader.target_names, classes, explainer)]
                if clashes := [column.name for column in columns if column.name in kept]:
                    raise ValueError(
                        f"cannot keep {format_value(clashes[0])}: a result has that name"
                    )
                yield pl.DataFrame([*kept.slice(start, size), *columns])

    def _create_explainer(self, features: pl.DataFrame) -> Explainer:
        pipeline, background = self.pipeline, self.pipeline.background
        if background is None:
            rows = choose_sample_rows(np.ones(features.height), features.width)
            values = pipeline.read(features[rows])
            background = summarize_rows(pipeline.schema, values, pipeline.predict(values)[:, 0])
        return Explainer(
            pipeline, pipeline.predict_named, read_background(pipeline.schema, background)
        )

    def _compute_columns(
        self,
        features: pl.DataFrame,
        targets: Sequence[str],
        classes: pl.Series,
        explainer: Explainer | None,
    ) -> Iterator[pl.Series]:
        pipeline, class_names = self.pipeline, self.pipeline.class_names
        values = pipeline.read(features)
        outputs = pipeline.predict_named(values)
        if class_names:
            yield classes.gather(choose_classes(outputs, self.threshold))
        else:
            yield from _name_columns("prediction", targets, outputs)
        if self.probabilities:
            yield from _name_columns("probability", class_names, outputs)
        if self.interval is not None:
            bounds = pipeline.predict_quantiles(values, pipeline.get_interval_levels(self.interval))
            yield from _name_columns("lower", targets, bounds[..., 0])
            yield from _name_columns("upper", targets, bounds[..., 1])
        if levels := list(dict.fromkeys(self.quantiles)):
            by_level = np.moveaxis(pipeline.predict_quantiles(values, levels), -1, 0)
            for level, quantiles in zip(levels, by_level, strict=True):
                yield from _name_columns(f"quantile_{level}", targets, quantiles)
        if self.outside:
            yield pl.Series("outside", pipeline.schema.is_outside(values).any(axis=1))
        if explainer is not None:
            contributions, base = explainer.explain_rows(values)
            bases = np.broadcast_to(base, outputs.shape)
            if class_names:  # the second of two classes, or else each row's predicted class
                explained = choose_classes(outputs, 0 if len(class_names) == 2 else None)
                bases = base[explained, None]
                contributions = np.take_along_axis(contributions, explained[:, None, None], axis=2)
            yield from _name_columns("base_value", targets, bases)
            for name, own in zip(pipeline.schema.names, contributions.swapaxes(0, 1), strict=True):
                yield from _name_columns(f"contribution_{name}", targets, own)


def _name_columns(prefix: str, names: Sequence[str], values: Array) -> Iterator[pl.Series]:
    for name, column in zip(names, values.T, strict=True):
        yield pl.Series(prefix if len(names) == 1 else f"{prefix}_{name}", column)


def _restore_class_type(names: pl.Series) -> pl.Series:
    """Return the classes as booleans or integers, if that is what their names spell."""
    if set(names.str.to_lowercase()) == {"false", "true"}:
        return names.str.to_lowercase() == "true"
    integers = names.cast(pl.Int64, strict=False)
    return integers if integers.cast(pl.String).equals(names) else names
