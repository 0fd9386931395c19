"""How much tasks differ in their noise, so that each gets intervals of its own scale."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, polygamma

from headstart._utils.arrays import Floats

USUAL_ROWS = 8.0  # the most that the prior counts for, so that a task can always stand out
FEWEST_ROWS = 0.05  # tasks whose noise differs a millionfold
_LEAST_FREEDOM = 3.0  # for a task's own variance to mean something
_LEAST_TASKS = 8


@dataclass(frozen=True)
class TaskNoise:
    """An inverse-gamma prior on a task's noise variance, as a multiple of the shared one.

    It counts as `rows` errors of squared size `usual`. With fewer than `USUAL_ROWS`, tasks really
    differ, and an error counts only as far as it is noise: a quiet task's first error shows where
    its level lies, and would swamp all the rest.
    """

    rows: float = USUAL_ROWS
    usual: float = 1.0

    @classmethod
    def fit(cls, variances: Floats, freedom: Floats) -> Self:
        """Match the mean and variance of the logarithms of tasks' own variances (Smyth, 2004)."""
        known = (freedom >= _LEAST_FREEDOM) & (variances > 0)
        if np.count_nonzero(known) < _LEAST_TASKS:
            return cls()
        half = freedom[known] / 2
        logs = np.log(np.clip(variances[known], 1e-12, 1e12)) - digamma(half) + np.log(half)
        excess = logs.var(ddof=1) - polygamma(1, half).mean()
        if excess <= 1.5 * polygamma(1, USUAL_ROWS / 2):
            return cls()
        rows = brentq(lambda r: polygamma(1, r / 2) - excess, FEWEST_ROWS, USUAL_ROWS, xtol=1e-3)
        return cls(rows, math.exp(logs.mean() + digamma(rows / 2) - math.log(rows / 2)))
