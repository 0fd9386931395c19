"""Find a fleet's seasons, and the harmonics that draw them.

Dates get the calendar's seasons that their step and span allow. Others are looked for in the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.series import Series
from headstart.predict.forecasting.spectrum import Spectrum
from headstart.tables.dates import to_seconds
from headstart.tables.time_column import CALENDAR, DAY

Season: TypeAlias = str | float | Sequence[str | float] | None

LONGEST_SEASON = 40_000  # steps: a year of quarter-hours
_SHORT = 24  # a season of up to this many steps gets all of its harmonics
_FIRST_HARMONICS = 3  # which a longer one always gets
_MOST_HARMONICS = 36  # over all seasons, as a row costs the filter the square of its columns
_CYCLES_SHORT, _CYCLES_LONG = 0.9, 1.5  # that the times must span, for a season of the calendar
_CYCLES_OWN = 0.15  # and that some one task must: in less, a season is only a slope
_LONGEST_LAG = 200
_NESTED_CYCLES = 13  # up to this many in a longer season, each cycle may have a shape of its own
_HARMONIC_RISK = 0.15  # the chance of keeping one needless harmonic


@dataclass(frozen=True)
class SeasonSetting:
    """The estimator's `season`: periods in steps, periods in seconds, and whether to search."""

    search: bool
    counts: list[float]
    seconds: list[float]

    @classmethod
    def parse(cls, season: Any, kind: str, cycle: int = 0) -> Self:
        """Where times count periods, such as 13 a year, their `cycle` stands for the calendar."""
        if season is None or (isinstance(season, str) and season == "auto"):
            return cls(season is not None, [float(cycle)] if cycle and season else [], [])
        counts, seconds = [], []
        several = isinstance(season, Sequence | np.ndarray) and not isinstance(season, str)
        for item in season if several else [season]:
            length = CALENDAR.get(item) or to_seconds(item, "") if isinstance(item, str) else None
            if length and kind == "number":
                raise InputError(
                    f"season={item!r} needs dates or durations: give a number of steps"
                )
            if length:
                seconds.append(length)
            elif (
                isinstance(item, Real)
                and not isinstance(item, bool)
                and 0 < float(item) <= LONGEST_SEASON
            ):
                counts.append(float(item))
            else:
                raise InputError(
                    f'season must be "auto", None, a number of steps up to {LONGEST_SEASON:,}, a '
                    f'length such as "week" or "28 days", or a list of these; got {item!r}'
                )
        return cls(False, counts, seconds)

    def periods(self, clock: Clock) -> list[float]:
        """Return the named periods in steps, or else the calendar's."""
        if self.search:
            lengths = {"date": ("day", "week", "year"), "duration": ("day", "week")}
            periods = [CALENDAR[name] / clock.seconds for name in lengths.get(clock.kind, ())]
            periods += [count / clock.step for count in self.counts]
            if clock.kind == "duration" and not clock.is_regular:
                return []
            return [period for period in periods if 1.99 < period <= LONGEST_SEASON]
        periods = [length / clock.seconds for length in self.seconds]
        for count in self.counts:
            if not clock.is_regular and not clock.in_months:  # a median gap is nobody's unit
                count *= (1.0 if clock.kind == "number" else DAY) / clock.step
            elif count == clock.open_slots.sum():  # a week of five working days
                count = len(clock.open_slots)
            periods.append(float(count))
        least = 1.0 if clock.is_regular else 0.0
        return sorted({period for period in periods if least < period <= LONGEST_SEASON})


@dataclass(frozen=True)
class Seasons:
    """Ascending `periods` in steps, and harmonics' `frequencies` with their periods' places."""

    periods: Floats
    frequencies: Floats
    owners: Ints

    @classmethod
    def find(cls, series: Series, setting: SeasonSetting, clock: Clock) -> Self:
        periods = setting.periods(clock)
        spectrum = Spectrum.of(series) if periods or setting.search else None
        if setting.search:
            span = np.ptp(series.rows.local) + 1
            longest = (
                np.max(
                    series.rows.local[series.starts[1:] - 1] - series.rows.local[series.starts[:-1]]
                )
                + 1
            )
            periods = [
                p
                for p in periods
                if span >= p * (_CYCLES_SHORT if p <= _SHORT else _CYCLES_LONG)
                and longest >= p * _CYCLES_OWN
            ]
            periods = sorted(periods + (spectrum.periods_beside(periods) if spectrum else []))
        risks: dict[float, tuple[float, int]] = {}
        for owner, period in enumerate(periods):
            n_harmonics = max(int(period / 2 + 1e-9), 1 if clock.is_regular else _FIRST_HARMONICS)
            # A much shorter season whose shape changes spreads power around its own harmonics.
            shorter = [p for p in periods if p * _NESTED_CYCLES < period]
            n_harmonics = min([n_harmonics, *(int(period / p / 2) for p in shorter)])
            frequencies = np.arange(1, n_harmonics + 1) / period
            own = spectrum.risks(frequencies) if spectrum else np.ones(n_harmonics)
            own[: n_harmonics if period <= _SHORT else _FIRST_HARMONICS] = 0.0
            # Power near a shorter season's harmonic is that season's.
            taken = np.abs(frequencies[:, None] - np.array(list(risks))) < 0.6 / period
            own[taken.any(axis=1) & (own > 0)] = 1.0
            for frequency, risk in zip(frequencies.tolist(), own.tolist(), strict=True):
                if risk <= _HARMONIC_RISK:
                    risks.setdefault(frequency, (risk, owner))
        kept = sorted(sorted(risks, key=risks.__getitem__)[:_MOST_HARMONICS])
        owners = np.array([risks[frequency][1] for frequency in kept], np.int64)
        return cls(np.array(periods, float), np.array(kept, float), owners)

    @cached_property
    def lags(self) -> list[int]:
        """The whole numbers of steps over which changes are worth comparing."""
        return [1, *(max(round(p), 1) for p in self.periods[self.periods < _LONGEST_LAG][:2])]
