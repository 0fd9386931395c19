"""EWA-TL, for tasks that arrive as batches (Alquier, Mai and Pontil, 2017)."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.base import is_classifier

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, fraction, non_negative, positive
from headstart.aggregation.bounds import vc_penalty
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.published.descent import CLASS_LOSSES, KINDS, row_losses
from headstart.predict.published.inputs import read_seed, read_targets, stream
from headstart.predict.published.representations import (
    LARGEST_LOSS,
    Account,
    Chooser,
    Maps,
    PriorWeights,
    Representations,
    TaskPredictor,
    require_tasks,
    seeded_copy,
    vacuous_notes,
)
from headstart.storage.pickles import public
from headstart.storage.records import from_plain, refuse_unknown
from headstart.storage.store import ModelStore
from headstart.tables.columns import as_labels
from headstart.tables.frames import read_column

Penalty: TypeAlias = Callable[[str, int, float], float]


@dataclass
class _Run:
    """The settings, and each representation's summed `penalties`."""

    loss: str
    failure: float
    vc_dimensions: dict[str, float] | None
    has_own_penalty: bool
    penalties: Floats


@public("headstart.predict")
class EWATL(Chooser):
    """Learn which representation suits tasks that each arrive as one batch.

    A copy of `estimator` is fitted to each task under every representation g. Then g's weight is
    multiplied by exp(-rate * (its training risk + its penalty)). With no penalty, the weights
    favour whichever representation overfits most.

    Parameters
    ----------
    representations : dict or list of functions or scikit-learn transformers
        As for `EWALL`.
    estimator : scikit-learn estimator
    loss : {"zero_one", "squared", "absolute", "hinge", "logistic"}, optional
        By default "zero_one" for a classifier, with any labels, and "squared" otherwise. "hinge"
        and "logistic" score the estimator's `decision_function`, or else its log odds.
    vc_dimension : float or dict of str to float, optional
        The VC dimension of the estimator's class under each representation, for `vc_penalty`.
    penalty : function (name, n_rows, failure) -> float, optional
        Your own limit on |training risk - true risk| under the representation of that name, which
        fails with probability at most `failure`.
    failure : float
        The chance that any penalty fails, over all tasks and representations together.
    prior, rate, horizon, loss_cap, random_state
        As for `EWALL`. `loss_cap` includes the penalty.
    """

    def __init__(
        self,
        representations: Maps,
        *,
        estimator: Any,
        loss: str | None = None,
        vc_dimension: float | Mapping[str, float] | None = None,
        penalty: Penalty | None = None,
        failure: float = 0.05,
        prior: PriorWeights = None,
        rate: float | str = "auto",
        horizon: int | None = None,
        loss_cap: float = 1.0,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        self._maps = Representations.read(representations, read_seed(random_state))
        self._estimator, self._penalty = _read_estimator(estimator), penalty
        names = list(self._maps.maps)
        self._account = Account.start(names, prior, rate, horizon, loss_cap)
        usual = "zero_one" if is_classifier(estimator) else "squared"
        loss = choice(loss or usual, "loss", KINDS)
        if is_classifier(estimator) != (loss in CLASS_LOSSES):
            raise InputError(f"the {loss} loss does not suit {type(estimator).__name__}")
        if penalty is not None and not callable(penalty):
            raise InputError("penalty must be a function of (name, n_rows, failure)")
        if vc_dimension is not None and (penalty is not None or loss != "zero_one"):
            raise InputError("vc_dimension needs the zero_one loss, and no other penalty")
        self._run = _Run(
            loss,
            fraction(failure, "failure"),
            _read_dimensions(vc_dimension, names),
            penalty is not None,
            np.zeros(len(names)),
        )

    def learn_task(self, x: Any, y: Any) -> TaskPredictor:
        """Learn one task; return its predictor, under a representation drawn before seeing it."""
        account, targets = self._account, self._targets(y)
        maps, drawn = self._maps_for(x), self._draw()
        risks = np.empty(len(account.names))
        for g, name in enumerate(account.names):
            features = maps.apply(name, x, len(targets))
            predict = self._fit(features, targets)
            risks[g] = self._risk(predict(features), targets)
            if name == drawn:
                predictor = _composed(maps, name, predict, features.shape[1])
        penalties = np.array([self._penalty_of(name, len(targets)) for name in account.names])
        if not np.all(risks + penalties <= LARGEST_LOSS):
            raise InputError(f"a training risk plus its penalty is NaN or past {LARGEST_LOSS:g}")
        account.record(risks + penalties, len(targets))
        self._maps, self._run.penalties = maps, self._run.penalties + penalties
        return predictor

    def fit_task(self, x: Any, y: Any) -> TaskPredictor:
        """Return the predictor that `learn_task` would. The model does not change."""
        maps, name, targets = self._maps_for(x), self._draw(), self._targets(y)
        features = maps.apply(name, x, len(targets))
        return _composed(maps, name, self._fit(features, targets), features.shape[1])

    def certificate(self) -> Certificate:
        """Return the regret in training risk plus penalty, and what follows for the true risk."""
        account, run = self._account, self._run
        require_tasks(account.n_tasks)
        g, loss = int(account.totals.argmin()), account.expected_loss
        bounds, assumptions = account.bounds(), account.assumptions()
        notes = vacuous_notes(bounds[g], loss)
        if run.vc_dimensions is None and not run.has_own_penalty:
            notes.append("With no penalty, nothing follows for the true risk.")
        else:
            assumptions += [
                "For the true risk: a task's rows are independent draws (not checked).",
                "For the true risk: the penalty is valid for the estimator's class, and the "
                "estimator minimises the training risk over that class (not checked).",
            ]
            risk, excess = loss / account.n_tasks, np.max(bounds + 4 * run.penalties)
            notes.append(
                f"With probability {1 - run.failure:g}, the true risk, averaged over tasks and "
                f"weights, is at most {risk:.6g}, and within {excess / account.n_tasks:.6g} "
                "of the best representation's least."
            )
            if run.loss == "zero_one" and risk >= 0.5:
                notes.append("That risk is too large to mean anything: a coin's is 0.5.")
            elif excess >= loss:
                notes.append("That margin is too large to mean anything: it passes the risk.")
        return Certificate(
            loss_name=f"training risk ({run.loss}) plus penalty, averaged over the weights",
            n_rounds=account.n_tasks,
            loss=loss,
            comparator=f"representation {account.names[g]!r} with the same estimator",
            regret=loss - float(account.totals[g]),
            bound=float(bounds[g]),
            assumptions=tuple(assumptions),
            expert_losses=account.named(account.totals),
            notes=tuple(notes),
        )

    def summary(self) -> dict[str, Any]:
        """Return the counts, the main settings and the weights, ready for JSON."""
        return self._account.summary("EWATL", loss=self._run.loss)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. `headstart.load` asks for your functions and estimator again."""
        ModelStore(path).write(self, "EWATL", self._state())

    def _state(self) -> dict[str, Any]:
        return self._state_with(summary=self.summary(), run=self._run)

    def _callables(self) -> dict[str, Any]:
        own = {"estimator": self._estimator, "penalty": self._penalty}
        return {"representations": self.representations, **own}

    @classmethod
    def _from_state(
        cls,
        state: dict[str, Any],
        *,
        representations: Maps | None = None,
        estimator: Any = None,
        penalty: Penalty | None = None,
    ) -> Self:
        model = cls._restored(state, representations)
        model._run = from_plain(_Run, state["run"])
        refuse_unknown(state, ("representations", "account", "summary", "run"))
        if estimator is None or model._run.has_own_penalty != (penalty is not None):
            rest = ", penalty=..." if model._run.has_own_penalty else ""
            raise InputError(
                "this model was built on your own code: "
                f"call load(path, representations=..., estimator=...{rest})"
            )
        model._estimator, model._penalty = _read_estimator(estimator), penalty
        return model

    def _draw(self) -> str:
        rng = stream(self._maps.seed, self._account.n_tasks)
        return str(rng.choice(np.array(self._account.names, object), p=self._account.weights()))

    def _targets(self, y: Any) -> NDArray[Any]:
        if self._run.loss != "zero_one":
            return read_targets(y, self._run.loss)
        labels = read_column(y)
        if labels.ndim != 1 or None in as_labels(labels)[1]:
            raise InputError("y must be flat, with no missing label")
        return labels

    def _fit(self, features: Floats, y: NDArray[Any]) -> Callable[[Floats], NDArray[Any]]:
        loss = self._run.loss
        if loss in CLASS_LOSSES and np.all(y == y[0]):  # most classifiers refuse a single class
            # The log odds are those of Laplace's rule of succession.
            margin = np.log(len(y) + 1.0) if loss == "logistic" else 1.0
            constant = y[:1] if loss == "zero_one" else margin * y[:1]
            return lambda rows: np.repeat(constant, len(rows))
        fitted = seeded_copy(self._estimator, self._maps.seed).fit(features, y)
        if loss not in ("hinge", "logistic"):
            return lambda rows: np.ravel(fitted.predict(rows))
        if hasattr(fitted, "decision_function"):
            return lambda rows: np.ravel(fitted.decision_function(rows))
        return lambda rows: logit(np.clip(fitted.predict_proba(rows)[:, 1], 1e-12, 1 - 1e-12))

    def _risk(self, predictions: NDArray[Any], y: NDArray[Any]) -> float:
        if self._run.loss == "zero_one":
            return float(np.mean(predictions != y))
        return float(row_losses(self._run.loss, predictions.astype(float), y).mean())

    def _penalty_of(self, name: str, n_rows: int) -> float:
        # Over tasks t = 1, 2, ... the shares 1 / (t (t + 1)) sum to 1, so no horizon is needed.
        t = self._account.n_tasks + 1
        failure = self._run.failure / (t * (t + 1) * len(self._account.names))
        if self._penalty is not None:
            return non_negative(self._penalty(name, n_rows, failure), f"the penalty of {name!r}")
        if self._run.vc_dimensions is None:
            return 0.0
        return vc_penalty(dimension=self._run.vc_dimensions[name], n_rows=n_rows, failure=failure)


def _composed(
    maps: Representations, name: str, predict: Callable[[Floats], NDArray[Any]], n_features: int
) -> TaskPredictor:
    return TaskPredictor(lambda x: predict(maps.apply(name, x, n_features=n_features)), {name: 1.0})


def _read_estimator(estimator: Any) -> Any:
    needed = ("fit", "predict", "get_params")
    if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in needed):
        raise InputError(f"estimator must be a scikit-learn estimator, got {estimator!r}")
    return estimator


def _read_dimensions(
    given: float | Mapping[str, float] | None, names: list[str]
) -> dict[str, float] | None:
    if given is None:
        return None
    dimensions = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    if set(dimensions) != set(names):
        raise InputError(f"vc_dimension must give one number to each of {names}")
    return {name: positive(dimensions[name], "vc_dimension") for name in names}
