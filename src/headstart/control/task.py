"""A learner's record of one plant, and the one gate through which its gains change."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.batch import Batch
from headstart.control.constraints.polytope import Polytope, pull_back
from headstart.control.constraints.projection import repair


@dataclass(kw_only=True, eq=False)
class Task:
    """Fields are in the user's units, so that the gains checked are the gains handed out.

    Methods see `coefficients`: the gains between scaled features and scaled actions, by rows.
    """

    index: int
    name: str
    constraint: Polytope
    gains: Floats
    safe_gains: Floats
    noise: Floats
    action_limits: Floats | None
    descriptors: Floats | None
    weight: float
    unit: Floats  # gains.ravel() = unit * coefficients
    n_episodes: int = 0
    n_steps: int = 0
    n_retreats: int = 0

    @property
    def coefficients(self) -> Floats:
        return self.gains.ravel() / self.unit

    @property
    def safe_coefficients(self) -> Floats:
        return self.safe_gains.ravel() / self.unit

    @property
    def halfway_to_safety(self) -> Floats:
        return (self.coefficients + self.safe_coefficients) / 2

    @cached_property
    def limits(self) -> Polytope:
        """The constraint on the coefficients."""
        return pull_back(self.constraint, np.diag(self.unit))

    def acts_like(self, episode: Batch) -> bool:
        """Say whether the gains act more like an episode's than like the safe ones, on its states.

        Gains that have already retreated from that episode's lie halfway, and do not.
        """
        states = episode.features[np.abs(episode.features).max(axis=1) < 1e100]
        own, shape = self.coefficients, self.gains.shape
        to_episode, to_safety = (
            np.linalg.norm(states @ (other - own).reshape(shape).T / episode.noise)
            for other in (episode.gains.ravel(), self.safe_coefficients)
        )
        return bool(to_episode <= 0.9 * to_safety)

    def difference_from(self, other: "Task") -> str | None:
        """Name a term on which `other` was added and this task was not, if there is one."""
        theirs = other._terms()
        for name, ours in self._terms().items():
            if ours.shape != theirs[name].shape or not np.allclose(ours, theirs[name], 1e-12, 0):
                return name
        return None

    def _terms(self) -> dict[str, Floats]:
        limits = self.constraint.A, self.constraint.b, *astuple(self.constraint._folds)
        terms = {
            "limits": np.concatenate([part.ravel() for part in limits]),
            "safe gains": self.safe_gains,
            "descriptors": self.descriptors,
            "noise": self.noise,
            "action limits": self.action_limits,
            "weight": self.weight,
            "scales": self.unit,
        }
        return {name: np.asarray([] if term is None else term) for name, term in terms.items()}

    def checked(self, coefficients: Floats | None) -> Floats | None:
        """Return the gains for `coefficients` if they meet the constraint, or else None."""
        gains = None if coefficients is None else repair(self.constraint, self.unit * coefficients)
        return None if gains is None else gains.reshape(self.gains.shape)

    def adopt(self, coefficients: Floats | None) -> bool:
        """Move to `coefficients` if they meet the constraint; return whether they did."""
        gains = self.checked(coefficients)
        if gains is not None:
            self.gains = gains
        return gains is not None


class Method(Protocol):
    """A way to learn. It is a dataclass of its whole state, and moves gains by `Task.adopt`."""

    def admit(self, task: Task, tasks: list[Task]) -> None:
        """Make room for `task`, the last of `tasks`, or raise and change nothing."""

    def start(self, task: Task) -> None:
        """Choose the policy of a task that has no episodes yet."""

    def learn(self, task: Task, batch: Batch, tasks: list[Task]) -> None:
        """Improve the policy."""

    def retreat(self, task: Task) -> None:
        """Move towards the safe gains, because an episode diverged."""
