"""The Theta method (Assimakopoulos and Nikolopoulos, 2000), fitted to each series by itself.

In Hyndman and Billah's (2003) form it is exponential smoothing plus half of the series' slope b:

    y(n + h) = level(n) + b / 2 * (h - 1 + (1 - (1 - alpha)^n) / alpha)

A series whose autocorrelation, or that of its changes, shows its season is first divided by the
classical indices, or has them subtracted if it is not positive throughout.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled, inner
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.series import Queries, windows

_STEPS, _CYCLES = 120, 4  # that are looked back on: whichever is more
_LONGEST_PERIOD = 60  # classical indices of a longer season are mostly noise
_FEWEST_STEPS = 4
_ALPHAS = np.array([0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0])
_SEASONAL_SCORE = 1.645  # the method's test at 90%


@dataclass(frozen=True)
class Theta(ForecastExpert):
    """`period` is the shortest season in whole steps, or 1."""

    tag: ClassVar[str] = "theta"

    period: int

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion]:
        periods = training.context.design.seasons.periods
        expert = cls(max(round(periods[0]), 1) if (periods <= _LONGEST_PERIOD).any() else 1)
        return expert, expert.forecast(None, training.replay.queries, training.context, {})

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        firsts, stops, origin = queries.origins
        past = windows(queries.series.rows, firsts, stops, max(_STEPS, _CYCLES * self.period))
        return Opinion(theta(past, origin, queries.horizons, self.period))


@compiled
def theta(past: Floats, origin: Ints, horizons: Floats, period: int) -> Floats:
    """Forecast `horizons` ahead of the rows `origin` (ascending) of `past`, which NaN may lead."""
    found, q = np.full(len(origin), np.nan), 0
    for row in range(len(past)):
        y = past[row][~np.isnan(past[row])]
        n, level, slope, lead = len(y), np.nan, 0.0, 0.0
        indices, divides = np.zeros(period), False
        if n >= _FEWEST_STEPS:
            if (
                period > 1
                and n >= 2 * period + 1
                and (_is_seasonal(y, period) or _is_seasonal(y[1:] - y[:-1], period))
            ):
                divides = y.min() > 0
                indices = _indices(y, period, divides)
                for t in range(n):
                    y[t] = y[t] / indices[t % period] if divides else y[t] - indices[t % period]
            for t in range(n):
                slope += (t - (n - 1) / 2) * y[t] * 12 / (n * (n * n - 1.0))
            level, alpha = _smoothed(y)
            lead = (1 - (1 - alpha) ** n) / alpha - 1
        while q < len(origin) and origin[q] == row:
            if n >= _FEWEST_STEPS:
                value = level + slope / 2 * (horizons[q] + lead)
                index = indices[int((n - 0.5 + horizons[q]) % period)]
                found[q] = value * index if divides else value + index
            q += 1
    return found


@inner
def _is_seasonal(y: Floats, period: int) -> bool:
    """Test the autocorrelation at `period` against Bartlett's standard error."""
    centred, products = y - y.mean(), np.zeros(period + 1)
    for lag in range(period + 1):
        for t in range(lag, len(y)):
            products[lag] += centred[t] * centred[t - lag]
    if products[0] <= 0:
        return False
    correlations = products / products[0]
    variance = (1 + 2 * np.sum(correlations[1:period] ** 2)) / len(y)
    return bool(abs(correlations[period]) > _SEASONAL_SCORE * math.sqrt(variance))


@inner
def _indices(y: Floats, period: int, divides: bool) -> Floats:
    """Return each phase's mean ratio to, or difference from, the centred moving average."""
    totals, counts, half = np.zeros(period), np.zeros(period), period // 2
    for t in range(half, len(y) - half):
        ends = 0.0 if period % 2 else (y[t - half] + y[t + half]) / 2
        trend = (y[t - half : t + half + 1].sum() - ends) / period
        totals[t % period] += y[t] / trend if divides else y[t] - trend
        counts[t % period] += 1
    indices: Floats = totals / counts
    mean = float(indices.mean())
    return indices / mean if divides else indices - mean


@inner
def _smoothed(y: Floats) -> tuple[float, float]:
    """Return the last level and the alpha of least squares, with the first level fitted too."""
    best, found = np.inf, (y[-1], 1.0)
    for alpha in _ALPHAS:
        # Errors are linear in the first level: e(t) = error(t) - kept(t) * (first - y(0)).
        level, kept, squares, cross, norm = y[0], 1.0, 0.0, 0.0, 0.0
        for value in y:
            error = value - level
            squares, cross, norm = squares + error**2, cross + error * kept, norm + kept**2
            level, kept = level + alpha * error, kept * (1 - alpha)
        if squares - cross**2 / norm < best:
            best, found = squares - cross**2 / norm, (level + kept * cross / norm, alpha)
    return found
