import bz2
import csv
import gzip
import io
import json
import struct
import sys
from datetime import date, datetime, time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from table_files import CLEAN_CSV, EXPECTED, capture_bytes, make_column_csv, make_workbook

from densefit.reading import csv_blocks
from densefit.reading.schema import Column, ReadOptions, TableError, find_column
from densefit.reading.table import read_table, stream_table

SEMICOLON_SEPARATED = CLEAN_CSV.replace(",", ";")
SPACE_ALIGNED = (
    CLEAN_CSV.replace(",,", ",?,").replace("São Paulo", '"São Paulo"').replace(",", "   ")
)


def reformat_dates(template):
    text = CLEAN_CSV
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(template))
    return text


def format_lines(template, text=CLEAN_CSV):
    return "".join(
        template.format(line, index) + "\n" for index, line in enumerate(text.splitlines())
    )


VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": SEMICOLON_SEPARATED,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "aligned": SPACE_ALIGNED,
    "sep line": "sep=;\n" + SEMICOLON_SEPARATED,
    "decimal commas": SEMICOLON_SEPARATED.replace(".", ","),
    "thousands points": SEMICOLON_SEPARATED.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLON_SEPARATED.replace(".", ",").replace("1234", "1\u202f234"),
    "thousands commas": CLEAN_CSV.replace("1234.5", '"1,234.5"'),
    "accounting": CLEAN_CSV.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "trailing minus": CLEAN_CSV.replace("-0.25", "0.25-"),
    "percent": CLEAN_CSV.replace("1234.5", "123450%")
    .replace("-0.25", "-25%")
    .replace(",7", ",700%"),
    "units": CLEAN_CSV.replace(".5", ".5 kg").replace(".25", ".25 kg").replace(",7", ",7 kg"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.strip(),
    "blank lines": "\n" + CLEAN_CSV.replace("true\n", "true\n \n") + "\n\n",
    "bare separators": CLEAN_CSV + ",,,\n,,,\n",
    "empty columns": format_lines(",{},,"),
    "separator after rows": format_lines("{},").replace("sold,", "sold"),
    "separator after header": CLEAN_CSV.replace("sold", "sold,"),
    "title": "Sales, 2024\n\n" + CLEAN_CSV,
    "title in a grid": "Sales,,,\n,,,\n" + CLEAN_CSV,
    "title above aligned text": "Sales of the year by day\n" + SPACE_ALIGNED,
    "comments": "# exported today\n# by: me\n" + CLEAN_CSV,
    "group names": "Where,,What,\n" + CLEAN_CSV,
    "totals": CLEAN_CSV + "Total,,1241.25,\n",
    "padding": CLEAN_CSV.replace(",", " , "),
    "padded quotes": CLEAN_CSV.replace(",Oslo,", ', "Oslo" ,'),
    "combining accents": CLEAN_CSV.replace("ö", "o\u0308", 1),
    "saved index": format_lines("{1},{0}").removeprefix("0"),
    "R row numbers": format_lines('"{1}" {0}', SPACE_ALIGNED).removeprefix('"0" '),
    "capital booleans": CLEAN_CSV.replace("true", "TRUE"),
    **{
        marker: CLEAN_CSV.replace(",,", f",{marker},")
        for marker in ["NA", "?", "-", "None", "NaN", "#N/A"]
    },
    **{
        template: reformat_dates(template)
        for template in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", '"%B %d, %Y"']
    },
    **{
        encoding: CLEAN_CSV.encode(encoding)
        for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
    },
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode("utf-16")),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_format_variant_equals_clean_file(read_content, stream_content, name):
    table = read_content(VARIANTS[name])
    assert table.frame.equals(EXPECTED), table
    assert [column.kind for column in table.columns] == ["date", "category", "number", "boolean"]
    assert stream_content(VARIANTS[name], table.columns).equals(EXPECTED)


