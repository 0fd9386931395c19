"""The model of a process: up to three lags, a zero and a dead time."""

import cmath
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid.kernels import Complexes, Plant

_LEAST_INERTIA = 1e-4  # samples: as good as none, and it keeps one set of equations for all orders


@dataclass(frozen=True)
class Process:
    """G(s) = rate (zero s + 1) exp(-delay s) / ((inertia s² + s + leak)(lag s + 1)).

    This form passes smoothly from a self-regulating process (leak > 0, with gain rate / leak)
    through an integrating one (leak = 0) to a runaway (leak < 0). It is of first order when
    inertia = 0, oscillates when 4 inertia leak > 1, and has an inverse response when zero < 0.
    """

    rate: float
    leak: float
    delay: float
    inertia: float = 0.0
    zero: float = 0.0
    lag: float = 0.0

    @property
    def apparent_delay(self) -> float:
        """The dead time and all that acts like it, which is what limits a loop's speed."""
        return self.delay + self.inertia + self.lag + max(-self.zero, 0.0)

    @property
    def gain(self) -> float:
        """The settled change of the measurement for each unit of output, if it settles."""
        return self.rate / self.leak if self.leak > 0 else math.nan

    def rescaled(self, time: float, gain: float = 1.0) -> Self:
        """Return the process in units in which its times and its gain are larger by these."""
        times = (time * each for each in (self.delay, self.inertia, self.zero, self.lag))
        return type(self)(self.rate * gain / time, self.leak / time, *times)

    def sampled(self) -> Plant:
        """Return the kernels' form, for a rate of 1 and an output held for one unit of time.

        With the poles s1 and s2 of A, any f(A) is (s1 f(s2) - s2 f(s1) + (f(s1) - f(s2)) A) /
        (s1 - s2), which is Sylvester's formula.
        """
        m, a = max(self.inertia, _LEAST_INERTIA), self.leak
        root = cmath.sqrt(1 - 4 * m * a)
        root = root if abs(root) > 1e-5 else 1e-5
        s1, s2 = -2 * a / (1 + root), -(1 + root) / (2 * m)
        e1, e2 = cmath.exp(s1), cmath.exp(s2)
        h1, h2 = ((e - 1) / s if abs(s) > 1e-6 else 1 + s / 2 for e, s in ((e1, s1), (e2, s2)))
        c0, c1 = ((s1 * e2 - s2 * e1) / (s1 - s2)).real, ((e1 - e2) / (s1 - s2)).real
        g0 = ((h1 - h2) / (s1 - s2)).real / m
        zero, pole, delay = float(self.zero), float(self.lag / (1 + self.lag)), float(self.delay)
        return c0, c1, -c1 * a / m, c0 - c1 / m, g0, c1 / m, zero, pole, delay

    def response(self, frequencies: Floats) -> Complexes:
        """Return the sampled process's frequency response, at radians per unit of time."""
        f00, f01, f10, f11, g0, g1, zero, pole, delay = self.sampled()
        z, whole, part = np.exp(1j * frequencies), int(delay), delay % 1
        top = (z - f11) * g0 + f01 * g1 + zero * (f10 * g0 + (z - f00) * g1)
        late = np.exp(-1j * whole * frequencies) * (1 - part + part / z)
        core = top / ((z - f00) * (z - f11) - f01 * f10)
        return np.asarray(self.rate * core * late * (1 - pole) / (1 - pole / z), complex)
