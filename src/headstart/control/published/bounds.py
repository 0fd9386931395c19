"""The constants of the published analysis, corrected. They prove no regret bound for L and S."""

import math
from dataclasses import dataclass

import numpy as np

from headstart._utils import settings as _settings
from headstart.control.constraints.polytope import Polytope
from headstart.errors import InputError


def gain_bound(constraint: Polytope, *, c_max: float) -> float:
    """Return |pinv(A)| (|b| + c_max), which bounds |gains| wherever the slack is within `c_max`."""
    rows, ends = constraint.A[np.isfinite(constraint.b)], constraint.b[np.isfinite(constraint.b)]
    if constraint._folds.offsets.size:
        raise InputError("gain_bound needs a constraint given by A and b alone")
    if len(rows) < rows.shape[1] or np.linalg.matrix_rank(rows) < rows.shape[1]:
        raise InputError("A lacks full column rank, so the slack does not bound the gains")
    length = np.linalg.norm(ends) + _settings.non_negative(c_max, "c_max")
    return float(length / np.linalg.svd(rows, compute_uv=False)[-1])


@dataclass(frozen=True, kw_only=True)
class NormBounds:
    """Limits on lengths, for the likelihood loss l of one round and theta = (L, S).

    Attributes
    ----------
    loss : float
        |l|.
    policy_gradient : float
        The gradient of l in L s.
    code, basis, theta : float
        One task's s, L, and theta. The last is the paper's gamma_2.
    gradient : float
        The gradient of l in theta: the paper's gamma_1.
    linearised_loss : float
        The coefficients of l linearised at theta.
    """

    loss: float
    policy_gradient: float
    code: float
    basis: float
    theta: float
    gradient: float
    linearised_loss: float


def norm_bounds(
    *,
    max_gains: float,
    max_action: float,
    max_features: float,
    noise: float,
    horizon: int,
    p: float,
    q: float,
    rank: int,
    n_tasks: int,
) -> NormBounds:
    """Return the bounds that follow from limits on the lengths of gains, actions and features.

    `noise` is the least exploration of any action, and the eigenvalues of L'L lie in [p, q].
    """
    sizes = {"max_gains": max_gains, "max_action": max_action, "max_features": max_features}
    for name, value in (sizes | {"noise": noise, "p": p, "q": q}).items():
        (_settings.non_negative if name in sizes else _settings.positive)(value, name)
    for name, value in ("horizon", horizon), ("rank", rank), ("n_tasks", n_tasks):
        _settings.count(value, name)
    error = max_action + max_gains * max_features
    loss = horizon * error**2 / (2 * noise**2)
    policy_gradient = horizon * error * max_features / noise**2
    code = max_gains / math.sqrt(p)
    gradient = policy_gradient * math.sqrt(code**2 + q)
    theta = math.sqrt(q * rank + n_tasks * code**2)
    return NormBounds(
        loss=loss,
        policy_gradient=policy_gradient,
        code=code,
        basis=math.sqrt(q * rank),
        theta=theta,
        gradient=gradient,
        linearised_loss=gradient * (1 + theta) + loss,
    )
