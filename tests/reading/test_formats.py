"""Each format and compression gives the same table, or an error that names it."""

import bz2
import gzip
import json
import lzma
import struct
import tarfile
from compression import zstd
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_files import CLEAN_CSV, EXPECTED, capture_bytes, make_ods, make_workbook, make_zip

from densefit.reading.directories import list_table_files
from densefit.reading.schema import ReadOptions, TableError
from densefit.reading.table import read_table, stream_table

ARFF = """\
% sales
@RELATION 'the sales'
@attribute day date "yyyy-MM-dd"
@ATTRIBUTE 'city' {'São Paulo', Köln, Oslo}
@attribute price\tREAL
@attribute sold string

@data
2024-01-31, 'São Paulo', 1234.5, true
% a comment
"2024-02-01",Köln,?,false
2024-02-13\tOslo\t-0.25\ttrue
{0 2024-03-02, 1 Köln, 2 7, 3 false}
"""
RECORDS = json.loads(EXPECTED.write_json())
FORMATS = {
    "CSV": CLEAN_CSV.encode(),
    "ARFF": ARFF.encode(),
    "ARFF in Windows-1252": ARFF.replace("\n", "\r\n").encode("cp1252"),
    "JSON": json.dumps(RECORDS, indent=2).encode(),
    "JSON in UTF-16": json.dumps(RECORDS).encode("utf-16"),
    "JSON with NaN": json.dumps(RECORDS).replace("null", "NaN").encode(),
    "JSON in an envelope": json.dumps({"count": 4, "results": RECORDS}).encode(),
    "JSON of arrays": json.dumps(EXPECTED.to_dict(as_series=False), default=str).encode(),
    **{
        f"JSON by {orient}": EXPECTED.to_pandas().to_json(orient=orient, date_format="iso").encode()
        for orient in ("columns", "index", "split")
    },
    "JSON Lines": EXPECTED.write_ndjson().replace('"price":null,', "").encode("utf-8-sig"),
    "Parquet": capture_bytes(EXPECTED.write_parquet),
    "Feather": capture_bytes(EXPECTED.to_pandas().to_feather),
    "Arrow file": capture_bytes(EXPECTED.write_ipc),
    "Arrow stream": capture_bytes(EXPECTED.write_ipc_stream),
    "xlsx": make_workbook(sales=[EXPECTED.columns, *EXPECTED.rows()]),
}
COMPRESSIONS = {
    "none": bytes,
    "gzip": gzip.compress,
    "bzip2 -1": lambda content: bz2.compress(content, 1),
    "xz": lzma.compress,
    "zstd": zstd.compress,
    "zip": lambda content: make_zip(
        {"README.txt": "About", "sales/data": content, "__MACOSX/sales/._data": "x"}
    ),
    "gzip in zip": lambda content: make_zip({"data.gz": gzip.compress(content)}),
}
IDX = struct.pack(">3I4B", 0x802, 2, 2, 1, 2, 3, 4)
NPY = capture_bytes(lambda file: np.save(file, [[1, 2], [3, 4]]))


def make_stata(version):
    return capture_bytes(lambda file: pd.DataFrame({"a": [1]}).to_stata(file, version=version))


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("data.csv"))


@pytest.mark.parametrize(
    ("name", "compression"),
    [(name, "none") for name in FORMATS]
    + [(name, "zstd") for name in ("ARFF", "JSON", "JSON Lines", "Arrow file", "Arrow stream")]
    + [(name, own) for name in ("CSV", "Parquet", "xlsx") for own in [*COMPRESSIONS][1:]],
)
def test_format_gives_the_clean_table(read_content, stream_content, name, compression):
    content = COMPRESSIONS[compression](FORMATS[name])
    table = read_content(content)
    assert table.frame.equals(EXPECTED), table.frame
    assert stream_content(content, table.columns).equals(EXPECTED)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("content", [IDX, NPY, b"1 1:2\n3 1:4\n", b"[[1, 2], [3, 4]]"], ids=len)
def test_numeric_format_is_read_in_each_compression(read_content, content, compression):
    assert read_content(COMPRESSIONS[compression](content)).frame.rows() == [(1, 2), (3, 4)]


def test_zip_of_several_tables_needs_the_sheet_option(read_content):
    content = make_zip({"set/day.csv": CLEAN_CSV, "set/hour.csv": "a\n1\n", "Readme.md": ""})
    with pytest.raises(TableError, match=r"several tables, 'set/day.csv', 'set/hour.csv'.*`sheet`"):
        read_content(content)
    assert read_content(content, sheet="day.csv").frame.equals(EXPECTED)


def test_json_keeps_types_and_flattens_objects(read_content):
    rows = [
        {"x": 1.234, "at": {"city": "Oslo"}, "tags": ["a"], "n": 10**30},
        {"x": "3,5", "at": {"city": "Lima"}, "tags": [], "late": 2, "n": 1.5},
    ]
    for content in (json.dumps(rows), "\n\n".join(map(json.dumps, rows))):
        assert read_content(content).frame.to_dict(as_series=False) == {
            "x": [1.234, 3.5],
            "at.city": ["Oslo", "Lima"],
            "tags": ['["a"]', "[]"],
            "n": [1e30, 1.5],
            "late": [None, 2],
        }


