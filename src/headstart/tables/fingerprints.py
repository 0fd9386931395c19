"""Recognise a file that a model of format 1 or 2 had learned, which has no hash of each row.

Those models store these fingerprints, so the arithmetic here cannot change.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

if TYPE_CHECKING:
    from headstart.tables.dataset import Dataset, TableBatch

Hashes = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Fingerprint:
    """A table that was learned: the sum of its rows' hashes, which no reordering changes."""

    name: str
    n_rows: int
    digest: str


def n_learned_rows(data: "Dataset", earlier: Sequence[Fingerprint], added: Collection[str]) -> int:
    """Return the length of the longest of the `earlier` tables that this one starts with.

    The model has only now been given the columns that are `added`.
    """
    waiting = sorted((f for f in earlier if f.n_rows <= data.n_rows), key=lambda f: -f.n_rows)
    found, n_read, total, chunks = 0, 0, 0, data.chunks()
    while waiting:
        sums = batch_hashes(data.batch(next(chunks)), added).cumsum()
        while waiting and waiting[-1].n_rows <= n_read + len(sums):
            table = waiting.pop()
            if (total + int(sums[table.n_rows - n_read - 1])) % 2**64 == int(table.digest, 16):
                found = table.n_rows
        n_read, total = n_read + len(sums), total + int(sums[-1])
    return found


def batch_hashes(batch: "TableBatch", without: Collection[str] = ()) -> Hashes:
    weight = {} if batch.weight is None else {" ": batch.weight}  # no column has such a name
    x = {name: column for name, column in batch.x.items() if name not in without}
    return _row_hashes({**x, "": batch.y, **weight})


def _row_hashes(columns: dict[str, NDArray[Any]]) -> Hashes:
    """Return one hash a row. Neither the columns' order nor a missing cell counts."""
    total = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for name, column in columns.items():
        if column.dtype.kind == "f":
            # Adding zero turns -0.0 into 0.0.
            bits, present = (column + 0.0).view(np.uint64), ~np.isnan(column)
        else:
            bits, present = _label_hashes(column)
        total += _mixed(bits ^ np.uint64(_text_hash(name))) * present
    return _mixed(total)


def _label_hashes(column: NDArray[Any]) -> tuple[Hashes, NDArray[np.bool_]]:
    labels = (
        pl.Series(column.tolist(), dtype=pl.String) if column.dtype == object else pl.Series(column)
    )
    distinct = labels.drop_nulls().unique()
    hashes = pl.Series([_text_hash(str(label)) for label in distinct.to_list()], dtype=pl.UInt64)
    bits = labels.replace_strict(distinct, hashes, default=0, return_dtype=pl.UInt64)
    return bits.to_numpy(), labels.is_not_null().to_numpy()


def _text_hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def _mixed(bits: Hashes) -> Hashes:
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return bits ^ (bits >> np.uint64(32))
