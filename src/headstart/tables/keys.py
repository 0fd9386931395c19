"""The columns that name a task. Inside a model, a task is one text: its *label*."""

import csv
import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any, Literal

import numpy as np

from headstart.tables.columns import Column, as_labels, label

IdType = Literal["text", "number", "boolean", "date", "untyped"]


@dataclass(frozen=True)
class TaskKey:
    """One column of ids, or several. The label of several is a line of CSV, such as `north,17`.

    Attributes
    ----------
    types
        Each column's in the first table. Ids from a text file are "untyped": they are whole numbers
        if all are written as such.
    """

    names: tuple[str, ...]
    types: tuple[IdType, ...] = ()

    @property
    def name(self) -> str:
        return ",".join(self.names)

    def labels(self, columns: Sequence[Column]) -> Column:
        """Return a column whose `label` is each row's task, or None where any id is missing."""
        if len(columns) == 1:
            return columns[0]
        parts = [as_labels(column) for column in columns]
        joint = np.zeros(len(columns[0]), np.int64)
        for codes, labels in parts:
            _, firsts, joint = np.unique(
                joint * len(labels) + codes, return_index=True, return_inverse=True
            )
        ids = zip(
            *(np.array(labels, object)[codes[firsts]] for codes, labels in parts), strict=True
        )
        return np.array([_joined(each) for each in ids], object)[joint]

    def label(self, task: Any) -> str | None:
        """Return the label of one task as a user names it: an id, a tuple of ids, or its label."""
        if len(self.names) > 1 and isinstance(task, tuple | list):
            return _joined([label(each) for each in task])
        return label(task)

    def ids(self, labels: Iterable[str | None]) -> list[list[str | None]]:
        """Return each column's ids for these labels, as text."""
        if len(self.names) == 1:
            return [list(labels)]
        absent = [None] * len(self.names)
        rows = [[*next(csv.reader([text])), *absent] if text else absent for text in labels]
        return [[row[j] for row in rows] for j in range(len(self.names))]

    def columns(self, labels: Sequence[str | None] | Column) -> dict[str, Column]:
        """Return the id columns for these labels, under their own names and in their own types."""
        codes, distinct = as_labels(np.asarray(labels, object))
        types: Sequence[IdType] = self.types or ["untyped" for _ in self.names]
        return {
            name: _typed(ids, kind)[codes]
            for name, ids, kind in zip(self.names, self.ids(distinct), types, strict=True)
        }


def id_type(value: object) -> IdType:
    if isinstance(value, bool | np.bool_):
        return "boolean"
    if isinstance(value, date | np.datetime64):
        return "date"
    return "number" if isinstance(value, Real) else "text"


def _joined(ids: Sequence[str | None]) -> str | None:
    if None in ids:
        return None
    text = ",".join(filter(None, ids))
    if text.count(",") < len(ids) and not any(mark in text for mark in '"\r\n'):
        return text
    line = io.StringIO()
    csv.writer(line).writerow(ids)
    return line.getvalue().removesuffix("\r\n")


def _typed(ids: list[str | None], kind: IdType) -> Column:
    """Ids stay text unless the type spells every one of them as it was."""
    text = np.array(ids, object)
    if kind == "boolean" and {*ids} <= {"True", "False"}:
        return np.asarray(text == "True")
    dtypes = {"number": [np.int64, float], "untyped": [np.int64], "date": ["M8[us]"]}
    for dtype in dtypes.get(kind, []):  # type: ignore[attr-defined]
        with suppress(ValueError, OverflowError):
            typed = text.astype(str).astype(dtype)
            if list(map(label, typed.tolist())) == ids:
                return typed
    return text
