"""Parsing formatted numbers: decimal commas, thousands marks, units and percentages."""

import polars as pl

from densefit.reading.cells import is_missing, sample_evenly
from densefit.reading.schema import DecimalMark

_CURRENCY = r"(?:R?\p{Sc})"
_UNIT = rf"{_CURRENCY}|%|°?\p{{L}}[\p{{L}}/]{{0,5}}[23]?|°"
_NUMBER_WITH_UNIT = (
    rf"^(?<sign>[-+]?)(?<prefix>{_CURRENCY}?) ?(?<digits>[-+]?[.,]?\d(?:[\d.,' ]*[\d.,])?"
    rf"(?:[eE][-+]?\d+)?) ?(?<suffix>{_UNIT})?$"
)
_AMBIGUOUS_MARK = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
MIN_LONG_INTEGER = 1e15  # from 16 digits, a float may not be exact
_ZERO_PADDED, _LONG_INTEGER = r"^\s*0\d+\s*$", r"^\s*\d{16,}\s*$"
_IP_ADDRESS = r"^\s*\d{1,3}(\.\d{1,3}){3}\s*$"
_NEGATIVE_OR_FRACTIONAL = r"^\s*-\d|\d[.,]\d"
_MAX_ENTRY_ERROR_FRACTION = 0.02


def _build_number_pattern(decimal_mark: DecimalMark) -> str:
    # The Indian numbering system has groups of two digits before the last group: 12,34,567.
    thousands_mark = "[,' ]" if decimal_mark == "." else "[.' ]"
    integer = rf"\d*|[1-9]\d{{0,2}}(?:{thousands_mark}\d{{2,3}})*{thousands_mark}\d{{3}}"
    return rf"^[-+]?(?:{integer})(?:[{decimal_mark}]\d*)?(?:[eE][-+]?\d+)?$"


def _split_digits_and_units(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Split normalized cells into signed digits and a unit, both null for non-numeric cells."""
    groups = (
        text.str.normalize("NFKC")
        .str.replace_many(["\u2212", "\u2019"], ["-", "'"])
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
        .str.extract_groups(_NUMBER_WITH_UNIT)
        .struct.unnest()
    )
    return groups["sign"] + groups["digits"], groups["prefix"] + groups["suffix"].fill_null("")


def find_decimal_marks(text: pl.Series) -> tuple[list[DecimalMark], str | None]:
    """Return the decimal marks that parse the most normalized cells, and an ambiguous cell.

    The list is empty if no cell has a mark, and has both marks if all cells are like 1,234.
    """
    digits, _ = _split_digits_and_units(text)
    marked = digits.filter(digits.str.contains("[.,]"))
    marks: tuple[DecimalMark, ...] = (".", ",")
    match_counts = {mark: marked.str.contains(_build_number_pattern(mark)).sum() for mark in marks}
    ambiguous = marked.filter(marked.str.contains(_AMBIGUOUS_MARK))
    best_marks = [mark for mark in marks if match_counts[mark] == max(match_counts.values()) > 0]
    if len(best_marks) == 2 and ambiguous.is_empty():
        return ["."], None
    return best_marks, next(iter(ambiguous), None)


def infer_unit(text: pl.Series) -> str:
    """Return the most common unit of normalized cells, or "" for labels such as 4G or 11th."""
    _, units = _split_digits_and_units(text)
    nonempty_units = units.filter(units != "")
    if nonempty_units.is_empty():
        return ""
    unit = str(nonempty_units.mode().sort()[0])
    if is_symbol(unit):
        return unit
    is_measurement = text.str.contains(" ").any() or text.n_unique() > 20
    return unit if is_measurement and len(nonempty_units) > 0.9 * len(text) else ""


def is_symbol(unit: str) -> bool:
    """Return whether `unit` is a symbol such as $ or %, which is never taken as part of a label."""
    return bool(unit) and (not unit[0].isalpha() or unit == "R$")


def has_unit(cell: str) -> bool:
    return bool(_split_digits_and_units(pl.Series([cell.strip()]))[1][0])


def parse_plain_numbers(text: pl.Series, decimal_mark: DecimalMark | None) -> pl.Series:
    """Fast path: parse the cells that have no unit or thousands mark. Others become null."""
    swapped = text.str.replace_many([",", "."], [".", ","]) if decimal_mark == "," else text
    return swapped.cast(pl.Float64, strict=False)


def parse_numbers(text: pl.Series, decimal_mark: DecimalMark | None, unit: str) -> pl.Series:
    """Parse normalized cells. Those that are not numbers in this format become null."""
    digits, units = _split_digits_and_units(text)
    ungrouped = digits.str.replace_all("[.' ]" if decimal_mark == "," else "[,' ]", "")
    values = pl.lit(parse_plain_numbers(ungrouped, decimal_mark))
    # A spreadsheet stores 12% as 0.12, and its CSV export must parse to the same value.
    scaled = pl.when(units == "%").then(values / 100).otherwise(values)
    pattern = _build_number_pattern(decimal_mark or ".")
    is_valid = units.is_in(["", unit]) & digits.str.contains(pattern)
    return pl.select(pl.when(is_valid).then(scaled)).to_series()


def are_identifiers(text: pl.Series) -> bool:
    """Return whether a column would lose information as floats: 007, long IDs or IP addresses.

    Neither the order of the cells nor a single odd one decides.
    """
    sample = sample_evenly(text)
    if sample.str.contains(_IP_ADDRESS).sum() > len(sample) / 2:
        return True
    if not has_code_cells(text):
        return False
    cells = text.filter(text.str.contains(r"\d")).str.strip_chars()
    if cells.str.contains(_NEGATIVE_OR_FRACTIONAL).sum() > (len(cells) > 20):
        return False
    if cells.str.contains(_LONG_INTEGER).sum() > len(cells) / 2 or are_merged_as_floats(cells):
        return True
    padded = cells.filter(cells.str.contains(_ZERO_PADDED))
    if padded.is_empty() or len(padded) > max(1, len(cells) * _MAX_ENTRY_ERROR_FRACTION):
        return not padded.is_empty()
    # A rare leading zero marks a code only among cells of one width, such as postal codes.
    width = padded.str.len_bytes().mode().sort()[0]
    return bool(width > 2 and (cells.str.len_bytes() != width).sum() <= max(1, len(cells) / 20))


def has_code_cells(text: pl.Series) -> bool:
    """Return whether any cell is an integer with a leading zero or with 16 digits or more."""
    return text.str.contains(f"{_ZERO_PADDED}|{_LONG_INTEGER}").any()


def are_merged_as_floats(integers: pl.Series) -> bool:
    """Return whether distinct integers, which repeat as labels do, are equal as floats."""
    values = integers.cast(pl.Float64, strict=False)
    long_values = values.filter(is_long := values.abs() >= MIN_LONG_INTEGER)
    is_merged = long_values.n_unique() < integers.filter(is_long).n_unique()
    return is_merged and values.n_unique() <= len(values) / 2


def find_integer_columns(sample: pl.DataFrame) -> frozenset[str]:
    """Return the text columns for which `are_identifiers` may hold once all cells are known."""
    counts = sample.select(pl.all().str.contains(_NEGATIVE_OR_FRACTIONAL).sum()).row(0, named=True)
    return frozenset(name for name, count in counts.items() if count <= 1)


def cast_if_plain_numbers(cells: pl.Series) -> pl.Series:
    """Return floats if every cell is a plain number or missing, and otherwise `cells`."""
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    return values if is_missing(cells.filter(values.is_null())).all() else cells
