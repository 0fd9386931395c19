"""Exponential weights over the blend and its experts, earned on forecasts that were really made.

Replayed forecasts choose the blend, and nothing is proven about them. So the blend is itself one
expert here, with most of the prior. All of a call's rows were forecast with the same weights, so in
each cell they are one round of AdaHedge, whose losses are their sums. The loss is convex, so the
served forecasts lose no more than the weighted mean that AdaHedge's bound is for.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.certificate import Certificate
from headstart.aggregation.hedge import Scorer
from headstart.predict.forecasting.blend import EXPERTS
from headstart.predict.forecasting.horizons import N_CELLS

NAMES = ("blend", *EXPERTS)
_OUTSIDER = 0.0025  # each lone expert's prior weight
_PRIOR = np.array([1 - _OUTSIDER * len(EXPERTS), *[_OUTSIDER] * len(EXPERTS)])
# A call's rows share their shocks, so one call may only move the weights so far: the gap is kept
# above this share of the blend's loss in it. Raising the gap lowers the rate, and the bound holds.
_LEAST_GAP_SHARE, _FIRST_GAP = 0.25, 2.0


@dataclass(frozen=True)
class HorizonWeights:
    """AdaHedge's `totals` and `gaps` for each cell, and the losses so far: served, and experts'."""

    totals: Floats
    gaps: Floats
    n_rounds: int
    loss: float
    expert_losses: Floats

    @classmethod
    def start(cls) -> Self:
        totals = np.zeros((N_CELLS, len(NAMES)))
        return cls(totals, np.full(N_CELLS, _FIRST_GAP), 0, 0.0, np.zeros(len(NAMES)))

    def weights(self, cells: Ints) -> Floats:
        """Return (n_experts, n_rows)."""
        distinct, inverse = np.unique(cells, return_inverse=True)
        table = np.array([self._hedge(cell).weights() for cell in distinct])
        return np.asarray(table.reshape(-1, len(NAMES))[inverse].T)

    def played(self, scorer: Scorer, cells: Ints) -> Self:
        """Score the forecasts that `weights` served, and learn from them."""
        losses = scorer.loss(scorer.values)
        served = scorer.loss(np.sum(self.weights(cells) * scorer.values, axis=0))
        shared = float(np.sum(scorer.shared))
        totals, gaps = self.totals.copy(), self.gaps.copy()
        for cell in np.unique(cells):
            hedge, summed = self._hedge(cell), losses[:, cells == cell].sum(axis=1)
            hedge.play(summed[None])
            least = _LEAST_GAP_SHARE * min(summed[0], np.sum(cells == cell))
            totals[cell], gaps[cell] = hedge.totals, max(hedge.gap, least)
        return type(self)(
            totals,
            gaps,
            self.n_rounds + len(cells),
            self.loss + float(served.sum()) + shared,
            self.expert_losses + losses.sum(axis=1) + shared,
        )

    def certificate(self, loss_name: str, notes: tuple[str, ...]) -> Certificate:
        best = int(np.argmin(self.expert_losses))
        played = np.flatnonzero(self.totals.any(axis=1)).tolist()
        return Certificate(
            loss_name=loss_name,
            n_rounds=self.n_rounds,
            loss=self.loss,
            comparator=f"the best expert in hindsight ({NAMES[best]})",
            regret=self.loss - float(self.expert_losses[best]),
            bound=math.fsum(self._hedge(cell).bounds()[best] for cell in played),
            assumptions=("nothing about the data: the bound holds on every sequence of calls",),
            expert_losses=dict(zip(NAMES, self.expert_losses.tolist(), strict=True)),
            notes=notes,
        )

    def _hedge(self, cell: int) -> AdaHedge:
        return AdaHedge(self.totals[cell], float(self.gaps[cell]), np.log(_PRIOR))
