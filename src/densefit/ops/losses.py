"""Elementwise losses of an output `a` and a target `y`. A row's loss sums over its outputs."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, SupportsIndex

import numpy as np

from densefit.arrays import Array
from densefit.checks import check_choice, check_number
from densefit.metrics import compute_half_deviance, compute_half_poisson_deviance
from densefit.ops.activations import Activation, log_softmax, sigmoid, softmax, softplus
from densefit.ops.autodiff import trace_derivative
from densefit.ops.formula import Formula, Term
from densefit.ops.tracing import inline, trace
from densefit.pickling import call_function

type LossLike = str | Callable[[Term, Term], Term] | Loss


@dataclass(frozen=True)
class Loss:
    """A loss function as a traced formula."""

    name: str
    # a, y → loss, ∂loss/∂a. None if the loss is only computed from logits.
    formula: Formula | None
    parameter: float | None = None
    target_range: tuple[float, float] = (-math.inf, math.inf)
    is_custom: bool = False
    includes_lowest_target: bool = True
    # log a, y → loss, ∂loss/∂(log a). With an exp output, it stays finite where `a` underflows.
    log_formula: Formula | None = None

    def __repr__(self) -> str:
        """Checkpoints compare this text, so it must stay the same across releases."""
        return self.name if self.parameter is None else f"{self.name}({self.parameter})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The result of `huber`, `quantile` or `tweedie` is pickled as that call."""
        if self.parameter is None:
            return super().__reduce_ex__(protocol)
        (name,) = inspect.signature(PARAMETRIC_LOSSES[self.name]).parameters
        return call_function, (self.name, {name: self.parameter})

    def check_targets(self, name: str, targets: Array) -> None:
        """Raise `ValueError` for the first of the finite `targets` that is out of range."""
        low, high = self.target_range
        is_below = np.less if self.includes_lowest_target else np.less_equal
        if low > -math.inf and (is_below(targets.min(), low) or targets.max() > high):
            index = np.argwhere(is_below(targets, low) | (targets > high))[0].tolist()
            bracket = "[" if self.includes_lowest_target else "("
            raise ValueError(
                f"the {self} loss needs targets in {bracket}{low:g}, {high:g}]; "
                f"got {targets[*index]:g} at {name}{index}"
            )


def huber(delta: float = 1.0) -> Loss:
    """Create the Huber loss: quadratic for small residuals, and linear for large ones.

    For a residual r = output − target, the loss is r²/2 if |r| ≤ delta, and delta·(|r| − delta/2)
    otherwise.

    Args:
        delta: The absolute residual at which the loss becomes linear; greater than 0.

    Returns:
        A value for the `loss` parameter.
    """
    delta = check_number("delta", delta, ends="()")

    def compute_loss(a: Term, y: Term) -> tuple[Term, Term]:
        derivative = np.clip(a - y, -delta, delta)
        return derivative * (a - y - 0.5 * derivative), derivative

    return Loss("huber", trace(compute_loss, 2), delta)


def quantile(level: float = 0.5) -> Loss:
    """Create the pinball loss, which is minimized by a quantile of the targets.

    For a residual r = output − target, the loss is (1 − level)·r if r > 0, and −level·r otherwise.

    Args:
        level: The quantile to predict, in (0, 1). 0.5 is the median.

    Returns:
        A value for the `loss` parameter.
    """
    level = check_number("level", level, 0, 1, "()")

    def compute_loss(a: Term, y: Term) -> tuple[Term, Term]:
        derivative = np.where(a > y, 1 - level, np.where(a < y, -level, 0))
        return derivative * (a - y), derivative

    return Loss("quantile", trace(compute_loss, 2), level)


def tweedie(power: float = 1.5) -> Loss:
    """Create half the Tweedie deviance, for targets whose variance is proportional to mean^power.

    Its default output is `exp`, so predictions are positive, and they estimate the mean.

    Args:
        power: At least 1. Between 1 (Poisson) and 2 (gamma), it suits amounts that are often
            zero, such as insurance claims. From 2, every target must be positive.

    Returns:
        A value for the `loss` parameter.
    """
    power = check_number("power", power, 1)
    return _create_deviance_loss("tweedie", power, parameter=power)


