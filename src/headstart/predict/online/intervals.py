"""How far off predictions have been, in units of their own standard deviation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import erf

from headstart._utils.arrays import Floats, Ints

_EDGES = np.append(0.0, np.geomspace(1e-3, 1e3, 241))
_NORMAL = np.diff(erf(_EDGES / np.sqrt(2)))
_NORMAL_ROWS = 20  # imaginary normal errors in each account
_KEPT_AT_A_REFIT = 0.5


@dataclass(frozen=True)
class Calibration:
    """A histogram of |error| / s.d., each taken before learning, for each account of weights."""

    counts: Floats

    @classmethod
    def start(cls, n_accounts: int) -> Self:
        return cls(np.zeros((n_accounts, len(_NORMAL))))

    def counted(self, errors: Floats, accounts: Ints) -> Self:
        counts, bins = self.counts.copy(), _EDGES[1:-1].searchsorted(errors)
        np.add.at(counts, (accounts, bins), 1.0)
        return type(self)(counts)

    def faded(self) -> Self:
        """Count for less the errors made under older priors."""
        return type(self)(self.counts * _KEPT_AT_A_REFIT)

    def multipliers(self, level: float) -> Floats:
        """Return, for each account, the multiple of the s.d. that held `level` of its errors."""
        totals = np.cumsum(self.counts + _NORMAL_ROWS * _NORMAL, axis=1)
        return np.array([np.interp(level * t[-1], np.append(0, t), _EDGES) for t in totals])
