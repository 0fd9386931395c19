"""Which of a table's rows a model without a time column has learned already.

Two rows are *alike* if they have the same task and inputs, and *twins* if they have the same target
too. A twin of a learned row may be that row sent again, or another that happens to be equal, as
rows of discrete values often are. Twins are repeats if chance cannot explain their number, their
decimals or their order. Likewise, rows that are only alike may be corrections.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, gammaincc, gammaln

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled, inner
from headstart._utils.hashing import ODD, Keys, ranks, row_hashes
from headstart.predict.ledger import (
    INPUTS,
    ROW,
    TARGET,
    TASK,
    Digest,
    Entries,
    Ledger,
    coarseness,
    count,
    keys_of,
)
from headstart.predict.monitoring.shifts import FEWEST_ROWS

_CHANCE = 1e-4  # at most, that a table of new rows is taken to repeat
_ODDS_MARGIN = 4.0  # chance is only estimated, so its odds may be this many times higher
_PRIOR_PAIRS = 10  # before any pair of rows has been compared, one in this many is taken as equal
_NEARLY_ALL, _NEARLY_NEVER = 0.9, 0.02
_ROWS_FOR_CHANCE = 1024  # at least, of the latest that were learned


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


def may_overlap(ledger: Ledger, entries: Entries, reach: int) -> bool:
    """Say quickly whether these rows are worth comparing with the latest `reach`."""
    old = ledger.entries.rows[-reach:]
    if len(entries) < FEWEST_ROWS:  # Only a call that is sent again whole is looked for.
        return bool(count(old, entries, ROW).all() and count(old, entries, INPUTS).min() <= 2)
    n_alike = count(old, entries, INPUTS)
    return bool((n_alike == 1).any() or (n_alike.any() and count(old, entries, ROW).any()))


def find_overlap(
    ledger: Ledger,
    table: Digest,
    *,
    reach: int = 0,
    is_file: bool = False,
    is_namesake: bool = False,
) -> Overlap:
    """Compare a table with the latest `reach` rows, or with all.

    A file is more likely to come twice than a call is, and a namesake of an earlier file to
    correct it.
    """
    old, new = ledger.entries.rows[-reach:], table.entries
    n_alike, is_repeat = count(old, new, INPUTS), np.zeros(len(new), bool)
    if not n_alike.any():
        return Overlap(is_repeat)
    n_twins, n_own = count(old, new, ROW), count(old, new, TASK)
    start, prefix = _longest_prefix(ledger, table, np.flatnonzero(n_own), is_file)
    is_repeat[prefix] = True
    rest, recent = (n_own > 0) & ~is_repeat, old[-max(4 * len(new), _ROWS_FOR_CHANCE) :]
    has_twin, is_alike = n_twins > 0, rest & (n_alike > 0)

    n_pairs, n_equal = _pairs(keys_of(recent, TASK), recent[:, 1])
    own = max(n_equal / max(n_pairs, 1), 1 / (n_pairs + _PRIOR_PAIRS))
    across = _agreement(0 * table.varying, table.varying)
    # With a row for each task, only the earlier tables show that inputs move.
    if not table.varying.any() and (
        is_namesake or (own < _NEARLY_NEVER and not table.has_clock.all())
    ):
        across = _agreement(0 * table.varying, new[:, 1])
    chances = 1 - (1 - max(own, across)) ** n_own
    are_alike = _beyond_chance(is_alike[rest], chances[rest])
    # Inputs with many decimals tell a row apart by themselves, once they are known to move.
    is_unique = is_alike & (_ODDS_MARGIN * table.coarseness * n_own * len(new) < _CHANCE)
    is_unique &= (n_pairs > 0 and not n_equal) & ~_is_common(new, recent, n_alike)
    runs, chance = _Runs.of(old, new), _target_chance(table, recent)
    # A target may follow from its inputs, so it is taken to be no rarer than they are.
    by_row = _ODDS_MARGIN * own * max(chance, own) * np.where(runs.rows, 1, n_own)
    is_resent = (
        has_twin.all() and max(own, chance) < _NEARLY_NEVER and by_row.clip(0, 1).prod() < _CHANCE
    )
    is_table = is_file or len(new) >= FEWEST_ROWS  # in a stream, a target may just stand still
    if own > _NEARLY_NEVER and runs.chance < _CHANCE and not len(prefix):
        is_repeat = runs.rows
    elif (
        is_resent
        # A panel's inputs may well come round again, but then its targets do not.
        or (are_alike and has_twin[is_alike].mean() >= _NEARLY_ALL)
        or (is_table and _have_twins(table, is_alike, n_twins, n_alike, old, chance))
    ):
        is_repeat |= ranks(keys_of(new, ROW)) < n_twins
    is_repeat |= is_unique & has_twin
    start = None if is_repeat.sum() > len(prefix) else start

    rest &= ~has_twin & ~is_repeat
    are_changed = len(ledger.tables.rows) > 1 and _beyond_chance(is_alike[rest], chances[rest])
    return Overlap(is_repeat, int((is_alike if are_changed else is_unique)[rest].sum()), start)


class _Runs(NamedTuple):
    """The rows with which each task starts as its learned ones end, as in a moving window.

    `chance` is that of runs as long, by Fisher's method, if the targets were drawn afresh.
    """

    rows: Bools
    chance: float

    @classmethod
    def of(cls, old: Entries, new: Entries) -> "_Runs":
        both = np.concatenate([old[np.isin(old[:, 0], new[:, 0])][-4 * len(new) :], new])
        order, n_old = np.argsort(both[:, 0], kind="stable"), len(both) - len(new)
        both, is_old = both[order], order < n_old
        _, starts, owners = np.unique(both[:, 0], return_index=True, return_inverse=True)
        sizes, middles = np.bincount(owners), starts + np.bincount(owners, is_old).astype(np.int64)
        # How well a target can be guessed: from its task, from the row before, or from its inputs.
        stays = (np.diff(both[:, 2], prepend=0) == 0) & (np.diff(owners, prepend=-1) == 0)
        _, cells, n_same = np.unique(keys_of(both, TARGET), return_inverse=True, return_counts=True)
        hits = np.maximum(np.bincount(owners, stays), np.bincount(owners, n_same[cells]) / sizes)
        learned = both[is_old]
        by_inputs = _agreement(keys_of(learned, INPUTS), learned[:, 2])
        by_inputs = max(by_inputs, _agreement(learned[:, 1].astype(np.uint64), learned[:, 2]))
        guesses = np.maximum((hits + 1) / (sizes + 1), by_inputs)
        spans = np.column_stack([starts, middles, starts + sizes])
        lengths, chances = _longest_runs(keys_of(both, ROW), keys_of(both, INPUTS), spans, guesses)
        rows = np.zeros(len(new), bool)
        rows[order[~is_old] - n_old] = (np.arange(len(both)) < (middles + lengths)[owners])[~is_old]
        known = (middles > starts) & (guesses < 1)
        # Some tasks are cut short by a correction, but a window moves for most.
        if not known.any() or np.mean(lengths[known] > 1) < _NEARLY_ALL:
            return cls(rows, 1.0)
        # A task whose targets never change says nothing either way.
        known &= hits < sizes
        surprisal = -np.log(chances[known]).sum()
        return cls(rows, float(gammaincc(known.sum(), surprisal)) if known.any() else 1.0)


@compiled
def _longest_runs(rows: Keys, inputs: Keys, spans: Ints, guesses: Floats) -> tuple[Ints, Floats]:
    """Return each task's longest run, and a bound on the chance of one as long.

    A task's learned rows lie between the first two of its `spans`, and its new ones after. Each
    run of its inputs is also one of its targets with the chance guess ** length.
    """
    lengths, chances = np.zeros(len(spans), np.int64), np.zeros(len(spans))
    for k in range(len(spans)):
        first, middle, stop = spans[k]
        lengths[k] = _borders(rows[middle:stop], rows[first:middle])[-1]
        borders = _borders(inputs[middle:stop], inputs[first:middle])
        length = borders[-1]
        while length >= max(lengths[k], 1):
            chances[k] += guesses[k] ** length
            length = borders[length - 1]
        chances[k] = min(max(chances[k], 1e-300), 1.0) if lengths[k] else 1.0
    return lengths, chances


@inner
def _borders(new: Keys, old: Keys) -> Ints:
    """Return the prefix function (Knuth, Morris and Pratt) of `new`, a separator, and `old`."""
    borders = np.zeros(len(new) + 1 + len(old), np.int64)
    for i in range(1, len(borders)):
        if i != len(new):
            key, length = new[i] if i < len(new) else old[i - len(new) - 1], borders[i - 1]
            while length and (length == len(new) or new[length] != key):
                length = borders[length - 1]
            borders[i] = length + (new[length] == key)
    return borders


def _longest_prefix(
    ledger: Ledger, table: Digest, known: Ints, is_file: bool
) -> tuple[int | None, Ints]:
    """Return the rows, of `known` tasks, that make up an earlier table and come first."""
    earlier = ledger.tables.rows[-1024 * len(table.target) :]
    sizes = (earlier[:, 1] - earlier[:, 0]).astype(np.int64)
    sums = np.append(np.uint64(0), keys_of(table.entries[known], ROW).cumsum())
    is_match = (sizes <= len(known)) & (sums[np.minimum(sizes, len(known))] == earlier[:, 2])
    if not is_match.any():
        return None, known[:0]
    best = np.argmax(sizes * is_match)
    prefix = known[: sizes[best]]
    targets = table.target[prefix]
    is_telling = is_file and ((targets % 1).any() or len(set(targets)) == len(prefix) > 2)
    if is_telling or _surprisal(table.entries[prefix]) > np.log(len(earlier) / _CHANCE):
        return (int(earlier[best, 0]) if earlier[best, 1] == ledger.size else None), prefix
    return None, known[:0]


def _is_common(new: Entries, recent: Entries, n_alike: Ints) -> Bools:
    """Flag inputs that several rows have, such as a mean that was filled in for a missing value."""
    inputs = np.sort(np.append(recent[:, 1], new[:, 1]))
    n_rows = inputs.searchsorted(new[:, 1], "right") - inputs.searchsorted(new[:, 1])
    return np.asarray((n_rows > 2) | (n_alike > 1))


def _moving(table: Digest) -> Bools:
    """Leave out zeros: what has stopped stays at 0, however rare that is among all rows."""
    return np.asarray((table.target != 0) | (len(np.unique(table.target)) <= 2))


def _target_chance(table: Digest, recent: Entries) -> float:
    """Return how often two rows that are alike have the same target."""
    targets = table.target[_moving(table)]
    return max(
        _agreement(keys_of(recent, TASK), recent[:, 2], coarseness(np.unique(targets)).min()),
        _agreement(keys_of(recent, INPUTS), recent[:, 2]),
        _agreement(np.zeros(len(targets), np.uint64), _target_hashes(targets)),
    )


def _have_twins(
    table: Digest, is_alike: Bools, n_twins: Ints, n_alike: Ints, old: Entries, chance: float
) -> bool:
    """Say whether rows with an earlier row's inputs have its target too often for chance."""
    tested = is_alike & _moving(table)
    if not n_twins[tested].any():
        return False
    values, entries, target = np.unique(table.target), table.entries[tested], table.target[tested]
    # Chance would give a target's neighbours as many twins as it gives the target.
    step, near = np.diff(values).min() if len(values) > 1 else 0.0, 0.0
    for neighbour in target - step, target + step:
        entries[:, 2] = _target_hashes(neighbour)
        near += float(np.mean(count(old, entries, ROW) > 0)) / 2 if step else 0.0
    chances = np.maximum(1 - (1 - chance) ** n_alike[tested], near)
    return _beyond_chance(n_twins[tested] > 0, chances)


