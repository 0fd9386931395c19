"""Safe lifelong policy search: a free update of L and S in each round, and then the projection.

The basis L is (d, k), and the codes S are (n_tasks, k).
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.basis.kronecker import basis_equations, clip_spectrum, solve_basis
from headstart.control.constraints.polytope import Polytope, pull_back
from headstart.control.constraints.projection import project
from headstart.control.episodes import EpisodeBatch
from headstart.control.published.policy_gradient import (
    BASE_LEARNERS,
    Likelihood,
    cost_gradient,
    fisher,
)
from headstart.control.task import Task
from headstart.errors import InputError
from headstart.storage.pickles import public


@public("headstart.control")
@dataclass(frozen=True, kw_only=True)
class Published:
    """Policies L s_t, with a basis L that all tasks share. No regret bound covers it.

    Attributes
    ----------
    update : {"alternating", "gradient", "linearised"}
        Closed-form fits of S and L to the cost-weighted likelihood; steps along the base learner's
        gradient; or the lazy step on the likelihood that the paper's analysis studies.
    base_learner : {"enac", "ereinforce"}
        For the gradient update.
    p, q : float
        Limits on the eigenvalues of L'L.
    c_max : float or None
        A limit on the length of each task's slack, b - A @ gains.ravel().
    mu1, mu2 : float or None
        The penalties on S and L. The default is 0.01, or 10 for the linearised update, whose step
        is eta / (2 mu).
    rounds : int
        The planned number of rounds R. Losses are weighted by eta = 1 / sqrt(R).
    alternations : int
    history : {"latest", "all"}
        The batches of each task that the alternating update fits. The paper keeps all, which ties
        a policy to its past.
    temperature : float or None
        Episodes weigh exp(-cost / temperature). The default is each batch's spread of costs.
    step : float
        The gradient update's step in a task's j-th round is step / j.
    """

    update: str = "alternating"
    base_learner: str = "enac"
    p: float = 0.1
    q: float = 10.0
    c_max: float | None = None
    mu1: float | None = None
    mu2: float | None = None
    rounds: int = 100
    alternations: int = 10
    history: str = "latest"
    temperature: float | None = None
    step: float = 0.5

    def __post_init__(self) -> None:
        _settings.choice(self.update, "update", ("alternating", "gradient", "linearised"))
        _settings.choice(self.base_learner, "base_learner", BASE_LEARNERS)
        _settings.choice(self.history, "history", ("latest", "all"))
        _settings.count(self.rounds, "rounds")
        _settings.count(self.alternations, "alternations")
        for name in "p", "q", "step":
            _settings.positive(getattr(self, name), name)
        for name in "c_max", "mu1", "mu2", "temperature":
            if getattr(self, name) is not None:
                _settings.positive(getattr(self, name), name)
        if self.p > self.q:
            raise InputError(f"p must be at most q, got {self.p} and {self.q}")


def _penalties(settings: Published) -> tuple[float, float]:
    default = 10.0 if settings.update == "linearised" else 0.01
    return settings.mu1 or default, settings.mu2 or default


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

    def change(self, task: Task, before: Task) -> None:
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
            self.basis, hessians, linears, *_penalties(self.settings), self.settings.alternations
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
        mu1, mu2 = _penalties(self.settings)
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


def fit_codes(basis: Floats, hessians: Floats, linears: Floats, mu1: float) -> Floats:
    """Solve (2 mu1 I + L'H_t L) s_t = L'h_t for every task."""
    systems = 2 * mu1 * np.eye(basis.shape[1]) + basis.T @ hessians @ basis
    return np.asarray(np.linalg.solve(systems, (linears @ basis)[..., None])[..., 0])


def fit_basis(codes: Floats, hessians: Floats, linears: Floats, mu2: float) -> Floats:
    """Solve (2 mu2 I + sum_t kron(s_t s_t', H_t)) vec(L) = sum_t kron(s_t, h_t)."""
    return solve_basis(*basis_equations(hessians, linears, codes), 2 * mu2, linears.shape[1])


def alternate(
    basis: Floats, hessians: Floats, linears: Floats, mu1: float, mu2: float, alternations: int
) -> tuple[Floats, Floats]:
    """Fit S and L in turn. S goes first: fitted to S = 0, L would be 0 for good."""
    for _ in range(alternations):
        codes = fit_codes(basis, hessians, linears, mu1)
        basis = fit_basis(codes, hessians, linears, mu2)
    return basis, codes


def chain_rule(basis: Floats, code: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """Return the gradients in L and in s, given the gradient in L s."""
    return np.outer(gradient, code), basis.T @ gradient


def natural_chain_rule(
    basis: Floats, code: Floats, natural_gradient: Floats, fisher: Floats
) -> tuple[Floats, Floats]:
    """Return the natural gradients in L and in s, given that in L s.

    With J the Jacobian of L s, the Fisher matrix J'F J is singular, so it is damped, and
    (J'F J + c I)^-1 J' = J'(F J J' + c I)^-1 keeps the system at the size of F.
    """
    identity = np.eye(len(basis))
    system = fisher @ (code @ code * identity + basis @ basis.T)
    damping = 1e-4 * system.trace() / len(basis) or 1.0
    solved = np.linalg.solve(system + damping * identity, fisher @ natural_gradient)
    return chain_rule(basis, code, np.asarray(solved))


def safe_code(
    task: Task, basis: Floats, wanted: Floats, c_max: float | None = None
) -> Floats | None:
    """Minimise |L s - wanted| over the s that the task allows; None if there is none."""
    limits, metric, linear = pull_back(task.limits, basis), basis.T @ basis, basis.T @ wanted
    code = project(limits, np.asarray(np.linalg.solve(metric, linear)), metric)
    if code is not None and c_max is not None and _slack(limits, code) > c_max:
        code = _with_less_slack(limits, metric, linear, c_max)
    return None if code is None or task.checked(basis @ code) is None else code


def _slack(limits: Polytope, code: Floats) -> float:
    return float(np.linalg.norm(limits.margins(code)[np.isfinite(limits.b)]))


def _with_less_slack(
    limits: Polytope, metric: Floats, linear: Floats, c_max: float
) -> Floats | None:
    """Solve the cone program as quadratic ones, bisecting on the price of |b - A L s|^2."""
    rows, ends = limits.A[np.isfinite(limits.b)], limits.b[np.isfinite(limits.b)]
    if not rows.any():
        return None
    parity = metric.trace() / np.sum(rows**2)
    low, high, best = -10.0, 10.0, None
    for _ in range(40):
        middle = (low + high) / 2
        price = parity * 10**middle
        priced = metric + price * rows.T @ rows
        code = project(limits, np.linalg.solve(priced, linear + price * ends @ rows), priced)
        if code is not None and _slack(limits, code) <= c_max:
            high, best = middle, code
        else:
            low = middle
    return best
