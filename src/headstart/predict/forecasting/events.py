"""Days that are unlike their neighbours: holidays, fixed dates, and days of the month.

As in seasonal adjustment, their effects are taken out of the rows before the experts see them, and
put back into the forecasts. With b a task's *baseline*, the mean of that weekday in its last few
ordinary weeks, its target on the day of an event is

    y = b + (effect + own + passing) |b| + noise

The fleet shares `effect`. `own` stays with the task from one occurrence to the next, and `passing`
does not. Holidays are named by the user. Fixed dates and days of the month are found in the data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy.special import ndtri

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.holidays import Holidays
from headstart.predict.forecasting.series import Points, Queries, Series
from headstart.predict.forecasting.timetable import month_days
from headstart.tables.time_column import DAY, WEEK

_BASELINE_WEEKS, _WEEKS_SEARCHED = 4, 12
_NEIGHBOURS = {1: 14, 7: 4}  # by the days in a step: ordinary steps, which show the baseline's lag
_FEWEST_DAYS = 60  # in which dates are looked for
# Of about 400 dates that are tried: the normal score of a date's ranks, and the s.d. by which two
# occurrences must stand out if their ranks cannot, where days that do are rare.
_CLEAR_RANKS, _CLEAR_SIZE, _RARE = 3.9, 5.0, 0.02
_CHANGE = 0.2  # the s.d. of an effect from one occurrence to the next, as a share of it
_CALM = 0.01  # a variance added to each task's noise, so that a steady one does not decide alone


@dataclass(frozen=True)
class EventCalendar:
    """Which days are events.

    Attributes
    ----------
    step : float
        The clock's, in seconds.
    holidays, names, offsets
        The events that are holidays, or lie some steps after one. The name "" stands for any other.
    dates
        The later events: a day of the month from 0, or 31 for its last; or 32 (1 + month) + day.
    """

    step: float
    holidays: Holidays | None
    names: list[str]
    offsets: list[int]
    dates: Ints

    @property
    def stride(self) -> int:
        return 7 if self.step > 5 * DAY else 1

    def days(self, rows: Points) -> Ints:
        return np.floor(rows.local * self.step / DAY + 1e-6).astype(np.int64)

    def codes(self, days: Ints) -> Ints:
        """Return each day's event, or -1."""
        days, inverse = np.unique(days, return_inverse=True)
        codes = np.full(len(days), -1)
        for keys in _date_keys(days) if len(self.dates) else ():
            is_event = np.isin(keys, self.dates)
            codes[is_event] = len(self.names) + self.dates.searchsorted(keys[is_event])
        for k, near in enumerate(self.holidays.around(days, self.stride) if self.holidays else ()):
            if near:
                codes[k] = self._known.get(near, self._known.get(("", near[1]), -1))
        return codes[inverse]

    @cached_property
    def _known(self) -> dict[tuple[str, int], int]:
        return {key: code for code, key in enumerate(zip(self.names, self.offsets, strict=True))}


