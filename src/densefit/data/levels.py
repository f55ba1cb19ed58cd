"""A category's levels: which a model may store, and which later values match them."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from unicodedata import normalize

import numpy as np

from densefit.arrays import Array
from densefit.data.kinds import format_level
from densefit.reading.markers import GLOBAL_MISSING_MARKERS, NULL_WORDS

# Labels that `pandas.read_csv` replaces with NaN, although the file reader may keep them.
AMBIGUOUS_MARKERS = ("None", "NA", *NULL_WORDS)
LEVEL_MISSING_MARKERS = frozenset({*GLOBAL_MISSING_MARKERS, *AMBIGUOUS_MARKERS})

_MIN_ROW_COUNT, _MIN_ROW_COUNT_IF_MOSTLY_UNIQUE = 2, 5
_INTEGER = re.compile(r"([-+]?\d{1,40})(?:\.0*)?", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BOOLEAN_KEYS = {"true": "1", "false": "0"}


def find_storable_levels(row_counts: Array) -> Array:
    """Return a mask of the levels that are too common to identify a row."""
    is_mostly_unique = np.count_nonzero(row_counts) > row_counts.sum() / 2
    return row_counts >= (_MIN_ROW_COUNT_IF_MOSTLY_UNIQUE if is_mostly_unique else _MIN_ROW_COUNT)


def normalize_level(level: str) -> str:
    """Return it as the file reader would give it."""
    text = " ".join(normalize("NFC", level).split())
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def compute_level_key(level: str) -> str:
    """Return what the spellings of one value share: True and 1, 007 and 7, float32 and float64."""
    text = normalize_level(level)
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            text = str(format_level(datetime.fromisoformat(text)))
    if match := _INTEGER.fullmatch(text):
        return str(int(match[1]))
    if _DECIMAL.fullmatch(text) and 1e-38 < abs(number := float(text)) < 1e38:
        return str(int(number) if number.is_integer() else np.float32(number))
    return _BOOLEAN_KEYS.get(text.lower(), text)


def index_level_keys(levels: Sequence[str]) -> dict[str, int]:
    """Return the index of the level that has each key, omitting the keys that several share."""
    keys = list(map(compute_level_key, levels))
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}
