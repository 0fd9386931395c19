"""What the fleet's method asks of an estimator, and the bound on a step that they share."""

from typing import ClassVar, Protocol

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.batch import EpisodeBatch
from headstart.control.estimators.surrogate import Surrogate
from headstart.control.task import Task

Pull = tuple[Floats, Floats]  # the fleet's prior on a task, as (G, v) of a'G a / 2 - v'a


class Estimator(Protocol):
    """One task's learner. It is a dataclass of its whole state, and moves gains by `Task.adopt`.

    `surrogate` holds its target and that target's precision, to which the fleet's prior is fitted.
    """

    tag: ClassVar[str]
    surrogate: Surrogate

    def learn(
        self, task: Task, batch: EpisodeBatch, pull: Pull | None, memory: float | None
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
