"""Which set of weights a row is served with.

The best expert for a task's first rows is not the best for its 500th, and neither may suit a task
that is unlike the others.
"""

from bisect import bisect

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.families.base import Family, Forecast
from headstart.predict.hierarchical.experts import EXPERTS

# Context 0 is for tasks unlike the others, and context i + 1 for those that have seen at least
# ROWS_SEEN[i] rows: none, few, about as many as a line needs, and plenty.
_ROWS_SEEN = [0, 1, 32, 256]
ROWS_SEEN = np.array(_ROWS_SEEN)
N_CONTEXTS = 1 + len(ROWS_SEEN)
UNLIKE, NEW = 0, 1
_UNLIKE_SURPRISE = 8.0  # under any expert: errors nearly three times the usual size


def choose_contexts(rows_seen: Ints, forecast: Forecast | None = None) -> Ints:
    """Return each row's context. With no `forecast`, its task is taken to be ordinary."""
    if forecast is None:
        return ROWS_SEEN.searchsorted(rows_seen, side="right")
    if len(rows_seen) == 1:  # NumPy takes longer to start than Python to finish
        is_usual = max(forecast.surprise[:, 0].tolist()) <= _UNLIKE_SURPRISE
        return np.array([bisect(_ROWS_SEEN, rows_seen.item()) * is_usual])
    usual: Bools = forecast.surprise.max(axis=0) <= _UNLIKE_SURPRISE
    return choose_contexts(rows_seen) * usual


def starting_weights(experts: list[str], family: Family) -> Floats:
    """Return the (n_contexts, n_experts) weights before any evidence."""
    copies = len(family.expert_names(experts)) // len(experts)
    records = [EXPERTS[name] for name in experts] * copies
    weights = np.tile([expert.prior_weight for expert in records], (N_CONTEXTS, 1))
    if any(varies := [expert.has_task_effects for expert in records]):
        weights[UNLIKE] = varies
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
