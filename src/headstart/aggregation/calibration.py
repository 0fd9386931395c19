"""Where past targets have fallen in their predictive distributions, to correct later quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled

_SIZES = np.geomspace(1e-3, 1e3, 241)  # bins 6% wide
_EDGES = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
_NORMAL = np.diff(ndtr(_EDGES))
_NORMAL_ROWS = 20  # a prior pseudo-count of normal scores, so that few rows give sane quantiles
_KEPT_AT_A_REFIT = 0.5  # at most: where rows double, each earlier stretch then counts a quarter
_MOST_FACTOR = 20.0


@dataclass(frozen=True)
class Calibration:
    """For each context, a histogram of normal scores, each taken before its row was learned.

    A normal score is the z at which Phi(z) is the predicted chance of a smaller target. For normal
    noise it is the error over its s.d.
    """

    counts: Floats

    @classmethod
    def start(cls, n_contexts: int) -> Self:
        return cls(np.zeros((n_contexts, len(_NORMAL))))

    def counted(self, scores: Floats, contexts: Ints, each: Floats | float = 1.0) -> Self:
        """Return the calibration with these scores, which count for `each` rows."""
        counts = self.counts.copy()
        np.add.at(counts.ravel(), contexts * counts.shape[1] + _bins(scores), each)
        return type(self)(counts)

    def faded(self, share: float = 1.0) -> Self:
        """Count for less the errors made under priors that had seen this share of the rows."""
        return type(self)(self.counts * min(_KEPT_AT_A_REFIT, share))

    def for_more_noise(self, growth: float, spared: int) -> Self:
        """Return the calibration for a refit that found the noise s.d. `growth` times as large.

        A refit makes no errors larger. So scores that showed the noise to be too small would now
        widen the intervals a second time. They shrink by the root of `growth`, since noise is only
        part of a forecast's variance, and not at all in the `spared` context, where it is less.
        """
        if growth <= 1:
            return self
        counts, edges = self.counts.copy(), _EDGES * np.sqrt(growth)
        for context in np.flatnonzero(np.arange(len(counts)) != spared):
            totals = np.append(0, np.cumsum(counts[context]))
            counts[context] = np.diff(np.interp(edges, _EDGES, totals))
        return type(self)(counts)

    def levels(self, scores: Floats, contexts: Ints, is_symmetric: bool) -> Floats:
        """Return the share of normal scores that lay below each row's: the inverse of `scores`."""
        found = np.empty(len(contexts))
        for context in np.bincount(contexts).nonzero()[0].tolist():
            own, totals = contexts == context, self._totals(context, is_symmetric)
            found[own] = np.interp(scores[own], _EDGES, totals / totals[-1])
        return found

    def _totals(self, context: int, is_symmetric: bool) -> Floats:
        counts = self.counts[context]
        counts = (counts + counts[::-1]) / 2 if is_symmetric else counts
        return np.append(0, np.cumsum(counts + _NORMAL_ROWS * _NORMAL))

    def scores(self, levels: Floats, contexts: Ints, is_symmetric: bool) -> Floats:
        """Return the normal scores that had these shares below them, (n_levels, n_rows).

        `levels` is (n_levels, 1), or has a column for each row.
        """
        found = np.empty((len(levels), len(contexts)))
        for context in np.bincount(contexts).nonzero()[0].tolist():
            own, totals = contexts == context, self._totals(context, is_symmetric)
            wanted = levels[:, own] if levels.shape[1] > 1 else levels
            found[:, own] = np.interp(wanted * totals[-1], totals, _EDGES)
        return found


@compiled
def _bins(scores: Floats) -> Ints:
    """The edges are geometric, so a logarithm finds a bin far sooner than a search does."""
    bins, middle, step = np.empty(len(scores), np.int64), len(_SIZES), np.log(_SIZES[1] / _SIZES[0])
    for i, score in enumerate(scores):
        size = abs(score) / _SIZES[0]
        outward = int(min(np.log(size) / step + 1, middle - 1)) if size > 1 else 0
        bins[i] = middle + outward if score > 0 else middle - 1 - outward
    return bins


def total_factor(means: Floats, targets: Floats, clusters: Ints, doubt: float = 0.0) -> float:
    """Return the factor that gives `means` the targets' total, less what chance could explain.

    The rows of a cluster count as one. `doubt` is a further relative s.d. of the total.
    """
    if (total := targets.sum()) <= 0:
        return 1.0
    log = -np.log(np.clip(means.sum() / total, 1 / _MOST_FACTOR, _MOST_FACTOR))
    errors = np.bincount(clusters, targets - np.exp(log) * means)
    chance = errors @ errors / total**2 + doubt**2
    return float(np.exp(log * (1 - chance / max(log**2, chance, 1e-300))))
