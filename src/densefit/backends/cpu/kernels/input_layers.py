"""The forward and gradient kernels of each type of input layer."""

from abc import abstractmethod
from dataclasses import dataclass

from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.codegen.lanes import reduce_vectors
from densefit.backends.cpu.codegen.vector_math import build_vector_primitives
from densefit.nn.layers import InputLayer, NumericEmbedding, Scale
from densefit.ops import embedding
from densefit.ops.embedding import OUTPUT_COUNT, PARAMETER_COUNT, STEP_COUNT


@dataclass(frozen=True)
class InputLayerKernel(Kernel):
    """Computes `outputs` or, if `is_gradient`, reads deltas from them and adds to `gradients`.

    `inputs` and `outputs` start at the layer's own columns. It may read a vector past them, but
    must not write there. Its parameters, and their gradients, lie `parameter_stride` apart.
    """

    ARGUMENTS = (
        *("first_row", "row_count", "input_width"),
        *("inputs", "input_stride", "outputs", "output_stride"),
        *("parameters", "gradients", "parameter_stride"),
    )

    is_gradient: bool

    def emit(self, code: Emitter) -> None:
        if self.is_gradient:
            self.emit_gradient(code)
            return
        with code.loop(code.load_row_count()) as row:
            self.emit_row(code, *_get_row_pointers(code, row))

    @abstractmethod
    def emit_row(self, code: Emitter, inputs: Pointer, outputs: Pointer) -> None: ...

    @abstractmethod
    def emit_gradient(self, code: Emitter) -> None:
        """Add the rows in order, so that the sum does not depend on how they are split."""


def _get_row_pointers(code: Emitter, row: Value) -> tuple[Pointer, Pointer]:
    args = code.args
    return (
        code.as_floats(args.inputs) + row * args.input_stride,
        code.as_floats(args.outputs) + row * args.output_stride,
    )


@dataclass(frozen=True)
class ScaleKernel(InputLayerKernel):
    def emit_row(self, code: Emitter, inputs: Pointer, outputs: Pointer) -> None:
        width, lanes = code.args.input_width, code.lane_count

        def compute_vector(column: Value) -> Value:
            factors = (code.as_floats(code.args.parameters) + column).load(lanes)
            return (inputs + column).load(lanes) * factors

        last_column = (width - 1) & -lanes
        with code.loop(last_column, lanes) as column:
            outputs[column] = compute_vector(column)
        mask = code.mask_first_lanes(width - last_column)
        (outputs + last_column).store(compute_vector(last_column), mask)

    def emit_gradient(self, code: Emitter) -> None:
        args, lanes = code.args, code.lane_count
        with code.loop(args.input_width, lanes) as column:
            gradients = code.as_floats(args.gradients) + column
            total = Variable(gradients.load(lanes))
            with code.loop(code.load_row_count(), 1, [total]) as row:
                x, delta = ((start + column).load(lanes) for start in _get_row_pointers(code, row))
                total.value += x * delta
            gradients.store(total.value.where(code.mask_first_lanes(args.input_width - column), 0))


@dataclass(frozen=True)
class NumericEmbeddingKernel(InputLayerKernel):
    def emit_row(self, code: Emitter, inputs: Pointer, outputs: Pointer) -> None:
        lanes, formula = max(code.lane_count, OUTPUT_COUNT), embedding.get_forward_formula()
        with code.loop(code.args.input_width) as column:
            x, parts = inputs[column].splat(lanes), []
            for step in code.interleave(range(0, STEP_COUNT, lanes)):
                pointers = self._locate(code, code.args.parameters, column * STEP_COUNT + step)
                parameters = (pointer.load(lanes) for pointer in pointers)
                parts.append(formula.evaluate(build_vector_primitives(x), x, *parameters))
            totals = [sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True)]
            outputs[column * OUTPUT_COUNT] = reduce_vectors(totals).shuffle(range(OUTPUT_COUNT))

    def emit_gradient(self, code: Emitter) -> None:
        args, lanes, formula = code.args, code.lane_count, embedding.get_gradient_formula()
        with code.loop(args.input_width * STEP_COUNT, lanes) as step:
            column, gradients = step // STEP_COUNT, self._locate(code, args.gradients, step)
            parameters = self._locate(code, args.parameters, step)
            totals = [Variable(pointer.load(lanes)) for pointer in gradients]
            with code.loop(code.load_row_count(), 1, totals) as row:
                inputs, outputs = _get_row_pointers(code, row)
                x, outputs = inputs[column].splat(lanes), outputs + column * OUTPUT_COUNT
                values = [pointer.load(lanes) for pointer in parameters]
                deltas = [outputs[index].splat(lanes) for index in range(OUTPUT_COUNT)]
                terms = formula.evaluate(build_vector_primitives(x), x, *values, *deltas)
                for total, term in zip(totals, terms, strict=True):
                    total.value += term
            for pointer, total in zip(gradients, totals, strict=True):
                pointer.store(total.value)

    @staticmethod
    def _locate(code: Emitter, address: Value, offset: Value) -> list[Pointer]:
        """Return a pointer to element `offset` of each parameter."""
        first, stride = code.as_floats(address) + offset, code.args.parameter_stride
        return [first + stride * index for index in range(PARAMETER_COUNT)]


INPUT_LAYER_KERNELS: dict[type[InputLayer], type[InputLayerKernel]] = {
    Scale: ScaleKernel,
    NumericEmbedding: NumericEmbeddingKernel,
}
