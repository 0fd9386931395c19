"""Successes out of a known number of trials."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import scipy
from scipy.special import betainc, betaincinv, entr, expit, logit, ndtr

from headstart._utils.arrays import Bools, Floats
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.base import Belief, Family, Fitted, Forecast
from headstart.predict.families.classes import log_loss, moderated, usable_chances
from headstart.predict.families.count import to_normal
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.families.links import pearson_dispersion
from headstart.predict.preprocessing.rows import Rows

_LIKELIHOOD = Likelihood(log_loss)
_LEAST_CORRELATION, _MOST_CORRELATION = 1e-9, 0.99  # a beta distribution exists between them
_MOST_EXACT_TRIALS = 40  # with more, a continuous beta distribution is as good, and far quicker
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


@dataclass(frozen=True)
class Binomial(Family):
    """Beta-binomial successes. The exposure is the trials, and the experts' values are log-odds.

    Attributes
    ----------
    correlation : float
        Between two trials of one row. n trials say as much as n / (1 + (n - 1) correlation)
        independent ones (Williams, 1982).
    """

    tag: ClassVar[str] = "binomial"
    loss_name: ClassVar[str] = (
        "half the binomial deviance, each row's divided by its overdispersion at the last refit"
    )
    requirement: ClassVar[str] = (
        "whole numbers of successes, from 0 to a whole number of trials: "
        "name the trials as the exposure"
    )
    is_discrete: ClassVar[bool] = True

    correlation: float = _LEAST_CORRELATION

    def impossible(self, rows: Rows) -> Bools:
        y, trials = rows.target, rows.exposure
        return np.asarray((y < 0) | (y > trials) | (y != y.round()) | (trials != trials.round()))

    def likelihood(self, output: int) -> Likelihood:
        return _LIKELIHOOD

    def observe(self, rows: Rows, output: int) -> Observed:
        return Observed(_share(rows), rows.weight * self._effective(rows), np.zeros(rows.size))

    def opinions(self, forecasts: list[Forecast]) -> Forecast:
        return forecasts[0]._replace(mean=moderated(forecasts[0]))

    def scorer(self, values: Floats, rows: Rows) -> Scorer:
        share, trials = _share(rows), self._effective(rows)
        least = entr(share) + entr(1 - share)
        return Scorer(values, lambda x: trials * (np.logaddexp(0, x) - share * x - least))

    def mean(self, value: Floats, rows: Rows) -> Floats:
        return np.asarray(rows.exposure * expit(value))

    def value_of(self, mean: Floats, rows: Rows) -> Floats:
        return np.asarray(logit(usable_chances(mean / np.maximum(rows.exposure, 1))))

    def noise_of(self, belief: Belief, rows: Rows) -> Floats:
        information = self._effective(rows) * expit(belief.value) * expit(-belief.value)
        return np.asarray(1 / np.maximum(information, 1e-100))

    def perturbed(self, belief: Belief, normal: Floats) -> Floats:
        middle = belief.value * np.sqrt(1 + np.pi * belief.variance / 8)
        return np.asarray(middle + np.sqrt(belief.variance) * normal)

    def quantiles(self, belief: Belief, rows: Rows, scores: Floats) -> Floats:
        trials, levels = rows.exposure, ndtr(scores)
        a, b = self._beta(belief)
        found = np.floor((trials + 1) * betaincinv(*_smoothed(trials, a, b), levels))
        few = trials <= _MOST_EXACT_TRIALS
        found[:, few] = np.sum(_cumulative(trials[few], a[few], b[few]) < levels[:, few, None], 2)
        return np.asarray(np.minimum(found, trials))

    def normal_scores(self, belief: Belief, rows: Rows, uniform: Floats) -> Floats:
        trials, (a, b) = rows.exposure, self._beta(belief)
        chance = betainc(
            *_smoothed(trials, a, b), np.minimum((rows.target + uniform) / (trials + 1), 1)
        )
        few = np.flatnonzero(trials <= _MOST_EXACT_TRIALS)
        table = np.pad(_cumulative(trials[few], a[few], b[few]), ((0, 0), (1, 0)))
        y, each = np.minimum(rows.target, trials)[few].astype(np.int64), np.arange(len(few))
        chance[few] = table[each, y] + uniform[few] * (table[each, y + 1] - table[each, y])
        return to_normal(chance)

    def tuned(self, output: int, fitted: Fitted) -> Self:
        """Take Williams's step: scale the variance until Pearson's statistic is as expected."""
        rows, chance = fitted.rows, np.clip(expit(fitted.score), 1e-9, 1 - 1e-9)
        squares, family = (_share(rows) - chance) ** 2 / (chance * (1 - chance)), self
        events = rows.exposure * chance * (1 - chance)
        for _ in range(4):
            effective = family._effective(rows)
            slope = np.average((1 - 1 / rows.exposure) * effective, weights=rows.weight)
            excess = pearson_dispersion(fitted, effective * squares, events) - 1
            step = excess / slope if slope else 0.0
            found = np.clip(family.correlation + step, _LEAST_CORRELATION, _MOST_CORRELATION)
            family = replace(family, correlation=float(found))
        return family

    def _effective(self, rows: Rows) -> Floats:
        return rows.exposure / (1 + (rows.exposure - 1) * self.correlation)

    def _beta(self, belief: Belief) -> tuple[Floats, Floats]:
        """Return the beta distribution of a row's chance, with the belief's doubt in it."""
        chance, weights = expit(belief.value), _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
        nodes = expit(self.perturbed(belief, _NODES[:, None]))
        doubt = weights @ (nodes - weights @ nodes) ** 2 / (chance * (1 - chance))
        size = 1 / np.minimum(self.correlation + doubt * (1 - self.correlation), 0.999) - 1
        return size * chance, size * (1 - chance)


def _share(rows: Rows) -> Floats:
    return np.asarray(rows.target / np.maximum(rows.exposure, 1))


def _cumulative(trials: Floats, a: Floats, b: Floats) -> Floats:
    """Return each row's chance of at most 0, 1, ... successes."""
    successes = np.arange(trials.max(initial=0) + 1)
    chances = scipy.stats.betabinom.pmf(successes, trials[:, None].round(), a[:, None], b[:, None])
    return np.asarray(chances.cumsum(axis=1))


def _smoothed(trials: Floats, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the beta distribution with the moments of (successes + uniform) / (trials + 1)."""
    chance = a / (a + b)
    variance = trials * chance * (1 - chance) * (a + b + trials) / (a + b + 1) + 1 / 12
    mean = (trials * chance + 0.5) / (trials + 1)
    size = mean * (1 - mean) * (trials + 1) ** 2 / variance - 1
    return size * mean, size * (1 - mean)
