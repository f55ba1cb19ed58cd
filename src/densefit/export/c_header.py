"""Writing a model as a C99 header: the public macros and functions around `c_body`'s code."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from densefit.export import c_levels
from densefit.export.c_body import CFunctionBody
from densefit.export.c_syntax import C_TYPES, format_block, format_loop, format_string_literal
from densefit.export.model_graph import ModelGraph, format_labels

_VALID_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_POINTER_BYTES = 8
_MAX_AVR_TABLE_BYTES = 60_000  # 16-bit pointers reach 64 KiB, which the interrupt vectors share
_DOUBLE_GUARD = """\
#if DBL_MANT_DIG < 53
#error "this model reads its inputs as 64-bit doubles"
#endif
"""
_NAN_GUARD = """\
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "this model tests for NaN: add -fno-finite-math-only"
#endif
"""


@dataclass(frozen=True)
class Footprint:
    """The memory that the data of an exported C header needs, as `export_model` returns it.

    Machine code and call frames are not included, because they depend on the compiler.
    `str(footprint)` gives both figures in one line.

    Attributes:
        flash_bytes: The size of all constants: weights, preprocessing tables, and the strings
            of column names and labels, with 8 bytes for each string's pointer.
        stack_bytes: The size of the arrays that one prediction allocates on the stack.
    """

    flash_bytes: int
    stack_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.flash_bytes:,} bytes of constants in flash, "
            f"{self.stack_bytes:,} bytes of arrays on the stack"
        )


def derive_prefix(file_stem: str) -> str:
    """Convert a file's stem to a C identifier. A letter outside ASCII becomes its code point."""
    words = re.findall(r"[A-Za-z0-9]+|[^\W_]", unicodedata.normalize("NFC", file_stem))
    name = "_".join(word if word.isascii() else f"u{ord(word):04x}" for word in words)
    return name if _VALID_PREFIX.fullmatch(name) else f"model_{name}".rstrip("_")


class CHeader:
    """The source of a header whose identifiers start with `prefix`, and its `footprint`."""

    def __init__(self, model: ModelGraph, prefix: str) -> None:
        if not isinstance(prefix, str) or not _VALID_PREFIX.fullmatch(prefix):
            raise ValueError(
                f"prefix must be a letter, then letters, digits or underscores; got {prefix!r}"
            )
        self._levels = c_levels.list_level_codes(model.columns)
        self._model, self._prefix, self._macro_prefix = model, prefix, prefix.upper()
        self._body = CFunctionBody(model, prefix)
        self._string_tables = {"column": [column.name for column in model.columns]}
        stack_bytes = self._body.stack_bytes
        if model.classes is not None:
            self._string_tables["label"] = format_labels(model.classes)
            stack_bytes += model.output.width * np.dtype(model.output.dtype).itemsize
        tables = *self._string_tables.values(), *self._levels.values()
        strings = [text for table in tables for text in table]
        string_bytes = sum(len(text.encode()) + 1 + _POINTER_BYTES for text in strings)
        string_bytes += _POINTER_BYTES * sum(map(len, self._levels.values()))  # their codes
        self.footprint = Footprint(self._body.table_bytes + string_bytes, stack_bytes)

    def generate_lines(self) -> Iterable[str]:
        yield from self._emit_preamble()
        yield from self._body.definitions
        for name, strings in self._string_tables.items():
            if strings:
                yield from self._emit_string_accessor(name, strings)
        if self._levels:
            yield from self._emit_function(
                c_levels.LEVEL_FUNCTION_COMMENT,
                "double",
                c_levels.LEVEL_FUNCTION_DECLARATOR,
                *c_levels.emit_level_statements(self._model.columns, self._levels),
            )
        yield from self._emit_predict_functions()
        yield from ("", "#endif")

    def _emit_preamble(self) -> Iterable[str]:
        prefix = self._macro_prefix
        # Two models with one prefix must clash, where one guard would silently skip the second.
        checksum = zlib.crc32("".join(self._body.definitions + self._body.statements).encode())
        yield f"""\
/* Exported by densefit. C99, with no allocation and no state; link with -lm.
 * It needs {self.footprint}.
 * The functions marked {prefix}_API, at the end, are the ones to call. */
#ifndef {prefix}_DENSEFIT_{checksum:08X}_H
#define {prefix}_DENSEFIT_{checksum:08X}_H

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define {prefix}_INPUTS {self._model.input.width}
#define {prefix}_OUTPUTS {self._model.output.width}

/* Define this as nothing to build a library that other languages can call. */
#ifndef {prefix}_API
#define {prefix}_API static inline
#endif

/* An AVR copies ordinary constants to RAM, and reads flash with other instructions. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#if {self._body.table_bytes} > {_MAX_AVR_TABLE_BYTES}
#error "this model's constants do not fit in the first 64 KiB of flash"
#endif
#define {prefix}_FLASH PROGMEM
#define {prefix}_READ(type, element) \\
    __extension__({{ type copy; memcpy_P(&copy, &(element), sizeof copy); copy; }})
#else
#define {prefix}_FLASH
#define {prefix}_READ(type, element) (element)
#endif
"""
        if self._model.input.dtype is np.float64:
            yield _DOUBLE_GUARD
        if self._model.input.dtype is np.float64 or self._model.classes is not None:
            yield _NAN_GUARD

    def _emit_function(
        self, comment: str, return_type: str, declarator: str, *body: str
    ) -> list[str]:
        signature = f"{self._macro_prefix}_API {return_type} {self._prefix}_{declarator}"
        return ["", f"/* {comment} */", *format_block(signature, *body)]

    def _emit_string_accessor(self, name: str, strings: Sequence[str]) -> list[str]:
        return self._emit_function(
            f"The text of a {name}, in UTF-8, or NULL if there is no such {name}.",
            "const char *",
            f"{name}(long index)",
            "static const char *const texts[] = {",
            *(f"    {format_string_literal(text)}," for text in strings),
            "};",
            f"return 0 <= index && index < {len(strings)} ? texts[index] : NULL;",
        )

    def _emit_predict_functions(self) -> Iterable[str]:
        model, output_count = self._model, f"{self._macro_prefix}_OUTPUTS"
        output_type, statements = C_TYPES[model.output.dtype], self._body.statements
        x = f"const {C_TYPES[model.input.dtype]} x[{self._macro_prefix}_INPUTS]"
        y = f"{output_type} y[{output_count}]"
        if model.classes is None:
            comment = "Write the predictions for the row x to y."
            return self._emit_function(comment, "void", f"predict({x}, {y})", *statements)
        predict_proba = self._emit_function(
            "Write each label's probability for the row x to y.",
            "void",
            f"predict_proba({x}, {y})",
            *statements,
        )
        prologue = f"{output_type} p[{output_count}];", f"{self._prefix}_predict_proba(x, p);"
        if model.multilabel:
            return predict_proba + self._emit_function(
                "For each label write 1 if the row x has it, 0 if not, or -1 if that is NaN.",
                "void",
                f"predict({x}, int y[{output_count}])",
                *prologue,
                *format_loop("i", output_count, "y[i] = isnan(p[i]) ? -1 : p[i] > 0.5f;"),
            )
        return predict_proba + self._emit_function(
            "The index of the most probable label for the row x, or -1 if a probability is NaN.",
            "long",
            f"predict({x})",
            "size_t best = 0;",
            *prologue,
            *format_loop(
                "i", output_count, "if (isnan(p[i])) return -1;", "if (p[i] > p[best]) best = i;"
            ),
            "return (long)best;",
        )
