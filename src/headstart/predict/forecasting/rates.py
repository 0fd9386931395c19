"""A family's target as the forecasting experts see it: a mean for each unit of exposure.

Experts are blended on that scale, so totals come out right. A view turns rows into rates, and a
blended mean and variance back into the family's predictive distribution.
"""

import math
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit, ndtr

from headstart._utils.arrays import Floats
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.base import Belief, Family
from headstart.predict.families.binomial import Binomial
from headstart.predict.families.classes import Classes
from headstart.predict.families.count import Count
from headstart.predict.families.likelihood import GAUSSIAN, Likelihood
from headstart.predict.families.links import LARGEST_LOG, LogLink
from headstart.predict.forecasting.series import Series
from headstart.predict.preprocessing.rows import Rows

_TINY = 1e-100
_SUREST = 1e-9  # the least chance of a class or of a success
_SKEWED_ERROR = 0.5  # of the total: with smaller errors, a bias comes from trends and not from skew
_POISSON = 1e-8  # a dispersion too small to matter


class Link(NamedTuple):
    """The `shape` of a likelihood of rates, and the factor that turns a weight into its own."""

    shape: float
    precision: float


@dataclass(frozen=True)
class RateView:
    """Any number. A *head* is one rate to forecast: several classes have one each."""

    family: Family

    low: ClassVar[float] = -math.inf
    high: ClassVar[float] = math.inf

    @property
    def n_heads(self) -> int:
        return 1

    @property
    def loss_name(self) -> str:
        return "Huber loss of each error over the s.d. of its own forecast"

    @property
    def predictive(self) -> Family:
        """The family to which a forecast's variance gives all of the spread."""
        return self.family

    @property
    def noise(self) -> Likelihood:
        """The likelihood of experts that take the rate to have noise that adds."""
        own = self.family.likelihood(0)
        return own if own.has_noise else GAUSSIAN

    def link(self, series: Series) -> Link | None:
        """Return the likelihood of experts on the family's link, if it has one."""
        return None

    def is_skewed(self, means: Floats, rates: Floats) -> bool:
        """Say whether the rates are amounts whose errors are about as large as they are.

        The large errors then make the total, as with rare events, and must not be discounted.
        """
        if rates.min() < 0 or not self.noise.is_exact:
            return False
        total = min(rates.sum(), np.sum(self.high - rates))
        return bool(np.abs(means - rates).sum() > _SKEWED_ERROR * total)

    def rates(self, rows: Rows, head: int) -> Floats:
        return np.asarray(np.maximum(rows.target / np.maximum(rows.exposure, _TINY), self.low))

    def weights(self, rows: Rows) -> Floats:
        return rows.weight

    def to_link(self, rate: Floats) -> Floats:
        return rate

    def inverse_link(self, score: Floats) -> Floats:
        return score

    def values(self, rates: Floats) -> Floats:
        """Return (n, n_heads, n_rows) rates as the (n, n_rows, ...) values that are averaged."""
        return rates[:, 0]

    def mean(self, value: Floats, rows: Rows) -> Floats:
        return value * rows.exposure

    def scorer(self, values: Floats, rows: Rows, units: Floats, threshold: float) -> Scorer:
        return huber(values, self.rates(rows, 0), units, threshold)

    def quantiles(self, rate: Floats, variance: Floats, rows: Rows, scores: Floats) -> Floats:
        """Return the targets at these normal scores, given the rate's mean and whole variance."""
        return self.predictive.quantiles(self._belief(rate, variance, rows), rows, scores)

    def normal_scores(self, rate: Floats, variance: Floats, rows: Rows, uniform: Floats) -> Floats:
        """Return where the rows' targets fall: the inverse of `quantiles`."""
        rows = rows._replace(target=np.maximum(rows.target, self.low))
        return self.predictive.normal_scores(self._belief(rate, variance, rows), rows, uniform)

    def _belief(self, rate: Floats, variance: Floats, rows: Rows) -> Belief:
        return Belief(rate, variance, np.zeros(rows.size))

    def varied(self, mean: Floats, variance: Floats, scores: Floats) -> Floats:
        """Return rates with this mean and variance, at these normal scores."""
        return np.asarray(mean + np.sqrt(variance) * scores)


