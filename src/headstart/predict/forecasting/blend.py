"""One rate's experts, and the weights that they earn by horizon on replayed forecasts."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.families.likelihood import GAUSSIAN, Observed
from headstart.predict.forecasting.horizons import (
    AGES,
    BANDS,
    N_BANDS,
    N_CELLS,
    YOUNG_ROWS,
    cells_of,
)
from headstart.predict.forecasting.lags import LagInputs
from headstart.predict.forecasting.regressors import Regressors
from headstart.predict.forecasting.replay import Replay
from headstart.predict.forecasting.series import Queries, Series
from headstart.predict.forecasting.state_space import Design, StateSpaceExpert
from headstart.predict.forecasting.targets import RateView
from headstart.predict.forecasting.weighing import cell_weights, is_shock, lifts, shared_share
from headstart.predict.hierarchical.boosting import Forests

EXPERTS = ("with_trend", "without_trend", "lag_trees", "static")

_PRIOR = np.array([0.2, 0.2, 0.6])  # of the first three
_STATIC_PRIOR = np.array([1.0, 0.0])  # of their blend, and of the static pool
# Cases share their shocks, so the prior's pull grows by this share of them. Held ones share most.
_DOUBT, _STATIC_DOUBT = 0.05, 0.3
_PLAIN_REACH = 3.0  # in the plain expert's s.d.: how far above it the other may set a new record
_MOST_STAKE = 10.0
_CLEARLY_SHARED = 0.01  # a correlation of tasks' errors that independent tasks seldom show
_FEWEST_FOR_TREES = 100  # rows: with fewer, the cases are the same few rows over and over
# Errors are capped, in s.d., or the trees would learn a few wild tasks by heart. But where
# the noise is skewed, as with rare events, the large errors are what makes the total.
_ERROR_CAP, _ROBUST_CAP, _SKEWED_CAP = 4.0, 3.0, 30.0
_SKEWED_ERROR = 0.5  # of the total: with smaller errors, a bias comes from trends and not from skew
_STATIC_REACH = 3.0  # the static pool may move a forecast by this many s.d. at most
_RISE_IN_DOUBT = 0.6  # a forecast lies about halfway between the two readings of a rise
_KEPT_DISTANCE = 0.1  # the share of the way to a limit of the rate that the trees must leave


class Opinions(NamedTuple):
    """A head's forecasts.

    Attributes
    ----------
    means : (n_experts, n_rows)
        In the order of `EXPERTS`.
    blend, variance, noise : (n_rows,)
        The weighted mean, its variance, and the variance of the rate around it.
    """

    means: Floats
    blend: Floats
    variance: Floats
    noise: Floats


class _Filtered(NamedTuple):
    """The filters' (2, n_rows) forecasts, their mean, its s.d., and the trees' inputs."""

    means: Floats
    variances: Floats
    noises: Floats
    base: Floats
    unit: Floats
    steady: Floats
    inputs: Floats
    horizons: Floats


@dataclass(frozen=True)
class Blend:
    """Two state-space experts, trees that correct their mean, and room for the static pool.

    Attributes
    ----------
    shares : (n_cells, 3)
        The weights of the experts that move in time, among themselves.
    static_share : (n_cells,)
    reach : float
        The longest horizon that was replayed, in steps. The trees fade beyond it.
    largest : float
        The largest rate that was fitted.
    lifts : (2, 2)
        The factors that keep each filter's totals right, for old tasks and for young ones.
    widening : float
        From 0 to 1: how clearly tasks share shocks, which widens far forecasts.
    """

    experts: list[StateSpaceExpert]
    lags: LagInputs
    forests: Forests | None
    shares: Floats
    static_share: Floats
    reach: float
    largest: float
    lifts: Floats
    widening: float = 0.0

    @classmethod
    def fit(
        cls,
        experts: list[StateSpaceExpert],
        lags: LagInputs,
        regressors: Regressors,
        view: RateView,
        cases: Replay,
        static: Floats,
        *,
        trees: bool,
        rng: np.random.Generator,
        n_threads: int,
    ) -> tuple[Self, Opinions]:
        """Return the blend and its forecasts of the cases. Only held ones have a `static` rate."""
        queries = cases.queries
        horizons = queries.horizons(cases.runs)
        known = horizons[np.isfinite(horizons)]
        reach = max(float(np.quantile(known, 0.97)), 1.0) if len(known) else 1.0
        blend = cls(
            experts,
            lags,
            None,
            np.tile(_PRIOR, (N_CELLS, 1)),
            np.zeros(N_CELLS),
            reach,
            float(cases.runs.rows.target.max()),
            np.ones((2, 2)),
        )
        filtered = blend._filter(regressors, view, None, cases.runs, queries, is_replay=True)
        skewed, targets = _is_skewed(view, filtered.means, cases), queries.rows.target
        if skewed and view.high == np.inf:
            parts = [_is_young(queries) == age for age in (0, 1)]
            factors = [lifts(filtered.means[:, p], targets[p], cases.targets[p]) for p in parts]
            blend = replace(blend, lifts=np.column_stack(factors))
            filtered = blend._filter(regressors, view, None, cases.runs, queries, is_replay=True)
        cap = _SKEWED_CAP if skewed else _ERROR_CAP if view.noise.is_exact else _ROBUST_CAP
        errors = np.clip((targets - filtered.base) / filtered.unit, -cap, cap)
        tame = np.clip(errors, -_ROBUST_CAP, _ROBUST_CAP)
        # Other tasks give away a shock that all felt, so the trees would learn it by heart and
        # forecast it again. Only a course that each task follows in its turn does come again.
        calm = ~is_shock(queries.rows, tame, queries.after > 0) | lags.with_time
        if trees and len(np.unique(cases.targets[calm])) >= _FEWEST_FOR_TREES:
            forests = _grow(filtered.inputs[calm], errors[calm], cases.folds[calm], rng, n_threads)
            blend = replace(blend, forests=forests)

        plain = np.sqrt(filtered.variances[0] + filtered.noises[0])
        stakes = np.minimum(filtered.unit / plain, _MOST_STAKE)  # a task's large rates count more

        def misses(predictions: Floats) -> Floats:
            moves = (predictions - filtered.base) / filtered.unit
            return np.asarray(np.clip(moves - errors, -3 * cap, 3 * cap) * stakes)

        cells = cells_of(horizons, queries.after, reach)
        shared = shared_share(queries.rows[queries.after > 0], tame[queries.after > 0])
        blend = replace(blend, widening=min(shared / _CLEARLY_SHARED, 1.0))
        first = blend._mix(view, filtered, queries, cases.folds, static)
        shares = cell_weights(misses(first.means[:-1]), cells, AGES, _PRIOR, _DOUBT)
        blend = replace(blend, shares=shares)
        second = blend._weigh(filtered, queries, first.means[:-1], static)
        pair = misses(np.array([second.blend, second.means[-1]]))[:, cases.held]
        # Only old tasks are held back, so the static pool's weight depends on the horizon alone.
        bands, same = BANDS[cells[cases.held]], np.zeros(N_BANDS, np.int64)
        shares = cell_weights(pair, bands, same, _STATIC_PRIOR, _STATIC_DOUBT)[BANDS]
        # One cut-off's luck must not give a say to a pool that is far behind.
        own, static_own = np.sum(pair**2, axis=1) + 1e-12
        blend = replace(blend, static_share=shares[:, 1] * min(own / static_own, 1.0) ** 2)
        return blend, blend._weigh(filtered, queries, first.means[:-1], static)

    @property
    def weights(self) -> Floats:
        """(n_cells, n_experts)."""
        return np.column_stack([self.shares * (1 - self.static_share[:, None]), self.static_share])

    def first_states(self, n_tasks: int) -> Floats:
        """Return (n_tasks, width): the experts' states, side by side."""
        return _joined([expert.first_states(n_tasks) for expert in self.experts])

    def split(self, states: Floats) -> list[Floats]:
        """Return each expert's (n_tasks, n_dynamics, width) states."""
        shapes = [expert.state_shape for expert in self.experts]
        parts = np.split(states, np.cumsum([a * b for a, b in shapes])[:-1], axis=1)
        return [part.reshape(len(part), *shape) for part, shape in zip(parts, shapes, strict=True)]

    def advanced(
        self, regressors: Regressors, view: RateView, states: Floats, series: Series
    ) -> Floats:
        """Return the states after each run's rows."""
        design, none = Design.of(series.rows, regressors), np.zeros(0, np.int64)
        queries, asked = (
            Queries(none, none, series.rows[none]),
            Design.of(series.rows[none], regressors),
        )
        pairs = zip(self.experts, self.split(states), strict=True)
        return _joined([e.run(view, s, series.starts, design, queries, asked)[0] for e, s in pairs])

    def consult(
        self,
        regressors: Regressors,
        view: RateView,
        states: Floats | None,
        series: Series,
        queries: Queries,
        static: Floats,
    ) -> Opinions:
        """Forecast from `states` that have learned all of `series`, or else filter it afresh."""
        filtered = self._filter(regressors, view, states, series, queries)
        made = self._mix(view, filtered, queries, np.full(len(queries), -1), static)
        # Replayed errors are from a fleet's trend that was fitted to their own times. With shared
        # shocks, that hides a share horizon / span of their variance, and as much again is to come.
        ahead = np.where(queries.after > 0, filtered.horizons, 0.0)
        span = max(regressors.last - regressors.first, 2.0)
        wider = (1 + self.widening * np.minimum(ahead / span, 1.0)) ** 2 - 1
        doubt = wider * (made.variance + made.noise)
        if (self.lags.periods > span - 0.5).any():
            doubt += _wrap_doubt(series, queries) * (queries.rows.time > regressors.last)
        return made._replace(variance=made.variance + doubt)

    def _filter(
        self,
        regressors: Regressors,
        view: RateView,
        states: Floats | None,
        series: Series,
        queries: Queries,
        *,
        is_replay: bool = False,
    ) -> _Filtered:
        starts, rows, asked = series.starts, series.rows, queries
        if states is None:
            each = [expert.first_states(len(series)) for expert in self.experts]
        else:
            each, starts, rows = self.split(states), 0 * starts, rows[:0]
            asked = replace(queries, after=0 * queries.after)
        designs = Design.of(rows, regressors), Design.of(queries.rows, regressors)
        opinions = [
            expert.run(view, own, starts, designs[0], asked, designs[1], is_replay=is_replay)[1]
            for expert, own in zip(self.experts, each, strict=True)
        ]
        means, variances, noises, slopes, stepped, surprises = np.stack(opinions, axis=1)
        variances, noises = np.maximum(variances, 1e-250), np.maximum(noises, 1e-250)
        means *= self.lifts[:, _is_young(queries)]
        # A multiplicative forecast from few rows can be many times anything that was ever seen.
        ceiling = np.maximum(
            means[0] + _PLAIN_REACH * np.sqrt(variances[0] + noises[0]), self.largest
        )
        shrink = np.where(
            means[1] > ceiling, np.abs(ceiling) / np.maximum(np.abs(means[1]), 1e-300), 1.0
        )
        means[1] = np.minimum(means[1], ceiling)
        variances[1], noises[1] = (
            each[1] * np.clip(shrink, 1e-3, 1) ** 2 for each in (variances, noises)
        )
        # The trees move a forecast in units of the smaller s.d., as either can be far too large.
        base, unit = means.mean(axis=0), np.sqrt((variances + noises).min(axis=0))
        given = [(means[0] - base) / unit, slopes.mean(axis=0), surprises.mean(axis=0)]
        inputs = self.lags.of_queries(series, queries, base, unit, given)
        steady, horizons = 1 - stepped.max(axis=0), queries.horizons(series)
        return _Filtered(means, variances, noises, base, unit, steady, inputs, horizons)

    def _mix(
        self, view: RateView, filtered: _Filtered, queries: Queries, folds: Ints, static: Floats
    ) -> Opinions:
        base, moves = filtered.base, np.zeros(len(queries))
        if self.forests is not None:
            fading = self.reach / np.where(
                queries.after > 0, np.maximum(filtered.horizons, self.reach), self.reach
            )
            moves = self.forests.predict(filtered.inputs, folds) * filtered.unit * fading
        room = (1 - _KEPT_DISTANCE) * (np.array([[view.low], [view.high]]) - base)
        trees = base + np.clip(moves * filtered.steady, *room)
        return self._weigh(filtered, queries, np.vstack([filtered.means, trees]), static)

    def _weigh(
        self, filtered: _Filtered, queries: Queries, means: Floats, static: Floats
    ) -> Opinions:
        cells = cells_of(filtered.horizons, queries.after, self.reach)
        shares = self.shares[cells].T
        dynamic = np.sum(shares * means, axis=0)
        # After a step in its level, a task's older rows mislead the static pool.
        pull = np.clip(
            np.nan_to_num(static - dynamic), *np.outer([-1, 1], _STATIC_REACH * filtered.unit)
        )
        pull *= filtered.steady
        own = shares[:2] + shares[2] / 2
        total = np.exp(np.sum(own * np.log(filtered.variances + filtered.noises), axis=0))
        noisy = np.sum(own * filtered.noises / (filtered.variances + filtered.noises), axis=0)
        blend = dynamic + self.static_share[cells] * pull
        return Opinions(
            np.vstack([means, dynamic + pull]), blend, total * (1 - noisy), total * noisy
        )


