"""Least squares on columns that differ in size, repeat each other, or are zero."""

import numpy as np
from scipy.linalg import cho_solve, cholesky

from headstart._utils.arrays import Floats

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
