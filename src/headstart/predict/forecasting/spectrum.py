"""Look for periods in a fleet, in three ways.

A jagged season spreads its power over many harmonics, and shows best in the autocorrelation of the
changes. A smooth one shows as a peak of the mean periodogram, above that of a level that wanders.
A few cycles make no clear peak, so the usual periods also get a likelihood-ratio test on the
fleet's mean.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import scipy
from scipy.special import gammaincc, gammaincinv, polygamma

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.forecasting.series import Points, Series

# Periods that people's data has. They need less evidence, and a peak near one is rounded to it.
_USUAL = (4.0, 5.0, 7.0, 12.0, 24.0, 48.0, 52.0, 96.0, 168.0, 336.0, 365.25 / 12, 365.25)
_USUAL_SCORE, _OTHER_SCORE = 3.0, 4.5  # s.d. of the autocorrelation, were there no season
_LEAST_CORRELATION = 0.04  # a season that explains less of the changes is not worth its columns
_PEAK_RISK = 0.003  # the chance of a peak anywhere in the spectrum of a fleet with no season
_CYCLES = 2.4  # that a peak needs, or `_USUAL_CYCLES` and `_USUAL_RATIO` times a walk's power
_USUAL_CYCLES, _USUAL_RATIO = 1.8, 12.0
_TESTED_CYCLES = (1.5, 8.0)  # with more, the periodogram shows whatever the test would
_LEAST_RATIO = 14.0  # twice the log of the likelihood ratio: chi-squared(2) passes it once in 1,000
_DIVISOR_RISK = 0.02  # of harmonics' power, were there no season
_DIVISOR_LOSS = 0.15  # of the changes' variance, that a divisor of a period may leave unexplained
_SIDEBAND = 0.2  # of the distance between harmonics
_SPAN_FOR_HUMPS, _HUMP_WIDTH = 300, 31  # in steps, and in independent frequencies
_MOST_FOUND = 3
_LONGEST_LAG = 700
_DAY = 24  # the shortest period that is named beside a multiple of it
_MOST_TASKS, _TRIMMED = 64, 0.1
_MOST_POOLING = 12.0  # tasks share shocks, so their evidence never counts as more than this many's
_PADDING = 8
_WIDEST_GRID = 50_000
_FEWEST_ROWS = 10
# The sizes of the background's four parts that are tried.
_SIZES = (
    [0.0, 1.0],
    [0.0, 0.1, 0.3, 1.0, 3.0],
    [0.0, *np.geomspace(1e-3, 10, 11)],
    [0.0, *np.geomspace(1e-5, 100, 8)],
)
_MIXES = np.array(list(product(*_SIZES)))[1:]


@dataclass(frozen=True)
class Spectrum:
    """The longest tasks' mean periodogram, and the autocorrelation of their changes.

    Attributes
    ----------
    ratios
        `power` over its smooth floor. Off the peaks, it is Gamma(`shape`) / `shape`.
    correlations, pairs
        For each lag, the autocorrelation and the independent pairs of changes behind it.
    mean_changes
        From each step to the next, over the tasks.
    """

    span: float
    frequencies: Floats
    power: Floats
    ratios: Floats
    shape: float
    correlations: Floats
    pairs: Floats
    mean_changes: Floats

    @classmethod
    def of(cls, series: Series) -> Self | None:
        """Return None where no task is long enough, or varies."""
        longest = np.argsort(-series.lengths, kind="stable")[:_MOST_TASKS]
        longest = longest[series.lengths[longest] >= max(series.lengths.max() / 2, _FEWEST_ROWS)]
        runs = [series.rows[series.starts[run] : series.starts[run + 1]] for run in longest]
        if not runs:
            return None
        span = min(float(np.median([np.ptp(run.local) + 1 for run in runs])), _WIDEST_GRID)
        runs = [run[run.local > run.local[-1] - 2 * span] for run in runs]
        varied = [(run, rest) for run in runs if (rest := _detrended(run)) is not None]
        if not varied or span < _FEWEST_ROWS:
            return None
        size = 2 * scipy.fft.next_fast_len(int(_PADDING * span) // 2, real=True)
        (products, pairs), powers, changes = np.zeros((2, size // 2 + 1)), [], []
        for run, rest in varied:
            slots = np.round(run.local - run.local.min()).astype(np.int64)
            taper = np.sin(math.pi * (slots + 0.5) / (slots.max() + 1)) ** 2
            own = _power(np.bincount(slots, rest * taper), size)
            powers.append(own / (np.median(own) + 1e-9 * own.mean()))
            counts = np.bincount(slots)
            known = (counts[1:] > 0) & (counts[:-1] > 0)
            change = np.diff(np.bincount(slots, rest) / np.maximum(counts, 1)) * known
            change *= math.sqrt(known.sum() / (change @ change + 1e-18))
            products, pairs = products + _power(change, size), pairs + _power(1.0 * known, size)
            changes.append((np.round(run.local.min()) + np.flatnonzero(known), change[known]))
        # The mean is trimmed, so that a few tasks' own periods do not pass for the fleet's.
        power = np.sort(powers, axis=0)[: len(powers) - int(_TRIMMED * len(powers))].sum(axis=0)
        times, values = map(np.concatenate, zip(*changes, strict=True))
        slots = np.unique(times, return_inverse=True)[1]
        pooling = _independent_tasks(slots, values, len(changes))
        frequencies = np.arange(len(power)) / size
        floor, scatter = _floor(frequencies, power, span)
        shapes = np.geomspace(1, pooling, 12)
        shape = float(shapes[np.argmin(np.abs(np.sqrt(polygamma(1, shapes)) - scatter))])
        ratios = power / floor * gammaincinv(shape, 0.5) / shape
        products, pairs = (
            scipy.fft.irfft(products)[: int(span)],
            scipy.fft.irfft(pairs)[: int(span)].round(),
        )
        correlations = products / np.maximum(pairs, 1)
        recent = times > times.max(initial=-np.inf) - 2 * span
        steps = (times[recent] - times[recent].min(initial=np.inf)).astype(np.int64)
        means = np.bincount(steps, values[recent]) / np.maximum(np.bincount(steps), 1)
        pairs *= pooling / len(varied)
        return cls(span, frequencies, power, ratios, shape, correlations, pairs, means)

    def risks(self, frequencies: Floats, humps: Floats | float = 1.0) -> Floats:
        """Return the chance of so much power at each frequency, were there no season."""
        ratios = np.interp(frequencies, self.frequencies, self.ratios / humps, right=0.0)
        # The highest frequency has a cosine but no sine, and so half the degrees of freedom.
        shape = self.shape * np.where(frequencies > 0.5 - 0.5 / self.span, 0.5, 1.0)
        return np.asarray(gammaincc(shape, shape * ratios))

    def periods_beside(self, known: list[float]) -> list[float]:
        """Return the periods, in steps, that `known` does not explain."""
        found = self._jagged(known)
        found = [*found, *self._smooth([*known, *found])][:_MOST_FOUND]
        return found if known or found else self._likeliest()

    def _likeliest(self) -> list[float]:
        """Return the usual period, if any, whose sine wave clearly explains the fleet's mean."""
        length, (fewest, most) = len(self.mean_changes) + 1, _TESTED_CYCLES
        periods = [p for p in _USUAL if fewest <= length / p <= most and length >= _FEWEST_ROWS]
        if not periods or not self.mean_changes.any():
            return []
        # A wave of another period nearby would also pass, so each must beat its neighbours.
        frequencies = 1 / np.array(periods)[:, None] + np.array([0.0, -0.4, 0.4]) / length
        ratios = _likelihood_ratios(self.mean_changes, frequencies.ravel()).reshape(-1, 3)
        ratios = ratios[:, 0] * (ratios.argmax(axis=1) == 0)
        return [periods[int(ratios.argmax())]] if ratios.max() > _LEAST_RATIO else []

    def _jagged(self, known: list[float]) -> list[float]:
        """Return the lags at whose multiples the autocorrelation has sharp peaks."""
        lags = np.arange(2, min(int(self.span / 1.5), _LONGEST_LAG) + 1)
        is_usual = np.isin(lags, _USUAL)
        allowed = is_usual | (lags * _CYCLES <= self.span)
        lags, needed = lags[allowed], np.where(is_usual, _USUAL_SCORE, _OTHER_SCORE)[allowed]
        rest, pairs, found = self.correlations, self.pairs, []
        for period in known:
            rest = self._less_cycle(rest, period)
        for _ in range(2 * _MOST_FOUND):
            beside = np.append(0.0, rest[:-1]) / 2 + np.append(rest[1:], 0.0) / 2
            table = np.array([rest * pairs, beside * pairs, pairs])
            sums = np.array([table[:, p::p].sum(axis=1) for p in lags]).T
            sizes, sides = sums[:2] / np.maximum(sums[2], 1)
            # By Bartlett's formula, the changes of white noise have 1.5 times the variance.
            scores = sizes * np.sqrt(np.maximum(sums[2], 0) / 1.5) - needed
            is_sharp = (rest[lags] > sizes / 2) & (sides < sizes / 3)
            scores[(sizes < _LEAST_CORRELATION) | ~is_sharp] = -1.0
            if scores.max() <= 0:
                break
            found.append(period := float(lags[np.argmax(scores)]))
            rest = self._less_cycle(rest, period)
        found = [p for p in dict.fromkeys(map(self._shortest, found)) if p not in known]
        # A short period that divides a longer one is only a harmonic of it.
        return [p for p in found if p >= _DAY or not any(q > p and q % p == 0 for q in found)]

    def _shortest(self, period: float) -> float:
        """Return the least divisor of `period` that repeats too, and has all of its power.

        The harmonics' risks are combined by Fisher's method.
        """
        harmonics = np.arange(1, int(period) // 2 + 1)
        surprises = -np.log(np.maximum(self.risks(harmonics / period), 1e-300))
        for n_cycles in harmonics[:0:-1][period % harmonics[:0:-1] == 0].tolist():
            own, rest = (
                gammaincc(part.sum(), surprises[part].sum())
                for part in (harmonics % n_cycles == 0, harmonics % n_cycles != 0)
            )
            divisor = int(period) // int(n_cycles)
            repeats = self.correlations[divisor] > self.correlations[int(period)] - _DIVISOR_LOSS
            if own < _DIVISOR_RISK < rest and repeats:
                return float(divisor)
        return period

    def _less_cycle(self, correlations: Floats, period: float) -> Floats:
        """Return the autocorrelation less the part that repeats every `period` lags."""
        lags = np.arange(len(correlations))
        phases, pairs = (lags % period + 0.5).astype(np.int64), self.pairs * (lags > 1)
        means = np.bincount(phases, correlations * pairs) / np.maximum(
            np.bincount(phases, pairs), 1
        )
        return np.asarray(correlations - means[phases])

    def _smooth(self, known: list[float]) -> list[float]:
        """Return the periods of the periodogram's peaks, strongest first."""
        cycles = self.frequencies * self.span
        is_peak = self.power == scipy.ndimage.maximum_filter1d(
            self.power, 3 * _PADDING + 1, mode="mirror"
        )
        risks = self.risks(self.frequencies, self._humps())
        clear = (cycles >= _CYCLES) & (risks < _PEAK_RISK / self.span)
        # So near 0 the floor bends to the peak, so compare with the frequencies just above it.
        as_walk = self.power * cycles**2
        high = as_walk > _USUAL_RATIO * np.median(as_walk[cycles >= 4.5][: 4 * _PADDING])
        for period in _USUAL:
            if _USUAL_CYCLES <= (own := self.span / period) < 2 * _CYCLES:
                clear |= high & (np.abs(cycles - own) < 0.2)
        peaks = self.frequencies[is_peak & clear][np.argsort(-self.power[is_peak & clear])]
        found = []
        for period in known:
            peaks = peaks[~self._are_harmonics(peaks, period) & ~_are_sidebands(peaks, period)]
        while len(peaks):
            options = [self._rounded(peaks[0], harmonic) for harmonic in range(1, 7)]
            options = options[:1] + [p for p in options[1:] if p * _CYCLES <= self.span]
            counts = [self._are_harmonics(peaks, period).sum() for period in options]
            # A multiple explains some peaks by chance, as its harmonics lie closer.
            chance = (len(peaks) - 1) * np.array(options) / self.span
            found.append(options[int(np.argmax(counts - chance - 0.1 * np.arange(len(options))))])
            peaks = peaks[1:][~self._are_harmonics(peaks[1:], found[-1])]
        return found

    def _humps(self) -> Floats | float:
        """Return how far the spectrum's local median lies above the floor. A hump is no season."""
        if self.span < _SPAN_FOR_HUMPS:
            return 1.0
        medians = scipy.ndimage.median_filter(self.ratios[::_PADDING], _HUMP_WIDTH, mode="mirror")
        medians = np.interp(self.frequencies, self.frequencies[::_PADDING], medians)
        return np.asarray(np.maximum(medians * self.shape / gammaincinv(self.shape, 0.5), 1.0))

    def _are_harmonics(self, frequencies: Floats, period: float) -> Bools:
        nearest = np.maximum(np.round(frequencies * period), 1) / period
        return np.asarray(np.abs(frequencies - nearest) * self.span < 0.5)

    def _rounded(self, frequency: float, harmonic: int) -> float:
        """Return the period with this harmonic: a usual or whole one, if the peak allows it."""
        period = harmonic / frequency
        for options, cycles in ((_USUAL, 0.4), ((float(round(period)),), 0.2)):
            best = min(options, key=lambda option: abs(option - period))
            if abs(harmonic / best - frequency) * self.span < cycles:
                return best
        return float(period)


def _are_sidebands(frequencies: Floats, period: float) -> Bools:
    """A season whose shape changes has power on either side of its harmonics."""
    nearest = np.maximum(np.round(frequencies * period), 1)
    return np.asarray(np.abs(frequencies * period - nearest) < _SIDEBAND)


def _power(values: np.typing.ArrayLike, size: int) -> Floats:
    return np.asarray(np.abs(scipy.fft.rfft(values, size)) ** 2)


def _detrended(run: Points) -> Floats | None:
    """Return the targets less their line, with wild ones drawn in, or None if nothing is left."""
    low, high = np.quantile(run.target, [0.03, 0.97], method="nearest")
    if low == high:
        return None
    targets = np.clip((run.target - low) / (high - low), -1.0, 2.0)
    line = np.column_stack([np.ones(len(run)), run.local - run.local.mean()])
    rest = targets - line @ np.linalg.lstsq(line, targets)[0]
    return rest if rest.std() > 1e-9 else None


def _independent_tasks(slots: Ints, values: Floats, n_tasks: int) -> float:
    """Return how many independent tasks would give as much evidence as these correlated ones."""
    counts = np.bincount(slots)
    crossed = np.sum(np.bincount(slots, values) ** 2) - values @ values
    correlation = crossed / max(int(counts @ (counts - 1)), 1)
    return min(n_tasks / (1 + (n_tasks - 1) * float(correlation) ** 2), _MOST_POOLING)


def _likelihood_ratios(changes: Floats, frequencies: Floats) -> Floats:
    """Return twice the log likelihood that a sine wave of each frequency adds to a parabola's.

    Each side has its likeliest background, under which the sine transform of the changes has
    nearly independent terms. The parabola is integrated out, as in REML, and the ratio has
    Bartlett's correction for few rows.
    """
    n = len(changes)
    walk, shapes = _background_shapes(np.arange(1, n + 1) / (2 * n + 2))
    weights = 1 / (_MIXES @ shapes * walk)
    volume = np.log(weights).sum(axis=1)

    def deviance(waves: list[Floats]) -> float:
        table = scipy.fft.dst(np.array([np.ones(n), np.arange(n) / n, *waves, changes]), type=1)
        grams = (weights @ (table[:, None] * table).reshape(-1, n).T).reshape(-1, *[len(table)] * 2)
        grams += 1e-9 * grams * np.eye(len(table))
        logs = 2 * np.log(np.diagonal(np.linalg.cholesky(grams), axis1=1, axis2=2))
        return float(np.min((n - 2) * logs[:, -1] + logs[:, :2].sum(axis=1) - volume))

    angles = 2 * np.pi * frequencies[:, None] * np.arange(n)
    gains = deviance([]) - np.array([deviance([np.cos(a), np.sin(a)]) for a in angles])
    return np.asarray(gains * (n - 5) / (n - 2))


def _background_shapes(frequencies: Floats) -> tuple[Floats, Floats]:
    """Return the gain of differencing, and the spectra of the parts of a series with no season.

    These are noise, a passing deviation, a random walk and a wandering slope.
    """
    walk = 2 - 2 * np.cos(2 * np.pi * frequencies)
    return walk, np.array([np.ones(len(walk)), 1 / (0.16 + 0.6 * walk), 1 / walk, 1 / walk**2])


def _floor(frequencies: Floats, power: Floats, span: float) -> tuple[Floats, float]:
    """Fit a background to the log of `power`, by least absolute error, which peaks do not move.

    Also return the errors' s.d.
    """
    used = np.flatnonzero(frequencies * span >= 1.5)
    used = used[np.unique((np.linspace(0, 1, 400) ** 1.5 * (len(used) - 1)).astype(np.int64))]
    shapes = _background_shapes(np.maximum(frequencies, 1 / span))[1]
    errors = np.log(power[used]) - np.log(_MIXES @ shapes[:, used])
    centres = np.median(errors, axis=1)
    errors = np.abs(errors - centres[:, None])
    best = int(np.argmin(errors.mean(axis=1)))
    return np.exp(centres[best]) * _MIXES[best] @ shapes, 1.48 * float(np.median(errors[best]))
