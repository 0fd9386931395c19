"""The guard: a task's measured costs, and the tests on them that send it back to its safe gains.

No model is involved, so it holds for every estimator.
"""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control.episodes import EpisodeBatch

FINE, OSCILLATED, DIVERGED, COSTLIER = range(4)

_FIRST_KEPT, _LAST_KEPT = 12, 48  # episodes: the start to compare with, and the recent past
MOST_KEPT = _FIRST_KEPT + _LAST_KEPT
_ALIKE = 0.3  # of their distance from the safe gains, within which gains count as the same
_ALIKE_LENGTH = 1.25  # the ratio of lengths beyond which episodes' costs are not compared
_NEAR_ZERO = 0.1  # of the most that a gain has been: the least unit in which it is measured
_ROUNDING = 1e-12  # of the largest gain: what a solver leaves of a gain that is 0
# Until repeats show otherwise, a cost is taken to vary by a fifth from one episode to the next.
_USUAL_SCATTER, _USUAL_SCATTER_WEIGHT = 0.2, 3
_BARRED_FOR = 20  # episodes; not for good, as one upset may have been to blame
_BARRED_FROM = 0.75  # of the way from the safe gains to those that failed

_SHORTEST_CYCLING = 40  # steps, below which a cycle cannot be told from a transient
_SUSTAINED = 0.85  # of the amplitude a quarter of an episode earlier
_LARGE = 0.25  # of the action's spread over the whole episode
_PERIODIC = 0.6  # the autocorrelation at one period, and minus that at half

# The risk, in one round, of taking chance for harm. Exploration makes for many noisy rounds.
_RISK, _RISK_WITH_EXPLORATION = 0.025, 0.001


@dataclass(frozen=True)
class Comparison:
    """Two groups of episodes: their mean costs, and Student's t for the first being costlier."""

    cost: float
    reference: float
    n_episodes: int
    n_reference: int
    t: float
    freedom: int

    def shows(self, sign: int, risk: float) -> bool:
        """Say whether the first is costlier (1) or cheaper (-1), at this risk of a false alarm."""
        return bool(self.freedom and sign * self.t > stdtrit(self.freedom, 1 - risk))


