"""Notice columns whose values are unlike those that the model has learned."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.words import counted, rounded
from headstart.errors import ShiftWarning
from headstart.predict.model import Model, rows_behind
from headstart.predict.monitoring.records import ColumnShift
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.names import quoted

FEWEST_ROWS = 5  # with fewer, a gap or a new level is an everyday event
_MOVED = 3.0  # in s.d., for half of the rows: a season can do this, so it is shown and not flagged
_FAR_SHARE = 0.2  # of rows out of reach: a long tail has a few
_OTHER_UNIT = 5.0  # times the usual size: tens are the nearest units
SHRUNK = 50.0  # more, since a column can be small for a while
_ALIKE_SPREAD = 3.0  # a change of unit keeps the s.d. over the mean, within this factor
_ROWS_A_LEVEL = 8  # with fewer, a column's levels are ids, and new ones are no news


@dataclass(frozen=True)
class ColumnCounts:
    """Sums over rows, with an entry for each of the values' columns. Tables' counts add up."""

    n_rows: int
    absent: Ints
    moved: Ints
    far: Ints
    total: Floats
    squares: Floats

    @classmethod
    def of(cls, model: Model, rows: Rows) -> Self:
        (centre, scale, reach), absent = usual_values(model), np.isnan(rows.values)
        # A new task may well bring a new group.
        absent[:, model.encoder.pooled] &= rows.task[:, None] >= 0
        absent[:, getattr(model, "unread", [])] = False
        distance, known = np.abs(rows.values - centre), np.nan_to_num(rows.values)
        moved, far = ((distance > limit * scale).sum(axis=0) for limit in (_MOVED, reach))
        sums = known.sum(axis=0), (known**2).sum(axis=0)
        return cls(rows.size, absent.sum(axis=0), moved, far, *sums)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def shifts(self, model: Model) -> list[ColumnShift]:
        """Return at most one finding for each column."""
        centre, scale, _ = usual_values(model)
        present = np.maximum(self.n_rows - self.absent, 1)
        mean = self.total / present
        spread = np.sqrt(np.maximum(self.squares / present - mean**2, 0))
        most_moved = 2 * self.moved >= present
        is_far = (self.far >= _FAR_SHARE * present) | (most_moved & (self.far > 0))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratio = mean / centre
            alike = np.abs(np.log(spread / scale / ratio)) < np.log(_ALIKE_SPREAD)
        is_larger = np.hypot(mean, spread) > _OTHER_UNIT * np.hypot(centre, scale)
        has_grown = is_far & most_moved & is_larger
        has_shrunk = alike & (ratio < 1 / SHRUNK) & (np.abs(centre) > scale / 2)
        is_table = self.n_rows >= FEWEST_ROWS
        is_absent = (2 * self.absent >= self.n_rows) & is_table

        found = []
        for j in np.flatnonzero(
            is_far | (is_table & (most_moved | has_shrunk)) | is_absent
        ).tolist():
            usual = f"{rounded(centre[j])} ± {rounded(scale[j])} that the model learned"
            level = f"averaging {rounded(mean[j])} against the {usual}"
            if is_absent[j] and (absence := _absence(model, j, self.absent[j] / self.n_rows)):
                finding = absence[0], self.absent[j], absence[1]
            elif has_grown[j] or has_shrunk[j]:
                size = f"{'larger' if has_grown[j] else 'smaller'}, {level}"
                finding = "rescaled", present[j], f"is far {size}: is it in another unit?"
            elif is_far[j]:
                finding = "far", self.far[j], f"is far from the {usual}"
            elif most_moved[j]:
                finding = "moved", self.moved[j], f"has moved, {level}"
            else:
                continue
            name, (kind, n_rows, words) = model.encoder.sources[j].name, finding
            note = f"in {n_rows:,} of {counted(self.n_rows, 'row')}, column {quoted(name)} {words}"
            found.append(ColumnShift(name, kind, int(n_rows), note))
        return found


def is_unsettling(shift: ColumnShift) -> bool:
    """Say whether a shift makes predictions less sure than their intervals say."""
    return shift.kind != "moved"


def future_notes(model: Model, rows: Rows) -> list[ShiftWarning]:
    """Note changes of unit alone: future values may lack columns, or leave the past's range."""
    shifts = ColumnCounts.of(model, rows).shifts(model)
    return [ShiftWarning(x.note, column=x.column) for x in shifts if x.kind == "rescaled"]


def shift_notes(model: Model, rows: Rows) -> list[ShiftWarning]:
    """Note the shifts in rows to predict. A few ordinary rows are ruled out quickly."""
    if rows.size < FEWEST_ROWS and not model.scaling.apply(rows.values)[1]:
        return []
    shifts = filter(is_unsettling, ColumnCounts.of(model, rows).shifts(model))
    return [ShiftWarning(shift.note, column=shift.column) for shift in shifts]


def usual_values(model: Model) -> Floats:
    """Return each column's mean, s.d. and reach, or NaN unless it is a number that has varied."""
    encoder, scaling = model.encoder, model.scaling
    usual = np.array([scaling.centre, scaling.scale, scaling.reach])
    is_number = [
        s.is_text is False and not s.is_derived and not s.is_outside and j != model.time_column
        for j, s in enumerate(encoder.sources)
    ]
    return np.where((usual[1] > 0) & np.array(is_number, bool), usual, np.nan)


def _absence(model: Model, column: int, share: float) -> tuple[str, str] | None:
    """Return the kind and the words for a column without known values, unless that is usual."""
    encoder, source = model.encoder, model.encoder.sources[column]
    if not source.is_text:
        was_whole = source.is_text is False and not source.is_outside
        was_whole = was_whole and not encoder.gaps[encoder.numeric == column].any()
        return ("empty", "is empty, which it never was before") if was_whole else None
    if source.levels.size * _ROWS_A_LEVEL > rows_behind(model) or (
        column in encoder.pooled and share < 1
    ):
        return None
    return "unseen", "has a category that the model has never seen, or none"
