"""Write a table in the format that its name asks for. Users' text stays text in all of them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from headstart._utils.replacing import replacing
from headstart.errors import InputError, LimitError
from headstart.tables.names import FORMULA_START

Rows = Iterable[Sequence[object]]

_SIGNED_NUMBER = re.compile(r"\s*[+-][.,]?\d[\d.,\s]*([eE][+-]?\d+)?%?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", fileobj=file),  # with no name in its header
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}
_COLUMNAR = {".parquet": "parquet", ".pq": "parquet", ".arrow": "ipc", ".feather": "ipc"}
_JSON = (".json", ".jsonl", ".ndjson")
_UNWRITTEN = (
    *(".xls", ".xlsb", ".xlsm", ".ods", ".mat", ".dta", ".sav", ".sas7bdat", ".rds", ".h5", ".npy"),
    *(".pkl", ".db", ".sqlite", ".html", ".xml", ".pdf", ".zip", ".zst", ".7z", ".tar"),
)
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767  # Excel's limits
_SHEET_DIGITS = 15  # A spreadsheet rounds a longer whole number, which may be an id.
_TIME_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}
_PARQUET_CELLS, _TEXT_CELLS = 1_000_000, 20_000  # held in memory at a time


def keeps_types(path: str | os.PathLike[str] | None) -> bool:
    """Say whether the format at `path` tells a number from the text that spells it."""
    return format_of(path)[0] in (".xlsx", *_COLUMNAR, *_JSON)


def format_of(path: str | os.PathLike[str] | None) -> tuple[str, str]:
    """Return the suffixes of a file's format and its compression, or refuse the name."""
    name = Path(Path(path or "").name.lower())
    packing = name.suffix if name.suffix in _COMPRESSIONS else ""
    suffix = Path(name.stem).suffix if packing else name.suffix
    if suffix in _UNWRITTEN or (packing and suffix in (".xlsx", *_COLUMNAR)):
        raise InputError(
            f"{path} names a format that is not written: use .xlsx, .parquet, .arrow, or one of "
            ".csv, .tsv, .json and .jsonl, which .gz, .bz2 or .xz may follow",
            value=suffix + packing,
        )
    return suffix, packing


def write_table(path: str | os.PathLike[str] | None, headers: Sequence[str], rows: Rows) -> None:
    """Write to `path`, which changes only if all goes well, or as CSV to standard output.

    The name chooses the format, and any other name is UTF-8 CSV. `rows` is consumed lazily. None
    and NaN become empty cells.
    """
    suffix, packing = format_of(path)
    if path is None:
        sys.stdout.flush()
        _write_text(sys.stdout.buffer, headers, rows, ",")
        return
    with replacing(path) as raw, _COMPRESSIONS.get(packing, nullcontext)(raw) as file:
        if suffix == ".xlsx":
            _write_workbook(file, headers, rows)
        elif suffix in _COLUMNAR:
            _write_columns(file, headers, rows, _COLUMNAR[suffix])
        elif suffix in _JSON:
            _write_json(file, headers, rows, as_list=suffix == ".json")
        else:
            _write_text(file, headers, rows, "\t" if suffix == ".tsv" else ",")


def _plain(cell: object) -> Any:
    value = cell.item() if isinstance(cell, np.generic) else cell
    return None if value != value else value


