"""An ARX model: its replay under other gains, its poles and its sensitivity.

With v the action commanded, u the action applied and s = [x, u], a step is

    x[t + 1] = weights @ s[t - span + 1 : t + 1].ravel() + windup @ w[t] + drive[t + 1].

w holds [x, v - u] for each action that is at a limit, and zeros for the others. The drive is what
the model leaves unexplained. Before an episode, s is zero.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.control.arx.log import EpisodeLog

Complexes = np.typing.NDArray[np.complex128]

_SLOW_GROWTH = 1.5  # over an episode. The model of a steady load has a pole at 1, give or take
_SHORTEST_HORIZON = 100  # steps: short episodes must not excuse a loop that grows quickly
_N_FREQUENCIES = 160  # about 4% apart, so that a peak of up to 5 is not stepped over

_OVERFLOW = 1e60  # an unstable replay stops growing here, so that its squares stay finite


@lru_cache(maxsize=1)  # a fit's draws share it
def _delays(period: int, span: int) -> Complexes:
    frequencies = np.geomspace(2 * np.pi / period, np.pi, _N_FREQUENCIES)
    return np.exp(-1j * np.outer(frequencies, np.arange(1, span + 1)))


@dataclass(frozen=True)
class ArxModel:
    """x[t + 1] = sum_k weights[:, k] @ [x, u][t - k], with windup and limits as above.

    Attributes
    ----------
    weights : (n_features, span, n_features + n_actions)
    windup : (n_features, n_actions * (n_features + 1))
    limits : (4, n_actions)
        The lowest and highest action, then the lowest and highest running sum of actions.
    horizon : int
        The longest episode. Nothing is known of slower motions.
    """

    weights: Floats
    windup: Floats
    limits: Floats
    horizon: int

    def drive(self, log: EpisodeLog) -> Floats:
        """Return what the model leaves unexplained: starts, set points, loads and noise."""
        unused = np.zeros((log.commands.shape[1], len(self.weights)))
        return _simulate(*self._parts, log.lengths, log.features, unused, log.commands, True)[0]

    def replay(self, gains: Floats, log: EpisodeLog, drive: Floats) -> tuple[Floats, Floats]:
        """Return the features and applied actions that `drive` would have led to under `gains`."""
        gains = np.ascontiguousarray(gains)
        bumpless = log.rest - log.held @ gains.T
        return _simulate(*self._parts, log.lengths, drive, gains, bumpless, False)

    def is_stable(self, gains: Floats) -> bool:
        return bool(
            self.spectral_radius(gains)
            <= _SLOW_GROWTH ** (1 / max(self.horizon, _SHORTEST_HORIZON))
        )

    def spectral_radius(self, gains: Floats) -> float:
        """Return the size of the closed loop's largest pole, without saturation."""
        n = len(self.weights)
        # The state holds each signal's past only as far back as the model reads it.
        used = np.abs(self.weights).max(axis=0) > 0
        used = np.logical_or.accumulate(used[::-1])[::-1]
        used[0] = np.arange(used.shape[1]) < n
        place = used.cumsum().reshape(used.shape) - 1
        now = np.vstack([np.eye(n), gains])
        loop = np.zeros((place.max() + 1,) * 2)
        loop[:n] = self.weights[:, used]
        loop[:n, :n] = self.weights[:, 0] @ now
        for lag, signal in np.argwhere(used)[n:]:
            if lag == 1:
                loop[place[lag, signal], :n] = now[signal]
            else:
                loop[place[lag, signal], place[lag - 1, signal]] = 1.0
        return float(np.abs(np.linalg.eigvals(loop)).max())

    @cached_property
    def response(self) -> Complexes:
        """G, from actions to features, from one cycle an episode up to half the sampling rate."""
        n, span, _ = self.weights.shape
        sums = np.tensordot(
            _delays(max(self.horizon, _SHORTEST_HORIZON), span), self.weights, (1, 1)
        )
        return np.asarray(np.linalg.solve(np.eye(n) - sums[..., :n], sums[..., n:]))

    @cached_property
    def _parts(self) -> tuple[Floats, Floats, Floats]:
        oldest_first = self.weights[:, ::-1].reshape(len(self.weights), -1)
        return np.ascontiguousarray(oldest_first), np.ascontiguousarray(self.windup), self.limits


def sensitivity(gains: Floats, responses: Complexes, action_sizes: Floats) -> Floats:
    """Return the gain of (I - K G)^-1 for a stack of responses G, with actions in their own sizes.

    Its peak over frequencies, Ms, is one over the distance from the Nyquist curve to instability.
    """
    difference = np.eye(len(gains)) - gains @ responses
    if len(gains) == 1:
        return np.asarray(1 / np.abs(difference[..., 0, 0]))
    difference *= action_sizes / action_sizes[:, None]
    least = np.linalg.eigvalsh(difference.conj().mT @ difference)[..., 0]
    return np.asarray(least.clip(1e-12) ** -0.5)


def stated_limits(action_limits: Floats | None, n_actions: int) -> Floats:
    """Return the (4, n_actions) limits of an `ArxModel`, from those that a task states."""
    limits = np.repeat([[-np.inf], [np.inf], [-np.inf], [np.inf]], n_actions, axis=1)
    if action_limits is not None:
        limits[:2] = action_limits
    return limits


def applied_actions(log: EpisodeLog, limits: Floats) -> Floats:
    """Return the logged commands, held within an `ArxModel`'s limits."""
    n, m = log.features.shape[1], log.commands.shape[1]
    weights, windup, gains = np.zeros((n, n + m)), np.zeros((n, m * (n + 1))), np.zeros((m, n))
    return _simulate(weights, windup, limits, log.lengths, log.features, gains, log.commands, True)[
        1
    ]


@compiled
def _simulate(
    weights: Floats,
    windup: Floats,
    limits: Floats,
    lengths: Ints,
    given: Floats,
    gains: Floats,
    commands: Floats,
    inverting: bool,
) -> tuple[Floats, Floats]:
    """Replay the drive `given` under `gains`, and return the features and the applied actions.

    The gains' actions are added to `commands`. When `inverting`, `given` holds logged features
    and the first result is the drive that reproduces them.
    """
    (m, n), width = gains.shape, weights.shape[1]
    stride = m + n
    found, applied = given.copy(), np.zeros((len(given), m))
    row = 0
    for length in lengths:
        past, sums, excess = np.zeros(width + length * stride), np.zeros(m), np.zeros(m)
        for t in range(length):
            now = width + t * stride
            for j in range(n):
                past[now + j] = given[row, j] if inverting else found[row, j]
            for a in range(m):
                command = commands[row, a]
                if not inverting:
                    for j in range(n):
                        command += gains[a, j] * past[now + j]
                low = max(limits[0, a], limits[2, a] - sums[a])
                high = min(limits[1, a], limits[3, a] - sums[a])
                action = min(max(command, low), high)
                past[now + n + a] = applied[row, a] = action
                sums[a] += action
                excess[a] = command - action
            window = past[now + stride - width : now + stride]
            row += 1
            for i in range(n):
                total, line = 0.0, weights[i]
                for k in range(width):
                    total += line[k] * window[k]
                for a in range(m):
                    if excess[a] != 0:
                        total += windup[i, a * (n + 1) + n] * excess[a]
                        for j in range(n):
                            total += windup[i, a * (n + 1) + j] * past[now + j]
                value = given[row, i] + (-total if inverting else total)
                found[row, i] = min(max(value, -_OVERFLOW), _OVERFLOW)
        row += 1
    return found, applied
