"""Hashes of rows of numbers. Model files store them, so this arithmetic is part of the format."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled, inner

Keys = NDArray[np.uint64]

ODD = np.uint64(0x9E3779B97F4A7C15)
_FEW_ROWS = 64


@compiled
def row_hashes(cells: Floats) -> Keys:
    """Return a hash of each row, to which a cell of 0 adds nothing."""
    hashes = np.zeros(len(cells), np.uint64)
    for i in range(len(cells)):
        for j in range(cells.shape[1]):
            hashes[i] += _cell_hash(cells[i, j], j)
    return hashes


@compiled
def sparse_row_hashes(values: Floats, columns: Ints, starts: Ints) -> Keys:
    """Do the same for a matrix in compressed rows."""
    hashes = np.zeros(len(starts) - 1, np.uint64)
    for i in range(len(hashes)):
        for k in range(starts[i], starts[i + 1]):
            hashes[i] += _cell_hash(values[k], columns[k])
    return hashes


@compiled
def short_hashes(cells: Floats, exposure: Floats, target: Floats) -> NDArray[np.uint32]:
    """Return (n_rows, 3): a first column to fill, a hash of the inputs, and one of the target."""
    hashes = np.empty((len(target), 3), np.uint32)
    for i in range(len(target)):
        total = _cell_hash(exposure[i] - 1, cells.shape[1])
        for j in range(cells.shape[1]):
            total += _cell_hash(cells[i, j], j)
        hashes[i, 1], hashes[i, 2] = total, _cell_hash(target[i], 0)
    return hashes


def label_hashes(codes: NDArray[Any], labels: Sequence[str | None], missing: float = 0) -> Any:
    """Return the hash of each code's label: as a list if there are few, which is quicker."""
    codes, inverse = (
        np.unique(codes, return_inverse=True) if len(codes) > _FEW_ROWS else (codes, None)
    )
    hashes = [
        crc32(text.encode(errors="replace"))
        if code >= 0 and (text := labels[int(code)])
        else missing
        for code in codes.tolist()
    ]
    return hashes if inverse is None else np.array(hashes)[inverse]


def ranks(keys: Keys) -> Ints:
    """Return how many equal keys come before each."""
    order = np.argsort(keys, kind="stable")
    before = np.empty(len(keys), np.int64)
    before[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return before


@inner
def _cell_hash(value: float, column: int) -> np.uint64:
    """Round away the last 12 bits, on which parsers and spreadsheets differ."""
    if value == 0:
        return np.uint64(0)
    bits = np.uint64(2**62) + ODD if np.isnan(value) else np.float64(value).view(np.uint64)
    bits = ((bits + np.uint64(2**11)) >> np.uint64(12)) + np.uint64(column + 1) * ODD
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * ODD
    return bits ^ (bits >> np.uint64(32))
