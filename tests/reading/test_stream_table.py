"""Streaming a file with the column types of a training table."""

from datetime import datetime

import pytest

from densefit.reading.schema import Column, TableError
from densefit.reading.table import stream_table

COLUMNS = (Column("code", "category"), Column("size", "number"))


def test_columns_are_matched_by_name_and_keep_their_types(stream_content):
    frame = stream_content("extra,Size,code\nx,,007\ny,2,12\n", COLUMNS)
    assert frame.to_dict(as_series=False) == {"code": ["007", "12"], "size": [None, 2]}


def test_parse_error_reports_line_number(stream_content, small_blocks):
    with pytest.raises(TableError, match="line 22: column 'size' holds numbers, but found 'x'"):
        stream_content("code,size\n" + "a,1\n" * 20 + "a,x\n", COLUMNS)


def test_missing_column_error_reports_its_name(stream_content):
    with pytest.raises(TableError, match="lacks the column 'size'"):
        stream_content("code,other\na,1\n", COLUMNS)


def test_empty_rows_between_data_rows_are_kept(stream_content, small_blocks):
    frame = stream_content("code,size\na,1\n" + ",\n" * 40 + "b,2\n" + ",\n" * 40, COLUMNS)
    assert frame["size"].to_list() == [1, *[None] * 40, 2]
    assert stream_content("size\n1\n\n2\n", COLUMNS[1:])["size"].to_list() == [1, None, 2]


def test_totals_row_is_dropped_with_a_note(write_file):
    (chunk,) = stream_table(write_file("code,size\na,1\nb,2\nTotal,3\n"), COLUMNS)
    assert chunk.frame.height == 2
    assert "totals" in chunk.notes[0]


def test_kept_columns_are_not_converted(write_file):
    (chunk,) = stream_table(write_file("id,code,size\n01,a,1.50\n"), COLUMNS, keep=["id", "size"])
    assert (chunk.kept.rows(), chunk.frame.rows()) == ([("01", "1.50")], [("a", 1.5)])


def test_training_format_applies_only_to_ambiguous_cells(read_content, stream_content):
    columns = read_content("d;x\n13/02/2024;2,5\n1/3/2024;-9\n", missing=["-9"]).columns
    assert stream_content("d;x\n01/02/2024;1,234\n", columns).rows() == [
        (datetime(2024, 2, 1), 1.234)
    ]
    assert stream_content("d,x\n01/13/2024,1.25\n", columns).rows() == [
        (datetime(2024, 1, 13), 1.25)
    ]
    assert stream_content("d,x\n2024-01-02,-9\n", columns)["x"][0] is None


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a\tb\nx\t1.234\ny\t5.678\n", {"decimal": ","}, "`decimal=','`"),
        ("a,b\nx,1.234\ny,5.678\n", {"decimal": ","}, "`decimal=','`"),
        ("a,b\nx,01.02.2024\ny,03.04.2024\n", {"date_order": "mdy"}, "`date_order='mdy'`"),
    ],
)
def test_conflict_between_training_and_default_format_is_rejected(
    read_content, stream_content, text, options, message
):
    table = read_content(text, **options)
    with pytest.raises(TableError, match=message):
        stream_content(text, table.columns)


@pytest.mark.parametrize(
    ("last_line", "row_count"),
    [(",210,", 20), ("Summe,210,31.5", 20), ("u,210,2", 21), ("u,21,", 21)],
)
def test_totals_row_is_detected_without_a_label(read_content, stream_content, last_line, row_count):
    text = "a,b,c\n" + "".join(f"x,{n},{n * 0.15:.2f}\n" for n in range(1, 21)) + last_line
    table = read_content(text)
    assert table.frame.height == row_count
    assert any("totals" in note for note in table.notes) == (row_count == 20)
    assert stream_content(text, table.columns).equals(table.frame)


def test_headerless_file_may_omit_the_target(read_content, stream_content):
    table = read_content("9,1,a\n8,2,b\n")
    training_schema = {"names": table.names, "targets": ["column_1"]}
    assert stream_content("7,3,c\n", table.columns[1:], **training_schema).rows() == [(3, "c")]
    assert stream_content("3,c\n", table.columns[1:], **training_schema).rows() == [(3, "c")]
    with pytest.raises(TableError, match="has 4 columns and no header"):
        stream_content("0,7,3,c\n", table.columns[1:], **training_schema)


def test_trailing_separator_does_not_shift_headerless_columns(read_content, stream_content):
    for training_text in ("9,1,5\n8,2,4\n", "9,1,5,\n8,2,4,\n"):
        table = read_content(training_text)
        training_schema = {"names": table.names, "targets": ["column_1"]}
        for text in ("7,3,6\n", "7,3,6,\n", "3,6\n"):
            assert stream_content(text, table.columns[1:], **training_schema).rows() == [(3, 6)]
        with pytest.raises(TableError, match="ambiguous whether it has 'column_1'"):
            stream_content("3,6,\n", table.columns[1:], **training_schema)


def test_name_matching_equates_spaces_with_underscores(stream_content):
    assert stream_content("Unit Price\n2\n", [Column("unit_price", "number")]).item() == 2
