"""Boosted trees that correct the blend of the experts before them, from a task's recent past.

    mean = blend + unit * f(inputs),    s.d. = deviation * exp(g(inputs))

The unit is the lesser of the filters' s.d., and the deviation their geometric mean. The inputs are
distances from the blend in that unit. So tasks of any size share the same trees, and the trees
learn only what the other experts miss. The forest f is fitted to the blend's errors, and g by a
gamma deviance to the sizes of those that are left.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.families.likelihood import GAUSSIAN, Likelihood, Observed
from headstart.predict.families.positive import Positive
from headstart.predict.forecasting.blend import Blend
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.experts.state_space import WithoutTrend, WithTrend
from headstart.predict.forecasting.rates import RateView
from headstart.predict.forecasting.series import Points, Queries
from headstart.predict.hierarchical.boosting import Forests

_LAGS = 12  # rows looked back on
_LEAST_DEPTH = 3
_INPUTS_DRAWN = 0.3  # most inputs are near copies of others
_SEASONS_BACK = 3
_MOST_AGE = 24  # rows, past which a task is simply old
_FAR = 1e6  # the horizon of a task with no rows
# In s.d. A task's prior mean leaves that task out, so its last digits give away the task's rows.
_RESOLUTION = 0.1
_MOST_CHANGES = 8  # numbers whose changes are given too
_FEWEST_ROWS = 100  # with fewer, the cases are the same few rows over and over
_ERROR_CAP, _ROBUST_CAP = 4.0, 3.0  # in s.d., or the trees would learn a few wild tasks by heart
_SHOCK, _CALM_TASKS = 1.35, 3.0  # a mean error in s.d., with this many imaginary tasks at 0
_LEAST_SIZE = 0.02  # of the mean error: it keeps the deviance of an exact forecast finite
_KEPT_DISTANCE = 0.1  # the share of the way to a limit of the rate that the trees must leave


class _Inputs(NamedTuple):
    """`say` is how far the trees count, and `noisy` is the noise's share of the variance."""

    base: Floats
    unit: Floats
    say: Floats
    deviation: Floats
    noisy: Floats
    table: Floats


@dataclass(frozen=True)
class LagTrees(ForecastExpert):
    """`means` is f, and `spreads` is g less the logarithm of `spread`."""

    tag: ClassVar[str] = "lag_trees"

    blend: Blend
    means: Forests
    spreads: Forests | None = None
    spread: float = 0.0

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        replay, (design, view) = training.replay, training.context
        cases, folds = replay.queries, replay.folds[replay.targets]
        blend = Blend.fit(training.earlier, replay, view)
        inputs = _inputs(blend, cases, training.context, training.earlier)
        cap = max(_ERROR_CAP, blend.threshold) if view.noise.is_exact else _ROBUST_CAP
        errors = np.clip((cases.rows.target - inputs.base) / inputs.unit, -cap, cap)
        # Other tasks give away a shock that all felt, so the trees would learn it by heart and
        # forecast it again. Only a course that each task follows in its turn does come again.
        calm = ~_is_shock(cases.rows, errors, cases.after > 0) | bool(len(design.knots))
        if len(np.unique(replay.targets[calm])) < _FEWEST_ROWS:
            return None
        expert = cls(blend, _grow(inputs.table[calm], errors[calm], folds[calm], training))
        opinion = expert._corrected(inputs, folds, view)
        sizes = np.abs(cases.rows.target - opinion.mean) / inputs.deviation
        # A rare event's or a class's variance follows from its mean, and not from a typical error.
        if cap > _ERROR_CAP or not view.family.has_intervals or not np.median(sizes):
            return expert, opinion
        sizes = np.minimum(sizes, np.quantile(sizes, 0.995))
        gamma = replace(Positive().likelihood(0), shape=_LEAST_SIZE)
        spreads = _grow(
            inputs.table[calm], sizes[calm] / sizes.mean(), folds[calm], training, gamma
        )
        expert = cls(blend, expert.means, spreads, float(sizes.mean() * np.sqrt(np.pi / 2)))
        return expert, expert._corrected(inputs, folds, view)

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        inputs = _inputs(self.blend, queries, context, earlier)
        return self._corrected(inputs, np.full(len(queries), -1), context.view)

    def _corrected(self, inputs: _Inputs, folds: Ints, view: RateView) -> Opinion:
        base, unit, say, deviation, noisy, table = inputs
        low, high = ((1 - _KEPT_DISTANCE) * (limit - base) for limit in (view.low, view.high))
        mean = base + np.minimum(
            np.maximum(self.means.predict(table, folds) * unit * say, low), high
        )
        if self.spreads is None:
            return Opinion(mean)
        total = (self.spread * deviation * np.exp(self.spreads.predict(table, folds))) ** 2
        return Opinion(mean, total * (1 - noisy), total * noisy)


