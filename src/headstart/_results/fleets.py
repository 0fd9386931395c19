"""What happened in a fleet's run: `workflows` fills these records, and `report` draws them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True)
class TaskRun:
    """One task's rounds in one run.

    Attributes
    ----------
    costs, diverged : (n_episodes,)
        Each episode's summed cost, exploration included, and whether it ran away.
    episodes_before : (n_rounds + 1,)
        How many episodes the task had had when each policy was handed out. The last is the final
        policy, which has not run.
    gains : (n_rounds + 1, n_actions, n_features)
    margins : (n_rounds + 1,)
        Each policy's least margin to its limits; infinite without limits.
    gaps : (n_rounds + 1,) or None
        Each policy's noise-free cost over the least that the limits allow, minus 1.
    """

    name: str
    costs: Floats
    diverged: Bools
    episodes_before: Ints
    gains: Floats
    margins: Floats
    gaps: Floats | None

    def episodes_until(self, gap: float) -> int:
        """Return how many episodes came before the first policy within `gap`, or all of them."""
        within = np.flatnonzero(self.gaps is not None and self.gaps <= gap)
        return int(self.episodes_before[within[0] if len(within) else -1])


@dataclass(frozen=True, kw_only=True)
class Trajectories:
    """One task's features from one start, without exploration: under its safe and final gains."""

    task: str
    before: Floats
    after: Floats


@dataclass(frozen=True, kw_only=True)
class FleetResult:
    """A run, with each baseline's runs on the same plants, and the learner's `summary`."""

    fleet: str
    summary: dict[str, Any]
    runs: list[TaskRun]
    baselines: dict[str, list[TaskRun]]
    trajectories: Trajectories
