"""Which rows of a table are rows that a panel already has, and what becomes of those.

Among the rows of one task and time, a new row is an earlier one if it differs from it only in its
weight, or only in its target, or only in its other numbers. It then takes that row's place. A row
that differs more is a further row if nothing is left for it to correct, or if categories are known
to tell rows apart, as a channel does. Anything else has two readings.
"""

from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart._utils.hashing import ODD, Keys, ranks, row_hashes
from headstart.predict.forecasting.panel import Corrections, Panel, stamps_of
from headstart.predict.preprocessing.rows import Rows


class Revision(NamedTuple):
    """What a table does to a panel. Each array but `gone` has an entry for each of its rows.

    Attributes
    ----------
    is_repeat
        The row is in the panel as it stands.
    replaced
        The panel's row that this one corrects, or -1.
    gone
        The panel's rows that go, ascending.
    is_unclear
        The row may be a correction, or a further row.
    is_dropped, is_too_early
        It comes before the rows that are kept, and its task has had as many dropped, or has not.
    """

    is_repeat: Bools
    replaced: Ints
    gone: Ints
    is_unclear: Bools
    is_dropped: Bools
    is_too_early: Bools

    def corrections(self, rows: Rows) -> Corrections:
        """Return what the forecaster needs, given the table's rows."""
        at = self.replaced >= 0
        is_counted = (rows.weight * rows.exposure > 0)[at]
        return Corrections(
            self.gone, self.replaced[at], np.where(is_counted, rows.target[at], np.inf)
        )


def revision(panel: Panel, rows: Rows, is_label: Bools, repeats: str) -> Revision:
    """Match rows with the panel's. `is_label` marks the columns of the values that are categories.

    If `repeats` is "learn" none is matched. If it is "replace", the table's rows take the place of
    all that have their task and time.
    """
    none, replaced = np.zeros(rows.size, bool), np.full(rows.size, -1)
    if not panel.is_past(rows).any():
        return Revision(none, replaced, replaced[:0], none, none, none)
    is_counted = rows.weight * rows.exposure > 0
    is_early = panel.too_early(rows) & is_counted
    low, high = panel.span(rows)
    seen = np.flatnonzero((high > low) & (repeats != "learn"))
    cells, at = np.unique(low[seen], return_index=True)
    sizes = (high - low)[seen][at]
    held = ranges(cells, sizes)
    old, new = _Side(panel.rows.take(held), cells.repeat(sizes)), _Side(rows.take(seen), low[seen])

    def identity(side: _Side, *columns: Floats) -> Keys:
        return row_hashes(np.column_stack([side.cell + 1.0, *columns]))

    def pair(old_keys: Keys, new_keys: Keys, allowed: Bools | bool = True) -> Bools:
        """Match rows that are left, one to one, and return the new ones that found a match."""
        olds, news = np.flatnonzero(old.is_left), np.flatnonzero(new.is_left & allowed)
        keys = (x + ranks(x).astype(np.uint64) * ODD for x in (old_keys[olds], new_keys[news]))
        _, a, b = np.intersect1d(*keys, return_indices=True)
        old.is_left[olds[a]] = new.is_left[news[b]] = False
        replaced[seen[news[b]]] = held[olds[a]]
        return np.isin(np.arange(len(seen)), news[b])

    sides, is_repeat = (old, new), none.copy()
    exact = (
        identity(x, x.rows.values, x.rows.target, x.rows.weight, x.rows.exposure) for x in sides
    )
    is_repeat[seen] = pair(*exact)
    replaced[is_repeat] = -1
    is_unclear = none.copy()
    if new.is_left.any():
        pair(*(identity(x, x.rows.values, x.rows.target) for x in sides))
        own = panel.of_tasks(np.unique(new.rows.task))[1]
        # A column that was added later is missing in earlier rows, and may be filled in.
        is_filled = is_label & ~np.isnan(old.rows.values).all(axis=0)
        is_resent = np.isin(new.cell, old.cell[~old.is_left])
        for columns, with_target in (np.ones_like(is_label), False), (is_filled, True):
            a, b = (
                identity(x, x.rows.values[:, columns], x.rows.target * with_target) for x in sides
            )
            is_even = _counts(a[old.is_left], b) == _counts(b[new.is_left], b)
            pair(a, b, is_even & (is_resent | (_n_distinct(own, columns) == own.size)))
        by_label = _n_distinct(own, is_label) > _n_distinct(own, is_label & False)
        a, b = (identity(x, x.rows.values[:, is_label & by_label]) for x in sides)
        is_unclear[seen] = new.is_left & np.isin(b, a[old.is_left]) & (repeats != "replace")

    gone = replaced[replaced >= 0]
    if repeats == "replace":
        gone = np.append(gone, held[old.is_left])
        pair(old.cell.astype(np.uint64), new.cell.astype(np.uint64))
    tasks, n_early = np.unique(rows.task[is_early], return_counts=True)
    n_dropped = panel.rows_seen(tasks) - np.subtract(*panel.bounds(tasks)[::-1])
    is_dropped = is_early & np.isin(rows.task, tasks[n_early <= n_dropped])
    is_unclear &= is_counted
    return Revision(
        is_repeat, replaced, np.sort(gone), is_unclear, is_dropped, is_early & ~is_dropped
    )


class _Side:
    """Rows, the `cell` of each one's task and time, and whether it is still unmatched."""

    def __init__(self, rows: Rows, cell: Ints) -> None:
        self.rows, self.cell, self.is_left = rows, cell, np.ones(rows.size, bool)


def _counts(keys: Keys, wanted: Keys) -> Ints:
    keys = np.sort(keys)
    return keys.searchsorted(wanted, side="right") - keys.searchsorted(wanted)


def _n_distinct(rows: Rows, columns: Bools) -> int:
    """Count a panel's rows that differ in their task, their time or these columns."""
    is_first = (np.diff(rows.task, prepend=-1) != 0) | (
        np.diff(stamps_of(rows)[:, 0], prepend=0) != 0
    )
    return len(np.unique(row_hashes(np.column_stack([is_first.cumsum(), rows.values[:, columns]]))))
