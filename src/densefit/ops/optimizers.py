"""Optimizers: an elementwise update rule, and its coefficients at each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from inspect import signature

import numpy as np

from densefit.checks import check_number
from densefit.ops.formula import Formula, Term
from densefit.ops.tracing import inline, trace
from densefit.pickling import PickledAsCall


@dataclass(frozen=True)
class UpdateRule:
    """A formula weight, gradient, *moments, rate, *coefficients → weight, *moments."""

    formula: Formula
    moment_count: int
    coefficient_count: int


def _apply_sgd_update(weight: Term, gradient: Term, rate: Term) -> Term:
    return weight - rate * gradient


def _apply_momentum_update(
    weight: Term, gradient: Term, velocity: Term, rate: Term, momentum: Term
) -> Term:
    velocity = momentum * velocity - rate * gradient
    return weight + velocity, velocity


def _apply_nesterov_update(
    weight: Term, gradient: Term, velocity: Term, rate: Term, momentum: Term
) -> Term:
    velocity = momentum * velocity - rate * gradient
    return weight + momentum * velocity - rate * gradient, velocity


def _apply_adam_update(
    weight: Term,
    gradient: Term,
    first_moment: Term,
    second_moment: Term,
    rate: Term,
    one_minus_beta1: Term,
    one_minus_beta2: Term,
    epsilon: Term,
) -> Term:
    """The bias correction is folded into `rate` and `epsilon`."""
    first_moment = first_moment + one_minus_beta1 * (gradient - first_moment)
    second_moment = second_moment + one_minus_beta2 * (gradient * gradient - second_moment)
    direction = first_moment / (np.sqrt(second_moment) + epsilon)
    return weight - rate * direction, first_moment, second_moment


@cache
def _trace_update_rule(function: Callable[..., Term], moment_count: int) -> UpdateRule:
    input_count = len(signature(function).parameters)
    return UpdateRule(trace(function, input_count), moment_count, input_count - moment_count - 3)


@cache
def build_regularized_update(rule: UpdateRule, with_l2: bool, with_decay: bool) -> Formula:
    """Return the formula l2, decay, *rule inputs → rule outputs, without the disabled terms."""

    def apply_update(l2: Term, decay: Term, weight: Term, gradient: Term, *args: Term) -> Term:
        gradient = gradient + l2 * weight if with_l2 else gradient
        weight = weight - decay * weight if with_decay else weight
        return tuple(inline(rule.formula, weight, gradient, *args))

    return trace(apply_update, 5 + rule.moment_count + rule.coefficient_count)


@dataclass(frozen=True)
class Optimizer(PickledAsCall, ABC):
    """Base class of the optimizers: immutable hyperparameters, without training state."""

    rate: float

    def __post_init__(self) -> None:
        check_number("rate", self.rate)

    @property
    @abstractmethod
    def rule(self) -> UpdateRule:
        """The elementwise update rule."""

    @abstractmethod
    def compute_coefficients(
        self, rate: Term, first_step: int, step_count: int
    ) -> tuple[Term, ...]:
        """Return the rule's rate and coefficients, each a scalar or an array over the steps."""

    @property
    def decay(self) -> float:
        """The decoupled weight decay: each step subtracts scheduled rate × decay × weight."""
        return 0.0


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    With momentum, the update is v ← momentum·v − rate·gradient, then w ← w + v.

    Args:
        rate: The learning rate; at least 0.
        momentum: The decay factor of the velocity, in [0, 1]. 0 disables momentum.
        nesterov: Whether to use Nesterov momentum, w ← w + momentum·v − rate·gradient. It has no
            effect if `momentum` is 0.
    """

    rate: float = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("momentum", self.momentum, 0, 1, "[]")

    @property
    def rule(self) -> UpdateRule:
        if not self.momentum:
            return _trace_update_rule(_apply_sgd_update, 0)
        update = _apply_nesterov_update if self.nesterov else _apply_momentum_update
        return _trace_update_rule(update, 1)

    def compute_coefficients(
        self, rate: Term, first_step: int, step_count: int
    ) -> tuple[Term, ...]:
        return (rate, self.momentum) if self.momentum else (rate,)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, as in Algorithm 1 of Kingma and Ba (2015).

    Args:
        rate: The learning rate; at least 0.
        beta1: The decay rate of the gradient's moving average, in [0, 1).
        beta2: The decay rate of the squared gradient's moving average, in [0, 1).
        epsilon: The constant added to the denominator for numerical stability; at least 1e-30.
    """

    rate: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("beta1", self.beta1, 0, 1)
        check_number("beta2", self.beta2, 0, 1)
        # A smaller epsilon could be flushed to zero in float32, which would give 0/0.
        check_number("epsilon", self.epsilon, 1e-30)

    @property
    def rule(self) -> UpdateRule:
        return _trace_update_rule(_apply_adam_update, 2)

    def compute_coefficients(
        self, rate: Term, first_step: int, step_count: int
    ) -> tuple[Term, ...]:
        sqrt_correction = np.sqrt(_compute_bias_correction(self.beta2, first_step, step_count))
        rate = rate * sqrt_correction / _compute_bias_correction(self.beta1, first_step, step_count)
        return rate, 1 - self.beta1, 1 - self.beta2, self.epsilon * sqrt_correction


def _compute_bias_correction(beta: float, first_step: int, step_count: int) -> Term:
    """Return 1 − βᵗ for `step_count` steps, starting at t = `first_step` + 1."""
    if beta ** (first_step + 1) < 2.0**-54:  # 1 − βᵗ rounds to 1 for this and every later step
        return 1.0
    return 1 - beta ** np.arange(first_step + 1.0, first_step + 1 + step_count)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        rate: The learning rate; at least 0.
        beta1: The decay rate of the gradient's moving average, in [0, 1).
        beta2: The decay rate of the squared gradient's moving average, in [0, 1).
        epsilon: The constant added to the denominator for numerical stability; at least 1e-30.
        weight_decay: Each step multiplies the weights by 1 − scheduled rate × `weight_decay`;
            at least 0. Biases do not decay.
    """

    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("weight_decay", self.weight_decay)

    @property
    def decay(self) -> float:
        return self.weight_decay
