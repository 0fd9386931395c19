"""The experts of one rate, and their joint forecast.

    mean = sum of w_k mean_k,    log variance = sum of v_k log variance_k

The weights w are the blend's. Those of the experts that give no variance are spread evenly over
those that do, which makes v.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.blend import Blend, Pooled, cells_of
from headstart.predict.forecasting.experts.base import (
    Context,
    Fit,
    ForecastExpert,
    Opinion,
    Training,
)
from headstart.predict.forecasting.experts.state_space import Bounded, StateSpace
from headstart.predict.forecasting.series import Points, Queries, Series

_CLEARLY_SHARED = 0.01  # a correlation of tasks' errors that independent tasks seldom show
_CLEARLY_BOUNDED = 0.95  # of the best unbounded filter's error
_WILD = 3.0  # in s.d.
_RISE_IN_DOUBT = 0.6  # a forecast lies about halfway between the two readings of a rise


class Outlook(NamedTuple):
    """Forecasts of one rate.

    Attributes
    ----------
    rates, stated : (1 + n_names, n_rows)
        The blend's and each expert's, or NaN where it abstains. `stated` are as the experts gave
        them, and `rates` are held within reach of the filters.
    variance, noise, cells : (n_rows,)
    """

    rates: Floats
    stated: Floats
    variance: Floats
    noise: Floats
    cells: Ints

    @classmethod
    def gathered(cls, parts: list[tuple[Ints, Self]]) -> Self:
        """Join parts, each with the positions of its rows."""
        order = np.argsort(np.concatenate([positions for positions, _ in parts]))
        fields = zip(*(part for _, part in parts), strict=True)
        return cls(*(np.concatenate(field, axis=-1)[..., order] for field in fields))


@dataclass(frozen=True)
class Ensemble:
    """The experts that did not sit out, in the order in which they are asked.

    Attributes
    ----------
    names
        Of all experts, with those that sat out.
    ceiling : float
        What no forecast exceeds: the bounded expert's, if that beat the other filters.
    widening : float
        From 0 to 1: how clearly tasks share shocks, which widens far forecasts.
    """

    names: list[str]
    experts: dict[str, ForecastExpert]
    blend: Blend
    ceiling: float
    widening: float = 0.0

    @classmethod
    def fit(cls, fits: Mapping[str, Fit], training: Training) -> tuple[Self, Outlook]:
        """Return the ensemble, and its forecasts of the replayed cases."""
        experts, opinions = dict[str, ForecastExpert](), dict[str, Opinion]()
        for name, fit in fits.items():
            if fitted := fit(replace(training, earlier=dict(opinions))):
                experts[name], opinions[name] = fitted
        cases, blend = (
            training.replay.queries,
            Blend.fit(opinions, training.replay, training.context.view),
        )
        ensemble = cls(list(fits), experts, blend, _ceiling(experts, opinions, cases))
        outlook = ensemble._combined(opinions, cases, training.context)
        # The filters' errors show shocks that later experts may have learned by heart.
        pooled, known = Pooled.of(opinions, training.context.view), cases.after > 0
        errors = (cases.rows.target - pooled.base) / pooled.unit
        shared = _shared_share(cases.rows[known], np.clip(errors[known], -_WILD, _WILD))
        return replace(ensemble, widening=min(shared / _CLEARLY_SHARED, 1.0)), outlook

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
        made, design = self._combined(opinions, queries, context), context.design
        # Replayed errors are from a fleet's trend that was fitted to their own times. With shared
        # shocks, that hides a share horizon / span of their variance, and as much again is to come.
        ahead = np.where(queries.after > 0, queries.horizons, 0.0)
        span = max(design.last - design.first, 2.0)
        wider = (1 + self.widening * np.minimum(ahead / span, 1.0)) ** 2 - 1
        doubt = wider * (made.variance + made.noise)
        if (design.seasons.periods > span - 0.5).any():
            doubt += _wrap_doubt(queries) * (queries.rows.time > design.last)
        return made._replace(variance=made.variance + doubt)

    def _combined(
        self, opinions: Mapping[str, Opinion], queries: Queries, context: Context
    ) -> Outlook:
        cells = cells_of(queries.horizons, queries.after, self.blend.reach)
        weights, means = self.blend.weights(cells), Pooled.of(opinions, context.view).means
        places = [1 + self.names.index(name) for name in opinions]
        means, given = (
            np.minimum(means, self.ceiling),
            np.array([x.mean for x in opinions.values()]),
        )
        rates, stated = both = np.full((2, 1 + len(self.names), len(queries)), np.nan)
        both[:, 0] = (weights * means).sum(axis=0)
        both[:, places] = np.where(np.isfinite(given), [means, given], np.nan)

        sure = [k for k, each in enumerate(opinions.values()) if len(each.variance)]
        variances, noises = np.array(
            [x[1:3] for x in opinions.values() if len(x.variance)]
        ).swapaxes(0, 1)
        say = weights[sure] + (1 - weights[sure].sum(axis=0)) / len(sure)
        total = np.exp((say * np.log(variances + noises)).sum(axis=0))
        noisy = (say * noises / (variances + noises)).sum(axis=0)
        return Outlook(rates, stated, total * np.maximum(1 - noisy, 0), total * noisy, cells)


def _ceiling(
    experts: Mapping[str, ForecastExpert], opinions: Mapping[str, Opinion], cases: Queries
) -> float:
    """Targets under 100 may be percentages, or amounts that will pass it. The errors say which."""
    if not isinstance(bounded := experts.get(Bounded.tag), Bounded):
        return np.inf
    errors = {
        name: np.abs(each.mean - cases.rows.target)[~cases.is_young].sum()
        for name, each in opinions.items()
        if isinstance(experts[name], StateSpace)
    }
    own = errors.pop(Bounded.tag)
    return bounded.ceiling if own < _CLEARLY_BOUNDED * min(errors.values()) else np.inf


def _shared_share(rows: Points, errors: Floats) -> float:
    """Return the correlation of different tasks' errors at one time."""
    slots, cells = rows.slots()
    errors = errors - errors.sum() / max(len(errors), 1)
    products, pairs = (
        np.sum(np.bincount(slots, each) ** 2) - np.sum(np.bincount(cells, each) ** 2)
        for each in (errors, None)
    )
    return max(float(products * len(errors) / max(pairs * (errors @ errors), 1e-300)), 0.0)


def _wrap_doubt(queries: Queries) -> Floats:
    """Within one cycle, a task's rise may be growth or its season. Either may be wholly right."""
    targets, firsts = np.append(queries.series.rows.target, 0.0), queries.series.starts[queries.run]
    rises = targets[firsts + np.maximum(queries.after - 1, 0)] - targets[firsts]
    return np.asarray((_RISE_IN_DOUBT * rises) ** 2)
