"""Open a table to learn from or to predict for: give each column a reader, and check it."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from headstart.errors import InputError, LimitError, MissingColumnError, Setting
from headstart.tables import roles
from headstart.tables.classes import (
    check_classes,
    choose_classes,
    refuse_heading_as_answer,
)
from headstart.tables.columns import as_labels, is_missing
from headstart.tables.dataset import Dataset
from headstart.tables.diagnostics import numbers_rows, rounded_ids, row_number_note, unused_note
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
from headstart.tables.names import quoted
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.panels import WidePanel
from headstart.tables.readers.formats import CELL_NUMBER, open_grid
from headstart.tables.readers.grid import Chunk, Grid, is_total
from headstart.tables.readers.source import TableSource, open_source
from headstart.tables.schema import LEARNED, ColumnSpec, Schema
from headstart.tables.time_column import TimeColumn
from headstart.tables.zones import zone_key

Options = TypeVar("Options", bound=FileOptions)

_MOST_TIMES = 200_000  # distinct ones, which settle how the time is written


class NoRowsError(InputError):
    """A table with nothing to learn, which one partition among many may well be."""


@contextmanager
def open_for_learning(
    table: str | os.PathLike[str],
    options: TableOptions,
    known: Schema | None = None,
    *,
    most_features: int,
    advance: Callable[[int], None] = lambda n_rows: None,
    takes_new_classes: bool = False,
) -> Iterator[Dataset]:
    """Yield a table with a target, read as the `known` schema says or else as its cells suggest."""
    options = _remembering(options, known)
    with open_source(table) as source:
        task = roles.same_column("task", options.task, known.task_name or None if known else None)
        remembered = known.target.name if known and known.target else None
        name = roles.same_column("target", options.target, remembered)
        if known is None:
            task = task or (CELL_NUMBER if source.format == "matlab" else None)
        elif task and known.task is None:
            raise InputError("this model treats all rows as one task: drop ", Setting("task"))
        if name is None or (task is None and known is None and options.time is None):
            raise InputError(
                *("name the column with ", Setting("task" if name else "target")),
                ". A table with a column for each period or series needs a name for its task, its "
                "time and its target",
            )
        grid = _open(source, options, known, task, name)
        data = _assign(grid, options, known, task, name)
        n_features = sum(reader.kind in LEARNED for reader in data.features)
        if n_features > most_features:
            raise LimitError(
                f"{grid.label} has {n_features:,} feature columns, past the limit of "
                f"{most_features:,}: choose some with ",
                *(Setting("features"), " or ", Setting("ignore")),
            )
        first = survey(data, known, advance)
        if first is None:
            what = f"with a value for {quoted(name)}" if data.n_dropped else "under its header"
            raise NoRowsError(f"{grid.label} has no rows {what}")
        assert data.target is not None
        for reader in data.ids:
            rounded_ids(reader.name, sorted(reader.labels.keys() - reader.known), are_tasks=True)
        if known is None:
            is_number = options.family or options.exposure or options.absent == "zero"
            asked = replace(options, kind="regression") if is_number else options
            classes = choose_classes(data.target, asked)
            data.schema = replace(data.schema, classes=classes)
            if classes:
                refuse_heading_as_answer(first, data.target)
            clock = [data.clock.position] if data.clock else []
            named = [*options.features, *options.past, *options.outside]
            kept = roles.chosen(grid, [*named, *filter(None, [data.schema.exposure])])
            leave_out_row_numbers(data, first, {*kept, *clock})
            suggest_time(data, first)
        elif known.classes and not takes_new_classes:
            check_classes(data.target, known.classes)
        yield data


@contextmanager
def open_for_predicting(
    table: str | os.PathLike[str],
    options: FileOptions,
    known: Schema,
    *,
    optional: Collection[str] = (),
    advance: Callable[[int], None] = lambda n_rows: None,
) -> Iterator[Dataset]:
    """Yield a table that has a model's task and features, but for any that are `optional`.

    Its other columns are not looked at.
    """
    options = _remembering(options, known)
    with open_source(table) as source:
        names = [*known.task_names, *known.time_names, *known.named("number", "date", "category")]
        names = [name for name in names if name not in optional]
        grid = open_grid(
            source, options, roles.first_copies(names), known.task_name, _known_ids(known)
        )
        absent = grid.header.lacks(list(optional))
        known = replace(known, columns=tuple(c for c in known.columns if c.name not in absent))
        features = roles.known_features(grid, options, known)
        data = Dataset(grid, known, *_key_readers(grid, options, known), features)
        survey(data, known, advance)
        yield data


def _remembering(options: Options, known: Schema | None) -> Options:
    missing = (*(known.missing if known else ()), *map(str.strip, options.missing))
    return replace(options, missing=tuple(dict.fromkeys(missing)))


def _open(
    source: TableSource, options: TableOptions, known: Schema | None, task: str | None, target: str
) -> Grid:
    """Open the table that has the target and the task, or else a wide panel that has no target.

    The task and the time are each one column, or several between commas.
    """
    opened = partial(open_grid, source, options, task=task, known_ids=_known_ids(known))
    ids = task.split(",") if task else []
    with suppress(MissingColumnError):
        if len(ids) > 1:
            return opened([",".join(ids), target])
    try:
        return opened([*ids, target])
    except MissingColumnError:
        times = known.time_names if known else options.time.split(",") if options.time else ()
        for required in (ids, times) if ids and times else ():
            with suppress(MissingColumnError):
                grid = opened(required)
                named = [*options.features, *options.ignore, *options.category, *options.group]
                named += filter(None, [options.exposure, options.weight])
                named += (
                    [x.name for x in known.columns if grid.header.positions(x.name)]
                    if known
                    else []
                )
                panel = WidePanel.find(grid.header.names, ids, times, roles.chosen(grid, named))
                if panel and not grid.header.positions(target):
                    return panel.long_grid(grid, target)
        raise


def _known_ids(known: Schema | None) -> set[str]:
    columns = known.task.ids(known.known_tasks) if known and known.task else []
    return {text for column in columns for text in column if text and is_total(text)}


def _key_readers(
    grid: Grid, options: FileOptions, schema: Schema
) -> tuple[list[TaskReader], list[TimeReader]]:
    known = schema.task.ids(schema.known_tasks) if schema.task else []
    ids = [
        TaskReader(grid, grid.find(name), name, options, [*filter(None, dict.fromkeys(own))])
        for name, own in zip(schema.task_names, known, strict=True)
    ]
    times = [
        TimeReader(grid, grid.find(name), name, options, role="clock", is_part=j > 0)
        for j, name in enumerate(schema.time_names)
    ]
    return ids, times


def _assign(
    grid: Grid, options: TableOptions, known: Schema | None, task: str | None, name: str
) -> Dataset:
    target = ColumnReader(grid, grid.find(name), name, options, role="target")
    if known is None:
        schema = roles.with_roles(grid, options, task)
    else:
        schema = roles.with_known_roles(grid, options, known)
    roles.check_roles(grid, options, schema, name)
    options = roles.including_roles(options, schema)
    (ids, times), weight, censored = _key_readers(grid, options, schema), None, None
    if schema.weight is not None:
        weight = ColumnReader(grid, grid.find(schema.weight), schema.weight, options, role="weight")
    if (limits := schema.censored) is not None:
        censored = ColumnReader(grid, grid.find(limits), limits, options)
        schema = schema.with_specs([ColumnSpec(limits, "ignored")])
    taken = [reader.position for reader in (target, *ids, *times, weight, censored) if reader]
    if known is None:
        target.name = grid.header.names[target.position]
        if options.kind == "regression" or options.family or options.exposure:
            target.kind = "number"
        elif (
            options.kind == "classification"
            or options.classes
            or target.position in roles.chosen(grid, options.category)
        ):
            target.kind = "category"
        features = roles.new_features(grid, options, taken)
    else:
        roles.check_flags(grid, options, known)
        unit = known.target.unit if known.target else ""
        target.recall(ColumnSpec(name, "category" if known.classes else "number", unit))
        if all(isinstance(label, int) for label in known.classes):
            target.options = replace(options, missing=(*options.missing, *NO_NUMBER))
        features = roles.known_features(grid, options, known)
        roles.apply_flags(features, grid, options)
    schema = replace(schema, missing=options.missing)
    data = Dataset(grid, schema, ids, times, features, target, weight=weight, censored=censored)
    if options.order_by is not None and not times:
        position = grid.find(options.order_by)
        data.clock = ColumnReader(grid, position, options.order_by, options, role="clock")
    if known is not None:
        old = {*taken, *(reader.position for reader in features)}
        old |= {at for name in known.named("ignored") for at in grid.header.positions(name)}
        if new := [name for at, name in enumerate(grid.header.names) if name and at not in old]:
            advice = "to learn one from now on, give "
            data.remarks.append(unused_note(new, advice, Setting("add_columns")))
    return data


def survey(data: Dataset, known: Schema | None, advance: Callable[[int], None]) -> Chunk | None:
    """Read the whole table once, to check each cell and to complete the schema.

    Returns the first rows that will be used.
    """
    columns = [*data.features, *data.times, *filter(None, [data.target, data.clock, data.weight])]
    readers: list[TaskReader | ColumnReader] = [*columns, *data.ids]
    # In a table to predict for, only the model can say which columns describe tasks.
    used = [r for r in data.features if r.kind in LEARNED and (data.target or r.by_task)]
    finder, first, times = TaskValueFinder(used if data.ids else []), None, pl.DataFrame()
    for whole in data.grid.read():
        is_used = data.is_used(whole)
        chunk = whole.where(is_used)
        first = first or (chunk if len(chunk.rows) else None)
        data.n_rows += len(chunk.rows)
        data.n_dropped += len(whole.rows) - len(chunk.rows)
        for reader in readers:
            reader.observe(chunk.columns[reader.position], chunk.rows)
        _check_clock(data, chunk)
        if data.schema.time and not data.schema.time.kind and len(times) < _MOST_TIMES:
            times = _distinct_times(times, data, chunk)
        if finder.candidates:
            finder.observe(whole, data.task_ids(whole), is_used)
        advance(len(whole.rows))
    once_a_task = finder.finish()
    decimal, dates = settle_styles(columns, data.grid, known)
    data.remarks += finder.carry(once_a_task)
    _count_gaps(data)
    _check_numbers(data)
    # An estimator keeps asking for a column that it has been given, even if only empty.
    kept, schema = set(data.schema.named("empty")), data.schema
    schema = replace(
        schema.with_specs(
            [r.column for r in data.features if r.kind != "ignored" or r.name not in kept]
        ),
        target=data.target.column if data.target else schema.target,
        dates=dates or schema.dates,
    )
    if schema.task and not schema.task.types:
        schema = replace(schema, task=replace(schema.task, types=(*(r.id_type for r in data.ids),)))
    if schema.time and len(times):
        schema = replace(schema, time=_settled_time(schema.time, data, times))
    if decimal:
        schema = replace(schema, decimal=decimal, separator=data.grid.separator)
    data.schema = schema
    return first


def _distinct_times(earlier: pl.DataFrame, data: Dataset, chunk: Chunk) -> pl.DataFrame:
    """Add a chunk's new times, each with its first row. How to read a time may show only late."""
    cells = {str(j): chunk.columns[reader.position] for j, reader in enumerate(data.times)}
    both = [earlier, pl.DataFrame({**cells, "row": chunk.rows})][not len(earlier) :]
    return pl.concat(both, how="vertical_relaxed").unique(
        [*cells], keep="first", maintain_order=True
    )


