"""The predictive distribution of some rows: means, quantiles and whole paths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.families.classes import Classes
from headstart.predict.forecasting.blend import BLEND
from headstart.predict.forecasting.ensemble import Outlook
from headstart.predict.forecasting.fleet import Fleet
from headstart.predict.forecasting.paths import path_scores
from headstart.predict.forecasting.rates import view_of
from headstart.predict.forecasting.shocks import LASTING, PASSING, shock_pool
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.preprocessing.rows import Rows

_GRID = np.linspace(-5.0, 5.0, 501)  # of normal scores


@dataclass(frozen=True)
class MarginalForecast:
    """The family's distribution at the ensemble's mean and variance, calibrated in each cell."""

    fleet: Fleet
    rows: Rows
    outlooks: list[Outlook]

    @cached_property
    def value(self) -> Floats:
        """Each row's rate, or its classes' probabilities."""
        return self.fleet.served(self.outlooks)

    @property
    def mean(self) -> Floats:
        return self.fleet.context.view.mean(self.value, self.rows)

    @property
    def variance(self) -> Floats:
        """Of each row's rate around the served one, before calibration."""
        own = self.outlooks[0]
        return own.variance + own.noise + (self.value - own.rates[BLEND]) ** 2

    def quantile(self, levels: Floats) -> Floats:
        fleet, cells = self.fleet, self.outlooks[0].cells
        return self._targets(
            fleet.calibration.scores(levels[:, None], cells, fleet.family.is_symmetric)
        )

    def at_scores(self, scores: Floats) -> Floats:
        """Return the quantiles at the levels of (n_draws, n_rows) normal scores, by a table."""
        fleet, (cells, which) = self.fleet, np.unique(self.outlooks[0].cells, return_inverse=True)
        table = fleet.calibration.scores(ndtr(_GRID)[:, None], cells, fleet.family.is_symmetric)
        return self._targets(_looked_up(table, which, np.ascontiguousarray(scores.T)).T)

    def _targets(self, scores: Floats) -> Floats:
        view = view_of(self.fleet.family)
        return self._held(view.quantiles(self.value, self.variance, self.rows, scores))

    def cdf(self, targets: Floats) -> Floats:
        fleet, cells = self.fleet, self.outlooks[0].cells
        rows, view = self.rows._replace(target=targets), view_of(fleet.family)
        scores = view.normal_scores(self.value, self.variance, rows, np.ones(rows.size))
        levels = fleet.calibration.levels(scores, cells, fleet.family.is_symmetric)
        low, high = self._limits
        return np.where(targets < low, 0.0, np.where(targets >= high, 1.0, levels))

    @property
    def _limits(self) -> Floats:
        return np.outer(self.fleet.limits, np.maximum(self.rows.exposure, 1e-300))

    def _held(self, targets: Floats) -> Floats:
        return np.asarray(np.clip(targets, *self._limits, out=targets))


@dataclass(frozen=True)
class Forecast(MarginalForecast):
    """The rows' joint distribution, which also needs their tasks' filters."""

    tasks: Tasks

    def sample(self, n_draws: int, rng: np.random.Generator, *, noise: bool = True) -> Floats:
        """Join the rows' distributions by a Gaussian copula: see `scores`."""
        if isinstance(self.fleet.family, Classes):
            return self._classes(self.fleet.family, n_draws, rng, noise)
        is_joint = self.fleet.shocks is not None and self.fleet.shocks.correlations.any()
        pool = shock_pool(self.rows.size if is_joint else 0, n_draws, rng)
        scores = self.scores(n_draws, rng, pool, noise=noise).T
        if noise:
            return self.at_scores(scores)
        rates = view_of(self.fleet.family).varied(self.value, self.outlooks[0].variance, scores)
        return self._held(rates * self.rows.exposure)

    def scores(
        self,
        n_draws: int,
        rng: np.random.Generator,
        pool: Floats,
        *,
        noise: bool = True,
        levels: Ints | None = None,
    ) -> Floats:
        """Draw (n_rows, n_draws) normal scores, which follow paths and share the fleet's shocks."""
        fleet, rows = self.fleet, self.rows
        levels = fleet.design.levels(rows.values) if levels is None else levels
        keys = levels, fleet.points(rows).time

        def normals(part: int) -> Floats:
            own = rng.standard_normal((rows.size, n_draws))
            return fleet.shocks.joined(part, own, *keys, pool) if fleet.shocks else own

        scores = path_scores(fleet, self.tasks, rows, normals(LASTING))
        if noise:
            lasting = (self.outlooks[0].variance / self.variance)[:, None]
            scores *= np.sqrt(lasting)
            scores += np.sqrt(1 - lasting) * normals(PASSING)
        return scores

    def _classes(
        self, family: Classes, n_draws: int, rng: np.random.Generator, noise: bool
    ) -> Floats:
        """Give each head paths of its own, with the first head's variance of the log-odds."""
        rows, n_heads = self.rows, len(self.outlooks)
        normals = rng.standard_normal((rows.size, n_draws * n_heads))
        scores = path_scores(self.fleet, self.tasks, rows, normals).reshape(-1, n_draws, n_heads)
        chance = self.value[:, -n_heads]
        doubt = np.log1p(self.outlooks[0].variance / (chance * (1 - chance)) ** 2)
        return family.drawn(self.value, doubt, scores.swapaxes(0, 1), noise, rng)


@compiled
def _looked_up(table: Floats, columns: Ints, scores: Floats) -> Floats:
    """Interpolate each row's column of a table on `_GRID`, at its (n_rows, n_draws) scores."""
    found, step = np.empty(scores.shape), _GRID[1] - _GRID[0]
    for i in range(len(scores)):
        own = table[:, columns[i]].copy()
        for d in range(scores.shape[1]):
            place = min(max((scores[i, d] - _GRID[0]) / step, 0.0), len(_GRID) - 1.001)
            k = int(place)
            found[i, d] = own[k] + (place - k) * (own[k + 1] - own[k])
    return found
