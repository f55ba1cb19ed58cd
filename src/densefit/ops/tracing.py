"""Trace a function written with NumPy's operators and ufuncs into a `Formula`."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from densefit.ops.formula import (
    ARITHMETIC,
    PRIMITIVES,
    TRANSCENDENTAL,
    Formula,
    Operation,
    PrimitiveTable,
    Term,
)


class Symbol(NDArrayOperatorsMixin):
    """A placeholder for an array that records the operations applied to it."""

    def __init__(
        self, primitive: str, operands: tuple[Symbol, ...] = (), literal: float = 0.0
    ) -> None:
        self.primitive, self.operands, self.literal = primitive, operands, literal

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Term, **kwargs: Any) -> Term:
        kwargs.pop("out", None)  # `a += b` only has to rebind `a`
        if method != "__call__" or kwargs:
            _raise_unsupported(f"np.{ufunc.__name__}.{method} with {sorted(kwargs)}")
        return _call_numpy(ufunc.__name__, inputs)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Term, ...], kwargs: dict[str, Term]
    ) -> Term:
        return _call_numpy(function.__name__, (*args, *kwargs.values()))

    def __bool__(self) -> NoReturn:
        _raise_unsupported("`if`, `and`, `or`, max() or min(); write np.where(condition, a, b)")

    def __float__(self) -> NoReturn:
        _raise_unsupported("float() or the math module; write np.exp(z) for math.exp(z)")

    def is_constant(self, number: float) -> bool:
        return self.primitive == "constant" and self.literal == number


def as_symbol(term: Term) -> Symbol:
    if isinstance(term, Symbol):
        return term
    if not isinstance(term, Real):
        _raise_unsupported(f"a value of type {type(term).__name__}; its constants must be scalars")
    return Symbol("constant", literal=float(term))


def apply_primitive(primitive: str, *terms: Term) -> Symbol:
    """Return the symbol for `primitive` applied to `terms`, folding multiplication by 1."""
    operands = tuple(map(as_symbol, terms))
    if primitive == "multiply" and (operands[0].is_constant(1) or operands[1].is_constant(1)):
        return operands[1] if operands[0].is_constant(1) else operands[0]
    return Symbol(primitive, operands)


SYMBOLS: PrimitiveTable = {"constant": as_symbol} | {
    name: partial(apply_primitive, name) for name in PRIMITIVES
}
if_less, erfc = SYMBOLS["if_less"], SYMBOLS["erfc"]
row_max, row_sum = SYMBOLS["row_max"], SYMBOLS["row_sum"]


def inline(formula: Formula, *inputs: Term) -> list[Term]:
    """Inline `formula` into the function that is being traced."""
    return formula.evaluate(SYMBOLS, *inputs)


def trace(function: Callable[..., Term], input_count: int) -> Formula:
    """Trace `function`, which returns a term or a tuple, and eliminate common subexpressions."""
    result = function(*(Symbol("input", literal=index) for index in range(input_count)))
    operation_indices: dict[Operation, int] = {}
    symbol_indices: dict[int, int] = {}

    def record_symbol(symbol: Symbol) -> int:
        if id(symbol) not in symbol_indices:
            operands = tuple(map(record_symbol, symbol.operands))
            operation = Operation(symbol.primitive, operands, symbol.literal)
            index = operation_indices.setdefault(operation, len(operation_indices))
            symbol_indices[id(symbol)] = index
        return symbol_indices[id(symbol)]

    symbols = [as_symbol(term) for term in (result if isinstance(result, tuple) else [result])]
    outputs = tuple(map(record_symbol, symbols))
    return Formula(tuple(operation_indices), outputs)


def _where(condition: Term, if_true: Term, if_false: Term) -> Term:
    condition = as_symbol(condition)
    if condition.primitive == "if_less":
        left, right, less_value, other_value = condition.operands
        if less_value.is_constant(1) and other_value.is_constant(0):
            return if_less(left, right, if_true, if_false)
        if less_value.is_constant(0) and other_value.is_constant(1):
            return if_less(left, right, if_false, if_true)
    return if_less(0, abs(condition), if_true, if_false)


def _maximum(a: Term, b: Term) -> Term:
    # Put the symbol in the false branch, so that NaN propagates.
    return if_less(a, b, b, a) if isinstance(a, Symbol) else if_less(b, a, a, b)


def _minimum(a: Term, b: Term) -> Term:
    return if_less(b, a, b, a) if isinstance(a, Symbol) else if_less(a, b, a, b)


def _clip(x: Term, low: Term, high: Term) -> Term:
    x = x if low is None else _maximum(x, low)
    return x if high is None else _minimum(x, high)


def _power(base: Term, exponent: Term) -> Term:
    if isinstance(exponent, Symbol):
        return np.exp(exponent * np.log(base))
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent == 0.5:
        return np.sqrt(base)
    if exponent % 1:
        # Without the branch, the derivative at zero would be 0 × inf.
        return np.where(base == 0, 0, np.exp(exponent * np.log(base)))
    if exponent == 0:
        return as_symbol(1)
    half_power = _power(base, exponent // 2)
    return half_power * half_power * (base if exponent % 2 else 1)


def _logaddexp(a: Term, b: Term) -> Term:
    return if_less(a, b, b, a) + np.log1p(np.exp(if_less(a, b, a - b, b - a)))


# Conditions are represented as 0 and 1, so backends need no boolean type.
_NUMPY_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name: SYMBOLS[name] for name in (*ARITHMETIC, *TRANSCENDENTAL) if hasattr(np, name)},
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "power": _power,
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "sign": lambda x: if_less(x, 0, -1, if_less(0, x, 1, 0)),
    "isnan": lambda x: if_less(x, 1, 0, if_less(0, x, 0, 1)),
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": _clip,
    "where": _where,
    "less": lambda a, b: if_less(a, b, 1, 0),
    "greater": lambda a, b: if_less(b, a, 1, 0),
    "less_equal": lambda a, b: if_less(b, a, 0, 1),
    "greater_equal": lambda a, b: if_less(a, b, 0, 1),
    "equal": lambda a, b: if_less(0, abs(a - b), 0, 1),
    "not_equal": lambda a, b: if_less(0, abs(a - b), 1, 0),
    "bitwise_and": lambda a, b: a * b,
    "bitwise_or": _maximum,
    "invert": lambda condition: 1 - condition,
}


def _call_numpy(name: str, args: tuple[Term, ...]) -> Term:
    if name not in _NUMPY_FUNCTIONS:
        _raise_unsupported(
            f"np.{name}; the supported functions are {', '.join(sorted(_NUMPY_FUNCTIONS))}"
        )
    return _NUMPY_FUNCTIONS[name](*args)


def _raise_unsupported(operation: str) -> NoReturn:
    raise TypeError(f"an activation or loss must be elementwise and cannot use {operation}")