@pytest.mark.parametrize("name", ["clean", "cr", "utf-16", "blank lines", "bare separators", "NA"])
def test_result_is_independent_of_block_size(read_content, stream_content, small_blocks, name):
    table = read_content(VARIANTS[name])
    assert table.frame.equals(EXPECTED)
    assert stream_content(VARIANTS[name], table.columns).equals(EXPECTED)


def test_public_datasets_have_expected_shape_and_stream_identically(shared_data):
    entries = json.loads((shared_data / "raw" / "index.json").read_text())
    for entry in (entry for entry in entries if entry["rows"]):
        path = shared_data / "raw" / entry["file"]
        table = read_table(path)
        assert table.frame.shape == (entry["rows"], entry["columns"]), path
        chunks = stream_table(path, table.columns, names=table.names)
        assert pl.concat(chunk.frame for chunk in chunks).equals(table.frame), path


def test_public_datasets_have_expected_values(shared_data):
    air_quality = read_table(
        shared_data / "raw" / "AirQualityUCI.csv", ReadOptions(missing=["-200"])
    ).frame
    assert air_quality.row(0)[:3] == (datetime(2004, 3, 10), time(18), 2.6)
    assert air_quality["C6H6(GT)"].null_count() == 366
    assert read_table(shared_data / "raw" / "auto-mpg.data").frame["column_4"].null_count() == 6


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12", "100"], None),
        (["12345678901234567891", "12345678901234567892"], None),
        (["US", "NA", "DE"], None),
        (["None", "Low", "-", "unknown"], None),
        (["2", "3", "5more", "5more", "4"], None),
        (["11th", "9th", "10th"], None),
        (["1.2.10", "1.3.11", "2.1.12"], None),
        (["10.100.200.100", "192.168.100.200"], None),
        (["Europe", "NA", "?", "Asia"], ["Europe", "NA", None, "Asia"]),
        (["'-1'", "'1'"], [-1, 1]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "1,5"], [1.234, 1.5]),
        (["8:30", "1:05:07 PM"], [time(8, 30), time(13, 5, 7)]),
        (["1/13/2024 3:04 pm"], [datetime(2024, 1, 13, 15, 4)]),
        (["01.02.2024"], [datetime(2024, 2, 1)]),
        (["2024-02", "2024-03"], [datetime(2024, 2, 1), datetime(2024, 3, 1)]),
        (
            ["2024-01-01T10:00:00-03:30", "2024-01-01T10:00:00.5Z"],
            [datetime(2024, 1, 1, 13, 30), datetime(2024, 1, 1, 10, 0, 0, 500_000)],
        ),
    ],
)
def test_cells_convert_to_expected_values(read_content, cells, expected):
    assert read_content(make_column_csv(*cells)).frame["x"].to_list() == (expected or cells)


@pytest.mark.parametrize(
    ("content", "option", "value", "expected_first_value"),
    [
        (make_column_csv("1,234", "5,678"), "decimal", ",", 1.234),
        (make_column_csv("1.234", "5.678", separator=";"), "decimal", ",", 1234),
        (make_column_csv("01/02/2024", "03/02/2024"), "date_order", "mdy", datetime(2024, 1, 2)),
        (make_column_csv("24-01-31", "24-02-15"), "date_order", "ymd", datetime(2024, 1, 31)),
        (make_column_csv("n.d.", 1, 2, 3), "missing", ["n.d."], None),
        (make_column_csv("3+", 0, 1, 2), "categorical", ["1"], "3+"),
        ("x,1.5,7\n1,2,3\n4,5,7\n", "header", True, 1),
    ],
)
def test_ambiguity_error_names_the_option_that_resolves_it(
    read_content, content, option, value, expected_first_value
):
    with pytest.raises(TableError, match=f"`{option}[`=]"):
        read_content(content)
    assert read_content(content, **{option: value}).frame["x"][0] == expected_first_value


def test_na_in_number_column_is_also_missing_in_labels_except_codes(read_content):
    frame = read_content("n,colour,land\n1,red,US\nNA,NA,NA\n2,blue,DE\n").frame
    assert frame.row(1) == (None, None, "NA")


