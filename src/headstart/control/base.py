"""What every policy learner does: keep tasks, hand out policies, check episodes, and save."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control import _checks, cautions
from headstart.control.admission import checked_action_limits, checked_constraint, task_name
from headstart.control.batch import Batch
from headstart.control.constraints.polytope import Polytope
from headstart.control.episodes import Episode, checked_steps
from headstart.control.policy import Policy
from headstart.control.task import Method, Task
from headstart.errors import InputError, LimitError
from headstart.storage.files import write_model
from headstart.storage.records import from_plain, to_plain

_MOST_SIGNALS = 64  # features and actions; the critic has half their square in unknowns
_MOST_GAINS = 256
_MOST_SLOPES = 4096  # gains times descriptors, or times the rank


class AskAndTell:
    """The interface that `PolicyLearner` and `UnconstrainedLearner` share."""

    _KIND: ClassVar[str]
    _METHODS: ClassVar[dict[str, type[Method]]]
    _method_name: str
    _method: Method

    def __init__(
        self,
        n_features: int,
        n_actions: int,
        noise: ArrayLike | None,
        feature_scale: ArrayLike,
        action_scale: ArrayLike,
        random_state: int | None,
    ) -> None:
        n = self.n_features = _settings.count(n_features, "n_features")
        m = self.n_actions = _settings.count(n_actions, "n_actions")
        if n + m > _MOST_SIGNALS or n * m > _MOST_GAINS:
            raise LimitError(
                f"{n} features and {m} actions pass the limits of {_MOST_SIGNALS} together "
                f"and {_MOST_GAINS} gains"
            )
        self._feature_scale = _checks.positive(feature_scale, n, "feature_scale")
        self._action_scale = _checks.positive(action_scale, m, "action_scale")
        noise = 0.3 * self._action_scale if noise is None else noise
        self._noise = _checks.positive(noise, m, "noise")
        if random_state is not None:
            random_state = _settings.count(random_state, "random_state", least=0)
        self._rng = np.random.default_rng(random_state)
        self._tasks: list[Task] = []
        self._indices: dict[str, int] = {}
        self._generators: list[np.random.Generator] = []
        self._handed_out: set[int] = set()
        self._plants: dict[str, str] = {}  # what a fleet file said each task's plant is

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks' names, in the order in which they were added."""
        return tuple(self._indices)

    def add_task(
        self,
        task: str | int,
        *,
        constraint: Polytope | None = None,
        safe_gains: ArrayLike | None = None,
        descriptors: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        action_limits: tuple[ArrayLike, ArrayLike] | None = None,
        weight: float = 1.0,
    ) -> None:
        """Introduce a plant.

        Parameters
        ----------
        task : str or int
            Its name. 7 and "7" are one task.
        constraint : Polytope, optional
            Limits on its gains.
        safe_gains : (n_actions, n_features), default zeros
            Gains within the limits that you trust to keep it stable. A policy retreats to them.
        descriptors : (n_descriptors,), optional
            Numbers that describe it, in any units. Tasks that have them have the same number.
        noise : float or (n_actions,), optional
            Its own exploration, in place of the learner's.
        action_limits : (low, high), optional
            What its policies' `act` clips to.
        weight : float
            How much it counts in what the tasks share.
        """
        name, shape = task_name(task), (self.n_actions, self.n_features)
        if name in self._indices:
            raise InputError(f"task {name!r} was already added")
        safe_gains = np.zeros(shape) if safe_gains is None else safe_gains
        gains = _checks.gain_matrix(safe_gains, shape, "safe_gains")
        record = Task(
            index=len(self._tasks),
            name=name,
            constraint=self._checked_constraint(name, constraint, gains),
            gains=gains,
            safe_gains=gains,
            noise=self._noise if noise is None else _checks.positive(noise, shape[0], "noise"),
            action_limits=None
            if action_limits is None
            else checked_action_limits(action_limits, shape[0]),
            descriptors=None if descriptors is None else self._checked_descriptors(descriptors),
            weight=_settings.positive(weight, "weight"),
            unit=np.outer(self._action_scale, 1 / self._feature_scale).ravel(),
        )
        self._tasks.append(record)
        try:
            self._method.admit(record, self._tasks)
        except InputError:
            self._tasks.pop()
            raise
        self._indices[name] = record.index
        self._generators.append(np.random.default_rng(self._rng.integers(2**63)))

    def policy(self, task: str | int) -> Policy:
        """Return the policy to run next on `task`.

        Until the task has episodes of its own, this follows what the other tasks have taught.
        """
        record = self._find(task)
        if not record.n_episodes:
            self._method.start(record)
            self._handed_out.add(record.index)
        limits = None if record.action_limits is None else record.action_limits.copy()
        generator = self._generators[record.index]
        return Policy(record.gains.copy(), record.noise.copy(), action_limits=limits, rng=generator)

    def update(self, task: str | int, episodes: Iterable[Episode]) -> None:
        """Learn one round from `episodes` of `task`. If any is refused, nothing changes.

        A diverged episode sends the policy halfway to the safe gains, unless it has since moved
        well away from the one that ran. The other episodes of that policy are dropped.
        """
        record = self._find(task)
        episodes = [episodes] if isinstance(episodes, Episode) else list(episodes)
        batches = [self._scaled(record, episode, i) for i, episode in enumerate(episodes)]
        if not batches:
            raise InputError(f"task {record.name!r}: update needs at least one episode")
        if not record.n_episodes and record.index not in self._handed_out:
            self._method.start(record)
            batches = [self._scaled(record, episode, i) for i, episode in enumerate(episodes)]
        runaways = [b for b, episode in zip(batches, episodes, strict=True) if episode.diverged]
        failed = {batch.gains.tobytes() for batch in runaways}
        usable = [batch for batch in batches if batch.gains.tobytes() not in failed]
        if runaways:
            cautions.check_runaway(record, runaways[0])
        if usable:
            cautions.check_episode(record, usable[0])
        at_risk = any(not record.n_episodes or record.acts_like(batch) for batch in runaways)
        if usable:
            self._method.learn(record, Batch.join(usable), self._tasks)
            record.n_episodes += len(usable)
        if at_risk:
            self._method.retreat(record)
            record.n_retreats += 1
        record.n_episodes += len(batches) - len(usable)
        record.n_steps += sum(len(batch.costs) for batch in batches)
        self._handed_out.discard(record.index)

    def n_episodes(self, task: str | int) -> int:
        """Return how many episodes of `task` have been reported."""
        return self._find(task).n_episodes

    def summary(self) -> dict[str, Any]:
        """Return what the learner holds, ready for JSON. `n_rows` counts steps."""
        return {
            "kind": self._KIND,
            "n_tasks": len(self._tasks),
            "n_rows": sum(task.n_steps for task in self._tasks),
            "n_episodes": sum(task.n_episodes for task in self._tasks),
            "n_retreats": sum(task.n_retreats for task in self._tasks),
            "n_features": self.n_features,
            "n_actions": self.n_actions,
            "method": self._method_name,
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything to one file, which `headstart.load` opens to go on from here."""
        state = {
            "noise": self._noise,
            "feature_scale": self._feature_scale,
            "action_scale": self._action_scale,
            "generators": [rng.bit_generator.state for rng in (self._rng, *self._generators)],
            "tasks": to_plain(self._tasks),
            "handed_out": sorted(self._handed_out),
            "plants": self._plants,
            "method_name": self._method_name,
            "method": to_plain(self._method),
        }
        write_model(path, self._KIND, state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        self = cls.__new__(cls)
        scales = state["feature_scale"], state["action_scale"]
        AskAndTell.__init__(self, len(scales[0]), len(scales[1]), state["noise"], *scales, None)
        self._tasks = [from_plain(Task, task) for task in state["tasks"]]
        self._indices = {task.name: task.index for task in self._tasks}
        self._generators = [np.random.default_rng() for _ in self._tasks]
        for rng, stored in zip((self._rng, *self._generators), state["generators"], strict=True):
            rng.bit_generator.state = stored
        self._handed_out = set(state["handed_out"])
        self._plants = state["plants"]
        self._method_name = state["method_name"]
        self._method = from_plain(cls._METHODS[self._method_name], state["method"])
        return self

    def _difference_from(self, other: "AskAndTell") -> str | None:
        """Name something that the two learners were told differently, if there is anything."""
        if (self.n_features, self.n_actions) != (other.n_features, other.n_actions):
            return "the number of features or actions"
        for name in sorted(self._indices.keys() & other._indices.keys()):
            difference = self._find(name).difference_from(other._find(name))
            if self._plants.get(name, other._plants.get(name)) != other._plants.get(name):
                difference = "environment or parameters"
            if difference is not None:
                return f"the {difference} of task {name!r}"
        return None

    def _find(self, task: str | int) -> Task:
        name = task_name(task)
        if name not in self._indices:
            raise InputError(f"task {name!r} is unknown: call add_task first")
        return self._tasks[self._indices[name]]

    def _checked_rank(self, rank: int | None) -> int:
        d = self.n_features * self.n_actions
        if rank is None:
            return min(4, max(1, d // 2))
        if _settings.count(rank, "rank") > d:
            raise InputError(f"rank must be at most the number of gains, {d}, got {rank}")
        if rank * d > _MOST_SLOPES:
            raise LimitError(f"rank times gains must be at most {_MOST_SLOPES}")
        return int(rank)

    def _checked_constraint(self, name: str, given: Polytope | None, gains: Floats) -> Polytope:
        return checked_constraint(name, given, gains)

    def _checked_descriptors(self, given: ArrayLike) -> Floats | None:
        descriptors = _checks.finite(given, "descriptors").ravel()
        if not len(descriptors):
            return None
        if len(descriptors) * self.n_features * self.n_actions > _MOST_SLOPES:
            raise LimitError(f"descriptors times gains must be at most {_MOST_SLOPES}")
        earlier = next((t.descriptors for t in self._tasks if t.descriptors is not None), None)
        if earlier is not None and len(earlier) != len(descriptors):
            raise InputError(
                f"earlier tasks have {len(earlier)} descriptors, got {len(descriptors)}"
            )
        return descriptors

    def _scaled(self, task: Task, episode: Episode, position: int) -> Batch:
        where = f"task {task.name!r}, episode {position}"
        if not isinstance(episode, Episode):
            raise InputError(f"{where}: expected an Episode, got a {type(episode).__name__}")
        features, actions, costs = checked_steps(episode, self.n_features, self.n_actions, where)
        gains, noise = task.gains, task.noise
        if _differs(episode.gains, gains):
            gains = _checks.gain_matrix(episode.gains, gains.shape, f"{where}: gains")
        if _differs(episode.noise, noise):
            noise = _checks.positive(episode.noise, self.n_actions, f"{where}: noise")
        features /= self._feature_scale
        actions /= self._action_scale
        return Batch(
            features[:-1],
            features[1:],
            actions,
            costs,
            np.array([len(costs)]),
            np.array([bool(episode.terminated)]),
            (gains / task.unit.reshape(gains.shape))[None],
            (noise / self._action_scale)[None],
        )


def _differs(given: Floats | None, own: Floats) -> TypeGuard[Floats]:
    """Say whether an episode names something other than the task's own, which needs no check."""
    return given is not None and (type(given) is not np.ndarray or given.tolist() != own.tolist())
