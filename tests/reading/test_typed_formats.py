"""Parquet, Arrow IPC and workbooks keep the types of their cells."""

import io
import subprocess
import sys
import uuid
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from table_files import capture_bytes, make_ods, make_workbook, make_zip

from densefit.reading.schema import Column, ReadOptions, TableError
from densefit.reading.table import read_table, stream_table
from densefit.reading.typed_cells import MIXED, concatenate_blocks, get_field

LABELS = st.sampled_from(["red", "grün", "a b"])
SECONDS = st.integers(0, 86_399).map(lambda n: timedelta(seconds=n))
TIMES = SECONDS.map(lambda offset: (datetime.min + offset).time())
TIMESTAMPS = st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1))
WHOLE_TIMESTAMPS = TIMESTAMPS.map(lambda value: value.replace(microsecond=0))
DURATIONS = st.integers(-(10**9), 10**9).map(lambda n: timedelta(seconds=n))
DECIMALS = st.integers(-9999, 9999).map(lambda n: Decimal(n) / 4)
ARROW_CASES = {
    **{pa.type_for_alias(f"int{n}"): st.integers(-128, 127) for n in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{n}"): st.integers(0, 255) for n in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"float{n}"): st.floats(-1e4, 1e4, width=n) for n in (16, 32, 64)},
    **dict.fromkeys([pa.decimal32(8, 2), pa.decimal64(12, 2), pa.decimal128(20, 2)], DECIMALS),
    pa.decimal256(60, 2): DECIMALS,
    **dict.fromkeys([pa.bool_(), pa.bool8()], st.booleans()),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view(), pa.binary()], LABELS),
    pa.dictionary(pa.int8(), pa.string()): st.sampled_from(["1", "2", "b"]),
    pa.uuid(): st.uuids(),
    **dict.fromkeys([pa.date32(), pa.date64()], st.dates()),
    **dict.fromkeys([pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")], TIMES),
    **{pa.duration(unit): DURATIONS for unit in ("s", "ms", "us", "ns")},
    **{pa.timestamp(unit): WHOLE_TIMESTAMPS for unit in ("s", "ms", "ns")},
    pa.timestamp("us"): st.datetimes(),
    **{
        pa.timestamp("us", zone): TIMESTAMPS.map(lambda value: value.replace(tzinfo=UTC))
        for zone in ("UTC", "+05:30", "-03:00", "+00:45", "America/Lima")
    },
}
POLARS_CASES = {
    pl.Int128: st.integers(-(2**100), 2**100),
    pl.UInt128: st.integers(0, 2**100),
    pl.Float32: st.floats(-1e4, 1e4, width=32),
    pl.Decimal(20, 2): DECIMALS,
    pl.Categorical: LABELS,
    pl.Enum(["1", "2"]): st.sampled_from("12"),
    pl.Date: st.dates(),
    pl.Time: TIMES,
    pl.Duration("ms"): DURATIONS,
    pl.Datetime("ns", "Asia/Kolkata"): TIMESTAMPS.map(lambda value: value.replace(tzinfo=UTC)),
}
PANDAS_CASES = {
    "Int16": st.integers(-999, 999),
    "Float64": st.floats(-1e4, 1e4),
    "boolean": st.booleans(),
    "str": LABELS,
    "category": LABELS,
    "timedelta64[ns]": DURATIONS,
    "datetime64[us, UTC+05:30]": TIMESTAMPS.map(lambda value: value.replace(tzinfo=UTC)),
    **{
        f"period[{unit}]": TIMESTAMPS.map(lambda value, unit=unit: pd.Period(value, unit))
        for unit in ("Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "min", "s")
    },
}
UNSUPPORTED_ARRAYS = [
    pa.array([[1], [2]]),
    pa.array([{"a": 1}, {"a": 2}]),
    pa.array([b"\xff", b"\xfe"]),
    pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    pa.array([[0], [1]], pa.list_(pa.timestamp("s", "+05:30"))),
    pa.array([(1, 2, 3)] * 2, pa.month_day_nano_interval()),
    pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array("ab")]),
]
round_trip_settings = settings(
    max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def write_ipc(table, file):
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def convert_to_expected(value):
    match value:
        case pd.Period():
            return value.start_time.to_pydatetime()
        case datetime():
            return value.replace(tzinfo=None)
        case date():
            return datetime.combine(value, time())
        case timedelta():
            return value.total_seconds()
        case uuid.UUID():
            return str(value)
    return float(value) if type(value) in (int, Decimal) else value


def draw_values(data, strategy):
    return [*data.draw(st.lists(strategy, min_size=1, max_size=4, unique=True)), None]


@pytest.fixture
def check_round_trip(read_content, stream_content):
    def check_round_trip(content, values):
        table, expected = read_content(content), list(map(convert_to_expected, values))
        assert table.frame["x"].to_list() == expected
        assert stream_content(content, table.columns)["x"].to_list() == expected
        labels = read_content(content, categorical=["x"]).frame["x"]
        assert labels.is_null().to_list() == [value is None for value in values]

    return check_round_trip


@pytest.mark.parametrize("data_type", ARROW_CASES, ids=str)
@round_trip_settings
@given(data=st.data())
def test_pyarrow_type_round_trips(check_round_trip, data_type, data):
    values = draw_values(data, ARROW_CASES[data_type])
    if data_type == pa.bool8():
        array = pa.ExtensionArray.from_storage(data_type, pa.array(values).cast(pa.int8()))
    else:
        array = pa.array(values, data_type)
    for write in (pq.write_table, write_ipc):
        check_round_trip(capture_bytes(partial(write, pa.table({"x": array}))), values)


@pytest.mark.parametrize("dtype", POLARS_CASES, ids=str)
@round_trip_settings
@given(data=st.data())
def test_polars_type_round_trips(check_round_trip, dtype, data):
    values = draw_values(data, POLARS_CASES[dtype])
    frame = pl.Series("x", values, dtype).to_frame()
    for write in (frame.write_parquet, frame.write_ipc, frame.write_ipc_stream):
        check_round_trip(capture_bytes(write), values)


@pytest.mark.parametrize("dtype", PANDAS_CASES)
@round_trip_settings
@given(data=st.data())
def test_pandas_type_round_trips(check_round_trip, dtype, data):
    values = draw_values(data, PANDAS_CASES[dtype])
    frame = pd.DataFrame({"x": pd.Series(values, dtype=dtype)})
    for write in (frame.to_parquet, frame.to_feather):
        check_round_trip(capture_bytes(write), values)


@pytest.mark.parametrize(
    ("number_format", "strategy"),
    [
        ("0.00", st.floats(-1e4, 1e4).map(lambda value: float(f"{value:.15g}"))),
        ("General", st.booleans()),
        ("yyyy-mm-dd", st.dates(date(1901, 1, 1))),
        ("yyyy-mm-dd hh:mm", WHOLE_TIMESTAMPS.filter(lambda value: value.year > 1900)),
        ("hh:mm:ss", TIMES),
        ("[h]:mm", SECONDS.map(lambda offset: offset + timedelta(days=1))),
    ],
)
@round_trip_settings
@given(data=st.data())
def test_workbook_type_round_trips(check_round_trip, number_format, strategy, data):
    values, file = draw_values(data, strategy), io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_column(1, 0, values, workbook.add_format({"num_format": number_format}))
        sheet.write_column(1, 1, [1] * len(values))
    check_round_trip(file.getvalue(), values)


def test_pandas_types_are_read_without_importing_pandas(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2024-01", periods=1, freq="M"),
            "code": pd.Categorical([7]),
            "band": pd.interval_range(0, 1),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    script = "import sys, densefit; print(*densefit.read_table(sys.argv[1]).frame.row(0), sep='|')"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.parquet"])
    assert output.strip() == b"2024-01-01 00:00:00|7|(0, 1]"


def test_int96_timestamps_keep_distant_years(read_content):
    values = [datetime(1500, 1, 1), datetime(9999, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    content = capture_bytes(partial(pq.write_table, pa.table({"x": values}), **options))
    assert read_content(content).frame["x"].to_list() == values


def test_fixed_offset_conflicts_with_later_local_times(read_content, stream_content):
    table = pa.table({"x": pa.array([0], pa.timestamp("s", "+05:30"))})
    columns = read_content(capture_bytes(partial(pq.write_table, table))).columns
    with pytest.raises(TableError, match="times with an offset from UTC"):
        stream_content("x\n2024-01-01 10:00\n", columns)


@pytest.mark.parametrize("array", UNSUPPORTED_ARRAYS, ids=lambda array: str(array.type)[:20])
def test_unsupported_column_is_an_error_only_if_used(read_content, stream_content, capfd, array):
    content = capture_bytes(partial(write_ipc, pa.table({"x": array, "y": [1, 2]})))
    for categorical in ([], ["x"]):
        with pytest.raises(TableError, match=r"'x' has the unsupported type .*`ignore`"):
            read_content(content, categorical=categorical)
    table = read_content(content, ignore=["x"])
    assert table.frame.rows() == stream_content(content, table.columns).rows() == [(1,), (2,)]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("boolean", pl.Series([1.0, 0]), [True, False]),
        ("number", pl.Series([True, False]), [1, 0]),
        ("time", pl.Series([timedelta(hours=8)]), [time(8)]),
        ("time", pl.Series([timedelta(hours=30)]), [timedelta(hours=30)]),
        ("number", pl.Series(["1", "2"], dtype=pl.Categorical), [1, 2]),
        ("date", pl.Series([timedelta(hours=8)]), "holds dates, but found '28800.0'"),
        ("number", pl.Series([time(8)]), "holds numbers, but found '08:00:00'"),
        ("boolean", pl.Series([2]), "holds booleans, but found '2'"),
    ],
)
def test_stored_type_converts_to_the_training_kind(stream_content, kind, cells, expected):
    content = capture_bytes(cells.to_frame("x").write_parquet)
    if isinstance(expected, str):
        with pytest.raises(TableError, match=expected):
            stream_content(content, [Column("x", kind)])
    else:
        assert stream_content(content, [Column("x", kind)])["x"].to_list() == expected


def test_blocks_of_different_types_keep_their_values():
    blocks = [pl.DataFrame({"x": [value]}) for value in (1.234, None, date(2024, 1, 2), "3,5")]
    cells = concatenate_blocks(blocks)["x"]
    assert cells.dtype == MIXED
    assert get_field(cells, "number").to_list() == [1.234, None, None, None]
    assert get_field(cells, "text").to_list() == ["1.234", None, "2024-01-02", "3,5"]


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"missing": ["-200"]}])
def test_numeric_workbook_cell_keeps_its_value_among_text(read_content, stream_content, options):
    content = make_workbook(s=[["x", "y"], [1.234, 1], [2.345, 1], ["3,5", 1], [-200, 1]])
    table = read_content(content, **options)
    assert table.frame["x"].to_list() == [1.234, 2.345, 3.5, None if "missing" in options else -200]
    assert stream_content(content, table.columns).equals(table.frame)


