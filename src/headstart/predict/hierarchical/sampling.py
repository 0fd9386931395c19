"""Draws from the predictive distribution, joint within each task.

Each row's value keeps the mixture's mean and variance. Within a task, values are correlated as
under the posterior of the expert with most weight.
"""

import numpy as np
from scipy.linalg import solve_triangular

from headstart._utils.arrays import Floats
from headstart._utils.buffers import group_rows
from headstart.predict.families.base import Belief
from headstart.predict.hierarchical.serving import believe
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.rows import Rows


def sample(
    state: PoolState, rows: Rows, n_draws: int, noise: bool, rng: np.random.Generator
) -> Floats:
    """Return (n_draws, n_rows) targets or, without `noise`, their means."""
    family, (belief, weights, accounts) = state.family, believe(state, rows, 1)
    values = family.perturbed(belief, _joint_normals(state, rows, weights, n_draws, rng))
    if not noise:
        return family.mean(values, rows)
    uniform = rng.random((n_draws, max(rows.size, 1)))
    scores = state.calibration.scores(uniform, accounts, family.is_symmetric)
    return family.draws(Belief(values, np.zeros(rows.size), belief.noise), rows, scores, rng)


def _joint_normals(
    state: PoolState, rows: Rows, weights: Floats, n_draws: int, rng: np.random.Generator
) -> Floats:
    """Return standard normal draws, (n_draws, n_rows), that are correlated within each task."""
    output, runs = state.outputs[0], group_rows(rows.task)
    linear = output.linear.scaling.apply(state.encoder.design(rows.values))[0]
    parts = [(output.linear, output.statistics, linear)]
    if (experts := output.flexible) is not None:
        flexible = experts.features.apply(linear, experts.features.folds(rows.task))
        parts.append((experts.group, experts.statistics, flexible))
    choices = [(*part, k) for part in parts for k in range(len(part[0].serving))]
    leaders = weights.reshape(rows.size, -1, output.n_experts).sum(axis=1).argmax(axis=1)

    normals = np.empty((n_draws, rows.size))
    for t, own in enumerate(np.split(runs.order, runs.starts[1:-1])):
        group, statistics, features, k = choices[leaders[own[0]] - output.n_experts]
        root = group.filters.roots[k, :, : group.filters.ranks[k]]
        past = statistics.read(runs.tasks[t : t + 1], group.scaling).rows[:, :-1] @ root
        stacked = np.vstack([np.eye(root.shape[1]), past / np.sqrt(group.filters.noises[k])])
        precision_root = np.linalg.qr(stacked, mode="r")
        loads = solve_triangular(precision_root, (features[own, :-1] @ root).T, trans="T")
        # A row that this expert is sure of moves with the task's other such rows.
        loads = np.vstack([loads, ~loads.any(axis=0)])
        loads /= np.linalg.norm(loads, axis=0)
        normals[:, own] = rng.normal(size=(n_draws, len(loads))) @ loads
    return normals
