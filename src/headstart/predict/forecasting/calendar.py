"""The step in which a fleet's times are counted, and the times that come next."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.tables.time_column import DAY, HOUR, WEEK, YEAR, TimeColumn

_MOST = 0.9  # the share of gaps that must fit a step, so that a few stray rows do not hide it
_COMMON_GAP = 0.2  # the quantile of the gaps that is tried as the step
_JITTER = 0.12  # of a step: months differ in length by this much
_WEEKS_TO_SHOW_CLOSURE = 3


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
