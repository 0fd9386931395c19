"""Nearest points of a polytope, by DAQP (Arnström, Bemporad and Axehill, 2022)."""

import daqp
import numpy as np
from scipy.linalg.lapack import dsyev

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.control._checks import all_true
from headstart.control.constraints.polytope import TOLERANCE, Polytope

_RIDGE = 1e-7  # added to a metric of unit diagonal, which may be singular
# DAQP's own threshold for a singular pivot lies above what that ridge leaves of redundant features.
_SOLVER = {"primal_tol": 1e-11, "eps_prox": 0, "sing_tol": 1e-14}


def project(constraint: Polytope, target: Floats, metric: Floats) -> Floats | None:
    """Minimise (x - target)' metric (x - target) over `constraint`; None if the solver fails.

    The result is the solver's word. `repair` checks it.
    """
    if all_true(constraint.margins(target) >= 0):
        return target
    folds = constraint._folds
    hessian, rows, limits, folded, unit = _standardise(
        metric, target, constraint.A, constraint.b, folds.weights, folds.directions, folds.offsets
    )
    d, linear = len(target), np.zeros(len(hessian))
    if len(folded):
        # Each absolute value has a variable t >= |z|, which needs curvature too. Adding
        # share * (t^2 - z^2) gives it some, and is 0 at the optimum, where t = |z|.
        directions = rows[len(rows) - len(folded) :, :d]
        share = dsyev(hessian[:d, :d], compute_v=0)[0][0] / (2 * len(folded))
        hessian[:d, :d] -= share * directions.T @ directions
        np.fill_diagonal(hessian[d:, d:], share)
        linear[:d] = -share * folded @ directions
    step, _, status, _ = daqp.solve(hessian, linear, rows, limits, **_SOLVER)
    return target + unit * step[:d] if status == 1 else None


@compiled
def _standardise(
    metric: Floats,
    target: Floats,
    matrix: Floats,
    ends: Floats,
    weights: Floats,
    directions: Floats,
    offsets: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """State the problem in y = (x - target) / unit and t, which are free of the user's units.

    Returns the Hessian, the rows and their limits, each fold's value at the target, and `unit`.
    The Hessian's diagonal and the rows' lengths are 1, and neither target nor step is far above 1.
    """
    d, n_rows, n_folds = len(target), len(ends), len(offsets)
    unit, size = np.ones(d), 0.0
    for j in range(d):
        if metric[j, j] > 0:
            unit[j] = 1 / np.sqrt(metric[j, j])
        size = max(size, abs(target[j]) / unit[j])
    hessian = np.zeros((d + n_folds, d + n_folds))
    for i in range(d):
        for j in range(d):
            hessian[i, j] = metric[i, j] * unit[i] * unit[j]
        hessian[i, i] = 1 + _RIDGE
    rows = np.zeros((n_rows + 2 * n_folds, d + n_folds))
    limits = np.empty(len(rows))
    for k in range(n_folds):
        below, above = n_rows + k, n_rows + n_folds + k
        value, length = -offsets[k], 0.0
        for j in range(d):
            value += directions[k, j] * target[j]
            length += (directions[k, j] * unit[j]) ** 2
        length = np.sqrt(length) if length > 0 else 1.0
        for j in range(d):
            rows[above, j] = directions[k, j] * unit[j] / length
            rows[below, j] = -rows[above, j]
        rows[below, d + k] = rows[above, d + k] = -1.0
        limits[below], limits[above] = value / length, -value / length
        size = max(size, abs(value / length))
        for i in range(n_rows):
            rows[i, d + k] = weights[i, k] * length
    for i in range(n_rows):
        limit, length = ends[i], 0.0
        for j in range(d):
            limit -= matrix[i, j] * target[j]
            rows[i, j] = matrix[i, j] * unit[j]
        for j in range(d + n_folds):
            length += rows[i, j] ** 2
        length = np.sqrt(length) if length > 0 else 1.0
        for j in range(d + n_folds):
            rows[i, j] /= length
        limits[i] = limit / length
        size = max(size, -limits[i])
    size = size if size > 0 else 1.0
    for i in range(len(limits)):
        limits[i] = min(limits[i] / size, 1e30)
    for j in range(d):
        unit[j] *= size
    return hessian, rows, limits, limits[n_rows : n_rows + n_folds].copy(), unit


def repair(constraint: Polytope, point: Floats) -> Floats | None:
    """Return `point` if it meets every row, or a point a rounding error away that does, or None."""
    if not all_true(np.isfinite(point)):
        return None
    folds, mended = constraint._folds, point
    for attempt in range(16):
        margins = constraint.margins(mended)
        if all_true(margins >= -TOLERANCE):
            near = not attempt or np.abs(mended - point).max() <= 1e-6 * np.abs(point).max()
            return mended if near else None
        row = np.argmin(margins)
        signs = np.sign(folds.directions @ mended - folds.offsets)
        normal = constraint.A[row] + (folds.weights[row] * signs) @ folds.directions
        if not normal.any():
            break
        # An exact step meets a zero-width limit. Longer ones pass a limit that rounding hides.
        mended = mended + 2 ** (attempt // 4) * margins[row] * normal / (normal @ normal)
    return None


def conflicting_rows(constraint: Polytope) -> Ints:
    """Return rows that no point meets together, or none if the polytope is not empty."""
    from scipy.optimize import linprog

    n_rows, d = constraint.A.shape
    folds = constraint._folds
    _, rows, limits, _, _ = _standardise(
        np.eye(d),
        np.zeros(d),
        constraint.A,
        constraint.b,
        folds.weights,
        folds.directions,
        folds.offsets,
    )
    # Relax every row by the least common amount. The rows with a price are those in conflict.
    relaxed = np.column_stack([rows, -1.0 * (np.arange(len(rows)) < n_rows)])
    bounds = [(None, None)] * rows.shape[1] + [(0, None)]
    least = linprog(np.eye(len(bounds))[-1], relaxed, limits, bounds=bounds)
    if not least.success or least.fun <= TOLERANCE:
        return np.zeros(0, np.int64)
    return np.flatnonzero(least.ineqlin.marginals[:n_rows] < -TOLERANCE)
