"""A column's unit and format, within one file and from training to prediction."""

import io
from datetime import datetime, timedelta

import polars as pl
import pytest
import xlsxwriter

from densefit.reading.schema import TableError
from densefit.reading.table import stream_table

NOON = datetime(2024, 1, 1, 12)


def make_file_content(cells, name="x"):
    """Return delimited text for a string of |-separated cells, or Parquet for a Series."""
    if isinstance(cells, str):
        return f"{name};y\n" + "".join(f"{cell};a\n" for cell in cells.split("|"))
    buffer = io.BytesIO()
    cells.alias(name).to_frame().write_parquet(buffer)
    return buffer.getvalue()


@pytest.fixture
def read_after_training(read_content, stream_content):
    def train_and_stream(training_cells, new_cells, name="x"):
        columns = read_content(make_file_content(training_cells, name)).columns[:1]
        return stream_content(make_file_content(new_cells, name), columns)[name].to_list()

    return train_and_stream


def make_durations(unit):
    return pl.Series([timedelta(seconds=90.5)], dtype=pl.Duration(unit))


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "expected"),
    [
        ("10%|50%", "20%|0", [0.2, 0]),
        ("10%|150%", pl.Series([0.2, 1.6]), [0.2, 1.6]),
        ("0.1|0.9", "20%|5%", [0.2, 0.05]),
        ("10|50", "$20|30", [20, 30]),
        ("$10|$50", "20", [20]),
        ("10 kg|50 kg", "20|900 kg", [20, 900]),
        (make_durations("ms"), make_durations("ns"), [90.5]),
        ("2024-03-01", "45292.5|45292,5|2024-01-01 12:00", [NOON] * 3),
        ("2024-03-01", pl.Series([45292.5]), [NOON]),
        ("2024-03-01 10:00Z", "2024-01-01 14:00+02:00", [NOON]),
        ("2024-03-01 10:00Z", "2024-01-01 12:00", [NOON]),
    ],
)
def test_unambiguous_format_change_gives_the_same_value(
    read_after_training, training_cells, new_cells, expected
):
    assert read_after_training(training_cells, new_cells) == expected


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "message"),
    [
        ("10|50", "20%", "line 2: column 'x' held bare numbers in training, but found '20%'"),
        ("1|9", "95%", "held bare numbers"),
        ("0.25|0.75", "0.5%", "held bare numbers"),
        ("10%|50%", "20", "line 2: column 'x' holds percentages, but found '20'"),
        ("0.25%|75%", "0.5", "holds percentages"),
        ("10%|50%", pl.Series([0.2, 20]), "row 2: column 'x' holds percentages"),
        ("0.25%|0.75%", pl.Series([0.5]), "holds percentages"),
        ("10 k|50 k", "20000", "held at most 50 with the unit 'k' in training"),
        ("10 kg|50 kg", "20 lb", "holds numbers in 'kg', but found '20 lb'"),
        ("$10|$50", "€20", "holds numbers in '\\$', but found '€20'"),
        ("10|50", "20 kg", "holds numbers without a unit"),
        ("10|50", "$20|$30|€40", "line 4: .* in '\\$', but found '€40'"),
        ("2024-03-01", "1704110400", "holds dates, but found '1704110400'"),
        ("45292|45293", "2024-01-01", "a spreadsheet's serial numbers for dates"),
        ("2024-03-01 10:00", "2024-01-01 14:00+02:00", "times without an offset from UTC"),
        ("2024-03-01 10:00+02:00", "2024-01-01 14:00", "times with an offset from UTC"),
        (pl.Series([NOON]).dt.replace_time_zone("Asia/Tokyo"), pl.Series([NOON]), "with an offset"),
    ],
)
def test_ambiguous_unit_or_format_change_is_rejected(
    read_after_training, training_cells, new_cells, message
):
    with pytest.raises(TableError, match=message):
        read_after_training(training_cells, new_cells)


