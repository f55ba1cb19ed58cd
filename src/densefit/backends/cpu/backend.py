"""The CPU backend: plans and compiles a program for each kind of job, caches it and runs it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.codegen.bfloat16 import has_fast_pair_products
from densefit.backends.cpu.codegen.target import Target, get_host_target
from densefit.backends.cpu.planning.backward import plan_deltas
from densefit.backends.cpu.planning.builder import ProgramBuilder
from densefit.backends.cpu.planning.data_format import DataFormat, get_data_format
from densefit.backends.cpu.planning.forward import plan_forward
from densefit.backends.cpu.planning.fused_step import plan_fused_step
from densefit.backends.cpu.planning.gradients import plan_gradients, plan_update
from densefit.backends.cpu.planning.outputs import plan_loss
from densefit.backends.cpu.planning.sizing import ShapeSelector
from densefit.backends.cpu.predictor import Predictor
from densefit.backends.cpu.runtime.program import MAX_CALL_CYCLES, ProgramShape
from densefit.backends.cpu.runtime.runner import ProgramRunner
from densefit.backends.interface import (
    Backend,
    Dataset,
    Inputs,
    LossSums,
    ShouldStop,
    StepConfig,
    Steps,
    TrainingSession,
)
from densefit.backends.storage import ParameterStorage
from densefit.errors import DeviceError
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters

_LONG_BLOCK_CYCLES = 12 * MAX_CALL_CYCLES  # such a block needs interruptible gradients


@dataclass
class _ExecutionPlan:
    """A compiled program with its runner and its result buffers."""

    key: Hashable
    runner: ProgramRunner
    loss_sums: Array  # one loss for each row of a block, then the partial L2 penalties
    gradients: Array | None
    last_request: Hashable = None  # an identical request reuses this plan without shape selection
    is_clean: bool = True  # False if an exception or a fork may have left a partial gradient

    def reset(self, dataset: Dataset) -> None:
        """Clear the result buffers, and bind `dataset`."""
        self.loss_sums.fill(0)
        if self.gradients is not None and not self.is_clean:
            self.gradients.fill(0)
        self.is_clean = False
        self.runner.bind_dataset(dataset)


class CpuBackend(Backend):
    """Runs JIT-compiled kernels. Not thread-safe, but `predict` may be called during a session."""

    def __init__(
        self,
        architecture: Architecture,
        storage: ParameterStorage,
        n_jobs: int | None = None,
        target: Target | None = None,
    ) -> None:
        super().__init__(architecture, storage)
        self._target = target or get_host_target()
        self._plans: dict[Hashable, _ExecutionPlan] = {}  # the latest plan of each job type
        self._shape_selector = ShapeSelector(architecture, storage.layout, self._target, n_jobs)
        self._predictor = self._ensemble_predictor = self._create_predictor([storage])

    def _create_predictor(self, storages: list[ParameterStorage]) -> Predictor:
        return Predictor(self.architecture, storages, self._target, self._shape_selector)

    def predict(self, inputs: Inputs, logits: bool = False) -> Array:
        return self._predictor.predict(inputs, logits)

    def predict_unchecked(self, inputs: Array, logits: bool = False) -> Array | None:
        return self._predictor.predict_unchecked(inputs, logits)

    def predict_ensemble(
        self, members: Sequence[Backend], inputs: Inputs, logits: bool = False
    ) -> Array:
        storages = [member.storage for member in members]
        if len(members) == 1 or not all(isinstance(member, CpuBackend) for member in members):
            return super().predict_ensemble(members, inputs, logits)
        if storages != self._ensemble_predictor.storages:
            if any(member.architecture != self.architecture for member in members):
                return super().predict_ensemble(members, inputs, logits)
            self._ensemble_predictor = self._create_predictor(storages)
        return self._ensemble_predictor.predict(inputs, logits)

    def compute_error(self, dataset: Dataset, should_stop: ShouldStop) -> float | None:
        def plan_passes(builder: ProgramBuilder) -> None:
            plan_forward(builder)
            plan_loss(builder, scales_by_batch=False)

        plan = self._prepare_evaluation(dataset, plan_passes, has_gradient=False)
        with plan.runner:
            return float(plan.loss_sums.sum()) if plan.runner.run_all_rows(should_stop) else None

    def compute_gradient(
        self, dataset: Dataset, should_stop: ShouldStop
    ) -> tuple[float, Parameters] | None:
        def plan_passes(builder: ProgramBuilder) -> None:
            plan_forward(builder, is_training=True)
            plan_loss(builder, scales_by_batch=False)
            plan_deltas(builder)
            plan_gradients(builder)

        plan = self._prepare_evaluation(dataset, plan_passes, has_gradient=True)
        assert plan.gradients is not None
        with plan.runner:
            if not plan.runner.run_all_rows(should_stop):
                return None
        return float(plan.loss_sums.sum()), self.storage.layout.get_views(plan.gradients.sum(0))

    def _prepare_evaluation(
        self, dataset: Dataset, plan_passes: Callable[[ProgramBuilder], None], has_gradient: bool
    ) -> _ExecutionPlan:
        data_format, selector = get_data_format(dataset.inputs, dataset), self._shape_selector
        shape = selector.choose_evaluation_shape(len(dataset), data_format, has_gradient)
        job_type = (has_gradient, shape.block_size)
        plan = self._get_plan(job_type, None, shape, data_format, plan_passes)
        plan.reset(dataset)
        return plan

    def check_bfloat16(self) -> None:
        if self.architecture.dtype != np.float32:
            raise ValueError(
                f'precision="bfloat16" needs dtype float32; got {self.architecture.dtype}'
            )
        if not self._target.has_bfloat16:
            raise DeviceError(
                'precision="bfloat16" needs a processor with AVX-512 BF16 or Arm BF16; this one '
                f'({self._target.cpu}) has neither. Use precision="full"'
            )

    def open_session(
        self, dataset: Dataset, step_config: StepConfig, step_count: int
    ) -> _CpuSession:
        moments, moment_count = self.storage.moment_buffers, step_config.rule.moment_count
        if len(moments) != moment_count:
            raise ValueError(f"the optimizer needs {moment_count} moments; got {len(moments)}")
        # The plan keeps the moments alive, so their ids cannot be reused.
        config_key = (step_config, *map(id, moments))
        data_format, plan = get_data_format(dataset.inputs, dataset), self._plans.get("train")
        request = (config_key, data_format, step_count)
        if plan is None or plan.last_request != request:
            plan = self._get_training_plan(config_key, step_config, data_format, step_count)
            # A multithreaded shape is selected again each time, because the thread limit can drop.
            plan.last_request = request if plan.runner.program.shape.thread_count == 1 else None
        plan.reset(dataset)
        return _CpuSession(plan)

    def _get_training_plan(
        self,
        config_key: Hashable,
        step_config: StepConfig,
        data_format: DataFormat,
        step_count: int,
    ) -> _ExecutionPlan:
        selector = self._shape_selector
        shape, cycles = selector.choose_training_shape(step_config, data_format, step_count)

        def plan_passes(builder: ProgramBuilder) -> None:
            if selector.should_fuse_step(step_config, data_format):
                plan_fused_step(builder, step_config, cycles)
                return
            builder.lowering.allows_bfloat16 = step_config.uses_bfloat16 and has_fast_pair_products(
                self._target
            )
            plan_forward(builder, is_training=True, has_dropout=step_config.has_dropout)
            plan_loss(builder, scales_by_batch=True)
            plan_deltas(builder)
            plan_update(builder, step_config, is_long_block=cycles > _LONG_BLOCK_CYCLES)

        return self._get_plan("train", config_key, shape, data_format, plan_passes)

    def _get_plan(
        self,
        job_type: Hashable,
        config_key: Hashable,
        shape: ProgramShape,
        data_format: DataFormat,
        plan_passes: Callable[[ProgramBuilder], None],
    ) -> _ExecutionPlan:
        """Return the cached plan for `job_type` if it matches, or replace it with a new one."""
        key, plan = (config_key, shape, data_format), self._plans.get(job_type)
        if plan is None or plan.key != key:
            architecture, target = self.architecture, self._target
            builder = ProgramBuilder(architecture, self.storage, target, shape, data_format)
            plan_passes(builder)
            runner = ProgramRunner(architecture, builder.build(), target)
            plan = _ExecutionPlan(key, runner, builder.arena.loss_sums, builder.gradients)
            self._plans[job_type] = plan
        return plan


class _CpuSession(TrainingSession, AbstractContextManager[TrainingSession]):
    def __init__(self, plan: _ExecutionPlan) -> None:
        self._plan, self.max_step_count = plan, plan.runner.steps_per_call
        self._block_size = plan.runner.program.shape.block_size

    def __enter__(self) -> TrainingSession:
        self._plan.runner.__enter__()
        return self

    def __exit__(self, exc_type: object, *exc_info: object) -> None:
        self._plan.runner.__exit__()
        self._plan.is_clean = exc_type is None

    def take_steps(self, steps: Steps, should_stop: ShouldStop) -> bool:
        plan = self._plan
        is_cancellable = plan.runner.program.cancellation_points
        saved_sums = plan.loss_sums.copy() if is_cancellable else plan.loss_sums
        if plan.runner.run_steps(steps, should_stop):
            return True
        plan.loss_sums[:] = saved_sums
        if plan.gradients is not None:
            plan.gradients.fill(0)
        return False

    def take_epochs(self, steps: Steps) -> list[LossSums]:
        epoch_sums = self._plan.runner.run_epochs(steps, self._plan.loss_sums)
        losses, penalties = self._reduce_loss_sums(epoch_sums)
        return list(map(LossSums, losses, penalties, strict=True))

    def get_loss(self) -> LossSums:
        return LossSums(*self._reduce_loss_sums(self._plan.loss_sums))

    def _reduce_loss_sums(self, loss_sums: Array) -> tuple[Any, Any]:
        """Reduce the last axis to the loss and the L2 penalty."""
        losses, squares = loss_sums[..., : self._block_size], loss_sums[..., self._block_size :]
        return np.add.reduce(losses, -1).tolist(), (np.add.reduce(squares, -1) / 2).tolist()

    def clear_loss(self) -> None:
        self._plan.loss_sums.fill(0)


def create_backend(
    device: str, architecture: Architecture, storage: ParameterStorage, n_jobs: int | None
) -> CpuBackend:
    return CpuBackend(architecture, storage, n_jobs)