def _settled_time(time: TimeColumn, data: Dataset, times: pl.DataFrame) -> TimeColumn:
    with data.naming_lines(times["row"].to_numpy()):
        time = time.settled([reader.values(times[str(j)]) for j, reader in enumerate(data.times)])
    zone = zone_key(data.times[0].zone)
    return replace(time, zone=zone) if zone and time.zone is not None else time


def _count_gaps(data: Dataset) -> None:
    """Count again what is missing in the columns whose values are given once for each task."""
    carried = [reader for reader in data.features if reader.by_task and data.ids]
    for reader in carried:
        reader.n_missing = 0
    for x in map(data.x, data.chunks()) if carried else ():
        for reader in carried:
            reader.n_missing += int(is_missing(x[reader.name]).sum())


def leave_out_row_numbers(data: Dataset, first: Chunk, asked_for: Collection[int]) -> None:
    """Ignore the columns that only number the rows, unless they were `asked_for`."""
    y = data.y(first)
    target = np.asarray(as_labels(y)[0] if data.schema.classes else y, float)
    for reader in data.features:
        if reader.kind != "number" or reader.position in asked_for:
            continue
        values = reader.read(first.columns[reader.position]).to_numpy()
        if numbers_rows(reader.name, values, lambda: data.task_ids(first).to_numpy(), target):
            reader.kind, reader.remark = "ignored", "row numbers"
            advice = "to keep it, list it in "
            data.remarks.append(row_number_note(reader.name, advice, Setting("features")))
            data.schema = data.schema.with_specs([reader.column])


