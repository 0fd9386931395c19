"""EWA-LL over dictionaries with unit columns (Alquier, Mai and Pontil, 2017), by sampling."""

import math
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, count, positive, positive_or
from headstart._utils.threads import one_blas_thread
from headstart.aggregation.adahedge import mixability_gap
from headstart.aggregation.bounds import dictionary_rate, gradient_bound, sharp_dictionary_bound
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError, LimitError
from headstart.predict.published.descent import (
    Rows,
    losses_and_slopes,
    replay,
    row_losses,
    steepest_slope,
)
from headstart.predict.published.hindsight import best_dictionary
from headstart.predict.published.inputs import (
    read_features,
    read_seed,
    read_targets,
    read_task,
    stream,
)
from headstart.predict.published.representations import (
    LARGEST_LOSS,
    RATES,
    TaskPredictor,
    require_tasks,
    vacuous_notes,
)
from headstart.predict.published.samplers import Population, rejuvenate, walk
from headstart.predict.published.task_learners import OnlineGradient
from headstart.storage.pickles import PickledAsState, public
from headstart.storage.records import from_plain, refuse_unknown, to_plain
from headstart.storage.store import ModelStore

MAX_ENTRIES = 10**8  # n_features * n_atoms * n_particles

_SAMPLERS = {"particles": rejuvenate, "metropolis": walk}
_DIVERGED = 1e6  # times the loss of predicting 0, for a gradient that is not projected


@dataclass(frozen=True)
class _Settings:
    sampler: str
    rate: float | str
    n_moves: int
    horizon: int | None
    loss_cap: float
    learner: OnlineGradient
    seed: int


@dataclass(frozen=True)
class _Run:
    """`loss` sums the tasks' mean losses, and `gap` is AdaHedge's, as the population sees it."""

    population: Population
    loss: float = 0.0
    gap: float = 0.0
    n_tasks: int = 0
    n_rows: int = 0


