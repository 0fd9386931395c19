"""Hide a lone wild target, such as a slip of the decimal point, from the experts.

A *slip* is many times larger than every earlier row of a series that is seldom 0. A second such
row is therefore believed, be it a new level or a spike that recurs. The row itself is kept.
"""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.forecasting.series import Series

_RATIO = 8.0
_WITNESSES = 4  # rows that are not 0. A series' first rows are judged by the next ones.
_WEIGHT = 1e-4
_FEWEST_FOR_A_PATTERN, _SHARE_OF_TASKS = 3, 0.05


def are_slips_rare(series: Series) -> bool:
    """Say whether few tasks have one. Where many do, spikes are how the fleet behaves."""
    n_slips = len(_slips(series.rows.target, series.starts)[0])
    return n_slips < max(_FEWEST_FOR_A_PATTERN, _SHARE_OF_TASKS * len(series))


def without_slips(series: Series) -> Series:
    """Give each slip its neighbour's target, and next to no weight."""
    slips, neighbours = _slips(series.rows.target, series.starts)
    if not len(slips):
        return series
    target, weight = series.rows.target.copy(), series.rows.weight.copy()
    target[slips], weight[slips] = target[neighbours], _WEIGHT * weight[slips]
    return replace(series, rows=replace(series.rows, target=target, weight=weight))


@compiled
def _slips(targets: Floats, starts: Ints) -> tuple[Ints, Ints]:
    """Return the rows that are slips, and for each a row beside it."""
    neighbours = np.full(len(targets), -1)
    for run in range(len(starts) - 1):
        first, stop, largest, n_known = starts[run], starts[run + 1], 0.0, 0
        for i in range(first, stop):
            top, n_above, n_others = largest, n_known, i - first
            for j in range(i + 1, min(first + _WITNESSES + 1, stop)):
                top, n_above = max(top, abs(targets[j])), n_above + (targets[j] != 0)
                n_others += 1
            if n_above >= max(_WITNESSES, 0.75 * n_others) and abs(targets[i]) > _RATIO * top:
                neighbours[i] = i - 1 if i > first else i + 1
            largest, n_known = max(largest, abs(targets[i])), n_known + (targets[i] != 0)
    slips = np.flatnonzero(neighbours >= 0)
    return slips, neighbours[slips]