def suggest_time(data: Dataset, first: Chunk) -> None:
    """Note a feature that looks like each task's time."""
    if not data.ids or data.times:
        return
    tasks = as_labels(data.task_ids(first).to_numpy())[0]
    for reader in sorted(data.features, key=lambda reader: reader.kind != "date"):
        is_free = reader is not data.exposure
        if is_free and looks_like_time(reader, first.columns[reader.position], tasks):
            data.advice.append(time_note(reader.name))
            return


def _check_clock(data: Dataset, chunk: Chunk) -> None:
    setting = Setting("time" if data.times else "order_by")
    if data.clock is not None and data.clock.kind in ("category", "ignored"):
        name = data.clock.name
        raise InputError(setting, f" {quoted(name)} must hold dates or numbers", column=name)
    for clock in filter(None, [*data.times, data.clock]) if len(chunk.rows) else ():
        if len(gaps := clock.present(chunk.columns[clock.position]).is_null().arg_true()):
            problem = " needs a value in every row"
            raise data.grid.fault(chunk.rows[gaps[0]], clock.position, setting, problem)


def _check_numbers(data: Dataset) -> None:
    for setting, reader in (("exposure", data.exposure), ("sample_weight", data.weight)):
        if reader is not None and reader.kind != "number" and data.n_rows:
            problem = f" {quoted(reader.name)} must hold numbers"
            raise InputError(Setting(setting), problem, column=reader.name)
