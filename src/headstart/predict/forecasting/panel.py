"""Each task's latest rows, in order of time."""

from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart.predict.forecasting.series import bisect
from headstart.predict.preprocessing.rows import Rows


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
    rewritten
        The tasks whose past has changed, ascending.
    """

    panel: "Panel"
    is_new: Bools
    rewritten: Ints


@dataclass(frozen=True)
class Panel:
    """Rows sorted by task and time, whose fields are those of `Rows`.

    Attributes
    ----------
    trimmed : (n_trimmed,)
        The tasks, ascending, that have had rows dropped from the front.
    floors, n_dropped : (n_trimmed,)
        The last time that was dropped, and how many rows were.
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

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        ids, numbers = np.zeros(0, np.int64), np.zeros(0)
        values, stamps = np.zeros((0, n_columns)), np.zeros((0, 2))
        return cls(values, ids, numbers, numbers, numbers, stamps, ids, numbers, ids)

    @property
    def rows(self) -> Rows:
        return Rows(*(getattr(self, name) for name in _ROW_FIELDS))

    @property
    def n_rows(self) -> int:
        """All that were learned, kept or not."""
        return len(self.task) + int(self.n_dropped.sum())

    @cached_property
    def n_tasks(self) -> int:
        return int(np.count_nonzero(np.diff(self.task, prepend=-1)))

    def bounds(self, tasks: Ints) -> tuple[Ints, Ints]:
        """Return where each task's rows start and stop."""
        return self.task.searchsorted(tasks), self.task.searchsorted(tasks, side="right")

    def of_tasks(self, tasks: Ints) -> tuple[Ints, Rows]:
        """Return where each task's rows start among the rows of these tasks, and those rows."""
        firsts, stops = self.bounds(tasks)
        starts = np.append(0, np.cumsum(stops - firsts))
        if starts[-1] == len(self.task) and np.all(firsts == starts[:-1]):
            return starts, self.rows
        return starts, self.rows.take(ranges(firsts, stops - firsts))

    def rows_seen(self, tasks: Ints) -> Ints:
        firsts, stops = self.bounds(tasks)
        return np.asarray(stops - firsts + np.append(self.n_dropped, 0)[self._trim_of(tasks)])

    def moving(self) -> Bools:
        """Say which columns of the values, and then whether the exposure, change within a task."""
        firsts, table = np.flatnonzero(np.diff(self.task, prepend=-1)), with_exposure(self.rows)
        return np.asarray(
            np.any(np.fmax.reduceat(table, firsts) > np.fmin.reduceat(table, firsts), axis=0)
        )

    def is_past(self, rows: Rows) -> Bools:
        """Say which rows are no later than their task's last."""
        firsts, stops = self.bounds(rows.task)
        last = np.where(stops > firsts, self.time[np.maximum(stops - 1, 0), 0], -np.inf)
        return np.asarray(stamps_of(rows)[:, 0] <= last)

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
        merged = {
            name: np.insert(
                np.delete(getattr(self, name), gone, axis=0) if len(gone) else getattr(self, name),
                places,
                getattr(rows, name)[order],
                axis=0,
            )
            for name in _ROW_FIELDS
        }
        return Merge(
            replace(self, **merged), is_new, np.union1d(rows.task[~is_new], self.task[gone])
        )

    def latest(self, window: int) -> Self:
        """Return the panel with each task's last `window` rows, and any that tie with them."""
        tasks = np.unique(self.task)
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
        )

    def _only(self, rows: Ints) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ROW_FIELDS})

    def _trim_of(self, tasks: Ints) -> Ints:
        """Return each task's place in `trimmed`, or -1."""
        at = self.trimmed.searchsorted(tasks)
        return np.where(np.append(self.trimmed, -1)[at] == tasks, at, -1)


_ROW_FIELDS = [field.name for field in fields(Panel)][:6]


def stamps_of(rows: Rows) -> Floats:
    assert rows.time is not None
    return rows.time


def with_exposure(rows: Rows) -> Floats:
    return np.column_stack([rows.values, rows.exposure])
