"""Days that are unlike their neighbours: holidays, fixed dates, and days of the month.

As in seasonal adjustment, their effects are taken out of the rows before the experts see them, and
put back into the forecasts. With b a task's *baseline*, the mean of that weekday in its last few
ordinary weeks, its target on the day of an event is

    y = b + (effect + own + passing) |b| + noise

A holiday may be more like a Sunday than like its own weekday, so an event's baseline mixes those of
all weekdays: a shop that shuts on Sundays will shut for it. The fleet shares that mix and `effect`.
`own` stays with the task from one occurrence to the next, and `passing` does not. Holidays are
named by the user. Fixed dates and days of the month are found in the data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy.special import ndtri, softmax

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.ensemble import Change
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
_WORTHWHILE = 0.5  # in s.d. of an ordinary day: many years make smaller effects clear too
_TEMPERATURE = 0.5  # in the log of the squared error: the rows of one day are no independent trials
_MOST_TAKEN = 8.0  # times its own baseline: a shop that is shut on that weekday stays shut
_TRUST = 0.25  # of the baseline taken: a forecast for a smaller one says little of the level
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
    weekdays : (n_events, 7) or None
        The share of each event's baseline that it takes from each weekday, from Thursday on.
    """

    step: float
    holidays: Holidays | None
    names: list[str]
    offsets: list[int]
    dates: Ints
    weekdays: Floats | None = None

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

    def baselines(self, queries: Queries, codes: Ints | None = None) -> Floats:
        """Return baselines or NaN: of the queries' own weekdays, or as their events mix them."""
        own = self._before(queries, np.zeros((1, 1)))[0]
        if codes is not None and self.weekdays is not None:
            at = (codes >= 0) & self.weekdays[codes].any(axis=1)
            others = self.by_weekday(queries.where(at), own[at]) - own[at]
            own[at] += np.sum(self.weekdays[codes[at]].T * others, axis=0)
        return np.asarray(own)

    def by_weekday(self, queries: Queries, own: Floats) -> Floats:
        """Return (7, n_queries) baselines, as far as a task that has its `own` may take them."""
        found = self._before(queries, (self.days(queries.rows) - np.arange(7)[:, None]) % 7)
        return np.where((found >= 0) & (own > 0), np.minimum(found, _MOST_TAKEN * own), own)

    def _before(self, queries: Queries, days: Floats | Ints) -> Floats:
        past, firsts = queries.series.rows, queries.series.starts[queries.run]
        rows = past.local * self.step / WEEK, past.target, self.codes(self.days(past)) < 0
        weeks = queries.rows.local * self.step / WEEK - days / 7
        return np.array([_baselines(*rows, firsts, firsts + queries.after, x) for x in weeks])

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
        baselines = calendar.baselines(_own_rows(series), codes)
        rows = np.flatnonzero(baselines == baselines)
        runs, days, baselines = series.owners[rows], days[rows], baselines[rows]
        lasts = np.flatnonzero(np.diff(runs, append=-1) | np.diff(days, append=0))
        cells, run, code = lasts.searchsorted(np.arange(len(rows))), runs[lasts], codes[rows][lasts]
        excess = np.bincount(cells, series.rows.target[rows] - baselines).astype(float)
        size = np.bincount(cells, np.abs(baselines)).astype(float)
        units = (np.bincount(run, size) / np.bincount(run).clip(1))[run]
        excess, size = (x / np.where(units > 0, units, np.inf) for x in (excess, size))
        squares = np.bincount(run, (code < 0) * excess**2) + _CALM
        noise = (squares / (np.bincount(run, code < 0) + 1))[run]
        return cls(run, days[lasts], code, rows[lasts], excess, size, noise)

    @property
    def of_events(self) -> Self:
        return type(self)(*(each[self.code >= 0] for each in self))  # type: ignore[arg-type]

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
    lasting: Floats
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
        if calendar.stride == 1:
            calendar = replace(calendar, weekdays=_weekdays(series, calendar, days))
        return cls._estimated(_Days.of(series, calendar), calendar)

    @classmethod
    def _estimated(cls, days: _Days, calendar: EventCalendar) -> Self:
        """Estimate by moments, and draw each holiday towards the others at the same offset."""
        _, at, surprises, lags = days.by_date(calendar.stride)
        is_event, n_events = days.code >= 0, len(calendar.names) + len(calendar.dates)
        chance = float(np.mean(surprises[np.unique(at[~is_event])] ** 2))
        run, day, code, _, excess, size, noise = days.of_events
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
        cells, own = np.unique(run * n_events + code, return_inverse=True)
        again, pairs = (
            np.bincount(
                cells % n_events, np.bincount(own, x) ** 2 - np.bincount(own, x**2), n_events
            )
            for x in (say * misses, say * size * np.sqrt(spreads[code]))
        )
        pull = pairs.mean() / 2 + 1e-9
        usual = (again.sum() + 0.6e-9) / (pairs.sum() + 1e-9)
        lasting = np.clip((again + pull * usual) / (pairs + pull), 0.1, 0.95)
        doubts = (1 - kept) * priors + (_CHANGE * effects) ** 2 / n_seen
        return cls(calendar, effects, lag, spreads, doubts, lasting, float(np.median(days.noise)))

    def table(self) -> dict[str, float]:
        """Return each event's effect on a new task, as a share of its baseline, by its name."""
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
        asked, codes = _own_rows(series).where(codes >= 0), codes[rows]
        base, taken = (self._baselines(asked, codes, x) for x in (None, codes))
        effects, targets = self.effects[codes], series.rows.target.copy()
        factors = np.maximum(1 + effects, 1e-3)
        noises = self.noise * np.maximum(factors, factors**2)
        gains = self.noise * factors / (noises + self.spreads[codes] + self.doubts[codes])
        gains *= np.minimum(np.abs(base) / np.maximum(np.abs(taken), 1e-300), 1.0)
        kept = base + np.nan_to_num(gains * (targets[rows] - taken - effects * np.abs(taken)))
        alone = targets[rows] / np.maximum(factors, 0.25)
        least = np.minimum(base, alone) / 2 if low == 0 else low  # a logarithm dreads a new 0
        targets[rows] = np.where(base == base, np.clip(kept, least, high), alone.clip(low, high))
        return series.with_targets(targets)

    def ahead(self, queries: Queries) -> Change:
        """Return what each query's event does, given its task's earlier rows."""
        codes = self.calendar.codes(self.calendar.days(queries.rows))
        change = Change.none(len(queries))
        if not len(asked := np.flatnonzero(codes >= 0)):
            return change
        queries, codes = queries.where(codes >= 0), codes[asked]
        effects, variances = self._adapted(queries, codes)
        base, taken = (self._baselines(queries, codes, x) for x in (None, codes))
        # Another weekday's forecast is its baseline, times how this one's stands to its own.
        is_other = (taken != base) & (base > 0)
        trusted = np.maximum(base + _TRUST * taken, 1e-300)
        factors = np.maximum(1 + effects, 0) * taken / trusted
        change.effects[asked] = np.where(is_other, factors - 1, effects)
        change.shifts[asked] = np.where(is_other, factors * _TRUST * taken, 0.0)
        change.doubts[asked] = np.where(is_other, 0.0, variances)
        change.spreads[asked] = np.where(is_other, variances * taken**2, 0.0)
        return change

    def _baselines(self, queries: Queries, codes: Ints, taking: Ints | None) -> Floats:
        found = self.calendar.baselines(queries, taking)
        return np.asarray(found + self.lags[codes] * np.abs(found))

    def _adapted(self, queries: Queries, codes: Ints) -> tuple[Floats, Floats]:
        """Return the posterior mean and variance of `effect + own + passing`."""
        days = _Days.of(queries.series, self.calendar)
        run, _, code, last, excess, size, noise = days.of_events
        excess, size = excess - self.lags[code] * size, size * (1 + self.lags[code])
        passing, factors = (1 - self.lasting) * self.spreads, np.maximum(1 + self.effects, 0.1)
        say = 1 / (passing[code] + noise * factors[code])

        n_events, n_rows = len(self.effects), len(queries.series.rows) + 1
        keys = (run * n_events + code) * n_rows + last
        order, runs = keys.argsort(), queries.run
        firsts = (runs * n_events + codes) * n_rows
        stops = firsts + queries.series.starts[runs] + queries.after
        sums = np.pad(say * np.array([excess - self.effects[code] * size, size]), ((0, 0), (1, 0)))
        sums = sums[:, np.append(0, order + 1)].cumsum(axis=1)
        first, stop = (keys[order].searchsorted(x) for x in (firsts, stops))
        pull, precision = sums[:, stop] - sums[:, first]
        own = (self.lasting * self.spreads)[codes]
        left = own / (1 + own * precision)
        return self.effects[codes] + left * pull, left + passing[codes] + self.doubts[codes]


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
        least = np.maximum(_CLEAR_RANKS * np.sqrt(counts), _WORTHWHILE * counts)
        is_clear = np.abs(np.bincount(keys, scores)) > least
        is_far = sizes > _CLEAR_SIZE * max(1.4826 * np.median(sizes), 1e-2)
        if is_far.mean() <= _RARE:
            is_clear |= np.abs(np.bincount(keys, is_far * np.sign(surprises))) == counts
        found.append(np.flatnonzero(is_clear & (counts > 1)))
        for key in found[-1]:
            surprises[keys == key] -= np.median(surprises[keys == key])
    return np.concatenate(found)


