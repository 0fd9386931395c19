"""Tell when a classifier's stand-ins were made under priors too crude to keep.

A stand-in is exact only near the prediction that it was made at. One made while a class was
unheard of, as in a table sorted by class, says nothing once that class turns out to be common.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats

_FIRST_ROWS = 4096
_ENOUGH_OF_A_CLASS = 64
_LARGEST_SHIFT = 0.4  # in the log of a class's share, beyond three standard errors


@dataclass(frozen=True)
class Tally:
    """The rows of each class, now and at the last refit."""

    counts: Floats
    fitted: Floats

    @classmethod
    def start(cls, n_classes: int) -> Self:
        return cls(np.zeros(n_classes), np.zeros(n_classes))

    def counted(self, classes: Floats) -> Self:
        new = np.bincount(classes.astype(np.int64), minlength=len(self.counts))
        return type(self)(self.counts + new, self.fitted)

    def refitted(self) -> Self:
        return type(self)(self.counts, self.counts)

    @property
    def has_shifted(self) -> bool:
        """Whether some class's share is far from what the priors were fitted to."""
        now, then = self.counts + 1, self.fitted + 1
        shifts = np.abs(np.log(now / now.sum() * then.sum() / then))
        return bool(np.any(shifts > _LARGEST_SHIFT + 2 / np.sqrt(then)))

    @property
    def has_settled(self) -> bool:
        """Whether the priors knew every class well, and still hold."""
        few = self.counts.sum() <= _FIRST_ROWS or self.fitted.min() < _ENOUGH_OF_A_CLASS
        return not (few or self.has_shifted)
