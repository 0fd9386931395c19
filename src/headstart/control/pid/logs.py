"""Put a loop's logged rows on an even grid, with what cannot be trusted left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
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
_MOST_FILLED = 1_000_000  # samples, in a log that has only changes
_TURNS = (360.0, 2 * np.pi)  # at which an angle starts again
MOST_SAMPLES = 1500  # that one fit uses, which bounds its time
_COARSEST_RISE = 0.05  # of the measurement's range in one sample, after thinning
_BLOCKS = 6  # into which those samples are divided, when only the busiest can be kept
_MAD = 1.4826  # a normal distribution's standard deviation over its median absolute deviation


@dataclass(frozen=True)
class LoopLog:
    """One loop's rows, at rising times. NaN marks a missing value, or no set point at all.

    `manual` is 1 in manual and 0 in automatic. `feedforward` is a part of the output.
    `disturbance` is a measured load, in any unit.
    """

    time: Floats
    measurement: Floats
    output: Floats
    setpoint: Floats
    manual: Floats | None = None
    feedforward: Floats | None = None
    disturbance: Floats | None = None

    @property
    def columns(self) -> dict[str, Floats]:
        """The columns that the log has, by name."""
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in named.items() if column is not None}

    def rows(self, kept: Bools | slice) -> Self:
        return type(self)(**{name: column[kept] for name, column in self.columns.items()})

    @property
    def step(self) -> float:
        """The usual time between readings, to which jitter in their times averages out."""
        steps = np.diff(self.time[~np.isnan(self.measurement)])
        usual = float(np.quantile(steps, 0.5, method="lower"))
        return float(f"{steps[np.abs(steps - usual) < 0.5 * usual].mean():.6g}")


@dataclass(frozen=True)
class Series:
    """Unbroken stretches of evenly spaced samples, end to end.

    `starts` marks each stretch's first sample. `output[t]` is the mean from sample t to the next.
    `time` is each sample's time in its log. The measurement, the set point and `manual` are NaN
    where they are unknown. A feedforward or a disturbance that was not logged is 0.
    """

    step: float
    starts: Bools
    time: Floats
    measurement: Floats
    output: Floats
    setpoint: Floats
    manual: Floats
    feedforward: Floats
    disturbance: Floats

    def __len__(self) -> int:
        return len(self.time)

    @property
    def error(self) -> Floats:
        """The set point less the measurement, where the loop may have been in automatic."""
        return np.where(self.manual == 1, np.nan, self.setpoint - self.measurement)

    def rows(self, kept: Bools) -> "Series":
        starts = self.starts | ~np.append(False, kept[:-1])
        columns = (getattr(self, field.name)[kept] for field in fields(self)[2:])
        return Series(self.step, starts[kept], *columns)


def filled(values: Floats) -> Floats:
    """Return the values with a straight line through each run of NaN, or zeros if all are NaN."""
    seen, index = ~np.isnan(values), np.arange(len(values))
    return np.interp(index, index[seen], values[seen]) if seen.any() else np.zeros(len(values))


def runs(marked: Bools) -> list[slice]:
    """Return each unbroken run of marked samples."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return [slice(first, end) for first, end in edges.reshape(-1, 2).tolist()]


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
    run = np.cumsum(np.append(True, values[1:] != values[:-1]))
    return np.asarray(np.bincount(run)[run], float)


def on_grid(logs: Sequence[LoopLog], step: float) -> Series:
    """Return the logs' stretches, sampled every `step`."""
    parts = [_sampled(part, step) for log in logs for part in _stretches(_cleaned(log), step)]
    parts = [part for part in parts if part.shape[1] >= FEWEST_SAMPLES]
    starts = np.concatenate([np.empty(0, bool), *(np.arange(p.shape[1]) == 0 for p in parts)])
    return Series(step, starts, *np.hstack([np.empty((7, 0)), *parts]))


