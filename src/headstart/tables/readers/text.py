"""Read tables that are text: CSV and its relatives, and JSON."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import polars as pl

from headstart.errors import InputError, Setting
from headstart.tables.names import Header
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import (
    HEADER_ROWS,
    MAX_COLUMNS,
    Chunk,
    Grid,
    Row,
    chunk_rows,
    chunks_of,
    likeliest,
)
from headstart.tables.readers.source import TableSource

_SEPARATORS = "\t;|,"
_REMARK = "lines with no separator, left out as remarks"
_SHORT = "lines with fewer fields than the header, read as ending in empty cells"


@contextmanager
def open_text(source: TableSource, options: FileOptions) -> Iterator[IO[str]]:
    """Yield the file as text."""
    with source.open() as stream:
        try:
            yield io.TextIOWrapper(stream, options.encoding or "utf-8-sig", newline="")
        except UnicodeError as error:
            raise InputError(
                f"{source.label} is not {options.encoding or 'UTF-8'} text: name its encoding in ",
                *(Setting("encoding"), ", such as cp1252 or utf-16"),
            ) from error


def open_delimited(source: TableSource, options: FileOptions, required: Sequence[str]) -> Grid:
    """Open a text table whose header is the first row that holds the `required` names."""
    with open_text(source, options) as text:
        lines = list(islice(text, HEADER_ROWS))
    start, separator, names = _find_header(lines, options, required, source.label)
    if (separator != "," or lines[start].startswith('"')) and _has_row_names(
        lines[start:], separator
    ):
        names.insert(0, "")
    width, size = len(names), chunk_rows(len(names))
    notes: dict[str, str] = {}

    def read() -> Iterator[Chunk]:
        with open_text(source, options) as text:
            header = csv.reader(
                islice(text, start, None), delimiter=separator, skipinitialspace=True, strict=True
            )
            try:
                next(header)
            except csv.Error as error:
                raise _badly_quoted(source.label, start + 1, error) from error
            line = start + header.line_num + 1
            block = list(islice(text, size))
            while (columns := read_clean_lines(block, separator, width)) is not None:
                yield Chunk(columns, line + np.arange(len(block)))
                line, block = line + size, list(islice(text, size))
            rows = _rows(chain(block, text), line, separator, names, source.label, notes)
            yield from chunks_of(rows, width)

    return Grid(source.label, Header(names), read, "line", separator, notes=notes)


def _rows(
    lines: Iterable[str],
    first: int,
    separator: str,
    names: list[str],
    label: str,
    notes: dict[str, str],
) -> Iterator[Row]:
    """Read lines one at a time, from the one numbered `first`, and explain any that is odd."""
    tally: Counter[str] = Counter()
    first_lines: dict[str, int] = {}
    line, width = first, len(names)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise InputError(
                        f"{label}, line {line}: {len(cells)} fields under a header "
                        f"of {width}; a value that holds {separator!r} needs quotes",
                        row=line,
                    )
                if any(names[len(cells) :]) and "".join(cells).strip():
                    oddity = _REMARK if len(cells) == 1 and width > 2 else _SHORT
                    tally[oddity] += 1
                    first_lines.setdefault(oddity, line)
                    cells = [] if oddity == _REMARK else cells
                cells = (cells + [""] * width)[:width]
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise _badly_quoted(label, line, error) from error
    for oddity, count in tally.items():
        notes[oddity] = f"{oddity}: {count:,}, from line {first_lines[oddity]}"


def _badly_quoted(label: str, line: int, error: csv.Error) -> InputError:
    return InputError(
        f"{label}, line {line}: a quote is not closed where the field ends, "
        f"or the field is too long ({error})",
        row=line,
    )


def _find_header(
    lines: list[str], options: FileOptions, required: Sequence[str], label: str
) -> tuple[int, str, list[str]]:
    candidates = []
    for start, line in enumerate(lines):
        if not line.strip():
            continue
        with suppress(csv.Error):  # A title need not be valid CSV.
            separator = options.separator or _sniff(line)
            names = next(csv.reader(lines[start:], delimiter=separator, skipinitialspace=True))
            candidates.append(Header(names))
            if not candidates[-1].lacks(required):
                return start, separator, names
    if not candidates:
        raise InputError(f"{label} has no header in its first {HEADER_ROWS} lines")
    header = likeliest(candidates[:10], required)
    advice: list[str | Setting] = ["; if they are split wrongly, give ", Setting("separator")]
    lacking = header.lacks(required)
    raise header.no_such(lacking, label, *advice * (len(lacking) == len(required)))


def _sniff(line: str) -> str:
    sniffer = csv.Sniffer()
    # Names hold commas more often than they hold the other separators.
    sniffer.preferred = list(_SEPARATORS)
    # The added comma gives a table of one column a separator.
    return sniffer.sniff(line[:1000].rstrip("\r\n") + ",", _SEPARATORS).delimiter


def _has_row_names(lines: list[str], separator: str) -> bool:
    """R's write.table starts each row with a name of its own, and gives that column no header."""
    with suppress(csv.Error):
        header, *rows = filter(
            None, islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), 20)
        )
        return (
            all(len(row) == len(header) + 1 for row in rows)
            and any(row[-1] for row in rows)
            and len({row[0] for row in rows}) == len(rows)
        )
    return False


