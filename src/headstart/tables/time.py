"""Read a column of times as people have them: numbers, dates, periods or durations."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from types import NoneType
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import AmbiguousDatesError, InputError
from headstart.tables import dtypes
from headstart.tables.columns import Column, label
from headstart.tables.dates import DATE_ORDERS, is_pair, split_at_hours, to_moment, to_seconds
from headstart.tables.frames import read_column
from headstart.tables.names import quoted

TimeKind: TypeAlias = Literal["number", "date", "duration"]
Refusal: TypeAlias = Callable[[int, object, str, Sequence[str]], InputError]
"""From a row's position, its cell, what is wrong with it and its readings if several, an error."""

_PAIRS = ("h:mm", "m:ss")
_FEW_CELLS = 100  # are read quicker one by one
_ABSENT = frozenset((*dtypes.MISSING, *dtypes.NO_NUMBER))
_COUNTED = re.compile(r"([^\W\d_]+)[ _]?(-?\d+(?:\.\d+)?)")  # "week 3", "V12"
_EXAMPLES = "such as 12, 2024-01-31, 2024-01-31 08:00, 2024 Q1, 2024 Jan or 3 days"


@dataclass(frozen=True)
class Times:
    """A column of times.

    Attributes
    ----------
    values
        NaN where a time is missing. Numbers are as given, durations are in seconds, and dates are
        in seconds since 1970-01-01 UTC. A date with no zone is taken as UTC.
    kind
        "number", "date" or "duration". A period is the date of its first day, and a time of day
        with no date is the duration since midnight.
    offsets
        For dates with a zone, the seconds by which each row's local clock is ahead of UTC.
    zone
        The zone's name, where the column's type gives one.
    order
        "day-first" or "month-first", where the text showed it or the caller gave it.
    unread
        The cells that hold something other than a time, where the caller allowed them.
    """

    values: Floats
    kind: TimeKind
    offsets: Floats | None = None
    zone: str | None = None
    order: str | None = None
    unread: Bools | None = None


class _Time(NamedTuple):
    value: float
    kind: TimeKind
    offset: float | None = None
    word: str = ""


def read_times(
    values: Any,
    name: str = "time",
    *,
    order: str | None = None,
    decimal: str = "point",
    pairs: str | None = None,
    is_lenient: bool = False,
    refuse: Refusal | None = None,
) -> Times:
    """Return the times in a series, list or array, or name the first cell that is not one.

    Parameters
    ----------
    name
        The column's, for messages.
    order
        "day-first" or "month-first", for dates such as 01/02/2024. Without it, the column's other
        dates must settle the order.
    decimal
        "point" or "comma", for numbers written as text.
    pairs
        "h:mm" or "m:ss", for durations such as 12:30. Without it, they are refused.
    is_lenient
        Whether cells that are not times like the rest are marked as `unread`, and not refused.
    refuse
        Makes the error for a cell, where rows are not to be named by their positions.
    """
    if nw.dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        if isinstance(series.dtype, nw.Datetime) and (zone := series.dtype.time_zone):
            universal = read_times(read_column(values)).values
            local = read_times(series.dt.replace_time_zone(None).to_numpy()).values
            return Times(universal, "date", np.round(local - universal), zone)
    column = read_column(values)
    if column.ndim != 1:
        raise InputError(f"the time column {quoted(name)} must be one column", column=name)
    if column.dtype.kind in "Mm":
        seconds = np.where(np.isnat(column), np.nan, column.astype(np.int64) / 1e6)
        return Times(seconds, "date" if column.dtype.kind == "M" else "duration")

    def fault(row: int, problem: str, readings: Sequence[str] = ()) -> InputError:
        return (refuse or partial(refuse_time, name))(row, column[row], problem, readings)

    if column.dtype.kind in "fiu":
        times = Times(column.astype(float), "number")
    else:
        times = _read_cells(_Cells.of(column, name), order, decimal, pairs, is_lenient, fault)
    for row in np.flatnonzero(np.isinf(times.values))[:1].tolist():
        raise fault(row, "is not a time")
    return times


def refuse_time(
    name: str, row: int, cell: object, problem: str, readings: Sequence[str] = ()
) -> InputError:
    """Return the error for a cell of a time column in memory."""
    message = f"the time column {quoted(name)}, row {row}: {quoted(cell)} {problem}"
    if readings:
        message += ": write it as 2024-01-31" if readings == DATE_ORDERS else ""
        return AmbiguousDatesError(message, readings=readings, column=name, row=row, value=cell)
    return InputError(message, column=name, row=row, value=cell)