class _Days(NamedTuple):
    """A task's rows of one day, added up, in units of its mean baseline. `last` is the last row."""

    run: Ints
    day: Ints
    code: Ints
    last: Ints
    excess: Floats
    size: Floats
    noise: Floats

    @classmethod
    def of(cls, series: Series, calendar: EventCalendar) -> Self:
        days = calendar.days(series.rows)
        codes = calendar.codes(days)
        baselines = _baselines_of(series, calendar, codes)
        rows = np.flatnonzero(baselines == baselines)
        runs, days, baselines = series.owners[rows], days[rows], baselines[rows]
        lasts = np.flatnonzero(np.diff(runs, append=-1) | np.diff(days, append=0))
        cells, run, code = lasts.searchsorted(np.arange(len(rows))), runs[lasts], codes[rows][lasts]
        excess = np.bincount(cells, series.rows.target[rows] - baselines)
        size = np.bincount(cells, np.abs(baselines))
        units = (np.bincount(run, size) / np.bincount(run).clip(1))[run]
        excess, size = (x / np.where(units > 0, units, np.inf) for x in (excess, size))
        squares = np.bincount(run, (code < 0) * excess**2) + _CALM
        noise = (squares / (np.bincount(run, code < 0) + 1))[run]
        return cls(run, days[lasts], code, rows[lasts], excess, size, noise)

    def by_date(self, stride: int) -> tuple[Ints, Ints, Floats, Floats]:
        """Return the dates, each day's place in them, the fleet's excess, and its usual share."""
        dates, at = np.unique(self.day, return_inverse=True)
        say = 1 / (self.noise + _CALM)
        total, excess, size = (np.bincount(at, say * x) for x in (1.0, self.excess, self.size))
        ordinary = np.flatnonzero(np.bincount(at, self.code < 0))
        width = min(_NEIGHBOURS[stride], len(ordinary))
        firsts = ordinary.searchsorted(np.arange(len(dates))) - width // 2
        near = ordinary[firsts.clip(0, len(ordinary) - width)[:, None] + np.arange(width)]
        sizes = (size / total)[near].mean(axis=1)
        lags = np.median((excess / total)[near], axis=1) / np.maximum(sizes, 0.1)
        return dates, at, (excess - lags * size) / total, lags


@dataclass(frozen=True)
class Events:
    """What the fleet knows of each event. Variances are relative to the squared baseline.

    Attributes
    ----------
    lags
        By how much the baseline lags behind the ordinary days near the event.
    spreads
        The variance of `own + passing`, of which `own` has the share `lasting`.
    doubts
        The variance of the fleet's effect at the next occurrence.
    noise : float
        That of a typical task's ordinary day.
    """

    calendar: EventCalendar
    effects: Floats
    lags: Floats
    spreads: Floats
    doubts: Floats
    lasting: float
    noise: float

    @classmethod
    def fit(cls, series: Series, clock: Clock, holidays: Holidays | None) -> Self | None:
        """Return None where there is no event, or no way to tell one from an ordinary day."""
        if clock.kind != "date" or clock.in_months or clock.step > WEEK:
            return None
        calendar = EventCalendar(clock.step, holidays, [], [], np.zeros(0, np.int64))
        if holidays:
            near = holidays.around(np.unique(calendar.days(series.rows)), calendar.stride)
            seen = {key for key in near if key}
            keys = sorted(seen | {("", offset) for _, offset in seen})
            calendar = replace(calendar, names=[x for x, _ in keys], offsets=[x for _, x in keys])
        elif calendar.stride > 1:
            return None
        days, named = _Days.of(series, calendar), len(calendar.names)
        if not np.any(days.code < 0):
            return None
        # An event that is not yet known spoils later baselines, so what is found is tried again.
        for _ in range(2 if calendar.stride == 1 else 0):
            if not np.array_equal(found := _recurring(days, named), calendar.dates):
                calendar = replace(calendar, dates=found)
                days = _Days.of(series, calendar)
        if not np.any(days.code >= 0) or not np.any(days.code < 0):
            return None
        return cls._estimated(days, calendar)

    @classmethod
    def _estimated(cls, days: _Days, calendar: EventCalendar) -> Self:
        """Estimate by moments, and draw each holiday towards the others at the same offset."""
        _, at, surprises, lags = days.by_date(calendar.stride)
        is_event, n_events = days.code >= 0, len(calendar.names) + len(calendar.dates)
        chance = float(np.mean(surprises[np.unique(at[~is_event])] ** 2))
        run, day, code, _, excess, size, noise = (each[is_event] for each in days)
        say, lags = 1 / (noise + 10 * _CALM), lags[at][is_event].clip(-0.5, 1.0)

        def mean(values: Floats, weights: Floats) -> Floats:
            totals = np.bincount(code, weights, n_events)
            return np.asarray(np.bincount(code, values, n_events) / np.maximum(totals, 1e-9))

        lag = mean(say * size * lags, say * size)
        excess, size = excess - lag[code] * size, size * (1 + lag[code])
        found = mean(say * excess, say * size)
        is_seen = np.bincount(code, size, n_events) > 0
        n_seen = np.bincount(np.unique([code, day], axis=1)[0], minlength=n_events).clip(1)
        errors, centres, priors = chance / n_seen + 1e-12, np.zeros(n_events), found**2
        offsets = np.array(calendar.offsets, int)
        for alike in (np.flatnonzero(offsets == offset) for offset in np.unique(offsets)):
            seen = alike[is_seen[alike]]
            centres[alike] = found[seen].sum() / (len(seen) + 1)
            apart = np.where(is_seen, found - centres, 0.0) ** 2
            usual = (np.maximum(apart - errors, 0)[seen].sum() + _CALM) / (len(seen) + 1)
            priors[alike] = np.where(is_seen, (3 * usual + apart) / 4, usual)[alike]
        kept = is_seen * priors / (priors + errors)
        effects = centres + kept * (found - centres)

        misses, factors = excess - found[code] * size, np.maximum(1 + effects, 0)
        squares = misses**2 - noise * factors[code]
        spreads = np.maximum(mean(say**2 * squares, say**2 * size**2), 0)
        spreads[~is_seen] = spreads[is_seen].sum() / max(is_seen.sum(), 1)
        own = np.unique(run * n_events + code, return_inverse=True)[1]
        again, pairs = (
            np.sum(np.bincount(own, x) ** 2) - x @ x
            for x in (say * misses, say * size * np.sqrt(spreads[code]))
        )
        lasting = float(np.clip(again / pairs, 0.1, 0.9)) if pairs > 1e-9 else 0.6
        doubts = (1 - kept) * priors + (_CHANGE * effects) ** 2 / n_seen
        return cls(calendar, effects, lag, spreads, doubts, lasting, float(np.median(days.noise)))

    def table(self) -> dict[str, float]:
        """Return each event's effect on a new task, as a share of an ordinary day, by its name."""
        calendar, unit = self.calendar, "week" if self.calendar.stride > 1 else "day"
        names = [
            f"{name or 'any other holiday'}" + f", {unit} {offset:+}" * bool(offset)
            for name, offset in zip(calendar.names, calendar.offsets, strict=True)
        ]
        for month, day in (divmod(key, 32) for key in calendar.dates.tolist()):
            of_month = "the month's last day" if day == 31 else f"day {day + 1} of the month"
            names.append(f"{month:02}-{day + 1:02}" if month else of_month)
        return dict(zip(names, self.effects.tolist(), strict=True))

    def is_event(self, rows: Points) -> Bools:
        return self.calendar.codes(self.calendar.days(rows)) >= 0

    def ordinary(self, series: Series, low: float, high: float) -> Series:
        """Return the series as it would have been with no event. No row depends on a later one.

        What an event's row still says of its task's level is kept, by the regression on it.
        """
        codes = self.calendar.codes(self.calendar.days(series.rows))
        if not len(rows := np.flatnonzero(codes >= 0)):
            return series
        base, codes = _baselines_of(series, self.calendar, codes)[rows], codes[rows]
        effects, targets = self.effects[codes], series.rows.target.copy()
        base, factors = base + self.lags[codes] * np.abs(base), np.maximum(1 + effects, 1e-3)
        noises = self.noise * np.maximum(factors, factors**2)
        gains = self.noise * factors / (noises + self.spreads[codes] + self.doubts[codes])
        kept = base + gains * (targets[rows] - base - effects * np.abs(base))
        alone = targets[rows] / np.maximum(factors, 0.25)
        least = np.minimum(base, alone) / 2 if low == 0 else low  # a logarithm dreads a new 0
        targets[rows] = np.where(base == base, np.clip(kept, least, high), alone.clip(low, high))
        return series.with_targets(targets)

    def ahead(self, queries: Queries) -> tuple[Floats, Floats]:
        """Return each query's effect, adapted by its task's earlier rows, and its variance."""
        codes = self.calendar.codes(self.calendar.days(queries.rows))
        effects, variances = np.zeros((2, len(queries)))
        if not len(asked := np.flatnonzero(codes >= 0)):
            return effects, variances
        days, codes = _Days.of(queries.series, self.calendar), codes[asked]
        run, _, code, last, excess, size, noise = (each[days.code >= 0] for each in days)
        excess, size = excess - self.lags[code] * size, size * (1 + self.lags[code])
        passing, factors = (1 - self.lasting) * self.spreads, np.maximum(1 + self.effects, 0.1)
        say = 1 / (passing[code] + noise * factors[code])

        n_events, n_rows = len(self.effects), len(queries.series.rows) + 1
        keys = (run * n_events + code) * n_rows + last
        order, runs = keys.argsort(), queries.run[asked]
        firsts = (runs * n_events + codes) * n_rows
        stops = firsts + queries.series.starts[runs] + queries.after[asked]
        sums = np.pad(say * [excess - self.effects[code] * size, size], ((0, 0), (1, 0)))
        sums = sums[:, np.append(0, order + 1)].cumsum(axis=1)
        first, stop = (keys[order].searchsorted(x) for x in (firsts, stops))
        (pull, precision), own = sums[:, stop] - sums[:, first], self.lasting * self.spreads[codes]
        left = own / (1 + own * precision)
        effects[asked] = self.effects[codes] + left * pull
        variances[asked] = left + passing[codes] + self.doubts[codes]
        return effects, variances


