"""Epilogues: operations fused into a matmul, applied to each result vector in its register."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from densefit.backends.cpu.codegen.ir import Pointer, Value
from densefit.backends.cpu.codegen.kernel import Emitter
from densefit.backends.cpu.codegen.vector_math import build_vector_primitives
from densefit.backends.interface import HYPERPARAMETER_COUNT, Hyperparameter
from densefit.nn.monotonicity import get_projection_formula
from densefit.ops import dropout
from densefit.ops.formula import Formula

# `derivatives`, `gradients`, `signs` and the moments are indexed like `out`, with `out_stride`.
# `column_count` counts the columns from `first_column` to the end of the row of `width` columns.
EPILOGUE_ARGUMENTS = (
    *("out", "out_stride", "column_count", "bias", "derivatives", "layer", "first_column", "width"),
    *("gradients", "shard_stride", "multipliers", "first_moment", "second_moment", "signs"),
)


class VectorPosition(NamedTuple):
    """The position of a result vector, relative to the call's first row and column."""

    row: Value
    column: Value
    offset: Value  # in elements, from `out`
    mask: Value | None = None  # the valid lanes, if the vector can contain padding

    def shift_rows(self, row_count: Value, stride: Value) -> VectorPosition:
        return self._replace(row=self.row + row_count, offset=self.offset + row_count * stride)


# Applies an epilogue to one accumulator. It may return a vector to add to a sum of squares.
type EpilogueFunction = Callable[[VectorPosition, Value], Value | None]


class Epilogue(ABC):
    """Initializes a matmul's accumulators, and consumes their final values."""

    # In a gradient, result rows are rows of a parameter, and the depth is the rows of the batch.
    is_gradient: ClassVar[bool] = False
    allows_zero_depth: ClassVar[bool] = False

    @property
    def cost(self) -> int:
        """The approximate number of instructions for each result vector."""
        return 2

    @property
    def needs_product(self) -> bool:
        """False if the initial value of the accumulator is already final."""
        return True

    @property
    def has_sum_of_squares(self) -> bool:
        return False

    def initialize_accumulator(self, code: Emitter, position: VectorPosition) -> Value:
        return code.zeros()

    @abstractmethod
    def build_function(self, code: Emitter) -> EpilogueFunction:
        """Load the tile-invariant operands, and return the function to apply to each vector."""

    def prefetch(self, code: Emitter, position: VectorPosition) -> None:  # noqa: B027
        """Prefetch the memory that the epilogue will access at `position`."""


@dataclass(frozen=True)
class ActivationEpilogue(Epilogue):
    """out = formula(bias + product). A second output of `formula` is stored in `derivatives`."""

    formula: Formula
    has_dropout: bool = False

    @property
    def cost(self) -> int:
        return self.formula.cost + 12 * self.has_dropout

    def initialize_accumulator(self, code: Emitter, position: VectorPosition) -> Value:
        return (code.as_floats(code.args.bias) + position.column).load(code.lane_count)

    def prefetch(self, code: Emitter, position: VectorPosition) -> None:
        for address in (code.args.out, code.args.derivatives)[: len(self.formula.outputs)]:
            (code.as_floats(address) + position.offset).prefetch()

    def build_function(self, code: Emitter) -> EpilogueFunction:
        destinations = code.as_floats(code.args.out), code.as_floats(code.args.derivatives)
        draw_mask = _build_dropout_function(code) if self.has_dropout else None

        def apply_activation(position: VectorPosition, z: Value) -> None:
            results = self.formula.evaluate(build_vector_primitives(z), z)
            dropout_mask = draw_mask(position) if draw_mask else None
            for destination, result in zip(destinations, results, strict=False):
                result = result if dropout_mask is None else result * dropout_mask
                result = result if position.mask is None else result.where(position.mask, 0)
                (destination + position.offset).store(result)

        return apply_activation


def _build_dropout_function(code: Emitter) -> Callable[[VectorPosition], Value]:
    """Return a function that draws the dropout mask, 0 or 1/(1 − rate), of one vector."""
    args, rate = code.args, code.load_hyperparameter(Hyperparameter.DROPOUT)
    key_parts = (value.to("i32") for value in (code.job.seed, code.frame.step, args.layer))
    key = dropout.compute_layer_key(*key_parts).splat(code.lane_count)
    threshold = (rate * dropout.DRAW_RANGE).splat(code.lane_count)
    scale = (1 / (1 - rate)).splat(code.lane_count)
    width = args.width
    base_index = (code.frame.block_offset + args.first_row) * width + args.first_column

    def draw_mask(position: VectorPosition) -> Value:
        unit_index = (base_index + position.row * width + position.column).to("i32")
        draws = dropout.draw_integer(key, code.iota(code.lane_count) + unit_index)
        return scale.where(draws.to(code.scalar_type) >= threshold, 0)

    return draw_mask


