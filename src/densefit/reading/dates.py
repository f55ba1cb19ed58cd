"""Parsing dates and times of day in common formats."""

from datetime import date, datetime
from itertools import pairwise

import polars as pl

from densefit.reading.cells import sample_evenly, set_null
from densefit.reading.schema import OFFSETS, UTC, DateOrder, split_name_words

# A spreadsheet's serial date is the number of days since this epoch.
_SERIAL_EPOCH = datetime(1899, 12, 30)
_SERIAL_RANGE = (25_569, 62_094)  # 1970 to 2069, which excludes day counts from the Unix epoch
_EPOCH_1904_OFFSET_DAYS = 1462
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha"}
_BIRTH_WORDS = ("birth", "born", "dob", "geburt", "naissance", "nacimiento")
_MAX_FUTURE_YEARS = 40

_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_TIMESTAMP = (
    rf"^(?<date>.+?)(?:(?:T|,? )(?<time>{_TIME}) ?(?:Z|UTC|(?<offset>[-+]\d\d:?\d\d|[-+]\d\d))?)?$"
)
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")

# Date patterns, each with the format that applies once its separators are replaced with dashes.
_UNAMBIGUOUS_FORMATS = {
    r"^\d{4}[-/.]\d\d?[-/.]\d\d?$": "%Y-%m-%d",
    r"^\d\d?[-/ ]\p{L}{3,}\.?,?[-/ ]\d{4}$": "%d-%B-%Y",
    r"^\d\d?[-/ ]\p{L}{3,}\.?,?[-/ ]\d\d$": "%d-%B-%y",
    r"^\p{L}{3,}\.? \d\d?,? \d{4}$": "%B-%d-%Y",
}
_FOUR_DIGIT_YEAR = r"^\d\d?[-/.]\d\d?[-/.]\d{4}$"
_TWO_DIGIT_YEAR = r"^\d\d?[-/]\d\d?[-/]\d\d$|^(?:\d\d\.){2}\d\d$"
_FORMATS_BY_ORDER: dict[DateOrder, dict[str, str]] = {
    "dmy": {_FOUR_DIGIT_YEAR: "%d-%m-%Y", _TWO_DIGIT_YEAR: "%d-%m-%y"},
    "mdy": {_FOUR_DIGIT_YEAR: "%m-%d-%Y", _TWO_DIGIT_YEAR: "%m-%d-%y"},
    "ymd": {_TWO_DIGIT_YEAR: "%y-%m-%d"},
}


def find_date_orders(text: pl.Series) -> tuple[list[DateOrder], str | None]:
    """Return the date orders that parse the most normalized cells, and a date that needs one."""
    dates = text.str.extract(_TIMESTAMP).unique(maintain_order=True)
    dates = dates.filter(dates.str.contains(f"{_FOUR_DIGIT_YEAR}|{_TWO_DIGIT_YEAR}"))
    if dates.is_empty():
        return [], None
    # A leading two-digit year is used only with dashes.
    orders: list[DateOrder] = ["dmy", "mdy", "ymd"] if "-" in dates[0] else ["dmy", "mdy"]
    counts = {order: _parse_date_part(dates, _FORMATS_BY_ORDER[order]).count() for order in orders}
    best_orders = [order for order in orders if counts[order] == max(counts.values()) > 0]
    return best_orders, dates[0]


def are_serial_dates(values: pl.Series) -> bool:
    """Return whether a number column has a date-like name and contains only serial dates."""
    words = split_name_words(values.name)
    has_date_name = (
        words[-1:] == ["at"]
        or words == ["day"]
        or not _DATE_WORDS.isdisjoint(words[:1] + words[-1:])
    )
    is_amount = len(words) > 2 and words[-2] in ("to", "per", "by")  # such as sales_to_date
    return (
        has_date_name
        and not is_amount
        and 0 < values.count() == convert_serial_dates(values).count()
    )


def is_serial_date(value: object) -> bool:
    return isinstance(value, float) and _SERIAL_RANGE[0] <= value <= _SERIAL_RANGE[1]


def convert_serial_dates(serial_numbers: pl.Series, uses_1904_dates: bool = False) -> pl.Series:
    """Return timestamps, rounded to seconds. Numbers outside `_SERIAL_RANGE` become null."""
    days = set_null(serial_numbers, ~serial_numbers.is_between(*_SERIAL_RANGE))
    days = days + _EPOCH_1904_OFFSET_DAYS * uses_1904_dates
    seconds = (days * 86_400).round().cast(pl.Int64)
    return pl.select(
        (_SERIAL_EPOCH + pl.duration(seconds=pl.lit(seconds))).alias(days.name)
    ).to_series()


def classify_time_zone(cells: pl.Series) -> str:
    """Return `OFFSETS` if a sampled UTC offset is nonzero, `UTC` if all are zero, or else ""."""
    sample = sample_evenly(cells)
    if isinstance(sample.dtype, pl.Datetime) and sample.dtype.time_zone:
        is_shifted = (sample.dt.base_utc_offset() + sample.dt.dst_offset()).to_physical() != 0
        return OFFSETS if is_shifted.any() else UTC
    if sample.dtype != pl.String:
        return ""
    matches = sample.str.extract(rf"{_TIME} ?(Z|UTC|[-+]\d\d(?::?\d\d)?)\s*$").unique().to_list()
    offsets = [offset for offset in matches if offset]
    return OFFSETS if any(offset.strip("+-0:ZUTC") for offset in offsets) else UTC * bool(offsets)


