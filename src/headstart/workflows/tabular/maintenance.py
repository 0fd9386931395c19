"""Take a table back from a model file, or erase tasks from it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from headstart.errors import InputError
from headstart.storage.store import ModelStore, load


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
    store = ModelStore(path, on_wait=on_wait)
    with store.transaction():
        before = store.summary()
        store.undo()
        after = store.summary()
    table = before["tables"][-1]["name"]
    return UndoOutcome(table, before["n_rows"] - after["n_rows"], after["n_tasks"], after["n_rows"])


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
    """Forget `tasks`. The save also drops the earlier versions, which still have them."""
    store = ModelStore(path, on_wait=on_wait)
    with store.transaction():
        model = store.open()
        if not hasattr(model, "forget"):
            raise InputError(f"{path} holds a {type(model).__name__}, which cannot forget tasks")
        before = model.summary()
        model.forget(list(tasks))
        model.save(path)
    after = model.summary()
    n_tasks, n_rows = after["n_tasks"], after["n_rows"]
    return ForgetOutcome(before["n_tasks"] - n_tasks, before["n_rows"] - n_rows, n_tasks, n_rows)


def share_model(
    path: str | os.PathLike[str], out: str | os.PathLike[str], opened: Callable[[Any], Any] = load
) -> None:
    """Write the shared part of the model at `path` as a new model."""
    with (store := ModelStore(out)).transaction():
        if store.exists():
            raise InputError(f"{out} exists, and may hold tasks: delete it, or choose another name")
        model = opened(path)
        if not hasattr(model, "shared"):
            raise InputError(f"{path} holds a {type(model).__name__}, which has no part to share")
        model.shared().save(out)
