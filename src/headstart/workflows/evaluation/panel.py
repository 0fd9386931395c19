"""A table as series in time: where to cut it, and what the simple forecasts would say."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headstart._results.evaluation import FEW_TASKS
from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.forecasting.absence import Steps
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.panel import stamps_of
from headstart.predict.forecasting.series import bisect
from headstart.predict.preprocessing.rows import Rows, read_censored
from headstart.tables.columns import as_labels, as_numbers
from headstart.tables.dataset import TableBatch
from headstart.tables.time_column import CALENDAR, TimeColumn
from headstart.workflows.tabular.batches import naming_rows, part

_MOST_CUTOFFS = 8  # spread over the second half of the times, so that they meet several seasons
_MOST_FOR_FEW_TASKS = 24  # there the cut-offs, and not the tasks, have to bear out a gain
_LONGEST_DEFAULT = 8  # steps ahead
_SLACK = 0.5  # of a step, within which a row stands for a time


@dataclass(frozen=True)
class Panel:
    """Rows sorted by task and time. `steps` are their times, counted in the clock's steps.

    A ledger has a row here for each step, and `is_given` marks those for which it had lines.
    """

    table: TableBatch
    labels: list[str]
    tasks: Ints
    stamps: Floats
    steps: Floats
    column: TimeColumn
    clock: Clock
    is_given: Bools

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
        return cls(
            part(table, order), names.tolist(), tasks, stamps, steps, column, clock, tasks >= 0
        )

    def as_ledger(self) -> Self:
        """Return the panel with each step's lines added up, and 0 where it has none."""
        table, lines = self.table, np.arange(len(self.tasks), dtype=float)[:, None]
        rows = Rows.of(lines, self.tasks, as_numbers(table.y, "the target y"))
        rows = rows._replace(time=self.stamps, unmet=self.unmet)
        grid = Steps.start(self.column.kind, rows, True)
        rows = grid.summed(grid.floored(rows))
        grid = grid.through(stamps_of(rows))
        places = grid.places(stamps_of(rows))
        firsts = places[rows.task.searchsorted(np.arange(len(self.labels)))]
        starts, dense = grid.filled(rows, rows.task, firsts, 0 * firsts + len(grid.stamps))
        given, is_given = starts[rows.task] + places - firsts[rows.task], np.zeros(dense.size, bool)
        is_given[given], stamps = True, stamps_of(dense)
        table = replace(part(table, dense.values[:, 0].astype(np.int64)), y=dense.target)
        if (schema := table.x.schema) and schema.censored and rows.unmet is not None:
            table.x[schema.censored] = np.isin(np.arange(dense.size), given[rows.unmet == 0])
        line_at = np.full(len(grid.stamps), -1)
        line_at[places] = rows.values[:, 0]
        sources, kept = line_at[grid.places(stamps)], np.arange(dense.size)
        if self.column.parts:  # which only a line can spell
            table.x.update({name: self.table.x[name][sources] for name in self.column.parts})
            kept = kept[sources >= 0]
        else:
            table.x[self.column.name] = self.column.write(stamps)
        fields = dense.task[kept], stamps[kept], grid.clock.steps(stamps[kept])[0], self.column
        return type(self)(part(table, kept), self.labels, *fields, grid.clock, is_given[kept])

    @cached_property
    def unmet(self) -> Floats | None:
        """0 in the rows whose targets are only lower limits, and NaN in the others."""
        name = self.table.x.schema.censored if self.table.x.schema else None
        with naming_rows(self.table):
            return None if name is None else read_censored(self.table.x[name], len(self.tasks))

    @cached_property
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
