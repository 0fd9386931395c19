"""Expectation propagation: replace each row's likelihood by a Gaussian approximation, its site.

Sites are made from the row sample, so the order in which rows first came does not matter. Passes
over them take turns with fitting the prior and the family. Each pass is a step of Newton's method,
which can swing or run away, as where a line separates the classes. Passes that swing go on at half
steps. Those that run away begin again from a flat line.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.buffers import TaskRuns, group_rows
from headstart.basis.prior import Prior
from headstart.predict.families.base import Fitted
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.experts import first_penalty
from headstart.predict.hierarchical.features import FeatureMap
from headstart.predict.hierarchical.output import ExpertGroup, Response, with_sites
from headstart.predict.hierarchical.random_effects import GroupEffects
from headstart.predict.hierarchical.screening import screen_moments
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling

_VALUES_AT_A_TIME = 2**20  # 8 MB of design rows
_MOST_LEVERAGE = 1 - 1e-6  # so that a row can be taken out of a fit that rests on it alone
_LEAST_COLD_PASSES = 3  # to make sites again from a vague prior
_MOST_PASSES = 8, 24  # for many rows and few; a rare class, or tasks far apart, take the most
_ROWS_IN_ALL_PASSES = 2**16
# Changes in the level's log-odds or log, the log of the sites' weight, and the log of 1 + the
# tasks' variance. The last creeps: with two rows a task, each pass takes a tenth of the way.
_SETTLED = np.array([0.1, 0.1, 0.015])
_LEAST_SWING = 1.0  # of the level; smaller ones die down by themselves
_RUNAWAY = 1.5  # times a flat line's loss, which any sound fit to the same rows stays under


class Summarised(NamedTuple):
    """The summaries, the rows' sites and, where they are approximations, the fit behind them."""

    statistics: TaskStatistics
    sites: Observed
    fitted: Fitted | None


