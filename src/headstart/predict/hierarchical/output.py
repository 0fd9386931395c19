"""All experts for one output of a family: the number itself, or one class against the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import TaskRuns
from headstart.basis.prior import Prior
from headstart.predict.families.base import Family, Forecast
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.hierarchical.experts.fitting import first_penalty
from headstart.predict.hierarchical.experts.flexible import STARTS_FROM, TREES_CORRECT
from headstart.predict.hierarchical.experts.group import ExpertGroup
from headstart.predict.hierarchical.experts.registry import (
    EXPERTS,
    flexible_experts,
    linear_experts,
)
from headstart.predict.hierarchical.experts.restraint import restrain
from headstart.predict.hierarchical.features import FeatureMap
from headstart.predict.hierarchical.random_effects import GroupEffects, Placed
from headstart.predict.hierarchical.statistics import Past, TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling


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
    """The flexible experts, whose summaries are rebuilt from the row sample at each refit."""

    features: FeatureMap
    group: ExpertGroup
    statistics: TaskStatistics


@dataclass(frozen=True)
class Output:
    """The linear experts, whose summaries hold every row, and any flexible ones.

    Attributes
    ----------
    n_experts : int
        Those that are awake. A pool with no linear expert still runs one, which comes first.
    """

    n_experts: int
    linear: ExpertGroup
    statistics: TaskStatistics
    flexible: FlexibleExperts | None = None
    effects: GroupEffects | None = None

    @classmethod
    def start(cls, experts: list[str], encoder: Encoder, has_noise: bool) -> Self:
        d, gaps = encoder.n_features, design_gaps(encoder, 0 if has_noise else -1)
        serving = linear_experts(experts) or [STARTS_FROM]
        priors = dict.fromkeys(serving, Prior.around_zero(np.ones(d)))
        scaling = replace(Scaling.identity(d + 1), scale=(gaps < 0).astype(float), gaps=gaps)
        linear = ExpertGroup(scaling, serving, priors, first_penalty(d))
        return cls(len(experts), linear, TaskStatistics.empty(d + 1)).widened(encoder)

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
    ) -> tuple[Self, Forecast]:
        """Forecast grouped design rows, each given its task's past and its earlier rows here.

        With `remember`, the output that is returned has learned them. `folds` says which trees
        each row gets, if not its task's. `placed` brings the groups' effects.
        """
        rows, is_far = self.linear.scaling.apply(design)
        past, starts = _past(self.statistics, self.linear, runs, placed), runs.starts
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
        forecasts, statistics, flexible = [forecast], self.statistics, self.flexible
        effects, learned = self.effects, far.learned if far else slice(None)
        sites = sites.take(learned) if far else sites
        if remember and placed and effects:
            errors = self.linear.errors(rows[far.asked] if far else rows, sites)
            before = past.error_sums(self.linear.filters.means[0]) * self.linear.units.scale
            effects, offsets = effects.learned(placed, runs, errors, sites.weight, before)
            sites = sites._replace(offset=bare + offsets)
        if remember:
            statistics = with_sites(statistics, runs, design, sites, self.linear)
        if flexible is not None:
            group = flexible.group
            if folds is None:
                folds = flexible.features.folds(runs.tasks)[runs.owners]
            rows = flexible.features.apply(rows, folds[far.sources] if far else folds)
            past, run = _past(flexible.statistics, group, runs, placed), group.filters.run
            forecast, own = run(rows, starts, observed, past, likelihood, n_threads, unsure)
            forecasts.append(forecast)
            if remember:
                own = own.take(learned)._replace(offset=sites.offset)
                more = with_sites(flexible.statistics, runs, rows[learned], own, group)
                flexible = FlexibleExperts(flexible.features, group, more)

        forecast = Forecast.of_all(forecasts)
        if len(forecast.noise) > self.n_experts:
            forecast = Forecast(*(part[1:] for part in forecast[:4]))
        if not likelihood.has_noise:  # the dispersion is the first expert's, and fits no other
            forecast.surprise[1:] = forecast.surprise[0]
        if far:
            forecast = forecast.take(far.asked)._replace(doubt=far.doubt)
        if remember:
            return type(self)(self.n_experts, self.linear, statistics, flexible, effects), forecast
        return self, forecast

    def only(self, experts: list[str]) -> Self:
        """Return the output in which only these experts, of those that it has, forecast."""
        linear = replace(self.linear, serving=linear_experts(experts) or [STARTS_FROM])
        flexible, serving = self.flexible, flexible_experts(experts)
        flexible = flexible and replace(flexible, group=replace(flexible.group, serving=serving))
        return type(self)(
            len(experts), linear, self.statistics, flexible if serving else None, self.effects
        )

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
        flexible = self.flexible and FlexibleExperts(
            self.flexible.features,
            self.flexible.group.widened(n_new),
            self.flexible.statistics.widened(self.flexible.statistics.width + n_new),
        )
        statistics = self.statistics.widened(self.statistics.width + n_new)
        return type(self)(self.n_experts, linear, statistics, flexible, effects)

    def packed(self) -> Self:
        """Return the output with nothing in it that is no longer current."""
        flexible = self.flexible
        flexible = flexible and replace(flexible, statistics=flexible.statistics.packed())
        statistics, effects = self.statistics.packed(), self.effects and self.effects.packed()
        return replace(self, statistics=statistics, flexible=flexible, effects=effects)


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
