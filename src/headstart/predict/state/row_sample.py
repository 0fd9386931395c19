"""The raw rows that a model keeps, to refit trees and curves and to try its experts on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.inputs.rows import Rows
from headstart.predict.state.buffers import GrowingArray, group_rows

MOST_ROWS = 2**17  # trees gain little from more
MOST_VALUES = 2**22  # 32 MB
LEAST_ROWS_A_TASK = 32  # enough to place a task's curve
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)

# The columns that follow a row's values.
_TARGET, _WEIGHT, _EXPOSURE, _TASK, _KEY = range(-5, 0)


@dataclass(frozen=True)
class RowSample:
    """A uniform sample of each task's rows: all of them until the budget is spent.

    Attributes
    ----------
    store
        Each row's values, target, weight, exposure, task and random key. Thinning keeps the
        smallest keys.
    thin_at : int
        The size at which the sample is next thinned.
    """

    store: GrowingArray
    thin_at: int

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        width = n_columns - _TARGET
        return cls(GrowingArray(np.zeros((0, width))), _budget(width))

    @property
    def size(self) -> int:
        return len(self.store.rows)

    def extended(self, rows: Rows, first_row: int) -> Self:
        """Return the sample with these rows, which are numbered from `first_row`."""
        store = self.store.extended(rows.size)
        new = store.rows[self.size :]
        new[:, :_TARGET] = rows.values
        _label(new, rows.target, rows.weight, rows.exposure, rows.task, first_row)
        sample = type(self)(store, self.thin_at)
        return sample._thinned() if sample.size > self.thin_at else sample

    def shuffled(self) -> Rows:
        """Return the rows, grouped by task and in random order within it."""
        rows = self._ordered()
        numbers = (np.ascontiguousarray(rows[:, j]) for j in (_TARGET, _WEIGHT, _EXPOSURE))
        target, weight, exposure = numbers
        return Rows(rows[:, :_TARGET], rows[:, _TASK].astype(np.int64), target, weight, exposure)

    def without(self, tasks: Ints) -> Self:
        rows = self.store.rows
        return replace(self, store=GrowingArray(rows[~np.isin(rows[:, _TASK], tasks)]))

    def _ordered(self) -> Floats:
        rows = self.store.rows
        return rows[np.argsort(rows[:, _TASK] + rows[:, _KEY] / 2)]

    def _thinned(self) -> Self:
        rows, budget = self._ordered(), _budget(self.store.rows.shape[1])
        ranks = group_rows(rows[:, _TASK].astype(np.int64)).ranks
        quota = int(np.searchsorted(np.cumsum(np.bincount(ranks)), budget, side="right"))
        rows = rows[ranks < max(quota, LEAST_ROWS_A_TASK)]
        return type(self)(GrowingArray(rows), max(budget, len(rows)) * 3 // 2)


def in_turns(tasks: Ints, run: int, n_rows: int, rng: np.random.Generator) -> Ints:
    """Choose `n_rows` grouped rows, `run` from each task in turn, so that many have some."""
    runs = group_rows(tasks)
    turns = runs.ranks // run + rng.random(len(runs.tasks))[runs.owners]
    return np.sort(np.argsort(turns, kind="stable")[:n_rows])


def _budget(width: int) -> int:
    return min(MOST_ROWS, MOST_VALUES // width)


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
