"""Tune the loops in a file, and keep their logs in a model file."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from headstart.control.pid.advice import Goal
from headstart.control.pid.exports import Export, LogColumns, read_export
from headstart.control.pid.results import Tuning
from headstart.control.pid.tuner import LoopTuner
from headstart.control.pid.tuning import tune_export
from headstart.errors import InputError
from headstart.storage.store import ModelStore, load
from headstart.tables.options import FileOptions
from headstart.tables.writers import write_table
from headstart.workflows.progress import Watch, unwatched


def tune_file(
    table: str | os.PathLike[str],
    columns: LogColumns,
    goal: Goal,
    options: FileOptions,
    *,
    model: Path | None = None,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> Tuning:
    """Tune every loop whose log can be read, and add the logs to `model` if one is named."""
    export = read_export(table, columns, options)
    with nullcontext() if model is None else ModelStore(model, on_wait=on_wait).transaction():
        tuner = _opened(model, export)
        with watch("Tuning", 2 * len(export.logs)) as advance:
            result = tune_export(export, tuner, goal, advance)
        if model is not None:
            tuner.save(model)
    return result


def _opened(model: Path | None, export: Export) -> LoopTuner:
    if model is None or not model.exists():
        return LoopTuner(in_seconds=export.in_seconds)
    tuner = load(model)
    if not isinstance(tuner, LoopTuner):
        raise InputError(f"{model} holds a {type(tuner).__name__}, and not what tune saves")
    if tuner.in_seconds != export.in_seconds:
        kinds = ("plain numbers", "dates or durations")
        raise InputError(
            f"the logs in {model} had {kinds[tuner.in_seconds]} for times, and this one has "
            f"{kinds[export.in_seconds]}, so their units may differ: export it as they were"
        )
    return tuner


def write_settings(result: Tuning, path: Path) -> None:
    rows = [loop.row() for loop in result.loops]
    write_table(path, list(rows[0]), [list(row.values()) for row in rows])
