"""A learned factor for each input column."""

from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.nn.layers.base import InputLayer
from densefit.ops.array_math import ArrayMath
from densefit.ops.formula import Term
from densefit.ops.graph import Node, build_elementwise


@dataclass(frozen=True)
class Scale(InputLayer):
    """x × factors."""

    NON_NEGATIVE_IF_MONOTONIC = ("factors",)

    @property
    def output_width(self) -> int:
        return self.input_width

    @property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"factors": (self.input_width,)}

    def forward(self, math: ArrayMath, x: Term, *parameters: Term) -> Term:
        return x * parameters[0]

    def backward(self, math: ArrayMath, x: Term, delta: Term, *parameters: Term) -> list[Term]:
        return [(x * delta).sum(axis=0)]

    def build_graph(self, x: Node, *parameters: Array) -> Node:
        return build_elementwise(np.multiply, x, *parameters)
