"""The fully connected layer."""

from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.nn.layers.base import Layer
from densefit.ops.activations import Activation
from densefit.ops.graph import Affine, Elementwise, Node


@dataclass(frozen=True)
class Dense(Layer):
    """activation(x @ weights + biases)."""

    output_width: int
    activation: Activation

    @property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weights": (self.input_width, self.output_width), "biases": (self.output_width,)}

    def build_graph(self, x: Node, *parameters: Array) -> Node:
        return Elementwise(self.activation.forward, np.float32, Affine(x, *parameters))
