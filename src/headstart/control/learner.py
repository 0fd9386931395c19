"""The policy learner whose every policy meets its task's constraint."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.aggregation.certificate import Certificate
from headstart.control import _checks
from headstart.control.admission import checked_constraint, checked_descriptors, checked_terms
from headstart.control.base import AskAndTell
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.polytope import Polytope
from headstart.control.estimators.base import towards
from headstart.control.history import History
from headstart.control.intake import score_as_batch
from headstart.control.methods.fitted_lqr import FittedLqr
from headstart.control.methods.fleet import FleetMethod
from headstart.control.methods.transfer import STARTS
from headstart.control.published.frozen import FrozenBasis, FrozenSearch
from headstart.control.published.search import SafeSearch
from headstart.control.published.settings import Published
from headstart.control.status import Status, status_of
from headstart.control.task import CostFunction, Finding, Method, SafeMethod, Task
from headstart.errors import InputError

METHODS = ("default", "scores", "warm_start", "alone", "lqr", "published")


class _Terms(TypedDict, total=False):
    constraint: Polytope | None
    safe_gains: ArrayLike
    descriptors: ArrayLike | None
    noise: ArrayLike
    action_limits: tuple[ArrayLike, ArrayLike] | None
    weight: float
    cost: CostFunction | None
    feature_limits: tuple[ArrayLike, ArrayLike] | None
    overshoot: ArrayLike | None
    max_sensitivity: float


class PolicyLearner(AskAndTell):
    """Learn linear feedback for a fleet of similar plants, by ask and tell.

    Whatever the method, the gains of every policy handed out meet the task's constraint to within
    1e-9. Limits on gains do not by themselves make a plant stable.

    Parameters
    ----------
    n_features, n_actions : int
        Features are whatever you compute from the plant's state.
    noise : float or (n_actions,), default 0.3 * action_scale
        The standard deviation of the exploration, in the actions' units. With 0, which is the
        default for "scores", `ask` varies the gains from one episode to the next instead.
    method : str, Published or FrozenBasis
        "default" learns from whole episodes, by a critic or a lagged model as each task's data
        call for. "scores" learns from one number an episode. Both start a task from what the
        others taught. "published" is `Published()`. The baselines are "alone", "warm_start"
        (from the mean policy) and "lqr" (on a linear model fitted to each task).
    rank : int, optional
        The shared basis's columns. The default is half the number of gains, up to 4.
    memory : float in (0, 1], optional
        The share of a task's evidence that survives each of its rounds. Set it for plants that
        drift. The default starts at 0.9 and tends to 1.
    feature_scale, action_scale : float or one for each
        Typical sizes. The published method needs them; the default measures its own.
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
    _method: SafeMethod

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

    def change_task(self, task: str | int, **terms: Unpack[_Terms]) -> None:
        """Change a task's limits, or any other term, and keep what it has learned.

        Gains that break a new constraint move towards the safe gains until they meet it.

        Parameters
        ----------
        task : str or int
        **terms
            Any of `add_task`'s keywords. Those left out stay as they are, and None lifts a limit.
            A new `cost` drops the measured costs, which no longer compare with those to come.
        """
        if unknown := terms.keys() - _Terms.__annotations__.keys():
            raise TypeError(f"change_task() got an unexpected keyword argument {min(unknown)!r}")
        with self._lock:
            before, cost = self._find(task), terms.get("cost")
            if len(terms) == 1 and cost is not None and before.has_cost and before.cost is None:
                before.set_cost(cost)  # the one that the file could not hold
                return
            record = self._changed(before, dict(terms))
            self._check_supported(record)
            self._method.reconsider(record, before)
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
                "the model learns from whole episodes: give --episode, or start a new model"
            )
        self._method_name = "scores"
        self._method = FleetMethod("scores", before.rank, before.memory)
        for task in self._tasks:
            self._check_supported(task)
            self._method.admit(task, self._tasks)
        self._method.n_untried = before.n_untried

    def _ran_away(self, task: Task, runaways: list[EpisodeBatch]) -> None:
        if isinstance(self._method, FleetMethod):
            self._method.note_runaways(task, runaways)

    def _changed(self, before: Task, terms: dict[str, Any]) -> Task:
        """Return a new record on `terms`, with gains that meet them."""
        shape, others = before.gains.shape, [task for task in self._tasks if task is not before]
        safe = _checks.gain_matrix(terms.pop("safe_gains", before.safe_gains), shape, "safe_gains")
        limits = checked_constraint(before.name, terms.pop("constraint", before.constraint), safe)
        descriptors = terms.pop("descriptors", before.descriptors)
        priced, cost = "cost" in terms, terms.pop("cost", None)
        task = replace(
            before,
            constraint=limits,
            safe_gains=safe,
            descriptors=checked_descriptors(descriptors, safe.size, others),
            asked=None,
            warned=False,
            **checked_terms(shape, **terms),
        )
        task.cost = before.cost
        if priced:
            task.set_cost(cost)
            restored = before.has_cost and before.cost is None and cost is not None
            if not restored and (cost is not before.cost or task.has_cost != before.has_cost):
                task.history, task.finding = History(), Finding()
        wanted = task.coefficients if task.n_episodes else task.safe_coefficients
        if not limits.contains(task.gains) or not np.array_equal(wanted, task.coefficients):
            task.gains = safe
            task.adopt(towards(task, task.safe_coefficients, wanted))
        return task
