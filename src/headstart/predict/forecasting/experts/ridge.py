"""Ridge regression, with its penalty picked by cross-validation."""

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.hierarchical.boosting import N_FOLDS


def ridge(
    x: Floats, y: Floats, folds: Ints, penalties: Floats, centre: Floats | float = 0.0
) -> Floats:
    """Minimise |y - x b|^2 + penalty |b - centre|^2: without each fold, and then with all.

    Return (n_folds + 1, n_inputs, n_targets) coefficients.
    """
    parts = [(x[folds == k], y[folds == k]) for k in range(N_FOLDS)]
    grams, pulls = np.array([a.T @ a for a, _ in parts]), np.array([a.T @ b for a, b in parts])
    gram, pull = (np.concatenate([z.sum(axis=0) - z, z.sum(axis=0)[None]]) for z in (grams, pulls))
    identity = np.eye(x.shape[1])
    fits = [np.linalg.solve(gram + each * identity, pull + each * centre) for each in penalties]
    return min(fits, key=lambda b: float(np.sum(b[:-1] * (grams @ b[:-1] - 2 * pulls))))
