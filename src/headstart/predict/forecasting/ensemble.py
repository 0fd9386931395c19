"""The experts of one rate, and their joint forecast.

    mean = sum of w_k mean_k,    log variance = sum of v_k log variance_k

The weights w are the blend's. Those of the experts that give no variance are spread evenly over
those that do, which makes v. But where the trees give one, it is fitted to the errors and stands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.blend import BLEND, Blend, Pooled
from headstart.predict.forecasting.experts.base import (
    Context,
    ForecastExpert,
    Opinion,
    Training,
)
from headstart.predict.forecasting.experts.outside import Outside
from headstart.predict.forecasting.experts.state_space import Bounded, StateSpace, WithoutTrend
from headstart.predict.forecasting.experts.trees import LagTrees
from headstart.predict.forecasting.rates import RateView
from headstart.predict.forecasting.series import Queries, Series
from headstart.predict.hierarchical.boosting import N_FOLDS

_CLEARLY_SHARED = 0.01  # a correlation of tasks' errors that independent tasks seldom show
_CLEARLY_BOUNDED = 0.95  # of the best unbounded filter's error
_TREES_HIDE = 0.1  # of the s.d.: the trees saw the other tasks' errors at a case's own time
_RISE_IN_DOUBT = 0.6  # a forecast lies about halfway between the two readings of a rise


class Change(NamedTuple):
    """Each rate r becomes r + effect |r| + shift, with the further variance doubt r^2 + spread."""

    effects: Floats
    shifts: Floats
    doubts: Floats
    spreads: Floats

    @classmethod
    def none(cls, n_rows: int) -> Self:
        return cls(*np.zeros((4, n_rows)))


class Outlook(NamedTuple):
    """Forecasts of one rate.

    Attributes
    ----------
    rates, stated : dicts of (n_rows,)
        The blend's and each expert's. `stated` are as they were given, with NaN where an expert
        abstains, and `rates` are as they are averaged.
    variance, noise, cells : (n_rows,)
    """

    rates: dict[str, Floats]
    stated: dict[str, Floats]
    variance: Floats
    noise: Floats
    cells: Ints

    def take(self, rows: Ints) -> Self:
        rates, stated = ({name: x[rows] for name, x in each.items()} for each in self[:2])
        return type(self)(rates, stated, self.variance[rows], self.noise[rows], self.cells[rows])

    def moved(self, change: Change, low: float, high: float) -> Self:
        """Return the outlook after a change, which takes no rate past these limits."""
        effects, shifts, doubts, spreads = change
        is_same = (effects == 0) & (shifts == 0)
        rates, stated = (
            {
                name: np.where(is_same, x, np.clip(x + effects * np.abs(x) + shifts, low, high))
                for name, x in each.items()
            }
            for each in (self.rates, self.stated)
        )
        factors = np.maximum(1 + effects, 0.01)
        noise = self.noise * np.maximum(factors, factors**2)
        noise += doubts * self.rates[BLEND] ** 2 + spreads
        return type(self)(rates, stated, self.variance * factors**2, noise, self.cells)

    @classmethod
    def gathered(cls, parts: list[Self], order: Ints) -> Self:
        """Join parts end to end, and take their rows in this order."""

        def joined(fields: Sequence[Any]) -> Any:
            if isinstance(fields[0], dict):
                return {name: joined([each[name] for each in fields]) for name in fields[0]}
            return np.concatenate(fields)[order]

        return parts[0] if len(order) == 1 else cls(*map(joined, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Ensemble:
    """The experts that did not sit out, in the order in which they are asked.

    Attributes
    ----------
    ceiling : float
        What no forecast exceeds: the bounded expert's, if that beat the other filters.
    widening : float
        From 0 to 1: how clearly tasks share shocks, which widens far forecasts.
    """

    experts: dict[str, ForecastExpert]
    blend: Blend
    ceiling: float
    widening: float
    outside: Outside | None = None

    @classmethod
    def fit(
        cls, kinds: Sequence[type[ForecastExpert]], outside: dict[str, int], training: Training
    ) -> tuple[Self, Outlook]:
        """Return the ensemble, and its forecasts of the replayed cases."""
        experts, opinions = dict[str, ForecastExpert](), dict[str, Opinion]()
        cases, view, correlation = training.replay.queries, training.context.view, 0.0
        for kind in kinds:
            if fitted := kind.fit(replace(training, earlier=dict(opinions))):
                experts[kind.tag], opinions[kind.tag] = fitted
            if kind is WithoutTrend:  # Later experts may learn the shared shocks by heart.
                *_, base, unit = Pooled.of(opinions, view, 0.0)
                correlation = training.replay.correlation(base, unit)
                if correlation > 1 / N_FOLDS and not len(training.context.design.knots):
                    training = replace(training, replay=training.replay.by_time(training.series))
        replay, widening = training.replay, min(correlation / _CLEARLY_SHARED, 1.0)
        blend = Blend.fit(opinions, replay, view)
        ensemble = cls(experts, blend, _ceiling(experts, opinions, cases), widening)
        if outside:
            own = ensemble._blended(opinions, cases, view)[0]
            ensemble = replace(ensemble, outside=Outside.fit(outside, own, replay, view))
        return ensemble, ensemble._outlook(opinions, cases, view)

    @property
    def filters(self) -> dict[str, StateSpace]:
        """The state-space experts in their order, up to the one with most weight."""
        found = [(k, each) for k, each in self.experts.items() if isinstance(each, StateSpace)]
        return dict(found[: 1 + np.argmax([self.blend.shares[name].sum() for name, _ in found])])

    def shares(self, cell: int) -> dict[str, float]:
        """Return each expert's weight in a cell."""
        own = {name: float(each[cell]) for name, each in self.blend.shares.items()}
        if self.outside is None:
            return own
        outer = {name: float(each[cell]) for name, each in self.outside.blend.shares.items()}
        rest = outer.pop(BLEND)
        return {name: rest * share for name, share in own.items()} | outer

    def update(
        self, states: Mapping[str, Floats], series: Series, n_known: Ints, context: Context
    ) -> dict[str, Floats]:
        """Return each expert's states after the runs' rows, of which they know the first few."""
        none = np.zeros((len(series), 0))
        return {
            name: expert.update(states.get(name, none), series, n_known, context)
            for name, expert in self.experts.items()
        }

    def forecast(
        self, states: Mapping[str, Floats] | None, queries: Queries, context: Context
    ) -> Outlook:
        """Forecast from `states` that have learned all of the runs, or else from their rows."""
        opinions, none = dict[str, Opinion](), np.zeros((len(queries.series), 0))
        for name, expert in self.experts.items():
            own = None if states is None else states.get(name, none)
            opinions[name] = expert.forecast(own, queries, context, opinions)
        made, design = self._outlook(opinions, queries, context.view), context.design
        # Replayed errors are from weights that were fitted to their own times. With shared
        # shocks, that hides a share horizon / span of their variance, and as much again is to come.
        ahead = np.where(queries.after > 0, queries.horizons, 0.0)
        span = max(design.last - design.first, 2.0)
        wider = (1 + self.widening * np.minimum(ahead / span + _TREES_HIDE, 1.0)) ** 2 - 1
        doubt = wider * made.variance
        if (design.seasons.periods > span - 0.5).any():
            # No replay has told growth from the season, so the filters' two readings count alike.
            is_next_cycle = (queries.rows.time > design.last) & (queries.after > 0)
            halfway = np.minimum(
                self.blend.pooled(_filters(self.experts, opinions), context.view).base, self.ceiling
            )
            mean = np.where(is_next_cycle & (self.outside is None), halfway, made.rates[BLEND])
            made.rates[BLEND] = made.stated[BLEND] = mean
            doubt += _wrap_doubt(queries) * is_next_cycle
        return made._replace(variance=made.variance + doubt, noise=made.noise * (1 + wider))

    def _blended(
        self, opinions: Mapping[str, Opinion], queries: Queries, view: RateView
    ) -> tuple[Opinion, Floats]:
        """Return the blend's opinion, and the experts' means as they went into it."""
        weights, means = self.blend.weights(queries), self.blend.pooled(opinions, view).means
        means = np.minimum(means, self.ceiling)
        sure = [k for k, each in enumerate(opinions.values()) if len(each.variance)]
        parts = np.array([each[1:3] for each in opinions.values() if len(each.variance)])
        say, totals = weights[sure] + (1 - weights[sure].sum(axis=0)) / len(sure), parts.sum(axis=1)
        if len(opinions.get(LagTrees.tag, Opinion(means)).variance):
            say = np.array([[list(opinions)[k] == LagTrees.tag] for k in sure], float)
        variance, noise = (say[:, None] * parts / totals[:, None]).sum(axis=0)
        total = np.exp((say * np.log(totals)).sum(axis=0))
        return Opinion((weights * means).sum(axis=0), total * variance, total * noise), means

    def _outlook(self, opinions: dict[str, Opinion], queries: Queries, view: RateView) -> Outlook:
        own, means = self._blended(opinions, queries, view)
        rates = dict(zip(opinions, means, strict=True))
        if self.outside:
            others = self.outside.opinions(own, queries)
            rates |= zip(others, self.outside.blend.pooled(others, view).means, strict=True)
            own, opinions = self.outside.joined(others, queries, view), opinions | others
        stated = {name: each.mean for name, each in opinions.items()} | {BLEND: own.mean}
        return Outlook(rates | {BLEND: own.mean}, stated, *own[1:3], self.blend.cells(queries))


def _filters(
    experts: Mapping[str, ForecastExpert], opinions: Mapping[str, Opinion]
) -> dict[str, Opinion]:
    return {name: each for name, each in opinions.items() if isinstance(experts[name], StateSpace)}


def _ceiling(
    experts: Mapping[str, ForecastExpert], opinions: Mapping[str, Opinion], cases: Queries
) -> float:
    """Targets under 100 may be percentages, or amounts that will pass it. The errors say which."""
    if not isinstance(bounded := experts.get(Bounded.tag), Bounded):
        return np.inf
    errors = {
        name: np.abs(each.mean - cases.rows.target)[~cases.is_young].sum()
        for name, each in _filters(experts, opinions).items()
    }
    own = errors.pop(Bounded.tag)
    return bounded.ceiling if own < _CLEARLY_BOUNDED * min(errors.values()) else np.inf


def _wrap_doubt(queries: Queries) -> Floats:
    """Within one cycle, a task's rise may be growth or its season. Either may be wholly right."""
    targets, firsts = np.append(queries.series.rows.target, 0.0), queries.series.starts[queries.run]
    rises = targets[firsts + np.maximum(queries.after - 1, 0)] - targets[firsts]
    return np.asarray((_RISE_IN_DOUBT * rises) ** 2)
