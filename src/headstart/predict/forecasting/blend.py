"""Weights for the experts by horizon, stacked on replayed forecasts.

Forecasts fall in *cells*, by how far ahead they are, how much of their task is known, and whether
it has stopped. In each, the weights w minimise the sum over the replayed cases of

    huber((w . forecasts - target) / unit)

where a case's unit is the s.d. of its own forecast, so that every series has the same say.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.aggregation.stacking import stack
from headstart.predict.forecasting.experts.base import Opinion
from headstart.predict.forecasting.experts.naive import LastValue
from headstart.predict.forecasting.rates import RateView, huber
from headstart.predict.forecasting.replay import Replay
from headstart.predict.forecasting.series import YOUNG_ROWS, Queries

BLEND = "blend"  # its name, where it is itself weighed

_EDGES = np.array([1.5, 2.5, 3.5, 5.5, 8.5, 16.5, 48.5])  # between the bands of horizon, in steps
_N_BANDS = len(_EDGES) + 1
# Old tasks, young ones and those that have stopped have all the bands. A task with no rows has one.
_OLD, _YOUNG, _STOPPED, _NEW = range(4)
N_CELLS = _NEW * _N_BANDS + 1
AGES = np.arange(N_CELLS) // _N_BANDS

# In s.d. Where the noise is skewed, as with rare events, the large errors are what makes the total.
_THRESHOLD, _SKEWED_THRESHOLD = 1.0, 30.0
_FARTHEST, _ROBUST_FARTHEST = (10.0, 100.0), 3.0
_PRIOR_CASES, _PARENT_CASES = 40.0, 100.0  # the pull of the prior, and of a wider set of cells
_OWN_LOSSES = 0.1  # with none, a wild expert earns weight by cancelling chance errors
_BREADTH, _MOST_DOUBT, _SHARPNESS = 600, 0.85, 4.0
_NEARLY = 0.95
_DOUBT = 0.05  # cases share their shocks, so that pull grows by this share of them


@compiled
def cells_of(horizons: Floats, rows_seen: Ints, reach: float, has_stopped: Bools) -> Ints:
    """Return each forecast's cell. One beyond `reach`, where no replay went, counts as at it."""
    cells = np.full(len(horizons), N_CELLS - 1)
    for i in range(len(cells)):
        if rows_seen[i]:
            age = _STOPPED if has_stopped[i] else _YOUNG if rows_seen[i] <= YOUNG_ROWS else _OLD
            cells[i] = np.searchsorted(_EDGES, min(horizons[i], reach)) + _N_BANDS * age
    return cells


class Pooled(NamedTuple):
    """Opinions made ready to be averaged.

    Attributes
    ----------
    means, is_heard : (n_experts, n_rows)
        An expert that abstains, or is out of reach, is not heard and has `base`.
    base, unit : (n_rows,)
        The mean of the experts that gave a variance, and the least of their s.d., as any of those
        can be far too large.
    """

    means: Floats
    is_heard: Bools
    base: Floats
    unit: Floats

    @classmethod
    def of(cls, opinions: Mapping[str, Opinion], view: RateView, farthest: float) -> Self:
        means = np.array([each.mean for each in opinions.values()])
        sure = np.array([each[:3] for each in opinions.values() if len(each.variance)])
        return cls(*_pool(means, sure, farthest, view.low, view.high))


@compiled
def _pool(
    means: Floats, sure: Floats, farthest: float, low: float, high: float
) -> tuple[Floats, Bools, Floats, Floats]:
    """`sure` is (n_experts, 3, n_rows): the mean, variance and noise of those that give them."""
    held, is_heard = np.empty(means.shape), np.empty(means.shape, np.bool_)
    base, unit = np.zeros(means.shape[1]), np.full(means.shape[1], np.inf)
    for i in range(len(base)):
        apart = 0.0
        for k in range(len(sure)):
            base[i] += sure[k, 0, i] / len(sure)
            unit[i] = min(unit[i], math.sqrt(sure[k, 1, i] + sure[k, 2, i]))
        for k in range(len(sure)):
            apart = max(apart, abs(sure[k, 0, i] - base[i]))
        for k in range(len(means)):
            is_heard[k, i] = abs(means[k, i] - base[i]) <= farthest * unit[i] + apart
            held[k, i] = min(max(means[k, i] if is_heard[k, i] else base[i], low), high)
    return held, is_heard, base, unit


