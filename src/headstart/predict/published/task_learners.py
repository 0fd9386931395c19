"""Within-task learners: each starts afresh on a task, and states its own regret."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, count, positive
from headstart.aggregation.bounds import finite_bound, finite_rate, gradient_bound
from headstart.aggregation.fixed_rate import FixedRate
from headstart.errors import InputError
from headstart.predict.families.base import Forecast
from headstart.predict.families.classes import BERNOULLI, moderated
from headstart.predict.families.likelihood import GAUSSIAN, Observed
from headstart.predict.hierarchical.filter import Filters
from headstart.predict.hierarchical.statistics import Past
from headstart.predict.published.descent import (
    CLASS_LOSSES,
    KINDS,
    LINEAR_LOSSES,
    Rows,
    descend,
    losses_and_slopes,
    row_losses,
)
from headstart.predict.published.hindsight import best_loss
from headstart.predict.published.inputs import check_lengths, read_features
from headstart.storage.pickles import public
from headstart.storage.records import to_plain


@public("headstart.predict")
class Hindsight(NamedTuple):
    """On one task: the comparator's mean loss, and a proven limit on the learner's excess."""

    best_loss: float
    regret_bound: float


@runtime_checkable
class TaskLearner(Protocol):
    """What EWA-LL asks of a within-task learner, which keeps nothing between calls.

    `features` is a finite (n_rows, k) float array and `y` is (n_rows,), with classes as -1 and 1.
    """

    @property
    def loss(self) -> str:
        """One of "squared", "absolute", "hinge", "logistic" and "zero_one"."""

    @property
    def comparator(self) -> str:
        """What `hindsight` measures against, in words."""

    def predict_online(self, features: Floats, y: Floats) -> Floats:
        """Return each row's prediction, taken before learning that row."""

    def predict(self, features: Floats, y: Floats, queries: Floats, n_learned: int) -> Floats:
        """Predict `queries` after learning the task's first `n_learned` rows."""

    def hindsight(self, features: Floats, y: Floats, predictions: Floats) -> Hindsight | None:
        """Judge `predict_online`'s predictions, or return None where no theorem covers them."""

    def regret(self, n_rows: int) -> float | None:
        """Return the mean regret that the settings promise before any data, if they do."""


@public("headstart.predict")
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


@public("headstart.predict")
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


@public("headstart.predict")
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


_BUILT_IN: dict[str, type[TaskLearner]] = {
    "BayesianLinear": BayesianLinear,
    "FiniteHypotheses": FiniteHypotheses,
    "OnlineGradient": OnlineGradient,
}


def read_learner(learner: object) -> TaskLearner:
    if isinstance(learner, type) or not isinstance(learner, TaskLearner):
        raise InputError(f"learner must be a TaskLearner such as BayesianLinear(), got {learner!r}")
    choice(learner.loss, "the learner's loss", KINDS)
    return learner


def store_learner(learner: TaskLearner) -> dict[str, Any]:
    """Return the learner's kind and loss, and its settings unless they hold code."""
    kind = type(learner).__name__
    holds_code = _BUILT_IN.get(kind) is not type(learner) or (
        isinstance(learner, FiniteHypotheses) and not isinstance(learner.hypotheses, np.ndarray)
    )
    settings = None if holds_code else to_plain(learner)
    return {"kind": kind, "loss": learner.loss, "settings": settings}


def restore_learner(state: dict[str, Any], given: object) -> TaskLearner:
    if state["settings"] is not None:
        return _BUILT_IN[state["kind"]](**state["settings"])
    if given is None:
        raise InputError(
            f"this model was built on your own {state['kind']}: call load(path, learner=...)"
        )
    learner = read_learner(given)
    if learner.loss != state["loss"]:
        raise InputError(f"this model learned the {state['loss']} loss, not {learner.loss}")
    return learner