def test_workbook_cells_are_labels_as_a_csv_export_spells_them(write_file):
    rows = [["code", "day"], [7, date(2024, 1, 2)], [1.5, None], ["007", None], [True, None]]
    path = write_file(make_workbook(s=rows))
    table = read_table(path, ReadOptions(categorical=["code", "day"]))
    assert table.frame["code"].to_list() == ["7", "1.5", "007", "true"]
    assert table.frame["day"][0] == "2024-01-02 00:00:00"
    [chunk] = stream_table(path, table.columns, keep=["code"])
    assert chunk.kept["code"].to_list() == ["7", "1.5", "007", "true"]


def test_merged_cells_are_filled_and_error_cells_are_missing(read_content):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("B2:D2", "Sales by region")
        sheet.write_row("B3", ["region", "q1", "q2"])
        sheet.merge_range("B4:B6", "East")
        sheet.merge_range("C4:D4", "", None)
        sheet.write("C4", 5)
        sheet.write_row("C5", [1, 2])
        sheet.write("C6", 3)
        sheet.write_formula("D6", "=A1", None, "#N/A")
    with zipfile.ZipFile(file) as archive:
        members = {
            name: archive.read(name).replace(b"#N/A", b"#SPILL!") for name in archive.namelist()
        }
    assert read_content(make_zip(members)).frame.to_dict(as_series=False) == {
        "region": ["East"] * 3,
        "q1": [5, 1, 3],
        "q2": [5, 2, None],
    }


def test_ods_times_durations_and_merged_cells_are_read(read_content, stream_content):
    merged = {"office:string-value": "East", "table:number-rows-spanned": 2}
    short, long = ({"office:time-value": f"PT{hours}H30M00S"} for hours in ("08", "30"))
    content = make_ods(["region", "start", "span"], [merged, short, short], [None, short, long])
    table = read_content(content)
    assert table.frame.rows() == [("East", time(8, 30), 30_600), ("East", time(8, 30), 109_800)]
    for later in (make_ods(["span"], [short]), "span\n8:30:00\n"):
        assert stream_content(later, table.columns[2:]).item() == 30_600
