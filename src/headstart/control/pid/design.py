"""Find the PID settings with the least error that keep a margin on every plausible model.

Time is in samples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.optimize import minimize

from headstart._utils.arrays import Floats
from headstart.control.pid.controller import Settings, term_responses
from headstart.control.pid.margins import Nyquist, StepTests, frequency_grid
from headstart.control.pid.process import Process

SLACK = 1.25  # by which the peak may pass its limit on a model at the edge of what is plausible
SETPOINT_SHARE = 0.75  # of the cost's logarithm. With less, lag-dominant loops overshoot by 35%

_PENALTY = 10.0  # on the logarithm of a limit's excess: steeper than any gain in cost
_DERIVATIVE_GAIN = 0.02  # of the cost, which a slight derivative term must save to be given
_PHASES = ((0.1, 0.0), (0.4, 0.0), (3.0, 0.0), (0.1, 0.6), (0.4, 0.3), (0.6, 2.0))  # I and D over P


@dataclass(frozen=True)
class Limits:
    """`peak` bounds `Margins.peak`, and `noise_gain` bounds `Settings.noise_gain`.

    `share` is that of `cost`. The other three are the form of the controller.
    """

    peak: float
    noise_gain: float
    filter: float
    derivative: bool
    weight: float
    share: float = SETPOINT_SHARE


def cost(setpoint_error: float, load_error: float, share: float = SETPOINT_SHARE) -> float:
    """Return a geometric mean of the two, which needs no guess at the sizes of steps and loads."""
    return float(setpoint_error**share * load_error ** (1 - share))


class _Problem:
    def __init__(self, process: Process, plausible: Sequence[Process], limits: Limits) -> None:
        self.frequencies, self.limits = frequency_grid(process), limits
        self.nominal = Nyquist(process, self.frequencies)
        self.others = [Nyquist(other, self.frequencies) for other in plausible]
        self.terms = term_responses(self.frequencies, limits.filter)
        self.sign = math.copysign(1.0, process.rate)

    def settings(self, point: Floats) -> Settings:
        """A point holds log |kp|, log |ki| and perhaps log |kd|."""
        kp, ki, kd = [*(self.sign * np.exp(point)).tolist(), 0.0][:3]
        return Settings(kp, ki, kd, self.limits.filter, self.limits.weight)

    def excess(self, settings: Settings) -> float:
        """Return the logarithm of the largest ratio of a figure to its limit, if over 1."""
        controller = np.array([settings.kp, settings.ki, settings.kd]) @ self.terms
        # A log cannot show whether the integral takes in the newest error, which adds ki to kp.
        forms = controller, controller + settings.ki
        peak = max(map(self.nominal.peak, forms))
        if peak < math.inf:
            peak = max([peak, *(other.peak(forms[0]) / SLACK for other in self.others)])
        noise = settings.noise_gain() / self.limits.noise_gain
        return math.log(max(peak / self.limits.peak, noise, 1.0))

    def objective(self, point: Floats, tests: StepTests) -> float:
        settings = self.settings(point)
        if (excess := self.excess(settings)) == math.inf:
            return 1e9
        errors = tests.error(settings, 1.0, 0.0), tests.error(settings, 0.0, 1.0)
        return math.log(cost(*errors, self.limits.share)) + _PENALTY * excess

    def searched(self, point: Floats, size: float, tests: StepTests) -> tuple[Floats, float]:
        simplex = np.vstack([point, point + size * np.eye(len(point))])
        options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": 1e-3, "maxfev": 200}
        found = minimize(self.objective, point, (tests,), "Nelder-Mead", options=options)
        return found.x, float(found.fun)

    def start(self) -> tuple[Floats, float] | None:
        """Return the most integral action within the limits, among controllers of a few shapes."""
        found = []
        shapes = [s for s in _PHASES if self.limits.derivative or not s[1]]
        for j, (lag, lead) in product(range(len(self.frequencies) - 10, 40, -12), shapes):
            frequency = float(self.frequencies[j])
            gains = np.array([1.0, lag * frequency, max(lead, 0.05) / frequency])
            gains /= abs(gains @ self.terms[:, j] * self.nominal.response[j])
            point = np.log(gains[: 2 + self.limits.derivative])
            if (excess := self.excess(self.settings(point))) < math.inf:
                found.append((5 * _PENALTY * excess - point[0] - point[1], frequency, point))
        if not found:
            return None
        _, frequency, point = min(found, key=lambda each: each[0])
        return point, frequency


def design(process: Process, plausible: Sequence[Process], limits: Limits) -> Settings | None:
    """Return the best settings, or None if none were found within the limits."""
    problem = _Problem(process, plausible, limits)
    if (start := problem.start()) is None:
        return None
    point, tests = start[0], StepTests(process, start[1])
    for size in (0.6, -0.25, 0.1):  # A simplex collapses against a limit, so it is opened again.
        point, least = problem.searched(point, size, tests)
    if limits.derivative and problem.settings(point).derivative_time < max(limits.filter, 1):
        plain, without = problem.searched(point[:2], -0.1, tests)
        point = plain if without < least + _DERIVATIVE_GAIN else point
    for shrink in np.arange(0, 0.1, 0.002):  # The penalty leaves it a hair's breadth outside.
        if problem.excess(settings := problem.settings(point - shrink)) == 0:
            return settings
    return (
        design(process, plausible, replace(limits, derivative=False)) if limits.derivative else None
    )
