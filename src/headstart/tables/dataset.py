"""Open a table to learn from or to predict for: check all of it, then serve it in batches."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError, LimitError, RowError
from headstart.tables.formats.grid import Chunk, Grid
from headstart.tables.formats.opening import CELL_NUMBER, open_grid
from headstart.tables.formats.source import open_source
from headstart.tables.memory.columns import as_labels
from headstart.tables.memory.frames import CheckedColumns
from headstart.tables.memory.names import listed, quoted
from headstart.tables.memory.row_numbers import counts_rows, is_row_number, row_number_note
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.ordering import in_order, ties_together
from headstart.tables.parsing import notes as remarks
from headstart.tables.parsing import roles
from headstart.tables.parsing.cells import NO_NUMBER
from headstart.tables.parsing.classes import (
    check_classes,
    choose_classes,
    class_key,
    refuse_heading_as_answer,
)
from headstart.tables.parsing.profiling import ColumnReader, settle_styles
from headstart.tables.parsing.task_ids import TaskReader
from headstart.tables.parsing.task_values import TaskValueFinder
from headstart.tables.parsing.time_column import TimeReader, looks_like_time, time_note
from headstart.tables.schema import ColumnSpec, TableSchema

Options = TypeVar("Options", bound=FileOptions)


class NoRowsError(InputError):
    """A table with nothing to learn, which one partition among many may well be."""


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
        if self.task is not None:
            labels[self.task.name] = tuple(self.task.labels)
        if self.target is not None:
            labels[self.target.name] = tuple(map(str, self.layout.classes))
        new = [r for r in self.features if self.target and not r.is_remembered]
        notes = [*self.grid.notes.values(), *remarks.rounded(labels), *remarks.lookalikes(labels)]
        if self.target is not None and not self.target.is_remembered:
            notes += remarks.times_as_classes(self.target)
        return notes + remarks.constants(new)

    @property
    def _exposure(self) -> ColumnReader | None:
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
        return TableBatch(self.x(chunk), self._y(chunk), weight, chunk.rows)

    @contextmanager
    def naming_lines(self, lines: Ints | None = None) -> Iterator[None]:
        """Restate a model's refusal of a row by this file's line and column.

        Without `lines`, which number the rows that the model is given, the row is a line already.
        """
        try:
            yield
        except RowError as error:
            readers = {"target": self.target, "weight": self.weight, "exposure": self._exposure}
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

    def _y(self, chunk: Chunk) -> NDArray[Any]:
        """Return the targets: floats, or members of `layout.classes`."""
        assert self.target is not None
        values = self.target.read(chunk.columns[self.target.position])
        if self.layout.classes:
            classes = {class_key(label): label for label in self.layout.classes}
            labels = values.unique().to_list()
            values = values.replace_strict(labels, [classes[class_key(v)] for v in labels])
        return values.to_numpy()

    def _with_target(self, chunk: Chunk) -> Chunk:
        return chunk.where(self._is_used(chunk))

    def _is_used(self, chunk: Chunk) -> pl.Series:
        if self.target is None:
            return pl.repeat(True, len(chunk.rows), eager=True)
        return self.target.present(chunk.columns[self.target.position]).is_not_null()

    def survey(self, known: TableSchema | None, advance: Callable[[int], None]) -> Chunk | None:
        """Read the whole table once, to check each cell and to complete the layout.

        Returns the first rows that will be used.
        """
        columns = [
            *self.features,
            *filter(None, [self.target, self.time or self.clock, self.weight]),
        ]
        readers: list[TaskReader | ColumnReader] = [*columns, *filter(None, [self.task])]
        # In a table to predict for, only the model can say which columns describe tasks.
        used = [r for r in self.features if r.kind != "ignored" and (self.target or r.by_task)]
        finder, first = self.task and TaskValueFinder(self.task, used), None
        for whole in self.grid.read():
            is_used = self._is_used(whole)
            chunk = whole.where(is_used)
            first = first or (chunk if len(chunk.rows) else None)
            self.n_rows += len(chunk.rows)
            self.n_dropped += len(whole.rows) - len(chunk.rows)
            for reader in readers:
                reader.observe(chunk.columns[reader.position], chunk.rows)
            self._check_clock(chunk)
            if finder:
                finder.observe(whole, is_used)
            advance(len(whole.rows))
        once_a_task = finder.finish() if finder else []
        decimal, dates = settle_styles(columns, self.grid, known)
        self._carry(once_a_task)
        self._check_numbers()
        # An estimator keeps asking for a column that it has been given, even if only empty.
        kept = set(self.layout.named("empty"))
        seen = {
            r.name: r.column for r in self.features if r.kind != "ignored" or r.name not in kept
        }
        self.layout = replace(
            self.layout,
            target=self.target.column if self.target else self.layout.target,
            columns=tuple(({c.name: c for c in self.layout.columns} | seen).values()),
            dates=dates or self.layout.dates,
        )
        if decimal:
            self.layout = replace(self.layout, decimal=decimal, separator=self.grid.separator)
        return first

    def _carry(self, once_a_task: list[tuple[ColumnReader, pl.DataFrame]]) -> None:
        """Let the values that are given once for each task fill its other rows."""
        if new := [reader.name for reader, _ in once_a_task if reader.by_task is None]:
            self.grid.notes["carried"] = (
                f"given once for each task, and carried to its other rows: {listed(new)}"
            )
        for reader, given in once_a_task:
            pairs = zip(given["task"], reader.read(given["cell"]), strict=True)
            reader.by_task = (reader.by_task or {}) | {t: v for t, v in pairs if v is not None}
        for reader in self.features:
            reader.n_missing = 0 if reader.by_task else reader.n_missing
        if carried := [reader for reader in self.features if reader.by_task and self.task]:
            for x in map(self.x, self.chunks()):
                for reader in carried:
                    column = x[reader.name]
                    gaps = np.isnan(column) if column.dtype.kind == "f" else np.equal(column, None)  # type: ignore[call-overload]
                    reader.n_missing += int(gaps.sum())

    def leave_out_row_numbers(self, first: Chunk, asked_for: Collection[int]) -> None:
        """Ignore the columns that only number the rows, unless they were `asked_for`."""
        for reader in self.features:
            if reader.kind != "number" or reader.position in asked_for or self.task is None:
                continue
            values = reader.read(first.columns[reader.position]).to_numpy()
            if not counts_rows(values):
                continue
            tasks = as_labels(self.task.read(first.columns[self.task.position]).to_numpy())[0]
            y = self._y(first)
            target = np.asarray(as_labels(y)[0] if self.layout.classes else y, float)
            if is_row_number(reader.name, values, tasks, target):
                reader.kind, reader.remark = "ignored", "row numbers"
                self.grid.notes[f"row numbers {reader.name}"] = row_number_note(
                    reader.name, "to keep it, list it in --features"
                )
                columns = [
                    reader.column if c.name == reader.name else c for c in self.layout.columns
                ]
                self.layout = replace(self.layout, columns=tuple(columns))

    def suggest_time(self, first: Chunk) -> None:
        """Note a feature that looks like each task's time."""
        if self.task is None or self.time is not None:
            return
        tasks = as_labels(self.task.read(first.columns[self.task.position]).to_numpy())[0]
        for reader in sorted(self.features, key=lambda reader: reader.kind != "date"):
            is_free = reader is not self._exposure
            if is_free and looks_like_time(reader, first.columns[reader.position], tasks):
                self.advice.append(time_note(reader.name))
                return

    def _check_clock(self, chunk: Chunk) -> None:
        clock, flag = (self.time, "--time") if self.time else (self.clock, "--order-by")
        if clock is None or not len(chunk.rows):
            return
        if clock.kind in ("category", "ignored") and clock is not self.time:
            raise InputError(f"{flag} {quoted(clock.name)} must hold dates or numbers")
        gaps = clock.present(chunk.columns[clock.position]).is_null().arg_true()
        if len(gaps):
            problem = f"{flag} needs a value in every row"
            raise self.grid.fault(chunk.rows[gaps[0]], clock.position, problem)

    def _check_numbers(self) -> None:
        for flag, reader in (("--exposure", self._exposure), ("--weight", self.weight)):
            if reader is not None and reader.kind != "number" and self.n_rows:
                raise InputError(f"{flag} {quoted(reader.name)} must hold numbers")


