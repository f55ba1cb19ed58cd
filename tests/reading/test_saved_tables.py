"""Text tables as people and programs save them: totals, footnotes, quoting, years and codes."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from table_files import CLEAN_CSV, EXPECTED, capture_bytes, make_column_csv, make_workbook

from densefit.reading import csv_blocks, dates
from densefit.reading.schema import Column, TableError

GROUPS = {"East": [10.5, 20.25, 3], "West": [7, 9.5], "North": [1000.5, 2, 40]}
SALES = [[region, f"shop {n}", n] for region, numbers in GROUPS.items() for n in numbers]
FOOTNOTES = [
    "Source: the national office, 2024\n",
    "\nPrices are provisional and may change\nas of today\n",
    '"---"\n' + '"Query: all cities"\n' * 30,
    "Note: provisional,,,\n,,,\n* estimated by us,,,\n",
    "Total,,1241.25,\n\nSource: office\n",
    "(4 rows)\n",
]


@pytest.fixture
def year_2027(monkeypatch):
    class FixedDate(date):
        @classmethod
        def today(cls):
            return date(2027, 1, 1)

    monkeypatch.setattr(dates, "date", FixedDate)


def make_report(template, is_above=False):
    rows = [["region", "shop", "sales"]]
    for region, numbers in GROUPS.items():
        group = [row for row in SALES if row[0] == region]
        group.insert(0 if is_above else len(group), [template.format(region), None, sum(numbers)])
        rows += group
    return [*rows, ["Grand Total", None, sum(row[2] for row in SALES)]]


def format_rows(rows, separator=","):
    return "".join(separator.join(str(cell or "") for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        *(format_rows(make_report(label)) for label in ("Total", "{} Total", "Subtotal {}")),
        format_rows(make_report("Total", is_above=True)),
        format_rows(make_report("{} Ergebnis"), ";").replace(".", ",").replace("1000", "1.000"),
        make_workbook(report=make_report("{} Total")),
    ],
    ids=range(6),
)
def test_subtotal_rows_are_dropped(read_content, stream_content, content):
    table = read_content(content)
    assert table.frame.select("region", "sales").rows() == [(row[0], row[2]) for row in SALES]
    assert any("dropped the totals in" in note for note in table.notes)
    assert stream_content(content, table.columns).equals(table.frame)


def test_totals_in_a_notes_column_are_dropped_although_rows_are_suppressed(read_content):
    text = "Notes,year,cause,n\n" + "".join(
        f",{year},a,5\n,{year},b,7\nTotal,{year},,20\n" for year in (2001, 2002)
    )
    assert read_content(text + '"---"\n"Query: all"\n').frame["n"].to_list() == [5, 7, 5, 7]


@pytest.mark.parametrize("labels", [["Total", "Partial"], ["Total", ""], ["Total Recall", "Up"]])
def test_total_as_an_ordinary_label_is_kept(read_content, labels):
    rng = np.random.default_rng(0)
    rows = [[rng.choice(labels), *(1 + rng.integers([2, 3, 90]))] for _ in range(60)]
    assert read_content(format_rows([list("abcd"), *rows])).frame.height == 60


@pytest.mark.parametrize("block_bytes", [24, 1 << 20])
@pytest.mark.parametrize("footnotes", FOOTNOTES)
def test_footnotes_are_dropped(read_content, stream_content, monkeypatch, footnotes, block_bytes):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", block_bytes)
    table = read_content(CLEAN_CSV + footnotes)
    assert table.frame.equals(EXPECTED)
    assert any("dropped the footnotes" in note for note in table.notes)
    assert stream_content(CLEAN_CSV + footnotes, table.columns).equals(EXPECTED)


def test_workbook_footnotes_are_dropped(read_content):
    rows = [EXPECTED.columns, *EXPECTED.rows(), [], *[["Prices are in euros."]] * 9]
    assert read_content(make_workbook(s=rows)).frame.equals(EXPECTED)


@pytest.mark.parametrize("ending", ["Note: late\n2024-03-03,Oslo,1,true\n", "2024-03-03,Oslo\n"])
def test_ragged_line_that_is_no_footnote_is_an_error(read_content, ending):
    with pytest.raises(TableError, match=r"line 6 has \d fields? where the table has 4"):
        read_content(CLEAN_CSV + ending)


@pytest.mark.parametrize("leading_count", [0, 300])
@pytest.mark.parametrize("template", ["{text}\t{n}\n", "{n}\t{text}\n", "{n}|{text}|{n}\n"])
@pytest.mark.parametrize(
    "texts", [['"Good start', "plain", 'bad end"'], ['"Big" deal', 'a "b', '"open'], ['" x', "y"]]
)
def test_unquoted_file_keeps_every_row(read_content, texts, template, leading_count):
    texts = ["fine"] * leading_count + texts
    lines = (template.format(text=text, n=n) for n, text in enumerate(texts))
    table = read_content(template.format(text="text", n="n") + "".join(lines))
    assert table.frame.select("text", "n").rows() == list(
        zip(texts, range(len(texts)), strict=True)
    )


def test_quoted_line_break_in_tsv_stays_in_its_cell(read_content):
    assert read_content('n\tt\n1\t"a\nb"\n2\tc\n').frame.rows() == [(1, "a b"), (2, "c")]


@pytest.mark.parametrize("leading_count", [0, 300])
def test_backslash_escapes_are_read(read_content, leading_count):
    cells = {
        r'"say \"hi\", then go"': 'say "hi", then go',
        r'"5\""': '5"',
        r'"a\",b"': 'a",b',
        '"two\nlines \\"x\\""': 'two lines "x"',
        '"C:\\dir\\"': "C:\\dir\\",
    }
    text = "t,n\n" + "x,1\n" * leading_count + "".join(f"{cell},2\n" for cell in cells)
    assert read_content(text).frame["t"].to_list()[leading_count:] == [*cells.values()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_character_across_the_first_megabyte_is_decoded(read_content, encoding):
    head = "name,n\n" + ("x" * 997 + ",1\n") * 1048
    label = "y" * ((1 << 20) - 1 - len(head)) + "é"
    assert read_content(f"{head}{label},2\n".encode(encoding)).frame["name"][-1] == label


@pytest.mark.parametrize("header", ['"a","b"', '"","a","b"'])
@pytest.mark.parametrize("names", [("Mazda RX4", "Fiat"), ("7", "3")])
def test_r_row_names_are_dropped(read_content, header, names):
    table = read_content(f'{header}\n"{names[0]}",1,NA\n"{names[1]}",3,4\n')
    assert table.frame.to_dict(as_series=False) == {"a": [1, 3], "b": [None, 4]}


@pytest.mark.parametrize("write", ["write_csv", "write_parquet"])
def test_column_that_is_named_column_1_is_kept(read_content, write):
    frame = pl.DataFrame({"column_1": [0, 1, 2], "y": [5, 6, 5]})
    assert read_content(capture_bytes(getattr(frame, write))).frame.rows() == frame.rows()


@pytest.mark.parametrize("marker", ["***", "..", "Suppressed", "#SPILL!"])
def test_marker_among_numbers_is_missing(read_content, marker):
    assert read_content(make_column_csv(marker, 1.5, 2)).frame["x"].to_list() == [None, 1.5, 2]


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("x", [1955]),
        ("x", [2024, 1955, 1999]),
        ("x", [2030]),
        ("x", [*range(1930, 2009)]),
        ("due", [*range(2025, 2058)]),
        ("BirthDate", [1930, 2021]),
    ],
)
@pytest.mark.parametrize("template", ["13/01/{}", "13-Jan-{}"])
def test_two_digit_years_get_the_plausible_century(
    read_content, stream_content, year_2027, name, years, template
):
    cells = [template.format(str(year)[2:]) for year in years]
    table = read_content(f"{name},y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert table.frame[name].dt.year().to_list() == years
    for cell, year in [*zip(cells, years, strict=True)][:: max(len(years) - 1, 1)]:
        assert stream_content(f"{name},y\n{cell},1\n", table.columns)[0, 0].year == year


def test_training_years_decide_the_century_of_a_later_file(read_content, stream_content, year_2027):
    columns = read_content("x,y\n1925-03-01,1\n1960-01-01,2\n").columns
    assert stream_content("x,y\n13/01/26,1\n", columns)[0, 0] == datetime(1926, 1, 13)


@pytest.mark.parametrize("index", [0, 250, 400])
@pytest.mark.parametrize(
    ("cells", "odd_cell", "expected"),
    [
        (range(10_001, 10_401), "02134", "02134"),
        (range(400), "07", 7),
        (range(400), "1234567890123456", 1234567890123456),
        ([f"{n:04}" for n in range(900, 1300)], "-1", "-1"),
        ([n / 8 for n in range(400)], "007", 7),
    ],
)
def test_type_depends_on_neither_row_order_nor_one_cell(
    read_content, cells, odd_cell, expected, index
):
    cells = list(cells)
    cells.insert(index, odd_cell)
    assert (
        read_content("x,y\n" + "".join(f"{own},1\n" for own in cells)).frame[index, 0] == expected
    )


@pytest.mark.parametrize("block_bytes", [1000, 1 << 20])
@pytest.mark.parametrize("late", [["007", "012"] * 20, [str(10**17 + n) for n in range(400)]])
def test_late_codes_keep_their_digits(read_content, monkeypatch, late, block_bytes):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", block_bytes)
    cells = [*map(str, range(300)), *late]
    assert (
        read_content("y,x\n" + "".join(f"1,{own}\n" for own in cells)).frame["x"].to_list() == cells
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["null", "alternative"], None),
        (["NULL", "ALT"], None),
        (["NULL", "Oslo"], [None, "Oslo"]),
        (["250", "250.0", "250.1", "401.0"], None),
        (["7.0", "8.0", ""], ["7", "8", None]),
    ],
)
def test_distinct_labels_stay_distinct(read_content, stream_content, cells, expected):
    table = read_content(make_column_csv(*cells), categorical=["x"])
    assert table.frame["x"].to_list() == (expected or cells)
    for cell, label in zip(cells, expected or cells, strict=True):
        assert stream_content(make_column_csv(cell), table.columns)[0, 0] == label


def test_null_is_missing_if_numbers_use_it_or_training_had_no_such_label(
    read_content, stream_content
):
    assert read_content("n,t\n1,a\nnull,null\n2,b\n").frame.row(1) == (None, None)
    assert stream_content("t,n\nnull,1\n", [Column("t", "category")]).item() is None


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_ndjson"])
def test_integer_labels_beyond_float_precision_stay_distinct(read_content, write):
    labels = [2**60 + 1, 2**60 + 2, 5, 5, 5, 5]
    content = capture_bytes(getattr(pl.DataFrame({"x": labels, "y": 1}), write))
    assert read_content(content).frame["x"].to_list() == list(map(str, labels))


@pytest.mark.parametrize(
    "content",
    [
        "| a | b |\n|---|:---:|\n| 1 | x |\n| 2 | y |\n",
        "a,b\n---,-----\n1,x\n2,y\n",
        " a | b\n---+---\n 1 | x\n 2 | y\n(2 rows)\n",
    ],
    ids=["Markdown", "sqlcmd", "psql"],
)
def test_rule_below_the_header_is_skipped(read_content, content):
    assert read_content(content).frame.to_dict(as_series=False) == {"a": [1, 2], "b": ["x", "y"]}
