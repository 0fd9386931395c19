"""Find a limit that nobody stated: on an action or, in velocity form, on its running sum."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from headstart._utils.arrays import Floats
from headstart.control.estimators.lagged.costs import CostFormula, cost_terms
from headstart.control.estimators.lagged.log import EpisodeLog

_MOST_STEPS = 2400  # several episodes, among which some should saturate
_MOST_SIGNALS = 12  # each try fits a cost formula, which must stay quick
_EXACT = 1e-6  # of the costs' variance: a formula this good leaves nothing to find
_CLEAR = 0.1  # a limit must leave at most this share of what was unexplained without it
_LEVELS = np.geomspace(0.1, 1, 9)  # of the largest value commanded


def stated_limits(action_limits: Floats | None, n_actions: int) -> Floats:
    """Return the (4, n_actions) limits that `kernels.run` takes."""
    limits = np.repeat([[-np.inf], [np.inf], [-np.inf], [np.inf]], n_actions, axis=1)
    if action_limits is not None:
        limits[:2] = action_limits
    return limits


def with_hidden_limits(log: EpisodeLog, stated: Floats, earlier: Floats | None) -> Floats:
    """Add to `stated` the limits under which the logged costs follow a formula.

    A cost on the action, or on its change, is paid on what was applied, so it shows where a
    command was cut short. The limits found `earlier` stand for as long as they explain the costs.
    """
    log, (n, m) = log.latest(_MOST_STEPS, 1), (log.features.shape[1], stated.shape[1])
    if n + m > _MOST_SIGNALS:
        return stated

    def misfit(limits: Floats) -> float:
        terms = cost_terms(log, log.features, log.applied(limits))
        return CostFormula.sparse(terms, log.costs[log.steps]).unexplained

    best, least = stated, misfit(stated)
    if earlier is not None and (then := misfit(earlier)) <= max(least, _EXACT):
        best, least = earlier, then
    sums = np.concatenate([part.cumsum(axis=0) for part in log.split(log.commands)])
    for action in np.flatnonzero(np.isinf(stated[:2]).all(axis=0)):
        for low, reached in (2, sums), (0, log.commands):
            # Both ends together, then each alone, since a valve seldom rests in mid-range.
            for ends in [low, low + 1], [low], [low + 1]:
                if least < _EXACT or (len(ends) == 1 and np.isinf(best[low, action])):
                    continue
                largest = np.abs(reached[:, action]).max()
                best, least = _improved(best, least, misfit, ends, int(action), largest)
    return best if least < max(_CLEAR * misfit(stated), _EXACT) else stated


def _improved(
    limits: Floats,
    least: float,
    misfit: Callable[[Floats], float],
    ends: list[int],
    action: int,
    largest: float,
) -> tuple[Floats, float]:
    """Move the rows `ends` of one action's limits to where `misfit` is least, and return it too."""

    def moved(level: float) -> Floats:
        tried = limits.copy()
        tried[ends, action] = [level * largest * (1 if end % 2 else -1) for end in ends]
        return tried

    misfits = [misfit(moved(level)) for level in _LEVELS]
    at = int(np.argmin(misfits))
    if not misfits[at] < misfits[-1] * (1 - _EXACT):
        return limits, least
    around = _LEVELS[max(at - 1, 0)], _LEVELS[min(at + 1, len(_LEVELS) - 1)]
    found = minimize_scalar(lambda x: misfit(moved(x)), bounds=around, options={"xatol": 1e-4})
    return (moved(found.x), found.fun) if found.fun < least else (limits, least)
