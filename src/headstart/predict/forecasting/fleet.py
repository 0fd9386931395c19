"""Everything that tasks share, fitted to a bounded sample of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.families.base import Family
from headstart.predict.forecasting.blend import Blend, Opinions
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.history import History, stamps_of
from headstart.predict.forecasting.horizons import YOUNG_ROWS, cells_of
from headstart.predict.forecasting.lags import LagInputs
from headstart.predict.forecasting.regressors import ColumnRoles, Regressors
from headstart.predict.forecasting.replay import reach_in_rows, replay
from headstart.predict.forecasting.scales import choose_scales
from headstart.predict.forecasting.seasons import Seasons, SeasonSetting
from headstart.predict.forecasting.series import Points, Queries, Series, bisect
from headstart.predict.forecasting.state_space import StateSpaceExpert
from headstart.predict.forecasting.targets import RateView, view_of
from headstart.predict.preprocessing.rows import Rows

_SAMPLE_TASKS, _SAMPLE_ROWS = 1000, 100_000  # more hardly improve what is shared
_MOST_HELD = 8  # of a task's last rows, on which the static pool is tried
# The basis keeps as many directions as these allow, of products in the filter and of stored floats.
_FILTER_WORK, _STATE_FLOATS, _LEAST_DIRECTIONS = 4e8, 4e6, 12
_ROWS_AT_A_TIME, _STATE_ROWS = 100_000, 200  # a few megabytes of states then stay in the cache

StaticTrial = Callable[[Rows], tuple[Family, Floats]]
"""Fits the static pool without these rows; returns its family and its (n_heads, n_rows) rates."""


class Outlook(NamedTuple):
    """Forecasts of rates.

    Attributes
    ----------
    rates : (1 + n_experts, n_heads, n_rows)
        The blend's, and then each expert's.
    variance, noise, cells : (n_rows,)
        The first two are for the first head.
    """

    rates: Floats
    variance: Floats
    noise: Floats
    cells: Ints

    @classmethod
    def of(cls, heads: list[Opinions], cells: Ints) -> Self:
        rates = np.stack([np.vstack([head.blend, head.means]) for head in heads], axis=1)
        return cls(rates, heads[0].variance, heads[0].noise, cells)

    @classmethod
    def gathered(cls, parts: list[tuple[Ints, Self]]) -> Self:
        """Join parts, each with the positions of its rows."""
        order = np.argsort(np.concatenate([positions for positions, _ in parts]))
        fields = zip(*(part for _, part in parts), strict=True)
        return cls(*(np.concatenate(field, axis=-1)[..., order] for field in fields))


class FleetSettings(NamedTuple):
    season: SeasonSetting
    roles: ColumnRoles
    trees: bool


@dataclass(frozen=True)
class FleetModel:
    """A task's state is one row of floats: those of each head's blend, side by side."""

    family: Family
    clock: Clock
    seasons: Seasons
    regressors: Regressors
    blends: list[Blend]

    @classmethod
    def fit(
        cls,
        history: History,
        clock: Clock,
        settings: FleetSettings,
        family: Family,
        try_static: StaticTrial,
        rng: np.random.Generator,
        n_threads: int,
    ) -> tuple[Self, Rows, Outlook]:
        """Return the model, and the replayed rows with its forecasts of them.

        `family` stands in until the static pool has chosen one.
        """
        tasks = _sampled(history, rng)
        starts, rows = history.of_tasks(tasks)
        series = Series(tasks, starts, _points(rows, clock, view_of(family), 0))
        seasons = Seasons.find(series, settings.season, clock)
        regressors = Regressors.fit(
            series, settings.roles, seasons.frequencies, dated=clock.kind == "date"
        )
        reach = reach_in_rows(series, seasons.periods.max(initial=0.0))
        held = _held_back(series, reach, staggered=bool(len(regressors.knots)))
        family, held_rates = try_static(rows.take(held))
        view, seed = view_of(family), rng.integers(2**63)
        lags = LagInputs.of(regressors, seasons.periods, settings.roles.is_text)
        n_tasks = len(np.unique(history.task))
        affordable = math.sqrt(
            min(_FILTER_WORK / len(history.task), _STATE_FLOATS / n_tasks) / view.n_heads
        )
        directions = max(int(affordable), _LEAST_DIRECTIONS)
        blends, opinions = [], []
        for head in range(view.n_heads):
            series = Series(tasks, starts, _points(rows, clock, view, head))
            cases = replay(series, reach, held, np.random.default_rng(seed))  # the same for each
            static = np.full(rows.size, np.nan)
            static[held] = held_rates[head]
            experts = [
                StateSpaceExpert.fit(
                    series,
                    regressors,
                    scale,
                    view,
                    trend=trend,
                    most_directions=directions,
                    rng=rng,
                )
                for scale, trend in zip(choose_scales(series, view), (True, False), strict=True)
            ]
            static = np.where(cases.held, static[cases.targets], np.nan)
            blend, opinion = Blend.fit(
                experts,
                lags,
                regressors,
                view,
                cases,
                static,
                trees=settings.trees,
                rng=rng,
                n_threads=n_threads,
            )
            blends.append(blend)
            opinions.append(opinion)
        cells = cells_of(cases.queries.horizons(cases.runs), cases.queries.after, blend.reach)
        model = cls(family, clock, seasons, regressors, blends)
        return model, rows.take(cases.targets), Outlook.of(opinions, cells)

    @property
    def view(self) -> RateView:
        return view_of(self.family)

    def points(self, rows: Rows, head: int = 0) -> Points:
        return _points(rows, self.clock, self.view, head)

    def first_states(self, n_tasks: int) -> Floats:
        return np.hstack([blend.first_states(n_tasks) for blend in self.blends])

    def split(self, states: Floats) -> list[Floats]:
        """Return each head's part of the states."""
        widths = [sum(math.prod(e.state_shape) for e in blend.experts) for blend in self.blends]
        return np.split(states, np.cumsum(widths)[:-1], axis=1)

    def advanced(
        self, states: Callable[[Ints], Floats] | None, tasks: Ints, starts: Ints, rows: Rows
    ) -> Floats:
        """Return the tasks' states after their rows, from `states` or else from the prior."""
        after = np.empty((len(tasks), self.first_states(1).shape[1]))
        for part in _chunks(starts):
            own = rows.take(slice(starts[part.start], starts[part.stop]))
            before = states(tasks[part]) if states else self.first_states(part.stop - part.start)
            bounds = starts[part.start : part.stop + 1] - starts[part.start]
            after[part] = np.hstack(
                [
                    blend.advanced(
                        self.regressors,
                        self.view,
                        state,
                        Series(tasks[part], bounds, self.points(own, head)),
                    )
                    for head, (blend, state) in enumerate(
                        zip(self.blends, self.split(before), strict=True)
                    )
                ]
            )
        return after

    def consult(
        self, history: History, states: Callable[[Ints], Floats], rows: Rows, static: Floats
    ) -> Outlook:
        """Forecast each row from its task's earlier rows. `static` is (n_heads, n_rows).

        A row after all of its task's needs only the task's state. For any other, the task's rows
        are filtered again up to it, and the static pool, which has seen later ones, has no say.
        """
        instants, is_past = stamps_of(rows)[:, 0], history.is_past(rows)
        static, parts = np.where(is_past, np.nan, static), []
        for wanted, from_states in ((~is_past, True), (is_past, False)):
            chosen = np.flatnonzero(wanted)
            chosen = chosen[np.lexsort((instants[chosen], rows.task[chosen]))]
            tasks, run = np.unique(rows.task[chosen], return_inverse=True)
            sizes = np.diff(history.bounds(tasks), axis=0)[0] + np.bincount(run)
            for part in _chunks(np.append(0, np.cumsum(sizes))):
                among = slice(*run.searchsorted([part.start, part.stop]))
                at, own = chosen[among], states(tasks[part]) if from_states else None
                outlook = self._consult(
                    history, tasks[part], own, rows.take(at), run[among] - part.start, static[:, at]
                )
                parts.append((at, outlook))
        return Outlook.gathered(parts)

    def _consult(
        self,
        history: History,
        tasks: Ints,
        states: Floats | None,
        rows: Rows,
        run: Ints,
        static: Floats,
    ) -> Outlook:
        starts, past = history.of_tasks(tasks)
        after = (
            bisect(stamps_of(past)[:, 0], starts[run], starts[run + 1], stamps_of(rows)[:, 0])
            - starts[run]
        )
        each = [None] * len(self.blends) if states is None else self.split(states)
        opinions = []
        for head, blend in enumerate(self.blends):
            series = Series(tasks, starts, self.points(past, head))
            queries = Queries(run, after, self.points(rows, head))
            opinions.append(
                blend.consult(self.regressors, self.view, each[head], series, queries, static[head])
            )
        return Outlook.of(opinions, cells_of(queries.horizons(series), after, blend.reach))


