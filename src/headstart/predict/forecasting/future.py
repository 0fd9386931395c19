"""The rows that `forecast` is asked for: each task's next times, with their features.

Tasks that share a calendar all start after the fleet's last row, each on its own open times. Where
time counts from each task's own start, each goes on from its own last row.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart._utils.callers import warn
from headstart._utils.words import counted
from headstart.errors import InputError, LimitError, OmissionWarning, Setting
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.panel import Panel, stamps_of, with_exposure
from headstart.predict.forecasting.series import bisect
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.names import listed, quoted
from headstart.tables.time import read_times
from headstart.tables.time_column import YEAR, TimeColumn

_MOST_SLIPS = 2  # tasks, and rows of each
MOST_ROWS = 20_000_000
_FEWEST_FOR_A_CLOCK = 6  # rows of a task
_YEARS = 1700, 2200  # plain numbers within these are a calendar


class FutureTable(NamedTuple):
    """The user's rows, and which of the values' columns, and then the exposure, they have."""

    rows: Rows
    has: Bools


def slip_note(model: Forecaster, names: list[str], labels: list[str | None]) -> str:
    """Return a sentence on a column that a forecast needs only for an odd row or two, or ""."""
    panel = model.tasks.panel
    table, firsts = with_exposure(panel.rows), np.unique(panel.task, return_index=True)[1]
    for j in np.flatnonzero(model.future_columns()).tolist():
        varies = np.fmax.reduceat(table[:, j], firsts) > np.fmin.reduceat(table[:, j], firsts)
        if not 0 < varies.sum() <= _MOST_SLIPS:
            continue
        task = panel.task[firsts[varies.argmax()]]
        own = table[panel.task == task, j]
        values, counts = np.unique(own[~np.isnan(own)], return_counts=True)
        if counts.sum() - counts.max() <= min(_MOST_SLIPS, counts.max() - 1):
            odd, usual = values[counts.argmin()], values[counts.argmax()]
            source = model.encoder.sources[j] if j < len(model.encoder.sources) else None
            texts = [
                source.levels.labels[int(x)] if source and source.is_text else f"{x:g}"
                for x in (odd, usual)
            ]
            return (
                f". {quoted(names[j])} hardly changes: task {quoted(labels[task])} has "
                f"{quoted(texts[0])} in {counted(int(counts.min()), 'row')}, and otherwise "
                f"{quoted(texts[1])}. If that is a slip, correct it and learn the rows again"
            )
    return ""


class Future(NamedTuple):
    """Rows to forecast, sorted by task and time.

    Attributes
    ----------
    sources
        A row of the user's table with each one's task, or -1.
    before, beyond : (2,) or None
        Between these stamps no task lacks a step. None unless the tasks start together.
    """

    rows: Rows
    sources: Ints
    before: Floats | None
    beyond: Floats | None


def future_rows(
    model: Forecaster,
    column: TimeColumn,
    horizon: int,
    start: Any,
    given: FutureTable | None,
    names: list[str],
    labels: list[str | None],
) -> Future:
    """Return the `horizon` steps from `start`, or else the next ones.

    A column that has never changed within a task keeps its value. Any other must be `given`.
    `names` are those of the values' columns and of the exposure, and `labels` are the tasks'.
    """

    def named(columns: Bools) -> str:
        return listed([names[j] for j in np.flatnonzero(columns)])

    panel = model.tasks.panel
    tasks, firsts = np.unique(panel.task, return_index=True)
    lasting, needed = np.fmax.reduceat(with_exposure(panel.rows), firsts), model.future_columns()
    lasting[:, [*model.encoder.outside, *model.unread]] = np.nan
    if (lacking := needed & (True if given is None else ~given.has)).any():
        raise InputError(
            f"the forecast needs future values of {named(lacking)}: "
            "give X, with the task, the time and these columns for each step ahead"
            + slip_note(model, names, labels),
            column=names[int(lacking.argmax())],
        )
    active = np.setdiff1d(tasks, panel.retired)
    wanted = active if given is None else np.intersect1d(given.rows.task, tasks)
    if given is None and not len(wanted):
        raise InputError("the model has no task that is not retired, so nothing to forecast")
    if len(wanted) * horizon > MOST_ROWS:
        raise LimitError(
            f"{horizon:,} steps of {counted(len(wanted), 'task')} are past the limit of "
            f"{MOST_ROWS:,} rows"
        )
    clock, (before, after) = model.fleet.clock, _origin(model, column, wanted, start)
    on_grid = wanted if given is None or clock.is_regular else wanted[:0]
    grid, slack = np.zeros((len(on_grid), horizon + 1, 2)), 0.5
    for own, some in _clocks(panel, on_grid, clock):
        grid[some] = own.ahead(column, panel.last_times(on_grid[some]), horizon + 1, after)
        slack = min(slack, own.seconds / clock.seconds / 2)
    beyond = grid[grid[:, -1, 0].argmin(), -1] if len(grid) else None
    task, stamps = on_grid.repeat(horizon), grid[:, :-1].reshape(-1, 2)
    source = np.full(len(task), -1)
    if given is not None:
        asked = model.as_learned(given.rows)
        is_due = ~panel.is_past(asked)
        if after is not None:  # a new task may be asked for any time, unless a start is named
            is_due &= (stamps_of(asked)[:, 0] > after) | ((asked.task < 0) & (start is None))
        task, stamps, source, is_absent = _matched(
            clock, asked, is_due, task, stamps, horizon, slack
        )
        if needed.any() and is_absent.any():
            k = int(is_absent.argmax())
            raise InputError(
                f"the future table has no row for task {labels[task[k]]!r} at "
                f"{column.text(stamps[k])} ({counted(int(is_absent.sum()), 'such step')} in all), "
                f"and the forecast needs its {named(needed)}"
            )
        if n_left := len(np.setdiff1d(active, wanted)):
            warn(omission(n_left))
    table, is_known = np.full((len(task), lasting.shape[1]), np.nan), np.isin(task, tasks)
    table[is_known] = lasting[tasks.searchsorted(task[is_known])]
    if given is not None:
        table = np.where(given.has & ~is_absent[:, None], with_exposure(given.rows)[source], table)
    table[:, model.time_column] = column.as_feature(stamps)
    if np.isnan(table[:, -1]).any() and model.settings.has_exposure:
        raise InputError(f"the forecast of a new task needs its {names[-1]!r}")
    rows = Rows.of(np.ascontiguousarray(table[:, :-1]), task)
    rows = rows._replace(exposure=np.nan_to_num(table[:, -1], nan=1.0), time=stamps)
    if before is not None and len(np.setdiff1d(task, on_grid)):
        # Tasks whose times came from the table are complete to one step after their last.
        lasts = stamps[np.flatnonzero(np.diff(task, append=task[-1] + 1))]
        lasts = lasts[~np.isin(np.unique(task), on_grid)]
        ends = clock.ahead(column, lasts, 1)[:, 0]
        ends = ends if beyond is None else np.vstack([ends, beyond])
        beyond = ends[ends[:, 0].argmin()]
    return Future(rows, source, before, beyond)


def omission(n_tasks: int) -> OmissionWarning:
    text = f"the future table has no rows for {counted(n_tasks, 'task')}, "
    return OmissionWarning(text, "so there is no forecast for them", value=n_tasks)


def _origin(
    model: Forecaster, column: TimeColumn, tasks: Ints, start: Any
) -> tuple[Floats | None, float | None]:
    """Return the last stamp that is not forecast, and the instant after which forecasts begin."""
    panel, clock = model.tasks.panel, model.fleet.clock
    lasts, own = panel.last_times(panel.ids), panel.last_times(tasks)
    if start is not None:
        first = _stamp(column, start)
        if len(own) and first[0] <= own[:, 0].max():
            last = column.text(own[own[:, 0].argmax()])
            problem = f" is not after the last row, at {last}: for earlier times, use predict"
            raise InputError(Setting("start", str(start)), problem, value=start)
        return first - clock.seconds, first[0] - 1e-6 * clock.seconds
    if not len(lasts):
        return None, None
    latest = lasts[lasts[:, 0].argmax()]
    is_years = _YEARS[0] < panel.time[:, 0].min() and latest[0] < _YEARS[1]
    if column.kind == "date" or column.code or (column.kind == "number" and is_years):
        # Rows with no weight or exposure are not kept, but their times have passed.
        year = YEAR if column.kind == "date" else column.code.per_year if column.code else 1.0
        if column.span and 0 < (later := column.span[1] - latest[0]) <= year:
            latest = latest + later
        return latest, latest[0] + 1e-6 * clock.seconds
    return (own[0] if len(own) and np.ptp(own[:, 0]) < clock.seconds / 2 else None), None


def _stamp(column: TimeColumn, time: Any) -> Floats:
    """Read one time. If the model's have a zone and it has none, it is on their clock."""
    cells = np.array([time]) if isinstance(time, np.generic) else [time]
    if column.zone is None or read_times(cells, "start", order=column.order).offsets is not None:
        return np.asarray(column.read(cells)[0])
    local = replace(column, zone=None, likely_zone="").read(cells)
    offset = column.offsets[-1][1] if column.offsets else 0.0
    return np.asarray(column.settle(local - [offset, 0.0], keep_local=True)[0])


