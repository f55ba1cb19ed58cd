"""Text columns: categories whose spelling is informative, such as sentences, names and codes."""

from collections.abc import Sequence

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData

# A text column's values: its code as a category, and its text, which is "" where it is missing.
TEXT_DTYPE = np.dtype([("code", np.int32), ("text", object)])

_MIN_LEVEL_COUNT, _MAX_ROWS_PER_LEVEL = 20, 4
_MIN_LONG_LEVEL_COUNT, _MIN_LONG_LEVEL_BYTES = 100, 12
_SAMPLE_SIZE = 1000


def is_free_text(column: ColumnData) -> bool:
    """Unless specified: whether its levels are words that seldom repeat, or are many and long."""
    if column.kind != "category" or column.is_text is not None:
        return bool(column.is_text)
    codes = np.unique(present := column.present_values)
    if len(codes) < _MIN_LEVEL_COUNT:
        return False
    sample = [column.levels[code] for code in codes[:: len(codes) // _SAMPLE_SIZE + 1].tolist()]
    if 2 * sum(any(map(str.isalpha, level)) for level in sample) < len(sample):
        return False
    mean_bytes = len("".join(sample).encode(errors="replace")) / len(sample)
    is_long = len(codes) >= _MIN_LONG_LEVEL_COUNT and mean_bytes >= _MIN_LONG_LEVEL_BYTES
    return is_long or len(codes) * _MAX_ROWS_PER_LEVEL >= len(present)


def pack_text(codes: Sequence[int], texts: Sequence[str]) -> Array:
    values = np.empty(len(codes), TEXT_DTYPE)
    values["code"], values["text"] = codes, texts
    return values


def get_numbers(values: Array) -> Array:
    """Return the codes of a text column, and the values of any other."""
    return values["code"] if values.dtype == TEXT_DTYPE else values
