"""The errors that an evaluation reports: for each family, one that all methods can be given.

A model's own loss is scaled by its own estimate of the noise, so it does not compare models. These
are the same deviances with no such scale.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from headstart._utils.arrays import Floats

_LEAST_CHANCE = 1e-15
_LEAST_MEAN = 1e-100  # a deviance needs a mean above 0


@dataclass(frozen=True)
class Metric:
    """`loss` takes the targets, the predictions and the exposures, and scores each row."""

    name: str
    loss: Callable[[Floats, Floats, Floats], Floats]
    is_root: bool = False

    def error(self, mean_loss: Floats) -> Floats:
        return np.sqrt(mean_loss) if self.is_root else mean_loss


def _squared(y: Floats, mean: Floats, exposure: Floats) -> Floats:
    return (mean - y) ** 2


def _absolute(y: Floats, mean: Floats, exposure: Floats) -> Floats:
    return np.abs(mean - y)


def _poisson(y: Floats, mean: Floats, exposure: Floats) -> Floats:
    return np.asarray(2 * kl_div(y, np.maximum(mean, _LEAST_MEAN)))


def _gamma(y: Floats, mean: Floats, exposure: Floats) -> Floats:
    ratio = y / np.maximum(mean, _LEAST_MEAN)
    return np.asarray(2 * (ratio - np.log(ratio) - 1))


def _tweedie(y: Floats, mean: Floats, exposure: Floats) -> Floats:
    """The deviance of power 1.5, midway between Poisson's and the gamma's, which allows a 0."""
    root = np.sqrt(np.maximum(mean, _LEAST_MEAN))
    return np.asarray(4 * (np.sqrt(y) - root) ** 2 / root)


def _binomial(y: Floats, mean: Floats, trials: Floats) -> Floats:
    return _poisson(y, mean, trials) + _poisson(trials - y, trials - mean, trials)


def _log_loss(y: Floats, chances: Floats, exposure: Floats) -> Floats:
    chance = chances[np.arange(len(y)), y.astype(int)]
    return np.asarray(-np.log(np.maximum(chance, _LEAST_CHANCE)))


def _brier(y: Floats, chances: Floats, exposure: Floats) -> Floats:
    return np.asarray(np.sum((chances - np.eye(chances.shape[1])[y.astype(int)]) ** 2, axis=1))


RMSE = Metric("RMSE", _squared, is_root=True)
MAE = Metric("MAE", _absolute)
LOG_LOSS = Metric("log loss", _log_loss)
BRIER = Metric("Brier score", _brier)
TWEEDIE = Metric("Tweedie deviance", _tweedie)
BY_FAMILY = {
    "gaussian": RMSE,
    "robust": MAE,
    "count": Metric("Poisson deviance", _poisson),
    "positive": Metric("gamma deviance", _gamma),
    "binomial": Metric("binomial deviance", _binomial),
}
