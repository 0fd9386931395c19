"""Structural time series experts: a Kalman filter for each task, under the fleet's prior.

With u the task's unit and g the expert's scale,

    g(y / u) = x . (prior mean + basis @ s) + crossed effects + level + deviation + noise

where x are the design's columns. The filter follows s, the level and the deviation under a few
dynamics, which each task mixes by its own evidence.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import ranges
from headstart.aggregation.calibration import total_factor
from headstart.basis.crossed import Crossing
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.forecasting import kalman
from headstart.predict.forecasting.design import TREND, Design, level_totals
from headstart.predict.forecasting.dynamics import (
    PLAIN_RULES,
    choose_mixture,
    climb,
    dynamics_at,
    first_point,
)
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.kalman import Dynamics, FilterRules, no_queries, run_filter
from headstart.predict.forecasting.population import Population, Regressions, fit_population
from headstart.predict.forecasting.scales import (
    LogitScale,
    LogScale,
    Moments,
    PlainScale,
    Scale,
    additive_scale,
    multiplicative_scale,
)
from headstart.predict.forecasting.series import Points, Queries, Series
from headstart.predict.forecasting.units import Units

_MEMORY = 0.98  # a task's scale and its choice of dynamics rest on about its last 50 rows
_HALF_LIFE = 0.3  # of a row's say in the fleet's prior, as a share of the span: fleets change too
_LEAST_SAY = 0.02
_BACKFITS = 3  # of the crossed groups, in each turn
_WILD = 6.0  # in s.d.: a larger error counts as one of this size, so it spoils no crossed level
_SEARCH_ROWS, _SEARCH_TASKS = 10_000, 8  # enough to place seven numbers within a stride
_SEARCH_LENGTH = 750
_MOST_ERAS, _ERA_WORK = 6, 1e8  # each era filters all rows again, at this many products in all
_LEAST_DIRECTION = 1e-3  # of a step's variance: tasks differ too little along a smaller one
_UNIT_DRIFT = 0.2  # in the logarithm: a task whose unit has moved further is filtered again
_LEVEL_DOUBT = (
    0.5  # in units, which are made from a task's rows and so must not give its level away
)
_PLAIN_REACH = 3.0  # in the additive expert's s.d.: how far above it the other may set a record
_CHANCE_BIAS = 0.05  # of a total: shocks that tasks share can cause this much, however many rows
_CEILINGS, _NEAR_CEILING = (1.0, 100.0), 0.85


@dataclass(frozen=True)
class CrossedEffects:
    """Random intercepts of groups that cut across tasks, such as the clerk of a row.

    They are fitted to the filter's one-step errors, where levels and seasons no longer hide them.
    Each group has its levels' posterior means and variances. The last is an unknown level's.
    """

    means: list[Floats]
    variances: list[Floats]

    @classmethod
    def start(cls, codes: Ints) -> Self:
        """Begin with no effects, given the rows' (n_rows, n_groups) levels."""
        sizes = codes.max(axis=0) + 2
        return cls([np.zeros(size) for size in sizes], [np.ones(size) for size in sizes])

    def offsets(self, codes: Ints) -> Floats:
        return level_totals(self.means, codes)

    def doubts(self, codes: Ints) -> Floats:
        """Return how much more a later row's error varies than that of a row that was fitted.

        A fitted row drew its level's effect towards itself, which hid as much variance as the
        effect still has.
        """
        return level_totals(self.variances, codes) + sum(
            float(np.median(v)) for v in self.variances
        )

    def refitted(self, codes: Ints, errors: Floats, precisions: Floats) -> Self:
        """Fit again, given the errors that were made with these effects as offsets."""
        limits, rows = _WILD / np.sqrt(precisions), Crossing(codes.T, precisions)
        targets = np.clip(errors, -limits, limits) + self.offsets(codes)
        ridges = 1 / np.array([own[-1] for own in self.variances])
        found = rows.fit(targets, np.ones((len(codes), 1)), np.zeros(1), ridges, has_noise=False)
        means = [np.zeros(len(own)) for own in self.means]
        variances = [own + 1 / ridge for own, ridge in zip(means, found.ridges, strict=True)]
        for f, doubts in enumerate(rows.variances(found.ridges)):
            levels = rows.levels[f]
            means[f][levels], variances[f][levels] = found.effects[f], doubts
        return type(self)(means, variances)


