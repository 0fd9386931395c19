"""Read Parquet, a few row groups at a time."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

import numpy as np
import polars as pl

from headstart.errors import InputError
from headstart.tables.names import Header, quoted
from headstart.tables.readers.grid import Chunk, Grid, chunk_rows
from headstart.tables.readers.source import TableSource

_CHUNKS_A_READ = 5
# Without this, polars panics on a zone that is an offset, such as +05:30.
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_SECONDS = {"D": 86_400, "H": 3600, "MIN": 60, "T": 60, "S": 1}


def open_parquet(source: TableSource) -> Grid:
    """Open the file. Columns keep their types, with times in UTC and periods as their starts."""
    data: Path | io.BytesIO = source.path
    if source.unpack is not None:
        with source.open() as stream:
            data = io.BytesIO(stream.read())
    with _reading(source.label):
        stored = pl.scan_parquet(data, glob=False, hive_partitioning=False).collect_schema()
        # Spark's INT96 times, read as nanoseconds, would stop at the year 2262.
        schema = {
            name: pl.Datetime("us", kind.time_zone) if _is_in_nanoseconds(kind) else kind
            for name, kind in stored.items()
        }
        table = pl.scan_parquet(
            data,
            glob=False,
            hive_partitioning=False,
            schema=schema,
            cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"),
        )
        n_rows = table.select(pl.len()).collect().item()
        columns, faults = [], {}
        for at, (name, kind) in enumerate(schema.items()):
            column = _plain(pl.nth(at), kind)
            if column is None:
                column, problem = pl.nth(at).ext.storage(), "its kind of period cannot be read"
                faults[at] = f"{source.label}, column {quoted(name)}: {problem}; save it as dates"
            columns.append(column.alias(name))
        table = table.select(columns)
        kinds = table.collect_schema().dtypes()
    size = chunk_rows(len(schema))

    def read() -> Iterator[Chunk]:
        # A slice decodes its row groups from their start, so take several chunks at once.
        for start in range(0, n_rows, size * _CHUNKS_A_READ):
            with _reading(source.label):
                block = table.slice(start, size * _CHUNKS_A_READ).collect()
            for offset in range(0, block.height, size):
                part = block.slice(offset, size)
                rows = start + offset + 1 + np.arange(part.height)
                yield Chunk([column.alias("") for column in part.get_columns()], rows)

    zones = {
        at: z for at, kind in enumerate(schema.values()) if (z := getattr(kind, "time_zone", ""))
    }
    nested = {at for at, kind in enumerate(kinds) if kind.is_nested() or kind == pl.Binary}
    return Grid(source.label, Header(schema), read, nested=nested, faults=faults, zones=zones)


def _is_in_nanoseconds(kind: pl.DataType) -> TypeGuard[pl.Datetime]:
    return isinstance(kind, pl.Datetime) and kind.time_unit == "ns"


def _plain(column: pl.Expr, kind: pl.DataType) -> pl.Expr | None:
    """Return the column in a type that the rest of the reader knows, if there is one."""
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        return column.dt.convert_time_zone("UTC")
    if not isinstance(kind, pl.BaseExtension):
        return column
    if kind.ext_name() != "pandas.period":
        return column.ext.storage()
    return _period_starts(column.ext.storage(), json.loads(kind.ext_metadata() or "")["freq"])


def _period_starts(number: pl.Expr, frequency: str) -> pl.Expr | None:
    """pandas numbers periods from 1970. After a hyphen, `frequency` says when each one ends."""
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    if unit in ("Y", "A", "Q", "M"):
        months = number * {"M": 1, "Q": 3}.get(unit, 12) + _MONTHS.index(end or "DEC") - 11
        return pl.date(1970 + months // 12, 1 + months % 12, 1)
    if unit == "W":  # Week 0 of those that end on a Sunday starts ten days before 1970.
        return (7 * number + _WEEKDAYS.index(end or "SUN") - 10).cast(pl.Int32).cast(pl.Date)
    if unit.upper() in _SECONDS:
        return (number * _SECONDS[unit.upper()] * 10**6).cast(pl.Datetime("us"))
    return None


@contextmanager
def _reading(label: str) -> Iterator[None]:
    was_set = _ANY_ZONE in os.environ
    os.environ.setdefault(_ANY_ZONE, "1")
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{label} cannot be read as Parquet: {reason}") from error
    finally:
        if not was_set:
            os.environ.pop(_ANY_ZONE, None)