def from_changes(log: LoopLog) -> LoopLog:
    """Return a log on an even grid if its measurement was recorded only when it had changed.

    Such readings come at uneven times, and no two in a row are alike, or even close.
    """
    seen = ~np.isnan(log.measurement)
    waits, sizes = np.diff(log.time[seen]), np.abs(np.diff(log.measurement[seen]))
    idle = waits[waits > 2.5 * np.median(waits)].sum() + log.time[-1] - log.time[seen][-1]
    if idle < 0.2 * np.ptp(log.time) or np.quantile(sizes[:-1], 0.03) <= 0.3 * np.median(sizes):
        return log
    quick, usual = np.quantile(np.diff(log.time), [0.1, 0.5], method="lower")
    step = float(usual if quick > 0.9 * usual else np.quantile(waits, 0.1, method="lower"))
    if np.ptp(log.time) > _MOST_FILLED * step:
        return log
    time = log.time[0] + step * np.arange(round(np.ptp(log.time) / step) + 1)
    row = np.searchsorted(log.time, time + step / 2) - 1
    return LoopLog(
        **{name: held(column)[row] for name, column in log.columns.items()} | {"time": time}
    )


def unwrapped(log: LoopLog) -> LoopLog:
    """Return the log with its angles made continuous, if it passes from 359 to 0 or the like."""
    seen = ~np.isnan(log.measurement)
    y = log.measurement[seen]
    for turn in _TURNS:
        wraps = np.abs(np.diff(y)) > turn / 2
        is_angle = (
            np.ptp(y) <= 1.01 * turn and min(abs(y.min()), abs(y.min() + turn / 2)) < turn / 9
        )
        if is_angle and 0 < wraps.sum() < len(wraps) / 2:
            steps = np.abs(np.diff(smooth := np.unwrap(y, period=turn)))
            if steps[wraps].max() <= min(2 * steps[~wraps].max(), turn / 9):
                measurement = log.measurement.copy()
                measurement[seen] = smooth
                setpoint = held(log.setpoint)
                setpoint = setpoint + turn * np.round((filled(measurement) - setpoint) / turn)
                return replace(log, measurement=measurement, setpoint=setpoint)
    return log


def frozen(measurement: Floats) -> Bools:
    """Mark the long runs of one reading, from a sensor whose noise otherwise never allows one."""
    seen, marked = ~np.isnan(measurement), np.zeros(len(measurement), bool)
    y, lengths = measurement[seen], run_lengths(measurement[seen])
    is_short = lengths < _FROZEN
    if is_short.sum() >= _FROZEN and np.mean(lengths[is_short] > 1) < 0.1:
        is_noisy = np.mean(np.diff(np.sign(np.diff(y[lengths == 1]))) != 0) > 0.25
        marked[seen] = ~is_short & is_noisy
    return marked


def _cleaned(log: LoopLog) -> LoopLog:
    """Blank the spikes, and the readings of a sensor that is frozen or at the end of its range."""
    at = np.flatnonzero(~np.isnan(log.measurement))
    y = log.measurement[at]
    smooth = median_filter(y, 5, mode="mirror")
    around = np.abs(np.roll(smooth, 2) - np.roll(smooth, -2))
    bad = np.abs(y - smooth) > _SPIKE * noise_level(y) + 2 * around + _QUIET * extent(smooth)
    measurement = log.measurement.copy()
    measurement[at[bad | frozen(y)]] = np.nan
    return replace(log, measurement=measurement)


def _stretches(log: LoopLog, step: float) -> Iterator[LoopLog]:
    """Split a log at its gaps. An empty cell of all but the measurement repeats the one above."""
    repeated = {name: held(column) for name, column in log.columns.items()}
    log = LoopLog(**repeated | {"measurement": log.measurement})
    seen = np.flatnonzero(~np.isnan(log.measurement) & ~np.isnan(log.output))
    if len(seen) < FEWEST_SAMPLES:
        return
    gaps, y = np.diff(log.time[seen]) / step, log.measurement[seen]
    is_quiet = (gaps < _QUIET_GAP) & (np.abs(np.diff(y)) <= _QUIET * extent(y))
    breaks = ((gaps > _SHORT_GAP) & ~is_quiet) | _splices(y, log.output[seen], log.setpoint[seen])
    for part in np.split(seen, 1 + np.flatnonzero(breaks)):
        if len(part) > 1:
            yield log.rows(slice(part[0], part[-1] + 1))