@dataclass(frozen=True)
class StateSpace(ForecastExpert):
    """What all tasks share. A task's state is its unit, and then a filter for each dynamics.

    Attributes
    ----------
    units
        None where the scale needs none, as a logarithm does not.
    basis : (n_columns, rank)
    dynamics : (n_dynamics, 7)
    lifts : (2,)
        The factors that keep totals right, for old tasks and for young ones.
    largest : float
        The largest rate that was fitted.
    """

    has_trend: ClassVar[bool] = False

    scale: Scale
    units: Units | None
    population: Population
    crossed: CrossedEffects
    basis: Floats
    dynamics: Floats
    log_shares: Floats
    lifts: Floats
    largest: float

    @classmethod
    def fit_on(cls, kind: type[PlainScale], training: Training) -> tuple[Self, Opinion]:
        """Fit on a scale of this kind, in each task's own unit if the scale depends on one."""
        series, units = training.series, None
        if kind is PlainScale or (kind is LogScale and not series.rows.target.all()):
            levels = training.context.design.levels(series.rows.values[series.starts[1:] - 1])
            units = (
                Units.fit(series, levels[:, 1:]) if np.isinf(training.context.view.high) else None
            )
        scale = kind.fit(_in_units(series, _units_of(units, series)), training.context.view)
        return cls.fit_with(scale, units, training)

    @classmethod
    def fit_with(
        cls, scale: Scale, units: Units | None, training: Training
    ) -> tuple[Self, Opinion]:
        """Fit the prior under the dynamics, and the dynamics under the prior, in turns."""
        design, view = training.context
        series = _in_units(training.series, _units_of(units, training.series))
        rows, n_fixed = series.rows, design.n_fixed
        observed, codes = scale.observe(rows), design.codes(rows.values)
        likelihood, say = scale.likelihood(view), _say(rows, design, design.last)
        columns = cls._used(design.columns(rows))
        levels = design.levels(rows.values[series.starts[1:] - 1])
        least_scale = _least_scale(observed.target) if likelihood.has_noise else None
        whole = _Stretch(series.starts, rows.time, observed, design.first)
        starts, few = _search_rows(series, training.rng)
        part = _Stretch(starts, rows.time[few], observed.take(few), design.first)

        # Until there is a prior, sites are made under a level alone, with a wide prior.
        loads, offsets = np.full((len(rows), 1), 30.0 if likelihood.has_noise else 2.0), 0 * say
        rules = _rules(likelihood, 2.0, 1.0, 1)
        point, fitted, crossed = first_point(scale.first_size), None, CrossedEffects.start(codes)
        for turn in range(2 if likelihood.is_exact and not crossed.means else 3):
            dynamics, shifts = dynamics_at(point), crossed.offsets(codes)
            targets, weights = observed[:2]
            if not likelihood.is_exact:
                targets, weights = whole.filtered(dynamics, rules, loads, offsets)[2:4]
            sites = Observed(targets - observed.offset - shifts, weights, 0 * say)
            white = whole._replace(observed=sites).whitened(dynamics, columns)
            data = Regressions.of(white, say, series.starts, least_scale)
            population, means = fitted = fit_population(data, levels, design.blocks, fitted)
            spread = population.spread.copy()
            if units is not None:
                spread[0, 0] += (
                    _LEVEL_DOUBT * units.say / scale.unit
                ) ** 2 / population.prior_scale
            basis = _basis(spread, n_fixed, training.n_directions)
            rules = _rules(likelihood, population.prior_rows, population.prior_scale, n_fixed)
            loads, shared = columns @ basis, np.einsum("ij,ij->i", columns, means[series.owners])
            for _ in range(_BACKFITS if crossed.means else 0):
                learned = whole.filtered(dynamics, rules, loads, shared + shifts)
                crossed = crossed.refitted(codes, *learned[4:])
                shifts = crossed.offsets(codes)
            offsets = shared + shifts

            def evidence(
                at: Floats,
                given: tuple[FilterRules, Floats, Floats] = (rules, loads[few], offsets[few]),
            ) -> Floats:
                densities = part.filtered(dynamics_at(at), *given)[1]
                return np.add.reduceat(densities * say[few], starts[:-1])

            point = climb(evidence, point, pace=0.75 if turn else 1.5, n_sweeps=1 if turn else 2)
        mixture, largest = choose_mixture(evidence, point), float(training.series.rows.target.max())
        expert = cls(scale, units, population, crossed, basis, *mixture, np.ones(2), largest)

        def means_at(time: float) -> Floats:
            """Return the tasks' prior means, with the line in time that was known then."""
            if time >= design.last:
                return means
            then = _say(rows, design, time) * (rows.time <= time) + 1e-9
            data = Regressions.of(white, then, series.starts, least_scale)
            line = fit_population(data, levels, design.blocks, fitted, n_iterations=2)[1]
            return np.hstack([line[:, :n_fixed], means[:, n_fixed:]])

        cases, opinion = training.replay.queries, expert._replayed(training, means_at)
        if view.high == np.inf and view.is_skewed(opinion.mean, cases.rows.target):
            lifts = [
                total_factor(
                    opinion.mean[own],
                    cases.rows.target[own],
                    training.replay.targets[own],
                    _CHANCE_BIAS,
                )
                for own in (~cases.is_young, cases.is_young)
            ]
            expert = replace(expert, lifts=np.array(lifts))
        return expert, expert._adjusted(opinion, cases, training.earlier)

    def update(self, states: Floats, series: Series, n_known: Ints, context: Context) -> Floats:
        after = self.first_states(series, context.design)
        if n_known.any():
            goes_on = (n_known > 0) & np.isclose(states[:, 0], after[:, 0], _UNIT_DRIFT, 0)
            after[goes_on] = states[goes_on]
            runs = np.arange(len(series))
            series = series.cut(runs, series.starts[:-1] + n_known * goes_on, series.starts[1:])
        rows, rules = self._observed(after[:, 0], series, context.design), self._rules(context)
        none = no_queries(len(series), self.basis.shape[1])
        after[:, 1:] = self._run(rules, after, rows, none)[0]
        return after

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        return self._adjusted(self._forecast(states, queries, context), queries, earlier)

    @cached_property
    def each_dynamics(self) -> list[Dynamics]:
        return [Dynamics(*own) for own in self.dynamics.tolist()]

    def first_states(self, series: Series, design: Design) -> Floats:
        """Return the states of runs that have their units, but have learned no row."""
        size = len(series), self.basis.shape[1], design.first
        filters = [kalman.first_states(dynamics, *size) for dynamics in self.each_dynamics]
        return np.column_stack([_units_of(self.units, series), *filters])

    def filters(self, states: Floats) -> list[Floats]:
        """Return a view of the filters under each dynamics."""
        width = (states.shape[1] - 1) // len(self.dynamics)
        return [states[:, first : first + width] for first in range(1, states.shape[1], width)]

    def likeliest(self, states: Floats) -> tuple[Ints, Floats]:
        """Return the dynamics that each task's rows favour, and its filter under those."""
        filters = np.array(self.filters(states))
        chosen = np.argmax(filters[:, :, kalman.EVIDENCE] + self.log_shares[:, None], axis=0)
        return chosen, filters[chosen, np.arange(len(states))]

    def with_prior(self, states: Floats, series: Series, design: Design) -> Floats:
        """Return the states, with the prior's for each run that has no rows."""
        if series.lengths.all():
            return states
        return np.where(series.lengths[:, None] == 0, self.first_states(series, design), states)

    def loads(
        self, rows: Points, design: Design, means: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the rows' loads on the task's own coefficients, and what its prior mean adds."""
        columns = self._used(design.columns(rows))
        if means is None:
            means = self.population.prior_means(design.levels(rows.values))
        offsets = np.einsum("ij,ij->i", columns, means)
        if self.crossed.means:
            offsets += self.crossed.offsets(design.codes(rows.values))
        return columns @ self.basis, offsets

    @classmethod
    def _used(cls, columns: Floats) -> Floats:
        columns[:, TREND] *= cls.has_trend
        return columns

    def _rules(self, context: Context) -> FilterRules:
        prior = self.population.prior_rows, self.population.prior_scale
        return _rules(self.scale.likelihood(context.view), *prior, context.design.n_fixed)

    def _run(
        self,
        rules: FilterRules,
        states: Floats,
        rows: kalman.FilterRows,
        asked: kalman.FilterQueries,
    ) -> tuple[Floats, Floats]:
        filters = np.ascontiguousarray(states[:, 1:])
        return kalman.run_mixture(self.dynamics, self.log_shares, rules, filters, rows, asked)

    def _observed(
        self, units: Floats, series: Series, design: Design, means: Floats | None = None
    ) -> kalman.FilterRows:
        rows = _in_units(series, units).rows
        loads, offsets = self.loads(rows, design, None if means is None else means[series.owners])
        target, weight, offset = self.scale.observe(rows)
        return series.starts, rows.time, loads, offsets + offset, target, weight

    def _forecast(
        self, states: Floats | None, queries: Queries, context: Context, means: Floats | None = None
    ) -> Opinion:
        """Given each run's prior `means` without its own rows, forecast rows that were fitted."""
        (design, view), series, after = context, queries.series, queries.after
        if states is None:
            states = self.first_states(series, design)
            rows = self._observed(states[:, 0], series, design, means)
        else:
            rows, after = kalman.no_rows(len(series), self.basis.shape[1]), 0 * after
            states = self.with_prior(states, series, design)
        loads, offsets = self.loads(
            queries.rows, design, None if means is None else means[queries.run]
        )
        asked, rules = (queries.starts, after, queries.rows.time, loads), self._rules(context)
        mean, variance, noise, *signals = self._run(rules, states, rows, asked)[1]
        if means is None and self.crossed.means:
            variance += self.crossed.doubts(design.codes(queries.rows.values))
        mean, variance, noise = self.scale.moments(
            Moments(mean + offsets, variance, noise), queries.rows, view
        )
        unit = states[queries.run, 0]
        if self.units and (is_new := queries.after == 0).any():
            unit[is_new] = self.units.of_new(design.levels(queries.rows.values[is_new])[:, 1:])
        variance, noise = unit**2 * variance + 1e-250, unit**2 * noise + 1e-250
        margin = np.minimum(self.scale.margin * np.sqrt(variance + noise), view.high / 4)
        mean = np.minimum(np.maximum(unit * mean, view.low + margin), view.high - margin)
        return Opinion(mean, variance, noise, tuple(signals))

    def _replayed(self, training: Training, means_at: Callable[[float], Floats]) -> Opinion:
        """Forecast the replay's cases in eras, each under the fleet's trend as it then stood.

        The final trend knows the shocks that the tasks went on to share, and would earn weight that
        real forecasts do not repay. Only a course that tasks repeat is really known ahead.
        """
        cases, design = training.replay.queries, training.context.design
        runs = training.series.tasks.searchsorted(cases.series.tasks)
        work = len(cases.series.rows) * (kalman.N_MOVING + self.basis.shape[1]) ** 2
        n_eras = int(min(_ERA_WORK / work, _MOST_ERAS))
        if n_eras < 2 or not self.has_trend or len(design.knots):
            return self._forecast(None, cases, training.context, means_at(design.last)[runs])
        origins = cases.rows.time - np.where(cases.after > 0, cases.horizons, 1.0)
        eras = np.quantile(origins, np.arange(1, n_eras) / n_eras).searchsorted(origins)
        parts = []
        for own in np.unique(eras)[:, None] == eras:
            means = means_at(np.quantile(origins[own], 0.5, method="lower") + 1e-6)[runs]
            *moments, signals = self._forecast(None, cases.where(own), training.context, means)
            parts.append(np.vstack([*moments, *signals]))
        mean, variance, noise, *rest = np.hstack(parts)[:, eras.argsort(kind="stable").argsort()]
        return Opinion(mean, variance, noise, tuple(rest))

    def _adjusted(
        self, opinion: Opinion, queries: Queries, earlier: Mapping[str, Opinion]
    ) -> Opinion:
        return opinion._replace(mean=opinion.mean * self.lifts[1 * queries.is_young])


@dataclass(frozen=True)
class WithTrend(StateSpace):
    """Effects add, and a line in time goes on."""

    tag: ClassVar[str] = "with_trend"
    has_trend: ClassVar[bool] = True

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion]:
        return cls.fit_on(additive_scale(training.series, training.context.view), training)


