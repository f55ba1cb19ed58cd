"""Input past a limit is refused quickly, under a cap on memory and on processor time."""

import gzip
import io
import json
import subprocess
import sys

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from table_files import capture_bytes, make_zip

from densefit.reading import csv_blocks, size_limits
from densefit.reading.schema import TableError

# The timer counts processor time, so other load on the machine cannot trip it. Its signal is fatal.
CAPPED_SCRIPT = """
import json, resource, signal, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
import densefit.reading.arrow, densefit.reading.workbook
from densefit import TableError, read_table

for path in sys.argv[1:]:
    signal.setitimer(signal.ITIMER_PROF, 2)
    try:
        read_table(path)
    except TableError as error:
        print(json.dumps(str(error)))
"""
MEGABYTE = 1 << 20


def make_stray_workbook(cell):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["a", "b"])
        sheet.write_row("A2", [1, 2])
        sheet.write_blank("XFD1048575", None, workbook.add_format({"bold": True}))
        sheet.write(cell, "x")
    return file.getvalue()


def make_repeated_strings():
    """Return a Parquet file of a few kilobytes that holds 10 GB of text."""
    table = pa.table({"a": pa.DictionaryArray.from_arrays([0] * 100_000, ["x" * 100_000])})
    return capture_bytes(lambda file: pq.write_table(table, file, store_schema=False))


def write_long_line(path, prefix):
    with path.open("wb") as file:
        file.write(prefix)
        file.truncate(200 * MEGABYTE)


@pytest.mark.linux
def test_oversized_input_is_refused_within_the_caps(tmp_path):
    rows = b"1234567,8901234\n" * (MEGABYTE // 16)
    contents = {
        "bomb.gz": (gzip.compress(b"1,2\n" * 4 * MEGABYTE) * 280, "500 times its size"),
        "bomb.zip": (make_zip({"a.csv": b"1,2\n" * 16 * MEGABYTE}), "500 times its size"),
        "large.gz": (gzip.compress(rows * 4, 1) * 1000, "half of the memory"),
        "repeated.parquet": (make_repeated_strings(), "half of the memory"),
        "corner.xlsx": (make_stray_workbook("XFD1048576"), "reaches to XFD1048576"),
        "bottom.xlsx": (make_stray_workbook("BZ1048576"), "reaches to BZ1048576"),
        "wide.csv": (b"1," * 7 * MEGABYTE, "columns; the limit is 100,000"),
    }
    for name, (content, _) in contents.items():
        (tmp_path / name).write_bytes(content)
    messages = {name: message for name, (_, message) in contents.items()}
    for name, prefix in {
        "first.csv": b"x" * 2 * MEGABYTE,
        "later.csv": rows * 2,
        "later.jsonl": b'{"a": 1}\n' * 2,
    }.items():
        write_long_line(tmp_path / name, prefix)
        messages[name] = "a line of over 16 MB"
    command = [sys.executable, "-c", CAPPED_SCRIPT, *(tmp_path / name for name in messages)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    for line, message in zip(process.stdout.splitlines(), messages.values(), strict=True):
        assert message in json.loads(line)


def test_cell_with_only_a_style_is_not_stray(read_content):
    assert read_content(make_stray_workbook("A3"), categorical=["a"]).frame.height == 2


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_json", "write_excel"])
def test_table_that_exceeds_the_memory_budget_is_refused(read_content, monkeypatch, write):
    monkeypatch.setattr(size_limits, "get_available_memory", lambda: 40_000)
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 1000)
    with pytest.raises(TableError, match="half of the memory that is available"):
        read_content(capture_bytes(getattr(pl.DataFrame({"x": range(5000)}), write)))
