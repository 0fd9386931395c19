"""A table as series in time: where to cut it, and what the simple forecasts would say."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headstart._results.evaluation import FEW_TASKS
from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.series import bisect
from headstart.tables.columns import as_labels
from headstart.tables.dataset import TableBatch
from headstart.tables.time_column import CALENDAR, TimeColumn
from headstart.workflows.tabular.batches import naming_rows, part

_MOST_CUTOFFS = 8  # spread over the second half of the times, so that they meet several seasons
_MOST_FOR_FEW_TASKS = 24  # there the cut-offs, and not the tasks, have to bear out a gain
_LONGEST_DEFAULT = 8  # steps ahead
_SLACK = 0.5  # of a step, within which a row stands for a time


@dataclass(frozen=True)
class Panel:
    """Rows sorted by task and time. `steps` are their times, counted in the clock's steps."""

    table: TableBatch
    labels: list[str]
    tasks: Ints
    stamps: Floats
    steps: Floats
    column: TimeColumn
    clock: Clock

    @classmethod
    def of(cls, table: TableBatch, strict: bool) -> Self:
        assert table.x.schema is not None
        column = table.x.schema.time
        assert column is not None
        with naming_rows(table):
            stamps = column.stamps([table.x[name] for name in column.names])
            column = replace(column, span=None).meet(stamps, strict=strict)
        codes, labels = as_labels(table.tasks)
        # Tasks are numbered by name, so that the order of the rows changes nothing.
        names, ranks = np.unique(np.array(labels, str), return_inverse=True)
        order = np.lexsort((stamps[:, 0], ranks[codes]))
        tasks, stamps = ranks[codes][order], stamps[order]
        clock = Clock.fit(column.kind, tasks, stamps)
        steps = clock.steps(stamps)[0]
        return cls(part(table, order), names.tolist(), tasks, stamps, steps, column, clock)

    @property
    def starts(self) -> Ints:
        """Each task's first row, and then the number of rows."""
        return self.tasks.searchsorted(np.arange(len(self.labels) + 1))

    def times(self, rows: Ints) -> NDArray[Any]:
        return self.column.write(self.stamps[rows])

    def default_horizon(self) -> int:
        return int(np.clip((np.ptp(self.steps) + 1 + _SLACK) // 4, 1, _LONGEST_DEFAULT))

    def cutoffs(self, horizon: int) -> Ints:
        """Return a row at each cut-off: from the middle time to `horizon` steps before the last."""
        times, rows = np.unique(self.steps, return_index=True)
        last = int(times.searchsorted(times[-1] - horizon + _SLACK)) - 1
        if last < 1:
            return rows[:0]
        most = _MOST_FOR_FEW_TASKS if len(self.labels) < FEW_TASKS else _MOST_CUTOFFS
        spread = np.linspace(min(max((len(times) - 1) // 2, 1), last), last, most)
        return np.asarray(rows[np.unique(spread.round().astype(int))])

    def last_rows(self, cutoff: float) -> Ints:
        """Return, for each row, its task's last row up to `cutoff`, or -1."""
        n_known = np.bincount(self.tasks, self.steps <= cutoff).astype(int)
        return np.where(n_known > 0, self.starts[:-1] + n_known - 1, -1)[self.tasks]

    def horizons(self, lasts: Ints) -> Ints:
        """Return how many steps each row lies after its row in `lasts`; 0 if it does not."""
        ahead = np.maximum(np.round(self.steps - self.steps[lasts]), 1).astype(int)
        return np.where((lasts >= 0) & (np.arange(len(lasts)) > lasts), ahead, 0)

    def a_season_before(self, rows: Ints, lasts: Ints, period: float) -> tuple[Ints, Bools]:
        """Return the latest known row at each one's point of the season, or else the last row.

        Also say where there was such a row.
        """
        seasons_back = np.ceil((self.steps[rows] - self.steps[lasts] - _SLACK) / period)
        wanted = self.steps[rows] - period * np.maximum(seasons_back, 1)
        at = bisect(self.steps, self.starts[self.tasks[rows]], lasts + 1, wanted - _SLACK)
        at = np.minimum(at, lasts)
        is_found = np.abs(self.steps[at] - wanted) <= _SLACK
        return np.where(is_found, at, lasts), is_found

    def calendar_seasons(self) -> list[float]:
        """Return the lengths, in steps, of the day, week and year, where they span several."""
        lengths = CALENDAR.values() if self.column.kind == "date" else ()
        return [each / self.clock.seconds for each in lengths if each >= 2 * self.clock.seconds]
