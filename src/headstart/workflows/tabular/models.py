"""The estimator that goes with a table's layout, and what it remembers of its tables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from headstart._loading import load
from headstart.errors import InputError
from headstart.predict import LifelongClassifier, LifelongRegressor
from headstart.storage.files import interpreting, write_model
from headstart.storage.records import from_plain, to_plain
from headstart.tables.dataset import TableBatch
from headstart.tables.fingerprints import Fingerprint
from headstart.tables.memory.frames import CheckedColumns
from headstart.tables.memory.names import name_order
from headstart.tables.schema import ColumnSpec, TableSchema

_KEY = "tables"


@dataclass(frozen=True)
class History:
    """Kept in the model's metadata, so a field's name is part of the format."""

    layout: TableSchema
    learned: tuple[Fingerprint, ...] = ()


def new_model(
    layout: TableSchema,
    *,
    experts: str | Sequence[str] = "all",
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Any:
    """Return an estimator for tables of this layout that has learned nothing."""
    return (LifelongClassifier if layout.classes else LifelongRegressor)(
        task=layout.task,
        experts=experts,
        categorical=layout.named("category") or None,
        random_state=random_state,
        n_jobs=n_jobs,
    )


def learn_batch(model: Any, layout: TableSchema, batch: TableBatch) -> None:
    """Learn a batch of a table, which need not show every class."""
    # In one order, so that a file's order of columns does not touch even the last digit.
    x = CheckedColumns({name: batch.x[name] for name in sorted(batch.x, key=name_order)})
    model.partial_fit(x, batch.y, **({"classes": layout.classes} if layout.classes else {}))


def open_model(path: str | os.PathLike[str]) -> tuple[Any, History]:
    """Return a saved regressor or classifier, and how its tables are to be read."""
    model = load(path)
    if not isinstance(model, LifelongClassifier | LifelongRegressor):
        raise InputError(f"{path} holds a {type(model).__name__}, which does not work on tables")
    history = History(_own_layout(model))
    if _KEY in model.metadata_:
        with interpreting(path):
            history = from_plain(History, model.metadata_[_KEY])
    return model, replace(history, layout=replace(history.layout, known_tasks=(*model.tasks_,)))


def save_model(
    model: Any, history: History, path: str | os.PathLike[str], *, undoable: bool = False
) -> None:
    """Save `model` with its `history`. Only an `undoable` save keeps the earlier file."""
    model.metadata_[_KEY] = to_plain(
        replace(history, layout=replace(history.layout, known_tasks=()))
    )
    write_model(path, model._kind, model._state(), undoable=undoable)


def _own_layout(model: Any) -> TableSchema:
    """Return the layout of a model that has only learned in Python."""
    summary = model.summary()
    return TableSchema(
        task=summary["task"],
        target=None,
        columns=tuple(ColumnSpec(name, kind) for name, kind in summary["columns"].items()),
        classes=tuple(summary.get("classes", ())),
    )
