"""Translating a graph to C: constant tables, helper functions, and the calls for one row."""

from collections.abc import Iterable, Sequence
from functools import singledispatchmethod
from itertools import pairwise

import numpy as np

from densefit.arrays import Array
from densefit.export.c_syntax import (
    C_TYPES,
    FormulaCode,
    format_block,
    format_loop,
    format_number_literals,
)
from densefit.export.model_graph import ModelGraph
from densefit.ops import graph

# Maps the declaration of each parameter of a C function to the argument of a call.
type _Bindings = dict[str, object]

_LITERALS_PER_LINE = 6


class ScratchAllocator:
    """A first-fit allocator for the nodes' values, within one C array on the stack."""

    def __init__(self, array_name: str) -> None:
        self.array_name, self.size = array_name, 0
        self._live_ranges: dict[graph.Node, tuple[int, int]] = {}

    def allocate(self, node: graph.Node) -> str:
        """Reserve `node.width` elements, and return a C pointer expression for them."""
        ranges = [(0, 0), *sorted(self._live_ranges.values())]
        gap_starts = (
            end for (_, end), (next_start, _) in pairwise(ranges) if next_start - end >= node.width
        )
        start = next(gap_starts, ranges[-1][1])
        self._live_ranges[node] = start, start + node.width
        self.size = max(self.size, start + node.width)
        return f"{self.array_name} + {start}"

    def free(self, node: graph.Node) -> None:
        self._live_ranges.pop(node, None)


