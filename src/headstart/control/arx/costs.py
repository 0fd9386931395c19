"""A formula fitted to the logged costs, and the unstated saturation that those costs reveal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar, nnls

from headstart._utils.arrays import Floats
from headstart.control.arx.log import EpisodeLog
from headstart.control.arx.model import applied_actions
from headstart.control.least_squares import gram_root, quadratic_form, regress

_GOOD_ENOUGH = 1e-4  # of the costs' variance left unexplained, below which no richer form is tried
_MOST_PRODUCTS = 400  # keeps the full quadratic's fit quick
_STEPS_PER_PRODUCT = 4  # with fewer, it would win by fitting noise

_MOST_STEPS = 2400  # several episodes, among which some should saturate
_MOST_SIGNALS = 12  # each try fits a cost formula, which must stay quick
_EXACT = 1e-6  # of the costs' variance: a formula this good leaves nothing to find
_CLEAR = 0.1  # a limit must leave at most this share of what was unexplained without it
_LEVELS = np.geomspace(0.1, 1, 9)  # of the largest value commanded


def cost_terms(log: EpisodeLog, features: Floats, actions: Floats) -> Floats:
    """Return [x, u, change of u, x_next] at each step."""
    moves = np.diff(actions, axis=0, prepend=0)
    moves[log.ages == 0] -= log.rest[log.ages == 0]  # the row before an episode holds zero
    terms = np.hstack([features[:-1], actions[:-1], moves[:-1], features[1:]])
    return terms.take(log.steps, axis=0)


@dataclass(frozen=True)
class CostFormula:
    """z'Q z + linear'z + absolute'|z| + constant, for z from `cost_terms`. It is convex.

    Attributes
    ----------
    unexplained : float
        The share of the logged costs' variance that it misses.
    """

    quadratic: Floats
    linear: Floats
    absolute: Floats
    constant: float
    unexplained: float

    @classmethod
    def fit(cls, terms: Floats, costs: Floats, n_features: int) -> Self:
        """Try a sum of squares and absolute values, then a full quadratic if that does far better.

        Under a few sets of gains many quadratics agree on the log, so the sparse form goes first.
        """
        sparse, size = cls.sparse(terms, costs), terms.shape[1]
        if sparse.unexplained < _GOOD_ENOUGH or not costs.std():
            return sparse
        m = size // 2 - n_features
        forms = [cls._full(terms, costs, used) for used in (n_features + m, n_features + 2 * m)]
        for form in forms:
            if form is not None and form.unexplained < sparse.unexplained / 2:
                sparse = form
        return sparse

    @classmethod
    def sparse(cls, terms: Floats, costs: Floats) -> Self:
        """Fit a sum of squares and absolute values, with weights of at least 0."""
        size = terms.shape[1]
        design = np.hstack([terms**2, np.abs(terms), costs[:, None]])
        middle = design.mean(axis=0)
        root = gram_root(design - middle).T
        scales = np.linalg.norm(root, axis=0)
        fit, left = nnls(root[:, :-1] / scales[:-1], root[:, -1] / scales[-1], maxiter=100 * size)
        fit *= scales[-1] / scales[:-1]
        constant = float(middle[-1] - middle[:-1] @ fit)
        return cls(np.diag(fit[:size]), np.zeros(size), fit[size:], constant, left**2)

    @classmethod
    def _full(cls, terms: Floats, costs: Floats, used: int) -> Self | None:
        """Fit any convex quadratic in the first `used` terms."""
        rows, columns = np.triu_indices(used)
        if len(rows) > min(_MOST_PRODUCTS, len(costs) / _STEPS_PER_PRODUCT):
            return None
        z, size = terms[:, :used], terms.shape[1]
        lines = np.column_stack([z, np.ones(len(z))])
        form = quadratic_form(regress(np.hstack([z[:, rows] * z[:, columns], lines]), costs), used)
        scales = np.sqrt(np.mean(z**2, axis=0))
        scales = np.outer(*[np.where(scales > 0, scales, 1.0)] * 2)
        values, axes = np.linalg.eigh(form * scales)
        form = (axes * values.clip(0)) @ axes.T / scales
        rest = costs - np.sum(z @ form * z, axis=1)
        line = regress(lines, rest)
        left = float(np.var(rest - lines @ line) / costs.var())
        quadratic, linear = np.pad(form, (0, size - used)), np.pad(line[:-1], (0, size - used))
        return cls(quadratic, linear, np.zeros(size), float(line[-1]), left)

    def mean(self, terms: Floats) -> float:
        """Return the mean cost of a step."""
        total = np.vdot(terms.T @ terms, self.quadratic) + np.sum(terms @ self.linear)
        return float((total + np.sum(np.abs(terms) @ self.absolute)) / len(terms) + self.constant)

    def curvature(self, terms: Floats) -> Floats:
        """Return a quadratic form that bends about as the cost does over `terms`."""
        sizes = np.abs(terms).mean(axis=0)
        return self.quadratic + np.diag(self.absolute / np.where(sizes > 0, 4 * sizes, np.inf))


def with_hidden_limits(log: EpisodeLog, stated: Floats, earlier: Floats | None) -> Floats:
    """Add to `stated` the limits under which the logged costs follow a formula.

    They are on an action or, in velocity form, on its running sum.
    A cost on the action, or on its change, is paid on what was applied, so it shows where a
    command was cut short. The limits found `earlier` stand for as long as they explain the costs.
    """
    log, (n, m) = log.latest(_MOST_STEPS, 1), (log.features.shape[1], stated.shape[1])
    if n + m > _MOST_SIGNALS:
        return stated

    def misfit(limits: Floats) -> float:
        terms = cost_terms(log, log.features, applied_actions(log, limits))
        return CostFormula.sparse(terms, log.costs[log.steps]).unexplained

    best, least = stated, misfit(stated)
    if earlier is not None and (then := misfit(earlier)) <= max(least, _EXACT):
        best, least = earlier, then
    sums = np.concatenate([part.cumsum(axis=0) for part in log.split(log.commands)])
    for action in np.flatnonzero(np.isinf(stated[:2]).all(axis=0)):
        for low, reached in (2, sums), (0, log.commands):
            # Both ends together, then each alone, since a valve seldom rests in mid-range.
            for ends in [low, low + 1], [low], [low + 1]:
                if least < _EXACT or (len(ends) == 1 and np.isinf(best[low, action])):
                    continue
                largest = np.abs(reached[:, action]).max()
                best, least = _improved(best, least, misfit, ends, int(action), largest)
    return best if least < max(_CLEAR * misfit(stated), _EXACT) else stated


def _improved(
    limits: Floats,
    least: float,
    misfit: Callable[[Floats], float],
    ends: list[int],
    action: int,
    largest: float,
) -> tuple[Floats, float]:
    """Move the rows `ends` of one action's limits to where `misfit` is least, and return it too."""

    def moved(level: float) -> Floats:
        tried = limits.copy()
        tried[ends, action] = [level * largest * (1 if end % 2 else -1) for end in ends]
        return tried

    misfits = [misfit(moved(level)) for level in _LEVELS]
    at = int(np.argmin(misfits))
    if not misfits[at] < misfits[-1] * (1 - _EXACT):
        return limits, least
    around = _LEVELS[max(at - 1, 0)], _LEVELS[min(at + 1, len(_LEVELS) - 1)]
    found = minimize_scalar(lambda x: misfit(moved(x)), bounds=around, options={"xatol": 1e-4})
    return (moved(found.x), found.fun) if found.fun < least else (limits, least)
