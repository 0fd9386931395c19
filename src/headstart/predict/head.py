"""All experts for one target: the number itself, or one class against the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._arrays import Floats, Ints
from headstart.basis.prior import Prior
from headstart.basis.quadratics import Quadratics
from headstart.predict import experts
from headstart.predict.buffers import Groups, group_rows
from headstart.predict.encoding import Encoder
from headstart.predict.features import FeatureMap, Rows
from headstart.predict.filtering import Forecast
from headstart.predict.panel import Panel, read_quadratics, sample_tasks
from headstart.predict.screening import Screen, screen
from headstart.predict.summaries import Scaling, Summaries

_WORK_A_FIT = 2e9  # multiplications that one expert's refit may spend, beyond its least sweeps
_LEAST_SWEEPS, _MOST_SWEEPS = 2, 12
_VALUES_AT_A_TIME = 2**21


class Refit(NamedTuple):
    """What a refit needs beside the head. `sample` is values, 0/1 or numeric targets, and tasks."""

    encoder: Encoder
    n_tasks: int
    sample: tuple[Floats, Floats, Ints] | None
    rng: np.random.Generator
    n_threads: int


@dataclass(frozen=True)
class Head:
    """The linear panel holds every row. The flexible one is rebuilt from the sample at each refit.

    Attributes
    ----------
    names : list of str
        The experts in the pool.
    """

    names: list[str]
    logistic: bool
    linear: Panel
    flexible: Panel | None = None
    features: FeatureMap | None = None

    @classmethod
    def start(cls, names: list[str], encoder: Encoder, logistic: bool) -> Self:
        d, gaps = encoder.n_features, _gaps(encoder, logistic)
        serving = [name for name in experts.LINEAR if name in names] or [experts.LINEAR[0]]
        priors = dict.fromkeys(serving, Prior.around_zero(np.ones(d)))
        scaling = Scaling(np.zeros(d + 1), (gaps < 0).astype(float), gaps)
        linear = Panel(Summaries.empty(d + 1), scaling, serving, priors, experts.first_penalty(d))
        return cls(names, logistic, linear)

    @property
    def panels(self) -> list[Panel]:
        return [self.linear] if self.flexible is None else [self.linear, self.flexible]

    @cached_property
    def noises(self) -> Floats:
        """Each expert's noise variance, in standard units."""
        return np.concatenate([panel.filters.noises for panel in self.panels])[-len(self.names) :]

    def forecast(self, groups: Groups, design: Floats, *, learn: bool, n_threads: int) -> Forecast:
        """Return each expert's forecast of grouped rows, in standard units."""
        logistic = self.logistic
        linear = self.linear.forecast(
            groups, design, learn=learn, logistic=logistic, n_threads=n_threads
        )
        if self.flexible is None or self.features is None:
            return linear
        tasks = groups.tasks.repeat(groups.sizes)
        rows = self.features.apply(self.linear.scaling.apply(design), tasks)
        flexible = self.flexible.forecast(
            groups, rows, learn=learn, logistic=logistic, n_threads=n_threads
        )
        pairs = zip(linear, flexible, strict=True)
        return Forecast(*(np.concatenate(pair)[-len(self.names) :] for pair in pairs))

    def widened(self, encoder: Encoder) -> Self:
        """Return the head that has the encoder's newest features."""
        n_new = encoder.n_features + 1 - self.linear.summaries.width
        if not n_new:
            return self
        linear = self.linear.widened(n_new, _gaps(encoder, self.logistic))
        return replace(self, linear=linear, flexible=self.flexible and self.flexible.widened(n_new))

    def refitted(self, refit: Refit) -> Self:
        """Return the head with new units, priors and learned features."""
        old = self.linear
        tasks = sample_tasks(old.summaries, refit.n_tasks, refit.rng)
        seen = screen(old.summaries.moments(tasks, old.scaling.gaps), old.scaling.gaps)
        quadratics = read_quadratics(old.summaries, tasks, seen.scaling, seen.trust)
        fitter = self._fitter(quadratics, refit.encoder.families, seen, old.penalty)
        fitter.previous = old.priors
        wanted = old.serving if refit.sample is None else [*old.serving, "diagonal"]
        priors = experts.fit_linear(fitter, wanted)
        linear = Panel(old.summaries, seen.scaling, old.serving, priors, fitter.penalty)
        head = replace(self, linear=linear)
        return head if refit.sample is None else head._with_flexible(refit, refit.sample, seen)

    def _with_flexible(
        self, refit: Refit, sample: tuple[Floats, Floats, Ints], seen: Screen
    ) -> Self:
        values, targets, tasks = sample
        encoder, linear = refit.encoder, self.linear

        def standardised(which: slice | Ints) -> Floats:
            design = encoder.design(values[which])
            design[:, -1] = targets[which]
            return linear.scaling.apply(design)

        chosen = sample_tasks(linear.summaries, refit.n_tasks, refit.rng)
        trust = screen(linear.summaries.moments(chosen, seen.scaling.gaps), seen.scaling.gaps).trust
        usual = np.flatnonzero(np.isin(tasks, chosen[trust == 1]))
        features = FeatureMap.fit(
            Rows(standardised(usual), tasks[usual]),
            encoder,
            linear.priors["intercept"],
            seen.varies,
            n_tasks=refit.n_tasks,
            logistic=self.logistic,
            rng=refit.rng,
            n_threads=refit.n_threads,
        )
        n_ramps = features.curve.n_ramps
        anchor, penalty = experts.flexible_start(linear.priors["diagonal"], linear.penalty, n_ramps)
        families = np.insert(encoder.families + 3, 1, [0, 1, *[2] * n_ramps])
        width = len(families) + 1
        scaling, slopes = Scaling.identity(width), anchor
        rows = features.apply(standardised(slice(None)), tasks, in_sample=True)
        groups = group_rows(tasks)
        for _ in range(3 if self.logistic else 1):
            panel = Panel(Summaries.empty(width), scaling, ["s"], {"s": slopes}, penalty)
            panel.forecast(groups, rows, learn=True, logistic=self.logistic, n_threads=1)
            quadratics = read_quadratics(panel.summaries, chosen, scaling, trust)
            fitter = self._fitter(quadratics, families, seen, penalty)
            slopes = experts.fit_slopes(fitter, slopes, anchor, n_ramps)
            penalty = fitter.penalty
        priors = experts.fit_flexible(fitter, self.names, slopes, n_ramps, features.curve.feature)
        serving = [name for name in experts.FLEXIBLE if name in self.names]
        flexible = Panel(panel.summaries, scaling, serving, priors, penalty)
        return replace(self, flexible=flexible, features=features)

    def _fitter(
        self, tasks: Quadratics, families: Ints, seen: Screen, penalty: Floats
    ) -> experts.Fitter:
        work = tasks.rows.size * tasks.rows.shape[1] * 3 + 20 * tasks.rows.shape[1] ** 3
        sweeps = int(np.clip(_WORK_A_FIT / work, _LEAST_SWEEPS, _MOST_SWEEPS))
        tolerance = 0.02 + 1e-4 * tasks.n_observations
        return experts.Fitter(
            tasks, families, seen.varies, penalty, self.logistic, sweeps, tolerance
        )


def _gaps(encoder: Encoder, logistic: bool) -> Ints:
    """Return `Scaling.gaps` for the encoder's design."""
    indicators = np.full(len(encoder.indicators), -1)
    return np.concatenate([[-1], encoder.gaps, indicators, [-1 if logistic else 0]])
