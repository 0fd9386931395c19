"""Which states other gains would visit, by a linear model of one task.

Where a limit binds, the best gains depend on the states visited, and those depend on the gains.
With T the critic's target, H its curvature and S the second moments of the states that K' states,

    cost(K') - cost(K) = tr H (K' - T) S (K' - T)' - tr H (K - T) S (K - T)'.

A step that takes S as fixed can overshoot into instability, so it is halved for as long as
that lowers this difference.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled
from headstart.control.critic.lstd import orthonormalise
from headstart.control.episodes import EpisodeBatch

_SHARE_SEEN = 0.01  # of the states seen under exploration, which keeps the moments definite
_RUNAWAY = 10.0  # times the mean square of the states seen
_LEAST_STRIDE = 1 / 64
_MOST_GROWTH = 4.0  # in the states' mean square, from one step of the gains


@dataclass(frozen=True)
class TransitionMoments:
    """Fading sums of the cross products of [x, u, x_next], and of episodes' first x."""

    steps: Floats
    starts: Floats
    n_steps: float
    n_episodes: float

    @classmethod
    def empty(cls, n: int, m: int) -> Self:
        return cls(np.zeros((2 * n + m, 2 * n + m)), np.zeros((n, n)), 0.0, 0.0)

    def extended(self, batch: EpisodeBatch, memory: float) -> Self:
        steps = np.concatenate([batch.features, batch.actions, batch.successors], axis=1)
        starts = batch.features[batch.lengths.cumsum() - batch.lengths]
        return type(self)(
            memory * self.steps + steps.T @ steps,
            memory * self.starts + starts.T @ starts,
            memory * self.n_steps + len(steps),
            memory * self.n_episodes + len(starts),
        )


class StateDistribution:
    """The model x_next = A x + B u + noise, fitted by least squares, around (m, n) `gains`.

    It works on whitened features.
    """

    def __init__(self, record: TransitionMoments, gains: Floats) -> None:
        n, steps = len(record.starts), record.steps / record.n_steps
        columns = orthonormalise(steps[:-n, :-n].copy())[0]
        whitener = columns[:n, :n]
        explained = whitener.T @ steps[-n:, :-n] @ columns
        model = explained @ columns.T
        self._gains, self._inputs, self._colour = gains, model[:, n:], steps[:n, :n] @ whitener
        self._loop = (model[:, :n] + self._inputs @ gains) @ self._colour
        self._episode = (
            whitener.T @ record.starts @ whitener / record.n_episodes,
            whitener.T @ steps[-n:, -n:] @ whitener - explained @ explained.T,
            round(math.log2(record.n_steps / record.n_episodes)),
        )
        self._moments = _mean_moments(self._loop, *self._episode)
        self._size = self._moments.trace()

    def moments(self) -> Floats | None:
        """Return the features' second moments without exploration; None if they run away."""
        if not self._size < _RUNAWAY * len(self._moments):
            return None
        return np.asarray(self._colour @ self._moments @ self._colour.T)

    def stride(self, step: Floats, target: Floats, hessian: Floats) -> float:
        """Return the share of `step` to take."""
        error, move = (self._gains - target) @ self._colour, step @ self._colour
        push, turn = hessian @ move, self._inputs @ move
        slope, bend = 2 * error.T @ push, move.T @ push
        return _search(self._loop, turn, slope, bend, _MOST_GROWTH * self._size, self._episode)


@compiled
def _search(
    loop: Floats,
    turn: Floats,
    slope: Floats,
    bend: Floats,
    largest: float,
    episode: tuple[Floats, Floats, int],
) -> float:
    """Halve the stride s while s <slope + s bend, S> falls, for the moments S of loop + s turn."""
    n, stride, least, tried = len(loop), 1.0, math.inf, np.empty_like(loop)
    while stride >= _LEAST_STRIDE:
        for i in range(n):
            for j in range(n):
                tried[i, j] = loop[i, j] + stride * turn[i, j]
        after, change, size = _mean_moments(tried, *episode), 0.0, 0.0
        for i in range(n):
            size += after[i, i]
            for j in range(n):
                change += stride * (slope[i, j] + stride * bend[i, j]) * after[i, j]
        change = change if size < largest else math.inf
        if change > least:
            break
        stride, least = stride / 2, change
    return 2 * stride


@compiled
def _mean_moments(loop: Floats, start: Floats, noise: Floats, doublings: int) -> Floats:
    """Return the mean of S_t over 2^doublings steps, where S_t+1 = loop S_t loop' + noise."""
    n, mean, gathered = len(loop), start.copy(), noise.copy()
    for _ in range(doublings):
        back = loop.T.copy()
        later, more = _times(_times(loop, mean), back), _times(_times(loop, gathered), back)
        for i in range(n):
            for j in range(n):
                mean[i, j] = (mean[i, j] + later[i, j] + gathered[i, j]) / 2
                gathered[i, j] += more[i, j]
        loop = _times(loop, loop)
    for i in range(n):
        mean[i, i] += _SHARE_SEEN
    return mean


@compiled
def _times(left: Floats, right: Floats) -> Floats:
    out = np.zeros_like(left)
    for i in range(len(left)):
        for k in range(len(left)):
            for j in range(len(left)):
                out[i, j] += left[i, k] * right[k, j]
    return out