@dataclass(frozen=True)
class Summariser:
    """Summarises rows that are grouped by task, with the flexible features if they are given."""

    encoder: Encoder
    rows: Rows
    n_threads: int
    flexible: tuple[Scaling, FeatureMap] | None = None

    def summarise(self, group: ExpertGroup, response: Response) -> Summarised:
        """Make sites under the group's reference, in two passes of expectation propagation.

        The first takes each row given its task's earlier ones, and the second given all others.
        """
        observed, likelihood = response.observe(self.rows), response.likelihood
        if likelihood.is_exact:
            return Summarised(self.added(group, observed), observed, None)
        statistics, sites = TaskStatistics.empty(group.n_features + 1), np.array(observed)
        for span, runs, design in self._blocks():
            rows, past = group.scaling.apply(design)[0], statistics.read(runs.tasks, group.scaling)
            own = observed.take(span)
            own = group.filters.run(rows, runs.starts, own, past, likelihood, self.n_threads)[1]
            statistics, sites[:, span] = with_sites(statistics, runs, design, own, group), own

        mean, variance = np.empty((2, self.rows.size))
        asked = observed._replace(weight=np.zeros(self.rows.size))
        for span, runs, design in self._blocks():
            rows, past = group.scaling.apply(design)[0], statistics.read(runs.tasks, group.scaling)
            own = asked.take(span)
            forecast = group.filters.run(rows, runs.starts, own, past, likelihood, self.n_threads)[
                0
            ]
            mean[span], variance[span] = forecast.mean[0], forecast.variance[0]
        noise = float(forecast.noise[0])
        leverage = np.minimum(variance * sites[1] / (noise or 1.0), _MOST_LEVERAGE)
        others = mean + (mean - sites[0]) * leverage / (1 - leverage), variance / (1 - leverage)
        better = likelihood.sites(*others, noise, observed)
        return Summarised(self.added(group, better), better, Fitted(self.rows, mean, leverage))

    def added(self, group: ExpertGroup, sites: Observed) -> TaskStatistics:
        n_tasks = 1 + int(np.count_nonzero(np.diff(self.rows.task)))
        statistics = TaskStatistics.empty(group.n_features + 1).with_room(self.rows.size, n_tasks)
        for span, runs, design in self._blocks():
            statistics = with_sites(statistics, runs, design, sites.take(span), group)
        return statistics

    def within_reach(self, scaling: Scaling) -> Floats:
        """Return the linear design in standard units, with far features held at the edge."""
        standard = scaling.apply(self.encoder.design(self.rows.values))[0]
        return np.clip(standard, -scaling.reach, scaling.reach, out=standard)

    def _blocks(self) -> Iterator[tuple[slice, TaskRuns, Floats]]:
        step = max(_VALUES_AT_A_TIME // self.encoder.n_features, 1)
        if self.rows.size <= step:
            yield self._only_block
        else:
            yield from (self._block(slice(i, i + step)) for i in range(0, self.rows.size, step))

    @cached_property
    def _only_block(self) -> tuple[slice, TaskRuns, Floats]:
        return self._block(slice(0, self.rows.size))

    def _block(self, span: slice) -> tuple[slice, TaskRuns, Floats]:
        tasks, design = self.rows.task[span], self.encoder.design(self.rows.values[span])
        if self.flexible is not None:
            scaling, features = self.flexible
            folds = features.folds(tasks, span.start + np.arange(len(tasks)))
            design = features.apply(scaling.apply(design)[0], folds)
        return span, group_rows(tasks), design


class Remade(NamedTuple):
    group: ExpertGroup
    statistics: TaskStatistics
    response: Response
    sites: Observed


@dataclass(frozen=True)
class SitePasses:
    """The passes over one output's kept rows.

    Attributes
    ----------
    others
        The summaries of tasks that have left the sample, if there are any.
    fit_reference
        Returns the group with its first prior fitted to the summaries.
    """

    summariser: Summariser
    others: TaskStatistics | None
    fit_reference: Callable[[ExpertGroup, TaskStatistics, Response], ExpertGroup]

    def run(self, group: ExpertGroup, response: Response, is_cold: bool) -> Remade:
        """Start from the last fit or, if it `is_cold`, from a flat line."""
        flat = None
        if not response.likelihood.has_noise:
            flat = response.likelihood.flat_score(_without_effects(response, self.summariser.rows))
        remade = self._attempt(group, response, flat, is_cold, is_careful=False)
        if remade is None:
            group = replace(group, penalty=first_penalty(group.n_features))
            remade = self._attempt(group, response, flat, is_cold=True, is_careful=True)
        assert remade is not None
        return remade

    def _attempt(
        self,
        group: ExpertGroup,
        response: Response,
        flat: float | None,
        is_cold: bool,
        is_careful: bool,
    ) -> Remade | None:
        """Return None on running away. If it `is_careful`, it takes half steps and goes on.

        `flat` is the best constant score, for a likelihood with no noise to fit.
        """
        rows, reference = self.summariser.rows, group.only()
        if is_cold and flat is not None:
            reference, response = self._flat(reference, response, flat)
        last, step, is_halved = None, np.zeros(3), is_careful
        for done in range(1, np.clip(_ROWS_IN_ALL_PASSES // rows.size, *_MOST_PASSES) + 1):
            statistics, sites, fitted = self.summariser.summarise(reference, response)
            if fitted and flat is not None and not is_careful and _is_lost(response, fitted, flat):
                return None
            made = sites
            if is_halved and last is not None:
                sites = sites.halfway_to(last)
            last = sites
            if response.effects:
                response, sites, leverage = self._fit_effects(reference, response, sites)
                if fitted:
                    fitted = fitted._replace(leverage=1 - (1 - fitted.leverage) * (1 - leverage))
            if sites is not made:
                statistics = self.summariser.added(reference, sites)
            if self.others is not None:
                statistics = statistics.joined([statistics, self.others])
            if fitted is None:
                break
            before = _progress(reference, response, fitted)
            response = replace(response, family=response.family.tuned(response.output, fitted))
            group = self.fit_reference(group, statistics, response)
            reference = group.only()
            earlier, step = step, _progress(reference, response, fitted) - before
            is_wide = abs(step[0]) > max(abs(earlier[0]) / 2, _LEAST_SWING)
            is_halved |= is_wide and step[0] * earlier[0] < 0
            if np.all(np.abs(step) < _SETTLED) and (done >= _LEAST_COLD_PASSES or not is_cold):
                break
        return Remade(group, statistics, response, sites)

    def _flat(
        self, group: ExpertGroup, response: Response, level: float
    ) -> tuple[ExpertGroup, Response]:
        """Return a vague prior at `level`, in the rows' own units and with no groups' effects."""
        rows, d, gaps = self.summariser.rows, group.n_features, group.scaling.gaps
        plain = Observed(np.full(rows.size, level), np.ones(rows.size), np.zeros(rows.size))
        moments = self.summariser.added(group, plain).moments(np.unique(rows.task), gaps)
        priors = {group.serving[0]: Prior.around_zero(np.full(d, d**-0.5))}
        effects = response.effects and GroupEffects.empty().with_sources(response.effects.sources)
        group = replace(group, scaling=screen_moments(moments, gaps).scaling, priors=priors)
        return group, replace(response, effects=effects)

    def _fit_effects(
        self, group: ExpertGroup, response: Response, sites: Observed
    ) -> tuple[Response, Observed, Floats]:
        """Backfit the groups. Return the sites with new offsets, and each's leverage on those."""
        assert response.effects is not None
        rows = self.summariser.rows
        bare = sites._replace(offset=sites.offset - response.effects.offsets(rows))
        penalty, has_noise = group.penalty * group.reference.noise, response.likelihood.has_noise
        features = self.summariser.within_reach(group.scaling)[:, :-1]
        effects, leverage = response.effects.refitted(rows, bare, features, penalty, has_noise)
        sites = bare._replace(offset=bare.offset + effects.offsets(rows))
        return replace(response, effects=effects), sites, np.minimum(leverage, 1.0)


def _without_effects(response: Response, rows: Rows) -> Observed:
    return replace(response, effects=None).observe(rows)


def _is_lost(response: Response, fitted: Fitted, flat: float) -> bool:
    """Say whether the fit's loss is far above that of the constant score `flat`, or is NaN."""
    observed, loss = _without_effects(response, fitted.rows), response.likelihood.loss
    return not loss(fitted.score, observed) < _RUNAWAY * loss(flat + observed.offset, observed) + 1


def _progress(group: ExpertGroup, response: Response, fitted: Fitted) -> Floats:
    """Return the three numbers of `_SETTLED`."""
    curvatures = response.likelihood.slopes(fitted.score, response.observe(fitted.rows))[1]
    level = group.reference.centre[0, 0] + group.units.centre * (not response.likelihood.has_noise)
    weight, variance = max(curvatures.sum(), 1e-300), group.reference.spread[0, 0]
    return np.array([level, math.log(weight), math.log1p(variance)])
