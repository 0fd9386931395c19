"""Which of a table's rows a model without a time column has learned already.

Two rows are *twins* if they have the same task, inputs and target. A twin of a learned row may be
that row sent again, or another that happens to be equal, as rows of discrete values often are. No
row says which, but a table does: its twins are repeats if chance cannot explain their number.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import bdtrc, gammaln

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import GrowingArray
from headstart._utils.compiled import compiled, inner
from headstart._utils.hashing import (
    ODD,
    Keys,
    label_hashes,
    ranks,
    row_hashes,
    short_hashes,
    sparse_row_hashes,
)
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows

Entries = NDArray[np.uint32]
"""(n_rows, 3) hashes: of each row's task, of its inputs and of its target."""

_TASK, _INPUTS, _TARGET, _ROW = 0b001, 0b011, 0b101, 0b111  # which of an entry's hashes count
_CHANCE = 1e-4  # at most, that a table of new rows is taken to repeat
_ODDS_MARGIN = 4.0  # chance is only estimated, so its odds may be this many times higher
_PRIOR_PAIRS = 10  # before any pair of rows has been compared, one in this many is taken as equal
_SPREAD_OVER_NOISE = 20.0  # at most: how much closer one task's targets lie than all do
_HALF = np.uint64(32)
_NEARLY_ALL = 0.9
_ROWS_FOR_CHANCE = 1024  # at least, of the latest that were learned


class Digest(NamedTuple):
    """What identity needs of a table's rows.

    Attributes
    ----------
    varying : (n_rows,)
        A hash of those inputs alone that vary within tasks, or 0 if none does.
    is_counted : (n_rows,)
        Whether the row has weight and exposure.
    newcomer : (n_rows,)
        Where the model has forgotten some tasks, the label of one that it lacks. Otherwise None.
    """

    entries: Entries
    target: Floats
    varying: Keys
    is_counted: Bools
    newcomer: NDArray[Any]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(each) for each in zip(*parts, strict=True)))


class Overlap(NamedTuple):
    """How a table stands to the rows that were learned.

    Attributes
    ----------
    is_repeat : (n_rows,)
    n_changed
        If too many rows for chance have the inputs of an earlier one and another target, how many.
    start
        Where the ledger has an earlier table that this one starts with, if it is the latest.
    """

    is_repeat: Bools
    n_changed: int = 0
    start: int | None = None


