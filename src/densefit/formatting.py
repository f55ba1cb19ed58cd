"""Values, lists and numbers as text, for messages and reports."""

from collections.abc import Sequence

_MAX_VALUE_LENGTH, _MAX_LISTED_COUNT, _MAX_NAME_COUNT = 40, 8, 12


def format_value(value: object) -> str:
    """Return a user's value for a message: quoted, escaped and truncated."""
    text = str(value)
    return repr(text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "...")


def format_list(values: Sequence[str]) -> str:
    """Return the first few values, quoted, and the number of the others."""
    omitted_count = len(values) - _MAX_LISTED_COUNT
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(format_value, values[:_MAX_LISTED_COUNT])) + suffix


def format_names(names: Sequence[str]) -> str:
    """Return the first dozen names, unquoted, and the number of the others."""
    omitted_count = len(names) - _MAX_NAME_COUNT
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_NAME_COUNT]) + suffix


def escape_control_characters(text: str) -> str:
    """Spell them out, because a terminal would obey them."""
    return "".join(own if own.isprintable() else ascii(own)[1:-1] for own in text)


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_number(value: float | None) -> str:
    """Return four significant digits, with no exponent from 1e3 to 1e12."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"
