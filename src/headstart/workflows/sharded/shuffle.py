"""Sort the rows of many files by shard, on disk, a chunk at a time."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.shards import row_lots, shards_of
from headstart.tables.dataset import TableBatch
from headstart.tables.fingerprints import batch_hashes
from headstart.tables.options import TableOptions
from headstart.tables.schema import Schema
from headstart.workflows.tabular.batches import joined, part
from headstart.workflows.tabular.partitions import Survey, read_partition

_TELLING_ROWS = 32  # a shorter file may equal another by chance
_LOTS_KEPT = 1024  # the smallest of a table's, which count its tasks to within 3%


class Piece(NamedTuple):
    """One shard's rows of one file, as pickles at these offsets of a spool.

    Spools lie in a workspace that only their writer's user can open, so the pickles are its own.
    The `digest` is of the whole file's rows, or empty.
    """

    spool: Path
    offsets: list[int]
    name: str
    digest: str

    def read(self) -> Iterator[tuple[TableBatch, Floats]]:
        with self.spool.open("rb") as file:
            for offset in self.offsets:
                file.seek(offset)
                yield pickle.load(file)


@dataclass(frozen=True)
class Shuffled:
    """Each shard's pieces, in the order of the files, and the smallest of the tasks' lots."""

    pieces: list[list[Piece]]
    lots: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        by_shard = zip(*(each.pieces for each in parts), strict=True)
        pieces = [[piece for own in shard for piece in own] for shard in by_shard]
        return cls(pieces, np.unique(np.concatenate([each.lots for each in parts]))[:_LOTS_KEPT])

    @property
    def digests(self) -> set[str]:
        return {piece.digest for own in self.pieces for piece in own} - {""}

    @property
    def n_tasks(self) -> float:
        """Exact for few tasks, and else an estimate from how closely their lots lie."""
        return len(self.lots) / (1.0 if len(self.lots) < _LOTS_KEPT else self.lots[-1])


def shuffle(
    scratch: Path, n_shards: int, options: TableOptions, schema: Schema, survey: Survey
) -> Shuffled:
    offsets: list[list[int]] = [[] for _ in range(n_shards)]
    smallest, total = np.zeros(0), 0
    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".spool", delete=False) as spool:
        for batch in read_partition(options, schema, survey):
            lots = row_lots(batch.tasks)
            if schema.time is None and survey.n_rows >= _TELLING_ROWS:
                total = (total + int(batch_hashes(batch).sum())) % 2**64
            shards, smallest = shards_of(lots, n_shards), np.union1d(smallest, lots)[:_LOTS_KEPT]
            order = np.argsort(shards, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
                offsets[shards[rows[0]]].append(spool.tell())
                pickle.dump((_bare(part(batch, rows), schema), lots[rows]), spool)
    name, digest = survey.path.name, f"{total:x}" if total else ""
    pieces = [[Piece(Path(spool.name), own, name, digest)] * bool(own) for own in offsets]
    return Shuffled(pieces, smallest)


def rows_of(pieces: Sequence[Piece], bound: float = 1.0) -> TableBatch:
    """Return the rows of the tasks whose lots are under `bound`."""
    return joined([part(rows, lots < bound) for piece in pieces for rows, lots in piece.read()])


def _bare(batch: TableBatch, schema: Schema) -> TableBatch:
    """Leave out the known labels, which would be written with every piece."""
    batch.x.schema = replace(schema, known_labels={})
    return batch
