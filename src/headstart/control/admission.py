"""Checks on what a task brings when it is added."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control import _checks
from headstart.control.constraints.polytope import TOLERANCE, Polytope, no_limits
from headstart.control.constraints.projection import conflicting_rows
from headstart.control.task import Task
from headstart.errors import InputError, LimitError

MOST_SLOPES = 4096  # gains times descriptors, or times the rank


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
            f"{conflict[:20].tolist()} together"
        )
    raise InputError(
        f"task {name!r}: safe_gains break rows {broken[:20].tolist()} of the constraint, "
        f"by up to {-margins.min():.3g}"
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


def checked_terms(shape: tuple[int, int], **given: Any) -> dict[str, Any]:
    """Return those of `add_task`'s arguments that need only the gains' shape, as `Task` fields."""
    m, n = shape
    checks: dict[str, Callable[[Any], Any]] = {
        "noise": lambda value: _checks.non_negative(value, m, "noise"),
        "weight": lambda value: _settings.positive(value, "weight"),
        "action_limits": lambda value: _checked_range(value, m, "action_limits"),
        "feature_limits": lambda value: _checked_range(value, n, "feature_limits"),
        "overshoot": lambda value: _checked_overshoot(value, n),
        "max_sensitivity": _checked_sensitivity,
    }
    return {name: checks[name](value) for name, value in given.items()}


def _checked_range(given: Any, size: int, name: str) -> Floats | None:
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
