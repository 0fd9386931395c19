"""A task's recent episodes, kept whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.control.batch import EpisodeBatch
from headstart.control.estimators.lagged import kernels
from headstart.control.estimators.lagged.operating_point import held_integrals

_MOST_STEPS = 6000  # enough for a few hundred coefficients, and fitted in a tenth of a second
_FEWEST_EPISODES = 4  # however long they are, since it takes several to vary the gains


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

    def applied(self, limits: Floats) -> Floats:
        """Return the commands within `limits`, which is as `kernels.run` takes it."""
        n, m = self.features.shape[1], self.commands.shape[1]
        nothing = np.zeros((n, n + m)), np.zeros((n, m * (n + 1)))
        parts = *nothing, limits, self.lengths, self.features
        return kernels.run(*parts, np.zeros((m, n)), self.commands, True)[1]

    def lagged(self, signals: Floats, lag: int) -> Floats:
        """Return `signals` as they were `lag` steps before each step; zero before the episode."""
        rows = self.steps
        return np.where((self.ages[rows] >= lag)[:, None], signals[np.maximum(rows - lag, 0)], 0.0)


def logged(log: EpisodeLog | None, batch: EpisodeBatch, memory: float | None = None) -> EpisodeLog:
    """Return `log`, which may not have begun, with `batch` added."""
    if log is None:
        return EpisodeLog.of(batch).latest(_MOST_STEPS, _FEWEST_EPISODES)
    return log.extended(batch, memory)