def _create_deviance_loss(name: str, power: float, parameter: float | None = None) -> Loss:
    def compute_loss(a: Term, y: Term) -> tuple[Term, Term]:
        value, derivative = compute_half_deviance(power, np.log(a), y)
        return value, derivative / a

    return Loss(
        name,
        trace(compute_loss, 2),
        parameter,
        (0, math.inf),
        includes_lowest_target=power < 2,
        log_formula=trace(partial(compute_half_deviance, power), 2),
    )


PARAMETRIC_LOSSES = {"huber": huber, "quantile": quantile, "tweedie": tweedie}
_BUILTIN_LOSS_FACTORIES: dict[str, Callable[[], Loss]] = {
    "squared_error": lambda: Loss(
        "squared_error", trace(lambda a, y: (0.5 * (a - y) ** 2, a - y), 2)
    ),
    "absolute_error": lambda: Loss(
        "absolute_error", trace(lambda a, y: (abs(a - y), np.sign(a - y)), 2)
    ),
    "cross_entropy": lambda: Loss("cross_entropy", None, target_range=(0, 1)),
    "poisson": lambda: Loss(
        "poisson",
        trace(
            lambda a, y: (
                compute_half_poisson_deviance(a, np.log(a), y),
                1 - np.where(y > 0, y / a, 0),
            ),
            2,
        ),
        target_range=(0, math.inf),
        log_formula=trace(partial(compute_half_deviance, 1), 2),
    ),
    "gamma": lambda: _create_deviance_loss("gamma", 2),
    **PARAMETRIC_LOSSES,
}
LOSSES = tuple(_BUILTIN_LOSS_FACTORIES)
DEVIANCE_LOSSES = ("poisson", "gamma", "tweedie")

# (loss, output activation) pairs computed from the logit z, which stay finite under saturation.
_FUSED_OBJECTIVES: dict[tuple[str, str], Callable[[Term, Term], tuple[Term, Term]]] = {
    ("cross_entropy", "sigmoid"): lambda z, y: (softplus(z) - y * z, sigmoid(z) - y),
    ("cross_entropy", "softmax"): lambda z, y: (-y * log_softmax(z), softmax(z) - y),
}
_COMPATIBLE_OUTPUTS = {
    "cross_entropy": ("sigmoid", "softmax"),
    **dict.fromkeys(DEVIANCE_LOSSES, ("exp", "softplus")),
}


@cache
def _get_builtin_loss(name: str) -> Loss:
    return _BUILTIN_LOSS_FACTORIES[name]()


def resolve_loss(loss: LossLike) -> Loss:
    """Look up a built-in loss by name, or trace and differentiate `loss(output, target)`."""
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        forward = trace(loss, 2)
        formula = trace(lambda a, y: (inline(forward, a, y)[0], trace_derivative(forward, a, y)), 2)
        return Loss(getattr(loss, "__name__", "custom"), formula, is_custom=True)
    return _get_builtin_loss(check_choice("loss", loss, LOSSES))


def get_default_output(loss: Loss, output_count: int) -> str:
    """Return the name of the default output activation for `loss`."""
    if loss.is_custom or loss.name not in _COMPATIBLE_OUTPUTS:
        return "identity"
    if loss.name == "cross_entropy" and output_count > 1:
        return "softmax"
    return _COMPATIBLE_OUTPUTS[loss.name][0]


@lru_cache(maxsize=64)
def build_objective(output: Activation, loss: Loss) -> Formula:
    """Compose an output activation and a loss into the formula z, y → loss, ∂loss/∂z."""
    key = (loss.name, output.name)
    if key in _FUSED_OBJECTIVES and not (loss.is_custom or output.is_custom):
        return trace(_FUSED_OBJECTIVES[key], 2)
    if loss.log_formula is not None and output.name == "exp" and not output.is_custom:
        return loss.log_formula
    formula = loss.formula
    allowed = () if loss.is_custom else _COMPATIBLE_OUTPUTS.get(loss.name, ())
    if formula is None or (allowed and not output.is_custom and output.name not in allowed):
        raise ValueError(
            f"the {loss.name} loss needs the built-in output {' or '.join(map(repr, allowed))}; "
            f"got {output.name!r}"
        )

    def compute_objective(z: Term, y: Term) -> tuple[Term, Term]:
        (a,) = inline(output.forward, z)
        value, derivative = inline(formula, a, y)
        return value, inline(output.backward, z, a, derivative)[0]

    return trace(compute_objective, 2)
