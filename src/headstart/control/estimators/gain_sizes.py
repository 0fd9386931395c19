"""How large a change of each gain is worth trying, when only scores are seen."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.constraints.polytope import Polytope
from headstart.control.task import Task

_BOX_SHARE = 0.25  # of a gain's range, the most that is taken for its typical size


def typical_sizes(task: Task, feature_sizes: Floats | None) -> Floats:
    """Return a size for each coefficient, which grows as the policy does.

    It is the safe value times the policy's growth. A safe value of zero gets a guess: the size
    that acts as strongly as the others if `feature_sizes` are known, or else the same share of its
    range as the others take of theirs, or else the smallest of them.
    """
    safe, ranges = np.abs(task.safe_coefficients), _ranges(task.limits)
    given, boxed = safe > 0, np.isfinite(ranges) & (ranges > 0)
    growth, guess = 1.0, np.ones(len(safe))
    if given.any():
        growth = max(1.0, float(np.median(np.abs(task.coefficients[given]) / safe[given])))
        guess *= safe[given].min()
    if feature_sizes is not None and feature_sizes.any():
        sizes = np.tile(
            np.where(feature_sizes > 0, feature_sizes, feature_sizes.max()), len(task.gains)
        )
        strength = np.max(safe * sizes) if given.any() else 1 / np.sqrt(len(feature_sizes))
        guess = strength / sizes
    if (given & boxed).any():
        share = np.max(safe[given & boxed] / ranges[given & boxed])
        guess = np.where(boxed, share * ranges, guess)
    return np.minimum(
        growth * np.where(given, safe, guess),
        np.where(boxed, np.maximum(safe, _BOX_SHARE * ranges), np.inf),
    )


def _ranges(limits: Polytope) -> Floats:
    """Return each coefficient's range by the rows that limit it alone."""
    alone = np.count_nonzero(limits.A, axis=1) == 1
    rows, ends = limits.A[alone], limits.b[alone, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        highs = np.where(rows > 0, ends / rows, np.inf).min(axis=0, initial=np.inf)
        lows = np.where(rows < 0, ends / rows, -np.inf).max(axis=0, initial=-np.inf)
    return np.asarray(highs - lows)
