"""Class labels, as a record that keeps their types."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec
import numpy as np

from densefit.arrays import Array
from densefit.checks import check_choice

# A subclass comes before its base.
_TYPES: dict[str, type] = {
    cls.__name__: cls
    for cls in (bool, int, float, str, bytes, NoneType, datetime, date, time, timedelta, Decimal)
}
_DTYPE = re.compile(
    r"bool|u?int(8|16|32|64)|float(16|32|64)|str|bytes|object|(datetime|timedelta)64\[\w+\]"
)
_MAX_CHARACTER_COUNT = 1 << 28  # NumPy pads every text label to the length of the longest


@dataclass(frozen=True)
class LabelsRecord:
    dtype: str
    types: list[str]  # of each value in Python
    values: list[bool | int | float | str | None]


def record_labels(labels: Array) -> LabelsRecord:
    """`labels` has one dimension."""
    kind = labels.dtype.kind
    dtype = {"U": "str", "S": "bytes", "T": "object"}.get(kind, labels.dtype.name)
    items = (labels.astype(np.int64) if kind in "Mm" else labels).tolist()
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    return LabelsRecord(dtype, list(map(_get_type_name, items)), msgspec.to_builtins(items))


def _get_type_name(item: object) -> str:
    for name, cls in _TYPES.items():
        if isinstance(item, cls):
            return name
    raise TypeError(f"a saved label must be one of {', '.join(_TYPES)}; got {item!r}")


def restore_labels(record: LabelsRecord) -> Array:
    if not _DTYPE.fullmatch(record.dtype):
        raise ValueError(f"labels must have a plain NumPy type; got {record.dtype!r}")
    items: list[Any] = [
        msgspec.convert(value, _TYPES[check_choice("a label's type", name, _TYPES)])
        for name, value in zip(record.types, record.values, strict=True)
    ]
    if record.dtype in ("str", "bytes"):
        character_count = len(items) * max(map(len, items), default=0)
        if character_count > _MAX_CHARACTER_COUNT:
            raise ValueError(
                f"labels may take {_MAX_CHARACTER_COUNT:,} characters; got {character_count:,}"
            )
    return np.array(items, record.dtype)