def _clocks(panel: Panel, tasks: Ints, fleet: Clock) -> Iterator[tuple[Clock, Ints]]:
    """Yield each clock with the places of its tasks. One with gaps may show a clock of its own."""
    (firsts, stops), steps = panel.bounds(tasks), fleet.steps(panel.time)[0]
    n_odd = np.append(0, np.cumsum(np.abs(np.diff(steps) - 1) > 1e-6))
    is_odd = (n_odd[stops - 1] > n_odd[firsts]) & (stops - firsts >= _FEWEST_FOR_A_CLOCK)
    alike: dict[bytes, list[int]] = {}
    for k in np.flatnonzero(is_odd & (panel.steps is None)).tolist():
        alike.setdefault(panel.time[firsts[k] : stops[k]].tobytes(), []).append(k)
    has_own = np.zeros(len(tasks), bool)
    for places in alike.values():
        stamps = panel.time[firsts[places[0]] : stops[places[0]]]
        own = Clock.fit(fleet.kind, np.zeros(len(stamps), np.int64), stamps)
        differs = not np.isclose(own.seconds, fleet.seconds, 0.01) or not fleet.is_regular
        differs |= (own.in_months, own.month_ends) != (fleet.in_months, fleet.month_ends)
        if own.timetable or (own.is_regular and differs):
            has_own[places] = True
            yield own, np.array(places)
    if not has_own.all():
        yield fleet, np.flatnonzero(~has_own)


