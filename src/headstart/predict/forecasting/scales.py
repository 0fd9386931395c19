"""The scales on which a state-space expert can follow a rate. None is best on every panel."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from headstart._utils.arrays import Floats
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.forecasting.rates import RateView
from headstart.predict.forecasting.series import Points, Series

_FEW_ZEROS = 0.02  # with more, a shifted logarithm distorts, and the family's link does not
_MOSTLY_AT_LIMIT = 0.6  # the share of rows at 0, say, past which events count as rare
_MOST_LOG_VARIANCE = 2.0  # past this, a lognormal's mean would rest on its far tail
_LARGEST_LOG = 120.0
_FARTHEST = 1e9  # typical changes from the centre: squares and their inverses stay accurate
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_NODE_SHARES = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
_INSET = 0.005  # keeps the log-odds of 0 and of the ceiling finite


class Moments(NamedTuple):
    """A rate's mean, the variance of that mean, and the variance of the noise around it."""

    mean: Floats
    variance: Floats
    noise: Floats


@dataclass(frozen=True)
class PlainScale:
    """The rate itself, less `centre`, in typical changes. `weight` is a typical row's."""

    tag: ClassVar[str] = "plain"
    first_size: ClassVar[float] = 1.0  # the variance of a step, with which the search begins
    margin: ClassVar[float] = 0.02  # in s.d.: a forecast stays this far inside the rate's limits

    centre: float
    unit: float
    weight: float

    @classmethod
    def fit(cls, series: Series, view: RateView) -> Self:
        return cls(*_centre_and_unit(series, series.rows.target), _typical_weight(series))

    def likelihood(self, view: RateView) -> Likelihood:
        return view.noise

    def observe(self, rows: Points) -> Observed:
        """Return the rows as the filter takes them."""
        standard = np.clip(
            (self._forward(rows.target) - self.centre) / self.unit, -_FARTHEST, _FARTHEST
        )
        return Observed(standard, rows.weight / self.weight, np.zeros(len(rows)))

    def moments(self, filtered: Moments, rows: Points, view: RateView) -> Moments:
        """Return the rate's moments, given the filter's."""
        noise = filtered.noise * self.weight / rows.weight
        mean = self.centre + self.unit * filtered.mean
        return Moments(mean, self.unit**2 * filtered.variance, self.unit**2 * noise)

    def _forward(self, rates: Floats) -> Floats:
        return rates


@dataclass(frozen=True)
class LogScale(PlainScale):
    """The logarithm of the rate plus `shift`. A later rate of 0 is taken as `least`."""

    tag: ClassVar[str] = "log"

    shift: float
    least: float

    @classmethod
    def fit(cls, series: Series, view: RateView) -> Self:
        rates = series.rows.target
        shift = 0.0 if rates.min() > 0 else float(np.quantile(rates[rates > 0], 0.1))
        centre, unit = _centre_and_unit(series, np.log(rates + shift))
        return cls(
            centre, unit, _typical_weight(series), shift, 0.0 if shift else float(rates.min()) / 4
        )

    def moments(self, filtered: Moments, rows: Points, view: RateView) -> Moments:
        mean, variance, noise = super().moments(filtered, rows, view)
        lift = np.minimum(variance + noise, _MOST_LOG_VARIANCE) / 2
        size = np.exp(np.clip(mean + lift, -_LARGEST_LOG, _LARGEST_LOG))
        return Moments(size - self.shift, size**2 * variance, size**2 * noise)

    def _forward(self, rates: Floats) -> Floats:
        return np.log(np.where(rates > 0, rates, self.least) + self.shift)


