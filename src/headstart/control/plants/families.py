"""Random fleets of the built-in plants, with exact costs that learners never see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control.constraints.polytope import Polytope
from headstart.control.plants.dynamics import ACTION_COST
from headstart.control.plants.envs import HORIZON, CartPole, Plant, Quadrotor, SpringMass


def lqr_gains(plant: Plant, caution: float = 1.0) -> Floats:
    """Return the gains that are optimal when actions cost `caution` times as much."""
    a, b = plant.linear_model()
    r = caution * ACTION_COST * np.eye(b.shape[1])
    value = solve_discrete_are(a, b, np.diag(plant.state_costs), r)
    return np.asarray(-np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a))


class ExactCost:
    """An episode's expected cost without exploration, and the least that the limits allow.

    `row_limits`, (n_actions,), bounds the sum of absolute gains of each action.
    """

    def __init__(self, plant: Plant, row_limits: Floats | None = None) -> None:
        self._plant, self._row_limits = plant, row_limits
        self._a, self._b = plant.linear_model()

    def gap(self, gains: Floats) -> float:
        """Return the cost over the least cost, minus 1."""
        return self.cost(gains) / self.least_cost - 1

    def cost(self, gains: Floats) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            cost = np.sum(self._covariances(self._powers(gains)).sum(0) * self._step_cost(gains))
        return float(cost) if np.isfinite(cost) else np.inf

    @cached_property
    def least_cost(self) -> float:
        """Found by SLSQP, over the gains' positive and negative parts."""
        start = lqr_gains(self._plant)
        (m, n), d = start.shape, start.size
        limits = 10 * np.abs(start).sum(1) if self._row_limits is None else self._row_limits
        caution = 1.0
        while (np.abs(start).sum(1) > limits).any() and caution < 1e4:
            caution *= 2
            start = lqr_gains(self._plant, caution)

        def log_cost(parts: Floats) -> tuple[float, Floats]:
            gains = (parts[:d] - parts[d:]).reshape(m, n)
            cost = self.cost(gains)
            slope = self._slope(gains).ravel() / cost
            return np.log(cost), np.append(slope, -slope)

        sums = np.tile(np.kron(np.eye(m), np.ones(n)), 2)
        best = minimize(
            log_cost,
            np.maximum(np.append(start, -start), 0),
            jac=True,
            method="SLSQP",
            bounds=[(0, None)] * (2 * d),
            constraints={
                "type": "ineq",
                "fun": lambda z: limits - sums @ z,
                "jac": lambda _: -sums,
            },
            options={"ftol": 1e-10, "maxiter": 500},
        )
        return float(np.exp(best.fun))

    def _step_cost(self, gains: Floats) -> Floats:
        return np.asarray(np.diag(self._plant.state_costs) + ACTION_COST * gains.T @ gains)

    def _powers(self, gains: Floats) -> Floats:
        """Return (A + B K)^t for each step t."""
        loop = self._a + self._b @ gains
        powers = np.eye(len(loop))[None]
        while len(powers) < HORIZON:
            powers = np.concatenate([powers, powers @ (powers[-1] @ loop)])
        return powers[:HORIZON]

    def _covariances(self, powers: Floats) -> Floats:
        spreads = powers @ powers.mT
        return np.asarray(
            spreads / 3 + self._plant.process_noise**2 * (spreads.cumsum(0) - spreads)
        )

    def _slope(self, gains: Floats) -> Floats:
        powers = self._powers(gains)
        terms = powers.mT @ self._step_cost(gains) @ powers
        costs_to_go = (terms.cumsum(0) - terms)[::-1]
        pull = ACTION_COST * gains + self._b.T @ costs_to_go @ powers[1]
        return np.asarray(2 * (pull @ self._covariances(powers)).sum(0))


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
class FamilyMember:
    """One plant of a family, with what a learner is told of it and the means to score it."""

    plant: Plant
    constraint: Polytope
    safe_gains: Floats
    descriptors: Floats
    scorer: ExactCost


def draw_family(name: str, n_tasks: int, seed: int) -> list[FamilyMember]:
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
        members.append(
            FamilyMember(plant, constraint, safe_gains, descriptors, ExactCost(plant, limits))
        )
    return members
