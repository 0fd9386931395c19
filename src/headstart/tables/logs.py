"""A log of signals, as a plant's historian exports it.

Its cells are typed as any table's are. But a historian writes "Bad" or "I/O Timeout" for a failed
reading, so a cell that does not fit is marked as unread, and its caller decides how many may be.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import AmbiguousDatesError, InputError, Setting
from headstart.tables import dtypes
from headstart.tables.columns import Column
from headstart.tables.dates import DATE_ORDERS
from headstart.tables.frames import read_frame
from headstart.tables.inference import ColumnReader, TaskReader, settle_styles
from headstart.tables.names import Header, quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.formats import open_grid
from headstart.tables.readers.grid import Chunk, Grid
from headstart.tables.readers.source import open_source
from headstart.tables.time import TimeKind, Times, read_times

MAX_CELLS = 50_000_000  # in the named columns, which are held in memory

_SWITCH = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0, "open": 1.0, "closed": 0.0}


@dataclass(frozen=True)
class Signal:
    """A column: its cells, their `values` or NaN, and which of them are filled but `unread`."""

    name: str
    text: pl.Series
    values: Floats
    unread: Bools

    def as_switch(self, at: Ints) -> "Signal":
        """Return the signal with on as 1 and off as 0, unless these rows have a number."""
        if not np.isnan(self.values[at]).all():
            return self
        states = _switched(self.text).fill_null(np.nan).to_numpy()
        return replace(self, values=states, unread=self.unread & np.isnan(states))


@dataclass(frozen=True)
class Log:
    """The rows that hold a reading.

    Attributes
    ----------
    rows
        Each row's number in the file.
    time
        In seconds, unless `time_kind` is "number".
    signals
        The numbers as they are written: 12% is 12.
    texts
        The other columns that were asked for, as the file has them.
    offsets
        As in `Times`.
    """

    grid: Grid
    options: FileOptions
    rows: Ints
    time: Signal
    time_kind: TimeKind
    signals: dict[str, Signal]
    texts: dict[str, pl.Series]
    offsets: Floats | None = None

    def since(self, time: object, setting: str) -> Floats:
        """Return how long after a time each row is. One with no zone is on the log's own clock."""
        decimal = self.options.decimal or "point"
        given = read_times([time], setting, order=self.options.dates, decimal=decimal, pairs="h:mm")
        if given.kind != self.time_kind or np.isnan(given.values[0]):
            example = quoted(self.time.text.drop_nulls()[0])
            problem = f" must be a time like those in the log, such as {example}"
            raise InputError(Setting(setting), problem, column=self.time.name, value=time)
        local = self.offsets if given.offsets is None and self.offsets is not None else 0.0
        return np.asarray(self.time.values + local - given.values[0])

    def rows_by_id(self, name: str) -> dict[str, Ints]:
        """Return the positions of each id's rows, for one of the `texts`. Every row needs an id."""
        reader = TaskReader(self.grid, self.grid.find(name), name, self.options)
        reader.observe(self.texts[name], self.rows)
        text = reader.read(self.texts[name]).cast(pl.String)
        ids = text.str.replace_all("\N{NO-BREAK SPACE}", " ").to_frame("id").with_row_index("at")
        groups = ids.group_by("id", maintain_order=True).agg("at")
        return {label: at.to_numpy().astype(np.int64) for label, at in zip(*groups, strict=True)}


