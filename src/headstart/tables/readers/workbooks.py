"""Read spreadsheets: xlsx, and the other workbook formats that calamine knows."""

import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import IO, Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from headstart.errors import InputError, LimitError, Setting
from headstart.tables.names import Header, listed, quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import HEADER_ROWS, Grid, Row, chunks_of, likeliest
from headstart.tables.readers.source import BROKEN_ARCHIVE, TableSource

MAX_SHEET_CELLS = 50_000_000
MAX_WORKBOOK_BYTES = 2 * 2**30

_BOOK = "xl/workbook.xml"
_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)><f(?:[^>]*/>|[^>]*>([^<]*)</f>)(?:<v>([^<]*)</v>)?'
)
_SUM = re.compile(
    rb"(SUM|SUBTOTAL|AVERAGE)\((\d+,)?\$?([A-Z]+)\$?\d+:\$?\3\$?\d+\)$"
)  # of a column
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def open_workbook(source: TableSource, options: FileOptions, required: Sequence[str]) -> Grid:
    """Open the sheet that holds the `required` names in one of its first rows."""
    with source.open() as stream:
        try:
            _check_size(stream, source.label)
            stream.seek(0)
            sheet, start, header = _find_table(
                CalamineWorkbook.from_filelike(stream), options.sheet, required, source.label
            )
        except (CalamineError, *BROKEN_ARCHIVE) as error:
            raise InputError(f"{source.label} cannot be read as a workbook: {error}") from error
    top, left = sheet.start or (0, 0)
    faults = {
        column
        - left: f"{source.label}, column {quoted(header.names[column - left])}: its formulas "
        "have never been calculated. Open the workbook in a spreadsheet, and save it"
        for column in _uncalculated(source, sheet.name, top + start + 1)
        if 0 <= column - left < len(header.names)
    }
    return Grid(
        source.label,
        header,
        lambda: chunks_of(_rows(sheet, start), len(header.names)),
        faults=faults,
    )


def _uncalculated(source: TableSource, title: str, header_row: int) -> set[int]:
    """Return the columns of an xlsx sheet whose formulas have no results.

    A program that writes formulas stores none, or stores 0 and asks for all to be calculated.
    """
    with source.open() as stream:
        if (
            not zipfile.is_zipfile(stream)
            or _BOOK not in (archive := zipfile.ZipFile(stream)).namelist()
        ):
            return set()
        book = ElementTree.fromstring(archive.read(_BOOK))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(x for x in book.iterfind(".//{*}sheet") if x.get("name") == title)
        link = next(
            x for x in links if x.get("Id") in [v for k, v in sheet.items() if k.endswith("}id")]
        )
        is_stale = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.iterfind("{*}calcPr"))
        blank, rest = (b"", b"0") if is_stale else (b"",), b""
        results: dict[bytes, list[bool]] = {}
        with archive.open(posixpath.join("xl", link.get("Target", "")).lstrip("/")) as member:
            while block := member.read(2**20):
                cells, _, rest = (rest + block).rpartition(b"</row>")
                for letters, row, attributes, formula, value in _FORMULA.findall(cells):
                    is_text = b't="str"' in attributes and not is_stale
                    if int(row) > header_row and not _SUM.match(formula):
                        results.setdefault(letters, []).append(is_text or value not in blank)
    return {_column_number(letters) - 1 for letters, filled in results.items() if not any(filled)}


def _column_number(letters: bytes) -> int:
    return int(sum(26**i * (letter - 64) for i, letter in enumerate(reversed(letters))))


def _check_size(stream: IO[bytes], label: str) -> None:
    """Calamine holds a sheet's whole rectangle in memory, so see first what an xlsx declares."""
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise LimitError(
                f"{label} unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 2**30} GiB "
                "for a workbook: save the table as CSV or Parquet"
            )
        for name in archive.namelist():
            with archive.open(name) as member:
                last = _LAST_CELL.search(member.read(4096))
            if last is None:
                continue
            if _column_number(last[1]) * int(last[2]) > MAX_SHEET_CELLS:
                raise LimitError(
                    f"{label} has a sheet that reaches cell {(last[1] + last[2]).decode()}, past "
                    f"the limit of {MAX_SHEET_CELLS:,} cells: clear stray cells, or save it as CSV"
                )


def _find_table(
    book: CalamineWorkbook, chosen: str | None, required: Sequence[str], label: str
) -> tuple[CalamineSheet, int, Header]:
    titles = book.sheet_names
    if chosen is not None:
        titles = [titles[position] for position in Header(titles).positions(chosen)]
        if not titles:
            raise InputError(f"{label} has no sheet {quoted(chosen)}: {listed(book.sheet_names)}")
    found, candidates = [], []
    for title in titles:
        sheet = book.get_sheet_by_name(title)
        for start, cells in enumerate(sheet.to_python(nrows=HEADER_ROWS)):
            header = Header(str(_cell(cell)).removesuffix(".0") for cell in cells)
            candidates.append(header)
            if not header.lacks(required):
                found.append((sheet, start, header))
                break
    if len(found) > 1:
        sheets = listed([sheet.name for sheet, _, _ in found])
        raise InputError(
            f"{label} has such a table on the sheets {sheets}: choose with ", Setting("sheet")
        )
    if found:
        return found[0]
    if not candidates:
        raise InputError(f"{label} is empty")
    header = likeliest(candidates, required)
    raise header.no_such(header.lacks(required), label)


def _rows(sheet: CalamineSheet, start: int) -> Iterator[Row]:
    """Yield the rows below the header. A cell merged over several rows counts for each."""
    top, left = sheet.start or (0, 0)
    merged: dict[int, list[tuple[int, int]]] = {}
    for (first, column), (last, _) in sheet.merged_cell_ranges or []:
        if top + start < first < last and 0 <= column - left < sheet.width:
            merged.setdefault(first, []).append((column - left, last))
    carried: dict[int, tuple[Any, int]] = {}
    # iter_rows starts at the sheet's first row, and at the first column that is used.
    for number, values in enumerate(sheet.iter_rows()):
        if number <= top + start:
            continue
        cells = [_cell(value) for value in values]
        for column, (value, last) in carried.items():
            if number <= last:
                cells[column] = value
        for column, last in merged.get(number, ()):
            carried[column] = cells[column], last
        yield number + 1, cells


def _cell(value: object) -> str | float:
    if isinstance(value, timedelta):
        return value / timedelta(days=1)
    return value if isinstance(value, float) else str(value)
