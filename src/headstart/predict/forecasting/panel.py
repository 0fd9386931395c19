"""Each task's latest rows, in order of time."""

from dataclasses import astuple, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart.predict.forecasting.absence import Steps
from headstart.predict.forecasting.series import bisect
from headstart.predict.preprocessing.rows import Rows

_MOST_FILLED = 1_000_000  # rows that are made at once


@dataclass(frozen=True)
class Arrivals:
    """How many rows came in each way.

    Attributes
    ----------
    new
        Later than all of their task's rows.
    late
        Earlier than some, and learned in their place.
    repeated, corrected
        With a task and time from an earlier call, and the same values or other ones.
    refused
        Left out: earlier than the rows that are kept, or of a task that was forgotten.
    """

    new: int = 0
    late: int = 0
    repeated: int = 0
    corrected: int = 0
    refused: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class Corrections(NamedTuple):
    """The rows that go from a panel, ascending; those of them that are `replaced`; and by what.

    `targets` is infinite for a row that is taken out.
    """

    gone: Ints = np.zeros(0, np.int64)
    replaced: Ints = np.zeros(0, np.int64)
    targets: Floats = np.zeros(0)


class Merge(NamedTuple):
    """A panel with a call's rows in it.

    Attributes
    ----------
    is_new : (n_rows,)
    rewritten, changed
        The tasks whose past has changed, and those with any change, ascending.
    """

    panel: "Panel"
    is_new: Bools
    rewritten: Ints
    changed: Ints

    def new_rows(self, before: "Panel", rows: Rows) -> Rows:
        """Return what came after its task's series: some of the `rows`, or a ledger's new steps."""
        if not (before.steps and self.panel.steps and self.is_new.any()):
            return rows.take(self.is_new).demanded
        n_known = self.panel.steps.places(before.steps.stamps[-1:])[0] + 1
        return self.panel.latest_steps(len(self.panel.steps.stamps) - int(n_known))


