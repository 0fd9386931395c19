"""Episodic policy gradient: eREINFORCE, eNAC and the cost-weighted likelihood, and PG-ELLA."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from headstart._utils.arrays import Floats
from headstart.basis.ella import Ella
from headstart.control.episodes import EpisodeBatch
from headstart.control.task import Task

BASE_LEARNERS = ("enac", "ereinforce")


def scores(batch: EpisodeBatch) -> Floats:
    """Return each episode's gradient of log likelihood at its own policy, (n_episodes, d)."""
    means = np.einsum("tij,tj->ti", batch.by_step(batch.gains), batch.features)
    surprises = (batch.actions - means) / batch.by_step(batch.noise) ** 2
    products = surprises[:, :, None] * batch.features[:, None, :]
    return batch.by_episode(products.reshape(len(products), -1))


def cost_gradient(batch: EpisodeBatch, base_learner: str) -> Floats:
    """Return the direction in which an episode's cost rises.

    eREINFORCE (Williams, 1992) averages (cost - mean cost) * score. eNAC (Peters and Schaal, 2008)
    regresses cost on the scores and a constant, which gives the natural gradient.
    """
    psi, costs = scores(batch), batch.by_episode(batch.costs)
    psi, costs = psi - psi.mean(axis=0), costs - costs.mean()
    if base_learner == "enac":
        return np.asarray(np.linalg.lstsq(psi, costs)[0])
    return np.asarray(costs @ psi / len(costs))


@dataclass(frozen=True)
class Likelihood:
    """sum_episodes w sum_steps |(u - K x) / noise|^2 / 2, as a'H a / 2 - h'a + constant."""

    hessian: Floats
    linear: Floats
    constant: float

    @classmethod
    def empty(cls, d: int) -> Self:
        return cls(np.zeros((d, d)), np.zeros(d), 0.0)

    @classmethod
    def of(cls, batch: EpisodeBatch, weights: Floats) -> Self:
        """Return the loss with one of `weights` for each episode."""
        x, precisions = batch.features, batch.by_step(weights[:, None] / batch.noise**2)
        return cls(
            block_diag(*((x.T * precision) @ x for precision in precisions.T)),
            ((precisions * batch.actions).T @ x).ravel(),
            float(np.sum(precisions * batch.actions**2) / 2),
        )

    @classmethod
    def cost_weighted(
        cls, batch: EpisodeBatch, temperature: float | None = None, scale: float = 1
    ) -> Self:
        """Weigh episodes by softmax(-cost / temperature), which is their spread by default.

        The printed loss weighs them equally, so that its fit only copies the policy that acted.
        """
        costs = batch.by_episode(batch.costs)
        temperature = temperature or float(costs.std()) or 1.0
        return cls.of(batch, scale * softmax(-costs / temperature))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.hessian + other.hessian, self.linear + other.linear, self.constant + other.constant
        )

    def value(self, coefficients: Floats) -> float:
        return float(coefficients @ (self.hessian @ coefficients / 2 - self.linear) + self.constant)

    def gradient(self, coefficients: Floats) -> Floats:
        return self.hessian @ coefficients - self.linear


def fisher(batch: EpisodeBatch) -> Floats:
    """Return one episode's Fisher information, (d, d)."""
    return Likelihood.of(batch, np.full(len(batch.lengths), 1 / len(batch.lengths))).hessian


@dataclass
class PolicyGradient:
    """Gradient steps on each task, passed through `ella` if there is one.

    `members` lists the tasks' indices in the order in which `ella` met them.
    """

    base_learner: str
    step: float
    ella: Ella | None
    members: list[int] = field(default_factory=list)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        """A task needs no room until it has episodes."""

    def start(self, task: Task) -> None:
        """Every task starts from its given gains."""

    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        if not task.adopt(task.coefficients - self.step * cost_gradient(batch, self.base_learner)):
            return
        if self.ella is not None:
            if task.index not in self.members:
                self.members.append(task.index)
            self.ella.update(self.members.index(task.index), task.coefficients, fisher(batch))
            for member, index in enumerate(self.members):
                tasks[index].adopt(self.ella.coefficients(member))

    def retreat(self, task: Task) -> None:
        task.adopt(task.halfway_to_safety)
        if self.ella is not None and task.index in self.members:
            member = self.members.index(task.index)
            self.ella.update(member, task.coefficients, self.ella.curvatures[member].copy())
