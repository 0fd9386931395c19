"""What counts and amounts share: a log link, and a variance of dispersion * mean * (mean + shape).

That variance is the negative binomial's where dispersion * shape = 1, and the gamma's as the shape
goes to 0. Its deviance is convex in the logarithm of the mean, so experts are averaged there.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart._utils.compiled import compiled
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.base import Belief, Family, Fitted, Forecast
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.preprocessing.rows import Rows

LARGEST_LOG = 240.0  # a little past 1e100, the largest target
MOST_VARIANCE = 8.0  # of a log mean: past this, the mean would rest on the far tail alone
_LARGEST_RATIO = 1e3  # of a target to its mean: past this, one row would outweigh all the rest


@compiled
def _deviance(score: float, target: float, shape: float) -> tuple[float, float, float]:
    """The derivatives of half the deviance, in the log mean.

    The curvature is midway between the observed and the expected one. Either alone can be near 0
    where the slope is not, and Newton's step would then have no bound.
    """
    mean = math.exp(min(max(score, -LARGEST_LOG), LARGEST_LOG))
    ratio, share = (target + shape) / (mean + shape), mean / (mean + shape)
    loss = -math.log(ratio)
    if target > 0:
        excess = shape / (target + shape) * (target / mean - 1)
        loss += target / shape * math.log1p(max(excess, -1 + 1e-16))
    ratio = min(ratio, _LARGEST_RATIO)
    return loss, ratio - 1, share * (1 + ratio) / 2


@dataclass(frozen=True)
class LogLink(Family):
    """The experts' values are the logarithms of their means, exposure included."""

    requirement: ClassVar[str] = "numbers from 0"

    dispersion: float = 1.0
    shape: float = 1.0

    @property
    def loss_scale(self) -> float:
        return self.dispersion

    def impossible(self, rows: Rows) -> Bools:
        return rows.target < 0

    def likelihood(self, output: int) -> Likelihood:
        return Likelihood(_deviance, shape=self.shape)

    def observe(self, rows: Rows, output: int) -> Observed:
        offset = np.log(np.maximum(rows.exposure, 1e-300))
        return Observed(rows.target, rows.weight / self.dispersion, offset)

    def opinions(self, forecasts: list[Forecast]) -> Forecast:
        forecast = Forecast.of_all(forecasts)
        log_mean = forecast.mean + np.minimum(forecast.variance, MOST_VARIANCE) / 2
        return forecast._replace(mean=np.clip(log_mean, -LARGEST_LOG, LARGEST_LOG))

    def scorer(self, values: Floats, rows: Rows) -> Scorer:
        y, shape = rows.target, self.shape

        def loss(log_mean: Floats) -> Floats:
            mean = np.exp(log_mean)
            excess = np.maximum(shape / (y + shape) * (y / mean - 1), -1 + 1e-16)
            half_deviance = y / shape * np.log1p(excess) - np.log((y + shape) / (mean + shape))
            return np.asarray(half_deviance / self.dispersion)

        return Scorer(values, loss)

    def mean(self, value: Floats, rows: Rows) -> Floats:
        return np.exp(value)

    def value_of(self, mean: Floats, rows: Rows) -> Floats:
        return np.log(np.where(mean < 0, np.nan, np.maximum(mean, math.exp(-LARGEST_LOG))))

    def deviation(self, mean: Floats) -> Floats:
        """Return the noise s.d. around a mean."""
        return np.asarray(np.sqrt(self.dispersion * mean) * np.sqrt(mean + self.shape))

    def perturbed(self, belief: Belief, normal: Floats) -> Floats:
        variance = np.minimum(belief.variance, MOST_VARIANCE)
        return np.asarray(belief.value - variance / 2 + np.sqrt(variance) * normal)


def pearson_dispersion(fitted: Fitted, squares: Floats, events: Floats) -> float:
    """Return the mean of squared Pearson residuals, in which no few tasks can take over.

    A row that expects few `events` is almost surely 0 whatever the dispersion, and has little say.
    """
    weights, tasks = fitted.rows.weight, np.unique(fitted.rows.task, return_inverse=True)[1]
    say = np.maximum(events / (1 + events), 1e-200)
    sizes = np.bincount(tasks, say * weights)
    means = np.bincount(tasks, say * weights * squares) / sizes
    means = np.minimum(means, 4 * np.quantile(means, 0.98, method="lower"))
    freedom = say @ (weights - np.minimum(weights, 1) * fitted.leverage)
    return float(means @ sizes / max(freedom, 1e-9 * sizes.sum()))