@dataclass(frozen=True)
class Ledger:
    """Twelve bytes for each row that was learned, in order.

    Attributes
    ----------
    columns
        The inputs that are hashed: those of the first table, so that adding one hides no repeat.
    tables : (n_tables, 3)
        Where each table starts and stops among the entries, and the sum of its rows' keys.
    """

    columns: list[str]
    entries: GrowingArray
    tables: GrowingArray

    @classmethod
    def start(cls, encoder: Encoder) -> Self:
        names = [x.name for x in encoder.sources if not x.is_derived and not x.is_outside]
        entries, tables = np.zeros((0, 3), np.uint32), np.zeros((0, 3), np.uint64)
        return cls(sorted(names), GrowingArray(entries), GrowingArray(tables))

    @property
    def size(self) -> int:
        return len(self.entries.rows)

    def entries_of(self, rows: Rows, encoder: Encoder, tasks: Sequence[str | None]) -> Entries:
        """Hash rows by their labels, so that any model with these columns would agree."""
        target = np.array(rows.target)  # which is writable, so that one kernel serves all
        entries = short_hashes(self._cells(rows, encoder), rows.exposure, target)
        entries[:, 0] = label_hashes(rows.task, tasks)
        if rows.wide is not None:
            entries[:, 1] += _wide_hashes(rows).astype(np.uint32)
        return entries

    def digest(
        self, rows: Rows, encoder: Encoder, tasks: Sequence[str | None], newcomer: NDArray[Any]
    ) -> Digest:
        _, firsts, owners = np.unique(rows.task, return_index=True, return_inverse=True)
        cells = np.nan_to_num(np.column_stack([self._cells(rows, encoder), rows.exposure]))
        varying = row_hashes(cells.compress((cells != cells[firsts[owners]]).any(axis=0), axis=1))
        if rows.wide is not None and len(firsts) < rows.size:
            varying += _wide_hashes(rows)
        entries, is_counted = self.entries_of(rows, encoder, tasks), rows.weight * rows.exposure > 0
        return Digest(entries, rows.target, varying, is_counted, newcomer)

    def extended(self, entries: Entries) -> Self:
        longer = self.entries.extended(len(entries))
        longer.rows[self.size :] = entries
        return type(self)(self.columns, longer, self.tables)

    def with_table(self, start: int, stop: int | None = None) -> Self:
        """Return the ledger that knows these entries, by default up to the last, as one table."""
        tables, stop = self.tables.extended(1), self.size if stop is None else stop
        tables.rows[-1] = np.array(
            [start, stop, _keys(self.entries.rows[start:stop], _ROW).sum()], np.uint64
        )
        return type(self)(self.columns, self.entries, tables)

    def without(self, tasks: Collection[str]) -> Self:
        """Return the ledger that these tasks' rows would never have been in."""
        gone = label_hashes(np.arange(len(tasks)), list(tasks))
        kept = ~np.isin(self.entries.rows[:, 0], gone)
        entries = self.entries.rows[kept]
        spans = np.append(0, kept.cumsum())[self.tables.rows[:, :2].astype(np.int64)]
        spans = spans[spans[:, 0] < spans[:, 1]]
        sums = np.append(np.uint64(0), _keys(entries, _ROW).cumsum())[spans]
        tables = np.column_stack([spans.astype(np.uint64), sums[:, 1] - sums[:, 0]])
        return replace(self, entries=GrowingArray(entries), tables=GrowingArray(tables))

    def may_overlap(self, entries: Entries, reach: int) -> bool:
        """Say quickly whether these rows are worth comparing with the latest `reach`."""
        old = self.entries.rows[-reach:]
        most = _count(old, entries, _INPUTS).max()
        return bool(most == 1 or (most > 1 and _count(old, entries, _ROW).any()))

    def overlap(
        self, table: Digest, *, reach: int = 0, is_file: bool = False, is_namesake: bool = False
    ) -> Overlap:
        """Compare a table with the latest `reach` rows, or with all.

        A file is more likely to come twice than a call is, and a namesake of an earlier file to
        correct it.
        """
        old, new = self.entries.rows[-reach:], table.entries
        n_alike, is_repeat = _count(old, new, _INPUTS), np.zeros(len(new), bool)
        if not n_alike.any():
            return Overlap(is_repeat)
        n_twins, n_own = _count(old, new, _ROW), _count(old, new, _TASK)
        start, prefix = self._longest_prefix(table, np.flatnonzero(n_own), is_file)
        is_repeat[prefix] = True
        rest, recent = (n_own > 0) & ~is_repeat, old[-max(4 * len(new), _ROWS_FOR_CHANCE) :]
        has_twin, is_alike = n_twins > 0, rest & (n_alike > 0)

        own = _agreement(_keys(recent, _TASK), recent[:, 1], prior=1.0)
        across = _agreement(0 * table.varying, table.varying)
        if is_namesake and not table.varying.any():
            across = _agreement(0 * table.varying, new[:, 1])
        chances = 1 - (1 - max(own, across)) ** n_own
        are_alike = _beyond_chance(is_alike[rest], chances[rest])
        # A panel's inputs may well come round again, but then its targets do not.
        if (are_alike and has_twin[is_alike].mean() >= _NEARLY_ALL) or _have_twins(
            table, is_alike, n_twins, n_alike, old, recent
        ):
            is_repeat |= ranks(_keys(new, _ROW)) < n_twins
            start = None if is_repeat.sum() > len(prefix) else start
        rest &= ~has_twin
        are_changed = len(self.tables.rows) > 1 and _beyond_chance(is_alike[rest], chances[rest])
        return Overlap(is_repeat, int(is_alike[rest].sum()) * are_changed, start)

    def _cells(self, rows: Rows, encoder: Encoder) -> Floats:
        """Return the inputs, with a hash for each label. A missing one is NaN, as a number is."""
        places = [encoder.places[name] for name in self.columns]
        cells = rows.values.take(places, axis=1)
        for k, j in enumerate(places):
            if (source := encoder.sources[j]).is_text:
                cells[:, k] = label_hashes(cells[:, k], source.levels.labels, np.nan)
        return cells

    def _longest_prefix(self, table: Digest, known: Ints, is_file: bool) -> tuple[int | None, Ints]:
        """Return the rows, of `known` tasks, that make up an earlier table and come first."""
        earlier = self.tables.rows[-1024 * len(table.target) :]
        sizes = (earlier[:, 1] - earlier[:, 0]).astype(np.int64)
        sums = np.append(np.uint64(0), _keys(table.entries[known], _ROW).cumsum())
        is_match = (sizes <= len(known)) & (sums[np.minimum(sizes, len(known))] == earlier[:, 2])
        if not is_match.any():
            return None, known[:0]
        best = np.argmax(sizes * is_match)
        prefix = known[: sizes[best]]
        targets = table.target[prefix]
        is_telling = is_file and ((targets % 1).any() or len(set(targets)) == len(prefix) > 2)
        if is_telling or _surprisal(table.entries[prefix]) > np.log(len(earlier) / _CHANCE):
            return (int(earlier[best, 0]) if earlier[best, 1] == self.size else None), prefix
        return None, known[:0]