@dataclass(frozen=True)
class Panel:
    """Rows sorted by task and time, whose fields are those of `Rows`.

    Attributes
    ----------
    trimmed : (n_trimmed,)
        The tasks, ascending, that have had rows dropped from the front.
    floors, n_dropped : (n_trimmed,)
        The last time that was dropped, and how many rows were.
    steps
        A ledger's. Its tasks' *series* then have a row at each, though few of those are held.
    retired
        The tasks, ascending, that have ended. A new row brings one back.
    """

    values: Floats
    task: Ints
    target: Floats
    weight: Floats
    exposure: Floats
    time: Floats
    trimmed: Ints
    floors: Floats
    n_dropped: Ints
    unmet: Floats | None = None
    steps: Steps | None = None
    retired: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        ids, numbers = np.zeros(0, np.int64), np.zeros(0)
        values, stamps = np.zeros((0, n_columns)), np.zeros((0, 2))
        return cls(values, ids, numbers, numbers, numbers, stamps, ids, numbers, ids)

    @property
    def rows(self) -> Rows:
        return Rows(**{name: getattr(self, name) for name in (*_ROW_FIELDS, "unmet")})

    @property
    def n_rows(self) -> int:
        """All that were learned, kept or not."""
        return len(self.task) + int(self.n_dropped.sum())

    @cached_property
    def n_tasks(self) -> int:
        return len(self.ids)

    def bounds(self, tasks: Ints) -> tuple[Ints, Ints]:
        """Return where each task's rows start and stop."""
        return self.task.searchsorted(tasks), self.task.searchsorted(tasks, side="right")

    @cached_property
    def ids(self) -> Ints:
        return self.task[np.flatnonzero(np.diff(self.task, prepend=-1))]

    @property
    def totals(self) -> Floats:
        """Targets like those of the series, without making a ledger's zeros."""
        return (
            np.maximum(self.target, 0) if self.steps and not self.steps.is_signed else self.target
        )

    @property
    def unknown(self) -> list[int]:
        """The columns that a ledger leaves unknown at too many steps to be used."""
        return self.steps.unknown.tolist() if self.steps else []

    def lengths(self, tasks: Ints) -> Ints:
        """Return the length of each task's series."""
        firsts, stops = self._extent(tasks)
        return stops - firsts

    def of_tasks(self, tasks: Ints) -> tuple[Ints, Rows]:
        """Return where each task's series starts among those of these tasks, and their rows."""
        firsts, stops = self.bounds(tasks)
        starts, rows = np.append(0, np.cumsum(stops - firsts)), self.rows
        if starts[-1] != len(self.task) or np.any(firsts != starts[:-1]):
            rows = rows.take(ranges(firsts, stops - firsts))
        if self.steps is None:
            return starts, rows.demanded
        runs = np.arange(len(tasks)).repeat(stops - firsts)
        return self.steps.filled(rows.demanded, runs, *self._extent(tasks))

    def rows_before(self, rows: Rows) -> Ints:
        """Return how much of its task's series comes before each row."""
        firsts, stops = self._extent(rows.task)
        if self.steps is None:
            return bisect(self.time[:, 0], firsts, stops, stamps_of(rows)[:, 0]) - firsts
        return np.clip(self.steps.places(stamps_of(rows)), firsts, stops) - firsts

    def last_times(self, tasks: Ints) -> Floats:
        """Return the stamp at which each task's series ends. An unknown task's means nothing."""
        if not len(self.task):
            return np.zeros((len(tasks), 2))
        return (self.steps.stamps if self.steps else self.time)[self._extent(tasks)[1] - 1]

    def latest_steps(self, n_steps: int) -> Rows:
        """Return a ledger's rows for its last steps, from evenly spaced tasks if they are many."""
        assert self.steps is not None
        rows = self.of_tasks(self.ids[:: 1 + self.lengths(self.ids).sum() // _MOST_FILLED])[1]
        return rows.take(self.steps.places(stamps_of(rows)) >= len(self.steps.stamps) - n_steps)

    def rows_seen(self, tasks: Ints) -> Ints:
        return np.asarray(self.lengths(tasks) + np.append(self.n_dropped, 0)[self._trim_of(tasks)])

    def moving(self) -> Bools:
        """Say which columns of the values, and then whether the exposure, change within a task."""
        firsts, table = np.flatnonzero(np.diff(self.task, prepend=-1)), with_exposure(self.rows)
        return np.asarray(
            np.any(np.fmax.reduceat(table, firsts) > np.fmin.reduceat(table, firsts), axis=0)
        )

    def is_past(self, rows: Rows) -> Bools:
        """Say which rows are no later than their task's last."""
        return np.asarray(self.rows_before(rows) < self.lengths(rows.task))

    def too_early(self, rows: Rows) -> Bools:
        """Say which rows are no later than a row of their task that has been dropped."""
        return np.asarray(
            stamps_of(rows)[:, 0] <= np.append(self.floors, -np.inf)[self._trim_of(rows.task)]
        )

    def span(self, rows: Rows) -> tuple[Ints, Ints]:
        """Return where the panel's rows with each row's task and time start and stop."""
        instants, (firsts, stops) = stamps_of(rows)[:, 0], self.bounds(rows.task)
        low = bisect(self.time[:, 0], firsts, stops, instants)
        return low, bisect(self.time[:, 0], low, stops, np.nextafter(instants, np.inf))

    def merged(self, rows: Rows, gone: Ints) -> Merge:
        """Add rows, each after any with its task and time, and take out those that are `gone`."""
        low, high = self.span(rows)
        is_new = low == self.bounds(rows.task)[1]
        order = np.lexsort((stamps_of(rows)[:, 0], rows.task))
        places = high[order] - gone.searchsorted(high[order])
        own = self.rows
        if own.unmet is not None or rows.unmet is not None:
            own, rows = (
                x._replace(unmet=np.full(x.size, np.nan)) if x.unmet is None else x
                for x in (own, rows)
            )
        merged: dict[str, Any] = {
            name: np.insert(
                np.delete(held, gone, axis=0) if len(gone) else held,
                places,
                getattr(rows, name)[order],
                axis=0,
            )
            for name, held in own._asdict().items()
            if held is not None
        }
        if len(self.retired):
            merged["retired"] = np.setdiff1d(self.retired, rows.task[is_new])
        panel, is_late = replace(self, **merged), ~is_new
        if self.steps and rows.size:
            panel = replace(panel, steps=self.steps.through(stamps_of(rows)))
            is_new = self.steps.places(stamps_of(rows)) == len(self.steps.stamps)
            is_late = ~is_new | (rows.target < 0) | np.isin(rows.task, self.retired)
        rewritten = np.union1d(rows.task[is_late], self.task[gone])
        grown = panel.ids if self.steps and is_new.any() else rows.task[is_new]
        return Merge(panel, is_new, rewritten, np.union1d(grown, rewritten))

    def latest(self, window: int) -> Self:
        """Return the panel with each task's last `window` rows, and any that tie with them."""
        if self.steps and len(self.steps.stamps) > window:
            steps = replace(self.steps, stamps=self.steps.stamps[-window:])
            return replace(self, steps=steps).latest(window)
        tasks = self.ids
        firsts, stops = self.bounds(tasks)
        cuts = bisect(
            self.time[:, 0], firsts, stops, self.time[np.maximum(firsts, stops - window), 0]
        )
        if not (cut := cuts > firsts).any():
            return self
        trimmed = np.union1d(self.trimmed, tasks[cut])
        floors = np.append(self.floors, 0.0)[self._trim_of(trimmed)]
        n_dropped = np.append(self.n_dropped, 0)[self._trim_of(trimmed)]
        at = trimmed.searchsorted(tasks[cut])
        floors[at] = self.time[cuts[cut] - 1, 0]
        n_dropped[at] += (cuts - firsts)[cut]
        kept = self._only(ranges(cuts, stops - cuts))
        return replace(kept, trimmed=trimmed, floors=floors, n_dropped=n_dropped)

    def without(self, tasks: Ints) -> Self:
        kept = ~np.isin(self.trimmed, tasks)
        return replace(
            self._only(np.flatnonzero(~np.isin(self.task, tasks))),
            trimmed=self.trimmed[kept],
            floors=self.floors[kept],
            n_dropped=self.n_dropped[kept],
            retired=np.setdiff1d(self.retired, tasks),
        )

    def _only(self, rows: Ints) -> Self:
        kept = self.rows.take(rows)
        return replace(self, unmet=kept.unmet, **{x: getattr(kept, x) for x in _ROW_FIELDS})

    def _extent(self, tasks: Ints) -> tuple[Ints, Ints]:
        """Return where each task's series starts and stops, among the rows or a ledger's steps."""
        firsts, stops = self.bounds(tasks)
        if self.steps is None or not len(self.task):
            return firsts, stops
        first, last = (
            self.steps.places(self.time[x]) for x in (firsts % len(self.task), stops - 1)
        )
        stop = np.where(np.isin(tasks, self.retired), last + 1, len(self.steps.stamps))
        return first * (stops > firsts), stop * (stops > firsts)

    def _trim_of(self, tasks: Ints) -> Ints:
        """Return each task's place in `trimmed`, or -1."""
        at = self.trimmed.searchsorted(tasks)
        return np.where(np.append(self.trimmed, -1)[at] == tasks, at, -1)


_ROW_FIELDS = [each.name for each in fields(Panel)][:6]


def stamps_of(rows: Rows) -> Floats:
    assert rows.time is not None
    return rows.time


def with_exposure(rows: Rows) -> Floats:
    return np.column_stack([rows.values, rows.exposure])
