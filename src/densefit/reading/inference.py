"""Heuristics that infer a column's kind from its text."""

import polars as pl

from densefit.reading import dates, numbers
from densefit.reading.schema import DateOrder, DecimalMark, Kind

_POSSIBLE_VALUE = r"(?i)^(?:\P{L}|R\p{Sc}|(?:true|false|inf(?:inity)?)$|\p{L}{3,}\.? \d\d?,? \d{4})"
_POSSIBLE_DATE = r"\d,?[-/. ][\d\p{L}].*\d"


def infer_kind(sample: pl.Series) -> Kind:
    """Return the kind of the majority of `sample`, which is normalized and has no missing cell."""

    def is_majority_parsed(*parse_results: pl.Series) -> bool:
        return pl.select(pl.coalesce(parse_results)).to_series().count() > len(sample) / 2

    # A pattern filters before each parse, which would dominate the run time on a wide table.
    def is_majority_matched(pattern: str) -> bool:
        return sample.str.contains(pattern).sum() > len(sample) / 2

    if not is_majority_matched(_POSSIBLE_VALUE):
        return "category"
    if is_majority_matched("(?i)^(?:true|false)$"):
        return "boolean"
    if is_majority_parsed(numbers.parse_plain_numbers(sample, ".")):
        return "number"
    orders: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
    if is_majority_matched(_POSSIBLE_DATE) and is_majority_parsed(
        *(dates.parse_dates(sample, order) for order in orders)
    ):
        return "date"
    if is_majority_matched(":") and is_majority_parsed(dates.parse_times(sample)):
        return "time"
    marks: tuple[DecimalMark, ...] = (".", ",")
    unit = numbers.infer_unit(sample)
    is_number = is_majority_parsed(*(numbers.parse_numbers(sample, mark, unit) for mark in marks))
    return "number" if is_number else "category"


def are_entry_errors(unparsed_text: pl.Series, values: pl.Series) -> bool:
    """Return whether `unparsed_text` is too rare among `values` to make the column categorical."""
    is_rare = len(unparsed_text) <= max(1, values.count() / 50) and values.count() > 2
    return is_rare or values.drop_nulls().n_unique() >= 9 * unparsed_text.n_unique()
