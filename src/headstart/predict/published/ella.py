"""ELLA for regression and classification (Ruvolo and Eaton, 2013)."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import expit

from headstart._utils.arrays import Floats
from headstart._utils.settings import choice, count, non_negative, positive
from headstart._utils.threads import one_blas_thread
from headstart.basis.ella import Ella
from headstart.errors import InputError, LimitError
from headstart.predict.published.hindsight import best_codes
from headstart.predict.published.inputs import read_features, read_task
from headstart.storage.pickles import PickledAsState, public
from headstart.storage.records import from_plain, to_plain
from headstart.storage.store import ModelStore
from headstart.tables.columns import label

MAX_BASIS_ENTRIES = 5000  # each task solves a system of this order


@dataclass
class _Task:
    """A task's place in the core, and rows [x y] that stand for its `n_rows` observations."""

    number: int
    rows: Floats
    n_rows: int


@dataclass
class _Run:
    loss: str
    task_ridge: float
    intercept: bool
    core: Ella
    tasks: dict[str, _Task] = field(default_factory=dict)


@public("headstart.predict")
class ELLA(PickledAsState):
    """Fit each task alone, then write it as a sparse mix of a shared basis and refit the basis.

    A task predicts with basis @ its code, so later tasks improve earlier ones. Tasks may return
    with more rows. ELLA has no regret bound, and its penalties depend on the units of x and y.

    Parameters
    ----------
    n_features, n_atoms : int
    loss : {"squared", "logistic"}
    sparsity : float
        The paper's mu, the penalty on |code|_1.
    ridge : float
        The paper's lambda, the penalty on |basis|^2.
    task_ridge : float
        The penalty on |coefficients|^2, beside the summed loss, when a task is fitted alone. It
        lets a task have fewer rows than features, or a single class.
    intercept : bool
        Add a feature that is always 1, after the others.
    """

    def __init__(
        self,
        *,
        n_features: int,
        n_atoms: int,
        loss: str = "squared",
        sparsity: float = 1e-2,
        ridge: float = 1e-3,
        task_ridge: float = 1e-2,
        intercept: bool = True,
    ) -> None:
        d, k = count(n_features, "n_features") + bool(intercept), count(n_atoms, "n_atoms")
        if d * k > MAX_BASIS_ENTRIES:
            raise LimitError(
                f"a basis of {d:,} by {k:,} is past ELLA's limit of {MAX_BASIS_ENTRIES:,} entries: "
                "use fewer features or atoms"
            )
        sparsity, ridge = non_negative(sparsity, "sparsity"), positive(ridge, "ridge")
        self._run = _Run(
            choice(loss, "loss", ("squared", "logistic")),
            positive(task_ridge, "task_ridge"),
            bool(intercept),
            Ella.start(d, k, sparsity=sparsity, ridge=ridge),
        )

    @property
    def basis(self) -> Floats:
        """The shared basis, (n_features, n_atoms), with a last row for the intercept."""
        return self._run.core.basis.copy()

    @property
    def codes(self) -> dict[str, Floats]:
        """Each task's sparse code, (n_atoms,)."""
        codes = self._run.core.codes
        return {name: codes[task.number].copy() for name, task in self._run.tasks.items()}

    def learn_task(self, x: Any, y: Any, *, task: object) -> None:
        """Learn a batch of rows. A `task` that returns is refitted to all of its rows."""
        state, name = self._run, _name(task)
        features, targets = read_task(x, y, state.loss, self._n_features)
        rows = np.column_stack([self._design(features), targets])
        known = state.tasks.get(name) or _Task(len(state.tasks), rows[:0], 0)
        rows, n_rows = np.vstack([known.rows, rows]), known.n_rows + len(rows)
        with one_blas_thread():
            if state.loss == "squared":  # fewer rows with the same cross products
                rows = np.asarray(np.linalg.qr(rows, mode="r"))
            design = rows[:, :-1]
            theta = fit_alone(design, rows[:, -1], state.loss, state.task_ridge)
            chances = expit(design @ theta)
            weights = chances * (1 - chances) if state.loss == "logistic" else np.ones(len(rows))
            state.core.update(known.number, theta, design.T * weights @ design / (2 * n_rows))
        state.tasks[name] = _Task(known.number, rows, n_rows)

    def predict(self, x: Any, *, task: object) -> Floats:
        """Return numbers, or the log odds of class 1. An unknown `task` takes the mean code."""
        core, known = self._run.core, self._run.tasks.get(_name(task))
        if known is None:
            coef = core.basis @ core.codes.sum(axis=0) / max(core.n_tasks, 1)
        else:
            coef = core.coefficients(known.number)
        return np.asarray(self._design(read_features(x, "x", self._n_features)) @ coef)

    def summary(self) -> dict[str, Any]:
        """Return the counts and the main settings, ready for JSON."""
        state = self._run
        return {
            "kind": "ELLA",
            "n_tasks": len(state.tasks),
            "n_rows": sum(task.n_rows for task in state.tasks.values()),
            "n_features": self._n_features,
            "n_atoms": len(state.core.uses),
            "loss": state.loss,
            "sparsity": state.core.sparsity,
            "ridge": state.core.ridge,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. With the logistic loss, the file holds every row."""
        ModelStore(path).write(self, "ELLA", self._state())

    def _state(self) -> dict[str, Any]:
        return dict(to_plain(self._run))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        model._run = from_plain(_Run, state)
        return model

    @property
    def _n_features(self) -> int:
        return len(self._run.core.basis) - self._run.intercept

    def _design(self, features: Floats) -> Floats:
        return np.hstack([features, np.ones((len(features), int(self._run.intercept)))])


def fit_alone(design: Floats, y: Floats, loss: str, ridge: float) -> Floats:
    """Return the coefficients that minimise one task's summed loss + ridge * |coefficients|^2."""
    return best_codes(design, y, np.array([0, len(y)]), loss, ridge=ridge / len(y)).codes.ravel()


def _name(task: object) -> str:
    if (name := label(task)) is None:
        raise InputError(f"task must name a task, got {task!r}")
    return name