def _points(rows: Rows, clock: Clock, view: RateView, head: int) -> Points:
    weights = np.maximum(view.weights(rows), 1e-100)
    return Points(
        rows.task, *clock.steps(stamps_of(rows)), rows.values, view.rates(rows, head), weights
    )


def _sampled(history: History, rng: np.random.Generator) -> Ints:
    tasks, lengths = np.unique(history.task, return_counts=True)
    shuffled = rng.permutation(len(tasks))[:_SAMPLE_TASKS]
    enough = int(np.searchsorted(np.cumsum(lengths[shuffled]), _SAMPLE_ROWS)) + 1
    return np.sort(tasks[shuffled[:enough]])


def _held_back(series: Series, reach: int, *, staggered: bool) -> Bools:
    """Mark old tasks' last rows. Where tasks are staggered, half stay whole to show the course."""
    counts = np.minimum(min(reach, _MOST_HELD), series.lengths // 3) * (
        series.lengths >= YOUNG_ROWS
    )
    if staggered:
        counts[::2] = 0
    ends = series.starts[1:]
    cuts = np.where(counts > 0, series.rows.time[ends - np.maximum(counts, 1)], np.inf)
    first = series.rows.time[series.starts[:-1]]
    return np.asarray(series.rows.time >= np.where(cuts > first, cuts, np.inf)[series.owners])


def _chunks(starts: Ints) -> list[slice]:
    """Split runs into slices of about `_ROWS_AT_A_TIME` rows. A task's state counts as many."""
    ends = starts[1:] + _STATE_ROWS * np.arange(1, len(starts))
    edges = np.flatnonzero(np.diff(ends // _ROWS_AT_A_TIME, prepend=-1, append=-2))
    return [slice(a, b) for a, b in pairwise(edges.tolist())]
