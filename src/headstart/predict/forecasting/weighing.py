"""What replayed forecasts say about the experts: their weights, their bias, and shared shocks."""

import numpy as np
from scipy.optimize import nnls

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.forecasting.series import Points

_PRIOR_CASES, _PARENT_CASES = 40.0, 100.0  # the pull of the prior, and of a wider set of cells
_CHANCE_BIAS = 0.05  # of a total: shocks that tasks share can cause this much, however many rows
_MOST_LIFT = 20.0
_SHOCK, _CALM_TASKS = 1.35, 3.0  # a mean error in s.d., with this many imaginary tasks at 0


def lifts(means: Floats, targets: Floats, rows: Ints) -> Floats:
    """Return the factor that gives each of (n_experts, n_cases) `means` the targets' total.

    It is drawn to 1 as far as chance could explain it. Cases of one of `rows` count as one.
    """
    total = targets.sum()
    if total <= 0:
        return np.ones(len(means))
    logs = -np.log(np.clip(means.sum(axis=1) / total, 1 / _MOST_LIFT, _MOST_LIFT))
    errors = [np.bincount(rows, targets - own) for own in np.exp(logs)[:, None] * means]
    chance = np.sum(np.square(errors), axis=1) / total**2 + _CHANCE_BIAS**2
    return np.asarray(np.exp(logs * (1 - chance / np.maximum(logs**2, chance))))


def shared_share(rows: Points, errors: Floats) -> float:
    """Return the correlation of different tasks' errors at one time."""
    slots, cells = _slots_and_cells(rows)
    errors = errors - errors.sum() / max(len(errors), 1)
    products, pairs = (
        np.sum(np.bincount(slots, each) ** 2) - np.sum(np.bincount(cells, each) ** 2)
        for each in (errors, None)
    )
    return max(float(products * len(errors) / max(pairs * (errors @ errors), 1e-300)), 0.0)


def is_shock(rows: Points, errors: Floats, counted: Bools) -> Bools:
    """Flag the cases at times when the tasks' `counted` errors were large, and on one side."""
    slots, cells = _slots_and_cells(rows)
    say = counted / np.bincount(cells, counted).clip(1)[cells]  # each task's is 1
    means = np.bincount(slots, say * errors) / (np.bincount(slots, say) + _CALM_TASKS)
    return np.asarray(np.abs(means) > _SHOCK)[slots]


def _slots_and_cells(rows: Points) -> tuple[Ints, Ints]:
    """Number the rows' times, and their pairs of time and task."""
    slots = np.unique(np.round(rows.time), return_inverse=True)[1]
    cells = np.unique(slots * (rows.task.max(initial=0) + 1) + rows.task, return_inverse=True)[1]
    return slots, cells


def cell_weights(misses: Floats, cells: Ints, parents: Ints, prior: Floats, doubt: float) -> Floats:
    """Return weights for each cell, drawn towards its parent's, as those are to all cases'."""
    overall = _least_squares(misses, prior, _PRIOR_CASES, doubt)
    middle = [
        _least_squares(misses[:, parents[cells] == parent], overall, _PARENT_CASES, doubt)
        for parent in range(parents.max() + 1)
    ]
    return np.array(
        [
            _least_squares(misses[:, cells == cell], middle[parent], _PARENT_CASES, doubt)
            for cell, parent in enumerate(parents)
        ]
    )


def _least_squares(misses: Floats, prior: Floats, n_prior: float, doubt: float) -> Floats:
    """Return the weights, summing to 1, whose mean of `misses` has the least squares.

    They are drawn to `prior` as by `n_prior` cases with the best expert's mean square.
    """
    if not misses.size:
        return prior
    size, gram = len(prior), misses @ misses.T
    n_prior += doubt * misses.shape[1]
    away = np.eye(size) - prior[:, None]
    gram += (n_prior * gram.diagonal().min() / misses.shape[1] + 1e-12) * away.T @ away
    # With this ridge, the problem on the simplex is the non-negative one, up to scale.
    root = np.linalg.cholesky(gram / gram.trace() + 1e-12 * np.eye(size)).T
    weights = nnls(np.vstack([root, np.ones(size)]), np.append(np.zeros(size), 1.0))[0]
    return np.asarray(weights / weights.sum())
