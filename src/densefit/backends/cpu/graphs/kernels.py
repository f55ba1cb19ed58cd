"""A kernel for each type of graph node, and a driver that calls them on each block of rows.

Each element of a node has a slot in the scratch memory: `BLOCK_SIZE` float64 values, one for each
row. Vectors run along the rows. A kernel's `elements` is a table with a row for each of its
`element_count` elements, whose first entry is the offset of the output's slot.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from densefit.backends.cpu.codegen.abi import StructView
from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.vector_math import build_vector_primitives
from densefit.ops.formula import Formula

BLOCK_SIZE, _LANE_COUNT = 32, 8
# The arguments of one call of the driver. The inputs have a row for each column of the table.
CALL_FIELDS = ("inputs", "outputs", "scratch", "row_count", "first_row", "block_row_count")


@dataclass(frozen=True)
class GraphDriver(Kernel):
    """`steps` has the address of each kernel, and then that of its arguments."""

    ARGUMENTS = ("steps", "step_count")

    def emit(self, code: Emitter) -> None:
        call, steps = _get_call(code), code.args.steps.as_pointer("i64")
        with code.loop(call.row_count, BLOCK_SIZE) as first_row:
            row_count = (call.row_count - first_row).minimum(BLOCK_SIZE)
            call.store(first_row=first_row, block_row_count=row_count)
            with code.loop(code.args.step_count * 2, 2) as index:
                kernel, args = (steps[index + own].cast("inttoptr", "ptr") for own in (0, 1))
                code.call_void(kernel, args, code.parameters[1].address)


@dataclass(frozen=True)
class NodeKernel(Kernel):
    ARGUMENTS: ClassVar[tuple[str, ...]] = ("elements", "element_count", "entry_count", "table")

    def emit(self, code: Emitter) -> None:
        args = code.args
        with code.loop(args.element_count * args.entry_count, args.entry_count) as offset:
            self.emit_element(code, args.elements.as_pointer("i64") + offset)

    @abstractmethod
    def emit_element(self, code: Emitter, entries: Pointer) -> None: ...


@dataclass(frozen=True)
class LoadKernel(NodeKernel):
    """Entries: the slot, and the input column. The block's last row fills its last vector."""

    def emit_element(self, code: Emitter, entries: Pointer) -> None:
        call, slot = _get_call(code), _get_slot(code, entries[0])
        column = call.inputs.as_pointer("double") + (entries[1] * call.row_count + call.first_row)
        last_row = call.block_row_count - 1
        with code.loop_nonempty((last_row | (_LANE_COUNT - 1)) + 1) as row:
            slot[row] = column[row.minimum(last_row)]


@dataclass(frozen=True)
class StoreKernel(NodeKernel):
    """Entries: the slot, and the column of the float32 outputs."""

    def emit_element(self, code: Emitter, entries: Pointer) -> None:
        call, slot, width = _get_call(code), _get_slot(code, entries[0]), code.args.element_count
        column = call.outputs.as_pointer("float") + (call.first_row * width + entries[1])
        with code.loop_nonempty(call.block_row_count) as row:
            column[row * width] = slot[row].to("float")


@dataclass(frozen=True)
class ElementwiseKernel(NodeKernel):
    """Entries: the slot, and then each operand's slot or, if it is constant, its float64 bits."""

    formula: Formula
    is_constant: tuple[bool, ...]

    def emit_element(self, code: Emitter, entries: Pointer) -> None:
        operands = [
            entries[index].cast("bitcast", "double").splat(_LANE_COUNT)
            if is_constant
            else _get_slot(code, entries[index])
            for index, is_constant in enumerate(self.is_constant, 1)
        ]
        slot = _get_slot(code, entries[0])
        with _loop_vectors(code) as row:
            vectors = [
                (own if isinstance(own, Value) else (own + row).load(_LANE_COUNT))
                for own in operands
            ]
            inputs = [vector.to(self.scalar_type) for vector in vectors]
            [result] = self.formula.evaluate(build_vector_primitives(inputs[0]), *inputs)
            slot[row] = result.to("double")


@dataclass(frozen=True)
class FractionalPartKernel(NodeKernel):
    """Entries: the slot, and the operand's."""

    def emit_element(self, code: Emitter, entries: Pointer) -> None:
        slot, source = (_get_slot(code, entries[index]) for index in (0, 1))
        with _loop_vectors(code) as row:
            x = (source + row).load(_LANE_COUNT)
            # Adding 2⁵² rounds to an integer. `llvm.floor` would need libm on older processors.
            offset = code.intrinsic("copysign", x.coerce(2.0**52), x)
            remainder = (x - ((x + offset) - offset)).where(abs(x) < 2.0**52, x - x)
            slot[row] = (remainder + 1).where(remainder < 0, remainder)


@dataclass(frozen=True)
class LookupKernel(NodeKernel):
    """Entries: the slot, the indices' slot, and the table's last index, which bounds them."""

    def emit_element(self, code: Emitter, entries: Pointer) -> None:
        slot, source = (_get_slot(code, entries[index]) for index in (0, 1))
        last, table = entries[2].to("double").splat(_LANE_COUNT), code.args.table
        with _loop_vectors(code) as row:
            indices = (source + row).load(_LANE_COUNT)
            slot[row] = _gather_values(table, indices.where(indices > 0, 0).minimum(last))


@dataclass(frozen=True)
class SearchKernel(NodeKernel):
    """Entries: the slot, the values' slot, the first and last index, and the first step."""

    def emit_element(self, code: Emitter, entries: Pointer) -> None:
        slot, source = (_get_slot(code, entries[index]) for index in (0, 1))
        first, last = (entries[index].to("double").splat(_LANE_COUNT) for index in (2, 3))
        step, table = Variable(entries[4]), code.args.table
        with _loop_vectors(code) as row:
            slot[row] = first
        # The rows are the inner loop, so that their loads overlap.
        with code.do_while([step]) as should_repeat:
            steps = step.value.to("double").splat(_LANE_COUNT)
            with _loop_vectors(code) as row:
                x, indices = ((own + row).load(_LANE_COUNT) for own in (source, slot))
                candidates = (indices + steps).minimum(last)
                slot[row] = candidates.where(x >= _gather_values(table, candidates), indices)
            step.value >>= 1
            should_repeat.value = step.value > 0


def _get_call(code: Emitter) -> StructView:
    return StructView(code.parameters[1], CALL_FIELDS)


def _get_slot(code: Emitter, offset: Value) -> Pointer:
    return _get_call(code).scratch.as_pointer("double") + offset


@contextmanager
def _loop_vectors(code: Emitter) -> Iterator[Value]:
    with code.loop_nonempty(_get_call(code).block_row_count, _LANE_COUNT) as row:
        yield row


def _gather_values(table: Value, indices: Value) -> Value:
    values, integers, result = table.as_pointer("double"), indices.to("i32"), indices
    for lane in range(_LANE_COUNT):
        result = result.insert_lane(lane, values[integers.extract_lane(lane)])
    return result
