"""The raw rows that a model keeps, to refit trees and curves and to try its experts on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import GrowingArray, group_rows
from headstart._utils.compiled import compiled
from headstart.predict.preprocessing.rows import Rows

MOST_ROWS = 2**17  # trees gain little from more
MOST_VALUES = 2**22  # 32 MB
LEAST_ROWS_A_TASK = 32  # enough to place a task's curve
CEILING, LEAST_CEILING = 200_000, 1000  # rows, by default and at least
_NEAR_CEILING, _AFTER_CEILING = 0.9, 2 / 3  # shares of it, so that thinning stays rare
_GOLDEN = 0.6180339887498949  # its multiples spread evenly over [0, 1)
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)

# The columns that follow a row's values.
_TARGET, _WEIGHT, _EXPOSURE, _TASK, _KEY = range(-5, 0)


@dataclass(frozen=True)
class RowSample:
    """A uniform sample of each task's rows: all of them until the budget is spent.

    Where even a few rows of each task would pass the ceiling, whole tasks leave for good.

    Attributes
    ----------
    store
        Each row's values, target, weight, exposure, task and random key. Thinning keeps the
        smallest keys.
    thin_at : int
        The size at which the sample is next thinned.
    share : float
        Of the tasks that it holds.
    """

    store: GrowingArray
    thin_at: int
    ceiling: int = CEILING
    share: float = 1.0

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        width = n_columns - _TARGET
        return cls(GrowingArray(np.zeros((0, width))), _budget(width, CEILING))

    @property
    def size(self) -> int:
        return len(self.store.rows)

    @property
    def rows(self) -> Rows:
        return _as_rows(self.store.rows)

    def holds(self, tasks: Ints) -> Bools:
        """Say which tasks have their rows sampled."""
        return _lots(tasks) < self.share

    def with_ceiling(self, ceiling: int) -> Self:
        """Return the sample with another ceiling. A higher one brings no row back."""
        return replace(self, ceiling=ceiling, thin_at=_budget(self.store.rows.shape[1], ceiling))

    def capped(self) -> Self:
        """Return the sample under its ceiling, which `extended` may have passed."""
        if self.size <= self.ceiling:
            return self
        sample = self._thinned()
        if sample.size <= _NEAR_CEILING * self.ceiling:
            return sample
        lots = _lots(sample.store.rows[:, _TASK])
        share = float(np.sort(lots)[int(_AFTER_CEILING * self.ceiling)])
        store = GrowingArray(sample.store.rows[lots < share])
        return type(self)(store, self.ceiling, self.ceiling, share)

    def extended(self, rows: Rows, first_row: int) -> Self:
        """Return the sample with these rows, which are numbered from `first_row`."""
        rows = rows if self.share == 1 else rows.take(self.holds(rows.task))
        store = self.store.extended(rows.size)
        new = store.rows[self.size :]
        new[:, :_TARGET] = rows.values
        _label(new, rows.target, rows.weight, rows.exposure, rows.task, first_row)
        sample = type(self)(store, self.thin_at, self.ceiling, self.share)
        return sample._thinned() if sample.size > self.thin_at else sample

    def shuffled(self) -> Rows:
        """Return the rows, grouped by task and in random order within it."""
        return _as_rows(self._ordered())

    def places_of(self, tasks: Ints) -> Ints:
        """Return where these tasks' rows are in `rows`."""
        return np.flatnonzero(np.isin(self.store.rows[:, _TASK], tasks))

    def take(self, places: Ints) -> Rows:
        return _as_rows(self.store.rows[places])

    def corrected(self, places: Ints, rows: Rows) -> Self:
        """Return the sample with the targets and weights of `rows` in these places."""
        store = self.store.rows.copy()
        store[places, _TARGET], store[places, _WEIGHT] = rows.target, rows.weight
        return replace(self, store=GrowingArray(store))

    def widened(self, n_columns: int) -> Self:
        """Return the sample with more columns, which are missing in its rows."""
        rows = np.insert(self.store.rows, [_TARGET] * n_columns, np.nan, axis=1)
        return replace(self, store=GrowingArray(rows))

    def without(self, tasks: Ints) -> Self:
        rows = self.store.rows
        return replace(self, store=GrowingArray(rows[~np.isin(rows[:, _TASK], tasks)]))

    def _ordered(self) -> Floats:
        rows = self.store.rows
        return rows.take(np.argsort(rows[:, _TASK] + rows[:, _KEY] / 2), axis=0)

    def _thinned(self) -> Self:
        store, budget = self.store, _budget(self.store.rows.shape[1], self.ceiling)
        if np.bincount(store.rows[:, _TASK].astype(np.int64)).max() > LEAST_ROWS_A_TASK:
            rows = self._ordered()
            ranks = group_rows(rows[:, _TASK].astype(np.int64)).ranks
            quota = int(np.searchsorted(np.cumsum(np.bincount(ranks)), budget, side="right"))
            store = GrowingArray(rows[ranks < max(quota, LEAST_ROWS_A_TASK)])
        return replace(self, store=store, thin_at=max(budget, len(store.rows)) * 3 // 2)


def in_turns(tasks: Ints, run: int, n_rows: int, rng: np.random.Generator) -> Ints:
    """Choose `n_rows` grouped rows, `run` from each task in turn, so that many have some."""
    runs = group_rows(tasks)
    turns = runs.ranks // run + rng.random(len(runs.tasks))[runs.owners]
    return np.sort(np.argsort(turns, kind="stable")[:n_rows])


def _as_rows(rows: Floats) -> Rows:
    numbers = (np.ascontiguousarray(rows[:, j]) for j in (_TARGET, _WEIGHT, _EXPOSURE))
    target, weight, exposure = numbers
    return Rows(rows[:, :_TARGET], rows[:, _TASK].astype(np.int64), target, weight, exposure)


def _lots(tasks: Ints | Floats) -> Floats:
    return np.asarray(tasks * _GOLDEN % 1)


def _budget(width: int, ceiling: int) -> int:
    return min(MOST_ROWS, MOST_VALUES // width) * ceiling // CEILING


@compiled
def _label(
    rows: Floats, targets: Floats, weights: Floats, exposures: Floats, tasks: Ints, first_row: int
) -> None:
    """Fill the last columns. A key scrambles the row's number, so batches do not matter."""
    for i in range(len(rows)):
        key = np.uint64(first_row + i)
        for multiplier in _MULTIPLIERS:
            key = (key ^ (key >> np.uint64(29))) * multiplier
        rows[i, _TARGET], rows[i, _WEIGHT], rows[i, _EXPOSURE] = (
            targets[i],
            weights[i],
            exposures[i],
        )
        rows[i, _TASK], rows[i, _KEY] = tasks[i], key / 2.0**64
