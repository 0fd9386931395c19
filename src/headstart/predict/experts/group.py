"""The experts that share one feature map, with the tasks' summaries under that map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.basis.prior import Prior
from headstart.predict.state.buffers import Groups
from headstart.predict.state.filtering import Filters, Forecast
from headstart.predict.state.task_statistics import Scaling, Summaries

_LEAST_DOUBT = 1e-3
_USUAL_ROWS = 8  # imaginary rows of ordinary noise that every task starts with


@dataclass
class Panel:
    """Priors in standard units, and the map to those units.

    Attributes
    ----------
    serving : list of str
        The priors that forecast. The first is the reference, which makes stand-ins for classes.
    penalty : (n_features,)
        The ridge on the centre, as last tuned.
    """

    summaries: Summaries
    scaling: Scaling
    serving: list[str]
    priors: dict[str, Prior]
    penalty: Floats

    @property
    def reference(self) -> Prior:
        return self.priors[self.serving[0]]

    @cached_property
    def filters(self) -> Filters:
        serving = {name: self.priors[name] for name in self.serving}
        return stack_priors(serving, self.summaries.width - 1)

    @cached_property
    def _unseen(self) -> Ints:
        """The columns that were constant or absent at the last refit."""
        position, n_fitted = (
            np.arange(self.summaries.width),
            len(self.reference.centre),
        )
        absent = (position >= n_fitted) & (position < position[-1])
        return np.flatnonzero(absent | (self.scaling.scale == 0))

    def count_novel(self, design: Floats) -> int:
        """Return how many rows use a column that the priors know nothing about."""
        if not len(self._unseen):
            return 0
        moved = has_moved(design[:, self._unseen], self.scaling.centre[self._unseen])
        return int(np.count_nonzero(moved.any(axis=1)))

    def forecast(
        self, groups: Groups, design: Floats, *, learn: bool, logistic: bool, n_threads: int
    ) -> Forecast:
        """Forecast grouped design rows. With `learn`, learn each one straight after.

        The surprise comes back as a mean, shrunk towards 1: how much noisier this task has been
        than the prior expects.
        """
        forecast, (targets, roots) = self.filters.run(
            self.scaling.apply(design),
            groups.starts,
            *self.summaries.read(groups.tasks, self.scaling),
            learn=learn,
            logistic=logistic,
            n_threads=n_threads,
        )
        _average(forecast.surprise, self.summaries.rows_before(groups, learn))
        if learn:
            if logistic:
                design = np.column_stack([design[:, :-1], targets])
            self.summaries.add(groups.tasks, design, groups.starts, roots, self.scaling.gaps)
        return forecast

    def widened(self, n_new: int, gaps: Ints | None = None) -> Self:
        """Return the panel with `n_new` more indicators."""
        self.summaries.widen(self.summaries.width + n_new)
        at = [-1] * n_new
        scaling = Scaling(
            np.insert(self.scaling.centre, at, 0.0),
            np.insert(self.scaling.scale, at, 1.0),
            np.insert(self.scaling.gaps, at, -1) if gaps is None else gaps,
        )
        penalty = np.append(self.penalty, np.ones(n_new))
        return type(self)(self.summaries, scaling, self.serving, self.priors, penalty)


@compiled
def _average(surprises: Floats, rows_seen: Ints) -> None:
    for k in range(len(surprises)):
        for i in range(len(rows_seen)):
            surprises[k, i] = (surprises[k, i] + _USUAL_ROWS) / (rows_seen[i] + _USUAL_ROWS)


def has_moved(values: Floats, constant: Floats) -> Bools:
    """Say which values differ by more than rounding from what was constant."""
    return np.abs(values - constant) > 1e-12 * np.abs(constant)


def newcomer_variance(expert: str) -> float:
    """Return a task's prior variance for a feature that is newer than the priors."""
    return 0.0 if expert == "pooled" else 1.0


def stack_priors(priors: dict[str, Prior], d: int) -> Filters:
    """Return filters on d features. One that is newer than the priors has mean 0."""
    means, covariances = [], []
    for name, prior in priors.items():
        # Doubt about the centre that no prediction would feel only slows the filter.
        doubt = prior.centre_covariance
        felt = doubt.diagonal() > _LEAST_DOUBT * prior.noise
        mean, covariance = prior.centre[:, 0], prior.spread + doubt * np.outer(felt, felt)
        means.append(np.pad(mean, (0, d - len(mean))))
        covariances.append(np.eye(d) * newcomer_variance(name))
        covariances[-1][: len(mean), : len(mean)] = covariance
    return Filters.stack(means, covariances, [prior.noise for prior in priors.values()])
