"""What a fleet's coefficients have in common, by empirical Bayes.

Once the filter has whitened a task's rows, they are an ordinary regression. Its coefficients are

    b ~ N(sum of its groups' effects, scale * spread),    scale ~ inverse gamma

where the groups are the whole fleet and the task's level in each category. The leading directions
of `spread` are the shared basis: a new task need only find its place along them.

During the fit, a task's prior mean leaves out that task's own rows. Replayed forecasts would
otherwise know their own future.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from headstart._utils.arrays import Floats, Ints

_BRAKE = 2.0  # pseudo-tasks that hold a variance where it is, so that few tasks move it slowly
_FIRST_GROUP_SHARE = 0.3  # a category's variance over the tasks', before it is fitted
_WIDE = 1e3  # the first variance of the intercept, where 1 is a typical change squared
_PRIOR_ROWS = np.array([2.0, 3.0, 5.0, 8.0, 15.0, 30.0, 60.0])  # tried for the prior of the scales
_FLOOR = 1e-6  # of a coefficient's variance, which keeps `spread` invertible


class Regressions(NamedTuple):
    """Each task's X'X, X'y, y'y and rows, and the least mean square that its errors can have.

    Where that is None, every task's scale is known to be 1.
    """

    grams: Floats
    moments: Floats
    squares: Floats
    counts: Floats
    least_scale: float | None

    @classmethod
    def of(cls, white: Floats, say: Floats, starts: Ints, least_scale: float | None) -> Self:
        """Sum up (n_columns + 1, n_rows) columns and targets, with these weights, by task."""
        parts = np.split(white * np.sqrt(say), starts[1:-1], axis=1)
        grams = np.array([part @ part.T for part in parts])
        counts = np.add.reduceat(say, starts[:-1])
        return cls(grams[:, :-1, :-1], grams[:, :-1, -1], grams[:, -1, -1], counts, least_scale)


@dataclass(frozen=True)
class Population:
    """The prior of a task's coefficients and scale.

    Attributes
    ----------
    effects : list of (n_levels + 1, n_coefficients)
        For the fleet and then for each category. The last row, of zeros, serves unknown levels.
    """

    effects: list[Floats]
    spread: Floats
    prior_rows: float
    prior_scale: float

    def prior_means(self, levels: Ints) -> Floats:
        """Return (n, n_coefficients), given each task's (n, 1 + n_categories) levels."""
        means = self.effects[0][levels[:, 0]]
        for effects, level in zip(self.effects[1:], levels.T[1:], strict=True):
            means += effects[np.where(level < len(effects), level, -1)]
        return means