def parse_iso_dates(text: pl.Series) -> pl.Series:
    """Fast path: parse the cells that have the first cell's ISO 8601 format. Others become null."""
    first_cell = next(iter(text.drop_nulls().head(1)), "")
    iso_format = _ISO_FORMATS[2 if "T" in first_cell else 1 if " " in first_cell else 0]
    timestamps = text.str.to_datetime(iso_format, time_unit="us", strict=False, cache=False)
    # The parser reads 01-02-03 as a date in the year 1.
    return set_null(timestamps, timestamps < datetime(1000, 1, 1))


def parse_dates(
    text: pl.Series, order: DateOrder | None, last_year: int | None = None
) -> pl.Series:
    """Parse normalized cells as timestamps, converting offsets to UTC. Others become null.

    Two-digit years lie in the 100 years up to `last_year`, which by default is inferred.
    """
    groups = (
        text.str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
        .str.extract_groups(_TIMESTAMP)
        .struct.unnest()
    )
    formats = _UNAMBIGUOUS_FORMATS | (_FORMATS_BY_ORDER[order] if order else {})
    days = _parse_date_part(groups["date"], formats)
    if (has_short_year := ~groups["date"].str.contains(r"\d{4}") & days.is_not_null()).any():
        years = days.dt.year()
        last_year = last_year or _infer_last_year(text.name, years.filter(has_short_year))
        shifts = (last_year - years) // 100 * 100 * has_short_year
        days = days.dt.offset_by(shifts.cast(pl.String) + "y")
    time = pl.lit(parse_times(groups["time"].fill_null("00:00")))
    offset = groups["offset"].fill_null("+00").str.replace(":", "").str.pad_end(5, "0")
    hhmm = pl.lit(offset.cast(pl.Int64, strict=False))
    offset_minutes = hhmm.sign() * (hhmm.abs() // 100 * 60 + hhmm.abs() % 100)
    return pl.select(
        pl.lit(days).dt.combine(time) - pl.duration(minutes=offset_minutes)
    ).to_series()


def _infer_last_year(name: str, years: pl.Series) -> int:
    """Place the change of century in the widest gap between the years that may lie ahead.

    So a lone 55 is 1955, but loans that mature in each year up to 57 end in 2057.
    """
    this_year = date.today().year
    if any(word.startswith(_BIRTH_WORDS) for word in split_name_words(name)):
        return this_year
    # Years from now, with each taken as late as is plausible.
    offsets = [
        _MAX_FUTURE_YEARS - (this_year + _MAX_FUTURE_YEARS - own) % 100 for own in years.unique()
    ]
    latest_past = max((offset for offset in offsets if offset <= 0), default=0)
    points = [
        latest_past,
        *sorted(offset for offset in offsets if offset > 0),
        _MAX_FUTURE_YEARS + 1,
    ]
    gap_start, _ = max(pairwise(points), key=lambda gap: gap[1] - gap[0])
    return this_year + max(gap_start, 0)


def find_last_year(timestamps: pl.Series) -> int | None:
    """Return the end of the 100 years around `timestamps`, or None if they span more."""
    extremes = timestamps.to_frame().select(
        first=pl.first().min().dt.year(), last=pl.first().max().dt.year()
    )
    first, last = extremes.row(0)
    if first is None or last is None or last - first > 99:
        return None
    return int(min(max((first + last) // 2 + 50, date.today().year), first + 99))


def parse_durations(text: pl.Series) -> pl.Series:
    """Parse normalized cells such as 30:15:00 as seconds. Others become null."""
    pattern = r"^(?<sign>-?)(?<hours>\d+):(?<minutes>\d\d)(?::(?<seconds>\d\d(?:\.\d+)?))?$"
    hours, minutes, seconds = (
        pl.col(name).cast(pl.Float64) for name in ("hours", "minutes", "seconds")
    )
    total = hours * 3600 + minutes * 60 + seconds.fill_null(0)
    signed = pl.when(sign="-").then(-total).otherwise(total)
    return text.str.extract_groups(pattern).struct.unnest().select(signed).to_series()


def parse_times(text: pl.Series) -> pl.Series:
    """Parse normalized cells as times of day. Others become null."""
    compact = text.str.replace_many([" ", ","], ["", "."])
    results = [compact.str.to_time(time_format, strict=False) for time_format in _TIME_FORMATS]
    is_time = text.str.contains(f"^{_TIME}$")
    return pl.select(pl.when(is_time).then(pl.coalesce(results))).to_series()


def _parse_date_part(text: pl.Series, formats_by_pattern: dict[str, str]) -> pl.Series:
    dashed = text.str.replace_all("[-/., ]+", "-").str.replace("(?i)sept-", "Sep-")
    results = [
        pl.when(text.str.contains(pattern)).then(dashed.str.to_date(date_format, strict=False))
        for pattern, date_format in formats_by_pattern.items()
    ]
    return pl.select(pl.coalesce(results)).to_series()
