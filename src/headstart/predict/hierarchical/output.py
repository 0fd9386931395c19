"""All experts for one output of a family: the number itself, or one class against the rest.

An `Output` is what tasks share, and its `Summaries` are what each task's own rows have shown.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable, TaskRuns
from headstart.basis.prior import Prior
from headstart.predict.families.base import Family, Forecast
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.hierarchical.experts import (
    EXPERTS,
    STARTS_FROM,
    TREES_CORRECT,
    first_penalty,
    flexible_experts,
    linear_experts,
)
from headstart.predict.hierarchical.features import FeatureMap
from headstart.predict.hierarchical.filter import FEWEST_ROWS, Filters, TaskNoise, Units
from headstart.predict.hierarchical.random_effects import GroupEffects, Placed, no_homes
from headstart.predict.hierarchical.statistics import Past, TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder, level_codes
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling, has_moved

_LEAST_DOUBT = 1e-3  # of the noise: less doubt about a coefficient moves no prediction

_OWN_REACH = 2.0  # times as far as the task's own rows go


@dataclass(frozen=True)
class ExpertGroup:
    """Priors in standard units, and the map to those units.

    Attributes
    ----------
    serving : list of str
        The priors that forecast. The first is the reference, which makes the sites.
    penalty : (n_features,)
        The ridge on the centre, as last tuned.
    """

    scaling: Scaling
    serving: list[str]
    priors: dict[str, Prior]
    penalty: Floats
    task_noise: TaskNoise = field(default_factory=TaskNoise)

    @property
    def reference(self) -> Prior:
        return self.priors[self.serving[0]]

    @property
    def n_features(self) -> int:
        return len(self.scaling.centre) - 1

    @property
    def units(self) -> Units:
        return Units(float(self.scaling.centre[-1]), float(self.scaling.scale[-1]))

    @cached_property
    def filters(self) -> Filters:
        """The serving priors on today's features. One that is newer than they are has mean 0."""
        means, covariances, d = [], [], self.n_features
        for k, name in enumerate(self.serving):
            prior = self.priors[name]
            n_known = len(prior.centre)
            means.append(np.zeros(d))
            means[-1][:n_known] = prior.centre[:, 0]
            covariances.append(np.eye(d) * EXPERTS[name].newcomer_variance)
            covariances[-1][:n_known, :n_known] = prior.spread
            covariances[-1] += self.centre_doubt(k)
        noises = [self.priors[name].noise for name in self.serving]
        return Filters.stack(means, covariances, noises, self.units, self.task_noise)

    @cached_property
    def squared_slopes(self) -> Floats:
        """The mean square over tasks of each coefficient, under the reference."""
        return np.asarray(self.filters.means[0] ** 2 + np.sum(self.filters.roots[0] ** 2, axis=1))

    def centre_doubt(self, expert: int) -> Floats:
        """Return the covariance of a serving expert's centre, on today's features."""
        prior = self.priors[self.serving[expert]]
        felt = prior.centre_covariance.diagonal() > _LEAST_DOUBT * prior.noise
        return np.pad(
            prior.centre_covariance * np.outer(felt, felt), (0, self.n_features - len(felt))
        )

    def unknown_effects(self, encoder: Encoder, values: Floats) -> dict[int, Floats]:
        """Return, by source, the variance that missing numbers and unknown levels leave in rows."""
        found, unit = {}, self.units.scale**2
        if math.isnan(values.sum()):
            is_missing = (
                np.isnan(values[:, encoder.numeric])
                & (self.scaling.scale > 0)[1:][: len(encoder.numeric)]
            )
            for k in np.flatnonzero(is_missing.any(axis=0)).tolist():
                found[int(encoder.numeric[k])] = (
                    is_missing[:, k] * self.squared_slopes[1 + k] * unit
                )
        for source, features in encoder.level_features.items():
            is_unknown = (
                features[np.minimum(level_codes(values[:, source]), len(features) - 1)] == 0
            )
            if not encoder.sources[source].is_pooled and is_unknown.any() and features.any():
                effects = self.filters.means[0][features[features > 0]]
                found[source] = is_unknown * np.mean(effects**2) * unit
        return found

    def only(self, name: str | None = None) -> Self:
        """Return the group in which one expert serves: by default, the reference."""
        return replace(self, serving=[name or self.serving[0]])

    def with_wider_levels(self, extra: float) -> Self:
        """Return the group whose tasks' levels have this much more variance, where they vary."""
        priors = {}
        for name, prior in self.priors.items():
            residual = prior.residual.copy()
            residual[0, 0] += extra * (residual[0, 0] > 0)
            priors[name] = replace(prior, residual=residual)
        return replace(self, priors=priors)

    def errors(self, rows: Floats, sites: Observed) -> Floats:
        """Return the sites' errors from the reference's shared line, at standardised rows."""
        line = self.units.centre + self.units.scale * (rows[:, :-1] @ self.filters.means[0])
        return np.where(sites.weight > 0, sites.target - sites.offset - line, 0.0)

    def count_novel(self, design: Floats) -> int:
        """Return how many rows use a feature that the priors know nothing about."""
        if not len(self._unseen):
            return 0
        moved = has_moved(design[:, self._unseen], self.scaling.centre[self._unseen])
        return int(np.count_nonzero(moved.any(axis=1)))

    def widened(self, n_new: int, gaps: Ints | None = None) -> Self:
        """Return the group with `n_new` more indicators."""
        penalty = np.append(self.penalty, np.ones(n_new))
        return replace(self, scaling=self.scaling.widened(n_new, gaps), penalty=penalty)

    def fit_task_noise(self, past: Past) -> TaskNoise:
        """Return the prior on a task's own noise that these tasks' errors show."""
        n_tasks, filters = len(past.counts), self.only().filters
        asked = np.zeros((n_tasks, self.n_features + 1)), np.arange(n_tasks + 1)

        def surprises(usual: float) -> Floats:
            each = replace(filters, task_noise=TaskNoise(FEWEST_ROWS, usual / FEWEST_ROWS))
            return each.run(*asked, Observed.nothing(n_tasks), past)[0].surprise[0]  # type: ignore[no-any-return]

        # A surprise is (squares + usual) / freedom, so two of them give both.
        variances = surprises(0.0)
        return TaskNoise.fit(variances, 1 / np.maximum(surprises(1.0) - variances, 1e-12))

    @cached_property
    def _unseen(self) -> Ints:
        """The features that were constant or absent at the last refit."""
        absent = np.arange(self.n_features) >= len(self.reference.centre)
        return np.flatnonzero(absent | (self.scaling.scale[:-1] == 0))