def _have_twins(
    table: Digest, is_alike: Bools, n_twins: Ints, n_alike: Ints, old: Entries, recent: Entries
) -> bool:
    """Say whether rows with an earlier row's inputs have its target too often for chance."""
    values = np.unique(table.target)
    # What has stopped stays at 0, however rare that is among all rows.
    tested = is_alike & ((table.target != 0) | (len(values) <= 2))
    if not n_twins[tested].any():
        return False
    entries, target = table.entries[tested], table.target[tested]
    decimals = (d for d in range(10) if np.allclose(values, values.round(d), 1e-12, 0))
    coarseness = _SPREAD_OVER_NOISE * 10.0 ** -next(decimals, 10) / max(values.std(), 1e-300)
    others = table.target[(table.target != 0) | (len(values) <= 2)]
    chance = max(
        _agreement(_keys(recent, _TASK), recent[:, 2], coarseness),
        _agreement(_keys(recent, _INPUTS), recent[:, 2]),
        _agreement(np.zeros(len(others), np.uint64), _target_hashes(others)),
    )
    # Chance would give a target's neighbours as many twins as it gives the target.
    step, near = np.diff(values).min() if len(values) > 1 else 0.0, 0.0
    for neighbour in target - step, target + step:
        entries[:, 2] = _target_hashes(neighbour)
        near += float(np.mean(_count(old, entries, _ROW) > 0)) / 2 if step else 0.0
    chances = np.maximum(1 - (1 - chance) ** n_alike[tested], near)
    return _beyond_chance(n_twins[tested] > 0, chances)


def _beyond_chance(happened: Bools, chances: Floats) -> bool:
    """Say whether so many events are too unlikely, by the binomial of their mean chance."""
    if not happened.any():
        return False
    p = chances.mean()
    p = _ODDS_MARGIN * p / (1 + (_ODDS_MARGIN - 1) * p)
    return bool(bdtrc(happened.sum() - 1, len(happened), min(p, 1.0)) < _CHANCE)


def _agreement(groups: Keys, values: NDArray[Any], prior: float = 0.0) -> float:
    """Return the share of the pairs within groups that have equal values.

    While there are few pairs it is taken to be more, up to the `prior`.
    """

    def n_pairs(keys: Keys) -> float:
        sizes = np.unique(keys, return_counts=True)[1]
        return float(sizes @ (sizes - 1) / 2)

    n_all, n_equal = n_pairs(groups), n_pairs(groups + values.astype(np.uint64) * ODD)
    return max(n_equal / max(n_all, 1), min(1 / (n_all + _PRIOR_PAIRS), prior))


def _surprisal(entries: Entries) -> float:
    """Return minus the log of the chance that each task draws these targets from all of them."""
    tasks, cells, targets = (
        np.unique(keys, return_counts=True)[1]
        for keys in (entries[:, 0], _keys(entries, _TARGET), entries[:, 2])
    )
    orders = gammaln(tasks + 1).sum() - gammaln(cells + 1).sum()
    return float(-orders - targets @ np.log(targets / len(entries)))


def _wide_hashes(rows: Rows) -> Keys:
    wide = sparse.csr_array(rows.wide)
    return sparse_row_hashes(wide.data.astype(float), wide.indices, wide.indptr) * ODD


def _target_hashes(target: Floats) -> Keys:
    return row_hashes(np.array(target)[:, None])


@inner
def _key(entries: Entries, i: int, parts: int) -> np.uint64:
    key = (np.uint64(entries[i, 0]) << _HALF | np.uint64(entries[i, 1] if parts & 2 else 0)) * ODD
    if parts & 4:
        key = ((key ^ key >> _HALF) + np.uint64(entries[i, 2])) * ODD
    return key ^ key >> _HALF


@compiled
def _keys(entries: Entries, parts: int) -> Keys:
    keys = np.empty(len(entries), np.uint64)
    for i in range(len(entries)):
        keys[i] = _key(entries, i, parts)
    return keys


@compiled
def _count(old: Entries, new: Entries, parts: int) -> Ints:
    """Return how many old entries agree with each new one in these `parts`, by open addressing."""
    size, inputs = 64, np.uint32(0xFFFFFFFF if parts & 2 else 0)
    while size < 2 * len(new):
        size *= 2
    keys, counts = np.zeros(size, np.uint64), np.full(size, -1, np.int64)
    slots, sieve = np.empty(len(new), np.int64), np.zeros(2**14, np.bool_)
    for i in range(len(new)):
        key = _key(new, i, parts)
        slots[i] = slot = _slot(key, keys, counts)
        keys[slot], counts[slot] = key, 0
        sieve[(new[i, 0] ^ new[i, 1] & inputs) & 0x3FFF] = True
    for i in range(len(old)):
        if sieve[(old[i, 0] ^ old[i, 1] & inputs) & 0x3FFF]:  # For a small call, few rows pass.
            slot = _slot(_key(old, i, parts), keys, counts)
            counts[slot] += counts[slot] >= 0
    return counts[slots]


@inner
def _slot(key: np.uint64, keys: Keys, counts: Ints) -> int:
    slot = np.int64(key >> _HALF) & (len(keys) - 1)
    while counts[slot] >= 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot  # type: ignore[return-value]
