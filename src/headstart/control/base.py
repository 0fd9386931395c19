"""What every policy learner does: keep tasks, hand out policies, check episodes, and save."""

from collections.abc import Iterable, Sequence
from os import PathLike
from threading import RLock
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control import _checks, cautions, guard
from headstart.control.admission import (
    MOST_SLOPES,
    checked_constraint,
    checked_descriptors,
    checked_names,
    checked_terms,
    task_name,
)
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.polytope import Polytope
from headstart.control.episodes import Episode
from headstart.control.intake import as_batch
from headstart.control.policy import Policy
from headstart.control.task import MAX_SENSITIVITY, CostFunction, Method, Task
from headstart.errors import InputError, LimitError
from headstart.storage.files import write_model
from headstart.storage.pickles import PickledAsState
from headstart.storage.records import from_plain, refuse_unknown, to_plain

_MOST_SIGNALS = 64  # features and actions; the critic has half their square in unknowns
_MOST_GAINS = 256  # the fleet's prior is cubic in them
_USUAL_NOISE = 0.3  # of an action's scale: enough to stand out from most plants' own disturbances
_STORED = (
    "noise feature_scale action_scale feature_names action_names generators tasks handed_out "
    "method_name method"
)


class AskAndTell(PickledAsState):
    """The interface that `PolicyLearner` and `UnconstrainedLearner` share.

    A learner may be shared between threads: its calls take turns.
    """

    _KIND: ClassVar[str]
    _METHODS: ClassVar[dict[str, type[Method]]]
    _WITH_MODELS: ClassVar[tuple[str, ...]] = ()  # the methods that can fit a lagged model
    _WITHOUT_NOISE: ClassVar[tuple[str, ...]] = ()  # and those that need no exploration
    _QUICK: ClassVar[tuple[str, ...]] = ()  # and those that should gain within dozens of episodes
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
        feature_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        n = self.n_features = _settings.count(n_features, "n_features")
        m = self.n_actions = _settings.count(n_actions, "n_actions")
        if n + m > _MOST_SIGNALS or n * m > _MOST_GAINS:
            raise LimitError(
                f"{n} features and {m} actions pass the limits of {_MOST_SIGNALS} together "
                f"and {_MOST_GAINS} gains"
            )
        self.feature_names = checked_names(feature_names, n, "feature_names")
        self.action_names = checked_names(action_names, m, "action_names")
        self._feature_scale = _checks.positive(feature_scale, n, "feature_scale")
        self._action_scale = _checks.positive(action_scale, m, "action_scale")
        noise = _USUAL_NOISE * self._action_scale if noise is None else noise
        self._noise = _checks.non_negative(noise, m, "noise")
        if random_state is not None:
            random_state = _settings.count(random_state, "random_state", least=0)
        self._rng = np.random.default_rng(random_state)
        self._tasks: list[Task] = []
        self._indices: dict[str, int] = {}
        self._generators: list[np.random.Generator] = []
        self._handed_out: set[int] = set()
        self._lock = RLock()

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks' names, in the order in which they were added."""
        with self._lock:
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
        cost: CostFunction | None = None,
        feature_limits: tuple[ArrayLike, ArrayLike] | None = None,
        overshoot: ArrayLike | None = None,
        max_sensitivity: float = MAX_SENSITIVITY,
    ) -> None:
        """Introduce a plant.

        Any of the last four parameters gives the task a lagged model, on which it is checked.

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
            Its own exploration, in place of the learner's. With 0, `ask` varies the gains instead.
        action_limits : (low, high), optional
            What its policies' `act` clips to.
        weight : float
            How much it counts in what the tasks share.
        cost : callable, optional
            Takes an episode's (n_steps + 1, n_features) features and (n_steps, n_actions) applied
            actions, and returns each step's cost or their total. It replaces `Episode.costs`. A
            file holds no code, so give it to `change_task` again after loading.
        feature_limits : (low, high), optional
            The range in which each feature should stay. Ends may be infinite.
        overshoot : float or (n_features,), optional
            How far a feature may swing past 0, as a share of its value at an episode's start.
            Infinity leaves a feature free.
        max_sensitivity : float, default 2.5
            The robustness margin: the largest peak of the sensitivity function, Ms.
        """
        name, shape = task_name(task), (self.n_actions, self.n_features)
        safe_gains = np.zeros(shape) if safe_gains is None else safe_gains
        gains = _checks.gain_matrix(safe_gains, shape, "safe_gains")
        terms = checked_terms(
            shape,
            noise=self._noise if noise is None else noise,
            action_limits=action_limits,
            weight=weight,
            feature_limits=feature_limits,
            overshoot=overshoot,
            max_sensitivity=max_sensitivity,
        )
        with self._lock:
            if name in self._indices:
                raise InputError(f"task {name!r} was already added")
            record = Task(
                index=len(self._tasks),
                name=name,
                constraint=self._checked_constraint(name, constraint, gains),
                gains=gains,
                safe_gains=gains,
                descriptors=checked_descriptors(descriptors, gains.size, self._tasks),
                feature_scale=self._feature_scale,
                action_scale=self._action_scale,
                **terms,
            )
            record.set_cost(cost)
            self._check_supported(record)
            self._tasks.append(record)
            try:
                self._method.admit(record, self._tasks)
            except InputError:
                self._tasks.pop()
                raise
            self._indices[name] = record.index
            self._generators.append(np.random.default_rng(self._rng.integers(2**63)))

    def policy(self, task: str | int) -> Policy:
        """Return the best policy known for `task`.

        Until the task has episodes of its own, this follows what the other tasks have taught.
        """
        with self._lock:
            record = self._started(task)
            return self._policy(record, record.gains)

    def ask(self, task: str | int) -> Policy:
        """Return the policy to run next on `task`. Its gains meet the task's constraint.

        With exploration noise it is `policy(task)`. Without, its gains may differ, so that the
        next episode shows something new. They stay the same until the task is told a result.
        """
        with self._lock:
            record = self._started(task)
            if record.asked is None:
                trial = self._trial(record)
                own = trial is None or np.array_equal(trial, record.coefficients)
                record.asked = record.gains if own else record.checked(trial)
            return self._policy(record, record.gains if record.asked is None else record.asked)

    def update(self, task: str | int, episodes: Episode | Iterable[Episode]) -> None:
        """Learn one round from `episodes` of `task`. If any is refused, nothing changes.

        A diverged episode sends the policy halfway to the safe gains, unless it has since moved
        well away from the one that ran. The other episodes of that policy are dropped.

        Parameters
        ----------
        task : str or int
        episodes : Episode or iterable of Episode
            Oldest first. They may have run under any gains.
        """
        episodes = [episodes] if isinstance(episodes, Episode) else list(episodes)
        with self._lock:
            record = self._find(task)
            batches = self._batches(record, episodes)
            if self._start_if_new(record):
                batches = self._batches(record, episodes)
            self._learn(record, batches, [bool(episode.diverged) for episode in episodes])

    def n_episodes(self, task: str | int) -> int:
        """Return how many episodes of `task` have been reported."""
        with self._lock:
            return self._find(task).n_episodes

    def summary(self) -> dict[str, Any]:
        """Return what the learner holds, ready for JSON. `n_rows` counts steps."""
        names = {"features": self.feature_names, "actions": self.action_names}
        with self._lock:
            return {
                "kind": self._KIND,
                "n_tasks": len(self._tasks),
                "n_rows": sum(task.n_steps for task in self._tasks),
                "n_episodes": sum(task.n_episodes for task in self._tasks),
                "n_retreats": sum(task.n_retreats for task in self._tasks),
                "n_features": self.n_features,
                "n_actions": self.n_actions,
                "method": self._method_name,
            } | {key: list(given) for key, given in names.items() if given}

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything to one file, which `headstart.load` opens to go on from here."""
        with self._lock:
            write_model(path, self._KIND, self._state())

    def _state(self) -> dict[str, Any]:
        with self._lock:
            return {
                "noise": self._noise,
                "feature_scale": self._feature_scale,
                "action_scale": self._action_scale,
                "feature_names": to_plain(self.feature_names),
                "action_names": to_plain(self.action_names),
                "generators": [rng.bit_generator.state for rng in (self._rng, *self._generators)],
                "tasks": to_plain(self._tasks),
                "handed_out": sorted(self._handed_out),
                "method_name": self._method_name,
                "method": to_plain(self._method),
            }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        refuse_unknown(state, _STORED.split())
        self = cls.__new__(cls)
        scales = state["feature_scale"], state["action_scale"]
        names = state["feature_names"], state["action_names"]
        sizes = len(scales[0]), len(scales[1])
        AskAndTell.__init__(self, *sizes, state["noise"], *scales, None, *names)
        self._tasks = [from_plain(Task, task) for task in state["tasks"]]
        self._indices = {task.name: task.index for task in self._tasks}
        self._generators = [np.random.default_rng() for _ in self._tasks]
        for rng, stored in zip((self._rng, *self._generators), state["generators"], strict=True):
            rng.bit_generator.state = stored
        self._handed_out = set(state["handed_out"])
        self._method_name = state["method_name"]
        self._method = from_plain(cls._METHODS[self._method_name], state["method"])
        return self

    def _batches(self, task: Task, episodes: list[Episode]) -> list[EpisodeBatch]:
        if not episodes:
            raise InputError(f"task {task.name!r}: update needs at least one episode")
        batches = [as_batch(task, episode, i) for i, episode in enumerate(episodes)]
        for batch in batches:
            self._check_noise(batch.noise)
        return batches

    def _learn(self, task: Task, batches: list[EpisodeBatch], diverged: list[bool]) -> None:
        runaways = [batch for batch, lost in zip(batches, diverged, strict=True) if lost]
        failed = {batch.gains.tobytes() for batch in runaways}
        usable = [batch for batch in batches if batch.gains.tobytes() not in failed]
        at_risk = any(not task.n_episodes or task.acts_like(batch) for batch in runaways)
        before = dict(vars(task))
        try:
            task.history = guard.judged(task, batches, diverged)
            if usable:
                self._method.learn(task, EpisodeBatch.join(usable), self._tasks)
                task.n_episodes += len(usable)
        except BaseException:  # such as an error in the user's cost function
            vars(task).update(before)
            raise
        if runaways:
            self._ran_away(task, runaways)
        if at_risk:
            self._method.retreat(task)
            task.n_retreats += 1
        task.n_episodes += len(batches) - len(usable)
        task.n_steps += sum(len(batch.costs) for batch in batches)
        task.asked = None
        self._handed_out.discard(task.index)
        cautions.warn_of_round(task, usable, runaways, self._method_name in self._QUICK)

    def _find(self, task: str | int) -> Task:
        name = task_name(task)
        if name not in self._indices:
            raise InputError(f"task {name!r} is unknown: call add_task first")
        return self._tasks[self._indices[name]]

    def _started(self, task: str | int) -> Task:
        record = self._find(task)
        if not record.n_episodes:
            self._method.start(record)
            self._handed_out.add(record.index)
        return record

    def _start_if_new(self, task: Task) -> bool:
        """Give its start to a task that reports before it has asked; say whether it was one."""
        new = not task.n_episodes and task.index not in self._handed_out
        if new:
            self._method.start(task)
        return new

    def _policy(self, task: Task, gains: Floats) -> Policy:
        limits = None if task.action_limits is None else task.action_limits.copy()
        generator = self._generators[task.index]
        return Policy(gains.copy(), task.noise.copy(), action_limits=limits, rng=generator)

    def _trial(self, task: Task) -> Floats | None:
        """Return the coefficients to run next, or None for the policy's own."""
        return None

    def _ran_away(self, task: Task, runaways: list[EpisodeBatch]) -> None:
        """Take note of diverged episodes, whether or not the policy must retreat."""

    def _check_noise(self, noise: Floats) -> None:
        if not (self._method_name in self._WITHOUT_NOISE or noise.all()):
            raise InputError(f"noise must be positive for method {self._method_name!r}")

    def _check_supported(self, task: Task) -> None:
        """Refuse terms that the method would ignore."""
        self._check_noise(task.noise)
        if task.limits_behaviour and self._method_name not in self._WITH_MODELS:
            raise InputError(
                "feature_limits, overshoot and max_sensitivity are checked on a model, "
                f"and method {self._method_name!r} has none"
            )

    def _checked_rank(self, rank: int | None) -> int:
        d = self.n_features * self.n_actions
        if rank is None:
            return min(4, max(1, d // 2))
        if _settings.count(rank, "rank") > d:
            raise InputError(f"rank must be at most the number of gains, {d}, got {rank}")
        if rank * d > MOST_SLOPES:
            raise LimitError(f"rank times gains must be at most {MOST_SLOPES}")
        return int(rank)

    def _checked_constraint(self, name: str, given: Polytope | None, gains: Floats) -> Polytope:
        return checked_constraint(name, given, gains)
