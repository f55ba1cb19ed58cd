"""A sample table, and the content of table files in several formats."""

import io
import zipfile
from datetime import datetime

import polars as pl
import xlsxwriter

CLEAN_CSV = """\
day,city,price,sold
2024-01-31,São Paulo,1234.5,true
2024-02-01,Köln,,false
2024-02-13,Oslo,-0.25,true
2024-03-02,Köln,7,false
"""
EXPECTED = pl.DataFrame(
    {
        "day": [datetime(2024, *day) for day in [(1, 31), (2, 1), (2, 13), (3, 2)]],
        "city": ["São Paulo", "Köln", "Oslo", "Köln"],
        "price": [1234.5, None, -0.25, 7],
        "sold": [True, False, True, False],
    }
)


def make_workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return file.getvalue()


def capture_bytes(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def make_column_csv(*cells, separator=","):
    return f"x{separator}y\n" + "".join(f'"{cell}"{separator}1\n' for cell in cells)


def make_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def make_ods(*rows):
    """Each cell is text, or the XML attributes of a cell as a dictionary."""

    def format_cell(cell):
        if cell is None:
            return "<table:covered-table-cell/>"
        cell = {"office:string-value": cell} if isinstance(cell, str) else cell
        value_name = next(name for name in cell if name.endswith("value"))
        value_type = value_name.removeprefix("office:").removesuffix("value")[:-1] or "float"
        attributes = "".join(f' {name}="{value}"' for name, value in cell.items())
        return f'<table:table-cell office:value-type="{value_type}"{attributes}/>'

    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    namespaces = "".join(f' xmlns:{name}="{prefix}:{name}:1.0"' for name in ("office", "table"))
    body = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    return make_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content{namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )
