"""The fitted model: its replay under other gains, its poles and its sensitivity."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.estimators.lagged import kernels
from headstart.control.estimators.lagged.log import EpisodeLog

_SLOW_GROWTH = 1.5  # over an episode. The model of a steady load has a pole at 1, give or take
_SHORTEST_HORIZON = 100  # steps: short episodes must not excuse a loop that grows quickly
_N_FREQUENCIES = 160  # about 4% apart, so that a peak of up to 5 is not stepped over


@lru_cache(maxsize=1)  # a fit's draws share it
def _delays(period: int, span: int) -> np.typing.NDArray[np.complex128]:
    frequencies = np.geomspace(2 * np.pi / period, np.pi, _N_FREQUENCIES)
    return np.exp(-1j * np.outer(frequencies, np.arange(1, span + 1)))


@dataclass(frozen=True)
class LagModel:
    """x[t + 1] = sum_k weights[:, k] @ [x, u][t - k], with `kernels.run`'s windup and limits.

    Attributes
    ----------
    weights : (n_features, span, n_features + n_actions)
    windup : (n_features, n_actions * (n_features + 1))
    limits : (4, n_actions)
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
        return kernels.run(*self._parts, log.lengths, log.features, unused, log.commands, True)[0]

    def replay(self, gains: Floats, log: EpisodeLog, drive: Floats) -> tuple[Floats, Floats]:
        """Return the features and applied actions that `drive` would have led to under `gains`."""
        gains = np.ascontiguousarray(gains)
        bumpless = log.rest - log.held @ gains.T
        return kernels.run(*self._parts, log.lengths, drive, gains, bumpless, False)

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

    def sensitivity(self, gains: Floats, action_sizes: Floats) -> Floats:
        """Return the gain of (I - K G)^-1 at each frequency, with actions in their own sizes.

        Its peak, Ms, is one over the distance from the Nyquist curve to instability.
        """
        difference = np.eye(len(gains)) - gains @ self._response
        if len(gains) == 1:
            return np.asarray(1 / np.abs(difference[:, 0, 0]))
        difference *= action_sizes / action_sizes[:, None]
        return np.asarray(
            np.linalg.eigvalsh(difference.conj().mT @ difference)[:, 0].clip(1e-12) ** -0.5
        )

    @cached_property
    def _response(self) -> np.typing.NDArray[np.complex128]:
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
