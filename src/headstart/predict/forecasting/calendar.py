"""The step in which a fleet's times are counted, and the times that come next."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.forecasting.timetable import Timetable, month_days
from headstart.tables.time_column import DAY, HOUR, WEEK, YEAR, TimeColumn

_MOST = 0.9  # the share of gaps that must fit a step, so that a few stray rows do not hide it
_COMMON_GAP = 0.2  # the quantile of the gaps that is tried as the step
_JITTER = 0.12  # of a step: months differ in length by this much
_FINEST = 200  # parts of a step, in which a timetable may count
MONDAY = 4 * DAY  # the first of 1970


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
    timetable
        The times at which there are ever rows, as in data for working days.
    """

    kind: str
    step: float
    in_months: bool
    is_regular: bool
    month_ends: bool
    timetable: Timetable | None = None

    @classmethod
    def fit(cls, kind: str, tasks: Ints, stamps: Floats) -> Self:
        """Find the step and the timetable from rows that are sorted by task and time."""
        local, distinct = stamps[:, 1], np.unique(stamps[:, 1])
        is_alone = tasks[0] == tasks[-1]
        pairs = (np.diff(tasks) == 0) & (np.diff(local) > 0)
        earlier, later = local[:-1][pairs], local[1:][pairs]
        if not pairs.any():
            earlier, later = distinct[:-1], distinct[1:]
        if not len(earlier):
            return cls(kind, 1.0 if kind == "number" else DAY, False, False, False)
        gaps = later - earlier
        if kind == "date" and np.quantile(gaps, 1 - _MOST) > 27 * DAY:
            months = _months(later) - _months(earlier)
            fixed_length = len(np.unique(earlier)) > 3 and not (
                np.any(gaps % gaps.min()) and np.any(gaps % WEEK)
            )
            if _are_whole(months) and not fixed_length:
                step, regular = _step(np.maximum(np.round(months), 1.0))
                ends = bool(np.mean(_month_days(later)[2]) > _MOST)
                clock = cls(kind, step, True, regular, ends)
                return clock._with_timetable(np.unique(_months(distinct) // 1), is_alone)
        step, regular = _step(gaps)
        return cls(kind, step, False, regular, False)._with_timetable(distinct, is_alone)

    @classmethod
    def through(cls, kind: str, local: Floats) -> Self:
        """Return the clock with the longest step that meets all these distinct, ascending times."""
        gaps, usual = np.diff(local), 1.0 if kind == "number" else DAY
        if kind == "date" and len(gaps) and gaps.min() > 27 * DAY:
            _, day, is_last = _month_days(local)
            if is_last.all() or not np.ptp(day):
                step = _divisor(np.diff(_months(local) // 1))
                return cls(kind, step, True, True, bool(is_last.all()))
        step = (_divisor(gaps) or _step(gaps)[0]) if len(gaps) else usual
        return cls(kind, step, False, True, False)

    @property
    def open_slots(self) -> Bools:
        """Which steps of the timetable's cycle have rows. Empty unless it is counted in steps."""
        own = self.timetable
        is_in_steps = own and own.unit == self.step and not own.cycle
        return own.open_slots if own and is_in_steps else np.zeros(0, bool)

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

    def ahead(
        self, column: TimeColumn, stamps: Floats, n_steps: int, after: float | None = None
    ) -> Floats:
        """Return (n_stamps, n_steps, 2) open times after each stamp and the instant `after`."""
        distinct, inverse = np.unique(stamps, axis=0, return_inverse=True)
        unit, skipped = self.timetable.unit if self.timetable else self.step, np.zeros(1)
        if after is not None:
            units = (after - distinct[:, 0]) / (self.seconds * unit / self.step)
            skipped = np.maximum(np.floor(units) - 2, 0)
        n_tried, keeps_clock = n_steps + 4, self.in_months or unit >= DAY
        while True:
            moved = self.moved(distinct, unit * (skipped[:, None] + np.arange(1.0, n_tried + 1)))
            moved = column.settle(moved.reshape(-1, 2), keep_local=keeps_clock)
            is_open = moved[:, 0] > (-np.inf if after is None else after)
            if self.timetable:
                local = _months(moved[:, 1]) // 1 if self.in_months else moved[:, 1]
                is_open &= self.timetable.is_open(local)
            if (is_open := is_open.reshape(-1, n_tried)).sum(axis=1).min() >= n_steps:
                chosen = np.argsort(~is_open, axis=1, kind="stable")[:, :n_steps, None]
                return np.take_along_axis(moved.reshape(-1, n_tried, 2), chosen, 1)[inverse.ravel()]
            n_tried *= 2

    def moved(self, stamps: Floats, moves: Floats) -> Floats:
        """Move each stamp by (n_stamps, n_moves) lengths like `step`, and keep its offset."""
        if self.in_months:
            moves = self._month_moves(stamps[:, 1:], moves)
        moved: Floats = stamps[:, None] + moves[:, :, None]
        if self.kind == "number":  # 0.1 + 0.2 must be the 0.3 that the user will send
            return np.round(moved, 9 - math.floor(math.log10(self.step)))
        return moved

    def are_whole(self, earlier: Floats, later: Floats) -> Bools:
        """Say which pairs of stamps lie whole steps apart."""
        gaps = self.steps(later)[0] - self.steps(earlier)[0]
        return np.asarray(np.abs(gaps - np.round(gaps)) < _JITTER * (gaps > 0.5) + 1e-9)

    def as_learned(self, stamps: Floats, learned: Floats) -> Floats:
        """Date each stamp's day, ISO week or months as the period of its `learned` stamp is dated.

        Months that are dated by a first day start there, and by a last day end there. Any others
        are the calendar's quarters or years.
        """
        local, own = stamps[:, 1], learned[:, 1]
        if self.in_months and 12 % self.step == 0:
            month, (_, day, is_last) = _months(own) // 1, _month_days(own)
            first = month - np.where(day == 0, 0, np.where(is_last, -1, month) % self.step)
            periods = (_months(local) // 1 - first) // self.step
        elif self.kind == "date" and self.step in (DAY, WEEK):
            periods = (local - MONDAY) // self.step - (own - MONDAY) // self.step
        else:
            return stamps
        moved = self.moved(learned, self.step * periods[:, None])[:, 0, 1]
        return np.asarray(stamps + (moved - local)[:, None])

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

    def _with_timetable(self, times: Floats, is_alone: bool) -> Self:
        """Look between the steps only if they miss. Tasks may each keep to another day."""
        gaps = np.diff(times)
        misses = not self.is_regular or (is_alone and np.mean(gaps % self.step == 0) < _MOST)
        finest = _divisor(gaps) if misses else 0.0
        in_seconds = self.kind != "number" and not self.in_months
        for unit in dict.fromkeys([finest, self.step * self.is_regular]):
            if unit * _FINEST >= self.step:
                is_dated = in_seconds and self.kind == "date"
                found = Timetable.find(times, unit, in_seconds=in_seconds, is_dated=is_dated)
                if found:
                    return replace(self, timetable=found)
        return self

    def _month_moves(self, local: Floats, months: Floats) -> Floats:
        """Return the seconds to the same day of a later month, or to its last."""
        days = (local // DAY).astype(np.int64).astype("datetime64[D]")
        month = days.astype("datetime64[M]")
        later = month + np.round(months).astype(np.int64).astype("timedelta64[M]")
        last = (later + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
        same = later.astype("datetime64[D]") + (days - month)
        moved = last if self.month_ends else np.minimum(same, last)
        return np.asarray((moved - days).astype(float) * DAY)


def _months(seconds: Floats) -> Floats:
    """Return months since 1970, with the share of the current one that has passed."""
    if not len(seconds):
        return seconds
    bounds = np.array([seconds.min(), seconds.max()]) / (YEAR / 12)
    months = np.arange(math.floor(bounds[0]) - 2, math.ceil(bounds[1]) + 3)
    firsts = months.astype("datetime64[M]").astype("datetime64[s]").astype(float)
    return np.asarray(np.interp(seconds, firsts, months))


def _month_days(seconds: Floats) -> tuple[Ints, Ints, Bools]:
    return month_days((seconds // DAY).astype(np.int64))


def _divisor(gaps: Floats) -> float:
    """Return the greatest common divisor of whole gaps, or else 0."""
    is_whole = not np.any(gaps % 1) and gaps.max(initial=0) < 2**53
    return float(np.gcd.reduce(gaps.astype(np.int64))) if is_whole else 0.0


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
