"""The pool's predictive distribution.

In a draw, each row's value keeps the mixture's mean and variance. Within a task, values are
correlated as under the posterior of the expert with most weight.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import group_rows
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.hedge import mix
from headstart.predict.families.base import Belief, Family, Forecast
from headstart.predict.hierarchical.mixing import mixture
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.rows import Rows


@dataclass
class Mixed:
    family: Family
    calibration: Calibration
    rows: Rows
    opinions: Forecast
    weights: Floats
    accounts: Ints

    @cached_property
    def belief(self) -> Belief:
        return mixture(self.weights, self.opinions, self.calibration.is_plain)

    @property
    def mean(self) -> Floats:
        if not self.family.has_intervals:
            return mix(self.weights, self.opinions.mean)
        return self.family.mean(self.belief.value, self.rows)

    def quantile(self, levels: Floats) -> Floats:
        scores = self.calibration.scores(levels[:, None], self.accounts, self.family.is_symmetric)
        return self.family.quantiles(self.belief, self.rows, scores)

    def cdf(self, targets: Floats) -> Floats:
        rows = self.rows._replace(target=targets)
        scores = self.family.normal_scores(self.belief, rows, np.ones(rows.size))
        return self.calibration.levels(scores, self.accounts, self.family.is_symmetric)


@dataclass
class Joint(Mixed):
    state: PoolState

    def sample(self, n_draws: int, rng: np.random.Generator, *, noise: bool = True) -> Floats:
        family, belief, rows = self.family, self.belief, self.rows
        normals = _joint_normals(self.state, rows, self.weights, n_draws, rng)
        values = family.perturbed(belief, normals)
        if not noise:
            return family.mean(values, rows)
        uniform = rng.random((n_draws, max(rows.size, 1)))
        scores = self.calibration.scores(uniform, self.accounts, family.is_symmetric)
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