@contextmanager
def open_for_learning(
    table: str | os.PathLike[str],
    options: TableOptions,
    known: TableSchema | None = None,
    *,
    most_features: int,
    advance: Callable[[int], None] = lambda n_rows: None,
    takes_new_classes: bool = False,
) -> Iterator[Dataset]:
    """Yield a table with a target, read as the `known` layout says or else as its cells suggest."""
    options = _remembering(options, known)
    with open_source(table) as source:
        task = roles.same_column("--task", options.task, known.task if known else None)
        remembered = known.target.name if known and known.target else None
        name = roles.same_column("--target", options.target, remembered)
        if known is None:
            task = task or (CELL_NUMBER if source.format == "matlab" else None)
        elif task != known.task:
            raise InputError("this model treats all rows as one task: drop --task")
        if name is None or (task is None and known is None and options.time is None):
            raise InputError(f"name the column with {'--task' if name else '--target'}")
        grid = open_grid(source, options, [task, name] if task else [name], task)
        data = _assign(grid, options, known, task, name)
        n_features = sum(reader.kind != "ignored" for reader in data.features)
        if n_features > most_features:
            raise LimitError(
                f"{grid.label} has {n_features:,} feature columns, past the limit of "
                f"{most_features:,}: choose some with --features or --ignore"
            )
        first = data.survey(known, advance)
        if first is None:
            what = f"with a value for {quoted(name)}" if data.n_dropped else "under its header"
            raise NoRowsError(f"{grid.label} has no rows {what}")
        assert data.target is not None
        if known is None:
            is_number = options.family or options.exposure
            asked = replace(options, kind="regression") if is_number else options
            classes = choose_classes(data.target, asked)
            data.layout = replace(data.layout, classes=classes)
            if classes:
                refuse_heading_as_answer(first, data.target)
            clock = [data.clock.position] if data.clock else []
            kept = roles.chosen(grid, [*options.features, *filter(None, [data.layout.exposure])])
            data.leave_out_row_numbers(first, {*kept, *clock})
            data.suggest_time(first)
        elif known.classes and not takes_new_classes:
            check_classes(data.target, known.classes)
        yield data


