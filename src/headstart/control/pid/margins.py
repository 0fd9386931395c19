"""What a model predicts for a loop: its margins, and its responses to steps. Time is in samples."""

import math
from dataclasses import dataclass, replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid import kernels
from headstart.control.pid.controller import Settings, term_responses
from headstart.control.pid.process import Process

_PER_DECADE = 50  # frequencies, about 5% apart
_RESOLVED = 0.5  # radians that the dead time may turn between neighbouring frequencies
_HORIZON = 60.0  # over the crossover frequency: about ten periods
_FINEST = 0.03  # over the crossover frequency: a simulation gains nothing from shorter steps


@dataclass(frozen=True)
class Margins:
    """How far a loop is from instability.

    Attributes
    ----------
    peak
        The larger peak of the sensitivity and its complement; infinite for an unstable loop.
    sensitivity
        Ms, the peak of 1 / |1 + L|.
    gain
        The factor by which the loop's gain may rise.
    phase
        Degrees of lag that may be added.
    crossover
        The frequency at which the loop's gain falls through 1.
    """

    peak: float
    sensitivity: float
    gain: float
    phase: float
    crossover: float


class Nyquist:
    """A process's frequency response, on which many settings can be tried."""

    def __init__(self, process: Process, frequencies: Floats) -> None:
        self.process, self.frequencies = process, frequencies
        self.response = process.response(frequencies)
        self._n_resolved = 1 + int(np.sum(np.diff(frequencies) * process.delay < _RESOLVED))

    def peak(self, controller: kernels.Complexes) -> float:
        """Return `Margins.peak` for a controller's response at the same frequencies."""
        # Below the lowest frequency the phase of L is that of its integrators, less 180 degrees
        # for a runaway. Only a start in the upper half plane leaves a crossing still to be made.
        loop = self.response * controller
        start = loop[0]
        if (controller[0].real - controller[0].imag) * self.process.rate <= 0:
            return math.inf
        if self.process.leak < 0 and start.imag <= 0 and start.real > -1:
            return math.inf
        n_turns = int(start.imag > 0)
        return kernels.peak_sensitivity(loop.view(np.float64), self._n_resolved, n_turns)


def frequency_grid(process: Process, density: float = 1.0) -> Floats:
    """Return frequencies from well below any useful crossover up to Nyquist's."""
    decades = math.log10(math.pi * 2000 * (1 + process.apparent_delay))
    return np.pi * np.logspace(-decades, 0, int(density * _PER_DECADE * decades))


def margins(process: Process, settings: Settings, density: float = 12) -> Margins:
    nyquist = Nyquist(process, frequencies := frequency_grid(process, density))
    gains = np.array([settings.kp, settings.ki, settings.kd])
    controller = gains @ term_responses(frequencies, settings.filter)
    loop, peak = nyquist.response * controller, nyquist.peak(controller)
    size, angle = np.log(np.abs(loop) + 1e-300), np.angle(-loop)

    def crossings(of: Floats, values: Floats, where: object = True) -> Floats:
        at = np.flatnonzero(((of[1:] < 0) != (of[:-1] < 0)) & np.asarray(where))
        return np.asarray(values[at] + (values[at + 1] - values[at]) * of[at] / -np.diff(of)[at])

    opposed = crossings(angle, size, np.abs(np.diff(angle)) < np.pi)
    opposed = np.append(opposed, size[-1:] if loop[-1].real < 0 else [])
    lags = np.degrees(crossings(size, np.unwrap(angle))) % 360
    crossover = float(crossings(size, frequencies).max(initial=frequencies[0]))
    if math.isinf(peak):
        return Margins(peak, peak, math.nan, math.nan, crossover)
    gain = float(np.exp(-opposed[opposed < 0].max(initial=-np.inf)))
    sensitivity = float(1 / np.abs(1 + loop).min())
    return Margins(peak, sensitivity, gain, float(lags.min(initial=np.inf)), crossover)


def sensitivity_at(process: Process, settings: Settings, frequency: float) -> float:
    """Return how much the loop amplifies a disturbance of this frequency, or inf if unstable."""
    if math.isinf(margins(process, settings, 2).peak):
        return math.inf
    at, gains = np.array([frequency]), np.array([settings.kp, settings.ki, settings.kd])
    loop = process.response(at) * (gains @ term_responses(at, settings.filter))
    return float(1 / abs(1 + loop[0]))


class StepTests:
    """Unit steps of the set point and of the load, for loops near one crossover frequency."""

    def __init__(self, process: Process, crossover: float, duration: float = 0.0) -> None:
        self.stride = max(1, int(_FINEST / crossover))
        # A longer hold of the output is itself a dead time.
        delay = max(process.delay - (self.stride - 1) / 2, 0.0)
        self._process = replace(process, delay=delay).rescaled(1 / self.stride)
        self._plant = self._process.sampled()
        duration = duration or _HORIZON / crossover + 4 * process.delay
        self.path = np.empty((2, int(duration / self.stride) + 2))

    def error(self, settings: Settings, setpoint: float, load: float) -> float:
        """Return ∫|e| dt, and leave the measurement and the output in `path`.

        The integral term must end at a known value, which gives the error past the horizon.
        """
        process, scaled = self._process, settings.rescaled(1 / self.stride)
        law = scaled.law()
        absolute, total = kernels.respond(self._plant, process.rate, law, setpoint, load, self.path)
        needed = setpoint * (process.leak / process.rate + scaled.kp * (1 - scaled.weight)) - load
        rest = abs(needed / scaled.ki - total) if scaled.ki else math.inf
        return self.stride * (absolute + rest)
