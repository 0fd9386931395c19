"""Read spreadsheets: xlsx, and the other workbook formats that calamine knows."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from headstart.errors import InputError, LimitError, Setting
from headstart.tables.names import Header, listed, quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import HEADER_ROWS, Grid, Row, chunks_of, likeliest
from headstart.tables.readers.source import BROKEN_ARCHIVE, TableSource

MAX_SHEET_CELLS = 50_000_000
MAX_WORKBOOK_BYTES = 2 * 2**30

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
    notes: dict[str, str] = {}
    return Grid(
        source.label,
        header,
        lambda: chunks_of(_rows(sheet, start), len(header.names), notes),
        notes=notes,
    )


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
            width = sum(26**i * (letter - 64) for i, letter in enumerate(reversed(last[1])))
            if width * int(last[2]) > MAX_SHEET_CELLS:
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
