"""An ensemble as one stacked model, with the whole training loop on the device.

An epoch is cut into segments of equally many steps, and one call takes a fixed number of segments.
Members whose epochs are shorter, or that have finished, skip steps by masking.

Each array that a call takes or returns costs the host some microseconds. So between calls each set
of parameters is one (members, parameters) matrix, and a call's log is one array.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import StepConfig
from densefit.backends.jax.placement import Placement, get_block_size, get_even_size
from densefit.backends.jax.programs import (
    NO_ROW,
    flatten_parameters,
    gather_batch,
    get_program,
    pad_rows,
    unflatten_parameters,
    upload_dataset,
)
from densefit.backends.jax.shuffle import compute_epoch_order
from densefit.backends.numpy import take_step
from densefit.backends.stack import EpochLog, MemberLog, MemberStack, StackJob, StackState
from densefit.nn.reference import NamedTerms, ReferenceModel
from densefit.ops.formula import Term
from densefit.ops.stopping import is_best_epoch


class _Plan(NamedTuple):
    """What a program is compiled for."""

    step_config: StepConfig  # with the largest member's batch size
    steps_per_segment: int
    segments_per_epoch: int
    segments_per_call: int


class _Constants(NamedTuple):
    """One member's, or all members' along a leading axis. Row indices are padded."""

    training_rows: Term
    row_count: Term
    batch_size: Term
    validation_rows: Term  # (parts, blocks, rows)
    own_inputs: Term
    hyperparameters: Term  # (steps, HYPERPARAMETER_COUNT)
    seed: Term
    slack_factors: Term
    epoch_count: Term
    max_no_improvement_count: Term


class JaxMemberStack(MemberStack):
    def __init__(self, job: StackJob, state: StackState, placement: Placement) -> None:
        members, architecture = job.members, job.architecture
        batch_size = max(member.batch_size for member in members)
        steps_per_epoch = max(-(-len(m.rows.training) // m.batch_size) for m in members)
        steps_per_call = placement.estimate_steps_per_call(architecture, batch_size, len(members))
        steps_per_segment = get_even_size(steps_per_epoch, steps_per_call)
        segments_per_epoch = -(-steps_per_epoch // steps_per_segment)
        plan = _Plan(
            replace(job.step_config, batch_size=batch_size),
            steps_per_segment,
            segments_per_epoch,
            get_even_size(
                max(member.epoch_count for member in members) * segments_per_epoch,
                steps_per_call // steps_per_segment,
            ),
        )
        self._placement, self._program = placement, get_program(_run_segments, architecture, plan)
        self._architecture = architecture
        state = _map_parameters(partial(flatten_parameters, np, architecture), state)
        with placement.activate():
            self._dataset = upload_dataset(job.dataset, architecture.dtype)
            self._constants, self._state = jax.device_put((_stack_constants(job), state))
            # The row orders are computed by the first segment of each epoch.
            self._cursor = jnp.zeros((), np.int32), self._constants.training_rows

    def advance(self) -> list[MemberLog]:
        with self._placement.activate():
            self._state, self._cursor, log = self._program(
                self._dataset, self._constants, self._state, self._cursor
            )
            entries = np.asarray(log).swapaxes(0, 1).tolist()
        return [
            MemberLog([EpochLog(*own[2:]) for own in member if own[1]], int(member[-1][0]))
            for member in entries
        ]

    def read_state(self) -> StackState:
        with self._placement.activate():
            state: StackState = jax.device_get(self._state)
        return _map_parameters(partial(unflatten_parameters, self._architecture), state)


def _map_parameters(function: Callable[[Term], Term], state: StackState) -> StackState:
    return state._replace(
        parameters=function(state.parameters),
        moments=list(map(function, state.moments)),
        best_parameters=list(map(function, state.best_parameters)),
    )


def _stack_padded(arrays: Sequence[Array], length: int | None = None) -> Array:
    length = length or max(map(len, arrays))
    return np.stack([pad_rows(array, length) for array in arrays])


def _stack_constants(job: StackJob) -> _Constants:
    members, count = job.members, len(job.members)
    longest = max(len(part) for member in members for part in member.rows.validation)
    block_size = get_even_size(longest, get_block_size(job.architecture, count))
    length = -(-longest // block_size) * block_size
    validation_rows = np.stack([_stack_padded(m.rows.validation, length) for m in members])
    return _Constants(
        _stack_padded([member.rows.training for member in members]).astype(np.int32),
        np.array([len(member.rows.training) for member in members], np.int32),
        np.array([member.batch_size for member in members], np.int32),
        validation_rows.astype(np.int32).reshape(count, -1, length // block_size, block_size),
        np.stack([member.rows.own_inputs for member in members]),
        _stack_padded([member.hyperparameters.T for member in members]),
        np.array([member.seed for member in members], np.uint32),
        np.array([member.slack_factors for member in members]),
        np.array([member.epoch_count for member in members]),
        np.array([member.max_no_improvement_count for member in members], float),
    )


def _run_segments(
    reference: ReferenceModel,
    plan: _Plan,
    dataset: Sequence[Term],
    constants: _Constants,
    state: StackState,
    cursor: tuple[Term, Term],
) -> tuple[StackState, tuple[Term, Term], Term]:
    """`cursor` is the segment's index within the epoch, and the members' row orders.

    For each segment and member, the log has the next step's index, whether an epoch ended, and the
    fields of that epoch's `EpochLog`.
    """
    state = _map_parameters(partial(unflatten_parameters, reference.architecture), state)
    shuffle = partial(jax.vmap(_shuffle_rows), constants)
    take_steps = jax.vmap(partial(_take_segment, reference, plan, dataset), (None, 0, 0, 0))
    end_epoch = partial(jax.vmap(partial(_end_epoch, reference, dataset)), constants)
    empty_entry = jnp.zeros_like(jax.eval_shape(end_epoch, state)[1])

    def run_segment(carry: Term, _: None) -> tuple[Term, Term]:
        state, (segment, orders) = carry
        orders = jax.lax.cond(segment == 0, shuffle, lambda _: orders, state.epoch_count)
        state = take_steps(segment, constants, orders, state)
        segment = (segment + 1) % plan.segments_per_epoch
        state, entry = jax.lax.cond(segment == 0, end_epoch, lambda s: (s, empty_entry), state)
        return (state, (segment, orders)), jnp.column_stack([state.step_index, entry])

    (state, cursor), log = jax.lax.scan(run_segment, (state, cursor), length=plan.segments_per_call)
    flatten = partial(flatten_parameters, jnp, reference.architecture)
    return _map_parameters(flatten, state), cursor, log


# The functions below see one member.


def _is_running(constants: _Constants, state: StackState) -> Term:
    has_converged = state.no_improvement_count >= constants.max_no_improvement_count
    return (state.epoch_count < constants.epoch_count) & ~has_converged


def _shuffle_rows(constants: _Constants, epoch: Term) -> Term:
    rows = constants.training_rows
    return rows[compute_epoch_order(constants.row_count, constants.seed, epoch, len(rows))]


def _gather_own_batch(dataset: Sequence[Term], constants: _Constants, row_indices: Term) -> Term:
    x, y, weights = gather_batch(dataset, row_indices)
    own = jnp.take(constants.own_inputs, row_indices, axis=0, mode="clip")
    return jnp.concatenate([own, x[:, own.shape[1] :]], axis=1), y, weights


def _select[Tree](condition: Term, chosen: Tree, otherwise: Tree) -> Tree:
    selected: Tree = jax.tree.map(partial(jnp.where, condition), chosen, otherwise)
    return selected


def _take_segment(
    reference: ReferenceModel,
    plan: _Plan,
    dataset: Sequence[Term],
    segment: Term,
    constants: _Constants,
    order: Term,
    state: StackState,
) -> StackState:
    steps_per_epoch = -(-constants.row_count // constants.batch_size)
    lanes, is_running = jnp.arange(plan.step_config.batch_size), _is_running(constants, state)

    def take_masked_step(carry: Term, index: Term) -> tuple[Term, None]:
        arrays, step_index, loss_sums = carry
        offsets = index * constants.batch_size + lanes
        is_row = (lanes < constants.batch_size) & (offsets < constants.row_count)
        row_indices = jnp.where(is_row, jnp.take(order, offsets, mode="clip"), NO_ROW)
        batch = _gather_own_batch(dataset, constants, row_indices)
        step = state.epoch_count * steps_per_epoch + index
        column = jnp.take(constants.hyperparameters, step, axis=0, mode="clip")
        arrays, *losses = take_step(
            reference, plan.step_config, arrays, batch, column, constants.seed, step
        )
        loss_sums += is_row.sum() * jnp.stack(losses).astype(np.float64)
        is_active = is_running & (index == step_index) & (index < steps_per_epoch)
        return _select(is_active, (arrays, step_index + 1, loss_sums), carry), None

    indices = segment * plan.steps_per_segment + jnp.arange(plan.steps_per_segment)
    first = [state.parameters, *state.moments], state.step_index, state.loss_sums
    ((parameters, *moments), step_index, loss_sums), _ = jax.lax.scan(
        take_masked_step, first, indices
    )
    return state._replace(
        parameters=parameters, moments=moments, step_index=step_index, loss_sums=loss_sums
    )


def _validate(
    reference: ReferenceModel,
    dataset: Sequence[Term],
    constants: _Constants,
    parameters: NamedTerms,
) -> Term:
    """Return the error of each validation part, and then their sum."""

    def compute_block_error(row_indices: Term) -> Term:
        x, y, weights = _gather_own_batch(dataset, constants, row_indices)
        errors, _ = reference.compute_errors(reference.forward(parameters, x), y)
        return reference.weight_rows(errors, weights).sum().astype(np.float64)

    rows = constants.validation_rows
    by_block = jax.lax.map(compute_block_error, rows.reshape(-1, rows.shape[-1]))
    by_part = by_block.reshape(len(rows), -1).sum(axis=1)
    return jnp.append(by_part, by_part.sum())


def _end_epoch(
    reference: ReferenceModel, dataset: Sequence[Term], constants: _Constants, state: StackState
) -> tuple[StackState, Term]:
    errors = _validate(reference, dataset, constants, state.parameters)
    is_best = is_best_epoch(errors, state.lowest_errors, constants.slack_factors)
    ended = state._replace(
        epoch_count=state.epoch_count + 1,
        step_index=jnp.zeros_like(state.step_index),
        loss_sums=jnp.zeros_like(state.loss_sums),
        lowest_errors=jnp.fmin(errors, state.lowest_errors),
        best_parameters=[
            _select(is_best[index], state.parameters, best)
            for index, best in enumerate(state.best_parameters)
        ],
        no_improvement_count=jnp.where(is_best[-1], 0, state.no_improvement_count + 1),
    )
    is_running = _is_running(constants, state)
    entry = is_running, *state.loss_sums, errors[-1], is_best[-1], ended.no_improvement_count
    return _select(is_running, ended, state), jnp.array(entry, np.float64)
