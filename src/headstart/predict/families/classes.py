"""Classes: one Bernoulli output for two of them, and one for each against the rest for more."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import scipy
from scipy.special import expit, logit, softmax

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.base import Family, Forecast
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.preprocessing.rows import Rows

_SUREST = 1e-4  # the least probability that a site is built around
_LARGEST_LOG_ODDS = 20.0  # keeps the log loss finite
_PLAIN_POWERS, _FIRMNESS = (1.0, 0.0), 20.0  # and the nats that it takes to move one by 1

# A site is exact only near the prediction that it was made at. One made while a class was unheard
# of, as in a table sorted by class, says nothing once that class turns out to be common.
_FIRST_ROWS = 4096  # before these, the priors are too young for their sites to last
_ENOUGH_OF_A_CLASS = 64  # to know its share within a quarter
_LARGEST_SHIFT = 0.4  # in the log of a class's share, beyond two standard errors


@compiled
def log_loss(score: float, target: float, shape: float) -> tuple[float, float, float]:
    """The derivatives of the cross-entropy of a share `target`, in the log-odds."""
    odds = math.exp(-abs(score))
    chance = (1.0 if score > 0 else odds) / (1 + odds)
    loss = max(score, 0.0) + math.log1p(odds) - target * score
    return loss, target - chance, max(chance * (1 - chance), 1e-6)


@compiled
def _moderated_site(
    mean: float,
    variance: float,
    noise: float,
    target: float,
    weight: float,
    shape: float,
    derivatives: int,
) -> tuple[float, float]:
    """Match the posterior's mean and variance in closed form, with `moderated` log-odds."""
    k = 1 / math.sqrt(1 + math.pi * variance / 8)
    chance = min(max(1 / (1 + math.exp(-k * mean)), _SUREST), 1 - _SUREST)
    curvature = k * k * chance * (1 - chance)
    return mean + k * (target - chance) / curvature, weight * curvature / (1 - curvature * variance)


def moderated(forecast: Forecast) -> Floats:
    """Return the log-odds of the mean chance, by MacKay's (1992) approximation."""
    log_odds = forecast.mean / np.sqrt(1 + np.pi * forecast.variance / 8)
    return np.asarray(np.clip(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))


def usable_chances(chances: Floats) -> Floats:
    """Return another model's chances short of certainty, or NaN for what is no chance."""
    return np.where((chances >= 0) & (chances <= 1), chances.clip(_SUREST, 1 - _SUREST), np.nan)


def _sharpened(chances: Floats, a: float, b: float) -> Floats:
    scores = a * np.log(chances) - b * np.log(np.maximum(1 - chances, 1e-12))
    scores = np.maximum(scores - scores.max(axis=-1, keepdims=True), -_LARGEST_LOG_ODDS)
    return np.asarray(softmax(scores, axis=-1))


BERNOULLI = Likelihood(log_loss, _moderated_site)


