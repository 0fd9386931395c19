"""Period codes: a year and a place within it, written as one number, such as 202413 or 2024.4.

As plain numbers they would jump at each new year, and 202412 would be followed by 202413.
"""

import re
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.errors import AmbiguousDatesError
from headstart.tables.names import quoted

Unit = Literal["months", "week", "day of year", "day", "count"]

_DAY = 86_400.0
_YEARS = (1900, 2100)
_IN_MONTHS = (2, 3, 4, 6, 12)  # periods a year that are whole months long
_MOSTLY = 0.9  # of the codes fit a calendar, and the rest are then typing errors
_WORDS = {
    "year": "year|yr|yyyy|fy|jahr|anno|annee",
    "half": "half|semester",
    "quarter": "quarter|qtr|q|yq|yyyyq|quartal",
    "month": "month|mon|mth|mo|mm|ym|yyyymm|monat|mes|mois",
    "week": "week|wk|ww|yw|yyyyww|isoweek|epiweek|kw|woche|semana|semaine",
    "day of year": "doy|yday|julian",
    "day": "day|dd|tag|dia|jour",
    "hour": "hour|hr|hh|stunde|hora|heure",
    "minute": "minute|min",
    "period": "period|periode",
}
_A_YEAR = {"half": 2, "quarter": 4, "month": 12}


