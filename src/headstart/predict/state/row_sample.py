"""The rows that trees and curves are refitted on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.state.buffers import group_rows, reserve

MOST_ROWS = 2**17
MOST_VALUES = 2**22
LEAST_ROWS_A_TASK = 32
_TREE_ROWS = 2**15
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


class Kept(NamedTuple):
    """The sample's rows, grouped by task and in random order within it."""

    values: Floats
    targets: Floats
    tasks: Ints

    def for_trees(self, rng: np.random.Generator) -> Ints:
        """Return the rows to grow trees on: from each task in turn, a run that shows its level."""
        groups = group_rows(self.tasks)
        turns = groups.ranks // 16 + rng.random(len(groups.tasks))[groups.owners]
        return np.sort(np.argsort(turns, kind="stable")[:_TREE_ROWS])


@dataclass(frozen=True)
class Sample:
    """A uniform sample of each task's rows: all of them until the budget is spent.

    Attributes
    ----------
    rows : (capacity, n_sources + 3)
        The values, then the target, the task and a random key. Thinning keeps the smallest keys.
    thin_at : int
        The size at which the sample is next thinned.
    """

    rows: Floats
    size: int
    thin_at: int

    @classmethod
    def empty(cls, n_sources: int) -> Self:
        return cls(np.zeros((0, n_sources + 3)), 0, _budget(n_sources + 3))

    def extended(self, values: Floats, targets: Floats, tasks: Ints, first_row: int) -> Self:
        """Return the sample with these rows, numbered from `first_row`. This one stays valid."""
        size = self.size + len(values)
        rows = reserve(self.rows, self.size, size)
        rows[self.size : size, :-3] = values
        _label(rows[self.size : size], targets, tasks, first_row)
        sample = type(self)(rows, size, self.thin_at)
        return sample._thinned() if size > self.thin_at else sample

    def shuffled(self) -> Kept:
        rows = self._ordered()
        return Kept(rows[:, :-3], rows[:, -3], rows[:, -2].astype(np.int64))

    def _ordered(self) -> Floats:
        rows = self.rows[: self.size]
        return rows[np.argsort(rows[:, -2] + rows[:, -1] / 2)]

    def _thinned(self) -> Self:
        rows, budget = self._ordered(), _budget(self.rows.shape[1])
        ranks = group_rows(rows[:, -2].astype(np.int64)).ranks
        quota = int(np.searchsorted(np.cumsum(np.bincount(ranks)), budget, side="right"))
        rows = rows[ranks < max(quota, LEAST_ROWS_A_TASK)]
        return type(self)(rows, len(rows), max(budget, len(rows)) * 3 // 2)


def _budget(width: int) -> int:
    return min(MOST_ROWS, MOST_VALUES // width)


@compiled
def _label(rows: Floats, targets: Floats, tasks: Ints, first_row: int) -> None:
    """Fill the last three columns. A key scrambles the row's number, so batches do not matter."""
    for i in range(len(rows)):
        key = np.uint64(first_row + i)
        for multiplier in _MULTIPLIERS:
            key = (key ^ (key >> np.uint64(29))) * multiplier
        rows[i, -3], rows[i, -2], rows[i, -1] = targets[i], tasks[i], key / 2.0**64
