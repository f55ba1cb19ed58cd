"""`evaluate_model`: score any model on a file or a frame, a chunk at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.diagnostics import warn_of_diagnostics
from densefit.formatting import format_names
from densefit.reading.schema import ReadOptions
from densefit.report.evaluation import Evaluation, ScoredRows, create_evaluation
from densefit.report.importance import RowReservoir
from densefit.scores import Predictions, check_threshold
from densefit.tabular.adapters import get_pipeline, match_target_count
from densefit.tabular.pipeline import TablePipeline
from densefit.workflows.description import describe_inputs
from densefit.workflows.labelled_rows import open_labelled_rows
from densefit.workflows.training_table import list_column_names


def evaluate_model(
    model: Any,
    data: Any,
    target: str | Sequence[str] | None = None,
    *,
    options: ReadOptions | None = None,
    threshold: float | None = None,
) -> Evaluation:
    """Score a model beside a baseline, which always predicts these rows' mean or class shares.

    Args:
        model: A `Network` or a fitted estimator.
        data: A table file, or a pandas, Polars or Arrow table. Rows without a target are dropped.
        target: The column or columns of true values. By default, those that `train_table` was
            given, or else the columns that are not inputs.
        options: How to read a file.
        threshold: For two classes, the probability from which the second is predicted.

    Returns:
        The scores, from which `write_report` makes a page with charts.
    """
    names = list_column_names("target", target)
    pipeline = match_target_count(get_pipeline(model), len(names))
    check_threshold(threshold, len(pipeline.class_names))
    schema = pipeline.describe_files()
    source, description = open_labelled_rows(data, schema, options or ReadOptions())
    rows = predict_labelled(pipeline, source.iterate_labelled(names))
    predictions = replace(rows.predictions, target_names=source.target_names, threshold=threshold)
    rows = rows._replace(predictions=predictions)
    if threshold is not None:
        description += f", with {pipeline.class_names[1]} from a probability of {threshold:g}"
    kinds = {column.name: column.kind for column in schema.file.features}
    facts = [("Target", format_names(source.target_names)), *describe_inputs(kinds)]
    warn_of_diagnostics(source.diagnostics)
    return create_evaluation(rows, description, facts, source.diagnostics)


def predict_labelled(pipeline: TablePipeline, chunks: Iterable[tuple[Any, Array]]) -> ScoredRows:
    """Each chunk holds features and `y_true`."""
    reservoir, labels, outputs = RowReservoir(len(pipeline.schema.columns)), [], []
    for features, y_true in chunks:
        values = pipeline.read(features)
        reservoir.add_rows(values, y_true)
        labels.append(y_true)
        outputs.append(pipeline.predict_named(values))
    names = pipeline.schema.target_names, pipeline.class_names
    arrays, deviance = (
        map(np.concatenate, (labels, outputs)),
        pipeline.target_transform.get_deviance(),
    )
    predictions = Predictions(*names, next(arrays), next(arrays), deviance=deviance)
    return ScoredRows(pipeline, predictions, reservoir)