class Restrained(NamedTuple):
    """Grouped rows, in which each far one follows a copy that is held within reach.

    The copy is forecast and has no weight. The row itself is learned as it is, so that a task
    whose features really lie out there comes to know them.

    Attributes
    ----------
    sources : (n_rows + n_far,)
        The given row that each one stands for.
    asked, learned : (n_rows,)
        Where each given row's forecast and site are.
    doubt : (n_rows,)
        The variance of what the line would have added, had it gone on.
    """

    rows: Floats
    starts: Ints
    observed: Observed
    sources: Ints
    asked: Ints
    learned: Ints
    doubt: Floats


def restrain(
    rows: Floats, runs: TaskRuns, observed: Observed, past: Past, group: ExpertGroup
) -> Restrained:
    """Restrain standardised rows that lie beyond both the population's reach and their task's."""
    reach, held = group.scaling.reach, rows.copy()
    for t in np.unique(runs.owners[(np.abs(rows) > reach).any(axis=1)]):
        own, before = slice(*runs.starts[t : t + 2]), past.rows[slice(*past.starts[t : t + 2])]
        squares = np.sum(before**2, axis=0)
        known = np.sqrt(squares * past.counts[t] / max(squares[0], 1e-300))
        learned = np.abs(rows[own]) * (observed.weight[own, None] > 0)
        farthest = np.maximum.accumulate(np.vstack([known, learned[:-1]]))
        limit = np.maximum(reach, _OWN_REACH * farthest)
        held[own] = np.clip(rows[own], -limit, limit)

    excess = (rows - held)[:, :-1]
    copies = 1 + excess.any(axis=1)
    ends, sources = copies.cumsum(), np.repeat(np.arange(len(rows)), copies)
    asked, both, weighed = ends - copies, rows[sources], observed.take(sources)
    both[asked] = held
    weighed.weight[asked[copies > 1]] = 0.0
    doubt = np.minimum(excess**2 @ group.squared_slopes * group.units.scale**2, 1e300)
    return Restrained(
        both, np.append(0, ends)[runs.starts], weighed, sources, asked, ends - 1, doubt
    )


@dataclass(frozen=True)
class Response:
    """What one output is fitted to.

    Attributes
    ----------
    weight_unit : float
        A usual row's weight. Where the noise is fitted, only weights relative to it matter.
    effects
        To add to the rows' offsets.
    """

    family: Family
    output: int
    weight_unit: float
    effects: GroupEffects | None = None

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.family.likelihood(self.output)

    def observe(self, rows: Rows) -> Observed:
        observed = self.family.observe(rows, self.output)
        if self.effects is not None:
            observed = observed._replace(offset=observed.offset + self.effects.offsets(rows))
        if self.weight_unit == 1 or not self.likelihood.has_noise:
            return observed
        return observed._replace(weight=observed.weight / self.weight_unit)


@dataclass(frozen=True)
class FlexibleExperts:
    """The experts that also see learned features."""

    features: FeatureMap
    group: ExpertGroup


