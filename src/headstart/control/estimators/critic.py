"""A quadratic critic, and the Newton step that it suggests.

For gains K, with d = u - K x the action's departure from them, every step satisfies

    cost + discount * V(x_next) - V(x) = d'W x + d'H d + noise

when the plant is linear and the cost quadratic, whichever policy chose u. V, W and H are fitted
by LSTD(lambda), and the best change of gains is -H^-1 W / 2 (Bradtke, Ydstie and Barto, 1994).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetri, dsyev

from headstart._utils.arrays import Floats
from headstart.control.batch import EpisodeBatch
from headstart.control.estimators import critic_kernels as kernels
from headstart.control.estimators.surrogate import Estimate

_DISCOUNT = 0.995  # looks about 200 steps ahead, and keeps a marginally stable loop's value finite
_SHORTEST_DISCOUNT = 0.8  # five steps ahead, about the least in which an action shows its effect
_STEPS_PER_UNKNOWN = 4  # with fewer, the sandwich variances are far too small
_SETTLED = 4.0  # standard errors
_INDEFINITE = 0.1  # of V's largest curvature: a smaller negative one may be noise
_GROWING = 2.0  # in mean square, over half an episode


@dataclass(frozen=True)
class Critique(Estimate):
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
    return _STEPS_PER_UNKNOWN * kernels.n_unknowns(n_features, n_actions)


def criticise(batch: EpisodeBatch, gains: Floats, noise: Floats) -> Critique | None:
    """Fit the critic of `gains`; None if the batch does not show how cost depends on action.

    It works on whitened features, on departures in units of the noise and on costs of size 1, so
    the user's units do not matter. LAPACK is called directly, at a third of NumPy's overhead.
    """
    (m, n_features), n_steps = gains.shape, len(batch.costs)
    departures = (batch.actions - batch.features @ gains.T) / noise
    signals = np.concatenate([batch.features, departures], axis=1)
    moments = signals.T @ signals / n_steps
    columns, added = kernels.orthonormalise(moments)
    whitener = columns[:n_features, added[:n_features].nonzero()[0]]
    n = whitener.shape[1]
    # Only termination gives meaning to a cost that every step shares.
    costs = batch.costs - (0 if batch.terminated.any() else batch.costs.sum() / n_steps)
    spread = math.sqrt(costs @ costs)
    if n == 0 or min(added[n_features:]) < 1e-6 or spread <= 1e-12 * abs(batch.costs[0]):
        return None
    design = kernels.design(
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

    values, axes, _ = dsyev(kernels.quadratic_form(fit[n_slopes:], m))
    errors = kernels.quadratic_form(np.sqrt(variances[n_slopes:]), m)
    doubt = np.sqrt((errors @ errors).diagonal())
    hessian = (axes * np.maximum(values, 0)) @ axes.T
    hessian.flat[:: m + 1] += doubt + 1e-12
    step, precision = kernels.newton_step(fit[:n_slopes].reshape(m, n), hessian, variances)
    value = dsyev(kernels.quadratic_form(fit[n_advantages:], n), compute_v=0)[0]
    moments, shape = moments[:n_features, :n_features].copy(), hessian * (m / hessian.trace())
    return Critique(
        target=(gains + noise[:, None] * step @ whitener.T).ravel(),
        precision=kernels.on_coefficients(precision, noise, moments),
        curvature=kernels.on_coefficients(shape, noise, moments),
        hessian=shape / noise / noise[:, None],
        confidence=float(sum(precision.diagonal()) / m),
        indefinite=bool(value[0] < -_INDEFINITE * abs(value[-1])),
        settled=all(hessian.diagonal() > _SETTLED * doubt),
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
    whitener = kernels.orthonormalise(batch.features.T @ batch.features)[0]
    sizes = np.sum((batch.features @ whitener) ** 2, axis=1)
    quarters = np.concatenate([4 * np.arange(n) // n for n in batch.lengths])
    quarters[np.repeat(batch.terminated, batch.lengths)] = 0
    second, last = sizes[quarters == 1], sizes[quarters == 3]
    return bool(len(second) and len(last) and last.mean() > _GROWING * second.mean())
