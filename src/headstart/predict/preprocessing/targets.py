"""Read a target column as numbers, or as positions among classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import InputError, LimitError
from headstart.tables.columns import (
    Column,
    as_labels,
    as_numbers,
    check_size,
    holds_text,
    label,
)
from headstart.tables.frames import read_column

MAX_CLASSES = 100


def read_targets(column: Column) -> Floats:
    targets = np.ascontiguousarray(as_numbers(column, "the target y"))
    _refuse_missing(np.isnan(targets))
    check_size(targets[:, None], ["the target y"])
    return targets


@dataclass(frozen=True)
class ClassLabels:
    """A classifier's sorted classes, and the NumPy type that they came in."""

    values: list[Any]
    dtype: str

    @classmethod
    def of(cls, column: Column) -> Self:
        """Find a column's classes. A lone 0 or 1, or a lone True or False, implies the other."""
        _refuse_missing_labels(column)
        if column.dtype == object and not holds_text(column):
            column = read_column(column.tolist())
        if column.dtype.kind in "Mm" or (column.dtype == object and not holds_text(column)):
            raise InputError("Unknown label type: classes must be all text or all whole numbers")
        classes = np.unique(column)
        if classes.dtype.kind in "fc" and not np.all(
            np.isfinite(classes) & (classes == classes.round())
        ):
            raise InputError("Unknown label type: y is continuous, which needs LifelongRegressor")
        if len(classes) == 1 and classes[0] in (0, 1):
            classes = np.array([0, 1], classes.dtype)
        if len(classes) < 2:
            raise InputError(
                f"y has one class, {classes.tolist()}: give them all as classes= to partial_fit"
            )
        if len(classes) > MAX_CLASSES:
            raise LimitError(
                f"{len(classes):,} classes are past the limit of {MAX_CLASSES}: merge some"
            )
        return cls(classes.tolist(), classes.dtype.str)

    @cached_property
    def array(self) -> Column:
        return np.array(self.values, self.dtype)

    @cached_property
    def labels(self) -> list[str | None]:
        """The classes as text, by which 1, 1.0 and True are one."""
        return [label(value) for value in _bools_as_numbers(self.array).tolist()]

    def encode(self, column: Column) -> Floats:
        """Return each row's position among the classes."""
        positions, labels = _refuse_missing_labels(column)
        for position, own in enumerate(labels):
            if own not in self.labels:
                raise InputError(
                    f"y has the new class {own!r} in row {np.argmax(positions == position)}; "
                    f"the classes are {self.values}: give them all as classes= in the first call"
                )
        return np.array([self.labels.index(own) for own in labels], float).take(positions)

    def require(self, classes: Column) -> None:
        """Refuse a list of classes that is not this one."""
        if type(self).of(classes).labels != self.labels:
            raise InputError(f"classes were fixed by the first call as {self.values}")

    def position(self, value: Any) -> int:
        wanted = label(_bools_as_numbers(np.array([value], object)).item())
        if wanted not in self.labels:
            raise InputError(f"label must be one of {self.values}; got {value!r}")
        return self.labels.index(wanted)


def _refuse_missing_labels(column: Column) -> tuple[Ints, list[str | None]]:
    positions, labels = as_labels(_bools_as_numbers(column))
    _refuse_missing(np.array([own is None for own in labels])[positions])
    return positions, labels


def _refuse_missing(missing: Bools) -> None:
    if missing.any():
        rows = np.flatnonzero(missing)
        raise InputError(
            f"the target y is missing (NaN) in row {rows[0]} ({len(rows)} in all): "
            "drop such rows first"
        )


def _bools_as_numbers(values: Column) -> Column:
    """True is the class 1, as it is to scikit-learn."""
    if values.dtype == object and {*map(type, values.tolist())} <= {bool, np.bool_}:
        values = values.astype(bool)
    return values.view(np.uint8) if values.dtype == bool else values
