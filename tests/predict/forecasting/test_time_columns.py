"""Times as people have them, through the estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import headstart
from tests.predict.forecasting.panels import fitted, regressor, rmse

QUARTERS = pd.period_range("2015Q1", periods=21, freq="Q")
MONTHS = pd.period_range("2015-01", periods=21, freq="M")
DAYS = pd.date_range("2024-03-20", periods=21)
COLUMNS = {
    "2015 Q1": QUARTERS.strftime("%Y Q%q"),
    "2015q1": QUARTERS.strftime("%Yq%q"),
    "2015 Jan": MONTHS.strftime("%Y %b"),
    "2015m1": [f"{month.year}m{month.month}" for month in MONTHS],
    "201501": MONTHS.strftime("%Y%m").astype(int),
    "periods": MONTHS,
    "month ends": pd.date_range("2015-01-31", periods=21, freq="ME"),
    "day first": DAYS.strftime("%d/%m/%Y"),
    "date objects": DAYS.date,
    "zoned days": DAYS.tz_localize("Europe/Paris"),
    "zoned text": DAYS.tz_localize("Europe/Paris").astype(str),
    "durations": pd.to_timedelta(np.arange(21), "W"),
    "days as text": [f"{7 * week} days" for week in range(21)],
    "numbers as text": [str(week) for week in range(21)],
    "fractions of a year": 2015 + np.arange(21) / 4,
}


@pytest.mark.parametrize("times", COLUMNS.values(), ids=COLUMNS)
def test_a_trend_of_two_a_period_goes_on(times, tmp_path):
    table = pd.DataFrame({"t": times, "y": 100 + 2.0 * np.arange(21)})
    fitted(table[:20], task=None, experts="linear").save(tmp_path / "model")
    model = headstart.load(tmp_path / "model")
    assert model.predict(table[20:][["t"]]) == pytest.approx([140], abs=0.1)
    ahead = model.forecast(1)
    assert ahead["prediction"] == pytest.approx([140], abs=0.1)
    assert_allclose(model.predict({"t": ahead["time"]}), ahead["prediction"])


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        lambda table: pl.DataFrame({"t": list(table.t.dt.to_pydatetime())}),
        lambda table: dict(table.items()),
    ],
)
def test_hours_follow_the_local_clock_through_its_change(frame):
    hours = pd.date_range("2024-03-03", "2024-04-02", freq="h", tz="Europe/Paris")
    rng = np.random.default_rng(0)
    busy = 10.0 * (hours.hour == 8) + 5.0 * (hours.day_of_week >= 5)
    table = pd.DataFrame({"t": hours, "y": 20 + busy + rng.normal(0, 0.3, len(hours))})
    past = table[table.t < "2024-03-30"]
    model = regressor(task=None).fit(frame(past[["t"]]), past.y)
    assert model.time_summary()["seasons"] == [24, 168]
    assert rmse(model, table[len(past) :]) < 1
    assert list(model.forecast(len(table) - len(past))["time"]) == list(hours[len(past) :])


def test_working_days_skip_the_weekend():
    days = pd.bdate_range("2024-01-01", periods=45)
    table = pd.DataFrame({"t": days, "y": 10.0 + 3 * (days.day_of_week == 0)})
    ahead = fitted(table[:40], task=None).forecast(5)
    assert list(ahead["time"]) == list(days[40:])
    assert_allclose(ahead["prediction"], table.y[40:], atol=0.1)


@pytest.mark.parametrize(
    ("season", "periods"), [(None, []), (7, [7]), ("week", [7]), ([7, "30 days"], [7, 30])]
)
def test_seasons_can_be_named(season, periods):
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=40), "y": np.arange(40) % 7})
    assert fitted(table, task=None, season=season).time_summary()["seasons"] == periods
