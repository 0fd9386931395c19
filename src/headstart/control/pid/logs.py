"""Put a loop's logged rows on an even grid, with what cannot be trusted left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

from headstart._utils.arrays import Bools, Floats

_SHORT_GAP = 5.5  # samples, over which the output is taken as held
_QUIET_GAP = 200  # samples. A historian that records only changes is silent while nothing moves
_QUIET = 0.03  # of the measurement's range: what may change across such a silence
FEWEST_SAMPLES = 12  # in a stretch, whose unknown start takes four of them
_SPIKE = 8.0  # standard deviations of the noise
_CAUSE = 100  # samples: a process that jumps has no longer dead time
_FROZEN = 10  # equal readings in a row, from a sensor that hardly ever repeats itself
_MOST_SAMPLES = 1500  # that one fit uses, which bounds its time
_COARSEST_RISE = 0.05  # of the measurement's range in one sample, after thinning
_BLOCKS = 6  # into which those samples are divided, when only the busiest can be kept
_MAD = 1.4826  # a normal distribution's standard deviation over its median absolute deviation


@dataclass(frozen=True)
class LoopLog:
    """One loop's rows, at rising times. NaN marks a missing value, or no set point at all."""

    time: Floats
    measurement: Floats
    output: Floats
    setpoint: Floats

    def rows(self, kept: Bools | slice) -> Self:
        columns = self.time, self.measurement, self.output, self.setpoint
        return type(self)(*(column[kept] for column in columns))

    @property
    def step(self) -> float:
        """The usual time between readings, to which jitter in their times averages out."""
        steps = np.diff(self.time[~np.isnan(self.measurement)])
        usual = float(np.quantile(steps, 0.5, method="lower"))
        return float(f"{steps[np.abs(steps - usual) < 0.5 * usual].mean():.6g}")


@dataclass(frozen=True)
class Series:
    """Unbroken stretches of evenly spaced samples, end to end.

    `starts` marks each stretch's first sample. Only the measurement and the set point may be NaN.
    `output[t]` is the mean from sample t to the next. `time` is each sample's time in its log.
    """

    step: float
    time: Floats
    measurement: Floats
    output: Floats
    setpoint: Floats
    starts: Bools

    def __len__(self) -> int:
        return len(self.time)

    def rows(self, kept: Bools) -> "Series":
        starts = self.starts | ~np.append(False, kept[:-1])
        columns = self.time, self.measurement, self.output, self.setpoint
        time, measurement, output, setpoint = (column[kept] for column in columns)
        return Series(self.step, time, measurement, output, setpoint, starts[kept])


def spread(values: Floats) -> float:
    """Return a standard deviation about zero that ignores outliers."""
    return _MAD * float(np.median(np.abs(values))) if len(values) else 0.0


def extent(values: Floats) -> float:
    """Return the range of the values that are present."""
    present = values[~np.isnan(values)]
    return float(np.ptp(present)) if len(present) else 0.0


def noise_level(values: Floats) -> float:
    """Return the standard deviation of a sensor's noise, or that of its rounding if larger."""
    present = values[~np.isnan(values)]
    changes = np.abs(np.diff(present))
    rounding = float(changes[changes > 0].min()) if len(np.unique(present)) > 4 else 0.0
    return float(max(spread(np.diff(present, 2)) / np.sqrt(6), rounding / np.sqrt(12)))


def run_lengths(values: Floats) -> Floats:
    """Return, for each value, the length of the run of equal values that it is in."""
    runs = np.cumsum(np.append(True, values[1:] != values[:-1]))
    return np.asarray(np.bincount(runs)[runs], float)


def on_grid(logs: Sequence[LoopLog], step: float) -> Series:
    """Return the logs' stretches, sampled every `step`."""
    parts = [_sampled(part, step) for log in logs for part in _stretches(_cleaned(log), step)]
    parts = [part for part in parts if part.shape[1] >= FEWEST_SAMPLES]
    starts = np.concatenate([np.empty(0, bool), *(np.arange(p.shape[1]) == 0 for p in parts)])
    time, measurement, output, setpoint = np.hstack([np.empty((4, 0)), *parts])
    return Series(step, time, measurement, output, setpoint, starts)


def _cleaned(log: LoopLog) -> LoopLog:
    """Blank the spikes, and the readings of a sensor that is frozen or at the end of its range."""
    at = np.flatnonzero(~np.isnan(log.measurement))
    y, runs = log.measurement[at], run_lengths(log.measurement[at])
    smooth = median_filter(y, 5, mode="mirror")
    around = np.abs(np.roll(smooth, 2) - np.roll(smooth, -2))
    bad = np.abs(y - smooth) > _SPIKE * noise_level(y) + 2 * around + _QUIET * extent(smooth)
    if (runs < _FROZEN).any() and np.mean(runs[runs < _FROZEN] > 1) < 0.1 and noise_level(y) > 0:
        is_noisy = np.mean(np.diff(np.sign(np.diff(y[runs == 1]))) != 0) > 0.25
        bad |= (runs >= _FROZEN) & is_noisy
    measurement = log.measurement.copy()
    measurement[at[bad]] = np.nan
    return replace(log, measurement=measurement)


