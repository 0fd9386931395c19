"""Random intercepts of groups that cut across tasks, such as the rater or the machine of a row.

A level's effect reaches the filter as an offset. It is fitted to the filter's one-step errors, in
which tasks' levels and seasons no longer hide it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints

_ITERATIONS = 20
_LEAST_VARIANCE = 1e-8
_WILD = 6.0  # in s.d.: a larger error counts as one of this size, so it spoils no level


@dataclass(frozen=True)
class CrossedEffects:
    """For each group, its levels' posterior means and variances. The last is an unknown level's."""

    means: list[Floats]
    variances: list[Floats]

    @classmethod
    def start(cls, codes: Ints) -> Self:
        """Begin with no effects, given the rows' (n_rows, n_groups) levels."""
        return cls(*([np.zeros(own.max() + 2) for own in codes.T] for _ in range(2)))

    def offsets(self, codes: Ints) -> Floats:
        return _total(self.means, codes)

    def doubts(self, codes: Ints) -> Floats:
        """Return how much more a later row's error varies than that of a row that was fitted.

        A fitted row drew its level's effect towards itself, which hid as much variance as the
        effect still has.
        """
        hidden = sum(float(np.median(each)) for each in self.variances)
        return _total(self.variances, codes) + hidden

    def refitted(self, codes: Ints, errors: Floats, precisions: Floats) -> Self:
        """Backfit once, given the errors that were made with these effects as offsets."""
        limits = _WILD / np.sqrt(precisions)
        errors, means, variances = np.clip(errors, -limits, limits), [], []
        for level, old in zip(codes.T, self.means, strict=True):
            known, errors = level >= 0, errors + old[level]
            weights, totals = (
                np.bincount(level[known], each[known], len(old))
                for each in (precisions, precisions * errors)
            )
            seen = weights > 0
            prior = float(np.mean((totals[seen] / weights[seen]) ** 2)) + _LEAST_VARIANCE
            for _ in range(_ITERATIONS):  # MacKay's update of the prior variance
                variance = 1 / (weights + 1 / prior)
                squares, freedom = np.sum((totals * variance) ** 2), weights @ variance
                prior = float(squares / freedom) + _LEAST_VARIANCE
            means.append(np.asarray(totals * variance, float))
            variances.append(variance)
            errors = errors - means[-1][level]
        return type(self)(means, variances)


def _total(tables: list[Floats], codes: Ints) -> Floats:
    total = np.zeros(len(codes))
    for table, level in zip(tables, codes.T, strict=True):
        total += table[np.where(level < len(table), level, -1)]
    return total
