"""The model-based baseline: LQR on a linear model and a quadratic cost, fitted to each task."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_discrete_are

from headstart._utils.arrays import Floats
from headstart._utils.threads import one_blas_thread
from headstart.control.arx.diagnostics import PROBATION, shows_memory
from headstart.control.arx.identification import fit_arx
from headstart.control.arx.log import EpisodeLog, logged
from headstart.control.arx.model import stated_limits
from headstart.control.arx.search import Evaluator
from headstart.control.constraints.projection import project
from headstart.control.episodes import EpisodeBatch
from headstart.control.least_squares import minimiser, quadratic_form
from headstart.control.task import HELD, SETTLED, UNSOLVED, Finding, Task

_SETTLED = 0.05  # of the gains' size: a smaller step is the fit's own noise
_UNSTABLE = Finding(
    HELD,
    "A step was dropped, as it failed the stability test. The plant has a delay or a state that "
    'the features miss, which method "lqr" cannot model: use the default method',
)


@dataclass
class FittedLqr:
    """Each task keeps the cross products of [x, u, x_next] and of [monomials, 1, cost].

    Its model has no delay. So a task also keeps its log while it is on probation, or if the log
    shows memory, and then its gains must pass a stability test on a lagged model.
    """

    transitions: list[Floats] = field(default_factory=list)
    costs: list[Floats] = field(default_factory=list)
    logs: list[EpisodeLog | None] = field(default_factory=list)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        m, n = task.gains.shape
        self.transitions.append(np.zeros((2 * n + m,) * 2))
        self.costs.append(np.zeros(((n + m) * (n + m + 1) // 2 + 2,) * 2))
        self.logs.append(None)

    def start(self, task: Task) -> None:
        """Every task starts from its safe gains."""

    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        m, n = task.gains.shape
        inputs = np.hstack([batch.features, batch.actions])
        rows, columns = np.triu_indices(n + m)
        steps = np.hstack([inputs, batch.successors])
        prices = np.column_stack(
            [inputs[:, rows] * inputs[:, columns], np.ones(len(inputs)), batch.costs]
        )
        moves = self.transitions[task.index] = self.transitions[task.index] + steps.T @ steps
        paid = self.costs[task.index] = self.costs[task.index] + prices.T @ prices
        n_steps, log = paid[-2, -2], self.logs[task.index]
        lagging = None
        if log is not None or n_steps == len(inputs):
            log = logged(log, batch)
            lagging = log if shows_memory(task, log) else None
            self.logs[task.index] = log if lagging or n_steps < PROBATION else None
        if n_steps < 2 * len(paid):
            return
        model = minimiser(moves[:-n, :-n], moves[-n:, :-n], np.zeros(n + m))
        fit = minimiser(paid[:-1, :-1], paid[-1, :-1], np.zeros(len(paid) - 1))
        values, axes = np.linalg.eigh(quadratic_form(fit, n + m))
        if not values[-1] > 0:
            return
        cost = (axes * np.maximum(values / values[-1], 1e-9)) @ axes.T
        cost = (cost + cost.T) / 2
        try:
            value = solve_discrete_are(
                model[:, :n], model[:, n:], cost[:n, :n], cost[n:, n:], s=cost[:n, n:]
            )
        except ValueError:  # no feedback stabilises the model fitted so far
            return
        total = cost + model.T @ value @ model
        gains = -np.linalg.solve(total[n:, n:], total[n:, :n])
        best = project(task.limits, gains.ravel(), np.kron(total[n:, n:], moves[:n, :n]))
        if best is not None and lagging is not None and not _is_robust(task, lagging, best):
            task.finding = _UNSTABLE
            return
        before = task.gains
        if not task.adopt(best):
            task.finding = UNSOLVED
        elif np.linalg.norm(task.gains - before) <= _SETTLED * np.linalg.norm(before):
            task.finding = Finding(SETTLED, "The fitted model's gains have stopped moving")
        else:
            task.finding = Finding()

    def retreat(self, task: Task) -> None:
        task.adopt(task.halfway_to_safety)

    def change(self, task: Task, before: Task) -> None:
        """The next round projects on the new constraint."""

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        self.transitions = [self.transitions[index] for index in indices]
        self.costs = [self.costs[index] for index in indices]
        self.logs = [self.logs[index] for index in indices]


def _is_robust(task: Task, log: EpisodeLog, coefficients: Floats) -> bool:
    """Say whether a lagged model of `log` finds the gains stable, and within the margin."""
    limits = stated_limits(task.scaled_action_limits, len(task.gains))
    with one_blas_thread():
        fit = fit_arx(log, limits, np.random.default_rng(task.n_episodes))
        if fit is None:
            return False
        evaluator = Evaluator(task, log, fit)
        return evaluator.is_stable(coefficients) and not evaluator.breach(coefficients)
