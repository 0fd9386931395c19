"""Read a column in memory as numbers or as labels."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Number, Real
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import InputError
from headstart.tables.names import unescaped

Column: TypeAlias = NDArray[Any]
"""One dimension: of numbers, times in microseconds, or objects. NaN, NaT or None is missing.

Only a column of a 2-D array of strings has a string type: its cells may have been numbers.
"""

LARGEST = 1e100  # sums of squares of such numbers stay finite
_FLOAT = np.dtype(float)
_FRACTIONS = (float, np.floating, Decimal)
_QUANTITIES = (Number, np.bool_, date, timedelta, np.datetime64)


def label(value: object) -> str | None:
    """Return the text that names a task or a category, or None for a missing one.

    19, 19.0 and "19" are one label. Text is never read as a number, so "007" and "7" are two.
    A date is "2020-01-31", in whatever type it comes.
    """
    if isinstance(value, str):
        return unescaped(str(value)) or None
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if not isinstance(value, np.ndarray) and value != value:
        return None
    if isinstance(value, bytes) and len(value) == 16 and not value.isascii():
        return str(UUID(bytes=value))  # as Arrow and Parquet hold one
    if isinstance(value, _FRACTIONS):
        return str(int(value) if math.isfinite(value) and value == int(value) else value)
    if isinstance(value, date | np.datetime64):
        moment = _moment(value).item()
        return str(moment.date() if moment.time() == time() else moment)
    return str(timedelta(seconds=value.total_seconds()) if isinstance(value, timedelta) else value)


def as_labels(column: Column) -> tuple[Ints, list[str | None]]:
    """Return each row's position in the column's distinct labels, in order of first appearance."""
    if len(column) == 1 or (column.dtype != object and len(column) and (column == column[0]).all()):
        return np.zeros(len(column), np.int64), [label(column[:1].tolist()[0])]
    starts = np.zeros(1, np.int64)
    if column.dtype != object and len(column):  # a run of one number is looked up once
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        values = column[starts].tolist()
    else:
        values = column.tolist()
    try:
        distinct = dict.fromkeys(values)
    except TypeError as error:
        raise InputError(f"a cell must hold one value, not a collection ({error})") from None
    positions: dict[str | None, int] = {}
    known = {value: positions.setdefault(label(value), len(positions)) for value in distinct}
    codes = np.fromiter(map(known.__getitem__, values), np.int64, len(values))
    if len(codes) < len(column):
        codes = np.repeat(codes, np.diff(starts, append=len(column)))
    return codes, list(positions)


def is_missing(column: Column) -> Bools:
    if column.dtype.kind not in "OU":
        return np.asarray(np.isnan(column))
    codes, labels = as_labels(column)
    return np.array([text is None for text in labels], bool)[codes]


def first_value(column: Column) -> object:
    """Return the first cell that is not missing, or None."""
    return next((cell for cell in column if label(cell) is not None), None)


def holds_text(column: Column) -> bool | None:
    """Say whether a column is text, or None where it has no values to tell by.

    Text mixed with numbers is not text, so that `as_numbers` names the stray cell.
    """
    if column.dtype.kind == "U":
        return not mostly_numerals(as_labels(column)[1])
    if column.dtype != object:
        return None if np.isnan(column[0]) and np.isnan(column).all() else False
    kinds: set[type] = set()
    for cell in column.tolist():
        if type(cell) not in kinds and label(cell) is not None:
            kinds.add(type(cell))
    return not any(issubclass(kind, _QUANTITIES) for kind in kinds) if kinds else None


def mostly_numerals(labels: list[str | None]) -> bool:
    """Say whether over half of the labels spell a number."""
    return 2 * sum(map(_is_numeral, filter(None, labels))) > len(labels) - labels.count(None)


def as_numbers(column: Column, name: str) -> Floats:
    """Return a column as floats with NaN for missing, or name the row that is no number.

    Dates and durations become days.
    """
    if column.dtype is _FLOAT:
        return column
    kind = column.dtype.kind
    if kind == "c":
        raise InputError(f"Complex data not supported, in {name}")
    if kind in "Mm":
        return np.asarray(_days(column))
    if kind not in "OU":
        return np.asarray(column, float)
    return np.array([_number(value, row, name) for row, value in enumerate(column.tolist())])


def check_size(numbers: Floats, names: list[str]) -> None:
    """Refuse infinities and numbers past `LARGEST` in a matrix with one name a column."""
    flat = numbers.ravel("K")
    if float(np.vdot(flat, flat)) <= LARGEST**2:  # the usual case, in one quick pass
        return
    if (too_large := (numbers > LARGEST) | (numbers < -LARGEST)).any():
        row, column = np.argwhere(too_large)[0]
        raise InputError(
            f"{names[column]} has {numbers[row, column]} in row {row}: "
            f"infinity and numbers past {LARGEST:g} in size cannot be learned"
        )


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _number(value: Any, row: int, name: str) -> float:
    if isinstance(value, timedelta | np.timedelta64):  # NumPy's counts as a whole number
        return float(_days(np.timedelta64(value, "us")))
    if isinstance(value, Real):
        return float(value)
    if label(value) is None:
        return math.nan
    if isinstance(value, date | np.datetime64):
        return float(_days(_moment(value)))
    try:
        return float(value)
    except ValueError:
        raise InputError(f"{name} holds numbers, but row {row} has {value!r}") from None


def _moment(value: date | np.datetime64) -> Any:
    """Return a date as NumPy's microseconds, in UTC if it has a time zone."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return np.array(value, "datetime64[us]")


def _days(times: Any) -> Any:
    since = times - np.datetime64("1970-01-01") if times.dtype.kind == "M" else times
    return since / np.timedelta64(1, "D")
