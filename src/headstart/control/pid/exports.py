"""Read a historian's export. A fault in one loop's rows is that loop's alone."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.words import counted
from headstart.control.pid.logs import FEWEST_SAMPLES, LoopLog, held
from headstart.control.pid.runs import in_runs, looks_like_day_numbers
from headstart.errors import InputError, Setting
from headstart.tables.logs import Log, Signal, read_log
from headstart.tables.names import Header, quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Grid

_MOST_UNREAD = 0.2  # of a loop's cells in one column. Historians write "Bad" or "I/O Timeout"
_FAR = 5.0  # times the range of all other values: a code for a failed reading, such as -9999
_CODES = (-999.0, -9999.0, -99999.0, 9999.0, 99999.0, -32768.0)
_MANUAL = r"^(m|lo|trk)$|man|hand|track|local"
_AUTOMATIC = r"^[ac]$|aut|cas"
_MOST_MODES = 12
_ROLES = ("measurement", "output", "setpoint", "feedforward", "disturbance", "mode")

# For each of a loop's roles: the name that was given, its column, and the positions of its rows.
_Sources: TypeAlias = dict[str, tuple[str, str, Ints]]


@dataclass(frozen=True, kw_only=True)
class LogColumns:
    """Where a log's signals are. The fields are the arguments of `headstart.control.tune`.

    A long table names `loop` and one of each signal. A wide one has a loop for each measurement.
    With `tag` and `value`, the signals are named by their tags.
    """

    time: str
    measurement: Sequence[str]
    output: Sequence[str]
    setpoint: Sequence[str] = ()
    feedforward: Sequence[str] = ()
    disturbance: Sequence[str] = ()
    mode: Sequence[str] = ()
    loop: str | None = None
    tag: str | None = None
    value: str | None = None
    open_loop: bool = False
    since: object = None
    until: object = None
    limits: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        n, each = len(self.measurement), Setting("measurement")
        if not n or len(self.output) != n:
            raise InputError("give one ", Setting("output"), " for each ", each)
        for role in _ROLES[2:]:
            if len(getattr(self, role)) not in (0, 1, n):
                raise InputError("give one ", Setting(role), " for each ", each, ", or one for all")
        if len(self.setpoint) not in (0, n):
            raise InputError("give one ", Setting("setpoint"), " for each ", each, ", or none")
        if self.loop is not None and n > 1:
            raise InputError("with ", Setting("loop"), ", give one ", each)
        if (self.tag is None) != (self.value is None):
            raise InputError(Setting("tag"), " and ", Setting("value"), " go together")
        if self.limits is not None and not self.limits[0] < self.limits[1]:
            order = " takes the output's lowest value, and then its highest"
            raise InputError(Setting("limits"), order)

    def of_loop(self, k: int) -> dict[str, str]:
        """Return the names of one loop's signals, by role."""
        given = {role: getattr(self, role) for role in _ROLES}
        return {role: names[k % len(names)] for role, names in given.items() if names}


@dataclass
class Export:
    """Each loop has its runs or a fault. `remarks` are on one loop, and `notes` on the file."""

    in_seconds: bool
    output_span: float
    notes: list[str]
    names: list[str] = field(default_factory=list)
    logs: dict[str, list[LoopLog]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)


def read_export(table: Any, columns: LogColumns, options: FileOptions) -> Export:
    """Read a file or a frame. At least one loop must be readable."""
    signals = [name for role in _ROLES[:-1] for name in getattr(columns, role)]
    texts = [*filter(None, [columns.loop, columns.tag])]
    if columns.value is None:
        log = read_log(table, options, columns.time, signals, [*texts, *columns.mode])
        _check_distinct(log.grid, columns)
    else:
        log = read_log(table, options, columns.time, [columns.value], [*texts, columns.value])
    low, high = columns.limits or (0, 100)
    export = Export(log.time_kind != "number", high - low, list(log.grid.notes.values()))
    if log.time_kind == "number" and looks_like_day_numbers(log.time.values):
        export.notes.append(
            f"column {quoted(columns.time)} looks like a spreadsheet's day numbers. If so, ki, kd, "
            "Ti and Td are in days: format it as dates to have them in seconds"
        )
    window = _window(log, columns)
    for name, sources in _loops(log, columns):
        export.names.append(name)
        loop = _LoopReader(log, columns, sources)
        try:
            export.logs[name] = loop.runs(window)
            export.remarks[name] = loop.remarks
        except InputError as error:
            export.faults[name] = str(error)
    if not export.logs:
        name, fault = next(iter(export.faults.items()))
        others = len(export.faults) - 1
        rest = f" (and {others:,} more with faults: no loop can be tuned)" if others else ""
        raise InputError(f"loop {quoted(name)}, {fault}{rest}")
    return export


