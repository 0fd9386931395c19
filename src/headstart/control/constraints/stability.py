"""Gains that provably stabilise an uncertain linear plant."""

import warnings
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_discrete_are

from headstart._utils.arrays import Floats
from headstart.control._checks import finite, positive
from headstart.control.constraints.polytope import Folds, Polytope
from headstart.errors import InputError, LimitError, MissingExtraError

_CONTRACTION = 1 - 1e-6  # far enough under 1 to cover the constraint's tolerance
_MOST_ENTRIES = 200_000  # in the linear matrix inequalities together


@runtime_checkable
class StateSpace(Protocol):
    """A linear system as python-control and SciPy hold it. `dt` is 0 or None in continuous time."""

    A: ArrayLike
    B: ArrayLike
    dt: float | None


def certify_stable(
    models: Sequence[tuple[ArrayLike, ArrayLike] | StateSpace],
    *,
    state_costs: ArrayLike = 1.0,
    action_costs: ArrayLike = 1.0,
) -> tuple[Polytope, Floats]:
    """Return the gains that stabilise every plant in the hull of `models`, and their centre.

    The plants are x_next = A x + B u, with u = gains @ x. A guaranteed-cost program (Boyd, El
    Ghaoui, Feron and Balakrishnan, 1994) finds a Lyapunov function and the centre. The gains under
    which that function falls on every model form a convex set. Each vertex of the polytope is
    checked to lie in it, so nothing rests on the solver's accuracy. Needs the `cvxpy` extra.

    Parameters
    ----------
    models : sequence of (A, B), or of python-control's or SciPy's discrete-time systems
        The corners of what the plant might be.
    state_costs, action_costs : float or one for each
        The diagonal quadratic cost for which the centre is tuned.
    """
    a, b = _checked(models)
    _, n, m = b.shape
    states = np.sqrt(positive(state_costs, n, "state_costs"))
    actions = np.sqrt(positive(action_costs, m, "action_costs"))
    # In these units the cost is |x|^2 + |u|^2.
    a, b = states[:, None] * a / states, states[:, None] * b / actions
    root, centre = _guaranteed_cost(a, b)
    loops = root @ (a + b @ centre) @ np.linalg.inv(root)
    if not _contracts(loops):
        raise InputError(_NO_CERTIFICATE)
    axes = _axes(a, b, centre)
    moves = root @ b @ axes.reshape(-1, 1, m, n) @ np.linalg.inv(root)
    ahead, behind = (np.array([_reach(loops, s * move) for move in moves]) for s in (1, -1))
    # With y = axes @ (gains - centre), the hull is sum_j max(y_j / ahead_j, -y_j / behind_j) <= 1.
    slopes, weights = (1 / ahead - 1 / behind) / 2, (1 / ahead + 1 / behind) / 2
    unit = np.outer(1 / actions, states).ravel()
    directions, offsets = axes / unit, axes @ centre.ravel()
    polytope = Polytope(
        slopes @ directions, 1 + slopes @ offsets, _folds=Folds(weights[None], directions, offsets)
    )
    return polytope, centre * unit.reshape(m, n)


_NO_CERTIFICATE = "found no gains and Lyapunov function that suit every model: narrow their range"


def _matrices(model: object) -> Sequence[ArrayLike]:
    if isinstance(model, StateSpace):
        if not model.dt:
            raise InputError(
                "a model is in continuous time: sample it at the controller's rate first, "
                "as with model.sample(dt) or model.to_discrete(dt)"
            )
        return model.A, model.B
    return tuple(model) if isinstance(model, tuple | list | np.ndarray) else ()


def _checked(given: Sequence[object]) -> tuple[Floats, Floats]:
    models = [_matrices(model) for model in ([given] if isinstance(given, StateSpace) else given)]
    if not models or any(len(model) != 2 for model in models):
        raise InputError("models must be one or more pairs, (A, B), or state-space systems")
    a = finite([np.atleast_2d(finite(model[0], "A")) for model in models], "the models' A")
    b = finite([finite(model[1], "B") for model in models], "the models' B")
    b = b[..., None] if b.ndim == 2 else b
    if b.ndim != 3 or a.shape != (len(b), b.shape[1], b.shape[1]):
        raise InputError(f"A must be (n, n) and B (n, m), got {a.shape[1:]} and {b.shape[1:]}")
    if len(a) * (3 * b.shape[1] + b.shape[2]) ** 2 > _MOST_ENTRIES:
        raise LimitError(f"models * (3 states + actions)^2 must be at most {_MOST_ENTRIES:,}")
    return a, b


def _lqr(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the value matrix and the gains."""
    try:
        value = solve_discrete_are(a, b, np.eye(len(a)), np.eye(b.shape[1]))
    except ValueError:
        raise InputError("no feedback stabilises one of the models, or their mean") from None
    return value, -np.linalg.solve(np.eye(b.shape[1]) + b.T @ value @ b, b.T @ value @ a)


def _guaranteed_cost(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return R and K that minimise trace(R'R) while |R x|^2 bounds each model's cost under K."""
    try:
        import cvxpy as cp
    except ImportError:
        raise MissingExtraError("certify_stable", "cvxpy") from None
    _, n, m = b.shape
    # The program is well conditioned where the mean model's value is |z|^2, with z = frame @ x.
    frame = np.linalg.cholesky(_lqr(a.mean(axis=0), b.mean(axis=0))[0]).T
    back = np.linalg.inv(frame)
    inverse, product = cp.Variable((n, n), symmetric=True), cp.Variable((m, n))
    paid, zeros = cp.vstack([back @ inverse, product]), np.zeros((n, n + m))
    constraints = []
    for one_a, one_b in zip(frame @ a @ back, frame @ b, strict=True):
        moved = one_a @ inverse + one_b @ product
        blocks = [
            [inverse, moved.T, paid.T],
            [moved, inverse, zeros],
            [paid, zeros.T, np.eye(n + m)],
        ]
        constraints.append(cp.bmat(blocks) >> 0)
    objective = cp.matrix_frac(frame / np.linalg.norm(frame), inverse)
    try:
        with warnings.catch_warnings(action="ignore"):  # an inaccurate answer is checked anyway
            cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    except cp.SolverError:
        raise InputError(_NO_CERTIFICATE) from None
    if inverse.value is None or np.linalg.eigvalsh(inverse.value)[0] <= 0:
        raise InputError(_NO_CERTIFICATE)
    root = np.linalg.inv(np.linalg.cholesky(inverse.value))
    return root @ frame, product.value @ root.T @ root @ frame


def _axes(a: Floats, b: Floats, centre: Floats) -> Floats:
    """Return orthonormal rows: first towards the models' mean optimum, then along their spread."""
    wanted = np.array([(_lqr(*model)[1] - centre).ravel() for model in zip(a, b, strict=True)])
    spread = np.linalg.svd(wanted - wanted.mean(axis=0))[2]
    return np.asarray(np.linalg.qr(np.vstack([wanted.mean(axis=0), spread]).T)[0].T)


def _contracts(loops: Floats) -> bool:
    return bool(np.linalg.svd(loops, compute_uv=False).max() <= _CONTRACTION)


def _reach(loops: Floats, move: Floats) -> float:
    """Return nearly the largest t, up to 1e6, for which loops + t * move all contract."""
    low, high = -12.0, 6.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if _contracts(loops + 10**middle * move) else (low, middle)
    if low == -12:
        raise InputError(_NO_CERTIFICATE)
    return float(10**low)
