"""A curve for each task along one numeric feature."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled

_PIECES = 7  # enough for a rise and a fall or two; each costs every task a coefficient
_ROWS_TO_CHOOSE_BY = 4096  # the choice is plain well before this


@dataclass(frozen=True)
class Curve:
    """Ramps from one knot to the next, which span the hat basis.

    Equal independent variances on the ramps make a task's curve a random walk, so a simple
    covariance is already a smooth one.

    Attributes
    ----------
    feature : int
        The column of the standardised rows, or 0 where none can carry a curve.
    knots : (n_ramps + 1,)
    """

    feature: int
    knots: Floats

    @classmethod
    def choose(cls, rows: Floats, errors: Floats, tasks: Ints, candidates: Ints) -> Self:
        """Pick the feature along which a task's neighbouring errors differ least.

        Rows are grouped by task, and in random order within it.
        """
        some = slice(_ROWS_TO_CHOOSE_BY)
        best, least = cls(0, np.zeros(1)), np.inf
        for feature in candidates.tolist():
            order = np.lexsort((rows[some, feature], tasks[some]))
            roughness = np.sum(np.diff(errors[order])[np.diff(tasks[order]) == 0] ** 2)
            if roughness < least * (1 - 1e-6) and len(np.unique(rows[some, feature])) > 2:
                best, least = cls(feature, best.knots), roughness
        if not best.feature:
            return best
        levels = np.linspace(0, 1, _PIECES + 1)
        knots = np.quantile(rows[:, best.feature], levels, method="nearest")
        return cls(best.feature, np.unique(knots))

    @property
    def n_ramps(self) -> int:
        return len(self.knots) - 1

    def ramps(self, rows: Floats) -> Floats:
        """Return (n_rows, n_ramps) features, all 0 at the middle knot and flat past the ends."""
        return _ramps(rows, self.feature, self.knots)


@compiled
def _ramps(rows: Floats, feature: int, knots: Floats) -> Floats:
    out = np.empty((len(rows), len(knots) - 1))
    for i in range(len(rows)):
        for k in range(out.shape[1]):
            rise = (rows[i, feature] - knots[k]) / (knots[k + 1] - knots[k])
            out[i, k] = min(max(rise, 0.0), 1.0) - (k < out.shape[1] // 2)
    return out
