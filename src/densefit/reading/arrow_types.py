"""Converting Arrow arrays, including pandas' extension types, to Polars columns."""

import json
import re
import uuid
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import types

from densefit.reading.typed_cells import create_unreadable_cells

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTH_COUNTS = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_DURATION_KEYWORDS = {
    **dict.fromkeys(["D"], "days"),
    **dict.fromkeys(["h", "H"], "hours"),
    **dict.fromkeys(["min", "T"], "minutes"),
    **dict.fromkeys(["s", "S"], "seconds"),
    **dict.fromkeys(["ms", "L"], "milliseconds"),
    **dict.fromkeys(["us", "U"], "microseconds"),
    **dict.fromkeys(["ns", "N"], "nanoseconds"),
}
_PLAIN_TYPE_TESTS = (
    *(types.is_integer, types.is_floating, types.is_boolean, types.is_null, types.is_date),
    *(types.is_time, types.is_duration, types.is_decimal128),
    *(types.is_string, types.is_large_string, types.is_string_view),
)
_BINARY_TYPE_TESTS = (types.is_binary, types.is_large_binary, types.is_binary_view)
_NESTED_TYPE_TESTS = (types.is_list, types.is_large_list, types.is_struct)


def convert_array(name: str, field: Any, array: Any, is_categorical: bool) -> pl.Series:
    """Return the column, or a placeholder if Polars has no equivalent of its type."""
    try:
        array.validate(full=True)
        is_categorical |= types.is_dictionary(array.type)
        cells = _convert_extension(*_get_extension(field), _decode_array(array))
    except pa.ArrowException, pl.exceptions.PolarsError, LookupError, ValueError:
        return create_unreadable_cells(name, str(field.type), len(array))
    if is_categorical and (cells.dtype == pl.String or cells.dtype.is_integer()):
        cells = cells.cast(pl.String).cast(pl.Categorical)
    return cells.alias(name)


def _get_extension(field: Any) -> tuple[str, dict[str, Any]]:
    """Return the extension type's name and parameters. pandas registers its own once imported."""
    data_type = field.type.value_type if types.is_dictionary(field.type) else field.type
    metadata = field.metadata or {}
    name = getattr(data_type, "extension_name", metadata.get(b"ARROW:extension:name", b"").decode())
    if not name.startswith("pandas."):
        return name, {}
    if isinstance(data_type, pa.ExtensionType):
        return name, json.loads(data_type.__arrow_ext_serialize__())
    return name, json.loads(metadata[b"ARROW:extension:metadata"])


def _decode_array(array: Any) -> Any:
    if isinstance(array, pa.ExtensionArray):
        return _decode_array(array.storage)
    if types.is_run_end_encoded(array.type):
        import pyarrow.compute as pc  # slow to import

        return _decode_array(pc.run_end_decode(array))
    if types.is_dictionary(array.type):
        values = _decode_array(array.dictionary)
        is_view = types.is_string_view(values.type)  # which `take` does not support
        return (values.cast(pa.large_string()) if is_view else values).take(array.indices)
    return array


def _convert_extension(name: str, parameters: dict[str, Any], array: Any) -> pl.Series:
    if name == "arrow.uuid":
        return pl.Series(
            [own and str(uuid.UUID(bytes=own)) for own in array.to_pylist()], dtype=pl.String
        )
    cells = _convert_storage(array)
    if name == "arrow.bool8":
        return cells != 0
    if name == "pandas.period":
        return _convert_periods(cells, parameters["freq"])
    if name == "pandas.interval":
        opening = "[" if parameters["closed"] in ("left", "both") else "("
        closing = "]" if parameters["closed"] in ("right", "both") else ")"
        label = pl.format(f"{opening}{{}}, {{}}{closing}", "left", "right")
        return cells.struct.unnest().select(label).to_series().cast(pl.Categorical)
    return cells


def _convert_storage(array: Any) -> pl.Series:
    data_type = array.type
    if types.is_null(data_type):
        return pl.repeat(None, len(array), dtype=pl.String, eager=True)
    if types.is_timestamp(data_type) and data_type.tz:
        return _set_time_zone(pl.Series(array.view(pa.timestamp(data_type.unit))), data_type.tz)
    if types.is_decimal(data_type) and not _is_plain_type(data_type):
        return pl.Series(array.cast(pa.float64()))
    if any(test(data_type) for test in _BINARY_TYPE_TESTS):
        try:  # Hive and Impala do not mark their strings as text
            return pl.Series(array.cast(pa.large_string()))
        except pa.ArrowInvalid:
            return pl.Series(array)
    if not _is_plain_type(data_type):
        raise LookupError(data_type)
    return pl.Series(array)


def _is_plain_type(data_type: Any) -> bool:
    """Polars panics on some other types, and prints a message that cannot be suppressed."""
    if any(test(data_type) for test in (*_NESTED_TYPE_TESTS, types.is_fixed_size_list)):
        children = [data_type.field(index).type for index in range(data_type.num_fields)]
        return bool(children) and all(map(_is_plain_type, children))
    if types.is_timestamp(data_type):
        return data_type.tz in (None, "UTC")
    if types.is_decimal128(data_type):
        return bool(0 <= data_type.scale <= data_type.precision)
    return any(test(data_type) for test in _PLAIN_TYPE_TESTS)


def _set_time_zone(timestamps: pl.Series, time_zone: str) -> pl.Series:
    """Return the same instants. Polars has fixed offsets only of whole hours."""
    if (offset := re.fullmatch(r"([-+])(\d\d):?(\d\d)?", time_zone)) and int(offset[3] or 0):
        time_zone = f"{offset[1]}{max(int(offset[2]), 1):02}:00"
    instants = timestamps.dt.replace_time_zone("UTC")
    try:
        return instants.dt.convert_time_zone(time_zone)
    except pl.exceptions.ComputeError:
        return instants


def _convert_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Return each period's start. pandas counts periods from the one that contains 1970-01-01."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    ordinal, epoch = pl.lit(ordinals), pl.datetime(1970, 1, 1)
    if unit[:1] in _MONTH_COUNTS:  # the anchor is the last month of the fiscal year
        month = ordinal * _MONTH_COUNTS[unit[0]] + _MONTHS.index(anchor or "DEC") - 11
        return pl.select(pl.datetime(1970 + month // 12, month % 12 + 1, 1)).to_series()
    if unit == "W":  # the anchor is the last day of the week
        unit, ordinal = "D", ordinal * 7 - 10 + _WEEKDAYS.index(anchor or "SUN")
    elif unit == "B":
        unit, ordinal = "D", (ordinal + 3) // 5 * 7 + (ordinal + 3) % 5 - 3
    amounts: dict[str, Any] = {_DURATION_KEYWORDS[unit]: ordinal}
    return pl.select(epoch + pl.duration(**amounts, time_unit="us")).to_series()
