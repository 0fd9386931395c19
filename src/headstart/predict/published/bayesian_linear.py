"""The default predictor's Bayesian linear filter, as a within-task learner."""

from dataclasses import dataclass

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, positive
from headstart.predict.families.base import Forecast
from headstart.predict.families.classes import BERNOULLI, moderated
from headstart.predict.families.likelihood import GAUSSIAN, Observed
from headstart.predict.hierarchical.filter import Filters
from headstart.predict.hierarchical.statistics import Past
from headstart.predict.published.hindsight import best_loss
from headstart.predict.published.task_learner import Hindsight


@dataclass(frozen=True, kw_only=True)
class BayesianLinear:
    """Bayesian linear regression from w ~ N(0, prior_variance * I); it predicts the mean.

    With a = noise / prior_variance and E the largest error made, its mean squared loss exceeds
    that of any w, charged a |w|^2 / m, by at most E^2 log det(I + X'X / a) / m. The logistic form
    is an assumed-density filter, which no regret bound covers.

    Parameters
    ----------
    loss : {"squared", "logistic"}
    prior_variance : float
    noise : float
        The variance of a target given w. Only the squared loss uses it.
    """

    loss: str = "squared"
    prior_variance: float = 1.0
    noise: float = 1.0

    def __post_init__(self) -> None:
        choice(self.loss, "loss", ("squared", "logistic"))
        positive(self.prior_variance, "prior_variance")
        positive(self.noise, "noise")

    @property
    def comparator(self) -> str:
        ridge = self.noise / self.prior_variance
        return f"each task's best linear predictor w, charged {ridge:g} |w|^2 / n_rows"

    def predict_online(self, features: Floats, y: Floats) -> Floats:
        return self._read(self._learn(features, y)[0])

    def predict(self, features: Floats, y: Floats, queries: Floats, n_learned: int) -> Floats:
        sites = self._learn(features[:n_learned], y[:n_learned])[1]
        past = np.column_stack([features[:n_learned], sites.target]) * sites.weight[:, None] ** 0.5
        forecast, _ = self._filter(features).run(
            _with_target_column(queries),
            np.array([0, len(queries)]),
            Observed.nothing(len(queries)),
            Past(past, np.array([0, n_learned]), np.array([n_learned])),
        )
        return self._read(forecast)

    def hindsight(self, features: Floats, y: Floats, predictions: Floats) -> Hindsight | None:
        if self.loss == "logistic":
            return None
        ridge = self.noise / self.prior_variance
        log_det = np.log1p(np.linalg.svd(features, compute_uv=False) ** 2 / ridge).sum()
        bound = float(np.max((predictions - y) ** 2) * log_det) / len(y)
        return Hindsight(best_loss(features, y, "squared", ridge=ridge / len(y)), bound)

    def regret(self, n_rows: int) -> None:
        return None

    def _filter(self, features: Floats) -> Filters:
        k, noise = features.shape[1], float(self.noise) if self.loss == "squared" else 1.0
        return Filters.stack([np.zeros(k)], [self.prior_variance * np.eye(k)], [noise])

    def _learn(self, features: Floats, y: Floats) -> tuple[Forecast, Observed]:
        target, likelihood = ((y + 1) / 2, BERNOULLI) if self.loss == "logistic" else (y, GAUSSIAN)
        observed = Observed(target, np.ones(len(y)), np.zeros(len(y)))
        rows, starts = _with_target_column(features), np.array([0, len(y)])
        return self._filter(features).run(rows, starts, observed, likelihood=likelihood)

    def _read(self, forecast: Forecast) -> Floats:
        return (moderated(forecast) if self.loss == "logistic" else forecast.mean).ravel()


def _with_target_column(features: Floats) -> Floats:
    return np.column_stack([features, np.zeros(len(features))])
