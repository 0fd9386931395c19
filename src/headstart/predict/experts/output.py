"""All experts for one target: the number itself, or one class against the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.basis.prior import Prior
from headstart.predict.experts import fitting as experts
from headstart.predict.experts.group import Panel, newcomer_variance
from headstart.predict.features.feature_map import FeatureMap
from headstart.predict.inputs.encoding import Encoder
from headstart.predict.state.buffers import Groups
from headstart.predict.state.filtering import Forecast
from headstart.predict.state.task_statistics import Scaling, Summaries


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

    @cached_property
    def newcomer_variances(self) -> Floats:
        """The variance that each expert gives a feature that it has never seen."""
        names = [name for panel in self.panels for name in panel.serving]
        return np.array([newcomer_variance(name) for name in names[-len(self.names) :]])

    def forecast(self, groups: Groups, design: Floats, *, learn: bool, n_threads: int) -> Forecast:
        """Return each expert's forecast of grouped rows, in standard units."""
        logistic = self.logistic
        linear = self.linear.forecast(
            groups, design, learn=learn, logistic=logistic, n_threads=n_threads
        )
        if self.flexible is None or self.features is None:
            return linear
        tasks = groups.tasks[groups.owners]
        rows = self.features.apply(self.linear.scaling.apply(design), tasks)
        flexible = self.flexible.forecast(
            groups, rows, learn=learn, logistic=logistic, n_threads=n_threads
        )
        # A pool with no linear expert still runs one, which is left out here.
        both = np.concatenate([linear.stacked, flexible.stacked], axis=1)
        return Forecast(both[:, -len(self.names) :])

    def widened(self, encoder: Encoder) -> Self:
        """Return the head that has the encoder's newest features."""
        n_new = encoder.n_features + 1 - self.linear.summaries.width
        if not n_new:
            return self
        linear = self.linear.widened(n_new, _gaps(encoder, self.logistic))
        return replace(self, linear=linear, flexible=self.flexible and self.flexible.widened(n_new))


def _gaps(encoder: Encoder, logistic: bool) -> Ints:
    """Return `Scaling.gaps` for the encoder's design."""
    indicators = np.full(len(encoder.indicators), -1)
    return np.concatenate([[-1], encoder.gaps, indicators, [-1 if logistic else 0]])
