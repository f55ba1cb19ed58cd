"""A learned embedding of each input column. `ops.embedding` has its formulas."""

from dataclasses import dataclass

from densefit.arrays import Array
from densefit.nn.layers.base import InputLayer
from densefit.ops import embedding
from densefit.ops.array_math import ArrayMath
from densefit.ops.embedding import OUTPUT_COUNT, STEP_COUNT
from densefit.ops.formula import Term
from densefit.ops.graph import FormulaSum, Node

MIXING_NAMES = tuple(f"mixing{index}" for index in range(OUTPUT_COUNT))


@dataclass(frozen=True)
class NumericEmbedding(InputLayer):
    """Each column passes through `STEP_COUNT` tanh steps, mixed to `OUTPUT_COUNT` outputs."""

    NON_NEGATIVE_IF_MONOTONIC = ("sharpness", "gains", *MIXING_NAMES)

    @property
    def output_width(self) -> int:
        return self.input_width * OUTPUT_COUNT

    @property
    def unit_count(self) -> int:
        return self.input_width * STEP_COUNT

    @property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        names = ("centres", "sharpness", "shifts", "gains", *MIXING_NAMES)
        return dict.fromkeys(names, (self.input_width, STEP_COUNT))

    def forward(self, math: ArrayMath, x: Term, *parameters: Term) -> Term:
        steps = math.evaluate(embedding.get_forward_formula(), x[:, :, None], *parameters)
        return math.xp.stack([terms.sum(axis=-1) for terms in steps], axis=-1).reshape(len(x), -1)

    def backward(self, math: ArrayMath, x: Term, delta: Term, *parameters: Term) -> list[Term]:
        deltas = (delta[:, index::OUTPUT_COUNT, None] for index in range(OUTPUT_COUNT))
        terms = math.evaluate(embedding.get_gradient_formula(), x[:, :, None], *parameters, *deltas)
        return [by_row.sum(axis=0) for by_row in terms]

    def build_graph(self, x: Node, *parameters: Array) -> Node:
        return FormulaSum(x, embedding.get_forward_formula(), list(parameters))
