"""What a report reads from a fleet's run, and the run in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headstart._results.evaluation import is_clear
from headstart._results.fleets import FleetResult, TaskRun
from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.control.constraints.polytope import TOLERANCE
from headstart.report.words import Answer, less_or_more, method_name


@dataclass(frozen=True)
class Saving:
    """The share of a baseline's cost that was avoided, and on how many plants any was."""

    saved: float
    clear: bool
    n_cheaper: int
    n_plants: int


def own_name(result: FleetResult) -> str:
    return method_name(result.summary["method"])


def saving(result: FleetResult, baseline: str, n_episodes: int | None = None) -> Saving | None:
    """Compare costs over each plant's first `n_episodes`, or all, where both methods ran them."""
    pairs = []
    for own, other in zip(result.runs, result.baselines[baseline], strict=True):
        first = int(own.episodes_before[0])
        theirs = other.costs[first:n_episodes][: len(own.costs)]
        if len(theirs):
            pairs.append((own.costs[: len(theirs)].sum(), theirs.sum()))
    if not pairs:
        return None
    own_costs, other_costs = np.array(pairs).T
    gains, total = other_costs - own_costs, abs(other_costs.sum())
    saved = float(gains.sum() / total) if total else 0.0
    return Saving(
        saved, is_clear(saved, own_costs, other_costs), int(np.sum(gains > 0)), len(gains)
    )


def limited_margins(result: FleetResult) -> Floats:
    """Return the margin of every policy whose task has limits."""
    margins: Floats = np.concatenate([run.margins for run in result.runs])
    return margins[np.isfinite(margins)]


def n_broken(result: FleetResult) -> int:
    return int(np.sum(limited_margins(result) < -TOLERANCE))


def n_diverged(runs: Sequence[TaskRun]) -> int:
    return sum(int(run.diverged.sum()) for run in runs)


def fleet_answer(result: FleetResult) -> Answer:
    """Say whether the plants cost less than they would alone, and whether the limits held."""
    found = saving(result, "alone") if "alone" in result.baselines else None
    safety = _safety(result)
    if found is None:
        n_episodes = sum(len(run.costs) for run in result.runs)
        return Answer(
            "mixed",
            f"{counted(n_episodes, 'episode')} on {counted(len(result.runs), 'plant')}.",
            f"None ran beside learning alone, so this cannot say whether transfer helps. {safety}",
        )
    figures = (
        f"With {own_name(result)}, the episodes cost {less_or_more(found.saved)} in all than when "
        f"each plant learns alone. It was cheaper on {found.n_cheaper:,} of "
        f"{counted(found.n_plants, 'plant')}. {_rivals(result)}{safety}"
    )
    if not found.clear:
        return Answer("mixed", "Transfer does not clearly help this fleet.", figures)
    if found.saved < 0:
        return Answer("bad", "Transfer does not help this fleet.", figures)
    if n_broken(result):
        return Answer("mixed", "Transfer lowers the cost, but limits were broken.", figures)
    return Answer("good", "Transfer helps this fleet.", figures)


def _rivals(result: FleetResult) -> str:
    """Name the other baselines that were not clearly beaten."""
    names = [
        method_name(baseline)
        for baseline in result.baselines
        if baseline != "alone"
        and (found := saving(result, baseline))
        and not (found.clear and found.saved > 0)
    ]
    return f"It did not clearly beat {' or '.join(names)}. " if names else ""


def _safety(result: FleetResult) -> str:
    n_policies, broken = len(limited_margins(result)), n_broken(result)
    if not n_policies:
        return "The plants have no limits on their gains."
    if broken:
        return f"Of {n_policies:,} policies, {broken:,} broke their limits."
    return "Every policy kept to its limits."
