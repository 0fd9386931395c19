"""Least squares on columns that differ in size, repeat each other, or are zero."""

import numpy as np
from scipy.linalg import cho_solve, cholesky

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled

_RIDGE = 1e-10  # of a column's own sum of squares: enough to factorise, too little to bias


def gram_root(design: Floats) -> Floats:
    """Return the lower Cholesky factor of design'design, lifted to be definite."""
    gram = design.T @ design
    diagonal = np.einsum("ii->i", gram)
    diagonal += np.where(diagonal > 0, _RIDGE * diagonal, 1.0)
    return np.asarray(cholesky(gram, lower=True, check_finite=False))


def regress(design: Floats, targets: Floats) -> Floats:
    """Return the coefficients, with a column for each column of `targets`."""
    return np.asarray(cho_solve((gram_root(design), True), design.T @ targets, check_finite=False))


def minimiser(gram: Floats, vector: Floats, near: Floats) -> Floats:
    """Return the a that minimises a'G a / 2 - v'a, staying at `near` wherever G is flat.

    The arguments may be stacks.
    """
    lifted = gram.copy()
    diagonal = np.einsum("...ii->...i", lifted)
    diagonal += np.where(diagonal > 0, 1e-9 * diagonal, 1.0)
    slope = vector[..., None] - gram @ near[..., None]
    return np.asarray(near + np.linalg.solve(lifted, slope)[..., 0])


@compiled
def quadratic_form(coefficients: Floats, n: int) -> Floats:
    """Return the symmetric matrix whose form has these coefficients on x_i x_j, for i <= j."""
    matrix, k = np.empty((n, n)), 0
    for i in range(n):
        for j in range(i, n):
            matrix[i, j] = matrix[j, i] = coefficients[k] / (1 if i == j else 2)
            k += 1
    return matrix
