"""Arrays that grow, and rows grouped by task."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from headstart._arrays import Ints

Array = TypeVar("Array", bound=NDArray[Any])


def reserve(array: Array, used: int, needed: int) -> Array:
    """Return `array`, or a longer one with its first `used` rows and then zeros."""
    if needed <= len(array) and array.flags.writeable:
        return array
    longer = np.zeros((max(needed, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer  # type: ignore[return-value]


class Groups(NamedTuple):
    """Task `tasks[t]` owns the rows `order[starts[t]:starts[t + 1]]`, in their given order."""

    tasks: Ints
    order: Ints
    starts: Ints

    @property
    def sizes(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    def ranks(self) -> Ints:
        """Return how many rows of the same task come before each of the grouped rows."""
        return np.arange(len(self.order)) - self.starts[:-1].repeat(self.sizes)

    def permutations(self) -> tuple[Ints | slice, Ints | slice]:
        """Return the index that groups rows, and its inverse. Grouped rows need no copy."""
        if len(self.order) == 1 or (self.order[1:] > self.order[:-1]).all():
            return slice(None), slice(None)
        inverse = np.empty_like(self.order)
        inverse[self.order] = np.arange(len(inverse))
        return self.order, inverse


def group_rows(tasks: Ints) -> Groups:
    """Group rows by their task."""
    order = tasks.argsort(kind="stable")
    ordered = tasks[order]
    edges = np.ones(len(tasks) + 1, bool)
    edges[1:-1] = ordered[1:] != ordered[:-1]
    starts = edges.nonzero()[0]
    return Groups(ordered[starts[:-1]], order, starts)
