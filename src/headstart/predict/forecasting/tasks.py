"""The tasks' part of a forecaster: each one's rows, and what each expert has made of them.

No task's entry depends on another's, so any subset of the tasks can be kept and served apart.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable, group_rows
from headstart.predict.forecasting.ensemble import Outlook
from headstart.predict.forecasting.fleet import Fleet
from headstart.predict.forecasting.panel import Panel
from headstart.predict.forecasting.series import Queries, Series
from headstart.predict.preprocessing.rows import Rows

_ROWS_AT_A_TIME, _STATE_ROWS = 100_000, 200  # a few megabytes of states then stay in the cache


@dataclass(frozen=True)
class Tasks:
    """`states` has, for each head and each expert that keeps any, a row of floats for each task.

    A state is always what the fleet makes of its task's rows in `panel`. So a corrected or late row
    needs only its own task to be learned again.
    """

    panel: Panel
    states: list[dict[str, PersistentTable]]

    @classmethod
    def of(cls, panel: Panel, fleet: Fleet) -> Self:
        """Learn every task from its first row."""
        tasks = panel.ids
        return cls(panel, [{} for _ in fleet.ensembles]).advanced(fleet, panel, tasks, 0 * tasks)

    def advanced(self, fleet: Fleet, panel: Panel, tasks: Ints, n_known: Ints) -> Self:
        """Take up a `panel` in which these ascending tasks changed after their first rows."""
        after: list[dict[str, Floats]] = [{} for _ in self.states]
        for part in _chunks(panel.lengths(tasks)):
            starts, rows = panel.of_tasks(tasks[part])
            for head, ensemble in enumerate(fleet.ensembles):
                series = fleet.ordinary(Series(tasks[part], starts, fleet.points(rows, head)))
                before = self.states_of(tasks[part], head)
                for name, own in ensemble.update(
                    before, series, n_known[part], fleet.context
                ).items():
                    if name not in after[head]:
                        after[head][name] = np.empty((len(tasks), own.shape[1]))
                    after[head][name][part] = own
        states = [
            old
            | {name: _updated(old.get(name), tasks, own) for name, own in new.items() if own.size}
            for old, new in zip(self.states, after, strict=True)
        ]
        return type(self)(panel, states)

    def emptied(self) -> Self:
        """Return the part with no task."""
        panel, steps = Panel.empty(self.panel.values.shape[1]), self.panel.steps
        states = [
            {name: PersistentTable.of(table.base[:0].copy()) for name, table in head.items()}
            for head in self.states
        ]
        panel = replace(panel, steps=steps and replace(steps, stamps=np.zeros((0, 2))))
        return type(self)(panel, states)

    def states_of(self, tasks: Ints, head: int) -> dict[str, Floats]:
        return {name: table.get(tasks) for name, table in self.states[head].items()}

    def series(self, fleet: Fleet, tasks: Ints, head: int = 0) -> Series:
        starts, rows = self.panel.of_tasks(tasks)
        return Series(tasks, starts, fleet.points(rows, head))

    def forecast(self, fleet: Fleet, rows: Rows) -> list[Outlook]:
        """Forecast each row from its task's earlier rows, for each head.

        A row after all of its task's needs only the task's state. For any other, the task's rows
        are filtered again up to it.
        """
        after, lengths = self.panel.rows_before(rows), self.panel.lengths(rows.task)
        is_past, parts = after < lengths, []
        for chosen, from_states in ((~is_past).nonzero()[0], True), (is_past.nonzero()[0], False):
            if not len(chosen):
                continue
            chosen = chosen[np.lexsort((after[chosen], rows.task[chosen]))]
            tasks, _, starts, run, _ = group_rows(rows.task[chosen])
            for part in _chunks(lengths[chosen[starts[:-1]]] + starts[1:] - starts[:-1]):
                among = slice(starts[part.start], starts[part.stop])
                own, outlooks = chosen[among], []
                for head in range(len(fleet.ensembles)):
                    series, asked = (
                        self.series(fleet, tasks[part], head),
                        fleet.points(rows.take(own), head),
                    )
                    queries = Queries(series, run[among] - part.start, after[own], asked)
                    states = self.states_of(tasks[part], head) if from_states else None
                    outlooks.append(fleet.outlook(states, queries, head))
                parts.append((own, outlooks))
        order = np.concatenate([own for own, _ in parts]).argsort()
        heads = zip(*(outlooks for _, outlooks in parts), strict=True)
        return [Outlook.gathered(list(each), order) for each in heads]

    def packed(self) -> Self:
        states = [
            {name: table.packed() if len(table.patched) else table for name, table in head.items()}
            for head in self.states
        ]
        return replace(self, states=states)


def _updated(table: PersistentTable | None, tasks: Ints, rows: Floats) -> PersistentTable:
    table = table or PersistentTable.of(rows[:0])
    is_all = table.size <= len(tasks) == tasks[-1] + 1
    return PersistentTable.of(rows) if is_all else table.updated(tasks, rows)


def _chunks(sizes: Ints) -> list[slice]:
    """Split runs into slices of about `_ROWS_AT_A_TIME` rows. A task's state counts as many."""
    chunks = (sizes + _STATE_ROWS).cumsum() // _ROWS_AT_A_TIME
    edges = [0, *((chunks[1:] > chunks[:-1]).nonzero()[0] + 1).tolist(), len(sizes)]
    return [slice(first, stop) for first, stop in pairwise(edges) if first < stop]
