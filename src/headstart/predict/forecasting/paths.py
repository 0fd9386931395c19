"""Draw whole paths: standard normal scores whose correlation within a task is its filter's."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.buffers import group_rows
from headstart.predict.forecasting import kalman
from headstart.predict.forecasting.fleet import FleetModel
from headstart.predict.forecasting.kalman import DEVIATION, LEVEL, N_MOVING, SLOPE, Dynamics
from headstart.predict.forecasting.state_space import Design
from headstart.predict.preprocessing.rows import Rows


def path_scores(
    model: FleetModel, states: Floats, rows: Rows, n_draws: int, rng: np.random.Generator
) -> Floats:
    """Return (n_draws, n_rows) scores of the rates without their noise.

    `states` has a row for each distinct task of `rows`, ascending, and the rows come after them.
    The paths are those of the first head's weightier expert, under the task's likeliest dynamics.
    """
    blend, points = model.blends[0], model.points(rows)
    leader = int(np.argmax(blend.shares[:, : len(blend.experts)].sum(axis=0)))
    expert, own = blend.experts[leader], blend.split(model.split(states)[0])[leader]
    loads = expert.loads(Design.of(points, model.regressors))[0]
    runs, scores = group_rows(rows.task), np.empty((n_draws, rows.size))
    for run, each in enumerate(own):
        at = runs.order[runs.starts[run] : runs.starts[run + 1]]
        at = at[np.argsort(points.time[at], kind="stable")]
        k = int(np.argmax(each[:, kalman.EVIDENCE] + expert.log_shares))
        dynamics = Dynamics(*expert.dynamics[k].tolist())
        scores[:, at] = _simulated(
            dynamics, expert.n_fixed, each[k], points.time[at], loads[at], n_draws, rng
        )
    return scores


def _simulated(
    dynamics: Dynamics,
    n_fixed: int,
    state: Floats,
    times: Floats,
    loads: Floats,
    n_draws: int,
    rng: np.random.Generator,
) -> Floats:
    """Run the state equation forward, with the covariance beside it to standardise by."""
    size = N_MOVING + loads.shape[1]
    covariance = kalman.unpacked(state, size)[1]
    draws = rng.standard_normal((n_draws, size)) @ _root(covariance).T
    gaps = np.maximum(np.diff(times, prepend=state[kalman.TIME]), 0.0)
    scores, moves = np.empty((n_draws, len(times))), {}
    for i, gap in enumerate(gaps.tolist()):
        if gap not in moves:
            move, noise = _matrices(dynamics, gap, size, n_fixed)
            moves[gap] = move, noise, _root(noise)
        move, noise, root = moves[gap]
        draws = draws @ move.T + rng.standard_normal((n_draws, size)) @ root.T
        covariance = move @ covariance @ move.T + noise
        load = np.append([1.0, 0.0, 1.0], loads[i])
        scores[:, i] = draws @ load / np.sqrt(max(load @ covariance @ load, 1e-300))
    return scores


def _matrices(dynamics: Dynamics, gap: float, size: int, n_fixed: int) -> tuple[Floats, Floats]:
    """Return the transition matrix over `gap`, and the covariance of its noise."""
    move, noise = (
        np.eye(size),
        np.diag(dynamics.drift * gap * (np.arange(size) >= N_MOVING + n_fixed)),
    )
    (
        move[LEVEL, SLOPE],
        move[SLOPE, SLOPE],
        move[DEVIATION, DEVIATION],
        noise[LEVEL, LEVEL],
        noise[LEVEL, SLOPE],
        noise[SLOPE, SLOPE],
        noise[DEVIATION, DEVIATION],
    ) = kalman.transition(dynamics, gap)
    noise[SLOPE, LEVEL] = noise[LEVEL, SLOPE]
    return move, np.asarray(noise, float)


def _root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0.0)))
