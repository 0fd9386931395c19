"""Rows placed on the model's clock, and the forecasts asked of them."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges


@dataclass(frozen=True)
class Points:
    """Rows whose times are counted in steps.

    Attributes
    ----------
    time, local : (n_rows,)
        `local` follows the wall clock, as seasons do. It differs from `time` only in a zone.
    values : (n_rows, n_columns)
        Numbers, and the codes of categories.
    target : (n_rows,)
        For one unit of exposure. It is not read in rows that are to be forecast.
    """

    task: Ints
    time: Floats
    local: Floats
    values: Floats
    target: Floats
    weight: Floats

    def __len__(self) -> int:
        return len(self.task)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Series:
    """Runs of rows in time order. Run r is `rows[starts[r]:starts[r + 1]]`, of task `tasks[r]`.

    A run may be empty, and a task may have several runs, each of which starts from the prior.
    """

    tasks: Ints
    starts: Ints
    rows: Points

    @classmethod
    def of(cls, rows: Points) -> Self:
        """Make one run for each task, from rows sorted by task and time."""
        firsts = np.flatnonzero(np.diff(rows.task, prepend=rows.task[:1] - 1))
        return cls(rows.task[firsts], np.append(firsts, len(rows)), rows)

    def __len__(self) -> int:
        return len(self.tasks)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """Each row's run."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def cut(self, runs: Ints, firsts: Ints, stops: Ints) -> Self:
        """Return a run of the rows from `firsts` to `stops`, for each of `runs`."""
        starts = np.append(0, np.cumsum(stops - firsts))
        return type(self)(self.tasks[runs], starts, self.rows[ranges(firsts, stops - firsts)])

    def last(self, runs: Ints, n_rows: int) -> Self:
        """Return at most the last `n_rows` of each of `runs`."""
        stops = self.starts[runs + 1]
        return self.cut(runs, np.maximum(self.starts[runs], stops - n_rows), stops)

    def rows_before(self, runs: Ints, times: Floats) -> Ints:
        """Return how many of each run's rows are earlier than its time."""
        return (
            bisect(self.rows.time, self.starts[runs], self.starts[runs + 1], times)
            - self.starts[runs]
        )


@dataclass(frozen=True)
class Queries:
    """Rows to forecast, each from the first `after` rows of its `run`. Sorted by those two."""

    run: Ints
    after: Ints
    rows: Points

    def __len__(self) -> int:
        return len(self.run)

    def starts(self, n_runs: int) -> Ints:
        """Return where each run's queries start."""
        return np.searchsorted(self.run, np.arange(n_runs + 1))

    def horizons(self, series: Series) -> Floats:
        """Return the steps since the last row used, or infinity where there is none."""
        since, known = np.full(len(self), np.inf), self.after > 0
        last = (series.starts[self.run] + self.after - 1)[known]
        since[known] = self.rows.time[known] - series.rows.time[last]
        return since


def bisect(ordered: Floats, low: Ints, high: Ints, wanted: Floats) -> Ints:
    """Return the first position in each ascending range whose value is at least `wanted`."""
    while (open_ := low < high).any():
        middle = (low + high) // 2
        below = open_ & (ordered[np.minimum(middle, len(ordered) - 1)] < wanted)
        low, high = np.where(below, middle + 1, low), np.where(open_ & ~below, middle, high)
    return low
