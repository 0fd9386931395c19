"""When to refit: rarely enough that the cost of a row does not grow with the history."""

import math
from dataclasses import dataclass
from typing import Self

from headstart._utils.arrays import Ints

GROWTH = 2  # all refits together then cost about twice the last
_HASTY_GROWTH = 8, 32  # at most, in a small and a large table that is all in hand
_TABLE, _LARGE_TABLE = 32, 4096  # rows
_LARGE_CALL = 0.1  # of all rows so far: enough to move the priors
_FIRST_PATIENCE = 8  # rows with a new feature: enough for a first shared estimate


@dataclass(frozen=True)
class Schedule:
    """A refit is due when the rows or the tasks have doubled since the last one.

    A call also ends with one if it brought a good share of all rows, or if `patience` rows have
    used features that the priors have never seen. Patience doubles each time that happens, until
    the next refit for growth.
    """

    n_rows: int = 0
    n_tasks: int = 0
    fitted_rows: int = 0
    fitted_tasks: int = 0
    novel_rows: int = 0
    patience: int = _FIRST_PATIENCE

    def growth_for(self, n_rows: int, n_outputs: int) -> int:
        """Return the growth between refits, in a call of `n_rows` whose forecasts nobody reads.

        Where it brings most of the rows, its last refit is what counts: it takes even, long steps.
        They are longer for many classes, since a refit costs as much for each output.
        """
        if n_rows <= max(_TABLE, self.n_rows):
            return GROWTH
        span = (self.n_rows + n_rows) / max(self.fitted_rows, 2)  # two rows give a first scale
        most = max(_HASTY_GROWTH[n_rows > _LARGE_TABLE], min(2 * n_outputs, _HASTY_GROWTH[1]))
        n_steps = max(math.ceil(math.log(span, most)), 1)
        return max(math.ceil(span ** (1 / n_steps)), GROWTH)

    def rows_until_due(self, tasks: Ints, growth: int = GROWTH) -> int:
        """Return how many of these rows to learn before asking again. Tasks count up from 0."""
        tasks = tasks[: max(growth * self.fitted_rows - self.n_rows, 1)]
        doubling = (tasks >= growth * self.fitted_tasks).nonzero()[0]
        return int(doubling[0]) + 1 if len(doubling) else len(tasks)

    def after(self, tasks: Ints, n_novel: int) -> Self:
        return type(self)(
            self.n_rows + len(tasks),
            max(self.n_tasks, int(tasks.max()) + 1),
            self.fitted_rows,
            self.fitted_tasks,
            self.novel_rows + n_novel,
            self.patience,
        )

    def has_grown(self, growth: int = GROWTH) -> bool:
        return self.n_rows >= growth * self.fitted_rows or self.n_tasks > growth * self.fitted_tasks

    def is_due_after_call(self, n_rows: int) -> bool:
        large = n_rows > max(1, _LARGE_CALL * self.n_rows) and self.n_rows > self.fitted_rows
        return large or self.novel_rows >= self.patience

    def refitted(self) -> Self:
        impatient = self.novel_rows >= self.patience and not self.has_grown()
        patience = 2 * self.patience if impatient else _FIRST_PATIENCE
        return type(self)(self.n_rows, self.n_tasks, self.n_rows, self.n_tasks, 0, patience)
