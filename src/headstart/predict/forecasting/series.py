"""Rows placed on the model's clock, and the forecasts asked of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart._utils.compiled import compiled
from headstart.storage.pickles import public

YOUNG_ROWS = 8  # a task with no more than these is young
_MISSED_CHANGES, _CHANCE_CHANGES = 8.0, 4  # a few changes in a row may be a rare event's luck
_CHANGES = 24  # that a mean change rests on, at least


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
    exposure: Floats

    def __len__(self) -> int:
        return len(self.task)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(each[rows] for each in vars(self).values()))

    def slots(self) -> tuple[Ints, Ints]:
        """Number the rows' times, and their pairs of time and task."""
        slots = np.unique(np.round(self.time), return_inverse=True)[1]
        pairs = slots * (self.task.max(initial=0) + 1) + self.task
        return slots, np.unique(pairs, return_inverse=True)[1]


@public("headstart.predict")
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

    @cached_property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def owners(self) -> Ints:
        """Each row's run."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def cut(self, runs: Ints, firsts: Ints, stops: Ints) -> Self:
        """Return a run of the rows from `firsts` to `stops`, for each of `runs`."""
        starts = np.append(0, np.cumsum(stops - firsts))
        return type(self)(self.tasks[runs], starts, self.rows[ranges(firsts, stops - firsts)])

    def with_targets(self, targets: Floats) -> Self:
        return replace(self, rows=replace(self.rows, target=targets))

    def rows_before(self, runs: Ints, times: Floats) -> Ints:
        """Return how many of each run's rows are earlier than its time."""
        return (
            bisect(self.rows.time, self.starts[runs], self.starts[runs + 1], times)
            - self.starts[runs]
        )


class Origins(NamedTuple):
    """The distinct pasts that queries are made from: the rows from `firsts` to `stops`."""

    firsts: Ints
    stops: Ints
    of_query: Ints


@public("headstart.predict")
@dataclass(frozen=True)
class Queries:
    """Rows to forecast, each from the first `after` rows of its `run`. Sorted by those two.

    A run's later rows are the future of its queries, and must not be read for them.
    """

    series: Series
    run: Ints
    after: Ints
    rows: Points

    def __len__(self) -> int:
        return len(self.run)

    def where(self, is_kept: Bools) -> Self:
        return type(self)(self.series, self.run[is_kept], self.after[is_kept], self.rows[is_kept])

    @property
    def is_young(self) -> Bools:
        return self.after <= YOUNG_ROWS

    @cached_property
    def starts(self) -> Ints:
        """Where each run's queries start."""
        return self.run.searchsorted(np.arange(len(self.series) + 1))

    @cached_property
    def origins(self) -> Origins:
        is_new = np.ones(len(self), bool)
        is_new[1:] = (self.run[1:] != self.run[:-1]) | (self.after[1:] != self.after[:-1])
        firsts = self.series.starts[self.run[is_new]]
        return Origins(firsts, firsts + self.after[is_new], is_new.cumsum() - 1)

    @cached_property
    def horizons(self) -> Floats:
        """The steps since the last row that may be used, or infinity where there is none."""
        since = self.rows.time - self.latest(self.series.rows.time, 1)[0]
        return np.where(self.after > 0, since, np.inf)

    @cached_property
    def has_stopped(self) -> Bools:
        """Whether the target has stood still for much longer than its earlier changes allow."""
        firsts, stops, origin = self.origins
        return _missed_changes(self.series.rows.target, firsts, stops)[origin] >= _MISSED_CHANGES

    def latest(self, column: Floats, n_rows: int) -> Floats:
        """Return a column of the series in each query's last rows, latest first, or NaN.

        The shape is (n_rows, n_queries).
        """
        return _latest(column, self.series.starts[self.run], self.after, n_rows)

    def mean_change(self, lag: int) -> Floats:
        """Return the mean size of the target's latest changes over `lag` rows, or NaN."""
        firsts, stops, origin = self.origins
        return _mean_change(self.series.rows.target, firsts, stops, lag)[origin]

    def seasons_ago(self, column: Floats, period: float, n_cycles: int) -> Floats:
        """Return a column in the latest rows at each query's phase, (n_cycles, n_queries)."""
        rows, firsts = self.series.rows, self.series.starts[self.run]
        return _seasons_ago(
            rows.local, column, firsts, self.after, self.rows.local, period, n_cycles
        )


