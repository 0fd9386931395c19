"""Weights for the experts by horizon, stacked on replayed forecasts.

Forecasts fall in *cells*, by how far ahead they are and how much of their task is known. In each,
the weights w minimise the sum over the replayed cases of

    huber((w . forecasts - target) / unit)

where a case's unit is the s.d. of its own forecast, so that every series has the same say.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.stacking import stack
from headstart.predict.forecasting.experts.base import Opinion
from headstart.predict.forecasting.rates import RateView, huber
from headstart.predict.forecasting.replay import Replay
from headstart.predict.forecasting.series import YOUNG_ROWS

_EDGES = np.array([1.5, 2.5, 3.5, 5.5, 8.5, 16.5, 48.5])  # between the bands of horizon, in steps
_N_BANDS = len(_EDGES) + 1
N_CELLS = 2 * _N_BANDS + 1  # old tasks' bands, young tasks' bands, and tasks with no rows
AGES = np.arange(N_CELLS) // _N_BANDS

# In s.d. Where the noise is skewed, as with rare events, the large errors are what makes the total.
_THRESHOLD, _SKEWED_THRESHOLD = 2.0, 30.0
_FARTHEST, _ROBUST_FARTHEST = 10.0, 3.0  # in s.d. from the filters, so one typo cannot spread
_PRIOR_CASES, _PARENT_CASES = 40.0, 100.0  # the pull of equal weights, and of a wider set of cells
_DOUBT = 0.05  # cases share their shocks, so that pull grows by this share of them


def cells_of(horizons: Floats, rows_seen: Ints, reach: float) -> Ints:
    """Return each forecast's cell. One beyond `reach`, where no replay went, counts as at it."""
    bands = _EDGES.searchsorted(np.minimum(horizons, reach))
    return np.where(rows_seen == 0, N_CELLS - 1, bands + _N_BANDS * (rows_seen <= YOUNG_ROWS))


class Pooled(NamedTuple):
    """Opinions made ready to be averaged.

    Attributes
    ----------
    means : (n_experts, n_rows)
        An expert that abstains has `base`.
    base, unit : (n_rows,)
        The mean of the experts that gave a variance, and the least of their s.d., as any of those
        can be far too large.
    """

    means: Floats
    base: Floats
    unit: Floats

    @classmethod
    def of(cls, opinions: Mapping[str, Opinion], view: RateView) -> Self:
        means = np.array([each.mean for each in opinions.values()])
        sure = np.array([len(each.variance) > 0 for each in opinions.values()])
        unit = np.min([each.deviation for each in opinions.values() if len(each.variance)], axis=0)
        base, reach = (
            means[sure].mean(axis=0),
            _FARTHEST if view.noise.is_exact else _ROBUST_FARTHEST,
        )
        low, high = means[sure].min(axis=0) - reach * unit, means[sure].max(axis=0) + reach * unit
        held = np.minimum(np.maximum(means, np.maximum(low, view.low)), np.minimum(high, view.high))
        return cls(np.where(np.isfinite(means), held, base), base, unit)


@dataclass(frozen=True)
class Blend:
    """The experts' weights.

    Attributes
    ----------
    shares : dict of (n_cells,)
    reach : float
        The longest horizon that was replayed, in steps.
    threshold : float
        Of Huber's loss.
    """

    shares: dict[str, Floats]
    reach: float
    threshold: float

    @classmethod
    def fit(cls, opinions: Mapping[str, Opinion], replay: Replay, view: RateView) -> Self:
        """Stack all cases, then each age, then each cell, each drawn towards the wider one."""
        cases, (means, _, unit) = replay.queries, Pooled.of(opinions, view)
        known = cases.horizons[np.isfinite(cases.horizons)]
        reach = max(float(np.quantile(known, 0.97)), 1.0) if len(known) else 1.0
        is_skewed = all(view.is_skewed(own, cases.rows.target) for own in means)
        threshold = _SKEWED_THRESHOLD if is_skewed else _THRESHOLD
        cells, errors = (
            cells_of(cases.horizons, cases.after, reach),
            (means - cases.rows.target) / unit,
        )

        def stacked(chosen: Ints, prior: Floats, n_prior: float) -> Floats:
            if not len(chosen):
                return prior
            scorer = huber(
                errors[:, chosen], np.zeros(len(chosen)), np.ones(len(chosen)), threshold
            )
            found = stack(scorer, np.maximum(prior, 1e-3), cases.run[chosen])
            say = len(chosen) / (len(chosen) * (1 + _DOUBT) + n_prior)
            return np.asarray(say * found + (1 - say) * prior)

        overall = stacked(np.arange(len(cases)), np.full(len(means), 1 / len(means)), _PRIOR_CASES)
        ages = [stacked(np.flatnonzero(AGES[cells] == k), overall, _PARENT_CASES) for k in range(3)]
        shares = [
            stacked(np.flatnonzero(cells == cell), ages[age], _PARENT_CASES)
            for cell, age in enumerate(AGES)
        ]
        return cls(dict(zip(opinions, np.transpose(shares).copy(), strict=True)), reach, threshold)

    def weights(self, cells: Ints) -> Floats:
        """Return (n_experts, n_rows)."""
        return np.array(list(self.shares.values()))[:, cells]
