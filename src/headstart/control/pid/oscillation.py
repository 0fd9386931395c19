"""Find the cycles in a signal, and its plateaus. Time is in samples."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import uniform_filter1d

from headstart._utils.arrays import Floats
from headstart.control.pid.logs import noise_level

FEWEST_CYCLES = 4

_BLOCK, _MOST_BLOCKS = 4, 300  # samples in a block, from which plateaus are built
_LEVEL = 0.07  # of the range, within which two means are one level
_PADDING = 8  # frequencies tried between those that the signal's length resolves
_PROMINENT = 8.0  # times the median power of the octaves on either side
_REGULAR = 0.5  # the autocorrelation after one period: a decay ratio at which a loop rings
_ANGULAR = 0.005  # of the fundamental's power, in the third harmonic. A triangle has 1/81
_EVEN = 0.3  # of the swing, its standard deviation. Rayleigh's distribution has 0.52
_STEADY = 0.9  # of the variance beyond the noise, which one sinusoid explains


@dataclass(frozen=True)
class Cycle:
    """A cycle that `is_angular` has the third harmonic of a square or a triangular wave.

    One that `is_steady` is a sinusoid that neither grows nor dies away. A linear loop that rings
    in noise does not make one: its swing fades and returns whenever its phase drifts.
    """

    frequency: float
    amplitude: float
    is_angular: bool = False
    is_steady: bool = False

    @property
    def period(self) -> float:
        return 2 * math.pi / self.frequency


def peaks(values: Floats, most: int = 2) -> list[float]:
    """Return the frequencies of the strongest peaks that stand out of the spectrum."""
    values = values - np.median(values)
    edge = np.quantile(np.abs(values), 0.7)  # The response to a step would drown a cycle.
    values, n = values.clip(-edge, edge), _PADDING * len(values)
    power = np.abs(np.fft.rfft((values - values.mean()) * np.hanning(len(values)), n)) ** 2
    at = 1 + np.flatnonzero((power[1:-1] > power[2:]) & (power[1:-1] >= power[:-2]))
    at = at[(at >= _PADDING * FEWEST_CYCLES) & (at < n / 4)]
    strongest = at[np.argsort(-power[at])][: 4 * most].tolist()
    found = [k for k in strongest if power[k] > _PROMINENT * np.median(power[k // 2 : 2 * k])]
    return [2 * math.pi * k / n for k in found[:most]]


def sinusoid(signals: Floats, frequency: float) -> Floats:
    """Return the part of each row that has this frequency."""
    angles = frequency * np.arange(signals.shape[-1])
    waves = np.array([np.sin(angles), np.cos(angles), np.ones(len(angles))])
    return np.asarray(np.linalg.lstsq(waves.T, signals.T)[0][:2].T @ waves[:2])


def dominant(values: Floats) -> Cycle | None:
    """Return the cycle that makes up most of a signal, if there is one."""
    values = values - values.mean()
    variance = float(values.var()) - noise_level(values) ** 2
    if variance <= values.var() / 2:
        return None
    for frequency in peaks(values):
        half, whole = (round(turn / frequency) for turn in (math.pi, 2 * math.pi))
        echoes = [np.mean(values[lag:] * values[:-lag]) / variance for lag in (half, whole)]
        if echoes[0] < 0 and echoes[1] > _REGULAR:
            first, third = _band(values, frequency), _band(values, 3 * frequency)
            is_angular = third > _ANGULAR * first
            coherence = sinusoid(values, frequency).var() / variance
            swing = np.sqrt(uniform_filter1d(values**2, whole))
            is_even = coherence < 0.5 and swing.std() < _EVEN * swing.mean()
            is_steady = not is_angular and (coherence > _STEADY or is_even)
            return Cycle(frequency, math.sqrt(2 * variance), is_angular, bool(is_steady))
    return None


def _band(values: Floats, frequency: float) -> float:
    """Return the power within 10% of a frequency, beyond that of the spectrum around it."""
    power = np.abs(np.fft.rfft(values * np.hanning(len(values)))) ** 2
    off = np.abs(2 * np.pi * np.fft.rfftfreq(len(values)) / frequency - 1)
    is_near = off < max(0.1, 4 * np.pi / len(values) / frequency)
    around = power[~is_near & (off < 0.7)]
    return float(np.sum(power[is_near] - 4 * np.median(around))) if len(around) else 0.0


def plateaus(values: Floats) -> list[slice]:
    """Cut a signal into spells of one level, by merging neighbours as in Ward's clustering."""
    edges = np.append(
        np.arange(0, len(values), max(_BLOCK, len(values) // _MOST_BLOCKS)), len(values)
    )
    sums, noise, least = (
        np.append(0, np.cumsum(values)),
        noise_level(values),
        _LEVEL * np.ptp(values),
    )
    while len(edges) > 2:
        lengths = np.diff(edges)
        steps = np.abs(np.diff(np.diff(sums[edges]) / lengths))
        errors = np.sqrt(1 / lengths[1:] + 1 / lengths[:-1])
        costs = np.where(steps < least + 3 * noise * errors, steps / errors, np.inf)
        if np.isinf(costs.min()):
            break
        edges = np.delete(edges, 1 + costs.argmin())
    return [slice(*ends) for ends in pairwise(edges.tolist())]
