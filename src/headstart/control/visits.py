"""Which states other gains would visit, by a linear model of one task.

Where a limit binds, the best gains depend on the states visited, and those depend on the gains.
With T the critic's target, H its curvature and S the second moments of the states that K' visits,

    cost(K') - cost(K) = tr H (K' - T) S (K' - T)' - tr H (K - T) S (K - T)'.

A step that takes S as fixed can overshoot into instability, so it is halved for as long as
that lowers this difference.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._arrays import Floats
from headstart._compiled import compiled
from headstart.control.batch import Batch
from headstart.control.critic_kernels import orthonormalise

_SHARE_SEEN = 0.01  # of the states seen under exploration, which keeps the moments definite
_LEAST_STRIDE = 1 / 64
_MOST_GROWTH = 4.0  # in the states' mean square, from one step of the gains


@dataclass(frozen=True)
class Record:
    """Fading sums of the cross products of [x, u, x_next], and of episodes' first x."""

    steps: Floats
    starts: Floats
    n_steps: float
    n_episodes: float

    @classmethod
    def empty(cls, n: int, m: int) -> Self:
        return cls(np.zeros((2 * n + m, 2 * n + m)), np.zeros((n, n)), 0.0, 0.0)

    def extended(self, batch: Batch, memory: float) -> Self:
        steps = np.concatenate([batch.features, batch.actions, batch.successors], axis=1)
        starts = batch.features[batch.lengths.cumsum() - batch.lengths]
        return type(self)(
            memory * self.steps + steps.T @ steps,
            memory * self.starts + starts.T @ starts,
            memory * self.n_steps + len(steps),
            memory * self.n_episodes + len(starts),
        )


class Visits:
    """The model x_next = A x + B u + noise, on whitened features, fitted to a `Record`."""

    def __init__(self, record: Record) -> None:
        n, steps = len(record.starts), record.steps / record.n_steps
        columns = orthonormalise(steps[:-n, :-n].copy())[0]
        self._whitener = whitener = columns[:n, :n]
        self._colour = steps[:n, :n] @ whitener
        explained = whitener.T @ steps[-n:, :-n] @ columns
        self._model = explained @ columns.T
        self._noise = whitener.T @ steps[-n:, -n:] @ whitener - explained @ explained.T
        self._start = whitener.T @ record.starts @ whitener / record.n_episodes
        self._doublings = round(math.log2(record.n_steps / record.n_episodes))

    def moments(self, gains: Floats) -> Floats | None:
        """Return the features' second moments under `gains` alone; None if they run away."""
        whitened = self._whitened_moments(gains)
        if not whitened.trace() < 10 * len(whitened):
            return None
        return np.asarray(self._colour @ whitened @ self._colour.T)

    def stride(self, gains: Floats, step: Floats, target: Floats, hessian: Floats) -> float:
        """Return the share of `step` to take from `gains`. All three are (m, n)."""
        most = _MOST_GROWTH * self._whitened_moments(gains).trace()
        error, move = (gains - target) @ self._colour, step @ self._colour
        slope, bend = 2 * error.T @ hessian @ move, move.T @ hessian @ move

        def change(stride: float) -> float:
            after = self._whitened_moments(gains + stride * step)
            return (
                stride * np.vdot(slope + stride * bend, after) if after.trace() < most else np.inf
            )

        stride, least = 1.0, change(1.0)
        while stride > _LEAST_STRIDE and (shorter := change(stride / 2)) <= least:
            stride, least = stride / 2, shorter
        return stride

    def _whitened_moments(self, gains: Floats) -> Floats:
        n = len(self._start)
        loop = (self._model[:, :n] + self._model[:, n:] @ gains) @ self._colour
        return _mean_moments(loop, self._start, self._noise, self._doublings)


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
