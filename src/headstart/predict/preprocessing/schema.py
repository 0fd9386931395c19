"""Which of a table's columns are the task, the time, the exposure and the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.predict.preprocessing.times import TimeColumn
from headstart.tables.columns import Column
from headstart.tables.frames import Frame, SparseColumns


class Roles(NamedTuple):
    """A table's columns, by what they are for. The time is in stamps, and is a feature too."""

    task: Column | None
    exposure: Column | None
    features: Sequence[Column]
    time: Floats | None = None


@dataclass(frozen=True)
class InputSchema:
    """The columns of the first table. Later dataframes match by name, and arrays by position.

    Attributes
    ----------
    task, exposure : int or None
        Those columns' positions. With no task column, all rows are one task.
    left_out
        The positions of columns that only number the rows. A later dataframe need not have them.
    """

    names: list[str]
    named: bool
    task: int | None
    exposure: int | None = None
    time: TimeColumn | None = None
    left_out: tuple[int, ...] = ()

    @classmethod
    def of(cls, frame: Frame, task: str | int | None, exposure: str | int | None = None) -> Self:
        names = frame.names or [f"x{j}" for j in range(len(frame.columns))]
        schema = cls(names, frame.names is not None, None)
        task, exposure = (None if x is None else schema.position(x) for x in (task, exposure))
        if task is not None and task == exposure:
            raise InputError(f"column {names[task]!r} cannot be both the task and the exposure")
        return replace(schema, task=task, exposure=exposure)

    @property
    def feature_names(self) -> list[str]:
        others = (self.task, self.exposure, *self.left_out)
        return [name for j, name in enumerate(self.names) if j not in others]

    @property
    def task_name(self) -> str:
        return "" if self.task is None else self.names[self.task]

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

    def with_columns(self, new: list[str]) -> Self:
        """Return the schema with these features last. Any that were left out move there."""
        names = [name for name in self.names if name not in new] + new
        task, exposure, *left_out = (
            None if j is None else names.index(self.names[j])
            for j in (self.task, self.exposure, *self.left_out)
        )
        still_out = tuple(j for j in left_out if j is not None and names[j] not in new)
        return replace(self, names=names, task=task, exposure=exposure, left_out=still_out)

    def split(self, frame: Frame, owner: str) -> Roles:
        """Return a frame's columns by role. `owner` names the model in messages."""
        columns = frame.columns
        if self.named and frame.names is not None and frame.names != self.names:
            found = {self.names[j]: columns[0] for j in self.left_out}
            found.update(zip(frame.names, columns, strict=True))
            if absent := [name for name in self.names if name not in found]:
                raise InputError(f"X lacks columns that the model was fitted on: {_some(absent)}")
            columns = [found[name] for name in self.names]
        elif len(columns) != len(self.names):
            raise InputError(
                f"X has {len(columns)} features, but {owner} is expecting "
                f"{len(self.names)} features as input"
            )
        special, stamps = (self.task, self.exposure), None
        if self.time is not None:
            j = self.names.index(self.time.name)
            stamps = self.time.read(columns[j])
            columns = list(columns)
            columns[j] = self.time.as_feature(stamps)
        task, exposure = (None if j is None else columns[j] for j in special)
        others = (*special, *self.left_out)
        if isinstance(columns, SparseColumns):
            return Roles(task, exposure, columns.without([j for j in others if j is not None]))
        return Roles(task, exposure, [x for j, x in enumerate(columns) if j not in others], stamps)


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
