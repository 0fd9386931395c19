"""A unit for each series, so that tasks of any size can share a prior.

A series' *size* is the geometric mean of its recent targets' magnitudes. With d the logarithm of
its size over the fleet's, its unit is the fleet's size times exp(w d), where

    w = t / (t + rows' scatter / n + slack / (1 + d^2)),    t = (3 spread + d^2) / 4.

So d is shrunk as under Student's t with 3 degrees of freedom. In a fleet of like sizes, or for a
few noisy rows, the unit is the fleet's. A series that stands far apart has its own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.design import level_totals
from headstart.predict.forecasting.series import Series

_SLACK = 1.0  # a size that is only a little off says little of the size of effects
_FREEDOM = 3.0
_GROUP_TASKS = 0.5  # imaginary ones of the usual size, in each level
_HALF_LIFE = 0.3  # of a row's say in the size, as a share of its series' length


@dataclass(frozen=True)
class Units:
    """How sizes vary, in logarithms.

    Attributes
    ----------
    centre, spread, scatter
        The tasks' median, their variance, and that of a task's rows around its own.
    effects : list of (n_levels + 1,)
        What each level of each category adds, for a task with no rows. The last is unknown.
    """

    centre: float
    spread: float
    scatter: float
    effects: list[Floats]

    @classmethod
    def fit(cls, series: Series, levels: Ints) -> Self:
        """Fit to tasks with these (n_tasks, n_categories) levels."""
        logs, scatters, counts = _sizes(series)
        if not (known := counts > 0).any():
            return cls(0.0, 0.0, 0.0, [np.zeros(1) for _ in levels.T])
        centre = np.median(logs[known])
        spread = (1.4826 * np.median(np.abs(logs[known] - centre))) ** 2
        rest, effects = (logs - centre)[known], []
        for level in levels[known].T:
            totals, sizes = (np.bincount(level + 1, x, level.max() + 2) for x in (rest, None))
            effects.append(np.append((totals / (sizes + _GROUP_TASKS))[1:], 0.0))
            rest = rest - effects[-1][level]
        return cls(float(centre), float(spread), float(np.median(scatters[known])), effects)

    @property
    def say(self) -> float:
        """The weight w of a typical task with many rows."""
        return self.spread / (self.spread + _SLACK / (1 + self.spread))

    def of(self, series: Series) -> Floats:
        """Return each run's unit. One with nothing but zeros has the fleet's."""
        logs, _, counts = _sizes(series)
        apart = np.where(counts > 0, logs - self.centre, 0.0)
        return self._drawn_in(apart, self.scatter / np.maximum(counts, 1))

    def of_new(self, levels: Ints) -> Floats:
        """Return the units of tasks with no rows, from their levels."""
        return self._drawn_in(level_totals(self.effects, levels), 0.0)

    def _drawn_in(self, apart: Floats, doubt: Floats | float) -> Floats:
        prior = (_FREEDOM * self.spread + apart**2) / (_FREEDOM + 1)
        return np.asarray(
            np.exp(self.centre + apart * prior / (prior + doubt + _SLACK / (1 + apart**2)))
        )


def _sizes(series: Series) -> tuple[Floats, Floats, Floats]:
    """Return the mean and the variance of each run's log magnitudes, and how many are not 0."""
    owners, sizes = series.owners, np.abs(series.rows.target)
    ages = (series.starts[1:][owners] - np.arange(len(owners))) / series.lengths[owners]
    say, logs = (sizes > 0) * 0.5 ** (ages / _HALF_LIFE), np.log(np.where(sizes > 0, sizes, 1.0))
    say /= np.maximum(np.bincount(owners, say, len(series)), 1e-300)[owners]
    means = np.bincount(owners, say * logs, len(series))
    scatters = np.bincount(owners, say * (logs - means[owners]) ** 2, len(series))
    counts = np.bincount(owners, sizes > 0, len(series))
    return means.astype(float), scatters.astype(float), counts.astype(float)
