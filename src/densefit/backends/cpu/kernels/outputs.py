"""Kernels that consume the logits: the output activation, the loss, and the copy to the caller."""

from dataclasses import dataclass

from densefit.backends.cpu.codegen.ir import Type, Value, Variable
from densefit.backends.cpu.codegen.kernel import Emitter, Kernel, check_finite
from densefit.backends.cpu.codegen.lanes import reduce_vectors
from densefit.backends.cpu.kernels.row_formula import RowChunk, RowFormulaEmitter, RowTile
from densefit.backends.interface import Hyperparameter
from densefit.ops.formula import Formula

_ROW_FORMULA_ARGUMENTS = ("first_row", "row_count", "column_count", "logits", "stride", "scratch")


@dataclass(frozen=True)
class RowFormulaKernel(Kernel):
    """Base class of the kernels that evaluate `formula` over whole rows of logits."""

    formula: Formula
    tile: RowTile


@dataclass(frozen=True)
class OutputActivationKernel(RowFormulaKernel):
    """Compute logits = formula(logits) in place."""

    ARGUMENTS = _ROW_FORMULA_ARGUMENTS

    def emit(self, code: Emitter) -> None:
        with code.loop_row_groups(self.tile.height) as (rows, _):
            logits = [code.as_floats(code.args.logits) + row * code.args.stride for row in rows]

            def load_input(chunk: RowChunk, _: int) -> Value:
                return (logits[chunk.row] + chunk.column).load(self.tile.lane_count)

            # Every row is loaded before any is stored, because the last row may be repeated.
            emitter = RowFormulaEmitter(code, self.formula, self.tile, load_input)
            for chunks in emitter.loop_outputs():
                for chunk, (activation,) in chunks:
                    padded = _pad_vector(chunk.apply_mask(activation), code.lane_count)
                    logits[chunk.row][chunk.column] = padded


