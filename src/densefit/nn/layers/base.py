"""What every layer specifies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from densefit.arrays import Array
from densefit.checks import check_count
from densefit.ops.array_math import ArrayMath
from densefit.ops.formula import Term
from densefit.ops.graph import Node

# Arrays by qualified name, such as "dense0.weights". Gradients and moments have the same keys.
type Parameters = dict[str, Array]


@dataclass(frozen=True)
class Layer(ABC):
    """Its methods take its own parameters by position, in the order of `parameter_shapes`."""

    name: str
    input_width: int

    @property
    @abstractmethod
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter, of one or two dimensions, by its name in the layer."""

    @abstractmethod
    def build_graph(self, x: Node, *parameters: Array) -> Node:
        """Return the layer's outputs, for an export."""

    @cached_property
    def parameter_names(self) -> list[str]:
        """The qualified names."""
        return [f"{self.name}.{name}" for name in self.parameter_shapes]

    def select_parameters(self, parameters: dict[str, Term]) -> list[Term]:
        return [parameters[name] for name in self.parameter_names]


@dataclass(frozen=True)
class InputLayer(Layer):
    """A learned transform of consecutive input columns, ahead of the first dense layer."""

    # The parameters whose rows, if at least 0, make a column's outputs non-decreasing in it. The
    # outputs of each column must then be adjacent, and depend on no other column.
    NON_NEGATIVE_IF_MONOTONIC: ClassVar[tuple[str, ...] | None] = None

    def __post_init__(self) -> None:
        check_count("input_width", self.input_width)

    @property
    @abstractmethod
    def output_width(self) -> int: ...

    @property
    def unit_count(self) -> int:
        """The nonlinear units that it evaluates for a row, for estimates of time and memory."""
        return 0

    @abstractmethod
    def forward(self, math: ArrayMath, x: Term, *parameters: Term) -> Term:
        """Map (rows, input_width) to (rows, output_width)."""

    @abstractmethod
    def backward(self, math: ArrayMath, x: Term, delta: Term, *parameters: Term) -> list[Term]:
        """Return each parameter's gradient, from the loss's derivative by the outputs."""