@public("headstart.predict")
class DictionaryLearner(PickledAsState):
    """Learn a few directions that all tasks share, while each task learns its own code online.

    A dictionary D is (n_features, n_atoms) with unit columns, and a task predicts x @ D @ code, by
    online gradient from a code of 0. A sampler follows the posterior exp(-rate * D's summed mean
    losses). It replays past tasks, so the model keeps every row. There is no intercept.

    Parameters
    ----------
    n_features, n_atoms : int
    sampler : {"particles", "metropolis"}
        "particles" predicts with the weighted mean of `n_particles` dictionaries, and moves them
        only when their weights grow uneven. "metropolis" is the published chain: it plays one
        dictionary and moves after every task, so its cost grows as the square of the tasks.
    rate : "auto", "theory" or float
        "auto" is n_features * n_atoms / AdaHedge's gap, and follows the units of the loss.
        "theory" is (2 / loss_cap) sqrt(n_features * n_atoms / T), and learns very slowly.
    step : float or "theory"
        The step within a task. 0.1 suits features of spread up to 1. "theory" needs `radius`, and
        is that of `OnlineGradient.for_dictionary`.
    loss : {"squared", "absolute", "hinge", "logistic"}
    radius : float, optional
        The greatest length of a code.
    n_particles : int
    n_moves : int
        Metropolis-Hastings moves after each task, or after each resampling.
    proposal_scale : float
        The spread of a move in each entry. Particles tune it towards 25% acceptance.
    horizon : int, optional
        The T of "theory". Without it, each task takes its own number as T.
    loss_cap, eigenvalue : float
        For "theory": the greatest loss, and the greatest top eigenvalue of a task's mean x x'.
    random_state : int, Generator or None
    """

    def __init__(
        self,
        *,
        n_features: int,
        n_atoms: int,
        sampler: str = "particles",
        rate: float | str = "auto",
        step: float | str = 0.1,
        loss: str = "squared",
        radius: float | None = None,
        n_particles: int = 128,
        n_moves: int = 10,
        proposal_scale: float = 0.1,
        horizon: int | None = None,
        loss_cap: float = 1.0,
        eigenvalue: float = 1.0,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        shape = (
            count(n_features, "n_features"),
            count(n_atoms, "n_atoms"),
            count(n_particles, "n_particles", least=4),
        )
        if math.prod(shape) > MAX_ENTRIES:
            raise LimitError(f"n_features * n_atoms * n_particles is past {MAX_ENTRIES:,}")
        loss_cap, eigenvalue = positive(loss_cap, "loss_cap"), positive(eigenvalue, "eigenvalue")
        if not isinstance(step := positive_or(step, "step", ["theory"]), str):
            learner = OnlineGradient(loss=loss, step=step, radius=radius)
        else:
            learner = OnlineGradient.for_dictionary(
                loss=loss,
                n_atoms=n_atoms,
                radius=positive(radius, 'with step="theory", radius'),
                slope=steepest_slope(loss, loss_cap),
                eigenvalue=eigenvalue,
            )
        self._settings = _Settings(
            choice(sampler, "sampler", _SAMPLERS),
            positive_or(rate, "rate", RATES),
            count(n_moves, "n_moves"),
            None if horizon is None else count(horizon, "horizon"),
            loss_cap,
            learner,
            read_seed(random_state),
        )
        scale = positive(proposal_scale, "proposal_scale")
        self._run = _Run(Population.from_prior(*shape, scale, stream(self._settings.seed)))
        self._history: list[Rows] = []

    @property
    def dictionary(self) -> Floats:
        """The chain's state, or the particle with the least loss, (n_features, n_atoms)."""
        population = self._run.population
        best = -1 if self._settings.sampler == "metropolis" else population.totals.argmin()
        return population.dictionaries[:, :, best].copy()

    @property
    def effective_sample_size(self) -> float:
        """1 / the sum of the squared weights that play the next task. It is 1 for the chain."""
        return float(1 / np.sum(self._mix() ** 2))

    @property
    def acceptance_rate(self) -> float | None:
        """The share of all moves that were accepted, or None before the first."""
        population = self._run.population
        return population.n_accepted / population.n_proposed if population.n_proposed else None

    def learn_task(self, x: Any, y: Any) -> Floats:
        """Learn one task; return each row's loss, taken before learning that row."""
        loss = self._settings.learner.loss
        return row_losses(loss, self.play_task(x, y), read_targets(y, loss))

    def play_task(self, x: Any, y: Any) -> Floats:
        """Learn one task; return each row's prediction, taken before learning that row."""
        settings, run, learner = self._settings, self._run, self._settings.learner
        rows, population = self._rows(x, y, least=1), run.population
        losses, _, predictions = self._play(rows)
        gap = run.gap + mixability_gap(losses, population.weights, population.rate or math.inf)
        history = [*self._history, rows]

        def score(dictionaries: Floats) -> Floats:
            history[:] = [Rows.join(history)]
            return replay(history[0], dictionaries, learner.loss, learner.radius)[0]

        population = population.reweighted(losses, self._rate(gap, run.n_tasks + 1))
        rng = stream(settings.seed, run.n_tasks)
        with one_blas_thread():
            population = _SAMPLERS[settings.sampler](population, score, settings.n_moves, rng)
        self._run = _Run(
            population=population,
            loss=run.loss + float(row_losses(learner.loss, predictions, rows.y).mean()),
            gap=gap,
            n_tasks=run.n_tasks + 1,
            n_rows=run.n_rows + len(rows.y),
        )
        self._history = history
        return predictions

    def fit_task(self, x: Any, y: Any) -> TaskPredictor:
        """Return the next task's predictor after all of these rows. The model does not change."""
        codes = self._play(self._rows(x, y, least=0))[1]
        coef = np.einsum("dkn,kn->d", self._run.population.dictionaries, codes * self._mix())
        return TaskPredictor(lambda rows: read_features(rows, "x", len(coef)) @ coef, {})

    def certificate(self) -> Certificate:
        """Return the regret against the best dictionary that a search finds. It has no bound."""
        run, settings = self._run, self._settings
        require_tasks(run.n_tasks)
        varies = settings.rate == "auto" or (settings.rate == "theory" and not settings.horizon)
        return _certify_sampler(
            Rows.join(self._history).tasks(),
            settings.learner,
            self.dictionary,
            loss=run.loss,
            rate=None if varies else run.population.rate,
        )

    def summary(self) -> dict[str, Any]:
        """Return the counts, the main settings and the sampler's diagnostics, ready for JSON."""
        population = self._run.population
        return {
            "kind": "DictionaryLearner",
            "n_tasks": self._run.n_tasks,
            "n_rows": self._run.n_rows,
            "n_features": population.dictionaries.shape[0],
            "n_atoms": population.dictionaries.shape[1],
            "loss": self._settings.learner.loss,
            "sampler": self._settings.sampler,
            "rate": self._settings.rate,
            "current_rate": population.rate,
            "effective_sample_size": self.effective_sample_size,
            "acceptance_rate": self.acceptance_rate,
            "n_rejuvenations": population.n_rejuvenations,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with every row that it has learned."""
        ModelStore(path).write(self, "DictionaryLearner", self._state())

    def _state(self) -> dict[str, Any]:
        history = [Rows.join(self._history)] if self._history else []
        return dict(to_plain({"settings": self._settings, "run": self._run, "history": history}))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        model._settings = from_plain(_Settings, state["settings"])
        model._run = from_plain(_Run, state["run"])
        model._history = from_plain(list[Rows], state["history"])
        refuse_unknown(state, ("settings", "run", "history"))
        return model

    def _rows(self, x: Any, y: Any, *, least: int) -> Rows:
        learner, n_features = self._settings.learner, len(self._run.population.dictionaries)
        features, targets = read_task(x, y, learner.loss, n_features, least=least)
        return Rows.of_task(features, targets, learner.step_for(len(targets)))

    def _mix(self) -> Floats:
        weights = self._run.population.weights
        if self._settings.sampler == "particles":
            return weights
        return np.append(np.zeros(len(weights) - 1), 1.0)

    def _play(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        learner, dictionaries = self._settings.learner, self._run.population.dictionaries
        with one_blas_thread():
            played = replay(rows, dictionaries, learner.loss, learner.radius, self._mix())
        ceiling = LARGEST_LOSS
        if learner.loss == "squared" and learner.radius is None:
            ceiling = min(ceiling, _DIVERGED * float(rows.shares @ rows.y**2))
        if played[0].max() > ceiling:
            raise InputError(
                "online gradient diverged on this task: scale x or y down, or take a smaller step"
            )
        return played

    def _rate(self, gap: float, n_tasks: int) -> float:
        settings = self._settings
        d, k, _ = self._run.population.dictionaries.shape
        if not isinstance(settings.rate, str):
            return settings.rate
        if settings.rate == "auto":  # with no gap, all dictionaries have tied so far
            return d * k / gap if gap > 0 else 0.0
        return dictionary_rate(
            n_features=d, n_atoms=k, n_tasks=settings.horizon or n_tasks, loss_cap=settings.loss_cap
        )


def _certify_sampler(
    tasks: list[tuple[Floats, Floats]],
    learner: OnlineGradient,
    dictionary: Floats,
    *,
    loss: float,
    rate: float | None,
) -> Certificate:
    """Certify a run of summed mean `loss` that ended at `dictionary`. A varying `rate` is None."""
    best = best_dictionary(
        tasks,
        n_atoms=dictionary.shape[1],
        loss=learner.loss,
        radius=learner.radius,
        start=dictionary,
        n_restarts=0,
    )
    premises = {
        "a rate that never changes": rate is not None,
        "a radius for the codes": learner.radius is not None,
        "two features or more": len(dictionary) > 1,
    }
    notes = [
        "A sampler only approximates the posterior, so no theorem covers this run.",
        "The comparator comes from a local search, so the true regret may be larger.",
    ]
    if all(premises.values()) and rate is not None and learner.radius is not None:
        bound = _exact_posterior_bound(tasks, learner, dictionary.shape[1], rate, learner.radius)
        notes.append(f"The exact posterior's expected regret would be at most {bound:.6g}.")
        notes += vacuous_notes(bound, loss)
    return Certificate(
        loss_name=f"{learner.loss} loss, averaged within each task",
        n_rounds=len(tasks),
        loss=loss,
        comparator="the best dictionary found in hindsight, with each task's best code",
        regret=loss - best.loss,
        bound=None,
        assumptions=tuple(
            f"The exact posterior's bound needs {premise} (checked: {str(holds).lower()})."
            for premise, holds in premises.items()
        ),
        notes=tuple(notes),
    )


def _exact_posterior_bound(
    tasks: list[tuple[Floats, Floats]],
    learner: OnlineGradient,
    n_atoms: int,
    rate: float,
    radius: float,
) -> float:
    """Sum the bound over tasks, with constants that hold for every dictionary on these rows."""
    cap, slope, within_task, eigenvalues = 1e-12, 1e-12, [], []
    for x, y in tasks:
        # A convex loss is largest and steepest at the farthest that a prediction can reach.
        reach = radius * np.sqrt(n_atoms) * np.linalg.norm(x, axis=1)
        losses, slopes = losses_and_slopes(learner.loss, np.outer(reach, [-1.0, 1.0]), y)
        cap, slope = max(cap, losses.max(axis=1).mean()), max(slope, np.abs(slopes).max())
        eigenvalues.append(max(np.linalg.norm(x, 2) ** 2 / len(y), 1e-12))
    for (_, y), eigenvalue in zip(tasks, eigenvalues, strict=True):
        lipschitz, step = slope * np.sqrt(n_atoms * eigenvalue), learner.step_for(len(y))
        within_task.append(
            gradient_bound(radius=radius, lipschitz=lipschitz, n_rows=len(y), step=step)
        )
    return len(tasks) * sharp_dictionary_bound(
        rate=rate,
        n_features=tasks[0][0].shape[1],
        n_atoms=n_atoms,
        n_tasks=len(tasks),
        radius=radius,
        slope=slope,
        within_task=float(np.mean(within_task)),
        eigenvalue=float(np.mean(eigenvalues)),
        loss_cap=cap,
    )
