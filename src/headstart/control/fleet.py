"""The default method: an estimator for each task, under a prior and a guard that all share."""

from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.arx.diagnostics import (
    PROBATION,
    is_explored,
    shows_memory,
    varied_actions,
)
from headstart.control.arx.estimator import ArxEstimator
from headstart.control.arx.log import EpisodeLog, logged
from headstart.control.bayesopt.estimator import ScoreEstimator
from headstart.control.critic.estimator import CriticEstimator
from headstart.control.episodes import EpisodeBatch
from headstart.control.estimator import QuadraticPrior, step_bounds, towards
from headstart.control.safety import COSTLIER, OSCILLATED
from headstart.control.task import MOVING, UNEXCITED, Finding, Task
from headstart.control.transfer import Transfer

# The fleet is refitted when its rounds have grown by these factors, so the cost a round is flat.
_REFIT_FOR_NEW_TASK, _REFIT = 1.2, 2.0
_BOLDEST_START = 6.0  # times a safe gain, where gains are not judged by a critic
_UNEXPLORED = Finding(
    UNEXCITED,
    "The episodes have no exploration and one set of gains, and teach nothing: record "
    "policy.sample, or set noise=0 and run what ask hands out",
)


@dataclass
class TaskState:
    """What the method knows of one task.

    Attributes
    ----------
    offers : (len(STARTS), d) or None
        The starts that it was offered, kept to be scored.
    start_failed : bool
        It had to retreat from the start that other tasks suggested.
    probation : EpisodeLog or None
        A critic's episodes, kept for the lagged model until the plant is seen to be fully observed.
    fully_observed : bool
    """

    estimator: CriticEstimator | ArxEstimator | ScoreEstimator
    offers: Floats | None = None
    start_failed: bool = False
    probation: EpisodeLog | None = None
    fully_observed: bool = False


