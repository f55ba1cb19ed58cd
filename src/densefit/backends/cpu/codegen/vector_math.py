"""Vectorized implementations of the formula primitives: accurate to a few ulp, propagating NaN."""

import math
import operator
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from densefit.backends.cpu.codegen.ir import Value
from densefit.ops.formula import PrimitiveTable


class _FloatFormat(NamedTuple):
    integer_type: str
    mantissa_bits: int
    exponent_bias: int
    # The polynomial degrees that reach full precision over each function's reduced range.
    exp_degree: int
    tanh_degree: int
    log_degree: int
    sin_degree: int
    erfc_degree: int

    @property
    def rounding_constant(self) -> float:
        """Adding this rounds a float to an integer, which is left in the low mantissa bits."""
        return 1.5 * 2.0**self.mantissa_bits


_FLOAT_FORMATS = {
    "float": _FloatFormat("i32", 23, 127, 7, 3, 9, 13, 9),
    "double": _FloatFormat("i64", 52, 1023, 13, 6, 21, 23, 23),
}
# Cody-Waite splits: the product of each part with a small integer is exact, or nearly so.
_LN2_PARTS = (0.693145751953125, 1.4286068203094173e-06)
_PI_PARTS = (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7)
_SQRT_HALF = math.sqrt(0.5)


