"""Hold a feature at the edge of what has been learned, and say how much that leaves in doubt."""

from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import TaskRuns
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.experts.group import ExpertGroup
from headstart.predict.hierarchical.statistics import Past

_OWN_REACH = 2.0  # times as far as the task's own rows go


class Restrained(NamedTuple):
    """Grouped rows, in which each far one follows a copy that is held within reach.

    The copy is forecast and has no weight. The row itself is learned as it is, so that a task
    whose features really lie out there comes to know them.

    Attributes
    ----------
    sources : (n_rows + n_far,)
        The given row that each one stands for.
    asked, learned : (n_rows,)
        Where each given row's forecast and site are.
    doubt : (n_rows,)
        The variance of what the line would have added, had it gone on.
    """

    rows: Floats
    starts: Ints
    observed: Observed
    sources: Ints
    asked: Ints
    learned: Ints
    doubt: Floats


def restrain(
    rows: Floats, runs: TaskRuns, observed: Observed, past: Past, group: ExpertGroup
) -> Restrained:
    """Restrain standardised rows that lie beyond both the population's reach and their task's."""
    reach, held = group.scaling.reach, rows.copy()
    for t in np.unique(runs.owners[(np.abs(rows) > reach).any(axis=1)]):
        own, before = slice(*runs.starts[t : t + 2]), past.rows[slice(*past.starts[t : t + 2])]
        squares = np.sum(before**2, axis=0)
        known = np.sqrt(squares * past.counts[t] / max(squares[0], 1e-300))
        learned = np.abs(rows[own]) * (observed.weight[own, None] > 0)
        farthest = np.maximum.accumulate(np.vstack([known, learned[:-1]]))
        limit = np.maximum(reach, _OWN_REACH * farthest)
        held[own] = np.clip(rows[own], -limit, limit)

    filters, excess = group.filters, (rows - held)[:, :-1]
    slopes = filters.means[0] ** 2 + np.sum(filters.roots[0] ** 2, axis=1)
    copies = 1 + excess.any(axis=1)
    ends, sources = copies.cumsum(), np.repeat(np.arange(len(rows)), copies)
    asked, both, weighed = ends - copies, rows[sources], observed.take(sources)
    both[asked] = held
    weighed.weight[asked[copies > 1]] = 0.0
    doubt = np.minimum(excess**2 @ slopes * group.units.scale**2, 1e300)
    return Restrained(
        both, np.append(0, ends)[runs.starts], weighed, sources, asked, ends - 1, doubt
    )
