"""The rows that a model without a time column has learned, as hashes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import GrowingArray
from headstart._utils.compiled import compiled, inner
from headstart._utils.hashing import (
    ODD,
    Keys,
    label_hashes,
    row_hashes,
    short_hashes,
    sparse_row_hashes,
)
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows

Entries = NDArray[np.uint32]
"""(n_rows, 3) hashes: of each row's task, of its inputs and of its target."""

TASK, INPUTS, TARGET, ROW = 0b001, 0b011, 0b101, 0b111  # which of an entry's hashes count
_SPREAD_OVER_NOISE = 20.0  # at most: how much closer one task's values lie than all do
_ROWS_FOR_SPREAD = 5
_HALF = np.uint64(32)


class Digest(NamedTuple):
    """What identity needs of a table's rows.

    Attributes
    ----------
    varying : (n_rows,)
        A hash of those inputs alone that vary within tasks, or 0 if none does.
    coarseness : (n_rows,)
        How often another row of the task would have these inputs, going by their decimals.
    has_clock : (n_rows,)
        Whether an input is the same in all the rows, as the month is in a month's table.
    is_counted : (n_rows,)
        Whether the row has weight and exposure.
    newcomer : (n_rows,)
        Where the model has forgotten some tasks, the label of one that it lacks. Otherwise None.
    """

    entries: Entries
    target: Floats
    varying: Keys
    coarseness: Floats
    has_clock: Bools
    is_counted: Bools
    newcomer: NDArray[Any]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(each) for each in zip(*parts, strict=True)))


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
        varies = (cells != cells[firsts[owners]]).any(axis=0)
        varying = row_hashes(cells.compress(varies, axis=1))
        if rows.wide is not None and len(firsts) < rows.size:
            varying += _wide_hashes(rows)
        is_number = [not encoder.sources[encoder.places[name]].is_text for name in self.columns]
        coarse = np.where([*is_number, True], coarseness(cells), 1.0)
        # Where the table does not show which inputs move, it may be the coarsest alone.
        coarse = coarse[:, varies].min(axis=1) if varies.any() else _coarsest(coarse[:, :-1])
        has_clock = np.full(rows.size, (cells[:, :-1] == cells[0, :-1]).all(axis=0).any())
        entries, is_counted = self.entries_of(rows, encoder, tasks), rows.weight * rows.exposure > 0
        return Digest(entries, rows.target, varying, coarse, has_clock, is_counted, newcomer)

    def extended(self, entries: Entries) -> Self:
        longer = self.entries.extended(len(entries))
        longer.rows[self.size :] = entries
        return type(self)(self.columns, longer, self.tables)

    def with_table(self, start: int, stop: int | None = None) -> Self:
        """Return the ledger that knows these entries, by default up to the last, as one table."""
        tables, stop = self.tables.extended(1), self.size if stop is None else stop
        tables.rows[-1] = np.array(
            [start, stop, keys_of(self.entries.rows[start:stop], ROW).sum()], np.uint64
        )
        return type(self)(self.columns, self.entries, tables)

    def without(self, tasks: Collection[str]) -> Self:
        """Return the ledger that these tasks' rows would never have been in."""
        gone = label_hashes(np.arange(len(tasks)), list(tasks))
        kept = ~np.isin(self.entries.rows[:, 0], gone)
        entries = self.entries.rows[kept]
        spans = np.append(0, kept.cumsum())[self.tables.rows[:, :2].astype(np.int64)]
        spans = spans[spans[:, 0] < spans[:, 1]]
        sums = np.append(np.uint64(0), keys_of(entries, ROW).cumsum())[spans]
        tables = np.column_stack([spans.astype(np.uint64), sums[:, 1] - sums[:, 0]])
        return replace(self, entries=GrowingArray(entries), tables=GrowingArray(tables))

    def _cells(self, rows: Rows, encoder: Encoder) -> Floats:
        """Return the inputs, with a hash for each label. A missing one is NaN, as a number is."""
        places = [encoder.places[name] for name in self.columns]
        cells = rows.values.take(places, axis=1)
        for k, j in enumerate(places):
            if (source := encoder.sources[j]).is_text:
                cells[:, k] = label_hashes(cells[:, k], source.levels.labels, np.nan)
        return cells


def _coarsest(coarse: Floats) -> Floats:
    return coarse.max(axis=1) if coarse.shape[1] else np.ones(len(coarse))


def _wide_hashes(rows: Rows) -> Keys:
    wide = sparse.csr_array(rows.wide)
    return sparse_row_hashes(wide.data.astype(float), wide.indices, wide.indptr) * ODD


def coarseness(values: Floats) -> Floats:
    """Return how often two draws of each value would agree at most, going by its decimals."""
    steps = np.full(values.shape, 1e-10)
    for decimals in range(9, -1, -1):
        steps[np.abs(values - values.round(decimals)) <= 1e-12 * np.abs(values)] = 10.0**-decimals
    spreads = values.std(axis=0) if len(values) >= _ROWS_FOR_SPREAD else np.abs(values) / 10
    return np.where(values == 0, 1.0, _SPREAD_OVER_NOISE * steps / np.maximum(spreads, steps))


@inner
def _key(entries: Entries, i: int, parts: int) -> np.uint64:
    key = (np.uint64(entries[i, 0]) << _HALF | np.uint64(entries[i, 1] if parts & 2 else 0)) * ODD
    if parts & 4:
        key = ((key ^ key >> _HALF) + np.uint64(entries[i, 2])) * ODD
    return key ^ key >> _HALF


@compiled
def keys_of(entries: Entries, parts: int) -> Keys:
    keys = np.empty(len(entries), np.uint64)
    for i in range(len(entries)):
        keys[i] = _key(entries, i, parts)
    return keys


@compiled
def count(old: Entries, new: Entries, parts: int) -> Ints:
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
