"""Exponential weights at a rate that tunes itself.

AdaHedge: de Rooij, van Erven, Grunwald and Koolen, "Follow the leader if you can, hedge if you
must", JMLR 15, 2014.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled, inner


@inner
def _least(values: Floats) -> float:
    least = math.inf
    for k in range(len(values)):  # several times faster than `values.min()` on a few values
        least = min(least, values[k])
    return least


@compiled
def _weigh(totals: Floats, log_prior: Floats, rate: float, weights: Floats) -> float:
    """Fill `weights`; return the mix loss -log(sum prior * exp(-rate * totals)) / rate."""
    least = _least(totals)
    mass = 0.0
    for k in range(len(totals)):
        behind = totals[k] - least
        exponent = log_prior[k] - (rate * behind if behind > 0 else 0.0)
        weights[k] = math.exp(exponent) if exponent > -700 else 0.0  # underflow is slow
    for k in range(len(totals)):
        mass += weights[k]
    for k in range(len(totals)):
        weights[k] /= mass
    return float(least - math.log(mass) / rate)


@compiled
def _rate(n_experts: int, gap: float) -> float:
    return math.log(n_experts) / gap if gap > 0 and n_experts > 1 else math.inf


@compiled
def _play(
    losses: Floats, totals: Floats, gap: float, log_prior: Floats
) -> tuple[Floats, Floats, float]:
    """Return each round's weights, taken before its losses, and the new totals and gap."""
    n_rounds, n_experts = losses.shape
    totals = totals.copy()
    weights, scratch = np.empty_like(losses), np.empty(n_experts)
    for i in range(n_rounds):
        rate = _rate(n_experts, gap)
        before = _weigh(totals, log_prior, rate, weights[i])
        least, expected, n_abstaining = math.inf, 0.0, 0
        for k in range(n_experts):
            abstains = math.isnan(losses[i, k])
            scratch[k], n_abstaining = math.inf if abstains else totals[k], n_abstaining + abstains
            least = least if abstains else min(least, losses[i, k])
        if n_abstaining:
            _weigh(scratch, log_prior, rate, weights[i])
        for k in range(n_experts):
            expected += weights[i, k] * (losses[i, k] - least) if scratch[k] < math.inf else 0.0
        for k in range(n_experts):  # an expert that abstains loses what the others' mean does
            totals[k] += losses[i, k] - least if scratch[k] < math.inf else expected
        after = _weigh(totals, log_prior, rate, scratch)
        gap += max(0.0, expected - (after - before))
    return weights, totals, gap


def mixability_gap(losses: Floats, weights: Floats, rate: float) -> float:
    """Return what one round adds to the gap: the weighted mean loss less the mix loss."""
    held = weights > 0
    losses, weights = losses[held] - losses[held].min(), weights[held]
    mix = _weigh(losses, np.log(weights), rate, np.empty(len(weights)))
    return max(0.0, float(weights @ losses) - mix)


@dataclass
class AdaHedge:
    """Weights proportional to prior * exp(-rate * total loss), with rate = log(K) / gap.

    The gap sums, over rounds, the weighted mean loss less the mix loss. On every sequence, the
    weighted mean loss exceeds expert k's by at most gap * (1 + log(1 / prior_k) / log K), which
    is 2 * gap under a uniform prior.

    Attributes
    ----------
    totals : (n_experts,)
        Summed losses, less each round's least: a loss that all experts share costs no precision.
    gap : float
        It may start above 0, for a finite first rate. The bound then holds as it stands.
    log_prior : (n_experts,)
    """

    totals: Floats
    gap: float
    log_prior: Floats

    @classmethod
    def start(cls, n_experts: int, *, prior: Floats | None = None, gap: float = 0.0) -> Self:
        """Begin with no losses, and a `prior` that is positive and sums to 1 (default: uniform)."""
        log_prior = np.full(n_experts, -math.log(n_experts)) if prior is None else np.log(prior)
        return cls(np.zeros(n_experts), gap, log_prior)

    def weights(self) -> Floats:
        """Return the next round's weights, (n_experts,)."""
        weights = np.empty(len(self.totals))
        _weigh(self.totals, self.log_prior, self.rate(), weights)
        return weights

    def log_weights(self) -> Floats:
        """Return their logarithms, up to a constant. The rate must be finite."""
        rate = self.rate() if len(self.totals) > 1 else 0.0
        return np.asarray(self.log_prior - rate * (self.totals - self.totals.min()))

    def rate(self) -> float:
        """Return the next round's rate, which is infinite while the gap is 0."""
        return _rate(len(self.totals), self.gap)

    def play(self, losses: Floats) -> Floats:
        """Learn from (n_rounds, n_experts) losses; return the weights that each round played.

        A loss is finite, or NaN where the expert abstains, which not all may.
        """
        losses = np.ascontiguousarray(losses, float)
        weights, self.totals, self.gap = _play(losses, self.totals, self.gap, self.log_prior)
        return weights

    def mix_loss(self) -> float:
        """Return -log(sum prior * exp(-rate * totals)) / rate, which the bound's proof tracks."""
        return _weigh(self.totals, self.log_prior, self.rate(), np.empty(len(self.totals)))

    def bounds(self) -> Floats:
        """Return the bound on the regret to each expert so far, (n_experts,)."""
        n_experts = len(self.totals)
        if n_experts == 1:
            return np.zeros(1)
        return np.asarray(self.gap * (1 - self.log_prior / math.log(n_experts)))