class _Cells(NamedTuple):
    """A column as its `distinct` cells, each with its first row, and seconds to add to each row."""

    distinct: list[Any]
    rows: list[int]
    codes: Ints
    past: Floats | float

    @classmethod
    def of(cls, column: Column, name: str) -> Self:
        cells = column.tolist()
        past: Floats | float = 0.0
        if len(cells) > _FEW_CELLS and {*map(type, cells)} <= {str, NoneType}:
            hours, seconds = split_at_hours(pl.Series(cells, dtype=pl.String))
            cells, past = hours.to_list(), seconds.to_numpy()
        positions: dict[Any, int] = {}
        try:
            codes = np.array([positions.setdefault(_key(c), len(positions)) for c in cells], int)
        except TypeError:
            problem = f"a cell of {quoted(name)} must hold one time, not a collection"
            raise InputError(problem, column=name) from None
        rows = np.unique(codes, return_index=True)[1].tolist()
        return cls([cells[row] for row in rows], rows, codes, past)


def _read_cells(
    cells: _Cells,
    order: str | None,
    decimal: str,
    pairs: str | None,
    is_lenient: bool,
    fault: Callable[..., InputError],
) -> Times:
    present = {k: cell for k, cell in enumerate(cells.distinct) if not _is_absent(cell)}
    for k, cell in present.items():
        if pairs is None and isinstance(cell, str) and is_pair(cell.strip()):
            raise fault(cells.rows[k], "could be hours or minutes: write it as h:mm:ss", _PAIRS)
    text = [cell.strip() if isinstance(cell, str) else None for cell in present.values()]
    numbers = dtypes.to_numbers(pl.Series(text, dtype=pl.String), decimal).to_list()
    readings = {
        style: {
            k: reading
            for (k, cell), number in zip(present.items(), numbers, strict=True)
            if (
                reading := _read_cell(cell, style, pairs or "")
                if number is None
                else _Time(number, "number")
            )
        }
        for style in ([order] if order else DATE_ORDERS)
    }
    style = max(readings, key=lambda style: len(readings[style]))
    found = readings[style]
    for k in (k for k in present if k not in found):
        if any(_read_cell(present[k], other, "") for other in DATE_ORDERS):
            raise fault(cells.rows[k], f"is not a {style} date like the others")
        if not is_lenient:
            raise fault(cells.rows[k], f"is not a time {_EXAMPLES}")
    for other in readings.values():
        if other != found and len(other) == len(found):
            k = next(k for k in found if found[k] != other.get(k))
            raise fault(cells.rows[k], "could start with the day or the month", DATE_ORDERS)
        order = style if other != found else order
    if not found:
        usual = _Time(0.0, "number")
    else:
        sort = Counter((t.kind, t.word) for t in found.values()).most_common(1)[0][0]
        first, usual = next((k, t) for k, t in found.items() if (t.kind, t.word) == sort)
    table = np.full((2, len(cells.rows)), np.nan)
    for k, reading in found.items():
        if (reading.kind, reading.word) != (usual.kind, usual.word):
            if not is_lenient:
                raise fault(
                    cells.rows[k], f"is not the same kind of time as {quoted(present[first])}"
                )
        elif (reading.offset is None) != (usual.offset is None):
            raise fault(cells.rows[k], "is among times of which only some have a zone")
        else:
            table[:, k] = reading.value, reading.offset or 0.0
    values, offsets = table[:, cells.codes]
    unread = np.isnan(values) & np.isin(cells.codes, list(present)) if is_lenient else None
    zoned = None if usual.offset is None else offsets
    return Times(values + cells.past, usual.kind, zoned, order=order, unread=unread)


def _key(cell: Any) -> Any:
    """In one zone, Python finds the two 02:30s of an autumn night equal."""
    return (cell, cell.fold, cell.tzinfo) if type(cell) is datetime else cell


def _is_absent(cell: Any) -> bool:
    return cell.strip() in _ABSENT if isinstance(cell, str) else label(cell) is None


def _read_cell(cell: Any, order: str, pairs: str) -> _Time | None:
    if isinstance(cell, str):
        return _read_text(" ".join(cell.split()), order, pairs)
    if hasattr(cell, "start_time"):  # a pandas Period
        cell = cell.start_time
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, datetime):
        offset = cell.utcoffset()
        seconds = (cell if offset is not None else cell.replace(tzinfo=UTC)).timestamp()
        return _Time(seconds, "date", None if offset is None else offset.total_seconds())
    if isinstance(cell, date):
        return _read_cell(datetime.combine(cell, time()), order, pairs)
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell, None) - datetime.min
    if isinstance(cell, timedelta):
        return _Time(cell.total_seconds(), "duration")
    if isinstance(cell, Real | Decimal) and not isinstance(cell, bool) and not math.isnan(cell):
        return _Time(float(cell), "number")
    return None


def _read_text(text: str, order: str, pairs: str) -> _Time | None:
    if (moment := to_moment(text, order)) is not None:
        return _read_cell(moment, order, pairs)
    if (seconds := to_seconds(text, pairs)) is not None:
        return _Time(seconds, "duration")
    if counted := _COUNTED.fullmatch(text):
        return _Time(float(counted[2]), "number", word=counted[1].lower())
    return None