@dataclass(frozen=True)
class Summaries:
    """What each task's rows have shown to one output.

    Attributes
    ----------
    linear, flexible
        The first hold every row. The second are rebuilt from the row sample at each refit.
    homes
        Each task's place among the groups' levels.
    """

    linear: TaskStatistics
    flexible: TaskStatistics | None
    homes: PersistentTable

    @classmethod
    def start(cls, output: "Output") -> Self:
        linear, *flexible = (TaskStatistics.empty(x.n_features + 1) for x in output.groups)
        n_groups = len(output.effects.sources) if output.effects else 0
        return cls(linear, flexible[0] if flexible else None, no_homes(n_groups))

    def widened(self, output: "Output") -> Self:
        """Return the summaries with all of an output's features and groups."""
        linear, *flexible = (
            own if own.width > group.n_features else own.widened(group.n_features + 1)
            for own, group in zip(
                filter(None, [self.linear, self.flexible]), output.groups, strict=True
            )
        )
        homes = output.effects.widened_homes(self.homes) if output.effects else self.homes
        return type(self)(linear, flexible[0] if flexible else None, homes)

    def without(self, tasks: Ints) -> Self:
        flexible = self.flexible and self.flexible.without(tasks)
        return type(self)(self.linear.without(tasks), flexible, self.homes.cleared(tasks))

    def emptied(self, tasks: Ints) -> Self:
        """Do `without` for a few ascending tasks, whose rows are left until the next packing."""
        flexible = self.flexible and self.flexible.emptied(tasks)
        homes = self.homes.updated(tasks, 0 * self.homes.get(tasks))
        return type(self)(self.linear.emptied(tasks), flexible, homes)

    def packed(self) -> Self:
        flexible = self.flexible and self.flexible.packed()
        return type(self)(self.linear.packed(), flexible, self.homes.packed())


