"""The estimator for a fully observed plant with exploration: Newton steps from the critic."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.projection import project
from headstart.control.estimators.base import Pull
from headstart.control.estimators.critic import criticise, is_growing, steps_needed
from headstart.control.estimators.critic_kernels import on_coefficients
from headstart.control.estimators.state_distribution import TransitionMoments, Visits
from headstart.control.estimators.surrogate import Surrogate, minimiser
from headstart.control.task import MOVING, SETTLED, UNEXCITED, UNSOLVED, Finding, Task

_SHORTEST_REACH, _LONGEST_REACH = 0.5, 2.0  # after a retreat, and after steps that used it all
_OWN_SIZE = 3.0  # a step may be a third of the action, however faint the exploration
# An unsettled critic pools this many steps, and this many times those that it needs.
_LEAST_WAITING, _MOST_WAITING = 1000, 8
# Of the reach: two steps under the first settle the gains, and one over the second moves them.
_SMALL_STEP, _NOISY_STEP = 0.2, 0.5
_FAINT = Finding(
    UNEXCITED,
    "The exploration's effect on the cost is too faint to measure: raise noise, or set "
    "action_scale to the actions' typical size. If neither helps, the plant may be too far from "
    "linear under these gains",
)


@dataclass
class CriticEstimator:
    """Each round adds a critique to a quadratic, and steps towards its least point.

    Attributes
    ----------
    surrogate, settled : Surrogate
        With and without the critique of the waiting steps.
    waiting : EpisodeBatch or None
        Steps too few to settle a critic. They are fitted again with the next round's.
    reach : float
        The longest step, as the RMS change of action in units of the exploration noise.
    last_step : float
        The length of the last one, in the same units.
    """

    tag: ClassVar[str] = "critic"

    surrogate: Surrogate
    settled: Surrogate
    record: TransitionMoments
    waiting: EpisodeBatch | None = None
    reach: float = 1.0
    last_step: float = 1.0

    @classmethod
    def begin(cls, task: Task) -> Self:
        m, n = task.gains.shape
        return cls(Surrogate.empty(n, m), Surrogate.empty(n, m), TransitionMoments.empty(n, m))

    def learn(
        self, task: Task, batch: EpisodeBatch, pull: Pull | None, memory: float | None
    ) -> bool:
        gains, memory = (
            task.coefficients.reshape(task.gains.shape),
            memory or self.settled.usual_memory,
        )
        self.record = self.record.extended(batch, memory)
        steps = batch if self.waiting is None else EpisodeBatch.join([self.waiting, batch])
        needed = steps_needed(batch.features.shape[1], len(gains))
        if len(steps.costs) < needed:
            self.waiting = steps
            task.finding = Finding(
                MOVING, f"The critic has {len(steps.costs)} of the {needed} steps that it needs"
            )
            return True
        noise = steps.noise.max(axis=0)
        critique = criticise(steps, gains, noise)
        if critique is not None and critique.indefinite:
            if not np.array_equal(batch.gains[-1], gains):
                # The critic of unstable gains means nothing. Those that acted may be stable.
                critique = criticise(steps, batch.gains[-1], noise)
            elif not np.array_equal(task.gains, task.safe_gains) and is_growing(batch):
                return False
        self.waiting = None
        if critique is None:
            self.settled = self.surrogate
            task.finding = Finding(UNEXCITED, "The episodes do not show how cost depends on action")
            return True
        self.surrogate = self.settled.extended(critique, memory)
        given_up = len(steps.costs) >= _LEAST_WAITING + _MOST_WAITING * needed
        if critique.settled or given_up:
            self.settled = self.surrogate
        else:
            self.waiting = steps
        faint = not critique.settled and (given_up or task.finding == _FAINT)
        self._step(task, steps.features, noise, pull, critique.settled)
        if faint:
            task.finding = _FAINT
        return True

    def trial(self, task: Task) -> Floats:
        return task.coefficients

    def avoid(self, task: Task, coefficients: Floats) -> None:
        """Its only trial is the policy, which retreats by itself."""

    def back_off(self, task: Task) -> None:
        # Unsettled evidence is the likeliest cause of a bad step.
        self.surrogate, self.waiting, self.reach = self.settled, None, _SHORTEST_REACH

    def _step(
        self, task: Task, features: Floats, noise: Floats, pull: Pull | None, sure: bool
    ) -> None:
        current, surrogate = task.coefficients, self.surrogate
        moments = features.T @ features / len(features)

        def action_size(coefficients: Floats) -> float:
            rows = coefficients.reshape(task.gains.shape) / noise[:, None]
            return math.sqrt(max(0.0, *(rows @ moments @ rows.T).diagonal()))

        reach = self.reach * max(1.0, action_size(current) / _OWN_SIZE)
        # A weak pull towards the present gains keeps a noisy critic from wandering.
        damping = surrogate.curvature * (2 / reach) ** 2
        gram, vector = surrogate.gram + damping, surrogate.vector + damping @ current
        if pull is not None:
            gram, vector = gram + pull[0], vector + pull[1]
        best = self._within_limits(task, minimiser(gram, vector, current))
        length = 0.0 if best is None else action_size(best - current)
        if best is None or not task.adopt(current + reach / max(length, reach) * (best - current)):
            task.finding = UNSOLVED
            return
        self.reach = min(2 * self.reach, _LONGEST_REACH if length > reach else 1.0)
        moved, self.last_step = max(length, self.last_step), min(length, reach)
        small = moved < (_NOISY_STEP if task.finding.kind == SETTLED else _SMALL_STEP) * reach
        task.finding = Finding(
            SETTLED if small and (sure or task.finding.kind == SETTLED) else MOVING,
            f"The last step changed the action by {self.last_step:.2g} times the exploration noise",
        )

    def _within_limits(self, task: Task, target: Floats) -> Floats | None:
        """Return coefficients within the limits, nearer `target` in cost than the task's."""
        if task.limits.contains(target):
            return target
        shape, hessian, current = task.gains.shape, self.surrogate.hessian, task.coefficients
        visits = Visits(self.record, current.reshape(shape))
        moments = visits.moments()
        if moments is None:
            return project(task.limits, target, self.surrogate.curvature)
        best = project(
            task.limits, target, on_coefficients(hessian, np.ones(len(hessian)), moments)
        )
        if best is None:
            return None
        step = best - current
        return current + step * visits.stride(step.reshape(shape), target.reshape(shape), hessian)
