"""Recognise rows that a model has learned, whatever file they come in.

Fingerprints are stored in model files, so the arithmetic here is part of the format.
"""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Fingerprint:
    """A table that was learned: the sum of its rows' hashes, which no reordering changes."""

    name: str
    n_rows: int
    digest: str


def digest(total: int) -> str:
    """Return a sum of hashes as a fingerprint spells it."""
    return f"{total % 2**64:016x}"


def row_hashes(columns: dict[str, NDArray[Any]]) -> Hashes:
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
