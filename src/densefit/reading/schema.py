"""The table reader's options, column types and column names. Does not import Polars."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from densefit.formatting import format_list

Kind = Literal["number", "category", "boolean", "date", "time"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]

# The values of `Column.unit` for dates. Local times have the empty string.
SERIAL, UTC, OFFSETS = "serial", "UTC", "offsets"
MAX_COLUMN_COUNT = 100_000
QUERY_ID = "qid"  # the column of a LIBSVM file's query IDs


class TableError(ValueError):
    """A table file is unreadable, malformed or ambiguous, or an option for it is invalid.

    Args:
        message: The description of the error. Line breaks are replaced with spaces, so the
            message is always one line.
    """

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what the table reader otherwise infers.

    A column is specified by its name, or by its 1-based position as a string. An option that
    does not apply to the file's format raises `TableError`.

    Attributes:
        categorical: The columns to read as categories, whatever their cells contain.
        ignore: The columns to omit.
        missing: Additional missing-value markers, such as `"-200"`, for every column.
        encoding: The encoding of a text file. By default UTF-8, UTF-16 and Windows-1252 are
            detected from the first megabyte.
        separator: The field separator of a text file: one ASCII character, where a space
            means any run of spaces and tabs. Detected by default.
        header: Whether a text file or workbook has a header row. Detected by default.
        decimal: The decimal mark, `"."` or `","`. Inferred for each column by default.
        date_order: The order of day, month and year in numeric dates: `"dmy"`, `"mdy"` or
            `"ymd"`. Inferred for each column by default.
        sheet: The name of a workbook's sheet. The default is the first visible sheet with at
            least a quarter as many cells as the largest. For a zip archive of several tables,
            the name of the file.
        code_page: The encoding to use instead of Windows-1252 when `encoding` is not set and
            the text is not detected as Unicode.
        shared_with: The paths of other files that are read with the same options. An option
            that applies to one of them is accepted even if it does not apply to this file.
    """

    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    missing: Sequence[str] = ()
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    code_page: str | None = None
    shared_with: Sequence[str] = ()


@dataclass(frozen=True)
class Column:
    """A column's type, and the format of its values in the file that it was inferred from.

    Attributes:
        name: The column's name.
        kind: `"number"`, `"category"`, `"boolean"`, `"date"` or `"time"`.
        missing: The missing-value markers that apply in addition to the built-in ones.
        unit: For numbers, the unit in the cells, such as `"$"`, `"%"` or `"kg"`. For dates,
            `"serial"` (spreadsheet serial numbers), `"UTC"` (only zero UTC offsets) or
            `"offsets"` (other UTC offsets). Otherwise empty.
        decimal: The decimal mark, or None if the column did not need one.
        date_order: The order of day, month and year, or None if the column did not need one.
        largest: The maximum absolute value of a number column, used to detect a change of
            unit in a later file. None if unknown.
        last_year: The last of the 100 years in which a two-digit year lies. None to infer it.
        is_duration: Whether a number column holds durations, as seconds.
        marker_labels: The built-in missing-value markers that are labels in this column.
        keeps_decimal_zero: Whether labels such as `"250"` and `"250.0"` are distinct.
    """

    name: str
    kind: Kind
    missing: Sequence[str] = ()
    unit: str = ""
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    largest: float | None = None
    last_year: int | None = None
    is_duration: bool = False
    marker_labels: Sequence[str] = ()
    keeps_decimal_zero: bool = False


@dataclass(frozen=True)
class TrainingFile:
    """The schema of a model's training file, used to read later files consistently.

    Attributes:
        features: The feature columns.
        targets: The target columns.
        names: The names of all the file's columns, in order.
        code_page: The non-Unicode encoding that was specified for the file, if any.
    """

    features: tuple[Column, ...]
    targets: tuple[Column, ...]
    names: tuple[str, ...]
    code_page: str | None = field(default=None, kw_only=True)

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.targets)


def find_column(names: Sequence[str], query: str) -> str:
    """Return the name that `query` matches, or else the name at that 1-based position."""
    name = match_name(names, query)
    if name is not None:
        return name
    if query.isdecimal() and 1 <= int(query) <= len(names):
        return names[int(query) - 1]
    similar = difflib.get_close_matches(query, names, n=1)
    hint = f"did you mean {similar[0]!r}?" if similar else f"the columns are {format_list(names)}"
    raise TableError(f"there is no column {query!r}; {hint}")


def match_name(names: Sequence[str], query: str) -> str | None:
    """Return `query` if it is in `names`, or else the only name with the same name key."""
    if query in names:
        return query
    key = get_name_key(query)
    matches = [name for name in names if get_name_key(name) == key]
    return matches[0] if len(matches) == 1 else None


def normalize_name(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    # Polars would interpret these as column selector patterns.
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return name + "_" if is_pattern else name


def get_name_key(name: str) -> str:
    """Return a comparison key that ignores letter case and equates spaces with underscores."""
    return normalize_name(name).casefold().replace(" ", "_")


def split_name_words(name: str) -> list[str]:
    """Split a snake_case or CamelCase name into lowercase words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def format_position_name(position: int) -> str:
    """Return the default name of the unnamed column at a 1-based `position`."""
    return f"column_{position}"


def is_position_name(name: str) -> bool:
    return name.startswith("column_") and name.removeprefix("column_").isdecimal()


def check_column_count(path: str, column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise TableError(f"{path} has {column_count:,} columns; the limit is {MAX_COLUMN_COUNT:,}")