def _check_distinct(grid: Grid, columns: LogColumns) -> None:
    own = [*filter(None, [columns.loop]), columns.time, *columns.measurement]
    shared = (columns.output, columns.setpoint, columns.feedforward, columns.mode)
    positions = [*map(grid.find, own), *(at for each in shared for at in {*map(grid.find, each)})]
    for position in positions:
        if positions.count(position) > 1:
            name = grid.header.names[position]
            raise InputError(f"the column {quoted(name)} is named for two roles", column=name)


def _window(log: Log, columns: LogColumns) -> Bools:
    kept = np.ones(len(log.rows), bool)
    for name, side in ("since", 1), ("until", -1):
        if (time := getattr(columns, name)) is not None:
            kept &= side * log.since(time, name) >= 0
            if not kept.any():
                raise InputError(Setting(name, time), " leaves no row of the log", value=time)
    return kept


def _loops(log: Log, columns: LogColumns) -> Iterator[tuple[str, _Sources]]:
    """Yield each loop's name, and where its signals are."""
    header, tags = log.grid.header, {}
    if columns.tag is not None:
        tags = log.rows_by_id(columns.tag)
        header = Header(tags)

    def position(name: str) -> int:
        if columns.tag is not None and not header.positions(name):
            where = f"the column {quoted(columns.tag)} has no tag {quoted(name)}"
            raise InputError(where, column=columns.tag, value=name)
        return header.find(name, log.grid.label)

    def sources(k: int, at: Ints | None) -> _Sources:
        named = columns.of_loop(k).items()
        if columns.value is None:
            rows = np.arange(len(log.rows)) if at is None else at
            return {role: (name, name, rows) for role, name in named}
        found = ((role, name, [*tags.values()][position(name)]) for role, name in named)
        return {
            role: (name, columns.value, rows if at is None else np.intersect1d(at, rows))
            for role, name, rows in found
        }

    if columns.loop is not None:
        yield from ((name, sources(0, at)) for name, at in log.rows_by_id(columns.loop).items())
    else:
        for k, name in enumerate(columns.measurement):
            yield header.names[position(name)], sources(k, None)


