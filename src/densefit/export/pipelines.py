"""A `TablePipeline` as the graph that the writers take."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from densefit.export.input_columns import build_column_values, describe_columns
from densefit.export.model_graph import InputColumn, ModelGraph
from densefit.ops.graph import Concat, FloatType, Input
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.targets import LabelProbabilities, RawOutputs, Standardization
from densefit.tabular.pipeline import TablePipeline

# Above this, one float32 rounding of a sum that cancels the bias exceeds the documented tolerance.
_MAX_FLOAT32_BIAS = 1e-4 / np.finfo(np.float32).eps


def _check_float32_suffices(pipeline: TablePipeline) -> None:
    """Large biases in the first layer mean inputs that are far from zero, such as Unix times."""
    for model in pipeline.ensemble.models:
        _, biases = model.architecture.dense_layers[0].select_parameters(model.copy_parameters())
        if biases.dtype == np.float64 and (largest := abs(biases).max()) > _MAX_FLOAT32_BIAS:
            raise ValueError(
                f"float32 inputs are too coarse for this float64 model, whose first layer has a "
                f"bias of {largest:.3g}; set `input_dtype` to float64, or centre the inputs"
            )


def build_model_graph(
    pipeline: TablePipeline, input_dtype: FloatType, quantiles: ArrayLike | None = None
) -> ModelGraph:
    """A tabular model's inputs are float64, whatever `input_dtype` is."""
    schema, encoder, transform = pipeline.schema, pipeline.encoder, pipeline.target_transform
    if isinstance(encoder, FeatureEncoder):
        row = Input(len(schema.columns), np.float64)
        columns = describe_columns(schema, encoder)
        inputs = encoder.build_graph(build_column_values(row, schema, columns))
        by_name = schema.has_names or any(column.needs_text for column in columns)
    else:
        if input_dtype is np.float32:
            _check_float32_suffices(pipeline)
        inputs = row = Input(len(schema.columns), input_dtype)
        columns, by_name = list(map(InputColumn, schema.names)) if schema.has_names else [], False
    graph = ModelGraph(row, pipeline.build_output_graph(inputs), columns, by_name)
    if quantiles is not None:
        extra = pipeline.build_quantile_graph(inputs, graph.output, quantiles)
        output, count = Concat(np.float64, graph.output, extra), extra.width // graph.output.width
        graph = replace(graph, output=output, quantile_count=count)
    if isinstance(transform, RawOutputs | Standardization):
        return replace(graph, flat=transform.is_vector)
    if isinstance(transform, LabelProbabilities) and transform.encoding.is_multilabel:
        return replace(graph, classes=transform.encoding.classes, multilabel=True)
    return replace(graph, classes=transform.get_classes())
