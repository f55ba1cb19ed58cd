"""The epoch runner for a back end with a member axis: an ensemble trains as one stacked model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.backends.registry import create_stack
from densefit.backends.stack import MemberLog, MemberRows, StackJob, StackMember, StackState
from densefit.backends.storage import skip_synchronization
from densefit.nn.layers import Parameters
from densefit.training.config import HyperparameterTables, TrainingConfig
from densefit.training.early_stopping import StoppingPolicy
from densefit.training.state import Counters, TrainState
from densefit.training.trainer import EpochRunner, Trainer


class MemberSetup(NamedTuple):
    """The members' configs must have one `step_config`, apart from the batch size."""

    rows: MemberRows
    config: TrainingConfig
    policy: StoppingPolicy

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.rows.training) // self.config.batch_size)


class StackedEpochRunner(EpochRunner):
    """The device does the work of the validation and early-stopping callbacks.

    Each call brings the counters and histories up to date. Parameters follow when they are read.
    """

    def __init__(self, dataset: Dataset, members: Sequence[MemberSetup]) -> None:
        self._dataset, self._members, self.config = dataset, members, members[0].config
        self._validation_weights = [self._sum_validation_weights(m.rows) for m in members]
        self._is_host_current = True

    def get_row_count(self, member_index: int) -> int:
        return len(self._members[member_index].rows.training)

    def get_epoch_count(self, member_index: int) -> int:
        return self._members[member_index].config.epoch_count

    @contextmanager
    def open(self, trainer: Trainer, states: Sequence[TrainState]) -> Iterator[None]:
        self._trainer, self._states, model = trainer, states, states[0].model
        job = StackJob(
            model.architecture,
            self._dataset,
            self.config.step_config,
            list(map(self._describe_member, self._members, states, strict=True)),
        )
        self._stack = create_stack(model.device, job, self._stack_states())
        for state in states:
            state.model.storage.synchronize = self._copy_to_host
            _set_row_offset(state.counters, state.counters.row_offset)
        try:
            yield
        finally:
            self._copy_to_host(True)
            for state in states:
                state.model.storage.synchronize = skip_synchronization

    def advance(self) -> bool:
        if self._trainer.token():
            return False
        self._trainer.signals.is_deferring = True
        logs, self._is_host_current = self._stack.advance(), False
        for index, state in enumerate(self._states):
            self._apply_log(state, index, logs[index])
        self._trainer.signals.resume()
        return True

    def _sum_validation_weights(self, rows: MemberRows) -> float:
        indices, weights = np.concatenate(rows.validation), self._dataset.weights
        return float(len(indices) if weights is None else weights[indices].sum(dtype=float)) or 1

    def _describe_member(self, member: MemberSetup, state: TrainState) -> StackMember:
        config, row_count = member.config, len(member.rows.training)
        dtype, shape = state.model.architecture.dtype, (config.epoch_count, row_count)
        tables = HyperparameterTables(config, row_count, None, config.epoch_count, dtype)
        table = tables.get_table(np.broadcast_to(0, shape), Counters(0))
        return StackMember(
            member.rows,
            config.batch_size,
            state.counters.seed,
            table,
            member.policy.slack_factors,
            config.epoch_count,
            member.policy.max_no_improvement_count,
        )

    def _stack_states(self) -> StackState:
        records = [state.to_record() for state in self._states]
        monitor_count = len(self._members[0].policy.slack_factors)
        counters, stopping = [r.counters for r in records], [r.early_stopping for r in records]
        best = (
            [each or record.parameters for each in own.best_parameters or [None] * monitor_count]
            for record, own in zip(records, stopping, strict=True)
        )
        step_indices = [
            own.step_count - own.epoch_count * member.steps_per_epoch
            for own, member in zip(counters, self._members, strict=True)
        ]
        return StackState(
            _stack_parameters([record.parameters for record in records]),
            list(map(_stack_parameters, zip(*(record.moments for record in records), strict=True))),
            np.array([own.epoch_count for own in counters]),
            np.array(step_indices),
            np.array([(own.error_sum, own.penalty_sum) for own in counters]),
            np.array([own.lowest_values or (math.inf,) * monitor_count for own in stopping]),
            list(map(_stack_parameters, zip(*best, strict=True))),
            np.array([own.no_improvement_count for own in stopping]),
        )

    def _apply_log(self, state: TrainState, index: int, log: MemberLog) -> None:
        member, counters, history = self._members[index], state.counters, state.history
        for epoch in log.epochs:
            counters.error_sum, counters.penalty_sum = epoch.error_sum, epoch.penalty_sum
            self._trainer.check_loss(state)
            state.end_epoch()
            history.validation_loss.append(epoch.validation_error / self._validation_weights[index])
            if epoch.is_best:
                history.best_epoch = len(history.loss) - 1
            state.early_stopping.no_improvement_count = int(epoch.no_improvement_count)
            if epoch.no_improvement_count >= member.policy.max_no_improvement_count:
                state.request_stop("converged")
        _set_row_offset(counters, log.step_index * member.config.batch_size)
        step_count = counters.epoch_count * member.steps_per_epoch + log.step_index
        counters.add_steps(step_count - counters.step_count)

    def _copy_to_host(self, with_moments: bool) -> None:
        if self._is_host_current:
            return
        stacked, self._is_host_current = self._stack.read_state(), True
        for index, state in enumerate(self._states):
            storage, own = state.model.storage, state.early_stopping
            buffers, groups = (storage.buffer, *storage.moment_buffers), stacked.moments
            for buffer, group in zip(buffers, (stacked.parameters, *groups), strict=True):
                storage.layout.fill(buffer, _select_member(group, index))
            state.counters.error_sum, state.counters.penalty_sum = stacked.loss_sums[index].tolist()
            own.lowest_values = tuple(stacked.lowest_errors[index].tolist())
            own.best_parameters = tuple(_select_member(b, index) for b in stacked.best_parameters)


def _set_row_offset(counters: Counters, row_offset: int) -> None:
    """The device ends each epoch. At the full row count, the trainer would end it too."""
    counters.row_offset = min(row_offset, counters.epoch_row_count - 1)


def _stack_parameters(members: Sequence[Parameters]) -> Parameters:
    return {name: np.stack([member[name] for member in members]) for name in members[0]}


def _select_member(stacked: dict[str, Array], index: int) -> Parameters:
    return {name: array[index] for name, array in stacked.items()}
