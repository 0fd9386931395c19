"""The experts' weights, and the account that proves what mixing them cost.

Let x_k be expert k's loss in a round, less the round's least, and c_k = min(x_k, cap). AdaHedge
learns from c, so that no round can take over the weights. As x_k >= c_k, the regret of the served
prediction to expert k is at most

    sum (w . c - c_k) + sum max(0, served loss - least loss - w . c).

AdaHedge bounds the first sum. The loss is convex in the prediction, so a term of the second is 0
unless the cap bit in that round; it is measured and added.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._arrays import Bools, Floats, Ints
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.certificate import Certificate
from headstart.predict.mixing import Scorer, mix

# Account 0 is for tasks unlike the others. Account i + 1 is for tasks that have seen at least
# ROWS_SEEN[i] rows, because the best expert for a task's first rows is not the best for its 500th.
ROWS_SEEN = np.array([0, 1, 32, 256])
N_ACCOUNTS = 1 + len(ROWS_SEEN)

_CAP = 25.0
_FIRST_GAP = 10.0  # a finite first rate, so that the first few rounds do not pick a leader
_LEAST_WEIGHT = 1e-4  # for an expert, when an account opens
_SHARE_TO_OPEN = 0.1  # of all rounds, before an account has enough traffic to stand alone


@dataclass(frozen=True)
class Ledger:
    """One set of weights for each open account, and running sums over all rounds.

    Attributes
    ----------
    traffic : (len(ROWS_SEEN),)
        The rounds that belonged to each account by rows seen, open or not.
    least, excess : float
        The sums of each round's least loss and of the served prediction's excess over it. They
        are kept apart so that a wild target, which all experts miss, costs the regret no digits.
    expert_excess : (n_experts,)
    overflow : float
        The bound's second sum.
    """

    names: list[str]
    accounts: list[AdaHedge]
    traffic: Ints
    expert_excess: Floats
    least: float = 0.0
    excess: float = 0.0
    overflow: float = 0.0

    @classmethod
    def start(cls, names: list[str]) -> Self:
        even = np.ones(len(names))
        unlike = np.where(np.array(names) == "pooled", _LEAST_WEIGHT, 1.0)
        accounts = [_open_account(weights) for weights in (unlike, even, even)]
        return cls(names, accounts, np.zeros(len(ROWS_SEEN), np.int64), np.zeros(len(names)))

    def choose_accounts(self, rows_seen: Ints, unlike: Bools) -> Ints:
        by_rows = ROWS_SEEN[: len(self.accounts) - 1].searchsorted(rows_seen, side="right")
        return by_rows * ~unlike

    def weights(self) -> Floats:
        """Return the next round's weights in each open account."""
        return np.concatenate([account.weights() for account in self.accounts])

    def played(
        self, predictions: Floats, scorer: Scorer, accounts: Ints, rows_seen: Ints
    ) -> tuple[Self, Floats, Floats]:
        """Return the ledger after these rounds, with each round's weights and served prediction."""
        losses = scorer.loss(predictions)
        least = losses.min(axis=0)
        excess = losses - least
        capped = np.minimum(excess, _CAP)
        hedges, weights = list(self.accounts), np.empty(capped.shape[::-1])
        for account in np.bincount(accounts).nonzero()[0]:
            rounds = (accounts == account).nonzero()[0]
            hedges[account] = copy(hedges[account])
            weights[rounds] = hedges[account].play(capped.T[rounds])
        mixed = mix(weights, predictions)
        served = scorer.loss(mixed) - least
        by_rows = ROWS_SEEN.searchsorted(rows_seen, side="right") - 1
        ledger = type(self)(
            self.names,
            hedges,
            self.traffic + np.bincount(by_rows, minlength=len(ROWS_SEEN)),
            self.expert_excess + excess.sum(axis=1),
            self.least + float((least + scorer.shared).sum()),
            self.excess + float(served.sum()),
            self.overflow + float(np.maximum(served - mix(weights, capped), 0).sum()),
        )
        return ledger, weights, mixed

    def reviewed(self) -> Self:
        """Return the ledger with the next account open, if it has the traffic.

        It starts from the weights that have served its rounds so far.
        """
        waiting = self.traffic[len(self.accounts) - 1 :].sum()
        if waiting <= _SHARE_TO_OPEN * self.traffic.sum():
            return self
        inherited = _open_account(np.maximum(self.weights()[-1], _LEAST_WEIGHT))
        return replace(self, accounts=[*self.accounts, inherited])

    def certificate(self, loss_name: str, notes: tuple[str, ...]) -> Certificate:
        best = int(self.expert_excess.argmin())
        losses = (self.least + self.expert_excess).tolist()
        bounds = (account.bounds()[best] for account in self.accounts if account.totals.any())
        return Certificate(
            loss_name=loss_name,
            n_rounds=int(self.traffic.sum()),
            loss=self.least + self.excess,
            comparator=f"the best of the {len(losses)} experts in hindsight, {self.names[best]!r}",
            regret=self.excess - float(self.expert_excess[best]),
            bound=float(sum(bounds)) + self.overflow,
            assumptions=(
                "nothing about the data: the bound holds for these rows in this order, "
                "and is no promise about rows to come",
                "each row was scored before it was learned, and the loss is convex in the "
                "prediction (both by construction)",
            ),
            expert_losses=dict(zip(self.names, losses, strict=True)),
            notes=notes,
        )


def _open_account(weights: Floats) -> AdaHedge:
    # A gap that starts above 0 keeps AdaHedge's proof, and adds to the bound like any other gap.
    account = AdaHedge.start(len(weights), prior=weights / weights.sum())
    account.gaps += _FIRST_GAP
    return account