@dataclass(frozen=True)
class AmountView(RateView):
    """Amounts from 0."""

    family: LogLink

    low: ClassVar[float] = 0.0

    @property
    def predictive(self) -> LogLink:
        return self.family

    def link(self, series: Series) -> Link:
        """Let the variance go as the mean for small amounts, and as its square for large ones."""
        rates, owners = series.rows.target, series.owners
        shape = float(np.median(rates[rates > 0])) if rates.any() else 1.0
        means = (np.bincount(owners, rates) / series.lengths)[owners]
        within = (np.diff(owners, prepend=-1) == 0) & (means > 0)
        squares = (series.rows.weight * np.diff(rates, prepend=0.0) ** 2)[within] / 2
        pearson = squares / (means * (means + shape))[within]
        return Link(shape, (len(pearson) + 1) / (float(pearson.sum()) + 1))

    def to_link(self, rate: Floats) -> Floats:
        return np.log(np.maximum(rate, _TINY))

    def inverse_link(self, score: Floats) -> Floats:
        return np.exp(np.minimum(score, LARGEST_LOG / 2))

    def _belief(self, rate: Floats, variance: Floats, rows: Rows) -> Belief:
        value = self.to_link(rate * rows.exposure)
        return Belief(value, np.log1p(self._excess(value, variance, rows)), np.zeros(rows.size))

    def varied(self, mean: Floats, variance: Floats, scores: Floats) -> Floats:
        spread = np.log1p(variance / np.maximum(mean, _TINY) ** 2)
        return np.asarray(mean * np.exp(np.sqrt(spread) * scores - spread / 2))

    def _excess(self, value: Floats, variance: Floats, rows: Rows) -> Floats:
        return np.asarray(variance * (rows.exposure * np.exp(-value)) ** 2)


@dataclass(frozen=True)
class CountView(AmountView):
    """Counts. Each forecast has its own dispersion: what its variance leaves beyond Poisson's."""

    @property
    def predictive(self) -> LogLink:
        return replace(self.family, dispersion=_POISSON, shape=1 / _POISSON)

    def weights(self, rows: Rows) -> Floats:
        return rows.weight * rows.exposure

    def _excess(self, value: Floats, variance: Floats, rows: Rows) -> Floats:
        return np.maximum(super()._excess(value, variance, rows) - np.exp(-value), 0.0)


@dataclass(frozen=True)
class ShareView(RateView):
    """The share of trials that succeed."""

    low: ClassVar[float] = 0.0
    high: ClassVar[float] = 1.0

    @property
    def predictive(self) -> Family:
        return type(self.family)()

    def link(self, series: Series) -> Link:
        return Link(self.family.likelihood(0).shape, 1.0)

    def weights(self, rows: Rows) -> Floats:
        return rows.weight * rows.exposure

    def to_link(self, rate: Floats) -> Floats:
        return np.asarray(logit(np.clip(rate, _SUREST, 1 - _SUREST)))

    def inverse_link(self, score: Floats) -> Floats:
        return np.asarray(expit(score))

    def _belief(self, rate: Floats, variance: Floats, rows: Rows) -> Belief:
        value = self.to_link(rate)
        slope = expit(value) * expit(-value)
        excess = np.maximum(variance - slope / np.maximum(rows.exposure, 1), 0.0)
        return Belief(value, np.minimum(excess / slope**2, 25.0), np.zeros(rows.size))

    def varied(self, mean: Floats, variance: Floats, scores: Floats) -> Floats:
        mean = np.clip(mean, _SUREST, 1 - _SUREST)
        size = np.clip(mean * (1 - mean) / np.maximum(variance, _TINY) - 1, 0.1, 1e9)
        return np.asarray(betaincinv(size * mean, size * (1 - mean), ndtr(scores)))


@dataclass(frozen=True)
class ClassView(ShareView):
    """Each class against the rest, or the second of two."""

    @property
    def n_heads(self) -> int:
        (n_classes,) = self.family.value_shape
        return n_classes if n_classes > 2 else 1

    @property
    def loss_name(self) -> str:
        return self.family.loss_name

    def rates(self, rows: Rows, head: int) -> Floats:
        return np.asarray(rows.target == (head if self.n_heads > 1 else 1), float)

    def values(self, rates: Floats) -> Floats:
        if self.n_heads == 1:
            rates = np.concatenate([1 - rates, rates], axis=1)
        chances = np.maximum(rates.swapaxes(1, 2), _SUREST)
        return np.asarray(chances / chances.sum(axis=2, keepdims=True))

    def mean(self, value: Floats, rows: Rows) -> Floats:
        return value

    def scorer(self, values: Floats, rows: Rows, units: Floats, threshold: float) -> Scorer:
        own = values[:, np.arange(rows.size), rows.target.astype(np.int64)]
        return Scorer(own, lambda chance: -np.log(chance))


def huber(values: Floats, targets: Floats, units: Floats, threshold: float) -> Scorer:
    """Score (n_experts, n_rows) values: by half the squared error in `units`, and then linearly.

    Past the threshold from every expert, a target adds the same to each one's loss. That part is
    kept apart, so that a wild target costs the comparison no digits.
    """
    reach = threshold * units
    near = np.clip(targets, np.nanmin(values, axis=0) - reach, np.nanmax(values, axis=0) + reach)

    def loss(forecasts: Floats) -> Floats:
        errors = np.abs(forecasts - near) / units
        bent = np.minimum(errors, threshold)
        return np.asarray(bent * (errors - 0.5 * bent))

    return Scorer(values, loss, threshold * np.abs(targets - near) / units)


@singledispatch
def view_of(family: Family) -> RateView:
    return RateView(family)


view_of.register(LogLink, AmountView)
view_of.register(Count, CountView)
view_of.register(Binomial, ShareView)
view_of.register(Classes, ClassView)