def _splices(y: Floats, u: Floats, r: Floats) -> Bools:
    """Mark each lone jump of the measurement that no move of the output can have caused.

    One that follows a standing error may be the slip of a sticking valve, and is left alone.
    """
    jumps, reach = np.abs(np.diff(y)), np.append(np.zeros(_CAUSE + 1), np.abs(np.diff(u)))
    beside = np.maximum(np.append(jumps[1:], 0), np.append(0, jumps[:-1]))[: len(jumps)]
    causes = maximum_filter1d(reach, _CAUSE, origin=(_CAUSE - 1) // 2)[_CAUSE:-1]
    is_lone = jumps > 3 * beside + _SPIKE * noise_level(y) + _QUIET * extent(y)
    is_slip = (r - y)[:-1] * np.diff(y) > 0.15 * jumps**2
    return np.asarray(is_lone & ~is_slip & (causes * extent(y) < 0.5 * jumps * extent(u)))


def held(values: Floats) -> Floats:
    """Return the values with each NaN replaced by the value before it."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def _sampled(log: LoopLog, step: float) -> Floats:
    """Return one stretch, with a row for each of `Series`' columns from `time` on."""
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
    manual, *loads = (
        np.full(len(row), np.nan) if column is None else column[row]
        for column in (log.manual, log.feedforward, log.disturbance)
    )
    return np.array(
        [log.time[0] + step * grid, y, u, log.setpoint[row], manual, *map(filled, loads)]
    )


def condensed(series: Series) -> Series:
    """Return at most about `MOST_SAMPLES`: thinned if the process is slow, then the busiest."""
    if len(series) <= MOST_SAMPLES:
        return series
    factor = int(np.ceil(len(series) / MOST_SAMPLES)) | 1
    noise, whole = noise_level(series.measurement), extent(series.measurement)
    while factor > 1:
        thin = thinned(series, factor)
        changes = np.abs(np.diff(thin.measurement))[~thin.starts[1:]]
        steepest = np.sort(changes[~np.isnan(changes)])[-3:].min(initial=np.inf)
        if steepest - 4 * noise * np.sqrt(2 / factor) < _COARSEST_RISE * whole:
            return _busiest(thin)
        factor = (2 * factor // 3 - 1) | 1
    return _busiest(series)


def thinned(series: Series, factor: int) -> Series:
    """Average each `factor` samples: the measurement around an instant, and the output after it."""
    index = np.arange(len(series))
    first = np.maximum.accumulate(np.where(series.starts, index, 0))
    at = index[((index - first) % factor == factor // 2) & (index + factor <= len(series))]
    at = at[first[at] == first[at + factor - 1]]
    around, after = (at[:, None] + np.arange(factor) - shift for shift in (factor // 2, 0))
    seen = ~np.isnan(series.measurement[around])
    total, count = np.where(seen, series.measurement[around], 0).sum(1), seen.sum(1)
    y = np.where(count > 0, total / np.maximum(count, 1), np.nan)
    u, *loads = (x[after].mean(1) for x in (series.output, series.feedforward, series.disturbance))
    starts, kept = at - first[at] < factor, (series.setpoint[at], series.manual[at])
    return Series(series.step * factor, starts, series.time[at], y, u, *kept, *loads)


def _busiest(series: Series) -> Series:
    """Keep windows around the largest moves of the output, and of those the latest."""
    if len(series) <= MOST_SAMPLES:
        return series
    width = MOST_SAMPLES // _BLOCKS
    smooth = uniform_filter1d(series.output, 5)
    moves = np.abs(np.append(np.zeros(5), smooth[5:] - smooth[:-5]))
    moves *= np.linspace(1, 1.2, len(moves))
    kept = np.zeros(len(series), bool)
    while kept.sum() < MOST_SAMPLES - width and moves.max() > 0:
        at = int(np.argmax(moves))
        window = slice(max(at - width // 5, 0), at + width)
        kept[window], moves[window] = True, 0
    return series.rows(kept) if kept.any() else series.rows(np.arange(len(series)) < MOST_SAMPLES)