def _evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate `coefficients`, lowest degree first. An even-odd split halves the latency."""
    if len(coefficients) > 6:
        even = _evaluate_horner(x * x, coefficients[::2])
        return even + x * _evaluate_horner(x * x, coefficients[1::2])
    return _evaluate_horner(x, coefficients)


def _evaluate_horner(x: Value, coefficients: Sequence[float]) -> Value:
    *lower, highest = coefficients
    total = x.coerce(highest)
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def _round_to_power_of_two(x: Value, factor: float) -> tuple[Value, Value]:
    """Return (n, 2ⁿ/2) for n = round(x·factor). 2ⁿ/2 can be zero, but never infinite."""
    float_format = _FLOAT_FORMATS[x.type.scalar]
    offset = float_format.rounding_constant + float_format.exponent_bias - 1
    shifted = x * factor + offset
    half_power = shifted.cast("bitcast", float_format.integer_type) << float_format.mantissa_bits
    return shifted - offset, half_power.cast("bitcast", x.type.scalar)


def _decompose_exp(x: Value) -> tuple[Value, Value]:
    """Return (p, s) such that eˣ = 2s(1 + p)."""
    float_format = _FLOAT_FORMATS[x.type.scalar]
    bias, degree = float_format.exponent_bias, float_format.exp_degree
    x = x.maximum((1 - bias) * math.log(2)).minimum((bias + 1.25) * math.log(2))
    exponent, scale = _round_to_power_of_two(x, 1 / math.log(2))
    remainder = x - exponent * _LN2_PARTS[0] - exponent * _LN2_PARTS[1]
    series = _evaluate_polynomial(remainder, [1 / math.factorial(n) for n in range(2, degree + 1)])
    return remainder + remainder * remainder * series, scale


def exp(x: Value) -> Value:
    fraction, scale = _decompose_exp(x)
    return (fraction * 2 + 2) * scale


def expm1(x: Value) -> Value:
    fraction, scale = _decompose_exp(x)
    half = (scale - 0.5) + scale * fraction
    return half + half


def tanh(x: Value) -> Value:
    """Compute (e²ˣ − 1)/(e²ˣ + 1) with the Padé approximant e²ˣ = 2ⁿ(even + odd)/(even − odd).

    The two divisions are merged into one, whose result cannot round beyond ±1.
    """
    magnitude = abs(x).minimum(20)
    exponent, scale = _round_to_power_of_two(magnitude, 2 / math.log(2))
    remainder = magnitude - exponent * (math.log(2) / 2)
    degree = _FLOAT_FORMATS[x.type.scalar].tanh_degree
    terms = [2**n * math.comb(degree, n) / math.perm(2 * degree, n) for n in range(degree + 1)]
    square = remainder * remainder
    even = _evaluate_polynomial(square, terms[::2])
    odd = remainder * _evaluate_polynomial(square, terms[1::2])
    scale_minus_half, total = scale - 0.5, even + odd
    result = (odd + scale_minus_half * total) / (even + scale_minus_half * total)
    return x.code.intrinsic("copysign", result, x)


def _log(x: Value, addend: int) -> Value:
    """Compute log(x + addend) = n·log 2 + log1p f, for x + addend = 2ⁿ(1 + f), √½ ≤ 1 + f < √2."""
    float_format, scalar = _FLOAT_FORMATS[x.type.scalar], x.type.scalar
    integer_type, mantissa_bits = float_format.integer_type, float_format.mantissa_bits
    total = x + addend if addend else x
    one, four, sqrt_half = (x.coerce(n).cast("bitcast", integer_type) for n in (1, 4, _SQRT_HALF))
    biased = (total.cast("bitcast", integer_type) + (one - sqrt_half)) & -(2**mantissa_bits)
    exponent = (biased >> mantissa_bits).to("i32").to(scalar) - float_format.exponent_bias
    scaled = (x.cast("bitcast", integer_type) - (biased - one)).cast("bitcast", scalar)
    # Scaling x and 1 separately keeps the bits that their sum lost. 4·2⁻ⁿ cannot underflow.
    fraction = scaled + (
        ((four + one) - biased).cast("bitcast", scalar) * 0.25 - 1 if addend else -1
    )
    # log1p f = 2 atanh(ratio / 2)
    ratio = fraction / (fraction * 0.5 + 1)
    coefficients = [2 ** (1 - n) / n for n in range(1, float_format.log_degree + 1, 2)]
    series = _evaluate_polynomial(ratio * ratio, coefficients)
    result: Value = ratio * series + exponent * math.log(2)
    special_value = x.coerce(-math.inf).where(total.equals(0), math.nan)
    return result.where(x < math.inf, x).where(total > 0, special_value)


def _sin(x: Value, phase: float) -> Value:
    """Compute sin(x + phase·π), accurately for |x| below about 10⁵."""
    float_format = _FLOAT_FORMATS[x.type.scalar]
    integer_type, degree = float_format.integer_type, float_format.sin_degree
    shifted = (x * (1 / math.pi) + phase) + float_format.rounding_constant
    pi_multiple = (shifted - float_format.rounding_constant) - phase
    for part in _PI_PARTS:
        x = x - pi_multiple * part
    x = x.maximum(-2).minimum(2)  # keeps the result bounded outside the accurate range
    coefficients = [(-1) ** (n // 2) / math.factorial(n) for n in range(3, degree + 1, 2)]
    square = x * x
    result = x + x * square * _evaluate_polynomial(square, coefficients)
    sign_bit = shifted.cast("bitcast", integer_type) << (x.type.bits - 1)
    return (result.cast("bitcast", integer_type) ^ sign_bit).cast("bitcast", x.type.scalar)


_ERFC_PIVOT, _ERFC_MAX_X = 3.0, 26.0


@cache
def _fit_erfc_polynomial(degree: int) -> list[float]:
    """Fit erfc(x)·exp(x²)·(x + 3), which is smooth in u = (x − 3)/(x + 3), against libm."""
    max_u = (_ERFC_MAX_X - _ERFC_PIVOT) / (_ERFC_MAX_X + _ERFC_PIVOT)
    nodes = (np.polynomial.chebyshev.chebpts1(400) + 1) * (max_u + 1) / 2 - 1
    # Round the points to float32, so that their squares are exact in float64.
    x = (_ERFC_PIVOT * (1 + nodes) / (1 - nodes)).astype(np.float32).astype(float)
    y = np.array([math.erfc(v) * math.exp(v * v) * (v + _ERFC_PIVOT) for v in x])
    u = (x - _ERFC_PIVOT) / (x + _ERFC_PIVOT)
    series = np.polynomial.Chebyshev.fit(u, y, degree).convert(kind=np.polynomial.Polynomial)
    return [float(coefficient) for coefficient in series.coef]


def erfc(x: Value) -> Value:
    magnitude = abs(x).minimum(2 * _ERFC_MAX_X)
    inverse = 1 / (magnitude + _ERFC_PIVOT)
    coefficients = _fit_erfc_polynomial(_FLOAT_FORMATS[x.type.scalar].erfc_degree)
    series = _evaluate_polynomial((magnitude - _ERFC_PIVOT) * inverse, coefficients)
    tail = series * inverse * exp(-(x * x))
    return (2 - tail).where(x < 0, tail)


def build_vector_primitives(prototype: Value) -> PrimitiveTable:
    """Return all primitives except the row reductions, for vectors of `prototype`'s type."""
    return {
        "constant": lambda number: prototype.code.constant(prototype.type, number),
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": operator.truediv,
        "negative": operator.neg,
        "absolute": abs,
        "sqrt": lambda x: prototype.code.intrinsic("sqrt", x),
        "exp": exp,
        "expm1": expm1,
        "log": lambda x: _log(x, 0),
        "log1p": lambda x: _log(x, 1),
        "tanh": tanh,
        "sin": lambda x: _sin(x, 0),
        "cos": lambda x: _sin(x, 0.5),
        "erfc": erfc,
        "if_less": lambda a, b, if_true, if_false: if_true.where(a < b, if_false),
    }
