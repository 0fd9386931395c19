"""Any number, with noise that adds: normal noise, or noise with a few wild values."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.base import Belief, Family
from headstart.predict.families.likelihood import GAUSSIAN, Likelihood, Observed
from headstart.predict.preprocessing.rows import Rows

HUBER_THRESHOLD = 2.0  # in noise s.d.: 95% of normal errors are scored by their square
_WILD = 2.5  # in s.d. of the forecast: 99% of normal errors keep their whole weight


@dataclass(frozen=True)
class Gaussian(Family):
    """A line plus normal noise. With an exposure, the line is the target's rate.

    Attributes
    ----------
    noise_scale : float
        The noise s.d. at the last refit.
    """

    tag: ClassVar[str] = "gaussian"
    loss_name: ClassVar[str] = (
        f"Huber loss of error / loss_scale_, with threshold {HUBER_THRESHOLD:g}; "
        "the scale is the noise s.d. at the last refit"
    )
    is_symmetric: ClassVar[bool] = True

    noise_scale: float = 0.0

    @property
    def loss_scale(self) -> float:
        return self.noise_scale

    @property
    def needs_rows(self) -> bool:
        return False

    def likelihood(self, output: int) -> Likelihood:
        return GAUSSIAN

    def observe(self, rows: Rows, output: int) -> Observed:
        return Observed(_rate(rows), rows.weight, np.zeros(rows.size))

    def scorer(self, values: Floats, rows: Rows) -> Scorer:
        return huber_scorer(values, _rate(rows), self.noise_scale)

    def value_of(self, mean: Floats, rows: Rows) -> Floats:
        return np.asarray(mean / np.maximum(rows.exposure, 1e-300))

    def mean(self, value: Floats, rows: Rows) -> Floats:
        return value * rows.exposure

    def quantiles(self, belief: Belief, rows: Rows, scores: Floats) -> Floats:
        return self.mean(belief.value + np.sqrt(belief.variance + belief.noise) * scores, rows)

    def normal_scores(self, belief: Belief, rows: Rows, uniform: Floats) -> Floats:
        deviation = np.sqrt(belief.variance + belief.noise)
        return np.asarray((_rate(rows) - belief.value) / np.maximum(deviation, 1e-200))

    def refitted(self, noises: list[float]) -> Self:
        return replace(self, noise_scale=math.sqrt(noises[0]))


@compiled
def _discount_wild(
    mean: float,
    variance: float,
    noise: float,
    target: float,
    weight: float,
    shape: float,
    derivatives: int,
) -> tuple[float, float]:
    """Give a wild row the noise that makes its error just `shape` s.d., as Student's t does."""
    allowed, squared = shape**2 * (variance + noise), (target - mean) ** 2
    return target, weight * max(allowed / squared, 1e-300) if 0 < allowed < squared else weight


_HEAVY_TAILED = Likelihood(site_rule=_discount_wild, has_noise=True, shape=_WILD)


@dataclass(frozen=True)
class Robust(Gaussian):
    """As `Gaussian`, but the wilder a target is, the less it counts."""

    tag: ClassVar[str] = "robust"

    @property
    def needs_rows(self) -> bool:
        return True

    def likelihood(self, output: int) -> Likelihood:
        return _HEAVY_TAILED


def huber_scorer(
    values: Floats,
    targets: Floats,
    scale: Floats | float,
    threshold: Floats | float = HUBER_THRESHOLD,
) -> Scorer:
    """Score values by Huber's loss of their errors over `scale`."""
    # Past the threshold from every expert, a target adds the same to each one's loss.
    reach = threshold * scale
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    near = np.minimum(np.maximum(targets, lowest - reach), highest + reach)

    def huber(predictions: Floats) -> Floats:
        errors = np.abs(predictions - near) / scale
        bent = np.minimum(errors, threshold)
        return np.asarray(bent * (errors - 0.5 * bent))

    return Scorer(values, huber, threshold / scale * np.abs(targets - near))


def _rate(rows: Rows) -> Floats:
    return np.asarray(rows.target / np.maximum(rows.exposure, 1e-300))
