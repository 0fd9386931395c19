"""When to refit: rarely enough that the cost of a row does not grow with the history."""

from dataclasses import dataclass
from typing import Self

from headstart._utils.arrays import Ints

_GROWTH = 2
_LARGE_CALL = 0.1  # of all rows so far
_FIRST_PATIENCE = 8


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

    def rows_until_due(self, tasks: Ints) -> int:
        """Return how many of these rows to learn before asking again. Tasks count up from 0."""
        tasks = tasks[: max(_GROWTH * self.fitted_rows - self.n_rows, 1)]
        doubling = (tasks >= _GROWTH * self.fitted_tasks).nonzero()[0]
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

    @property
    def has_doubled(self) -> bool:
        return (
            self.n_rows >= _GROWTH * self.fitted_rows or self.n_tasks > _GROWTH * self.fitted_tasks
        )

    def is_due_after_call(self, n_rows: int) -> bool:
        large = n_rows > max(1, _LARGE_CALL * self.n_rows) and self.n_rows > self.fitted_rows
        return large or self.novel_rows >= self.patience

    def refitted(self) -> Self:
        impatient = self.novel_rows >= self.patience and not self.has_doubled
        patience = 2 * self.patience if impatient else _FIRST_PATIENCE
        return type(self)(self.n_rows, self.n_tasks, self.n_rows, self.n_tasks, 0, patience)