@dataclass
class _LoopReader:
    log: Log
    columns: LogColumns
    sources: _Sources
    remarks: list[str] = field(default_factory=list)

    def runs(self, window: Bools) -> list[LoopLog]:
        at = self.sources["measurement"][2]
        if self.columns.tag is not None:  # An export may list one tag after another.
            at = np.unique(np.concatenate([rows for *_, rows in self.sources.values()]))
            at = at[np.argsort(self.log.time.values[at], kind="stable")]
        time = self._checked(self.log.time, f"column {quoted(self.columns.time)}", at, "time")
        read = {
            role: self._signal(role, at)
            for role in self.sources
            if role not in ("setpoint", "mode")
        }
        read["setpoint"] = np.full(len(at), np.nan)
        if "setpoint" in self.sources:
            with suppress(InputError):  # A loop that is always in manual may have no set point.
                read["setpoint"] = self._signal("setpoint", at)
            if np.isnan(read["setpoint"]).all():
                self.remarks.append(f"{self._label('setpoint')} has no usable set point")
        if self.columns.limits is not None:
            read["output"] = read["output"].clip(*self.columns.limits)
        if self.columns.open_loop:
            read["manual"] = np.ones(len(at))
        elif "mode" in self.sources:
            read["manual"] = self._manual(at, read["output"])
        if not window[at].all() and np.all(np.diff(time) >= 0):
            # What was logged last before the window still holds in it.
            first = int(window[at].argmax())
            for role in read.keys() - {"measurement"}:
                read[role] = np.where(np.arange(len(at)) == first, held(read[role]), read[role])
        log = LoopLog(time, **read).rows(~np.isnan(time) & window[at])
        try:
            runs = in_runs(log, self.log.time_kind, may_restart=self.columns.loop is not None)
        except InputError as error:
            raise InputError(f"column {quoted(self.columns.time)}: {error}") from None
        runs = [run for run in runs if np.sum(~np.isnan(run.measurement)) >= FEWEST_SAMPLES]
        if not runs:
            label = self._label("measurement")
            raise InputError(f"{label}: it has under {FEWEST_SAMPLES} readings in a run")
        return runs

    def _label(self, role: str) -> str:
        return f"{'column' if self.columns.tag is None else 'tag'} {quoted(self.sources[role][0])}"

    def _own(self, role: str, at: Ints) -> Bools:
        rows = self.sources[role][2]
        return np.ones(len(at), bool) if self.columns.tag is None else np.isin(at, rows)

    def _signal(self, role: str, at: Ints) -> Floats:
        """Return a signal at these rows, with NaN in those of other tags."""
        signal, is_own, values = (
            self.log.signals[self.sources[role][1]],
            self._own(role, at),
            np.full(len(at), np.nan),
        )
        if role != "measurement":
            signal = signal.as_switch(at[is_own])
        values[is_own] = self._checked(signal, self._label(role), at[is_own])
        return self._without_codes(self._label(role), values)

    def _manual(self, at: Ints, output: Floats) -> Floats:
        """Return 1 in manual and 0 in automatic. A mode that is a code is known by its output."""
        cells = self.log.texts[self.sources["mode"][1]].gather(at).cast(pl.String)
        words = cells.str.strip_chars().str.to_lowercase().fill_null("")
        words = words.zip_with(pl.Series(self._own("mode", at)), pl.Series([""]))
        modes, codes = np.unique(words.to_numpy().astype(str), return_inverse=True)
        if len(modes) > _MOST_MODES:
            raise InputError(f"{self._label('mode')}: it has too many values to be a mode")
        current = held(np.where(modes[codes] == "", np.nan, codes))
        is_still = np.diff(held(output), prepend=np.nan) == 0
        manual = np.full(len(at), np.nan)
        for code, mode in enumerate(modes.tolist()):
            rows = current == code
            if re.search(_MANUAL, mode) or re.search(_AUTOMATIC, mode):
                manual[rows] = bool(re.search(_MANUAL, mode))
            elif (logged := rows & ~np.isnan(output)).any():
                manual[rows] = is_held = is_still[logged].mean() > 0.8
                guess = "manual" if is_held else "automatic"
                self.remarks.append(f"its mode {quoted(mode)} was taken for {guess}")
        return manual

    def _checked(self, signal: Signal, label: str, at: Ints, noun: str = "number") -> Floats:
        values, unread = signal.values[at], at[signal.unread[at]]
        n_read = np.count_nonzero(~np.isnan(values))
        if len(unread):
            where = f"{self.log.grid.row_word} {self.log.rows[unread[0]]}"
            example = f"such as {quoted(signal.text[int(unread[0])])} in {where}"
            found = f"{counted(len(unread), 'cell')} with no {noun}, {example}"
            if len(unread) > _MOST_UNREAD * (len(unread) + n_read):
                raise InputError(f"{label}: it has {found}")
            self.remarks.append(f"{label}: left out {found}")
        if not n_read:
            raise InputError(f"{label}: it is empty")
        return values

    def _without_codes(self, label: str, values: Floats) -> Floats:
        levels = np.unique(values[~np.isnan(values)])
        for end in (0, -1):
            code, rest = levels[end], np.delete(levels, end)
            is_told = len(rest) > 20 or (code in _CODES and len(rest) > 0)
            if is_told and np.abs(rest - code).min() > _FAR * np.ptp(rest):
                count = counted(int(np.sum(values == code)), "cell")
                self.remarks.append(f"{label}: left out {count} of {code:g}")
                values, levels = np.where(values == code, np.nan, values), rest
        return values
