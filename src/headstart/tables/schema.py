"""What a model knows of its tables, so that files and frames are all read as the first one was.

These records are stored in model files: a field's name is part of the format.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from headstart.errors import MissingColumnError
from headstart.tables.columns import Column, as_labels, is_missing
from headstart.tables.keys import TaskKey
from headstart.tables.names import listed, quoted
from headstart.tables.time_column import TimeColumn

Kind = Literal["number", "date", "category", "empty", "distinct", "ignored"]
LEARNED: tuple[Kind, ...] = ("number", "date", "category", "empty")


@dataclass(frozen=True)
class ColumnSpec:
    """How one column is read.

    Attributes
    ----------
    kind
        An "empty" column has shown no value yet, and the first table that fills it decides its
        kind. A "distinct" one holds text that has not repeated, and is learned once it does.
    by_task
        Where tables give a value once for each task, it is kept for the task's other rows.
    seen
        For a "distinct" column, a hash of each of some values, and one of its row's target.
    """

    name: str
    kind: Kind
    unit: str = ""
    by_task: dict[str, str | float] | None = None
    seen: dict[str, str] | None = None

    def filled(self, column: Column, tasks: Column) -> Column:
        """Return the column with each task's own value where a row has none."""
        if not self.by_task or not (gaps := is_missing(column)).any():
            return column
        codes, labels = as_labels(tasks[gaps])
        column = column.astype(object if self.kind == "category" else float)
        column[gaps] = np.array([self.by_task.get(x or "") for x in labels], column.dtype)[codes]
        return column


@dataclass(frozen=True, kw_only=True)
class Schema:
    """A model's columns, their roles, and the spellings that its tables have used.

    Attributes
    ----------
    names
        The columns of X, in the order that an array must have them. Frames match by name.
    is_named
        Whether X's columns had names. An array's are called x0, x1 and so on.
    feature_names
        What the model is given, in its own order. The time is one of them, and so are the id
        columns where there are several.
    columns
        All but the task, the time, the target and the weight.
    task
        None where all rows are one task.
    exposure, groups
        Those of the `columns` that have these roles.
    target, weight, censored
        None until the model has learned from a file.
    classes
        The target's labels, while a file is read; empty for regression.
    missing
        The user's own spellings of a missing value.
    separator, decimal, dates
        They settle what a later table leaves open.
    known_tasks, known_labels
        The model's tasks and its categories' values, which a file may spell in another way. They
        are filled in to read a file, and are not stored here.
    """

    names: tuple[str, ...] = ()
    is_named: bool = True
    feature_names: list[str] = field(default_factory=list)
    columns: tuple[ColumnSpec, ...] = ()
    task: TaskKey | None = None
    time: TimeColumn | None = None
    exposure: str | None = None
    groups: tuple[str, ...] = ()
    target: ColumnSpec | None = None
    weight: str | None = None
    censored: str | None = None
    classes: tuple[str | int, ...] = ()
    missing: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    known_tasks: tuple[str, ...] = ()
    known_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def task_name(self) -> str:
        return self.task.name if self.task else ""

    @property
    def task_names(self) -> tuple[str, ...]:
        return self.task.names if self.task else ()

    @property
    def time_names(self) -> tuple[str, ...]:
        return self.time.names if self.time else ()

    @cached_property
    def specs(self) -> dict[str, ColumnSpec]:
        return {column.name: column for column in self.columns}

    @cached_property
    def required(self) -> list[str]:
        """The columns that every table must have."""
        return [*self.task_names, *self.time_names, *self.named(*LEARNED)]

    @cached_property
    def quantities(self) -> list[str]:
        return self.named("number", "date")

    @cached_property
    def unsettled(self) -> list[ColumnSpec]:
        """The columns of which a later table may tell more."""
        return [x for x in self.columns if x.kind in ("empty", "distinct") or x.by_task is not None]

    def named(self, *kinds: Kind) -> list[str]:
        """Return the names of the columns of these kinds."""
        return [column.name for column in self.columns if column.kind in kinds]

    def name_of(self, column: str | int) -> str:
        """Return the name of a column of X that is given by its name or its position."""
        if self.is_named and str(column) in self.names:
            return str(column)
        if isinstance(column, int | np.integer) and -len(self.names) <= column < len(self.names):
            return self.names[column]
        has = f"it has {listed(self.names, 12)}"
        if not self.is_named:
            has = f"an array's {len(self.names)} columns go by position"
        raise MissingColumnError(f"X has no column {quoted(column)}; {has}", column=str(column))

    def tasks_in(self, x: Mapping[str, Column]) -> Column | None:
        """Return a column whose labels are the rows' tasks."""
        return self.task.labels([x[name] for name in self.task.names]) if self.task else None

    def with_specs(self, specs: Collection[ColumnSpec]) -> Self:
        """Return the schema in which these columns are new, or are read anew."""
        return replace(self, columns=(*(self.specs | {x.name: x for x in specs}).values(),))

    def with_columns(self, names: list[str], categorical: bool = False) -> Self:
        """Return the schema with these features last, where any that X already has move."""
        new = [ColumnSpec(name, "category" if categorical else "empty") for name in names]
        return replace(
            self.with_specs(new),
            names=(*(name for name in self.names if name not in names), *names),
            feature_names=[*self.feature_names, *names],
        )

    @property
    def described_tasks(self) -> set[str]:
        """The tasks whose own values a table gave, perhaps before any row had a target."""
        return {task for column in self.columns for task in column.by_task or ()}

    def without(self, tasks: Collection[str] | None = None) -> Self:
        """Return the schema that holds nothing of these tasks, or by default of any task."""

        def cleared(column: ColumnSpec) -> ColumnSpec:
            own = column.by_task
            kept = {t: v for t, v in (own or {}).items() if tasks is not None and t not in tasks}
            return replace(column, by_task=own and kept, seen=None)

        return replace(self, columns=tuple(map(cleared, self.columns)))