@dataclass(frozen=True)
class WithoutTrend(StateSpace):
    """Effects multiply, where the target allows it, and any slope fades."""

    tag: ClassVar[str] = "without_trend"

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion]:
        return cls.fit_on(multiplicative_scale(training.series, training.context.view), training)

    def _adjusted(
        self, opinion: Opinion, queries: Queries, earlier: Mapping[str, Opinion]
    ) -> Opinion:
        """A multiplicative forecast from few rows can be many times anything that was ever seen."""
        own, plain = super()._adjusted(opinion, queries, earlier), earlier[WithTrend.tag]
        ceiling = np.maximum(plain.mean + _PLAIN_REACH * plain.deviation, self.largest)
        if not (own.mean > ceiling).any():
            return own
        mean = np.minimum(own.mean, ceiling)
        shrink = np.clip(np.abs(mean) / np.maximum(np.abs(own.mean), 1e-300), 1e-3, 1) ** 2
        return own._replace(mean=mean, variance=own.variance * shrink, noise=own.noise * shrink)


@dataclass(frozen=True)
class Bounded(StateSpace):
    """The log-odds of a share or a percentage, where targets rise to near 1 or 100."""

    tag: ClassVar[str] = "bounded"

    @property
    def ceiling(self) -> float:
        assert isinstance(self.scale, LogitScale)
        return self.scale.ceiling

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        rates, view = training.series.rows.target, training.context.view
        for ceiling in _CEILINGS if rates.min() >= 0 and view.high == np.inf else ():
            is_near = _NEAR_CEILING * ceiling <= rates.max() <= ceiling
            if is_near and np.mean(rates % ceiling > 0) > 0.5:
                return cls.fit_with(LogitScale.under(ceiling, training.series), None, training)
        return None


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

    def whitened(self, dynamics: Dynamics, columns: Floats) -> Floats:
        """Whiten the columns and then the target, as generalised least squares does."""
        n_rows = len(columns)
        white, none = np.zeros((columns.shape[1] + 1, n_rows)), np.zeros((n_rows, 0))
        for j, column in enumerate([*columns.T, self.observed.target]):
            alone = self._replace(observed=self.observed._replace(target=np.array(column)))
            white[j] = alone.filtered(dynamics, PLAIN_RULES, none, np.zeros(n_rows))[0]
        return white


