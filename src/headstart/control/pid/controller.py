"""A PID controller's settings, and how to recover those that were in force from a log."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.signal import lfilter

from headstart._utils.arrays import Bools, Floats
from headstart.control.pid.kernels import Complexes
from headstart.control.pid.logs import Series, filled, run_lengths, spread

FILTER_SAMPLES = 3.0

_HELD = 8  # equal outputs in a row, which mean manual mode or saturation
_SPAN = 6  # samples over which changes are taken, so that rounding matters less
_WIDE = 30  # samples, over which a set point's weight is confirmed
_FILTERS = (FILTER_SAMPLES, 0.0, 1.0, 8.0, 20.0)  # samples
_FEWEST_ROWS, _ENOUGH_ROWS = 30, 2000  # Spans overlap, so a long log can skip some at no loss.
_EXACT = 0.01  # of the output's changes, which may be left without trying another form
_UNEXPLAINED = 0.3  # of the output's changes, past which no PID law is claimed


@dataclass(frozen=True)
class Settings:
    """u = kp (weight r - y) + ki ∫e dt - kd dy/dt, with dy/dt filtered over the time `filter`.

    The integral is that of the earlier samples. The output comes `delay` after its readings.
    """

    kp: float
    ki: float
    kd: float
    filter: float
    weight: float = 1.0
    delay: float = 0.0

    @property
    def integral_time(self) -> float:
        return self.kp / self.ki if self.ki else math.inf

    @property
    def derivative_time(self) -> float:
        return self.kd / self.kp + 0.0 if self.kp else 0.0

    def rescaled(self, time: float) -> Self:
        """Return the settings in a unit in which times are larger by this factor."""
        times = {name: time * getattr(self, name) for name in ("kd", "filter", "delay")}
        return replace(self, ki=self.ki / time, **times)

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


def automatic(series: Series) -> Bools:
    """Mark the samples in which the output may have followed the controller's law."""
    u, lengths = series.output, run_lengths(series.output)
    at_limit = ((u == u.max()) | (u == u.min())) & (lengths > 1)
    is_held = (series.manual == 1) | at_limit | (lengths >= _HELD)
    return np.asarray(~(np.isnan(series.setpoint) | is_held | series.starts))


def recover(series: Series) -> Settings | None:
    """Return the PID law that explains the output while the loop was in automatic, if one does."""
    law, misfit = nearest_law(series)
    return law if misfit < _UNEXPLAINED else None


def nearest_law(series: Series) -> tuple[Settings | None, float]:
    """Return the PID law that best explains the output, and the share of its moves that is left."""
    prompt, misfit, plain = _regressed(series)
    # A law that answers late also fits as a prompt one, with a derivative of the wrong sign.
    to_beat = misfit if prompt is None or prompt.kd else plain
    if to_beat > _EXACT:
        late, left, _ = _regressed(_answering(series, 1))
        if late is not None and left < to_beat / 2:
            return replace(late, delay=series.step), left
    return prompt, misfit


def unexplained(series: Series, law: Settings) -> Floats:
    """Return the sum of the output's moves in automatic that the law does not account for."""
    series = _answering(series, round(law.delay / series.step))
    kp, ki, kd, share, weight = law.rescaled(1 / series.step).law()
    y, r = filled(series.measurement), filled(series.setpoint)
    slope = lfilter([share], [1, share - 1], np.diff(y, prepend=y[0]))
    own = kp * (weight * r - y) + ki * (np.cumsum(r - y) - (r - y)) - kd * slope
    is_usable, left = automatic(series), np.diff(series.output - series.feedforward - own)
    return np.append(0, np.cumsum(left * (is_usable[1:] & is_usable[:-1])))


def _answering(series: Series, n_late: int) -> Series:
    """Return the series with each reading beside the output that comes `n_late` samples after."""
    earlier = np.maximum(np.arange(len(series)) - n_late, 0)
    return replace(
        series, measurement=series.measurement[earlier], setpoint=series.setpoint[earlier]
    )


def _regressed(series: Series) -> tuple[Settings | None, float, float]:
    """Return the best law, the share of the moves that it leaves, and that which PI leaves."""
    seen, y = ~np.isnan(series.measurement), filled(series.measurement)
    r, u, unusable = series.setpoint, series.output - series.feedforward, ~automatic(series)
    count = np.cumsum(unusable)
    rows = {
        span: (count[span:] == count[:-span]) & ~unusable[:-span] & seen[span:] & seen[:-span]
        for span in (_SPAN, _WIDE)
    }
    if rows[_SPAN].sum() < _FEWEST_ROWS:
        return None, math.inf, math.inf

    def changes(values: Floats, span: int = _SPAN) -> Floats:
        return np.asarray((values[span:] - values[:-span])[rows[span]])

    error, target = np.nan_to_num(r - y), changes(u)
    integral = np.cumsum(error) - error
    fixed = [changes(error), changes(integral)]
    moves = np.where(series.starts, 0, np.diff(y, prepend=y[0]))
    size, stride = float(np.abs(target).mean()), min(len(target) // _ENOUGH_ROWS + 1, _SPAN)
    best, least, left_over = None, math.inf, []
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
            left_over.append(misfit / size)
    if best is None:
        return None, math.inf, math.inf
    return best.rescaled(series.step), left_over[-1], left_over[0]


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
    if spread(errors) < _EXACT * spread(target):  # The law holds exactly, between other moves.
        typical = spread(errors)
    return (fit / sizes).tolist(), float(typical)