def _date_keys(days: Ints) -> tuple[Ints, Ints]:
    month, day, is_last = month_days(days)
    return np.where(is_last, 31, day), 32 * (1 + month) + day


def _recurring(days: _Days, n_named: int) -> Ints:
    """Return the days of the month, and then the dates, on which the fleet stands out each time."""
    dates, at, surprises, _ = days.by_date(1)
    is_free = np.bincount(at, (days.code >= 0) & (days.code < n_named)) == 0
    dates, surprises, found = dates[is_free], surprises[is_free], [np.zeros(0, np.int64)]
    for keys in _date_keys(dates) if len(dates) >= _FEWEST_DAYS else ():
        counts, sizes = np.bincount(keys), np.abs(surprises)
        scores = ndtri(scipy.stats.rankdata(surprises.round(3)) / (len(keys) + 1))
        is_clear = np.abs(np.bincount(keys, scores)) > _CLEAR_RANKS * np.sqrt(counts)
        is_far = sizes > _CLEAR_SIZE * max(1.4826 * np.median(sizes), 1e-2)
        if is_far.mean() <= _RARE:
            is_clear |= np.abs(np.bincount(keys, is_far * np.sign(surprises))) == counts
        found.append(np.flatnonzero(is_clear & (counts > 1)))
        for key in found[-1]:
            surprises[keys == key] -= np.median(surprises[keys == key])
    return np.concatenate(found)


def _baselines_of(series: Series, calendar: EventCalendar, codes: Ints) -> Floats:
    rows = series.rows
    return _baselines(series.starts, rows.local * calendar.step / WEEK, rows.target, codes < 0)


@compiled
def _baselines(starts: Ints, weeks: Floats, targets: Floats, is_ordinary: Bools) -> Floats:
    """Return the mean of each row's latest ordinary rows that lie whole weeks before it, or NaN."""
    found = np.full(len(weeks), np.nan)
    for run in range(len(starts) - 1):
        earlier, week_before = starts[run], np.full(starts[run + 1] - starts[run], -1)
        for i in range(starts[run], starts[run + 1]):
            # The rows of one time of the week form a chain, which skips the weeks with none.
            for back in range(1, _WEEKS_SEARCHED + 1):
                wanted = weeks[i] - back - 1e-7
                at = earlier + np.searchsorted(weeks[earlier:i], wanted)
                if at < i and weeks[at] < wanted + 2e-7:
                    week_before[i - earlier] = at
                    break
            total, count, at = 0.0, 0, week_before[i - earlier]
            while at >= 0 and count < _BASELINE_WEEKS and weeks[i] - weeks[at] < _WEEKS_SEARCHED:
                total, count = total + is_ordinary[at] * targets[at], count + is_ordinary[at]
                at = week_before[at - earlier]
            if count:
                found[i] = total / count
    return found
