"""The shared part of a forecaster: all that a refit makes, from a bounded sample of the tasks.

It holds no task's id, rows or state. Given it, each task is forecast from its own rows alone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.hedge import Hedge, Scorer, mix
from headstart.predict.families.base import Family
from headstart.predict.forecasting.blend import AGES, BLEND, N_CELLS, cells_of
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.design import ColumnRoles, Design
from headstart.predict.forecasting.ensemble import Change, Ensemble, Outlook
from headstart.predict.forecasting.events import Events
from headstart.predict.forecasting.experts.base import Context, Opinion, Training
from headstart.predict.forecasting.experts.registry import EXPERTS, refuse_unregistered
from headstart.predict.forecasting.holidays import Holidays
from headstart.predict.forecasting.panel import Panel, stamps_of
from headstart.predict.forecasting.rates import RateView, view_of
from headstart.predict.forecasting.replay import Replay, replay
from headstart.predict.forecasting.seasonality import Seasons, SeasonSetting
from headstart.predict.forecasting.series import Points, Queries, Series
from headstart.predict.forecasting.shocks import BLOCK, Errors, Shocks, from_common_origins
from headstart.predict.forecasting.slips import are_slips_rare, without_slips
from headstart.predict.forecasting.support import best_shape, support_of, tuned
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling

_SAMPLE_TASKS, _SAMPLE_ROWS = 1000, 100_000  # more hardly improve what is shared
# The basis keeps as many directions as these allow, of products in the filter and of stored floats.
_FILTER_WORK, _STATE_FLOATS, _LEAST_DIRECTIONS = 4e8, 4e6, 12
_CALIBRATION_ROWS = 1000  # what a cell's replayed cases count for at most, beside real forecasts
_NEIGHBOUR_ROWS = 50  # and what the other horizons' cases count for in it
_LEAST_REACH = 12.0  # in s.d.: a feature is usual this far out, or as far as it has been seen
_BLEND_WEIGHT = 0.998  # at first: the lone experts share the rest
# A call's rows share their shocks, so AdaHedge's gap is kept above this share of the call's loss.
_LEAST_GAP_SHARE, _FIRST_GAP = 0.25, 2.0
_ELASTICITY = 1.5  # the s.d. of that of a feature which has never moved within a task
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(4)


@dataclass(frozen=True)
class ForecastSettings:
    """What is fixed when a forecaster starts.

    Attributes
    ----------
    kind : "number", "date" or "duration"
    time_column : int
        The column of the rows' values that holds the time.
    family
        None where each refit chooses it.
    absent : "zero", "unknown" or None
    past
        The columns of the values that are not known ahead.
    """

    kind: str
    time_column: int
    season: SeasonSetting
    family: Family | None
    experts: list[str]
    has_exposure: bool
    seed: int
    holidays: Holidays | None = None
    absent: str | None = None
    past: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        refuse_unregistered(self.experts)


@dataclass(frozen=True)
class Fleet:
    """What all tasks share.

    Replayed forecasts choose the blend, and nothing is proven about them. So the blend is itself
    one expert of `hedge`, whose weights are earned on forecasts that were really made.

    Attributes
    ----------
    support, family
        The family as which the experts see the target, and that of the predictive distribution.
    ensembles
        One for each head: with three classes or more, each class is forecast against the rest.
    unmoved
        The features that differ between tasks and have never changed within one.
    """

    support: Family
    family: Family
    clock: Clock
    design: Design
    scaling: Scaling
    ensembles: list[Ensemble]
    calibration: Calibration
    hedge: Hedge
    events: Events | None = None
    hides_slips: bool = False
    shocks: Shocks | None = None
    unmoved: list[int] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        panel: Panel,
        clock: Clock,
        settings: ForecastSettings,
        encoder: Encoder,
        hedge: Hedge | None,
        n_threads: int,
    ) -> Self:
        """Fit all but `hedge`, which goes on from the last fit."""
        rng = np.random.default_rng([settings.seed, n_rows := int(panel.lengths(panel.ids).sum())])
        support = settings.family or support_of(panel.totals, settings.has_exposure)
        tasks, view = _sampled(panel, rng), view_of(support)
        starts, rows = panel.of_tasks(tasks)
        heads = [Series(tasks, starts, _points(rows, clock, view, k)) for k in range(view.n_heads)]
        if hides_slips := are_slips_rare(heads[0]) and view.high == np.inf:
            heads = [without_slips(heads[0])]
        events = Events.fit(heads[0], clock, settings.holidays) if view.n_heads == 1 else None
        heads = [events.ordinary(heads[0], view.low, view.high)] if events else heads
        seasons = Seasons.find(heads[0], settings.season, clock)
        roles = ColumnRoles.of(encoder, [settings.time_column, *panel.unknown], settings.past)
        design = Design.fit(heads[0], roles, seasons, dated=clock.kind == "date")

        room = min(_FILTER_WORK / n_rows, _STATE_FLOATS / panel.n_tasks) / view.n_heads
        n_directions, seed = max(int(math.sqrt(room)), _LEAST_DIRECTIONS), rng.integers(2**63)
        kinds, taken, fitted = (
            [EXPERTS[x] for x in settings.experts],
            {BLEND, *settings.experts},
            [],
        )
        named = {encoder.sources[j].name: j for j in encoder.outside}
        outside = {f"{x} (column)" if x in taken else x: j for x, j in named.items()}
        for series in heads:  # each replays the same cases
            cases = replay(series, seasons.periods, np.random.default_rng(seed))
            cases = _on_ordinary_days(cases, events)
            training = Training(
                series, cases, Context(design, view), {}, n_directions, rng, n_threads
            )
            fitted.append(Ensemble.fit(kinds, outside, training))

        outlook, replayed = fitted[0][1], rows.take(cases.targets)
        forecasts = outlook.rates[BLEND], outlook.variance + outlook.noise, replayed
        family = (
            tuned(support, *forecasts) if settings.family else best_shape(support, *forecasts, rng)
        )
        names = [*settings.experts, *outside]
        prior = np.append(_BLEND_WEIGHT, np.full(len(names), (1 - _BLEND_WEIGHT) / len(names)))
        fleet = cls(
            support,
            family,
            clock,
            design,
            _scaling(panel.values, encoder),
            [ensemble for ensemble, _ in fitted],
            _calibrated(family, *forecasts, outlook.cells, rng),
            hedge or Hedge.start([BLEND, *names], [prior] * N_CELLS, _FIRST_GAP),
            events,
            hides_slips,
            unmoved=[j for j in np.flatnonzero(~panel.moving()).tolist() if j in design.numbers],
        )
        return fleet._with_shocks(heads[0]) if family.has_intervals and len(tasks) > 1 else fleet

    @cached_property
    def context(self) -> Context:
        return Context(self.design, view_of(self.support))

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest rate that can be forecast."""
        return self.context.view.low, min(self.context.view.high, self.ensembles[0].ceiling)

    def points(self, rows: Rows, head: int = 0) -> Points:
        return _points(rows, self.clock, self.context.view, head)

    def following(self, earlier: Self | None) -> Self:
        """Return the fleet with the shocks of the `earlier` one, if those were mostly real."""
        if earlier is None or not (earlier.shocks and earlier.shocks.is_mostly_real):
            return self
        is_alike = np.array_equal(earlier.design.categories, self.design.categories)
        return replace(self, shocks=earlier.shocks) if is_alike else self

    def ordinary(self, series: Series) -> Series:
        """Return the series as the experts see it, without slips or the effects of special days."""
        view, series = self.context.view, without_slips(series) if self.hides_slips else series
        return self.events.ordinary(series, view.low, view.high) if self.events else series

    def outlook(self, states: Mapping[str, Floats] | None, queries: Queries, head: int) -> Outlook:
        """Forecast an ordinary day, and then add what its event does.

        How tasks differ says nothing of what a change within one would do. So a feature that has
        never moved keeps its task's value, and any other that is asked for widens the interval.
        """
        ensemble = self.ensembles[head]
        series = self.ordinary(queries.series)
        if not self.events and not self.unmoved:
            return ensemble.forecast(states, replace(queries, series=series), self.context)
        values = queries.rows.values.copy()
        change = self.events.ahead(queries) if self.events else Change.none(len(queries))
        for j in self.unmoved:
            own = queries.latest(queries.series.rows.values[:, j], 1)[0]
            moves = np.nan_to_num((values[:, j] - own) / np.maximum(np.abs(own), 1e-100))
            change.doubts[:] += np.minimum(_ELASTICITY * np.abs(moves), 1.0) ** 2
            values[moves != 0, j] = own[moves != 0]
        for j in ensemble.outside.columns.values() if ensemble.outside else ():
            # Outside forecasts know of the event already.
            values[:, j] -= change.shifts * queries.rows.exposure
            values[:, j] /= np.maximum(1 + change.effects, 1e-6)
        rows = replace(queries.rows, values=values)
        made = ensemble.forecast(states, replace(queries, series=series, rows=rows), self.context)
        return made.moved(change, *self.limits)

    def served(self, outlooks: list[Outlook]) -> Floats:
        """Return the mean of the blend and the experts under the online weights."""
        values = self._values(outlooks)[0]
        abstains = np.isnan(values.reshape(*values.shape[:2], -1)[:, :, 0])
        weights = self.hedge.weights_for(outlooks[0].cells, abstains)
        return mix(weights, np.where(values == values, values, 0.0))

    def scored(self, outlooks: list[Outlook], rows: Rows, weights: Floats) -> Self:
        """Return the fleet whose weights and intervals know how these rows were forecast."""
        first, threshold = outlooks[0], self.ensembles[0].blend.threshold
        variance, view = first.variance + first.noise, self.context.view
        held, stated = self._values(outlooks)

        def scorer(values: Floats) -> Scorer:
            return view.scorer(values, rows, np.sqrt(variance), threshold).weighted(weights)

        hedge = self.hedge.played(
            scorer(held), first.cells, at_once=True, least_gap=_LEAST_GAP_SHARE
        )[0]
        # The regret is to the experts as they spoke, so what holding them changed is added to it.
        both = scorer(np.concatenate([held, stated]))
        costs = np.nansum(np.subtract(*np.split(both.loss(both.values), 2)), axis=1)
        hedge = replace(
            hedge, regrets=hedge.regrets + costs, banked=hedge.banked + np.maximum(costs, 0)
        )
        if not self.family.has_intervals:
            return replace(self, hedge=hedge)
        uniform = np.random.default_rng(hedge.n_rounds).random(rows.size)
        served, shocks = self.served(outlooks), self.shocks
        scores = view_of(self.family).normal_scores(served, variance, rows, uniform)
        if shocks and np.ptp(rows.task):
            points, opinion = self.points(rows), Opinion(served, first.variance, first.noise)
            origins = np.round(points.time - points.time.min()) // BLOCK
            shocks = shocks.counted(self._errors(points, origins, opinion))
        calibration = self.calibration.counted(scores, first.cells)
        return replace(self, hedge=hedge, calibration=calibration, shocks=shocks)

    def weights(self, horizon: float, rows_seen: int) -> dict[str, float]:
        """Return each expert's weight, through the blend and by itself. Heads are averaged."""
        reach = self.ensembles[0].blend.reach
        cell = cells_of(
            np.array([horizon], float), np.array([max(rows_seen, 0)]), reach, np.zeros(1, bool)
        )
        online = dict(zip(self.hedge.names, self.hedge.weights_for(cell)[0].tolist(), strict=True))
        shares = [ensemble.shares(int(cell[0])) for ensemble in self.ensembles]
        weights = {
            name: online[name] + online[BLEND] * float(np.mean([x.get(name, 0) for x in shares]))
            for name in online
            if any(name in each for each in shares)
        }
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def _with_shocks(self, series: Series) -> Self:
        """Replay the filters alone, since later experts may have learned the shocks by heart."""
        cases, shocks = from_common_origins(series), Shocks.none(1 + len(self.design.categories))
        if self.events:
            cases = cases.where(~self.events.is_event(cases.rows))
        if len(cases):
            made = dict[str, Opinion]()
            for name, expert in self.ensembles[0].filters.items():
                made[name] = expert.forecast(None, cases, self.context, made)
            origins = np.round(cases.rows.time) // BLOCK
            errors, deviations = self._errors(cases.rows, origins, made[name]), made[name].deviation
            # A filter's steady bias is no shock, and the blend need not share it.
            bias = np.mean(np.clip(errors.error / deviations, -4, 4)) * deviations
            shocks = shocks.counted(errors._replace(error=errors.error - bias))
        return replace(self, shocks=shocks)

    def _errors(self, points: Points, origins: Floats, made: Opinion) -> Errors:
        some = slice(None, None, 1 + len(points) // 500)
        own, deviations = points[some], made.deviation[some]
        rows = Rows.of(own.values, own.task)._replace(exposure=own.exposure)
        nodes = np.repeat(_NODES[:, None], rows.size, axis=1)
        targets = view_of(self.family).quantiles(made.mean[some], deviations**2, rows, nodes)
        slopes = (_NODES * _NODE_WEIGHTS) @ targets / _NODE_WEIGHTS.sum() / own.exposure
        slope = float(np.clip(slopes.sum() / deviations.sum(), 0.3, 1.0))
        levels, errors = self.design.levels(points.values), points.target - made.mean
        return Errors(points.task, levels, origins, points.time, errors, *made[1:3], slope)

    def _values(self, outlooks: list[Outlook]) -> tuple[Floats, Floats]:
        """Return the values of the hedge's experts, as averaged and as stated, or NaN."""
        none, view = np.full(len(outlooks[0].cells), np.nan), self.context.view
        names, heads = self.hedge.names, [(each.rates, each.stated) for each in outlooks]
        rates, stated = (
            np.array([[head[k].get(name, none) for head in heads] for name in names])
            for k in (0, 1)
        )
        is_given = np.isfinite(stated)
        return view.values(np.where(is_given, rates, np.nan)), view.values(
            np.where(is_given, stated, np.nan)
        )


def _points(rows: Rows, clock: Clock, view: RateView, head: int) -> Points:
    rates, weights = view.rates(rows, head), np.maximum(view.weights(rows), 1e-100)
    time, local = clock.steps(stamps_of(rows))
    return Points(rows.task, time, local, rows.values, rates, weights, rows.exposure)


def _on_ordinary_days(cases: Replay, events: Events | None) -> Replay:
    """Leave out the cases whose targets were adjusted, unless no others are left."""
    if events is None or not (is_kept := ~events.is_event(cases.queries.rows)).any():
        return cases
    return cases._replace(queries=cases.queries.where(is_kept), targets=cases.targets[is_kept])


def _sampled(panel: Panel, rng: np.random.Generator) -> Ints:
    tasks, lengths = panel.ids, panel.lengths(panel.ids)
    shuffled = rng.permutation(len(tasks))[:_SAMPLE_TASKS]
    enough = int(np.searchsorted(np.cumsum(lengths[shuffled]), _SAMPLE_ROWS)) + 1
    return np.sort(tasks[shuffled[:enough]])


def _scaling(values: Floats, encoder: Encoder) -> Scaling:
    """Return the numbers' means and s.d., and how far out they have been seen."""
    scaling = Scaling.identity(values.shape[1])
    for j in encoder.numeric:
        known = values[~np.isnan(values[:, j]), j]
        varies = len(known) and known.min() < known.max() and not encoder.sources[j].is_text
        scaling.centre[j], scaling.scale[j] = known.mean() if len(known) else 0.0, 0.0
        if varies:
            scaling.scale[j] = known.std()
            seen = np.abs(known - scaling.centre[j]).max() / scaling.scale[j]
            scaling.reach[j] = max(seen, _LEAST_REACH)
    return scaling


def _calibrated(
    family: Family,
    rate: Floats,
    variance: Floats,
    cases: Rows,
    cells: Ints,
    rng: np.random.Generator,
) -> Calibration:
    empty = Calibration.start(N_CELLS)
    if not family.has_intervals:
        return empty
    scores = view_of(family).normal_scores(rate, variance, cases, rng.random(cases.size))
    # Cases that share a target say little more than one does.
    keys = np.unique(np.column_stack([cells, cases.task, stamps_of(cases)[:, 0]]), axis=0)
    distinct, every = (np.bincount(x, minlength=N_CELLS) for x in (keys[:, 0].astype(int), cells))
    counts = empty.counted(scores, cells, (distinct / np.maximum(every, 1))[cells]).counts
    counts *= np.minimum(_CALIBRATION_ROWS / np.maximum(counts.sum(axis=1, keepdims=True), 1), 1)
    alike = (AGES[:, None] == AGES) @ counts
    most = np.minimum(_NEIGHBOUR_ROWS / np.maximum(alike.sum(axis=1, keepdims=True), 1), 0.25)
    return Calibration(counts + most * alike)
