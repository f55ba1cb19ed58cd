"""The first layer's forward pass and gradient on CSR input, in time linear in the non-zeros."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from densefit.backends.cpu.codegen.ir import Pointer, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel
from densefit.backends.cpu.kernels.epilogues import Epilogue
from densefit.backends.cpu.kernels.tiles import (
    MATMUL_ARGUMENTS,
    add_products,
    apply_epilogue,
    compute_positions,
    load_vectors,
)


@contextmanager
def _loop_non_zeros(
    code: Emitter, index_type: str, row: Value, carried: Sequence[Variable] = ()
) -> Iterator[tuple[Value, Value]]:
    """Loop over the (feature index, value) pairs of one input row."""
    job = code.job
    indptr = job.sparse_indptr.as_pointer(index_type) + code.load_sample_index(row)
    start, stop = indptr[0].to("i64"), indptr[1].to("i64")
    indices = job.sparse_indices.as_pointer(index_type) + start
    values = code.as_floats(job.inputs) + start
    with code.loop(stop - start, 1, carried) as entry:
        yield indices[entry].to("i64"), values[entry]


@dataclass(frozen=True)
class SparseMatmulKernel(Kernel):
    """Compute epilogue(inputs @ rhs), in `panel_count` panels of `vector_count` vectors."""

    ARGUMENTS = MATMUL_ARGUMENTS

    epilogue: Epilogue
    vector_count: int
    index_type: str
    transposed_width: int  # the column count if `rhs` is stored transposed, and 0 otherwise

    def emit(self, code: Emitter) -> None:
        args, epilogue = code.args, self.epilogue
        with code.loop(code.load_row_count()) as row, code.loop(args.panel_count) as panel:
            column = panel * (self.vector_count * code.lane_count)
            rhs, stride = code.as_floats(args.rhs) + column, args.rhs_stride
            positions = compute_positions(code, row, column, self.vector_count)
            accumulators = [
                Variable(epilogue.initialize_accumulator(code, position)) for position in positions
            ]
            with _loop_non_zeros(code, self.index_type, row, accumulators) as (feature, value):
                weights = self._load_weights(code, rhs, feature, stride)
                add_products(accumulators, value.splat(code.lane_count), weights)
            results = [accumulator.value for accumulator in accumulators]
            apply_epilogue(code, epilogue.build_function(code), positions, results)

    def _load_weights(
        self, code: Emitter, rhs: Pointer, feature: Value, stride: Value
    ) -> list[Value]:
        if not self.transposed_width:
            return load_vectors(code, rhs + feature * stride, self.vector_count)
        vectors = [code.zeros()] * self.vector_count
        for column in range(self.transposed_width):
            index, lane = divmod(column, code.lane_count)
            vectors[index] = vectors[index].insert_lane(lane, rhs[stride * column + feature])
        return vectors


@dataclass(frozen=True)
class SparseGradientKernel(Kernel):
    """Compute out += inputs.T @ deltas, for the features in [begin_feature, end_feature)."""

    ARGUMENTS = (
        *("first_row", "row_count", "begin_feature", "end_feature", "column_count"),
        *("deltas", "delta_stride", "out", "out_stride"),
    )

    index_type: str
    is_transposed: bool  # `out` is stored as (column, feature)

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, 1 if self.is_transposed else code.lane_count
        out, stride = code.as_floats(args.out), args.out_stride
        with code.loop(code.load_row_count()) as row:
            deltas = code.as_floats(args.deltas) + row * args.delta_stride
            with _loop_non_zeros(code, self.index_type, row) as (feature, value):
                with code.if_then((feature >= args.begin_feature) & (feature < args.end_feature)):
                    with code.loop(args.column_count, lane_count) as column:
                        major, minor = (
                            (column, feature) if self.is_transposed else (feature, column)
                        )
                        gradient = out + (major * stride + minor)
                        delta = (deltas + column).load(lane_count)
                        gradient.store(gradient.load(lane_count) + value.splat(lane_count) * delta)
