"""A quadratic critic, and the Newton step that it suggests.

For gains K, with d = u - K x the action's departure from them, every step satisfies

    cost + discount * V(x_next) - V(x) = d'W x + d'H d + noise

when the plant is linear and the cost quadratic, whichever policy chose u. V, W and H are fitted
by LSTD(lambda), and the best change of gains is -H^-1 W / 2 (Bradtke, Ydstie and Barto, 1994).
The compiled functions work on matrices so small that NumPy's overhead would dominate.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetri, dsyev

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.control.episodes import EpisodeBatch
from headstart.control.estimator import Estimate
from headstart.control.least_squares import quadratic_form

_DISCOUNT = 0.995  # looks about 200 steps ahead, and keeps a marginally stable loop's value finite
_SHORTEST_DISCOUNT = 0.8  # five steps ahead, about the least in which an action shows its effect
_STEPS_PER_UNKNOWN = 4  # with fewer, the sandwich variances are far too small
_SETTLED = 4.0  # standard errors
_INDEFINITE = 0.1  # of V's largest curvature: a smaller negative one may be noise
_GROWING = 2.0  # in mean square, over half an episode

_TRACE = 0.9  # without traces, sensor noise biases the fit
_STEP_ERROR = 0.1  # a Newton step misses the optimum by about this share of its own length


@dataclass(frozen=True)
class CriticFit(Estimate):
    """What one batch says: `target` is where the Newton step leads, and `hessian` is H.

    `curvature` measures the mean squared change of action, in units of the noise.

    Attributes
    ----------
    indefinite : bool
        V curves down in some direction, as an unstable policy's does.
    settled : bool
        H stands clear of its standard error. Until it does, the step is biased short.
    """

    indefinite: bool
    settled: bool


def steps_needed(n_features: int, n_actions: int) -> int:
    """Return the fewest steps worth fitting a critic to."""
    return _STEPS_PER_UNKNOWN * _n_unknowns(n_features, n_actions)


def fit_critic(batch: EpisodeBatch, gains: Floats, noise: Floats) -> CriticFit | None:
    """Fit the critic of `gains`; None if the batch does not show how cost depends on action.

    It works on whitened features, on departures in units of the noise and on costs of size 1, so
    the user's units do not matter. LAPACK is called directly, at a third of NumPy's overhead.
    """
    (m, n_features), n_steps = gains.shape, len(batch.costs)
    departures = (batch.actions - batch.features @ gains.T) / noise
    signals = np.concatenate([batch.features, departures], axis=1)
    moments = signals.T @ signals / n_steps
    columns, added = orthonormalise(moments)
    whitener = columns[:n_features, added[:n_features].nonzero()[0]]
    n = whitener.shape[1]
    # Only termination gives meaning to a cost that every step shares.
    costs = batch.costs - (0 if batch.terminated.any() else batch.costs.sum() / n_steps)
    spread = math.sqrt(costs @ costs)
    if n == 0 or min(added[n_features:]) < 1e-6 or spread <= 1e-12 * abs(batch.costs[0]):
        return None
    design = _design(
        batch.features @ whitener,
        batch.successors @ whitener,
        departures,
        batch.lengths,
        batch.terminated,
        _discount(batch),
    )
    n_slopes, n_advantages = m * n, m * n + m * (m + 1) // 2
    fit, variances = _instrumented_fit(*design, costs * (math.sqrt(n_steps) / spread), n_advantages)
    if not math.isfinite(variances.sum()):
        return None

    values, axes, _ = dsyev(quadratic_form(fit[n_slopes:], m))
    errors = quadratic_form(np.sqrt(variances[n_slopes:]), m)
    standard_errors = np.sqrt((errors @ errors).diagonal())
    hessian = (axes * np.maximum(values, 0)) @ axes.T
    hessian.flat[:: m + 1] += standard_errors + 1e-12
    step, precision = _newton_step(fit[:n_slopes].reshape(m, n), hessian, variances)
    value = dsyev(quadratic_form(fit[n_advantages:], n), compute_v=0)[0]
    moments, shape = moments[:n_features, :n_features].copy(), hessian * (m / hessian.trace())
    return CriticFit(
        target=(gains + noise[:, None] * step @ whitener.T).ravel(),
        precision=on_coefficients(precision, noise, moments),
        curvature=on_coefficients(shape, noise, moments),
        hessian=shape / noise / noise[:, None],
        confidence=float(sum(precision.diagonal()) / m),
        indefinite=bool(value[0] < -_INDEFINITE * abs(value[-1])),
        settled=all(hessian.diagonal() > _SETTLED * standard_errors),
    )


def _instrumented_fit(
    regressors: Floats, instruments: Floats, costs: Floats, n_wanted: int
) -> tuple[Floats, Floats]:
    """Return the coefficients, and the sandwich variances of the first `n_wanted`."""
    n_steps, width = regressors.shape
    system = instruments.T @ regressors
    system.flat[:: width + 1] += 1e-9 * n_steps  # a constant feature repeats a column
    inverse = dgetri(*dgetrf(system)[:2])[0]
    fit = inverse @ (costs @ instruments)
    influence = instruments @ inverse[:n_wanted].T
    influence *= influence
    return fit, (costs - regressors @ fit) ** 2 @ influence * (n_steps / (n_steps - width))


def _discount(batch: EpisodeBatch) -> float:
    """Look ahead a third of a lifetime where living is rewarded and episodes end early.

    Over a longer view, the time left has a cusp at the balance point, which no quadratic fits.
    """
    if batch.costs.sum() >= 0:
        return _DISCOUNT
    return float(
        np.clip(1 - 3 * batch.terminated.sum() / len(batch.costs), _SHORTEST_DISCOUNT, _DISCOUNT)
    )


def is_growing(batch: EpisodeBatch) -> bool:
    """Return whether the mean square of the features doubles from the second to the last quarter.

    Terminated episodes are left out: many of those end by growing.
    """
    whitener = orthonormalise(batch.features.T @ batch.features)[0]
    sizes = np.sum((batch.features @ whitener) ** 2, axis=1)
    quarters = np.concatenate([4 * np.arange(n) // n for n in batch.lengths])
    quarters[np.repeat(batch.terminated, batch.lengths)] = 0
    second, last = sizes[quarters == 1], sizes[quarters == 3]
    return bool(len(second) and len(last) and last.mean() > _GROWING * second.mean())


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


@compiled
def orthonormalise(moments: Floats) -> tuple[Floats, Floats]:
    """Run Gram-Schmidt on signals with these second moments.

    Column j of the first result combines signals 0 to j into one of mean square 1, uncorrelated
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
def _newton_step(slopes: Floats, hessian: Floats, slope_variances: Floats) -> tuple[Floats, Floats]:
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
