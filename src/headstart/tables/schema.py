"""What a model remembers about its tables, so that later files are read as the first one was.

These records are stored in model files: a field's name is part of the format.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, Self

Kind = Literal["number", "date", "category", "empty", "ignored"]


@dataclass(frozen=True)
class ColumnSpec:
    """One column, with the first of a category's `labels`.

    An "empty" one has shown no value yet; the first table that fills it decides its kind. Where
    tables give a value once for each task, `by_task` keeps it for the task's other rows.
    """

    name: str
    kind: Kind
    unit: str = ""
    labels: tuple[str, ...] = ()
    by_task: dict[str, str | float] | None = None


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """A model's columns, and the spellings that its tables have used.

    Attributes
    ----------
    task, target
        None only in a model that has not learned from a file.
    columns
        All the others, in the first table's order.
    exposure, groups
        Those of the `columns` that have these roles.
    time, weight
        The names of these columns, which are not among the `columns`.
    classes
        The target's labels; empty for regression.
    missing
        The user's own spellings of a missing value.
    separator, decimal, dates
        They settle what a later file leaves open.
    known_tasks
        The model's task ids, which a table may spell in another way. They are not stored here.
    """

    task: str | None
    target: ColumnSpec | None
    columns: tuple[ColumnSpec, ...]
    exposure: str | None = None
    groups: tuple[str, ...] = ()
    time: str | None = None
    weight: str | None = None
    classes: tuple[str | int, ...] = ()
    missing: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    known_tasks: tuple[str, ...] = ()

    def named(self, *kinds: Kind) -> list[str]:
        """Return the names of the columns of these kinds."""
        return [column.name for column in self.columns if column.kind in kinds]

    def with_columns(self, names: Collection[str], categories: Collection[str] = ()) -> Self:
        """Return the schema with these features. A table decides the kinds that are open."""
        others = [column for column in self.columns if column.name not in names]
        new = [ColumnSpec(name, "category" if name in categories else "empty") for name in names]
        return replace(self, columns=(*others, *new))
