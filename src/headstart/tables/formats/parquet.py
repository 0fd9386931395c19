"""Read Parquet, a few row groups at a time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from headstart.errors import InputError
from headstart.tables.formats.grid import Chunk, Grid, chunk_rows
from headstart.tables.formats.source import TableSource
from headstart.tables.memory.names import Header

_CHUNKS_A_READ = 5


def open_parquet(source: TableSource) -> Grid:
    """Open the file. Columns keep their types."""
    data: Path | io.BytesIO = source.path
    if source.unpack is not None:
        with source.open() as stream:
            data = io.BytesIO(stream.read())
    with _reading(source.label):
        table = pl.scan_parquet(data, glob=False, hive_partitioning=False)
        schema = table.collect_schema()
        n_rows = table.select(pl.len()).collect().item()
    size = chunk_rows(len(schema))

    def read() -> Iterator[Chunk]:
        # A slice decodes its row groups from their start, so take several chunks at once.
        for start in range(0, n_rows, size * _CHUNKS_A_READ):
            with _reading(source.label):
                block = table.slice(start, size * _CHUNKS_A_READ).collect()
            for offset in range(0, block.height, size):
                part = block.slice(offset, size)
                rows = start + offset + 1 + np.arange(part.height)
                yield Chunk([column.alias("") for column in part.get_columns()], rows)

    nested = {
        at for at, kind in enumerate(schema.dtypes()) if kind.is_nested() or kind == pl.Binary
    }
    return Grid(source.label, Header(schema.names()), read, nested=nested)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{label} cannot be read as Parquet: {reason}") from error
