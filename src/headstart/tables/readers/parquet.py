"""Read Parquet and Arrow, a few row groups at a time."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeGuard

import polars as pl

from headstart.errors import InputError
from headstart.tables.names import quoted
from headstart.tables.readers.grid import Grid, grid_of
from headstart.tables.readers.source import TableSource

_AS_UUID = "^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-"
# Without this, polars panics on a zone that is an offset, such as +05:30.
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_SECONDS = {"D": 86_400, "H": 3600, "MIN": 60, "T": 60, "S": 1}


def open_parquet(source: TableSource) -> Grid:
    """Open a file or a folder. Columns keep their types, with times in UTC and periods as dates."""

    def collect(query: pl.LazyFrame) -> pl.DataFrame:
        with _reading(source):
            return query.collect()

    with _reading(source):
        table = _scan(source)
        schema, columns, faults = table.collect_schema(), [], {}
        for at, (name, kind) in enumerate(schema.items()):
            column = _plain(pl.nth(at), kind)
            if column is None:
                column, problem = pl.nth(at).ext.storage(), "its kind of period cannot be read"
                faults[at] = f"{source.label}, column {quoted(name)}: {problem}; save it as dates"
            columns.append(column.alias(name))
        table = table.select(columns)
        for name, kind in table.collect_schema().items():
            sizes = table.select(pl.col(name).bin.size().drop_nulls().head(1000).unique())
            if kind == pl.Binary and sizes.collect().to_series().to_list() == [16]:
                table = table.with_columns(pl.col(name).bin.encode("hex").str.replace(*_AS_UUID))
        zones = [getattr(kind, "time_zone", None) for kind in schema.values()]
        named = {at: zone for at, zone in enumerate(zones) if zone}
        return grid_of(source.label, table, collect, faults=faults, zones=named)


def _scan(source: TableSource) -> pl.LazyFrame:
    """Folders named like `store=17` give their files a column. It is text, so 007 stays 007."""
    files: Any = [source.path]
    if source.unpack is not None:
        with source.open() as stream:
            files = io.BytesIO(stream.read())
    elif source.path.is_dir():
        inside = (path.relative_to(source.path) for path in sorted(source.path.rglob("*")))
        shown = (path for path in inside if not any(x.startswith(("_", ".")) for x in path.parts))
        if not (files := [source.path / path for path in shown if (source.path / path).is_file()]):
            raise InputError(f"{source.label} is a folder with no files")
    if source.format == "arrow":
        return pl.scan_ipc(files, glob=False, hive_partitioning=False)
    stored = pl.scan_parquet(files, glob=False, hive_partitioning=False).collect_schema()
    folders = [] if source.unpack else [part.partition("=") for part in files[0].parent.parts]
    keys = [key for key, _, _ in takewhile(lambda parts: parts[1], reversed(folders))][::-1]
    # Spark's INT96 times, read as nanoseconds, would stop at the year 2262.
    schema = {
        name: pl.Datetime("us", kind.time_zone) if _is_in_nanoseconds(kind) else kind
        for name, kind in stored.items()
    }
    is_split = any(key not in schema for key in keys)
    every = {key: schema.get(key, pl.String()) for key, equals, _ in folders if equals}
    table = pl.scan_parquet(
        files,
        glob=False,
        hive_partitioning=is_split,
        hive_schema=every if is_split else None,
        schema=schema,
        cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"),
    )
    return table.drop([key for key in every if is_split and key not in (*keys, *schema)])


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
def _reading(source: TableSource) -> Iterator[None]:
    was_set = _ANY_ZONE in os.environ
    os.environ.setdefault(_ANY_ZONE, "1")
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        if source.unpack is None and source.path.is_dir():
            reason += f". For other files, give a pattern, such as '{Path(source.label, '*.csv')}'"
        problem = f"{source.label} cannot be read as {source.format.title()}: {reason}"
        raise InputError(problem) from error
    finally:
        if not was_set:
            os.environ.pop(_ANY_ZONE, None)