@dataclass(frozen=True)
class Blend:
    """The experts' weights.

    Attributes
    ----------
    shares : dict of (n_cells,)
    reach : float
        The longest horizon that was replayed, in steps.
    farthest : float
        In s.d. from the filters. Targets have not come near, so a forecast beyond it is a slip.
    threshold : float
        Of Huber's loss.
    """

    shares: dict[str, Floats]
    reach: float
    farthest: float
    threshold: float

    @classmethod
    def fit(cls, opinions: Mapping[str, Opinion], replay: Replay, view: RateView) -> Self:
        """Stack all cases, then each age, then each cell, each drawn towards the wider one.

        The widest prior falls with the square of how far an expert is behind the best.
        """
        cases, targets = replay.queries, replay.queries.rows.target
        known = cases.horizons[np.isfinite(cases.horizons)]
        reach = max(float(np.quantile(known, 0.97)), 1.0) if len(known) else 1.0
        *_, base, unit = Pooled.of(opinions, view, 0.0)
        seen = 2 * float(np.quantile(np.abs(targets - base) / unit, 0.998))
        farthest = (
            min(max(seen, _FARTHEST[0]), _FARTHEST[1]) if view.noise.is_exact else _ROBUST_FARTHEST
        )
        threshold = _SKEWED_THRESHOLD if view.is_skewed(base, targets) else _THRESHOLD
        errors = (Pooled.of(opinions, view, farthest).means - targets) / unit
        cells = cells_of(cases.horizons, cases.after, reach, cases.has_stopped)

        def stacked(chosen: Ints, prior: Floats, n_prior: float) -> Floats:
            if not len(chosen):
                return prior
            scorer = huber(
                errors[:, chosen], np.zeros(len(chosen)), np.ones(len(chosen)), threshold
            )
            found = stack(scorer, np.maximum(prior, 1e-3), cases.run[chosen], own=_OWN_LOSSES)
            # Where events are rare, the few large errors are all the evidence that there is.
            sizes = np.minimum(np.abs(found @ errors[:, chosen]), threshold) ** 2 + 1e-9
            n_cases = min(3 * sizes.sum() ** 2 / (sizes @ sizes), len(chosen))
            say = n_cases / (n_cases * (1 + _DOUBT) + n_prior)
            return np.asarray(say * found + (1 - say) * prior)

        squares = (np.minimum(np.abs(errors), farthest) ** 2).mean(axis=1) + 1e-9
        fitness = (squares - _NEARLY * squares.min()) ** -2.0
        overall = stacked(np.arange(len(cases)), fitness / fitness.sum(), _PRIOR_CASES)
        priors = [overall] * (_NEW + 1)
        if LastValue.tag in opinions:
            priors[_STOPPED] = np.array([name == LastValue.tag for name in opinions], float)
        ages = [
            stacked(np.flatnonzero(AGES[cells] == age), prior, _PARENT_CASES)
            for age, prior in enumerate(priors)
        ]
        shares = [
            stacked(np.flatnonzero(cells == cell), ages[age], _PARENT_CASES)
            for cell, age in enumerate(AGES)
        ]
        table = np.array(shares)
        # A replay flatters whatever was fitted to its times, such as the trees. So the
        # narrower it is, the more goes to all the experts that did about as well.
        doubt = min(_BREADTH / (_BREADTH + replay.breadth), _MOST_DOUBT)
        # With rare events the noise hides how much worse an expert is, so none gets that credit.
        for age in (_OLD, _YOUNG) if threshold == _THRESHOLD else ():
            if (own := AGES[cells] == age).any():
                scorer = huber(errors[:, own], np.zeros(own.sum()), np.ones(own.sum()), threshold)
                even = (scorer.loss(scorer.values).mean(axis=1) + 1e-9) ** -_SHARPNESS
                table += doubt * np.equal(AGES, age)[:, None] * (even / even.sum() - table)
        by_name = dict(zip(opinions, table.T.copy(), strict=True))
        return cls(by_name, reach, farthest, threshold)

    def pooled(self, opinions: Mapping[str, Opinion], view: RateView) -> Pooled:
        return Pooled.of(opinions, view, self.farthest)

    def cells(self, queries: Queries) -> Ints:
        return cells_of(queries.horizons, queries.after, self.reach, queries.has_stopped)

    def weights(self, queries: Queries) -> Floats:
        """Return (n_experts, n_queries)."""
        return self._table[:, self.cells(queries)]

    @cached_property
    def _table(self) -> Floats:
        return np.array(list(self.shares.values()))
