"""Write CSV in which no text can become a spreadsheet's formula or a terminal's command."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import BinaryIO

from headstart._utils.replacing import replacing

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"\s*[+-][.,]?\d[\d.,\s]*([eE][+-]?\d+)?%?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write_csv(
    path: str | os.PathLike[str] | None, headers: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write UTF-8 CSV to `path`, which changes only if all goes well, or to standard output.

    `rows` is consumed lazily. None and NaN become empty cells. Text that a spreadsheet would run
    as a formula gets a leading apostrophe.
    """
    if path is None:
        sys.stdout.flush()
        _write(sys.stdout.buffer, chain([headers], rows))
    else:
        with replacing(path) as file:
            _write(file, chain([headers], rows))


def _write(file: BinaryIO, rows: Iterable[Sequence[object]]) -> None:
    cells: Iterable[list[object]] = ([_inert(cell) for cell in row] for row in rows)
    if file.isatty():
        cells = ([_spelled_out(cell) for cell in row] for row in cells)
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    try:
        csv.writer(text).writerows(cells)
    finally:
        text.detach()


def _inert(cell: object) -> object:
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
    return None if cell != cell else cell


def _spelled_out(cell: object) -> object:
    return _CONTROL.sub(lambda c: ascii(c[0])[1:-1], cell) if isinstance(cell, str) else cell
