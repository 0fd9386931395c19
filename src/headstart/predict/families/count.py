"""Counts, with more spread than Poisson's where the data shows it."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, ndtr, ndtri

from headstart._utils.arrays import Bools, Floats
from headstart.predict.families.base import Belief, Fitted
from headstart.predict.families.links import (
    LARGEST_LOG,
    MOST_VARIANCE,
    LogLink,
    pearson_dispersion,
)
from headstart.predict.preprocessing.rows import Rows

_LEAST_DISPERSION, _MOST_DISPERSION = 1e-8, 100.0  # Poisson, as near as matters; nearly all zeros
_LARGEST_EXACT = 1e12  # past this mean, whole numbers are too close to tell apart
_FARTHEST_CHANCE = 1e-12  # from 0 or 1: normal scores stay finite


@dataclass(frozen=True)
class Count(LogLink):
    """Negative binomial counts, whose variance is mean + dispersion * mean^2."""

    tag: ClassVar[str] = "count"
    loss_name: ClassVar[str] = (
        "half the negative binomial deviance, at the dispersion of the last refit (loss_scale_)"
    )
    requirement: ClassVar[str] = 'whole numbers from 0; for other amounts use "positive"'

    def impossible(self, rows: Rows) -> Bools:
        return np.asarray((rows.target < 0) | (rows.target != np.round(rows.target)))

    def quantiles(self, belief: Belief, rows: Rows, scores: Floats) -> Floats:
        mean, size = self._moments(belief)
        unit = np.maximum(mean / _LARGEST_EXACT, 1)
        levels = np.clip(ndtr(scores), _FARTHEST_CHANCE, 1 - _FARTHEST_CHANCE)
        chance = np.minimum(size / (size + mean / unit), 1 - 1e-16)
        return np.asarray(unit * _least_count(*np.broadcast_arrays(levels, size, chance)))

    def normal_scores(self, belief: Belief, rows: Rows, uniform: Floats) -> Floats:
        mean, size = self._moments(belief)
        y, chance = np.floor(rows.target), size / (size + mean)
        below = np.where(y > 0, betainc(size, np.maximum(y, 1), chance), 0.0)
        return to_normal(below + uniform * (betainc(size, y + 1, chance) - below))

    def draws(self, belief: Belief, rows: Rows, scores: Floats, rng: np.random.Generator) -> Floats:
        rate = np.exp(belief.value) * rng.gamma(self.shape, self.dispersion, belief.value.shape)
        counts = rng.poisson(np.minimum(rate, _LARGEST_EXACT))
        return np.where(rate < _LARGEST_EXACT, counts, rate.round())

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
        found = brentq(excess, low, high, xtol=0.02) if low < high and excess(high) < 0 else high
        return replace(self, dispersion=math.exp(found), shape=math.exp(-found))

    def _moments(self, belief: Belief) -> tuple[Floats, Floats]:
        """Return the mean and size of the negative binomial that also holds the belief's doubt."""
        doubt = np.expm1(np.minimum(belief.variance, MOST_VARIANCE))
        return np.exp(belief.value), 1 / (self.dispersion + doubt * (1 + self.dispersion))


def to_normal(chance: Floats) -> Floats:
    """Return the normal score of each chance."""
    return np.asarray(ndtri(np.clip(np.nan_to_num(chance), _FARTHEST_CHANCE, 1 - _FARTHEST_CHANCE)))


def _least_count(levels: Floats, size: Floats, chance: Floats) -> Floats:
    """Return negative binomial quantiles by bisection. SciPy's search can run for hours."""
    shape = levels.shape
    levels, size, chance = levels.ravel(), size.ravel(), chance.ravel()
    mean = size * (1 - chance) / chance
    high = np.ceil(mean + np.sqrt(mean / chance * levels / (1 - levels)))  # Cantelli's bound
    low, rows = np.full(len(high), -1.0), np.arange(len(high))
    while len(rows := rows[high[rows] - low[rows] > 1 + high[rows] / _LARGEST_EXACT]):
        middle = np.floor((low[rows] + high[rows]) / 2)
        is_enough = betainc(size[rows], middle + 1, chance[rows]) >= levels[rows]
        high[rows[is_enough]], low[rows[~is_enough]] = middle[is_enough], middle[~is_enough]
    return high.reshape(shape)
