"""Open a table to learn from or to predict for: give each column a reader, and check it."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from headstart.errors import InputError, LimitError
from headstart.tables.dataset import Dataset
from headstart.tables.formats.grid import Grid
from headstart.tables.formats.opening import CELL_NUMBER, open_grid
from headstart.tables.formats.source import open_source
from headstart.tables.memory.names import listed, quoted
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.parsing import roles
from headstart.tables.parsing.cells import NO_NUMBER
from headstart.tables.parsing.classes import (
    check_classes,
    choose_classes,
    refuse_heading_as_answer,
)
from headstart.tables.parsing.profiling import ColumnReader
from headstart.tables.parsing.task_ids import TaskReader
from headstart.tables.parsing.time_column import TimeReader
from headstart.tables.schema import ColumnSpec, TableSchema
from headstart.tables.survey import leave_out_row_numbers, suggest_time, survey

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
