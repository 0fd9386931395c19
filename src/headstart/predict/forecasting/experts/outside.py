"""Other models' forecasts, which come in columns of the table.

They are stacked with the blend of the package's own experts, in a stage of their own. So where
one is missing or absurd, the forecast and its variance are that blend's again.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.forecasting.blend import BLEND, N_CELLS, Blend
from headstart.predict.forecasting.experts.base import Opinion
from headstart.predict.forecasting.rates import RateView
from headstart.predict.forecasting.replay import Replay
from headstart.predict.forecasting.series import Queries

_LEAST_KEPT, _PRIOR_CASES = 1e-3, 10.0


@dataclass(frozen=True)
class Outside:
    """The outside experts by name, with their `columns` of the values.

    Attributes
    ----------
    kept : (n_cells,)
        The share of the variance that is left where all of them speak.
    """

    columns: dict[str, int]
    blend: Blend
    kept: Floats

    @classmethod
    def fit(cls, columns: dict[str, int], own: Opinion, replay: Replay, view: RateView) -> Self:
        cases = replay.queries
        opinions = _opinions(columns, own, cases)
        outside = cls(columns, Blend.fit(opinions, replay, view), np.ones(N_CELLS))
        mean, say = outside._mixed(opinions, cases, view)
        before, after = (np.abs(x - cases.rows.target) / own.deviation for x in (own.mean, mean))
        overall, cells = (say @ after + 1) / (say @ before + 1), outside.blend.cells(cases)
        left, whole = (np.bincount(cells, say * each, N_CELLS) for each in (after, before))
        kept = ((left + _PRIOR_CASES * overall) / (whole + _PRIOR_CASES)) ** 2
        return cls(columns, outside.blend, np.clip(kept, _LEAST_KEPT, 1.0))

    def opinions(self, own: Opinion, queries: Queries) -> dict[str, Opinion]:
        return _opinions(self.columns, own, queries)

    def joined(self, opinions: dict[str, Opinion], queries: Queries, view: RateView) -> Opinion:
        (mean, say), own = self._mixed(opinions, queries, view), opinions[BLEND]
        kept = self.kept[self.blend.cells(queries)] ** say
        return Opinion(mean, own.variance * kept, own.noise * kept)

    def _mixed(
        self, opinions: dict[str, Opinion], queries: Queries, view: RateView
    ) -> tuple[Floats, Floats]:
        """Return the mean, and the share of the outside experts' weight that spoke."""
        pooled, weights = self.blend.pooled(opinions, view), self.blend.weights(queries)
        spoke = (weights * pooled.is_heard)[1:].sum(axis=0) / weights[1:].sum(axis=0)
        return (weights * pooled.means).sum(axis=0), spoke


def _opinions(columns: dict[str, int], own: Opinion, queries: Queries) -> dict[str, Opinion]:
    values, exposure = queries.rows.values, np.maximum(queries.rows.exposure, 1e-100)
    return {BLEND: own} | {name: Opinion(values[:, j] / exposure) for name, j in columns.items()}
