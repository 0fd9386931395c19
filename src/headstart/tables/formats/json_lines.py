"""Read JSON Lines: one object a line, whose keys are the columns."""

import json
from collections.abc import Iterator
from typing import Any

from headstart.errors import InputError
from headstart.tables.formats.delimited import open_text
from headstart.tables.formats.grid import MAX_COLUMNS, Grid, Row, chunks_of
from headstart.tables.formats.source import TableSource
from headstart.tables.memory.names import Header
from headstart.tables.options import FileOptions


def open_json_lines(source: TableSource, options: FileOptions) -> Grid:
    """Open the file. A key that a line lacks is a missing value."""
    keys: dict[str, Any] = {}
    for _, record in _records(source, options):
        keys.update(record)
        if len(keys) > MAX_COLUMNS:
            break
    notes: dict[str, str] = {}

    def rows() -> Iterator[Row]:
        for number, record in _records(source, options):
            yield number, [_cell(record.get(key)) for key in keys]

    return Grid(
        source.label,
        Header(keys),
        lambda: chunks_of(rows(), len(keys), notes),
        row_word="line",
        notes=notes,
    )


def _records(source: TableSource, options: FileOptions) -> Iterator[tuple[int, dict[str, Any]]]:
    with open_text(source, options) as text:
        for number, line in enumerate(text, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (RecursionError, ValueError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{source.label}, line {number}: JSON Lines needs one whole object on each line"
                )
            yield number, record


def _cell(value: object) -> str | float:
    """Whole numbers become text, which keeps every digit of a long id."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # JSON allows half a character.
    return value if isinstance(value, float) else json.dumps(value)
