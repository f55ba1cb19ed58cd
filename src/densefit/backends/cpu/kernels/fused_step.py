"""One kernel for a whole training step of a few rows.

Such a step is mostly latency, and the setup of a dozen calls. Here every size is a constant, and
the gather, the loss and the epilogues are inlined between products that need no bounds checks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product
from operator import add
from typing import NamedTuple

from densefit.backends.cpu.codegen.ir import I64, Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.lanes import reduce_vectors
from densefit.backends.cpu.kernels.epilogues import (
    ActivationEpilogue,
    DeltaEpilogue,
    Epilogue,
    UpdateEpilogue,
    VectorPosition,
)
from densefit.backends.cpu.kernels.gather import GatherKernel
from densefit.backends.cpu.kernels.outputs import LossKernel
from densefit.backends.cpu.kernels.tiles import (
    accumulate_squares,
    add_products,
    apply_epilogue,
    load_vectors,
    loop_penalty_groups,
)
from densefit.backends.storage import CACHE_LINE_BYTES, Slot

_ACCUMULATOR_COUNT = 8  # independent dependency chains that hide the multiply-add latency
MAX_FUSED_BATCH_SIZE = _ACCUMULATOR_COUNT
_MAX_UPDATE_VECTORS = 4
_LOOKAHEAD_ROWS = 8


class FusedParameter(NamedTuple):
    slot: Slot
    update: UpdateEpilogue
    multipliers_offset: int  # in `workspace`


class FusedLayer(NamedTuple):
    """A dense layer. Its matrices are slots of `workspace`, with one row for each batch row."""

    weights: FusedParameter
    biases: FusedParameter
    activation: ActivationEpilogue
    inputs: Slot
    outputs: Slot
    deltas: Slot  # these hold the activation's derivatives until the backward pass


def _loop_blocks(
    code: Emitter, count: int, size: int, carried: Sequence[Variable] = ()
) -> Iterator[tuple[Value, int]]:
    """Loop over range(count) as (start, length). The body is emitted again for a short block."""
    whole_count = count - count % size
    if whole_count > size:
        with code.loop_nonempty(code.constant(I64, whole_count), size, carried) as start:
            yield start, size
    elif whole_count:
        yield code.constant(I64, 0), size
    if count > whole_count:
        yield code.constant(I64, whole_count), count - whole_count


def _sum_chains(chains: Sequence[Sequence[Variable]]) -> list[Value]:
    return [reduce(add, (term.value for term in terms)) for terms in zip(*chains, strict=True)]


@dataclass(frozen=True)
class FusedStepKernel(Kernel):
    """Take one step. `loss_sums` has an entry for each row of the batch, then the L2 penalty."""

    ARGUMENTS = ("parameters", "first_moment", "second_moment", "workspace", "scratch", "loss_sums")

    batch_size: int
    layers: tuple[FusedLayer, ...]
    loss: LossKernel

    def emit(self, code: Emitter) -> None:
        step, layers = _StepEmitter(code, self.batch_size), self.layers
        step.emit_gather(layers[0].inputs)
        for index, layer in enumerate(layers):
            step.emit_forward(index, layer)
        step.emit_loss(self.loss, layers[-1])
        for index in reversed(range(1, len(layers))):
            step.emit_deltas(layers[index], layers[index - 1].deltas)
        step.emit_updates(layers)


class _StepEmitter:
    def __init__(self, code: Emitter, batch_size: int) -> None:
        self._code, self._rows = code, range(batch_size)
        self._args: dict[str, Value] = {
            name: getattr(code.args, name) for name in FusedStepKernel.ARGUMENTS
        }

    def _get_address(self, offset: int, buffer: str = "workspace") -> Value:
        return self._args[buffer] + offset * self._code.vector_type.bits // 8

    def _get_row(self, slot: Slot, row: Value | int, buffer: str = "workspace") -> Pointer:
        return self._code.as_floats(self._get_address(slot.offset, buffer)) + row * slot.stride

    def _count_vectors(self, slot: Slot) -> int:
        return -(-slot.column_count // self._code.lane_count)

    def emit_gather(self, inputs: Slot) -> None:
        code, width = self._code, inputs.column_count
        with code.bind_args(
            row_count=len(self._rows),
            width=width,
            column_count=width,
            out=self._get_address(inputs.offset),
            out_stride=inputs.stride,
        ):
            GatherKernel(code.scalar_type).emit(code)
            line_length = CACHE_LINE_BYTES * 8 // code.vector_type.bits
            for row in self._rows:
                index = code.load_sample_index(
                    code.constant(I64, row), code.constant(I64, _LOOKAHEAD_ROWS)
                )
                sample = code.as_floats(code.job.inputs) + index * width
                for column, _ in _loop_blocks(code, width, line_length):
                    (sample + column).prefetch()
                (sample + (width - 1)).prefetch()

    def emit_forward(self, index: int, layer: FusedLayer) -> None:
        slot, outputs = layer.weights.slot, layer.outputs
        with self._code.bind_args(
            out=self._get_address(outputs.offset),
            derivatives=self._get_address(layer.deltas.offset),
            bias=self._get_address(layer.biases.slot.offset, "parameters"),
            layer=index,
            width=outputs.column_count,
        ):
            emit_product = self._emit_dot_products if slot.is_transposed else self._emit_row_sums
            emit_product(layer.inputs, slot, outputs, layer.activation)

    def emit_loss(self, kernel: LossKernel, layer: FusedLayer) -> None:
        code, logits = self._code, layer.outputs
        for row in self._rows[1:]:  # the rows that a short batch lacks must add no gradient
            for vector, _ in _loop_blocks(code, self._count_vectors(logits), 1):
                self._get_row(layer.deltas, row)[vector * code.lane_count] = code.zeros()
        with code.bind_args(
            row_count=len(self._rows),
            column_count=logits.column_count,
            logits=self._get_address(logits.offset),
            stride=logits.stride,
            scratch=self._args["scratch"],
            deltas=self._get_address(layer.deltas.offset),
            row_losses=self._args["loss_sums"],
            scales_by_batch=1,
            lookahead=_LOOKAHEAD_ROWS,
        ):
            kernel.emit(code)

    def emit_deltas(self, layer: FusedLayer, out: Slot) -> None:
        slot = layer.weights.slot
        with self._code.bind_args(out=self._get_address(out.offset)):
            emit_product = self._emit_row_sums if slot.is_transposed else self._emit_dot_products
            emit_product(layer.deltas, slot, out, DeltaEpilogue())

    def _locate_vectors(self, out: Slot, column: Value, count: int) -> list[VectorPosition]:
        """Return the positions of `count` vectors in each batch row, row by row."""
        code, positions = self._code, []
        for row, index in product(self._rows, range(count)):
            start = column + index * code.lane_count
            has_padding = index == count - 1 and out.column_count % code.lane_count
            mask = code.mask_first_lanes(out.column_count - start) if has_padding else None
            positions.append(
                VectorPosition(column.coerce(row), start, start + row * out.stride, mask)
            )
        return positions

    def _emit_row_sums(self, lhs: Slot, weights: Slot, out: Slot, epilogue: Epilogue) -> None:
        """Compute out = epilogue(lhs @ weights), for the weights as they are stored."""
        code, row_count = self._code, len(self._rows)
        for vector, width in _loop_blocks(
            code, self._count_vectors(out), _ACCUMULATOR_COUNT // row_count
        ):
            column = vector * code.lane_count
            positions = self._locate_vectors(out, column, width)
            chain_count = min(_ACCUMULATOR_COUNT // len(positions), -(-weights.row_count // 4))
            chains = [
                [
                    Variable(epilogue.initialize_accumulator(code, position))
                    for position in positions
                ]
            ]
            chains += [[Variable(code.zeros()) for _ in positions] for _ in range(1, chain_count)]
            for start, count in _loop_blocks(
                code, weights.row_count, chain_count, [*chain(*chains)]
            ):
                for index, accumulators in enumerate(chains[:count]):
                    vectors = load_vectors(
                        code, self._get_row(weights, start + index, "parameters") + column, width
                    )
                    for row in self._rows:
                        factor = self._get_row(lhs, row)[start + index].splat(code.lane_count)
                        add_products(accumulators[row * width : (row + 1) * width], factor, vectors)
            apply_epilogue(code, epilogue.build_function(code), positions, _sum_chains(chains))

    def _emit_dot_products(self, lhs: Slot, weights: Slot, out: Slot, epilogue: Epilogue) -> None:
        """Compute out = epilogue(lhs @ weights.T), for the weights as they are stored."""
        code, tile_width = self._code, _ACCUMULATOR_COUNT // len(self._rows)
        for column, width in _loop_blocks(code, out.column_count, code.lane_count):
            partial_sums: list[list[Value]] = [[] for _ in self._rows]
            for start in range(0, width, tile_width):
                indices = range(start, min(width, start + tile_width))
                rhs_rows = [self._get_row(weights, column + i, "parameters") for i in indices]
                tile = self._emit_dot_tile(lhs, rhs_rows)
                for row, sums in enumerate(partial_sums):
                    sums += tile[row * len(indices) : (row + 1) * len(indices)]
            positions = self._locate_vectors(out, column, 1)
            results = [
                reduce_vectors(sums) + epilogue.initialize_accumulator(code, position)
                for sums, position in zip(partial_sums, positions, strict=True)
            ]
            apply_epilogue(code, epilogue.build_function(code), positions, results)

    def _emit_dot_tile(self, lhs: Slot, rhs_rows: list[Pointer]) -> list[Value]:
        """Return a vector of partial sums for each pair of a batch row and one of `rhs_rows`."""
        code, width, vector_count = self._code, len(rhs_rows), self._count_vectors(lhs)
        result_count = len(self._rows) * width
        chain_count = min(_ACCUMULATOR_COUNT // result_count, -(-vector_count // 2))
        chains = [[Variable(code.zeros()) for _ in range(result_count)] for _ in range(chain_count)]
        for start, count in _loop_blocks(code, vector_count, chain_count, [*chain(*chains)]):
            for index, accumulators in enumerate(chains[:count]):
                k = (start + index) * code.lane_count
                vectors = [(rhs_row + k).load(code.lane_count) for rhs_row in rhs_rows]
                for row in self._rows:
                    factor = (self._get_row(lhs, row) + k).load(code.lane_count)
                    add_products(accumulators[row * width : (row + 1) * width], factor, vectors)
        return _sum_chains(chains)

    def emit_updates(self, layers: Sequence[FusedLayer]) -> None:
        code, penalties = self._code, self._args["loss_sums"] + 8 * len(self._rows)
        with (
            code.bind_args(rows_per_group=1, penalties=penalties),
            loop_penalty_groups(code, layers[0].weights.update, code.constant(I64, 1)) as group,
            accumulate_squares(code, group[-1], _MAX_UPDATE_VECTORS) as squares,
        ):
            for layer in reversed(layers):
                operands = layer.inputs, layer.deltas
                lhs, rhs = operands[::-1] if layer.weights.slot.is_transposed else operands
                self._emit_update(layer.biases, None, layer.deltas, [])
                self._emit_update(layer.weights, lhs, rhs, squares)

    def _emit_update(
        self, parameter: FusedParameter, lhs: Slot | None, rhs: Slot, squares: list[Variable]
    ) -> None:
        """Apply the gradient lhs.T @ rhs. Without `lhs`, it is the sum of the rows of `rhs`."""
        code, slot = self._code, parameter.slot
        with code.bind_args(
            out=self._get_address(slot.offset, "parameters"),
            first_moment=self._get_address(slot.offset, "first_moment"),
            second_moment=self._get_address(slot.offset, "second_moment"),
            multipliers=self._get_address(parameter.multipliers_offset),
        ):
            function = parameter.update.build_function(code)
        for vector, width in _loop_blocks(
            code, self._count_vectors(slot), _MAX_UPDATE_VECTORS, squares
        ):
            columns = [(vector + index) * code.lane_count for index in range(width)]
            vectors = [
                load_vectors(code, self._get_row(rhs, row) + columns[0], width)
                for row in self._rows
            ]
            for k, _ in _loop_blocks(code, slot.row_count, 1, squares):
                terms = vectors
                if lhs is not None:
                    factors = (
                        self._get_row(lhs, row)[k].splat(code.lane_count) for row in self._rows
                    )
                    terms = [
                        [factor * x for x in own]
                        for factor, own in zip(factors, vectors, strict=True)
                    ]
                gradients = [reduce(add, own) for own in zip(*terms, strict=True)]
                positions = [
                    VectorPosition(k, column, k * slot.stride + column) for column in columns
                ]
                apply_epilogue(code, function, positions, gradients, squares)
