"""The critic's loops, and its algebra on matrices so small that NumPy's overhead would dominate."""

import math

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled

_TRACE = 0.9  # without traces, sensor noise biases the fit
_STEP_ERROR = 0.1  # a Newton step misses the optimum by about this share of its own length


@compiled
def n_unknowns(n: int, m: int) -> int:
    return (n + m) * (n + m + 1) // 2 + n + 1


@compiled
def design(
    x: Floats,
    successors: Floats,
    departures: Floats,
    lengths: Ints,
    terminated: Bools,
    usual_discount: float,
) -> tuple[Floats, Floats]:
    """Return regressors and instruments, whose columns stand for W, H and V's terms by degree."""
    n, m = x.shape[1], departures.shape[1]
    width = n_unknowns(n, m)
    regressors, instruments = np.empty((len(x), width)), np.empty((len(x), width))
    first = 0
    for episode in range(len(lengths)):
        last, trace = first + lengths[episode] - 1, np.zeros(width)
        for t in range(first, last + 1):
            discount = 0.0 if t == last and terminated[episode] else usual_discount
            row, instrument, k = regressors[t], instruments[t], 0
            for i in range(m):
                for j in range(n):
                    row[k] = instrument[k] = departures[t, i] * x[t, j]
                    k += 1
            for i in range(m):
                for j in range(i, m):
                    row[k] = instrument[k] = departures[t, i] * departures[t, j] - (i == j)
                    k += 1
            size = 0.0
            for i in range(n):
                size += x[t, i] ** 2 / n
                for j in range(i, n):
                    instrument[k] = x[t, i] * x[t, j]
                    row[k] = instrument[k] - discount * successors[t, i] * successors[t, j]
                    k += 1
            for i in range(n):
                instrument[k] = x[t, i]
                row[k] = x[t, i] - discount * successors[t, i]
                k += 1
            row[k], instrument[k] = 1 - discount, 1.0
            weight = 1 / (0.1 + size)  # the noise in V(x_next) grows with the state
            for k in range(width):
                instrument[k] = trace[k] = weight * instrument[k] + _TRACE * trace[k]
        first = last + 1
    return regressors, instruments


@compiled
def quadratic_form(coefficients: Floats, n: int) -> Floats:
    """Return the symmetric matrix whose form has these coefficients on x_i x_j, for i <= j."""
    matrix, k = np.empty((n, n)), 0
    for i in range(n):
        for j in range(i, n):
            matrix[i, j] = matrix[j, i] = coefficients[k] / (1 if i == j else 2)
            k += 1
    return matrix


@compiled
def orthonormalise(moments: Floats) -> tuple[Floats, Floats]:
    """Run Gram-Schmidt on signals with these second moments.

    TaskCode j of the first result combines signals 0 to j into one of mean square 1, uncorrelated
    with those before. The second holds the mean square that each signal added. Both are 0 for a
    signal that is zero or repeats others.
    """
    n = len(moments)
    columns, images, added = np.zeros((n, n)), np.zeros((n, n)), np.zeros(n)
    for j in range(n):
        left = moments[j, j]
        for k in range(j):
            left -= images[j, k] ** 2
        if not left > 1e-10 * moments[j, j]:
            continue
        added[j], columns[j, j] = left, 1.0
        for i in range(n):
            images[i, j] = moments[i, j]
            for k in range(j):
                columns[i, j] -= images[j, k] * columns[i, k]
                images[i, j] -= images[j, k] * images[i, k]
        for i in range(n):
            columns[i, j] /= math.sqrt(left)
            images[i, j] /= math.sqrt(left)
    return columns, added


@compiled
def newton_step(slopes: Floats, hessian: Floats, slope_variances: Floats) -> tuple[Floats, Floats]:
    """Return -H^-1 W / 2, (m, n), and the (m, m) precision of each of its columns.

    `hessian` is definite. `slope_variances` holds those of the entries of W, by rows.
    """
    m, n = slopes.shape
    root = orthonormalise(hessian)[0]  # root @ root.T is the inverse
    step, precision = np.zeros((m, n)), np.zeros((m, m))
    for k in range(m):
        variance = (1e-4 * hessian[k, k]) ** 2  # a noiseless plant must not give infinity
        for j in range(n):
            variance += slope_variances[k * n + j] / n
        for a in range(m):
            for b in range(m):
                precision[a, b] += 4 * hessian[a, k] * hessian[k, b] / variance
                for j in range(n):
                    step[a, j] -= root[a, k] * root[b, k] * slopes[b, j] / 2
    length = 0.0
    for a in range(m):
        for b in range(m):
            for j in range(n):
                length += step[a, j] * precision[a, b] * step[b, j]
    for a in range(m):
        for b in range(m):
            precision[a, b] /= 1 + _STEP_ERROR**2 * length / (m * n)
    return step, precision


@compiled
def on_coefficients(matrix: Floats, noise: Floats, moments: Floats) -> Floats:
    """Return kron(matrix / outer(noise, noise), moments)."""
    m, n = len(matrix), len(moments)
    out = np.empty((m * n, m * n))
    for a in range(m):
        for b in range(m):
            entry = matrix[a, b] / (noise[a] * noise[b])
            for i in range(n):
                for j in range(n):
                    out[a * n + i, b * n + j] = entry * moments[i, j]
    return out
