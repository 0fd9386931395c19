"""The losses by name. Each is convex in the prediction, and never negative.

==========  =========================  ==========================================================
squared     (p - y)^2                  p is the predicted number
absolute    abs(p - y)
hinge       max(0, 1 - y p)            y is -1 or 1, and p is a score
logistic    log(1 + exp(-y p))         p is the log odds of y = 1
zero_one    (1 - y p) / 2              p in [-1, 1] is a vote: y = 1 with chance (1 + p) / 2
==========  =========================  ==========================================================

A classifier that commits to a class votes -1 or 1, and then `zero_one` counts its mistakes.
"""

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.published import descent

KINDS = {
    "squared": descent.SQUARED,
    "absolute": descent.ABSOLUTE,
    "hinge": descent.HINGE,
    "logistic": descent.LOGISTIC,
    "zero_one": descent.ZERO_ONE,
}
LINEAR_LOSSES = ("squared", "absolute", "hinge", "logistic")  # those that take any number as p
CLASS_LOSSES = ("hinge", "logistic", "zero_one")


def losses_and_slopes(loss: str, predictions: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return both in the shape of `predictions`, which is (n_rows,) or (n_rows, n)."""
    columns = np.ascontiguousarray(predictions[:, None] if predictions.ndim == 1 else predictions)
    losses, slopes = descent.score(KINDS[loss], columns, np.ascontiguousarray(targets))
    return losses.reshape(predictions.shape), slopes.reshape(predictions.shape)


def row_losses(loss: str, predictions: Floats, targets: Floats) -> Floats:
    return losses_and_slopes(loss, predictions, targets)[0]


def steepest_slope(loss: str, loss_cap: float) -> float:
    """Return the greatest slope of a linear loss, wherever the loss is at most `loss_cap`."""
    return 2 * loss_cap**0.5 if loss == "squared" else 1.0
