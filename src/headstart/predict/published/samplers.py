"""Two ways to follow the posterior exp(-rate * total loss) over dictionaries with unit columns.

Dictionaries are stacked as (d, k, n). A `Score` returns each one's total loss over all tasks.
Neither sampler is exact, so no regret bound covers them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy.special import softmax

from headstart._utils.arrays import Floats, Ints

Score: TypeAlias = Callable[[Floats], Floats]

_TARGET_ACCEPTANCE = 0.25
_LARGEST_SCALE = 2.0  # past this, a proposal is as good as a draw from the prior


@dataclass(frozen=True)
class Population:
    """Weighted dictionaries that stand for the posterior.

    Attributes
    ----------
    dictionaries : (d, k, n)
    totals, log_weights : (n,)
    rate : float
        The rate of the posterior that they stand for.
    scale : float
        The spread of the next proposal, in each entry.
    n_proposed, n_accepted, n_rejuvenations : int
    """

    dictionaries: Floats
    totals: Floats
    log_weights: Floats
    rate: float
    scale: float
    n_proposed: int = 0
    n_accepted: int = 0
    n_rejuvenations: int = 0

    @classmethod
    def from_prior(cls, d: int, k: int, n: int, scale: float, rng: np.random.Generator) -> Self:
        return cls(unit_columns(rng.normal(size=(d, k, n))), np.zeros(n), np.zeros(n), 0.0, scale)

    @property
    def weights(self) -> Floats:
        return np.asarray(softmax(self.log_weights))

    @property
    def effective_size(self) -> float:
        return float(1 / np.sum(self.weights**2))

    def reweighted(self, losses: Floats, rate: float) -> Self:
        """Return the population that stands for the posterior at `rate`, after one more task."""
        # Loss that all share is left out: it would cancel, at a cost in precision.
        change = (rate - self.rate) * (self.totals - self.totals.min())
        log_weights = self.log_weights - change - rate * (losses - losses.min())
        log_weights -= log_weights.max()
        return replace(self, totals=self.totals + losses, log_weights=log_weights, rate=rate)

    def select(self, kept: Ints) -> Self:
        """Return the dictionaries at positions `kept`, equally weighted."""
        return replace(
            self,
            dictionaries=np.ascontiguousarray(self.dictionaries[:, :, kept]),
            totals=self.totals[kept],
            log_weights=np.zeros(len(kept)),
        )

    def moved(self, score: Score, rng: np.random.Generator) -> Self:
        """Offer each dictionary one Metropolis-Hastings move, which keeps the posterior."""
        noise = rng.normal(size=self.dictionaries.shape)
        proposals = unit_columns(self.dictionaries + self.scale * noise)
        totals = score(proposals)
        with np.errstate(over="ignore", invalid="ignore"):  # a proposal that diverged is refused
            accepted = self.rate * (totals - self.totals) < rng.exponential(size=len(totals))
        return replace(
            self,
            dictionaries=np.where(accepted, proposals, self.dictionaries),
            totals=np.where(accepted, totals, self.totals),
            n_proposed=self.n_proposed + len(accepted),
            n_accepted=self.n_accepted + int(accepted.sum()),
        )


def unit_columns(dictionaries: Floats) -> Floats:
    return np.asarray(dictionaries / np.linalg.norm(dictionaries, axis=0))


def walk(
    population: Population, score: Score, n_moves: int, rng: np.random.Generator
) -> Population:
    """Continue the published chain from the last dictionary; return the states that it visits.

    The chain plays its last state alone. The others show how wide the posterior is.
    """
    states = [population.select(np.array([-1]))]
    for _ in range(n_moves):
        states.append(states[-1].moved(score, rng))
    return replace(
        states[-1],
        dictionaries=np.concatenate([state.dictionaries for state in states], axis=2),
        totals=np.concatenate([state.totals for state in states]),
        log_weights=np.zeros(len(states)),
    )


def rejuvenate(
    population: Population, score: Score, n_moves: int, rng: np.random.Generator
) -> Population:
    """Resample and move the particles, once their effective size is under half their number."""
    n = len(population.totals)
    if population.effective_size >= n / 2:
        return population
    ladder = (rng.random() + np.arange(n)) / n  # systematic resampling
    population = population.select(np.searchsorted(np.cumsum(population.weights)[:-1], ladder))
    for _ in range(n_moves):
        moved = population.moved(score, rng)
        acceptance = (moved.n_accepted - population.n_accepted) / n
        scale = population.scale * math.exp(2 * (acceptance - _TARGET_ACCEPTANCE))
        population = replace(moved, scale=min(scale, _LARGEST_SCALE))
    return replace(population, n_rejuvenations=population.n_rejuvenations + 1)
