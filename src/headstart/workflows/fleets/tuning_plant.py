"""Simulated PID loops, for the demo. They share no equations with the model that is fitted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.signal import cont2discrete

from headstart._utils.arrays import Floats
from headstart.control.pid.controller import Settings


@dataclass(frozen=True)
class SimulatedLoop:
    """top(s) exp(-delay s) / bottom(s), sampled once in each unit of time.

    Signals are departures from the operating point. `limits` bound the output. `valve` gives what
    the process receives, from the output and from what it received last.
    """

    top: Sequence[float]
    bottom: Sequence[float]
    delay: int
    limits: tuple[float, float] = (-math.inf, math.inf)
    valve: Callable[[float, float], float] = lambda output, last: output

    def sampled(self) -> tuple[Floats, Floats]:
        """Return the polynomials in 1/z, without the dead time."""
        top, bottom, _ = cont2discrete((self.top, self.bottom), 1.0)
        return top[0], bottom

    def run(
        self,
        settings: Settings,
        setpoint: Floats,
        load: Floats,
        noise: Floats,
        manual: Floats | None = None,
        feedforward: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the measurement and the output, from rest. `manual` is NaN while in automatic."""
        top, bottom = (polynomial[1:].tolist() for polynomial in self.sampled())
        share = -math.expm1(-1 / settings.filter) if settings.filter else 1.0
        by_hand = np.full(len(setpoint), np.nan) if manual is None else manual
        added = np.zeros(len(setpoint)) if feedforward is None else feedforward
        past_y, past_v = [0.0] * len(bottom), [0.0] * len(bottom)
        rows: list[tuple[float, float]] = []
        integral = slope = last = position = 0.0
        signals = np.array([setpoint, load, noise, by_hand, added]).T.tolist()
        for t, (r, d, e, hand, ahead) in enumerate(signals):
            y = sum(b * v - a * y for b, v, a, y in zip(top, past_v, bottom, past_y, strict=True))
            seen = y + e
            slope, last = slope + share * (seen - last - slope), seen
            quick = settings.kp * (settings.weight * r - seen) - settings.kd * slope + ahead
            integral = integral if math.isnan(hand) else hand - quick  # a bumpless return
            u = min(max(quick + integral, self.limits[0]), self.limits[1])
            if (quick + integral - u) * settings.ki * (r - seen) <= 0:
                integral += settings.ki * (r - seen)
            rows.append((seen, u if math.isnan(hand) else hand))
            arrived = rows[t - self.delay][1] if t >= self.delay else 0.0
            position = self.valve(arrived, position)
            past_y, past_v = [y, *past_y[:-1]], [position + d, *past_v[:-1]]
        measurement, output = np.array(rows).T
        return measurement, output


def sticking(band: float) -> Callable[[float, float], float]:
    """Return a valve that stays until the output is `band` away, and then jumps to it."""
    return lambda output, last: output if abs(output - last) > band else last


def lags(*times: float) -> list[float]:
    """Return the polynomial (t1 s + 1)(t2 s + 1)..."""
    return list(reduce(np.convolve, ([time, 1.0] for time in times), np.ones(1)))
