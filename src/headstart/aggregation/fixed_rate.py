"""Exponential weights at a rate that is set before the losses are seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from headstart._utils.arrays import Floats, Ints


@dataclass
class FixedRate:
    """Weights proportional to prior * exp(-rate * total loss); the twin of `AdaHedge`.

    With `decays`, round t plays at `base_rate` / sqrt(t), which needs no horizon. On every
    sequence, the weighted mean loss exceeds expert k's by at most

        log(1 / prior_k) / rate_T + sum_t rate_t * range_t^2 / 8

    where range_t is round t's greatest loss less its least (Hoeffding's lemma).

    Attributes
    ----------
    totals, log_prior : (n_experts,)
    slack : float
        The sum in the bound.
    """

    base_rate: float
    decays: bool
    totals: Floats
    log_prior: Floats
    slack: float = 0.0
    n_rounds: int = 0

    @classmethod
    def start(cls, prior: Floats, rate: float, *, decays: bool = False) -> Self:
        """Begin with no losses, and a `prior` that is positive and sums to 1."""
        return cls(rate, decays, np.zeros(len(prior)), np.log(prior))

    def rate(self) -> float:
        """Return the next round's rate."""
        return float(self._rates(self.n_rounds + 1))

    def weights(self) -> Floats:
        """Return the next round's weights, (n_experts,)."""
        return np.asarray(softmax(self.log_prior - self.rate() * self.totals))

    def play(self, losses: Floats) -> Floats:
        """Learn from finite (n_rounds, n_experts) losses; return the weights each round played."""
        rates = self._rates(self.n_rounds + 1 + np.arange(len(losses)))
        totals = np.cumsum([self.totals, *(losses - losses.min(axis=1, keepdims=True))], axis=0)
        self.slack += float(rates @ np.ptp(losses, axis=1) ** 2) / 8
        self.totals, self.n_rounds = totals[-1], self.n_rounds + len(losses)
        return np.asarray(softmax(self.log_prior - rates[:, None] * totals[:-1], axis=1))

    def bounds(self) -> Floats:
        """Return the bound on the regret to each expert so far, (n_experts,)."""
        return self.slack - self.log_prior / self._rates(max(self.n_rounds, 1))

    def _rates(self, rounds: int | Ints) -> Floats:
        return np.asarray(self.base_rate / np.power(rounds, 0.5 if self.decays else 0.0))
