"""The lines of a forecast: their ids and times, and the rows that each adds up."""

from typing import Any, NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.callers import warn
from headstart._utils.settings import choice, several
from headstart.errors import InputError, Setting
from headstart.predict.forecasting.calendar import MONDAY
from headstart.predict.forecasting.future import Future, future_rows
from headstart.predict.forecasting.panel import stamps_of
from headstart.predict.model import Table
from headstart.predict.monitoring.shifts import future_notes
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.encoder import level_codes
from headstart.predict.preprocessing.labels import natural_order
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.binding import Named
from headstart.tables.columns import Column, as_labels
from headstart.tables.frames import Frame
from headstart.tables.names import listed
from headstart.tables.time_column import DAY, WEEK, YEAR

PERIODS = {"day": DAY, "week": WEEK, "month": YEAR / 12, "quarter": YEAR / 4, "year": YEAR}
_TAKEN = ("time", "prediction", "low", "high")


class ForecastRows(NamedTuple):
    """The ids and the time of each line, and each row's line, or None where those are the same.

    For totals, `bounds` are the instants between which no task lacks a step.
    """

    table: Table
    rows: Rows
    cells: Ints | None
    bounds: tuple[float, float] = (-np.inf, np.inf)


def forecast_rows(
    pipeline: Pipeline,
    horizon: int,
    frame: Frame | None,
    start: Any,
    by: Named,
    every: str | None,
    *,
    beyond: float = np.inf,
) -> ForecastRows:
    """Return what `forecast` is asked for, with its arguments. Totals end before `beyond`."""
    (model, time), labels = pipeline.forecaster, pipeline.tasks.labels[: pipeline.tasks.size]
    given, owners = (None, None) if frame is None else pipeline.future(frame)
    for note in future_notes(model, given.rows) if given and frame and not frame.is_checked else ():
        warn(note)
    future = future_rows(model, time, horizon, start, given, pipeline.column_names, labels)
    rows, key = future.rows, pipeline.schema.task
    tasks = np.array(labels, object)[rows.task] if owners is None else owners[future.sources]
    ids = key.columns(tasks) if key and len(key.names) > 1 else {"task": tasks}
    if by is None and every is None:
        return ForecastRows(_titled(ids) | {"time": time.write(stamps_of(rows))}, rows, None)

    if future.before is None or future.beyond is None:
        raise InputError(
            "the tasks end at different times, so their totals need a ", Setting("start")
        )
    ends = np.array([future.before, future.beyond - max(future.beyond[0] - beyond, 0)])
    periods, is_whole = _periods(pipeline, stamps_of(rows), ends, every)
    bounds = float(ends[0, 0]), float(ends[1, 0])
    groups = np.unique(rows.task, return_inverse=True)[1]
    if by is not None:
        names, groups = dict.fromkeys(map(str, several(by))), 0 * groups
        ids = dict(_column(pipeline, name, ids, frame, future) for name in names)
        for codes, named in map(as_labels, ids.values()):
            ranks = np.argsort(sorted(range(len(named)), key=lambda k: natural_order(named[k])))
            groups = np.unique(groups * len(named) + ranks[codes], return_inverse=True)[1]
    order = np.flatnonzero(is_whole)[np.argsort(groups[is_whole], kind="stable")]
    times, at = np.unique(periods[order, 0], return_inverse=True)
    _, firsts, cells = np.unique(groups[order] * len(times) + at, True, True)
    table = _titled({name: column[order[firsts]] for name, column in ids.items()})
    table["time"] = time.write(periods[order[firsts]])
    if len(firsts) == len(order):
        return ForecastRows(table, rows.take(order[firsts]), None, bounds)
    return ForecastRows(table, rows.take(order), cells, bounds)


def period_starts(local: Floats, every: str) -> Floats:
    """Return the local time at which each one's day, ISO week, month, quarter or year starts."""
    if every in ("day", "week"):
        return np.asarray(local - (local - MONDAY) % PERIODS[every])
    months = (local // DAY).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)
    months -= months % round(12 * PERIODS[every] / YEAR)
    return months.astype("M8[M]").astype("M8[s]").astype(float)


def _periods(
    pipeline: Pipeline, stamps: Floats, ends: Floats, every: str | None
) -> tuple[Floats, Column]:
    """Return the stamp of each row's period, and whether every task has all of that period."""
    model, time = pipeline.forecaster
    if every is None or choice(every, "every", (*PERIODS, "horizon")) == "horizon":
        first = np.broadcast_to(stamps[stamps[:, 0].argmin()], stamps.shape)
        return first if every else stamps, stamps[:, 0] < ends[1, 0]
    clock = model.fleet.clock
    if clock.kind != "date" or clock.seconds > 1.01 * PERIODS[every]:
        problem = f" needs dates that are at most a {every} apart, and a step here is {clock}"
        raise InputError(Setting("every", every), problem)
    local, at = np.unique(period_starts(stamps[:, 1], every), return_inverse=True)
    first, last = period_starts(ends[:, 1], every)
    if not (is_whole := (first < local) & (local < last)).any():
        problem = f"the forecast holds no whole {every}: lengthen the horizon, or move its "
        raise InputError(problem, Setting("start"))
    starts = np.column_stack([local - (stamps[0, 1] - stamps[0, 0]), local])
    return time.settle(starts, keep_local=True)[at], is_whole[at]


def _column(
    pipeline: Pipeline, name: str, ids: Table, frame: Frame | None, future: Future
) -> tuple[str, Column]:
    """Return the title of an id column or a category, and its value in each row."""
    schema, sources = pipeline.schema, pipeline.model.encoder.sources
    if "task" in ids and name in ("task", *schema.task_names):
        return "task", ids["task"]
    if name in ids:
        return name, ids[name]
    texts = [x.name for x in sources if x.is_text and x.name not in pipeline.optional]
    if name not in texts:
        known = listed([*dict.fromkeys([*schema.task_names, *texts])], 12)
        problem = f" takes id columns and categories, and {name!r} is none: the model has {known}"
        raise InputError(Setting("by"), problem, column=name)
    if frame and frame.names and name in frame.names:
        return name, frame.columns[frame.names.index(name)][future.sources]
    j = schema.feature_names.index(name)
    levels = np.array([*sources[j].levels.labels[: sources[j].levels.size], None], object)
    return name, levels[level_codes(future.rows.values[:, j])]


def _titled(ids: Table) -> Table:
    return {f"{name} (column)" if name in _TAKEN else name: x for name, x in ids.items()}
