"""Read a historian's export. A fault in one loop's rows is that loop's alone."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.words import counted
from headstart.control.pid.logs import FEWEST_SAMPLES, LoopLog
from headstart.errors import InputError, LimitError
from headstart.tables import dtypes
from headstart.tables.inference import ColumnReader, TaskReader, settle_styles
from headstart.tables.names import quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.formats import open_grid
from headstart.tables.readers.grid import Grid
from headstart.tables.readers.source import open_source
from headstart.workflows.fleets.tuning_times import (
    Clock,
    in_runs,
    looks_like_day_numbers,
    read_clock,
)

MAX_CELLS = 50_000_000  # in the named columns, which are held in memory

_MOST_UNREAD = 0.2  # of a loop's cells in one column. Historians write "Bad" or "I/O Timeout"
_FAR = 5.0  # times the range of all other values: a code for a failed reading, such as -9999
_CODES = (-999.0, -9999.0, -99999.0, 9999.0, 99999.0, -32768.0)


@dataclass(frozen=True, kw_only=True)
class LogColumns:
    """A long table names `loop` and one of each signal. A wide one has a loop for each of them."""

    time: str
    measurement: Sequence[str]
    output: Sequence[str]
    setpoint: Sequence[str] = ()
    loop: str | None = None
    limits: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        n = len(self.measurement)
        if len(self.output) != n or len(self.setpoint) not in (0, n):
            raise InputError("give one --output for each --measurement, and one --setpoint or none")
        if self.loop is not None and n > 1:
            raise InputError("with --loop, give one --measurement and one --output")
        if self.limits is not None and not self.limits[0] < self.limits[1]:
            raise InputError("--limits takes the output's lowest value, and then its highest")


@dataclass
class Export:
    """Each loop has its runs or a fault. `remarks` are on one loop, and `notes` on the file."""

    in_seconds: bool
    notes: list[str]
    names: list[str] = field(default_factory=list)
    logs: dict[str, list[LoopLog]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Signal:
    name: str
    text: pl.Series
    values: Floats
    unread: Bools


def read_export(table: str | os.PathLike[str], columns: LogColumns, options: FileOptions) -> Export:
    signals = [*columns.measurement, *columns.output, *columns.setpoint]
    names = [*filter(None, [columns.loop]), columns.time, *signals]
    with open_source(table) as source:
        grid = open_grid(source, options, list(dict.fromkeys(names)), columns.loop)
        _check_distinct(grid, columns)
        raw, rows = _cells(grid, names)
    readers = {n: ColumnReader(grid, grid.find(n), n, options, kind="number") for n in signals}
    numbers = {name: _numbers(readers[name], raw[name]) for name in signals}
    # A row of units or a remark has no number in any signal.
    kept = pl.DataFrame(numbers).select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if not kept.any():
        raise InputError(f"{grid.label} has no numbers in the column {quoted(signals[0])}")
    if columns.loop is not None:
        kept |= dtypes.stripped(raw[columns.time]).cast(pl.String).str.contains(r"^\W*\d")
    kept = kept.fill_null(False)
    raw, rows = {name: column.filter(kept) for name, column in raw.items()}, rows[kept.to_numpy()]
    numbers = {name: column.filter(kept) for name, column in numbers.items()}
    timer = ColumnReader(grid, grid.find(columns.time), columns.time, options, kind="number")
    ticks = _numbers(timer, raw[columns.time], with_unit=False)
    if 2 * ticks.null_count() < len(ticks):
        readers[columns.time], numbers[columns.time] = timer, ticks
    for name, reader in readers.items():
        reader.observe(numbers[name], rows)
    settle_styles(list(readers.values()), grid, None)
    read = {name: _signal(reader, raw[name], numbers[name]) for name, reader in readers.items()}
    if columns.time in read:
        clock = Clock(read[columns.time].values, "number", read[columns.time].unread)
    else:
        clock = read_clock(grid, timer.position, timer.present(raw[columns.time]), rows, options)
    export = Export(clock.kind != "number", list(grid.notes.values()))
    if clock.kind == "number" and looks_like_day_numbers(clock.values):
        export.notes.append(
            f"column {quoted(columns.time)} looks like a spreadsheet's day numbers. If so, ki, kd, "
            "Ti and Td are in days: format it as dates to have them in seconds"
        )
    for k, name, at in _loops(grid, columns, raw, rows, options):
        export.names.append(name)
        wanted = [columns.measurement[k], columns.output[k], *columns.setpoint[k : k + 1]]
        loop = _LoopReader(grid, columns, at, rows)
        try:
            export.logs[name] = loop.runs(clock, raw[columns.time], [read[n] for n in wanted])
            export.remarks[name] = loop.remarks
        except InputError as error:
            export.faults[name] = str(error)
    return export


def _check_distinct(grid: Grid, columns: LogColumns) -> None:
    own = [*filter(None, [columns.loop]), columns.time, *columns.measurement]
    shared = [dict.fromkeys(map(grid.find, each)) for each in (columns.output, columns.setpoint)]
    positions = [*map(grid.find, own), *shared[0], *shared[1]]
    for position in positions:
        if positions.count(position) > 1:
            raise InputError(f"two flags name the column {quoted(grid.header.names[position])}")


def _cells(grid: Grid, names: Sequence[str]) -> tuple[dict[str, pl.Series], Ints]:
    positions = {name: grid.find(name) for name in names}
    pieces, rows, n_cells = [], [], 0
    for chunk in grid.read():
        pieces.append(pl.DataFrame({name: chunk.columns[at] for name, at in positions.items()}))
        rows.append(chunk.rows)
        if (n_cells := n_cells + len(chunk.rows) * len(positions)) > MAX_CELLS:
            raise LimitError(
                f"{grid.label} has more than {MAX_CELLS:,} cells in the named columns, which is "
                "the limit: export fewer loops or a shorter time"
            )
    if not n_cells:
        raise InputError(f"{grid.label} has no rows under its header")
    return pl.concat(pieces, how="vertical_relaxed").to_dict(), np.concatenate(rows)


def _numbers(reader: ColumnReader, raw: pl.Series, with_unit: bool = True) -> pl.Series:
    """Return the cells that are numbers in the column's commoner style, and null for the rest."""
    text = reader.present(raw)
    if text.dtype != pl.String:
        is_number = text.dtype.is_numeric()
        text = (
            text.cast(pl.Float64) if is_number else pl.Series([None] * len(text), dtype=pl.Float64)
        )
        return text.set(~text.is_finite().fill_null(True), None)
    sample = text.drop_nulls().gather_every(len(text) // 500 + 1)
    unit = dtypes.common_unit(sample) if with_unit and len(sample) else ""
    if unit and unit != dtypes.DURATION:  # Gains are for the numbers as written, percentages too.
        text, sample = (
            c.str.replace(unit, "", literal=True).str.strip_chars() for c in (text, sample)
        )
    styles = [reader.options.decimal] if reader.options.decimal else dtypes.DECIMAL_MARKS
    style = min(styles, key=lambda style: dtypes.to_numbers(sample, style).null_count())
    if not with_unit and 2 * dtypes.to_numbers(sample, style).null_count() > len(sample):
        return text.clear(len(text))
    unfit = dtypes.to_numbers(text, style).is_null()
    if len(styles) > 1 and unfit.sum() > text.null_count():
        others = (dtypes.to_numbers(text, other).is_null() for other in styles if other != style)
        unfit = min(unfit, *others, key=lambda nulls: nulls.sum())
    return text.set(unfit, None)


def _signal(reader: ColumnReader, raw: pl.Series, numbers: pl.Series) -> _Signal:
    unread = numbers.is_null() & reader.present(raw).is_not_null()
    values = reader.read(numbers).fill_null(np.nan).to_numpy()
    return _Signal(reader.name, raw, values, unread.to_numpy())


def _loops(
    grid: Grid, columns: LogColumns, raw: dict[str, pl.Series], rows: Ints, options: FileOptions
) -> list[tuple[int, str, Ints]]:
    """Return which of the signals each loop has, its name, and the positions of its rows."""
    if columns.loop is None:
        names = (grid.header.names[grid.find(name)] for name in columns.measurement)
        return [(k, name, np.arange(len(rows))) for k, name in enumerate(names)]
    reader = TaskReader(grid, grid.find(columns.loop), columns.loop, options)
    try:
        reader.observe(raw[columns.loop], rows)
    except InputError as error:
        raise InputError(str(error).replace("the task is", "the loop is")) from None
    ids = reader.read(raw[columns.loop]).cast(pl.String).to_frame("loop").with_row_index("at")
    groups = ids.group_by("loop", maintain_order=True).agg("at")
    return [(0, name, at.to_numpy().astype(np.int64)) for name, at in zip(*groups, strict=True)]


@dataclass
class _LoopReader:
    grid: Grid
    columns: LogColumns
    at: Ints
    rows: Ints
    remarks: list[str] = field(default_factory=list)

    def runs(self, clock: Clock, stamps: pl.Series, signals: list[_Signal]) -> list[LoopLog]:
        time = self._checked(_Signal(self.columns.time, stamps, clock.values, clock.unread), "time")
        y, u = (self._without_codes(signal.name, self._checked(signal)) for signal in signals[:2])
        r = np.full(len(time), np.nan)
        for signal in signals[2:]:
            with suppress(InputError):  # A loop that is always in manual may have no set point.
                r = self._without_codes(signal.name, self._checked(signal))
            if np.isnan(r).all():
                self.remarks.append(f"column {quoted(signal.name)} has no usable set point")
        u = u if self.columns.limits is None else u.clip(*self.columns.limits)
        log = LoopLog(time, y, u, r).rows(~np.isnan(time))
        try:
            runs = in_runs(log, clock.kind, may_restart=self.columns.loop is not None)
        except InputError as error:
            raise InputError(f"column {quoted(self.columns.time)}: {error}") from None
        runs = [run for run in runs if np.sum(~np.isnan(run.measurement)) >= FEWEST_SAMPLES]
        if not runs:
            name = quoted(signals[0].name)
            raise InputError(f"column {name}: it has under {FEWEST_SAMPLES} readings in a run")
        return runs

    def _checked(self, signal: _Signal, noun: str = "number") -> Floats:
        values, unread = signal.values[self.at], self.at[signal.unread[self.at]]
        column, n_read = f"column {quoted(signal.name)}", np.count_nonzero(~np.isnan(values))
        if len(unread):
            where = f"{self.grid.row_word} {self.rows[unread[0]]}"
            example = f"such as {quoted(signal.text[int(unread[0])])} in {where}"
            found = f"{counted(len(unread), 'cell')} with no {noun}, {example}"
            if len(unread) > _MOST_UNREAD * (len(unread) + n_read):
                raise InputError(f"{column}: it has {found}")
            self.remarks.append(f"{column}: left out {found}")
        if not n_read:
            raise InputError(f"{column}: it is empty")
        return values

    def _without_codes(self, name: str, values: Floats) -> Floats:
        levels = np.unique(values[~np.isnan(values)])
        for end in (0, -1):
            code, rest = levels[end], np.delete(levels, end)
            is_told = len(rest) > 20 or (code in _CODES and len(rest) > 0)
            if is_told and np.abs(rest - code).min() > _FAR * np.ptp(rest):
                count = counted(int(np.sum(values == code)), "cell")
                self.remarks.append(f"column {quoted(name)}: left out {count} of {code:g}")
                values, levels = np.where(values == code, np.nan, values), rest
        return values
