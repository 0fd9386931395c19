"""Choose the experts that stay awake between two refits. The others cost nothing until the next.

The pool's first expert makes the sites, and never rests.
"""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.hedge import Scorer
from headstart.predict.hierarchical.contexts import UNLIKE
from headstart.predict.hierarchical.experts import (
    EXPERTS,
    flexible_experts,
    linear_experts,
)
from headstart.predict.hierarchical.state import PoolState

LEAST_ROWS = 2**14  # with fewer, every expert is quick and no verdict is sure
_AFFORDABLE = 0.002  # of the held-out loss, in any account: 0.1% of a root mean squared error


def may_rest(state: PoolState, n_rows: int) -> bool:
    """Say whether experts may rest in a pool that has `n_rows` rows."""
    return n_rows >= LEAST_ROWS and len(state.experts) > 2 and bool(linear_experts(state.experts))


def leaders(state: PoolState) -> list[str]:
    """Return the experts that have done best in some account, and those that never rest."""
    weights, kept = state.weights, set(_tireless(state))
    for account, hedge in enumerate(weights.contexts):
        if account != UNLIKE and hedge.totals.any():
            kept.add(state.experts[weights.awake[hedge.totals.argmin()] % len(state.experts)])
    return [name for name in state.experts if name in kept]


def needed(state: PoolState, trials: list[tuple[Scorer, Floats]]) -> list[str]:
    """Return experts that do as well as all, given each account's held-out rows and weights.

    Trees cost most, so the flexible experts are the first to go if they can all go.
    """
    names = np.resize(state.experts, len(state.weights.names))
    budgets = [(1 + _AFFORDABLE) * _loss(scorer, weights) for scorer, weights in trials]
    alone = [scorer.loss(scorer.values).sum(axis=1) for scorer, _ in trials]

    def suffices(experts: list[str]) -> bool:
        kept = np.isin(names, experts)
        return all(
            own[kept].min() <= budget or _loss(scorer, weights * kept) <= budget
            for (scorer, weights), own, budget in zip(trials, alone, budgets, strict=True)
        )

    most = np.max([weights for _, weights in trials], axis=0)
    by_weight = sorted(state.experts, key=lambda name: most[names == name].max())
    awake, tireless = state.experts, _tireless(state)
    for some in [flexible_experts(awake), *([name] for name in by_weight)]:
        fewer = [name for name in awake if name not in some or name in tireless]
        if fewer != awake and suffices(fewer):
            awake = fewer
    return awake


def positions(state: PoolState, experts: list[str]) -> Ints:
    """Return where these experts are among the weights' names. Each may have several copies."""
    return np.flatnonzero(np.isin(np.resize(state.experts, len(state.weights.names)), experts))


def restarted(state: PoolState, awake: list[str], weights: dict[int, Floats]) -> PoolState:
    """Return the state whose weights cover only these experts, and start again in some accounts."""
    resting = np.delete(np.arange(len(state.weights.names)), positions(state, awake))
    return replace(state, weights=state.weights.restarted(weights, resting.tolist()))


def _tireless(state: PoolState) -> list[str]:
    """Return at least two experts, as the weights' bound needs."""
    first, *others = state.experts
    return [first, *([name for name in others if not EXPERTS[name].may_rest] or others[:1])]


def _loss(scorer: Scorer, weights: Floats) -> float:
    if not weights.any():
        return np.inf
    return float(scorer.loss(weights @ scorer.values / weights.sum()).sum())
