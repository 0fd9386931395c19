"""The times at which a task has rows, where those repeat: Tuesdays and Saturdays, or 9 to 17.

Each cycle that could hold a pattern splits the latest times into slots, and a slot is open if it
usually has a row. The cycle that is chosen gives the shortest description of which times had rows
(Rissanen, 1978), counting the pattern itself. So gaps that fall by chance make none.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.tables.time_column import DAY, WEEK, YEAR

_SHORT_CYCLES = range(2, 36)  # in units
_MOST_CYCLES, _MOST_UNITS = 8, 100_000  # that are looked back on: timetables change
_OPEN_SHARE, _LEAST_FILLED = 0.25, 0.75  # of its turns for a slot to be open, and of all open turns
_STRAY = 0.01  # the chance of a row in a closed slot
_MARGIN = 3.0  # in nats
# The calendar's own cycles: how many slots each has, its length, and how often it must be seen.
_OF_DAYS = {"day of month": 31, "day or end of month": 32, "weekday of month": 35}
_LENGTHS = dict.fromkeys(_OF_DAYS, (YEAR / 12, 3)) | {"month": (YEAR, 2)}


@dataclass(frozen=True)
class Timetable:
    """Slots a `unit` apart, counted from `origin`, unless the `cycle` is the calendar's."""

    unit: float
    origin: float
    open_slots: Bools
    cycle: str = ""

    @classmethod
    def find(cls, times: Floats, unit: float, *, in_seconds: bool, is_dated: bool) -> Self | None:
        """Find the pattern in distinct, ascending times that lie whole units apart, if any."""
        units = (times[-1] - times) / unit
        back = np.round(units).astype(np.int64)
        has_row = np.zeros(min(back[0] + 1, _MOST_UNITS), bool)
        has_row[back[back < len(has_row)]] = True
        if has_row.all() or np.median(np.abs(units - back)) > 0.25:
            return None
        lengths = [DAY, WEEK, 2 * WEEK, 4 * WEEK] if in_seconds else []
        sizes = {*_SHORT_CYCLES, *(round(x / unit) for x in lengths if x % unit == 0)}
        cycles = [("", size, size, 3) for size in sorted(sizes) if size > 1]
        if is_dated and unit <= WEEK:
            named = {"month": 12} | (_OF_DAYS if unit in (DAY, WEEK) else {})
            cycles += [(x, n, _LENGTHS[x][0] / unit, _LENGTHS[x][1]) for x, n in named.items()]
        best, most = None, 0.0
        for cycle, n_slots, length, fewest in cycles:
            if len(has_row) > (fewest - 0.5) * length:
                latest = has_row[: round(_MOST_CYCLES * length)]
                table = cls(unit, float(times[-1]), np.zeros(n_slots, bool), cycle)
                slots = table._slots(times[-1] - unit * np.arange(len(latest)))
                saved, is_open = _saving(latest, slots, n_slots)
                if saved > _MARGIN and saved / len(latest) > 1.25 * most:
                    best, most = cls(unit, table.origin, is_open, cycle), saved / len(latest)
        return best

    def is_open(self, times: Floats) -> Bools:
        return self.open_slots[self._slots(times)]

    def _slots(self, times: Floats) -> Ints:
        if not self.cycle:
            units = np.rint((times - self.origin) / self.unit).astype(np.int64)
            return units % len(self.open_slots)
        days = (times // DAY).astype(np.int64)
        month, day, is_last = month_days(days)
        return {
            "month": month,
            "day of month": day,
            "day or end of month": np.where(is_last, 31, day),
            "weekday of month": day // 7 * 7 + days % 7,
        }[self.cycle]


def month_days(days: Ints) -> tuple[Ints, Ints, Bools]:
    """Return the month and the day of days since 1970, both from 0, and which end their month."""
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    is_last = (dates + np.timedelta64(1, "D")).astype("M8[M]") != months
    return months.astype(np.int64) % 12, (dates - months).astype(np.int64), is_last


@compiled
def _saving(has_row: Bools, slots: Ints, n_slots: int) -> tuple[float, Bools]:
    """Return the nats that open and closed slots save against one chance for all, and the open."""
    turns, rows = np.zeros(n_slots), np.zeros(n_slots)
    for k in range(len(slots)):
        turns[slots[k]] += 1
        rows[slots[k]] += has_row[k]
    is_open = rows > _OPEN_SHARE * turns
    n_open, n_turns, n_rows = is_open.sum(), turns[is_open].sum(), rows[is_open].sum()
    if n_turns == len(slots) or n_rows <= _LEAST_FILLED * n_turns:
        return 0.0, is_open
    saved = (rows.sum() - n_rows) * math.log(_STRAY) - math.log(n_slots)
    saved -= math.lgamma(n_slots + 1) - math.lgamma(n_open + 1) - math.lgamma(n_slots - n_open + 1)
    for sign, some, every in ((1.0, n_rows, n_turns), (-1.0, rows.sum(), turns.sum())):
        for part in (some, every - some):
            saved += sign * part * math.log(max(part, 1.0) / every)
    return saved, is_open
