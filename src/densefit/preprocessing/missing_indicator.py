"""Whether a number is missing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.ops.graph import Node
from densefit.preprocessing.feature import ElementwiseFeature, FitContext, build_float64


@dataclass(frozen=True)
class MissingIndicator(ElementwiseFeature):
    direction = 0

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls([column.index for column in context.get_numeric(1) if column.schema.has_missing])

    def build_graph(self, x: Node) -> Node:
        return build_float64(np.isnan, x)
