"""Turn the experts' forecasts into the means, quantiles and paths that are served."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from headstart._utils.arrays import Floats
from headstart.aggregation.hedge import mix
from headstart.predict.forecasting.fleet import FleetModel, Outlook
from headstart.predict.forecasting.paths import path_scores
from headstart.predict.forecasting.state import ForecastState
from headstart.predict.forecasting.targets import view_of
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.preprocessing.rows import Rows


class Forecasts(NamedTuple):
    """The blend's and each expert's values, and their mean under the online weights."""

    outlook: Outlook
    values: Floats
    value: Floats


def static_rates(pool: HierarchicalModel, rows: Rows, n_threads: int) -> Floats:
    """Return the static pool's (n_heads, n_rows) rates."""
    view = view_of(pool.state.family)
    if not rows.size:
        return np.zeros((view.n_heads, 0))
    return view.rates_of(pool.predict(rows._replace(time=None), n_threads).mean, rows)


def forecasts(state: ForecastState, rows: Rows, n_threads: int) -> Forecasts:
    static = static_rates(state.pool, rows, n_threads)
    static = np.where(np.isin(rows.task, state.stale), np.nan, static)
    outlook = state.model.consult(state.history, state.filters_of, rows, static)
    values = state.model.view.values(outlook.rates, rows)
    return Forecasts(outlook, values, mix(state.weights.weights(outlook.cells).T, values))


@dataclass
class Served:
    """The predictive distribution of some rows."""

    state: ForecastState
    made: Forecasts
    rows: Rows

    @property
    def mean(self) -> Floats:
        return self.state.model.family.mean(self.made.value, self.rows)

    def quantile(self, levels: Floats) -> Floats:
        return _quantiles(self.state, self.made, self.rows, levels[:, None])

    def cdf(self, targets: Floats) -> Floats:
        model, made, rows = self.state.model, self.made, self.rows._replace(target=targets)
        scores = normal_scores(model, made.value, made.outlook, rows, np.ones(rows.size))
        return self.state.calibration.levels(scores, made.outlook.cells, model.family.is_symmetric)

    def sample(self, n_draws: int, rng: np.random.Generator, *, noise: bool = True) -> Floats:
        return sample(self.state, self.rows, n_draws, noise, rng)


def normal_scores(
    model: FleetModel, value: Floats, outlook: Outlook, rows: Rows, uniform: Floats
) -> Floats:
    """Return where the rows' targets fall in their predictive distributions."""
    belief = model.view.belief(value, outlook.variance + outlook.noise, rows)
    return model.view.predictive.normal_scores(belief, rows, uniform)


def sample(
    state: ForecastState, rows: Rows, n_draws: int, noise: bool, rng: np.random.Generator
) -> Floats:
    """Join the served distributions by a Gaussian copula with the filter's correlation."""
    model, made = state.model, forecasts(state, rows, 1)
    variance, total = made.outlook.variance, made.outlook.variance + made.outlook.noise
    scores = rng.standard_normal((n_draws, rows.size))
    if (ahead := ~state.history.is_past(rows)).any():
        later = rows.take(ahead)
        scores[:, ahead] = path_scores(
            model, state.filters_of(np.unique(later.task)), later, n_draws, rng
        )
    if not noise:
        rate = model.view.rates_of(model.family.mean(made.value, rows), rows)[0]
        return model.view.varied(rate, variance, scores) * rows.exposure
    scores *= np.sqrt(variance / total)
    scores += np.sqrt(1 - variance / total) * rng.standard_normal(scores.shape)
    return _quantiles(state, made, rows, ndtr(scores))


def _quantiles(state: ForecastState, made: Forecasts, rows: Rows, levels: Floats) -> Floats:
    view, outlook = state.model.view, made.outlook
    scores = state.calibration.scores(levels, outlook.cells, view.family.is_symmetric)
    belief = view.belief(made.value, outlook.variance + outlook.noise, rows)
    return view.predictive.quantiles(belief, rows, scores)
