"""A table whose cells have been checked, served in batches."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart.errors import RowError
from headstart.tables import diagnostics
from headstart.tables.classes import (
    class_key,
)
from headstart.tables.dtypes import DURATION
from headstart.tables.frames import CheckedColumns
from headstart.tables.inference import MOST_LABELS, ColumnReader, TaskReader, TimeReader
from headstart.tables.names import listed
from headstart.tables.readers.grid import Chunk, Grid, chunk_rows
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
        notes = [*self.grid.notes.values(), *diagnostics.rounded(labels)]
        notes += diagnostics.lookalikes(labels, earlier)
        if self.target is not None and not self.target.is_remembered:
            notes += diagnostics.times_as_classes(self.target)
        return notes + diagnostics.constants(new)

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
    lines = [Reading(data.task.name, "task", 0, "")] if data.task else []
    if (target := data.target) is not None:
        classes = data.layout.classes
        detail = f"classes {listed(classes)}" if classes else _detail(target) or "a number"
        lines.append(Reading(target.name, "target", data.n_dropped, detail))
    if (time := data.time) is not None:
        lines.append(Reading(time.name, "time", 0, _time_detail(time)))
    if (weight := data.weight) is not None:
        lines.append(Reading(weight.name, "weight", 0, _detail(weight)))
    role = dict.fromkeys(data.layout.groups, "group") | {data.layout.exposure or "": "exposure"}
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
