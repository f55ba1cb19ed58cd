"""`GraphProgram`: a graph as a list of kernel calls. Kernels are shared between all graphs."""

from collections.abc import Sequence
from functools import singledispatchmethod

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.compiler import MachineCode, compile_kernels, get_machine_code
from densefit.backends.cpu.codegen.target import get_host_target
from densefit.backends.cpu.graphs import kernels
from densefit.ops import graph


class GraphProgram:
    """Computes `output` from `sources`, the nodes whose values the caller supplies.

    A row's result does not depend on the other rows. Several threads may call `run` at once.
    """

    def __init__(self, output: graph.Node, sources: Sequence[graph.Node]) -> None:
        self._output_width, self._scratch_size = output.width, 0
        self._machine_codes: list[MachineCode] = []
        self._arguments: list[Array] = []
        self._tables: list[Array] = []  # which the arguments point to
        self._slots = {node: self._allocate_slots(node) for node in sources}
        loaded = np.concatenate([self._slots[node] for node in sources])
        self._add_step(kernels.LoadKernel("double"), [loaded, np.arange(len(loaded))])
        for node in graph.sort_topologically(output):
            if node not in self._slots:
                self._slots[node] = self._plan_node(node)
        columns = np.arange(output.width)
        self._add_step(kernels.StoreKernel("double"), [self._slots[output], columns])
        self._input_width = len(loaded)
        self._driver = get_machine_code(kernels.GraphDriver("double"), get_host_target())
        compile_kernels([self._driver, *self._machine_codes])
        pairs = zip(self._machine_codes, self._arguments, strict=True)
        self._steps = np.array([(code.address, own.ctypes.data) for code, own in pairs])
        self._driver_arguments = np.array([self._steps.ctypes.data, len(self._steps)])
        self._driver_address = self._driver_arguments.ctypes.data

    def run(self, inputs: Array, outputs: Array | None = None) -> Array:
        """Return float32 outputs with shape (rows, width).

        `inputs` has a row for each element of the sources, and a column for each row of the table.
        """
        inputs = np.ascontiguousarray(inputs, np.float64)
        shape = inputs.shape[1], self._output_width
        outputs = np.empty(shape, np.float32) if outputs is None else outputs
        assert len(inputs) == self._input_width
        assert (outputs.shape, outputs.dtype.char, outputs.flags.c_contiguous) == (shape, "f", True)
        # The call's fields, and then the slots.
        memory = np.empty(len(kernels.CALL_FIELDS) + self._scratch_size + 8, np.int64)
        address = memory.ctypes.data
        scratch = (address + 8 * len(kernels.CALL_FIELDS) + 63) & -64
        memory[:4] = inputs.ctypes.data, outputs.ctypes.data, scratch, len(outputs)
        self._driver.call(self._driver_address, address)
        return outputs

    def _allocate_slots(self, node: graph.Node) -> Array:
        start = self._scratch_size
        self._scratch_size += node.width * kernels.BLOCK_SIZE
        return np.arange(start, self._scratch_size, kernels.BLOCK_SIZE)

    def _add_step(
        self, kernel: kernels.NodeKernel, entries: list[Array | int], table: Array | None = None
    ) -> Array:
        """Return the first of `entries`. Each has a value for each element, or one for all."""
        elements = np.ascontiguousarray(np.column_stack(np.broadcast_arrays(*entries)), np.int64)
        values = np.ascontiguousarray(0 if table is None else table, np.float64)
        self._tables += [elements, values]
        self._arguments.append(
            np.array([elements.ctypes.data, *elements.shape, values.ctypes.data])
        )
        self._machine_codes.append(get_machine_code(kernel, get_host_target()))
        return elements[:, 0]

    def _list_entries(self, node: graph.Node) -> list[Array | int]:
        return [self._allocate_slots(node), *(self._slots[own] for own in node.operands)]

    @singledispatchmethod
    def _plan_node(self, node: graph.Node) -> Array:
        """Add the node's step, if it needs one, and return its slots."""
        raise NotImplementedError(type(node))

    @_plan_node.register
    def _plan_constant(self, node: graph.Constant) -> Array:
        """Only elementwise nodes take constants, and they take the values in place of slots."""
        return node.values.astype(np.float64).view(np.int64)

    @_plan_node.register
    def _plan_gather(self, node: graph.Gather) -> Array:
        return np.asarray(self._slots[node.operands[0]][node.indices])

    @_plan_node.register
    def _plan_concat(self, node: graph.Concat) -> Array:
        return np.concatenate([self._slots[operand] for operand in node.operands])

    @_plan_node.register
    def _plan_elementwise(self, node: graph.Elementwise) -> Array:
        scalar_type = "double" if node.dtype is np.float64 else "float"
        is_constant = tuple(isinstance(operand, graph.Constant) for operand in node.operands)
        kernel = kernels.ElementwiseKernel(scalar_type, node.formula, is_constant)
        return self._add_step(kernel, self._list_entries(node))

    @_plan_node.register
    def _plan_fractional_part(self, node: graph.FractionalPart) -> Array:
        return self._add_step(kernels.FractionalPartKernel("double"), self._list_entries(node))

    @_plan_node.register
    def _plan_lookup(self, node: graph.Lookup) -> Array:
        entries = [*self._list_entries(node), len(node.table) - 1]
        return self._add_step(kernels.LookupKernel("double"), entries, node.table)

    @_plan_node.register
    def _plan_search_sorted(self, node: graph.SearchSorted) -> Array:
        first, last = node.first_indices, node.last_indices
        steps = 2 ** np.log2(np.maximum(last - first, 1)).astype(np.int64)
        entries = [*self._list_entries(node), first, last, steps]
        return self._add_step(kernels.SearchKernel("double"), entries, node.knots)
