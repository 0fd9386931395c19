"""Stable ids for tasks, and for the levels of a category."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np

from headstart._utils.arrays import Ints
from headstart.errors import InputError
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels

_ONLY_TASK = "all rows"


@dataclass(frozen=True)
class LabelIndex:
    """Labels, numbered in order of first appearance. A dropped label's id is never used again.

    An index never changes. A longer one shares its list and dict, and `size` says how much of
    them is its own, so adding a label costs the same however many there are.

    Attributes
    ----------
    labels
        None where one was dropped.
    """

    labels: list[str | None]
    size: int

    @classmethod
    def of(cls, labels: Iterable[str | None] = ()) -> Self:
        listed = list(labels)
        return cls(listed, len(listed))

    @cached_property
    def _ids(self) -> dict[str | None, int]:
        ids = dict(zip(self.labels, count()))
        ids.pop(None, None)
        return ids

    @cached_property
    def n_dropped(self) -> int:
        return self.labels[: self.size].count(None)

    @property
    def present(self) -> list[str]:
        return [label for label in self.labels[: self.size] if label is not None]

    def find(self, labels: Iterable[str | None]) -> Ints:
        """Return the labels' ids. The unknown label at position i gets -1 - i."""
        known, size = self._ids.get, self.size
        ids = [own if (own := known(x, size)) < size else -1 - i for i, x in enumerate(labels)]
        return np.array(ids, np.int64)

    def extended(self, labels: Iterable[str | None]) -> Self:
        """Return the index that also has these distinct labels."""
        known, size = self._ids.get, self.size
        new = [label for label in labels if known(label, size) >= size]
        if not new:
            return self
        base = self if len(self.labels) == size else self.packed()  # a failed call went further
        ids = base._ids
        base.labels.extend(new)
        ids.update(zip(new, count(size)))
        longer = type(self)(base.labels, size + len(new))
        vars(longer).update(_ids=ids, n_dropped=self.n_dropped)
        return longer

    def without(self, ids: Collection[int]) -> Self:
        labels = self.labels[: self.size]
        for own in ids:
            labels[own] = None
        return type(self)(labels, self.size)

    def packed(self) -> Self:
        """Return the index with a list of its own."""
        return self.of(self.labels[: self.size])


def find_tasks(index: LabelIndex, column: Column | None, n_rows: int) -> Ints:
    """Return each row's task, which is negative where it is unknown or missing."""
    if column is None:
        return np.zeros(n_rows, np.int64)
    positions, labels = as_labels(column)
    return index.find(labels)[positions]


def enrol_tasks(
    index: LabelIndex, column: Column | None, n_rows: int, name: str
) -> tuple[LabelIndex, Ints]:
    """Return the index with the column's new tasks, and each row's task."""
    if column is None:
        return index.extended([_ONLY_TASK]), np.zeros(n_rows, np.int64)
    positions, labels = as_labels(column)
    if None in labels:
        rows = np.flatnonzero(positions == labels.index(None))
        raise InputError(
            f"the task column {name!r} is missing in row {rows[0]} ({len(rows)} in all)"
        )
    index = index.extended(labels)
    return index, index.find(labels)[positions]


def with_sorted_tasks(before: LabelIndex, after: LabelIndex, rows: Rows) -> tuple[LabelIndex, Rows]:
    """Number the tasks that `after` has added by their text, whatever order their rows had."""
    added = [label or "" for label in after.labels[before.size : after.size]]
    if (ordered := sorted(added, key=natural_order)) == added:
        return after, rows
    index = before.extended(ordered)
    return index, rows._replace(
        task=np.concatenate([np.arange(before.size), index.find(added), [-1]])[rows.task]
    )


def natural_order(label: str | None) -> tuple[str, str]:
    """Put store 2 before store 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), label or ""), label or ""
