"""Put a log's rows in order of time."""

from dataclasses import replace

import numpy as np
import polars as pl

from headstart._utils.arrays import Floats, Ints
from headstart.control.pid.logs import FEWEST_SAMPLES, LoopLog
from headstart.errors import InputError
from headstart.tables.time import TimeKind

_DAY, _HOUR = 86_400.0, 3600.0
_MOST_REPEATS = 0.05  # of a loop's rows, whose time is that of another row with other values


def looks_like_day_numbers(time: Floats) -> bool:
    """Say whether plain numbers could be dates from 1982 to 2064, at most 15 minutes apart."""
    distinct = np.unique(time[~np.isnan(time)])
    is_recent = len(distinct) > 1 and 30_000 < np.median(distinct) < 60_000
    return bool(is_recent and np.median(np.diff(distinct)) < 0.011)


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
    table = np.nan_to_num([*log.columns.values()], nan=np.inf)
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


def _with_rest(log: LoopLog) -> LoopLog:
    """Move the first row a step back if the second has its time, and shows the step of a test."""
    later = np.unique(log.time)
    steps = [np.diff(column[:2]) for column in (log.output, log.setpoint)]
    if len(later) < 2 or np.any(log.time[:2] != later[0]) or not np.nan_to_num(steps).any():
        return log
    return replace(log, time=np.append(later[0] - np.median(np.diff(later)), log.time[1:]))


def _sorted(log: LoopLog) -> LoopLog:
    """Sort the rows, and merge those of one time: historians give each tag a row of its own."""
    log = _with_rest(log)
    frame = pl.DataFrame(log.columns, nan_to_null=True)
    merged = frame.group_by("time").agg(pl.all().drop_nulls().last()).sort("time")
    n_readings = frame["measurement"].count()
    if n_readings - merged["measurement"].count() > _MOST_REPEATS * n_readings:
        raise InputError(
            "many rows share a time and differ in their values. Export the times with seconds or "
            "their fractions, and if the table has several loops, give --loop"
        )
    return LoopLog(**{c.name: c.fill_null(np.nan).to_numpy() for c in merged})