def windows(rows: Points, firsts: Ints, stops: Ints, n_steps: int, lead: int = 0) -> Floats:
    """Return (n_windows, n_steps + lead) targets, a step apart and oldest first.

    Column `n_steps - 1` is at the time of row `stops - 1`. Gaps are interpolated, and steps
    before row `firsts` are NaN. The `lead` later steps are for training: they read on to the end of
    the task's rows, and are NaN past it.
    """
    return _windows(rows.task, rows.time, rows.target, firsts, stops, n_steps, lead)


@compiled
def bisect(ordered: Floats, low: Ints, high: Ints, wanted: Floats) -> Ints:
    """Return the first position in each ascending range whose value is at least `wanted`."""
    found = np.empty(len(low), np.int64)
    for i in range(len(low)):
        found[i] = low[i] + np.searchsorted(ordered[low[i] : high[i]], wanted[i])
    return found


@compiled
def _latest(column: Floats, firsts: Ints, after: Ints, n_rows: int) -> Floats:
    found = np.full((n_rows, len(firsts)), np.nan)
    for q in range(len(firsts)):
        for back in range(min(n_rows, after[q])):
            found[back, q] = column[firsts[q] + after[q] - 1 - back]
    return found


@compiled
def _missed_changes(targets: Floats, firsts: Ints, stops: Ints) -> Floats:
    """Return the rows since the last change, times the share of rows that changed before it."""
    missed = np.zeros(len(firsts))
    for k in range(len(firsts)):
        last = stops[k] - 1
        while last > firsts[k] and targets[last] == targets[last - 1]:
            last -= 1
        own = targets[max(firsts[k], last - 2 * _CHANGES) : max(last, firsts[k])]
        missed[k] = (
            (stops[k] - 1 - last)
            * (np.sum(own[1:] != own[:-1]) - _CHANCE_CHANGES)
            / max(len(own), 1)
        )
    return missed


@compiled
def _mean_change(targets: Floats, firsts: Ints, stops: Ints, lag: int) -> Floats:
    found = np.full(len(firsts), np.nan)
    for k in range(len(firsts)):
        first, stop = max(firsts[k] + lag, stops[k] - max(lag, _CHANGES)), stops[k]
        if first < stop:
            found[k] = np.abs(targets[first:stop] - targets[first - lag : stop - lag]).mean()
    return found


@compiled
def _seasons_ago(
    times: Floats,
    targets: Floats,
    firsts: Ints,
    after: Ints,
    asked: Floats,
    period: float,
    n_cycles: int,
) -> Floats:
    found = np.full((n_cycles, len(firsts)), np.nan)
    for q in range(len(firsts)):
        own = times[firsts[q] : firsts[q] + after[q]]
        for k in range(n_cycles if len(own) else 0):
            wanted = asked[q] - period * (np.ceil((asked[q] - own[-1]) / period - 0.01) + k)
            at = np.searchsorted(own, wanted - 0.5)
            if at < len(own) and own[at] <= wanted + 0.5:
                found[k, q] = targets[firsts[q] + at]
    return found


@compiled
def _windows(
    tasks: Ints, times: Floats, targets: Floats, firsts: Ints, stops: Ints, n_steps: int, lead: int
) -> Floats:
    found = np.full((len(firsts), n_steps + lead), np.nan)
    for w in range(len(firsts)):
        if stops[w] == firsts[w]:
            continue
        last = stops[w] - 1
        for n_moves, sign in ((n_steps, -1), (lead + 1, 1)):
            near = far = last  # the rows on either side of the step that is wanted
            for k in range(n_moves):
                wanted = times[last] + sign * k
                while sign * (wanted - times[far]) > 1e-6:
                    near, far = far, far + sign
                    if far < firsts[w] or far == len(tasks) or tasks[far] != tasks[last]:
                        far = -1
                        break
                if far < 0:
                    break
                gap = times[far] - times[near]
                share = (times[far] - wanted) / gap if gap else 0.0
                found[w, n_steps - 1 + sign * k] = targets[far] + share * (
                    targets[near] - targets[far]
                )
    return found