_LONGEST_LINE = 131_072  # The csv module's limit on a field, which has its own error.


def read_clean_lines(lines: list[str], separator: str, width: int) -> list[pl.Series] | None:
    """Return the cells as the csv module reads them, or None unless each line is one full row."""
    if not lines or separator == " " or not separator.isascii():
        return None
    mark = rf"\x{ord(separator):02x}"
    rows = pl.Series(lines, dtype=pl.String).str.strip_suffix("\n").str.strip_suffix("\r")
    # The csv module skips the spaces that a field starts with, and polars skips a byte-order mark.
    field = rf'(?:"(?:[^"]|"")*"|[^" \x{{feff}}{mark}][^"{mark}]*)?'
    unquoted = rows.str.replace_all('"[^"]*"', "") if rows.str.contains('"').any() else rows
    is_clean = (
        rows.str.contains(rf"^{field}(?:{mark}{field})*$")
        & rows.str.contains(rf'[^\s"\x1c-\x1f{mark}]')
        & (unquoted.str.count_matches(separator, literal=True) == width - 1)
        & (rows.str.len_bytes() < _LONGEST_LINE)
    )
    if not is_clean.all():
        return None
    frame = pl.read_csv(
        rows.str.join("\n").cast(pl.Binary).item() + b"\n",
        has_header=False,
        separator=separator,
        schema={str(at): pl.String for at in range(width)},
    ).fill_null("")
    if frame.height != len(lines):
        return None
    return [column.alias("") for column in frame.get_columns()]


def open_json(source: TableSource, options: FileOptions) -> Grid:
    """Open JSON Lines, or a list of objects. A key that an object lacks is a missing value."""
    keys: dict[str, Any] = {}
    for _, record in _records(source, options):
        keys.update(record)
        if len(keys) > MAX_COLUMNS:
            break

    def rows() -> Iterator[Row]:
        for number, record in _records(source, options):
            yield number, [_cell(record.get(key)) for key in keys]

    return Grid(
        source.label,
        Header(keys),
        lambda: chunks_of(rows(), len(keys)),
        row_word="line" if source.format == "jsonl" else "object",
    )


def _records(source: TableSource, options: FileOptions) -> Iterator[tuple[int, dict[str, Any]]]:
    with open_text(source, options) as text:
        if source.format == "json":
            yield from _listed_records(text.read(), source.label)
        for number, line in enumerate(text, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (RecursionError, ValueError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{source.label}, line {number}: JSON Lines needs a whole object a line",
                    row=number,
                )
            yield number, record


def _listed_records(text: str, label: str) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        records = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{label} is not whole JSON: {error}") from None
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{label} must be a list of objects, one for each row")
    return enumerate(records, 1)


def _cell(value: object) -> str | float:
    """Whole numbers become text, which keeps every digit of a long id."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # JSON allows half a character.
    return value if isinstance(value, float) else json.dumps(value)
