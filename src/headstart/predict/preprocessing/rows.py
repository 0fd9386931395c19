"""The one record in which rows travel through the predictor."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import InputError, RowError
from headstart.tables.columns import Column, as_labels, as_numbers
from headstart.tables.frames import read_column

_LARGEST_FACTOR = 1e30  # of a weight or an exposure, so that its products with data stay finite
_MARKS = dict.fromkeys(("1", "true", "yes", "y"), 0.0)
_MARKS |= dict.fromkeys(("0", "false", "no", "n", ""), np.nan)


class Rows(NamedTuple):
    """Checked rows, in the user's units.

    Attributes
    ----------
    values : (n_rows, n_columns)
        The encoder's columns: a number, or a category's code.
    task : (n_rows,)
        Stable ids. An unknown task's is negative, and differs from other unknown tasks'.
    target : (n_rows,)
        NaN in rows to predict. A class is its position.
    weight, exposure : (n_rows,)
        1 where the user gave none.
    time : (n_rows, 2) or None
        The instant, and what the local clock showed.
    wide : (n_rows, n_wide) array, sparse array or None
        The columns that `values` holds only as a few directions.
    unmet : (n_rows,) or None
        Where a target is only a lower limit, how far demand is taken to have passed it. Else NaN.
    """

    values: Floats
    task: Ints
    target: Floats
    weight: Floats
    exposure: Floats
    time: Floats | None = None
    wide: Any = None
    unmet: Floats | None = None

    @classmethod
    def of(cls, values: Floats, task: Ints, target: Floats | None = None) -> Self:
        """Return rows with no weights and no exposure."""
        ones = np.zeros(len(task)) + 1.0  # for one row, quicker than `np.ones`
        return cls(values, task, ones * np.nan if target is None else target, ones, ones)

    @property
    def size(self) -> int:
        return len(self.task)

    @property
    def demanded(self) -> Self:
        """The rows with their unmet demand added to their targets."""
        if self.unmet is None:
            return self
        return self._replace(target=self.target + np.nan_to_num(self.unmet), unmet=None)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return rows end to end, without their wide columns."""
        columns = zip(*(part._replace(wide=None) for part in parts), strict=True)
        return cls(*(None if each[0] is None else np.concatenate(each) for each in columns))  # type: ignore[arg-type]

    def take(self, rows: Ints | Bools | slice) -> Self:
        if isinstance(rows, slice) and rows.indices(self.size) == (0, self.size, 1):
            return self
        return type(self)(*(None if each is None else each[rows] for each in self))  # type: ignore[arg-type]


def refuse_rows(wrong: Bools, values: Floats, name: str, reason: str, role: str = "target") -> None:
    """Raise an error that names the first of the `wrong` rows, if there is one."""
    if wrong.any():
        rows = np.flatnonzero(wrong)
        row, value = int(rows[0]), values[rows[0]]
        raise RowError(
            f"{name} is {value:g} in row {row} ({len(rows):,} in all): {reason}",
            row,
            role,
            f"the {role} is missing" if np.isnan(value) else f"the {role} is {value:g}: {reason}",
        )


def read_weights(sample_weight: Any, n_rows: int) -> Floats:
    column = read_column(
        np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    )
    if column.shape != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows, but sample_weight has the shape {column.shape}")
    return read_factors(column, "sample_weight", "weight")


def read_censored(censored: Any, n_rows: int) -> Floats:
    """Return the `unmet` of rows that are marked, or not, as lower limits."""
    if (column := read_column(censored)).shape != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows, but censored has the shape {column.shape}")
    positions, labels = as_labels(column)
    marks = np.array([_MARKS.get((label or "").lower(), -1.0) for label in labels])[positions]
    if len(wrong := np.flatnonzero(marks < 0)):
        problem = f"{labels[positions[wrong[0]]]!r} is neither true nor false"
        raise RowError(
            f"censored, in row {wrong[0]}: {problem}", int(wrong[0]), "censored", problem
        )
    return marks


def read_factors(column: Column, name: str, role: str) -> Floats:
    factors = np.array(as_numbers(column, name))
    usable = (factors == 0) | ((factors >= 1 / _LARGEST_FACTOR) & (factors <= _LARGEST_FACTOR))
    reason = f"it must be 0, or from {1 / _LARGEST_FACTOR:g} to {_LARGEST_FACTOR:g}"
    refuse_rows(~usable, factors, name, reason, role)
    return factors
