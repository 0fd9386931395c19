"""A table whose cells have been checked, served in batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart.errors import RowError
from headstart.tables.formats.grid import Chunk, Grid
from headstart.tables.memory.frames import CheckedColumns
from headstart.tables.ordering import in_order, ties_together
from headstart.tables.parsing import notes as remarks
from headstart.tables.parsing.classes import (
    class_key,
)
from headstart.tables.parsing.profiling import ColumnReader
from headstart.tables.parsing.task_ids import TaskReader
from headstart.tables.parsing.time_column import TimeReader
from headstart.tables.schema import TableSchema


@dataclass(frozen=True)
class TableBatch:
    """Some rows, ready for an estimator: `x` holds the task and the features.

    `lines` are the rows' numbers in their file.
    """

    x: dict[str, NDArray[Any]]
    y: NDArray[Any]
    weight: Floats | None = None
    lines: Ints | None = None


@dataclass
class Dataset:
    """A table in which every cell has been checked. Rows with no target are left out.

    `advice` suggests flags that may suit the table better.
    """

    grid: Grid
    layout: TableSchema
    task: TaskReader | None
    features: list[ColumnReader]
    target: ColumnReader | None = None
    clock: ColumnReader | None = None
    time: TimeReader | None = None
    weight: ColumnReader | None = None
    n_rows: int = 0
    n_dropped: int = 0
    advice: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """What the user should know about the reading."""
        labels = {column.name: column.labels for column in self.layout.columns}
        earlier: dict[str, Sequence[str]] = {r.name: r.earlier_labels for r in self.features}
        if self.task is not None:
            labels[self.task.name], earlier[self.task.name] = (*self.task.labels,), self.task.known
        if self.target is not None:
            labels[self.target.name] = tuple(map(str, self.layout.classes))
            earlier[self.target.name] = labels[self.target.name] * self.target.is_remembered
        new = [r for r in self.features if self.target and not r.is_remembered]
        notes = [*self.grid.notes.values(), *remarks.rounded(labels)]
        notes += remarks.lookalikes(labels, earlier)
        if self.target is not None and not self.target.is_remembered:
            notes += remarks.times_as_classes(self.target)
        return notes + remarks.constants(new)

    @property
    def exposure(self) -> ColumnReader | None:
        return next((r for r in self.features if r.name == self.layout.exposure), None)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the rows as the file has them."""
        return filter(lambda chunk: len(chunk.rows), map(self._with_target, self.grid.read()))

    def batches(self, chunks: Iterator[Chunk] | None = None) -> Iterator[TableBatch]:
        """Yield `chunks`, by default all rows, in the order in which they are to be learned."""
        chunks = self.chunks() if chunks is None else chunks
        if self.clock is not None:
            chunks = in_order(chunks, self._when)
        if self.time is not None:  # a later batch's row at the same time would be a correction
            chunks = ties_together(chunks, self._when)
        return map(self.batch, chunks)

    def _when(self, chunk: Chunk) -> pl.Series:
        assert self.clock is not None
        return self.clock.read(chunk.columns[self.clock.position])

    def batch(self, chunk: Chunk) -> TableBatch:
        """Return the values of a chunk's cells."""
        reader = self.weight
        weight = reader.read(chunk.columns[reader.position]).to_numpy() if reader else None
        return TableBatch(self.x(chunk), self.y(chunk), weight, chunk.rows)

    @contextmanager
    def naming_lines(self, lines: Ints | None = None) -> Iterator[None]:
        """Restate a model's refusal of a row by this file's line and column.

        Without `lines`, which number the rows that the model is given, the row is a line already.
        """
        try:
            yield
        except RowError as error:
            readers = {"target": self.target, "weight": self.weight, "exposure": self.exposure}
            if (reader := readers.get(error.role)) is None:
                raise
            line = error.row if lines is None else lines[error.row]
            raise self.grid.fault(line, reader.position, error.problem) from None

    def x(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        """Return the task and the features, under the model's names for them."""
        readers: list[TaskReader | ColumnReader] = [self.task] if self.task else []
        readers += [reader for reader in self.features if reader.kind != "ignored"]
        values = {r.name: r.read(chunk.columns[r.position]) for r in readers}
        for reader in self.features:
            if reader.by_task and self.task is not None:
                own = values[reader.name]
                given = (
                    values[self.task.name]
                    .cast(pl.String)
                    .replace_strict(reader.by_task, default=None, return_dtype=own.dtype)
                )
                values[reader.name] = own.fill_null(given)
        x = CheckedColumns({name: column.to_numpy() for name, column in values.items()})
        if self.time is not None:
            x[self.time.name] = self.time.values(chunk.columns[self.time.position])
        for name in self.layout.named("empty"):
            x.setdefault(name, np.full(len(chunk.rows), np.nan))
        return x

    def y(self, chunk: Chunk) -> NDArray[Any]:
        """Return the targets: floats, or members of `layout.classes`."""
        assert self.target is not None
        values = self.target.read(chunk.columns[self.target.position])
        if self.layout.classes:
            classes = {class_key(label): label for label in self.layout.classes}
            labels = values.unique().to_list()
            values = values.replace_strict(labels, [classes[class_key(v)] for v in labels])
        return values.to_numpy()

    def _with_target(self, chunk: Chunk) -> Chunk:
        return chunk.where(self.is_used(chunk))

    def is_used(self, chunk: Chunk) -> pl.Series:
        """Say which rows have a target, if the table needs one."""
        if self.target is None:
            return pl.repeat(True, len(chunk.rows), eager=True)
        return self.target.present(chunk.columns[self.target.position]).is_not_null()
