"""The weights under which a mixture of experts fits held-out rows best.

This is Q-aggregation (Lecué and Rigollet, 2014): the mixture's own loss, as in stacking, plus a
share of its members' losses. A poor expert then cannot earn weight by cancelling chance errors.
"""

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.hedge import Scorer

_OWN_LOSSES = 1 / 3  # their share; anything from a tenth to a half does about as well
_HOPELESS = 1.0  # an expert that loses this much more a row than the best can only do harm
_MOST_STEPS = 40
_SETTLED = 0.01  # nats that another Newton step would gain
_DIFFERENCE = 1e-3  # of the experts' range in a row, for the loss's derivatives


def stack(
    scorer: Scorer, prior: Floats, tasks: Ints, firmness: float = 1.0, own: float = _OWN_LOSSES
) -> Floats:
    """Minimise the loss above, less pseudo-counts times the logarithms of the weights.

    The objective is convex, and the logarithms keep Newton's method inside the simplex.
    `firmness` is the nats that independent rows must show before weights leave their `prior`, and
    `own` is the share of the members' own losses.
    """
    losses = scorer.loss(scorer.values)
    least = losses.min(axis=0)
    hopeless = _HOPELESS * max(float(np.median(least)), 1.0)
    behind = np.minimum(losses - least, 10 * hopeless).mean(axis=1)
    used = behind <= behind.min() + hopeless
    origin, excess = scorer.values[behind.argmin()], (losses[used] - least).sum(axis=1)
    values = scorer.values[used] - origin
    step = np.maximum(_DIFFERENCE * np.ptp(values, axis=0), 1e-150)
    scaled = values / step

    def derivatives(weights: Floats) -> tuple[Floats, Floats]:
        mixed = origin + weights @ values
        with np.errstate(invalid="ignore"):  # a step can take a tiny chance below 0
            below, at, above = scorer.loss(np.array([mixed - step, mixed, mixed + step]))
        return np.nan_to_num(above - below) / 2, np.nan_to_num(above + below - 2 * at).clip(0)

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")  # such a step is not taken
    def objective(weights: Floats) -> float:
        loss = (1 - own) * scorer.loss(origin + weights @ values).sum()
        return float(loss + own * excess @ weights - counts @ np.log(weights))

    better = excess <= np.sort(excess)[len(excess) // 2]
    apart = scaled[better] - scaled[better].mean(axis=0)
    weights = prior[used] / prior[used].sum()
    counts = firmness * weights * _overstatement(apart, *derivatives(better / better.sum()), tasks)
    for _ in range(_MOST_STEPS):
        slopes, bends = derivatives(weights)
        slope = (1 - own) * scaled @ slopes + own * excess - counts / weights
        curvature = (1 - own) * (scaled * bends) @ scaled.T
        curvature += np.diag(counts / weights**2 + 1e-12 * curvature.diagonal())
        towards, along = np.linalg.solve(curvature, np.column_stack([slope, weights**0])).T
        move = along * towards.sum() / along.sum() - towards
        if not -slope @ move > 2 * _SETTLED:
            break
        size, before = min(1.0, 0.9 / max(np.max(-move / weights), 1e-9)), objective(weights)
        while size > 1e-6 and not objective(weights + size * move) < before:
            size /= 2
        if size <= 1e-6:
            break
        weights = weights + size * move
    found = np.zeros(len(prior))
    found[used] = weights / weights.sum()
    return found


def _overstatement(apart: Floats, slopes: Floats, bends: Floats, tasks: Ints) -> float:
    """Return how many times over the loss counts its evidence, by the sandwich formula.

    It is about 1 for a true likelihood of independent rows, and more where a task's errors move
    together, or are larger than the loss expects.
    """
    firsts = np.flatnonzero(np.diff(tasks, prepend=tasks[0] - 1))
    scores = np.add.reduceat(apart * slopes, firsts, axis=1)
    spread = np.sum((scores - scores.mean(axis=1, keepdims=True)) ** 2)
    expected = np.sum(apart**2 @ bends) + 1e-300
    return float(np.clip(spread, expected, len(tasks) * expected) / expected)
