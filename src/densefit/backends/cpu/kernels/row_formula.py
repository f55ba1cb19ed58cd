"""Code generation for formulas with row reductions, such as softmax's maximum and sum."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from densefit.backends.cpu.codegen.ir import Pointer, Type, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter
from densefit.backends.cpu.codegen.lanes import reduce_vectors
from densefit.backends.cpu.codegen.vector_math import build_vector_primitives
from densefit.ops.formula import TRANSCENDENTAL, Formula

# primitive → (binary operation, identity element)
_REDUCTIONS: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "row_max": (Value.maximum, -math.inf),
    "row_sum": (operator.add, 0),
}


class RowTile(NamedTuple):
    """`height` interleaved rows, processed in chunks of `lane_count` columns."""

    height: int
    lane_count: int
    is_single_chunk: bool  # a whole row fits in one chunk


class RowChunk(NamedTuple):
    """One vector of one row of a tile."""

    row: int
    column: Value
    mask: Value | None  # the valid lanes, in the last chunk of a row

    def apply_mask(self, value: Value, fill_value: float = 0) -> Value:
        return value if self.mask is None else value.where(self.mask, fill_value)


# For one column of a tile: each row's chunk, with the requested values.
type ChunkValues = list[tuple[RowChunk, list[Value]]]


def find_cached_operations(formula: Formula) -> list[int]:
    """Return the transcendental operations before the last reduction, which later passes reload."""
    primitives = [operation.primitive for operation in formula.operations]
    last_reduction = max((i for i, name in enumerate(primitives) if name in _REDUCTIONS), default=0)
    return [i for i, name in enumerate(primitives[:last_reduction]) if name in TRANSCENDENTAL]


class RowFormulaEmitter:
    """Emits one pass over a tile's columns for each reduction, and a final pass for the outputs.

    Values that are uniform along a row are computed once for the tile, with one lane for each row.
    `args.scratch` must hold `args.stride` elements for each tile row and each cached operation.
    """

    def __init__(
        self,
        code: Emitter,
        formula: Formula,
        tile: RowTile,
        load_input: Callable[[RowChunk, int], Value],
    ) -> None:
        self._code, self._formula, self._tile, self._load_input = code, formula, tile, load_input
        self.zeros = code.constant(Type(code.scalar_type, tile.lane_count), 0)
        self._primitives = build_vector_primitives(self.zeros)
        # Both map operation indices to values: with one lane for each row, and for each row.
        self._uniform_values: dict[int, Value] = {}
        self._row_values: list[dict[int, Value]] = [{} for _ in range(tile.height)]
        self._cached_operations = find_cached_operations(formula)
        self._stored_operations = set[int]()  # those that an earlier pass wrote to `scratch`

    def loop_outputs(self, carried: Sequence[Variable] = ()) -> Iterator[ChunkValues]:
        """Emit the reduction passes, then loop over the tile's columns with the outputs."""
        for index, (primitive, operands, literal) in enumerate(self._formula.operations):
            if primitive == "constant":
                self._uniform_values[index] = self._primitives[primitive](literal)
                for values in self._row_values:
                    values[index] = self._uniform_values[index]
            elif primitive in _REDUCTIONS:
                self._broadcast_uniform(index, self._emit_reduction(primitive, operands[0]))
            elif operands and self._uniform_values.keys() >= set(operands):
                inputs = map(self._uniform_values.get, operands)
                self._broadcast_uniform(index, self._primitives[primitive](*inputs))
        return self._emit_pass(self._formula.outputs, carried)

    def _broadcast_uniform(self, index: int, vector: Value) -> None:
        """Record a vector with one lane for each row, and broadcast each lane to its row."""
        self._uniform_values[index], (height, lane_count, _) = vector, self._tile
        for row, values in enumerate(self._row_values):
            values[index] = vector if height == 1 else vector.shuffle([row] * lane_count)

    def _emit_reduction(self, primitive: str, operand: int) -> Value:
        combine, identity = _REDUCTIONS[primitive]
        accumulators = [Variable(self.zeros.coerce(identity)) for _ in self._row_values]
        for chunks in self._emit_pass([operand], accumulators):
            for accumulator, (chunk, (term,)) in zip(accumulators, chunks, strict=True):
                term = chunk.apply_mask(term, identity)
                accumulator.value = (
                    term if self._tile.is_single_chunk else combine(accumulator.value, term)
                )
        return reduce_vectors([accumulator.value for accumulator in accumulators], combine)

    def _emit_pass(
        self, indices: Sequence[int], carried: Sequence[Variable]
    ) -> Iterator[ChunkValues]:
        """Loop over the tile's columns with the values of the operations at `indices`."""
        code, is_single_chunk, stored = self._code, self._tile.is_single_chunk, set[int]()
        for column, mask in self._loop_columns(carried):
            chunks = []
            for row in code.interleave(range(self._tile.height)):
                values = self._row_values[row] if is_single_chunk else dict(self._row_values[row])
                chunk = RowChunk(row, column, mask)
                chunks.append((chunk, [self._emit_operation(i, chunk, values) for i in indices]))
                stored |= values.keys() & set(self._cached_operations)
            yield chunks
        self._stored_operations |= stored

    def _loop_columns(self, carried: Sequence[Variable]) -> Iterator[tuple[Value, Value | None]]:
        """Yield (column, mask) for the main loop, if any, and then for the masked tail."""
        code, lane_count = self._code, self._tile.lane_count
        column_count = code.args.column_count
        tail_column = column_count.coerce(0)
        if not self._tile.is_single_chunk:
            tail_column = (column_count - 1) & -lane_count
            self._scratch_rows = self._compute_scratch_rows()
            with code.loop_nonempty(tail_column, lane_count, carried) as column:
                yield column, None
        yield tail_column, code.mask_first_lanes(column_count - tail_column, lane_count)

    def _compute_scratch_rows(self) -> list[Pointer]:
        scratch, stride = self._code.as_floats(self._code.args.scratch), self._code.args.stride
        row_count = len(self._cached_operations) * self._tile.height
        return [scratch + stride * row for row in range(row_count)]

    def _emit_operation(self, index: int, chunk: RowChunk, values: dict[int, Value]) -> Value:
        """Return the operation's value in `chunk`, memoized in `values`."""
        if index in values:
            return values[index]
        primitive, operands, literal = self._formula.operations[index]
        if primitive == "input":
            values[index] = self._load_input(chunk, int(literal))
        elif index in self._stored_operations:
            values[index] = self._get_scratch_pointer(index, chunk).load(self._tile.lane_count)
        else:
            inputs = (self._emit_operation(operand, chunk, values) for operand in operands)
            values[index] = self._primitives[primitive](*inputs)
            if index in self._cached_operations and not self._tile.is_single_chunk:
                self._get_scratch_pointer(index, chunk).store(values[index])
        return values[index]

    def _get_scratch_pointer(self, index: int, chunk: RowChunk) -> Pointer:
        row = self._cached_operations.index(index) * self._tile.height + chunk.row
        return self._scratch_rows[row] + chunk.column
