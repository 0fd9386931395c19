"""The default method: Newton steps from a critic, under a prior that the fleet shares."""

from dataclasses import dataclass, field

import numpy as np

from headstart._arrays import Floats
from headstart.control.batch import Batch
from headstart.control.critic import criticise, is_growing, steps_needed
from headstart.control.projection import project
from headstart.control.surrogate import Surrogate, minimiser
from headstart.control.task import Task
from headstart.control.transfer import Transfer

# The fleet is refitted when its rounds have grown by these factors, so the cost a round is flat.
_REFIT_FOR_NEW_TASK, _REFIT = 1.15, 2.0
_LONGEST_REACH = 4.0


@dataclass
class Progress:
    """What the method knows of one task.

    Attributes
    ----------
    surrogate : Surrogate
    offers : (len(STARTS), d) or None
        The starts that it was offered, kept to be scored.
    waiting : Batch or None
        Steps too few to fit a critic to.
    reach : float
        The longest step, as the RMS change of action in units of the exploration noise.
    trusts_prior : bool
    """

    surrogate: Surrogate
    offers: Floats | None = None
    waiting: Batch | None = None
    reach: float = 1.0
    trusts_prior: bool = True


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

    def admit(self, task: Task, tasks: list[Task]) -> None:
        self.progress.append(Progress(Surrogate.empty(task.gains.size)))
        self.n_untried += 1
        self._refit_if_due(tasks)

    def start(self, task: Task) -> None:
        if self.transfer is not None:
            offers = self.progress[task.index].offers = self.transfer.starts(task)
            task.adopt(self.transfer.weights @ offers)

    def learn(self, task: Task, batch: Batch, tasks: list[Task]) -> None:
        progress = self.progress[task.index]
        self.n_untried -= task.n_episodes == 0
        if progress.waiting is not None:
            batch = Batch.join([progress.waiting, batch])
        if len(batch.costs) < steps_needed(*task.gains.T.shape):
            progress.waiting = batch
            return
        gains = task.coefficients.reshape(task.gains.shape)
        noise = batch.noise.max(axis=0)
        critique = criticise(batch, gains, noise)
        if critique is not None and critique.indefinite and (batch.gains != gains).any():
            # The critic of gains that are unstable means nothing. Those that acted may be stable.
            critique = criticise(batch, batch.gains[-1], noise)
        progress.waiting = None
        if critique is None:
            return
        can_retreat = not np.array_equal(task.gains, task.safe_gains)
        if critique.indefinite and can_retreat and is_growing(batch):
            self._back_off(task)
            task.n_retreats += 1
            return
        progress.surrogate = progress.surrogate.extended(critique, self.memory)
        self._step(task, batch.features, noise)
        self.n_rounds += 1
        self._refit_if_due(tasks)

    def retreat(self, task: Task) -> None:
        self.n_untried -= task.n_episodes == 0
        self._back_off(task)

    def _back_off(self, task: Task) -> None:
        progress = self.progress[task.index]
        progress.trusts_prior, progress.reach = False, 1.0
        task.adopt(task.halfway_to_safety)

    def _step(self, task: Task, features: Floats, noise: Floats) -> None:
        progress, current = self.progress[task.index], task.coefficients
        gram, vector = progress.surrogate.gram, progress.surrogate.vector
        if self.transfer is not None and progress.trusts_prior:
            pull = self.transfer.pull(task)
            gram, vector = gram + pull[0], vector + pull[1]
        best = project(task.limits, minimiser(gram, vector, current), progress.surrogate.curvature)
        if best is None:
            return
        changes = features @ (best - current).reshape(task.gains.shape).T / noise
        length = np.sqrt(np.mean(changes**2, axis=0).max())
        if length > progress.reach:
            best = current + progress.reach / length * (best - current)
            progress.reach = min(2 * progress.reach, _LONGEST_REACH)
        else:
            progress.reach = 1.0
        task.adopt(best)

    def _refit_if_due(self, tasks: list[Task]) -> None:
        growth = _REFIT_FOR_NEW_TASK if self.n_untried else _REFIT
        if self.sharing == "alone" or self.n_rounds <= growth * self.fitted_at:
            return
        learned = [task for task in tasks if self.progress[task.index].surrogate.n_rounds]
        surrogates = [self.progress[task.index].surrogate for task in learned]
        if self.sharing == "warm_start" or len(learned) == 1:
            self.transfer = Transfer.warm_start(learned, surrogates)
        else:
            offers = [self.progress[task.index].offers for task in learned]
            self.transfer = Transfer.fit(learned, surrogates, offers, self.rank)
        self.fitted_at = self.n_rounds
