"""The published method's rounds: a free update of L and S, then the projection."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.basis.kronecker import clip_spectrum
from headstart.control.batch import EpisodeBatch
from headstart.control.methods.gradients import Likelihood, cost_gradient, fisher
from headstart.control.published.safe_codes import safe_code
from headstart.control.published.settings import Published, penalties
from headstart.control.published.updates import alternate, chain_rule, natural_chain_rule
from headstart.control.task import Task
from headstart.errors import InputError


@dataclass
class TaskCode:
    """One task's column of S, its unprojected twin in the linearised update, and its data."""

    code: Floats
    free_code: Floats
    loss: Likelihood
    n_rounds: int = 0


@dataclass
class SafeSearch:
    """Every task's policy is `basis` @ its code, and all of them move when the basis does."""

    settings: Published
    basis: Floats
    free_basis: Floats
    columns: list[TaskCode] = field(default_factory=list)

    @classmethod
    def begin(cls, settings: Published, d: int, rank: int, rng: np.random.Generator) -> Self:
        """Start from a random basis: one along the axes can be a saddle that it never leaves."""
        length = math.sqrt(np.clip(1.0, settings.p, settings.q))
        basis = length * np.linalg.qr(rng.standard_normal((d, rank)))[0]
        return cls(settings, basis, basis)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        d, rank = self.basis.shape
        if self.settings.c_max is not None and task.constraint._folds.offsets.size:
            raise InputError(f"task {task.name!r}: c_max needs a constraint given by A and b alone")
        self.columns.append(TaskCode(np.zeros(rank), np.zeros(rank), Likelihood.empty(d)))
        if len(tasks) <= 8 * rank and not any(each.n_episodes for each in tasks):
            # Until there is data, turn the basis towards the first tasks' safe gains.
            safe = np.array([each.safe_coefficients for each in tasks])
            axes = np.linalg.svd(np.hstack([safe.T, 1e-9 * self.basis]), full_matrices=False)[0]
            if self._project(axes[:, :rank] * np.linalg.norm(self.basis[:, 0]), safe, tasks):
                self.free_basis = self.basis
                for column in self.columns:
                    column.free_code = column.code
                return
        if not self._move(task, task.safe_coefficients):
            self.columns.pop()
            raise InputError(
                f"task {task.name!r}: no policy in the span of the basis meets its constraint; "
                "raise rank or c_max, or use the default method"
            )

    def start(self, task: Task) -> None:
        """A task has had a safe code since it was admitted."""

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is not taken
    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        settings, column = self.settings, self.columns[task.index]
        column.n_rounds += 1
        if settings.update == "gradient":
            self._project(*self._descend(task, batch), tasks)
            return
        eta = task.weight / math.sqrt(settings.rounds)
        loss = Likelihood.cost_weighted(batch, settings.temperature, eta)
        if settings.update == "linearised":
            self._project(*self._linearise(column, loss), tasks)
        else:
            column.loss = column.loss + loss if settings.history == "all" else loss
            self._project(*self._alternate(tasks), tasks)

    def retreat(self, task: Task) -> None:
        if self._move(task, task.halfway_to_safety):
            # Fitting the old batches again would undo the retreat.
            column = self.columns[task.index]
            hessian = column.loss.hessian
            column.loss = Likelihood(hessian, hessian @ task.coefficients, 0.0)

    def reconsider(self, task: Task, before: Task) -> None:
        if self.settings.c_max is not None and task.constraint._folds.offsets.size:
            raise InputError(f"task {task.name!r}: c_max needs a constraint given by A and b alone")
        if not self._move(task, task.coefficients):
            raise InputError(
                f"task {task.name!r}: no policy in the span of the basis meets its constraint"
            )

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        self.columns = [self.columns[index] for index in indices]

    def _alternate(self, tasks: list[Task]) -> tuple[Floats, Floats]:
        """Like the other updates, return the free basis and the policy that each task wants."""
        hessians = np.array([column.loss.hessian for column in self.columns])
        linears = np.array([column.loss.linear for column in self.columns])
        basis, codes = alternate(
            self.basis, hessians, linears, *penalties(self.settings), self.settings.alternations
        )
        tried = np.array([[column.n_rounds > 0] for column in self.columns])
        return basis, np.where(tried, codes @ basis.T, [task.coefficients for task in tasks])

    def _descend(self, task: Task, batch: EpisodeBatch) -> tuple[Floats, Floats]:
        column, base_learner = self.columns[task.index], self.settings.base_learner
        gradient = cost_gradient(batch, base_learner)
        if base_learner == "enac":
            slopes = natural_chain_rule(self.basis, column.code, gradient, fisher(batch))
        else:
            slopes = chain_rule(self.basis, column.code, gradient)
        step = task.weight * self.settings.step / column.n_rounds
        basis, codes = self.basis - step * slopes[0], np.array([c.code for c in self.columns])
        codes[task.index] -= step * slopes[1]
        return basis, codes @ basis.T

    def _linearise(self, column: TaskCode, loss: Likelihood) -> tuple[Floats, Floats]:
        slopes = chain_rule(self.basis, column.code, loss.gradient(self.basis @ column.code))
        mu1, mu2 = penalties(self.settings)
        basis = self.free_basis - slopes[0] / (2 * mu2)
        code = column.free_code - slopes[1] / (2 * mu1)
        if np.isfinite(basis @ code).all():
            self.free_basis, column.free_code = basis, code
        return self.free_basis, np.array([c.free_code for c in self.columns]) @ self.free_basis.T

    def _project(self, basis: Floats, wanted: Floats, tasks: list[Task]) -> bool:
        """Clip the spectrum and recode every task. If any has no safe code, change nothing."""
        if not (np.isfinite(basis).all() and np.isfinite(wanted).all()):
            return False
        basis = clip_spectrum(basis, self.settings.p, self.settings.q)
        codes = []
        for task, policy in zip(tasks, wanted, strict=True):
            code = safe_code(task, basis, policy, self.settings.c_max)
            if code is None:
                return False
            codes.append(code)
        self.basis = basis
        for task, column, code in zip(tasks, self.columns, codes, strict=True):
            column.code = code
            task.adopt(basis @ code)
        return True

    def _move(self, task: Task, wanted: Floats) -> bool:
        code = safe_code(task, self.basis, wanted, self.settings.c_max)
        if code is None:
            return False
        column = self.columns[task.index]
        column.code = column.free_code = code
        return task.adopt(self.basis @ code)
