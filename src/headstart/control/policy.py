"""The linear-Gaussian policy that a learner hands out."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils.arrays import Floats
from headstart.control._checks import finite
from headstart.errors import InputError


@dataclass(frozen=True, eq=False)
class Policy:
    """Acts by u = gains @ features + noise * N(0, I), in the user's units.

    It is a snapshot: later updates do not change it.

    Attributes
    ----------
    gains : (n_actions, n_features)
    noise : (n_actions,)
        The standard deviation of the exploration.
    action_limits : (2, n_actions) or None
        The lowest and highest value that `act` returns.
    rng : numpy.random.Generator
        The source of the exploration.
    """

    gains: Floats
    noise: Floats
    _: KW_ONLY
    action_limits: Floats | None = None
    rng: np.random.Generator = field(default_factory=np.random.default_rng, repr=False)

    def act(self, features: ArrayLike, *, explore: bool = True) -> Floats:
        """Return the action to apply, clipped to `action_limits`.

        `features` is (n_features,), or has one such row for each action wanted.
        """
        return self.clip(self.sample(features, explore=explore))

    def sample(self, features: ArrayLike, *, explore: bool = True) -> Floats:
        """Return an action before clipping, which is what an `Episode` records."""
        rows = np.atleast_1d(finite(features, "features"))
        if rows.shape[-1] != self.gains.shape[1]:
            raise InputError(f"expected {self.gains.shape[1]} features, got shape {rows.shape}")
        mean = rows @ self.gains.T
        return mean + self.noise * self.rng.standard_normal(mean.shape) if explore else mean

    def clip(self, actions: Floats) -> Floats:
        """Return `actions` within `action_limits`."""
        if self.action_limits is None:
            return actions
        return np.asarray(np.clip(actions, self.action_limits[0], self.action_limits[1]))
