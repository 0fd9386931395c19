"""The built-in plants' equations of motion, and compiled rollouts over them.

States and actions are in scaled units. Actions are held over each step.
"""

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled

LINEAR, CART_POLE, QUADROTOR = range(3)
GRAVITY = 9.81
ROTOR_DRAG = 0.002
TIME_STEP = 0.05
ACTION_COST = 0.1
RUNAWAY = 20.0  # an episode has diverged once any state passes this


@compiled
def _sin_cos(angle: float) -> tuple[float, float]:
    """Double a Taylor series twice. Unlike the library's calls, this vectorises over episodes.

    It is good to 1e-9 up to 2 pi, and an episode diverges before any angle gets there.
    """
    a = angle / 4
    z = a * a
    sin = 1 / 362880 - z * (1 / 39916800 - z * (1 / 6227020800 - z * (1 / 1307674368000)))
    cos = 1 / 40320 - z * (1 / 3628800 - z * (1 / 479001600 - z * (1 / 87178291200)))
    sin = a * (1 - z * (1 / 6 - z * (1 / 120 - z * (1 / 5040 - z * sin))))
    cos = 1 - z * (1 / 2 - z * (1 / 24 - z * (1 / 720 - z * cos)))
    sin, cos = 2 * sin * cos, 1 - 2 * sin * sin
    return 2 * sin * cos, 1 - 2 * sin * sin


@compiled
def _cart_pole(p: Floats, x: Floats, u: Floats, out: Floats) -> None:
    """`p` is the cart's mass, the pole's mass and its half-length. Columns are episodes."""
    share, length, inverse_mass = p[1] / (p[0] + p[1]), p[2], 1 / (p[0] + p[1])
    for e in range(x.shape[1]):
        sin, cos = _sin_cos(x[2, e])
        push = u[0, e] * inverse_mass + share * length * x[3, e] ** 2 * sin
        turn = (GRAVITY * sin - cos * push) / (length * (4 / 3 - share * cos**2))
        out[0, e], out[1, e] = x[1, e], push - share * length * turn * cos
        out[2, e], out[3, e] = x[3, e], turn


@compiled
def _quadrotor(p: Floats, x: Floats, u: Floats, out: Floats) -> None:
    """Euler's equations, and the rates of roll, pitch and yaw. `p` is Ix, Iy, Iz and the arm."""
    ix, iy, iz, arm = p[0], p[1], p[2], p[3]
    per_ix, per_iy, per_iz = 1 / ix, 1 / iy, 1 / iz
    for e in range(x.shape[1]):
        sin_roll, cos_roll = _sin_cos(x[0, e])
        sin_pitch, cos_pitch = _sin_cos(x[1, e])
        wx, wy, wz = x[3, e], x[4, e], x[5, e]
        yaw_rate = (wy * sin_roll + wz * cos_roll) / cos_pitch
        out[0, e] = wx + yaw_rate * sin_pitch
        out[1, e] = wy * cos_roll - wz * sin_roll
        out[2, e] = yaw_rate
        out[3, e] = (arm * u[0, e] - ROTOR_DRAG * wx + (iy - iz) * wy * wz) * per_ix
        out[4, e] = (arm * u[1, e] - ROTOR_DRAG * wy + (iz - ix) * wz * wx) * per_iy
        out[5, e] = (u[2, e] - ROTOR_DRAG * wz + (ix - iy) * wx * wy) * per_iz


@compiled
def advance(kind: int, p: Floats, scales: Floats, x: Floats, u: Floats, work: Floats) -> None:
    """Move the states `x`, (n, n_episodes), one step on in place, under the actions `u`.

    A linear plant's `p` is [A B] by rows. Others take a Runge-Kutta step in physical units, with
    the states' and then the actions' `scales`. `work` is (4, n, n_episodes).
    """
    (n, n_episodes), m = x.shape, len(u)
    total, point, slope, force = work[0], work[1], work[2], work[3]
    if kind == LINEAR:
        for i in range(n):
            for e in range(n_episodes):
                total[i, e] = 0.0
            for j in range(n + m):
                entry, source = p[i * (n + m) + j], x[j] if j < n else u[j - n]
                for e in range(n_episodes):
                    total[i, e] += entry * source[e]
        for i in range(n):
            for e in range(n_episodes):
                x[i, e] = total[i, e]
        return
    for i in range(m):
        for e in range(n_episodes):
            force[i, e] = u[i, e] * scales[n + i]
    for i in range(n):
        for e in range(n_episodes):
            total[i, e] = point[i, e] = x[i, e] = x[i, e] * scales[i]
    for stage in range(4):
        if kind == CART_POLE:
            _cart_pole(p, point, force, slope)
        else:
            _quadrotor(p, point, force, slope)
        weight = TIME_STEP / (6 if stage in (0, 3) else 3)
        ahead = TIME_STEP / (1 if stage == 2 else 2)
        for i in range(n):
            for e in range(n_episodes):
                total[i, e] += weight * slope[i, e]
                point[i, e] = x[i, e] + ahead * slope[i, e]
    for i in range(n):
        inverse = 1 / scales[i]
        for e in range(n_episodes):
            x[i, e] = total[i, e] * inverse


@compiled
def roll_out(
    kind: int,
    p: Floats,
    scales: Floats,
    state_costs: Floats,
    gains: Floats,
    limits: Floats,
    states: Floats,
    actions: Floats,
) -> tuple[Floats, Ints]:
    """Run the episodes side by side; return their costs and the step at which each diverged, or 0.

    To spare two large copies, the draws are overwritten with the results. `states`,
    (n_steps + 1, n, n_episodes), arrives as the starts followed by each step's disturbances.
    `actions`, (n_steps, m, n_episodes), arrives as the exploration and leaves before clipping.
    """
    n_steps, m, n_episodes = actions.shape
    n = states.shape[1]
    costs, diverged_at = np.zeros((n_steps, n_episodes)), np.zeros(n_episodes, np.int64)
    x, u, work = states[0].copy(), np.empty((m, n_episodes)), np.empty((4, n, n_episodes))
    for t in range(n_steps):
        for i in range(m):
            for j in range(n):
                for e in range(n_episodes):
                    actions[t, i, e] += gains[i, j] * x[j, e]
            for e in range(n_episodes):
                u[i, e] = min(max(actions[t, i, e], limits[0, i]), limits[1, i])
                costs[t, e] += ACTION_COST * u[i, e] ** 2
        for j in range(n):
            for e in range(n_episodes):
                costs[t, e] += state_costs[j] * x[j, e] ** 2
        advance(kind, p, scales, x, u, work)
        for j in range(n):
            for e in range(n_episodes):
                value = x[j, e] + states[t + 1, j, e]
                if not abs(value) <= RUNAWAY:
                    value = -RUNAWAY if value < 0 else RUNAWAY
                    if not diverged_at[e]:
                        diverged_at[e] = t + 1
                x[j, e] = states[t + 1, j, e] = value
    return costs, diverged_at
