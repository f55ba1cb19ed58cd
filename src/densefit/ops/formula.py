"""Formulas: straight-line code over a fixed set of primitives, stored as hashable data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

# A backend's value type: an array, an LLVM IR vector or a traced symbol.
type Term = Any

# A backend's implementation of each primitive, plus "constant", which converts a float.
type PrimitiveTable = Mapping[str, Callable[..., Term]]

ARITHMETIC = ("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt")
TRANSCENDENTAL = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erfc")
ROW_REDUCTIONS = ("row_max", "row_sum")
# if_less(a, b, x, y) is x where a < b, and y otherwise (including for NaN).
PRIMITIVES = (*ARITHMETIC, *TRANSCENDENTAL, *ROW_REDUCTIONS, "if_less")


class Operation(NamedTuple):
    """A primitive applied to the results of earlier operations, which `operands` indexes.

    For "input", `literal` is the input's index. For "constant", it is the value.
    """

    primitive: str
    operands: tuple[int, ...] = ()
    literal: float = 0.0


@dataclass(frozen=True)
class Formula:
    """A traced function. Equality is structural, so a formula can key a cache of compiled code."""

    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]

    def evaluate(self, primitives: PrimitiveTable, *inputs: Term) -> list[Term]:
        """Compute the outputs with a backend's `primitives`."""
        values: list[Term] = []
        for primitive, operands, literal in self.operations:
            if primitive == "input":
                values.append(inputs[int(literal)])
            elif primitive == "constant":
                values.append(primitives["constant"](literal))
            else:
                values.append(primitives[primitive](*(values[index] for index in operands)))
        return [values[index] for index in self.outputs]

    @property
    def cost(self) -> int:
        """The approximate number of vector instructions in one evaluation."""
        costs = {"input": 0, "constant": 0, "divide": 6, "sqrt": 10}
        return sum(
            20 if primitive in TRANSCENDENTAL else costs.get(primitive, 1)
            for primitive, _, _ in self.operations
        )