def unit_named(name: str) -> str | None:
    """Return the shortest unit of time that a column's name mentions, as in "YearMonth"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()
    if re.search("day ?of ?(the )?year", words):
        return "day of year"
    words = re.sub(r"\b(year|yr)(?=[a-z]{2})|( of .*)", lambda match: f"{match[1] or ''} ", words)
    found = [unit for unit, some in _WORDS.items() if re.search(rf"\b({some})s?\b", words)]
    specific = [unit for unit in found if unit != "period"]
    return next(reversed(found if specific in ([], ["year"]) else specific), None)


@dataclass(frozen=True)
class PeriodCode:
    """The number `year * base + period` or, if it `is_decimal`, that over `base`.

    Attributes
    ----------
    unit
        "months" for periods of 12 / `per_year` months, "week" for ISO weeks, and "day" for a month
        and a day that hours, minutes and seconds may follow. Periods that no calendar places, such
        as 13 a year, are a "count" from `first`.
    """

    unit: Unit
    base: int
    per_year: int = 0
    first: int = 1
    is_decimal: bool = False

    @classmethod
    def find(cls, numbers: Floats, name: str) -> Self | None:
        """Return the code in which a column's ascending, distinct numbers are written, if any."""
        middle = numbers[len(numbers) // 2]
        if _YEARS[0] <= middle < _YEARS[1]:
            return cls._find_decimal(numbers, name)
        bases = [10**k for k in (1, 2, 3, 4, 6, 8, 10) if _YEARS[0] <= middle / 10**k < _YEARS[1]]
        if not bases or np.any(numbers % 1):
            return None
        base = bases[0]
        years, periods = np.divmod(numbers.astype(np.int64), base)
        if base > 100:
            code = cls("day of year" if base == 1000 else "day", base)
            return code if np.mean(~np.isnan(code.decode(numbers))) >= _MOSTLY else None
        if base == 10:  # 20244 is also a count of days since 1970
            is_quarter = len(np.unique(periods)) > 1 or unit_named(name) in _A_YEAR
            if not is_quarter or periods.min() < 1 or periods.max() > 6:
                return None
        elif np.mean((periods >= 1) & (periods <= 53)) < (_MOSTLY if np.ptp(years) else 1):
            return None
        return cls.of(years, periods, base, name)

    @classmethod
    def _find_decimal(cls, numbers: Floats, name: str) -> Self | None:
        """2024.12 is a code. 2024.0 and 2024.75 are fractions of a year."""
        years, periods = np.divmod(np.round(numbers * 100).astype(np.int64), 100)
        if not np.allclose(years + periods / 100, numbers, rtol=0, atol=1e-6) or not periods.all():
            return None
        seen = set(periods.tolist())
        if {11, 12} & seen and {20, 90} <= seen <= {11, 12, *range(10, 100, 10)}:
            raise AmbiguousDatesError(
                f"in the time column {quoted(name)}, {years[0]}.1 could be January or October: "
                f"write months as {years[0]}-01",
                readings=("January", "October"),
                column=name,
            )
        base = 100 if np.any(periods % 10) else 10
        periods //= 100 // base
        follow_on = np.any(np.diff(periods) == 1) or (len(numbers) == 1 and unit_named(name))
        if not follow_on or periods.max() > (53 if base == 100 else 6):
            return None
        return cls.of(years, periods, base, name, is_decimal=True)

    @classmethod
    def of(cls, years: Ints, periods: Ints, base: int, name: str, is_decimal: bool = False) -> Self:
        """Tell how many periods a year has, from the column's name and from where years turn."""
        named = unit_named(name)
        is_dated = _YEARS[0] <= np.median(years) < _YEARS[1]
        if named in _A_YEAR and is_dated and np.mean(periods <= _A_YEAR[named]) >= _MOSTLY:
            return cls("months", base, _A_YEAR[named], is_decimal=is_decimal)
        fitting = periods <= 53 if is_dated and base <= 100 else slice(None)
        years, periods = years[fitting], periods[fitting]
        first, last = min(int(periods.min()), 1), int(periods.max())
        is_next_year = np.isin(years + 1, years)
        turns = bool(is_next_year.any())
        has_turned = bool(np.any(is_next_year & (periods == last))) and periods.min() <= 1
        count = cls("count", base, last - first + 1, first, is_decimal)
        if not is_dated:
            usual = {"hour": 24, "month": 12, "quarter": 4}.get(named or "")
            if usual and count.per_year <= usual:
                return cls("count", base, usual, 0 if last < usual == 24 else first)
            if has_turned:
                return count
            raise _unsettled(name, (f"{count.per_year} periods in each", "more"))
        if named == "day of year" or last > 53:
            return cls("day of year", base)
        if named != "week":
            if has_turned and last in _IN_MONTHS and first == 1:
                return cls("months", base, last, is_decimal=is_decimal)
            if base == 10:
                return cls("months", base, 4 if last <= 4 else 6, is_decimal=is_decimal)
            if (has_turned and 13 <= last < 52) or (last == 13 and named == "period"):
                return count
            if last <= 12 and first == 1 and (turns or np.ptp(years)):
                return cls("months", base, 12, is_decimal=is_decimal)
            if last <= 13:
                raise _unsettled(name, ("months" if last < 13 else "13 periods a year", "weeks"))
        weeks = cls("week", base, is_decimal=is_decimal)
        # Other numberings have a week 0, or a week 53 where ISO has none.
        is_iso = not np.isnan(weeks._seconds(years, periods)).any()
        return weeks if is_iso else cls("count", base, max(last, 52) - first + 1, first, is_decimal)

    def decode(self, numbers: Floats) -> Floats:
        """Return each period's start in seconds since 1970, or its count. NaN is no such code."""
        scaled = numbers * self.base if self.is_decimal else numbers
        whole = np.round(np.clip(scaled, -1e17, 1e17)).astype(np.int64)
        years, periods = np.divmod(whole, self.base)
        if self.unit == "count":
            place = periods - self.first
            is_code = (place >= 0) & (place < self.per_year)
            times = np.where(is_code, years * self.per_year + place, np.nan)
        else:
            times = self._seconds(years, periods)
        return np.where(np.abs(scaled - whole) < 1e-3, times, np.nan)

    def encode(self, times: Floats) -> Floats | Ints:
        """Return the codes of the periods that hold these times, as `decode` gives them."""
        if self.unit == "count":
            years, place = np.divmod(np.round(times).astype(np.int64), self.per_year)
            codes = years * self.base + place + self.first
        else:
            codes = self._codes(times)
        return np.asarray(codes / self.base if self.is_decimal else codes)

    def _seconds(self, years: Ints, periods: Ints) -> Floats:
        january = 12 * (np.clip(years, 1000, 9999) - 1970)
        clock: Floats | Ints = np.zeros(len(years))
        if self.unit == "months":
            days = _first_days(january + (periods - 1) * (12 // self.per_year))
        elif self.unit == "week":  # week 1 holds the 4th of January
            days = _mondays(_first_days(january) + 3) + 7 * (periods - 1)
        elif self.unit == "day of year":
            days = _first_days(january) + periods - 1
        else:
            month, day, hour, minute, second = (
                periods * (10**10 // self.base) // 10**k % 100 for k in (8, 6, 4, 2, 0)
            )
            days = _first_days(january + month - 1) + day - 1
            clock = 3600 * hour + 60 * minute + second
            periods = np.where(clock == _DAY, periods - 24 * self.base // 10**6, periods)
        seconds = days * _DAY
        # A day or a week that does not exist has run over into another. Hour 24 is meant to.
        same = self._codes(seconds + clock * (clock != _DAY)) == years * self.base + periods
        return np.where(same, seconds + clock, np.nan)

    def _codes(self, seconds: Floats) -> Ints:
        days = (seconds // _DAY).astype(np.int64)
        if self.unit == "week":
            days = _mondays(days) + 3  # its Thursday gives a week its year
        months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        year, month = np.divmod(months, 12)
        day = days - _first_days(12 * year)
        if self.unit == "months":
            periods = month // (12 // self.per_year) + 1
        elif self.unit == "day":
            clock = np.round(seconds % _DAY).astype(np.int64)
            digits = (month + 1) * 100 + days - _first_days(months) + 1
            for part in clock // 3600, clock // 60 % 60, clock % 60:
                digits = digits * 100 + part
            periods = digits // (10**10 // self.base)
        else:
            periods = (day // 7 if self.unit == "week" else day) + 1
        return np.asarray((year + 1970) * self.base + periods)


def _first_days(months: Ints) -> Ints:
    """Both are counted from January 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _mondays(days: Ints) -> Ints:
    """1970 began on a Thursday."""
    return days - (days + 3) % 7


def _unsettled(name: str, readings: tuple[str, str]) -> AmbiguousDatesError:
    return AmbiguousDatesError(
        f"the time column {quoted(name)} could count {' or '.join(readings)}, since no year ends "
        "in it: put month or week in its name, or write dates such as 2024-01 or 2024-W01",
        readings=readings,
        column=name,
    )
