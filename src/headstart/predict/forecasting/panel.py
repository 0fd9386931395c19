"""Each task's latest rows, and what becomes of a row whose task and time have been seen."""

from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart._utils.words import counted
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
        Earlier than the rows that are kept, so that nothing could tell which of these they were.
    """

    new: int = 0
    late: int = 0
    repeated: int = 0
    corrected: int = 0
    refused: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def notes(self, window: int) -> list[str]:
        """Return a sentence for each way that a user may not have meant."""
        endings = {
            "repeated": "had been learned already, and counted once",
            "corrected": "had the task and time of an earlier row, and replaced it",
            "refused": f"came before the task's last {window:,} rows, and could not be learned",
        }
        return [
            f"{counted(n, 'row')} {end}"
            for way, end in endings.items()
            if (n := getattr(self, way))
        ]


class Merge(NamedTuple):
    """A panel with a call's rows in it.

    Attributes
    ----------
    is_new : (n_rows,)
    rewritten
        The tasks whose past has changed, ascending.
    replaced, replacements
        The rows that were corrected: one old row for each new one.
    """

    panel: "Panel"
    arrivals: Arrivals
    is_new: Bools
    rewritten: Ints
    replaced: Rows
    replacements: Rows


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

    def merged(self, rows: Rows) -> Merge:
        """Add rows. Those with a task and time that are here take the place of all such rows."""
        instants, (firsts, stops) = stamps_of(rows)[:, 0], self.bounds(rows.task)
        low = bisect(self.time[:, 0], firsts, stops, instants)
        high = bisect(self.time[:, 0], low, stops, np.nextafter(instants, np.inf))
        refused, seen = self.too_early(rows), high > low
        groups, at = np.unique(low[seen], return_index=True)
        old = ranges(groups, (high - low)[seen][at])
        repeated = seen.copy()
        repeated[seen] = np.isin(_keys(rows.take(seen)), _keys(self.rows.take(old)))
        corrected, is_new = seen & ~repeated, (low == stops) & ~refused
        late = ~(seen | is_new | refused)
        replacing = seen & np.isin(low, low[corrected])

        added = np.flatnonzero((is_new | late | replacing) & (rows.weight * rows.exposure > 0))
        added = added[np.lexsort((instants[added], rows.task[added]))]
        groups, at = np.unique(low[replacing], return_index=True)
        gone = ranges(groups, (high - low)[replacing][at])
        places = low[added] - gone.searchsorted(low[added])
        merged = {
            name: np.insert(
                np.delete(getattr(self, name), gone, axis=0) if len(gone) else getattr(self, name),
                places,
                getattr(rows, name)[added],
                axis=0,
            )
            for name in _ROW_FIELDS
        }
        counts = (int(way.sum()) for way in (is_new, late, repeated, corrected, refused))
        return Merge(
            replace(self, **merged),
            Arrivals(*counts),
            is_new,
            np.unique(rows.task[late | corrected]),
            self.rows.take(low[corrected]),
            rows.take(corrected),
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


def _keys(rows: Rows) -> np.typing.NDArray[np.void]:
    """Return each row as bytes, which are equal where the rows are."""
    numbers = [
        rows.task,
        stamps_of(rows)[:, 0],
        rows.values,
        rows.target,
        rows.weight,
        rows.exposure,
    ]
    table = np.ascontiguousarray(np.nan_to_num(np.column_stack(numbers), nan=np.inf) + 0.0)
    return table.view(f"V{table.itemsize * table.shape[1]}").ravel()
