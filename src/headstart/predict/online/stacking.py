"""The weights under which a mixture of experts fits held-out rows best (Breiman, 1996)."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.families.base import Scorer

PSEUDO_COUNT = 10.0  # nats that the rows must show before weights leave their prior far behind
_HOPELESS = 1.0  # an expert that loses this much more a row than the best can only do harm
_MOST_STEPS = 25
_SETTLED = 0.01  # nats that another Newton step would gain
_DIFFERENCE = 1e-3  # of the experts' range in a row, for the loss's derivatives


def stack(scorer: Scorer, prior: Floats) -> Floats:
    """Minimise sum loss(weights @ values) - PSEUDO_COUNT * sum prior * log(weights).

    The objective is convex, and the logarithms keep Newton's method inside the simplex.
    """
    losses = scorer.loss(scorer.values)
    behind = np.minimum(losses - losses.min(axis=0), 10 * _HOPELESS).mean(axis=1)
    used = behind <= behind.min() + _HOPELESS
    origin = scorer.values[behind.argmin()]
    values, counts = scorer.values[used] - origin, PSEUDO_COUNT * prior[used] / prior[used].sum()
    step = np.maximum(_DIFFERENCE * np.ptp(values, axis=0), 1e-150)

    def objective(weights: Floats) -> float:
        return float(scorer.loss(origin + weights @ values).sum() - counts @ np.log(weights))

    weights = counts / counts.sum()
    for _ in range(_MOST_STEPS):
        mixed = origin + weights @ values
        below, at, above = scorer.loss(np.array([mixed - step, mixed, mixed + step]))
        scaled = values / step
        slope = scaled @ np.nan_to_num(above - below) / 2 - counts / weights
        bends = np.maximum(np.nan_to_num(above + below - 2 * at), 0)
        curvature = (scaled * bends) @ scaled.T + np.diag(counts / weights**2)
        towards, along = np.linalg.solve(curvature, np.column_stack([slope, weights**0])).T
        move = along * towards.sum() / along.sum() - towards
        if not -slope @ move > 2 * _SETTLED:
            break
        size = min(1.0, 0.9 / max(np.max(-move / weights), 1e-9))
        before = float(at.sum() - counts @ np.log(weights))
        while size > 1e-6 and not objective(weights + size * move) < before:
            size /= 2
        weights = weights + size * move
    found = np.zeros(len(prior))
    found[used] = weights / weights.sum()
    return found