@dataclass
class FleetMethod:
    """`sharing` is "default", "scores", or one of the baselines "warm_start" and "alone"."""

    sharing: str
    rank: int
    memory: float | None
    progress: list[TaskState] = field(default_factory=list)
    transfer: Transfer | None = None
    n_rounds: int = 0
    fitted_at: int = 0
    n_untried: int = 0
    _priors: dict[int, QuadraticPrior] = field(default_factory=dict, init=False)

    def admit(self, task: Task, tasks: list[Task]) -> None:
        self.progress.append(TaskState(self._first_estimator(task)))
        self.n_untried += 1
        self._refit_if_due(tasks)

    def start(self, task: Task) -> None:
        if self.transfer is None:
            return
        progress, safe = self.progress[task.index], task.safe_coefficients
        offers = progress.offers = self.transfer.starts(task)
        start = self.transfer.weights @ offers
        start += self.transfer.caution * (safe - start)
        if self.transfer.ratios is not None or not isinstance(progress.estimator, CriticEstimator):
            low, high = step_bounds(safe, np.where(safe == 0, np.abs(start), 0), _BOLDEST_START)
            start = towards(task, safe, np.clip(start, low, high))
        task.adopt(start)

    def trial(self, task: Task) -> Floats:
        """Return the coefficients that the task should run next."""
        return self.progress[task.index].estimator.trial(task)

    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        # It works on a copy, so that a round that fails leaves no trace.
        progress, ran = copy(self.progress[task.index]), task.coefficients
        progress.estimator = copy(progress.estimator)
        outcome, safe = task.history.outcomes[-1], task.safe_coefficients
        harmed = task.history.is_harm(safe) and task.acts_like(batch.last())
        if self._choose_estimator(task, progress, batch):
            before = progress.estimator.surrogate
            if not progress.estimator.learn(task, batch, self._fleet_prior(task), self.memory):
                harmed = True
            self.n_rounds += progress.estimator.surrogate is not before
        self.progress[task.index] = progress
        if harmed:
            # Only the safe gains' own episodes can tell a limit cycle from a periodic load.
            unmeasured = outcome == OSCILLATED and not task.history.under(safe).any()
            task.adopt(safe if outcome == COSTLIER or unmeasured else ran)
            self._back_off(task, first_round=not task.n_episodes)
            task.n_retreats += 1
        self.n_untried -= task.n_episodes == 0
        self._refit_if_due(tasks)

    def retreat(self, task: Task) -> None:
        self.n_untried -= task.n_episodes == 0
        self._back_off(task, first_round=not self.progress[task.index].estimator.surrogate.n_rounds)

    def note_runaways(self, task: Task, runaways: list[EpisodeBatch]) -> None:
        """Keep later trials away from gains that diverged, even if the policy is far from them."""
        ran = np.array([batch.gains.ravel() for batch in runaways])
        self.progress[task.index].estimator.avoid(task, ran)

    def change(self, task: Task, before: Task) -> None:
        progress = self.progress[task.index]
        first = self._first_estimator(task)
        repriced = len(before.history) > len(task.history)
        if isinstance(first, ArxEstimator) and isinstance(progress.estimator, CriticEstimator):
            first.log, progress.estimator, progress.probation = progress.probation, first, None
        if not np.array_equal(task.scaled_action_limits, before.scaled_action_limits):  # type: ignore[arg-type]
            progress.probation = None  # a log does not say under which limits it was made
            if isinstance(progress.estimator, ArxEstimator):
                progress.estimator = replace(progress.estimator, log=None, limits=None, trials=[])
        estimator = progress.estimator
        if isinstance(estimator, ArxEstimator):
            estimator.trials = []
            if task.cost is not None or not task.has_cost:
                estimator.review(task, task.coefficients)
        elif isinstance(estimator, ScoreEstimator):
            estimator = progress.estimator = ScoreEstimator.begin(task) if repriced else estimator
            estimator.hint = estimator.planned = None
            if len(estimator.scores):
                estimator.review(task)
        self._priors.pop(task.index, None)

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        self.progress = [self.progress[index] for index in indices]
        untried = [task for task in tasks if not task.n_episodes]
        for task in untried:  # its start may have come from those that leave
            task.gains, self.progress[task.index].offers = task.safe_gains, None
        self.n_untried = len(untried)
        self.transfer, self.fitted_at, self._priors = None, 0, {}
        self.refit(tasks)

    def refit(self, tasks: list[Task]) -> None:
        """Fit what the tasks share, from those that have learned anything."""
        learned = [t for t in tasks if self.progress[t.index].estimator.surrogate.n_rounds]
        if self.sharing == "alone" or not learned:
            return
        known = [self.progress[task.index] for task in learned]
        surrogates = [each.estimator.surrogate for each in known]
        if self.sharing == "warm_start":
            self.transfer = Transfer.warm_start(learned, surrogates)
        else:
            failures = sum(each.start_failed for each in self.progress)
            caution = (failures + 0.5) / (max(len(learned), failures) + 1)
            offers = [each.offers for each in known]
            relative = 2 * sum(isinstance(e.estimator, CriticEstimator) for e in known) <= len(
                known
            )
            self.transfer = Transfer.fit(learned, surrogates, offers, self.rank, caution, relative)
        self.fitted_at, self._priors = self.n_rounds, {}

    def _first_estimator(self, task: Task) -> CriticEstimator | ArxEstimator | ScoreEstimator:
        if self.sharing == "scores":
            return ScoreEstimator.begin(task)
        if task.limits_behaviour or task.has_cost or not task.noise.all():
            return ArxEstimator.begin(task)
        return CriticEstimator.begin(task)

    def _choose_estimator(self, task: Task, progress: TaskState, batch: EpisodeBatch) -> bool:
        """Hand a task from the critic to the lagged model if its episodes call for that.

        Return whether the estimator can learn from `batch`.
        """
        if not isinstance(progress.estimator, CriticEstimator):
            return True
        explored, earlier = is_explored(batch), progress.probation
        # No linear model ends an episode, so a task whose episodes end early keeps the critic.
        if explored and (progress.fully_observed or batch.terminated.any()):
            progress.fully_observed, progress.probation = True, None
            return True
        log = progress.probation = logged(earlier, batch)
        if explored:
            wanted = shows_memory(task, log)
            if not wanted and len(log.steps) >= PROBATION:
                progress.fully_observed, progress.probation = True, None
        else:
            wanted = not progress.estimator.surrogate.n_rounds and bool(varied_actions(log).any())
        if wanted:
            progress.estimator, progress.probation = ArxEstimator.begin(task, earlier), None
        elif not explored and len(batch.costs) > 1:
            task.finding = _UNEXPLORED
        return wanted or explored or (len(batch.costs) == 1 and bool(batch.noise.all()))

    def _fleet_prior(self, task: Task) -> QuadraticPrior | None:
        """Return the fleet's prior on a task. One that has retreated is not like the others.

        Only a critic is noisy enough to gain from it. The others take just their start from it.
        """
        critic = isinstance(self.progress[task.index].estimator, CriticEstimator)
        if self.transfer is None or task.n_retreats or not critic:
            return None
        if task.index not in self._priors:
            self._priors[task.index] = self.transfer.prior(task)
        return self._priors[task.index]

    def _back_off(self, task: Task, first_round: bool) -> None:
        progress = self.progress[task.index]
        progress.start_failed |= progress.offers is not None and first_round
        progress.estimator.back_off(task)
        task.adopt(task.halfway_to_safety)
        task.finding = Finding(MOVING, "The task went back towards its safe gains")

    def _refit_if_due(self, tasks: list[Task]) -> None:
        if self.n_rounds > (_REFIT_FOR_NEW_TASK if self.n_untried else _REFIT) * self.fitted_at:
            self.refit(tasks)
