"""Forward-mode automatic differentiation of elementwise formulas, with dual numbers."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from densefit.ops.formula import Formula, PrimitiveTable, Term
from densefit.ops.tracing import SYMBOLS, as_symbol, if_less


class Dual(NamedTuple):
    value: Term
    tangent: Term | None  # None if the value does not depend on the variable


# The partial derivatives of each primitive, as a function of its result `y` and its operands.
_PARTIAL_DERIVATIVES: dict[str, Callable[..., tuple[Term, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
    "negative": lambda y, x: (-1,),
    "absolute": lambda y, x: (np.sign(x),),
    "sqrt": lambda y, x: (0.5 / y,),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (1 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "tanh": lambda y, x: (1 - y * y,),
    "sin": lambda y, x: (np.cos(x),),
    "cos": lambda y, x: (-np.sin(x),),
    "erfc": lambda y, x: (-2 / math.sqrt(math.pi) * np.exp(-x * x),),
}


def _apply_chain_rule(primitive: str, *operands: Dual) -> Dual:
    values = [operand.value for operand in operands]
    result = SYMBOLS[primitive](*values)
    derivatives = _PARTIAL_DERIVATIVES[primitive](result, *values)
    terms = [
        _multiply_tangent(as_symbol(derivative), operand.tangent)
        for derivative, operand in zip(derivatives, operands, strict=True)
        if operand.tangent is not None
    ]
    return Dual(result, sum(terms[1:], terms[0]) if terms else None)


def _multiply_tangent(derivative: Term, tangent: Term) -> Term:
    """Multiply with 0 × inf = 0, so that tanh(exp(z)) has derivative 0 where exp overflows."""
    if "constant" in (derivative.primitive, tangent.primitive):
        return derivative * tangent
    return if_less(0, abs(derivative), if_less(0, abs(tangent), derivative * tangent, 0), 0)


def _select_dual(left: Dual, right: Dual, if_true: Dual, if_false: Dual) -> Dual:
    value = if_less(left.value, right.value, if_true.value, if_false.value)
    if if_true.tangent is None and if_false.tangent is None:
        return Dual(value, None)
    tangent = if_less(left.value, right.value, _get_tangent(if_true), _get_tangent(if_false))
    return Dual(value, tangent)


def _get_tangent(dual: Dual) -> Term:
    return as_symbol(0) if dual.tangent is None else dual.tangent


_DUAL_PRIMITIVES: PrimitiveTable = {
    **{name: partial(_apply_chain_rule, name) for name in _PARTIAL_DERIVATIVES},
    "constant": lambda number: Dual(as_symbol(number), None),
    "if_less": _select_dual,
}


def trace_derivative(formula: Formula, variable: Term, *other_inputs: Term) -> Term:
    """Return the symbolic derivative of a single-output formula with respect to its first input."""
    inputs = [Dual(variable, as_symbol(1)), *(Dual(term, None) for term in other_inputs)]
    (result,) = formula.evaluate(_DUAL_PRIMITIVES, *inputs)
    return _get_tangent(result)
