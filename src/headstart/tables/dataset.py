"""A table whose cells have been checked, served in batches."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart.errors import HeadstartWarning, RowError
from headstart.tables import diagnostics
from headstart.tables.classes import (
    class_key,
)
from headstart.tables.columns import Column
from headstart.tables.dtypes import DURATION
from headstart.tables.frames import CheckedColumns
from headstart.tables.inference import MOST_LABELS, ColumnReader, TaskReader, TimeReader
from headstart.tables.names import listed
from headstart.tables.readers.grid import Chunk, Grid, chunk_rows
from headstart.tables.schema import Schema


@dataclass(frozen=True)
class TableBatch:
    """Some rows, ready for an estimator: `x` holds the task and the features.

    `lines` are the rows' numbers in their file.
    """

    x: CheckedColumns
    y: NDArray[Any]
    weight: Floats | None = None
    lines: Ints | None = None

    @property
    def tasks(self) -> Column:
        """A column whose labels are the rows' tasks."""
        tasks = self.x.schema.tasks_in(self.x) if self.x.schema else None
        return np.zeros(len(self.y), np.int64) if tasks is None else tasks


@dataclass
class Dataset:
    """A table in which every cell has been checked. Rows with no target are left out.

    Attributes
    ----------
    ids, times
        A reader for each of the task's columns, and for each of the time's.
    clock
        Where there is no time, the column in whose order the rows are learned.
    remarks
        What checking the table has shown of its columns.
    advice
        Settings that may suit the table better.
    """

    grid: Grid
    schema: Schema
    ids: list[TaskReader]
    times: list[TimeReader]
    features: list[ColumnReader]
    target: ColumnReader | None = None
    clock: ColumnReader | None = None
    weight: ColumnReader | None = None
    censored: ColumnReader | None = None
    n_rows: int = 0
    n_dropped: int = 0
    remarks: list[HeadstartWarning] = field(default_factory=list)
    advice: list[HeadstartWarning] = field(default_factory=list)

    @property
    def notes(self) -> list[HeadstartWarning]:
        """What the user should know about the reading."""
        labels = {r.name: [*r.labels] for r in self.features if r.kind == "category"}
        labels |= {reader.name: [*reader.labels] for reader in self.ids}
        earlier = {**self.schema.known_labels, **{r.name: r.known for r in self.ids}}
        if self.target is not None:
            labels[self.target.name] = list(map(str, self.schema.classes))
            earlier[self.target.name] = labels[self.target.name] * self.target.is_remembered
        new = [r for r in self.features if self.target and not r.is_remembered]
        notes = [*map(HeadstartWarning, self.grid.notes.values()), *self.remarks]
        notes += [*diagnostics.rounded(labels), *diagnostics.lookalikes(labels, earlier)]
        if self.target is not None and not self.target.is_remembered:
            notes += diagnostics.times_as_classes(self.target)
        return [*notes, *diagnostics.constants(new)]

    @property
    def exposure(self) -> ColumnReader | None:
        return next((r for r in self.features if r.name == self.schema.exposure), None)

    def task_ids(self, chunk: Chunk) -> pl.Series:
        """Return each row's task as its label."""
        ids = [reader.read(chunk.columns[reader.position]).cast(pl.String) for reader in self.ids]
        if len(ids) == 1:
            return ids[0]
        if self.schema.task is None:
            return pl.repeat("", len(chunk.rows), eager=True)
        labels = self.schema.task.labels([column.to_numpy() for column in ids])
        return pl.Series(labels.tolist(), dtype=pl.String)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the rows as the file has them."""
        return filter(lambda chunk: len(chunk.rows), map(self._with_target, self.grid.read()))

    def batches(self, chunks: Iterator[Chunk] | None = None) -> Iterator[TableBatch]:
        """Yield `chunks`, by default all rows, in the order in which they are to be learned."""
        chunks = self.chunks() if chunks is None else chunks
        if self.clock is not None or self.times:
            chunks = in_order(chunks, self._when)
        if self.times:  # a later batch's row at the same time would be a correction
            chunks = ties_together(chunks, self._when)
        return map(self.batch, chunks)

    def _when(self, chunk: Chunk) -> pl.Series:
        if self.schema.time is not None:
            columns = [reader.values(chunk.columns[reader.position]) for reader in self.times]
            with self.naming_lines(chunk.rows):
                return pl.Series(self.schema.time.stamps(columns)[:, 0])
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
            readers["censored"] = self.censored
            named = (r for r in self.times if error.column in (r.name, None) or r is self.times[-1])
            if (reader := (readers | {"time": next(named, None)}).get(error.role)) is None:
                raise
            line = error.row if lines is None else lines[error.row]
            raise self.grid.fault(line, reader.position, error.problem, *error.advice) from None

    def x(self, chunk: Chunk) -> CheckedColumns:
        """Return the task, the features and the time, under the model's names for them."""
        readers: list[TaskReader | ColumnReader] = [*self.ids]
        readers += [reader for reader in self.features if reader.kind != "ignored"]
        x = {r.name: r.read(chunk.columns[r.position]).to_numpy() for r in readers}
        for reader in (reader for reader in self.features if reader.by_task and self.ids):
            x[reader.name] = reader.column.filled(x[reader.name], self.task_ids(chunk).to_numpy())
        x |= {reader.name: reader.values(chunk.columns[reader.position]) for reader in self.times}
        if self.censored is not None:
            x[self.censored.name] = chunk.columns[self.censored.position].to_numpy()
        for name in self.schema.named("empty"):
            x.setdefault(name, np.full(len(chunk.rows), np.nan))
        return CheckedColumns(x, self.schema)

    def y(self, chunk: Chunk) -> NDArray[Any]:
        """Return the targets: floats, or members of `schema.classes`."""
        assert self.target is not None
        values = self.target.read(chunk.columns[self.target.position])
        if self.schema.classes:
            classes = {class_key(label): label for label in self.schema.classes}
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


