"""Demand that was not met, where a target is only a lower limit.

It is filled in by stochastic EM (Nielsen, 2000): each such row is forecast from its task's earlier
rows, a demand is drawn from the part of that forecast above the limit, and the filters are fitted
again. A draw, unlike a mean, keeps the spread that quantiles need. Each round first moves all the
forecasts' means and variances to where the censored likelihood is highest, which saves most rounds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import gammainc, gammainccinv, ndtr, ndtri

from headstart._utils.arrays import Bools, Floats
from headstart._utils.hashing import row_hashes
from headstart.predict.families.count import Count, to_normal
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.positive import Positive
from headstart.predict.forecasting.fleet import Fleet
from headstart.predict.forecasting.panel import Panel, stamps_of
from headstart.predict.forecasting.rates import AmountView, CountView, RateView, view_of
from headstart.predict.forecasting.support import tuned
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.preprocessing.rows import Rows

_WIDTH = 0.01  # in s.d.: an amount's density is its chance of lying so near
_FARTHEST = 4.0  # in s.d.: a limit beyond this is taken to be the whole demand
_MOST_ROWS = 4000  # on which the likelihood is taken
_MIDDLE_WAY = 0.006  # in nats a row, for the gamma: rows under their limits say little of tails


@dataclass(frozen=True)
class GammaView(AmountView):
    """Amounts whose tail lies between the normal's and the lognormal's."""

    def quantiles(self, rate: Floats, variance: Floats, rows: Rows, scores: Floats) -> Floats:
        shape, scale = self._parameters(rate, variance, rows)
        return np.asarray(scale * gammainccinv(shape, ndtr(-scores)))

    def normal_scores(self, rate: Floats, variance: Floats, rows: Rows, uniform: Floats) -> Floats:
        shape, scale = self._parameters(rate, variance, rows)
        return to_normal(gammainc(shape, np.maximum(rows.target, 0) / scale))

    def _parameters(self, rate: Floats, variance: Floats, rows: Rows) -> tuple[Floats, Floats]:
        rate = np.maximum(rate, 0.01 * np.sqrt(variance))
        return rate**2 / variance, variance / rate * rows.exposure


class Demand(NamedTuple):
    """Forecasts of some rows' demand. `rows.unmet` is NaN where the target is all of it."""

    view: RateView
    rate: Floats
    variance: Floats
    rows: Rows

    @classmethod
    def of(cls, fleet: Fleet, tasks: Tasks, rows: Rows) -> "Demand":
        outlooks = tasks.forecast(fleet, rows)
        family = fleet.support if isinstance(fleet.support, Count) else fleet.family
        return cls(
            view_of(family), fleet.served(outlooks), outlooks[0].variance + outlooks[0].noise, rows
        )

    def unmet(self, seed: int) -> Floats:
        """Draw how far demand went past each target. A row's draw is the same in every round."""
        assert self.rows.unmet is not None
        keys = np.column_stack(
            [self.rows.task, stamps_of(self.rows)[:, 0], np.full(self.rows.size, seed)]
        )
        uniform = ((row_hashes(keys) >> np.uint64(11)) + 0.5) / 2**53
        limits = self._scores(0.0, 0.0)
        scores = -ndtri(uniform * ndtr(-np.minimum(limits, _FARTHEST)))
        drawn = self.view.quantiles(self.rate, self.variance, self.rows, scores[None])[0]
        return np.asarray(np.maximum(drawn - self.rows.target, 0.0) + 0 * self.rows.unmet)

    def moved(self, point: Floats) -> "Demand":
        """Move the means by `point[0]` s.d., and the log of the variances by `point[1]`."""
        shifts = point[0] * np.sqrt(self.variance)
        if self.view.low == 0:
            shifts = self.rate * np.expm1(np.clip(shifts / np.maximum(self.rate, 1e-100), -1, 1))
        return self._replace(rate=self.rate + shifts, variance=self.variance * np.exp(point[1]))

    def likeliest(self) -> tuple[float, Floats]:
        """Return the least censored negative log likelihood of any `moved`, and that point."""
        assert self.rows.unmet is not None
        is_limit: Bools = ~np.isnan(self.rows.unmet)
        width = _WIDTH * np.sqrt(self.variance) * self.rows.exposure
        width *= not isinstance(self.view, CountView)

        def loss(point: Floats) -> float:
            moved = self.moved(point)
            upper = np.where(is_limit, 1.0, ndtr(moved._scores(width, 1.0)))
            chances = np.maximum(upper - ndtr(moved._scores(-width, 0.0)), 0.0)
            return float(point @ point - np.log(chances + 1e-6).sum())

        simplex = [[0, 0], [0.3, 0], [0, 0.4]]
        options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.5}
        found = scipy.optimize.minimize(loss, np.zeros(2), method="Nelder-Mead", options=options)
        return float(found.fun), found.x

    def _scores(self, offset: Floats | float, uniform: float) -> Floats:
        rows = self.rows._replace(target=self.rows.target + offset)
        shares = np.full(rows.size, uniform)
        return self.view.normal_scores(self.rate, self.variance, rows, shares)


def with_demand(panel: Panel, fit: Callable[[Panel], Fleet], n_rounds: int, seed: int) -> Panel:
    """Draw the panel's unmet demand again, with a fleet from `fit` in each round."""
    assert panel.unmet is not None
    limits = np.flatnonzero(~np.isnan(panel.unmet))
    for _ in range(n_rounds if len(limits) else 0):
        fleet, tasks = fit(panel), Tasks(panel, [{}])
        rows = panel.rows
        if panel.steps:  # the steps with no line are part of the likelihood
            rows = _with_zeros(panel)
        some = np.random.default_rng(seed).permutation(rows.size)[:_MOST_ROWS]
        seen = Demand.of(fleet, tasks, rows.take(np.sort(some)))
        shapes = [seen.view]
        if isinstance(
            fleet.support, Positive
        ):  # only the likelihood can tell what its tail is like
            lognormal = view_of(tuned(fleet.support, seen.rate, seen.variance, seen.rows.demanded))
            shapes = [lognormal, GammaView(fleet.support), view_of(Gaussian())]
        found = [seen._replace(view=shape).likeliest() for shape in shapes]
        starts = [_MIDDLE_WAY * seen.rows.size * isinstance(x, GammaView) for x in shapes]
        best = int(np.argmin(np.subtract([loss for loss, _ in found], starts)))
        demand, point = Demand.of(fleet, tasks, panel.rows.take(limits)), found[best][1]
        unmet = np.full(len(panel.task), np.nan)
        unmet[limits] = demand._replace(view=shapes[best]).moved(point).unmet(seed)
        panel = replace(panel, unmet=unmet)
    return panel


def _with_zeros(panel: Panel) -> Rows:
    """Return some of a ledger's series as they were sold, with their limits marked."""
    assert panel.steps is not None
    assert panel.unmet is not None
    rows = replace(panel, unmet=None).latest_steps(len(panel.steps.stamps))
    low, high = panel.span(rows)
    return rows._replace(unmet=np.where(high > low, panel.unmet[high - 1], np.nan))
