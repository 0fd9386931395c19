"""Read a log's time stamps, and put its rows in order."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control.pid.logs import FEWEST_SAMPLES, LoopLog
from headstart.errors import InputError
from headstart.tables.dates import DATE_ORDERS, to_moment
from headstart.tables.names import quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Grid
from headstart.tables.time import TimeKind, read_times

_DAY, _HOUR = 86_400.0, 3600.0
_CLOCK = r"^(.*?\d)[T ]+(\d\d?):([0-5]\d):([0-5]\d(?:[.,]\d+)?)( ?[AaPp][Mm])?(.*)$"
_MOST_REPEATS = 0.05  # of a loop's rows, whose time is that of another row with other values


@dataclass(frozen=True)
class Clock:
    values: Floats
    kind: TimeKind
    unread: Bools


def read_clock(
    grid: Grid, position: int, stamps: pl.Series, rows: Ints, options: FileOptions
) -> Clock:
    """Return dates or durations in seconds. Cells that are neither are marked as unread."""
    name = f"{grid.label}, column {quoted(grid.header.names[position])},"
    seconds, unread = np.zeros(len(stamps)), np.zeros(len(stamps), bool)
    if stamps.dtype == pl.String:
        hours, seconds = _split_at_hours(stamps)
        unread = _strays(hours)
        stamps = hours.set(pl.Series(unread), None)

    # Each distinct cell is read once, where it first stands.
    firsts = stamps.arg_unique().to_numpy()
    which = stamps.rank("dense").fill_null(0).to_numpy()

    def read(order: str | None) -> Clock:
        found = read_times(
            stamps[firsts],
            name,
            order=order,
            decimal=options.decimal or "point",
            where=lambda at: f"{grid.row_word} {rows[firsts[at]]}",
        )
        values = np.empty(len(firsts) + 1)
        values[which[firsts]] = found.values
        return Clock(values[which] + seconds, found.kind, unread)

    try:
        return read(options.dates)
    except InputError as error:
        if "the day or the month" not in str(error):
            raise
        one, other = map(read, DATE_ORDERS)
        if np.nanmax(one.values - other.values) - np.nanmin(one.values - other.values) < 1:
            return one  # Only the times between rows matter.
        problem = str(error).partition(": write it as")[0]
        raise InputError(f"{problem}: give --dates day-first or month-first") from None


def looks_like_day_numbers(time: Floats) -> bool:
    """Say whether plain numbers could be dates from 1982 to 2064, at most 15 minutes apart."""
    distinct = np.unique(time[~np.isnan(time)])
    is_recent = len(distinct) > 1 and 30_000 < np.median(distinct) < 60_000
    return bool(is_recent and np.median(np.diff(distinct)) < 0.011)


def _split_at_hours(stamps: pl.Series) -> tuple[pl.Series, Floats]:
    """Return dates cut to the hour, and the seconds past it: far fewer are then left to parse."""
    parts = stamps.str.extract_groups(_CLOCK).struct.unnest()
    date, hour, minute, second, half, zone = parts.get_columns()
    cut = date + " " + hour + ":00:00" + half.fill_null("") + zone
    past = 60 * minute.cast(pl.Float64) + second.str.replace(",", ".").cast(pl.Float64)
    return cut.fill_null(stamps), past.fill_null(0.0).to_numpy()


def _strays(stamps: pl.Series) -> Bools:
    """Mark the cells that are no date in either order, in a column that mostly holds dates."""
    distinct = stamps.drop_nulls().unique().to_list()
    bad = [c for c in distinct if not any(to_moment(" ".join(c.split()), o) for o in DATE_ORDERS)]
    marked = stamps.is_in(bad).fill_null(False)
    if 2 * marked.sum() > len(stamps):
        marked = ~stamps.str.contains(r"\d").fill_null(True)
    return marked.to_numpy()


def in_runs(log: LoopLog, kind: TimeKind, *, may_restart: bool) -> list[LoopLog]:
    """Return a loop's rows at rising times: one run, or several if its clock started again."""
    if len(log.time) < FEWEST_SAMPLES:
        return []
    if np.mean(np.diff(log.time) < 0) > 0.9:
        log = log.rows(slice(None, None, -1))
    back = np.diff(log.time, prepend=log.time[0])
    if kind == "duration" and log.time.max() < _DAY and np.mean(back < 0) < 0.01:
        log = replace(log, time=log.time + _DAY * np.cumsum(back < -_DAY / 2))  # past midnight
        back = np.diff(log.time, prepend=log.time[0])
    table = np.nan_to_num([log.time, log.measurement, log.output, log.setpoint], nan=np.inf)
    is_new = (
        pl.DataFrame(table, orient="col")
        .select(pl.struct(pl.all()).is_first_distinct())
        .to_series()
    )
    log = log.rows(is_new.to_numpy())
    back = np.diff(log.time, prepend=log.time[0])
    cuts = np.flatnonzero(back < -FEWEST_SAMPLES * np.median(np.abs(back)))
    bounds = list(zip([0, *cuts], [*cuts, len(back)], strict=True))
    spans = sorted((log.time[a:b].min(), log.time[a:b].max()) for a, b in bounds)
    overlaps = np.any(np.diff(np.ravel(spans))[1::2] <= 0)
    if not overlaps or np.mean(back < 0) > 1 / FEWEST_SAMPLES or not _are_apart(log, cuts):
        return [_sorted(log)]
    if not may_restart and not (kind == "date" and _summer_time_ends(log.time, cuts)):
        raise InputError("the time starts again. If the table has several loops, give --loop")
    return [_sorted(log.rows(slice(a, b))) for a, b in bounds]


def _summer_time_ends(time: Floats, cuts: Ints) -> bool:
    """Say whether the only step back repeats one whole hour of the night, between 23 and 4."""
    hour, past = divmod(time[cuts[0]] + _HOUR, _HOUR)
    is_an_hour = 0.9 * _HOUR < time[cuts[0] - 1] - time[cuts[0]] <= _HOUR
    return bool(len(cuts) == 1 and is_an_hour and hour % 24 <= 4 and past < 0.1 * _HOUR)


def _are_apart(log: LoopLog, cuts: Ints) -> bool:
    """Say whether the parts are runs of their own, and not a few rows that came late."""
    order = np.argsort(log.time, kind="stable")
    part = np.searchsorted(cuts, order, side="right")
    return bool(np.count_nonzero(np.diff(part)) > 4 * len(cuts) + FEWEST_SAMPLES)


def _sorted(log: LoopLog) -> LoopLog:
    """Sort the rows, and merge those of one time: historians give each tag a row of its own."""
    names = ("time", "measurement", "output", "setpoint")
    frame = pl.DataFrame({name: getattr(log, name) for name in names}, nan_to_null=True)
    merged = frame.group_by("time").agg(pl.all().drop_nulls().last()).sort("time")
    n_readings = frame["measurement"].count()
    if n_readings - merged["measurement"].count() > _MOST_REPEATS * n_readings:
        raise InputError(
            "many rows share a time and differ in their values. Export the times with seconds or "
            "their fractions, and if the table has several loops, give --loop"
        )
    return LoopLog(*(merged[name].fill_null(np.nan).to_numpy() for name in names))
