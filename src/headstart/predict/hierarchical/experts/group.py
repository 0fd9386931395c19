"""The experts that share one set of features, as they stand between two refits."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.basis.prior import Prior
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.experts.registry import EXPERTS
from headstart.predict.hierarchical.filter import Filters, Units
from headstart.predict.hierarchical.statistics import Past
from headstart.predict.hierarchical.task_noise import FEWEST_ROWS, TaskNoise
from headstart.predict.preprocessing.scaler import Scaling, has_moved

_LEAST_DOUBT = 1e-3  # of the noise: less doubt about a coefficient moves no prediction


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
        for name in self.serving:
            prior = self.priors[name]
            doubt, n_known = prior.centre_covariance, len(prior.centre)
            felt = doubt.diagonal() > _LEAST_DOUBT * prior.noise
            means.append(np.zeros(d))
            means[-1][:n_known] = prior.centre[:, 0]
            covariances.append(np.eye(d) * EXPERTS[name].newcomer_variance)
            covariances[-1][:n_known, :n_known] = prior.spread + doubt * np.outer(felt, felt)
        noises = [self.priors[name].noise for name in self.serving]
        return Filters.stack(means, covariances, noises, self.units, self.task_noise)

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
