"""From a table of logged loops to their PID settings."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from headstart._results.tuning import TunedLoop, Tuning
from headstart._utils.threads import one_blas_thread
from headstart.control.pid.advice import Advice, Goal
from headstart.control.pid.tuner import LoopTuner, Outcome
from headstart.errors import InputError
from headstart.storage.store import ModelStore, load
from headstart.tables.names import quoted
from headstart.tables.options import FileOptions
from headstart.tables.writers import write_table
from headstart.workflows.fleets.tuning_logs import Export, LogColumns, read_export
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
    if not export.logs:
        name, fault = next(iter(export.faults.items()))
        others = len(export.faults) - 1
        rest = f" (and {others:,} more with faults: no loop can be tuned)" if others else ""
        raise InputError(f"loop {quoted(name)}, {fault}{rest}")
    with nullcontext() if model is None else ModelStore(model, on_wait=on_wait).transaction():
        tuner = _opened(model, export)
        result = tune_export(export, tuner, goal, watch)
        if model is not None:
            tuner.save(model)
    return result


def tune_export(export: Export, tuner: LoopTuner, goal: Goal, watch: Watch = unwatched) -> Tuning:
    with watch("Tuning", 2 * len(export.logs)) as advance, one_blas_thread():
        outcomes = tuner.tune(export.logs, goal, advance)
    for name, remarks in export.remarks.items():
        outcomes[name] = replace(outcomes[name], notes=(*remarks, *outcomes[name].notes))
    outcomes |= {name: Outcome(Advice("bad log", fault)) for name, fault in export.faults.items()}
    loops = tuple(TunedLoop(name, outcomes[name]) for name in export.names)
    return Tuning(loops, goal, export.in_seconds, tuple(export.notes))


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
