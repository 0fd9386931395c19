"""Take a table back from a model file, or erase tasks from it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from headstart.errors import InputError
from headstart.storage.store import ModelStore, load
from headstart.tables.dataset import Dataset
from headstart.tables.fingerprints import Fingerprint
from headstart.tables.names import quoted
from headstart.workflows.tabular.models import open_model
from headstart.workflows.tabular.repeats import rows_of_other_tasks

_HABIT = 3  # A name that this many tables have had is simply what each new export is called.


@dataclass(frozen=True)
class UndoOutcome:
    """The table that was taken back, and what the model holds without it."""

    table: str
    n_undone: int
    n_tasks: int
    n_rows: int


def undo_learning(
    path: str | os.PathLike[str], *, on_wait: Callable[[], None] | None = None
) -> UndoOutcome:
    """Put back the model that the last `learn` replaced."""
    with ModelStore(path, on_wait=on_wait).transaction():
        model, history = open_model(path)
        n_before = model.n_rows_
        del model
        ModelStore(path).undo()
        model, _ = open_model(path)
    table = history.learned[-1].name
    return UndoOutcome(table, n_before - model.n_rows_, model.n_tasks_, model.n_rows_)


def correction_notes(
    data: Dataset, name: str, earlier: Sequence[Fingerprint], model: Any
) -> list[str]:
    """Point out that a table with other rows was learned under this `name`."""
    if name == "standard input" or not 0 < sum(table.name == name for table in earlier) < _HABIT:
        return []
    if model.pipeline.tasks.n_dropped and rows_of_other_tasks(data, data.n_rows) == data.n_rows:
        return []  # its tasks were forgotten first
    if earlier[-1].name == name and len(earlier) > 1:
        advice = "run headstart undo twice, and learn it again"
    else:
        advice = "run headstart undo, forget the tasks that were wrong, and learn their rows again"
    effect = "both now count"
    if data.times:
        effect = "its rows still count where this one has none at their task and time"
    return [
        f"another version of {quoted(name)} was learned before, and {effect}. If this one "
        f"corrects it, {advice}"
    ]


@dataclass(frozen=True)
class ForgetOutcome:
    """How many tasks and rows have gone, and how many are left."""

    n_forgotten: int
    n_forgotten_rows: int
    n_tasks: int
    n_rows: int


def forget_tasks(
    path: str | os.PathLike[str], tasks: Sequence[str], *, on_wait: Callable[[], None] | None = None
) -> ForgetOutcome:
    """Forget `tasks`. Taking the lock deletes old drafts, and saving deletes the files for undo."""
    with ModelStore(path, on_wait=on_wait).transaction():
        model = load(path)
        if not hasattr(model, "forget"):
            raise InputError(f"{path} holds a {type(model).__name__}, which cannot forget tasks")
        before = model.summary()
        model.forget(list(tasks))
        model.save(path)
    after = model.summary()
    n_tasks, n_rows = after["n_tasks"], after["n_rows"]
    return ForgetOutcome(before["n_tasks"] - n_tasks, before["n_rows"] - n_rows, n_tasks, n_rows)
