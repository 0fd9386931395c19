"""The time column: how it is written, and the step in which it moves.

Times travel as *stamps*, (n_rows, 2): the instant, and what the local clock showed. The two differ
only for dates with a zone. Dates and durations are in seconds, and numbers are as given.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import InputError
from headstart.tables.memory.frames import Frame
from headstart.tables.times import Times, read_times

HOUR, DAY, WEEK, YEAR = 3600.0, 86_400.0, 604_800.0, 365.25 * 86_400.0
CALENDAR = {"hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}

# Dates written as whole numbers would otherwise jump by 89 at each new year.
_DIGITS = {"%Y%m%d": 8, "%Y%m": 6, "%G%V": 6}
_YEARS = (1900, 2100)
_NOUNS = {"number": "numbers", "date": "dates", "duration": "durations"}
_MOST = 0.9  # the share of gaps that must fit a step, so that a few stray rows do not hide it
_COMMON_GAP = 0.2  # the quantile of the gaps that is tried as the step
_JITTER = 0.12  # of a step: months differ in length by this much
_WEEKS_TO_SHOW_CLOSURE = 3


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


@dataclass(frozen=True)
class Clock:
    """The step in which times are counted.

    Attributes
    ----------
    step : float
        In months if `in_months`, and otherwise in the unit of the stamps.
    is_regular
        Whether nearly all gaps are whole steps. If not, `step` is the median gap.
    month_ends
        Whether monthly dates fall on each month's last day.
    open_slots : (steps in a week,) or (0,)
        The steps of the week at which there are ever rows, as in data for working days.
    """

    kind: str
    step: float
    in_months: bool
    is_regular: bool
    month_ends: bool
    open_slots: Bools

    @classmethod
    def fit(cls, kind: str, tasks: Ints, stamps: Floats) -> Self:
        """Find the step from rows that are sorted by task and time."""
        local, always = stamps[:, 1], np.zeros(0, bool)
        pairs = (np.diff(tasks) == 0) & (np.diff(local) > 0)
        earlier, later = local[:-1][pairs], local[1:][pairs]
        if not pairs.any():
            distinct = np.unique(local)
            earlier, later = distinct[:-1], distinct[1:]
        if not len(earlier):
            return cls(kind, 1.0 if kind == "number" else DAY, False, False, False, always)
        gaps = later - earlier
        if kind == "date" and np.quantile(gaps, 1 - _MOST) > 27 * DAY:
            months = _months(later) - _months(earlier)
            fixed_length = len(np.unique(earlier)) > 3 and not np.any(gaps % gaps.min())
            if _are_whole(months) and not fixed_length:
                ends = bool(np.mean(_months(later // DAY * DAY + DAY) % 1 == 0) > _MOST)
                step, regular = _step(np.maximum(np.round(months), 1.0))
                return cls(kind, step, True, regular, ends, always)
        step, regular = _step(gaps)
        clock = cls(kind, step, False, regular, False, always)
        n_slots = WEEK / step
        weeks = np.ptp(local) / WEEK
        if (
            kind == "date"
            and regular
            and n_slots % 1 == 0
            and weeks >= _WEEKS_TO_SHOW_CLOSURE
            and step >= 60
        ):
            seen = np.bincount(clock._slots(np.unique(local)), minlength=int(n_slots))
            if not seen.all() and np.median(seen[seen > 0]) >= _WEEKS_TO_SHOW_CLOSURE:
                return replace(clock, open_slots=seen > 0)
        return clock

    @property
    def follows_calendar(self) -> bool:
        """Whether a step keeps the time of day, however long a change of the clocks makes it."""
        return self.in_months or self.step >= DAY

    @property
    def seconds(self) -> float:
        """The mean length of a step, for dates and durations."""
        return self.step * (YEAR / 12 if self.in_months else 1.0)

    def steps(self, stamps: Floats) -> tuple[Floats, Floats]:
        """Return the instants and the local times, counted in steps."""
        local = (_months(stamps[:, 1]) if self.in_months else stamps[:, 1]) / self.step
        return local if self.follows_calendar else stamps[:, 0] / self.step, local

    def ahead(self, column: TimeColumn, stamps: Floats, n_steps: int) -> Floats:
        """Return the next `n_steps` open times after each stamp, (n_stamps, n_steps, 2)."""
        distinct, inverse = np.unique(stamps, axis=0, return_inverse=True)
        n_tried = n_steps
        if len(self.open_slots):
            n_tried = len(self.open_slots) * (n_steps // int(self.open_slots.sum()) + 2)
        moves: Floats = self.step * np.arange(1.0, n_tried + 1, dtype=float)[None]
        if self.in_months:
            moves = self._month_moves(distinct[:, 1:], moves)
        moved: Floats = (distinct[:, None] + moves[:, :, None]).reshape(-1, 2)
        if self.kind == "number":  # 0.1 + 0.2 must be the 0.3 that the user will send
            moved = np.round(moved, 9 - math.floor(math.log10(self.step)))
        moved = column.settle(moved, keep_local=self.follows_calendar).reshape(-1, n_tried, 2)
        if len(self.open_slots):
            closed = ~self.open_slots[self._slots(moved[:, :, 1])]
            chosen = np.argsort(closed, axis=1, kind="stable")[:, :n_steps]
            moved = np.take_along_axis(moved, chosen[:, :, None], axis=1)
        return moved[inverse.ravel()]

    def __str__(self) -> str:
        if self.kind == "number":
            return f"{self.step:.6g}"
        units = {"year": 12.0, "month": 1.0}
        if not self.in_months:
            units = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60.0, "second": 1.0}
        fitting = [u for u, size in units.items() if self.step >= size]
        exact = [u for u in fitting if self.step % units[u] == 0 and self.is_regular]
        unit = [*exact, *(u for u in fitting if u != "week"), "second"][0]
        count = self.step / units[unit]
        return f"{count:.4g} {unit}{'' if count == 1 else 's'}"

    def _slots(self, local: Floats) -> Ints:
        return np.asarray(local % WEEK // self.step, np.int64)

    def _month_moves(self, local: Floats, months: Floats) -> Floats:
        """Return the seconds to the same day of a later month, or to its last."""
        days = (local // DAY).astype(np.int64).astype("datetime64[D]")
        month = days.astype("datetime64[M]")
        later = month + np.round(months).astype(np.int64)
        last = (later + 1).astype("datetime64[D]") - 1
        same = later.astype("datetime64[D]") + (days - month)
        moved = last if self.month_ends else np.minimum(same, last)
        return np.asarray((moved - days).astype(float) * DAY)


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
    times = read_times(column, title, order=order, pairs="h:mm")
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


def _months(seconds: Floats) -> Floats:
    """Return months since 1970, with the share of the current one that has passed."""
    if not len(seconds):
        return seconds
    bounds = np.array([seconds.min(), seconds.max()]) / (YEAR / 12)
    months = np.arange(math.floor(bounds[0]) - 2, math.ceil(bounds[1]) + 3)
    firsts = months.astype("datetime64[M]").astype("datetime64[s]").astype(float)
    return np.asarray(np.interp(seconds, firsts, months))


def _are_whole(counts: Floats) -> bool:
    return bool(np.mean((np.abs(counts - np.round(counts)) < _JITTER) & (counts > 0.5)) >= _MOST)


def _step(gaps: Floats) -> tuple[float, bool]:
    """Return the step of which nearly all gaps are multiples, or else their median."""
    common, median = np.quantile(gaps, [_COMMON_GAP, 0.5], method="lower").tolist()
    for step in (median, common) if median < 1.5 * common else (common, median):
        if _are_whole(gaps / step):
            counts = np.round(gaps / step)
            fits = np.abs(gaps / step - counts) < _JITTER
            if np.mean(gaps == counts * step) < _MOST:  # times were rounded, as 2015.083 is
                step = float(gaps[fits].sum() / counts[fits].sum())
            return step, True
    return median, False
