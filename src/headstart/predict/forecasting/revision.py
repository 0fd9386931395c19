"""Which rows of a table are rows that a panel already has, and what becomes of those.

Among the rows of one task and time, a new row is an earlier one if it differs from it only in its
weight, or only in its target, or only in its other numbers. It then takes that row's place. A row
that differs more is a further row if nothing is left for it to correct, or if categories are known
to tell rows apart, as a channel does. Anything else has two readings.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import ranges
from headstart._utils.hashing import ODD, Keys, ranks, row_hashes
from headstart.predict.forecasting.panel import Corrections, Panel, stamps_of
from headstart.predict.preprocessing.rows import Rows

_NEARLY_ALL = 0.8
_Identity = Callable[[Rows], tuple[Floats, ...]]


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
    is_repeat, is_unclear = np.zeros((2, rows.size), bool)
    replaced = np.full(rows.size, -1)
    if not panel.is_past(rows).any():
        return Revision(is_repeat, replaced, replaced[:0], is_unclear, is_unclear, is_unclear)
    low, high = panel.span(rows)
    seen = np.flatnonzero((high > low) & (repeats != "learn"))
    cells, at = np.unique(low[seen], return_index=True)
    sizes = (high - low)[seen][at]
    held = ranges(cells, sizes)
    matching = _Matching(panel.rows.take(held), cells.repeat(sizes), rows.take(seen), low[seen])

    matching.pair(lambda x: (x.values, x.target, x.weight, x.exposure, _is_limit(x)))
    is_repeat[seen] = matching.partner >= 0
    if not is_repeat[seen].all():
        is_unclear[seen] = matching.correct(panel, is_label) & (repeats != "replace")
    if repeats == "replace":
        matching.pair(lambda x: ())
    is_paired = (matching.partner >= 0) & ~is_repeat[seen]
    replaced[seen[is_paired]] = held[matching.partner[is_paired]]
    gone = np.union1d(replaced[replaced >= 0], held[matching.is_left & (repeats == "replace")])

    is_counted = rows.weight * rows.exposure > 0
    is_early = panel.too_early(rows) & is_counted
    tasks, n_early = np.unique(rows.task[is_early], return_counts=True)
    firsts, stops = panel.bounds(tasks)
    had_as_many = n_early <= panel.rows_seen(tasks) - (stops - firsts)
    is_dropped = is_early & np.isin(rows.task, tasks[had_as_many])
    return Revision(
        is_repeat, replaced, gone, is_unclear & is_counted, is_dropped, is_early & ~is_dropped
    )


def ledger_revision(panel: Panel, rows: Rows, repeats: str) -> Revision:
    """Match a ledger's lines with the panel's totals, a task and a step at a time.

    An export that is sent again has nearly all the totals of its span as they were, and corrects
    the rest. Any other lines at a step that has some may add to them, or replace them.
    """
    assert panel.steps is not None
    rows, none = panel.steps.floored(rows), np.zeros(rows.size, bool)
    (low, high), replaced = panel.span(rows), np.full(rows.size, -1)
    if not len(seen := np.flatnonzero((high > low) & (repeats != "learn"))):
        return Revision(none, replaced, replaced[:0], none, none, panel.too_early(rows))
    cells, at, cell = np.unique(low[seen], return_index=True, return_inverse=True)
    sizes = (high - low)[seen][at]
    held = np.add.reduceat(panel.target[ranges(cells, sizes)], sizes.cumsum() - sizes)
    is_out = np.bincount(cell, rows.weight[seen]) == 0
    counts = (rows.weight[seen] > 0) | is_out[cell]
    is_same = np.isclose(np.bincount(cell, rows.target[seen] * counts), held, 1e-9, 0)

    times, is_old = stamps_of(rows)[:, 0], panel.is_past(rows)
    is_within = (times.min() <= panel.time[:, 0]) & (panel.time[:, 0] <= times.max())
    n_totals = np.sum(is_within & np.isin(panel.task, rows.task)) + np.sum(is_old & (high == low))
    is_resent = repeats == "replace" or sizes[is_same].sum() >= _NEARLY_ALL * n_totals
    goes = np.where(is_same, is_out, is_resent)
    is_repeat, is_unclear = none.copy(), none.copy()
    is_repeat[seen], is_unclear[seen] = (~goes & is_resent)[cell], (~goes & (not is_resent))[cell]
    replaced[seen[at[goes]]] = cells[goes]
    gone, is_early = ranges(cells[goes], sizes[goes]), panel.too_early(rows)
    return Revision(is_repeat, replaced, gone, is_unclear, is_early, none)


class _Matching:
    """Pairs off `old` and `new` rows that are in one cell: a task at a time.

    `partner` is each new row's old one, or -1, and `is_left` marks the old ones that have none.
    """

    def __init__(self, old: Rows, old_cells: Ints, new: Rows, new_cells: Ints) -> None:
        self.old, self.new, self._cells = old, new, (old_cells, new_cells)
        self.partner, self.is_left = np.full(new.size, -1), np.ones(old.size, bool)

    def keys(self, identity: _Identity) -> tuple[Keys, Keys]:
        old, new = (
            row_hashes(np.column_stack([cells + 1.0, *identity(rows)]))
            for rows, cells in zip((self.old, self.new), self._cells, strict=True)
        )
        return old, new

    def pair(self, identity: _Identity, allowed: Bools | bool = True) -> None:
        """Pair the rows that are left and agree in this identity, one to one."""
        olds, news = np.flatnonzero(self.is_left), np.flatnonzero((self.partner < 0) & allowed)
        old, new = (
            keys[left] + ranks(keys[left]).astype(np.uint64) * ODD
            for keys, left in zip(self.keys(identity), (olds, news), strict=True)
        )
        _, a, b = np.intersect1d(old, new, return_indices=True)
        self.is_left[olds[a]], self.partner[news[b]] = False, olds[a]

    def correct(self, panel: Panel, is_label: Bools) -> Bools:
        """Pair the corrections, and return the new rows that may or may not be one."""
        self.pair(lambda x: (x.values, x.target))
        own = panel.of_tasks(np.unique(self.new.task))[1]
        is_resent = np.isin(self._cells[1], self._cells[0][~self.is_left])
        # A column that was added later is missing in earlier rows, and may be filled in.
        is_filled = is_label & ~np.isnan(self.old.values).all(axis=0)
        identities: list[tuple[_Identity, Bools]] = [
            (lambda x: (x.values,), np.ones_like(is_label)),
            (lambda x: (x.values[:, is_filled], x.target), is_filled),
        ]
        for identity, columns in identities:
            old, new = self.keys(identity)
            is_even = _counts(old[self.is_left], new) == _counts(new[self.partner < 0], new)
            # Where rows have been alike before, as sales of one item are, one more may be too.
            self.pair(identity, is_even & (is_resent | (_n_distinct(own, columns) == own.size)))
        by_label = _n_distinct(own, is_label) > _n_distinct(own, np.zeros_like(is_label))
        old, new = self.keys(lambda x: (x.values[:, is_label & by_label],))
        return (self.partner < 0) & np.isin(new, old[self.is_left])


def _is_limit(rows: Rows) -> Floats:
    return np.zeros(rows.size) if rows.unmet is None else (rows.unmet >= 0).astype(float)


def _counts(keys: Keys, wanted: Keys) -> Ints:
    keys = np.sort(keys)
    return keys.searchsorted(wanted, side="right") - keys.searchsorted(wanted)


def _n_distinct(rows: Rows, columns: Bools) -> int:
    """Count a panel's rows that differ in their task, their time or these columns."""
    is_first = (np.diff(rows.task, prepend=-1) != 0) | (
        np.diff(stamps_of(rows)[:, 0], prepend=0) != 0
    )
    return len(np.unique(row_hashes(np.column_stack([is_first.cumsum(), rows.values[:, columns]]))))
