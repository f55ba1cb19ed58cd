"""What python-calamine does not expose, read from the XML of an xlsx or ods workbook."""

import io
import re
import zipfile
from functools import reduce
from xml.etree import ElementTree

# The first and the last cell, each as a row and a column index.
type CellRange = tuple[tuple[int, int], tuple[int, int]]

_WORKBOOK_XML = "xl/workbook.xml"
_DATE_1904_ATTRIBUTE = re.compile(rb"""\sdate1904\s*=\s*["'](?:1|true)""")
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'[<:]c r="([A-Z]+)(\d+)"[^>/]*><[^/]')
_MAX_UNCHECKED_CELL_COUNT = 2_000_000
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def is_ods(archive: zipfile.ZipFile) -> bool:
    return "content.xml" in archive.namelist()


def uses_1904_dates(archive: zipfile.ZipFile) -> bool | None:
    if _WORKBOOK_XML not in archive.namelist():
        return None
    return _DATE_1904_ATTRIBUTE.search(archive.read(_WORKBOOK_XML)) is not None


def find_stray_cell(archive: zipfile.ZipFile, sheet_name: str) -> str | None:
    """Return the bottom right corner of an xlsx sheet that is huge and over 95% empty.

    calamine would allocate the whole rectangle. A filled cell takes at least 20 bytes of XML.
    """
    if (member := _find_sheet_member(archive, sheet_name)) is None:
        return None
    max_cell_count = max(_MAX_UNCHECKED_CELL_COUNT, archive.getinfo(member).file_size)
    with archive.open(member) as stream:
        head = stream.read(1 << 12)
        if (corner := _DIMENSION.search(head)) and _count_cells(*corner.groups()) <= max_cell_count:
            return None
        # The dimension is optional, and includes cells that have only a style.
        letters, row = b"A", 1
        for cell in _FILLED_CELL.finditer(head + stream.read()):
            row = max(row, int(cell[2]))
            if (len(cell[1]), cell[1]) > (len(letters), letters):
                letters = cell[1]
    return f"{letters.decode()}{row}" if _count_cells(letters, row) > max_cell_count else None


def _count_cells(column_letters: bytes, row: bytes | int) -> int:
    return reduce(lambda count, letter: count * 26 + letter - 64, column_letters, 0) * int(row)


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str | None:
    members = archive.namelist()
    if _WORKBOOK_XML not in members:
        return None
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {own.get("Id"): own.get("Target", "").lstrip("/") for own in relationships}
    for sheet in ElementTree.fromstring(archive.read(_WORKBOOK_XML)).iterfind(".//{*}sheet"):
        if sheet.get("name") == sheet_name:
            target = next(
                (targets.get(own) for key, own in sheet.items() if key.endswith("}id")), ""
            )
            return next((name for name in members if name in (target, f"xl/{target}")), None)
    return None


def find_ods_merged_ranges(archive: zipfile.ZipFile, sheet_name: str) -> list[CellRange]:
    content = archive.read("content.xml")
    if b"-spanned" not in content:
        return []
    ranges: list[CellRange] = []
    row_index = 0
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag == f"{_TABLE}table":
            if element.get(f"{_TABLE}name") == sheet_name:
                return ranges
            ranges, row_index = [], 0
        elif element.tag == f"{_TABLE}table-row":
            column_index = 0
            for cell in element:
                height, width = (
                    _get_count(cell, f"{axis}-spanned") for axis in ("rows", "columns")
                )
                if height * width > 1:
                    last_cell = row_index + height - 1, column_index + width - 1
                    ranges.append(((row_index, column_index), last_cell))
                column_index += _get_count(cell, "columns-repeated")
            row_index += _get_count(element, "rows-repeated")
            element.clear()
    return []


def _get_count(element: ElementTree.Element, name: str) -> int:
    return int(element.get(f"{_TABLE}number-{name}", 1))