@pytest.mark.parametrize("cells", ["10%|20|30%", "10%|0.5|30%", "20|25%" + "|30" * 3000])
def test_column_mixing_percentages_and_bare_numbers_is_rejected(read_content, cells):
    with pytest.raises(TableError, match="holds percentages"):
        read_content(make_file_content(cells))


@pytest.mark.parametrize("name", ["date", "OrderDate", "date_of_sale", "Day", "created_at"])
@pytest.mark.parametrize("cells", ["45292.5|45300", pl.Series([45292.5, 45300])], ids=type)
def test_serial_numbers_in_date_named_column_become_dates(
    read_content, read_after_training, name, cells
):
    table = read_content(make_file_content(cells, name))
    assert table.frame[name].to_list() == [NOON, datetime(2024, 1, 9)]
    assert any("serial numbers" in note for note in table.notes)
    assert read_after_training(cells, "2024-01-01 12:00", name) == [NOON]


@pytest.mark.parametrize(
    ("name", "cells"),
    [("salary", "45292|45300"), ("paid_to_date", "45292|45300"), ("date", "45292|20240101")],
)
def test_other_numbers_are_not_converted_to_dates(read_content, name, cells):
    table = read_content(make_file_content(cells, name))
    assert table.frame[name][0] == 45292
    assert any("put 'date' in its name" in note for note in table.notes) == (name != "date")


def test_serial_numbers_mixed_with_text_dates_become_dates(read_content):
    cells = "45292.5|45293|45294|2024-02-01|2024-02-02"
    assert read_content(make_file_content(cells)).frame["x"][0] == NOON


@pytest.mark.parametrize("uses_1904_dates", [False, True])
def test_workbook_values_are_equal_in_both_date_systems(
    read_content, stream_content, uses_1904_dates
):
    buffer, serial = io.BytesIO(), 45292.5 - 1462 * uses_1904_dates
    with xlsxwriter.Workbook(buffer, {"date_1904": uses_1904_dates}) as workbook:
        sheet, date_format = (
            workbook.add_worksheet(),
            workbook.add_format({"num_format": "yyyy-mm-dd hh:mm"}),
        )
        sheet.write_row(0, 0, ["date", "mixed", "clock"])
        for row in range(1, 6):
            sheet.write(row, 0, serial)
            sheet.write(row, 1, *([serial] if row == 3 else [NOON, date_format]))
            sheet.write(row, 2, NOON.time(), workbook.add_format({"num_format": "hh:mm"}))
    table = read_content(buffer.getvalue())
    assert table.frame.rows() == [(NOON, NOON, NOON.time())] * 5
    assert table.notes == ("read the spreadsheet's serial numbers in 'date', 'mixed' as dates",)
    assert stream_content(buffer.getvalue(), table.columns).equals(table.frame)


@pytest.mark.parametrize("cells", ["45292|45293", "2024-01-01|2024-01-02|45294"])
def test_serial_numbers_in_text_get_a_note_on_the_date_system(read_content, write_file, cells):
    table = read_content(make_file_content(cells, "date"))
    [chunk] = stream_table(write_file(make_file_content(cells, "date")), table.columns)
    for [note] in (table.notes, chunk.notes):
        assert "'date'" in note
        assert "1904 date system" in note


@pytest.mark.parametrize("uses_1904_dates", [False, True])
@pytest.mark.parametrize(("days", "seconds"), [(3, 259_200), (400, 34_560_000)])
def test_long_workbook_durations_become_seconds(read_content, uses_1904_dates, days, seconds):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"date_1904": uses_1904_dates}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["span", "born"])
        sheet.write_column(1, 0, [0.25, 1.5, days], workbook.add_format({"num_format": "[h]:mm"}))
        birth_dates = [datetime(1904, 5, 1), NOON, NOON]
        sheet.write_column(1, 1, birth_dates, workbook.add_format({"num_format": "yyyy-mm-dd"}))
    frame = read_content(buffer.getvalue()).frame
    assert frame.to_dict(as_series=False) == {
        "span": [21_600, 129_600, seconds],
        "born": birth_dates,
    }
