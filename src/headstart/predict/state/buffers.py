"""Arrays that grow, and rows grouped by task."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Ints
from headstart._utils.compiled import compiled

Array = TypeVar("Array", bound=NDArray[Any])


def reserve(array: Array, used: int, needed: int) -> Array:
    """Return `array`, or a longer one with its first `used` rows and then zeros."""
    if needed <= len(array) and array.flags.writeable:
        return array
    longer = np.zeros((max(needed, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer  # type: ignore[return-value]


class Groups(NamedTuple):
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


def group_rows(tasks: Ints) -> Groups:
    """Group rows by their task."""
    return Groups(*_group(tasks, tasks.argsort(kind="stable")))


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
