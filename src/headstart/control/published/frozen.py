"""Projected gradient on each task's code under a fixed basis, where regret can be bounded."""

import math
from dataclasses import dataclass, field

import numpy as np

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.aggregation.certificate import Certificate
from headstart.control import _checks
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.polytope import pull_back
from headstart.control.constraints.projection import project
from headstart.control.estimators.surrogate import minimiser
from headstart.control.methods.gradients import Likelihood
from headstart.control.published.safe_codes import safe_code
from headstart.control.task import Task
from headstart.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class FrozenBasis:
    """Policies gains.ravel() = basis @ s, learned at the step D / (G sqrt(R)) of Zinkevich (2003).

    Attributes
    ----------
    basis : (n_actions * n_features, k)
        Independent columns, in the units of the gains.
    rounds : int
        R, the most rounds that a task will have.
    distance : float
        D, a limit on the distance from a task's first code to its best.
    gradient_bound : float
        G, a limit on the length of the loss's gradient in s.
    """

    basis: Floats
    rounds: int
    distance: float
    gradient_bound: float

    def __post_init__(self) -> None:
        basis = _checks.finite(self.basis, "basis")
        if basis.ndim != 2 or not basis.size or np.linalg.matrix_rank(basis) < basis.shape[1]:
            raise InputError("basis must be a matrix with independent columns")
        object.__setattr__(self, "basis", basis)
        _settings.count(self.rounds, "rounds")
        _settings.positive(self.distance, "distance")
        _settings.positive(self.gradient_bound, "gradient_bound")


@dataclass
class RegretAccount:
    """One task's code, and the sums that its certificate needs."""

    first_code: Floats
    code: Floats
    losses: Likelihood
    loss: float = 0.0
    steepest: float = 0.0
    n_rounds: int = 0
    interrupted: bool = False


@dataclass
class FrozenSearch:
    settings: FrozenBasis
    accounts: list[RegretAccount] = field(default_factory=list)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        code = safe_code(task, self._basis(task), task.safe_coefficients)
        if code is None:
            raise InputError(
                f"task {task.name!r}: no policy in the span of the basis meets its constraint"
            )
        task.adopt(self._basis(task) @ code)
        self.accounts.append(RegretAccount(code, code, Likelihood.empty(task.gains.size)))

    def start(self, task: Task) -> None:
        """A task has had a safe code since it was admitted."""

    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        account, basis, settings = self.accounts[task.index], self._basis(task), self.settings
        loss, played = Likelihood.cost_weighted(batch), basis @ account.code
        gradient = basis.T @ loss.gradient(played)
        account.losses += loss
        account.loss += loss.value(played)
        account.steepest = max(account.steepest, float(np.linalg.norm(gradient)))
        account.n_rounds += 1
        step = settings.distance / (settings.gradient_bound * math.sqrt(settings.rounds))
        wanted = account.code - step * gradient
        code = project(pull_back(task.limits, basis), wanted, np.eye(len(wanted)))
        if code is not None and task.adopt(basis @ code):
            account.code = code
        else:
            account.interrupted = True

    def retreat(self, task: Task) -> None:
        account = self.accounts[task.index]
        code = (account.code + account.first_code) / 2
        if task.adopt(self._basis(task) @ code):
            account.code, account.interrupted = code, True

    def reconsider(self, task: Task, before: Task) -> None:
        account, basis = self.accounts[task.index], self._basis(task)
        first = safe_code(task, basis, task.safe_coefficients)
        code = safe_code(task, basis, task.coefficients)
        if first is None or code is None or not task.adopt(basis @ code):
            raise InputError(
                f"task {task.name!r}: no policy in the span of the basis meets its constraint"
            )
        account.first_code, account.code = first, code
        account.interrupted |= account.n_rounds > 0

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        self.accounts = [self.accounts[index] for index in indices]

    def certificate(self, task: Task) -> Certificate:
        account, basis, settings = self.accounts[task.index], self._basis(task), self.settings
        hessian = basis.T @ account.losses.hessian @ basis
        free = minimiser(hessian, basis.T @ account.losses.linear, account.first_code)
        found = project(pull_back(task.limits, basis), free, hessian)
        best = account.code if found is None else found
        distance = float(np.linalg.norm(best - account.first_code))
        checks = {
            f"at most {settings.rounds} rounds (saw {account.n_rounds})": (
                account.n_rounds <= settings.rounds
            ),
            f"gradients of at most {settings.gradient_bound:.4g} (saw {account.steepest:.4g})": (
                account.steepest <= settings.gradient_bound
            ),
            f"a best code within {settings.distance:.4g} of the first (saw {distance:.4g})": (
                distance <= settings.distance
            ),
            "no retreat, change of limits or failed projection": not account.interrupted
            and found is not None,
        }
        bound = settings.distance * settings.gradient_bound * math.sqrt(settings.rounds)
        return Certificate(
            loss_name="the cost-weighted negative log likelihood of the actions taken",
            n_rounds=account.n_rounds,
            loss=account.loss,
            comparator="the best fixed policy within the constraint and the span of the basis",
            regret=account.loss - account.losses.value(basis @ best),
            bound=bound if all(checks.values()) else None,
            assumptions=tuple(f"{k}: {'checked' if ok else 'broken'}" for k, ok in checks.items()),
            notes=(
                "This loss is a surrogate on the episodes gathered. It is not the control cost.",
            ),
        )

    def _basis(self, task: Task) -> Floats:
        return self.settings.basis / task.unit[:, None]
