"""A model's time column, or columns, and how they are written.

Times travel as *stamps*, (n_rows, 2): the instant, and what the local clock showed. The two differ
only for dates with a zone. Dates and durations are in seconds, and numbers are as given.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, timezone, tzinfo
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart._utils.callers import warn
from headstart.errors import ColumnWarning, InputError, MistypedTimeError, RowError, Setting
from headstart.tables import zones
from headstart.tables.columns import as_labels
from headstart.tables.dates import MONTH_NUMBERS
from headstart.tables.frames import read_column
from headstart.tables.names import listed, quoted
from headstart.tables.periods import PeriodCode, unit_named
from headstart.tables.time import Times, read_times

HOUR, DAY, WEEK, YEAR = 3600.0, 86_400.0, 604_800.0, 365.25 * 86_400.0
CALENDAR = {"hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}

_NOUNS = {"number": "numbers", "date": "dates", "duration": "durations"}
_LONGEST_FIRST = (
    "year",
    "half",
    "quarter",
    "month",
    "week",
    "day of year",
    "day",
    "hour",
    "minute",
)
_LIFETIME = 50.0  # years
_AFTER_A_YEAR = ("month", "day", "hour", "minute")


@dataclass(frozen=True)
class TimeColumn:
    """How a model's times are written, as its first rows showed.

    Attributes
    ----------
    kind : "number", "date" or "duration"
        Or "", until any row has been seen.
    zone
        The name of the dates' zone, "" where they give only offsets, and None where they have none.
    code
        For periods that are written as numbers, such as 202401, or as a year and further columns.
    parts
        Where a time is spread over several columns, their names, from the longest unit down.
    span
        The first and the last instant learned.
    offsets, likely_zone
        Where dates give only offsets, the latest changes in those, and a zone that explains them.
    """

    name: str
    kind: str = ""
    zone: str | None = None
    order: str | None = None
    code: PeriodCode | None = None
    parts: tuple[str, ...] = ()
    span: tuple[float, float] | None = None
    offsets: zones.Offsets = ()
    likely_zone: str = ""

    @classmethod
    def named(cls, names: Sequence[str]) -> Self:
        """Return the time in these columns, of which nothing has been seen."""
        if len(names) == 1:
            return cls(names[0])
        units = {name: unit_named(name) for name in names}
        if all(unit in _LONGEST_FIRST for unit in units.values()):
            names = sorted(names, key=lambda name: _LONGEST_FIRST.index(units[name] or ""))
        return cls(",".join(names), parts=tuple(names))

    @classmethod
    def start(cls, name: str, column: Any) -> Self:
        return cls(name).settled([column])

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts or (self.name,)

    @property
    def cycle(self) -> int:
        """The periods in a year, where times are a count of those, and otherwise 0."""
        return self.code.per_year if self.code and self.code.unit == "count" else 0

    def settled(self, columns: Sequence[Any]) -> Self:
        """Return the time as these first cells write it. There is a column for each of `names`."""
        first = self._times(columns[0], self.names[0])
        if first.kind != "number":
            zone = None if first.offsets is None else zones.zone_key(first.zone)
            return replace(self, kind=first.kind, zone=zone, order=first.order)
        code = PeriodCode.find(np.unique(first.values), self.names[0])
        if self.parts and code is None:
            code = self._code_of_parts(first.values, columns)
        return replace(self, kind="date" if code and code.unit != "count" else "number", code=code)

    def read(self, column: Any) -> Floats:
        """Return the stamps of one column, such as `write` gives."""
        return self._stamps(self._times(column, self.name))

    def stamps(self, columns: Sequence[Any]) -> Floats:
        """Return the stamps, given a column for each of `names`."""
        times, rest = self._times(columns[0], self.names[0]), dict(enumerate(columns[1:], 1))
        if rest and self.code and times.kind == "number" and times.values.max() < 10_000:
            base, numbers = self.code.base, times.values
            for j in list(rest)[: 2 if self.code.unit == "day" else 1]:
                part, size = self._whole(rest.pop(j), j), 100 if self.code.unit == "day" else base
                numbers = np.where((part >= 0) & (part < size), numbers * size + part, np.nan)
            times = Times(numbers, "number")
        stamps = self._stamps(times)
        for j, column in rest.items():
            stamps += self._seconds(column, j, is_first=j == min(rest))[:, None]
        return stamps

    def meet(self, stamps: Floats, *, strict: bool = True) -> Self:
        """Return the column that has learned these times. If `strict`, refuse a mistyped year."""
        instants = stamps[:, 0]
        span = float(instants.min()), float(instants.max())
        if self.span is not None:
            span = min(span[0], self.span[0]), max(span[1], self.span[1])
        if strict and span != self.span and (row := self._stray(instants)) is not None:
            shown = self.text(stamps[row])
            raise MistypedTimeError(
                f"the time in row {row}, {shown}, lies far from all others",
                row,
                "time",
                f"{shown} lies far from all other times",
                [". Correct its year or, if it is right, give ", Setting("strict", False)],
            )
        if self.zone != "":
            return self if span == self.span else replace(self, span=span)
        seen = zones.around_changes(self.offsets, instants, np.round(stamps[:, 1] - instants))
        is_hopeless = not self.likely_zone and len({offset for _, offset in self.offsets}) > 1
        likely = "" if is_hopeless else zones.zone_of(seen, self.likely_zone)
        return replace(self, span=span, offsets=seen, likely_zone=likely)

    def as_feature(self, stamps: Floats) -> Floats:
        """Return the times as a feature, in which dates and durations are days."""
        return stamps[:, 0] / (1.0 if self.kind == "number" else DAY)

    def write(self, stamps: Floats) -> NDArray[Any]:
        """Return stamps as a column that `read` takes back."""
        instants = stamps[:, 0]
        if self.code and (self.kind == "number" or not self.parts):
            return self.code.encode(instants)
        if self.kind == "number":
            whole = np.all((instants == np.round(instants)) & (np.abs(instants) < 2**53))
            return instants.astype(np.int64) if whole else instants.copy()
        if self.zone is None:
            unit = "datetime64[us]" if self.kind == "date" else "timedelta64[us]"
            return np.round(instants * 1e6).astype(np.int64).astype(unit)
        distinct, inverse = np.unique(stamps, axis=0, return_inverse=True)
        moments = [
            zones.moment(t, self._named_zone or timezone(timedelta(seconds=round(local - t))))
            for t, local in distinct.tolist()
        ]
        return np.array(moments, object)[inverse.ravel()]

    def text(self, stamp: Floats) -> str:
        """Return one stamp for a message, with no time of day if it is midnight."""
        return str(self.write(stamp[None]).tolist()[0]).removesuffix(" 00:00:00")

    def settle(self, stamps: Floats, *, keep_local: bool) -> Floats:
        """Apply the zone's rules to stamps that were moved, keeping the instant or the clock."""
        if (zone := self._rules) is None:
            return stamps
        instants = zones.instants_in(zone, stamps[:, 1]) if keep_local else stamps[:, 0]
        offsets, seen = zones.offsets_in(zone, instants), {offset for _, offset in self.offsets}
        if len(seen) == 1 and not np.isin(offsets, list(seen)).all():
            guess = (
                f"the times in {quoted(self.name)} have no zone, so their clock is taken to change "
                f"as in most zones with their offset: if it does not, name their zone"
            )
            warn(ColumnWarning(guess, column=self.name, value=self.likely_zone))
        return np.column_stack([instants, instants + offsets])

    @cached_property
    def _named_zone(self) -> tzinfo | None:
        return zones.zone_named(self.zone) if self.zone else None

    @property
    def _rules(self) -> tzinfo | None:
        return zones.zone_named(self.likely_zone) if self.likely_zone else self._named_zone

    def _times(self, column: Any, name: str) -> Times:
        times = read_times(column, name, order=self.order, pairs="h:mm")
        _refuse(np.isnan(times.values), name, "is missing")
        return times

    def _stamps(self, times: Times) -> Floats:
        if self.code and times.kind == "number":
            distinct, inverse = np.unique(np.nan_to_num(times.values), return_inverse=True)
            times = Times(self.code.decode(distinct)[inverse], self.kind)  # type: ignore[arg-type]
            _refuse(np.isnan(times.values), self.name, "is not a period like the others")
        if times.kind != self.kind:
            raise InputError(
                f"the time column {quoted(self.name)} holds {_NOUNS[times.kind]}, "
                f"but the model learned {_NOUNS[self.kind]}",
                column=self.name,
            )
        if (times.offsets is None) != (self.zone is None):
            own, theirs = ("no", "one") if times.offsets is None else ("a", "none")
            raise InputError(
                f"the times in {quoted(self.name)} have {own} time zone, but the model's have "
                f"{theirs}",
                column=self.name,
            )
        offsets = np.zeros(1) if times.offsets is None else times.offsets
        is_foreign = zones.zone_key(times.zone) != self.zone if self.zone else not offsets.any()
        if (zone := self._rules) and is_foreign:
            offsets = zones.offsets_in(zone, times.values)
        return np.column_stack([times.values, times.values + offsets])

    def _code_of_parts(self, years: Floats, columns: Sequence[Any]) -> PeriodCode:
        _refuse((years % 1 != 0) | (years < 0) | (years > 9999), self.parts[0], "is not a year")
        units = [unit_named(name) for name in self.parts[1:]]
        if len(units) > 1 and units[0] in (None, "month"):
            if any(u not in (None, usual) for u, usual in zip(units, _AFTER_A_YEAR, strict=False)):
                raise self._unreadable()
            return PeriodCode("day", 10_000)
        periods = self._whole(columns[1], 1)
        if units[0] in ("day", "day of year") and np.median(years) > 1000:
            return PeriodCode("day of year", 1000)
        own, within = np.unique([years, periods], axis=1).astype(np.int64)
        return PeriodCode.of(own, within, 100 if periods.max() < 100 else 1000, self.parts[1])

    def _whole(self, column: Any, part: int) -> Floats:
        """Read a column of months, weeks or days, which may be written as Jan, Q1 or W05."""
        codes, labels = as_labels(read_column(column))
        named = [
            MONTH_NUMBERS.get(text.lower().strip(" ."), text) if text else None for text in labels
        ]
        times = self._times(np.array(named, object)[codes], self.parts[part])
        if times.kind != "number":
            raise self._unreadable()
        _refuse(times.values % 1 != 0, self.parts[part], "is not a whole number")
        return times.values

    def _seconds(self, column: Any, part: int, is_first: bool) -> Floats:
        """Read a column of times of day, hours or minutes, which follows a date."""
        times, unit = self._times(column, self.parts[part]), unit_named(self.parts[part])
        if times.kind == "duration" and self.kind != "number":
            return times.values
        if times.kind != "number" or self.kind != "date" or unit not in (None, "hour", "minute"):
            raise self._unreadable()
        size, most = (HOUR, 24) if unit == "hour" or (is_first and not unit) else (60.0, 59)
        is_past = (times.values < 0) | (times.values > most)
        _refuse(is_past, self.parts[part], f"is not from 0 to {most}")
        return times.values * size

    def _unreadable(self) -> InputError:
        return InputError(
            f"{listed(self.parts)} do not make a time: give a year and a period; a year, a month "
            "and a day; or a date and a time of day",
            column=self.name,
        )

    def _stray(self, instants: Floats) -> int | None:
        """Return a row whose year seems mistyped."""
        if self.kind == "date":
            year = YEAR
        elif self.code and np.median(instants) > 1900 * self.cycle:
            year = self.cycle
        elif self.kind == "number" and 1900 < np.median(self.span or instants) < 2100:
            year = 1.0
            if np.any(instants % 1) or unit_named(self.name) != "year":
                return None
        else:
            return None
        return stray_year(instants / year, self.span and (self.span[0] / year, self.span[1] / year))


