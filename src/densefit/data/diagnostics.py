"""Findings in a training table that the user should decide on, such as leaks."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.errors import DataWarning
from densefit.formatting import format_list, format_value

_MIN_ROW_COUNT, _MAX_ROW_COUNT = 30, 10_000
_MAX_LEAK_ROUGHNESS = 0.03
_MIN_CODE_REPEAT_COUNT, _MIN_OTHER_VALUE_COUNT = 3, 5
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


def warn_of_diagnostics(diagnostics: Iterable[str]) -> None:
    """Attribute each `DataWarning` to the caller of this package."""
    for message in diagnostics:
        warnings.warn(message, DataWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)


def adapt_to_estimator(message: str) -> str:
    """Replace the options of `train_table` that a message advises, which an estimator lacks."""
    message = re.sub(r"pass `missing=[^`]*`$", "replace it with a missing value", message)
    return message.replace("leave it out with `ignore`", "drop it from X")


def diagnose_labels(columns: Sequence[ColumnData]) -> Iterator[str]:
    """Yield the file reader's notes, for columns that did not come from a file."""
    from densefit.data.typed_frames import convert_to_series  # which imports Polars
    from densefit.reading.notes import generate_column_notes

    for column in columns:
        if column.kind == "number" or (column.kind == "category" and column.is_unicode):
            name = column.name.encode(errors="backslashreplace").decode()  # Polars needs UTF-8
            yield from generate_column_notes(convert_to_series(replace(column, name=name)))


def diagnose_table(
    columns: Sequence[ColumnData], targets: Mapping[str, Array], is_classification: bool
) -> Iterator[str]:
    """It samples the rows in a random order, so that the table's order plays no part."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(columns[0]))[:_MAX_ROW_COUNT]
    columns = [column.take(rows) for column in columns]
    targets = {name: values[rows] for name, values in targets.items()}
    numbers = {column.name: column.values for column in columns if column.kind == "number"}
    yield from _diagnose_codes(numbers | ({} if is_classification else targets))
    if len(rows) >= _MIN_ROW_COUNT and len(columns) > 1:
        orders = {column.name: _sort_rows(column, random) for column in columns}
        for name, values in targets.items():
            yield from _diagnose_leaks(orders, name, values, is_classification)


def _diagnose_codes(numbers: dict[str, Array]) -> Iterator[str]:
    names_by_code = defaultdict(list)
    for name, values in numbers.items():
        for code in _find_likely_codes(values[~np.isnan(values)]):
            names_by_code[code].append(name)
    for code, names in names_by_code.items():
        yield (
            f"{code} may mean a missing value in {format_list(names)}; "
            f"if it does, pass `missing=['{code}']`"
        )


def _find_likely_codes(values: Array) -> Iterator[int]:
    """A whole number that repeats at one end of a column, and stands apart from the rest."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _MIN_OTHER_VALUE_COUNT:
        return
    (lowest, low), (high, highest) = distinct[:2].tolist(), distinct[-2:].tolist()
    if counts[0] >= _MIN_CODE_REPEAT_COUNT and lowest < 0 and lowest.is_integer():
        is_only_negative = low >= 0 and low - lowest > np.median(np.diff(distinct))
        if is_only_negative or low - lowest > highest - low:
            yield int(lowest)
    is_nines = re.fullmatch(r"99+\.0", str(highest)) is not None
    if counts[-1] >= _MIN_CODE_REPEAT_COUNT and is_nines and highest - high > (high - low) / 2:
        yield int(highest)


def _sort_rows(column: ColumnData, random: np.random.Generator) -> Array:
    """Levels are put in a random order: their spelling tells a model nothing."""
    keys = column.values
    if column.kind == "category":
        keys = random.permutation(len(column.levels) + 1)[keys]
    return np.argsort(keys, kind="stable")


def _diagnose_leaks(
    orders: dict[str, Array], target_name: str, y_true: Array, is_classification: bool
) -> Iterator[str]:
    if not np.ptp(y_true):
        return
    if is_classification:
        values, measure = y_true, _measure_class_roughness
    else:  # by ranks, so that a few huge targets do not decide
        ordered = np.sort(y_true)
        values = ordered.searchsorted(y_true, "left") + ordered.searchsorted(y_true, "right")
        measure = _measure_numeric_roughness
    leaks = [name for name, order in orders.items() if measure(values[order]) < _MAX_LEAK_ROUGHNESS]
    if leaks:
        yield (
            f"{'each of ' * (len(leaks) > 1)}{format_list(leaks)} nearly determines "
            f"{format_value(target_name)}; if it is not known at the time of a prediction, "
            "leave it out with `ignore`"
        )


def _measure_numeric_roughness(values: Array) -> float:
    """How much neighbours differ: 1 in a random order, and near 0 in one that explains them."""
    return float(np.mean(np.diff(values) ** 2) / (2 * values.var()))


def _measure_class_roughness(values: Array) -> float:
    """The same for classes, not counting the changes that even a sorted list has."""
    counts = np.bincount(values)
    random_change_count = len(values) - (counts**2).sum() / len(values)
    min_change_count = np.count_nonzero(counts) - 1
    if random_change_count - min_change_count < _MIN_ROW_COUNT / 3:
        return 1.0
    excess_count = np.count_nonzero(np.diff(values)) - min_change_count
    return float(excess_count / (random_change_count - min_change_count))