def _weekdays(series: Series, calendar: EventCalendar, days: _Days) -> Floats:
    """Weigh each event's weekdays by their errors, and by those of the others at its offset.

    It leaves its own weekday only as far as it, or those others, are unlike ordinary days.
    """
    n_events = len(calendar.names) + len(calendar.dates)
    codes = calendar.codes(calendar.days(series.rows))
    asked, code = _own_rows(series).where(codes >= 0), codes[codes >= 0]
    own, targets = calendar.baselines(asked), asked.rows.target
    bases = np.nan_to_num([own, *calendar.by_weekday(asked, own)])
    sizes = np.bincount(series.owners, np.abs(series.rows.target), len(series)) / series.lengths
    noises = np.bincount(days.run, days.noise, len(series)) / np.bincount(
        days.run, minlength=len(series)
    ).clip(1)
    say = bases.any(axis=0) / np.maximum(sizes**2 * (noises + 10 * _CALM), 1e-300)[asked.run]

    def summed(values: Floats) -> Floats:
        return np.bincount(code, say * values, n_events).astype(float)

    errors = [summed(targets**2) - summed(x * targets) ** 2 / (summed(x**2) + 1e-9) for x in bases]
    logs = np.log(np.maximum(errors, 0) + 1 + 0.1 * np.bincount(code, minlength=n_events))
    usual, unlike = summed((noises * sizes**2)[asked.run]), summed((targets - bases[0]) ** 2)
    strengths = np.maximum(1 - 1.5 * usual / (unlike + 1e-9), 0)
    gains, offsets = logs - logs[0], np.array(calendar.offsets, int)
    for alike in (np.flatnonzero(offsets == offset) for offset in np.unique(offsets)):
        gains[:, alike] += gains[:, alike].mean(axis=1, keepdims=True)
        strengths[alike] = np.maximum(strengths[alike], strengths[alike].mean())
    return np.asarray((softmax(-gains / _TEMPERATURE, axis=0)[1:] * np.sqrt(strengths)).T)


def _own_rows(series: Series) -> Queries:
    after = series.rows_before(series.owners, series.rows.time)
    return Queries(series, series.owners, after, series.rows)


@compiled
def _baselines(
    weeks: Floats, targets: Floats, is_ordinary: Bools, firsts: Ints, stops: Ints, asked: Floats
) -> Floats:
    """Return the mean of the latest ordinary rows that lie whole weeks before each time, or NaN."""
    found = np.full(len(asked), np.nan)
    for q in range(len(asked)):
        own, total, count = weeks[firsts[q] : stops[q]], 0.0, 0
        for back in range(_WEEKS_SEARCHED if len(own) else 0):
            wanted = asked[q] - max(np.ceil(asked[q] - own[-1] - 1e-7), 0.0) - back
            at = np.searchsorted(own, wanted - 1e-7)
            if at < len(own) and own[at] < wanted + 1e-7 and is_ordinary[firsts[q] + at]:
                total, count = total + targets[firsts[q] + at], count + 1
                found[q] = total / count
                if count == _BASELINE_WEEKS:
                    break
    return found