def fit_population(
    data: Regressions,
    levels: Ints,
    blocks: Ints,
    start: tuple[Population, Floats] | None,
    n_iterations: int = 10,
) -> tuple[Population, Floats]:
    """Return the prior, and each task's prior mean without its own rows, by EM.

    Coefficients in one of `blocks` are alike a priori.
    """
    n_tasks, size = data.moments.shape
    prior_rows, prior_scale, scales = 1.0, 1.0, np.ones(n_tasks)
    effects = [np.zeros((level.max() + 2, size)) for level in levels.T]
    spread, means = np.diag(np.where(blocks == 0, _WIDE, 1.0)), np.zeros((n_tasks, size))
    if start is not None:
        effects, spread, means = list(start[0].effects), start[0].spread, start[1]
    shares = np.full((len(effects), size), _FIRST_GROUP_SHARE)
    fleet = None
    shrinkage = 2 + size / 2  # pseudo-tasks with uncorrelated coefficients
    for _ in range(n_iterations):
        posterior = np.asarray(np.linalg.inv(data.grams + np.linalg.inv(spread)), float)
        explained = data.grams @ posterior
        precisions = data.grams - explained @ data.grams
        pulls = data.moments - _times(explained, data.moments)
        if data.least_scale is not None:
            squares = data.squares - np.sum(data.moments * _times(posterior, data.moments), axis=1)
            squares += np.sum(means * (_times(precisions, means) - 2 * pulls), axis=1)
            squares = np.maximum(squares, data.counts * data.least_scale)
            prior_rows, prior_scale = _fit_scales(squares, data.counts)
            scales = (prior_rows * prior_scale + squares) / (prior_rows + data.counts)
        precisions, pulls = precisions / scales[:, None, None], pulls / scales[:, None]

        typical = prior_scale * spread
        if fleet is None:
            fleet = np.diag(np.where(blocks == 0, 10 * _WIDE, _WIDE / 10) * np.median(scales))
        means = np.zeros((n_tasks, size))
        for j, level in enumerate(levels.T):
            others = sum((e[levels[:, k]] for k, e in enumerate(effects) if k != j), 0 * means)
            prior = np.sqrt(np.outer(shares[j], shares[j])) * typical if j else fleet
            effects[j], second, without = _group_effects(
                precisions, pulls - _times(precisions, others), level, prior
            )
            means += without
            if j:
                # Levels may differ far more in their intercepts than in the rest, or far less.
                shares[j] = np.trace(np.linalg.solve(typical[1:, 1:], second[1:, 1:])) / (size - 1)
                shares[j, 0] = second[0, 0] / typical[0, 0]
            else:
                fleet = np.diag(_block_means(np.diag(second), blocks) + _FLOOR * prior_scale)

        own = _times(posterior, data.moments - _times(data.grams, means))
        scatter = (own.T / scales) @ own + posterior.sum(axis=0)
        diagonal = np.diag(_block_means(np.diag(scatter), blocks) / n_tasks + _FLOOR)
        after = (scatter + shrinkage * diagonal) / (n_tasks + shrinkage)
        # EM creeps towards a variance of 0. MacKay's update has the same fixed point.
        before = _block_means(np.diag(spread), blocks)
        found = _block_means(np.sum(own**2 / scales[:, None], axis=0), blocks)
        expected = n_tasks * before - _block_means(posterior.sum(axis=0).diagonal(), blocks)
        wanted = before * (found + _BRAKE * before) / (expected + _BRAKE * before) + _FLOOR
        factors = np.sqrt(np.minimum(wanted / _block_means(np.diag(after), blocks), 1.0))
        after *= np.outer(factors, factors)
        spread = (after + after.T) / 2
    return Population(effects, spread, prior_rows, prior_scale), means


def _group_effects(
    precisions: Floats, pulls: Floats, level: Ints, prior: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the levels' effects, their mean second moment, and each task's without that task."""
    size = pulls.shape[1]
    members = (np.arange(level.max() + 2)[:, None] == level).astype(float)
    total = (members @ precisions.reshape(len(level), -1)).reshape(-1, size, size)
    total, pull = total + np.linalg.inv(prior), members @ pulls
    covariances = np.linalg.inv(total)
    effects, seen = _times(covariances, pull), members.any(axis=1)
    second = (effects.T @ effects + covariances[seen].sum(axis=0)) / max(seen.sum(), 1)
    known, without = level >= 0, np.zeros_like(pulls)
    rest = (pull[level] - pulls)[known, :, None]
    without[known] = np.linalg.solve((total[level] - precisions)[known], rest)[:, :, 0]
    return effects, second, without


def _fit_scales(squares: Floats, counts: Floats) -> tuple[float, float]:
    """Return the inverse-gamma prior under which the tasks' sums of squares are likeliest."""
    rows = _PRIOR_ROWS[:, None]
    scale = np.full_like(rows, np.median(squares / counts))
    for _ in range(8):
        scale = 1 / np.mean((rows + counts) / (rows * scale + squares), axis=1, keepdims=True)
    evidence = gammaln((rows + counts) / 2) - gammaln(rows / 2) + rows / 2 * np.log(rows * scale)
    evidence -= (rows + counts) / 2 * np.log(rows * scale + squares)
    # A few tasks cannot show that all tasks are alike, so the weaker priors start ahead.
    best = int(np.argmax(evidence.sum(axis=1) - np.log(_PRIOR_ROWS)))
    return float(_PRIOR_ROWS[best]), float(scale[best, 0])


def _block_means(values: Floats, blocks: Ints) -> Floats:
    return np.asarray(np.bincount(blocks, values)[blocks] / np.bincount(blocks)[blocks])


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("nij,nj->ni", matrices, vectors))
