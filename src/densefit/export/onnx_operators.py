"""Translating a graph to ONNX operators. Each node becomes a tensor of shape (rows, width)."""

from collections.abc import Iterable
from functools import singledispatchmethod

import numpy as np

from densefit.export.model_graph import ModelGraph
from densefit.export.onnx_builder import OnnxBuilder
from densefit.export.onnx_text import add_ngram_indices
from densefit.ops import graph


class OnnxTranslator(OnnxBuilder):
    """An `OnnxBuilder` with one translation rule for each node type."""

    def __init__(self, reserved_names: Iterable[str] = ()) -> None:
        super().__init__(reserved_names)
        # By column index: a string input, and whether each of its values is missing.
        self.text_tensors: dict[int, tuple[str, str]] = {}
        self._ngram_tensors: dict[int, str] = {}

    def translate_graph(self, model: ModelGraph, input_tensor: str) -> str:
        """Add the operators of `model`, and return its output tensor."""
        tensors: dict[graph.Node, str] = {model.input: input_tensor}
        for node in graph.sort_topologically(model.output):
            if node not in tensors:
                operands = [
                    tensors[operand]
                    if operand.dtype is node.dtype
                    else self.add_cast(tensors[operand], node.dtype)
                    for operand in node.operands
                ]
                tensors[node] = self._emit_node(node, *operands)
        return tensors[model.output]

    @singledispatchmethod
    def _emit_node(self, node: graph.Node, *operands: str) -> str:
        raise NotImplementedError(type(node))

    @_emit_node.register
    def _emit_constant(self, node: graph.Constant) -> str:
        return self.add_constant(node.values)

    @_emit_node.register
    def _emit_elementwise(self, node: graph.Elementwise, *operands: str) -> str:
        [result] = node.formula.evaluate(self.build_primitive_table(node.dtype), *operands)
        if all(operation.primitive != "input" for operation in node.formula.operations):
            return self.add_operator("Expand", result, self.add_operator("Shape", operands[0]))
        return str(result)

    @_emit_node.register
    def _emit_gather(self, node: graph.Gather, source: str) -> str:
        return self.add_operator("Gather", source, self.add_integers(*node.indices), axis=1)

    @_emit_node.register
    def _emit_concat(self, node: graph.Concat, *operands: str) -> str:
        return self.add_operator("Concat", *operands, axis=1)

    @_emit_node.register
    def _emit_fractional_part(self, node: graph.FractionalPart, source: str) -> str:
        return self.add_operator("Sub", source, self.add_operator("Floor", source))

    @_emit_node.register
    def _emit_search_sorted(self, node: graph.SearchSorted, source: str) -> str:
        """Emit an unrolled binary search, vectorized over rows and elements."""
        emit, knots = self.add_operator, self.add_constant(node.knots)
        indices = self.add_integers(*node.first_indices)
        last_indices = self.add_integers(*node.last_indices)
        max_range = int((node.last_indices - node.first_indices).max())
        for exponent in reversed(range(max(1, max_range.bit_length()))):
            step = self.add_integers(2**exponent)
            candidates = emit("Min", emit("Add", indices, step), last_indices)
            should_advance = emit("LessOrEqual", emit("Gather", knots, candidates), source)
            indices = emit("Where", should_advance, candidates, indices)
        return self.add_cast(indices, node.dtype)

    @_emit_node.register
    def _emit_lookup(self, node: graph.Lookup, indices: str) -> str:
        table = self.add_constant(node.table)
        entries = self.add_operator("Gather", table, self.add_cast(indices, np.int64))
        return self.add_cast(entries, node.dtype)

    @_emit_node.register
    def _emit_ngram_sum(self, node: graph.NgramSum, row: str) -> str:
        if (index := node.column_index) not in self._ngram_tensors:
            text, is_missing = self.text_tensors[index]
            self._ngram_tensors[index] = add_ngram_indices(self, text, is_missing, node.vocabulary)
        table = self.add_constant(np.pad(node.table, [(0, 1), (0, 0)]))
        entries = self.add_operator("Gather", table, self._ngram_tensors[index])
        return self.add_operator("ReduceSum", entries, self.add_integers(1), keepdims=0)

    @_emit_node.register
    def _emit_affine(self, node: graph.Affine, source: str) -> str:
        weights, biases = self.add_constant(node.weights), self.add_constant(node.biases)
        return self.add_operator("Gemm", source, weights, biases)

    @_emit_node.register
    def _emit_formula_sum(self, node: graph.FormulaSum, source: str) -> str:
        term_axis = self.add_integers(2)
        inputs = (
            self.add_operator("Unsqueeze", source, term_axis),
            *map(self.add_constant, node.parameters),
        )
        outputs = node.formula.evaluate(self.build_primitive_table(node.dtype), *inputs)
        sums = [self.add_operator("ReduceSum", terms, term_axis) for terms in outputs]
        return self.add_operator("Flatten", self.add_operator("Concat", *sums, axis=2))