@contextmanager
def open_for_predicting(
    table: str | os.PathLike[str],
    options: FileOptions,
    known: TableSchema,
    *,
    optional: Collection[str] = (),
    advance: Callable[[int], None] = lambda n_rows: None,
) -> Iterator[Dataset]:
    """Yield a table that has a model's task and features, but for any that are `optional`.

    Its other columns are not looked at.
    """
    options = _remembering(options, known)
    with open_source(table) as source:
        names = [
            *filter(None, [known.task, known.time]),
            *known.named("number", "date", "category"),
        ]
        names = [name for name in names if name not in optional]
        grid = open_grid(source, options, roles.first_copies(names), known.task)
        absent = grid.header.lacks(list(optional))
        known = replace(known, columns=tuple(c for c in known.columns if c.name not in absent))
        features = roles.known_features(grid, options, known)
        data = Dataset(grid, known, _task_reader(grid, options, known.task, known), features)
        data.time = _time_reader(grid, options, known.time)
        data.survey(known, advance)
        yield data


def _remembering(options: Options, known: TableSchema | None) -> Options:
    missing = (*(known.missing if known else ()), *map(str.strip, options.missing))
    return replace(options, missing=tuple(dict.fromkeys(missing)))


def _task_reader(
    grid: Grid, options: FileOptions, name: str | None, known: TableSchema | None
) -> TaskReader | None:
    tasks = known.known_tasks if known else ()
    return TaskReader(grid, grid.find(name), name, options, tasks) if name else None


def _time_reader(grid: Grid, options: FileOptions, name: str | None) -> TimeReader | None:
    return TimeReader(grid, grid.find(name), name, options, role="clock") if name else None


def _assign(
    grid: Grid, options: TableOptions, known: TableSchema | None, task_name: str | None, name: str
) -> Dataset:
    task = _task_reader(grid, options, task_name, known)
    target = ColumnReader(grid, grid.find(name), name, options, role="target")
    if known is None:
        layout = roles.with_roles(
            grid, options, TableSchema(task=task_name, target=None, columns=())
        )
    else:
        layout = roles.with_known_roles(grid, options, known)
    roles.check_roles(grid, options, layout, name)
    options = roles.including_roles(options, layout)
    time, weight = _time_reader(grid, options, layout.time), None
    if layout.weight is not None:
        weight = ColumnReader(grid, grid.find(layout.weight), layout.weight, options, role="weight")
    taken = [reader.position for reader in (target, task, time, weight) if reader]
    if known is None:
        target.name = grid.header.names[target.position]
        if task is not None:
            task.name = grid.header.names[task.position]
        if options.kind == "regression" or options.family or options.exposure:
            target.kind = "number"
        elif (
            options.kind == "classification"
            or options.classes
            or target.position in roles.chosen(grid, options.category)
        ):
            target.kind = "category"
        features = roles.new_features(grid, options, taken)
        layout = replace(layout, task=task.name if task else None)
    else:
        roles.check_flags(grid, options, known)
        unit = known.target.unit if known.target else ""
        target.recall(ColumnSpec(name, "category" if known.classes else "number", unit))
        if all(isinstance(label, int) for label in known.classes):
            target.options = replace(options, missing=(*options.missing, *NO_NUMBER))
        features = roles.known_features(grid, options, known)
        roles.apply_flags(features, grid, options)
        _note_new_columns(grid, known, [*taken, *(reader.position for reader in features)])
    data = Dataset(grid, replace(layout, missing=options.missing), task, features, target)
    data.time, data.clock, data.weight = time, time, weight
    if options.order_by is not None and time is None:
        position = grid.find(options.order_by)
        data.clock = ColumnReader(grid, position, options.order_by, options, role="clock")
    return data


def _note_new_columns(grid: Grid, known: TableSchema, used: Sequence[int]) -> None:
    old = {*used, *(at for name in known.named("ignored") for at in grid.header.positions(name))}
    if new := [name for at, name in enumerate(grid.header.names) if name and at not in old]:
        grid.notes["new"] = f"not used, as the model started without them: {listed(new)}"
