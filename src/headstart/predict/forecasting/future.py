"""The rows that `forecast` is asked for: each task's next times, with their features."""

import warnings
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart._utils.callers import callers_level
from headstart._utils.words import counted
from headstart.errors import InputError, LimitError
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.panel import stamps_of, with_exposure
from headstart.predict.forecasting.series import bisect
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.names import listed, quoted
from headstart.tables.time_column import TimeColumn

_MOST_SLIPS = 2  # tasks, and rows of each
MOST_ROWS = 20_000_000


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


def future_rows(
    model: Forecaster,
    column: TimeColumn,
    horizon: int,
    given: FutureTable | None,
    names: list[str],
    labels: list[str | None],
) -> tuple[Rows, Ints]:
    """Return the rows, sorted by task and time, and a row of `given` with each one's task, or -1.

    A column that has never changed within a task keeps its value. Any other must be `given`.
    `names` are those of the values' columns and of the exposure, and `labels` are the tasks'.
    """

    def named(columns: Bools) -> str:
        return listed([names[j] for j in np.flatnonzero(columns)])

    panel = model.tasks.panel
    tasks, firsts = np.unique(panel.task, return_index=True)
    lasting, needed = np.fmax.reduceat(with_exposure(panel.rows), firsts), model.future_columns()
    lasting[:, model.encoder.outside] = np.nan
    if (lacking := needed & (True if given is None else ~given.has)).any():
        raise InputError(
            f"the forecast needs future values of {named(lacking)}: "
            "give X, with the task, the time and these columns for each step ahead"
            + slip_note(model, names, labels),
            column=names[int(lacking.argmax())],
        )
    wanted = tasks if given is None else np.intersect1d(given.rows.task, tasks)
    if len(wanted) * horizon > MOST_ROWS:
        raise LimitError(
            f"{horizon:,} steps of {counted(len(wanted), 'task')} are past the limit of "
            f"{MOST_ROWS:,} rows"
        )
    on_grid = wanted if given is None or model.fleet.clock.is_regular else wanted[:0]
    task, stamps = on_grid.repeat(horizon), _next_stamps(model, column, on_grid, horizon)
    source = np.full(len(task), -1)
    if given is not None:
        task, stamps, source, is_absent = _matched(model, given.rows, task, stamps, horizon)
        if needed.any() and is_absent.any():
            k = int(is_absent.argmax())
            raise InputError(
                f"the future table has no row for task {labels[task[k]]!r} at "
                f"{column.text(stamps[k])} ({counted(int(is_absent.sum()), 'such step')} in all), "
                f"and the forecast needs its {named(needed)}"
            )
        if n_left := len(tasks) - len(wanted):
            warnings.warn(
                f"the future table has no rows for {counted(n_left, 'task')}, "
                "so there is no forecast for them",
                stacklevel=callers_level(),
            )
    table = np.where(
        np.isin(task, tasks)[:, None],
        lasting[np.minimum(tasks.searchsorted(task), len(tasks) - 1)],
        np.nan,
    )
    if given is not None:
        table = np.where(given.has & ~is_absent[:, None], with_exposure(given.rows)[source], table)
    table[:, model.time_column] = column.as_feature(stamps)
    if np.isnan(table[:, -1]).any() and model.settings.has_exposure:
        raise InputError(f"the forecast of a new task needs its {names[-1]!r}")
    rows = Rows.of(np.ascontiguousarray(table[:, :-1]), task)
    return rows._replace(exposure=np.nan_to_num(table[:, -1], nan=1.0), time=stamps), source


def _next_stamps(model: Forecaster, column: TimeColumn, tasks: Ints, horizon: int) -> Floats:
    if not len(tasks):
        return np.zeros((0, 2))
    last = model.tasks.panel.time[model.tasks.panel.bounds(tasks)[1] - 1]
    return model.fleet.clock.ahead(column, last, horizon).reshape(-1, 2)


def _matched(
    model: Forecaster, given: Rows, task: Ints, stamps: Floats, horizon: int
) -> tuple[Ints, Floats, Ints, Bools]:
    """Return the tasks, stamps and rows of `given` to forecast, and which steps it lacks.

    A step of the grid takes the rows within half a step of it. A task that has no grid takes its
    first `horizon` times in `given`.
    """
    order = np.lexsort((stamps_of(given)[:, 0], given.task))
    clock, owners = model.fleet.clock, given.task[order]
    steps, wanted = clock.steps(stamps_of(given)[order])[0], clock.steps(stamps)[0]
    firsts, stops = owners.searchsorted(task), owners.searchsorted(task, side="right")
    low, high = (bisect(steps, firsts, stops, wanted + side) for side in (-0.5, 0.5))
    absent = low == high
    free = np.flatnonzero(~np.isin(owners, task) & ~model.tasks.panel.is_past(given)[order])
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