def test_ambiguous_format_is_resolved_from_another_column(read_content):
    frame = read_content("a;b;c;d\n1.234;2,5;01/02/2024;13/02/2024\n").frame
    assert frame.row(0) == (1234, 2.5, datetime(2024, 2, 1), datetime(2024, 2, 13))


@pytest.mark.parametrize(
    ("content", "names", "row_count"),
    [
        ("1,a\n2,b\n", ["column_1", "column_2"], 2),
        ("1,,,\n2,3,4,5\n6,7,8,8\n", [f"column_{i}" for i in range(1, 5)], 3),
        ("x,s\nx,t\nb,s\n", ["column_1", "column_2"], 3),
        ("1,5;2,5\n3,5;4\n", ["column_1", "column_2"], 2),
        ("1,5 2,5\n3,5 4,5\n", ["column_1", "column_2"], 2),
        ("# note\n1,2\n3,5\n", ["column_1", "column_2"], 2),
        ("cap,stem\nx,s\nx,t\n", ["cap", "stem"], 2),
        ("land,2019,2020\nx,1,7\ny,3,2\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,1.5,7\n", ["0", "1", "2"], 1),
        ("# x y\n1e3 2\n3 5\n", ["x", "y"], 2),
        ("a,a,a_2\n1,2,4\n", ["a", "a_2", "a_2_2"], 1),
        ("x\n1\n2\n", ["x"], 2),
        ("#id,b\n#1,1\n#2,2\n", ["#id", "b"], 2),
        (
            ' a  b ,[c],{d},"e"":",^f$,*\n1,2,3,4,5,7\n',
            ["a b", "[c]", "{d}", 'e":', "^f$_", "*_"],
            1,
        ),
    ],
)
def test_header_detection(read_content, stream_content, content, names, row_count):
    table = read_content(content)
    assert (table.frame.columns, table.frame.height) == (names, row_count)
    assert stream_content(content, table.columns).equals(table.frame)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", r"data \[1\].csv, line 3 has 3 fields where the table has 2"),
        ("a,b\n1,2\n3\n6,7\n", "line 3 has 1 field"),
        ("a,b\n1,2,9\n3,4\n6,7\n", "line 2 has 3 fields"),
        ("a,b,c\n1,2\n3,4\n6,7\n", "line 2 has 2 fields"),
        ('a,b\n1,"x\ny"\n\n3,4,5\n6,z\n', "line 5 has 3 fields"),
        ('a,b\n1,"x\ny"\n2,y\n3,y\noops,z\n', "line 6: column 'a' holds numbers, but found 'oops'"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is unclosed"),
        ("a,b\n1,2\ninf,3\n", "line 3: column 'a' .* 'inf'"),
        (make_column_csv("$1", "$2", "$4", "€3"), "line 5: .* '€3'"),
        (reformat_dates("%d/%m/%Y").replace("13/02", "30/02"), "line 4: column 'day' holds dates"),
        (make_column_csv(*["1.5", "2,5"] * 3), "line 3: .* '2,5'"),
        ("a,b\n1,2\na,b\n3,4\n5,6\n", "line 3: column 'a'"),
        ("a,b\n?,?\n", "no column with values"),
        ("", "is empty"),
        ("a,b\n", "has no data rows"),
        ('[{"a": 1, "b": 2}', "is not valid JSON"),
        (bytes(range(256)) * 4, "no known table format"),
        (gzip.compress(CLEAN_CSV.encode())[:-20], "corrupt"),
        (b"PAR1 truncated", "corrupt"),
        (b"PK\x03\x04 truncated", "corrupt"),
        (capture_bytes(lambda file: np.save(file, np.array([{}]))), "not a complete array"),
        (capture_bytes(lambda file: np.savez(file, x=[1, 2], y=[1])), "same number of rows"),
        (
            capture_bytes(pl.DataFrame({"a": [[1]]}).write_parquet),
            "'a' has the unsupported type List.*`ignore`",
        ),
        ("1 1:2\n0 2:x\n1 1:3\n", "line 2 is not LIBSVM"),
        ("1 1:2 2000000:1\n", "the limit is 100,000"),
        ("1," * 100_000 + "1\n", "100,001 columns; the limit is 100,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_file_raises_single_line_error(read_content, content, message):
    with pytest.raises(TableError, match=message) as error:
        read_content(content)
    assert "\n" not in str(error.value)


def test_invalid_path_and_options_are_rejected(read_content, tmp_path):
    with pytest.raises(TableError, match=r"cannot read .*absent.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(TableError, match="unknown text encoding 'utf-9'"):
        read_content(CLEAN_CSV, encoding="utf-9")
    with pytest.raises(TableError, match=r"line 2 is not utf-8 text; pass `encoding`"):
        read_content(CLEAN_CSV.encode("cp1252"), encoding="utf-8")
    with pytest.raises(TableError, match="no column 'prize'; did you mean 'price'"):
        read_content(CLEAN_CSV, ignore=["prize"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN_CSV, {"sheet": "a"}, "`sheet` does not apply to .*, which is text"),
        (make_workbook(a=[["x"], [1]]), {"encoding": "cp1251"}, "`encoding` .* a workbook"),
        (make_workbook(a=[["x"], [1]]), {"separator": ";"}, "`separator` .* a workbook"),
        (capture_bytes(EXPECTED.write_parquet), {"header": False}, "`header=False` .* Parquet"),
        (
            capture_bytes(lambda file: np.save(file, [1, 2])),
            {"header": True},
            "`header=True` .* NumPy",
        ),
        ("1 1:2\n0 2:3\n", {"decimal": ","}, "`decimal` .* LIBSVM"),
        (struct.pack(">2I2B", 0x801, 2, 7, 9), {"date_order": "dmy"}, "`date_order` .* IDX"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_inapplicable_option_is_rejected(read_content, content, options, message):
    with pytest.raises(TableError, match=message):
        read_content(content, **options)


def test_find_column_prefers_name_to_position():
    assert [find_column(["2", "Price"], name) for name in ["2", "1", " price"]] == [
        "2",
        "2",
        "Price",
    ]


def test_options_override_inference(read_content, write_file):
    assert read_content("a,b\nЩи,1\n".encode("cp1251"), encoding="cp1251").frame["a"][0] == "Щи"
    assert read_content("a;b\n-200,0;x\n1,5;-200\n", missing=["-200"]).frame.rows() == [
        (None, "x"),
        (1.5, None),
    ]
    assert read_content("a,b\n+1,oops\n-1,2\n", categorical=["a"], ignore=["b"]).frame.rows() == [
        ("+1",),
        ("-1",),
    ]
    assert read_table(write_file(CLEAN_CSV), max_rows=2).frame.equals(EXPECTED.head(2))


def test_notes_report_dropped_data_and_similar_labels(read_content):
    notes = read_content("Sales\n,shop,gap,n\n0,Oslo,,1\n1,oslo,,2\nTotal,,,3\n").notes
    for fragment in ["'Sales'", "totals in", "row index", "empty column 'gap'", "'Oslo', 'oslo'"]:
        assert any(fragment in note for note in notes), notes


def test_text_in_later_block_makes_column_categorical_with_original_text(read_content, monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 1000)
    cells = ["1.50"] * 300 + ["high", "low"] * 300
    assert read_content(make_column_csv(*cells)).frame["x"].to_list() == cells


def test_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(VARIANTS["gzip"])))
    assert read_table("-").frame.equals(EXPECTED)


def test_workbook_sheet_selection_and_cell_types(read_content):
    rows = [["Sales"], [], [None, *EXPECTED.columns], *([None, *row] for row in EXPECTED.rows())]
    workbook = make_workbook(about=[["Read me"]], sales=rows)
    assert read_content(workbook).frame.equals(EXPECTED)
    with pytest.raises(TableError, match="no sheet 'x'; its sheets are 'about', 'sales'"):
        read_content(workbook, sheet="x")
    rows = [["a", "b", "c", "d"], [1e-12, "007", time(8, 30), date(2024, 1, 2)]]
    assert read_content(make_workbook(s=rows)).frame.row(0) == (
        1e-12,
        "007",
        time(8, 30),
        datetime(2024, 1, 2),
    )
    with pytest.raises(TableError, match="`decimal=','`"):
        read_content(make_workbook(s=[["a", "b"], ["1.234", "2,5"]]))


def test_parquet_types_are_converted(read_content, stream_content):
    stored = EXPECTED.with_columns(pl.col("day").dt.date(), pl.col("city").cast(pl.Categorical))
    assert read_content(capture_bytes(stored.write_parquet)).frame.equals(EXPECTED)
    codes = capture_bytes(pl.DataFrame({"code": [7.0, None, 1.5]}).write_parquet)
    assert stream_content(codes, [Column("code", "category")])["code"].to_list() == [
        "7",
        None,
        "1.5",
    ]


def test_numpy_arrays_are_converted(read_content):
    values = np.array([[1, 2], [3, np.nan]], ">f4")
    assert read_content(capture_bytes(lambda file: np.save(file, values))).frame.rows() == [
        (1, 2),
        (3, None),
    ]
    frame = read_content(capture_bytes(lambda file: np.savez(file, X=values, y=["a", "b"]))).frame
    assert frame.row(0, named=True) == {"X_1": 1, "X_2": 2, "y": "a"}
    durations = np.array([2, "NaT"], "timedelta64[D]")
    assert read_content(capture_bytes(lambda file: np.save(file, durations))).frame.rows() == [
        (172_800,),
        (None,),
    ]


def test_idx_images_include_their_labels(tmp_path):
    images = tmp_path / "train-images-idx3-ubyte.gz"
    images.write_bytes(gzip.compress(struct.pack(">4I4B", 0x803, 2, 1, 2, 1, 2, 3, 4)))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(struct.pack(">2I2B", 0x801, 2, 7, 9))
    assert read_table(images).frame.row(1, named=True) == {"pixel_1": 3, "pixel_2": 4, "label": 9}


def test_libsvm_features_keep_their_index(read_content, stream_content):
    table = read_content("# note\n+1 0:5 3:2\n-1 1:1 # remark\n", categorical=["label"])
    assert table.frame.rows() == [("+1", 5, 0, 0, 2), ("-1", 0, 1, 0, 0)]
    assert stream_content("+1 2:4\n", table.columns).rows() == [("+1", 0, 0, 4, 0)]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "\n "])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_libsvm_supports_each_encoding_and_line_ending(read_content, line_ending, encoding):
    text = line_ending.join(["# é", "1 1:5 2:2", "0 1:1 2:3", ""])
    assert read_content(text.encode(encoding)).frame.rows() == [(1, 5, 2), (0, 1, 3)]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cells=st.lists(st.text('ab,;"\né', min_size=1, max_size=6), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(write_file, small_blocks, cells, separator, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(
        [("n", "t"), *enumerate(cells)]
    )
    chunks = list(stream_table(write_file(file.getvalue()), [Column("n", "number")], keep=["t"]))
    assert [n for chunk in chunks for n in chunk.frame["n"]] == list(range(len(cells)))
    assert [text for chunk in chunks for text in chunk.kept["t"]] == cells


def test_unpaired_quotes_inside_cells_do_not_merge_rows(read_content):
    frame = read_content('n,item\n1,5" nail\n2,nut\n3,6" nail\n4,7" bolt\n').frame
    assert frame["item"].to_list() == ['5" nail', "nut", '6" nail', '7" bolt']


def test_mostly_numeric_category_column_gets_a_note(tmp_path):
    cells = [f"{n}.5" for n in range(30)] + [f"lot {n}b" for n in range(10)]
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    [note] = read_table(tmp_path / "a.csv").notes
    assert "'x' is mostly numbers, but is read as categories" in note
    assert "'lot 0b'" in note
