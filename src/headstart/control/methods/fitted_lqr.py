"""The model-based baseline: LQR on a linear model and a quadratic cost, fitted to each task."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_discrete_are

from headstart._utils.arrays import Floats
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.projection import project
from headstart.control.estimators.critic_kernels import quadratic_form
from headstart.control.estimators.surrogate import minimiser
from headstart.control.task import Task


@dataclass
class FittedLqr:
    """Each task keeps the cross products of [x, u, x_next] and of [monomials, 1, cost]."""

    transitions: list[Floats] = field(default_factory=list)
    costs: list[Floats] = field(default_factory=list)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        m, n = task.gains.shape
        self.transitions.append(np.zeros((2 * n + m,) * 2))
        self.costs.append(np.zeros(((n + m) * (n + m + 1) // 2 + 2,) * 2))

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
        if paid[-2, -2] < 2 * len(paid):  # this entry counts the steps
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
        task.adopt(project(task.limits, gains.ravel(), np.kron(total[n:, n:], moves[:n, :n])))

    def retreat(self, task: Task) -> None:
        task.adopt(task.halfway_to_safety)

    def reconsider(self, task: Task, before: Task) -> None:
        """The next round projects on the new constraint."""

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        self.transitions = [self.transitions[index] for index in indices]
        self.costs = [self.costs[index] for index in indices]
