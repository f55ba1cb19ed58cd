"""Formatting literals, blocks and formulas as C99 source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_letters, digits

import numpy as np

from densefit.arrays import Array
from densefit.ops.formula import TRANSCENDENTAL, Formula, PrimitiveTable
from densefit.ops.graph import FloatType

C_TYPES: dict[type, str] = {np.float32: "float", np.float64: "double"}
_NON_FINITE_MACROS = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
# Excludes the quote, the backslash, "?" (trigraphs) and "*" (so a string can be in a comment).
_UNESCAPED_BYTES = frozenset((ascii_letters + digits + " !#%&'()+,-./:;<=>[]^_{|}~").encode())


def format_number_literals(values: Array) -> list[str]:
    """Return the shortest literal that round-trips for each of `values`."""
    suffix = "f" if values.dtype == np.float32 else ""
    with np.printoptions(legacy=False):  # a legacy print mode would drop digits
        return [_NON_FINITE_MACROS.get(text, text + suffix) for text in map(str, values.flat)]


def format_string_literal(text: str) -> str:
    """Return a UTF-8 literal with octal escapes, which unlike hexadecimal ones have fixed width."""
    if "\0" in text:
        raise ValueError(f"a C string cannot contain a NUL character; got {text!r}")
    characters = (
        chr(byte) if byte in _UNESCAPED_BYTES else f"\\{byte:03o}" for byte in text.encode()
    )
    return f'"{"".join(characters)}"'


def format_block(opening: str, *lines: str) -> list[str]:
    return [f"{opening} {{", *(f"    {line}" for line in lines), "}"]


def format_loop(index: str, count: int | str, *lines: str) -> list[str]:
    return format_block(f"for (size_t {index} = 0; {index} < {count}; {index}++)", *lines)


@dataclass(eq=False)
class _CExpression:
    template: str
    operands: tuple[_CExpression, ...] = ()


class FormulaCode:
    """The C code that evaluates a formula at index `i` of a row of length `n`.

    Attributes:
        reduction_statements: The loops for the row reductions, which run once, first.
        statements: The statements for one index.
        results: The C expression of each output.
    """

    def __init__(self, formula: Formula, dtype: FloatType, inputs: Sequence[str]) -> None:
        self._dtype, self._c_type = dtype, C_TYPES[dtype]
        self.reduction_statements: list[str] = []
        outputs = formula.evaluate(self._build_primitive_table(), *map(_CExpression, inputs))
        self.statements, self.results = self._emit_statements(outputs)

    def _build_primitive_table(self) -> PrimitiveTable:
        suffix = "f" if self._dtype is np.float32 else ""
        templates = {
            **{name: f"{name}{suffix}({{}})" for name in (*TRANSCENDENTAL, "sqrt")},
            "add": "{} + {}",
            "subtract": "{} - {}",
            "multiply": "{} * {}",
            "divide": "{} / {}",
            "negative": "-({})",
            "absolute": f"fabs{suffix}({{}})",
            "if_less": "{} < {} ? {} : {}",
        }

        def apply_template(template: str, *operands: _CExpression) -> _CExpression:
            return _CExpression(template, operands)

        return {
            **{name: partial(apply_template, template) for name, template in templates.items()},
            "constant": self._create_constant,
            "row_max": partial(self._emit_reduction, "-FLT_MAX", "if ({1} > {0}) {0} = {1};"),
            "row_sum": partial(self._emit_reduction, "0", "{0} += {1};"),
        }

    def _create_constant(self, value: float) -> _CExpression:
        with np.errstate(over="ignore"):
            return _CExpression(format_number_literals(np.array([value], self._dtype))[0])

    def _emit_reduction(
        self, initial_value: str, update_template: str, operand: _CExpression
    ) -> _CExpression:
        accumulator = f"r{len(self.reduction_statements)}"
        statements, [value] = self._emit_statements([operand])
        self.reduction_statements += [
            f"{self._c_type} {accumulator} = {initial_value};",
            *format_loop("i", "n", *statements, update_template.format(accumulator, value)),
        ]
        return _CExpression(accumulator)

    def _emit_statements(self, outputs: Iterable[_CExpression]) -> tuple[list[str], list[str]]:
        """Return one statement for each operation that `outputs` need, and the outputs' names."""
        statements: list[str] = []
        names: dict[_CExpression, str] = {}

        def emit_expression(expression: _CExpression) -> str:
            if not expression.operands:
                return expression.template
            if expression not in names:
                value = expression.template.format(*map(emit_expression, expression.operands))
                names[expression] = f"t{len(statements)}"
                statements.append(f"const {self._c_type} {names[expression]} = {value};")
            return names[expression]

        return statements, [emit_expression(output) for output in outputs]
