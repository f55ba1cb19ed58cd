"""The C function that gives the number by which a category's level is passed."""

from collections.abc import Iterator, Sequence

from densefit.export.c_syntax import format_block, format_string_literal
from densefit.export.model_graph import InputColumn
from densefit.formatting import format_list

LEVEL_FUNCTION_COMMENT = (
    "The value for x[column] of a category's level, in UTF-8. NULL is a missing value."
)
LEVEL_FUNCTION_DECLARATOR = "level(long column, const char *text)"


def list_level_codes(columns: Sequence[InputColumn]) -> dict[int, dict[str, int]]:
    """Return each string's code, by the index of each category that a model uses."""
    if names := [column.name for column in columns if column.is_free_text]:
        raise ValueError(
            f"a C header takes no free text; got {format_list(names)}. Export to .onnx, or train "
            "with categorical=[...] to read it as a category"
        )
    codes = {index: own.list_codes() for index, own in enumerate(columns) if own.needs_text}
    for index, strings in codes.items():
        if any("\0" in string for string in strings):
            raise ValueError(
                f"a C string cannot hold the NUL in a level of {columns[index].name!r}"
            )
    return codes


def emit_level_statements(
    columns: Sequence[InputColumn], codes: dict[int, dict[str, int]]
) -> Iterator[str]:
    """Each table ends with the code of a missing value, and the next code means unseen."""
    yield "const struct entry { const char *text; long code; } *level;"
    for index, own in codes.items():
        yield f"static const struct entry levels{index}[] = {{"
        yield from (f"    {{{format_string_literal(text)}, {code}}}," for text, code in own.items())
        yield from (f"    {{NULL, {len(columns[index].levels or ())}}},", "};")
    cases = (f"case {index}: level = levels{index}; break;" for index in codes)
    yield from format_block("switch (column)", *cases, "default: return NAN;")
    yield "while (level->text && (!text || strcmp(level->text, text) != 0)) level++;"
    yield "return (double)(level->code + (text && !level->text));"
