"""Turn what a user reports, an episode or a score, into a checked batch in the learner's units."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils.arrays import Floats
from headstart.control import _checks
from headstart.control.batch import EpisodeBatch
from headstart.control.episodes import LARGEST, Episode, checked_steps
from headstart.control.task import Task
from headstart.errors import InputError

_MISMATCH = 0.02  # of the actions' size: less than any trial's change
_NEARLY_AS_GOOD = 1.1  # times the best fit's error, which coarse rounding makes large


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
