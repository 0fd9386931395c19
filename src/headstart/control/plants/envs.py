"""The built-in plants as Gymnasium environments."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from scipy.linalg import expm

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control import _checks
from headstart.control.episodes import Episode
from headstart.control.plants import dynamics
from headstart.control.plants.dynamics import ACTION_COST, GRAVITY, ROTOR_DRAG, RUNAWAY
from headstart.control.policy import Policy
from headstart.errors import InputError

HORIZON = 100
_STRONGEST_ACTION = 100.0  # a Box needs ends; no useful policy comes near them


class Plant(gymnasium.Env[Floats, Floats]):
    """A plant to hold at 0, at a cost of x'Qx + 0.1 |u|^2 a step.

    Observations and actions are physical values divided by `state_scale` and `action_scale`.
    Episodes start uniformly in [-1, 1], and terminate with info["diverged"] past 20.
    """

    state_scale: ClassVar[tuple[float, ...]]
    action_scale: ClassVar[tuple[float, ...]]
    state_costs: ClassVar[tuple[float, ...]]

    def __init__(
        self,
        kind: int,
        parameters: Floats,
        rates: Floats,
        process_noise: float,
        render_mode: None = None,
    ) -> None:
        """`rates` is [A B] of the continuous-time model at 0, in physical units."""
        if render_mode is not None:
            raise InputError(f"the built-in plants draw nothing, got render_mode={render_mode!r}")
        n, m = len(self.state_scale), len(self.action_scale)
        self.process_noise = _settings.non_negative(process_noise, "process_noise")
        self.observation_space = Box(-RUNAWAY, RUNAWAY, (n,), np.float64)
        self.action_space = Box(-_STRONGEST_ACTION, _STRONGEST_ACTION, (m,), np.float64)
        scales = np.array(self.state_scale + self.action_scale)
        held = expm(np.vstack([rates, np.zeros((m, n + m))]) * dynamics.TIME_STEP)[:n]
        self._held = held * scales / scales[:n, None]
        self._model = kind, self._held.ravel() if kind == dynamics.LINEAR else parameters, scales
        self._limits = np.array([self.action_space.low, self.action_space.high])
        self._costs = np.array(self.state_costs)
        self._state, self._work = np.zeros(n), np.empty((4, n, 1))

    def linear_model(self) -> tuple[Floats, Floats]:
        """Return A and B of x_next = A x + B u near 0, in scaled units."""
        n = len(self._held)
        return self._held[:, :n].copy(), self._held[:, n:].copy()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, len(self._state))
        return self._state.copy(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        x = self._state
        u = np.asarray(action, float).reshape(len(self.action_scale))
        u = np.minimum(np.maximum(u, -_STRONGEST_ACTION), _STRONGEST_ACTION)
        cost = float(self._costs @ x**2 + ACTION_COST * (u @ u))
        dynamics.advance(*self._model, x.reshape(-1, 1), u.reshape(-1, 1), self._work)
        x += self.process_noise * self.np_random.standard_normal(len(x))
        diverged = not np.abs(x).max() <= RUNAWAY
        if diverged:
            x[:] = np.clip(np.nan_to_num(x, nan=RUNAWAY), -RUNAWAY, RUNAWAY)
        return x.copy(), -cost, diverged, False, {"diverged": diverged}

    def rollout(
        self, policy: Policy, n_episodes: int, *, horizon: int = HORIZON, seed: int | None = None
    ) -> list[Episode]:
        """Run `policy` on the observations in one compiled loop, beneath any wrappers."""
        n_episodes = _settings.count(n_episodes, "n_episodes")
        horizon = _settings.count(horizon, "horizon")
        n, m = len(self.state_scale), len(self.action_scale)
        gains = _checks.gain_matrix(policy.gains, (m, n), "the policy's gains")
        rng = self.np_random if seed is None else np.random.default_rng(seed)
        states = rng.standard_normal((horizon + 1, n, n_episodes))
        states *= self.process_noise
        states[0] = 2 * rng.random((n, n_episodes)) - 1
        actions = policy.rng.standard_normal((horizon, m, n_episodes))
        actions *= policy.noise[:, None]
        limits = policy.clip(self._limits)
        costs, diverged_at = dynamics.roll_out(
            *self._model, self._costs, gains, limits, states, actions
        )
        return [
            Episode(
                states[: (end or horizon) + 1, :, e],
                actions[: end or horizon, :, e],
                costs[: end or horizon, e],
                diverged=end > 0,
                gains=gains,
                noise=policy.noise,
            )
            for e, end in enumerate(diverged_at.tolist())
        ]


class SpringMass(Plant):
    """mass * x'' = force - stiffness * x - damping * x'. The state is position and speed."""

    state_scale, action_scale, state_costs = (1.0, 1.0), (3.0,), (1.0, 0.1)

    def __init__(
        self,
        *,
        mass: float = 1.0,
        stiffness: float = 2.0,
        damping: float = 0.3,
        process_noise: float = 0.01,
        render_mode: None = None,
    ) -> None:
        p = _positive(mass=mass)
        stiffness = _settings.non_negative(stiffness, "stiffness")
        forces = np.array([-stiffness, -_settings.non_negative(damping, "damping"), 1])
        rates = np.array([[0, 1, 0], forces / p[0]])
        super().__init__(dynamics.LINEAR, p, rates, process_noise, render_mode)