def test_arff_nominal_attribute_is_a_category_and_sparse_rows_have_defaults(read_content):
    header = "@relation r\n@attribute a {0,1}\n@attribute b numeric\n@attribute c string\n@data\n"
    assert read_content(header + "1,2,'it\\'s, ok'\n{2 x}\n").frame.rows() == [
        ("1", 2, "it's, ok"),
        ("0", 0, "x"),
    ]
    with pytest.raises(TableError, match="line 7 has 2 values for 3 attributes"):
        read_content(header + "1,2,x\n0,3\n")


def test_libsvm_query_id_is_a_column(read_content, stream_content):
    table = read_content("2 qid:10 1:5\n0 qid:11 2:1 # remark\n")
    assert table.frame.columns == ["label", "qid", "feature_1", "feature_2"]
    assert table.frame.rows() == [(2, 10, 5, 0), (0, 11, 0, 1)]
    assert stream_content("1 2:4\n", table.columns).rows() == [(1, None, 0, 4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_stata(114), "is a Stata file; open it with pandas.read_stata"),
        (make_stata(118), "is a Stata file"),
        (b"$FL2@(#) IBM SPSS" + bytes(200), "is an SPSS file; open it with pandas.read_spss"),
        (capture_bytes(pd.DataFrame({"a": [1]}).to_pickle), "is a pickle"),
        (capture_bytes(pl.DataFrame({"a": [1]}).write_avro), "is an Avro file"),
        (pd.DataFrame({"a": [1]}).to_html(), "is HTML"),
        (capture_bytes(write_tar), "is a tar archive"),
        ("3 1:1 2:1\n1,4 1:5 3:2\n", "is multilabel LIBSVM; read it with sklearn"),
        ('{"a": 1}\n{"a": \n', "line 2 is not valid JSON"),
        ("[1, 2]", "row 1 is a single JSON value"),
        ("[]", "has no data rows"),
        ("[" * 500_000, "nested too deeply|not valid JSON"),
        (make_zip({"README": "x"}), "a zip archive with no table"),
        (make_workbook(s=[["a", "b"]]), "has no data rows"),
        (make_workbook(s=[]), "is empty"),
        ('```json\n[{"a": 1}]\n```\n', "is a Markdown code block"),
        ('// exported\n[{"a": 1}]\n', "is not valid JSON"),
        (capture_bytes(EXPECTED.clear().write_parquet), "has no data rows"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_refusal_names_the_cause(read_content, content, message):
    with pytest.raises(TableError, match=message):
        read_content(content)


def test_delta_lake_directory_is_refused_by_name(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    EXPECTED.write_parquet(tmp_path / "part-0.parquet")
    with pytest.raises(TableError, match=r"is a Delta Lake table.*polars.read_delta"):
        list_table_files(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        *(FORMATS[name] for name in ("ARFF", "JSON", "JSON Lines", "Parquet", "xlsx")),
        *(FORMATS[name] for name in ("Arrow file", "Arrow stream")),
        *(COMPRESSIONS[name](FORMATS["CSV"]) for name in ("bzip2 -1", "xz", "zstd", "zip")),
        NPY,
        capture_bytes(lambda file: np.savez_compressed(file, x=[1, 2])),
        make_ods(["a"], [{"office:value": 1}]),
    ],
    ids=lambda content: repr(content[:8]),
)
def test_damaged_file_raises_only_table_errors(read_content, content):
    rng, refused_count = np.random.default_rng(0), 0
    for index in rng.integers(len(content), size=20):
        flipped = bytearray(content)
        flipped[index] ^= 1 << rng.integers(8)
        for damaged in (content[:index], flipped):
            refused_count += 1
            with suppress(TableError):
                read_content(damaged)
                refused_count -= 1
    assert refused_count >= 10


def test_user_files_have_the_expected_shape_and_stream_identically(shared_data):
    directory = shared_data / "user_files"
    for entry in json.loads((directory / "index.json").read_bytes()):
        path = directory / entry["file"]
        options = ReadOptions(sheet="day.csv" if path.suffix == ".zip" else None)
        if path.suffix == ".dta":
            with pytest.raises(TableError, match="is a Stata file"):
                read_table(path)
            continue
        table = read_table(path, options)
        shape = table.frame.height, table.frame.width + len(table.empty_names)
        assert shape == (entry["rows"], entry["columns"]), path
        chunks = stream_table(path, table.columns, options, names=table.names)
        assert pl.concat(chunk.frame for chunk in chunks).equals(table.frame), path
    assert read_table(directory / "cdc-wonder.txt").frame["Deaths"].sum() == 161_202
    assert read_table(directory / "gistemp.csv").frame["D-N"].head(2).to_list() == [None, -0.09]
    assert read_table(directory / "cars.json").frame["Year"][0] == datetime(1970, 1, 1)
