"""The one record in which rows travel through the predictor."""

from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import RowError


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
    """

    values: Floats
    task: Ints
    target: Floats
    weight: Floats
    exposure: Floats
    time: Floats | None = None

    @classmethod
    def of(cls, values: Floats, task: Ints, target: Floats | None = None) -> Self:
        """Return rows with no weights and no exposure."""
        ones = np.zeros(len(task)) + 1.0  # for one row, quicker than `np.ones`
        return cls(values, task, ones * np.nan if target is None else target, ones, ones)

    @property
    def size(self) -> int:
        return len(self.task)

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
