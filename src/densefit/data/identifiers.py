"""Columns that identify a row or an entity, and say nothing else about it."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from densefit.data.column_data import ColumnData
from densefit.reading.schema import format_position_name, split_name_words

_ID_WORDS = {"id", "uuid", "guid"}
_ENTITY_NAME = re.compile("(client|customer|participant|patient|subject|user)(id|no|nr|number)?")
# A prefix, and then digits or hexadecimal digits, in groups as in a UUID.
_SERIAL_CODE = re.compile(
    r"(?P<prefix>[^\W\d]*?[-_ #:/.]*)(?:\d+|[\da-f]{4,})(?:[-_/.:][\da-f]+)*", re.IGNORECASE
)
_MAX_PREFIX_COUNT, _MAX_CODE_LENGTH, _SAMPLE_SIZE = 3, 128, 1000


def mark_identifiers(columns: Iterable[ColumnData]) -> list[ColumnData]:
    return [replace(own, is_identifier=True) if is_row_identifier(own) else own for own in columns]


def is_row_identifier(column: ColumnData) -> bool:
    """Whether most rows have a value, each another one, and its name or its form is an ID's."""
    if column.kind not in ("category", "number") or column.is_text:
        return False
    is_named = _is_named_as_identifier(column.name)
    if not is_named and column.kind != "category":
        return False
    values = column.present_values
    is_unique = len(np.unique(values)) == len(values) > max(2, len(column) / 2)
    return is_unique and (is_discrete(column) if is_named else _has_serial_codes(column))


def is_entity_identifier(column: ColumnData) -> bool:
    """Whether it is an ID that repeats, such as that of a patient with several visits."""
    is_named, values = _is_named_as_identifier(column.name), column.present_values
    is_candidate = is_named or column.name == format_position_name(1)
    if not is_candidate or len(column) - len(values) > len(column) / 10 or not is_discrete(column):
        return False
    # Without a header, an ID shows as a first column whose values mostly differ.
    return (0 if is_named else len(column) / 2) < len(np.unique(values)) < len(values)


def _has_serial_codes(column: ColumnData) -> bool:
    """Whether nearly all levels are like A-1042, with few prefixes, or are hashes or UUIDs."""
    codes = np.sort(column.present_values)
    levels = [column.levels[code] for code in codes[:: len(codes) // _SAMPLE_SIZE + 1].tolist()]
    matches = [_SERIAL_CODE.fullmatch(own) for own in levels if len(own) <= _MAX_CODE_LENGTH]
    prefixes = [match["prefix"] for match in matches if match]
    has_digits = sum(any(map(str.isdigit, level)) for level in levels) > len(levels) / 2
    is_serial = len(prefixes) >= 0.98 * len(levels) and len(set(prefixes)) <= _MAX_PREFIX_COUNT
    return has_digits and is_serial


def _is_named_as_identifier(name: str) -> bool:
    words = split_name_words(name)
    is_entity = _ENTITY_NAME.fullmatch("".join(words)) is not None
    return is_entity or not _ID_WORDS.isdisjoint(words[:1] + words[-1:])


def is_discrete(column: ColumnData) -> bool:
    values = column.present_values
    return column.kind in ("category", "number") and bool((values == np.floor(values)).all())
