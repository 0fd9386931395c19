"""Exponential weights over a finite set of predictors, as a within-task learner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, count, positive
from headstart.aggregation.bounds import finite_bound, finite_rate
from headstart.aggregation.fixed_rate import FixedRate
from headstart.errors import InputError
from headstart.predict.published.inputs import check_lengths, read_features
from headstart.predict.published.losses import (
    CLASS_LOSSES,
    KINDS,
    row_losses,
)
from headstart.predict.published.task_learner import Hindsight


@dataclass(frozen=True, eq=False)
class FiniteHypotheses:
    """Exponential weights over a finite set H of predictors; it predicts their weighted mean.

    With the squared loss, the rate is 1 / (8 limit^2) and the mean regret is at most
    8 limit^2 log|H| / m. With the others, it is at most C sqrt(log|H| / 2m), for C the greatest
    loss within the limit.

    Parameters
    ----------
    hypotheses : functions, or an array (n_hypotheses, k)
        Each function maps features to (n_rows,) predictions. Each row of an array is a linear
        predictor. Under "zero_one", only the sign of a prediction counts.
    loss : {"squared", "absolute", "hinge", "logistic", "zero_one"}
    limit : float
        The greatest size of a prediction or a numeric target. Anything larger is refused.
    """

    hypotheses: Sequence[Callable[[Floats], Any]] | Floats
    _: KW_ONLY
    loss: str = "squared"
    limit: float = 1.0

    comparator = "each task's best hypothesis"

    def __post_init__(self) -> None:
        choice(self.loss, "loss", KINDS)
        positive(self.limit, "limit")
        if not len(self.hypotheses):
            raise InputError("hypotheses is empty")
        if not all(map(callable, self.hypotheses)):
            object.__setattr__(self, "hypotheses", read_features(self.hypotheses, "hypotheses"))

    def predict_online(self, features: Floats, y: Floats) -> Floats:
        advice, weights = self._advice(features), self._weights(len(y))
        return np.asarray(np.sum(weights.play(self._losses(advice, y)) * advice, axis=1))

    def predict(self, features: Floats, y: Floats, queries: Floats, n_learned: int) -> Floats:
        weights = self._weights(len(y))
        if n_learned:
            weights.play(self._losses(self._advice(features[:n_learned]), y[:n_learned]))
        return self._advice(queries) @ weights.weights()

    def hindsight(self, features: Floats, y: Floats, predictions: Floats) -> Hindsight:
        best = self._losses(self._advice(features), y).mean(axis=0).min()
        return Hindsight(float(best), self.regret(len(y)))

    def regret(self, n_rows: int) -> float:
        size = len(self.hypotheses)
        if self.loss == "squared":
            return 8 * self.limit**2 * math.log(size) / count(n_rows, "n_rows")
        return finite_bound(n_representations=size, n_tasks=n_rows, loss_cap=self._loss_cap)

    @property
    def _loss_cap(self) -> float:
        """The loss of the most wrong prediction."""
        reach = 1.0 if self.loss == "zero_one" else float(self.limit)
        target = 1.0 if self.loss in CLASS_LOSSES else reach
        return float(row_losses(self.loss, np.array([-reach]), np.array([target]))[0])

    def _weights(self, n_rows: int) -> FixedRate:
        size = len(self.hypotheses)
        rate = 1 / (8 * self.limit**2)
        if self.loss != "squared":
            rate = finite_rate(
                n_representations=size, n_tasks=max(n_rows, 1), loss_cap=self._loss_cap
            )
        return FixedRate.start(np.full(size, 1 / size), rate)

    def _advice(self, features: Floats) -> Floats:
        if isinstance(self.hypotheses, np.ndarray):
            width = self.hypotheses.shape[1]
            advice = read_features(features, "the features", width) @ self.hypotheses.T
        else:
            advice = np.hstack(
                [read_features(h(features), "a hypothesis's output", 1) for h in self.hypotheses]
            )
            check_lengths(len(advice), len(features), least=0, name="a hypothesis's output")
        if self.loss == "zero_one":
            return np.where(advice > 0, 1.0, -1.0)
        return self._within_limit(advice, "a hypothesis predicts")

    def _losses(self, advice: Floats, y: Floats) -> Floats:
        if self.loss not in CLASS_LOSSES:
            self._within_limit(y, "y has")
        return row_losses(self.loss, advice, y)

    def _within_limit(self, values: Floats, subject: str) -> Floats:
        largest = np.abs(values).max(initial=0)
        if largest > self.limit * (1 + 1e-12):
            raise InputError(f"{subject} a value of size {largest:g}, past limit={self.limit:g}")
        return values
