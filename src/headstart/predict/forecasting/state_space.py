"""A state-space expert: one scale of the target, the fleet's prior, and a few dynamics."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import ranges
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.forecasting import kalman
from headstart.predict.forecasting.crossed import CrossedEffects
from headstart.predict.forecasting.dynamics import (
    PLAIN_RULES,
    choose_mixture,
    climb,
    dynamics_at,
    first_point,
)
from headstart.predict.forecasting.kalman import Dynamics, FilterRules, no_queries, run_filter
from headstart.predict.forecasting.population import Population, Regressions, fit_population
from headstart.predict.forecasting.regressors import TREND, Regressors
from headstart.predict.forecasting.scales import Moments, Scale
from headstart.predict.forecasting.series import Points, Queries, Series
from headstart.predict.forecasting.targets import RateView
from headstart.predict.preprocessing.encoder import level_codes

_MEMORY = 0.98  # a task's scale and its choice of dynamics rest on about its last 50 rows
_HALF_LIFE = 0.3  # of a row's say in the fleet's prior, as a share of the span: fleets change too
_LEAST_SAY = 0.02
_BACKFITS = 3  # of the crossed groups, in each turn
_SEARCH_ROWS, _SEARCH_TASKS = 2500, 8  # enough to place seven numbers within a stride
_LEAST_DIRECTION = 1e-3  # of a step's variance: tasks differ too little along a smaller one
_LEAST_SD = 1e-7  # in typical changes, for a task that a line fits exactly


class Opinion(NamedTuple):
    """An expert's forecasts. `slope` is the slope's part of the mean, in s.d."""

    mean: Floats
    variance: Floats
    noise: Floats
    slope: Floats
    stepped: Floats
    surprise: Floats


class Design(NamedTuple):
    """Rows with their regressors, and their levels of the categories and the crossed groups."""

    rows: Points
    columns: Floats
    levels: Ints
    codes: Ints

    @classmethod
    def of(cls, rows: Points, regressors: Regressors) -> Self:
        codes = level_codes(rows.values[:, regressors.crossed])
        return cls(rows, regressors.design(rows), regressors.levels(rows.values), codes)


@dataclass(frozen=True)
class StateSpaceExpert:
    """What all tasks share. Their own states are (n_tasks, n_dynamics, width), and kept apart.

    Attributes
    ----------
    used : (n_columns,)
        1 for each regressor that the expert uses, and else 0.
    basis : (n_columns, rank)
        A task's coefficients are its prior mean plus `basis` times standard normal ones.
    dynamics : (n_dynamics, 7)
    origin : float
        When the level began to wander from its prior.
    """

    scale: Scale
    used: Floats
    population: Population
    crossed: CrossedEffects
    basis: Floats
    n_fixed: int
    dynamics: Floats
    log_shares: Floats
    origin: float

    @classmethod
    def fit(
        cls,
        series: Series,
        regressors: Regressors,
        scale: Scale,
        view: RateView,
        *,
        trend: bool,
        most_directions: int,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the prior under the dynamics, and the dynamics under the prior, in turns."""
        rows, origin, n_fixed = series.rows, regressors.first, regressors.n_fixed
        design, observed = Design.of(rows, regressors), scale.observe(rows)
        likelihood, say = scale.likelihood(view), _say(rows, regressors)
        used = np.ones(design.columns.shape[1])
        used[TREND] = trend
        columns, levels = design.columns * used, design.levels[series.starts[1:] - 1]
        whole = _Stretch(series.starts, rows.time, observed, origin)
        chosen = _some_runs(series, rng)
        few = ranges(series.starts[chosen], series.lengths[chosen])
        starts = np.append(0, np.cumsum(series.lengths[chosen]))
        part = _Stretch(starts, rows.time[few], observed.take(few), origin)

        # Until there is a prior, sites are made under a level alone, with a wide prior.
        loads, offsets = np.full((len(rows), 1), 30.0 if likelihood.has_noise else 2.0), 0 * say
        rules = _rules(likelihood, 2.0, 1.0, 1)
        point, population = first_point(scale.first_size), None
        crossed = CrossedEffects.start(design.codes)
        for turn in range(2 if likelihood.is_exact and not crossed.means else 3):
            dynamics, shifts = dynamics_at(point), crossed.offsets(design.codes)
            targets, weights = observed[:2]
            if not likelihood.is_exact:
                targets, weights = whole.filtered(dynamics, rules, loads, offsets)[2:4]
            sites = Observed(targets - observed.offset - shifts, weights, 0 * say)
            data = whole._replace(observed=sites).regressions(dynamics, columns, say)
            if likelihood.has_noise:
                data = data._replace(least_scale=_least_scale(observed.target))
            population = fit_population(data, series.tasks, levels, regressors.blocks, population)
            basis = _basis(population.spread, n_fixed, most_directions)
            rules = _rules(likelihood, population.prior_rows, population.prior_scale, n_fixed)
            loads = columns @ basis
            shared = np.einsum("ij,ij->i", columns, population.means[series.owners])
            for _ in range(_BACKFITS if crossed.means else 0):
                learned = whole.filtered(dynamics, rules, loads, shared + shifts)
                crossed = crossed.refitted(design.codes, *learned[4:])
                shifts = crossed.offsets(design.codes)
            offsets = shared + shifts

            def evidence(
                at: Floats,
                given: tuple[FilterRules, Floats, Floats] = (rules, loads[few], offsets[few]),
            ) -> Floats:
                densities = part.filtered(dynamics_at(at), *given)[1]
                return np.add.reduceat(densities * say[few], starts[:-1])

            point = climb(evidence, point, pace=0.75 if turn else 1.5, n_sweeps=1 if turn else 2)
        assert population is not None
        mixture = choose_mixture(evidence, point)
        return cls(scale, used, population, crossed, basis, n_fixed, *mixture, origin)

    @property
    def state_shape(self) -> tuple[int, int]:
        size = kalman.N_MOVING + self.basis.shape[1]
        return len(self.dynamics), kalman.MEAN + size * (size + 3) // 2

    def first_states(self, n_tasks: int) -> Floats:
        rank = self.basis.shape[1]
        each = [kalman.first_states(Dynamics(*d), 1, rank, self.origin) for d in self.dynamics]
        return np.tile(np.stack(each, axis=1), (n_tasks, 1, 1))

    def loads(self, design: Design) -> tuple[Floats, Floats]:
        """Return the rows' loads on the task's own coefficients, and what its prior mean adds."""
        means = self.population.prior_means(design.rows.task, design.levels) * self.used
        offsets = np.einsum("ij,ij->i", design.columns, means) + self.crossed.offsets(design.codes)
        return design.columns @ (self.basis * self.used[:, None]), offsets

    def rules(self, view: RateView) -> FilterRules:
        prior = self.population.prior_rows, self.population.prior_scale
        return _rules(self.scale.likelihood(view), *prior, self.n_fixed)

    def run(
        self,
        view: RateView,
        states: Floats,
        starts: Ints,
        learned: Design,
        queries: Queries,
        asked: Design,
        *,
        is_replay: bool = False,
    ) -> tuple[Floats, Opinion]:
        """Take `states` through the `learned` rows; return the new ones and the forecasts.

        In a replay, the queries are rows that the expert was fitted to.
        """
        loads, offsets = self.loads(learned)
        target, weight, offset = self.scale.observe(learned.rows)
        rows = starts, learned.rows.time, loads, offsets + offset, target, weight
        loads, offsets = self.loads(asked)
        questions = queries.starts(len(states)), queries.after, queries.rows.time, loads
        rules, after, answers = self.rules(view), np.empty_like(states), []
        for k, dynamics in enumerate(self.dynamics.tolist()):
            own = np.ascontiguousarray(states[:, k])
            after[:, k], _, answer = run_filter(Dynamics(*dynamics), rules, own, rows, questions)
            answers.append(answer)
        means, variances, scales, evidence, slopes, stepped, surprises = np.stack(answers, axis=1)
        shares = softmax(evidence + self.log_shares[:, None], axis=0) if len(queries) else means
        scales = np.maximum(scales, _LEAST_SD**2)
        mean = np.sum(shares * means, axis=0)
        variance = np.sum(shares * (variances * scales + (means - mean) ** 2), axis=0)
        variance += 0.0 if is_replay else self.crossed.doubts(asked.codes)
        noise = self.dynamics[:, 0] @ (shares * scales)
        slope = np.sum(shares * slopes, axis=0) / np.sqrt(variance + noise)
        moments = self.scale.moments(Moments(mean + offsets, variance, noise), queries.rows, view)
        margin = self.scale.margin * np.sqrt(moments.variance + moments.noise)
        margin = np.minimum(margin, view.high / 4)
        mean = np.clip(moments.mean, view.low + margin, view.high - margin)
        return after, Opinion(
            mean,
            *moments[1:],
            slope,
            np.sum(shares * stepped, axis=0),
            np.sum(shares * surprises, axis=0),
        )


