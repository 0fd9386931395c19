"""The guard: a task's measured costs, and the tests on them that send it back to its safe gains.

No model is involved, so it holds for every estimator.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control.episodes import EpisodeBatch

# An episode's outcome. A gait is a sustained oscillation that lowers the cost, as walking does.
FINE, OSCILLATED, DIVERGED, COSTLIER, GAIT = range(5)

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
        FINE, OSCILLATED, DIVERGED, COSTLIER or GAIT.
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

    @property
    def failed(self) -> Bools:
        return np.asarray((self.outcomes != FINE) & (self.outcomes != GAIT))

    @property
    def has_gait(self) -> bool:
        return bool((self.outcomes[-_LAST_KEPT:] == GAIT).any())

    def under(self, coefficients: Floats) -> Bools:
        """Flag the episodes that ran under these very coefficients."""
        if not len(self):
            return np.zeros(0, bool)
        return np.asarray(
            (abs(self.coefficients - coefficients) <= 1e-9 * abs(coefficients)).all(1)
        )

    def is_harm(self, safe: Floats) -> bool:
        """Say whether the last episode went badly, under gains other than the safe ones."""
        return bool(self.failed[-1] and not self.under(safe)[-1])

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
        return self._compare(self._late & ~first, first)

    def trend(self) -> Comparison | None:
        """Compare the latest episodes with those that came just before them."""
        recent = np.arange(len(self)) >= len(self) - _LAST_KEPT
        return self._compare(self._late, recent & ~self._late)

    def swing_outcome(
        self, swinging: Bools, safe: Floats, fleet_has_gaits: Callable[[], bool]
    ) -> int:
        """Return what the oscillation in the flagged episodes is, by the measured cost.

        A limit cycle can beat sluggish safe gains, so a first gait must beat the median episode
        that did not swing, as well as clearly beat the safe gains (or the first, if those have not
        run). Short of that it is FINE while the cost falls. A task that began from other tasks'
        gaits has nothing to compare with.
        """
        under_safe = self.under(safe)
        if under_safe[-1]:
            return OSCILLATED
        if (self.outcomes[under_safe] == OSCILLATED).any():  # the cause is a periodic load
            return FINE
        if self.has_gait or (not under_safe.any() and fleet_has_gaits()):
            change = self._compare(swinging, under_safe)
            return GAIT if change is None or change.t < 0 else OSCILLATED
        own, calm = self._comparable_costs(swinging, self.outcomes == FINE)
        if not (len(calm) and own.mean() < np.median(calm)):
            return OSCILLATED
        first = under_safe if under_safe.any() else self.under(self.coefficients[0])
        for late in swinging, self._late:  # a round may be too small to show anything alone
            change = self._compare(late & ~first, first)
            if change is not None and change.shows(-1, _RISK):
                return GAIT
        return FINE if own.mean() < calm[-len(own) :].mean() else OSCILLATED

    @property
    def _late(self) -> Bools:
        return np.arange(len(self)) >= max(len(self) // 2, len(self) - _FIRST_KEPT)

    def _sizes(self, points: Floats, safe: Floats) -> Floats:
        """Return the units in which to measure distances between `points` and the safe gains."""
        largest = np.maximum(abs(self.coefficients).max(axis=0), abs(safe))
        sizes = np.maximum(np.maximum(abs(points), abs(safe)), _NEAR_ZERO * largest)
        return np.where(largest > _ROUNDING * largest.max(), sizes, np.inf)

    def _comparable_costs(self, own: Bools, reference: Bools) -> tuple[Floats, Floats]:
        """Return two groups' costs, without runaways, for the length of the first's last."""
        own, reference = (flags & (self.outcomes != DIVERGED) for flags in (own, reference))
        costs = self.costs
        if own.any() and self.lengths[own | reference].all():
            ratios = self.lengths / self.lengths[own][-1]
            alike = (ratios >= 1 / _ALIKE_LENGTH) & (ratios <= _ALIKE_LENGTH)
            own, reference, costs = own & alike, reference & alike, costs / np.maximum(ratios, 1e-9)
        return costs[own], costs[reference]

    def _compare(self, own: Bools, reference: Bools) -> Comparison | None:
        a, b = self._comparable_costs(own, reference)
        if not (len(a) and len(b)):
            return None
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
        failed = self.failed & ~self.under(safe)
        points = self.coefficients[-_BARRED_FOR:][failed[-_BARRED_FOR:]]
        rows = (points - safe) / self._sizes(points, safe) ** 2
        return rows, rows @ safe + _BARRED_FROM * np.sum(rows * (points - safe), axis=1)


def is_cycling(signals: Floats) -> Bools:
    """Flag the columns of (n_steps, n_signals) that end in a sustained oscillation.

    It must be large, must not die away, and must repeat at least twice in the last three quarters.
    """
    if len(signals) < _SHORTEST_CYCLING:
        return np.zeros(signals.shape[1], bool)
    quarter = len(signals) // 4
    tail = signals[-3 * quarter :]
    spreads = tail.reshape(3, quarter, -1).std(axis=1)
    flags = spreads[2] > np.maximum(_SUSTAINED * spreads[:2].max(0), _LARGE * signals.std(0))
    if flags.any():
        suspects, lags = tail.T[flags], np.arange(len(tail) // 2)
        power = np.abs(np.fft.rfft(suspects - suspects.mean(1, keepdims=True), 2 * len(tail))) ** 2
        correlation = np.fft.irfft(power)[:, lags] / (len(tail) - lags)
        level = _PERIODIC * correlation[:, :1]
        after_trough = np.logical_or.accumulate(correlation < -level, axis=1)
        flags[flags] = (after_trough & (correlation > level)).any(axis=1)
    return np.asarray(flags)


def _measured(episodes: list[EpisodeBatch], diverged: list[bool]) -> EpisodeHistory:
    """Return the record of one round, from a batch for each episode."""
    outcomes, costs = np.full(len(episodes), DIVERGED, np.int64), np.zeros(len(episodes))
    by_shape: dict[tuple[int, ...], dict[int, Floats]] = {}
    for i, one in enumerate(episodes):
        if not diverged[i]:
            # An oscillation is sought in the mean actions or, under gains of 0, in the features.
            size = np.abs(one.gains).max()
            signals = one.features @ (one.gains[0].T / size) if size else one.features
            by_shape.setdefault(signals.shape, {})[i], costs[i] = signals, one.costs.sum()
    for alike in by_shape.values():
        swinging = is_cycling(np.hstack(list(alike.values()))).reshape(len(alike), -1).any(axis=1)
        outcomes[list(alike)] = np.where(swinging, OSCILLATED, FINE)
    lengths = np.array([0 if one.terminated[0] else one.lengths[0] for one in episodes], np.int64)
    return EpisodeHistory(
        np.array([one.gains.ravel() for one in episodes]), costs, lengths, outcomes
    )


def record_round(
    history: EpisodeHistory,
    episodes: list[EpisodeBatch],
    diverged: list[bool],
    safe: Floats,
    fleet_has_gaits: Callable[[], bool],
) -> EpisodeHistory:
    """Return `history` with a round added, and its last gains' outcome made final.

    They oscillate if most of their episodes in this round did, and the cost is no better for it.
    They are costlier if a t-test against the safe gains says so.
    """
    latest, exploring = _measured(episodes, diverged), episodes[-1].noise.any()
    history += latest
    outcomes = history.outcomes.copy()
    if outcomes[-1] == DIVERGED:
        return history
    own = history.under(history.coefficients[-1])
    own[: -len(latest)] = False
    if (swinging := own & (outcomes == OSCILLATED)).any():
        outcome = history.swing_outcome(swinging, safe, fleet_has_gaits)
        if outcome == OSCILLATED and 2 * swinging.sum() > own.sum():
            outcomes[-1] = OSCILLATED
            return replace(history, outcomes=outcomes)
        outcomes[swinging] = GAIT if outcome == GAIT else FINE
    change = history.against_safe(safe)
    if change is not None and change.shows(1, _RISK_WITH_EXPLORATION if exploring else _RISK):
        outcomes[-1] = COSTLIER
    return replace(history, outcomes=outcomes)
