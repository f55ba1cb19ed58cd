"""One input that is always zero: a network needs an input even to learn a constant."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.ops.formula import Term
from densefit.ops.graph import Node
from densefit.preprocessing.feature import ElementwiseFeature, FitContext, build_float64


def _compute_zero(x: Term) -> Term:
    return x < -np.inf  # a graph needs a value for each row, so this reads a column


@dataclass(frozen=True)
class Zero(ElementwiseFeature):
    """It is fitted last, and only if no column has any other feature."""

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls([] if any(own.column_indices for own in context.features.values()) else [0])

    def build_graph(self, x: Node) -> Node:
        return build_float64(_compute_zero, x)
