"""Open a table in whichever format it has."""

import io
from collections.abc import Collection, Sequence
from dataclasses import replace

from headstart.errors import InputError, Setting
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Grid, without_headings, without_totals
from headstart.tables.readers.matlab import open_matlab
from headstart.tables.readers.parquet import open_parquet
from headstart.tables.readers.source import TableSource
from headstart.tables.readers.statistical import PACKAGES, open_statistical
from headstart.tables.readers.text import open_delimited, open_json
from headstart.tables.readers.workbooks import open_workbook

CELL_NUMBER = "task"  # The default name for the column that numbers a MATLAB file's cells.


def open_grid(
    source: TableSource,
    options: FileOptions,
    required: Sequence[str],
    task: str | None = None,
    known_ids: Collection[str] = (),
) -> Grid:
    """Return the table in `source` that has the `required` columns."""
    options = _checked(options)
    match source.format:
        case "parquet" | "arrow":
            grid = open_parquet(source)
        case "matlab":
            grid = open_matlab(source, task or CELL_NUMBER, required)
        case package if package in PACKAGES:
            grid = open_statistical(source)
        case "workbook":
            grid = without_totals(open_workbook(source, options, required), known_ids)
        case "jsonl" | "json":
            grid = without_totals(open_json(source, options), known_ids)
        case _:
            grid = without_totals(open_delimited(source, options, required), known_ids)
    if lacking := grid.header.lacks(required):
        raise grid.header.no_such(lacking, grid.label)
    return without_headings(grid)


def _checked(options: FileOptions) -> FileOptions:
    try:
        io.TextIOWrapper(io.BytesIO(), options.encoding or "utf-8")
    except LookupError as error:
        raise InputError(
            Setting("encoding", options.encoding), " is not a known encoding"
        ) from error
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(Setting("separator"), f" takes one character or 'tab', not {separator!r}")
    return replace(options, separator=separator)
