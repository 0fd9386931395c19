"""A PID controller's settings, and how to recover those that were in force from a log."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.signal import lfilter

from headstart._utils.arrays import Floats
from headstart.control.pid.kernels import Complexes
from headstart.control.pid.logs import Series, run_lengths, spread

FILTER_SAMPLES = 3.0

_HELD = 8  # equal outputs in a row, which mean manual mode or saturation
_SPAN = 6  # samples over which changes are taken, so that rounding matters less
_WIDE = 30  # samples, over which a set point's weight is confirmed
_FILTERS = (FILTER_SAMPLES, 0.0, 1.0, 8.0, 20.0)  # samples
_FEWEST_ROWS, _ENOUGH_ROWS = 30, 2000  # Spans overlap, so a long log can skip some at no loss.
_UNEXPLAINED = 0.3  # of the output's changes, past which no PID law is claimed


@dataclass(frozen=True)
class Settings:
    """u = kp (weight r - y) + ki ∫e dt - kd dy/dt, with dy/dt filtered over the time `filter`."""

    kp: float
    ki: float
    kd: float
    filter: float
    weight: float = 1.0

    @property
    def integral_time(self) -> float:
        return self.kp / self.ki if self.ki else math.inf

    @property
    def derivative_time(self) -> float:
        return self.kd / self.kp + 0.0 if self.kp else 0.0

    def rescaled(self, time: float) -> Self:
        """Return the settings in a unit in which times are larger by this factor."""
        return replace(self, ki=self.ki / time, kd=self.kd * time, filter=self.filter * time)

    def law(self) -> tuple[float, float, float, float, float]:
        """Return the kernels' form, for one sample in each unit of time."""
        return self.kp, self.ki, self.kd, _share(self.filter), self.weight

    def noise_gain(self) -> float:
        """Return the output's standard deviation for white noise of 1, without the integral."""
        share = _share(self.filter)
        echo = (self.kd * share**2) ** 2 / (1 - (1 - share) ** 2)
        return math.sqrt((self.kp + self.kd * share) ** 2 + echo)


def _share(filter_time: float) -> float:
    return -math.expm1(-1 / filter_time) if filter_time > 0 else 1.0


def term_responses(frequencies: Floats, filter_time: float) -> Complexes:
    """Return the frequency responses that kp, ki and kd multiply, as three rows."""
    change, share = -np.expm1(-1j * frequencies), _share(filter_time)
    slope = share * change / (share + (1 - share) * change)
    return np.array([np.ones_like(change), (1 - change) / change, slope])


def recover(series: Series) -> Settings | None:
    """Return the PID law that explains the output while the loop was in automatic, if one does."""
    seen = ~np.isnan(series.measurement)
    index = np.arange(len(series))
    y = np.interp(index, index[seen], series.measurement[seen])
    r, u = series.setpoint, series.output
    at_limit = ((u == u.max()) | (u == u.min())) & (run_lengths(u) > 1)
    unusable = np.isnan(r) | at_limit | (run_lengths(u) >= _HELD) | series.starts
    count = np.cumsum(unusable)
    rows = {
        span: (count[span:] == count[:-span]) & ~unusable[:-span] & seen[span:] & seen[:-span]
        for span in (_SPAN, _WIDE)
    }
    if rows[_SPAN].sum() < _FEWEST_ROWS:
        return None

    def changes(values: Floats, span: int = _SPAN) -> Floats:
        return np.asarray((values[span:] - values[:-span])[rows[span]])

    error, target = np.nan_to_num(r - y), changes(u)
    integral = np.cumsum(error) - error
    fixed = [changes(error), changes(integral)]
    moves = np.where(series.starts, 0, np.diff(y, prepend=y[0]))
    size, stride = float(np.abs(target).mean()), min(len(target) // _ENOUGH_ROWS + 1, _SPAN)
    best, least = None, _UNEXPLAINED * size
    for time, weighted in [(None, False), *((t, False) for t in _FILTERS), (0, True)]:
        if weighted:  # Last, whether the proportional term sees only a part of the set point.
            time = best.filter if best is not None and best.kd else None
        share = _share(time or 0.0)
        slope = -lfilter([share], [1, share - 1], moves) * (time is not None)
        design = np.column_stack([*fixed, changes(slope), changes(np.nan_to_num(r)) * weighted])
        (kp, ki, kd, unseen), misfit = _robust_fit(design[::stride], target[::stride])
        if weighted and (steps := changes(r, _WIDE)).any():
            # A kick that the log has smeared or delayed is all there over a wider span.
            left = changes(u - kp * error - ki * integral - kd * slope, _WIDE)
            is_large = np.abs(steps) > np.abs(steps).max() / 2
            unseen = min(unseen, float(np.median(left[is_large] / steps[is_large])), key=abs)
        if misfit < least and kp:
            is_derivative = kd * kp > 0
            time = time if is_derivative and time is not None else FILTER_SAMPLES
            best = Settings(kp, ki * (ki * kp > 0), kd * is_derivative, time, 1 + unseen / kp)
            least = 0.9 * misfit - 1e-6 * size  # A term must earn its place.
    return None if best is None else best.rescaled(series.step)


def _robust_fit(design: Floats, target: Floats) -> tuple[list[float], float]:
    """Return a regression that sets outliers aside (Cauchy's weights), and its typical error."""
    weights, floor = np.ones(len(target)), 1e-3 * float(np.abs(target).mean())
    sizes = np.sqrt((design**2).mean(axis=0)) + 1e-300
    design = design / sizes
    for _ in range(8):
        weighted = design.T * weights
        fit = np.linalg.lstsq(weighted @ design, weighted @ target, rcond=1e-12)[0]
        errors = target - design @ fit
        weights = 1 / (1 + (errors / (3 * spread(errors[::3]) + floor + 1e-300)) ** 2)
    typical = np.minimum(np.abs(errors), np.quantile(np.abs(errors), 0.95)).mean()
    return (fit / sizes).tolist(), float(typical)
