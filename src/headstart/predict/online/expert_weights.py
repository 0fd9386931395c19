"""The experts' weights, and the account that proves what mixing them cost.

Let x_k be expert k's loss in a round, less the round's least, and c_k = min(x_k, cap). AdaHedge
learns from c, so that no round can take over the weights. As x_k >= c_k, the regret of the served
prediction to expert k is at most

    sum (w . c - c_k) + sum max(0, served loss - least loss - w . c).

AdaHedge bounds the first sum. The loss is convex in the prediction, so a term of the second is 0
unless the cap bit in that round; it is measured and added.

Rounds are split among accounts, each with its own AdaHedge, and their bounds add. At a refit, an
account with little evidence of its own takes another's weights as its prior. AdaHedge's proof sums
the changes in the mix loss, so the jump that a new prior makes in it is measured and added too.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.certificate import Certificate
from headstart.predict.online.mixing import Scorer, mix

# The best expert for a task's first rows is not the best for its 500th. Account 0 is for tasks
# unlike the others, and account i + 1 for tasks that have seen at least ROWS_SEEN[i] rows.
ROWS_SEEN = np.array([0, 1, 32, 256])
N_ACCOUNTS = 1 + len(ROWS_SEEN)
_UNLIKE, _MAIN = 0, 2
_PARENTS = {1: _MAIN, 3: _MAIN, 4: 3}

_CAP = 12.0
_FIRST_GAP = 20.0  # a finite first rate, so that the first few rounds do not pick a leader
_LEAST_WEIGHT = 1e-4  # of an expert in a prior


@dataclass(frozen=True)
class Ledger:
    """One set of weights for each account, and running sums over all rounds.

    Attributes
    ----------
    least, excess : float
        The sums of each round's least loss and of the served prediction's excess over it. They
        are kept apart so that a wild target, which all experts miss, costs the regret no digits.
    expert_excess : (n_experts,)
    overflow : float
        The measured terms of the bound.
    """

    names: list[str]
    accounts: list[AdaHedge]
    expert_excess: Floats
    n_rounds: int = 0
    least: float = 0.0
    excess: float = 0.0
    overflow: float = 0.0

    @classmethod
    def start(cls, names: list[str], weights: Floats | None = None) -> Self:
        """Begin from `weights`, where rows that were never scored suggest some."""
        # Learning alone has to earn its weight, and pooling cannot suit a task unlike the others.
        usual = np.where(np.array(names) == "no_transfer", 0.2, 1.0) if weights is None else weights
        priors = [usual] * N_ACCOUNTS
        priors[_UNLIKE] = np.where(np.array(names) == "pooled", 0.0, 1.0)
        accounts = [AdaHedge.start(len(p), prior=_floored(p), gap=_FIRST_GAP) for p in priors]
        return cls(names, accounts, np.zeros(len(names)))

    def weights_for(self, accounts: Ints) -> Floats:
        """Return the weights that a next round in each of `accounts` would have."""
        if len(accounts) == 1:
            return self.accounts[int(accounts[0])].weights()[None]
        return np.array([account.weights() for account in self.accounts]).take(accounts, axis=0)

    def played(
        self, predictions: Floats, scorer: Scorer, accounts: Ints
    ) -> tuple[Self, Floats, Floats]:
        """Return the ledger after these rounds, with each round's weights and served prediction."""
        losses = scorer.loss(predictions)
        least = losses.min(axis=0)
        excess = losses - least
        capped = np.minimum(excess, _CAP)
        hedges, weights = list(self.accounts), np.empty(capped.shape[::-1])
        for account in np.bincount(accounts).nonzero()[0]:
            rounds = (accounts == account).nonzero()[0]
            hedges[account] = AdaHedge(**vars(hedges[account]))
            weights[rounds] = hedges[account].play(capped.T[rounds])
        mixed = mix(weights, predictions)
        served = scorer.loss(mixed) - least
        ledger = type(self)(
            self.names,
            hedges,
            self.expert_excess + excess.sum(axis=1),
            self.n_rounds + len(accounts),
            self.least + float((least + scorer.shared).sum()),
            self.excess + float(served.sum()),
            self.overflow + float(np.maximum(served - mix(weights, capped), 0).sum()),
        )
        return ledger, weights, mixed

    def inherited(self) -> Self:
        """Return the ledger in which each account's prior is its parent's present weights."""
        accounts, overflow = list(self.accounts), self.overflow
        for child, parent in _PARENTS.items():
            old = accounts[child]
            accounts[child] = replace(old, log_prior=np.log(_floored(accounts[parent].weights())))
            overflow += max(0.0, old.mix_loss() - accounts[child].mix_loss())
        return replace(self, accounts=accounts, overflow=overflow)

    def certificate(self, loss_name: str, notes: tuple[str, ...]) -> Certificate:
        best = int(self.expert_excess.argmin())
        losses = (self.least + self.expert_excess).tolist()
        bounds = (account.bounds()[best] for account in self.accounts if account.totals.any())
        return Certificate(
            loss_name=loss_name,
            n_rounds=self.n_rounds,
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


def choose_accounts(rows_seen: Ints, unlike: Bools) -> Ints:
    return ROWS_SEEN.searchsorted(rows_seen, side="right") * ~unlike


def _floored(weights: Floats) -> Floats:
    floored = np.maximum(weights, _LEAST_WEIGHT)
    return np.asarray(floored / floored.sum())
