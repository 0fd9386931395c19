"""Find the few targets that are many times too large, as a slip of the decimal point makes them."""

import numpy as np

from headstart._utils.arrays import Floats, Ints

_ALONE = 12.0  # times the excess of all but a few others: a long tail has no such gap
_MOST = 5  # more are a feature of the data
_BEYOND_INTERVAL = 5.0  # times the larger end of the row's 99% interval
_BEYOND_TASK = 20.0  # times the task's next largest target
_FEWEST_ROWS = 20  # to know what is usual from the table alone
_ROWS_FOR_A_MEDIAN = 4096


def beyond_intervals(targets: Floats, limits: Floats) -> Ints:
    """Return the rows whose targets dwarf the largest size that the model expected of them."""
    return _standing_alone(np.abs(targets) / np.maximum(limits, 1e-200), _BEYOND_INTERVAL)


def usual_size_if_dwarfed(targets: Floats) -> float | None:
    """Return the targets' usual size if the largest dwarfs it, which a typo needs."""
    sizes = np.abs(targets[targets != 0])
    if len(sizes) < _FEWEST_ROWS:
        return None
    usual = float(np.median(sizes[:: 1 + len(sizes) // _ROWS_FOR_A_MEDIAN]))
    return usual if sizes.max() >= _BEYOND_TASK * usual else None


def beyond_their_tasks(targets: Floats, tasks: Ints) -> Ints:
    """Return the rows whose targets dwarf their task's others, and the table's usual ones."""
    if (usual := usual_size_if_dwarfed(targets)) is None:
        return np.zeros(0, np.int64)
    sizes = np.abs(targets)
    owners = np.unique(tasks, return_inverse=True)[1]
    largest, others = np.zeros(owners.max() + 1), np.full(owners.max() + 1, usual)
    np.maximum.at(largest, owners, sizes)
    is_largest = sizes == largest[owners]
    is_largest &= np.bincount(owners, is_largest)[owners] == 1
    np.maximum.at(others, owners[~is_largest], sizes[~is_largest])
    return _standing_alone(sizes / others[owners], _BEYOND_TASK)


def _standing_alone(excess: Floats, least: float) -> Ints:
    most = min(_MOST, max(len(excess) // 4, 1))
    candidates = np.flatnonzero(excess >= least / _ALONE)
    order = candidates[np.argsort(-excess[candidates], kind="stable")]
    ranked = np.append(excess[order[: most + 1]], 0.0)
    gaps = np.flatnonzero((ranked[:-1] >= np.maximum(_ALONE * ranked[1:], least))[:most])
    return np.sort(order[: gaps[-1] + 1 if len(gaps) else 0])
