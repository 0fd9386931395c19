"""The losses, and projected online gradient for many representations at once.

They share a file because the kernels call each other. Each loss is convex in the prediction, and
never negative.

==========  =========================  ==========================================================
squared     (p - y)^2                  p is the predicted number
absolute    abs(p - y)
hinge       max(0, 1 - y p)            y is -1 or 1, and p is a score
logistic    log(1 + exp(-y p))         p is the log odds of y = 1
zero_one    (1 - y p) / 2              p in [-1, 1] is a vote: y = 1 with chance (1 + p) / 2
==========  =========================  ==========================================================

A classifier that commits to a class votes -1 or 1, and then `zero_one` counts its mistakes.
"""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart._utils.compiled import compiled

SQUARED, ABSOLUTE, HINGE, LOGISTIC, ZERO_ONE = range(5)
KINDS = {
    "squared": SQUARED,
    "absolute": ABSOLUTE,
    "hinge": HINGE,
    "logistic": LOGISTIC,
    "zero_one": ZERO_ONE,
}
LINEAR_LOSSES = ("squared", "absolute", "hinge", "logistic")  # those that take any number as p
CLASS_LOSSES = ("hinge", "logistic", "zero_one")

_CHUNK = 2**15  # features computed at a time: they stay in the processor's cache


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


def losses_and_slopes(loss: str, predictions: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return both in the shape of `predictions`, which is (n_rows,) or (n_rows, n)."""
    columns = np.ascontiguousarray(predictions[:, None] if predictions.ndim == 1 else predictions)
    losses, slopes = score(KINDS[loss], columns, np.ascontiguousarray(targets))
    return losses.reshape(predictions.shape), slopes.reshape(predictions.shape)


def row_losses(loss: str, predictions: Floats, targets: Floats) -> Floats:
    return losses_and_slopes(loss, predictions, targets)[0]


def steepest_slope(loss: str, loss_cap: float) -> float:
    """Return the greatest slope of a linear loss, wherever the loss is at most `loss_cap`."""
    return 2 * loss_cap**0.5 if loss == "squared" else 1.0


@dataclass(frozen=True)
class Rows:
    """Tasks laid end to end. Every field has one entry a row.

    Attributes
    ----------
    x, y
    steps
        The gradient step of the row's task.
    shares
        1 / the task's length, so that a sum over rows is a sum of tasks' means.
    firsts
        Whether the row opens its task.
    """

    x: Floats
    y: Floats
    steps: Floats
    shares: Floats
    firsts: Bools

    @classmethod
    def of_task(cls, x: Floats, y: Floats, step: float) -> Self:
        n = len(y)
        return cls(x, y, np.full(n, step), np.full(n, 1 / max(n, 1)), np.arange(n) == 0)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def tasks(self) -> list[tuple[Floats, Floats]]:
        cuts = np.flatnonzero(self.firsts)[1:]
        return list(zip(np.split(self.x, cuts), np.split(self.y, cuts), strict=True))


def replay(
    rows: Rows, dictionaries: Floats, loss: str, radius: float | None, mix: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Run every one of the (d, k, n) `dictionaries` over the rows.

    Returns each dictionary's sum of tasks' mean losses, (n,), which is infinite where it diverged;
    the last task's final codes, (k, n); and, given weights `mix`, each row's mixed prediction.
    """
    d, k, n = dictionaries.shape
    flat, length = dictionaries.reshape(d, k * n), max(_CHUNK // (k * n), 16)
    totals, codes = np.zeros(n), np.zeros((k, n))
    mixed = np.empty(0 if mix is None else len(rows.y))
    for first in range(0, len(rows.y), length):
        span = slice(first, first + length)
        predictions, losses, codes = descend(
            KINDS[loss],
            (rows.x[span] @ flat).reshape(-1, k, n),
            rows.y[span],
            rows.steps[span],
            rows.shares[span],
            rows.firsts[span],
            radius or math.inf,
            codes,
        )
        with np.errstate(over="ignore", invalid="ignore"):
            totals += losses
            if mix is not None:
                mixed[span] = predictions @ mix
    return np.where(np.isnan(totals), np.inf, totals), codes, mixed