def _beyond_chance(happened: Bools, chances: Floats) -> bool:
    """Say whether so many events are too unlikely, by the binomial of their mean chance."""
    if not happened.any():
        return False
    p = chances.mean()
    p = _ODDS_MARGIN * p / (1 + (_ODDS_MARGIN - 1) * p)
    return bool(bdtrc(happened.sum() - 1, len(happened), min(p, 1.0)) < _CHANCE)


def _pairs(groups: Keys, values: NDArray[Any]) -> tuple[float, float]:
    """Return the number of pairs within groups, and of those that have equal values."""
    cells = groups + values.astype(np.uint64) * ODD
    every, equal = (np.unique(keys, return_counts=True)[1] for keys in (groups, cells))
    return float(every @ (every - 1) / 2), float(equal @ (equal - 1) / 2)


def _agreement(groups: Keys, values: NDArray[Any], prior: float = 0.0) -> float:
    """Return the share of the pairs within groups that have equal values.

    While there are few pairs it is taken to be more, up to the `prior`.
    """
    n_all, n_equal = _pairs(groups, values)
    return max(n_equal / max(n_all, 1), min(1 / (n_all + _PRIOR_PAIRS), prior))


def _surprisal(entries: Entries) -> float:
    """Return minus the log of the chance that each task draws these targets from all of them."""
    tasks, cells, targets = (
        np.unique(keys, return_counts=True)[1]
        for keys in (entries[:, 0], keys_of(entries, TARGET), entries[:, 2])
    )
    orders = gammaln(tasks + 1).sum() - gammaln(cells + 1).sum()
    return float(-orders - targets @ np.log(targets / len(entries)))


def _target_hashes(target: Floats) -> Keys:
    return row_hashes(np.array(target)[:, None])