@dataclass(frozen=True)
class Classes(Family):
    """The experts' values are probabilities, (n_experts, n_rows, n_classes).

    Attributes
    ----------
    counts, fitted : (n_classes,)
        The rows of each class, now and at the last refit.
    powers : (2,)
        Three classes or more are joined under one multinomial likelihood. A class whose chance
        against the rest is p has one in proportion to p^a / (1 - p)^b, with a and b fitted to
        held-out rows: beta calibration (Kull, Silva Filho and Flach, 2017).
    """

    tag: ClassVar[str] = "classes"
    loss_name: ClassVar[str] = "log loss of predict_proba"
    has_intervals: ClassVar[bool] = False

    counts: Floats
    fitted: Floats
    powers: tuple[float, float] = _PLAIN_POWERS

    @classmethod
    def start(cls, n_classes: int) -> Self:
        return cls(np.zeros(n_classes), np.zeros(n_classes))

    @property
    def n_outputs(self) -> int:
        return len(self.counts) if len(self.counts) > 2 else 1

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.counts.shape

    @property
    def needs_rows(self) -> bool:
        return bool(self.counts.sum() <= _FIRST_ROWS or not self.is_settled)

    @property
    def has_shifted(self) -> bool:
        now, then = self.counts + 1, self.fitted + 1
        shifts = np.abs(np.log(now / now.sum() * then.sum() / then))
        return bool(np.any(shifts > _LARGEST_SHIFT + 2 / np.sqrt(then)))

    @property
    def is_settled(self) -> bool:
        return bool(self.fitted.min() >= _ENOUGH_OF_A_CLASS and not self.has_shifted)

    def likelihood(self, output: int) -> Likelihood:
        return BERNOULLI

    def observe(self, rows: Rows, output: int) -> Observed:
        own = output if self.n_outputs > 1 else 1
        return Observed((rows.target == own).astype(float), rows.weight, np.zeros(rows.size))

    def opinions(self, forecasts: list[Forecast]) -> Forecast:
        each = [1 / (1 + np.exp(-moderated(forecast))) for forecast in forecasts]
        chances = np.stack([1 - each[0], each[0]] if len(each) == 1 else each, axis=2)
        first, variance = forecasts[0], np.mean([each.variance for each in forecasts], axis=0)
        chances /= chances.sum(axis=2, keepdims=True)
        if self.powers != _PLAIN_POWERS:
            chances = _sharpened(chances, *self.powers)
        return Forecast(chances, variance, np.ones_like(first.surprise), first.noise)

    def scorer(self, values: Floats, rows: Rows) -> Scorer:
        own = values[:, np.arange(rows.size), rows.target.astype(np.int64)]
        return Scorer(own, lambda chance: -np.log(chance))

    def value_of(self, mean: Floats, rows: Rows) -> Floats:
        """`mean` is the chance of the second of two classes."""
        chances = usable_chances(mean)
        return np.stack([1 - chances, chances], axis=-1)

    def drawn(
        self,
        chances: Floats,
        variance: Floats,
        scores: Floats,
        noise: bool,
        rng: np.random.Generator,
    ) -> Floats:
        """Return draws of the rows' classes or, without `noise`, of their chances.

        Each output's log-odds lie `scores`, (n_draws, n_rows, n_outputs), s.d. from their mean.
        """
        own, variance = chances[:, -self.n_outputs :].clip(1e-12, 1 - 1e-12), variance[:, None]
        each = expit(logit(own) * np.sqrt(1 + np.pi * variance / 8) + np.sqrt(variance) * scores)
        each = np.concatenate([1 - each, each], axis=2) if self.n_outputs == 1 else each
        each /= each.sum(axis=2, keepdims=True)
        if not noise:
            return np.asarray(each)
        passed = each.cumsum(axis=2)[:, :, :-1] < rng.random((*each.shape[:2], 1))
        return np.asarray(passed.sum(axis=2), float)

    def counted(self, rows: Rows) -> Self:
        new = np.bincount(rows.target.astype(np.int64), minlength=len(self.counts))
        return type(self)(self.counts + new, self.fitted, self.powers)

    def calibrated(self, values: Floats, rows: Rows) -> Self:
        if self.n_outputs == 1:
            return self
        own, weights = (np.arange(rows.size), rows.target.astype(np.int64)), rows.weight
        best = values[(np.log(values[:, *own]) @ weights).argmax()]

        def loss(powers: Floats) -> float:
            fit = np.log(_sharpened(best, *powers)[own]) @ weights / weights.mean()
            return float(_FIRMNESS * np.sum((powers - _PLAIN_POWERS) ** 2) - fit)

        a, b = scipy.optimize.minimize(
            loss, _PLAIN_POWERS, method="L-BFGS-B", bounds=[(0, None)] * 2, tol=1e-4
        ).x
        return replace(self, powers=(float(a), float(b)))

    def refitted(self, noises: list[float]) -> Self:
        return type(self)(self.counts, self.counts)
