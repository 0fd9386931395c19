"""Amounts whose noise grows with their size, some of which may be 0."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import scipy
from scipy.special import ndtr

from headstart._utils.arrays import Floats
from headstart.predict.families.base import Belief, Fitted, Forecast
from headstart.predict.families.count import to_normal
from headstart.predict.families.likelihood import GAUSSIAN, Likelihood, Observed
from headstart.predict.families.links import (
    LARGEST_LOG,
    MOST_VARIANCE,
    LogLink,
    pearson_dispersion,
)
from headstart.predict.preprocessing.rows import Rows

_GAMMA, _LOGARITHM = 0, 1
_LEAST_SHAPE = 1e-6  # of a typical amount: the deviance is the gamma's, but stays finite at 0
_LEAST_DISPERSION = 1e-8  # for amounts that a line fits exactly
_ROWS_AT_NO_CORRECTION = 20  # a prior pseudo-count, so that a few rows cannot move the totals
_MOST_REPLAY = 4.0  # a total's variance grows with the dispersion, but so does a refit's time
_LARGEST_RATIO = 100.0  # of a target to its prediction, times the dispersion, in a correction


@dataclass(frozen=True)
class Positive(LogLink):
    """Two sets of experts: under a gamma deviance, and on the logarithms of amounts above 0.

    The first is the more efficient where the noise has light tails, and the second where it is
    lognormal. The predictive distribution is a chance of 0, and else lognormal.

    Attributes
    ----------
    zero_rate : float
        The chance of 0 is exp(-zero_rate * sqrt(mean)), as it is for Tweedie's power 1.5.
    zero_share : float
    corrections : (n_experts,) or empty
        What each expert's log mean needs added, for totals on held-out rows to come out right.
        For the logarithms this is Duan's (1983) smearing.
    """

    tag: ClassVar[str] = "positive"
    loss_name: ClassVar[str] = (
        "half the gamma deviance, extended to zeros, over the dispersion of the last refit "
        "(loss_scale_)"
    )

    zero_rate: float = math.inf
    zero_share: float = 0.0
    corrections: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def n_outputs(self) -> int:
        return 2

    @property
    def replay_factor(self) -> float:
        return min(max(self.dispersion, 1.0), _MOST_REPLAY)

    def expert_names(self, experts: list[str]) -> list[str]:
        return [*experts, *(f"log_{name}" for name in experts)]

    def likelihood(self, output: int) -> Likelihood:
        return super().likelihood(output) if output == _GAMMA else GAUSSIAN

    def observe(self, rows: Rows, output: int) -> Observed:
        observed, above = super().observe(rows, output), rows.target > 0
        if output == _GAMMA:
            return observed
        logarithm = np.log(np.where(above, rows.target, 1.0))
        return Observed(logarithm, rows.weight * above, observed.offset)

    def opinions(self, forecasts: list[Forecast]) -> Forecast:
        gamma, logs = forecasts
        lift = np.minimum(logs.noise, MOST_VARIANCE) / 2 + math.log1p(-self.zero_share)
        # Both sets take their noise from the logarithms, where each task's own is measured.
        gamma = gamma._replace(noise=logs.noise, surprise=logs.surprise)
        joined = super().opinions([gamma, logs._replace(mean=logs.mean + lift[:, None])])
        if len(self.corrections):
            return joined._replace(mean=joined.mean + self.corrections[:, None])
        return joined

    def quantiles(self, belief: Belief, rows: Rows, scores: Floats) -> Floats:
        zero, middle, spread = self._parts(belief)
        if not self.zero_share:
            return np.exp(np.minimum(middle + spread * scores, LARGEST_LOG))
        above = (ndtr(scores) - zero) / (1 - zero)
        amounts = np.exp(np.minimum(middle + spread * to_normal(above), LARGEST_LOG))
        return np.where(above > 0, amounts, 0.0)

    def normal_scores(self, belief: Belief, rows: Rows, uniform: Floats) -> Floats:
        zero, middle, spread = self._parts(belief)
        scores = (np.log(np.maximum(rows.target, 1e-300)) - middle) / spread
        if not self.zero_share:
            return np.asarray(scores)
        return to_normal(
            np.where(rows.target > 0, zero + (1 - zero) * ndtr(scores), uniform * zero)
        )

    def started(self, rows: Rows) -> Self:
        y = rows.target
        if not y.any():
            return self
        zero_share = float(np.average(y == 0, weights=rows.weight))
        least = max(zero_share * (1 - zero_share), _LEAST_SHAPE)
        return replace(self, shape=least * float(np.median(y[y > 0])))

    def tuned(self, output: int, fitted: Fitted) -> Self:
        y, weights = fitted.rows.target, fitted.rows.weight
        if output == _LOGARITHM or not y.any():
            return self
        mean = np.exp(np.clip(fitted.score, -LARGEST_LOG / 2, LARGEST_LOG))
        zero_share = float(np.average(y == 0, weights=weights))
        shape = self.started(fitted.rows).shape
        squares = (y / mean - 1) ** 2 / (1 + shape / mean)
        dispersion = pearson_dispersion(fitted, squares, mean / shape)
        # Tasks with one row each explain their zeros away, and the dispersion would go to 0.
        # So one imaginary row has at least the dispersion of zeros that come by chance.
        freedom = float((1 - fitted.leverage) @ (mean / (mean + shape)))
        imagined = max(self.dispersion, zero_share / (1 - zero_share))
        dispersion = (dispersion * freedom + imagined) / (freedom + 1)
        return replace(
            self,
            dispersion=max(dispersion, _LEAST_DISPERSION),
            shape=shape,
            zero_share=zero_share,
            zero_rate=_zero_rate(np.sqrt(mean), weights, zero_share),
        )

    def calibrated(self, values: Floats, rows: Rows) -> Self:
        mean = np.exp(values)
        # With no zeros this is the gamma deviance's correction. With many, it matches the total.
        size = np.exp(self.zero_share * (values - values.max(axis=1, keepdims=True)))
        weights = mean / (mean + self.shape) * rows.weight / rows.weight.mean()
        weights *= size * (weights.sum(axis=1) / np.sum(weights * size, axis=1))[:, None]
        ratios = np.minimum(rows.target / mean, _LARGEST_RATIO * self.dispersion + 10)
        prior = _ROWS_AT_NO_CORRECTION * max(self.dispersion, 1.0) ** 0.5
        factors = (np.sum(weights * ratios, axis=1) + prior) / (weights.sum(axis=1) + prior)
        before = self.corrections if len(self.corrections) else 0.0
        return replace(self, corrections=before + np.log(factors))

    def refitted(self, noises: list[float]) -> Self:
        return replace(self, corrections=np.zeros(0))

    def _parts(self, belief: Belief) -> tuple[Floats, Floats, Floats]:
        """Return the chance of 0, and the mean and s.d. of the logarithm of any other amount."""
        zero = np.minimum(np.exp(-self.zero_rate * np.exp(belief.value / 2)), 1 - 1e-9)
        variance = np.maximum(belief.variance + belief.noise, 1e-200)
        middle = belief.value - np.log1p(-zero) - np.minimum(variance, MOST_VARIANCE) / 2
        return zero, middle, np.sqrt(variance)


def _zero_rate(roots: Floats, weights: Floats, share: float) -> float:
    """Return the rate at which exp(-rate * roots) has the mean `share`."""
    if not share:
        return math.inf

    def excess(log_rate: float) -> float:
        return float(np.average(np.exp(-math.exp(log_rate) * roots), weights=weights)) - share

    return math.exp(scipy.optimize.brentq(excess, -LARGEST_LOG, LARGEST_LOG, xtol=1e-3))
