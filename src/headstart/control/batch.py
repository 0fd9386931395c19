"""Checked episodes in the learner's units, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class EpisodeBatch:
    """The steps of some episodes of one task.

    Attributes
    ----------
    features, successors : (n_steps, n_features)
        Before and after each step.
    actions : (n_steps, n_actions)
    costs : (n_steps,)
    lengths, terminated : (n_episodes,)
    gains : (n_episodes, n_actions, n_features)
    noise : (n_episodes, n_actions)
        With `gains`, the policy that acted.
    """

    features: Floats
    successors: Floats
    actions: Floats
    costs: Floats
    lengths: Ints
    terminated: Bools
    gains: Floats
    noise: Floats

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(b, f.name) for b in batches]) for f in fields(cls)))

    def last(self) -> Self:
        """Return the last episode alone."""
        counts = [self.lengths[-1]] * 4 + [1] * 4
        return type(self)(
            *(getattr(self, f.name)[-n:] for f, n in zip(fields(self), counts, strict=True))
        )

    def by_episode(self, values: Floats) -> Floats:
        """Sum per-step `values` within each episode."""
        return np.add.reduceat(values, np.cumsum(self.lengths) - self.lengths)

    def by_step(self, values: Floats) -> Floats:
        """Repeat per-episode `values` at each step."""
        return np.repeat(values, self.lengths, axis=0)