class CFunctionBody:
    """The C code that computes a model's output `y` from the row `x`.

    Attributes:
        definitions: The file-scope lines that define constant tables and helper functions.
        statements: The lines of the function body.
        table_bytes: The total size of the constant tables.
        stack_bytes: The total size of the scratch arrays.
    """

    def __init__(self, model: ModelGraph, prefix: str) -> None:
        self._prefix = prefix
        self._function_names: dict[tuple[str, ...], str] = {}
        self._table_names: dict[tuple[str, bytes], str] = {}
        self._pointers: dict[graph.Node, str] = {model.input: "x", model.output: "y"}
        self._allocators = {dtype: ScratchAllocator(f"{name}s") for dtype, name in C_TYPES.items()}
        self.definitions: list[str] = []
        self.table_bytes = self.stack_bytes = 0
        calls = list(self._emit_graph(model))
        self.statements: list[str] = []
        for dtype, allocator in self._allocators.items():
            if allocator.size:
                declaration = f"{C_TYPES[dtype]} {allocator.array_name}[{allocator.size}];"
                self.statements.append(declaration)
                self.stack_bytes += allocator.size * np.dtype(dtype).itemsize
        self.statements += calls

    def _emit_graph(self, model: ModelGraph) -> Iterable[str]:
        nodes = graph.sort_topologically(model.output)
        last_consumers = {operand: node for node in nodes for operand in node.operands}
        for node in nodes:
            if isinstance(node, graph.Constant):
                self._pointers[node] = self._define_table(node.values)
            elif node is not model.input:
                if node is not model.output:
                    self._pointers[node] = self._allocators[node.dtype].allocate(node)
                yield from self._emit_node(node)
            for operand in node.operands:
                if last_consumers[operand] is node:
                    self._allocators[operand.dtype].free(operand)

    def _define_table(self, values: Array) -> str:
        """Return the name of a constant array of `values`, defining it on first use."""
        c_type = _get_c_type(values)
        key = c_type, values.tobytes()
        if key not in self._table_names:
            name = self._table_names[key] = f"{self._prefix}_table{len(self._table_names)}"
            self.table_bytes += values.nbytes
            attribute = f"{self._prefix.upper()}_FLASH"
            self.definitions.append(f"static const {c_type} {name}[{values.size}] {attribute} = {{")
            literals = format_number_literals(values)
            for start in range(0, len(literals), _LITERALS_PER_LINE):
                line = ", ".join(literals[start : start + _LITERALS_PER_LINE])
                self.definitions.append(f"    {line},")
            self.definitions.append("};")
        return self._table_names[key]

    def _format_table_read(self, table: Array, element: str) -> str:
        return f"{self._prefix.upper()}_READ({_get_c_type(table)}, {element})"

    def _format_read(self, source: graph.Node, element: str, target: graph.Node) -> str:
        """Return the expression for an element of `source`, converted to the type of `target`."""
        if isinstance(source, graph.Constant):
            element = self._format_table_read(source.values, element)
        return element if source.dtype is target.dtype else f"({C_TYPES[target.dtype]}){element}"

    def _emit_call(self, base_name: str, bindings: _Bindings, body: Sequence[str]) -> str:
        """Return a call of a function with these parameters and body, defining it on first use."""
        key = (*bindings, *body)
        if key not in self._function_names:
            name = f"{self._prefix}_{base_name}{len(self._function_names)}"
            self._function_names[key] = name
            signature = f"static inline void {name}({', '.join(bindings)})"
            self.definitions += ["", *format_block(signature, *body), ""]
        return f"{self._function_names[key]}({', '.join(map(str, bindings.values()))});"

    def _bind_input(self, node: graph.Node, name: str = "x") -> _Bindings:
        return {f"const {C_TYPES[node.dtype]} *{name}": self._pointers[node]}

    def _bind_output(self, node: graph.Node, offset: int = 0) -> _Bindings:
        pointer = self._pointers[node] + (f" + {offset}" if offset else "")
        return {f"{C_TYPES[node.dtype]} *y": pointer}

    def _bind_tables(self, **tables: Array) -> _Bindings:
        return {
            f"const {_get_c_type(table)} *{name}": self._define_table(table)
            for name, table in tables.items()
        }

    def _bind_unary(self, node: graph.Node, **tables: Array) -> _Bindings:
        """Bind `n` (the output's width), `x` (the only operand), `tables` and `y`."""
        return {
            "size_t n": node.width,
            **self._bind_input(node.operands[0]),
            **self._bind_tables(**tables),
            **self._bind_output(node),
        }

    @singledispatchmethod
    def _emit_node(self, node: graph.Node) -> Iterable[str]:
        raise NotImplementedError(type(node))

    @_emit_node.register
    def _emit_elementwise(self, node: graph.Elementwise) -> Iterable[str]:
        bindings: _Bindings = {"size_t n": node.width}
        used_indices = {op.literal for op in node.formula.operations if op.primitive == "input"}
        inputs = []
        for index, operand in enumerate(node.operands):
            subscript = "i" if operand.width == node.width else "0"
            inputs.append(self._format_read(operand, f"x{index}[{subscript}]", node))
            if index in used_indices:
                bindings |= self._bind_input(operand, f"x{index}")
        code = FormulaCode(node.formula, node.dtype, inputs)
        body = [
            *code.reduction_statements,
            *format_loop("i", "n", *code.statements, f"y[i] = {code.results[0]};"),
        ]
        yield self._emit_call("map", bindings | self._bind_output(node), body)

    @_emit_node.register
    def _emit_gather(self, node: graph.Gather) -> Iterable[str]:
        [source] = node.operands
        indices = node.indices.astype(np.min_scalar_type(source.width))
        body = format_loop(
            "i",
            "n",
            f"const size_t index = {self._format_table_read(indices, 'indices[i]')};",
            f"y[i] = {self._format_read(source, 'x[index]', node)};",
        )
        yield self._emit_call("gather", self._bind_unary(node, indices=indices), body)

    @_emit_node.register
    def _emit_concat(self, node: graph.Concat) -> Iterable[str]:
        offset = 0
        for operand in node.operands:
            bindings = {
                "size_t n": operand.width,
                **self._bind_input(operand),
                **self._bind_output(node, offset),
            }
            body = format_loop("i", "n", f"y[i] = {self._format_read(operand, 'x[i]', node)};")
            yield self._emit_call("copy", bindings, body)
            offset += operand.width

    @_emit_node.register
    def _emit_fractional_part(self, node: graph.FractionalPart) -> Iterable[str]:
        x = self._format_read(node.operands[0], "x[i]", node)
        body = format_loop("i", "n", f"y[i] = {x} - floor({x});")
        yield self._emit_call("fraction", self._bind_unary(node), body)

    @_emit_node.register
    def _emit_search_sorted(self, node: graph.SearchSorted) -> Iterable[str]:
        index_dtype = np.min_scalar_type(len(node.knots))
        first, last = node.first_indices.astype(index_dtype), node.last_indices.astype(index_dtype)
        x = self._format_read(node.operands[0], "x[i]", node)
        bisection = format_block(
            "while (low < high)",
            "const size_t middle = high - (high - low) / 2;",
            f"if ({self._format_table_read(node.knots, 'knots[middle]')} <= {x}) low = middle;",
            "else high = middle - 1;",
        )
        body = format_loop(
            "i",
            "n",
            f"size_t low = {self._format_table_read(first, 'first[i]')};",
            f"size_t high = {self._format_table_read(last, 'last[i]')};",
            *bisection,
            "y[i] = (double)low;",
        )
        bindings = self._bind_unary(node, knots=node.knots, first=first, last=last)
        yield self._emit_call("search", bindings, body)

    @_emit_node.register
    def _emit_lookup(self, node: graph.Lookup) -> Iterable[str]:
        body = format_loop(
            "i",
            "n",
            f"const size_t index = (size_t){self._format_read(node.operands[0], 'x[i]', node)};",
            f"y[i] = {self._format_table_read(node.table, 'table[index]')};",
        )
        yield self._emit_call("lookup", self._bind_unary(node, table=node.table), body)

    @_emit_node.register
    def _emit_affine(self, node: graph.Affine) -> Iterable[str]:
        [source] = node.operands
        bindings = self._bind_unary(node, weights=node.weights, biases=node.biases)
        load_input = (
            f"const {C_TYPES[node.dtype]} value = {self._format_read(source, 'x[i]', node)};"
        )
        weight = self._format_table_read(node.weights, "weights[i * n + j]")
        # The inner loop is over outputs, so a compiler can vectorize it without reordering a sum.
        inner_loop = format_loop("j", "n", f"y[j] += value * {weight};")
        body = [
            *format_loop("j", "n", f"y[j] = {self._format_table_read(node.biases, 'biases[j]')};"),
            *format_loop("i", "m", load_input, *inner_loop),
        ]
        yield self._emit_call("dense", {"size_t m": source.width, **bindings}, body)

    @_emit_node.register
    def _emit_formula_sum(self, node: graph.FormulaSum) -> Iterable[str]:
        [source] = node.operands
        parameters = np.stack(node.parameters, axis=-1)
        _, term_count, parameter_count = parameters.shape
        inputs = [
            self._format_read(source, "x[i]", node),
            *(
                self._format_table_read(parameters, f"p[{index}]")
                for index in range(parameter_count)
            ),
        ]
        code = FormulaCode(node.formula, node.dtype, inputs)
        output_count = len(code.results)
        updates = (f"y[{index}] += {result};" for index, result in enumerate(code.results))
        body = format_loop(
            "i",
            "n",
            *format_loop("j", output_count, "y[j] = 0;"),
            *format_loop(
                "step", term_count, *code.statements, *updates, f"p += {parameter_count};"
            ),
            f"y += {output_count};",
        )
        bindings = self._bind_unary(node, p=parameters) | {"size_t n": source.width}
        yield self._emit_call("embed", bindings, body)


def _get_c_type(values: Array) -> str:
    return C_TYPES.get(values.dtype.type, f"{values.dtype}_t")
