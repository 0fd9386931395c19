"""What can be bounded in the published method.

Under a fixed basis, projected gradient on each task's code has bounded regret. The constants of the
published analysis are given too, corrected. They prove no regret bound for L and S together.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.aggregation.certificate import Certificate
from headstart.control import _checks
from headstart.control.constraints.polytope import Polytope, pull_back
from headstart.control.constraints.projection import project
from headstart.control.episodes import EpisodeBatch
from headstart.control.least_squares import minimiser
from headstart.control.published.policy_gradient import Likelihood
from headstart.control.published.safe_search import safe_code
from headstart.control.task import Task
from headstart.errors import InputError
from headstart.storage.pickles import public


@public("headstart.control")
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
class RegretTotals:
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
    accounts: list[RegretTotals] = field(default_factory=list)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        code = safe_code(task, self._basis(task), task.safe_coefficients)
        if code is None:
            raise InputError(
                f"task {task.name!r}: no policy in the span of the basis meets its constraint"
            )
        task.adopt(self._basis(task) @ code)
        self.accounts.append(RegretTotals(code, code, Likelihood.empty(task.gains.size)))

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

    def change(self, task: Task, before: Task) -> None:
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


def gain_bound(constraint: Polytope, *, c_max: float) -> float:
    """Return |pinv(A)| (|b| + c_max), which bounds |gains| wherever the slack is within `c_max`."""
    rows, ends = constraint.A[np.isfinite(constraint.b)], constraint.b[np.isfinite(constraint.b)]
    if constraint._folds.offsets.size:
        raise InputError("gain_bound needs a constraint given by A and b alone")
    if len(rows) < rows.shape[1] or np.linalg.matrix_rank(rows) < rows.shape[1]:
        raise InputError("A lacks full column rank, so the slack does not bound the gains")
    length = np.linalg.norm(ends) + _settings.non_negative(c_max, "c_max")
    return float(length / np.linalg.svd(rows, compute_uv=False)[-1])


@dataclass(frozen=True, kw_only=True)
class NormBounds:
    """Limits on lengths, for the likelihood loss l of one round and theta = (L, S).

    Attributes
    ----------
    loss : float
        |l|.
    policy_gradient : float
        The gradient of l in L s.
    code, basis, theta : float
        One task's s, L, and theta. The last is the paper's gamma_2.
    gradient : float
        The gradient of l in theta: the paper's gamma_1.
    linearised_loss : float
        The coefficients of l linearised at theta.
    """

    loss: float
    policy_gradient: float
    code: float
    basis: float
    theta: float
    gradient: float
    linearised_loss: float


def norm_bounds(
    *,
    max_gains: float,
    max_action: float,
    max_features: float,
    noise: float,
    horizon: int,
    p: float,
    q: float,
    rank: int,
    n_tasks: int,
) -> NormBounds:
    """Return the bounds that follow from limits on the lengths of gains, actions and features.

    `noise` is the least exploration of any action, and the eigenvalues of L'L lie in [p, q].
    """
    sizes = {"max_gains": max_gains, "max_action": max_action, "max_features": max_features}
    for name, value in (sizes | {"noise": noise, "p": p, "q": q}).items():
        (_settings.non_negative if name in sizes else _settings.positive)(value, name)
    for name, value in ("horizon", horizon), ("rank", rank), ("n_tasks", n_tasks):
        _settings.count(value, name)
    error = max_action + max_gains * max_features
    loss = horizon * error**2 / (2 * noise**2)
    policy_gradient = horizon * error * max_features / noise**2
    code = max_gains / math.sqrt(p)
    gradient = policy_gradient * math.sqrt(code**2 + q)
    theta = math.sqrt(q * rank + n_tasks * code**2)
    return NormBounds(
        loss=loss,
        policy_gradient=policy_gradient,
        code=code,
        basis=math.sqrt(q * rank),
        theta=theta,
        gradient=gradient,
        linearised_loss=gradient * (1 + theta) + loss,
    )
