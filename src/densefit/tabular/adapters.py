"""Any model as a `TablePipeline`."""

from dataclasses import replace
from typing import Any

from densefit.data.schema import Schema
from densefit.network import Network
from densefit.preprocessing.encoder import PassthroughEncoder
from densefit.preprocessing.targets import NormalizedOutputs, RawOutputs
from densefit.serialization.savable import Savable
from densefit.tabular.ensemble import Ensemble
from densefit.tabular.pipeline import TablePipeline


def get_pipeline(model: Any) -> TablePipeline:
    """Return that of a `Network` or a fitted estimator. It shares the model's parameters."""
    if isinstance(model, TablePipeline):
        return model
    if isinstance(model, Network):
        return _wrap_network(model)
    if not isinstance(model, Savable):
        name = f"{type(model).__module__}.{type(model).__qualname__}"
        raise TypeError(f"model must be a densefit Network or estimator; got {name}")
    pipeline: TablePipeline = model._get_pipeline()  # type: ignore[attr-defined]
    return pipeline


def match_target_count(pipeline: TablePipeline, target_count: int) -> TablePipeline:
    """Scored against one column, a `Network`'s several outputs can only be its classes."""
    is_network = pipeline.target_transform == RawOutputs() and not pipeline.ensemble.histories
    if is_network and target_count == 1 < pipeline.output_count:
        return replace(
            pipeline, target_transform=NormalizedOutputs(class_count=pipeline.output_count)
        )
    return pipeline


def _wrap_network(network: Network) -> TablePipeline:
    """Several sigmoid outputs may be classes or separate answers, so they stay numbers."""
    architecture = network.model.architecture
    schema = network.schema or Schema.of_numbers(architecture.sizes[0])
    output, width = architecture.activations[-1].name, architecture.sizes[-1]
    is_binary = (output, width, architecture.loss.name) == ("sigmoid", 1, "cross_entropy")
    is_classifier = is_binary or output == "softmax" or schema.class_names
    transform = NormalizedOutputs(class_count=max(2, width)) if is_classifier else RawOutputs()
    encoder = PassthroughEncoder(architecture.dtype)
    return TablePipeline(schema, encoder, Ensemble([network.model]), transform)
