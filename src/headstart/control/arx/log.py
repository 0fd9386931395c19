"""A task's recent episodes, kept whole, and the operating point from which each began."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import nnls

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control.episodes import EpisodeBatch

_MOST_STEPS = 6000  # enough for a few hundred coefficients, and fitted in a tenth of a second
_FEWEST_EPISODES = 4  # however long they are, since it takes several to vary the gains

_SUMMED = 0.2  # the most of an integral's change, in root mean square, that other features miss
_KEPT = 0.5  # of its starting value, the least that is left at the end. A regulated state decays
_PRICED = 0.1  # of the cost's spread: a feature that accounts for more is one to regulate


@dataclass(frozen=True)
class EpisodeLog:
    """Episodes end to end, oldest first. Each has one more row than it has steps.

    Attributes
    ----------
    features : (n_rows, n_features)
    commands : (n_rows, n_actions)
        The actions before clipping. An episode's last row is zero, as it is in `costs`.
    costs : (n_rows,)
    lengths : (n_episodes,)
    """

    features: Floats
    commands: Floats
    costs: Floats
    lengths: Ints

    @classmethod
    def of(cls, batch: EpisodeBatch) -> Self:
        ends = batch.lengths.cumsum()
        return cls(
            np.insert(batch.features, ends, batch.successors[ends - 1], axis=0),
            np.insert(batch.actions, ends, 0.0, axis=0),
            np.insert(batch.costs, ends, 0.0),
            batch.lengths,
        )

    @cached_property
    def ages(self) -> Ints:
        """Each row's position in its episode."""
        firsts = (self.lengths + 1).cumsum() - self.lengths - 1
        return np.asarray(np.arange(len(self.costs)) - np.repeat(firsts, self.lengths + 1))

    @cached_property
    def steps(self) -> Ints:
        """The rows at which an action was taken."""
        return np.flatnonzero(self.ages[1:] > 0)

    @cached_property
    def held(self) -> Floats:
        """At each row, the features as the episode began if they are held integrals, or else 0."""
        lasts = (self.lengths + 1).cumsum() - 1
        firsts = lasts - self.lengths
        flags = held_integrals(self.features, self.commands, self.costs, firsts, lasts)
        return np.repeat(self.features[firsts] * flags, self.lengths + 1, axis=0)

    @cached_property
    def rest(self) -> Floats:
        """At each row, the action that `held` called for: where the plant rested beforehand."""
        if not self.held.any():
            return np.zeros_like(self.commands)
        parts = zip(*map(self.split, (self.features, self.commands, self.held)), strict=True)
        return np.vstack([held @ np.linalg.lstsq(x[:-1], v[:-1])[0] for x, v, held in parts])

    def split(self, rows: Floats) -> Sequence[Floats]:
        """Cut an array with an entry for each row into episodes."""
        return np.split(rows, (self.lengths + 1).cumsum()[:-1])

    def extended(self, batch: EpisodeBatch, memory: float | None = None) -> Self:
        """Add `batch`. A `memory` below 1 keeps what it would weigh: 1 / (1 - memory) batches."""
        new = self.of(batch)
        joined = type(self)(
            np.concatenate([self.features, new.features]),
            np.concatenate([self.commands, new.commands]),
            np.concatenate([self.costs, new.costs]),
            np.concatenate([self.lengths, new.lengths]),
        )
        room = np.inf if memory in (None, 1) else len(batch.costs) / (1 - (memory or 0))
        return joined.latest(min(room, _MOST_STEPS), _FEWEST_EPISODES)

    def latest(self, n_steps: float, n_episodes: int) -> Self:
        """Return the latest episodes that fit in `n_steps`, and at least `n_episodes` of them."""
        kept = max(n_episodes, int(np.sum(self.lengths[::-1].cumsum() <= n_steps)))
        lengths = self.lengths[-kept:]
        rows = slice(-int(lengths.sum()) - len(lengths), None)
        return type(self)(self.features[rows], self.commands[rows], self.costs[rows], lengths)

    def lagged(self, signals: Floats, lag: int) -> Floats:
        """Return `signals` as they were `lag` steps before each step; zero before the episode."""
        rows = self.steps
        return np.where((self.ages[rows] >= lag)[:, None], signals[np.maximum(rows - lag, 0)], 0.0)


def logged(log: EpisodeLog | None, batch: EpisodeBatch, memory: float | None = None) -> EpisodeLog:
    """Return `log`, which may not have begun, with `batch` added."""
    if log is None:
        return EpisodeLog.of(batch).latest(_MOST_STEPS, _FEWEST_EPISODES)
    return log.extended(batch, memory)


def held_integrals(
    features: Floats, commands: Floats, costs: Floats, firsts: Ints, lasts: Ints
) -> Bools:
    """Flag the features that sum others, begin away from 0, stay there, and cost nothing.

    A running loop's integral holds its valve open, and is rescaled when the gains change so that
    the valve does not jump. Other gains would therefore have begun from the same action, and not
    from the same integral. Episodes lie end to end, and `firsts` and `lasts` are their rows.
    """
    starts, steps = features[firsts], np.delete(np.arange(len(costs)), lasts)
    held = np.sum(starts * features[lasts], axis=0) > _KEPT * np.sum(starts**2, axis=0)
    for j in np.flatnonzero(held):
        others = np.delete(np.hstack([features[steps], features[steps + 1]]), [j, j + len(held)], 1)
        change = features[steps + 1, j] - features[steps, j]
        others, change = others[change != 0], change[change != 0]  # anti-windup may stop it
        missed = change - others @ np.linalg.lstsq(others, change)[0]
        held[j] = np.linalg.norm(missed) < _SUMMED * np.linalg.norm(change)
    if held.any():
        signals, paid = np.abs(np.hstack([features, commands])[steps]), costs[steps]
        design = np.hstack([signals, signals**2])
        design = (design - design.mean(axis=0)) / (design.std(axis=0) + 1e-300)
        shares = nnls(design, paid - paid.mean(), maxiter=100 * design.shape[1])[0]
        held &= shares.reshape(2, -1).sum(axis=0)[: len(held)] <= _PRICED * paid.std()
    return np.asarray(held)