def read_log(
    table: Any,
    options: FileOptions,
    time: str,
    signals: Sequence[str],
    texts: Sequence[str] = (),
) -> Log:
    """Read these columns of a file or a frame, less rows of units and remarks."""
    names = list(dict.fromkeys([*texts, time, *signals]))
    with _opened(table, options, names, next(iter(texts), None)) as grid:
        whole = grid.whole(names, MAX_CELLS)
    typed = [c.cast(pl.String) if c.dtype == pl.Boolean else c for c in whole.columns]
    whole = replace(whole, columns=typed)
    cells = dict(zip(names, whole.columns, strict=True))
    readers = {
        name: ColumnReader(grid, grid.find(name), name, options, "number", role="signal")
        for name in signals
    }
    timer = ColumnReader(grid, grid.find(time), time, options, role="clock")
    timer.present(cells[time].gather_every(len(whole.rows) // 500 + 1))
    if timer.kind == "number" and not timer.unit:
        readers[time] = replace(timer, role="signal")
    for name, reader in readers.items():
        reader.observe(cells[name], whole.rows)
    settle_styles(list(readers.values()), grid, None)
    numbers = pl.DataFrame({name: reader.read(cells[name]) for name, reader in readers.items()})
    kept = numbers[list(dict.fromkeys(signals))].select(pl.any_horizontal(pl.all().is_not_null()))
    is_reading = kept.to_series()
    if not is_reading.any():
        problem = f"{grid.label} has no numbers in the column {quoted(signals[0])}"
        raise InputError(problem, column=signals[0])
    for name in signals:
        if numbers[name].null_count() > len(is_reading) / 5:
            is_reading |= _switched(cells[name]).is_not_null()
    if texts:  # one whose readings have all failed is still to be reported
        stamps = dtypes.stripped(cells[time]).cast(pl.String)
        is_reading |= stamps.str.contains(r"^\W*\d").fill_null(False)
    whole, numbers = whole.where(is_reading), numbers.filter(is_reading)
    cells = dict(zip(names, whole.columns, strict=True))
    read = {name: _signal(reader, cells[name], numbers[name]) for name, reader in readers.items()}
    kind: TimeKind = "number"
    offsets = None
    if time not in read:
        times = _times(timer, cells[time], whole.rows)
        unread = np.zeros(len(whole.rows), bool) if times.unread is None else times.unread
        read[time], kind = Signal(time, cells[time], times.values, unread), times.kind
        offsets = times.offsets
    words = {name: cells[name] for name in texts}
    return Log(grid, options, whole.rows, read[time], kind, read, words, offsets)


@contextmanager
def _opened(table: Any, options: FileOptions, names: list[str], task: str | None) -> Iterator[Grid]:
    if isinstance(table, str | os.PathLike):
        with open_source(table) as source:
            yield open_grid(source, options, names, task)
        return
    frame = read_frame(table)
    header = Header(frame.names or [])
    if lacking := header.lacks(names):
        raise header.no_such(lacking, "the table")
    wanted = {at for name in names for at in header.positions(name)}
    columns = [
        _series(frame.columns[at] if at in wanted else np.empty(0))
        for at in range(len(header.names))
    ]
    yield Grid("the table", header, lambda: iter([Chunk(columns, np.arange(len(frame)))]))


def _series(column: Column) -> pl.Series:
    if column.dtype != object:
        return pl.Series(column, nan_to_null=True)
    return pl.Series([None if c is None or c != c else str(c) for c in column], dtype=pl.String)


def _switched(cells: pl.Series) -> pl.Series:
    words = cells.cast(pl.String).str.strip_chars().str.to_lowercase()
    return words.replace_strict(_SWITCH, default=None, return_dtype=pl.Float64)


def _signal(reader: ColumnReader, cells: pl.Series, numbers: pl.Series) -> Signal:
    unread = numbers.is_null() & reader.present(cells).is_not_null()
    return Signal(reader.name, cells, numbers.fill_null(np.nan).to_numpy(), unread.to_numpy())


def _times(reader: ColumnReader, cells: pl.Series, rows: Ints) -> Times:
    def read(order: str | None) -> Times:
        return read_times(
            reader.present(cells),
            reader.name,
            order=order,
            decimal=reader.options.decimal or "point",
            is_lenient=True,
            refuse=reader.grid.refusal(reader.position, rows),
        )

    try:
        return read(reader.options.dates)
    except AmbiguousDatesError as error:
        if error.readings != DATE_ORDERS:
            raise
        one, other = map(read, error.readings)
        shift = one.values - other.values
        if np.nanmax(shift) - np.nanmin(shift) >= 1:
            raise
        return one  # Only the times between rows matter.
