"""Erase tasks from a model file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headstart._loading import load
from headstart.errors import InputError
from headstart.storage.lock import locked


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
    with locked(path, on_wait=on_wait):
        model = load(path)
        if not hasattr(model, "forget"):
            raise InputError(f"{path} holds a {type(model).__name__}, which cannot forget tasks")
        before = model.summary()
        model.forget(list(tasks))
        model.save(path)
    after = model.summary()
    n_tasks, n_rows = after["n_tasks"], after["n_rows"]
    return ForgetOutcome(before["n_tasks"] - n_tasks, before["n_rows"] - n_rows, n_tasks, n_rows)
