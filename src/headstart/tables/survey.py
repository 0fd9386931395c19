"""Read a whole table once, to check each cell and to settle what each column is."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import polars as pl

from headstart.errors import InputError
from headstart.tables.dataset import Dataset
from headstart.tables.formats.grid import Chunk
from headstart.tables.memory.columns import as_labels
from headstart.tables.memory.names import listed, quoted
from headstart.tables.memory.row_numbers import counts_rows, is_row_number, row_number_note
from headstart.tables.parsing.profiling import ColumnReader, settle_styles
from headstart.tables.parsing.task_ids import TaskReader
from headstart.tables.parsing.task_values import TaskValueFinder
from headstart.tables.parsing.time_column import looks_like_time, time_note
from headstart.tables.schema import TableSchema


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
