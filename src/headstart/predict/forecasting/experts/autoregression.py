"""An autoregression on long lags that the whole fleet shares, with a line for each horizon.

    (y(t + h) - y(t)) / u = a(h) + sum over lags k of b(h, k) (y(t - k) - y(t)) / u

where u is the window's mean absolute deviation. Every series then has the same say, and a fleet
supports far more lags than one series could (Montero-Manso and Hyndman, 2021). Smooth and rough
windows follow different lines, so they fall in up to three *regimes*, as in a threshold model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.experts.ridge import ridge
from headstart.predict.forecasting.experts.state_space import WithTrend
from headstart.predict.forecasting.replay import stretches
from headstart.predict.forecasting.series import Queries, windows

_USUAL_LAGS, _MOST_LAGS, _CYCLES = 60, 340, 3
_WINDOWS, _FEWEST_WINDOWS = 9000, 60
_MOST_REGIMES, _WINDOWS_A_REGIME = 3, 1000
_FEWEST_ROWS = 4
_BANDS = np.array([1, 2, 4, 8, 16, 48, 10_000])  # of horizons, which share windows and weights
_LONE_JUMP = 4.0  # times any other change in a window: a line would carry it on, so it abstains
_WILD = 4.0  # in s.d.
_PENALTIES = np.array([1e-4, 1e-2, 0.2, 5.0])  # of a lag's mean square: cross-validation picks one


@dataclass(frozen=True)
class Autoregression(ForecastExpert):
    """The fleet's lines.

    Attributes
    ----------
    period : int
        A window's roughness is the mean absolute deviation of its changes over this many steps.
    edges : (n_regimes - 1,)
        Of roughness.
    coefficients : (n_fits, n_regimes, n_horizons, n_lags)
        The last lag's is a(h). Once fitted there is one fit, to all folds.
    """

    tag: ClassVar[str] = "autoregression"

    period: int
    edges: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        """Sit out where tasks follow one short course: its lines would differ at every stage."""
        series, replay = training.series, training.replay
        if len(training.context.design.knots) and np.median(series.lengths) < _USUAL_LAGS:
            return None
        ranks = np.arange(len(series.rows)) - series.starts[series.owners]
        lengths = series.lengths[series.owners]
        lasts = np.flatnonzero((ranks >= _FEWEST_ROWS - 1) & (ranks < lengths - 1))
        if len(lasts) > _WINDOWS:
            chances = (ranks / lengths)[lasts]
            lasts = training.rng.choice(lasts, _WINDOWS, replace=False, p=chances / chances.sum())
        periods = training.context.design.seasons.periods
        wanted = max(_USUAL_LAGS, _CYCLES * periods[periods < _MOST_LAGS].max(initial=0))
        n_lags = int(min(wanted, _MOST_LAGS, max(np.median(lengths) / 2, _FEWEST_ROWS)))
        period = max(round(periods[0]), 1) if (periods <= n_lags / 2).any() else 1
        # Other tasks at the same times would give their shared shocks away, so times are held out.
        by_row = stretches(series.rows.time, replay.targets)
        table = windows(series.rows, lasts - ranks[lasts], lasts + 1, n_lags, replay.reach)
        inputs, last, unit, roughness = _standardised(table[:, :n_lags].copy(), period)
        if (usable := unit > 0).sum() < _FEWEST_WINDOWS:
            return None
        targets = (table[usable, n_lags:] - last[usable, None]) / unit[usable, None]
        inputs, roughness, lasts = inputs[usable], roughness[usable], lasts[usable]
        n_regimes = int(np.clip(len(inputs) // _WINDOWS_A_REGIME, 1, _MOST_REGIMES))
        edges = np.unique(np.quantile(roughness, np.arange(1, n_regimes) / n_regimes))
        regimes, fits = edges.searchsorted(roughness), []
        for first, stop in pairwise([0, *np.unique(np.minimum(_BANDS, replay.reach))]):
            known = ~np.isnan(targets[:, stop - 1])
            if known.sum() < _FEWEST_WINDOWS:
                break
            parts = [regimes[known] == k for k in range(len(edges) + 1)]
            parts = [own if own.sum() >= _FEWEST_WINDOWS else own | True for own in parts]
            folds = by_row.take(lasts[known] + (first + stop + 1) // 2, mode="clip")  # of targets
            fits.append(_lines(inputs[known], targets[known, first:stop], folds, parts))
        if not fits:
            return None
        expert = cls(period, edges, np.concatenate(fits, axis=2).swapaxes(0, 1))
        replayed = expert._predict(replay.queries, training.earlier, by_row[replay.targets])
        return replace(expert, coefficients=expert.coefficients[-1:].copy()), replayed

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        return self._predict(queries, earlier, 0)

    def _predict(
        self, queries: Queries, earlier: Mapping[str, Opinion], fits: Ints | int
    ) -> Opinion:
        """Abstain past the last horizon, and after a row that the filter found wild."""
        (firsts, stops, origin), (*_, n_horizons, n_lags) = queries.origins, self.coefficients.shape
        past = windows(queries.series.rows, firsts, stops, n_lags)
        inputs, last, unit, roughness = _standardised(past, self.period)
        lines = (
            np.minimum(np.maximum(np.rint(queries.horizons), 1), n_horizons).astype(np.int64) - 1
        )
        own = self.coefficients[fits, self.edges.searchsorted(roughness)[origin], lines]
        means = last[origin] + unit[origin] * np.einsum("ij,ij->i", inputs[origin], own)
        is_awake = (queries.after >= _FEWEST_ROWS) & (queries.horizons < n_horizons + 0.5)
        is_awake &= np.abs(earlier[WithTrend.tag].signals[-1]) < _WILD
        return Opinion(np.where(is_awake, means, np.nan))


@compiled
def _standardised(past: Floats, period: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the lags, whose last is replaced by 1, and each window's y(t), u and roughness.

    A window that is too short starts flat.
    """
    n_windows, n_lags = past.shape
    inputs, units, roughness = np.zeros(past.shape), np.zeros(n_windows), np.zeros(n_windows)
    for w in range(n_windows):
        own, largest, second = inputs[w], 0.0, 0.0
        for k in range(n_lags - 2, -1, -1):
            own[k] = own[k + 1] if np.isnan(past[w, k]) else past[w, k] - past[w, -1]
            change = abs(own[k] - own[k + 1])
            largest, second = max(largest, change), max(second, min(largest, change))
        units[w] = np.nan if largest > _LONE_JUMP * second else np.abs(own - own.mean()).mean()
        if units[w] > 0:
            own /= units[w]
            changes = own[period:] - own[:-period]
            roughness[w] = np.abs(changes - changes.mean()).mean()
        own[-1] = 1.0
    return inputs, past[:, -1].copy(), units, roughness


def _lines(inputs: Floats, targets: Floats, folds: Ints, regimes: list[Bools]) -> list[Floats]:
    """Return each regime's (n_folds + 1, n_horizons, n_lags) coefficients.

    All windows give one set of lines, towards which each regime's are drawn.
    """
    pooled = _ridge(inputs, targets, folds, np.abs(targets).mean(axis=1), np.zeros(1))
    errors = np.abs(targets - inputs @ pooled[-1]).mean(axis=1)
    centre = pooled if len(regimes) > 1 else np.zeros(1)
    fits = (_ridge(inputs[own], targets[own], folds[own], errors[own], centre) for own in regimes)
    return [fit.swapaxes(1, 2) for fit in fits]


def _ridge(inputs: Floats, targets: Floats, folds: Ints, errors: Floats, centre: Floats) -> Floats:
    """Weigh each window by the inverse of its last error, towards least absolute error."""
    least = max(np.median(errors) / 2, 1e-3 * errors.mean(), 1e-9)
    x, y = (each / np.sqrt(np.maximum(errors, least))[:, None] for each in (inputs, targets))
    return ridge(x, y, folds, _PENALTIES * np.sum(x**2) / x.shape[1], centre)
