"""Draw whole paths: standard normal scores whose correlation within a task is its filter's."""

from itertools import pairwise

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.forecasting import kalman
from headstart.predict.forecasting.fleet import Fleet
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.preprocessing.rows import Rows


def path_scores(fleet: Fleet, tasks: Tasks, rows: Rows, normals: Floats) -> Floats:
    """Turn (n_rows, n_draws) normals into scores of the rates without their noise.

    The paths are those of the weightiest filter, under each task's likeliest dynamics. A row that
    is not after all of its task's keeps its own normals.
    """
    (name, expert), design = fleet.ensembles[0].filters.popitem(), fleet.design
    points, scores = fleet.points(rows), normals.copy()
    ahead = np.flatnonzero(~tasks.panel.is_past(rows))
    ahead = ahead[np.lexsort((points.time[ahead], rows.task[ahead]))]
    ids, firsts = np.unique(rows.task[ahead], return_index=True)
    states = expert.with_prior(tasks.states_of(ids, 0)[name], tasks.series(fleet, ids), design)
    (chosen, states), loads = expert.likeliest(states), expert.loads(points, design)[0]
    covariances = kalman.unpacked(states, kalman.N_MOVING + loads.shape[1])[1]
    before = np.roll(points.time[ahead], 1)
    before[firsts] = states[:, kalman.TIME]
    gaps = np.maximum(points.time[ahead] - before, 0.0)
    for run, (first, stop) in enumerate(pairwise([*firsts, len(ahead)])):
        own, dynamics = ahead[first:stop], expert.each_dynamics[chosen[run]]
        scores[own] = kalman.simulate(
            dynamics, design.n_fixed, covariances[run], gaps[first:stop], loads[own], normals[own]
        )
    return scores
