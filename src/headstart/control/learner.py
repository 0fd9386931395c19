"""The policy learners: they keep tasks, hand out policies, and pass each round to a method."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from threading import RLock
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.aggregation.certificate import Certificate
from headstart.basis.ella import Ella
from headstart.control import _checks
from headstart.control.constraints.polytope import Polytope, no_limits
from headstart.control.episodes import Episode, EpisodeBatch
from headstart.control.estimator import towards
from headstart.control.fleet import FleetMethod
from headstart.control.lqr import FittedLqr
from headstart.control.policy import Policy
from headstart.control.published.policy_gradient import (
    BASE_LEARNERS,
    PolicyGradient,
)
from headstart.control.published.regret import FrozenBasis, FrozenSearch
from headstart.control.published.safe_search import Published, SafeSearch
from headstart.control.safety import EpisodeHistory, record_round
from headstart.control.status import Status, status_of, warn_of_round
from headstart.control.task import (
    MAX_SENSITIVITY,
    MOST_SLOPES,
    ConstrainedMethod,
    CostFunction,
    Finding,
    Method,
    Range,
    Task,
    Terms,
    as_batch,
    checked_constraint,
    checked_descriptors,
    checked_names,
    checked_terms,
    score_as_batch,
    task_name,
)
from headstart.control.transfer import STARTS
from headstart.errors import InputError, LimitError, Setting
from headstart.storage.pickles import PickledAsState, public
from headstart.storage.records import from_plain, refuse_unknown, to_plain
from headstart.storage.store import ModelStore

_MOST_SIGNALS = 64  # features and actions; the critic has half their square in unknowns
_MOST_GAINS = 256  # the fleet's prior is cubic in them
_USUAL_NOISE = 0.3  # of an action's scale: enough to stand out from most plants' own disturbances
_STORED = (
    "noise feature_scale action_scale feature_names action_names generators tasks handed_out "
    "method_name method"
)

METHODS = ("default", "scores", "warm_start", "alone", "lqr", "published")


class Learner(PickledAsState):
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
        action_limits: Range | None = None,
        weight: float = 1.0,
        cost: CostFunction | None = None,
        feature_limits: Range | None = None,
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
            Numbers that describe it, in any units: pass logarithms of sizes that vary by factors.
            They are ignored if they prove misleading. Tasks that have them have the same number,
            which times the number of gains is at most 4,096.
        noise : float or (n_actions,), optional
            Its own exploration, in place of the learner's. With 0, `ask` varies the gains instead.
        action_limits : (low, high), optional
            What its policies' `act` clips to. With noise, record `policy.sample` and apply
            `policy.clip` of it. Without, either may be recorded.
        weight : float
            How much it counts in what the tasks share.
        cost : callable, optional
            Takes an episode's (n_steps + 1, n_features) features and (n_steps, n_actions) applied
            actions, and returns each step's cost or their total. It replaces `Episode.costs`. A
            file holds no code, so give it to `change_task` again after loading.
        feature_limits : (low, high), optional
            The range in which each feature should stay, with the logged loads and noise. Ends may
            be infinite.
        overshoot : float or (n_features,), optional
            How far a feature may swing past 0, as a share of its value at an episode's start,
            without loads or noise. Infinity leaves a feature free.
        max_sensitivity : float, default 2.5
            The robustness margin: the largest peak of the sensitivity function, Ms. The default
            leaves a gain margin of 1.67 and a phase margin of 23 degrees. Use 1.4 to 2 for a
            process that changes.
        """
        name, shape = task_name(task), (self.n_actions, self.n_features)
        safe_gains = np.zeros(shape) if safe_gains is None else safe_gains
        gains = _checks.gain_matrix(safe_gains, shape, "safe_gains")
        terms = checked_terms(
            shape,
            Terms(
                noise=self._noise if noise is None else noise,
                action_limits=action_limits,
                weight=weight,
                feature_limits=feature_limits,
                overshoot=overshoot,
                max_sensitivity=max_sensitivity,
            ),
        )
        with self._lock:
            if name in self._indices:
                raise InputError(f"task {name!r} was already added", value=name)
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

        A round takes one step, so pass a long log a few episodes at a time. The critic pools short
        episodes until it has enough steps: 40 for two features and one action, 208 for six and
        three. A lagged model keeps the last 6,000 steps, or four episodes if that is more.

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
            ModelStore(path).write(self, self._KIND, self._state())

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
        Learner.__init__(self, *sizes, state["noise"], *scales, None, *names)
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
            task.history = record_round(
                task.history,
                batches,
                diverged,
                task.safe_coefficients,
                partial(self._has_gaits, task),
            )
            if usable:
                self._method.learn(task, EpisodeBatch.join(usable), self._tasks)
                task.n_episodes += len(usable)
        except BaseException:  # such as an error in the user's cost function
            vars(task).update(before)
            raise
        if runaways:
            self._note_runaways(task, runaways)
        if at_risk:
            self._method.retreat(task)
            task.n_retreats += 1
        task.n_episodes += len(batches) - len(usable)
        task.n_steps += sum(len(batch.costs) for batch in batches)
        task.asked = None
        self._handed_out.discard(task.index)
        warn_of_round(task, usable, runaways, self._method_name in self._QUICK)

    def _has_gaits(self, besides: Task) -> bool:
        """Say whether at least half of the other tasks that have run gain by oscillating."""
        gaits = [t.history.has_gait for t in self._tasks if t.n_episodes and t is not besides]
        return 0 < len(gaits) <= 2 * sum(gaits)

    def _find(self, task: str | int) -> Task:
        name = task_name(task)
        if name not in self._indices:
            raise InputError(f"task {name!r} is unknown: call add_task first", value=name)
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

    def _note_runaways(self, task: Task, runaways: list[EpisodeBatch]) -> None:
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


