"""The estimator that goes with a table's layout, and what it remembers of its tables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from headstart._loading import load
from headstart.errors import InputError
from headstart.storage.files import damaged
from headstart.storage.records import from_plain, to_plain
from headstart.tables.dataset import Batch
from headstart.tables.fingerprints import Fingerprint
from headstart.tables.layout import Layout

_KEY = "tables"


@dataclass(frozen=True)
class History:
    """Kept in the model's metadata, so a field's name is part of the format."""

    layout: Layout
    learned: tuple[Fingerprint, ...] = ()


def new_model(
    layout: Layout,
    *,
    experts: str | Sequence[str] = "all",
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Any:
    """Return an estimator for tables of this layout that has learned nothing."""
    from headstart.predict import LifelongClassifier, LifelongRegressor

    return (LifelongClassifier if layout.classes else LifelongRegressor)(
        task=layout.task,
        experts=experts,
        categorical=layout.named("category") or None,
        random_state=random_state,
        n_jobs=n_jobs,
    )


def learn_batch(model: Any, layout: Layout, batch: Batch) -> None:
    """Learn a batch of a table, which need not show every class."""
    model.partial_fit(batch.x, batch.y, **({"classes": layout.classes} if layout.classes else {}))


def open_model(path: str | os.PathLike[str]) -> tuple[Any, History]:
    """Return a saved regressor or classifier, and how its tables are to be read."""
    from headstart.predict import LifelongClassifier, LifelongRegressor

    model = load(path)
    if not isinstance(model, LifelongClassifier | LifelongRegressor):
        raise InputError(f"{path} holds a {type(model).__name__}, which does not work on tables")
    own = _own_layout(model, path)
    if _KEY not in model.metadata_:
        return model, History(own)
    try:
        history = from_plain(History, model.metadata_[_KEY])
        # A column that was empty may since have been filled from Python.
        filled = {column.name: column for column in own.columns}
        columns = [filled[c.name] if c.kind == "empty" else c for c in history.layout.columns]
    except (AttributeError, LookupError, TypeError) as error:
        raise damaged(path, error) from error
    return model, replace(history, layout=replace(history.layout, columns=tuple(columns)))


def save_model(model: Any, history: History, path: str | os.PathLike[str]) -> None:
    """Save `model` with its `history`."""
    model.metadata_[_KEY] = to_plain(history)
    model.save(path)


def _own_layout(model: Any, path: str | os.PathLike[str]) -> Layout:
    """Return the layout as far as the estimator itself knows it."""
    raise NotImplementedError
