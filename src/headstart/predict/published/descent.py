"""The losses, and projected online gradient for many representations at once.

They share a file because the kernels call each other.
"""

import math

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart._utils.compiled import compiled

SQUARED, ABSOLUTE, HINGE, LOGISTIC, ZERO_ONE = range(5)


@compiled
def _loss(kind: int, prediction: float, target: float) -> tuple[float, float]:
    """Return a loss and its slope in the prediction. A class is a target of -1 or 1."""
    error, margin = prediction - target, prediction * target
    if kind == SQUARED:
        return error * error, 2 * error
    if kind == ABSOLUTE:
        return abs(error), (1.0 if error > 0 else -1.0 if error < 0 else 0.0)
    if kind == HINGE:
        return (0.0, 0.0) if margin >= 1 else (1 - margin, -target)
    if kind == LOGISTIC:
        odds = math.exp(-abs(margin))
        doubt = (odds if margin > 0 else 1.0) / (1 + odds)
        return math.log1p(odds) + (0.0 if margin > 0 else -margin), -target * doubt
    return (1 - margin) / 2, -target / 2


@compiled
def score(kind: int, predictions: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the losses and slopes of (n_rows, n) predictions against (n_rows,) targets."""
    losses, slopes = np.empty_like(predictions), np.empty_like(predictions)
    for i in range(len(targets)):
        for j in range(predictions.shape[1]):
            losses[i, j], slopes[i, j] = _loss(kind, predictions[i, j], targets[i])
    return losses, slopes


@compiled
def descend(
    kind: int,
    features: Floats,
    targets: Floats,
    steps: Floats,
    shares: Floats,
    firsts: Bools,
    radius: float,
    start: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Run w <- P(w - step * gradient) under n representations; P projects on the ball of `radius`.

    `features` is (n_rows, k, n): the last axis is the one that vectorises. `steps`, `shares` and
    `firsts` have one entry a row. w begins at `start`, (k, n), and returns to 0 at each row that is
    the first of a task.

    Returns each row's predictions, taken before learning it, (n_rows, n); the sum of share * loss,
    (n,); and the last w.
    """
    n_rows, k, n = features.shape
    coef, predictions = start.copy(), np.zeros((n_rows, n))
    totals, moves, sizes = np.zeros(n), np.empty(n), np.empty(n)
    for i in range(n_rows):
        if firsts[i]:
            for a in range(k):
                for j in range(n):
                    coef[a, j] = 0.0
        for a in range(k):
            for j in range(n):
                predictions[i, j] += coef[a, j] * features[i, a, j]
        target, share, step = targets[i], shares[i], steps[i]
        if kind == SQUARED:  # with the kind known, the loop vectorises
            for j in range(n):
                loss, slope = _loss(SQUARED, predictions[i, j], target)
                totals[j] += share * loss
                moves[j] = step * slope
        else:
            for j in range(n):
                loss, slope = _loss(kind, predictions[i, j], target)
                totals[j] += share * loss
                moves[j] = step * slope
        for a in range(k):
            for j in range(n):
                coef[a, j] -= moves[j] * features[i, a, j]
        if radius < math.inf:
            for j in range(n):
                sizes[j] = 0.0
            for a in range(k):
                for j in range(n):
                    sizes[j] += coef[a, j] * coef[a, j]
            for j in range(n):
                sizes[j] = radius / max(math.sqrt(sizes[j]), radius)
            for a in range(k):
                for j in range(n):
                    coef[a, j] *= sizes[j]
    return predictions, totals, coef
