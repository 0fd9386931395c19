"""Each task's own calendar, and days that are unlike their neighbours."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart import load
from headstart.errors import InputError
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.holidays import Holidays
from headstart.tables.time_column import TimeColumn
from tests.predict.forecasting.panels import coverage, fitted, on_days, rmse, xy

DAYS = pd.date_range("2021-01-04", "2024-12-31")
HOURS = pd.date_range("2024-01-01", periods=24 * 42, freq="h")
MONTHS = pd.date_range("2015-01-01", periods=96, freq="MS")
EASTERS = pd.to_datetime(["2021-04-04", "2022-04-17", "2023-04-09", "2024-03-31"])


@pytest.mark.parametrize(
    "times",
    [
        DAYS[DAYS.day_of_week.isin([1, 3, 5])],
        DAYS[DAYS.day_of_week.isin([5, 6])],
        DAYS[np.arange(len(DAYS)) % 6 < 4],
        DAYS[DAYS.day.isin([1, 15])],
        DAYS[(DAYS.day == 15) | DAYS.is_month_end],
        DAYS[(DAYS.day <= 7) & (DAYS.day_of_week == 0)],
        DAYS[DAYS.month.isin(range(4, 10))][:-8],
        HOURS[(HOURS.day_of_week < 5) & HOURS.hour.isin(range(9, 18))],
        MONTHS[MONTHS.month.isin(range(3, 11))],
        pd.Index([k for k in range(90) if k % 7 in (1, 2, 5)]),
    ],
    ids=lambda times: str(times[1]),
)
def test_a_calendar_that_repeats_goes_on(times):
    n_ahead = min(len(times) // 4, 200)
    past = pd.Series(times[:-n_ahead]).drop(len(times) - n_ahead - 5)
    column = TimeColumn.start("t", past)
    stamps = column.read(past)
    clock = Clock.fit(column.kind, np.zeros(len(stamps), int), stamps)
    assert list(column.write(clock.ahead(column, stamps[-1:], n_ahead)[0])) == list(
        times[-n_ahead:]
    )


@pytest.mark.parametrize("kept", [0.3, 0.7, 0.95])
def test_gaps_that_fall_by_chance_make_no_timetable(kept):
    rng = np.random.default_rng(0)
    days = [86_400.0 * np.flatnonzero(rng.random(n) < kept) for n in rng.integers(20, 300, 60)]
    clocks = [Clock.fit("date", 0 * x.astype(int), np.column_stack([x, x])) for x in days]
    assert sum(clock.timetable is not None for clock in clocks) <= 1


def times_of(ahead, task):
    return list(pd.DatetimeIndex(ahead["time"][ahead["task"] == task]))


def test_a_weekday_shop_among_seven_day_shops_keeps_its_days_and_totals_stop_together():
    table = on_days(6, 70)
    table = table[(table["shop"] != "s0") | (table["t"].dt.day_of_week < 5)]
    model = fitted(table)
    ahead = model.forecast(14)
    assert times_of(ahead, "s0") == list(pd.bdate_range("2024-03-11", periods=14))
    assert times_of(ahead, "s1") == list(pd.date_range("2024-03-11", periods=14))
    assert list(model.forecast(14, by=[])["time"]) == times_of(ahead, "s1")


def test_a_monthly_series_among_weekly_ones_stays_monthly():
    weeks = on_days(6, 52, step="7D")
    months = pd.DataFrame({"shop": "m", "t": pd.date_range("2024", periods=12, freq="MS"), "y": 90})
    ahead = fitted(pd.concat([weeks, months])).forecast(3)
    assert times_of(ahead, "m") == list(pd.date_range("2025", periods=3, freq="MS"))
    assert times_of(ahead, "s0") == list(pd.date_range("2024-12-30", periods=3, freq="7D"))


@pytest.mark.parametrize(("step", "period"), [("MS", "M"), ("ME", "M"), ("QE", "Q"), ("W", "W")])
def test_a_period_is_the_same_by_any_of_its_days(step, period):
    table = on_days(3, 36, step=step)
    table["y"] += 3 * np.tile(np.arange(36), 3)
    model = fitted(table[table["t"] < table["t"].iloc[33]], experts="linear")
    asked, _ = xy(table[28:36])
    for end in "start", "end":
        other = asked["t"].dt.to_period(period).dt.to_timestamp(how=end).dt.floor("D")
        assert_allclose(model.predict(asked.assign(t=other)), model.predict(asked))


def test_the_first_of_the_month_and_christmas_day_are_found():
    table = on_days(1, 1461, start="2021-01-01")
    table["y"] *= np.where(table["t"].dt.day == 1, 3, 1)
    table["y"] *= np.where(table["t"].dt.strftime("%m-%d") == "12-25", 0.05, 1)
    model, usual = fitted(table[table["t"] < "2024-11-20"]), table["y"].median()
    asked = pd.to_datetime(["2024-12-01", "2025-02-01", "2024-12-25", "2024-12-08", "2024-12-26"])
    found = model.predict({"shop": "s0", "t": asked}) / usual
    assert_allclose(found, [3, 3, 0.05, 1, 1], rtol=0.06, atol=0.02)
    assert model.time_summary()["events"].keys() == {"day 1 of the month", "12-25"}


def test_ordinary_days_show_no_events():
    assert not fitted(on_days(2, 800), experts="linear").time_summary()["events"]


@pytest.fixture(scope="module")
def easter():
    """Saturday doubles. On Monday, even shops shut and odd ones sell half. Shop 0 is young."""
    table = on_days(8, 1190, start="2021-01-04")
    shop = table["shop"].str[1:].astype(int)
    table["y"] *= np.where((table["t"] + pd.Timedelta("1D")).isin(EASTERS), 2, 1)
    table["y"] *= np.where((table["t"] - pd.Timedelta("1D")).isin(EASTERS), shop % 2 / 2, 1)
    table = table[(shop > 0) | (table["t"] >= "2024-02-01")]
    past = table[table["t"] < "2024-03-20"]
    return table, fitted(past, holidays="DE", experts="linear")


def test_a_new_shop_knows_its_first_easter_and_an_old_one_its_own(easter):
    table, model = easter
    saturday, monday = (table[table["t"] == day] for day in ("2024-03-30", "2024-04-01"))
    assert_allclose(model.predict(xy(saturday)[0]), saturday["y"], rtol=0.15)
    assert rmse(model, monday[1:]) < 8
    low, high = model.predict_interval(xy(monday)[0])
    assert high[0] - low[0] > 1.5 * (high[1] - low[1])
    assert coverage(model, table[table["t"].between("2024-03-26", "2024-04-03")]) > 0.8


def test_a_table_of_holidays_is_read_in_any_form_and_is_saved(tmp_path):
    names = {"2024-01-20": "fair", "2024-02-24": "fair", "2024-03-23": "fair"}
    frame = pd.DataFrame({"what": "fair", "when": pd.to_datetime(list(names))})
    assert Holidays.parse(frame).table == Holidays.parse(names).table == names
    assert Holidays.parse(list(names)).table.keys() == names.keys()
    table = on_days(4, 84)
    table["y"] *= np.where(table["t"].isin(frame["when"]), 2, 1)
    model, asked = fitted(table[table["t"] < "2024-03-15"], holidays=frame), table[-3:]
    assert_allclose(model.predict(xy(asked)[0]), asked["y"], rtol=0.15)
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(xy(asked)[0]), model.predict(xy(asked)[0]))
    assert load(tmp_path / "m").holidays == names


@pytest.mark.parametrize("holidays", ["XX", "US-ZZ", 3, {"a": [1], "b": [2]}, ["2024-01-01", None]])
def test_holidays_that_cannot_be_read_are_refused(holidays):
    with pytest.raises(InputError) as caught:
        fitted(on_days(1, 5), holidays=holidays)
    assert "holidays" in caught.value.settings


def test_a_category_has_no_cliff_at_any_number_of_levels():
    errors = []
    for n_names in 15, 17, 45:
        table, rng = on_days(6, 420), np.random.default_rng(1)
        names = np.where(rng.random(420) < 0.35, rng.integers(n_names, size=420), -1)
        table["y"] *= np.tile(np.append(rng.uniform(0.3, 2, n_names), 1)[names], 6)
        table["holiday"] = np.tile(names, 6).astype(str)
        is_past = table["t"] < table["t"].iloc[390]
        is_known = table["holiday"].isin(table["holiday"][is_past])
        errors.append(rmse(fitted(table[is_past]), table[~is_past & is_known]))
    assert max(errors) < 1.5 * errors[0]
