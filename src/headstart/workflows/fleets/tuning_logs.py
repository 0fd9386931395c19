"""Read a historian's export. A fault in one loop's rows is that loop's alone."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.words import counted
from headstart.control.pid.logs import FEWEST_SAMPLES, LoopLog
from headstart.errors import InputError
from headstart.tables.logs import Log, Signal, read_log
from headstart.tables.names import quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Grid
from headstart.workflows.fleets.tuning_times import (
    in_runs,
    looks_like_day_numbers,
)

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


def read_export(table: str | os.PathLike[str], columns: LogColumns, options: FileOptions) -> Export:
    signals = [*columns.measurement, *columns.output, *columns.setpoint]
    log = read_log(table, options, columns.time, signals, [*filter(None, [columns.loop])])
    _check_distinct(log.grid, columns)
    export = Export(log.time_kind != "number", list(log.grid.notes.values()))
    if log.time_kind == "number" and looks_like_day_numbers(log.time.values):
        export.notes.append(
            f"column {quoted(columns.time)} looks like a spreadsheet's day numbers. If so, ki, kd, "
            "Ti and Td are in days: format it as dates to have them in seconds"
        )
    for k, name, at in _loops(log, columns):
        export.names.append(name)
        wanted = [columns.measurement[k], columns.output[k], *columns.setpoint[k : k + 1]]
        loop = _LoopReader(log.grid, columns, at, log.rows)
        try:
            export.logs[name] = loop.runs(log, [log.signals[n] for n in wanted])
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


def _loops(log: Log, columns: LogColumns) -> list[tuple[int, str, Ints]]:
    """Return which of the signals each loop has, its name, and the positions of its rows."""
    if columns.loop is None:
        names = (log.grid.header.names[log.grid.find(name)] for name in columns.measurement)
        return [(k, name, np.arange(len(log.rows))) for k, name in enumerate(names)]
    return [(0, name, at) for name, at in log.rows_by_id(columns.loop).items()]


@dataclass
class _LoopReader:
    grid: Grid
    columns: LogColumns
    at: Ints
    rows: Ints
    remarks: list[str] = field(default_factory=list)

    def runs(self, table: Log, signals: list[Signal]) -> list[LoopLog]:
        time = self._checked(table.time, "time")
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
            runs = in_runs(log, table.time_kind, may_restart=self.columns.loop is not None)
        except InputError as error:
            raise InputError(f"column {quoted(self.columns.time)}: {error}") from None
        runs = [run for run in runs if np.sum(~np.isnan(run.measurement)) >= FEWEST_SAMPLES]
        if not runs:
            name = quoted(signals[0].name)
            raise InputError(f"column {name}: it has under {FEWEST_SAMPLES} readings in a run")
        return runs

    def _checked(self, signal: Signal, noun: str = "number") -> Floats:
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
