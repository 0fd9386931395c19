"""What the published experiments found when they were run again."""

from dataclasses import dataclass

import numpy as np

from headstart._utils.arrays import Floats, Ints

ORACLE, NO_TRANSFER = "oracle", "no transfer"
EACH_ALONE, BY_ELLA = "each task alone", "ELLA"


@dataclass(frozen=True)
class ProblemSize:
    """A dictionary problem's tasks, the rows of each, and the dictionary's shape."""

    n_tasks: int
    n_rows: int
    n_features: int
    n_atoms: int


@dataclass(frozen=True)
class DictionaryExperiment:
    """`curves` maps each method to its summed squared loss on each task, (n_runs, n_tasks)."""

    name: str
    problem: ProblemSize
    curves: dict[str, Floats]

    def totals(self, method: str) -> Floats:
        """Return each run's total loss."""
        return np.asarray(self.curves[method].sum(axis=1))

    def late_ratios(self, method: str) -> Floats:
        """Return each run's loss over the last third of the tasks, as a ratio to the oracle's."""
        late = slice(-(self.problem.n_tasks // 3), None)
        own, oracle = (self.curves[name][:, late].sum(axis=1) for name in (method, ORACLE))
        return np.asarray(own / oracle)

    def figures(self) -> dict[str, dict[str, float]]:
        """Return each method's means over the runs, and the spread of its total."""
        return {
            method: {
                "total": float(self.totals(method).mean()),
                "sd": float(self.totals(method).std(ddof=len(curve) > 1)),
                "late_ratio": float(self.late_ratios(method).mean()),
                "worst_late_ratio": float(self.late_ratios(method).max()),
            }
            for method, curve in self.curves.items()
        }


@dataclass(frozen=True)
class EllaExperiment:
    """Each method's score in each run, (n_runs,), and the settings that ELLA chose in each.

    `metric` is "RMSE" or "AUC", as a mean over tasks. `n_small_tasks` were too small to split.
    """

    metric: str
    n_tasks: int
    n_rows: int
    n_small_tasks: int
    scores: dict[str, Floats]
    settings: list[dict[str, float]]

    def figures(self) -> dict[str, dict[str, float]]:
        """Return each method's mean score, and its spread over the runs."""
        return {
            method: {"mean": float(scores.mean()), "sd": float(scores.std(ddof=len(scores) > 1))}
            for method, scores in self.scores.items()
        }


@dataclass(frozen=True, kw_only=True)
class MethodCurves:
    """One method on one system.

    Attributes
    ----------
    costs : (n_visits + 1,)
        Without constraints: the median task's noise-free cost after each visit to every task.
    observations_until_safe : (n_tasks,)
        With constraints: which of each task's rounds first had a policy within its limit, counted
        from 1. `n_visits + 2` means never, the final policy included.
    unsafe_share : float
        The share of all those policies that broke their limit.
    """

    costs: Floats
    observations_until_safe: Ints
    unsafe_share: float


@dataclass(frozen=True, kw_only=True)
class SystemComparison:
    """Each of `METHODS` on one system. `least_cost` is the median task's, under its own LQR."""

    system: str
    n_visits: int
    batch: int
    least_cost: float
    methods: dict[str, MethodCurves]
