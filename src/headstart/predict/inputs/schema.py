"""Which of a table's columns are the task and the features, and which task each row is."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Self, cast

import numpy as np

from headstart._utils.arrays import Ints
from headstart.errors import InputError
from headstart.tables.memory.columns import Column, as_labels
from headstart.tables.memory.frames import Frame


@dataclass(frozen=True)
class Layout:
    """The columns of the first table. Later dataframes match by name, and arrays by position.

    Attributes
    ----------
    task : int or None
        The task column's position. With none, all rows are one task.
    """

    names: list[str]
    named: bool
    task: int | None

    @classmethod
    def of(cls, frame: Frame, task: str | int | None) -> Self:
        names = frame.names or [f"x{j}" for j in range(len(frame.columns))]
        layout = cls(names, frame.names is not None, None)
        return layout if task is None else cls(names, layout.named, layout.position(task))

    @property
    def feature_names(self) -> list[str]:
        return [name for j, name in enumerate(self.names) if j != self.task]

    def position(self, column: str | int) -> int:
        """Return where a column is, given its name or its position."""
        if self.named and str(column) in self.names:
            return self.names.index(str(column))
        if isinstance(column, int | np.integer) and -len(self.names) <= column < len(self.names):
            return int(column) % len(self.names)
        if self.named:
            raise InputError(f"X has no column {column!r}; it has {_some(self.names)}")
        raise InputError(
            f"X has no column {column!r}: an array's {len(self.names)} columns go by position"
        )

    def split(self, frame: Frame, owner: str) -> tuple[Column | None, list[Column]]:
        """Return a frame's task column and its feature columns."""
        columns = list(frame.columns)
        if self.named and frame.names is not None and frame.names != self.names:
            found = dict(zip(frame.names, columns, strict=True))
            if absent := [name for name in self.names if name not in found]:
                raise InputError(f"X lacks columns that the model was fitted on: {_some(absent)}")
            columns = [found[name] for name in self.names]
        elif len(columns) != len(self.names):
            raise InputError(
                f"X has {len(columns)} features, but {owner} is expecting "
                f"{len(self.names)} features as input"
            )
        return None if self.task is None else columns.pop(self.task), columns


@dataclass
class Roster:
    """The tasks' labels, numbered in order of first appearance."""

    labels: list[str] = field(default_factory=list)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    def find(self, column: Column | None, n_rows: int) -> Ints:
        """Return each row's task, or -1 where it is unknown or missing."""
        if column is None:
            return np.zeros(n_rows, np.int64)
        positions, labels = as_labels(column)
        return np.array([self.numbers.get(label or "", -1) for label in labels])[positions]

    def enrol(self, column: Column | None, n_rows: int, name: str) -> Ints:
        """Return each row's task, adding the new ones."""
        if column is None:
            self.labels = ["all rows"]
            return np.zeros(n_rows, np.int64)
        positions, labels = as_labels(column)
        if None in labels:
            rows = np.flatnonzero(positions == labels.index(None))
            raise InputError(
                f"the task column {name!r} is missing in row {rows[0]} ({len(rows)} in all)"
            )
        return self.number(cast(list[str], labels))[positions]

    def number(self, labels: list[str]) -> Ints:
        """Return the numbers of distinct labels, adding the new ones."""
        numbers = self.numbers
        new = [label for label in labels if label not in numbers]
        self.labels += new
        numbers.update(zip(new, count(len(numbers))))
        return np.array([numbers[label] for label in labels], np.int64)

    def truncate(self, n_tasks: int) -> None:
        """Forget the tasks enrolled after the first `n_tasks`."""
        for label in self.labels[n_tasks:]:
            self.numbers.pop(label, None)
        del self.labels[n_tasks:]


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
