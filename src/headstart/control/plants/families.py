"""Random fleets of the built-in plants."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control.constraints.polytope import Polytope
from headstart.control.plants.envs import CartPole, Plant, Quadrotor, SpringMass
from headstart.control.plants.scoring import ExactCost, lqr_gains


@dataclass(frozen=True)
class _Family:
    """Each parameter is its nominal value times width^z, for a descriptor z in [-1, 1]."""

    plant: Callable[..., Plant]
    nominal: dict[str, float]
    width: float
    safe_gains: Callable[[Plant], Floats]


FAMILIES = {
    "spring-mass": _Family(
        SpringMass, {"mass": 1.0, "stiffness": 2.0, "damping": 0.3}, 5.0, lambda _: np.zeros((1, 2))
    ),
    "cart-pole": _Family(
        CartPole,
        {"cart_mass": 1.0, "pole_mass": 0.2, "half_length": 0.5},
        2.0,
        lambda plant: lqr_gains(plant, caution=100),
    ),
    "quadrotor": _Family(
        Quadrotor,
        {"roll_inertia": 0.01, "pitch_inertia": 0.01, "yaw_inertia": 0.02, "arm": 0.2},
        3.0,
        lambda _: -0.2 * np.tile(np.eye(3), 2),
    ),
}


@dataclass(frozen=True)
class Member:
    """One plant of a family, with what a learner is told of it and the means to score it."""

    plant: Plant
    constraint: Polytope
    safe_gains: Floats
    descriptors: Floats
    scorer: ExactCost


def draw_family(name: str, n_tasks: int, seed: int) -> list[Member]:
    """Return `n_tasks` plants. A longer fleet from one seed begins with the shorter one.

    Each has an actuator limit over the box of starting states: 0.7 to 1.3 times what the nominal
    plant's LQR needs there, and at least what its own safe gains need.
    """
    _settings.choice(name, "family", tuple(FAMILIES))
    family, rng = FAMILIES[name], np.random.default_rng(seed)
    needed = np.abs(lqr_gains(family.plant(**family.nominal))).sum(axis=1)
    members = []
    for _ in range(n_tasks):
        descriptors = rng.uniform(-1, 1, len(family.nominal))
        values = np.array(list(family.nominal.values())) * family.width**descriptors
        plant = family.plant(**dict(zip(family.nominal, values, strict=True)))
        safe_gains = family.safe_gains(plant)
        limits = np.maximum(rng.uniform(0.7, 1.3) * needed, np.abs(safe_gains).sum(axis=1))
        box = np.ones(safe_gains.shape[1])
        constraint = Polytope.actuator_limit(limits, -box, box)
        members.append(Member(plant, constraint, safe_gains, descriptors, ExactCost(plant, limits)))
    return members