@dataclass(frozen=True)
class Output:
    """The linear experts, any flexible ones, and the effects of any groups.

    Attributes
    ----------
    n_experts : int
        Those that are awake. A pool with no linear expert still runs one, which comes first.
    """

    n_experts: int
    linear: ExpertGroup
    flexible: FlexibleExperts | None = None
    effects: GroupEffects | None = None

    @classmethod
    def start(cls, experts: list[str], encoder: Encoder, has_noise: bool) -> Self:
        d, gaps = encoder.n_features, design_gaps(encoder, 0 if has_noise else -1)
        serving = linear_experts(experts) or [STARTS_FROM]
        priors = dict.fromkeys(serving, Prior.around_zero(np.ones(d)))
        scaling = replace(Scaling.identity(d + 1), scale=(gaps < 0).astype(float), gaps=gaps)
        linear = ExpertGroup(scaling, serving, priors, first_penalty(d))
        return cls(len(experts), linear).widened(encoder)

    @property
    def groups(self) -> list[ExpertGroup]:
        return [self.linear] if self.flexible is None else [self.linear, self.flexible.group]

    @property
    def noise(self) -> float:
        """The noise variance of the pool's first expert, on the link's scale."""
        noises = [group.priors[name].noise for group in self.groups for name in group.serving]
        return float(noises[-self.n_experts :][0] * self.linear.units.scale**2)

    @property
    def newcomer_variances(self) -> Floats:
        """The variance that each expert gives a feature that it has never seen."""
        each = [EXPERTS[name].newcomer_variance for group in self.groups for name in group.serving]
        return np.asarray(np.array(each[-self.n_experts :]) * self.linear.units.scale**2)

    def run(
        self,
        summaries: Summaries,
        design: Floats,
        runs: TaskRuns,
        observed: Observed,
        likelihood: Likelihood,
        n_threads: int = 1,
        *,
        remember: bool = False,
        folds: Ints | None = None,
        placed: Placed | None = None,
        offset_variance: Floats | None = None,
    ) -> tuple[Forecast, Self, Summaries]:
        """Forecast grouped design rows, each given its task's past and its earlier rows here.

        With `remember`, the effects and summaries that are returned have learned them. `folds` says
        which trees each row gets, if not its task's. `placed` brings the groups' effects.
        """
        rows, is_far = self.linear.scaling.apply(design)
        past, starts = _past(summaries.linear, self.linear, runs, placed), runs.starts
        bare, unsure = observed.offset, offset_variance
        if placed:
            observed = observed._replace(offset=bare + placed.effects.sum(axis=0))
            unsure = placed.variances.sum(axis=0)
        far = restrain(rows, runs, observed, past, self.linear) if is_far else None
        if far:
            rows, starts, observed = far.rows, far.starts, far.observed
            unsure = None if unsure is None else unsure[far.sources]

        run = self.linear.filters.run
        forecast, sites = run(rows, starts, observed, past, likelihood, n_threads, unsure)
        forecasts, flexible = [forecast], self.flexible
        statistics, further, homes = summaries.linear, summaries.flexible, summaries.homes
        effects, learned = self.effects, far.learned if far else slice(None)
        sites = sites.take(learned) if far else sites
        if remember and placed and effects:
            errors = self.linear.errors(rows[far.asked] if far else rows, sites)
            before = past.error_sums(self.linear.filters.means[0]) * self.linear.units.scale
            effects = effects.learned(placed, runs, errors, sites.weight, before)
            homes, offsets = effects.housed(homes, placed.homes, placed.codes, runs, sites.weight)
            sites = sites._replace(offset=bare + offsets)
        if remember:
            statistics = with_sites(statistics, runs, design, sites, self.linear)
        if flexible is not None and further is not None:
            group = flexible.group
            if folds is None:
                folds = flexible.features.folds(runs.tasks)[runs.owners]
            rows = flexible.features.apply(rows, folds[far.sources] if far else folds)
            past, run = _past(further, group, runs, placed), group.filters.run
            forecast, own = run(rows, starts, observed, past, likelihood, n_threads, unsure)
            forecasts.append(forecast)
            if remember:
                own = own.take(learned)._replace(offset=sites.offset)
                further = with_sites(further, runs, rows[learned], own, group)

        forecast = Forecast.of_all(forecasts)
        if len(forecast.noise) > self.n_experts:
            forecast = forecast.of_experts(slice(1, None))
        if not likelihood.has_noise:  # the dispersion is the first expert's, and fits no other
            forecast.surprise[1:] = forecast.surprise[0]
        if far:
            forecast = forecast.take(far.asked)._replace(doubt=far.doubt)
        after = self if effects is self.effects else replace(self, effects=effects)
        return forecast, after, Summaries(statistics, further, homes) if remember else summaries

    def only(self, experts: list[str]) -> Self:
        """Return the output in which only these experts, of those that it has, forecast."""
        linear = replace(self.linear, serving=linear_experts(experts) or [STARTS_FROM])
        flexible, serving = self.flexible, flexible_experts(experts)
        flexible = flexible and replace(flexible, group=replace(flexible.group, serving=serving))
        return type(self)(len(experts), linear, flexible if serving else None, self.effects)

    def with_joint_variance(self) -> Self:
        """Give the tasks' levels the variance that they have in a joint fit with the groups.

        The priors were fitted as if the groups' effects were known. But a school's effect has
        taken up part of its pupils' levels, so those seem to vary less than they do.
        """
        plain, scale = self.linear.priors.get(TREES_CORRECT), self.linear.units.scale
        if self.effects is None or plain is None or not scale:
            return self
        joint, found = self.effects.noise / self.effects.ridges[0] / scale**2, plain.residual[0, 0]
        extra, flexible = float(np.clip(joint - found, 0, found)), self.flexible
        flexible = flexible and replace(flexible, group=flexible.group.with_wider_levels(extra))
        return replace(self, linear=self.linear.with_wider_levels(extra), flexible=flexible)

    def widened(self, encoder: Encoder) -> Self:
        """Return the output that has the encoder's newest features and groups."""
        n_new, effects = encoder.n_features - self.linear.n_features, self.effects
        if encoder.pooled:
            effects = (effects or GroupEffects.empty()).with_sources(encoder.pooled)
        if not n_new:
            return self if effects is self.effects else replace(self, effects=effects)
        linear = self.linear.widened(n_new, design_gaps(encoder, self.linear.scaling.gaps[-1]))
        flexible = self.flexible
        flexible = flexible and replace(flexible, group=flexible.group.widened(n_new))
        return type(self)(self.n_experts, linear, flexible, effects)

    def packed(self) -> Self:
        """Return the output with nothing in it that is no longer current."""
        return replace(self, effects=self.effects and self.effects.packed())


def _past(
    statistics: TaskStatistics, group: ExpertGroup, runs: TaskRuns, placed: Placed | None
) -> Past:
    past = statistics.read(runs.tasks, group.scaling)
    if placed:
        past.shift(placed.shifts * group.scaling.factor[-1])
    return past


def with_sites(
    statistics: TaskStatistics, runs: TaskRuns, design: Floats, sites: Observed, group: ExpertGroup
) -> TaskStatistics:
    """Return the summaries with these grouped rows. The design's last column is overwritten."""
    np.subtract(sites.target, sites.offset, out=design[:, -1])
    return statistics.added(runs.tasks, design, runs.starts, sites.weight, group.scaling.gaps)


def design_gaps(encoder: Encoder, target: int) -> Ints:
    """Return `Scaling.gaps` for the encoder's design."""
    return np.concatenate([[-1], encoder.gaps, np.full(len(encoder.indicators), -1), [target]])
