"""Add a table's columns to a model that was started without them."""

from collections.abc import Sequence
from typing import Any

from headstart.errors import InputError
from headstart.tables.memory.names import Header, name_order, quoted, tidy
from headstart.tables.schema import TableSchema


def new_columns(known: TableSchema, asked: Sequence[str]) -> list[str]:
    """Return those of the `asked` columns that the model does not use yet."""
    target = known.target.name if known.target else None
    roles = Header(filter(None, [known.task, target, known.time, known.weight]))
    used = Header(known.named("number", "date", "category", "empty"))
    ignored, names = known.named("ignored"), list[str]()
    for name in used.lacks(asked):
        if roles.positions(name):
            raise InputError(f"--add-column {quoted(name)}: that column has another role")
        if not Header(names).positions(name):
            names.append(next((ignored[at] for at in Header(ignored).positions(name)), tidy(name)))
    return sorted(names, key=name_order)


def add_columns(model: Any, layout: TableSchema, names: Sequence[str], table: str) -> None:
    """Give the model these columns, of the kinds that the `table` has shown them to be."""
    for name in names:
        if name not in layout.named("number", "date", "category"):
            raise InputError(f"--add-column {quoted(name)}: {table} has no values in such a column")
    for is_category in (False, True):
        if some := [name for name in names if (name in layout.named("category")) == is_category]:
            model.add_columns(some, categorical=is_category)
