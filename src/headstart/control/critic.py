"""A quadratic critic, and the Newton step that it suggests.

For gains K, with d = u - K x the action's departure from them, every step satisfies

    cost + discount * V(x_next) - V(x) = d'W x + d'H d + noise

when the plant is linear and the cost quadratic, whichever policy chose u. V, W and H are fitted
by LSTD(lambda), and the best change of gains is -H^-1 W / 2 (Bradtke, Ydstie and Barto, 1994).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetri

from headstart._arrays import Bools, Floats, Ints
from headstart._compiled import compiled
from headstart.control.batch import Batch

_DISCOUNT = 0.995
_TRACE = 0.9  # without traces, sensor noise biases the fit
_STEP_ERROR = 0.1  # a Newton step misses the optimum by about this share of its own length
_STEPS_PER_UNKNOWN = 4


@dataclass(frozen=True)
class Critique:
    """What one batch says about a task's d coefficients.

    Attributes
    ----------
    target : (d,)
        Where the Newton step leads.
    precision : (d, d)
        The inverse covariance of `target`.
    curvature : (d, d)
        The cost's Hessian, scaled to measure mean squared action change in units of the noise.
    confidence : float
        The multiple of `curvature` that is about `precision`.
    indefinite : bool
        V curves down in some direction, as an unstable policy's does.
    settled : bool
        H stands clear of its standard error. Until it does, the step is biased short.
    """

    target: Floats
    precision: Floats
    curvature: Floats
    confidence: float
    indefinite: bool
    settled: bool


def steps_needed(n_features: int, n_actions: int) -> int:
    """Return the fewest steps worth fitting a critic to."""
    return _STEPS_PER_UNKNOWN * _n_unknowns(n_features, n_actions)


def criticise(batch: Batch, gains: Floats, noise: Floats) -> Critique | None:
    """Fit the critic of `gains`; None if the batch does not show how cost depends on action."""
    whitener, colourer = _whitening(batch.features)
    x = batch.features @ whitener
    (n_steps, n), m = x.shape, len(gains)
    departures = (batch.actions - batch.features @ gains.T) / noise
    # Only termination gives meaning to a cost that every step shares.
    costs = batch.costs if batch.terminated.any() else batch.costs - batch.costs.mean()
    cost_size = np.abs(costs).max()
    if n == 0 or cost_size <= 1e-13 * np.abs(batch.costs).max() or not _explores(x, departures):
        return None
    regressors, instruments = _design(
        x,
        batch.successors @ whitener,
        departures,
        batch.lengths,
        batch.terminated,
        _discount(batch),
    )
    costs = costs / cost_size
    system = instruments.T @ regressors
    system.flat[:: len(system) + 1] += 1e-9 * n_steps  # a constant feature repeats a column
    inverse, singular = dgetri(*dgetrf(system)[:2])  # twice as fast as np.linalg.inv
    if singular:
        return None
    fit = inverse @ (instruments.T @ costs)
    n_slopes, n_advantages = m * n, m * n + m * (m + 1) // 2
    influence = instruments @ inverse[:n_advantages].T
    influence *= influence
    variances = (costs - regressors @ fit) ** 2 @ influence * (n_steps / (n_steps - len(fit)))
    if not np.isfinite(variances).all():
        return None

    values, axes = np.linalg.eigh(quadratic_form(fit[n_slopes:n_advantages], m))
    doubt = np.linalg.norm(quadratic_form(np.sqrt(variances[n_slopes:]), m), axis=1)
    hessian = (axes * np.maximum(values, 0)) @ axes.T + np.diag(doubt + 1e-12)
    step = -np.linalg.solve(hessian, fit[:n_slopes].reshape(m, n)) / 2
    size = hessian.trace() / m
    slope_variances = variances[:n_slopes].reshape(m, n).mean(axis=1) + (1e-4 * size) ** 2
    precision = 4 * (hessian / slope_variances) @ hessian
    precision /= 1 + _STEP_ERROR**2 * np.sum(step * (precision @ step)) / n_slopes

    moments, noises = colourer.T @ colourer, np.outer(noise, noise)
    value = np.linalg.eigvalsh(quadratic_form(fit[n_advantages:], n))
    return Critique(
        target=(gains + noise[:, None] * step @ whitener.T).ravel(),
        precision=_kron(precision / noises, moments),
        curvature=_kron(hessian / size / noises, moments),
        confidence=float(precision.trace() / m),
        settled=bool(np.all(hessian.diagonal() > 4 * doubt)),
        indefinite=bool(value[0] < -0.1 * abs(value[-1])),
    )


def _discount(batch: Batch) -> float:
    """Look ahead a third of a lifetime where living is rewarded and episodes end early.

    Over a longer view, the time left has a cusp at the balance point, which no quadratic fits.
    """
    if batch.costs.sum() >= 0:
        return _DISCOUNT
    return float(np.clip(1 - 3 * batch.terminated.sum() / len(batch.costs), 0.8, _DISCOUNT))


def is_growing(batch: Batch) -> bool:
    """Return whether the mean square of the features doubles from the second to the last quarter.

    Terminated episodes are left out: many of those end by growing.
    """
    sizes = np.sum((batch.features @ _whitening(batch.features)[0]) ** 2, axis=1)
    quarters = np.concatenate([4 * np.arange(n) // n for n in batch.lengths])
    quarters[np.repeat(batch.terminated, batch.lengths)] = 0
    second, last = sizes[quarters == 1], sizes[quarters == 3]
    return bool(len(second) and len(last) and last.mean() > 2 * second.mean())


@compiled
def quadratic_form(coefficients: Floats, n: int) -> Floats:
    """Return the symmetric matrix whose form has these coefficients on x_i x_j, for i <= j."""
    matrix, k = np.empty((n, n)), 0
    for i in range(n):
        for j in range(i, n):
            matrix[i, j] = matrix[j, i] = coefficients[k] / (1 if i == j else 2)
            k += 1
    return matrix


def _kron(left: Floats, right: Floats) -> Floats:
    """np.kron for square matrices, at a fifth of its overhead."""
    return (left[:, None, :, None] * right[:, None, :]).reshape(len(left) * len(right), -1)


def _whitening(features: Floats) -> tuple[Floats, Floats]:
    """Return the map to uncorrelated features of mean square 1, and the map back.

    Features that are zero or repeat others drop out.
    """
    moments = features.T @ features / len(features)
    sizes = np.sqrt(moments.diagonal())
    sizes[sizes == 0] = 1.0
    values, axes = np.linalg.eigh(moments / np.outer(sizes, sizes))
    seen = values > 1e-10
    lengths, axes = np.sqrt(values[seen]), axes[:, seen]
    return axes / lengths / sizes[:, None], (axes * lengths).T * sizes


def _explores(x: Floats, departures: Floats) -> bool:
    explained = x.T @ departures / len(x)
    spread = departures.T @ departures / len(x) - explained.T @ explained
    return bool(np.linalg.eigvalsh(spread)[0] > 1e-6)


@compiled
def _n_unknowns(n: int, m: int) -> int:
    return (n + m) * (n + m + 1) // 2 + n + 1


@compiled
def _design(
    x: Floats,
    successors: Floats,
    departures: Floats,
    lengths: Ints,
    terminated: Bools,
    usual_discount: float,
) -> tuple[Floats, Floats]:
    """Return regressors and instruments, whose columns stand for W, H and V's terms by degree."""
    n, m = x.shape[1], departures.shape[1]
    width = _n_unknowns(n, m)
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
