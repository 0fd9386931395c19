"""The time column, and how it is written.

Times travel as *stamps*, (n_rows, 2): the instant, and what the local clock showed. The two differ
only for dates with a zone. Dates and durations are in seconds, and numbers are as given.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.tables.frames import Frame
from headstart.tables.time import Times, read_times

HOUR, DAY, WEEK, YEAR = 3600.0, 86_400.0, 604_800.0, 365.25 * 86_400.0
CALENDAR = {"hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}

# Dates written as whole numbers would otherwise jump by 89 at each new year.
_DIGITS = {"%Y%m%d": 8, "%Y%m": 6, "%G%V": 6}
_YEARS = (1900, 2100)
_NOUNS = {"number": "numbers", "date": "dates", "duration": "durations"}


@dataclass(frozen=True)
class TimeColumn:
    """How a model's times are written, as its first rows showed.

    Attributes
    ----------
    kind : "number", "date" or "duration"
    zone
        The name of the dates' zone, "" where they give only offsets, and None where they have none.
    digits
        The format of dates that are written as whole numbers, such as 20240131.
    """

    name: str
    kind: str
    zone: str | None = None
    order: str | None = None
    digits: str | None = None

    @classmethod
    def start(cls, name: str, column: Any) -> Self:
        times = _read(column, name, None)
        if times.kind == "number":
            distinct = np.unique(times.values)
            digits = next((d for d in _DIGITS if _from_digits(distinct, d) is not None), None)
            return cls(name, "date" if digits else "number", digits=digits)
        zone = None if times.offsets is None else times.zone or ""
        return cls(name, times.kind, zone, times.order)

    def read(self, column: Any) -> Floats:
        """Return the stamps."""
        times = _read(column, self.name, self.order)
        if self.digits and times.kind == "number":
            distinct, inverse = np.unique(times.values, return_inverse=True)
            if (seconds := _from_digits(distinct, self.digits)) is None:
                example = datetime(2024, 1, 31).strftime(self.digits)
                raise InputError(
                    f"the model read the time column {self.name!r} as dates, such as {example} for "
                    "31 January 2024, but these numbers are not all such dates"
                )
            times = Times(seconds[inverse], "date")
        if times.kind != self.kind:
            raise InputError(
                f"the time column {self.name!r} holds {_NOUNS[times.kind]}, "
                f"but the model learned {_NOUNS[self.kind]}"
            )
        if (times.offsets is None) != (self.zone is None):
            own, theirs = ("no", "one") if times.offsets is None else ("a", "none")
            raise InputError(
                f"the times in {self.name!r} have {own} time zone, but the model's have {theirs}"
            )
        offsets = 0.0 if times.offsets is None else times.offsets
        if (zone := self._tzinfo) and times.zone != self.zone:
            offsets = _offsets(times.values, zone)
        return np.column_stack([times.values, times.values + offsets])

    def as_feature(self, stamps: Floats) -> Floats:
        """Return the times as a feature, in which dates and durations are days."""
        return stamps[:, 0] / (1.0 if self.kind == "number" else DAY)

    def write(self, stamps: Floats) -> NDArray[Any]:
        """Return stamps as a column that `read` takes back."""
        instants = stamps[:, 0]
        if self.kind == "number":
            whole = np.all((instants == np.round(instants)) & (np.abs(instants) < 2**53))
            return instants.astype(np.int64) if whole else instants.copy()
        if self.digits:
            return np.array([int(_moment(t, UTC).strftime(self.digits)) for t in instants])
        if self.zone is None:
            unit = "datetime64[us]" if self.kind == "date" else "timedelta64[us]"
            return np.round(instants * 1e6).astype(np.int64).astype(unit)
        zones = [self._tzinfo or timezone(timedelta(seconds=round(b - a))) for a, b in stamps]
        return np.array([_moment(t, z) for t, z in zip(instants, zones, strict=True)], object)

    def text(self, stamp: Floats) -> str:
        """Return one stamp for a message, with no time of day if it is midnight."""
        return str(self.write(stamp[None]).tolist()[0]).removesuffix(" 00:00:00")

    def settle(self, stamps: Floats, *, keep_local: bool) -> Floats:
        """Apply the zone's rules to stamps that were moved, keeping the instant or the clock."""
        if (zone := self._tzinfo) is None:
            return stamps
        instants = stamps[:, 0]
        if keep_local:
            instants = _each(
                stamps[:, 1], lambda t: _moment(t, UTC).replace(tzinfo=zone).timestamp()
            )
        return np.column_stack([instants, instants + _offsets(instants, zone)])

    @property
    def _tzinfo(self) -> tzinfo | None:
        try:
            return ZoneInfo(self.zone) if self.zone else None
        except (KeyError, ValueError):  # a fixed offset, such as +05:30
            return None


def with_zone(frame: Frame, table: Any, time: str | int | None) -> Frame:
    """Return the frame of `table` with its time column as it came, if that has a zone."""
    names = frame.names or []
    position = names.index(time) if isinstance(time, str) and time in names else time
    if not isinstance(position, int) or not -len(names) <= position < len(names):
        return frame
    if frame.columns[position].dtype.kind != "M":
        return frame
    columns = list(frame.columns)
    if isinstance(table, Mapping):
        columns[position] = list(table.values())[position]
    else:
        columns[position] = nw.from_native(table, eager_only=True)[:, position].to_native()
    return replace(frame, columns=columns)


def _read(column: Any, name: str, order: str | None) -> Times:
    title = f"the time column {name!r}"
    times = read_times(column, name, order=order, pairs="h:mm")
    if len(missing := np.flatnonzero(np.isnan(times.values))):
        raise InputError(
            f"{title} is missing in row {missing[0]} ({len(missing):,} in all): "
            "drop such rows first"
        )
    return times


def _from_digits(numbers: Floats, form: str) -> Floats | None:
    """Return the seconds of ascending numbers such as 202401, or None if any is not of `form`."""
    unit = 10 ** (_DIGITS[form] - 4)
    if np.any(numbers % 1) or numbers[0] < _YEARS[0] * unit or numbers[-1] > _YEARS[1] * unit:
        return None
    texts = [str(int(number)) for number in numbers]
    try:
        days = [datetime.strptime(f"{text} 1", f"{form} %u") for text in texts]
    except ValueError:
        return None
    if [day.strftime(form) for day in days] != texts:
        return None
    return np.array([day.replace(tzinfo=UTC).timestamp() for day in days])


def _moment(seconds: float, zone: tzinfo) -> datetime:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(zone)


def _each(seconds: Floats, convert: Callable[[float], float]) -> Floats:
    distinct, inverse = np.unique(seconds, return_inverse=True)
    return np.array([convert(t) for t in distinct.tolist()]).take(inverse)


def _offsets(instants: Floats, zone: tzinfo) -> Floats:
    return _each(instants, lambda t: (_moment(t, zone).utcoffset() or timedelta()).total_seconds())