def _rules(likelihood: Likelihood, rows: float, scale: float, n_fixed: int) -> FilterRules:
    step, wild = kalman.STEP_THRESHOLD, kalman.WILD
    return FilterRules(
        rows, scale, _MEMORY, step, wild, n_fixed, likelihood.has_noise, *likelihood.site_arguments
    )


def _say(rows: Points, design: Design, now: float) -> Floats:
    """Return each row's weight in the fleet's fit. On a course that tasks repeat, none is old."""
    if len(design.knots):
        return np.ones(len(rows))
    age = np.maximum(now - rows.time, 0.0) / max(now - design.first, 1.0)
    return np.asarray(np.clip(1.5 * 0.5 ** (age / _HALF_LIFE), _LEAST_SAY, 1.0))


def _search_rows(series: Series, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return where some runs start among their latest rows, and those rows."""
    shuffled, lengths = rng.permutation(len(series)), np.minimum(series.lengths, _SEARCH_LENGTH)
    enough = int(np.searchsorted(np.cumsum(lengths[shuffled]), _SEARCH_ROWS)) + 1
    chosen = np.sort(shuffled[: max(enough, _SEARCH_TASKS)])
    sizes = lengths[chosen]
    return np.append(0, np.cumsum(sizes)), ranges(series.starts[chosen + 1] - sizes, sizes)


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


def _units_of(units: Units | None, series: Series) -> Floats:
    return np.ones(len(series)) if units is None else units.of(series)


def _in_units(series: Series, units: Floats) -> Series:
    return series.with_targets(series.rows.target / units[series.owners])
