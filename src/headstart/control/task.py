"""A learner's record of one plant: its checked terms and episodes, and the gate for its gains."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Protocol, TypedDict, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control import _checks
from headstart.control.constraints.polytope import TOLERANCE, Polytope, no_limits, pull_back
from headstart.control.constraints.projection import conflicting_rows, repair
from headstart.control.episodes import LARGEST, Episode, EpisodeBatch, checked_steps
from headstart.control.safety import EpisodeHistory
from headstart.errors import InputError, LimitError

CostFunction = Callable[[Floats, Floats], ArrayLike]
Range = tuple[ArrayLike, ArrayLike] | Floats  # low and high

# A peak of 2.5 leaves a gain margin of at least 1.67 and a phase margin of at least 23 degrees.
MAX_SENSITIVITY = 2.5
MOVING, SETTLED, UNEXCITED, HELD = "moving", "settled", "too little excitation", "held"
_NEARER = 0.9  # under 1, so that gains halfway between do not count as nearer

MOST_SLOPES = 4096  # gains times descriptors, or times the rank

_MISMATCH = 0.02  # of the actions' size: less than any trial's change
_NEARLY_AS_GOOD = 1.1  # times the best fit's error, which coarse rounding makes large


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


class Terms(TypedDict, total=False):
    """The keywords of `add_task`, as a user gives them."""

    constraint: Polytope | None
    safe_gains: ArrayLike
    descriptors: ArrayLike | None
    noise: ArrayLike
    action_limits: Range | None
    weight: float
    cost: CostFunction | None
    feature_limits: Range | None
    overshoot: ArrayLike | None
    max_sensitivity: float


class _CheckedTerms(TypedDict, total=False):
    noise: Floats
    action_limits: Floats | None
    weight: float
    feature_limits: Floats | None
    overshoot: Floats | None
    max_sensitivity: float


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
    action_limits: Floats | None = None
    descriptors: Floats | None
    weight: float = 1.0
    feature_scale: Floats
    action_scale: Floats
    feature_limits: Floats | None = None
    overshoot: Floats | None = None
    max_sensitivity: float = MAX_SENSITIVITY
    has_cost: bool = False
    cost: CostFunction | None = field(default=None, init=False)  # a file holds no code
    plant: str = ""  # what a fleet file said that it is
    asked: Floats | None = None  # the gains that `ask` handed out since the last round
    history: EpisodeHistory = field(default_factory=EpisodeHistory)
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
        costs = _checks.numbers(self.cost(features.copy(), actions.copy()), where).ravel()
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

    def terms(self) -> Terms:
        """Return the arguments of `add_task` that gave it, but for a cost function."""
        return {
            "constraint": self.constraint,
            "safe_gains": self.safe_gains,
            "descriptors": self.descriptors,
            "noise": self.noise,
            "action_limits": self.action_limits,
            "weight": self.weight,
            "feature_limits": self.feature_limits,
            "overshoot": self.overshoot,
            "max_sensitivity": self.max_sensitivity,
        }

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


class ConstrainedMethod(Method, Protocol):
    """A method that keeps to constraints, and lets tasks change and leave."""

    def change(self, task: Task, before: Task) -> None:
        """Take note that `task`, whose gains meet its new terms, replaces `before`; or raise."""

    def keep(self, indices: list[int], tasks: list[Task]) -> None:
        """Drop all but the tasks that had `indices`. They are now `tasks`, renumbered."""


def checked_constraint(name: str, given: Polytope | None, gains: Floats) -> Polytope:
    """Return the task's own copy of a constraint that its safe `gains` meet."""
    if given is None:
        return no_limits(gains.size)
    if not isinstance(given, Polytope):
        raise InputError(f"constraint must be a Polytope, got a {type(given).__name__}")
    if given.A.shape[1] != gains.size:
        raise InputError(
            f"task {name!r}: the constraint is on {given.A.shape[1]} gains, and the task has "
            f"{gains.size}: a box needs an end for each gain, and an actuator limit n_actions="
        )
    for layout in given._layouts:
        _checks.same_layout(layout, gains.shape, f"task {name!r}: the ends of a box")
    margins = given.margins(gains)
    broken = np.flatnonzero(~(margins >= -TOLERANCE))
    if not len(broken):
        return Polytope(given.A, given.b, _folds=given._folds)
    conflict = conflicting_rows(given)
    if len(conflict):
        raise InputError(
            f"task {name!r}: the constraint is empty, as no gains meet rows "
            f"{conflict[:20].tolist()} together",
            value=conflict.tolist(),
        )
    raise InputError(
        f"task {name!r}: safe_gains break rows {broken[:20].tolist()} of the constraint, "
        f"by up to {-margins.min():.3g}",
        value=broken.tolist(),
    )


