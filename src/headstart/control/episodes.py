"""One run of a policy on a plant: as the user reports it, and as the learner holds it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control._checks import numbers
from headstart.errors import InputError, LimitError
from headstart.storage.pickles import public

LARGEST = 1e50  # sums of fourth powers must not overflow
_SHORTEST_STILL = 5  # steps; a coarse sensor may well repeat itself for fewer
_REUSED = (
    "are the same at every step. If one array was reused and changed in place, record a copy of it"
)


@public("headstart.control")
@dataclass(frozen=True, eq=False)
class Episode:
    """What was seen, done and paid at each step.

    Attributes
    ----------
    features : (n_steps + 1, n_features)
        The last row is where the last action led.
    actions : (n_steps, n_actions)
        As the policy drew them, before any clipping.
    costs : (n_steps,)
        Lower is better: pass minus the rewards. Leave it out if the task has a cost function.
    diverged : bool
        The plant ran away. Nothing is fitted to the episode, which alone may hold NaN or infinity,
        and the policy retreats.
    terminated : bool
        The task itself ended, so no cost follows the last step. A time limit is not a termination.
    gains, noise : arrays or None
        The policy that acted, where that was not the last one asked for. Without noise, gains
        that are left out are read from the actions.
    """

    features: Floats
    actions: Floats
    costs: Floats = field(default_factory=lambda: np.zeros(0))
    _: KW_ONLY
    diverged: bool = False
    terminated: bool = False
    gains: Floats | None = None
    noise: Floats | None = None


def checked_steps(
    episode: Episode, n_features: int, n_actions: int, where: str
) -> tuple[Floats, Floats, Floats]:
    """Return copies of the features, actions and costs, or an error that starts with `where`."""
    costs = numbers(episode.costs, f"{where}: costs")
    if costs.ndim == 2 and costs.shape[1] == 1:
        costs = costs[:, 0]
    if costs.ndim != 1 or not (len(costs) or episode.diverged):
        raise InputError(f"{where}: costs must hold one number a step, got shape {costs.shape}")
    features = _rows(episode.features, (len(costs) + 1, n_features), f"{where}: features")
    actions = _rows(episode.actions, (len(costs), n_actions), f"{where}: actions")
    # A runaway may overflow, and refusing its report would keep the policy that caused it.
    if not episode.diverged:
        for name, values in ("features", features), ("actions", actions), ("costs", costs):
            if not np.vdot(values, values) < LARGEST**2:
                _refuse(values, name, where)
        if _stands_still(features, actions, costs):
            raise InputError(f"{where}: features {_REUSED}", column="features")
        if _is_one_object(episode.actions) and actions.any():
            raise InputError(f"{where}: actions {_REUSED}", column="actions")
    return features, actions, costs


def _stands_still(features: Floats, actions: Floats, costs: Floats) -> bool:
    """Say whether the features stand still while the actions or costs move.

    Rows of 0 and 1 are a bias or a placeholder. The first row may be a copy of its own.
    """
    if len(costs) < _SHORTEST_STILL or (features[1:] != features[-1]).any():
        return False
    moving = (actions[1:] != actions[-1]).any() or (costs[1:] != costs[-1]).any()
    return bool(moving and not np.isin(features[-1], (0, 1)).all())


def _is_one_object(rows: object) -> bool:
    if not isinstance(rows, list | tuple) or len(rows) < _SHORTEST_STILL:
        return False
    return isinstance(rows[0], np.ndarray) and all(row is rows[0] for row in rows)


def _refuse(values: Floats, name: str, where: str) -> None:
    bad = np.argwhere(~np.isfinite(values))
    if len(bad):
        raise InputError(
            f"{where}, step {bad[0, 0]}: {name} hold NaN or infinity",
            column=name,
            row=int(bad[0, 0]),
        )
    raise LimitError(
        f"{where}: {name} pass {LARGEST:g}; report a runaway with diverged=True", column=name
    )


def _rows(value: Floats, shape: tuple[int, int], name: str) -> Floats:
    array = numbers(value, name)
    if array.ndim == 1 and (shape[1] == 1 or not array.size):
        array = array.reshape(-1, shape[1])
    if array.shape != shape:
        raise InputError(
            f"{name} must have shape {shape}, got {array.shape} "
            "(features have one more row than actions and costs)"
        )
    return array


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
