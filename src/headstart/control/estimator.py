"""What the fleet's method asks of an estimator: bounded steps, and a quadratic that sums it up."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.episodes import EpisodeBatch
from headstart.control.task import Task

_EARLY_MEMORY = 0.9  # early rounds evaluator gains far from the optimum, so their word must fade

QuadraticPrior = tuple[Floats, Floats]  # the fleet's prior on a task, as (G, v) of a'G a / 2 - v'a


@dataclass(frozen=True)
class Estimate:
    """Where an estimator puts a task's best d coefficients.

    Attributes
    ----------
    target : (d,)
    precision : (d, d)
        The inverse covariance of `target`.
    curvature : (d, d)
        The cost's Hessian, scaled so that an error of size 1 is worth a round of learning.
    hessian : (m, m)
        Its factor on the actions, where it has one.
    confidence : float
        The multiple of `curvature` that is about `precision`.
    """

    target: Floats
    precision: Floats
    curvature: Floats
    hessian: Floats
    confidence: float


@dataclass(frozen=True)
class Surrogate:
    """The quadratic a'G a / 2 - v'a, which says where the optimum is, and the cost's shape there.

    Attributes
    ----------
    gram, vector : (d, d) and (d,)
    curvature, hessian : (d, d) and (m, m)
        The estimates', averaged by confidence.
    confidence : float
        Their summed confidence.
    n_rounds : int
    """

    gram: Floats
    vector: Floats
    curvature: Floats
    hessian: Floats
    confidence: float
    n_rounds: int

    @classmethod
    def empty(cls, n: int, m: int) -> Self:
        d = n * m
        return cls(np.zeros((d, d)), np.zeros(d), np.zeros((d, d)), np.zeros((m, m)), 0.0, 0)

    @property
    def usual_memory(self) -> float:
        """It lengthens with age, so the error keeps falling while early fits still fade."""
        return max(_EARLY_MEMORY, 1 - 2 / (self.n_rounds + 1))

    def extended(self, estimate: Estimate, memory: float) -> Self:
        """Discount the past by `memory` and add `estimate`."""
        confidence = memory * self.confidence + estimate.confidence
        share = estimate.confidence / confidence
        return type(self)(
            memory * self.gram + estimate.precision,
            memory * self.vector + estimate.precision @ estimate.target,
            (1 - share) * self.curvature + share * estimate.curvature,
            (1 - share) * self.hessian + share * estimate.hessian,
            confidence,
            self.n_rounds + 1,
        )


class Estimator(Protocol):
    """One task's learner. It is a dataclass of its whole state, and moves gains by `Task.adopt`.

    `surrogate` holds its target and that target's precision, to which the fleet's prior is fitted.
    """

    tag: ClassVar[str]
    surrogate: Surrogate

    def learn(
        self, task: Task, batch: EpisodeBatch, prior: QuadraticPrior | None, memory: float | None
    ) -> bool:
        """Learn a round, step and set `task.finding`. Return False if the task must go back."""

    def trial(self, task: Task) -> Floats:
        """Return the coefficients to run next."""

    def avoid(self, task: Task, coefficients: Floats) -> None:
        """Take note that each row of `coefficients` diverged."""

    def back_off(self, task: Task) -> None:
        """Be more careful from now on: the task has been sent back."""


def step_bounds(point: Floats, floors: Floats, factor: float) -> tuple[Floats, Floats]:
    """Return the ends within which a gain grows or shrinks by at most `factor`.

    A gain smaller than its entry of `floors` counts as that large, and may change its sign.
    """
    sizes = np.maximum(np.abs(point), floors)
    outwards = (factor - 1) * sizes
    inwards = np.where(np.abs(point) > floors, (1 - 1 / factor) * sizes, outwards)
    return point - np.where(point > 0, inwards, outwards), point + np.where(
        point > 0, outwards, inwards
    )


def towards(task: Task, start: Floats, end: Floats) -> Floats:
    """Return the point nearest `end`, on the way from `start`, that meets the constraint."""
    if task.limits.contains(end):
        return end
    low, high = 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        inside = task.limits.contains(start + middle * (end - start))
        low, high = (middle, high) if inside else (low, middle)
    return start + low * (end - start)
