"""Read a file's time column, and notice one that the user has not named."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart.tables.memory.names import quoted
from headstart.tables.parsing.cells import DURATION
from headstart.tables.parsing.profiling import ColumnReader
from headstart.tables.times import Times, read_times

_TIME_WORD = re.compile(
    r"(?<![a-z])(date|time|timestamp|period|wave|visit|(year|quarter|month|week|day)s?)(?![a-z])"
)
_PAIRS = "h:mm"  # how 08:30 is read; as minutes, times would be spaced alike
_FEWEST_TIMES = 3  # of a typical task: fewer make no series
_MOSTLY = 0.9  # of rows, so that a few repeated or misplaced ones do not hide a series


@dataclass(eq=False)
class TimeReader(ColumnReader):
    """A column of times. `read` gives numbers that sort them, and `values` what a model takes."""

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        super().observe(raw, rows)
        if self.kind == "category":  # such as "week 3"
            word = self.grid.row_word
            name = f"{self.grid.label}, column {quoted(self.name)},"
            read_times(
                self.present(raw), name, pairs=_PAIRS, where=lambda row: f"{word} {rows[row]}"
            )

    def read(self, raw: pl.Series) -> pl.Series:
        if self.kind == "category":
            return pl.Series(self._times(raw).values)
        return super().read(raw)

    def values(self, raw: pl.Series) -> NDArray[Any]:
        """Return the times in a form that has one reading, whatever the file's style."""
        if self.kind == "number":
            numbers = super().read(raw).to_numpy()
            return _typed(numbers * 86_400, "m8[us]") if self.unit == DURATION else numbers
        times = self._times(raw)
        if times.kind == "number":
            return times.values
        if times.offsets is None:
            return _typed(times.values, "M8[us]" if times.kind == "date" else "m8[us]")
        pairs, codes = np.unique([times.values, times.offsets], axis=1, return_inverse=True)
        zoned = [datetime.fromtimestamp(t, timezone(timedelta(seconds=s))) for t, s in pairs.T]
        return np.array([moment.isoformat() for moment in zoned], object)[codes.ravel()]

    def _times(self, raw: pl.Series) -> Times:
        order = self.styles[0] if self.kind == "date" and self.styles else None
        return read_times(self.present(raw), quoted(self.name), order=order, pairs=_PAIRS)


def _typed(seconds: Floats, dtype: str) -> NDArray[Any]:
    return np.round(seconds * 1e6).astype(np.int64).astype(dtype)


def looks_like_time(reader: ColumnReader, raw: pl.Series, tasks: Ints) -> bool:
    """Say whether a feature gives each task a series: several times, with one row at each."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", reader.name).lower()
    if reader.kind != "date" and not (reader.kind == "number" and _TIME_WORD.search(spaced)):
        return False
    rows = pl.DataFrame({"task": tasks, "time": reader.read(raw)}).drop_nulls()
    n_pairs = rows.n_unique()
    if n_pairs < max(_MOSTLY * len(raw), _FEWEST_TIMES * rows["task"].n_unique()):
        return False
    # A measurement, such as a lap time, neither rises within a task nor recurs between tasks.
    steps = rows.select(pl.col("time").diff().over("task")).to_series().drop_nulls()
    rises = (steps > 0).sum() >= _MOSTLY * len(steps)
    return reader.kind == "date" or rises or _FEWEST_TIMES * rows["time"].n_unique() <= n_pairs


def time_note(name: str) -> str:
    return (
        f"{quoted(name)} looks like a time, and was read as an ordinary feature: to forecast "
        "later times, name it with --time"
    )