@dataclass(frozen=True)
class LossKernel(RowFormulaKernel):
    """Store the weighted, scaled output `deltas`, and add each row's loss to `row_losses`.

    Each row of the block has its own entry in `row_losses`, so the total does not depend on the
    thread count. If `scales_by_batch` is set, losses are multiplied by the batch's row count.
    """

    ARGUMENTS = (*_ROW_FORMULA_ARGUMENTS, "deltas", "row_losses", "scales_by_batch", "lookahead")

    has_labels: bool  # the targets are int32 class indices
    has_sample_weights: bool

    def emit(self, code: Emitter) -> None:
        args, scale = code.args, code.load_hyperparameter(Hyperparameter.SCALE)
        batch_scale = code.frame.batch_row_count.where(args.scales_by_batch > 0, 1).to("double")
        with code.loop_row_groups(self.tile.height) as (rows, remaining_rows):
            sample_indices = [code.load_sample_index(row) for row in rows]
            weights = [
                code.as_floats(code.job.sample_weights)[sample_index] * scale
                if self.has_sample_weights
                else scale
                for sample_index in sample_indices
            ]
            losses = self._emit_tile(code, rows, sample_indices, weights)
            for index, (row, weight) in enumerate(zip(rows, weights, strict=True)):
                loss = losses.extract_lane(index).to("double") * (weight.to("double") * batch_scale)
                args.row_losses.as_pointer("double")[row] += loss.where(remaining_rows > index, 0)
                self._prefetch_sample(code, code.load_sample_index(row, args.lookahead))

    def _emit_tile(
        self, code: Emitter, rows: list[Value], sample_indices: list[Value], weights: list[Value]
    ) -> Value:
        """Store the deltas, and return a vector with each row's unweighted loss in one lane."""
        args, lane_count = code.args, self.tile.lane_count
        logits = [code.as_floats(args.logits) + row * args.stride for row in rows]
        deltas = [code.as_floats(args.deltas) + row * args.stride for row in rows]
        targets, column_count = code.job.targets, args.column_count
        next_tile_offsets = [
            code.load_sample_index(row, row.coerce(self.tile.height)) * column_count for row in rows
        ]
        labels = [targets.as_pointer("i32")[index] for index in sample_indices if self.has_labels]

        def load_input(chunk: RowChunk, input_index: int) -> Value:
            if input_index == 0:
                return (logits[chunk.row] + chunk.column).load(lane_count)
            if self.has_labels:
                class_indices = code.iota(lane_count) + chunk.column.to("i32")
                one = code.constant(Type(code.scalar_type, lane_count), 1)
                return one.where(class_indices.equals(labels[chunk.row]), 0)
            column = code.as_floats(targets) + chunk.column
            if chunk.mask is None:
                (column + next_tile_offsets[chunk.row]).prefetch()
            return (column + sample_indices[chunk.row] * column_count).load(lane_count, chunk.mask)

        emitter = RowFormulaEmitter(code, self.formula, self.tile, load_input)
        row_losses = [Variable(emitter.zeros) for _ in rows]
        for chunks in emitter.loop_outputs(row_losses):
            for chunk, (loss, delta) in chunks:
                row_loss, weight = row_losses[chunk.row], weights[chunk.row]
                loss, delta = chunk.apply_mask(loss), chunk.apply_mask(delta * weight)
                if self.has_sample_weights:  # weight 0 contributes 0, even if the loss overflows
                    loss, delta = (value.where(weight > 0, 0) for value in (loss, delta))
                row_loss.value = loss if self.tile.is_single_chunk else row_loss.value + loss
                deltas[chunk.row][chunk.column] = _pad_vector(delta, code.lane_count)
        return reduce_vectors([row_loss.value for row_loss in row_losses])

    def _prefetch_sample(self, code: Emitter, sample_index: Value) -> None:
        if self.has_labels:
            (code.job.targets.as_pointer("i32") + sample_index).prefetch()
        else:
            targets = code.as_floats(code.job.targets) + sample_index * code.args.column_count
            targets.prefetch()
            (targets + (code.args.column_count - 1)).prefetch()
        if self.has_sample_weights:
            (code.as_floats(code.job.sample_weights) + sample_index).prefetch()


def _pad_vector(vector: Value, lane_count: int) -> Value:
    """Zero-pad to `lane_count`: a load wider than the preceding store defeats store forwarding."""
    width = vector.type.lane_count
    if width >= lane_count:
        return vector
    return vector.shuffle([min(lane, width) for lane in range(lane_count)], vector.coerce(0))


@dataclass(frozen=True)
class StoreOutputsKernel(Kernel):
    """Copy padded rows to the job's contiguous outputs. The samples must be consecutive."""

    ARGUMENTS = ("first_row", "row_count", "column_count", "source", "source_stride", "member")

    def emit(self, code: Emitter) -> None:
        args, lane_count = code.args, code.lane_count
        row_count, column_count = code.load_row_count(), args.column_count
        with code.if_then(row_count > 0), code.detect_non_finite() as flags:
            outputs = code.as_floats(code.job.outputs) + args.member * code.job.output_member_stride
            out = outputs + code.load_sample_index(row_count.coerce(0)) * column_count
            source, stride = code.as_floats(args.source), args.source_stride
            with code.loop_nonempty(row_count, 1, flags) as row:
                with code.loop_nonempty(column_count, lane_count, flags) as column:
                    vector = check_finite((source + row * stride + column).load(lane_count), flags)
                    offset = row * column_count + column
                    # Masked stores are slow, so a row overruns into the next, which is stored
                    # later. Only a store that would overrun the last row is masked.
                    remaining_count = row_count * column_count - offset
                    with code.if_then(remaining_count >= lane_count):
                        out[offset] = vector
                    with code.if_then(remaining_count < lane_count):
                        (out + offset).store(vector, code.mask_first_lanes(remaining_count))