def _write_text(file: BinaryIO, headers: Sequence[str], rows: Rows, separator: str) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    writer, rows = csv.writer(text, delimiter=separator), iter(rows)
    block: list[Sequence[object]] = [headers]
    try:
        while block:
            columns = [_as_cells(column, file.isatty()) for column in zip(*block, strict=True)]
            writer.writerows(zip(*columns, strict=True))
            block = list(islice(rows, _TEXT_CELLS // len(headers) + 1))
    finally:
        text.detach()


def _as_cells(column: Sequence[Any], is_shown: bool) -> Iterable[object]:
    """Spell a column at once where it is of one type: Python takes a microsecond for a float."""
    kinds = set(map(type, column))
    if kinds == {float}:
        return pl.Series(np.array(column), nan_to_null=True).cast(pl.String).to_list()
    if kinds == {date}:
        return map({day: str(day) for day in set(column)}.get, column)
    if kinds == {str} and not is_shown:
        return map({cell: _inert(cell) for cell in set(column)}.get, column)
    return map(_spelled_out, map(_inert, column)) if is_shown else map(_inert, column)


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str):
        return (
            f"'{cell}" if FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
        )
    return None if cell != cell else cell


def _spelled_out(cell: object) -> object:
    return _CONTROL.sub(lambda c: ascii(c[0])[1:-1], cell) if isinstance(cell, str) else cell


def _write_json(file: BinaryIO, headers: Sequence[str], rows: Rows, *, as_list: bool) -> None:
    names, between = list(_distinct(headers)), b""
    file.write(b"[" * as_list)
    for row in rows:
        cells = (str(x) if x in (math.inf, -math.inf) else x for x in map(_plain, row))
        file.write(between + json.dumps(dict(zip(names, cells, strict=True)), default=str).encode())
        between = b",\n" if as_list else b"\n"
    file.write(b"]\n" if as_list else between)


def _write_workbook(file: BinaryIO, headers: Sequence[str], rows: Rows) -> None:
    from xlsxwriter.exceptions import FileCreateError

    packed = io.BytesIO()  # a zip file that fails on a full disk complains again when collected
    try:
        _fill_workbook(packed, headers, rows)
    except FileCreateError as error:
        raise error.args[0] from None
    file.write(packed.getbuffer())


def _fill_workbook(file: BinaryIO, headers: Sequence[str], rows: Rows) -> None:
    import xlsxwriter

    with (
        tempfile.TemporaryDirectory() as folder,
        xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder}) as book,
    ):
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": f}) for kind, f in _TIME_FORMATS.items()}
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(headers) - 1, len(_TIME_FORMATS[datetime]))
        for i, row in enumerate(chain([headers], rows)):
            if i >= _SHEET_ROWS or len(row) > _SHEET_COLUMNS:
                raise _too_large(f"{_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns")
            for j, cell in enumerate(map(_plain, row)):
                if isinstance(cell, bool):
                    sheet.write_boolean(i, j, cell)
                elif _is_sheet_number(cell):
                    sheet.write_number(i, j, cell)
                elif _is_sheet_time(cell):
                    sheet.write_datetime(i, j, cell, formats[type(cell)])
                elif cell is not None and cell != "":
                    _write_string(sheet, i, j, str(cell))


def _is_sheet_number(cell: object) -> bool:
    if isinstance(cell, int | Decimal):
        return len(str(abs(int(cell)))) <= _SHEET_DIGITS
    return isinstance(cell, float) and math.isfinite(cell)


def _is_sheet_time(cell: object) -> bool:
    """A sheet has no time zones, and its calendar is sound only after 1900."""
    is_early = isinstance(cell, date) and cell.year <= 1900
    return type(cell) in _TIME_FORMATS and not is_early and not getattr(cell, "tzinfo", None)


def _write_string(sheet: Any, i: int, j: int, text: str) -> None:
    if len(text) > _CELL_CHARACTERS:
        raise _too_large(f"{_CELL_CHARACTERS:,} characters in a cell")
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for markup.
        sheet.write_rich_string(i, j, text[0], text[1], text[2:])
    else:
        sheet.write_string(i, j, text)


def _too_large(limit: str) -> LimitError:
    return LimitError(f"a sheet holds at most {limit}: write .csv or .parquet")


def _write_columns(file: BinaryIO, headers: Sequence[str], rows: Rows, kind: str) -> None:
    """Set pieces aside first, since a column's type may show only in a late one."""
    names, remaining = list(_distinct(headers)), iter(rows)
    with tempfile.TemporaryDirectory() as folder:
        pieces: list[pl.LazyFrame] = []
        while piece := list(islice(remaining, _PARQUET_CELLS // len(names) + 1)):
            columns = [pl.Series([*map(_plain, c)], strict=False) for c in zip(*piece, strict=True)]
            path, packed = Path(folder, str(len(pieces))), io.BytesIO()
            pl.DataFrame(dict(zip(names, columns, strict=True))).write_parquet(packed)
            path.write_bytes(packed.getbuffer())
            pieces.append(pl.scan_parquet(path, glob=False))
        pieces = pieces or [pl.LazyFrame(schema=dict.fromkeys(names, pl.String))]
        try:
            getattr(pl.concat(pieces, how="vertical_relaxed"), f"sink_{kind}")(file)
        except (OSError, pl.exceptions.ComputeError) as error:
            if (number := re.search(r"(?:os error|Errno) (\d+)", str(error))) is None:
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error


def _distinct(headers: Sequence[str]) -> Iterator[str]:
    """Number the later columns of one name, which Parquet does not allow."""
    counts: Counter[str] = Counter()
    for name in headers:
        counts[name] += 1
        copy = name
        while counts[name] > 1 and (copy := f"{name} ({counts[name]})") in headers:
            counts[name] += 1
        yield copy
