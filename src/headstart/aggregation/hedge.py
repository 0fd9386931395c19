"""Exponential weights for each of several contexts, and the proof of what mixing them cost.

Let x_k be expert k's loss in a round, less the round's least, and c_k = min(x_k, cap). AdaHedge
learns from c, so that no round can take over the weights. As x_k >= c_k, the regret of the served
prediction to expert k is at most

    sum (w . c - c_k) + sum max(0, served loss - least loss - w . c).

AdaHedge bounds the first sum. The loss is convex in the prediction, so a term of the second is 0
unless the cap bit in that round; it is measured and added.

Rounds are split among contexts, each with its own AdaHedge, and their bounds add. A context may
restart from new weights. AdaHedge's proof bounds the regret by the gap plus the mix loss's lead
over expert k, so that lead is banked at each restart, and the gap runs on.

An expert may rest between two restarts, or abstain from a round by predicting NaN. The regret to it
is then over the rounds in which it did predict (the specialists of Freund, Schapire, Singer and
Warmuth, 1997).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.certificate import Certificate, Regret

_CAP = 12.0  # in nats, or Huber's loss at 7 s.d.: an ordinary round never reaches it
_FIRST_GAP = 20.0  # a finite first rate, so that the first few rounds do not pick a leader
_LEAST_WEIGHT = 1e-8  # of an expert at a start, so that it can always come back
_WOKEN_WEIGHT = 1e-3  # where no rows say what it should have


class Scorer(NamedTuple):
    """A row's loss is `shared + loss(value)`, which is convex in the value.

    `values` are the experts' (n_experts, n_rows), reduced to what the loss depends on.
    """

    values: Floats
    loss: Callable[[Floats], Floats]
    shared: Floats | float = 0.0

    def weighted(self, weights: Floats) -> Self:
        return type(self)(self.values, lambda x: weights * self.loss(x), weights * self.shared)


def mix(weights: Floats, values: Floats) -> Floats:
    """Return the mean of (n_experts, n_rows, ...) values under (n_rows, n_experts) weights."""
    return np.asarray(np.einsum("ik,ki...->i...", weights, values))


@dataclass(frozen=True)
class Hedge:
    """One set of weights for each context, and running sums over the rounds.

    Attributes
    ----------
    loss : float
        Of the served predictions.
    rounds, served, regrets : (n_experts,)
        The rounds in which each expert predicted, the served predictions' loss in those, and its
        excess over the expert's. That is summed apart, so that a wild target costs it no digits.
    banked : (n_experts,)
        What restarts have added to the bound on the regret to each.
    overflow : float
        What the cap has added to the bound.
    resting : list of int
        The experts that are not asked. Weights and values cover only the others.
    """

    names: list[str]
    contexts: list[AdaHedge]
    rounds: Floats
    served: Floats
    regrets: Floats
    banked: Floats
    n_rounds: int = 0
    loss: float = 0.0
    overflow: float = 0.0
    first_gap: float = _FIRST_GAP
    resting: list[int] = field(default_factory=list)

    @classmethod
    def start(cls, names: list[str], priors: Sequence[Floats], gap: float = _FIRST_GAP) -> Self:
        """Begin with one context for each of these sets of relative weights."""
        contexts = [AdaHedge.start(len(p), prior=_floored(p), gap=gap) for p in priors]
        rounds, served, regrets, banked = np.zeros((4, len(names)))
        return cls(names, contexts, rounds, served, regrets, banked, first_gap=gap)

    @property
    def awake(self) -> list[int]:
        resting = set(self.resting)
        return [k for k in range(len(self.names)) if k not in resting]

    @cached_property
    def _places(self) -> Ints:
        return np.array(self.awake, np.int64)

    def for_all(self, values: Floats, resting: float = 0.0) -> Floats:
        """Return a value for every expert, given one for each that is awake."""
        if not self.resting:
            return values
        every = np.full(len(self.names), resting)
        every[self.awake] = values
        return every

    def with_experts(self, names: list[str]) -> Self:
        """Return the weights with more experts, which rest."""
        sums = {
            each: np.pad(getattr(self, each), (0, len(names)))
            for each in ("rounds", "served", "regrets", "banked")
        }
        resting = [*self.resting, *range(len(self.names), len(self.names) + len(names))]
        return replace(self, names=[*self.names, *names], resting=resting, **sums)  # type: ignore[arg-type]

    def weights_for(self, contexts: Ints, abstains: Bools | None = None) -> Floats:
        """Return the (n_rows, n_experts) weights that a next round in `contexts` would have.

        `abstains` is (n_experts, n_rows).
        """
        if abstains is None:
            return self._table.take(contexts, axis=0)
        logs = np.where(abstains.T, -np.inf, self._log_table[contexts])
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @cached_property
    def _log_table(self) -> Floats:
        return np.array([context.log_weights() for context in self.contexts])

    @cached_property
    def _table(self) -> Floats:
        return np.array([context.weights() for context in self.contexts])

    def played(
        self, scorer: Scorer, contexts: Ints, *, at_once: bool = False, least_gap: float = 0.0
    ) -> tuple[Self, Floats]:
        """Return the weights after these rounds, and those that each round was served with.

        Rounds that were all served `at_once`, with the weights as they stand, are one round of each
        context's AdaHedge. They share their shocks, so its gap is then raised to `least_gap` times
        the loss served there, of at most 1 a row. That lowers the rate, and the bound holds.
        """
        with np.errstate(invalid="ignore"):
            values, losses = scorer.values, scorer.loss(scorer.values)
        abstains, least = np.isnan(losses), np.fmin.reduce(losses, axis=0)
        excess = losses - least
        capped = lost = np.minimum(excess, _CAP)
        if has_gaps := abstains.any():
            values, lost = (np.where(abstains, 0.0, x) for x in (values, capped))
        hedges, weights = list(self.contexts), np.empty(capped.shape[::-1])
        if at_once:
            weights = self.weights_for(contexts, abstains if has_gaps else None)
            capped = np.where(abstains, mix(weights, lost), capped)
        for context in np.bincount(contexts).nonzero()[0]:
            rounds = (contexts == context).nonzero()[0]
            hedge = hedges[context] = AdaHedge(**vars(hedges[context]))
            if at_once:
                hedge.play(capped[:, rounds].sum(axis=1)[None])
                typical = np.minimum(least + mix(weights, lost), 1)[rounds].sum()
                hedge.gap = max(hedge.gap, least_gap * float(typical))
            else:
                weights[rounds] = hedge.play(capped.T[rounds])
        served = scorer.loss(mix(weights, values)) - least
        whole, sums = (
            served + least + scorer.shared,
            np.array([self.rounds, self.served, self.regrets]),
        )
        overflow = _add_up(
            sums, self._places, whole, served, *map(np.ascontiguousarray, (excess, lost, weights))
        )
        totals = (
            self.n_rounds + len(contexts),
            self.loss + float(whole.sum()),
            self.overflow + overflow,
        )
        rest = self.banked, *totals, self.first_gap, self.resting
        after = type(self)(self.names, hedges, sums[0], sums[1], sums[2], *rest)
        vars(after)["_places"] = self._places
        return after, weights

    def restarted(self, weights: dict[int, Floats], resting: Sequence[int] = ()) -> Self:
        """Begin these contexts again from the given weights of the experts that are not `resting`.

        If others rest than before, the remaining contexts begin again from the weights they had.
        """
        after, contexts, banked = replace(self, resting=list(resting)), [], self.banked
        for context, old in enumerate(self.contexts):
            own = weights.get(context)
            if own is None and after.resting != self.resting:
                own = self.for_all(old.weights(), _WOKEN_WEIGHT)[after.awake]
            if own is not None and old.totals.any():
                banked = banked + self.for_all(np.maximum(old.mix_loss() - old.totals, 0))
            if own is not None:
                old = AdaHedge.start(len(own), prior=_floored(own), gap=old.gap)
            contexts.append(old)
        return replace(after, contexts=contexts, banked=banked)

    def certificate(self, loss_name: str, notes: tuple[str, ...]) -> Certificate:
        """Lead with the best of the experts that predicted most often."""
        bounds = self.banked + self.overflow
        for context in self.contexts:
            gap = context.gap - self.first_gap
            bounds = bounds + (self.for_all(context.bounds(), gap) if context.totals.any() else gap)
        bounds = bounds * (1 + 1e-9)  # for rounding, where one wild round is all of both
        regrets = {
            name: Regret(int(n), float(served - regret), float(regret), float(bound))
            for name, n, served, regret, bound in zip(
                self.names, self.rounds, self.served, self.regrets, bounds, strict=True
            )
            if n or not self.n_rounds
        }
        most = max(each.n_rounds for each in regrets.values())
        steady = {name: each for name, each in regrets.items() if each.n_rounds == most}
        best = max(steady, key=lambda name: steady[name].regret)
        rounds = "every round" if most == self.n_rounds else f"{most:,} of the rounds"
        return Certificate(
            loss_name=loss_name,
            n_rounds=self.n_rounds,
            loss=self.loss,
            comparator=f"{best!r}, the best of the {len(steady)} experts that predicted {rounds}",
            regret=steady[best].regret,
            bound=steady[best].bound,
            assumptions=(
                "nothing about the data: the bound holds for these rows in this order, "
                "and is no promise about rows to come",
                "each row was scored before it was learned, and the loss is convex in the "
                "prediction (both by construction)",
            ),
            expert_losses={k: x.loss for k, x in regrets.items() if x.n_rounds == self.n_rounds},
            regrets=regrets,
            notes=notes,
        )


@compiled
def _add_up(
    sums: Floats,
    places: Ints,
    whole: Floats,
    served: Floats,
    excess: Floats,
    capped: Floats,
    weights: Floats,
) -> float:
    """Add to the experts' rounds, served losses and regrets. Return what the cap has hidden."""
    overflow = 0.0
    for i in range(len(whole)):
        expected = 0.0
        for k in range(len(places)):
            if not math.isnan(excess[k, i]):
                sums[0, places[k]] += 1
                sums[1, places[k]] += whole[i]
                sums[2, places[k]] += served[i] - excess[k, i]
                expected += weights[i, k] * capped[k, i]
        overflow += max(served[i] - expected, 0.0)
    return overflow


def _floored(weights: Floats) -> Floats:
    floored = np.maximum(weights / max(weights.sum(), _LEAST_WEIGHT), _LEAST_WEIGHT)
    return np.asarray(floored / floored.sum())
