"""Counts, with more spread than Poisson's where the data shows it."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import scipy
from scipy.special import betainc, ndtr, ndtri

from headstart._utils.arrays import Bools, Floats
from headstart._utils.buffers import ranges
from headstart.predict.families.base import Belief, Fitted
from headstart.predict.families.links import (
    LARGEST_LOG,
    MOST_VARIANCE,
    LogLink,
    pearson_dispersion,
)
from headstart.predict.preprocessing.rows import Rows

_LEAST_DISPERSION, _MOST_DISPERSION = 1e-8, 100.0  # Poisson, as near as matters; nearly all zeros
_MANY = 50  # scores of one row
_LARGEST_EXACT = 1e12  # past this mean, whole numbers are too close to tell apart
_FOLDED_VARIANCE, _FOLDED_SHARE = 0.25, 0.05  # of the doubt: enough to smooth between the nodes
_NODES = np.linspace(-3.75, 3.75, 16)
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2)
_FARTHEST_CHANCE = 1e-12  # from 0 or 1: normal scores stay finite


@dataclass(frozen=True)
class Count(LogLink):
    """Negative binomial counts, whose variance is mean + dispersion * mean^2."""

    tag: ClassVar[str] = "count"
    loss_name: ClassVar[str] = (
        "half the negative binomial deviance, at the dispersion of the last refit (loss_scale_)"
    )
    requirement: ClassVar[str] = 'whole numbers from 0; for other amounts use "positive"'
    is_discrete: ClassVar[bool] = True

    def impossible(self, rows: Rows) -> Bools:
        return np.asarray((rows.target < 0) | (rows.target != np.round(rows.target)))

    def noise_of(self, belief: Belief, rows: Rows) -> Floats:
        return np.asarray(np.logaddexp(math.log1p(self.dispersion), -belief.value))

    def quantiles(self, belief: Belief, rows: Rows, scores: Floats) -> Floats:
        """Where a row has more scores than counts that they span, tabulate those counts' scores."""
        if belief.value.ndim > 1 or scores.shape[1:] != belief.value.shape or len(scores) < _MANY:
            return self._searched(belief, scores)
        low, high = self._searched(belief, np.array([scores.min(axis=0), scores.max(axis=0)]))
        if (high - low).sum() > scores.size:
            return self._searched(belief, scores)
        sizes, variance = (high - low).astype(np.int64), np.minimum(belief.variance, MOST_VARIANCE)
        counts = ranges(low.astype(np.int64), sizes).astype(float)
        edges = ndtri(self._cumulative(counts, belief.value.repeat(sizes), variance.repeat(sizes)))
        each = zip(np.split(edges, sizes.cumsum()[:-1]), scores.T, strict=True)
        return np.asarray(low + np.array([own.searchsorted(z) for own, z in each]).T)

    def _searched(self, belief: Belief, scores: Floats) -> Floats:
        """Search by bisection, under Cantelli's bound. SciPy's own search can run for hours."""
        levels = np.clip(ndtr(scores), _FARTHEST_CHANCE, 1 - _FARTHEST_CHANCE)
        levels, value, variance = np.broadcast_arrays(levels, belief.value, belief.variance)
        shape, levels, value = levels.shape, levels.ravel(), value.ravel()
        mean, variance = np.exp(value), np.minimum(variance.ravel(), MOST_VARIANCE)
        excess = (1 + self.dispersion) * np.exp(variance) - 1
        high = np.ceil(mean + np.sqrt(mean * (1 + mean * excess) * levels / (1 - levels)))
        low, own = np.full(len(high), -1.0), np.arange(len(high))
        while len(own := own[high[own] - low[own] > 1 + high[own] / _LARGEST_EXACT]):
            middle = np.floor((low[own] + high[own]) / 2)
            is_enough = self._cumulative(middle, value[own], variance[own]) >= levels[own]
            high[own[is_enough]], low[own[~is_enough]] = middle[is_enough], middle[~is_enough]
        return np.asarray(high.reshape(shape))

    def normal_scores(self, belief: Belief, rows: Rows, uniform: Floats) -> Floats:
        y, variance = np.floor(rows.target), np.minimum(belief.variance, MOST_VARIANCE)
        below, up_to = (
            self._cumulative(x, belief.value, variance) for x in (np.maximum(y - 1, 0), y)
        )
        below *= y > 0
        return to_normal(below + uniform * (up_to - below))

    def tuned(self, output: int, fitted: Fitted) -> Self:
        """Find the least dispersion that Pearson's statistic allows, within one standard error.

        So counts stay Poisson until the data show otherwise.
        """
        mean = np.exp(np.clip(fitted.score, -LARGEST_LOG / 2, LARGEST_LOG))
        squares = (fitted.rows.target / mean - 1) ** 2
        freedom = (mean / (1 + mean)) @ (1 - fitted.leverage)
        allowed = 1 + math.sqrt(2 / max(freedom, 1.0))

        def excess(log_dispersion: float) -> float:
            variance = 1 / mean + math.exp(log_dispersion)
            return pearson_dispersion(fitted, squares / variance, mean) - allowed

        low, high = math.log(_LEAST_DISPERSION), math.log(_MOST_DISPERSION)
        if excess(low) <= 0:
            high = low
        found = (
            scipy.optimize.brentq(excess, low, high, xtol=0.02)
            if low < high and excess(high) < 0
            else high
        )
        return replace(self, dispersion=math.exp(found), shape=math.exp(-found))

    def _cumulative(self, counts: Floats, value: Floats, variance: Floats) -> Floats:
        """Return the chance of at most `counts`, where the log mean has this `variance`.

        A little lognormal doubt is as good as more dispersion. More of it would move the negative
        binomial's mass to 0, so the rest is integrated by the trapezoid rule.
        """
        folded = np.maximum(np.minimum(variance, _FOLDED_VARIANCE), _FOLDED_SHARE * variance)
        size = 1 / (self.dispersion + np.expm1(folded) * (1 + self.dispersion))
        chances = _negative_binomial(counts, size, value)
        if (vague := variance > folded).any():
            rest = (variance - folded)[vague]
            nodes = value[vague] - rest / 2 + np.sqrt(rest) * _NODES[:, None]
            each = _negative_binomial(counts[vague], size[vague], nodes)
            chances[vague] = _NODE_WEIGHTS @ each / _NODE_WEIGHTS.sum()
        return chances


def _negative_binomial(counts: Floats, size: Floats, log_mean: Floats) -> Floats:
    return np.asarray(betainc(size, counts + 1, size / (size + np.exp(log_mean))))


def to_normal(chance: Floats) -> Floats:
    """Return the normal score of each chance."""
    return np.asarray(ndtri(np.clip(np.nan_to_num(chance), _FARTHEST_CHANCE, 1 - _FARTHEST_CHANCE)))
