"""Prediction with one or more networks of one architecture, in one native pass."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu import threads
from densefit.backends.cpu.codegen.target import Target
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.data_format import (
    FLOAT_DTYPES,
    DataFormat,
    get_data_format,
    get_unchecked_format,
)
from densefit.backends.cpu.planning.forward import plan_forward
from densefit.backends.cpu.planning.outputs import plan_prediction
from densefit.backends.cpu.planning.sizing import ShapeSelector
from densefit.backends.cpu.runtime.program import MAX_CALL_CYCLES, Program, ProgramShape
from densefit.backends.cpu.runtime.retained_workers import (
    MAX_IDLE_SECONDS,
    release_workers,
    retain_workers,
)
from densefit.backends.cpu.runtime.runner import ProgramRunner
from densefit.backends.cpu.runtime.small_batch import PredictFunction, SmallBatchPredictor
from densefit.backends.interface import Inputs, SparseMatrix, never_stop
from densefit.backends.storage import ParameterStorage
from densefit.nn.architecture import Architecture

_MAX_SMALL_BATCH_VALUES = 1 << 13


class _ShortJob(NamedTuple):
    input_key: Hashable
    runner: ProgramRunner


class Predictor:
    """The outputs of several networks have a leading member axis. Not thread-safe."""

    def __init__(
        self,
        architecture: Architecture,
        storages: Sequence[ParameterStorage],
        target: Target,
        shape_selector: ShapeSelector,
    ) -> None:
        self._architecture, self.storages = architecture, storages
        self._target, self._shape_selector = target, shape_selector
        self._member_shape = (len(storages),) if len(storages) > 1 else ()
        self._runners: dict[Hashable, ProgramRunner] = {}  # by program
        self._small_batch_predictors: dict[Hashable, SmallBatchPredictor] = {}  # by program
        self._predict_functions: dict[Hashable, PredictFunction] = {}  # by input shape and dtype
        self._last_job: _ShortJob | None = None

    def predict(self, inputs: Inputs, logits: bool) -> Array:
        """See `Backend.predict`."""
        if isinstance(inputs, SparseMatrix):
            sparse_key = len(inputs), get_data_format(inputs), logits
            return self._predict_in_blocks(inputs, sparse_key, logits)[0]
        input_key = inputs.shape, inputs.dtype, logits
        predict = self._predict_functions.get(input_key) or self._build_function(inputs, logits)
        if predict and (outputs := predict(inputs)) is not None:
            return outputs
        return self._predict_in_blocks(inputs, input_key, logits)[0]

    def predict_unchecked(self, inputs: Array, logits: bool) -> Array | None:
        """See `Backend.predict_unchecked`."""
        input_key = inputs.shape, inputs.dtype, logits
        if predict := self._predict_functions.get(input_key):
            return predict(inputs)
        is_valid_shape = inputs.ndim in (1, 2) and inputs.shape[-1] == self._architecture.sizes[0]
        is_float = inputs.dtype in FLOAT_DTYPES
        if not (is_valid_shape and inputs.size and (is_float or np.can_cast(inputs.dtype, float))):
            return None
        if predict := self._build_function(inputs, logits):
            return predict(inputs)
        flags = inputs.flags
        if not (is_float and flags.c_contiguous and flags.aligned):
            return None
        rows = inputs if inputs.ndim == 2 else inputs[None]
        outputs, is_finite = self._predict_in_blocks(rows, input_key, logits)
        return (outputs if inputs.ndim == 2 else outputs[0]) if is_finite else None

    def _build_function(self, inputs: Array, logits: bool) -> PredictFunction | None:
        """Return the function for a small batch, or None if `inputs` is too large for one."""
        input_key = inputs.shape, inputs.dtype, logits
        if inputs.size > _MAX_SMALL_BATCH_VALUES or self._get_repeated_runner(input_key):
            return None
        row_count = len(inputs) if inputs.ndim == 2 else 1
        data_format = get_unchecked_format(inputs)
        shape, _ = self._choose_shape(row_count, data_format)
        if row_count > shape.block_size or shape.thread_count > 1:
            return None
        predictors = self._small_batch_predictors
        if (program_key := (shape, data_format, logits)) not in predictors:
            program = self._get_runner(*program_key).program
            runner = ProgramRunner(self._architecture, program, self._target)
            predictors[program_key] = SmallBatchPredictor(runner, self._member_shape)
        self._predict_functions[input_key] = predictors[program_key].build_function(inputs.shape)
        return self._predict_functions[input_key]

    def _choose_shape(self, row_count: int, data_format: DataFormat) -> tuple[ProgramShape, float]:
        member_count = len(self.storages)
        return self._shape_selector.choose_prediction_shape(row_count, data_format, member_count)

    def _get_repeated_runner(self, input_key: Hashable) -> ProgramRunner | None:
        """Return the last job's runner, if that job had the same key and has only just ended."""
        job = self._last_job
        is_repeated = job and job.input_key == input_key and job.runner.is_active(MAX_IDLE_SECONDS)
        return job.runner if job and is_repeated else None

    def _predict_in_blocks(
        self, inputs: Inputs, input_key: Hashable, logits: bool
    ) -> tuple[Array, bool]:
        """Return the outputs, and whether they and all unchecked inputs are finite."""
        is_long, needs_workers = False, True
        if (runner := self._get_repeated_runner(input_key)) is None:
            if isinstance(inputs, SparseMatrix):
                data_format = get_data_format(inputs)
            else:
                data_format = get_unchecked_format(inputs)
            shape, cycles = self._choose_shape(len(inputs), data_format)
            runner, is_long = self._get_runner(shape, data_format, logits), cycles > MAX_CALL_CYCLES
            is_recent = runner.is_active(MAX_IDLE_SECONDS)
            needs_workers = is_recent or threads.amortizes_thread_start(cycles, shape.thread_count)
            self._last_job = None if is_long else _ShortJob(input_key, runner)
        runner.bind_inputs(inputs)
        outputs = runner.allocate_outputs(self._member_shape)
        if is_long:
            release_workers()
            with runner:
                runner.run_all_rows(never_stop)
        else:
            if needs_workers and runner.program.shape.thread_count > 1:
                retain_workers(runner)
            runner.run_all_rows(never_stop)
        return outputs, runner.is_finite

    def _get_runner(
        self, shape: ProgramShape, data_format: DataFormat, logits: bool
    ) -> ProgramRunner:
        if (key := (shape, data_format, logits)) not in self._runners:
            program = self._build_program(shape, data_format, logits)
            self._runners[key] = ProgramRunner(self._architecture, program, self._target)
        return self._runners[key]

    def _build_program(self, shape: ProgramShape, data_format: DataFormat, logits: bool) -> Program:
        """Every member processes a block before the next block is read."""
        builder = ProgramBuilder(
            self._architecture, self.storages[0], self._target, shape, data_format
        )
        for member, storage in enumerate(self.storages):
            builder.select_storage(storage)
            plan_forward(builder)
            plan_prediction(builder, logits, member)
        return builder.build()
