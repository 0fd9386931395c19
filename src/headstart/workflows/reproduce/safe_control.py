"""The comparison of Bou Ammar, Tutunov and Eaton (2015), on the three built-in plants.

The paper gives no time step, costs, step sizes or constraints, so the figures are not its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from headstart._results.reproductions import MethodCurves, SystemComparison
from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control import Polytope, Published, UnconstrainedLearner
from headstart.control.learner import Learner
from headstart.control.plants.families import FAMILIES, FamilyMember, draw_family, lqr_gains
from headstart.workflows.fleets.simulation import (
    Fleet,
    FleetTask,
    introduce,
    least_margin,
    play_round,
)

SYSTEMS = tuple(FAMILIES)
METHODS = ("published", "pg_ella", "policy_gradient", "default")
_IGNORE_LIMITS = ("pg_ella", "policy_gradient")
# The best of 0.01, 0.03, 0.1, 0.3 and 1 for eNAC alone, by final cost on four tasks of seed 100.
_STEPS = {"spring-mass": 0.3, "cart-pole": 0.03, "quadrotor": 0.1}


def reproduce_safe_control(
    systems: Sequence[str] = SYSTEMS,
    *,
    n_tasks: int = 10,
    n_visits: int = 50,
    batch: int = 50,
    seed: int = 0,
    on_method: Callable[[int], None] = lambda _: None,
) -> list[SystemComparison]:
    """Visit the tasks in turn, `batch` episodes a round: once free and once under limits."""
    for system in systems:
        _settings.choice(system, "system", SYSTEMS)
    for name, value in ("tasks", n_tasks), ("visits", n_visits), ("batch", batch):
        _settings.count(value, name)
    comparisons = []
    for system in systems:
        members = draw_family(system, n_tasks, _settings.count(seed, "seed", least=0))
        methods = {}
        for method in METHODS:
            methods[method] = _curves(system, members, method, n_visits, batch, seed)
            on_method(1)
        least = np.median([member.scorer.cost(lqr_gains(member.plant)) for member in members])
        comparisons.append(
            SystemComparison(
                system=system,
                n_visits=n_visits,
                batch=batch,
                least_cost=float(least),
                methods=methods,
            )
        )
    return comparisons


def _curves(
    system: str, members: list[FamilyMember], method: str, n_visits: int, batch: int, seed: int
) -> MethodCurves:
    def visit(tasks: list[FleetTask]) -> Floats:
        """Return the gains that each visit, and one more, found on each task."""
        learner = _learner(Fleet(name=system, tasks=tasks), method, n_visits, seed)
        for task in tasks:
            introduce(learner, task)
        gains = []
        for number in range(n_visits + 1):
            for task in tasks:
                gains.append(learner.policy(task.name).gains)
                if number < n_visits:
                    play_round(learner, task, batch, seed)
        return np.reshape(gains, (n_visits + 1, len(tasks), *gains[0].shape))

    free = [
        FleetTask(name=str(number), simulate=member.plant.rollout, safe_gains=member.safe_gains)
        for number, member in enumerate(members)
    ]
    limited = [
        _limited(task, member, method not in _IGNORE_LIMITS)
        for task, member in zip(free, members, strict=True)
    ]
    costs = [
        np.median([member.scorer.cost(gains) for member, gains in zip(members, row, strict=True)])
        for row in visit(free)
    ]
    margins = [list(map(least_margin, limited, row)) for row in visit(limited)]
    safe = np.array(margins) >= -1e-9
    return MethodCurves(
        costs=np.array(costs),
        observations_until_safe=np.where(safe.any(axis=0), safe.argmax(axis=0) + 1, n_visits + 2),
        unsafe_share=float(1 - safe.mean()),
    )


def _limited(task: FleetTask, member: FamilyMember, obeys: bool) -> FleetTask:
    """Limit the task to the half-space beyond a quarter of the way from its start to its LQR.

    As in the paper, the common start is unsafe and the optimum is safe. A method that obeys
    limits begins at the start's projection.
    """
    way = lqr_gains(member.plant) - task.safe_gains
    edge = task.safe_gains + way / 4
    constraint = Polytope(-way.ravel(), -np.sum(way * edge))
    return replace(task, constraint=constraint, safe_gains=edge if obeys else task.safe_gains)


def _learner(fleet: Fleet, method: str, n_visits: int, seed: int) -> Learner:
    if method in _IGNORE_LIMITS:
        return fleet.learner(seed, UnconstrainedLearner, method=method, step=_STEPS[fleet.name])
    if method == "published":
        return fleet.learner(seed, method=Published(rounds=n_visits * len(fleet.tasks)))
    return fleet.learner(seed)