def _wrap_doubt(series: Series, queries: Queries) -> Floats:
    """Within one cycle, a task's rise may be growth or its season. Either may be wholly right."""
    targets, firsts = np.append(series.rows.target, 0.0), series.starts[queries.run]
    rises = targets[firsts + np.maximum(queries.after - 1, 0)] - targets[firsts]
    return np.asarray((_RISE_IN_DOUBT * rises) ** 2)


def _is_young(queries: Queries) -> Ints:
    return (queries.after <= YOUNG_ROWS).astype(np.int64)


def _is_skewed(view: RateView, means: Floats, cases: Replay) -> bool:
    """Say whether the rates are amounts whose noise is about as large as they are."""
    targets = cases.queries.rows.target
    if cases.runs.rows.target.min() < 0 or not view.noise.is_exact:
        return False
    total = min(targets.sum(), np.sum(view.high - targets))
    return bool(np.abs(means - targets).sum(axis=1).min() > _SKEWED_ERROR * total)


def _joined(states: list[Floats]) -> Floats:
    return np.hstack([each.reshape(len(each), each.shape[1] * each.shape[2]) for each in states])


def _grow(
    inputs: Floats, errors: Floats, folds: Ints, rng: np.random.Generator, n_threads: int
) -> Forests:
    observed = Observed(errors, np.ones(len(errors)), np.zeros(len(errors)))
    return Forests.grow(
        inputs,
        observed,
        np.array([0, len(errors)]),
        folds,
        intercept_penalty=1e12,  # the filter has the tasks' levels already
        likelihood=GAUSSIAN,
        rng=rng,
        n_threads=n_threads,
    )
