"""A learner's record of one plant, and the one gate through which its gains change."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils.arrays import Floats
from headstart.control._checks import numbers
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.polytope import Polytope, pull_back
from headstart.control.constraints.projection import repair
from headstart.control.episodes import LARGEST
from headstart.control.history import History
from headstart.errors import InputError

CostFunction = Callable[[Floats, Floats], ArrayLike]

# A peak of 2.5 leaves a gain margin of at least 1.67 and a phase margin of at least 23 degrees.
MAX_SENSITIVITY = 2.5
MOVING, SETTLED, UNEXCITED, HELD = "moving", "settled", "too little excitation", "held"
_TERMS = (
    *("constraint", "safe_gains", "descriptors", "noise", "action_limits", "weight"),
    *("feature_limits", "overshoot", "max_sensitivity"),
)
_NEARER = 0.9  # under 1, so that gains halfway between do not count as nearer


@dataclass(frozen=True)
class Finding:
    """What a method made of a task's last round.

    Attributes
    ----------
    kind : {MOVING, SETTLED, UNEXCITED, HELD}
        HELD means that a step was wanted and dropped.
    reason : str
    saving, peak : float or None
        A model's predictions: the share of the safe gains' cost saved, and the peak sensitivity.
    """

    kind: str = MOVING
    reason: str = ""
    saving: float | None = None
    peak: float | None = None


UNSOLVED = Finding(HELD, "A step was dropped, as the solver found no gains within the constraint")


@dataclass(kw_only=True, eq=False)
class Task:
    """Fields are in the user's units, so that the gains checked are the gains handed out.

    Methods see `coefficients`: the gains between scaled features and scaled actions, by rows.
    """

    index: int
    name: str
    constraint: Polytope
    gains: Floats
    safe_gains: Floats
    noise: Floats
    action_limits: Floats | None
    descriptors: Floats | None
    weight: float
    feature_scale: Floats
    action_scale: Floats
    feature_limits: Floats | None = None
    overshoot: Floats | None = None
    max_sensitivity: float = MAX_SENSITIVITY
    has_cost: bool = False
    cost: CostFunction | None = field(default=None, init=False)  # a file holds no code
    plant: str = ""  # what a fleet file said that it is
    asked: Floats | None = None  # the gains that `ask` handed out since the last round
    history: History = field(default_factory=History)
    finding: Finding = field(default_factory=Finding)
    warned: bool = False  # of a lasting trouble, which is said once
    n_episodes: int = 0
    n_steps: int = 0
    n_retreats: int = 0

    @cached_property
    def unit(self) -> Floats:
        """gains.ravel() = unit * coefficients."""
        return np.outer(self.action_scale, 1 / self.feature_scale).ravel()

    @property
    def limits_behaviour(self) -> bool:
        """Whether it states a limit that only a model can check."""
        stated = self.feature_limits is not None or self.overshoot is not None
        return stated or self.max_sensitivity != MAX_SENSITIVITY

    @property
    def scaled_action_limits(self) -> Floats | None:
        return None if self.action_limits is None else self.action_limits / self.action_scale

    @property
    def scaled_feature_limits(self) -> Floats | None:
        return None if self.feature_limits is None else self.feature_limits / self.feature_scale

    def set_cost(self, cost: CostFunction | None) -> None:
        if cost is not None and not callable(cost):
            raise InputError("cost must be a function of an episode's features and actions")
        self.cost, self.has_cost = cost, cost is not None

    def price(self, features: Floats, actions: Floats) -> Floats:
        """Return the cost function's value at each step of an episode. A total is spread evenly."""
        assert self.cost is not None
        where, n_steps = f"task {self.name!r}: what cost returns", len(actions)
        costs = numbers(self.cost(features.copy(), actions.copy()), where).ravel()
        if costs.size not in (1, n_steps):
            raise InputError(f"{where} must be one number or {n_steps}, got {costs.size}")
        return costs if costs.size > 1 else np.full(n_steps, costs.item() / n_steps)

    @property
    def coefficients(self) -> Floats:
        return self.gains.ravel() / self.unit

    @property
    def safe_coefficients(self) -> Floats:
        return self.safe_gains.ravel() / self.unit

    @property
    def halfway_to_safety(self) -> Floats:
        return (self.coefficients + self.safe_coefficients) / 2

    @cached_property
    def limits(self) -> Polytope:
        """The constraint on the coefficients."""
        return pull_back(self.constraint, np.diag(self.unit))

    def acts_like(self, episode: EpisodeBatch) -> bool:
        """Say whether the gains act more like an episode's than like the safe ones, on its states.

        Gains that have already retreated from that episode's lie halfway, and do not.
        """
        states = episode.features[np.abs(episode.features).max(axis=1) < LARGEST]
        own, shape = self.coefficients, self.gains.shape
        if not states.any():  # a score shows no states, so each gain counts by its own size
            sizes = np.abs([own, episode.gains.ravel(), self.safe_coefficients]).reshape(
                -1, shape[1]
            )
            states = np.diag(1 / np.where(sizes.max(axis=0) > 1 / LARGEST, sizes.max(axis=0), 1.0))
        units = episode.noise if episode.noise.all() else 1.0
        to_episode, to_safety = (
            np.linalg.norm(states @ (other - own).reshape(shape).T / units)
            for other in (episode.gains.ravel(), self.safe_coefficients)
        )
        return bool(to_episode <= _NEARER * to_safety)

    def difference_from(self, other: "Task") -> str | None:
        """Name a term on which `other` was added and this task was not, if there is one."""
        if self.plant and other.plant and self.plant != other.plant:
            return "environment or parameters"
        theirs = other._comparable_terms()
        for name, ours in self._comparable_terms().items():
            if ours.shape != theirs[name].shape or not np.allclose(ours, theirs[name], 1e-12, 0):
                return name
        return None

    def terms(self) -> dict[str, Any]:
        """Return the arguments of `add_task` that gave it, but for a cost function."""
        return {name: getattr(self, name) for name in _TERMS}

    def _comparable_terms(self) -> dict[str, Floats]:
        limits = self.constraint.A, self.constraint.b, *astuple(self.constraint._folds)
        terms = {
            "limits": np.concatenate([part.ravel() for part in limits]),
            "safe gains": self.safe_gains,
            "descriptors": self.descriptors,
            "noise": self.noise,
            "action limits": self.action_limits,
            "feature limits": self.feature_limits,
            "overshoot": self.overshoot,
            "sensitivity limit": self.max_sensitivity,
            "weight": self.weight,
            "scales": self.unit,
        }
        return {name: np.asarray([] if term is None else term) for name, term in terms.items()}

    def checked(self, coefficients: Floats | None) -> Floats | None:
        """Return the gains for `coefficients` if they meet the constraint, or else None."""
        gains = None if coefficients is None else repair(self.constraint, self.unit * coefficients)
        return None if gains is None else gains.reshape(self.gains.shape)

    def adopt(self, coefficients: Floats | None) -> bool:
        """Move to `coefficients` if they meet the constraint; return whether they did."""
        gains = self.checked(coefficients)
        if gains is not None:
            self.gains = gains
        return gains is not None


class Method(Protocol):
    """A way to learn. It is a dataclass of its whole state, and moves gains by `Task.adopt`."""

    def admit(self, task: Task, tasks: list[Task]) -> None:
        """Make room for `task`, the last of `tasks`, or raise and change nothing."""

    def start(self, task: Task) -> None:
        """Choose the policy of a task that has no episodes yet."""

    def learn(self, task: Task, batch: EpisodeBatch, tasks: list[Task]) -> None:
        """Improve the policy."""

    def retreat(self, task: Task) -> None:
        """Move towards the safe gains, because an episode diverged."""


class SafeMethod(Method, Protocol):
    """A method that keeps to constraints, and lets tasks change and leave."""

    def reconsider(self, task: Task, before: Task) -> None:
        """Take note that `task`, whose gains meet its new terms, replaces `before`; or raise."""

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        """Drop all but the tasks that had `indices`. They are now `tasks`, renumbered."""