_UNITS = {"": "", "%": "percentages, as fractions", DURATION: "lengths of time, in days"}


@dataclass(frozen=True)
class Reading:
    """One column: `kind` is its role, or else number, date, category, empty or ignored."""

    column: str
    kind: str
    n_missing: int
    detail: str


def readings(data: Dataset) -> list[Reading]:
    """Return a line for the task, the target and each of the other columns."""
    lines = [Reading(reader.name, "task", 0, "") for reader in data.ids]
    if (target := data.target) is not None:
        classes = data.schema.classes
        detail = f"classes {listed(classes)}" if classes else _detail(target) or "a number"
        lines.append(Reading(target.name, "target", data.n_dropped, detail))
    lines += [Reading(reader.name, "time", 0, _time_detail(reader)) for reader in data.times]
    if (weight := data.weight) is not None:
        lines.append(Reading(weight.name, "weight", 0, _detail(weight)))
    if data.censored is not None:
        lines.append(Reading(data.censored.name, "censored", 0, ""))
    role = dict.fromkeys(data.schema.groups, "group") | {data.schema.exposure or "": "exposure"}
    role |= dict.fromkeys(data.schema.named("distinct"), "ignored")
    return lines + [
        Reading(r.name, role.get(r.name, r.kind), r.n_missing, _detail(r)) for r in data.features
    ]


def _time_detail(reader: ColumnReader) -> str:
    if reader.kind == "date":
        return "; ".join(["dates", *(reader.styles if len(reader.styles) == 1 else [])])
    return "lengths of time" if reader.unit == DURATION else ""


def _detail(reader: ColumnReader) -> str:
    parts = [reader.remark, "" if reader.by_task is None else "one value a task"]
    if reader.kind == "category":
        count = len(reader.labels)
        many = f"over {MOST_LABELS:,}" if count > MOST_LABELS else count
        parts.append(f"{many} {'value' if count == 1 else 'values'}: {listed([*reader.labels], 3)}")
    elif reader.kind == "number":
        parts.append("decimal comma" if reader.styles == ["comma"] else "")
        parts.append(_UNITS.get(reader.unit, f"in {reader.unit}"))
    elif reader.kind == "date":
        parts += ["days since 1970", *(reader.styles if len(reader.styles) == 1 else [])]
    return "; ".join(filter(None, parts))


_PIECE_ROWS = 4096  # What is read back from disk at least, for each slice.


def in_order(chunks: Iterator[Chunk], key: Callable[[Chunk], pl.Series]) -> Iterator[Chunk]:
    """Yield the rows by rising `key`; ties keep their order. Only the keys stay in memory.

    Each chunk is sorted and set aside in pieces, in a file with no name. A chunk of the result then
    needs few pieces of each.
    """
    with tempfile.TemporaryFile() as file:
        keys, starts, places = [], [0], [0]
        for chunk in chunks:
            values = key(chunk).to_numpy()
            order = np.argsort(values, kind="stable")
            frame = pl.DataFrame({str(i): c for i, c in enumerate([*chunk.columns, chunk.rows])})
            for piece in frame[order].iter_slices(_PIECE_ROWS):
                places.append(
                    places[-1] + file.write(piece.write_ipc(None, compression="lz4").getvalue())
                )
                starts.append(starts[-1] + len(piece))
            keys.append(values[order])
        if not keys:
            return
        order, size = np.argsort(np.concatenate(keys), kind="stable"), chunk_rows(frame.width - 1)
        del keys
        for start in range(0, len(order), size):
            wanted = order[start : start + size]
            stored, pieces = np.sort(wanted), []
            for k, (low, high) in enumerate(pairwise(np.searchsorted(stored, starts).tolist())):
                if low < high:
                    file.seek(places[k])
                    piece = pl.read_ipc(file.read(places[k + 1] - places[k]))
                    pieces.append(piece[stored[low:high] - starts[k]])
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