def _stretches(log: LoopLog, step: float) -> Iterator[LoopLog]:
    """Split a log at its gaps. An empty cell of the output or set point repeats the one above."""
    log = replace(log, output=_held(log.output), setpoint=_held(log.setpoint))
    seen = np.flatnonzero(~np.isnan(log.measurement) & ~np.isnan(log.output))
    if len(seen) < FEWEST_SAMPLES:
        return
    gaps, y = np.diff(log.time[seen]) / step, log.measurement[seen]
    is_quiet = (gaps < _QUIET_GAP) & (np.abs(np.diff(y)) <= _QUIET * extent(y))
    breaks = ((gaps > _SHORT_GAP) & ~is_quiet) | _splices(y, log.output[seen])
    for part in np.split(seen, 1 + np.flatnonzero(breaks)):
        if len(part) > 1:
            yield log.rows(slice(part[0], part[-1] + 1))


def _splices(y: Floats, u: Floats) -> Bools:
    """Mark each lone jump of the measurement that no move of the output can have caused."""
    jumps, reach = np.abs(np.diff(y)), np.append(np.zeros(_CAUSE + 1), np.abs(np.diff(u)))
    beside = np.maximum(np.append(jumps[1:], 0), np.append(0, jumps[:-1]))[: len(jumps)]
    causes = maximum_filter1d(reach, _CAUSE, origin=(_CAUSE - 1) // 2)[_CAUSE:-1]
    is_lone = jumps > 3 * beside + _SPIKE * noise_level(y) + _QUIET * extent(y)
    return np.asarray(is_lone & (causes * extent(y) < 0.5 * jumps * extent(u)))


def _held(values: Floats) -> Floats:
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def _sampled(log: LoopLog, step: float) -> Floats:
    """Return the time, measurement, output and set point of one stretch, as four rows."""
    at = np.round((log.time - log.time[0]) / step, 3)  # Seconds since 1970 have few decimals.
    grid, seen = np.arange(int(at[-1]) + 1.0), ~np.isnan(log.measurement)
    y = np.interp(grid, at[seen], log.measurement[seen])
    nearest = np.round(np.interp(grid, at[seen], np.arange(seen.sum()))).astype(int)
    y[np.abs(at[seen][nearest] - grid) > 0.75] = np.nan
    edges = np.append(at, at[-1] + 1)
    # A controller in automatic went on moving through the rows that are missing.
    widths, moves = np.diff(edges), np.diff(log.output, append=log.output[-1])
    is_moving = (np.roll(moves, 1) != 0) & (np.roll(moves, -1) != 0) & (widths > 1.5)
    ramps = is_moving * moves * (widths - 1) / 2
    area = np.append(0, np.cumsum((log.output - log.output[0]) * widths + ramps))
    u = log.output[0] + np.diff(np.interp(np.append(grid, len(grid)), edges, area))
    row = np.searchsorted(at, grid, side="right") - 1
    is_exact = log.output[row] == log.output[np.searchsorted(at, grid + 1) - 1]
    ramp = np.where(is_moving[row], np.interp(grid, at, log.output), log.output[row])
    u[is_exact] = ramp[is_exact]
    return np.array([log.time[0] + step * grid, y, u, log.setpoint[row]])


def condensed(series: Series) -> Series:
    """Return at most about `_MOST_SAMPLES`: thinned if the process is slow, then the busiest."""
    if len(series) <= _MOST_SAMPLES:
        return series
    factor = int(np.ceil(len(series) / _MOST_SAMPLES)) | 1
    noise, whole = noise_level(series.measurement), extent(series.measurement)
    while factor > 1:
        thin = _thinned(series, factor)
        changes = np.abs(np.diff(thin.measurement))[~thin.starts[1:]]
        steepest = np.sort(changes[~np.isnan(changes)])[-3:].min(initial=np.inf)
        if steepest - 4 * noise * np.sqrt(2 / factor) < _COARSEST_RISE * whole:
            return _busiest(thin)
        factor = (2 * factor // 3 - 1) | 1
    return _busiest(series)


def _thinned(series: Series, factor: int) -> Series:
    """Average each `factor` samples: the measurement around an instant, and the output after it."""
    index = np.arange(len(series))
    first = np.maximum.accumulate(np.where(series.starts, index, 0))
    at = index[((index - first) % factor == factor // 2) & (index + factor <= len(series))]
    at = at[first[at] == first[at + factor - 1]]
    around, after = (at[:, None] + np.arange(factor) - shift for shift in (factor // 2, 0))
    seen = ~np.isnan(series.measurement[around])
    total, count = np.where(seen, series.measurement[around], 0).sum(1), seen.sum(1)
    y = np.where(count > 0, total / np.maximum(count, 1), np.nan)
    u, starts = series.output[after].mean(1), at - first[at] < factor
    return Series(series.step * factor, series.time[at], y, u, series.setpoint[at], starts)


def _busiest(series: Series) -> Series:
    """Keep windows around the largest moves of the output, and of those the latest."""
    if len(series) <= _MOST_SAMPLES:
        return series
    width = _MOST_SAMPLES // _BLOCKS
    smooth = uniform_filter1d(series.output, 5)
    moves = np.abs(np.append(np.zeros(5), smooth[5:] - smooth[:-5]))
    moves *= np.linspace(1, 1.2, len(moves))
    kept = np.zeros(len(series), bool)
    while kept.sum() < _MOST_SAMPLES - width and moves.max() > 0:
        at = int(np.argmax(moves))
        window = slice(max(at - width // 5, 0), at + width)
        kept[window], moves[window] = True, 0
    return series.rows(kept) if kept.any() else series.rows(np.arange(len(series)) < _MOST_SAMPLES)