def stray_year(years: Floats, known: tuple[float, float] | None) -> int | None:
    """Return the first of a few rows that a wide gap parts from all others, and from those `known`.

    Wide is most of a year, three times any other gap and twenty times the usual one. A table that
    comes as a whole after a pause has no such rows, unless the pause dwarfs all that is known.
    """
    if max(years.max(), *known or [-np.inf]) - min(years.min(), *known or [np.inf]) < 0.8:
        return None
    low, high = (
        np.quantile(years, [0.02, 0.98], method="nearest") if len(years) > 100 else _ends(years)
    )
    if known is not None:
        length = known[1] - known[0]
        pause = min(max(10 * length, 5.0), max(length, _LIFETIME)) if length else _LIFETIME
        if len(rows := _beyond(years, *known, pause)):
            return int(rows[0])
        low, high = min(low, known[0]), max(high, known[1])
    elif len(years) < 10:
        return None
    times = np.unique(np.append(years, known or []))
    gaps = np.diff(times)
    is_inner = (times[:-1] >= low) & (times[1:] <= high)
    if not is_inner.any():
        return None
    least = max(
        0.8, 3 * gaps[is_inner].max(), 20 * np.quantile(gaps[is_inner], 0.5, method="lower")
    )
    rows = _beyond(years, low, high, least)
    # Many rows at one far time are a first or a last survey, and no slip of the hand.
    is_slip = len(rows) and np.unique(years[rows], return_counts=True)[1].max() <= 2
    return int(rows[0]) if is_slip or np.any(years[rows] - high > _LIFETIME) else None


def _beyond(years: Floats, low: float, high: float, gap: float) -> Ints:
    """Return the rows that more than this gap parts from the times between `low` and `high`."""
    later = np.unique(np.append(years[years > high], high))
    earlier = np.unique(np.append(years[years < low], low))
    after = later[1:][np.diff(later) > gap].min(initial=np.inf)
    before = earlier[:-1][np.diff(earlier) > gap].max(initial=-np.inf)
    return np.flatnonzero((years >= after) | (years <= before))


def _ends(years: Floats) -> Floats:
    """Return the range of all but the first and the last, where that leaves any."""
    ordered = np.sort(years)
    return ordered[[1, -2] if len(years) > 2 else [0, -1]]


def _refuse(wrong: NDArray[np.bool_], name: str, problem: str) -> None:
    if wrong.any():
        rows = np.flatnonzero(wrong)
        message = f"the time in {quoted(name)} {problem} in row {rows[0]} ({len(rows):,} in all)"
        error = RowError(message, int(rows[0]), "time", f"the time {problem}")
        error.column = name
        raise error
