"""A family's target as the forecasting experts see it: a mean for each unit of exposure.

Experts are blended on that scale, so totals come out right. A view turns rows into rates, and a
blended mean and variance back into the family's own values and predictive distribution.
"""

import math
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit, ndtr

from headstart._utils.arrays import Floats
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
    def predictive(self) -> Family:
        """The family to which `belief` gives all of the spread."""
        return self.family

    @property
    def noise(self) -> Likelihood:
        """The likelihood of experts that take the rate to have noise that adds."""
        own = self.family.likelihood(0)
        return own if own.has_noise else GAUSSIAN

    def link(self, series: Series) -> Link | None:
        """Return the likelihood of experts on the family's link, if it has one."""
        return None

    def rates(self, rows: Rows, head: int) -> Floats:
        return np.asarray(rows.target / np.maximum(rows.exposure, _TINY))

    def weights(self, rows: Rows) -> Floats:
        return rows.weight

    def inverse_link(self, score: Floats) -> Floats:
        return score

    def values(self, rates: Floats, rows: Rows) -> Floats:
        """Return the family's values for (..., n_heads, n_rows) rates."""
        return rates[..., 0, :]

    def rates_of(self, mean: Floats, rows: Rows) -> Floats:
        """Return the (n_heads, n_rows) rates that the family's predictions stand for."""
        return np.asarray(mean / np.maximum(rows.exposure, _TINY))[None]

    def belief(self, value: Floats, variance: Floats, rows: Rows) -> Belief:
        """Return the belief under which a row's rate has this `variance`, noise included."""
        return Belief(value, variance, np.zeros(rows.size))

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

    def inverse_link(self, score: Floats) -> Floats:
        return np.exp(np.minimum(score, LARGEST_LOG / 2))

    def values(self, rates: Floats, rows: Rows) -> Floats:
        return np.log(np.maximum(rates[..., 0, :] * rows.exposure, _TINY))

    def belief(self, value: Floats, variance: Floats, rows: Rows) -> Belief:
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

    def inverse_link(self, score: Floats) -> Floats:
        return np.asarray(expit(score))

    def values(self, rates: Floats, rows: Rows) -> Floats:
        return np.asarray(logit(np.clip(rates[..., 0, :], _SUREST, 1 - _SUREST)))

    def belief(self, value: Floats, variance: Floats, rows: Rows) -> Belief:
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
        return self.family.n_outputs

    @property
    def predictive(self) -> Family:
        return self.family

    def rates(self, rows: Rows, head: int) -> Floats:
        return self.family.observe(rows, head).target

    def values(self, rates: Floats, rows: Rows) -> Floats:
        if self.n_heads == 1:
            rates = np.concatenate([1 - rates, rates], axis=-2)
        chances = np.maximum(np.swapaxes(rates, -1, -2), _SUREST)
        return np.asarray(chances / chances.sum(axis=-1, keepdims=True))

    def rates_of(self, mean: Floats, rows: Rows) -> Floats:
        return mean.T[-self.n_heads :]


@singledispatch
def view_of(family: Family) -> RateView:
    return RateView(family)


view_of.register(LogLink, AmountView)
view_of.register(Count, CountView)
view_of.register(Binomial, ShareView)
view_of.register(Classes, ClassView)