class _Stretch(NamedTuple):
    """Runs of rows that are filtered again and again, each time from the prior."""

    starts: Ints
    times: Floats
    observed: Observed
    origin: float

    def filtered(
        self, dynamics: Dynamics, rules: FilterRules, loads: Floats, offsets: Floats
    ) -> Floats:
        size, (target, weight, offset) = (len(self.starts) - 1, loads.shape[1]), self.observed
        rows = self.starts, self.times, loads, offsets + offset, target, weight
        states = kalman.first_states(dynamics, *size, self.origin)
        return run_filter(dynamics, rules, states, rows, no_queries(*size))[1]

    def regressions(self, dynamics: Dynamics, columns: Floats, say: Floats) -> Regressions:
        """Whiten the columns along with the target, as generalised least squares does."""
        white, zeros = np.zeros((columns.shape[1] + 1, len(say))), np.zeros(len(say))
        for j, column in enumerate([*columns.T, self.observed.target]):
            alone = self._replace(observed=self.observed._replace(target=np.array(column)))
            white[j] = alone.filtered(dynamics, PLAIN_RULES, np.zeros((len(say), 0)), zeros)[0]
        parts = np.split(white * np.sqrt(say), self.starts[1:-1], axis=1)
        grams = np.array([part @ part.T for part in parts])
        counts = np.add.reduceat(say, self.starts[:-1])
        return Regressions(grams[:, :-1, :-1], grams[:, :-1, -1], grams[:, -1, -1], counts, None)


