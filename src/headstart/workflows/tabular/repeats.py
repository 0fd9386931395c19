"""Recognise the rows at a table's start that a model has already learned."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import polars as pl

from headstart._utils.words import counted
from headstart.errors import InputError
from headstart.tables.dataset import Dataset, TableBatch
from headstart.tables.fingerprints import Fingerprint, Hashes, digest, row_hashes
from headstart.tables.names import quoted
from headstart.tables.readers.grid import Chunk

Repeats = Literal["refuse", "skip", "learn"]


def rows_to_skip(
    data: Dataset, earlier: Sequence[Fingerprint], repeats: Repeats, added: Collection[str] = ()
) -> int:
    """Return how many rows at the table's start have been learned before, or refuse it.

    The model has only now been given the columns that are `added`.
    """
    repeated = None if repeats == "learn" else _learned_start(data, earlier, added)
    if repeated is None:
        return 0
    n_forgotten = rows_of_other_tasks(data, repeated.n_rows)
    if n_forgotten == repeated.n_rows:
        return 0
    # With a time, a row that comes again counts once, so there is nothing to choose.
    if repeats == "refuse" and not data.times:
        raise _refusal(data, repeated, added)
    if n_forgotten:
        data.grid.notes["forgotten"] = (
            f"tasks that were forgotten have {counted(n_forgotten, 'row')} among those skipped: "
            "to bring one back, learn a table of its rows alone"
        )
    return repeated.n_rows


def rows_of_other_tasks(data: Dataset, n_rows: int) -> int:
    """Count those of the table's first `n_rows` whose task the model does not have."""
    if not data.ids or not data.schema.known_tasks:
        return 0
    known, total = pl.Series(data.schema.known_tasks, dtype=pl.String), 0
    for chunk in data.chunks():
        ids = data.task_ids(chunk).head(n_rows)
        total += int((~ids.is_in(known.implode())).sum())
        if (n_rows := n_rows - len(ids)) == 0:
            break
    return total


def after(data: Dataset, n_rows: int) -> Iterator[Chunk]:
    """Yield all but the table's first `n_rows`."""
    for chunk in data.chunks():
        old, new = chunk.split(n_rows)
        n_rows -= len(old.rows)
        if len(new.rows):
            yield new


def batch_hashes(batch: TableBatch, without: Collection[str] = ()) -> Hashes:
    weight = {} if batch.weight is None else {" ": batch.weight}  # no column has such a name
    x = {name: column for name, column in batch.x.items() if name not in without}
    return row_hashes({**x, "": batch.y, **weight})


def _learned_start(
    data: Dataset, earlier: Sequence[Fingerprint], added: Collection[str]
) -> Fingerprint | None:
    """Return the longest of the `earlier` tables that this one starts with."""
    waiting = sorted((f for f in earlier if f.n_rows <= data.n_rows), key=lambda f: -f.n_rows)
    found, n_read, total = None, 0, 0
    chunks = data.chunks()
    while waiting:
        sums = batch_hashes(data.batch(next(chunks)), added).cumsum()
        while waiting and waiting[-1].n_rows <= n_read + len(sums):
            candidate = waiting.pop()
            if digest(total + int(sums[candidate.n_rows - n_read - 1])) == candidate.digest:
                found = candidate
        n_read, total = n_read + len(sums), total + int(sums[-1])
    return found


def _refusal(data: Dataset, repeated: Fingerprint, added: Collection[str]) -> InputError:
    label, name = data.grid.label, quoted(repeated.name)
    if repeated.n_rows == data.n_rows and added:
        return InputError(
            f"the model has already learned the rows of {label}, from {name}: to learn them with "
            "the new column, run headstart undo first"
        )
    if repeated.n_rows == data.n_rows:
        return InputError(
            f"the model has already learned the rows of {label}, from {name}: "
            "give --repeats learn to count them twice"
        )
    return InputError(
        f"the model has already learned the first {repeated.n_rows:,} rows of {label}, from "
        f"{name}: give --repeats skip to learn only the rest, or --repeats learn for all"
    )
