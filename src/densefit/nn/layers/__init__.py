"""Layer specifications: hashable descriptions that hold no parameter values."""

from densefit.nn.layers.base import InputLayer, Layer, Parameters
from densefit.nn.layers.dense import Dense
from densefit.nn.layers.numeric_embedding import NumericEmbedding
from densefit.nn.layers.scale import Scale

# The types that a model file may name.
INPUT_LAYER_TYPES: tuple[type[InputLayer], ...] = (Scale, NumericEmbedding)

__all__ = [
    "INPUT_LAYER_TYPES",
    "Dense",
    "InputLayer",
    "Layer",
    "NumericEmbedding",
    "Parameters",
    "Scale",
]