def _matched(
    clock: Clock, given: Rows, is_due: Bools, task: Ints, stamps: Floats, horizon: int, slack: float
) -> tuple[Ints, Floats, Ints, Bools]:
    """Return the tasks, stamps and rows of `given` to forecast, and which steps it lacks.

    A step of the grid takes the rows within `slack` steps of it. A task that has no grid takes its
    first `horizon` times in `given` that are due.
    """
    order = np.lexsort((stamps_of(given)[:, 0], given.task))
    owners = given.task[order]
    steps, wanted = clock.steps(stamps_of(given)[order])[0], clock.steps(stamps)[0]
    firsts, stops = owners.searchsorted(task), owners.searchsorted(task, side="right")
    low, high = (bisect(steps, firsts, stops, wanted + side) for side in (-slack, slack))
    absent = low == high
    free = np.flatnonzero(~np.isin(owners, task) & is_due[order])
    is_first = np.diff(owners[free], prepend=owners[free[:1]] - 1) != 0
    count = np.cumsum(is_first | (np.diff(steps[free], prepend=steps[free[:1]]) != 0))
    rank = count - np.maximum.accumulate(np.where(is_first, count, 0))
    chosen = order[np.append(ranges(low, high - low), free[rank < horizon])]
    source = np.append(chosen, order[firsts[absent]])
    if not len(source):
        raise InputError(
            "the future table has no time after its tasks' last rows: use predict for earlier times"
        )
    stamps = np.vstack([stamps_of(given)[chosen], stamps[absent]])
    final = np.lexsort((stamps[:, 0], given.task[source]))
    return given.task[source[final]], stamps[final], source[final], final >= len(chosen)