def task_name(task: object) -> str:
    if isinstance(task, float | np.floating) and float(task).is_integer():
        return str(int(task))
    return str(task)


def checked_names(given: Sequence[str] | None, size: int, name: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(map(str, given)) if np.ndim(given) == 1 else ()
    if len(set(names)) != size or len(names) != size:
        raise InputError(f"{name} must be a list of {size} different names, got {given!r}")
    return names


def checked_descriptors(given: ArrayLike | None, n_gains: int, others: list[Task]) -> Floats | None:
    descriptors = _checks.finite([] if given is None else given, "descriptors").ravel()
    if not len(descriptors):
        return None
    if len(descriptors) * n_gains > MOST_SLOPES:
        raise LimitError(f"descriptors times gains must be at most {MOST_SLOPES}")
    earlier = next((task.descriptors for task in others if task.descriptors is not None), None)
    if earlier is not None and len(earlier) != len(descriptors):
        raise InputError(f"earlier tasks have {len(earlier)} descriptors, got {len(descriptors)}")
    return descriptors


def checked_terms(shape: tuple[int, ...], given: Terms) -> _CheckedTerms:
    """Return those of the terms that need only the gains' shape, as `Task` fields."""
    m, n = shape
    fields: _CheckedTerms = {}
    if "noise" in given:
        fields["noise"] = _checks.non_negative(given["noise"], m, "noise")
    if "action_limits" in given:
        fields["action_limits"] = _checked_range(given["action_limits"], m, "action_limits")
    if "weight" in given:
        fields["weight"] = _settings.positive(given["weight"], "weight")
    if "feature_limits" in given:
        fields["feature_limits"] = _checked_range(given["feature_limits"], n, "feature_limits")
    if "overshoot" in given:
        fields["overshoot"] = _checked_overshoot(given["overshoot"], n)
    if "max_sensitivity" in given:
        fields["max_sensitivity"] = _checked_sensitivity(given["max_sensitivity"])
    return fields


def _checked_range(given: Range | None, size: int, name: str) -> Floats | None:
    if given is None:
        return None
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise InputError(f"{name} must be a pair, (low, high)")
    limits = np.array([_checks.one_each(_checks.numbers(end, name), size, name) for end in given])
    if not ((limits[0] <= limits[1]) & (limits[0] < np.inf) & (limits[1] > -np.inf)).all():
        what = name.replace("_limit", "")
        raise InputError(f"{name} must have low <= high, with finite {what} between them")
    return limits


def _checked_overshoot(given: ArrayLike | None, size: int) -> Floats | None:
    if given is None:
        return None
    shares = _checks.one_each(_checks.numbers(given, "overshoot"), size, "overshoot")
    if not (shares >= 0).all():
        raise InputError("overshoot must be 0 or more, as in 0.1 for 10%, or infinite")
    return shares


def _checked_sensitivity(given: float) -> float:
    if _settings.positive(given, "max_sensitivity") <= 1:
        raise InputError(f"max_sensitivity must be above 1, as any feedback's is; got {given}")
    return float(given)


def as_batch(task: Task, episode: Episode, position: int) -> EpisodeBatch:
    """Return the batch of one episode, or raise an error that names it."""
    where, (m, n) = f"task {task.name!r}, episode {position}", task.gains.shape
    if not isinstance(episode, Episode):
        raise InputError(f"{where}: expected an Episode, got a {type(episode).__name__}")
    if task.has_cost:
        if task.cost is None:
            raise InputError(
                f"task {task.name!r} has a cost function, which a file does not hold: "
                "give it again, with change_task(task, cost=...)"
            )
        n_steps = len(np.atleast_1d(_checks.numbers(episode.actions, f"{where}: actions")))
        episode = replace(episode, costs=np.zeros(n_steps))
    features, actions, costs = checked_steps(episode, n, m, where)
    gains, noise = task.gains if task.asked is None else task.asked, task.noise
    if _differs(episode.noise, noise):
        noise = _checks.non_negative(episode.noise, m, f"{where}: noise")
    if _differs(episode.gains, gains):
        gains = _checks.gain_matrix(episode.gains, gains.shape, f"{where}: gains")
    elif episode.gains is None and not noise.any():
        gains = _gains_that_acted(task, gains, features[:-1], actions)
    if task.action_limits is not None and not (noise.any() or episode.diverged):
        actions = _before_clipping(actions, features[:-1] @ gains.T, task.action_limits)
    if task.cost is not None and not episode.diverged:
        applied = actions if task.action_limits is None else actions.clip(*task.action_limits)
        costs = _checks.finite(task.price(features, applied), f"{where}: what cost returns")
    features /= task.feature_scale
    actions /= task.action_scale
    return EpisodeBatch(
        features[:-1],
        features[1:],
        actions,
        costs,
        np.array([len(costs)]),
        np.array([bool(episode.terminated)]),
        (gains / task.unit.reshape(m, n))[None],
        (noise / task.action_scale)[None],
    )


def score_as_batch(task: Task, gains: ArrayLike, score: float | None, lost: bool) -> EpisodeBatch:
    """Return a score as an episode of one step that shows no features and no actions."""
    m, n = task.gains.shape
    coefficients = _checks.gain_matrix(gains, (m, n), "gains") / task.unit.reshape(m, n)
    cost = np.zeros(1) if lost else _checks.numbers(np.nan if score is None else score, "score")
    if cost.size != 1 or not abs(cost.item()) < LARGEST:
        raise InputError(
            f"task {task.name!r}: score must be one finite number; "
            "report a runaway with diverged=True"
        )
    unseen, idle = np.zeros((1, n)), np.zeros((1, m))
    ends = np.ones(1, np.int64), np.ones(1, bool)
    return EpisodeBatch(unseen, unseen, idle, cost.reshape(1), *ends, coefficients[None], idle)


def _before_clipping(actions: Floats, wanted: Floats, limits: Floats) -> Floats:
    """Return the commands behind actions that were logged at a limit, as a rig logs them."""
    return np.where((actions == wanted.clip(*limits)), wanted, actions)


def _gains_that_acted(task: Task, likely: Floats, features: Floats, actions: Floats) -> Floats:
    """Return the gains that explain the actions of an episode that names none and has no noise."""
    free = (np.abs(np.hstack([features, actions])) < LARGEST).all(axis=1)
    if task.action_limits is not None:
        free &= ((task.action_limits[0] != actions) & (actions != task.action_limits[1])).all(1)
    features, actions = features[free], actions[free]
    fitted = np.asarray(likely + np.linalg.lstsq(features, actions - features @ likely.T)[0].T)
    least = np.linalg.norm(actions - features @ fitted.T)
    allowed = max(_MISMATCH * np.linalg.norm(actions), _NEARLY_AS_GOOD * least)
    for gains in likely, task.gains, task.safe_gains:
        if np.linalg.norm(actions - features @ gains.T) <= allowed:
            return gains
    return fitted


def _differs(given: Floats | None, own: Floats) -> TypeGuard[Floats]:
    """Say whether an episode names something other than the task's own, which needs no check."""
    return given is not None and (type(given) is not np.ndarray or given.tolist() != own.tolist())
