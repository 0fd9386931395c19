"""Many tasks' data, each reduced to a quadratic and held as the rows of its square root."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled

_LARGE_TASK = 2e5  # multiplications, past which LAPACK repays the cost of a call


@dataclass(frozen=True)
class Quadratics:
    """Task t's rows [X y] give its quadratic: G = X'X and v = X'y.

    They are its data, or any fewer rows with the same cross products. So a task with few rows
    costs little, and no G is ever inverted.

    Attributes
    ----------
    rows : (n, d + 1)
    starts : (n_tasks + 1,)
        Task t owns rows[starts[t]:starts[t + 1]].
    n_observations : int
        How many observations the rows stand for.
    descriptors : (n_tasks, p) or None
        What a task's mean is linear in, beside a constant.
    """

    rows: Floats
    starts: Ints
    n_observations: int
    descriptors: Floats | None = None

    @classmethod
    def from_moments(
        cls, grams: Floats, vectors: Floats, descriptors: Floats | None = None
    ) -> Self:
        """Build from (n_tasks, d, d) and (n_tasks, d) stacks. A G may be singular."""
        n_tasks, d = vectors.shape
        values, axes = np.linalg.eigh(grams)
        seen = values > 1e-12 * np.abs(values[:, -1:])
        lengths = np.sqrt(np.where(seen, values, 1.0))
        x = axes.transpose(0, 2, 1) * (lengths * seen)[:, :, None]
        y = np.einsum("tij,ti->tj", axes, vectors) * seen / lengths
        rows = np.concatenate([x, y[:, :, None]], axis=2).reshape(n_tasks * d, d + 1)
        return cls(rows, d * np.arange(n_tasks + 1), n_tasks * d, descriptors)

    @property
    def n_tasks(self) -> int:
        return len(self.starts) - 1

    def whitened(self, root: Floats, noise: float) -> tuple[Floats, float]:
        """Integrate out task effects of covariance root @ root.T; `root` is (d, k).

        With V = X root root'X' + noise * I for each task, return the rows V^(-1/2) [X y] and the
        sum of log det V over the observations.
        """
        features, columns = root.nonzero()
        if len(features) == root.shape[1] > 32:  # independent effects need no matrix product
            effects = self.rows.take(features, axis=1)
            effects *= root[features, columns]
        else:
            effects = self.rows[:, :-1] @ root
        is_large = self.rows.size * len(self.rows) > _LARGE_TASK * self.n_tasks**2
        whiten = _whiten_large if is_large else _whiten
        rows, log_det = whiten(self.rows, effects, self.starts, noise)
        return rows, log_det + (self.n_observations - len(rows)) * math.log(noise)


def _whiten_large(
    rows: Floats, effects: Floats, starts: Ints, noise: float
) -> tuple[Floats, float]:
    """Do the same through LAPACK, unless rounding makes a task's matrix indefinite."""
    out, log_det = rows.copy(), 0.0
    for own, part in zip(*(np.split(x, starts[1:-1]) for x in (effects, out)), strict=True):
        covariance = own @ own.T
        covariance.flat[:: len(own) + 1] += noise
        factor, has_failed = scipy.linalg.lapack.dpotrf(covariance.T, overwrite_a=True)
        if has_failed:
            return _whiten(rows, effects, starts, noise)
        scipy.linalg.blas.dtrsm(1.0, factor, part.T, side=1, overwrite_b=True)
        log_det += 2 * float(np.log(factor.diagonal()).sum())
    return out, log_det


@compiled
def _whiten(rows: Floats, effects: Floats, starts: Ints, noise: float) -> tuple[Floats, float]:
    """Factor each task's effects @ effects.T + noise * I by Cholesky, and solve for its rows."""
    longest = 0
    for t in range(len(starts) - 1):
        longest = max(longest, starts[t + 1] - starts[t])
    factor, inverse_pivots = np.empty((longest, longest)), np.empty(longest)
    out = rows.copy()
    log_det = 0.0
    for t in range(len(starts) - 1):
        first = starts[t]
        for i in range(starts[t + 1] - first):
            for j in range(i + 1):
                entry = 0.0
                for k in range(effects.shape[1]):
                    entry += effects[first + i, k] * effects[first + j, k]
                for k in range(j):
                    entry -= factor[i, k] * factor[j, k]
                if j < i:
                    entry *= inverse_pivots[j]
                    factor[i, j] = entry
                    for k in range(rows.shape[1]):
                        out[first + i, k] -= entry * out[first + j, k]
                else:
                    pivot = max(entry, 0.0) + noise  # only rounding makes `entry` negative
                    log_det += math.log(pivot)
                    inverse_pivots[i] = 1 / math.sqrt(pivot)
            for k in range(rows.shape[1]):
                out[first + i, k] *= inverse_pivots[i]
    return out, log_det


@compiled
def task_products(rows: Floats, values: Floats, starts: Ints) -> Floats:
    """Return X' values for each task, (n_tasks, d), where `rows` is [X y]."""
    out = np.zeros((len(starts) - 1, rows.shape[1] - 1))
    for t in range(len(out)):
        for i in range(starts[t], starts[t + 1]):
            for k in range(out.shape[1]):
                out[t, k] += values[i] * rows[i, k]
    return out


@compiled
def task_grams(rows: Floats, starts: Ints) -> Floats:
    """Return X'X for each task, (n_tasks, d, d), where `rows` is [X y]."""
    d = rows.shape[1] - 1
    out = np.zeros((len(starts) - 1, d, d))
    for t in range(len(out)):
        for i in range(starts[t], starts[t + 1]):
            for j in range(d):
                entry = rows[i, j]
                if entry != 0:
                    for k in range(d):
                        out[t, j, k] += entry * rows[i, k]
    return out