class CartPole(Plant):
    """A pole upright on a pushed cart. The state is position, speed, angle and angular speed."""

    state_scale, action_scale, state_costs = (0.5, 0.5, 0.1, 0.5), (5.0,), (1.0, 0.1, 1.0, 0.1)

    def __init__(
        self,
        *,
        cart_mass: float = 1.0,
        pole_mass: float = 0.2,
        half_length: float = 0.5,
        process_noise: float = 0.01,
        render_mode: None = None,
    ) -> None:
        p = _positive(cart_mass=cart_mass, pole_mass=pole_mass, half_length=half_length)
        mass = p[0] + p[1]
        turn = np.array([0, 0, GRAVITY, 0, -1 / mass]) / (p[2] * (4 / 3 - p[1] / mass))
        axes = np.eye(5)
        rates = np.array([axes[1], (axes[4] - p[1] * p[2] * turn) / mass, axes[3], turn])
        super().__init__(dynamics.CART_POLE, p, rates, process_noise, render_mode)


class Quadrotor(Plant):
    """A rigid body's attitude. The state is roll, pitch, yaw and the three body rates.

    The actions are the differences in thrust across the two arms, and the yaw torque.
    """

    state_scale, action_scale = (0.3, 0.3, 0.3, 1.0, 1.0, 1.0), (0.3, 0.3, 0.05)
    state_costs = (1.0, 1.0, 1.0, 0.1, 0.1, 0.1)

    def __init__(
        self,
        *,
        roll_inertia: float = 0.01,
        pitch_inertia: float = 0.01,
        yaw_inertia: float = 0.02,
        arm: float = 0.2,
        process_noise: float = 0.01,
        render_mode: None = None,
    ) -> None:
        p = _positive(
            roll_inertia=roll_inertia, pitch_inertia=pitch_inertia, yaw_inertia=yaw_inertia, arm=arm
        )
        rates = np.zeros((6, 9))
        rates[:3, 3:6] = np.eye(3)
        rates[3:, 3:6] = np.diag(-ROTOR_DRAG / p[:3])
        rates[3:, 6:] = np.diag(np.array([p[3], p[3], 1]) / p[:3])
        super().__init__(dynamics.QUADROTOR, p, rates, process_noise, render_mode)


def _positive(**parameters: float) -> Floats:
    return np.array([_settings.positive(value, name) for name, value in parameters.items()])
