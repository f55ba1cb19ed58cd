"""A user's own activation or loss. A file holds a few of its values, by which it is matched."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.nn.architecture import Architecture
from densefit.ops.activations import Activation
from densefit.ops.array_math import ArrayMath
from densefit.ops.formula import Formula, Operation, Term
from densefit.ops.losses import PARAMETRIC_LOSSES, Loss
from densefit.ops.tracing import inline, trace

# Part of the format: the first arguments, and a loss's targets.
_POINTS = np.array([-90, -7.5, -2.25, -0.75, -0.125, 0, 0.0625, 0.375, 0.875, 1.5, 3.25, 8.5, 110])
_TARGETS = np.array([1, 0, -3, 0.5, 0, 2, 1, 0, 0.25, 6, 3, 1, 0])

# A function's name, its operations and the index of its result, as built-in types.
type PlainFormula = tuple[str, list[tuple[Any, ...]], int]


@dataclass(frozen=True)
class FunctionRecord:
    name: str
    parameter: float | None = None  # Huber's delta, a quantile's level or Tweedie's power
    values: list[float] | None = None  # only for a user's own function


def record_activation(activation: Activation) -> FunctionRecord:
    values = _evaluate_at_points(activation.forward).tolist() if activation.is_custom else None
    return FunctionRecord(activation.name, values=values)


def record_loss(loss: Loss) -> FunctionRecord:
    values = _evaluate_at_points(loss.formula).tolist() if loss.is_custom and loss.formula else None
    return FunctionRecord(loss.name, loss.parameter, values)


def list_custom_formulas(architecture: Architecture) -> list[PlainFormula]:
    """For a pickle, which needs no `functions` to load."""
    formulas = [(own.name, own.forward) for own in architecture.activations if own.is_custom]
    if architecture.loss.is_custom and architecture.loss.formula:
        formulas.append((architecture.loss.name, architecture.loss.formula))
    return [(name, list(map(tuple, own.operations)), own.outputs[0]) for name, own in formulas]


def rebuild_function(plain: PlainFormula) -> Callable[..., Term]:
    name, operations, output = plain
    formula = Formula(tuple(Operation(*operation) for operation in operations), (output,))

    def function(*inputs: Term) -> Term:
        return inline(formula, *inputs)[0]

    function.__name__ = name
    return function


def _evaluate_at_points(formula: Formula) -> Array:
    return np.array(ArrayMath(np.dtype(np.float64)).evaluate(formula, _POINTS, _TARGETS)[0])


class FunctionResolver:
    """The functions given to `load`. Values identify them, so lambdas and new names work."""

    def __init__(self, functions: Iterable[Callable[..., Any]] = ()) -> None:
        candidates = list(functions) if isinstance(functions, Iterable) else None
        if candidates is None or not all(map(callable, candidates)):
            raise TypeError(f"functions must be a list of functions; got {functions!r}")
        self._functions = candidates

    def resolve_activation(self, record: FunctionRecord) -> str | Callable[..., Any]:
        """Return the name or the user's function, as it would be passed to `Network`."""
        return record.name if record.values is None else self._find_match(record, "activation", 1)

    def resolve_loss(self, record: FunctionRecord) -> str | Loss | Callable[..., Any]:
        if record.values is not None:
            return self._find_match(record, "loss", 2)
        if record.parameter is not None and record.name in PARAMETRIC_LOSSES:
            return PARAMETRIC_LOSSES[record.name](record.parameter)
        return record.name

    def _find_match(self, record: FunctionRecord, role: str, arity: int) -> Callable[..., Any]:
        for function in self._functions:
            try:
                values = _evaluate_at_points(trace(function, arity))
            except TypeError, IndexError:  # it takes another number of arguments
                continue
            if np.allclose(values, record.values or (), rtol=1e-9, atol=1e-12, equal_nan=True):
                return function
        detail = ", and none of the functions given computes the same" if self._functions else ""
        raise ValueError(
            f"it uses a custom {role}, {record.name!r}{detail}. A model file holds no code: "
            "supply that function, as in load(path, functions=[function])"
        )