def _rules(likelihood: Likelihood, rows: float, scale: float, n_fixed: int) -> FilterRules:
    step, wild = kalman.STEP_THRESHOLD, kalman.WILD
    return FilterRules(
        rows, scale, _MEMORY, step, wild, n_fixed, likelihood.has_noise, *likelihood.site_arguments
    )


def _say(rows: Points, regressors: Regressors) -> Floats:
    """Return each row's weight in the fleet's fit. On a course that tasks repeat, none is old."""
    if len(regressors.knots):
        return np.ones(len(rows))
    age = (regressors.last - rows.time) / max(regressors.last - regressors.first, 1.0)
    return np.asarray(np.clip(1.5 * 0.5 ** (age / _HALF_LIFE), _LEAST_SAY, 1.0))


def _some_runs(series: Series, rng: np.random.Generator) -> Ints:
    shuffled = rng.permutation(len(series))
    enough = int(np.searchsorted(np.cumsum(series.lengths[shuffled]), _SEARCH_ROWS)) + 1
    return np.sort(shuffled[: max(enough, _SEARCH_TASKS)])


def _least_scale(targets: Floats) -> float:
    """Return the variance of rounding to the targets' resolution."""
    gaps = np.diff(np.unique(targets))
    return max(min(float(gaps.min(initial=1.0)), 1.0) ** 2 / 12, 1e-8)


def _basis(spread: Floats, n_fixed: int, most_directions: int) -> Floats:
    """Return a root of `spread` whose later columns move none of the first `n_fixed` rows."""
    root = np.linalg.cholesky(spread)
    vectors, sizes, _ = np.linalg.svd(root[n_fixed:, n_fixed:])
    rank = min(most_directions, int(np.sum(sizes**2 > _LEAST_DIRECTION)))
    rest = np.vstack([np.zeros((n_fixed, rank)), (vectors * sizes)[:, :rank]])
    return np.hstack([root[:, :n_fixed], rest])
