"""Sort rows that need not fit in memory."""

import tempfile
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from headstart.tables.formats.grid import Chunk, chunk_rows

_PIECE_ROWS = 4096  # What is read back from disk at least, for each slice.


def in_order(chunks: Iterator[Chunk], key: Callable[[Chunk], pl.Series]) -> Iterator[Chunk]:
    """Yield the rows by rising `key`; ties keep their order. Only the keys stay in memory.

    Each chunk is sorted and set aside on disk. A chunk of the result is then one slice from each.
    """
    with tempfile.TemporaryDirectory() as folder:
        keys = []
        paths: list[Path] = []
        for chunk in chunks:
            values = key(chunk).to_numpy()
            order = np.argsort(values, kind="stable")
            frame = pl.DataFrame({str(i): c for i, c in enumerate([*chunk.columns, chunk.rows])})
            paths.append(Path(folder) / f"{len(paths)}.parquet")
            frame[order].write_parquet(paths[-1], compression="lz4", row_group_size=_PIECE_ROWS)
            keys.append(values[order])
        if not keys:
            return
        starts = np.cumsum([0, *map(len, keys)])
        order = np.argsort(np.concatenate(keys), kind="stable")
        del keys
        size = chunk_rows(frame.width - 1)
        for start in range(0, len(order), size):
            wanted = order[start : start + size]
            stored = np.sort(wanted)
            pieces = [
                pl.scan_parquet(path).slice(int(stored[low] - first), int(high - low)).collect()
                for path, first, (low, high) in zip(
                    paths, starts, pairwise(np.searchsorted(stored, starts)), strict=False
                )
                if low < high
            ]
            frame = pl.concat(pieces, how="vertical_relaxed")[np.searchsorted(stored, wanted)]
            *columns, rows = frame.get_columns()
            yield Chunk(columns, rows.to_numpy())


def ties_together(chunks: Iterator[Chunk], key: Callable[[Chunk], pl.Series]) -> Iterator[Chunk]:
    """Cut sorted chunks again, so that the rows of one `key` are never in two."""
    held = next(chunks, None)
    if held is None:
        return
    for chunk in chunks:
        n_earlier = int((key(held) < key(chunk)[0]).sum())
        earlier, tied = held.split(n_earlier)
        if n_earlier:
            yield earlier
        pairs = zip(tied.columns, chunk.columns, strict=True)
        columns = [
            pl.concat([a.to_frame(), b.to_frame()], how="vertical_relaxed") for a, b in pairs
        ]
        held = Chunk([each.to_series() for each in columns], np.append(tied.rows, chunk.rows))
    yield held
