"""Projected online gradient, as a within-task learner."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, count, positive
from headstart.aggregation.bounds import gradient_bound
from headstart.errors import InputError
from headstart.predict.published.descent import descend
from headstart.predict.published.hindsight import best_loss
from headstart.predict.published.losses import (
    KINDS,
    LINEAR_LOSSES,
    losses_and_slopes,
)
from headstart.predict.published.replay import Rows
from headstart.predict.published.task_learner import Hindsight


@dataclass(frozen=True, kw_only=True)
class OnlineGradient:
    """Projected online gradient: from w = 0, w <- P(w - step * gradient).

    Its mean regret is at most radius^2 / (2 step m) + step * mean |gradient|^2 / 2.

    Parameters
    ----------
    loss : {"squared", "absolute", "hinge", "logistic"}
    step : float, optional
        By default radius / (lipschitz * sqrt(m)) on a task of m rows.
    radius : float, optional
        P projects on the ball of this radius, which also holds the comparator. Without it nothing
        is projected, and the comparator w is charged |w|^2 / (2 step m) instead.
    lipschitz : float, optional
        The greatest length of a gradient.
    """

    loss: str = "squared"
    step: float | None = None
    radius: float | None = None
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        choice(self.loss, "loss", LINEAR_LOSSES)
        for name in ("step", "radius", "lipschitz"):
            if getattr(self, name) is not None:
                positive(getattr(self, name), name)
        if self.step is None and (self.radius is None or self.lipschitz is None):
            raise InputError("online gradient needs a step, or else both radius and lipschitz")

    @classmethod
    def for_dictionary(
        cls, *, n_atoms: int, radius: float, slope: float, eigenvalue: float = 1.0, loss: str
    ) -> Self:
        """Return the learner for `n_atoms` unit atoms, with step B / (Phi sqrt(m K lambda)).

        `slope` caps the loss's slope in the prediction. `eigenvalue` caps the top eigenvalue of
        every task's mean x x'; 1 serves whenever |x| <= 1.
        """
        spread = count(n_atoms, "n_atoms") * positive(eigenvalue, "eigenvalue")
        return cls(loss=loss, radius=radius, lipschitz=positive(slope, "slope") * math.sqrt(spread))

    @property
    def comparator(self) -> str:
        if self.radius is None:
            return "each task's best linear predictor w, charged |w|^2 / (2 step n_rows)"
        return f"each task's best linear predictor of length at most {self.radius:g}"

    def step_for(self, n_rows: int) -> float:
        """Return the step on a task of `n_rows`."""
        if self.step is not None:
            return float(self.step)
        assert self.radius is not None and self.lipschitz is not None  # noqa: PT018
        return self.radius / (self.lipschitz * math.sqrt(max(n_rows, 1)))

    def predict_online(self, features: Floats, y: Floats) -> Floats:
        return self._descend(features, y, len(y))[0]

    def predict(self, features: Floats, y: Floats, queries: Floats, n_learned: int) -> Floats:
        return queries @ self._descend(features, y, n_learned)[1]

    def hindsight(self, features: Floats, y: Floats, predictions: Floats) -> Hindsight:
        n_rows, step = len(y), self.step_for(len(y))
        slopes = losses_and_slopes(self.loss, predictions, y)[1]
        drift = step * float(slopes**2 @ np.sum(features**2, axis=1)) / (2 * n_rows)
        charge = 1 / (2 * step * n_rows)
        if self.radius is None:
            return Hindsight(best_loss(features, y, self.loss, ridge=charge), drift)
        best = best_loss(features, y, self.loss, radius=self.radius)
        return Hindsight(best, charge * self.radius**2 + drift)

    def regret(self, n_rows: int) -> float | None:
        if self.radius is None or self.lipschitz is None:
            return None
        return gradient_bound(
            radius=self.radius, lipschitz=self.lipschitz, n_rows=n_rows, step=self.step
        )

    def _descend(self, features: Floats, y: Floats, n_learned: int) -> tuple[Floats, Floats]:
        rows = Rows.of_task(features[:n_learned], y[:n_learned], self.step_for(len(y)))
        predictions, _, coef = descend(
            KINDS[self.loss],
            np.ascontiguousarray(rows.x[:, :, None]),
            np.ascontiguousarray(rows.y),
            rows.steps,
            rows.shares,
            rows.firsts,
            float(self.radius or math.inf),
            np.zeros((features.shape[1], 1)),
        )
        return predictions[:, 0], coef[:, 0]
