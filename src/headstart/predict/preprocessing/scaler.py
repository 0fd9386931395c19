"""The map from the user's units to standard ones."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled

FARTHEST = 1e30  # in standard units; keeps every product finite
_ROUNDING = 1e-12  # of a constant: a value nearer to it than this has not moved


@dataclass(frozen=True)
class Scaling:
    """The map from design rows to standard units: (value - centre) / scale, and 0 if missing.

    Each array has one entry for each column of the design, target included.

    Attributes
    ----------
    scale
        0 for a number that has not varied yet, which is then read as 0.
    gaps
        The column that marks this one missing, 0 if none does, or -1 if this is not a number.
    reach
        How far from 0, in standard units, a line that was fitted to the tasks is trusted.
    """

    centre: Floats
    scale: Floats
    gaps: Ints
    reach: Floats

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls(np.zeros(width), np.ones(width), np.full(width, -1), np.full(width, np.inf))

    @cached_property
    def factor(self) -> Floats:
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    def apply(self, design: Floats) -> tuple[Floats, bool]:
        """Return the rows in standard units, and whether any feature is out of reach."""
        return _standardise(design, self.centre, self.factor, self.reach)

    def of_target(self, width: int) -> Self:
        """Return the map that treats the target alike, for rows whose features are standard."""
        scaling = self.identity(width)
        scaling.centre[-1], scaling.scale[-1] = self.centre[-1], self.scale[-1]
        scaling.gaps[-1] = self.gaps[-1]
        return scaling

    def widened(self, n_new: int, gaps: Ints | None = None) -> Self:
        """Return the map with `n_new` more indicators before the target."""
        at = [-1] * n_new
        return type(self)(
            np.insert(self.centre, at, 0.0),
            np.insert(self.scale, at, 1.0),
            np.insert(self.gaps, at, -1) if gaps is None else gaps,
            np.insert(self.reach, at, np.inf),
        )


def has_moved(values: Floats, constant: Floats | float) -> Bools:
    """Say which values differ by more than rounding from what was constant."""
    return np.abs(values - constant) > _ROUNDING * np.abs(constant)


@compiled
def _standardise(
    design: Floats, centre: Floats, factor: Floats, reach: Floats
) -> tuple[Floats, bool]:
    out, n_far = np.empty_like(design), 0
    for i in range(len(design)):
        for j in range(design.shape[1]):
            value = (design[i, j] - centre[j]) * factor[j]
            out[i, j] = 0.0 if math.isnan(value) else min(max(value, -FARTHEST), FARTHEST)
            n_far += abs(value) > reach[j]
    return out, n_far > 0
