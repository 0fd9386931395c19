"""What a fit leaves in doubt, and what similar loops can add to it."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid.identification import RULED_OUT, Fit
from headstart.control.pid.process import Process

MOST_DOUBT = 0.2  # the response's relative standard error at the crossover, for settings to go out
FEWEST_PEERS = 5

_REACH = 2.0  # standard deviations, to the edge of what is plausible
_LEAST_SPREAD = 0.1  # of a logarithm: no two loops are taken to be more alike
_STRANGER = 11.3  # the 99th percentile of chi-squared with three degrees of freedom
_LEAST = np.array([-np.inf, -np.inf, 0, 0, -np.inf, 0])  # of each of a process's fields


def _moved(process: Process, change: Floats) -> Process:
    """Add `change` to the fields. A quick process's rate and leak matter only as a ratio."""
    fields = np.array(astuple(process))
    moved = np.maximum(fields + change, _LEAST)
    if process.leak * process.apparent_delay > 1:
        moved[:2] = fields[:2] * np.exp(change[:2] / fields[:2])
    return Process(*moved.tolist())


def _axes(fit: Fit) -> Floats:
    """Return the covariance's principal axes as rows, each one standard deviation long."""
    scales = np.sqrt(fit.covariance.diagonal()) + 1e-300
    variances, axes = np.linalg.eigh(fit.covariance / scales / scales[:, None])
    return np.asarray((axes * np.sqrt(variances.clip(0))).T[variances > 1e-9] * scales)


def plausible(fit: Fit) -> list[Process]:
    """Return the processes at each end of each axis of the confidence region, and the rivals."""
    ends = [_moved(fit.process, side * axis) for axis in _axes(fit) for side in (_REACH, -_REACH)]
    return [*ends, *fit.rivals]


def distance(process: Process, other: Process, frequency: float, step: float) -> float:
    """Return how far another process's response is from this one's, as a share of it."""
    at = np.array([frequency * step])
    own, theirs = (each.rescaled(1 / step).response(at)[0] for each in (process, other))
    return float(abs(theirs / own - 1))


def doubt(fit: Fit, frequency: float, step: float) -> float:
    """Return the relative standard error of the process's response at a frequency."""
    far = [distance(fit.process, other, frequency, step) / _REACH for other in plausible(fit)]
    n_ends = len(far) - len(fit.rivals)
    return max([float(np.sqrt(np.sum(np.square(far[:n_ends])) / 2)), *far[n_ends:]])


def _traits(process: Process, step: float) -> Floats:
    """Return the logarithms of the rate, the apparent dead time and the leak."""
    delay = process.apparent_delay + step
    return np.log([abs(process.rate), delay, abs(process.leak) + 0.01 / delay])


def with_peers(fit: Fit, peers: Sequence[Process], step: float) -> Fit | None:
    """Return the fit under a prior from other loops, unless they are too few or too unlike it.

    The prior is normal in `_traits`, with the variance of a new member of the fleet. It enters as
    one Kalman update. Loops in other units make it wide, and it then changes next to nothing.
    """
    if (n := len(peers)) < FEWEST_PEERS:
        return None
    traits = np.array([_traits(peer, step) for peer in peers])
    variances = traits.var(axis=0, ddof=1) * (1 + 1 / n) * (n - 1) / (n - 3) + _LEAST_SPREAD**2
    own, axes = _traits(fit.process, step), _axes(fit)
    slopes = 1e3 * np.array([_traits(_moved(fit.process, 1e-3 * a), step) - own for a in axes])
    surprise, total = traits.mean(axis=0) - own, slopes.T @ slopes + np.diag(variances)
    if surprise @ np.linalg.solve(total, surprise) > _STRANGER:
        return None
    weights = np.linalg.solve(total, slopes.T).T
    covariance = axes.T @ (np.eye(len(axes)) - weights @ slopes.T) @ axes
    moved = _moved(fit.process, weights @ surprise @ axes)
    if moved.rate * fit.process.rate <= 0:
        return None

    def oddness(process: Process) -> float:
        return float(np.sum((_traits(process, step) - traits.mean(axis=0)) ** 2 / variances))

    def drawn_in(slower: Process) -> Process:
        """Return the farthest process on the way to `slower` that log and prior together allow."""
        change = np.subtract(astuple(slower), astuple(fit.process))
        way = [(s, Process(*(astuple(fit.process) + s * change))) for s in np.linspace(1, 0, 21)]
        most = RULED_OUT + oddness(fit.process)
        return next(each for s, each in way if RULED_OUT * s**2 + oddness(each) <= most)

    rivals = tuple(rival for rival in fit.rivals if oddness(rival) < _STRANGER)
    slower = tuple(map(drawn_in, fit.slower))
    return replace(fit, process=moved, covariance=covariance, rivals=rivals, slower=slower)
