"""Containers that never change yet are cheap to extend, and rows grouped by task.

A model's state is made of these, so a call that fails has nothing to undo, and a reader never sees
half of an update.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Ints
from headstart._utils.compiled import compiled

_ROWS_COPIED_OUTRIGHT = 2048  # a table this short costs less to copy than to patch
_ONE_RUN = tuple(np.array(part) for part in ([0], [0, 1], [0], [0]))


@dataclass
class _Room:
    """A buffer, and how much of it the longest array that shares it has taken."""

    buffer: NDArray[Any]
    taken: int


@dataclass(frozen=True)
class GrowingArray:
    """Rows to which more can be appended in place, where no other array has appended first."""

    rows: NDArray[Any]
    _room: _Room | None = field(default=None, init=False, repr=False)

    def extended(self, n_rows: int, expected: int = 0) -> Self:
        """Return the array with `n_rows` more, which the caller fills.

        If it has to move, it makes room for `expected` more at least.
        """
        size, room = len(self.rows), self._room
        if room is None or room.taken != size or size + n_rows > len(room.buffer):
            capacity = size + max(n_rows, expected or size)
            room = _Room(np.empty((capacity, self.rows.shape[1]), self.rows.dtype), size)
            room.buffer[:size] = self.rows
        room.taken = size + n_rows
        longer = type(self)(room.buffer[: room.taken])
        object.__setattr__(longer, "_room", room)
        return longer


@dataclass(frozen=True)
class PersistentTable:
    """A row of numbers for each id from 0. Any other id has zeros.

    Recent changes lie in a small sorted patch, which is folded into `base` when it has grown to
    about the square root of its size. That bounds the cost of a small update.
    """

    base: NDArray[Any]
    patched: Ints
    patch: NDArray[Any]

    @classmethod
    def of(cls, base: NDArray[Any]) -> Self:
        return cls(base, np.zeros(0, np.int64), np.zeros((0, base.shape[1]), base.dtype))

    @property
    def size(self) -> int:
        """One more than the largest id that was given a row."""
        return max(len(self.base), int(self.patched[-1]) + 1 if len(self.patched) else 0)

    def get(self, ids: Ints) -> NDArray[Any]:
        return _look_up(self.base, self.patched, self.patch, ids)

    def updated(self, ids: Ints, rows: NDArray[Any]) -> Self:
        """Return the table with these rows, for ids that are distinct and ascending."""
        n_patched = len(self.patched) + len(ids)
        if len(self.base) > _ROWS_COPIED_OUTRIGHT and n_patched**2 <= 4 * len(self.base):
            return type(self)(self.base, *_merge(self.patched, self.patch, ids, rows))
        base = self.dense(int(ids[-1]) + 1 if len(ids) else 0)
        base[ids] = rows
        return self.of(base)

    def dense(self, size: int = 0) -> NDArray[Any]:
        """Return a copy of all rows, and of zeros up to `size` rows."""
        rows = np.zeros((max(self.size, size), self.base.shape[1]), self.base.dtype)
        rows[: len(self.base)] = self.base
        if len(self.patched):
            rows[self.patched] = self.patch
        return rows

    def cleared(self, ids: Ints) -> Self:
        """Return the table with zeros for these ids."""
        rows = self.dense()
        rows[ids[ids < len(rows)]] = 0
        return self.of(rows)

    def packed(self) -> Self:
        """Return the table without the rows that were replaced."""
        return self.of(self.dense())


@compiled
def _look_up(base: NDArray[Any], patched: Ints, patch: NDArray[Any], ids: Ints) -> NDArray[Any]:
    out = np.empty((len(ids), base.shape[1]), base.dtype)
    for i in range(len(ids)):
        low, high = 0, len(patched)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if patched[middle] < ids[i] else (low, middle)
        is_patched = low < len(patched) and patched[low] == ids[i]
        for k in range(out.shape[1]):
            if is_patched:
                out[i, k] = patch[low, k]
            else:
                out[i, k] = base[ids[i], k] if 0 <= ids[i] < len(base) else 0
    return out


@compiled
def _merge(
    old_ids: Ints, old: NDArray[Any], new_ids: Ints, new: NDArray[Any]
) -> tuple[Ints, NDArray[Any]]:
    ids = np.empty(len(old_ids) + len(new_ids), np.int64)
    rows = np.empty((len(ids), old.shape[1]), old.dtype)
    i = j = n = 0
    while i < len(old_ids) or j < len(new_ids):
        is_new = j < len(new_ids) and (i == len(old_ids) or new_ids[j] <= old_ids[i])
        ids[n] = new_ids[j] if is_new else old_ids[i]
        for k in range(rows.shape[1]):
            rows[n, k] = new[j, k] if is_new else old[i, k]
        i += i < len(old_ids) and old_ids[i] == ids[n]
        j += is_new
        n += 1
    return ids[:n], rows[:n]


def ranges(firsts: Ints, sizes: Ints) -> Ints:
    """Return the runs of `sizes` numbers from `firsts`, end to end."""
    return np.asarray((firsts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum()))


class TaskRuns(NamedTuple):
    """Task `tasks[t]` owns the rows `order[starts[t]:starts[t + 1]]`, in their given order.

    For each grouped row, `owners` is its t, and `ranks` counts its task's rows before it.
    """

    tasks: Ints
    order: Ints
    starts: Ints
    owners: Ints
    ranks: Ints

    def permutations(self) -> tuple[Ints | slice, Ints | slice]:
        """Return the index that groups rows, and its inverse. Grouped rows need no copy."""
        if len(self.order) == 1 or (self.order[1:] > self.order[:-1]).all():
            return slice(None), slice(None)
        inverse = np.empty_like(self.order)
        inverse[self.order] = np.arange(len(inverse))
        return self.order, inverse


def group_rows(tasks: Ints) -> TaskRuns:
    """Group rows by their task."""
    if len(tasks) == 1:
        return TaskRuns(tasks, *_ONE_RUN)
    return TaskRuns(*_group(tasks, tasks.argsort(kind="stable")))


@compiled
def _group(tasks: Ints, order: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    n_rows, t = len(tasks), -1
    distinct, starts = np.empty(n_rows, np.int64), np.empty(n_rows + 1, np.int64)
    owners, ranks = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    for i in range(n_rows):
        if t < 0 or tasks[order[i]] != distinct[t]:
            t += 1
            distinct[t], starts[t] = tasks[order[i]], i
        owners[i], ranks[i] = t, i - starts[t]
    starts[t + 1] = n_rows
    return distinct[: t + 1], order, starts[: t + 2], owners, ranks