@dataclass(frozen=True)
class LinkScale(PlainScale):
    """The family's own link, for rates that are often at a limit, such as small counts."""

    tag: ClassVar[str] = "link"
    first_size: ClassVar[float] = 0.1
    margin: ClassVar[float] = 0.0

    shape: float

    @classmethod
    def fit(cls, series: Series, view: RateView) -> Self:
        link = view.link(series)
        assert link is not None
        scale = cls(0.0, 1.0, 1 / link.precision, link.shape)
        centre = scale.likelihood(view).flat_score(scale.observe(series.rows))
        return replace(scale, centre=float(centre))

    def likelihood(self, view: RateView) -> Likelihood:
        return replace(view.family.likelihood(0), shape=self.shape)

    def observe(self, rows: Points) -> Observed:
        return Observed(rows.target, rows.weight / self.weight, np.full(len(rows), self.centre))

    def moments(self, filtered: Moments, rows: Points, view: RateView) -> Moments:
        score, total = self.centre + filtered.mean, filtered.variance + filtered.noise
        spread = np.sqrt(np.minimum(total, 2 * _MOST_LOG_VARIANCE))
        rates = view.inverse_link(score + spread * _NODES[:, None])
        mean = _NODE_SHARES @ rates
        variance = _NODE_SHARES @ (rates - mean) ** 2
        # A rate's own variance is the square of the link's slope, over the loss's curvature.
        middle = view.inverse_link(score)
        slope = (view.inverse_link(score + 1e-4) - middle) / 1e-4
        observed = self.observe(rows)._replace(target=middle)
        own = slope**2 / np.maximum(self.likelihood(view).slopes(score, observed)[1], 1e-300)
        own *= np.maximum(mean * (1 - mean / view.high), 1e-300) / np.maximum(
            middle * (1 - middle / view.high), 1e-300
        )
        lasting = filtered.variance / total
        return Moments(mean, variance * lasting, variance * (1 - lasting) + own)


@dataclass(frozen=True)
class LogitScale(PlainScale):
    """The log-odds of the rate as a share of `ceiling`, drawn in a little from both ends."""

    tag: ClassVar[str] = "logit"
    margin: ClassVar[float] = 0.0

    ceiling: float

    @classmethod
    def under(cls, ceiling: float, series: Series) -> Self:
        log_odds = cls(0.0, 1.0, 1.0, ceiling)._forward(series.rows.target)
        return cls(*_centre_and_unit(series, log_odds), _typical_weight(series), ceiling)

    def moments(self, filtered: Moments, rows: Points, view: RateView) -> Moments:
        mean, variance, noise = super().moments(filtered, rows, view)
        total = variance + noise
        shares = (expit(mean + np.sqrt(total) * _NODES[:, None]) - _INSET) / (1 - 2 * _INSET)
        rates = self.ceiling * np.clip(shares, 0, 1)
        mean = _NODE_SHARES @ rates
        spread = np.maximum(_NODE_SHARES @ (rates - mean) ** 2, (_INSET * self.ceiling / 10) ** 2)
        return Moments(mean, spread * variance / total, spread * noise / total)

    def _forward(self, rates: Floats) -> Floats:
        return np.asarray(logit(_INSET + (1 - 2 * _INSET) * np.clip(rates / self.ceiling, 0, 1)))


Scale = PlainScale | LogScale | LinkScale | LogitScale


def additive_scale(series: Series, view: RateView) -> type[PlainScale]:
    """Return the plain scale, unless events are rare.

    On the plain scale, a task with no events yet would look the most precise, and pull all down.
    """
    rates = series.rows.target
    at_limit = max(np.mean(rates == view.low), np.mean(rates == view.high))
    return LinkScale if at_limit > _MOSTLY_AT_LIMIT else PlainScale


def multiplicative_scale(series: Series, view: RateView) -> type[PlainScale]:
    """Return the logarithm or else the family's link, as far as the rates allow either."""
    rates = series.rows.target
    can_log = rates.min() >= 0 and rates.max() > 0 and math.isinf(view.high)
    if view.link(series) is not None and not (can_log and np.mean(rates == 0) <= _FEW_ZEROS):
        return LinkScale
    return LogScale if can_log else PlainScale


def _centre_and_unit(series: Series, values: Floats) -> tuple[float, float]:
    centre = float(np.median(values))
    changes = np.abs(np.diff(values))[np.diff(series.owners) == 0]
    for sizes in (changes, np.abs(values - centre)):
        if len(sizes := sizes[sizes > 1e-12 * abs(centre)]):
            return centre, float(np.median(sizes))
    return centre, 1e-6 * abs(centre) or 1e-6


def _typical_weight(series: Series) -> float:
    return float(np.median(series.rows.weight))
