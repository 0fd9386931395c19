"""Choose forecasts to replay from the past. They train the trees, the weights and the intervals.

Some are made from a task's whole history up to a cut-off. Others are made from only the last few
rows before it, so that an old task can play a new one.
"""

from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.series import Queries, Series
from headstart.predict.hierarchical.boosting import N_FOLDS

_MOST_CASES, _CASES_A_ROW = 12_000, 6  # the trees take most of a fit's time, in proportion to these
_YOUNG_SHARE, _TASKS_FOR_YOUNG = 0.4, 30  # with fewer tasks, a new one is less likely
_YOUNG_ROWS = np.array([0, 1, 2, 3, 4, 5, 5, 6, 8])
_USUAL_REACH, _LONGEST_REACH = 14, 200  # in rows: a longer season extends the first to the second
_LENGTHS_A_REACH = 30
_ROWS_BEFORE = 3  # that a cut-off leaves, where the task has them
_TASKS_FOR_FOLDS = 8
_WILD = 3.0  # in s.d.


class Replay(NamedTuple):
    """Cases, each a query with a known target.

    Attributes
    ----------
    targets
        Each case's row in the series that was replayed.
    folds
        Of each row of that series. Tasks are dealt into folds or, where they are few or alike,
        stretches of time. An expert that could learn cases by heart forecasts each from the others.
    reach : int
        How many rows ahead the cases go.
    breadth : int
        The times, or twice the tasks if that is more. Cases repeat both, so this says better than
        their number how much they can show.
    """

    queries: Queries
    targets: Ints
    folds: Ints
    reach: int
    breadth: int

    def correlation(self, means: Floats, deviations: Floats) -> float:
        """Return the correlation of different tasks' errors at one time, given these forecasts."""
        known = self.queries.after > 0
        rows = self.queries.rows[known]
        errors = np.clip((rows.target - means[known]) / deviations[known], -_WILD, _WILD)
        errors -= errors.sum() / max(len(errors), 1)
        slots, cells = rows.slots()
        products, pairs = (
            float(np.sum(np.bincount(slots, each) ** 2) - np.sum(np.bincount(cells, each) ** 2))
            for each in (errors, None)
        )
        return max(products * len(errors) / max(pairs * float(errors @ errors), 1e-300), 0.0)

    def by_time(self, series: Series) -> Self:
        """Return the replay of tasks so alike that they count as fewer than there are folds.

        A task that is held out would be given away by the others, so times are held out.
        """
        times = series.rows.time
        breadth = len(np.unique(times.round()))
        return self._replace(folds=stretches(times, self.targets), breadth=breadth)


def _reach(series: Series, periods: Floats) -> int:
    """Return how many rows ahead to replay: two short seasons or one long, as the series allow."""
    typical = np.median(series.lengths[series.owners])
    seasons = [2 * p if p < _USUAL_REACH else min(p, _LONGEST_REACH) for p in periods]
    wanted = max(_USUAL_REACH, min(typical / _LENGTHS_A_REACH, _LONGEST_REACH / 4), *seasons)
    return int(min(wanted, max(typical // 2, 2)))


def stretches(times: Floats, targets: Ints) -> Ints:
    """Deal rows into folds of consecutive times, with about as many of the `targets` in each."""
    return np.searchsorted(np.quantile(times[targets], np.arange(1, N_FOLDS) / N_FOLDS), times)


def replay(series: Series, periods: Floats, rng: np.random.Generator) -> Replay:
    """Draw cases, favouring recent rows and short horizons."""
    reach = _reach(series, periods)
    owners, times = series.owners, series.rows.time
    ranks = np.arange(len(owners)) - series.starts[owners]
    n_cases = min(
        _MOST_CASES * (2 if reach > _LONGEST_REACH / 2 else 1), _CASES_A_ROW * len(owners)
    )
    young = rng.random(n_cases) < _YOUNG_SHARE * min((len(series) + 4) / _TASKS_FOR_YOUNG, 1)
    # New tasks come now, so recent rows play them. A few long series must also show last summer.
    recency, targets = (ranks + 0.1) / series.lengths[owners], np.empty(n_cases, np.int64)
    oldest = 1 / (len(series) + 3) if len(series) > 1 else 1.0
    for own, chances in (
        (young, recency**2),
        (~young, recency + oldest),
    ):
        targets[own] = rng.choice(len(owners), own.sum(), p=chances / chances.sum())
    furthest = np.clip(ranks[targets] - _ROWS_BEFORE, 1, reach)
    ahead = (rng.uniform(1, np.sqrt(furthest + 1)) ** 2).astype(np.int64)
    # Rows with the target's own time are not before it.
    after = series.rows_before(owners[targets], times[targets + 1 - ahead])

    run = owners[targets]
    stops = series.starts[run] + after
    firsts = np.maximum(stops - rng.choice(_YOUNG_ROWS, len(run)), series.starts[run])
    runs = series.cut(
        np.append(np.arange(len(series)), run[young]),
        np.append(series.starts[:-1], firsts[young]),
        np.append(series.starts[1:], stops[young]),
    )
    if np.count_nonzero(series.lengths > _ROWS_BEFORE) >= _TASKS_FOR_FOLDS:
        folds = np.argsort(np.argsort(series.lengths, kind="stable"))[owners] % N_FOLDS
    else:
        folds = stretches(times, targets)
    run = np.where(young, len(series) + np.cumsum(young) - 1, run)
    after = np.where(young, stops - firsts, after)
    order = np.lexsort((after, run))
    queries = Queries(runs, run[order], after[order], series.rows[targets[order]])
    breadth = max(len(np.unique(times.round())), 2 * len(series))
    return Replay(queries, targets[order], folds, reach, breadth)
