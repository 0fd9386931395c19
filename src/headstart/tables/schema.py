"""What a model remembers about its tables, so that later files are read as the first one was.

These records are stored in model files: a field's name is part of the format.
"""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "date", "category", "empty", "ignored"]


@dataclass(frozen=True)
class ColumnSpec:
    """One column, with the first of a category's `labels`.

    An "empty" one has shown no value yet; the first table that fills it decides its kind.
    """

    name: str
    kind: Kind
    unit: str = ""
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """A model's columns, and the spellings that its tables have used.

    Attributes
    ----------
    task, target
        None only in a model that has not learned from a file.
    columns
        All the others, in the first table's order.
    classes
        The target's labels; empty for regression.
    missing
        The user's own spellings of a missing value.
    separator, decimal, dates
        They settle what a later file leaves open.
    """

    task: str | None
    target: ColumnSpec | None
    columns: tuple[ColumnSpec, ...]
    classes: tuple[str | int, ...] = ()
    missing: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None

    def named(self, *kinds: Kind) -> list[str]:
        """Return the names of the columns of these kinds."""
        return [column.name for column in self.columns if column.kind in kinds]
