"""The closed-form update of a shared basis.

Task t has the quadratic a'G_t a / 2 - v_t'a in its coefficients a = L s_t. With the codes s_t
fixed, the best L under a ridge penalty solves (Ruvolo and Eaton, 2013)

    (diag(penalty) + sum_t kron(E[s_t s_t'], G_t)) vec(L) = sum_t kron(E[s_t], v_t)

where vec stacks columns. Both sums add over tasks.
"""

import numpy as np

from headstart._utils.arrays import Floats


def basis_equations(
    grams: Floats, vectors: Floats, codes: Floats, code_covariances: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the two sums, of shapes (k * d, k * d) and (k * d,).

    `grams` is (n_tasks, d, d), `vectors` (n_tasks, d) and `codes` (n_tasks, k).
    `code_covariances`, (n_tasks, k, k), is for codes that are known only in distribution.
    """
    n_tasks, d = vectors.shape
    k = codes.shape[1]
    moments = codes[:, :, None] * codes[:, None, :]
    if code_covariances is not None:
        moments = moments + code_covariances
    blocks = moments.reshape(n_tasks, k * k).T @ grams.reshape(n_tasks, d * d)
    system = blocks.reshape(k, k, d, d).transpose(0, 2, 1, 3).reshape(k * d, k * d)
    return system, (codes.T @ vectors).ravel()


def penalised(system: Floats, penalty: float | Floats, d: int) -> Floats:
    """Return the left side's matrix. `penalty` broadcasts to the basis's shape, (d, k)."""
    return system + np.diag(np.broadcast_to(penalty, (d, len(system) // d)).ravel(order="F"))


def solve_basis(system: Floats, target: Floats, penalty: float | Floats, d: int) -> Floats:
    """Return the (d, k) basis that solves `basis_equations` under `penalty`."""
    return np.asarray(np.linalg.solve(penalised(system, penalty, d), target).reshape(-1, d).T)


def clip_spectrum(basis: Floats, low: float, high: float) -> Floats:
    """Return the matrix nearest to `basis` whose eig(L'L) all lie in [low, high]."""
    left, values, right = np.linalg.svd(basis, full_matrices=False)
    return np.asarray(left * np.clip(values, np.sqrt(low), np.sqrt(high)) @ right)
