"""A model's computation on one row, as a graph. Each exporter has one rule for each node type."""

from collections.abc import Callable

import numpy as np

from densefit.arrays import Array, find_non_finite
from densefit.ops.formula import Formula, Term
from densefit.ops.ngrams import Vocabulary
from densefit.ops.tracing import trace

type FloatType = type[np.float32] | type[np.float64]


class Node:
    """A vector of `width` numbers for each row. Operands are converted to its `dtype`."""

    def __init__(self, width: int, dtype: FloatType, *operands: Node) -> None:
        self.width, self.dtype, self.operands = width, dtype, operands


class Input(Node):
    """The input row."""


class Constant(Node):
    """The same vector for every row."""

    def __init__(self, values: Array, dtype: FloatType) -> None:
        values = values.reshape(-1)
        super().__init__(len(values), dtype)
        self.values = values.astype(dtype) if dtype is np.float64 else cast_finite(values, dtype)


class Elementwise(Node):
    """A single-output formula, applied to each element. An operand of width 1 is broadcast."""

    def __init__(self, formula: Formula, dtype: FloatType, *operands: Node) -> None:
        super().__init__(max(operand.width for operand in operands), dtype, *operands)
        self.formula = formula


class Gather(Node):
    """source[indices], for constant `indices`."""

    def __init__(self, source: Node, indices: Array) -> None:
        super().__init__(len(indices), source.dtype, source)
        self.indices = indices


class Concat(Node):
    """The concatenation of the operands."""

    def __init__(self, dtype: FloatType, *operands: Node) -> None:
        super().__init__(sum(operand.width for operand in operands), dtype, *operands)


class FractionalPart(Node):
    """x − floor(x)."""

    def __init__(self, source: Node) -> None:
        super().__init__(source.width, source.dtype, source)


class SearchSorted(Node):
    """For each element, the index of the last knot that is at most its value.

    Element i searches the ascending knots from `first_indices[i]` to `last_indices[i]`, inclusive.
    If none is at most its value, the result is `first_indices[i]`.
    """

    def __init__(
        self, source: Node, knots: Array, first_indices: Array, last_indices: Array
    ) -> None:
        super().__init__(source.width, np.float64, source)
        self.knots = cast_finite(knots, np.float64)
        self.first_indices, self.last_indices = first_indices, last_indices


class Lookup(Node):
    """table[indices], for a constant `table`, which is stored in its own dtype."""

    def __init__(self, table: Array, indices: Node) -> None:
        super().__init__(indices.width, np.float64, indices)
        self.table = cast_finite(table, table.dtype.type)


class NgramSum(Node):
    """The sum of the rows of `table` over the known n-grams of a text column of the input row."""

    def __init__(self, row: Node, column_index: int, vocabulary: Vocabulary, table: Array) -> None:
        super().__init__(table.shape[1], np.float32, row)
        self.column_index, self.vocabulary = column_index, vocabulary
        self.table = cast_finite(table, np.float32)


class Affine(Node):
    """source @ weights + biases. It is float64 for a float64 `Input`, whose offsets may cancel."""

    def __init__(self, source: Node, weights: Array, biases: Array) -> None:
        super().__init__(len(biases), source.dtype if type(source) is Input else np.float32, source)
        self.weights, self.biases = (cast_finite(own, self.dtype) for own in (weights, biases))


class FormulaSum(Node):
    """For each element of `source`, the sum over terms of each output of `formula`.

    Each of `parameters` has shape (source.width, term_count). Term t of element i is
    `formula(source[i], *(parameter[i, t] for parameter in parameters))`.
    """

    def __init__(self, source: Node, formula: Formula, parameters: list[Array]) -> None:
        super().__init__(source.width * len(formula.outputs), np.float32, source)
        self.formula = formula
        self.parameters = [cast_finite(parameter, np.float32) for parameter in parameters]


def build_elementwise(
    function: Callable[..., Term], *operands: Node | Array, dtype: FloatType = np.float32
) -> Elementwise:
    """Trace a NumPy `function` into an `Elementwise` node. Array operands become constants."""
    nodes = [
        operand if isinstance(operand, Node) else Constant(operand, dtype) for operand in operands
    ]
    return Elementwise(trace(function, len(nodes)), dtype, *nodes)


def cast_finite(values: Array, dtype: FloatType) -> Array:
    """Return `values` as a contiguous array of `dtype`, or raise if any is not finite in it."""
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(values, dtype)
    if (index := find_non_finite(array)) is not None:
        raise ValueError(
            f"an export needs weights that are finite in {array.dtype}; got {values[index]}"
        )
    return array


def sort_topologically(output: Node) -> list[Node]:
    """Return the nodes in depth-first postorder, so that each follows its operands."""
    ordered: dict[Node, None] = {}
    stack = [output]
    while stack:
        unvisited = [operand for operand in stack[-1].operands if operand not in ordered]
        if unvisited:
            stack.extend(reversed(unvisited))
        else:
            ordered[stack.pop()] = None
    return list(ordered)
