"""EWA-LL over a finite set of representations (Alquier, Mai and Pontil, 2017)."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, count, fraction
from headstart.aggregation.bounds import monte_carlo_bound
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.published.descent import row_losses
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
    vacuous_notes,
)
from headstart.predict.published.task_learners import (
    BayesianLinear,
    TaskLearner,
    read_learner,
    restore_learner,
    store_learner,
)
from headstart.storage.pickles import public
from headstart.storage.records import from_plain, refuse_unknown
from headstart.storage.store import ModelStore

FORMS = ("integrated", "randomised", "monte_carlo")


@dataclass
class _Run:
    """The form, and sums over tasks of mean losses. Arrays have one entry a representation.

    `n_uncovered` counts the tasks on which the learner stated no regret, and `n_broken_promises`
    those on which it stated more than its settings had promised.
    """

    form: str
    n_draws: int
    best_losses: Floats
    regret_bounds: Floats
    loss: float = 0.0
    n_uncovered: int = 0
    n_broken_promises: int = 0
    lengths_differ: bool = False


@public("headstart.predict")
class EWALL(Chooser):
    """Learn which representation suits a stream of tasks, by exponential weights.

    A fresh `learner` runs through each task under every representation g. After the task, g's
    weight is multiplied by exp(-rate * its mean loss). Tasks may differ in length.

    Parameters
    ----------
    representations : dict or list of functions or scikit-learn transformers
        Each maps a task's x, as you pass it, to (n_rows, k) features. A copy of an unfitted
        transformer is fitted to the first task's x, without y, and then kept fixed.
    learner : TaskLearner, default BayesianLinear()
        It also sets the loss.
    form : {"integrated", "randomised", "monte_carlo"}
        Predict with the weighted mean of all representations, with one draw from the weights for
        each task, or with the mean of `n_draws` draws.
    n_draws : int
    prior : dict or list of positive weights, optional
    rate : "auto", "theory" or float
        "auto" is AdaHedge, which needs no tuning. "theory" is (2 / loss_cap) sqrt(2 log|G| / T).
    horizon : int, optional
        The T of "theory". Without it, each task takes its own number as T.
    loss_cap : float
        The greatest mean loss of a task. Only "theory" and `risk_bound` use it.
    random_state : int, Generator or None
    """

    def __init__(
        self,
        representations: Maps,
        *,
        learner: TaskLearner | None = None,
        form: str = "integrated",
        n_draws: int = 10,
        prior: PriorWeights = None,
        rate: float | str = "auto",
        horizon: int | None = None,
        loss_cap: float = 1.0,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        self._maps = Representations.read(representations, read_seed(random_state))
        self._learner = BayesianLinear() if learner is None else read_learner(learner)
        names = list(self._maps.maps)
        self._account = Account.start(names, prior, rate, horizon, loss_cap)
        n_draws = 1 if choice(form, "form", FORMS) == "randomised" else count(n_draws, "n_draws")
        self._run = _Run(form, n_draws, np.zeros(len(names)), np.zeros(len(names)))

    def learn_task(self, x: Any, y: Any) -> Floats:
        """Learn one task; return each row's loss, taken before learning that row."""
        loss = self._learner.loss
        return row_losses(loss, self.play_task(x, y), read_targets(y, loss))

    def play_task(self, x: Any, y: Any) -> Floats:
        """Learn one task; return each row's prediction, taken before learning that row."""
        learner, run, account = self._learner, self._run, self._account
        targets = read_targets(y, learner.loss)
        maps = self._maps_for(x)
        predictions = np.empty((len(targets), len(account.names)))
        losses, judged = np.empty(len(account.names)), []
        for g, name in enumerate(account.names):
            features = maps.apply(name, x, len(targets))
            predictions[:, g] = learner.predict_online(features, targets)
            with np.errstate(over="ignore"):
                losses[g] = row_losses(learner.loss, predictions[:, g], targets).mean()
            if not losses[g] <= LARGEST_LOSS:
                raise InputError(
                    f"the learner diverged under representation {name!r}: "
                    "scale its features or y down, or take a smaller step"
                )
            judged.append(learner.hindsight(features, targets, predictions[:, g]))
        mixed = predictions @ self._mix()
        promise = learner.regret(len(targets))

        if len(covered := [entry for entry in judged if entry is not None]) == len(judged):
            best, bounds = np.array(covered).T
            run.best_losses, run.regret_bounds = run.best_losses + best, run.regret_bounds + bounds
            run.n_broken_promises += promise is not None and bool(bounds.max() > promise * 1.000001)
        else:
            run.n_uncovered += 1
        run.loss += float(row_losses(learner.loss, mixed, targets).mean())
        run.lengths_differ |= len(targets) * account.n_tasks != account.n_rows
        account.record(losses, len(targets))
        self._maps = maps
        return mixed

    def fit_task(self, x: Any, y: Any) -> TaskPredictor:
        """Return the next task's predictor after all of these rows. The model does not change."""
        targets = read_targets(y, self._learner.loss)
        return self._predictor(x, targets, self._mix(), [len(targets)])

    def online_to_batch(
        self,
        x: Any,
        y: Any,
        *,
        average: bool = True,
        random_state: int | np.random.Generator | None = None,
    ) -> TaskPredictor:
        """Return the predictor for a future task that `risk_bound` covers.

        It averages over the representations as past tasks weighed them, and over the learner's
        predictors before each of these rows. With `average=False` it draws one of each instead,
        as published. The model does not change.
        """
        require_tasks(self._account.n_tasks)
        targets = read_targets(y, self._learner.loss)
        mix = self._account.summed_weights / self._account.n_tasks
        if average:
            return self._predictor(x, targets, mix, range(len(targets)))
        rng = stream(read_seed(random_state))
        drawn = rng.multinomial(1, mix).astype(float)
        return self._predictor(x, targets, drawn, [int(rng.random() * len(targets))])

    def risk_bound(self) -> float:
        """Return the limit on `online_to_batch`'s excess risk. All tasks have one length.

        The excess is over the best representation with each task's best predictor, in expectation
        over past and future tasks. Tasks are independent draws from one environment, and so are
        a task's rows. `loss_cap` and the learner's promise must hold for all of them: the tasks
        seen are checked.
        """
        account = self._account
        require_tasks(account.n_tasks)
        promise = self._learner.regret(account.n_rows // account.n_tasks)
        if promise is None or self._run.n_uncovered:
            raise InputError(
                "a risk bound needs a learner that promises its regret beforehand: "
                "FiniteHypotheses, or OnlineGradient with radius and lipschitz"
            )
        if self._run.lengths_differ:
            raise InputError("a risk bound needs tasks that all have the same number of rows")
        if account.n_over_cap:
            raise InputError(f"{account.n_over_cap:,} tasks passed loss_cap={account.loss_cap:g}")
        if self._run.n_broken_promises:
            raise InputError(f"{self._run.n_broken_promises:,} tasks broke the learner's promise")
        return promise + account.worst_case()

    def certificate(self, *, hindsight: bool = False, failure: float = 0.05) -> Certificate:
        """Return the run's regret and its bound, in sums over tasks of the mean loss.

        The comparator is the best representation with the same within-task learner. With
        `hindsight` it is the theorem's, which also knows each task's best predictor, and the bound
        adds the learner's regret. The bound of a form that draws fails with probability at most
        `failure`.
        """
        account, run = self._account, self._run
        require_tasks(account.n_tasks)
        bounds, assumptions = account.bounds(), account.assumptions()
        if run.form != "randomised":
            assumptions.append(f"A convex loss (checked: the {self._learner.loss} loss is one).")
        if run.form != "integrated":
            bounds = bounds + account.n_tasks * monte_carlo_bound(
                n_draws=run.n_draws,
                n_tasks=account.n_tasks,
                failure=fraction(failure, "failure"),
                loss_cap=math.sqrt(account.squared_ranges / account.n_tasks),
            )
            assumptions.append(
                "No task depends on the draws (not checked). "
                f"The bound then fails with probability at most {failure:g}."
            )
        totals, partner = account.totals, "the same within-task learner"
        if hindsight:
            if run.n_uncovered:
                raise InputError("no bound covers this learner's regret within a task")
            totals, partner = run.best_losses, self._learner.comparator
            bounds = bounds + run.regret_bounds
        g = int(totals.argmin())
        return Certificate(
            loss_name=f"{self._learner.loss} loss, averaged within each task",
            n_rounds=account.n_tasks,
            loss=run.loss,
            comparator=f"representation {account.names[g]!r} with {partner}",
            regret=run.loss - float(totals[g]),
            bound=float(bounds[g]),
            assumptions=tuple(assumptions),
            expert_losses=account.named(account.totals),
            notes=tuple(vacuous_notes(bounds[g], run.loss)),
        )

    def summary(self) -> dict[str, Any]:
        """Return the counts, the main settings and the weights, ready for JSON."""
        return self._account.summary("EWALL", form=self._run.form, loss=self._learner.loss)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. `headstart.load` asks for `representations` again.

        It asks for `learner` too, if that holds your own code.
        """
        ModelStore(path).write(self, "EWALL", self._state())

    def _state(self) -> dict[str, Any]:
        """The summary is stored for a reader who lacks the user's code."""
        learner = store_learner(self._learner)
        return self._state_with(summary=self.summary(), run=self._run, learner=learner)

    def _callables(self) -> dict[str, Any]:
        return {"representations": self.representations, "learner": self._learner}

    @classmethod
    def _from_state(
        cls,
        state: dict[str, Any],
        *,
        representations: Maps | None = None,
        learner: TaskLearner | None = None,
    ) -> Self:
        model = cls._restored(state, representations)
        model._run = from_plain(_Run, state["run"])
        refuse_unknown(state, ("representations", "account", "summary", "run", "learner"))
        model._learner = restore_learner(state["learner"], learner)
        return model

    def _mix(self) -> Floats:
        weights, n_draws = self._account.weights(), self._run.n_draws
        if self._run.form == "integrated":
            return weights
        rng = stream(self._maps.seed, self._account.n_tasks)
        return rng.multinomial(n_draws, weights) / n_draws

    def _predictor(self, x: Any, y: Floats, mix: Floats, moments: Sequence[int]) -> TaskPredictor:
        """Mix the representations; under each, average the predictors after `moments` rows."""
        maps, learner = self._maps_for(x), self._learner
        weights = {name: share for name, share in self._account.named(mix).items() if share > 0}
        seen = {name: maps.apply(name, x, len(y)) for name in weights}

        def predict_under(name: str, rows: Any) -> Floats:
            queries = maps.apply(name, rows, n_features=seen[name].shape[1])
            total = sum(learner.predict(seen[name], y, queries, n) for n in moments)
            return np.asarray(total / len(moments))

        return TaskPredictor(
            lambda rows: np.asarray(sum(w * predict_under(g, rows) for g, w in weights.items())),
            weights,
        )
