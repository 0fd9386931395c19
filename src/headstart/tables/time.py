"""Read a column of times as people have them: numbers, dates, periods or durations."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.tables import dtypes
from headstart.tables.columns import label
from headstart.tables.dates import DATE_ORDERS, is_pair, to_moment, to_seconds
from headstart.tables.frames import read_column
from headstart.tables.names import quoted

TimeKind: TypeAlias = Literal["number", "date", "duration"]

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
    """

    values: Floats
    kind: TimeKind
    offsets: Floats | None = None
    zone: str | None = None
    order: str | None = None


class _Time(NamedTuple):
    value: float
    kind: TimeKind
    offset: float | None = None
    word: str = ""


def read_times(
    values: Any,
    name: str = "the time column",
    *,
    order: str | None = None,
    decimal: str = "point",
    pairs: str | None = None,
    where: Callable[[int], str] = "row {}".format,
) -> Times:
    """Return the times in a series, list or array, or name the first cell that is not one.

    Parameters
    ----------
    name, where
        What messages call the column, and the row at a position.
    order
        "day-first" or "month-first", for dates such as 01/02/2024. Without it, the column's other
        dates must settle the order.
    decimal
        "point" or "comma", for numbers written as text.
    pairs
        "h:mm" or "m:ss", for durations such as 12:30. Without it, they are refused.
    """
    if nw.dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        if isinstance(series.dtype, nw.Datetime) and (zone := series.dtype.time_zone):
            universal = read_times(read_column(values)).values
            local = read_times(series.dt.replace_time_zone(None).to_numpy()).values
            return Times(universal, "date", np.round(local - universal), zone)
    column = read_column(values)
    if column.ndim != 1:
        raise InputError(f"{name} must be one column")
    if column.dtype.kind in "Mm":
        seconds = np.where(np.isnat(column), np.nan, column.astype(np.int64) / 1e6)
        return Times(seconds, "date" if column.dtype.kind == "M" else "duration")
    if column.dtype.kind in "fiu":
        times = Times(column.astype(float), "number")
    else:
        times = _read_cells(column.tolist(), name, order, decimal, pairs, where)
    for row in np.flatnonzero(np.isinf(times.values))[:1].tolist():
        raise InputError(f"{name} has {times.values[row]} in {where(row)}, which is not a time")
    return times


def _read_cells(
    column: list[Any],
    name: str,
    order: str | None,
    decimal: str,
    pairs: str | None,
    where: Callable[[int], str],
) -> Times:
    positions: dict[Any, int] = {}
    try:
        codes = np.array([positions.setdefault(_key(cell), len(positions)) for cell in column], int)
    except TypeError:
        raise InputError(f"a cell of {name} must hold one time, not a collection") from None
    rows = np.unique(codes, return_index=True)[1].tolist()
    present = [k for k, row in enumerate(rows) if not _is_absent(column[row])]
    distinct = [column[rows[k]] for k in present]

    def fault(k: int, problem: str) -> InputError:
        cell = quoted(str(distinct[k]))
        return InputError(f"{name} has {cell} in {where(rows[present[k]])}, {problem}")

    text = pl.Series([c.strip() if isinstance(c, str) else None for c in distinct], dtype=pl.String)
    for k, cell in enumerate(text):
        if pairs is None and cell is not None and is_pair(cell):
            raise fault(k, "which could be hours or minutes: write it as h:mm:ss")
    numbers = dtypes.to_numbers(text, decimal).to_list()
    readings = {
        style: [
            _read_cell(cell, style, pairs or "") if number is None else _Time(number, "number")
            for cell, number in zip(distinct, numbers, strict=True)
        ]
        for style in ([order] if order else DATE_ORDERS)
    }
    style = min(readings, key=lambda style: readings[style].count(None))
    found = [reading for reading in readings[style] if reading is not None]
    if len(found) < len(distinct):
        k = readings[style].index(None)
        swapped = any(_read_cell(distinct[k], other, "") for other in DATE_ORDERS)
        problem = f"a {style} date like the others" if swapped else f"a time {_EXAMPLES}"
        raise fault(k, f"which is not {problem}")
    for other in readings.values():
        if other != found and None not in other:
            k = next(k for k, reading in enumerate(found) if reading != other[k])
            raise fault(k, "which could start with the day or the month: write it as 2024-01-31")
        order = style if other != found else order
    for k, reading in enumerate(found):
        if (reading.kind, reading.word) != (found[0].kind, found[0].word):
            raise fault(k, f"which is not a time of the same kind as {quoted(str(distinct[0]))}")
        if (reading.offset is None) != (found[0].offset is None):
            raise fault(k, "and only some of its times have a zone: give one to all, or to none")

    def spread(numbers: Sequence[float | None]) -> Floats:
        table = np.full(len(rows), np.nan)
        table[present] = numbers
        return table.take(codes)

    times = Times(spread([t.value for t in found]), found[0].kind if found else "number")
    if found and found[0].offset is not None:
        times = replace(times, offsets=spread([t.offset for t in found]))
    return replace(times, order=order)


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
