"""Checks on what a task brings when it is added."""

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils.arrays import Floats
from headstart.control import _checks
from headstart.control.constraints.polytope import TOLERANCE, Polytope, no_limits
from headstart.control.constraints.projection import conflicting_rows
from headstart.errors import InputError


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


def checked_action_limits(given: tuple[ArrayLike, ArrayLike], n_actions: int) -> Floats:
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise InputError("action_limits must be a pair, (low, high)")
    ends = [_checks.numbers(end, "action_limits") for end in given]
    limits = np.array([_checks.one_each(end, n_actions, "action_limits") for end in ends])
    if not ((limits[0] <= limits[1]) & (limits[0] < np.inf) & (limits[1] > -np.inf)).all():
        raise InputError("action_limits must have low <= high, with finite actions between them")
    return limits