@dataclass(frozen=True)
class DeltaEpilogue(Epilogue):
    """out *= product, which turns the forward pass's activation derivatives into deltas."""

    def prefetch(self, code: Emitter, position: VectorPosition) -> None:
        (code.as_floats(code.args.out) + position.offset).prefetch()

    def build_function(self, code: Emitter) -> EpilogueFunction:
        out = code.as_floats(code.args.out)

        def store_delta(position: VectorPosition, product: Value) -> None:
            derivatives = out + position.offset
            derivatives.store(derivatives.load(code.lane_count) * product)

        return store_delta


@dataclass(frozen=True)
class AccumulateEpilogue(Epilogue):
    """out += product, in the same summation order as one matmul over the combined depth."""

    is_gradient = allows_zero_depth = True

    overwrites: bool = False  # out = product

    def initialize_accumulator(self, code: Emitter, position: VectorPosition) -> Value:
        if self.overwrites:
            return code.zeros()
        return (code.as_floats(code.args.out) + position.offset).load(code.lane_count)

    def build_function(self, code: Emitter) -> EpilogueFunction:
        out = code.as_floats(code.args.out)
        return lambda position, accumulator: (out + position.offset).store(accumulator)


@dataclass(frozen=True)
class UpdateEpilogue(Epilogue):
    """Apply the optimizer's `formula` to the parameters in `out` and to their moments.

    The gradient is the product or, if `shard_count` is positive, the sum of that many stored
    `gradients`, which are `shard_stride` elements apart.
    """

    is_gradient = True

    formula: Formula
    has_l2_penalty: bool  # sum the squares of the parameters before the update
    shard_count: int = 0
    clears_gradients: bool = False
    has_multipliers: bool = False  # `multipliers` points to factors for the rate and the decay
    has_signs: bool = False  # project the updated parameters onto `signs`

    @property
    def cost(self) -> int:
        return self.formula.cost + 2 * len(self.formula.outputs)

    @property
    def needs_product(self) -> bool:
        return not self.shard_count

    @property
    def has_sum_of_squares(self) -> bool:
        return self.has_l2_penalty

    def _load_state_pointers(self, code: Emitter) -> list[Pointer]:
        addresses = (code.args.out, code.args.first_moment, code.args.second_moment)
        return [code.as_floats(address) for address in addresses[: len(self.formula.outputs)]]

    def _load_shard_pointers(self, code: Emitter) -> list[Pointer]:
        gradients, stride = code.as_floats(code.args.gradients), code.args.shard_stride
        return [gradients + stride * shard for shard in range(self.shard_count)]

    def prefetch(self, code: Emitter, position: VectorPosition) -> None:
        for array in self._load_state_pointers(code):
            (array + position.offset).prefetch()

    def initialize_accumulator(self, code: Emitter, position: VectorPosition) -> Value:
        shards = self._load_shard_pointers(code)
        gradients = [(shard + position.offset).load(code.lane_count) for shard in shards]
        return sum(gradients[1:], gradients[0]) if gradients else code.zeros()

    def build_function(self, code: Emitter) -> EpilogueFunction:
        state = self._load_state_pointers(code)
        shards_to_clear = self._load_shard_pointers(code) if self.clears_gradients else []
        hyperparameters = [
            code.load_hyperparameter(index).splat(code.lane_count)
            for index in range(HYPERPARAMETER_COUNT)
        ]
        if self.has_multipliers:
            for index, hyperparameter in enumerate((Hyperparameter.RATE, Hyperparameter.DECAY)):
                hyperparameters[hyperparameter] *= code.as_floats(code.args.multipliers)[index]
        l2, decay = hyperparameters[Hyperparameter.L2], hyperparameters[Hyperparameter.DECAY]
        coefficients = hyperparameters[Hyperparameter.RATE :]

        def apply_update(position: VectorPosition, gradient: Value) -> Value | None:
            pointers = [array + position.offset for array in state]
            weight, *moments = (pointer.load(code.lane_count) for pointer in pointers)
            inputs = (l2, decay, weight, gradient, *moments, *coefficients)
            results = self.formula.evaluate(build_vector_primitives(weight), *inputs)
            if self.has_signs:
                signs = (code.as_floats(code.args.signs) + position.offset).load(code.lane_count)
                primitives = build_vector_primitives(weight)
                results[:1] = get_projection_formula().evaluate(primitives, results[0], signs)
            for pointer, result in zip(pointers, results, strict=True):
                pointer.store(result)
            for shard in shards_to_clear:
                (shard + position.offset).store(code.zeros())
            return weight if self.has_l2_penalty else None

        return apply_update
