"""The estimator for a fully observed plant with exploration: Newton steps from the critic."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.constraints.projection import project
from headstart.control.critic.lstd import fit_critic, is_growing, on_coefficients, steps_needed
from headstart.control.critic.state_distribution import StateDistribution, TransitionMoments
from headstart.control.episodes import EpisodeBatch
from headstart.control.estimator import QuadraticPrior, Surrogate
from headstart.control.least_squares import minimiser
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
    """Each round adds a fit to a quadratic, and steps towards its least point.

    Attributes
    ----------
    surrogate, settled : Surrogate
        With and without the fit of the waiting steps.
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
        self, task: Task, batch: EpisodeBatch, prior: QuadraticPrior | None, memory: float | None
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
        fit = fit_critic(steps, gains, noise)
        if fit is not None and fit.indefinite:
            if not np.array_equal(batch.gains[-1], gains):
                # The critic of unstable gains means nothing. Those that acted may be stable.
                fit = fit_critic(steps, batch.gains[-1], noise)
            elif not np.array_equal(task.gains, task.safe_gains) and is_growing(batch):
                return False
        self.waiting = None
        if fit is None:
            self.settled = self.surrogate
            task.finding = Finding(UNEXCITED, "The episodes do not show how cost depends on action")
            return True
        self.surrogate = self.settled.extended(fit, memory)
        given_up = len(steps.costs) >= _LEAST_WAITING + _MOST_WAITING * needed
        if fit.settled or given_up:
            self.settled = self.surrogate
        else:
            self.waiting = steps
        faint = not fit.settled and (given_up or task.finding == _FAINT)
        self._step(task, steps.features, noise, prior, fit.settled)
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
        self, task: Task, features: Floats, noise: Floats, prior: QuadraticPrior | None, sure: bool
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
        if prior is not None:
            gram, vector = gram + prior[0], vector + prior[1]
        best = self._feasible(task, minimiser(gram, vector, current))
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

    def _feasible(self, task: Task, target: Floats) -> Floats | None:
        """Return coefficients within the limits, nearer `target` in cost than the task's."""
        if task.limits.contains(target):
            return target
        shape, hessian, current = task.gains.shape, self.surrogate.hessian, task.coefficients
        states = StateDistribution(self.record, current.reshape(shape))
        moments = states.moments()
        if moments is None:
            return project(task.limits, target, self.surrogate.curvature)
        best = project(
            task.limits, target, on_coefficients(hessian, np.ones(len(hessian)), moments)
        )
        if best is None:
            return None
        step = best - current
        return current + step * states.stride(step.reshape(shape), target.reshape(shape), hessian)
