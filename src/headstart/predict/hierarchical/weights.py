"""The experts' weights, and the account that proves what mixing them cost.

Let x_k be expert k's loss in a round, less the round's least, and c_k = min(x_k, cap). AdaHedge
learns from c, so that no round can take over the weights. As x_k >= c_k, the regret of the served
prediction to expert k is at most

    sum (w . c - c_k) + sum max(0, served loss - least loss - w . c).

AdaHedge bounds the first sum. The loss is convex in the prediction, so a term of the second is 0
unless the cap bit in that round; it is measured and added.

Rounds are split among accounts, each with its own AdaHedge, and their bounds add. At a refit, an
account restarts from new weights. AdaHedge's proof bounds the regret by the gap plus the mix loss's
lead over expert k, so that lead is banked at each restart, and the gap runs on.

Between two restarts an expert may rest. It is then taken to predict what is served, so the regret
to it does not grow (the specialists of Freund, Schapire, Singer and Warmuth, 1997).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.certificate import Certificate
from headstart.predict.families.base import Scorer
from headstart.predict.hierarchical.mixing import mix

_CAP = 12.0  # in nats, or Huber's loss at 7 s.d.: an ordinary round never reaches it
_FIRST_GAP = 20.0  # a finite first rate, so that the first few rounds do not pick a leader
_LEAST_WEIGHT = 1e-8  # of an expert at a start, so that it can always come back
_WOKEN_WEIGHT = 1e-3  # where no rows say what it should have


@dataclass(frozen=True)
class ExpertWeights:
    """One set of weights for each account, and running sums over all rounds.

    Attributes
    ----------
    least, excess : float
        The sums of each round's least loss and of the served prediction's excess over it. They
        are kept apart so that a wild target, which all experts miss, costs the regret no digits.
    expert_excess, banked : (n_experts,)
        Each expert's excess, and what restarts have added to the bound on the regret to it.
    overflow : float
        What the cap has added to the bound.
    resting : list of int
        The experts that are not asked. Weights and values cover only the others.
    rested_rounds : int
        The rounds in which some expert rested.
    """

    names: list[str]
    accounts: list[AdaHedge]
    expert_excess: Floats
    banked: Floats
    n_rounds: int = 0
    least: float = 0.0
    excess: float = 0.0
    overflow: float = 0.0
    resting: list[int] = field(default_factory=list)
    rested_rounds: int = 0

    @classmethod
    def start(cls, names: list[str], priors: list[Floats]) -> Self:
        """Begin with one account for each of these sets of relative weights."""
        accounts = [AdaHedge.start(len(p), prior=_floored(p), gap=_FIRST_GAP) for p in priors]
        return cls(names, accounts, np.zeros(len(names)), np.zeros(len(names)))

    @property
    def awake(self) -> list[int]:
        return [k for k in range(len(self.names)) if k not in self.resting]

    def for_all(self, values: Floats, resting: float = 0.0) -> Floats:
        """Return a value for every expert, given one for each that is awake."""
        if not self.resting:
            return values
        every = np.full(len(self.names), resting)
        every[self.awake] = values
        return every

    def weights_for(self, accounts: Ints) -> Floats:
        """Return the (n_rows, n_experts) weights that a next round in `accounts` would have."""
        return self._table.take(accounts, axis=0)

    @cached_property
    def _table(self) -> Floats:
        return np.array([account.weights() for account in self.accounts])

    def played(self, scorer: Scorer, accounts: Ints) -> tuple[Self, Floats]:
        """Return the weights after these rounds, and those that each round was served with."""
        losses = scorer.loss(scorer.values)
        least = losses.min(axis=0)
        excess = losses - least
        capped = np.minimum(excess, _CAP)
        hedges, weights = list(self.accounts), np.empty(capped.shape[::-1])
        for account in np.bincount(accounts).nonzero()[0]:
            rounds = (accounts == account).nonzero()[0]
            hedges[account] = AdaHedge(**vars(hedges[account]))
            weights[rounds] = hedges[account].play(capped.T[rounds])
        served = scorer.loss(mix(weights, scorer.values)) - least
        after = type(self)(
            self.names,
            hedges,
            self.expert_excess + self.for_all(excess.sum(axis=1), served.sum()),
            self.banked,
            self.n_rounds + len(accounts),
            self.least + float((least + scorer.shared).sum()),
            self.excess + float(served.sum()),
            self.overflow + float(np.maximum(served - mix(weights, capped), 0).sum()),
            self.resting,
            self.rested_rounds + len(accounts) * bool(self.resting),
        )
        return after, weights

    def restarted(self, weights: dict[int, Floats], resting: Sequence[int] = ()) -> Self:
        """Begin these accounts again from the given weights of the experts that are not `resting`.

        If others rest than before, the remaining accounts begin again from the weights they had.
        """
        after, accounts, banked = replace(self, resting=list(resting)), [], self.banked
        for account, old in enumerate(self.accounts):
            own = weights.get(account)
            if own is None and after.resting != self.resting:
                own = self.for_all(old.weights(), _WOKEN_WEIGHT)[after.awake]
            if own is not None and old.totals.any():
                banked = banked + self.for_all(np.maximum(old.mix_loss() - old.totals, 0))
            if own is not None:
                old = AdaHedge.start(len(own), prior=_floored(own), gap=old.gap)
            accounts.append(old)
        return replace(after, accounts=accounts, banked=banked)

    def certificate(self, loss_name: str, notes: tuple[str, ...]) -> Certificate:
        best = int(self.expert_excess.argmin())
        losses = (self.least + self.expert_excess).tolist()
        bounds = (
            account.bounds()[self.awake.index(best)]
            if account.totals.any() and best not in self.resting
            else account.gap - _FIRST_GAP
            for account in self.accounts
        )
        if self.rested_rounds:
            notes += (
                f"experts that had lost rested for {self.rested_rounds:,} rounds, in which they "
                "count as having predicted what was served",
            )
        return Certificate(
            loss_name=loss_name,
            n_rounds=self.n_rounds,
            loss=self.least + self.excess,
            comparator=f"the best of the {len(losses)} experts in hindsight, {self.names[best]!r}",
            regret=self.excess - float(self.expert_excess[best]),
            bound=float(sum(bounds) + self.banked[best]) + self.overflow,
            assumptions=(
                "nothing about the data: the bound holds for these rows in this order, "
                "and is no promise about rows to come",
                "each row was scored before it was learned, and the loss is convex in the "
                "prediction (both by construction)",
            ),
            expert_losses=dict(zip(self.names, losses, strict=True)),
            notes=notes,
        )


def _floored(weights: Floats) -> Floats:
    floored = np.maximum(weights / max(weights.sum(), _LEAST_WEIGHT), _LEAST_WEIGHT)
    return np.asarray(floored / floored.sum())
