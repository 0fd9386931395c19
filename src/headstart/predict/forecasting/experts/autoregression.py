"""One autoregression on long lags that the whole fleet shares, with a line for each horizon.

    (y(t + h) - y(t)) / u = a(h) + sum over lags k of b(h, k) (y(t - k) - y(t)) / u

where u is the mean change within the window. Every series then has the same say, and a fleet
supports far more lags than one series could (Montero-Manso and Hyndman, 2021).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.series import Queries, windows
from headstart.predict.hierarchical.boosting import N_FOLDS

_USUAL_LAGS, _MOST_LAGS, _CYCLES = 60, 340, 3
_WINDOWS, _FEWEST_WINDOWS = 8000, 60
_FEWEST_ROWS = 4
_LONE_JUMP = 4.0  # times any other change in a window: a line would carry it on, so it abstains
_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # of a lag's mean square: cross-validation picks one


@dataclass(frozen=True)
class Autoregression(ForecastExpert):
    """`coefficients` is (n_horizons, n_lags). The last column is a(h), as that lag is always 0."""

    tag: ClassVar[str] = "autoregression"

    coefficients: Floats

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        series, replay = training.series, training.replay
        ranks = np.arange(len(series.rows)) - series.starts[series.owners]
        lengths = series.lengths[series.owners]
        lasts = np.flatnonzero((ranks >= _FEWEST_ROWS - 1) & (ranks < lengths - 1))
        if len(lasts) < _FEWEST_WINDOWS:
            return None
        if len(lasts) > _WINDOWS:
            chances = (ranks / lengths)[lasts]
            lasts = training.rng.choice(lasts, _WINDOWS, replace=False, p=chances / chances.sum())
        periods = training.context.design.seasons.periods
        wanted = max(_USUAL_LAGS, _CYCLES * periods[periods < _MOST_LAGS].max(initial=0))
        n_lags = int(min(wanted, _MOST_LAGS, max(np.median(lengths) / 2, _FEWEST_ROWS)))
        table = windows(series.rows, lasts - ranks[lasts], lasts + 1, n_lags, replay.reach)
        inputs, last, unit = _standardised(table[:, :n_lags])
        targets = (table[:, n_lags:] - last[:, None]) / np.where(unit > 0, unit, np.nan)[:, None]

        fits, edges = [], np.unique(np.minimum(2 ** np.arange(10), replay.reach))
        for first, stop in pairwise([0, *edges]):
            known = ~np.isnan(targets[:, stop - 1])
            if known.sum() < _FEWEST_WINDOWS:
                break
            fits.append(
                _ridge(inputs[known], targets[known, first:stop], replay.folds[lasts[known]])
            )
        if not fits:
            return None
        coefficients = np.concatenate(fits, axis=1)
        means = _predict(coefficients, replay.folds[replay.targets], replay.queries)
        return cls(coefficients[-1]), Opinion(means)

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        return Opinion(_predict(self.coefficients[None], np.zeros(len(queries), int), queries))


def _predict(coefficients: Floats, fits: Ints, queries: Queries) -> Floats:
    """Forecast by each query's own one of several fits. Past the last horizon, abstain."""
    (firsts, stops, origin), (_, n_horizons, n_lags) = queries.origins, coefficients.shape
    inputs, last, unit = _standardised(windows(queries.series.rows, firsts, stops, n_lags))
    lines = np.clip(np.round(queries.horizons), 1, n_horizons).astype(np.int64) - 1
    moves = np.einsum("ij,ij->i", inputs[origin], coefficients[fits, lines])
    is_awake = (queries.after >= _FEWEST_ROWS) & (queries.horizons < n_horizons + 0.5)
    return np.where(is_awake, last[origin] + unit[origin] * moves, np.nan)


def _standardised(past: Floats) -> tuple[Floats, Floats, Floats]:
    """Return windows as inputs, with their last values and units. A short one starts flat."""
    changes, n_known = np.abs(past[:, 1:] - past[:, :-1]), (~np.isnan(past)).sum(axis=1)
    last, unit = past[:, -1], np.nansum(changes, axis=1) / np.maximum(n_known - 1, 1)
    second, largest = np.partition(np.nan_to_num(changes), -2, axis=1)[:, -2:].T
    unit[largest > _LONE_JUMP * second] = np.nan
    first = past[np.arange(len(past)), -np.maximum(n_known, 1), None]
    inputs = np.where(np.isnan(past), first, past) - last[:, None]
    inputs /= np.where(unit > 0, unit, 1.0)[:, None]
    inputs[:, -1] = 1.0
    return inputs, last, unit


def _ridge(inputs: Floats, targets: Floats, folds: Ints) -> Floats:
    """Return (n_folds + 1, n_horizons, n_lags) coefficients: without each fold, and then of all.

    Windows are weighted by the inverse of their errors, which leads towards least absolute error.
    """
    errors = np.abs(targets).mean(axis=1)
    for _ in range(2):
        weights = 1 / np.maximum(errors, max(np.median(errors) / 2, 1e-3 * errors.mean(), 1e-9))
        weighted = inputs * weights[:, None]
        grams = np.array([weighted[folds == k].T @ inputs[folds == k] for k in range(N_FOLDS)])
        pulls = np.array([weighted[folds == k].T @ targets[folds == k] for k in range(N_FOLDS)])
        rests = [np.concatenate([x.sum(axis=0) - x, x.sum(axis=0)[None]]) for x in (grams, pulls)]
        size = np.trace(rests[0][-1]) / inputs.shape[1] * np.eye(inputs.shape[1])
        fits = [np.linalg.solve(rests[0] + penalty * size, rests[1]) for penalty in _PENALTIES]
        fit = min(fits, key=lambda b: float(np.sum(b[:-1] * (grams @ b[:-1] - 2 * pulls))))
        errors = np.abs(targets - inputs @ fit[-1]).mean(axis=1)
    return np.asarray(fit.swapaxes(1, 2))
