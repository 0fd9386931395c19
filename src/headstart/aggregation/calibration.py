"""Where past targets have fallen in their predictive distributions, to correct later quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from headstart._utils.arrays import Floats, Ints
from headstart.predict.hierarchical.accounts import NEW

_SIZES = np.geomspace(1e-3, 1e3, 241)  # bins 6% wide
_EDGES = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
_NORMAL = np.diff(ndtr(_EDGES))
_NORMAL_ROWS = 20  # a prior pseudo-count of normal scores, so that few rows give sane quantiles
_KEPT_AT_A_REFIT = 0.5  # at most: where rows double, each earlier stretch then counts a quarter


@dataclass(frozen=True)
class Calibration:
    """For each account, a histogram of normal scores, each taken before its row was learned.

    A normal score is the z at which Phi(z) is the predicted chance of a smaller target. For normal
    noise it is the error over its s.d.

    Attributes
    ----------
    is_plain : bool
        Whether the scores were taken under the mixture's plain variance, as format 1's were. Such
        a model keeps that variance, and so its intervals, until its next refit.
    """

    counts: Floats
    is_plain: bool = False

    @classmethod
    def start(cls, n_accounts: int) -> Self:
        return cls(np.zeros((n_accounts, len(_NORMAL))))

    def counted(self, scores: Floats, accounts: Ints, each: Floats | float = 1.0) -> Self:
        """Return the calibration with these scores, which count for `each` rows."""
        counts = self.counts.copy()
        np.add.at(counts, (accounts, _EDGES[1:-1].searchsorted(scores)), each)
        return type(self)(counts, self.is_plain)

    def faded(self, share: float = 1.0) -> Self:
        """Count for less the errors made under priors that had seen this share of the rows."""
        return type(self)(self.counts * min(_KEPT_AT_A_REFIT, share))

    def for_more_noise(self, growth: float) -> Self:
        """Return the calibration for a refit that found the noise s.d. `growth` times as large.

        A refit makes no errors larger. So scores that showed the noise to be too small would now
        widen the intervals a second time. They shrink by the root of `growth`, since noise is only
        part of a forecast's variance, and not at all for new tasks, where it is the lesser part.
        """
        if growth <= 1:
            return self
        counts, edges = self.counts.copy(), _EDGES * np.sqrt(growth)
        for account in np.flatnonzero(np.arange(len(counts)) != NEW):
            totals = np.append(0, np.cumsum(counts[account]))
            counts[account] = np.diff(np.interp(edges, _EDGES, totals))
        return type(self)(counts)

    def scores(self, levels: Floats, accounts: Ints, is_symmetric: bool) -> Floats:
        """Return the normal scores that had these shares below them, (n_levels, n_rows).

        `levels` is (n_levels, 1), or has a column for each row.
        """
        counts = (self.counts + self.counts[:, ::-1]) / 2 if is_symmetric else self.counts
        found = np.empty((len(levels), len(accounts)))
        for account in np.bincount(accounts).nonzero()[0]:
            own = accounts == account
            totals = np.append(0, np.cumsum(counts[account] + _NORMAL_ROWS * _NORMAL))
            wanted = levels[:, own] if levels.shape[1] > 1 else levels
            found[:, own] = np.interp(wanted * totals[-1], totals, _EDGES)
        return found