@public("headstart.control")
class PolicyLearner(Learner):
    """Learn linear feedback for a fleet of similar plants, by ask and tell.

    Whatever the method, the gains of every policy handed out meet the task's constraint to within
    1e-9. Limits on gains do not by themselves make a plant stable.

    Parameters
    ----------
    n_features, n_actions : int
        Features are whatever you compute from the plant's state. There may be 64 features and
        actions together, and 256 gains.
    noise : float or (n_actions,), default 0.3 * action_scale
        The standard deviation of the exploration, in the actions' units. With 0, which is the
        default for "scores", `ask` varies the gains from one episode to the next instead.
        It should move the plant more than the plant's own disturbances do.
    method : str, Published or FrozenBasis
        "default" learns from whole episodes, by a critic or a lagged model as each task's data
        call for. "scores" learns from one number an episode. Both start a task from what the
        others taught. "published" is `Published()`. The baselines are "alone", "warm_start"
        (from the mean policy) and "lqr" (on a linear model fitted to each task).
    rank : int, optional
        The shared basis's columns. The default is half the number of gains, up to 4.
    memory : float in (0, 1], optional
        The share of a task's evidence that survives each of its rounds. Try 0.8 for plants that
        drift. The default starts at 0.9 and tends to 1.
    feature_scale, action_scale : float or one for each
        Typical sizes. The published method needs them; the default takes only its noise from them.
    random_state : int, optional
        Seeds the policies' exploration.
    feature_names, action_names : list of str, optional
        They head the columns of exported gains and of episodes' tables.

    Examples
    --------
    >>> from headstart.control import Polytope
    >>> learner = PolicyLearner(n_features=2, n_actions=1, noise=0.3, random_state=0)
    >>> learner.add_task("rig", constraint=Polytope.box([-3, -3], 0), safe_gains=[[-1, -1]])
    >>> learner.policy("rig").gains
    array([[-1., -1.]])
    """

    _KIND = "PolicyLearner"
    _WITH_MODELS = ("default", "warm_start", "alone")
    _WITHOUT_NOISE = (*_WITH_MODELS, "scores")
    _QUICK = (*_WITHOUT_NOISE, "lqr")
    _METHODS: ClassVar[dict[str, type[Method]]] = {
        **dict.fromkeys(_WITHOUT_NOISE, FleetMethod),
        "lqr": FittedLqr,
        "published": SafeSearch,
        "frozen_basis": FrozenSearch,
    }
    _method: ConstrainedMethod

    def __init__(
        self,
        n_features: int,
        n_actions: int,
        *,
        noise: ArrayLike | None = None,
        method: str | Published | FrozenBasis = "default",
        rank: int | None = None,
        memory: float | None = None,
        feature_scale: ArrayLike = 1.0,
        action_scale: ArrayLike = 1.0,
        random_state: int | None = None,
        feature_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        noise = 0.0 if noise is None and method == "scores" else noise
        scales, names = (feature_scale, action_scale), (feature_names, action_names)
        super().__init__(n_features, n_actions, noise, *scales, random_state, *names)
        d, rank = self.n_features * self.n_actions, self._checked_rank(rank)
        if memory is not None and _settings.positive(memory, "memory") > 1:
            raise InputError(f"memory must be at most 1, got {memory}")
        if memory is not None and method not in self._WITHOUT_NOISE:
            raise InputError("memory is only for the methods default, scores, warm_start and alone")
        if method == "published":
            method = Published()
        if isinstance(method, Published):
            self._method_name = "published"
            self._method = SafeSearch.begin(method, d, rank, self._rng)
        elif isinstance(method, FrozenBasis):
            if len(method.basis) != d:
                raise InputError(f"basis must have {d} rows, one a gain, got {len(method.basis)}")
            self._method_name, self._method = "frozen_basis", FrozenSearch(method)
        else:
            _settings.choice(method, "method", METHODS)
            self._method_name = method
            self._method = FittedLqr() if method == "lqr" else FleetMethod(method, rank, memory)
        self._check_noise(self._noise)

    def tell(
        self,
        task: str | int,
        gains: ArrayLike,
        score: float | None = None,
        *,
        diverged: bool = False,
    ) -> None:
        """Report one episode by its score alone. It needs `method="scores"`.

        Parameters
        ----------
        task : str or int
        gains : (n_actions, n_features)
            The gains that ran. They need not be those that `ask` handed out.
        score : float
            Lower is better.
        diverged : bool
            The plant ran away, or was stopped. The score is then ignored.
        """
        if self._method_name != "scores":
            raise InputError(
                f'tell needs method="scores". Method {self._method_name!r} learns from whole '
                "episodes: pass them to update"
            )
        with self._lock:
            record = self._find(task)
            batch = score_as_batch(record, gains, score, diverged)
            self._start_if_new(record)
            self._learn(record, [batch], [bool(diverged)])

    def status(self, task: str | int) -> Status:
        """Return how `task` is doing, with the evidence. Printed, it is a sentence."""
        with self._lock:
            record, estimator = self._find(task), self._method_name
            if isinstance(self._method, FleetMethod):
                estimator = self._method.progress[record.index].estimator.tag
            return status_of(record, estimator)

    def change_task(self, task: str | int, **terms: Unpack[Terms]) -> None:
        """Change a task's limits, or any other term, and keep what it has learned.

        Gains that break a new constraint move towards the safe gains until they meet it.

        Parameters
        ----------
        task : str or int
        **terms
            Any of `add_task`'s keywords. Those left out stay as they are, and None lifts a limit.
            A new `cost` drops the measured costs, which no longer compare with those to come.
            New `action_limits` drop the log. A new margin or limit is sought on the log at once.
        """
        if unknown := terms.keys() - Terms.__annotations__.keys():
            raise TypeError(f"change_task() got an unexpected keyword argument {min(unknown)!r}")
        with self._lock:
            before, cost = self._find(task), terms.get("cost")
            if len(terms) == 1 and cost is not None and before.has_cost and before.cost is None:
                before.set_cost(cost)  # the one that the file could not hold
                return
            record = self._changed(before, terms)
            self._check_supported(record)
            self._method.change(record, before)
            self._tasks[record.index] = record

    def forget(self, tasks: str | int | Iterable[str | int]) -> None:
        """Drop tasks, with their episodes, and fit what the others share again without them.

        The other tasks keep their gains, even where those began from what a dropped task taught.

        Parameters
        ----------
        tasks : str, int or iterable of them
            If any is unknown, nothing changes.
        """
        names = tasks if isinstance(tasks, Iterable) and not isinstance(tasks, str) else [tasks]
        with self._lock:
            gone = {self._find(name).index for name in names}
            kept = [task.index for task in self._tasks if task.index not in gone]
            self._handed_out = {new for new, old in enumerate(kept) if old in self._handed_out}
            self._generators = [self._generators[old] for old in kept]
            self._tasks = [self._tasks[old] for old in kept]
            for index, task in enumerate(self._tasks):
                task.index = index
            self._indices = {task.name: task.index for task in self._tasks}
            self._method.keep(kept, self._tasks)

    def certificate(self, task: str | int) -> Certificate:
        """Return the task's regret and its bound. Only a `FrozenBasis` has one."""
        if not isinstance(self._method, FrozenSearch):
            raise InputError(
                f"no regret bound covers method {self._method_name!r}: only FrozenBasis has one"
            )
        with self._lock:
            return self._method.certificate(self._find(task))

    def summary(self) -> dict[str, Any]:
        """Return what the learner holds, with the share that each way of starting a task has."""
        with self._lock:
            summary = super().summary()
            if isinstance(self._method, FleetMethod) and self._method.transfer is not None:
                weights = self._method.transfer.weights.tolist()
                summary["start_weights"] = dict(zip(STARTS, weights, strict=True))
            states = Counter(self.status(name).state for name in self.tasks)
            return summary | {"tasks_by_state": dict(states)}

    def _trial(self, task: Task) -> Floats | None:
        return self._method.trial(task) if isinstance(self._method, FleetMethod) else None

    def _turn_to_scores(self) -> None:
        """Let the first result that a model file is told settle its method."""
        before = self._method
        if self._method_name == "scores":
            return
        if not isinstance(before, FleetMethod) or before.n_rounds or self.summary()["n_rows"]:
            raise InputError(
                "the model learns from whole episodes: give ",
                Setting("episode"),
                ", or start a new model",
            )
        self._method_name = "scores"
        self._method = FleetMethod("scores", before.rank, before.memory)
        for task in self._tasks:
            self._check_supported(task)
            self._method.admit(task, self._tasks)
        self._method.n_untried = before.n_untried

    def _note_runaways(self, task: Task, runaways: list[EpisodeBatch]) -> None:
        if isinstance(self._method, FleetMethod):
            self._method.note_runaways(task, runaways)

    def _changed(self, before: Task, terms: Terms) -> Task:
        """Return a new record on `terms`, with gains that meet them."""
        shape, others = before.gains.shape, [task for task in self._tasks if task is not before]
        safe = _checks.gain_matrix(terms.get("safe_gains", before.safe_gains), shape, "safe_gains")
        limits = checked_constraint(before.name, terms.get("constraint", before.constraint), safe)
        descriptors = terms.get("descriptors", before.descriptors)
        priced, cost = "cost" in terms, terms.get("cost")
        task = replace(
            before,
            constraint=limits,
            safe_gains=safe,
            descriptors=checked_descriptors(descriptors, safe.size, others),
            asked=None,
            warned=False,
            **checked_terms(shape, terms),
        )
        task.cost = before.cost
        if priced:
            task.set_cost(cost)
            restored = before.has_cost and before.cost is None and cost is not None
            if not restored and (cost is not before.cost or task.has_cost != before.has_cost):
                task.history, task.finding = EpisodeHistory(), Finding()
        wanted = task.coefficients if task.n_episodes else task.safe_coefficients
        if not limits.contains(task.gains) or not np.array_equal(wanted, task.coefficients):
            task.gains = safe
            task.adopt(towards(task, task.safe_coefficients, wanted))
        return task


@public("headstart.control")
class UnconstrainedLearner(Learner):
    """A baseline with `PolicyLearner`'s interface that **ignores constraints**.

    Parameters
    ----------
    method : {"pg_ella", "policy_gradient"}
        PG-ELLA (Bou Ammar, Eaton, Ruvolo and Taylor, 2014), or each task alone.
    base_learner : {"enac", "ereinforce"}
        Both need many more episodes a round than there are gains.
    step : float
        The multiple of the gradient that a round moves. It depends on the units of cost.
    rank, sparsity, ridge
        PG-ELLA's k, mu and lambda.

    The other parameters are `PolicyLearner`'s.
    """

    _KIND = "UnconstrainedLearner"
    _METHODS: ClassVar[dict[str, type[Method]]] = {
        "pg_ella": PolicyGradient,
        "policy_gradient": PolicyGradient,
    }

    def __init__(
        self,
        n_features: int,
        n_actions: int,
        *,
        noise: ArrayLike | None = None,
        method: str = "pg_ella",
        base_learner: str = "enac",
        step: float = 0.1,
        rank: int | None = None,
        sparsity: float = 0.01,
        ridge: float = 0.01,
        feature_scale: ArrayLike = 1.0,
        action_scale: ArrayLike = 1.0,
        random_state: int | None = None,
    ) -> None:
        super().__init__(n_features, n_actions, noise, feature_scale, action_scale, random_state)
        _settings.choice(method, "method", tuple(self._METHODS))
        _settings.choice(base_learner, "base_learner", BASE_LEARNERS)
        ella = None
        if method == "pg_ella":
            ella = Ella.start(
                self.n_features * self.n_actions,
                self._checked_rank(rank),
                sparsity=_settings.non_negative(sparsity, "sparsity"),
                ridge=_settings.positive(ridge, "ridge"),
            )
        self._method_name = method
        self._method = PolicyGradient(base_learner, _settings.positive(step, "step"), ella)
        self._check_noise(self._noise)

    def _checked_constraint(self, name: str, given: Polytope | None, gains: Floats) -> Polytope:
        return no_limits(gains.size)
