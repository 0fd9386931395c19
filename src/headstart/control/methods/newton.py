"""The default method: Newton steps from a critic, under a prior that the fleet shares."""

import math
from dataclasses import dataclass, field

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.batch import Batch
from headstart.control.constraints.projection import project
from headstart.control.estimators.critic import criticise, is_growing, steps_needed
from headstart.control.estimators.critic_kernels import on_coefficients
from headstart.control.estimators.state_distribution import Record, Visits
from headstart.control.estimators.surrogate import Surrogate, minimiser
from headstart.control.methods.transfer import Transfer
from headstart.control.task import Task

# The fleet is refitted when its rounds have grown by these factors, so the cost a round is flat.
_REFIT_FOR_NEW_TASK, _REFIT = 1.2, 2.0
_SHORTEST_REACH, _LONGEST_REACH = 0.5, 2.0
_MOST_WAITING = 8  # times the steps that a critic needs, beyond a thousand


@dataclass
class Progress:
    """What the method knows of one task.

    Attributes
    ----------
    surrogate, settled : Surrogate
        With and without the critique of the waiting steps.
    offers : (len(STARTS), d) or None
        The starts that it was offered, kept to be scored.
    waiting : Batch or None
        Steps too few to settle a critic. They are fitted again with the next round's.
    reach : float
        The longest step, as the RMS change of action in units of the exploration noise.
    start_failed : bool
        It had to retreat from the start that other tasks suggested.
    """

    surrogate: Surrogate
    settled: Surrogate
    record: Record
    offers: Floats | None = None
    waiting: Batch | None = None
    reach: float = 1.0
    start_failed: bool = False


@dataclass
class Newton:
    """`sharing` is "default", or one of the baselines "warm_start" and "alone"."""

    sharing: str
    rank: int
    memory: float | None
    progress: list[Progress] = field(default_factory=list)
    transfer: Transfer | None = None
    n_rounds: int = 0
    fitted_at: int = 0
    n_untried: int = 0
    _pulls: dict[int, tuple[Floats, Floats]] = field(default_factory=dict, init=False)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        m, n = task.gains.shape
        empty = Surrogate.empty(n, m)
        self.progress.append(Progress(empty, empty, Record.empty(n, m)))
        self.n_untried += 1
        self._refit_if_due(tasks)

    def start(self, task: Task) -> None:
        if self.transfer is not None:
            offers = self.progress[task.index].offers = self.transfer.starts(task)
            mixed = self.transfer.weights @ offers
            task.adopt(mixed + self.transfer.caution * (task.safe_coefficients - mixed))

    def learn(self, task: Task, batch: Batch, tasks: list[Task]) -> None:
        progress, gains = self.progress[task.index], task.coefficients.reshape(task.gains.shape)
        self.n_untried -= task.n_episodes == 0
        memory = self.memory or progress.settled.usual_memory
        progress.record = progress.record.extended(batch, memory)
        steps = batch if progress.waiting is None else Batch.join([progress.waiting, batch])
        needed = steps_needed(batch.features.shape[1], len(gains))
        if len(steps.costs) < needed:
            progress.waiting = steps
            return
        noise = steps.noise.max(axis=0)
        critique = criticise(steps, gains, noise)
        if critique is not None and critique.indefinite:
            if not np.array_equal(batch.gains[-1], gains):
                # The critic of unstable gains means nothing. Those that acted may be stable.
                critique = criticise(steps, batch.gains[-1], noise)
            elif not np.array_equal(task.gains, task.safe_gains) and is_growing(batch):
                self._back_off(task)
                task.n_retreats += 1
                return
        progress.waiting = None
        if critique is None:
            progress.settled = progress.surrogate
            return
        progress.surrogate = progress.settled.extended(critique, memory)
        if critique.settled or len(steps.costs) >= 1000 + _MOST_WAITING * needed:
            progress.settled = progress.surrogate
        else:
            progress.waiting = steps
        self._step(task, steps.features, noise)
        self.n_rounds += 1
        self._refit_if_due(tasks)

    def retreat(self, task: Task) -> None:
        self.n_untried -= task.n_episodes == 0
        self._back_off(task)

    def _back_off(self, task: Task) -> None:
        progress = self.progress[task.index]
        progress.start_failed |= progress.offers is not None and not progress.surrogate.n_rounds
        # Unsettled evidence is the likeliest cause of a bad step.
        progress.surrogate, progress.waiting = progress.settled, None
        progress.reach = _SHORTEST_REACH
        task.adopt(task.halfway_to_safety)

    def _step(self, task: Task, features: Floats, noise: Floats) -> None:
        progress, current = self.progress[task.index], task.coefficients
        surrogate, moments = progress.surrogate, features.T @ features / len(features)

        def action_size(coefficients: Floats) -> float:
            rows = coefficients.reshape(task.gains.shape) / noise[:, None]
            return math.sqrt(max(0.0, *(rows @ moments @ rows.T).diagonal()))

        # Where exploration is faint beside the actions, steps are measured by the actions.
        reach = progress.reach * max(1.0, action_size(current) / 3)
        # A weak pull towards the present gains keeps a noisy critic from wandering.
        damping = surrogate.curvature * (2 / reach) ** 2
        gram, vector = surrogate.gram + damping, surrogate.vector + damping @ current
        if self.transfer is not None and not task.n_retreats:
            if task.index not in self._pulls:
                self._pulls[task.index] = self.transfer.pull(task)
            gram, vector = gram + self._pulls[task.index][0], vector + self._pulls[task.index][1]
        best = _within_limits(task, minimiser(gram, vector, current), progress)
        if best is None:
            return
        length = action_size(best - current)
        task.adopt(current + reach / max(length, reach) * (best - current))
        progress.reach = min(2 * progress.reach, _LONGEST_REACH if length > reach else 1.0)

    def _refit_if_due(self, tasks: list[Task]) -> None:
        growth = _REFIT_FOR_NEW_TASK if self.n_untried else _REFIT
        if self.sharing == "alone" or self.n_rounds <= growth * self.fitted_at:
            return
        learned = [task for task in tasks if self.progress[task.index].surrogate.n_rounds]
        if not learned:
            return
        known = [self.progress[task.index] for task in learned]
        surrogates = [each.surrogate for each in known]
        if self.sharing == "warm_start":
            self.transfer = Transfer.warm_start(learned, surrogates)
        else:
            failures = sum(each.start_failed for each in self.progress)
            caution = (failures + 0.5) / (max(len(learned), failures) + 1)
            offers = [each.offers for each in known]
            self.transfer = Transfer.fit(learned, surrogates, offers, self.rank, caution)
        self.fitted_at, self._pulls = self.n_rounds, {}


def _within_limits(task: Task, target: Floats, progress: Progress) -> Floats | None:
    """Return coefficients within the limits that are nearer `target` in cost than the task's."""
    if task.limits.contains(target):
        return target
    shape, hessian, current = task.gains.shape, progress.surrogate.hessian, task.coefficients
    visits = Visits(progress.record, current.reshape(shape))
    moments = visits.moments()
    if moments is None:
        return project(task.limits, target, progress.surrogate.curvature)
    best = project(task.limits, target, on_coefficients(hessian, np.ones(len(hessian)), moments))
    if best is None:
        return None
    step = best - current
    return current + step * visits.stride(step.reshape(shape), target.reshape(shape), hessian)