@dataclass(frozen=True)
class EpisodeHistory:
    """A task's first and latest episodes.

    Attributes
    ----------
    coefficients : (n_episodes, d)
    costs : (n_episodes,)
        Summed over the steps.
    lengths : (n_episodes,)
        0 for a score, and for an episode that ended by itself.
    outcomes : (n_episodes,)
        FINE, OSCILLATED, DIVERGED or COSTLIER.
    """

    coefficients: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    costs: Floats = field(default_factory=lambda: np.zeros(0))
    lengths: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    outcomes: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.costs)

    def __add__(self, later: Self) -> Self:
        if not len(self):
            return later
        parts = [np.concatenate([getattr(h, f.name) for h in (self, later)]) for f in fields(self)]
        if len(parts[0]) > MOST_KEPT:
            parts = [np.concatenate([part[:_FIRST_KEPT], part[-_LAST_KEPT:]]) for part in parts]
        return type(self)(*parts)

    def under(self, coefficients: Floats) -> Bools:
        """Flag the episodes that ran under these very coefficients."""
        if not len(self):
            return np.zeros(0, bool)
        return np.asarray(
            (abs(self.coefficients - coefficients) <= 1e-9 * abs(coefficients)).all(1)
        )

    def is_harm(self, safe: Floats) -> bool:
        """Say whether the last episode went badly, under gains other than the safe ones."""
        return bool(self.outcomes[-1] != FINE and not self.under(safe)[-1])

    def against_safe(self, safe: Floats) -> Comparison | None:
        """Compare the latest gains, and those like them, with the safe gains, if both have run."""
        under_safe = self.under(safe)
        if not under_safe.any() or under_safe[-1]:
            return None
        latest = self.coefficients[-1]
        sizes = self._sizes(latest, safe)
        distances = np.linalg.norm((self.coefficients - latest) / sizes, axis=1)
        return self._compare(
            distances <= _ALIKE * np.linalg.norm((safe - latest) / sizes), under_safe
        )

    def wants_reference(self, safe: Floats) -> bool:
        """Say whether the safe gains should run again: they look the better, on few episodes."""
        change = self.against_safe(safe)
        return change is not None and change.t > 0 and change.n_reference < change.n_episodes / 2

    def against_start(self) -> Comparison | None:
        """Compare the latest episodes with those under the first gains."""
        first = self.under(self.coefficients[0]) if len(self) else np.zeros(0, bool)
        late = np.arange(len(self)) >= max(len(self) // 2, len(self) - _FIRST_KEPT)
        return self._compare(late & ~first, first)

    def _sizes(self, points: Floats, safe: Floats) -> Floats:
        """Return the units in which to measure distances between `points` and the safe gains."""
        largest = np.maximum(abs(self.coefficients).max(axis=0), abs(safe))
        sizes = np.maximum(np.maximum(abs(points), abs(safe)), _NEAR_ZERO * largest)
        return np.where(largest > _ROUNDING * largest.max(), sizes, np.inf)

    def _compare(self, own: Bools, reference: Bools) -> Comparison | None:
        own, reference = (flags & (self.outcomes != DIVERGED) for flags in (own, reference))
        if not own.any():
            return None
        costs = self.costs
        if self.lengths[own | reference].all():
            ratios = self.lengths / self.lengths[own][-1]
            alike = (ratios >= 1 / _ALIKE_LENGTH) & (ratios <= _ALIKE_LENGTH)
            own, reference, costs = own & alike, reference & alike, costs / np.maximum(ratios, 1e-9)
        if not reference.any():
            return None
        a, b = costs[own], costs[reference]
        means, freedom, squares = (float(a.mean()), float(b.mean())), len(a) + len(b) - 2, 0.0
        if min(a.min(), b.min()) > 0:
            a, b = np.log(a), np.log(b)
            freedom += _USUAL_SCATTER_WEIGHT
            squares = _USUAL_SCATTER_WEIGHT * _USUAL_SCATTER**2
        squares += a.var() * len(a) + b.var() * len(b)
        error = math.sqrt(squares / max(freedom, 1) * (1 / len(a) + 1 / len(b))) + 1e-300
        return Comparison(*means, len(a), len(b), float(a.mean() - b.mean()) / error, freedom)

    def barriers(self, safe: Floats) -> tuple[Floats, Floats]:
        """Return the rows A a <= b that keep coefficients short of those that failed lately."""
        if not len(self):
            return np.zeros((0, len(safe))), np.zeros(0)
        failed = (self.outcomes != FINE) & ~self.under(safe)
        points = self.coefficients[-_BARRED_FOR:][failed[-_BARRED_FOR:]]
        rows = (points - safe) / self._sizes(points, safe) ** 2
        return rows, rows @ safe + _BARRED_FROM * np.sum(rows * (points - safe), axis=1)


def is_cycling(actions: Floats) -> bool:
    """Say whether one episode's (n_steps, n_actions) mean actions end in a sustained oscillation.

    It must be large, must not die away, and must repeat at least twice in the last three quarters.
    """
    quarter = len(actions) // 4
    if len(actions) < _SHORTEST_CYCLING:
        return False
    tail = actions[-3 * quarter :]
    spreads = tail.reshape(3, quarter, -1).std(axis=1)
    suspects = spreads[2] > np.maximum(_SUSTAINED * spreads[:2].max(0), _LARGE * actions.std(0))
    for signal in tail.T[suspects]:
        power = np.abs(np.fft.rfft(signal - signal.mean(), 2 * len(signal))) ** 2
        lags = np.arange(len(signal) // 2)
        correlation = np.fft.irfft(power)[lags] / (len(signal) - lags)
        troughs = np.flatnonzero(correlation < -_PERIODIC * correlation[0])
        if len(troughs) and correlation[troughs[0] :].max() > _PERIODIC * correlation[0]:
            return True
    return False


def _measured(episodes: list[EpisodeBatch], diverged: list[bool]) -> EpisodeHistory:
    """Return the record of one round, from a batch for each episode."""
    outcomes = [
        DIVERGED if ran_away else OSCILLATED if _swings(one) else FINE
        for one, ran_away in zip(episodes, diverged, strict=True)
    ]
    return EpisodeHistory(
        np.array([one.gains.ravel() for one in episodes]),
        np.array(
            [0.0 if lost else one.costs.sum() for one, lost in zip(episodes, diverged, strict=True)]
        ),
        np.array([0 if one.terminated[0] else one.lengths[0] for one in episodes], np.int64),
        np.array(outcomes, np.int64),
    )


def _swings(episode: EpisodeBatch) -> bool:
    """Look at the mean actions or, under gains of zero, at the features."""
    gains = episode.gains[0]
    return is_cycling(episode.features @ gains.T if gains.any() else episode.features)


def record_round(
    history: EpisodeHistory, episodes: list[EpisodeBatch], diverged: list[bool], safe: Floats
) -> EpisodeHistory:
    """Return `history` with a round added, and its last gains' outcome made final.

    They oscillate if most of their episodes in this round did, and the safe gains' did not, since
    then the cause is a periodic load. They are costlier if a t-test against the safe gains says so.
    """
    latest, exploring = _measured(episodes, diverged), episodes[-1].noise.any()
    history += latest
    outcomes = history.outcomes.copy()
    if outcomes[-1] == DIVERGED:
        return history
    own = latest.outcomes[latest.under(latest.coefficients[-1])]
    under_safe = history.under(safe)
    cycling = 2 * np.sum(own == OSCILLATED) > len(own)
    if not under_safe[-1] and (outcomes[under_safe] == OSCILLATED).any():
        cycling = False
    if not cycling:
        recent = outcomes[-len(own) :]
        recent[recent == OSCILLATED] = FINE
    comparison = history.against_safe(safe)
    if cycling:
        outcomes[-1] = OSCILLATED
    elif comparison is not None and comparison.shows(
        1, _RISK_WITH_EXPLORATION if exploring else _RISK
    ):
        outcomes[-1] = COSTLIER
    return replace(history, outcomes=outcomes)