def _grow(
    table: Floats, targets: Floats, folds: Ints, training: Training, loss: Likelihood = GAUSSIAN
) -> Forests:
    # Where times and tasks are few, deep trees would tell them apart and learn them by heart.
    return Forests.grow(
        table,
        Observed(targets, np.ones(len(table)), np.zeros(len(table))),
        np.array([0, len(table)]),
        folds,
        intercept_penalty=1e12,  # the filters have the tasks' levels already
        likelihood=loss,
        rng=training.rng,
        n_threads=training.n_threads,
        share_drawn=_INPUTS_DRAWN,
        most_depth=max(int(np.log2(training.replay.breadth) / 2), _LEAST_DEPTH),
    )


def _inputs(
    blend: Blend, queries: Queries, context: Context, earlier: Mapping[str, Opinion]
) -> _Inputs:
    (design, view), rows, past = context, queries.rows, queries.series.rows
    means, _, _, unit = blend.pooled(earlier, view)
    base, horizons = (blend.weights(queries) * means).sum(axis=0), queries.horizons
    plain, other = earlier[WithTrend.tag], earlier[WithoutTrend.tag]
    slope, stepped, surprise = plain.signals

    sizes = [*(means - base) / unit, slope, surprise, base / unit]
    sizes += [*_summaries((queries.latest(past.target, _LAGS) - base) / unit)]
    columns = design.sources
    table = [np.minimum(horizons, _FAR), np.minimum(queries.after, _MOST_AGE)]
    table += [*rows.values[:, columns].T, *([rows.time] if len(design.knots) else [])]
    for j, scale in list(design.numbers.items())[:_MOST_CHANGES]:
        column = past.values[:, j]
        recent = queries.latest(column, _LAGS)
        before = [recent[0], _mean(recent)]
        before += [
            queries.seasons_ago(column, p, 1)[0] for p in design.seasons.periods[:1].tolist()
        ]
        # Rounded, so that equal changes stay equal in any unit.
        table += [*((rows.values[:, j] - before) / scale).round(6)]
    for period in design.seasons.periods.tolist():
        same = (queries.seasons_ago(past.target, period, _SEASONS_BACK) - base) / unit
        sizes += [same[0], _mean(same)]
        table += [rows.local.round(3) % period]
    # How the naive forecasts have lately done, and how sure each filter is, say whom to trust.
    spreads = [queries.mean_change(lag) for lag in design.seasons.lags]
    sizes += [*np.log(np.maximum(spreads / unit, 1e-3)), np.log(plain.deviation / other.deviation)]
    # The trees fade past the horizons that they know, and just after a step in the level.
    fading = blend.reach / np.maximum(np.where(queries.after > 0, horizons, 0), blend.reach)
    inputs = np.concatenate([table, np.rint(np.array(sizes) / _RESOLUTION)]).T.copy()
    return _Inputs(
        base,
        unit,
        fading * (1 - stepped),
        np.sqrt(plain.deviation * other.deviation),
        plain.noise / (plain.variance + plain.noise),
        inputs,
    )


@compiled
def _summaries(lags: Floats) -> Floats:
    """Return the last two of (n_lags, n_queries) lags, their means, roughness and last changes."""
    out = np.empty((9, lags.shape[1]))
    for q in range(lags.shape[1]):
        own, n_known, total, squares = lags[:, q], 0, 0.0, 0.0
        out[0, q], out[1, q] = own[0], own[1]
        for k in range(len(own)):
            if not np.isnan(own[k]):
                n_known, total = n_known + 1, total + own[k]
                squares += (own[k] - own[max(k - 1, 0)]) ** 2
            out[2 if k < 3 else 3 if k < 6 else 4, q] = total / n_known if n_known else np.nan
        out[5, q] = squares / (n_known - 1) if n_known > 1 else np.nan
        out[6, q], out[7, q], out[8, q] = own[0] - own[1], own[1] - own[2], own[0] - own[3]
    return out


@compiled
def _mean(values: Floats) -> Floats:
    """The mean down each column of the values that are there, or NaN."""
    means = np.empty(values.shape[1])
    for q in range(len(means)):
        total, n_known = 0.0, 0
        for value in values[:, q]:
            if not np.isnan(value):
                total, n_known = total + value, n_known + 1
        means[q] = total / n_known if n_known else np.nan
    return means


def _is_shock(rows: Points, errors: Floats, counted: Bools) -> Bools:
    """Flag the cases at times when the tasks' `counted` errors were large, and on one side."""
    slots, cells = rows.slots()
    say = counted / np.bincount(cells, counted).clip(1)[cells]  # each task's is 1
    totals = np.bincount(slots, say * np.clip(errors, -_ROBUST_CAP, _ROBUST_CAP))
    return np.asarray(np.abs(totals / (np.bincount(slots, say) + _CALM_TASKS)) > _SHOCK)[slots]
