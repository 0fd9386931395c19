"""Open a table to learn from or to predict for: give each column a reader, and check it."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl

from headstart.errors import InputError, LimitError
from headstart.tables import roles
from headstart.tables.classes import (
    check_classes,
    choose_classes,
    refuse_heading_as_answer,
)
from headstart.tables.columns import as_labels
from headstart.tables.dataset import Dataset
from headstart.tables.diagnostics import counts_rows, is_row_number, row_number_note
from headstart.tables.dtypes import NO_NUMBER
from headstart.tables.inference import (
    ColumnReader,
    TaskReader,
    TaskValueFinder,
    TimeReader,
    looks_like_time,
    settle_styles,
    time_note,
)
from headstart.tables.names import listed, quoted
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.readers.formats import CELL_NUMBER, open_grid
from headstart.tables.readers.grid import Chunk, Grid
from headstart.tables.readers.source import open_source
from headstart.tables.schema import ColumnSpec, TableSchema

Options = TypeVar("Options", bound=FileOptions)


class NoRowsError(InputError):
    """A table with nothing to learn, which one partition among many may well be."""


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
        first = survey(data, known, advance)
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
            leave_out_row_numbers(data, first, {*kept, *clock})
            suggest_time(data, first)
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
        survey(data, known, advance)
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
        grid.notes["new"] = (
            f"not used, as the model started without them: {listed(new)}; "
            "to learn one from now on, give --add-column"
        )


def survey(
    data: Dataset, known: TableSchema | None, advance: Callable[[int], None]
) -> Chunk | None:
    """Read the whole table once, to check each cell and to complete the layout.

    Returns the first rows that will be used.
    """
    columns = [
        *data.features,
        *filter(None, [data.target, data.time or data.clock, data.weight]),
    ]
    readers: list[TaskReader | ColumnReader] = [*columns, *filter(None, [data.task])]
    # In a table to predict for, only the model can say which columns describe tasks.
    used = [r for r in data.features if r.kind != "ignored" and (data.target or r.by_task)]
    finder, first = data.task and TaskValueFinder(data.task, used), None
    for whole in data.grid.read():
        is_used = data.is_used(whole)
        chunk = whole.where(is_used)
        first = first or (chunk if len(chunk.rows) else None)
        data.n_rows += len(chunk.rows)
        data.n_dropped += len(whole.rows) - len(chunk.rows)
        for reader in readers:
            reader.observe(chunk.columns[reader.position], chunk.rows)
        _check_clock(data, chunk)
        if finder:
            finder.observe(whole, is_used)
        advance(len(whole.rows))
    once_a_task = finder.finish() if finder else []
    decimal, dates = settle_styles(columns, data.grid, known)
    _carry(data, once_a_task)
    _check_numbers(data)
    # An estimator keeps asking for a column that it has been given, even if only empty.
    kept = set(data.layout.named("empty"))
    seen = {r.name: r.column for r in data.features if r.kind != "ignored" or r.name not in kept}
    data.layout = replace(
        data.layout,
        target=data.target.column if data.target else data.layout.target,
        columns=tuple(({c.name: c for c in data.layout.columns} | seen).values()),
        dates=dates or data.layout.dates,
    )
    if decimal:
        data.layout = replace(data.layout, decimal=decimal, separator=data.grid.separator)
    return first


def _carry(data: Dataset, once_a_task: list[tuple[ColumnReader, pl.DataFrame]]) -> None:
    """Let the values that are given once for each task fill its other rows."""
    if new := [reader.name for reader, _ in once_a_task if reader.by_task is None]:
        data.grid.notes["carried"] = (
            f"given once for each task, and carried to its other rows: {listed(new)}"
        )
    for reader, given in once_a_task:
        pairs = zip(given["task"], reader.read(given["cell"]), strict=True)
        reader.by_task = (reader.by_task or {}) | {t: v for t, v in pairs if v is not None}
    for reader in data.features:
        reader.n_missing = 0 if reader.by_task else reader.n_missing
    if carried := [reader for reader in data.features if reader.by_task and data.task]:
        for x in map(data.x, data.chunks()):
            for reader in carried:
                column = x[reader.name]
                gaps = np.isnan(column) if column.dtype.kind == "f" else np.equal(column, None)  # type: ignore[call-overload]
                reader.n_missing += int(gaps.sum())


def leave_out_row_numbers(data: Dataset, first: Chunk, asked_for: Collection[int]) -> None:
    """Ignore the columns that only number the rows, unless they were `asked_for`."""
    for reader in data.features:
        if reader.kind != "number" or reader.position in asked_for or data.task is None:
            continue
        values = reader.read(first.columns[reader.position]).to_numpy()
        if not counts_rows(values):
            continue
        tasks = as_labels(data.task.read(first.columns[data.task.position]).to_numpy())[0]
        y = data.y(first)
        target = np.asarray(as_labels(y)[0] if data.layout.classes else y, float)
        if is_row_number(reader.name, values, tasks, target):
            reader.kind, reader.remark = "ignored", "row numbers"
            data.grid.notes[f"row numbers {reader.name}"] = row_number_note(
                reader.name, "to keep it, list it in --features"
            )
            columns = [reader.column if c.name == reader.name else c for c in data.layout.columns]
            data.layout = replace(data.layout, columns=tuple(columns))


def suggest_time(data: Dataset, first: Chunk) -> None:
    """Note a feature that looks like each task's time."""
    if data.task is None or data.time is not None:
        return
    tasks = as_labels(data.task.read(first.columns[data.task.position]).to_numpy())[0]
    for reader in sorted(data.features, key=lambda reader: reader.kind != "date"):
        is_free = reader is not data.exposure
        if is_free and looks_like_time(reader, first.columns[reader.position], tasks):
            data.advice.append(time_note(reader.name))
            return


def _check_clock(data: Dataset, chunk: Chunk) -> None:
    clock, flag = (data.time, "--time") if data.time else (data.clock, "--order-by")
    if clock is None or not len(chunk.rows):
        return
    if clock.kind in ("category", "ignored") and clock is not data.time:
        raise InputError(f"{flag} {quoted(clock.name)} must hold dates or numbers")
    gaps = clock.present(chunk.columns[clock.position]).is_null().arg_true()
    if len(gaps):
        problem = f"{flag} needs a value in every row"
        raise data.grid.fault(chunk.rows[gaps[0]], clock.position, problem)


def _check_numbers(data: Dataset) -> None:
    for flag, reader in (("--exposure", data.exposure), ("--weight", data.weight)):
        if reader is not None and reader.kind != "number" and data.n_rows:
            raise InputError(f"{flag} {quoted(reader.name)} must hold numbers")
