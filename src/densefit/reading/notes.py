"""Notes that tell the user when a column's inferred type or labels may be wrong."""

from collections import Counter
from collections.abc import Iterator
from unicodedata import normalize

import polars as pl

from densefit.formatting import format_list, format_value
from densefit.reading.cells import sample_evenly
from densefit.reading.dates import is_serial_date
from densefit.reading.markers import NULL_WORDS
from densefit.reading.numbers import parse_plain_numbers

_MAX_TYPICAL_LABEL_COUNT = 20


def generate_column_notes(values: pl.Series) -> Iterator[str]:
    if values.dtype == pl.Float64 and is_serial_date(values.min()) and is_serial_date(values.max()):
        name = format_value(values.name)
        yield f"{name} is read as numbers; if it holds serial dates, put 'date' in its name"
    if values.dtype == pl.String:
        yield from _generate_label_notes(values)


def _generate_label_notes(values: pl.Series) -> Iterator[str]:
    name, labels = format_value(values.name), sorted(set(sample_evenly(values, 10_000).to_list()))
    keys = [normalize("NFKC", label).lower().rstrip(".") for label in labels]
    key_counts = Counter(keys)
    if similar := [label for label, key in zip(labels, keys, strict=True) if key_counts[key] > 1]:
        yield f"column {name} has nearly identical labels: {format_list(similar)}"
    numbers = parse_plain_numbers(pl.Series(labels), ".")
    non_numeric = [label for label, number in zip(labels, numbers, strict=True) if number is None]
    if 0 < len(non_numeric) < len(labels) / 2 and len(labels) > _MAX_TYPICAL_LABEL_COUNT:
        yield (
            f"column {name} is mostly numbers, but is read as categories "
            f"because of cells such as {format_value(non_numeric[0])}"
        )
    for label in sorted({"NA", *NULL_WORDS}.intersection(labels)):
        hint = f"if it is a missing value, pass `missing=[{label!r}]`"
        yield f"{label} is a label in column {name}; {hint}"
