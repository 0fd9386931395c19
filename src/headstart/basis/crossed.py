"""Henderson's equations for random intercepts of several factors, nested or crossed.

A row is target = features @ b + sum over factors of loading * effect + noise / sqrt(weight). A
factor's *ridge* is the noise variance over the variance of its effects. Means come from conjugate
gradients. Variances come from eliminating one factor at a time and keeping only the diagonal,
which is exact where factors are nested, and close where they cross sparsely.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from headstart._utils.arrays import Floats, Ints

_TOLERANCE = 1e-5  # of the equations' residual: far under the effects' standard errors
_MOST_STEPS = 200  # of conjugate gradients, which usually take a tenth of this
_MOST_ROUNDS, _SETTLED = 12, 0.02  # of MacKay's step, and a change in a variance's logarithm
_ANCHOR, _ANCHOR_LEVELS = 0.1, 0.1  # a variance of this much of a row's, seen in this many levels
LEAST_RIDGE, MOST_RIDGE = 1e-8, 1e8


class Solution(NamedTuple):
    """Each factor's effects and ridge, the noise variance, and the rows' errors."""

    effects: list[Floats]
    ridges: Floats
    noise: float
    errors: Floats


class Crossing:
    """Rows' levels in several factors. A negative code is no level.

    Attributes
    ----------
    levels, ids : list of arrays
        Each factor's distinct codes, ascending, and each row's position among them.
    """

    def __init__(self, codes: Ints, weights: Floats, loadings: Floats | float = 1.0) -> None:
        distinct = [np.unique(own, return_inverse=True) for own in codes]
        self.levels, self.ids = [each[0] for each in distinct], [each[1] for each in distinct]
        self.weights, self.loadings = weights, loadings * (codes >= 0)
        self.sizes = np.array([len(own) for own in self.levels])
        columns = np.array(self.ids).T + self.sizes.cumsum() - self.sizes
        starts = np.arange(0, codes.size + 1, len(codes))
        self._z = csr_array((self.loadings.T.ravel(), columns.ravel(), starts))
        self._zw = (self._z * weights[:, None]).T.tocsr()
        self._cells, self._past_chance = cache(self._find_cells), cache(self._find_past_chance)

    def sums(self, factor: int, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.ids[factor], values, self.sizes[factor]), float)

    def cell_sums(self, first: int, second: int, values: Floats) -> Floats:
        """Return, for each row, the sum over the rows that share its levels of two factors."""
        cells = self._cells(min(first, second), max(first, second))
        return np.asarray(np.bincount(cells, values)[cells])

    def solve(self, targets: Floats, priors: list[Floats]) -> list[Floats]:
        """Return the effects, which have mean 0 and these prior precisions, with no features."""
        system = _System(self, targets, np.zeros((len(targets), 0)), np.zeros(0))
        return self._split(system.solve(np.concatenate(priors)))

    def reduced_weights(
        self, priors: list[Floats], order: list[int], *, as_contrasts: bool = True
    ) -> dict[int, Floats]:
        """Return what each row tells a factor, when those before it in `order` are unknown.

        Any factor can take up a move of all rows alike. Beside an intercept that costs a level
        nothing, since only its contrast with the other levels counts.
        """
        reduced: dict[int, Floats] = {}
        for f in order:
            weights = self.weights
            for g, earlier in reduced.items():
                totals = (self.sums(g, earlier) + priors[g])[self.ids[g]]
                taken = self.cell_sums(f, g, weights * self.loadings[g] ** 2) / totals
                if as_contrasts:
                    taken *= self._past_chance(f, g)
                weights = weights * np.maximum(1 - taken, 0)
            reduced[f] = weights * self.loadings[f] ** 2
        return reduced

    def fit(
        self,
        targets: Floats,
        features: Floats,
        penalty: Floats,
        ridges: Floats,
        has_noise: bool,
    ) -> Solution:
        """Fit the effects and their variances, from these `ridges`, by MacKay's (1992) step."""
        system, counts = _System(self, targets, features, penalty), self.weights > 0
        n_rows = np.count_nonzero(counts)
        usual = self.weights.sum() / max(n_rows, 1)
        # A level with one row cannot be told from that row's noise.
        recurs = [self.sums(f, counts * own) > 1 for f, own in enumerate(self.loadings)]
        for done in range(1, _MOST_ROUNDS + 1):
            found = system.solve(ridges.repeat(self.sizes))
            effects, n_levels = self._split(found), self.sizes.sum()
            errors = targets - self._z @ found[:n_levels] - features @ found[n_levels:]
            known = [1 - ridge * v for ridge, v in zip(ridges, self.variances(ridges), strict=True)]
            freedom = max(n_rows - sum(map(np.sum, known)) - system.n_fixed, 1.0)
            noise = float(self.weights @ errors**2) / freedom if has_noise else 1.0
            each = zip(effects, known, recurs, strict=True)
            better = np.array([next_ridge(e[own], k[own], noise, usual) for e, k, own in each])
            if done == _MOST_ROUNDS or np.abs(np.log(better / ridges)).max() < _SETTLED:
                break
            ridges = better
        return Solution(effects, ridges, noise, errors)

    def variances(self, ridges: Floats) -> list[Floats]:
        """Return the effects' posterior variances, over the noise."""
        order = np.argsort(-self.sizes, kind="stable").tolist()
        reduced, variances = self.reduced_weights(list(ridges), order), dict[int, Floats]()
        unsure: dict[int, Floats] = {}  # what each coarser factor leaves unknown of a row's sum
        for f in reversed(order):
            own = 1 / (self.sums(f, reduced[f]) + ridges[f])
            variances[f] = own.copy()
            for g, variance in unsure.items():
                taken_up = self.cell_sums(f, g, reduced[f]) * own[self.ids[f]]
                variances[f] += own * self.sums(f, reduced[f] * taken_up * variance)
                unsure[g] = variance * (1 - taken_up) ** 2
            unsure[f] = own[self.ids[f]]
        return [np.minimum(variances[f], 1 / ridges[f]) for f in range(len(order))]

    def _split(self, unknowns: Floats) -> list[Floats]:
        return np.split(unknowns, self.sizes.cumsum())[:-1]

    def _find_past_chance(self, factor: int, other: int) -> Floats:
        """Return how much of each row's level's overlap with another factor is beyond chance.

        It is 1 where the other is nested in the level, and near 0 where the two are independent.
        """
        own = self.sums(factor, self.weights) + 1e-300
        totals = self.sums(other, self.weights)[self.ids[other]] + 1e-300
        overlaps = self.weights * self.cell_sums(factor, other, self.weights) / totals
        overlap, share = self.sums(factor, overlaps) / own, own / own.sum()
        beyond = (overlap - share) / np.maximum((1 - share) * overlap, 1e-9)
        return np.asarray(np.clip(beyond, 0, 1)[self.ids[factor]])

    def _find_cells(self, first: int, second: int) -> Ints:
        pairs = self.ids[first] * self.sizes[second] + self.ids[second]
        return np.unique(pairs, return_inverse=True)[1]


def next_ridge(effects: Floats, known: Floats, noise: float, usual_weight: float) -> float:
    """Return a factor's ridge, given its effects and the share of each that the rows determine."""
    anchor = _ANCHOR / max(usual_weight, 1.0)
    freedom = known.sum() * (1 - 1 / max(len(known), 1))  # their mean is the intercept's
    variance = (effects @ effects / max(noise, 1e-300) + _ANCHOR_LEVELS * anchor) / (
        freedom + _ANCHOR_LEVELS
    )
    return float(np.clip(1 / variance, LEAST_RIDGE, MOST_RIDGE))


class _System:
    """The normal equations, whose unknowns are the effects and then the features' coefficients."""

    def __init__(self, rows: Crossing, targets: Floats, features: Floats, penalty: Floats) -> None:
        self._levels, self._mixed = rows._zw @ rows._z, rows._zw @ features
        weighted = features.T * rows.weights
        gram = weighted @ features
        self._fixed = gram + np.diag(penalty + 1e-10 * gram.diagonal())
        self._inverse = np.linalg.inv(self._fixed)
        self.n_fixed = float(np.sum(self._inverse * gram))
        self._right = np.append(rows._zw @ targets, weighted @ targets)
        self._last = np.zeros(len(self._right))

    def solve(self, priors: Floats) -> Floats:
        n, shape = len(priors), (len(self._right),) * 2
        diagonal = self._levels.diagonal() + priors

        def times(x: Floats) -> Floats:
            top = self._levels @ x[:n] + priors * x[:n] + self._mixed @ x[n:]
            return np.concatenate([top, x[:n] @ self._mixed + self._fixed @ x[n:]])

        def guess(x: Floats) -> Floats:
            return np.concatenate([x[:n] / diagonal, self._inverse @ x[n:]])

        matrix, nearly_inverse = (LinearOperator(shape, f, dtype=float) for f in (times, guess))
        self._last = cg(
            matrix, self._right, self._last, rtol=_TOLERANCE, maxiter=_MOST_STEPS, M=nearly_inverse
        )[0]
        return self._last
